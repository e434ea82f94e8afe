"""Targets when the planning CT comes, and a follow-up when the patient returns."""

import itertools
import json
import shutil
import time

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from support.heads import placed
from support.hospital import centre_mm, series
from support.planning import POSE, head
from support.scans import make_scan, write_dicomdir, write_enhanced, write_series
from support.series import read_rows, with_lesions, write_table
from tumsam.errors import TumSamError
from tumsam.imaging import write_image
from tumsam.imaging.identity import Identity
from tumsam.imaging.space.geometry import Grid
from tumsam.node.folder import NodeFolder
from tumsam.node.following import follow_reviews, followed_scans
from tumsam.node.planning import replan, visits_of
from tumsam.node.service import _STEPS
from tumsam.node.state import Received

LESIONS = (((-28, -30, 28), 16), ((30, 30, 10), 11))


@pytest.fixture
def scanned(tmp_path):
    """Give the images of one head: a CT, or an MR in another pose with some of its two lesions."""

    def images(day, lesions=0, **attributes):
        scan = head()[1]
        if lesions:
            scan, mask = with_lesions(head()[0], LESIONS[:lesions])
            bright = 3 * float(sitk.GetArrayViewFromImage(scan).max())
            scan = placed(sitk.Mask(scan, sitk.Cast(mask, sitk.sitkUInt8), bright, 1), np.linalg.inv(POSE))
        attributes |= {} if lesions else {"Modality": "CT", "SOPClassUID": uid.CTImageStorage}
        attributes |= {f"{level}UID": uid.generate_uid() for level in ("StudyInstance", "FrameOfReference")}
        folder = write_series(
            sitk.Cast(scan, sitk.sitkInt16), tmp_path / uid.generate_uid(), StudyDate=day, **attributes
        )
        return list(map(pydicom.dcmread, folder.iterdir()))

    return images


def review(draft, command, *verdicts):
    """Save a review where Slicer's Worklist does."""
    shutil.copytree(draft.result, draft.review)
    assert command("review", draft.review, "--reviewer", "Ann", *verdicts).status == 0
    (draft.review / "review.json").write_text(json.dumps({"format_version": 1, "done": True}))


def test_the_ct_gets_the_targets_that_the_physician_has_not_rejected(start, planning, scanned, command):
    ward, ct = start(margin_mm=1), scanned("20240110")
    ward.send(scanned("20240107", lesions=2))
    ward.settle()
    review(ward.folder.drafts()[0], command, "--reject", "Lesion 2")
    ward.send(ct)
    ward.settle()
    _, registration, targets = planning.objects
    assert (registration.Modality, targets.ApprovalStatus) == ("REG", "UNAPPROVED")
    assert targets.FrameOfReferenceUID == ct[0].FrameOfReferenceUID
    assert [each.RTROIInterpretedType for each in targets.RTROIObservationsSequence] == ["GTV", "PTV"]
    del targets.ROIContourSequence[1]
    assert centre_mm(targets) == pytest.approx(Grid.of(head()[0]).corners_mm().mean(axis=0) + LESIONS[0][0], abs=1.5)
    ((paired,),) = (each.cts for each in ward.folder.drafts())
    assert (paired.identity.series, (paired.targets / "registration.tfm").exists()) == (ct[0].SeriesInstanceUID, True)

    ward.send([registration])
    ward.settle()
    step = registration.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence[0]
    step.FrameOfReferenceTransformationMatrix[3] = "2.5"  # a planner's correction, under the same UID
    ward.send([registration])
    ward.settle()
    assert (ward.codes("skipped"), len(ward.folder.drafts()[0].returned)) == (["own_output"], 1)


def test_a_returning_patient_is_followed_and_a_physicians_work_is_kept(start, scanned, command):
    ward = start()
    ward.send([*scanned("20240407", lesions=2), *scanned("20240107", lesions=1)])
    ward.settle()
    (table,) = ward.folder.follow_up.glob("*/VISITS.csv")
    first, second = sorted(ward.folder.drafts(), key=lambda each: each.identity.date)

    def lesions():
        rows = read_rows(table.with_name("result") / "lesions.csv")
        return sorted((row["date"], row["lesion"]) for row in rows)

    assert lesions() == [("2024-01-07", "Lesion 1"), ("2024-04-07", "Lesion 1"), ("2024-04-07", "Lesion 2")]
    assert followed_scans(first.patient, ward.folder) == set()
    assert not [path for path in ward.folder.path.rglob("*") if first.identity.patient.lower() in path.name.lower()]
    assert f"Patient ID {first.identity.patient}" in (table.with_name("result") / "report.html").read_text("utf-8")
    write_table(table, [row | {"steroids": "4"} for row in read_rows(table)])
    review(second, command, "--accept", "Lesion 1", "--reject", "Lesion 2")
    ward.work_until(lambda: len(lesions()) == 2)
    ward.settle()
    assert (lesions(), ward.codes("failed")) == ([("2024-01-07", "Lesion 1"), ("2024-04-07", "Lesion 1")], [])
    assert [row["steroids"] for row in read_rows(table)] == ["4", "4"]
    assert followed_scans(first.patient, ward.folder) == {first.name, second.name}

    images = list(map(pydicom.dcmread, second.scan.glob("*.dcm")))
    for image in images:
        image.PatientID = "P9"
    ward.send(images)
    ward.settle()
    assert (ward.codes("failed"), len(read_rows(table))) == (["patient_conflict"], 2)


@pytest.mark.parametrize("fails", [False, True])
def test_a_review_that_is_saved_while_the_follow_up_is_made_is_taken_up(start, monkeypatch, fails):
    def follow(job, folder, *_):
        runs.append(job.name)
        if len(runs) == 1:
            time.sleep(0.02)  # a file's time is coarser than the clock's
            (folder.reviews / job.scan).mkdir(parents=True)
            if fails:
                raise TumSamError("The review was being replaced.")

    monkeypatch.setitem(_STEPS, "follow", follow)
    ward, runs = start(), []
    ward.send(series())
    for _ in range(3):
        ward.settle()
        follow_reviews(ward.folder, 0)
    assert (len(runs), ward.codes("failed")) == (2, [])


def test_a_draft_that_is_reviewed_by_the_command_is_followed_again(start, monkeypatch, command):
    monkeypatch.setitem(_STEPS, "follow", lambda job, *_: runs.append(job.name))
    ward, runs = start(), []
    ward.send(series())
    ward.settle()
    time.sleep(0.02)
    assert command("review", ward.folder.drafts()[0].result, "--reviewer", "Ann", "--reject", "*").status == 0
    for _ in range(2):
        follow_reviews(ward.folder, 0)
        ward.settle()
    assert len(runs) == 2


@pytest.mark.parametrize("depths", [(6, 12), (12, 6)])
def test_of_two_enhanced_series_the_one_with_more_slices_stands_for_the_examination(start, tmp_path, depths):
    ward = start()
    for number, depth in enumerate(depths):
        scan = make_scan(shape=(depth, 32, 32), spacing=(1, 1, 30 / depth))
        image = pydicom.dcmread(write_enhanced(scan, tmp_path / f"{depth}.dcm"))
        image.SeriesInstanceUID, image.SeriesDescription, image.StudyDate = f"1.2.{number}", f"T1 {depth}", "20240105"
        ward.send([image])
    ward.settle()
    first, _ = ward.folder.drafts()
    assert [each.identity.description for each in visits_of(first.patient, ward.folder)] == ["T1 12"]


def test_a_visit_joins_the_follow_up_that_records_the_treatment(start, scanned, command, tmp_path):
    ward = start()
    ward.send(scanned("20240107", lesions=1))
    ward.settle()
    (first,) = ward.folder.drafts()
    review(first, command, "--accept", "*")
    own = {
        "scan": shutil.copytree(first.scan, tmp_path / "mr"),
        "mask": shutil.copy(first.review / "lesions.seg.nrrd", tmp_path),
    }
    table = write_table(tmp_path / "visits.csv", [{"patient": "Mrs A", "treated": "yes", **own}])
    assert command("follow", table, "-o", tmp_path / "clinic").status == 0
    ward.send(scanned("20240407", lesions=1))
    ward.settle()
    visits = [(row["patient"], row["date"]) for row in read_rows(tmp_path / "clinic/visits.csv")]
    assert (visits, ward.codes("failed")) == ([("Mrs A", "2024-01-07"), ("Mrs A", "2024-04-07")], [])
    assert not ward.folder.follow_up.exists()


@pytest.mark.parametrize("given", ["mr", "mr/DICOMDIR"])
def test_a_visit_does_not_join_the_follow_up_of_another_person_with_that_id(start, scanned, command, tmp_path, given):
    ward = start()
    for number, image in enumerate(scanned("20240107", lesions=1, PatientName="Other^Test")):
        (tmp_path / "mr").mkdir(exist_ok=True)
        image.save_as(tmp_path / f"mr/{number}.dcm")
    write_image(placed(with_lesions(head()[0], LESIONS[:1])[1], np.linalg.inv(POSE)), tmp_path / "gtv.nrrd")
    write_dicomdir(tmp_path / "mr")
    row = {"patient": "Mrs A", "treated": "yes", "scan": given, "mask": "gtv.nrrd"}
    before = (table := write_table(tmp_path / "visits.csv", [row])).read_bytes()
    assert command("follow", table, "-o", tmp_path / "clinic", "--aligned").status == 0
    ward.send(scanned("20240407", lesions=1))
    ward.settle()
    assert (ward.codes("failed"), table.read_bytes()) == (["patient_conflict"], before)


def test_a_namesakes_id_is_not_enough(start, planning, scanned):
    ward = start()
    ward.send([*scanned("20240107", lesions=1), *scanned("20240110", PatientName="Other^Test")])
    ward.send(scanned("20240407", lesions=1, PatientName="Other^Test"))
    ward.settle()
    assert ([each.Modality for each in planning.objects], ward.codes("failed")) == (
        ["RTSTRUCT"] * 2,
        ["patient_conflict"] * 2,
    )
    assert not ward.folder.follow_up.exists()


def scan(name, day, study="", person="a b -", images=100, description="T1 post"):
    modality = name[:2].upper()
    identity = Identity(modality, "P1", study or name, name, date=day and f"2024-{day}", description=description)
    return Received(name, name, "p", person, identity.to_json(), images, time.time())


@pytest.mark.parametrize(
    ("scans", "expected"),
    [
        ([scan("ct", "01-10"), scan("mr1", "01-02"), scan("mr2", "01-12")], "mr2-ct"),
        ([scan("ct", "01-10"), scan("mr1", "01-09", "s", images=30), scan("mr2", "01-09", "s")], "mr2-ct"),
        ([scan("ct", "01-10", person="a - c"), scan("mr", "01-09")], "mr-ct"),
        ([scan("ct", ""), scan("mr", "")], "mr-ct"),
        ([scan("ct", "01-10", person="a c -"), scan("mr", "01-09")], "patient_conflict"),
        ([scan("ct", "01-10"), scan("mr1", "01-08"), scan("mr2", "01-12")], "several_scans"),
        ([scan("ct", "03-10"), scan("mr", "01-09")], "no_draft"),
        ([scan("ct", "01-10"), scan("mr1", "01-02"), scan("mr2", "01-09")._replace(state="failed")], "no_draft"),
        ([scan("ct", "01-10"), scan("mr1", "01-02"), scan("mr2", "01-09")._replace(state="skipped")], "mr1-ct"),
    ],
)
def test_a_ct_is_paired_alike_in_every_order_of_arrival(tmp_path, scans, expected):
    for number, order in enumerate(itertools.permutations(scans)):
        (tmp_path / str(number)).mkdir()
        (folder := NodeFolder(tmp_path / str(number))).prepare([])
        for each in order:
            folder.state.put(each)
            for _ in range(2):
                replan("p", folder)
                folder.state.write("UPDATE jobs SET state = 'done' WHERE state = 'waiting'")
        jobs = folder.state.jobs("kind IN ('targets', 'series') AND state != 'replaced'")
        assert [job.code or job.name for job in jobs] == [expected]
