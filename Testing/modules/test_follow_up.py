"""The Follow-up tab's presenter and views, on a real scene and with a real child process."""

from datetime import date

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from support.heads import placed, random_pose
from support.scans import make_scan, write_dicomdir, write_series
from support.series import with_lesions, write_table, write_visit
from support.small_brain import small_brain
from support.waiting import until_idle
from tumsam.followup import run
from tumsam.followup.record import TimePoint, course_in
from tumsam.imaging import Identity, Segment, read_image, with_identity, write_image
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.structure_types import CANDIDATE, DRAFT
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import TREATED_TAG
from tumsam.scan import Scan
from tumsam.scene import add_segments, image_to_volume, new_segmentation
from tumsam.scene.volumes import scan_voxels, volume_grid
from TumSamSlicerLib.followup.comparison import contours_in, scan_of
from TumSamSlicerLib.followup.new_visit import NewVisit
from TumSamSlicerLib.followup.presenter import FollowUpPresenter
from TumSamSlicerLib.followup.treated import mark_treated
from TumSamSlicerLib.followup.views import CURRENT, EARLIER
from TumSamSlicerLib.review.added_lesions import redraw
from TumSamSlicerLib.review.lesions import Key, Review
from TumSamSlicerLib.scene.scan_identity import add_scan
from TumSamSlicerLib.scene.segments import Voxels, tags_of

TREATED, NEW = (-12, -10, -6), (10, 12, 10)


def nodes_in(scene):
    return {scene.GetNthNode(number) for number in range(scene.GetNumberOfNodes())}


def test_compare_two_visits_confirm_a_new_lesion_and_plan_a_second_course(workspace, scene, tmp_path):
    brain, rng = small_brain(lesions=())[0], np.random.default_rng(0)
    first = write_visit(tmp_path, "first", brain, [(TREATED, 14)], random_pose(rng, brain))
    second = write_visit(tmp_path, "second", brain, [(TREATED, 12), (NEW, 7)], random_pose(rng, brain))
    rows = [
        {"patient": "P", "date": "2024-01-05", **first, "treated": "yes"},
        {"patient": "P", "date": "2024-03-08", **second, "reviewed": "no"},
    ]
    follow = FollowUpPresenter(workspace)
    follow.enter()
    follow.follow_table(write_table(tmp_path / "visits.csv", rows))
    until_idle(workspace.work)
    assert not workspace.work.failed, workspace.work.notice
    assert (workspace.scan.GetName(), follow.selected) == ("P 2024-03-08", "Lesion 1")

    # Both views are centred on the lesion, and the earlier contour has been moved there.
    earlier = scene.GetFirstNodeByName("Earlier contours")
    place = earlier.GetSegmentCenterRAS(earlier.GetSegmentation().GetNthSegmentID(0))
    for name in (EARLIER, CURRENT):
        matrix = follow.views.views[name].GetSliceToRAS()
        assert [matrix.GetElement(row, 3) for row in range(3)] == pytest.approx(place, abs=1.5)

    assert follow.visit.assessment.response == "pending"
    follow.select("Lesion 2")
    follow.confirm()
    until_idle(workspace.work)
    assert follow.visit.assessment.response == "PD"

    # After an Undo, the views show the contour that the table has chosen.
    def look():
        return [follow.views.views[CURRENT].GetSliceToRAS().GetElement(row, 3) for row in range(3)]

    follow.select("Lesion 2")
    on_the_new_one = look()
    follow.relink("Lesion 1")
    until_idle(workspace.work)
    follow.choose_current(0)
    follow.undo()
    until_idle(workspace.work)
    assert workspace.work.notice == "The last decision on Lesion 2 was taken back."
    assert (follow.visit.date, follow.selected, look()) == ("2024-03-08", "Lesion 2", pytest.approx(on_the_new_one))

    follow.plan()
    assert not [node for node in nodes_in(scene) if node.GetName() in ("Earlier contours", "Follow-up", EARLIER)]
    segments = [workspace.review.segment(lesion.key) for lesion in workspace.lesions]
    marks = ["2024-01-05", None]
    assert [tags_of(segment).get(TREATED_TAG) for segment in segments] == marks
    # A contour that is made afresh in Review has no such tag, and gets it from its place.
    segments[0].RemoveTag(TREATED_TAG)
    follow.tick()
    assert [tags_of(segment).get(TREATED_TAG) for segment in segments] == marks


def test_a_returning_patients_visits_are_added_from_the_scene(workspace, scene, tmp_path):
    brain, table, follow = small_brain(lesions=())[0], tmp_path / "visits.csv", FollowUpPresenter(workspace)

    def loaded(day, head, lesions, treated=False):
        image, mask = with_lesions(head, lesions)
        review = workspace.logic.review_for(scan := image_to_volume(scene, image, day), None, {})
        for key in add_segments(review.node, mask, [Segment("Lesion 1", 1)] if lesions else []):
            review.set_status(Key(False, key), "accepted")
        assert (follow.scans_to_add()[0], follow.contours_of(scan)) == (scan, [review.node])
        return NewVisit("P", date.fromisoformat(day), scan, review.node, treated)

    def add(*arguments):
        follow.add_visit(*arguments)
        until_idle(workspace.work)
        return [(visit.date, visit.assessment.response) for visit in follow.course.visits]

    follow.enter()
    assert add(loaded("2024-01-05", brain, [(TREATED, 20)], treated=True), table) == [("2024-01-05", "baseline")]
    before = table.read_bytes()
    assert len(add(loaded("2024-03-08", small_brain(lesions=(), seed=5)[0], [(TREATED, 10)]))) == 1
    assert "same patient" in workspace.work.notice
    assert (table.read_bytes(), len(list(tmp_path.glob("visits-files/P/*")))) == (before, 1)

    second = loaded("2024-03-08", brain, [])
    follow.leave()
    workspace.choose_lesions(second.contours)
    follow.tick()
    assert workspace.caution.startswith("P was treated on 2024-01-05. Add this scan as a visit")
    image_to_volume(scene, small_brain(lesions=(), seed=6)[0], "Loaded later")
    follow.enter()
    assert follow.scans_to_add()[0] is second.scan
    assert add(second)[1] == ("2024-03-08", "NE"), workspace.work.notice
    add_segments(second.contours, with_lesions(brain, [(TREATED, 10)])[1], [Segment("Lesion 1", 1)])
    workspace.ask = lambda question: "Replace it?" in question
    assert add(second)[1:] == [("2024-03-08", "PR")], workspace.work.notice

    # The user's own review of that scan now knows what was treated.
    follow.leave()
    workspace.choose_lesions(second.contours)
    follow.tick()
    assert tags_of(workspace.review.segment(workspace.lesions[0].key))[TREATED_TAG] == "2024-01-05"
    assert not workspace.caution
    in_parts = Review(new_segmentation(scene, "One structure for a treated lesion and a new one", second.scan))
    add_segments(in_parts.node, with_lesions(brain, [(TREATED, 10), (NEW, 6)])[1] > 0, [Segment("GTV", 1)])
    mark_treated(in_parts, in_parts.lesions(), follow.course.visits[1])
    assert TREATED_TAG not in in_parts.lesions()[0].tags
    scene.RemoveNode(in_parts.node)

    # A visit that is added out of order is the one that is shown.
    follow.enter()
    moved = placed(brain, random_pose(np.random.default_rng(0), brain))
    scan = image_to_volume(scene, (pair := with_lesions(moved, []))[0], "Between")
    write_image(pair[1], tmp_path / "none.nii.gz")
    assert len(add(NewVisit("P", date(2024, 2, 1), scan, tmp_path / "none.nii.gz"))) == 3, workspace.work.notice
    assert follow.visit.date == "2024-02-01"


@pytest.fixture
def follow(workspace, tmp_path):
    """An open follow-up of three visits: a treated lesion shrinks, and the last visit has a draft of a new one."""
    brain, rng, follow = small_brain(lesions=())[0], np.random.default_rng(0), FollowUpPresenter(workspace)
    visits = {"2024-01-05": [(TREATED, 20)], "2024-03-08": [(TREATED, 12)], "2024-06-14": [(TREATED, 11), (NEW, 7)]}
    rows = [
        {"patient": "P", "date": day, **write_visit(tmp_path, day, brain, lesions, random_pose(rng, brain))}
        for day, lesions in visits.items()
    ]
    rows[0]["treated"], rows[2]["reviewed"] = "yes", "no"
    follow.enter()
    follow.follow_table(write_table(tmp_path / "visits.csv", rows))
    until_idle(workspace.work)
    return follow


def settled(follow, workspace):
    """Give the response of each visit, once the panel has taken up what was done."""
    workspace.tick()
    follow.tick()
    until_idle(workspace.work)
    assert not workspace.work.failed, workspace.work.notice
    assert not follow.outdated
    return [visit.assessment.label for visit in follow.course.visits]


def test_a_query_is_answered_only_over_its_evidence_and_a_visit_is_edited_without_the_table(follow, workspace, scene):
    assert follow.visit.verdict == "pending (draft): PR or PD"
    follow.choose_current(1)
    assert follow.query is None
    follow.choose_query(follow.open_queries[0])
    assert (follow.current, follow.earlier, follow.selected, follow.query.key) == (2, 1, "Lesion 2", "new_lesion:2")
    follow.views.views[CURRENT].SetSliceOffset(1e-12)  # as Slicer does when it first draws an oblique view
    assert follow.views.were_reset()
    follow.toggle_difference()
    difference = scene.GetNodeByID(scene.GetNodeByID(f"vtkMRMLSliceCompositeNode{EARLIER}").GetBackgroundVolumeID())
    at = np.rint(volume_grid(difference).to_index(np.array(follow.lesion.centre_mm))).astype(int)
    assert scan_voxels(difference)[tuple(at)] > 220
    follow.select("Lesion 1")
    follow.answer("yes")
    assert settled(follow, workspace)[2] == "pending (draft)"
    follow.select("Lesion 2")
    follow.answer("yes")
    assert settled(follow, workspace)[2].startswith("PD")
    assert follow.query.signature.by == workspace.reviewer

    workspace.ask = lambda question: "Remove the visit of 2024-06-14" in question
    follow.remove_visit()
    assert settled(follow, workspace) == ["baseline", "PR"]
    follow.change_visit(steroids="a little")
    until_idle(workspace.work)
    assert "a daily dose in mg" in workspace.work.notice
    follow.change_visit(steroids="4", clinical_status="worse")
    assert (settled(follow, workspace), follow.visit.steroids) == (["baseline", "PD"], 4)
    follow.change_visit(baseline=True)
    assert settled(follow, workspace) == ["baseline", "baseline"]


def test_a_contour_that_is_changed_here_or_in_review_changes_the_response(follow, workspace, scene):
    def grow(voxels):
        review, key = workspace.review, workspace.lesions[0].key
        old = review.voxels(key)
        grid = old.grid.part([slice(-voxels, length + voxels) for length in old.mask.shape])
        mask = ndimage.binary_dilation(np.pad(old.mask, voxels), iterations=voxels)
        redraw(review, key, Voxels.cropped(old.node, mask, grid))

    follow.choose_current(1)
    follow.correct()
    assert (follow.views, workspace.selected.name, settled(follow, workspace)[1]) == (None, "Lesion 1", "PR")
    grow(2)
    assert settled(follow, workspace)[1] == "SD (draft)"
    follow.finish_correcting()
    settled(follow, workspace)
    follow.enter()
    assert (bool(follow.views), workspace.review) == (True, None)
    follow.undo()
    assert settled(follow, workspace)[1] == "PR"

    follow.plan()
    workspace.review.set_status(workspace.lesions[0].key, "accepted")
    follow.tick()
    assert not workspace.work.busy  # since nothing has changed
    for status in ("rejected", "draft"):
        workspace.review.set_status(workspace.lesions[0].key, status)
        assert settled(follow, workspace)[1] == "PR"
    grow(2)
    workspace.review.set_status(workspace.lesions[0].key, "accepted")
    assert settled(follow, workspace)[1] == "SD"
    assert workspace.work.notice.endswith("The response on 2024-03-08 is SD.")
    # Leaving a lesion out of a plan does not make it vanish.
    workspace.review.set_status(workspace.lesions[0].key, "rejected")
    assert settled(follow, workspace)[1] == "SD"
    follow.add_visit(NewVisit("P", date(2024, 3, 12), workspace.scan, workspace.review.node, treated=True))
    until_idle(workspace.work)
    assert workspace.work.notice.startswith("No lesion is accepted")


def test_a_rejection_in_review_counts_if_it_is_no_lesion_and_can_be_taken_back(follow, workspace):
    def judge(status, answer=None):
        workspace.pick = lambda question, _: asked.append((workspace.selected.name, question)) or answer
        workspace.review.set_status(next(each.key for each in workspace.lesions if each.name == "Lesion 2"), status)
        settled(follow, workspace)
        assert workspace.selected.name == "Lesion 1"
        return follow.visit.response, follow.visit.lesions["Lesion 2"].state

    def credits():
        (path,) = follow.output.rglob(follow.visit.contours_file)
        lesion = next(each for each in contours_in(path, follow.visit.contours_id)[1] if each.name == "Lesion 2")
        return [note.text.split()[0] for note in lesion.notes if note.code == "decision"]

    asked = []
    follow.plan()
    assert [judge("rejected", 1), judge("draft")] == [("pending", "present")] * 2
    assert judge("rejected", 0) == ("PR", "rejected")
    assert (judge("draft"), credits()) == (("pending", "present"), [])
    assert judge("rejected", 0) == ("PR", "rejected")
    assert (judge("accepted"), credits()) == (("PD", "present"), ["Confirmed"])
    assert [(shown, "as Lesion 2" in question) for shown, question in asked] == [("Lesion 2", True)] * 3


def test_the_question_shows_the_rejected_lesion_and_not_another_of_its_shape(follow, workspace, monkeypatch):
    monkeypatch.setattr(Voxels, "checksum", "alike")
    shown = []
    workspace.pick = lambda *_: shown.append(workspace.selected.name)
    follow.plan()
    workspace.review.set_status(next(each.key for each in workspace.lesions if each.name == "Lesion 2"), "rejected")
    settled(follow, workspace)
    assert shown == ["Lesion 2"]


def test_a_visit_is_found_among_the_series_of_a_dicomdir(tmp_path):
    write_series(make_scan(shape=(2, 4, 4)), tmp_path / "other")
    own = Scan.read(write_series(make_scan(shape=(3, 4, 4)), tmp_path / "own"))
    about = {"scan": str(write_dicomdir(tmp_path)), "series": own.identity.series, "scan_id": own.digest}
    assert scan_of(TimePoint(date="2024-01-05", lesions={}, **about)).GetSize() == (4, 4, 3)


def test_candidates_are_not_drawn(tmp_path):
    brain = small_brain(lesions=())[0]
    masks = [BoxedMask.around(sitk.GetArrayFromImage(with_lesions(brain, [(at, 6)])[1])) for at in (TREATED, NEW)]
    segments = [Segment("Lesion 1", 1, status=DRAFT), Segment("Candidate 1", 2, status=CANDIDATE)]
    write_layers(list(map(Structure.of, segments, masks)), brain, tmp_path / "visit.seg.nrrd")
    assert [each.name for each in contours_in(tmp_path / "visit.seg.nrrd", "")[1]] == ["Lesion 1"]


def test_a_review_knows_of_a_treatment_though_no_follow_up_is_open(workspace, scene, tmp_path):
    brain, follow = small_brain(lesions=())[0], FollowUpPresenter(workspace)
    row = {
        "patient": "ID 7",
        "date": "2024-01-05",
        "treated": "yes",
        **write_visit(tmp_path, "a", brain, [(TREATED, 9)]),
    }
    run.follow(write_table(tmp_path / "visits.csv", [row]), tmp_path / "followed")
    for patient, caution in (("id 7", "This patient was treated on 2024-01-05."), ("ID 8", "")):
        scan = add_scan(scene, with_identity(sitk.Image(brain), Identity(patient=patient)), patient, tmp_path)
        workspace.choose_scan(scan)
        workspace.choose_lesions(workspace.logic.review_for(scan, None, {}).node)
        follow.tick()
        assert workspace.caution.partition(" Open")[0] == caution


def test_a_review_of_a_visit_reaches_its_follow_up_though_that_was_not_open(workspace, scene, tmp_path):
    brain, follow = small_brain(lesions=())[0], FollowUpPresenter(workspace)
    row = {"patient": "ID 7", "date": "2024-01-05", **write_visit(tmp_path, "a", brain, [(TREATED, 12)])}
    output = tmp_path / "followed"
    run.follow(write_table(tmp_path / "visits.csv", [row]), output)
    image = with_identity(read_image(tmp_path / row["scan"]), Identity(patient="ID 7"))
    workspace.choose_scan(scan := add_scan(scene, image, "Visit", tmp_path))
    workspace.choose_lesions(node := workspace.logic.review_for(scan, None, {}).node)
    follow.tick()
    add_segments(node, with_lesions(brain, [(NEW, 9)])[1], [Segment("Lesion 2", 1)])
    assert settled(follow, workspace) == ["baseline (draft)"]
    assert course_in(output, "ID 7").lesions == ["Lesion 1", "Lesion 2"]
