"""Reviewing a cohort's results one after another, and saving reviewed cases for training."""

import hashlib
import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk

from support.bright_blocks import HEALTHY, SCAN, TRUTH, contour, mask_of, table
from support.physician import IN_FIRST, Physician
from support.scans import voxels
from support.stand_ins import standing_in
from tumsam.cohorts import find_cases
from tumsam.contouring import contour as contour_file
from tumsam.errors import TumSamError
from tumsam.imaging import Identity, Segment, image_like, read_image, write_image
from tumsam.scene import add_segments, image_to_volume, new_segmentation
from tumsam.training.data.labelled import find_labelled_scans
from TumSamSlicerLib.drawing.presenter import Tool
from TumSamSlicerLib.panel.export_presenter import ExportPresenter
from TumSamSlicerLib.worklist.presenter import WorklistPresenter


@pytest.fixture
def cohort(tmp_path):
    (tmp_path / "results").mkdir()
    for case, scan in (("p1", SCAN), ("p2", HEALTHY), ("p3", SCAN + 1)):
        write_image(scan, tmp_path / f"{case}.nii.gz")
        with standing_in():
            contour_file(tmp_path / f"{case}.nii.gz", tmp_path / "results" / case, overview=False)
    return tmp_path / "results"


def test_each_decision_is_saved_and_the_worklist_resumes(presenter, workspace, scene, cohort):
    before = {path: path.read_bytes() for path in cohort.rglob("*.*")}
    worklist = WorklistPresenter(workspace)
    worklist.start(cohort)
    Physician(workspace).erase_a_slice()
    presenter.accept()
    worklist.tick()
    edited = mask_of(workspace, 0)
    scene.Clear(False)  # as if Slicer had been ended

    worklist = WorklistPresenter(workspace)
    worklist.start(cohort)
    assert table(workspace) == [("Lesion 1", "accepted"), ("Lesion 2", "draft"), ("Small candidate 1", "candidate")]
    assert np.array_equal(mask_of(workspace, 0), edited)
    assert (workspace.selected.name, workspace.lesions[0].reviewed_by) == ("Lesion 2", workspace.reviewer)
    presenter.reject()
    worklist.next()
    assert (workspace.scan.GetName(), workspace.lesions, worklist.progress) == ("p2", [], "1 of 3 cases reviewed")
    worklist.next()
    worklist.next()
    assert (worklist.current.name, worklist.progress) == ("p3", "2 of 3 cases reviewed")
    assert [scene.GetNumberOfNodesByClass(f"vtkMRML{kind}Node") for kind in ("ScalarVolume", "Segmentation")] == [1, 2]
    worklist.open(worklist.cases[0])
    assert [status for _, status in table(workspace)] == ["accepted", "rejected", "candidate"]
    assert {path: path.read_bytes() for path in cohort.rglob("*.*")} == before


def test_saving_an_oblique_review_changes_no_lesion(presenter, workspace, tmp_path):
    """A follow-up would take a changed one for the physician's own contour."""
    scan = sitk.Image(SCAN)
    scan.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.31, 0.07, 0.13).GetMatrix())
    write_image(scan, tmp_path / "p1.nii.gz")
    with standing_in():
        contour_file(tmp_path / "p1.nii.gz", tmp_path / "results" / "p1", overview=False)
    (worklist := WorklistPresenter(workspace)).start(tmp_path / "results")
    before = [each.shape for each in workspace.lesions]
    presenter.accept()
    worklist.tick()
    assert worklist.current.record["accepted"] == 1
    assert [each.shape for each in workspace.review.lesions()] == before


def test_the_monitor_counts_what_was_done_in_the_worklist(presenter, workspace, cohort, command, tmp_path):
    (worklist := WorklistPresenter(workspace)).start(cohort)
    Physician(workspace).erase_a_slice()
    presenter.accept()
    presenter.reject()
    workspace.select(workspace.lesions[2].key)
    presenter.accept()
    worklist.next()
    worklist.next()
    presenter.accept()
    worklist.tick()
    said = command("monitor", cohort, "-o", tmp_path / "report").out
    assert "Reviewed scans: 2, of 2 patients. Lesions: 0 accepted unchanged, 1 edited, 1 rejected, 1 added." in said
    assert "Partly reviewed: 1 scan." in said


def test_the_next_case_does_not_delete_what_was_drawn_in_another_segmentation(workspace, scene, cohort):
    worklist = WorklistPresenter(workspace)
    worklist.start(cohort)
    own = new_segmentation(scene, "Organs", scan := workspace.scan)
    add_segments(own, image_like(TRUTH == 2, SCAN), [Segment("Brainstem", 1)])
    worklist.next()
    assert (scene.IsNodePresent(own) > 0, scene.IsNodePresent(scan) > 0) == (True, True)
    assert not own.GetDisplayNode().GetVisibility()


def test_a_saved_review_is_replaced_neither_by_a_new_run_nor_over_a_colleagues(presenter, workspace, cohort):
    worklist, record = WorklistPresenter(workspace), cohort.with_name("results-reviews") / "p1" / "review.json"
    worklist.start(cohort)
    presenter.accept()
    worklist.tick()
    saved = record.read_text(encoding="utf-8")
    contour(presenter)
    worklist.tick()
    assert record.read_text(encoding="utf-8") == saved
    record.write_text(json.dumps(json.loads(saved) | {"by": "a colleague"}))
    presenter.reject()
    worklist.tick()
    assert "Somebody else has saved a review of p1" in workspace.work.notice


def test_a_case_whose_scan_is_gone_or_replaced_is_skipped_and_named(workspace, scene, cohort):
    worklist = WorklistPresenter(workspace)
    worklist.start(cohort)
    worklist.next()
    write_image(SCAN + 5, cohort.parent / "p1.nii.gz")
    (cohort.parent / "p2.nii.gz").unlink()
    worklist.start(cohort)
    assert worklist.current.name == "p3"
    assert "is of another scan" in workspace.work.notice
    assert "The scan of p2 is no longer at" in workspace.work.notice
    with pytest.raises(TumSamError, match="holds no results"):
        worklist.start(cohort / "p1")


def test_reviewed_visits_become_one_patients_training_cases(presenter, workspace, scene, tmp_path):
    exports, questions = ExportPresenter(workspace), []
    workspace.ask = questions.append
    for scan, date in ((workspace.scan, "2024-01-31"), (image_to_volume(scene, SCAN + 1, "Later"), "")):
        scan.SetAttribute("TumSam.Identity", Identity("MR", "MRN 4711", date=date).to_json())
        workspace.choose_scan(scan)
        contour(presenter)
        presenter.reject()
        exports.save_for_training(tmp_path)
        assert workspace.work.notice.endswith("Not reviewed: Lesion 2.")
        presenter.reject()
        Physician(workspace).click(Tool.CLICK, IN_FIRST)  # so the rejected Lesion 1 was no false positive
        presenter.accept()
        assert not exports.can_save_for_training()
        assert "1 set-aside finding" in questions.pop()
        exports.save_for_training(tmp_path)
        exports.save_for_training(tmp_path)
    cases, _ = find_cases({"scan": (tmp_path, "scan"), "mask": (tmp_path, "reference")}, None)
    assert (len(cases), len({case.patient for case in cases})) == (2, 1)
    assert cases[0].name.endswith("_20240131")
    assert np.array_equal(voxels(read_image(cases[0].scan)), voxels(SCAN))
    assert np.array_equal(voxels(read_image(cases[0].mask)), TRUTH == 1)
    assert np.array_equal(voxels(read_image(cases[0].scan.with_name("rejected.nii.gz"))), TRUTH == 2)
    record = cases[0].scan.with_name("review.json").read_text(encoding="utf-8")
    assert ("4711" in record, workspace.reviewer in record) == (False, True)


def test_a_scan_with_a_name_in_its_pixels_is_not_saved_for_training(presenter, workspace, tmp_path):
    workspace.scan.SetAttribute("TumSam.Identity", Identity("MR", "MRN 4711", burnt_in=True).to_json())
    node = contour(presenter).node
    for _ in range(3):
        presenter.accept()
    with pytest.raises(TumSamError, match="burnt into its pixels"):
        workspace.logic.save_for_training(workspace.scan, node, tmp_path / "cases")
    assert not (tmp_path / "cases").exists()


def test_a_training_case_names_its_patient_by_a_code_that_needs_the_folders_key(presenter, workspace, tmp_path):
    workspace.scan.SetAttribute("TumSam.Identity", Identity("MR", "MRN 4711", date="2024-01-31").to_json())
    node = contour(presenter).node
    for _ in range(3):
        presenter.accept()
    unkeyed = f"p{int(hashlib.sha256(b'mrn 4711').hexdigest(), 16) % 10**10:010d}"
    (tmp_path / "a" / f"{unkeyed}_20230101").mkdir(parents=True)
    first, second = (workspace.logic.save_for_training(workspace.scan, node, tmp_path / name) for name in "ab")
    assert len({first.name[:11], second.name[:11], unkeyed}) == 3
    assert sorted(case.name[11:] for case in first.parent.glob(f"{first.name[:11]}_*")) == ["_20230101", "_20240131"]
    assert not list(first.parent.glob(".*"))  # with the key, IDs could be tried one by one
    with pytest.raises(TumSamError, match="other codes"):
        workspace.logic.save_for_training(workspace.scan, node, shutil.copytree(first.parent, tmp_path / "moved"))
    cases = [
        first.rename(tmp_path / "b" / "one"),
        shutil.copytree(tmp_path / "b" / "one", tmp_path / "b" / "two"),
        second,
    ]
    found = find_labelled_scans(tmp_path / "b")
    assert [(case.name, case.patient) for case in found] == [
        ("one", "one"),
        (cases[2].name, second.name[:11]),
        ("two", "one"),
    ]


def test_a_training_case_has_no_face(presenter, workspace, scene, tmp_path):
    up, back, left = 3 * (np.indices((64, 90, 60)) - np.reshape((34, 50, 30), (3, 1, 1, 1)))
    radius = np.sqrt((up / 80) ** 2 + (back / 98) ** 2 + (left / 78) ** 2)
    nose = (np.abs(up + 30) < 15) & (np.abs(left) < 10) & (back > -125) & (back < 0) & (radius > 1)
    head = sitk.GetImageFromArray(np.select([radius < 0.85, radius < 0.93, (radius <= 1) | nose], [400.0, 30, 600]))
    head.SetSpacing([3] * 3)
    scan = image_to_volume(scene, head, "Head")
    node = new_segmentation(scene, "Lesions", scan)
    add_segments(node, image_like(radius < 0.1, head), [Segment("Lesion 1", 1, status="accepted")])
    saved = voxels(read_image(workspace.logic.save_for_training(scan, node, tmp_path, "case") / "scan.nii.gz"))
    assert (saved[nose & (radius > 1.12)].max(), saved[radius < 0.85].min()) == (0, 400)


def test_a_case_without_a_patient_needs_a_name_that_no_other_scan_has(presenter, workspace, tmp_path):
    node = contour(presenter).node
    for _ in range(3):
        presenter.accept()
    (tmp_path / "taken").mkdir()
    for name, words in (("", "no patient ID"), ("../out", "cannot name a folder"), ("taken", "another scan")):
        with pytest.raises(TumSamError, match=words):
            workspace.logic.save_for_training(workspace.scan, node, tmp_path, name)
    assert workspace.logic.save_for_training(workspace.scan, node, tmp_path, "p01") == tmp_path / "p01"
