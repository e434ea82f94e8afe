"""What a decision means, which structures are lesions, and whose scan is worked on."""

import csv
import time

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import slicer
import vtk

from support.bright_blocks import SCAN, TRUTH, allow_bundles, contour, export, mask_of, table, turned
from support.physician import IN_THIRD, Physician
from support.scans import voxels, write_series
from support.waiting import until_idle
from tumsam.errors import TumSamError
from tumsam.imaging import Identity, Segment, image_like, named_segments, read_image, read_mask
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import CANDIDATE
from tumsam.imaging.tags import PROBABILITY_TAG
from tumsam.phantom import generate_head
from tumsam.scene import add_segments, image_to_volume, new_segmentation
from tumsam.scene.voxels import voxels_of
from TumSamSlicerLib.drawing.presenter import Tool
from TumSamSlicerLib.review.export import write_lesions
from TumSamSlicerLib.review.three_d import brain_sphere
from TumSamSlicerLib.scene.changes import SceneChanges
from TumSamSlicerLib.scene.scan_identity import add_scan
from TumSamSlicerLib.scene.segments import Voxels, labelmap_of, tags_of


def paint(node, name, mask):
    """As Segment Editor adds a segment: with none of our tags."""
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.AddRepresentation("Binary labelmap", Voxels.cropped(node, mask, Grid.of(SCAN)).labelmap_for(node))
    node.GetSegmentation().AddSegment(segment)


def block(*sides):
    mask = np.zeros(TRUTH.shape, bool)
    mask[sides] = True
    return mask


def add_view(scene, scan):
    composite = scene.GetFirstNodeByClass("vtkMRMLSliceCompositeNode")
    (composite or scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode")).SetBackgroundVolumeID(scan.GetID())


def from_patient(scan, patient, **fields):
    scan.SetAttribute("TumSam.Identity", Identity("MR", patient, **fields).to_json())
    return scan


@pytest.mark.parametrize("route", ["paint", "paint, then save unseen", "move", "move and harden"])
def test_any_change_of_an_accepted_lesion_makes_it_a_draft(presenter, workspace, scene, tmp_path, route):
    allow_bundles(scene, tmp_path)
    node = contour(presenter).node
    presenter.accept()
    first = workspace.lesions[0]
    assert (first.status, first.reviewed_by, first.origin) == ("accepted", "Dr Émile | A", "AUTOMATIC")
    assert first.reviewed_at.startswith(time.strftime("%Y-"))
    if "paint" in route:
        voxels_of(labelmap := labelmap_of(node, first.key.segment_id))[0, 0, 0] = 0
        labelmap.Modified()
    else:
        node.SetAndObserveTransformNodeID(turned(scene)[0].GetID())
    if "harden" in route:
        node.HardenTransform()
    if "save" in route:
        assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
        assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert table(workspace)[0] == ("Lesion 1", "draft")
    assert workspace.lesions[0].reviewed_by == ""
    assert workspace.lesions[0].origin == ("SEMIAUTOMATIC" if "paint" in route else "AUTOMATIC")


def test_a_lesion_that_was_moved_for_good_is_a_draft_in_its_file_too(presenter, workspace, scene, tmp_path):
    node = contour(presenter).node
    presenter.accept()
    node.SetAndObserveTransformNodeID(turned(scene)[0].GetID())
    assert table(workspace)[0][1] == "draft"
    node.SetAndObserveTransformNodeID(None)
    assert table(workspace)[0][1] == "accepted"
    node.SetAndObserveTransformNodeID(turned(scene)[0].GetID())
    node.HardenTransform()
    assert table(workspace)[0][1] == "draft"
    node.AddDefaultStorageNode(str(tmp_path / "moved.seg.nrrd"))
    assert node.GetStorageNode().WriteData(node)
    assert [each.status for each in named_segments(tmp_path / "moved.seg.nrrd")] == ["draft", "draft"]


def test_a_decision_outlives_saving_and_moving_the_scan_with_its_contours(presenter, workspace, scene, tmp_path):
    allow_bundles(scene, tmp_path)
    contour(presenter)
    presenter.accept()
    workspace.scan.SetAndObserveTransformNodeID(turned(scene)[0].GetID())
    assert table(workspace)[0][1] == "accepted"
    workspace.scan.HardenTransform()
    workspace.tick()
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    workspace.tick()
    first = workspace.lesions[0]
    assert (first.status, first.reviewed_by, first.origin) == ("accepted", "Dr Émile | A", "AUTOMATIC")
    assert (first.location, first.probability) == ("left parietal", 0.9)


def test_a_double_click_or_a_held_key_decides_once(presenter, workspace, monkeypatch):
    contour(presenter)
    presenter.least_look_s, now = 0.6, [1e9]
    for module in ("workspace", "panel.review_presenter"):
        monkeypatch.setattr(f"TumSamSlicerLib.{module}.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    workspace.tick()
    for pause_s in (1, 0, 0.2, 0.3, 0.3):
        now[0] += pause_s
        presenter.accept()
        workspace.tick()
    assert [status for _, status in table(workspace)] == ["accepted", "draft", "candidate"]
    now[0] += 0.7
    presenter.reject()
    assert table(workspace)[1][1] == "rejected"


def test_hiding_lasts_until_the_next_lesion_is_shown(presenter, workspace):
    contour(presenter)
    presenter.hide_or_show()
    assert presenter.contours_hidden
    presenter.next()
    assert (presenter.contours_hidden, workspace.selected.name) == (False, "Lesion 2")


def test_the_scan_on_screen_is_contoured(presenter, workspace, scene):
    first = workspace.scan
    add_view(scene, first)
    earlier = contour(presenter).node
    add_view(scene, second := image_to_volume(scene, SCAN + 1, "Patient B"))
    workspace.follow_views()
    assert (workspace.scan, workspace.review, earlier.GetDisplayNode().GetVisibility()) == (second, None, 0)
    assert contour(presenter).scan is second


@pytest.mark.parametrize("answer", [True, False])
def test_another_scan_of_the_patient_keeps_the_review_until_contouring_asks(presenter, workspace, scene, answer):
    first, questions = from_patient(workspace.scan, "7", date="2024-01-31"), []
    add_view(scene, first)
    contour(presenter)
    add_view(scene, second := from_patient(image_to_volume(scene, SCAN + 1, "Later"), "7"))
    workspace.follow_views()
    assert (workspace.scan, workspace.caption) == (first, "ID 7 · 2024-01-31")
    workspace.ask = lambda question: questions.append(question) or answer
    assert contour(presenter).scan is (second if answer else first)
    assert (len(workspace.logic.results_of(first)), len(questions)) == (1, 1)
    workspace.choose_scan(second)
    assert workspace.caption == "ID 7 · Later · no date in its file"


@pytest.mark.parametrize("insist", [False, True])
def test_a_t2_is_refused_unless_the_user_insists(presenter, workspace, insist):
    from_patient(workspace.scan, "7", repetition_ms=5000, echo_ms=100)
    questions = []
    workspace.ask = lambda question: questions.append(question) or insist
    presenter.contour()
    until_idle(workspace.work)
    assert "is a T2 scan" in questions[0]
    assert (bool(workspace.lesions), "setting" in questions[0] + workspace.work.notice) == (insist, False)


def test_names_and_types_last_through_refining_and_export(presenter, workspace, tmp_path):
    node = contour(presenter).node
    presenter.next()
    presenter.reject()
    presenter.rename(workspace.lesions[0].key, " L  frontal ")
    presenter.rename(workspace.lesions[0].key, "lesion 2")
    assert "already named" in workspace.work.notice
    ptv, brainstem = block(slice(1, 8), slice(1, 14), slice(2, 15)), block(slice(6, 9), slice(16, 25), slice(20, 32))
    paint(node, "PTV_2mm", ptv)
    paint(node, "Brainstem", brainstem)
    presenter.refine()
    until_idle(workspace.work)
    assert workspace.review.node is not node
    assert [(each.name, each.type, each.status, each.origin) for each in workspace.lesions] == [
        ("L frontal", "GTV", "draft", "AUTOMATIC"),
        ("Lesion 2", "GTV", "rejected", "AUTOMATIC"),
        ("Small candidate 1", "GTV", "candidate", "AUTOMATIC"),
        ("Brainstem", "ORGAN", "draft", "MANUAL"),
        ("PTV_2mm", "PTV", "draft", "MANUAL"),
    ]
    for row, expected in ((0, TRUTH == 1), (3, brainstem), (4, ptv)):
        assert np.array_equal(mask_of(workspace, row), expected)
    assert presenter.summary.startswith("1 lesion, 0.64 mL · 1 to review")


def test_a_lesion_in_two_pieces_is_refined_as_one(presenter, workspace, scene):
    rough = np.isin(TRUTH, (1, 2))
    rough[2, 3:6], rough[6, 18] = False, False  # a part of each, and little enough for the refiner to put right
    paint(drawn := new_segmentation(scene, "By hand", workspace.scan), "GTV", rough)
    workspace.choose_lesions(drawn)
    presenter.refine()
    until_idle(workspace.work)
    assert [(each.name, each.shape.voxels, each.origin) for each in workspace.lesions] == [
        ("GTV", 480, "SEMIAUTOMATIC")
    ]


def test_an_export_holds_accepted_lesions_and_states_each_type_and_origin(presenter, workspace, tmp_path):
    write_series(SCAN, tmp_path / "dicom")
    review, physician = contour(presenter), Physician(workspace)
    assert "No lesion is accepted" in export(
        workspace, tmp_path / "rs.dcm", "rtstruct", tmp_path / "dicom", drafts=False
    )
    physician.click(Tool.CLICK, IN_THIRD)
    physician.click(Tool.CLICK, IN_THIRD)
    workspace.select(workspace.lesions[1].key)
    physician.erase_a_slice()
    paint(review.node, "Segment_1", block(0, slice(20, 24), slice(2, 6)))
    paint(review.node, "PTV_2mm", block(slice(1, 8), slice(1, 14), slice(2, 15)))
    workspace.pick = lambda *_: 0
    workspace.settle_types(review, workspace.scan)
    for lesion in review.kept():
        if lesion.name != "Lesion 4":
            review.set_status(lesion.key, "accepted")
    notice = export(workspace, tmp_path / "rs.dcm", "rtstruct", tmp_path / "dicom", drafts=False)
    assert "4 lesions and 1 other structure" in notice
    assert notice.endswith("Left out: Lesion 4 (not accepted), Small candidate 1 (set aside).")
    written = pydicom.dcmread(tmp_path / "rs.dcm")
    rois = zip(written.StructureSetROISequence, written.RTROIObservationsSequence, strict=True)
    assert [(roi.ROIName, seen.RTROIInterpretedType, roi.ROIGenerationAlgorithm) for roi, seen in rois] == [
        ("Lesion 1", "GTV", "AUTOMATIC"),
        ("Lesion 2", "GTV", "SEMIAUTOMATIC"),
        ("Lesion 3", "GTV", "SEMIAUTOMATIC"),
        ("Segment_1", "GTV", "MANUAL"),
        ("PTV_2mm", "PTV", "MANUAL"),
    ]
    export(workspace, tmp_path / "all.csv", "csv", drafts=False)
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["reviewed_by"] for row in rows] == ["Dr Émile | A"] * 3 + ["", "Dr Émile | A", ""]
    review.segment(review.kept()[0].key).SetTag("TumSam.Other", "kept")
    write_lesions(review, review.lesions(), workspace.scan, tmp_path / "all.seg.nrrd")
    first = named_segments(tmp_path / "all.seg.nrrd")[0]
    assert (first.status, first.tags["TumSam.Other"]) == ("accepted", "kept")


@pytest.mark.parametrize("route", ["scan chosen in Segment Editor", "scan overwritten", "another grid", "its file"])
def test_contours_never_go_out_under_another_patients_id(presenter, workspace, scene, tmp_path, route):
    other = image_like(voxels(SCAN)[::-1].copy(), SCAN)
    write_series(other, tmp_path / "other")
    scan = add_scan(scene, read_image(tmp_path / "other"), "Other", tmp_path / "other")
    workspace.choose_scan(from_patient(scene.GetFirstNodeByName("T1"), "someone else", series="1.2", frame="1.3"))
    review = contour(presenter)
    node = review.node if "scan" in route else new_segmentation(scene, "Loaded")
    if route == "scan chosen in Segment Editor":
        node.SetReferenceImageGeometryParameterFromVolumeNode(scan)
    elif route == "scan overwritten":
        workspace.scan.RemoveAttribute("TumSam.Identity")
        workspace.scan.GetImageData().DeepCopy(scan.GetImageData())
    elif route == "another grid":
        add_segments(node, sitk.BinShrink(image_like(TRUTH == 2, SCAN), (2, 2, 1)), [Segment("GTV", 1)])
    else:
        write_lesions(review, review.kept(), workspace.scan, tmp_path / "result.seg.nrrd")
        node.AddDefaultStorageNode(str(tmp_path / "result.seg.nrrd"))
        assert node.GetStorageNode().ReadData(node)
    with pytest.raises(TumSamError, match=r"was not made from|different patients|another frame"):
        workspace.logic.export(node, tmp_path / "rs.dcm", "rtstruct", tmp_path / "other", scan=scan, drafts=True)


@pytest.mark.parametrize("patient", ["7", "8"])
def test_no_table_or_decision_goes_to_a_scan_chosen_in_segment_editor(presenter, workspace, scene, tmp_path, patient):
    from_patient(workspace.scan, "7", series="1.2", date="2024-01-31")
    node = contour(presenter).node
    later = from_patient(image_to_volume(scene, SCAN + 1, "Later"), patient, series="1.3", date="2024-04-15")
    node.SetReferenceImageGeometryParameterFromVolumeNode(later)
    workspace.tick()
    presenter.accept()
    assert (table(workspace)[0][1], workspace.work.failed) == ("draft", True)
    with pytest.raises(TumSamError, match=r"was not made from|different patients"):
        workspace.logic.export(node, tmp_path / "lesions.csv", "csv", drafts=True)


def test_an_irregular_series_is_corrected_before_it_is_contoured(presenter, workspace, scene, tmp_path):
    write_series(SCAN, tmp_path / "dicom")
    scan, files = workspace.scan, sorted((tmp_path / "dicom").iterdir())
    scan.AddDefaultStorageNode(str(files[0]))
    first = np.array(pydicom.dcmread(files[0]).ImagePositionPatient, float)
    for file in files:  # a tilted gantry
        header = pydicom.dcmread(file)
        place, down = np.array(header.ImagePositionPatient, float), np.array(header.ImageOrientationPatient[3:], float)
        slide = 0.3 * np.dot(place - first, Grid.of(SCAN).directions[0]) * down
        header.ImagePositionPatient = (place + slide).round(4).tolist()
        header.save_as(file)
        scan.GetStorageNode().AddFileName(str(file))
    with pytest.raises(TumSamError, match="tilted or unevenly spaced"):
        workspace.logic.segment(scan)
    assert contour(presenter).scan.GetName() == "T1 corrected"
    assert "Wrote 2 lesions" in export(workspace, tmp_path / "rs.dcm", "rtstruct", tmp_path / "dicom")
    exported = voxels(read_mask(tmp_path / "rs.dcm", read_image(tmp_path / "dicom"), segment="Lesion 1")) > 0
    assert (exported & mask_of(workspace, 0)).sum() > 0.9 * 405


@pytest.mark.parametrize("scrambled", [False, True])
def test_a_series_that_add_data_has_stacked_out_of_order_is_read_again(presenter, workspace, tmp_path, scrambled):
    scan, files = workspace.scan, sorted(write_series(SCAN, tmp_path / "dicom").iterdir())
    scan.AddDefaultStorageNode(str(files[0]))
    for file in files:
        scan.GetStorageNode().AddFileName(str(file))
    if scrambled:  # it then takes the spacing from whichever two files came first and last
        scan.SetSpacing(*scan.GetSpacing()[:2], scan.GetSpacing()[2] / 3)
    assert contour(presenter).scan.GetName() == ("T1 corrected" if scrambled else "T1")


@pytest.mark.parametrize(("error_mm", "refused"), [(0.01, False), (1.0, True)])
def test_slicers_correction_counts_only_if_it_moves_a_voxel(presenter, workspace, scene, error_mm, refused):
    transform, shifts = (
        scene.AddNewNodeByClass("vtkMRMLGridTransformNode", "T1 acquisition transform"),
        vtk.vtkImageData(),
    )
    shifts.SetDimensions(2, 2, 2)
    shifts.AllocateScalars(vtk.VTK_DOUBLE, 3)
    shifts.GetPointData().GetScalars().Fill(error_mm)
    transform.SetAndObserveTransformToParent(grid := slicer.vtkOrientedGridTransform())
    grid.SetDisplacementGridData(shifts)
    workspace.scan.SetAndObserveTransformNodeID(transform.GetID())
    presenter.contour()
    until_idle(workspace.work)
    assert ("tilted or unevenly" in workspace.work.notice, not workspace.lesions) == (refused, refused)


def test_a_lesion_that_no_detector_found_gets_a_location_and_a_brain(workspace, scene):
    head, _ = generate_head(seed=1)
    workspace.choose_scan(scan := image_to_volume(scene, head, "Head"))
    review, grid = workspace.logic.review_for(scan, None, {}), Grid.of(head)
    mask = np.zeros(grid.shape, bool)
    mask[tuple(np.rint(grid.to_index(np.add(grid.corners_mm().mean(axis=0), (30, -45, 20)))).astype(int))] = True
    add_segments(review.node, image_like(mask, head), [Segment("Lesion 1", 1)])
    workspace.choose_lesions(review.node)
    workspace.tick()
    assert review.lesions()[0].location == "left frontal"
    assert 60 < brain_sphere(review.node)[1] < 110

    labelmap = labelmap_of(review.node, review.lesions()[0].key.segment_id)
    labelmap.SetOrigin(np.add(labelmap.GetOrigin(), (60, 0, 0)))  # erased, and drawn on the other side
    workspace.tick()
    workspace.tick()
    assert review.lesions()[0].location == "right frontal"


def test_surfaces_are_true_after_an_edit_and_the_brain_moves_and_hides_with_its_result(presenter, workspace, scene):
    review, measure = contour(presenter), vtk.vtkMassProperties()
    presenter.next()
    Physician(workspace).erase_a_slice()
    workspace.tick()
    for lesion in review.kept():
        measure.SetInputData(review.segment(lesion.key).GetRepresentation("Closed surface"))
        assert measure.GetVolume() / 1000 == pytest.approx(lesion.shape.volume_ml, rel=0.01)
    assert tags_of(review.segment(workspace.selected.key))["TumSam.Origin"] == "SEMIAUTOMATIC"
    brain, (transform, _) = review.node.GetNodeReference("TumSam.Brain"), turned(scene)
    workspace.scan.SetAndObserveTransformNodeID(transform.GetID())
    workspace.tick()
    assert (brain.GetParentTransformNode(), brain.GetDisplayNode().GetVisibility()) == (transform, 1)
    workspace.choose_scan(image_to_volume(scene, SCAN + 1, "Next patient"))
    assert not brain.GetDisplayNode().GetVisibility()


def test_candidates_follow_the_lesions_from_the_most_probable_and_stay_in_place_when_rejected(presenter, workspace):
    review = contour(presenter)
    for number, probability in ((2, "0.05"), (3, "0.95")):
        paint(review.node, f"Candidate {number}", block(number, slice(0, 2), slice(0, 2)))
        key = next(lesion.key for lesion in review.lesions() if lesion.name == f"Candidate {number}")
        review.segment(review.set_status(key, CANDIDATE)).SetTag(PROBABILITY_TAG, probability)
    presenter.accept()
    assert (presenter.state, presenter.is_finished) == ("", False)
    presenter.accept()
    assert presenter.state.startswith("No draft is left")
    assert workspace.selected.name == "Lesion 2"  # one more Accept must not promote a candidate
    presenter.next()
    assert [each.name for each in presenter.listed] == ["Lesion 1", "Lesion 2"]
    presenter.fold_or_unfold()
    presenter.reject()
    assert table(workspace) == [
        *[("Lesion 1", "accepted"), ("Lesion 2", "accepted"), ("Candidate 3", "rejected")],
        *[("Small candidate 1", "candidate"), ("Candidate 2", "candidate")],
    ]
    assert (workspace.selected.name, len(presenter.listed)) == ("Small candidate 1", 5)
    presenter.fold_or_unfold()
    assert (workspace.selected, len(presenter.listed)) == (None, 2)


def test_every_change_that_the_panel_follows_is_announced_and_following_it_comes_to_rest(presenter, workspace, scene):
    seen, physician, (transform, _) = [], Physician(workspace), turned(scene)
    changes = SceneChanges(scene, lambda: seen.append(1))
    add_view(scene, workspace.scan)
    node, other = contour(presenter).node, image_to_volume(scene, SCAN + 1, "Other")
    for change in (
        physician.erase_a_slice,
        lambda: workspace.review.segment(workspace.selected.key).SetName("Renamed"),
        lambda: node.GetDisplayNode().SetVisibility(False),
        lambda: workspace.scan.SetAndObserveTransformNodeID(transform.GetID()),
        lambda: transform.Inverse(),
        lambda: physician.prompts.toggle(Tool.INCLUDE),
        physician.mouse.SwitchToViewTransformMode,
        lambda: add_view(scene, other),
        lambda: scene.RemoveNode(node),
        lambda: scene.Clear(False),
    ):
        for _ in range(3):
            seen.clear()
            physician.tick()
        assert not seen
        change()
        assert seen
    changes.close()
    seen.clear()
    other.Modified()
    image_to_volume(scene, SCAN, "Unwatched")
    assert not seen
