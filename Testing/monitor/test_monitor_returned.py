"""`tumsam monitor` on a node's folder, to which a simulated planning system returns structure sets."""

import shutil
from datetime import datetime, timedelta
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from support.clinic_files import as_another_program_saves, foreign
from support.planning import FRAME, POSE
from support.scans import write_series
from support.service import FIRST, GRID, MISSED, SECOND, SPECK, THIRD, review_in_worklist, round_trips, scan_with
from support.stand_ins import standing_in
from tumsam.engine import Engine
from tumsam.errors import TumSamError
from tumsam.imaging.dicom.rtstruct_writer import build_rtstruct
from tumsam.imaging.dicom.series import find_series
from tumsam.imaging.dicom.source_series import save
from tumsam.imaging.dicom.spatial_registration import build_spatial_registration
from tumsam.imaging.files.transform_files import write_transform_file
from tumsam.imaging.space.alignment import place
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Registration
from tumsam.imaging.structures import Structure
from tumsam.node.folder import NodeFolder
from tumsam.node.inbox import Transfer
from tumsam.node.service import Node
from tumsam.node.settings import NodeSettings
from tumsam.training.data.labelled import find_labelled_scans
from tumsam.treatment.fusion import Fusion

MR, OURS = Grid.of(GRID), Registration(POSE)
CT = Grid.from_axes((45, 80, 80), list(np.diag([1.0, 1, 2])[::-1]), OURS.move(MR.corners_mm().mean(axis=0)) - 42)
START = datetime.now().astimezone()  # the node makes its drafts today
DAYS = {number: f"{START + timedelta(number):%Y%m%d}" for number in (-2, 9, 10)}
APPROVED = {"ApprovalStatus": "APPROVED", "ReviewerName": "Lee^Ann", "ReviewDate": DAYS[9], "ReviewTime": "101500"}


def receive(folder, *files):
    """Let a real node take files and do all that follows, with a stand-in for the networks and the registration."""
    node = Node(NodeSettings(folder=folder, quiet_seconds=1e-9, resend_seconds=0, min_free_gb=0), Engine())
    fusion = Fusion(
        OURS, SimpleNamespace(best=OURS, by_brain=True, place_mm=lambda centre_mm, _: OURS.move(centre_mm)), "fit"
    )
    with (
        standing_in(),
        patch("tumsam.treatment.job.fuse", return_value=fusion),
        patch("tumsam.treatment.record.write_record"),
        node.running(),
    ):
        inbox, transfer = node._inbox, Transfer()
        for file in files:
            inbox.put(file.read_bytes(), transfer)
        inbox.end(transfer, released=True)
        for _ in range(4):
            node.step()


def start_node(folder, scan):
    write_series(scan, folder / "mr", StudyInstanceUID="1.2.826.0.1.3680043.8.498.6")
    ct = {"Modality": "CT", "SOPClassUID": uid.CTImageStorage, "FrameOfReferenceUID": FRAME}
    write_series(CT.image(np.zeros(CT.shape, np.int16)), folder / "ct", **ct)
    receive(folder / "work", *(folder / "mr").iterdir(), *(folder / "ct").iterdir())
    return folder


@pytest.fixture(scope="module")
def drafted_by_node(tmp_path_factory):
    return start_node(tmp_path_factory.mktemp("node"), scan_with(FIRST, SECOND, THIRD, SPECK))


@pytest.fixture
def clinic(drafted_by_node, tmp_path):
    return shutil.copytree(drafted_by_node, tmp_path / "clinic")


def send_back(clinic, file, **attributes):
    copy = shutil.copyfile(file, clinic / "returned.dcm")
    receive(clinic / "work", as_another_program_saves(copy, SOPInstanceUID=uid.generate_uid(), **attributes))


def draw(clinic, on, structures, registration=OURS, **attributes):
    """Approve structures that are given on the MR by name and type, as drawn on the MR or the CT."""
    masks = [m if on == "mr" else place(m, registration.moved(MR), CT, "") for m in structures.values()]
    segments = [foreign(name, number, roi_type=kind) for number, (name, kind) in enumerate(structures, 1)]
    save(build_rtstruct(list(map(Structure.of, segments, masks)), find_series(clinic / on)), clinic / "drawn.dcm")
    send_back(clinic, clinic / "drawn.dcm", **APPROVED | attributes)


@pytest.mark.parametrize("file", ["drafts/*/lesions.rtstruct.dcm", "targets/*/targets.rtstruct.dcm"])
def test_only_an_approved_set_is_an_approval_and_the_round_trip_is_no_edit(clinic, monitor, file):
    (sent,) = (clinic / "work").glob(file)
    receive(clinic / "work", sent)
    send_back(clinic, sent)
    send_back(clinic, sent, ApprovalStatus="REJECTED")
    assert monitor(clinic / "work").uncounted == {"not_reviewed": 1}
    send_back(clinic, sent, **APPROVED)
    shutil.rmtree(clinic / "work/scans")
    found = monitor(clinic / "work")
    assert (found.counts, found.scans[0]["route"]) == ([1, 3, 0, 0, 0], "ct" if "targets" in file else "mr")


@pytest.mark.parametrize("on", ["mr", "ct"])
def test_only_lesions_are_compared_and_no_kind_is_guessed(clinic, monitor, on):
    wider, far = ndimage.binary_dilation(SECOND, iterations=2), np.roll(THIRD, -12, axis=0)
    structures = {("GTV1", "GTV"): FIRST, ("Met 2", ""): wider, ("New", ""): MISSED, ("z_ring", ""): far}
    others = {("PTV1", "PTV"): ndimage.binary_dilation(FIRST), ("Brainstem", ""): THIRD}
    draw(clinic, on, others, ReviewDate=DAYS[10])
    assert monitor(clinic / "work").uncounted == {"no_gtv": 1}
    review_in_worklist(NodeFolder(clinic / "work").drafts()[0].result, [FIRST], at=START)
    assert monitor(clinic / "work").counts == [1, 1, 0, 2, 0]
    draw(clinic, on, structures | others)
    assert monitor(clinic / "work", "--not-lesions", "Z_*").uncounted == {"unclear_structures": 1}
    assert monitor(clinic / "work", "--not-lesions", "*", "--lesions", "new").counts == [1, 1, 1, 1, 1]
    review_in_worklist(NodeFolder(clinic / "work").drafts()[0].result, [FIRST], at=START + timedelta(30))
    assert monitor(clinic / "work").counts == [1, 1, 0, 2, 0]


def test_a_renamed_candidate_is_added_and_drafts_that_were_copied_can_be_ignored(clinic, monitor):
    dataset = pydicom.dcmread(next((clinic / "work").glob("drafts/*/lesions.rtstruct.dcm")))
    dataset.StructureSetROISequence[3].ROIName = "Met 4"
    dataset.save_as(clinic / "renamed.dcm")
    send_back(clinic, clinic / "renamed.dcm", **APPROVED)
    assert monitor(clinic / "work").outcomes == ["accepted_unchanged"] * 3 + ["added promoted"]
    both = {("Lesion 1", "GTV"): FIRST, ("Lesion 2", "GTV"): SECOND, ("GTV", "GTV"): ndimage.binary_erosion(FIRST)}
    draw(clinic, "mr", both, ReviewTime="11")
    assert monitor(clinic / "work").uncounted == {"unclear_structures": 1}
    found = monitor(clinic / "work", "--not-lesions", "Lesion*")
    assert found.outcomes == ["added earlier", "edited", "rejected absent", "rejected absent"]


def test_contours_go_back_through_the_registration_that_was_used(clinic, monitor):
    theirs = Registration(POSE + np.outer([2.5, -1.5, 0, 0], [0, 0, 0, 1]))
    draw(clinic, "ct", {("GTV", "GTV"): FIRST | SECOND | THIRD}, theirs)
    assert monitor(clinic / "work").uncounted == {"not_registered": 1}
    series = find_series(clinic / "mr"), find_series(clinic / "ct")
    save(build_spatial_registration(theirs.matrix, *series, True), clinic / "reg.dcm")
    send_back(clinic, clinic / "reg.dcm")
    found = monitor(clinic / "work")
    assert (found.counts, found.scans[0]["registration"]) == ([1, 3, 0, 0, 0], "returned")
    send_back(clinic, next((clinic / "work").glob("targets/*/*.rtstruct.dcm")), **APPROVED | {"ReviewTime": "11"})
    found = monitor(clinic / "work")
    assert (found.counts, found.scans[0]["registration"]) == ([1, 3, 0, 0, 0], "TumSam")


def test_of_two_registrations_that_fit_the_model_gets_the_worse(clinic, monitor):
    centre_mm = OURS.move(MR.to_mm(np.argwhere(FIRST).mean(axis=0)))
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("z", 8, degrees=True).as_matrix()
    turn[:3, 3] = centre_mm - turn[:3, :3] @ centre_mm
    series = find_series(clinic / "mr"), find_series(clinic / "ct")
    save(build_spatial_registration(turn @ POSE, *series, True), clinic / "reg.dcm")
    send_back(clinic, clinic / "reg.dcm")
    draw(clinic, "ct", {("GTV", "GTV"): FIRST | SECOND | THIRD})
    assert monitor(clinic / "work").counts == [1, 1, 2, 0, 0]


def test_contours_that_nothing_places_on_the_mr_are_counted_but_not_learnt(clinic, monitor):
    draw(clinic, "ct", {("GTV", "GTV"): ndimage.binary_dilation(FIRST | SECOND | THIRD)})
    found = monitor(clinic / "work", "--training-set", clinic / "cases")
    assert (found.outcomes[0][:6], "no unchanged lesion confirms" in found.out) == ("edited", True)


def test_what_a_plan_lacks_is_never_learnt_as_healthy_unless_a_review_rejected_it(clinic, monitor):
    def run():
        found = monitor(clinic / "work", "--training-set", cases := clinic / "cases")
        return [each for each in found.outcomes if each != "accepted_unchanged"], len(list(cases.glob("p*"))), found

    draw(clinic, "mr", {("GTV", "GTV"): FIRST | SECOND | THIRD | MISSED})
    assert run()[:2] == (["added"], 1)
    draw(clinic, "mr", {("GTV", "GTV"): FIRST | SECOND | THIRD}, ReviewTime="11")
    assert run()[:2] == (["added earlier"], 0)
    with pytest.raises(TumSamError):  # training does not find the case that was withdrawn
        find_labelled_scans(clinic / "cases")
    draw(clinic, "mr", {("GTV", "GTV"): FIRST | MISSED}, ReviewTime="12")
    outcomes, saved, found = run()
    assert (outcomes, saved, found.absent) == (["added", "rejected absent", "rejected absent"], 0, 2)
    assert "2 were only absent from a plan" in (found.folder / "commissioning.html").read_text(encoding="utf-8")
    result = NodeFolder(clinic / "work").drafts()[0].result
    review_in_worklist(result, [FIRST, SECOND], at=START)
    assert run()[:2] == (["added", "rejected", "rejected absent"], 0)
    review_in_worklist(result, [FIRST], at=START)
    assert run()[:2] == (["added", "rejected", "rejected"], 1)
    review_in_worklist(result, [FIRST], at=START + timedelta(30), done=False)
    assert run()[1] == 0


def test_a_later_review_does_not_undo_what_the_plan_corrected(clinic, monitor):
    draw(clinic, "mr", {("GTV", "GTV"): FIRST | SECOND | ndimage.binary_dilation(THIRD) | MISSED})
    review_in_worklist(NodeFolder(clinic / "work").drafts()[0].result, [FIRST, THIRD], at=START + timedelta(30))
    found = monitor(clinic / "work", "--training-set", clinic / "cases")
    assert found.outcomes == ["accepted_unchanged", "added earlier", "edited earlier", "rejected"]
    assert "Saved 0 scans" in found.out


def send_corrected(clinic):
    """Send the series again, with other values."""
    for path in (clinic / "mr").iterdir():
        dataset = pydicom.dcmread(path)
        dataset.PixelData = (dataset.pixel_array + 1).tobytes()
        dataset.save_as(path)
    receive(clinic / "work", *(clinic / "mr").iterdir())


@pytest.mark.parametrize(("on", "plan_first"), [("ct", False), ("ct", True), ("mr", True)])
def test_a_plan_counts_for_one_draft_of_a_series_that_came_twice(clinic, monitor, on, plan_first):
    steps = [lambda: send_corrected(clinic), lambda: draw(clinic, on, {("GTV", "GTV"): FIRST})]
    for step in steps[::-1] if plan_first else steps:
        step()
    assert monitor(clinic / "work").counts == [1, 1, 0, 2, 0]


@pytest.mark.parametrize("on", ["mr", "ct"])
def test_a_plan_stays_with_its_draft_when_a_series_with_contrast_follows_and_in_a_copy(clinic, monitor, tmp_path, on):
    draw(clinic, on, {("GTV", "GTV"): FIRST})
    study = {"StudyInstanceUID": "1.2.826.0.1.3680043.8.498.6", "SeriesDescription": "T1 post"}
    receive(clinic / "work", *write_series(scan_with(FIRST, seed=1), clinic / "second", **study).iterdir())
    restored = shutil.copytree(clinic / "work", tmp_path / "restored", copy_function=shutil.copyfile)
    for folder in (clinic / "work", restored):
        found = monitor(folder)
        assert (found.counts, found.uncounted) == ([1, 1, 0, 2, 0], {"not_reviewed": 1})


def test_a_plan_that_is_older_than_the_draft_is_no_review_of_it(clinic, monitor):
    draw(clinic, "mr", {("GTV", "GTV"): FIRST}, ReviewDate=DAYS[-2])
    assert monitor(clinic / "work").uncounted == {"not_reviewed": 1}
    undated = as_another_program_saves(clinic / "returned.dcm", ReviewDate="")
    for files in ([undated, *(clinic / "mr").iterdir()], [undated]):  # with its images, and once more
        receive(clinic / "other", *files)
        assert monitor(clinic / "other").uncounted == {"not_reviewed": 1}


def test_a_training_set_is_made_from_a_folder_that_has_moved(tmp_path, monitor):
    draw(start_node(tmp_path, scan_with(FIRST)), "mr", {("GTV", "GTV"): FIRST})
    moved = (tmp_path / "work").rename(tmp_path / "moved")
    assert "Saved 1 scan " in monitor(moved, "--training-set", tmp_path / "cases").out


def test_a_draft_that_was_replaced_keeps_its_review_and_makes_a_plan_ambiguous(clinic, monitor):
    node = NodeFolder(clinic / "work")
    review_in_worklist(old := node.drafts()[0].result, [FIRST])
    send_corrected(clinic)
    assert (node.replaced / old.name).exists()
    assert monitor(clinic / "work").counts == [1, 1, 0, 2, 0]
    draw(clinic, "mr", {("GTV", "GTV"): FIRST})
    assert monitor(clinic / "work").uncounted == {"ambiguous": 1}


@pytest.mark.parametrize(
    ("study", "plan_first", "counts"),
    [
        ("7", True, [1, 1, 0, 2, 0]),
        ("7", False, [1, 1, 0, 2, 0]),
        ("6", True, [1, 1, 0, 2, 0]),
        ("6", False, [1, 1, 0, 0, 0]),
    ],
)
def test_a_plan_counts_for_its_own_draft_though_another_mr_replaces_the_targets(
    clinic, monitor, study, plan_first, counts
):
    """An MR of another study is as near to the CT, so no targets stand. One of the same study takes the CT over."""
    larger = sitk.ConstantPad(scan_with(FIRST, seed=1), (0, 0, 0), (0, 0, 1))
    second = write_series(larger, clinic / "second", StudyInstanceUID=f"1.2.826.0.1.3680043.8.498.{study}")
    steps = [lambda: receive(clinic / "work", *second.iterdir()), lambda: draw(clinic, "ct", {("GTV", "GTV"): FIRST})]
    for step in steps[::-1] if plan_first else steps:
        step()
    assert len(NodeFolder(clinic / "work").state.jobs("kind = 'targets' AND state = 'replaced'")) == 1
    found = monitor(clinic / "work")
    assert (found.counts, found.uncounted) == (counts, {"not_reviewed": 1})


def test_a_lesion_that_became_no_target_is_not_rejected(clinic, monitor):
    (table,) = (clinic / "work").glob("targets/*/targets.csv")
    table.write_text("lesion,notes\nLesion 1,not_made\nLesion 2,not_made\n", encoding="utf-8")
    draw(clinic, "ct", {("GTV", "GTV"): FIRST})
    found = monitor(clinic / "work", "--training-set", clinic / "cases")
    assert (found.counts, found.outcomes) == ([1, 1, 0, 1, 0], ["accepted_unchanged", "not_sent", "rejected absent"])
    assert "Saved 0 scans" in found.out
    table.write_text("lesion,notes\nLesion 1,left_out\n", encoding="utf-8")
    assert monitor(clinic / "work").uncounted == {"partly_reviewed": 1}
    review_in_worklist(NodeFolder(clinic / "work").drafts()[0].result, [FIRST])
    found = monitor(clinic / "work")
    assert (found.counts, found.scans[0]["route"]) == ([1, 1, 0, 2, 0], "ct")


def test_targets_that_were_sent_from_slicer_bring_their_nudged_registration(clinic, monitor):
    node, nudged = NodeFolder(clinic / "work"), Registration(POSE + np.outer([0, 3, 0, 0], [0, 0, 0, 1]))
    (draft,) = node.drafts()
    sent = shutil.copytree(draft.cts[0].targets, node.approved / f"{draft.name}-1-PLANNING")
    write_transform_file(nudged.transform, sent / "registration.tfm")
    draw(clinic, "ct", {("GTV", "GTV"): FIRST | SECOND | THIRD}, nudged)
    assert monitor(clinic / "work").counts == [1, 3, 0, 0, 0]


def test_misses_of_an_empty_draft_count_though_it_has_no_registration(tmp_path, monitor):
    clinic = start_node(tmp_path, scan_with(0 * MISSED))
    draw(clinic, "ct", {("GTV1", "GTV"): FIRST, ("GTV2", "GTV"): MISSED})
    found = monitor(clinic / "work", "--training-set", clinic / "cases")
    assert (found.counts, "Saved 0 scans" in found.out) == ([1, 0, 0, 0, 2], True)


def test_a_set_of_other_images_answers_no_draft_and_a_damaged_one_is_reported(clinic, monitor):
    write_series(GRID, clinic / "other", FrameOfReferenceUID=uid.generate_uid())
    lesion = Structure.of(foreign("GTV", 1), FIRST)
    save(build_rtstruct([lesion], find_series(clinic / "other")), clinic / "other.dcm")
    send_back(clinic, clinic / "other.dcm", **APPROVED)
    (returned,) = NodeFolder(clinic / "work").drafts()[0].returned
    assert pydicom.dcmread(returned).ApprovalStatus == "APPROVED"
    assert monitor(clinic / "work").uncounted == {"not_reviewed": 1}
    returned.write_bytes(returned.read_bytes()[:-2000])
    assert monitor(clinic / "work").uncounted == {"unreadable": 1}
    returned.unlink()
    assert monitor(clinic / "work").uncounted == {"unreadable": 1}


def test_a_set_that_may_answer_two_series_answers_neither(clinic, monitor):
    second = write_series(scan_with(FIRST, seed=1), clinic / "second", StudyInstanceUID="1.2.826.0.1.3680043.8.498.6")
    receive(clinic / "work", *second.iterdir())
    write_series(GRID, clinic / "t2", StudyInstanceUID="1.2.826.0.1.3680043.8.498.6")
    save(build_rtstruct([Structure.of(foreign("GTV", 1), FIRST)], find_series(clinic / "t2")), clinic / "t2.dcm")
    send_back(clinic, clinic / "t2.dcm", **APPROVED)
    assert monitor(clinic / "work").uncounted == {"ambiguous": 2}


@pytest.mark.parametrize(("mr_mm", "ct_mm"), [((1, 1, 1), (2, 1, 1)), ((4, 0.7, 0.7), (1, 0.6, 0.6))])
def test_the_tolerance_tells_a_round_trip_from_an_edit(mr_mm, ct_mm):
    for diameter_mm in (5, 12):
        outcomes = round_trips(np.random.default_rng(diameter_mm), diameter_mm, mr_mm, ct_mm)
        assert outcomes == {way: "edited" if way.startswith("edit") else "accepted_unchanged" for way in outcomes}
