"""What a node makes of the series that reach it, in whatever order."""

import copy
import itertools
import json
import time

import numpy as np
import pydicom
import pytest
from pydicom import uid

from support.dicom_tools import run
from support.hospital import NAME, associate, drawn_on, is_right, series
from support.scans import save
from tumsam.contouring.worklist import cases_in
from tumsam.imaging.identity import Identity
from tumsam.imaging.suitability import shows_contrast
from tumsam.node.folder import NodeFolder
from tumsam.node.inbox import Transfer
from tumsam.node.retention import delete_expired
from tumsam.node.status import status_lines
from tumsam.notes import Note


def test_interleaved_patients_each_get_their_own_draft(start, planning):
    ward, patients = start(), [series(number) for number in range(3)]
    ward.send([image for images in zip(*patients, strict=True) for image in images])
    ward.settle()
    drafts = sorted(planning.objects, key=lambda each: each.PatientID)
    assert [is_right(draft, patients[number], number) for number, draft in enumerate(drafts)] == [True] * 3
    assert {draft.StructureSetLabel for draft in drafts} == {"TumSam draft"}
    listed = NodeFolder.at(ward.folder.results).drafts()
    assert {each.result for each in listed} == {case.result for case in cases_in(ward.folder.results)}
    assert sorted(each.identity.patient for each in listed) == ["P0", "P1", "P2"]


@pytest.mark.parametrize("pattern", ["*SPINE*", "spine"])
def test_an_examination_is_sifted_and_each_reason_is_shown(start, planning, command, pattern):
    ward = start(tables=f'[rules]\nexclude = "{pattern}"')
    study = {"StudyInstanceUID": uid.generate_uid()}
    names = ("T1 MPRAGE", "T2 FLAIR", "localizer", "T1 post spine", "T1 post")
    examination = [series(SeriesDescription=name, **study) for name in names]
    ward.send([*itertools.chain(*examination), *series(Modality="PT", **study)[:2]])
    ward.settle()
    assert [is_right(each, examination[-1], 0) for each in planning.objects] == [True]
    assert ward.codes("skipped") == ["no_contrast", "no_volume", "other_modality", "other_sequence", "rule"]
    shown = command("node", ward.path, "--status").out
    assert '"T1 MPRAGE", 12 files. Another series of its study shows contrast' in shown
    assert shown.endswith("The node is running: 2 done, 5 skipped, 0 replaced, 0 waiting, 0 failed.\n")
    assert "Zebedee" not in shown


@pytest.mark.parametrize(
    ("description", "agent", "shows"),
    [
        *[(name, "", True) for name in ("T1 post", "AX T1 +C", "t1_mprage_tra_KM", "T1ce", "T1 Gd", "3D T1 GADO")],
        *[(name, "NONE", False) for name in ("T1 MPRAGE", "T1 pre contrast", "T1 without gad", "COR T1")],
        *[(name, "", False) for name in ("T1 post-op", "T1 posterior fossa", "SAG T1 C-spine")],
        ("T1 postop +C", "", True),
        ("t1_mpr_tra_gk_v4", "Gadovist", True),
    ],
)
def test_which_headers_show_contrast(description, agent, shows):
    assert shows_contrast(Identity("MR", description=description, contrast_agent=agent)) == shows


def test_a_gap_is_a_failure_until_its_slice_comes(start, planning):
    ward, images = start(), series()
    ward.send([*images[:5], *images[6:], *series(SeriesDescription="T1", StudyInstanceUID=images[0].StudyInstanceUID)])
    ward.settle()
    assert (len(ward.codes("failed")), planning.objects) == (1, [])  # and the series without contrast is no substitute
    ward.send(images[5:6])
    ward.settle()
    assert ward.codes("failed") == []
    assert [is_right(each, images, 0) for each in planning.objects] == [True]


def test_a_series_that_grows_after_its_draft_gets_a_numbered_one(start, planning):
    ward, images = start(), series()
    ward.send(images[:-1])
    ward.settle()
    (first,) = ward.folder.drafts()
    ward.send(images[-1:])
    ward.settle()
    assert [each.StructureSetLabel for each in planning.objects] == ["TumSam draft", "TumSam draft 2"]
    assert is_right(planning.objects[1], images, 0)
    (predecessor,) = planning.objects[1].PredecessorStructureSetSequence
    assert predecessor.ReferencedSOPInstanceUID == planning.objects[0].SOPInstanceUID
    assert ward.codes("replaced") == ["replaced"]
    assert [case.name for case in cases_in(ward.folder.results)] == [each.name for each in ward.folder.drafts()]
    assert len(list(first.scan.glob("*.dcm"))) == len(images) - 1  # a review of the first still has its scan


def test_a_draft_names_the_predecessor_of_its_own_series(start, planning):
    ward, one = start(), series()
    other = series(StudyInstanceUID=one[0].StudyInstanceUID)
    for part in (np.s_[:-1], np.s_[-1:]):
        ward.send([*one[part], *other[part]])
        ward.settle()
    sent = {each.SOPInstanceUID: drawn_on(each) for each in planning.objects}
    for draft in planning.objects[2:]:
        assert sent[draft.PredecessorStructureSetSequence[0].ReferencedSOPInstanceUID] < drawn_on(draft)
    assert len(sent) == 4


def test_a_draft_that_stands_again_is_sent_again(start, planning):
    """The planner was told to delete it, when a series with contrast came that proves to be another patient's."""
    ward, plain = start(), series(SeriesDescription="T1")
    stray = series(StudyInstanceUID=plain[0].StudyInstanceUID)
    for images in (plain, stray):
        ward.send(images)
        ward.settle()
    for image in stray:
        image.PatientID = "P9"
    ward.send(stray)
    ward.settle()
    own = [each for each in planning.objects if each.PatientID == "P0"]
    assert [is_right(each, plain, 0) for each in own] == [True, False, True]
    assert own[0] == own[2]


def test_a_series_with_a_damaged_header_holds_back_no_other(start, planning, tmp_path):
    ward, images = start(), series()
    odd = save(series(StudyInstanceUID=images[0].StudyInstanceUID, EchoTime=3)[0], tmp_path / "odd.dcm").read_bytes()
    ward.node._inbox.put(odd.replace(b"\x18\0\x81\0DS", b"\x18\0\x81\0FD"), transfer := Transfer())
    ward.node._inbox.end(transfer, released=True)
    ward.send(images)
    ward.work_until(lambda: ward.codes("failed"))
    assert not any(ward.folder.arrived.iterdir())
    ward.settle()
    assert [is_right(each, images, 0) for each in planning.objects] == [True]


@pytest.mark.parametrize("late", [0, 1])
def test_the_quiet_time_is_used_but_only_for_a_series_that_stays_the_same(start, planning, caplog, late):
    caplog.set_level("INFO", "tumsam")
    ward, images = start(), series()
    ward.send(images[late:])
    ward.node._inbox._is_complete = lambda *_: False
    ward.work_until(lambda: any(ward.folder.ahead.glob("[!.]*/run.json")))
    assert (ward.folder.drafts(), planning.objects) == ([], [])
    ward.send(images[:late])
    ward.node._inbox._is_complete = lambda *_: True
    ward.settle()
    assert [is_right(each, images, 0) for each in planning.objects] == [True]
    assert (planning.objects[0].StructureSetLabel, caplog.text.count("job=contour started")) == (
        "TumSam draft",
        1 + late,
    )
    (draft,) = ward.folder.drafts()
    assert json.loads((draft.result / "run.json").read_bytes())["scan"] == str(draft.scan)


def test_a_sender_that_never_hangs_up_gets_its_draft(start, planning):
    ward, images = start(), series()
    link = associate(ward.port)
    assert [link.send_c_store(each).Status for each in images] == [0] * 12
    ward.settle()
    link.release()
    assert ([is_right(each, images, 0) for each in planning.objects], ward.codes("failed")) == ([True], [])


@pytest.mark.parametrize("recorded", ["done", "waiting"])  # as after a kill at the last moment
def test_a_draft_that_is_outgrown_before_it_leaves_is_never_sent(start, planning, recorded):
    planning.stop()
    ward, images = start(), series()
    ward.send(images[:-1])
    ward.work_until(lambda: "destination_down" in ward.codes("waiting"))
    ward.folder.state.write("UPDATE jobs SET state = ? WHERE kind = 'draft'", recorded)
    ward.send(images[-1:])
    planning.start()
    ward.settle()
    assert len(cases_in(ward.folder.results)) == 1
    assert [is_right(each, images, 0) for each in planning.objects] == [True]


def test_a_series_sent_again_gives_no_second_draft_unless_it_was_corrected(start, planning):
    ward, images = start(), series()
    packed, corrected = copy.deepcopy(images), copy.deepcopy(images)
    for image, other in zip(packed, corrected, strict=True):
        image.compress(uid.RLELossless, generate_instance_uid=False)
        other.PatientID = "P9"
    for again in (images, packed):
        ward.send(again)
        ward.settle()
    assert len(planning.objects) == len(list(ward.folder.scans.iterdir())) == 1
    ward.send(corrected[:6])
    ward.settle()
    assert (ward.codes("failed"), len(planning.objects), ward.folder.drafts()) == (["patient_conflict"], 1, [])
    ward.send(corrected[6:])
    ward.settle()
    assert is_right(planning.objects[1], corrected, 0)
    assert ([each.identity.patient for each in ward.folder.drafts()], ward.codes("failed")) == (["P9"], [])


def test_a_series_that_a_planning_system_sends_back_is_the_same_case(start, planning):
    ward, images = start(), series()
    ward.send(images)
    ward.settle()
    for image in images:
        image.InstanceNumber, image.IssuerOfPatientID = 13 - image.InstanceNumber, "Hospital"
    ward.send(images)
    ward.settle()
    assert (len(planning.objects), len(ward.folder.drafts()), ward.codes("replaced") + ward.codes("failed")) == (
        1,
        1,
        [],
    )


def test_a_late_slice_joins_the_corrected_images_of_a_failed_series(start, planning):
    ward, images = start(), series()
    wrong = copy.deepcopy(images)
    for image, other in zip(wrong, series(9), strict=True):
        image.PixelData = other.PixelData
    for part in (wrong[:1] + wrong[2:], images[:1] + images[2:], images[1:2]):
        ward.send(part)
        ward.settle()
    assert [is_right(each, images, 0) for each in planning.objects] == [True]


def test_a_series_that_was_moved_to_another_patient_is_shown(start, command):
    ward, images = start(), series()
    for patient in ("P0", "P9"):
        study = uid.generate_uid()
        for image in images:
            image.PatientID, image.StudyInstanceUID = patient, study
        ward.send(images)
        ward.settle()
    assert ward.codes("failed") == ["two_studies"]
    assert "in another study, of patient P0" in command("node", ward.path, "--status").out


def test_a_ct_whose_header_shows_another_purpose_gets_no_targets(start):
    ward, ct = start(), {"Modality": "CT", "SOPClassUID": uid.CTImageStorage, "SeriesDescription": "RT Head"}
    coronal = series(**ct, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    for number, image in enumerate(coronal):
        image.ImagePositionPatient = [0, 2 * number, 0]
    others = series(**ct, GantryDetectorTilt=-15), series(**ct | {"SeriesDescription": "kV_CBCT 3"}), coronal
    others += (series(**ct | {"SeriesDescription": "Head routine 5.0", "StudyDescription": "CT head, multiplanar"}),)
    ward.send([*itertools.chain(*others), *series(**ct, GantryDetectorTilt=0)])
    ward.settle()
    assert ward.codes("skipped") == ["no_draft", *["other_ct"] * 4]


def test_a_plainly_named_ct_is_for_planning_if_the_rules_name_it(start):
    ward = start(tables='[rules]\nct = "head 1.0"')
    for name in ("Head 1.0 H30s", "RT Head"):
        ward.send(series(Modality="CT", SOPClassUID=uid.CTImageStorage, SeriesDescription=name))
    ward.settle()
    assert ward.codes("skipped") == ["no_draft", "rule"]


def test_a_short_quiet_time_does_not_hurry_a_sender_that_was_cut_off(start, planning):
    ward, images = start(quiet_seconds=0.05, resend_seconds=300), series()
    ward.send(images[:10], release=False)
    cut_off_at = time.monotonic()
    ward.work_until(lambda: time.monotonic() > cut_off_at + 1)
    assert ward.folder.state.received("1") == []
    line = next(status_lines(ward.settings))
    assert 'Patient P0, 2024-01-05, MR "T1 post", 10 files. Its transfer is running or broke off.' in line
    ward.send(images)
    ward.settle()
    assert [is_right(each, images, 0) for each in planning.objects] == [True]


@pytest.mark.parametrize("stalls", [False, True])
def test_a_transfer_that_breaks_off_or_stalls_gives_no_draft_of_half_a_brain(start, planning, monkeypatch, stalls):
    def limits_of(prepared):
        return [Note("partial_coverage", "A part.")] * (prepared.scan.GetDepth() < 12)

    ward, images = start(quiet_seconds=0.15), series()
    with monkeypatch.context() as patch:
        patch.setattr("tumsam.segmentation.pipeline.limits_of", limits_of)
        link = associate(ward.port)
        assert [link.send_c_store(each).Status for each in images[:10]] == [0] * 10
        if not stalls:
            link.abort()
        ward.settle()
        assert (ward.codes("failed"), planning.objects) == (["interrupted"], [])
        if not stalls:
            link = associate(ward.port)
        assert [link.send_c_store(each).Status for each in images[10:]] == [0] * 2
        link.release()
        ward.settle()
    assert ([is_right(each, images, 0) for each in planning.objects], ward.codes("failed")) == ([True], [])


def test_its_own_outputs_are_known_and_a_physicians_changes_are_kept(start, planning, tmp_path):
    ward = start(to='send = ["rtstruct", "SEG", "summary"]')
    ward.send(series())
    ward.settle()
    assert [each.Modality for each in planning.objects] == ["RTSTRUCT", "SEG", "OT"]
    assert planning.objects[2].pixel_array.std() > 10
    ward.send(list(planning.objects))
    ward.settle()
    assert ward.codes("skipped") == ["other_modality", "own_output", "own_output"]
    assert (len(planning.objects), ward.folder.drafts()[0].returned) == (3, {})
    approved, namesake = copy.deepcopy(planning.objects[0]), copy.deepcopy(planning.objects[0])
    approved.ApprovalStatus = "APPROVED"  # under the same UID
    namesake.PatientBirthDate, namesake.SOPInstanceUID = "19800101", uid.generate_uid()
    ward.send([approved, namesake])
    ward.settle()
    assert [pydicom.dcmread(path).ApprovalStatus for path in ward.folder.drafts()[0].returned] == ["APPROVED"]
    assert "Error" not in run("dciodvfy", save(planning.objects[2], tmp_path / "summary.dcm")).stderr


def test_a_watched_folder_is_read_once_and_left_as_it_is(start, planning, tmp_path):
    images = series()
    files = [save(image, tmp_path / "in" / NAME / str(number)) for number, image in enumerate(images)]
    whole = files[4].read_bytes()
    files[4].write_bytes(whole[:-100])
    (tmp_path / "in/readme.txt").write_text("Hello")
    ward = start(watch="in")
    ward.work_until(lambda: len(ward.codes("failed")) == 2)  # the file that is cut short, and its series
    files[4].write_bytes(whole)
    ward.work_until(lambda: planning.objects)
    ward.settle()
    assert is_right(planning.objects[0], images, 0)
    assert (ward.codes("failed"), ward.codes("skipped")) == ([], ["not_dicom"])
    ward = start(watch="in")
    time.sleep(0.5)
    assert not any(ward.folder.arriving.iterdir())
    assert all(path.exists() for path in files)


def test_a_watched_file_that_has_failed_is_tried_again(start, planning, tmp_path, command):
    for number, image in enumerate(series()):
        save(image, tmp_path / "in" / str(number))
    ward = start(watch="in", max_image_mb=0.001)
    ward.work_until(lambda: ward.codes("failed") == ["too_large"] * 12)
    command("node", ward.path, "--retry")
    ward.work_until(lambda: ward.codes("failed") == ["too_large"] * 12)
    ward = start(watch="in")
    ward.work_until(lambda: planning.objects)
    assert ward.codes("failed") == []


def test_a_failure_outlasts_its_images_and_a_lost_destination_holds_none_for_ever(start, planning, monkeypatch):
    planning.stop()
    ward, images = start(keep_days=0, follow_up_days=0), series(1)
    ward.send([*series(), *images[:5], *images[6:]])
    ward.work_until(lambda: "destination_down" in ward.codes("waiting") and ward.codes("failed"))
    start.stop()
    ward.folder.prepare(["RENAMED"])
    delete_expired(ward.folder, ward.settings)
    assert (len(ward.codes("failed")), len(list(ward.folder.scans.iterdir()))) == (2, 1)
    monkeypatch.setattr("tumsam.node.retention.time", type("", (), {"time": lambda: time.time() + 15 * 86_400}))
    delete_expired(ward.folder, ward.settings)
    assert [*ward.folder.scans.iterdir(), *ward.folder.outbox.iterdir()] == []


def test_images_are_deleted_in_time_but_nothing_that_is_needed(start, planning, monkeypatch):
    ward, exams = start(), [series(number) for number in range(3)]
    ward.send([*exams[0], *exams[1], *series(7, SeriesDescription="T2")])
    ward.settle()
    planning.stop()
    ward.send(exams[2])
    ward.work_until(lambda: "destination_down" in ward.codes("waiting"))
    done, half_reviewed, unsent = sorted(ward.folder.drafts(), key=lambda each: each.identity.patient)
    for draft in (done, half_reviewed):
        draft.review.mkdir(parents=True)
        (draft.review / "review.json").write_text(json.dumps({"format_version": 1, "done": draft is done}))

    def scans_after(days):
        with monkeypatch.context() as patch:
            patch.setattr("tumsam.node.retention.time", type("", (), {"time": lambda: time.time() + days * 86_400}))
            delete_expired(ward.folder, ward.settings)
        return set(ward.folder.scans.iterdir())

    assert len(scans_after(29)) == 4
    assert scans_after(31) == {done.scan, half_reviewed.scan, unsent.scan}
    assert not ward.folder.state.received("header LIKE '%P7%'")
    assert scans_after(401) == {half_reviewed.scan, unsent.scan}
    assert all(path.exists() for path in (done.result / "lesions.seg.nrrd", done.review / "review.json"))

    planning.start()
    ward.send(exams[0][:3])
    ward.settle()
    assert (ward.codes("failed"), len(ward.folder.drafts())) == (["missing_slices"], 3)
    ward.send(exams[0][3:])
    ward.settle()
    assert (ward.codes("failed"), len(planning.objects), len(list(done.scan.iterdir()))) == ([], 3, 12)
