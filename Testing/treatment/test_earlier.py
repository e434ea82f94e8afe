"""A patient's follow-up is consulted, though nobody has opened it."""

import json
import shutil

import numpy as np
import pytest

from support.heads import placed, random_pose
from support.scans import voxels, write_series
from support.series import read_rows, with_lesions, write_table
from support.small_brain import small_brain
from tumsam.followup.histories import histories_folder
from tumsam.followup.run import follow
from tumsam.imaging import Segment, image_like, read_image, read_mask, write_image, write_seg_nrrd
from tumsam.imaging.choosing import choose
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.tags import TREATED_TAG
from tumsam.progress import silent
from tumsam.scan import Scan
from tumsam.treatment import record
from tumsam.treatment.earlier import with_earlier_treatments

TREATED, NEW = (-12, -10, -6), (12, 12, 0)


def write_visit(name, day, lesions, seed=0, patient="Pat-4711"):
    scan, mask = with_lesions(small_brain(lesions=(), seed=seed)[0], lesions)
    scan = placed(scan, random_pose(np.random.default_rng(day), scan))
    write_series(scan, name, PatientID=patient, StudyDate=str(day), FrameOfReferenceUID=f"1.2.{day}")
    write_image(image_like(voxels(mask), read_image(name)), f"{name}.nii.gz")


@pytest.fixture
def targets(tmp_path, monkeypatch, command):
    """One lesion was treated in January. In June it is still there, and is the larger of two."""
    monkeypatch.setattr(record, "target_picture", lambda *_: "")
    monkeypatch.chdir(tmp_path)
    write_visit(tmp_path / "january", 20240105, [(TREATED, 16)])
    write_visit(tmp_path / "june", 20240614, [(TREATED, 12), (NEW, 8)])
    row = {"patient": "Ann Lee", "date": "2024-01-05", "scan": "january", "mask": "january.nii.gz", "treated": "yes"}
    follow(write_table(tmp_path / "visits.csv", [row]), tmp_path / "follow-up")

    def run(name, *more):
        done = command("targets", f"{name}.nii.gz", "--scan", name, "--drafts", "-o", "out", "--overwrite", *more)
        rows = read_rows(tmp_path / "out/targets.csv") if done.status == 0 else []
        done.lesions = [row["lesion"] for row in rows if row["lesion"]]
        return done

    return run


def test_a_lesion_that_was_treated_is_a_target_again_only_if_it_is_named(targets, tmp_path):
    done = targets("june")
    assert done.lesions == ["Lesion 2"]
    assert "No target was made from Lesion 1 (treated on 2024-01-05)." in done.out
    assert "records treatment on 2024-01-05" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "GTV1: It was treated on 2024-01-05, and is a target again." in targets("june", "--retreat", "1").out
    assert targets("january").lesions == ["Lesion 1"]


def test_a_treatment_between_the_mr_and_its_ct_counts_and_a_later_one_is_named(targets, tmp_path):
    write_visit(tmp_path / "before", 20240102, [(TREATED, 16), (NEW, 8)])
    done = targets("before")
    assert (len(done.lesions), "records treatment on 2024-01-05" in done.out) == (2, True)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "records treatment on 2024-01-05. That is not before these scans" in page

    scan = Scan.read(tmp_path / "before")
    ct = Scan.read(write_series(scan.image, tmp_path / "ct", PatientID="Pat-4711", StudyDate="20240112"))
    lesions = choose(tmp_path / "before.nii.gz", scan.image, Selection(want=Want.LESIONS)).lesions()
    marked, _ = with_earlier_treatments(lesions, scan, ct, silent)
    assert [each.segment.tags.get(TREATED_TAG) for each in marked] == ["2024-01-05", None]


def test_a_lesion_that_was_first_drawn_on_the_planning_scan_counts_for_the_mr_before_it(tmp_path):
    write_visit(tmp_path / "mr", 20240102, [(TREATED, 16), (NEW, 8)])
    scan = Scan.read(tmp_path / "mr")
    lesions = choose(tmp_path / "mr.nii.gz", scan.image, Selection(want=Want.LESIONS)).lesions()
    write_image(image_like(lesions[0].whole(voxels(scan.image).shape), scan.image), tmp_path / "first.nii.gz")
    first = {"patient": "Ann Lee", "date": "2024-01-02", "scan": "mr", "mask": "first.nii.gz", "treated": ""}
    plan = first | {"date": "2024-01-05", "mask": "mr.nii.gz", "treated": "yes"}
    follow(write_table(tmp_path / "visits.csv", [first, plan]), tmp_path / "follow-up")
    ct = Scan.read(write_series(scan.image + 1, tmp_path / "ct", PatientID="Pat-4711", StudyDate="20240112"))
    marked, _ = with_earlier_treatments(lesions, scan, ct, silent)
    assert [each.segment.tags.get(TREATED_TAG) for each in marked] == ["2024-01-05"] * 2


def test_a_treated_lesion_that_shares_its_structure_with_a_new_one_is_a_query(targets, command):
    write_seg_nrrd(read_mask("june.nii.gz"), [Segment("GTV", 1)], "both.seg.nrrd")
    done = command("targets", "both.seg.nrrd", "--scan", "june", "--drafts", "-o", "out")
    assert "Open query treated_before: GTV: Of its 2 parts, 1 was treated on 2024-01-05." in done.err


def test_without_an_id_the_record_does_not_say_that_there_was_no_treatment(targets, tmp_path):
    write_visit(tmp_path / "nameless", 20240614, [(TREATED, 12)], patient="")
    assert targets("nameless").lesions == ["Lesion 1"]
    assert "Not known: there is no patient ID" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_scan_that_is_a_visit_needs_no_other_scan(targets, tmp_path):
    rows = [*read_rows(tmp_path / "visits.csv"), {"patient": "Ann Lee", "date": "2024-06-14", "scan": "june"}]
    follow(write_table(tmp_path / "visits.csv", [rows[0], rows[1] | {"mask": "june.nii.gz"}]), tmp_path / "follow-up")
    shutil.rmtree(tmp_path / "january")
    assert targets("june").lesions == ["Lesion 2"]


def test_a_history_that_cannot_be_compared_is_a_query_and_one_that_has_moved_is_found_again(targets, tmp_path):
    (tmp_path / "january").rename(tmp_path / "away")
    assert "Open query history_unknown" in targets("june").err
    assert len(targets("june", "--reviewer", "Bo Ek", "--answer", "history_unknown=yes").lesions) == 2
    (tmp_path / "away").rename(tmp_path / "january")
    (tmp_path / "follow-up").rename(tmp_path / "moved")
    assert "It is gone, and was not consulted. Have you checked" in targets("june").err
    follow(tmp_path / "visits.csv", tmp_path / "moved")
    done = targets("june")
    assert (done.lesions, "is gone" in done.out) == (["Lesion 2"], False)


def test_a_follow_up_on_a_drive_that_is_away_is_not_forgotten_for_one_of_a_later_treatment(targets, tmp_path):
    (tmp_path / "follow-up").rename(tmp_path / "unmounted")
    row = {"patient": "Ann Lee", "scan": "june", "mask": "june.nii.gz", "treated": "yes"}
    follow(write_table(tmp_path / "later.csv", [row]), tmp_path / "later")
    assert "It is gone, and was not consulted. Have you checked" in targets("june").err


@pytest.mark.parametrize(("patient", "seed", "noted"), [("Other", 0, False), ("pat-4711", 3, True)])
def test_no_other_patient_and_no_other_head_takes_on_the_history(targets, tmp_path, patient, seed, noted):
    write_visit(tmp_path / "other", 20240614, [(TREATED, 12)], seed, patient)
    assert ("Open query history_unknown" in targets("other").err) == noted
    done = targets("other", *(("--reviewer", "Bo Ek", "--answer", "history_unknown=yes") if noted else ()))
    assert (done.lesions, "do not fit this head" in done.out) == (["Lesion 1"], noted)


def test_the_histories_hold_nothing_of_a_patient_and_a_newer_format_is_refused(targets, tmp_path):
    (path,) = histories_folder().glob("*/*")
    stored = f"{path.relative_to(histories_folder())} {path.read_text(encoding='utf-8')}".casefold()
    assert not any(text in stored for text in ("pat-4711", "ann lee", "ann_lee", "2024-01"))
    path.write_text(json.dumps({"format_version": 2}), encoding="utf-8")
    assert "newer TumSam" in targets("june").err
