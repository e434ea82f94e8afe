"""Adding a lesion with Slicer's real markups, and a child process that thresholds for speed."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk

from support.bright_blocks import SCAN, TRUTH, allow_bundles, contour, export, mask_of, table, turned
from support.physician import IN_FIRST, IN_NONE, IN_SECOND, IN_THIRD, Physician
from support.scans import voxels, write_series
from support.waiting import until
from tumsam.errors import TumSamError
from tumsam.imaging import Segment, image_like, read_mask
from tumsam.imaging.space.geometry import Grid
from tumsam.prompting.request import LesionPrompt
from tumsam.runtime.activity import Activity
from tumsam.scene import add_segments, image_to_volume, new_segmentation
from tumsam.scene.voxels import voxels_of
from TumSamSlicerLib.drawing.presenter import PromptPresenter, Tool
from TumSamSlicerLib.review.added_lesions import redraw
from TumSamSlicerLib.scene.markups import prompt_from
from TumSamSlicerLib.scene.segments import Voxels, labelmap_of


@pytest.fixture
def physician(workspace):
    return Physician(workspace)


def without_slice(mask, k):
    return mask & (np.arange(len(mask)) != k)[:, None, None]


def shift_and_harden(scene, scan):
    shift, node = vtk.vtkTransform(), scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    shift.Translate(3, 2, 0)
    node.SetMatrixTransformToParent(shift.GetMatrix())
    scan.SetAndObserveTransformNodeID(node.GetID())
    scan.HardenTransform()


def test_a_click_under_a_transform_starts_a_segmentation_and_is_exported(physician, workspace, scene, tmp_path):
    workspace.scan.SetAndObserveTransformNodeID(turned(scene)[0].GetID())
    physician.click(Tool.CLICK, IN_SECOND)
    physician.click(Tool.CLICK, IN_THIRD)
    assert table(workspace) == [("Lesion 1", "draft"), ("Lesion 2", "draft")]
    assert workspace.selected.name == "Lesion 2"
    assert scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode") == 0
    write_series(SCAN, tmp_path / "dicom")
    export(workspace, tmp_path / "lesions.dcm", "rtstruct", tmp_path / "dicom")
    assert "not reviewed yet: Lesion 1, Lesion 2." in workspace.work.notice
    for name, label in (("Lesion 1", 2), ("Lesion 2", 3)):
        assert np.array_equal(voxels(read_mask(tmp_path / "lesions.dcm", SCAN, segment=name)), label == TRUTH)


def test_quick_corrections_wait_their_turn_and_are_undone_one_by_one(physician, workspace):
    physician.click(Tool.CLICK, IN_FIRST)
    physician.click(Tool.INCLUDE, IN_SECOND, wait=False)
    physician.click(Tool.EXCLUDE, (5, 6, 2), (27, 20, 8))
    both = np.isin(TRUTH, (1, 2))
    for expected in (without_slice(without_slice(both, 2), 8), without_slice(both, 2), both, TRUTH == 1):
        assert table(workspace) == [("Lesion 1", "draft")]
        assert np.array_equal(mask_of(workspace, 0), expected)
        physician.prompts.undo()
    physician.tick()
    assert (table(workspace), physician.prompts.can_undo, physician.prompts.tool) == ([], False, None)
    assert physician.mouse.GetCurrentInteractionMode() == physician.mouse.ViewTransform


def test_a_box_is_drawn_in_an_oblique_view_and_dragging_it_redraws_the_same_lesion(
    physician, presenter, workspace, scene
):
    view, cursor = slicer.vtkMRMLSliceNode(), slicer.vtkMRMLCrosshairNode()
    view.SetLayoutName("Red")
    scene.AddNode(view)
    along_the_scan = Grid.of(SCAN).ijk_to_ras
    along_the_scan[:3, :3] /= SCAN.GetSpacing()
    view.GetSliceToRAS().DeepCopy(along_the_scan.ravel().tolist())
    view.UpdateMatrices()
    scene.AddNode(cursor).SetCursorPositionXYZ([1, 1, 0], view)
    physician.click(Tool.BOX, (3.6, 2.6, 4), (10.4, 11.4, 4))
    box = physician.markup
    i0, j0, k0, i1, j1, k1 = prompt_from(box, workspace.scan).box
    assert (i0, j0, i1, j1, k0 + k1) == (4, 3, 10, 11, 8)
    assert box.GetSize()[2] == max(box.GetSize())
    assert workspace.lesions[0].shape.voxels == 7 * 9 * (min(k1, 6) - max(k0, 2) + 1)
    box.SetSize(np.multiply(box.GetSize(), 1.8))
    box.InvokeEvent(box.PointEndInteractionEvent)
    physician.wait()
    assert table(workspace) == [("Lesion 1", "draft")]
    assert np.array_equal(mask_of(workspace, 0), TRUTH == 1)
    presenter.accept()
    physician.tick()
    assert not scene.IsNodePresent(box)


@pytest.mark.parametrize("seed", range(5))
def test_a_rotated_roi_gives_the_voxels_round_it(workspace, scene, seed):
    random, turn = np.random.default_rng(seed), vtk.vtkTransform()
    workspace.scan.SetAndObserveTransformNodeID(turned(scene)[0].GetID())
    turn.Translate(Physician(workspace).world(random.uniform(2, 10, 3)))
    turn.RotateWXYZ(random.uniform(0, 180), *random.normal(size=3))
    roi = scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")
    roi.SetSize(random.uniform(6, 12, 3))
    roi.GetObjectToNodeMatrix().DeepCopy(turn.GetMatrix())
    indices = np.argwhere(np.ones(TRUTH.shape))[:, ::-1]
    world = Physician(workspace).world
    inside = indices[[roi.IsPointInROIWorld(world(index.tolist())) for index in indices]]
    low, high = np.reshape(prompt_from(roi, workspace.scan).box, (2, 3))
    slack = np.concatenate([inside.min(axis=0) - low, high - inside.max(axis=0)])
    assert slack.min() >= 0
    assert np.median(slack) <= 1
    roi.SetCenter(500, 0, 0)
    with pytest.raises(TumSamError, match='outside "T1"'):
        prompt_from(roi, workspace.scan)


def test_a_lesion_that_is_there_already_is_untouched_and_named(physician, presenter, workspace):
    contour(presenter)
    physician.click(Tool.CLICK, IN_FIRST)
    assert [name for name, _ in table(workspace)] == ["Lesion 1", "Lesion 2", "Lesion 3", "Small candidate 1"]
    assert '100% of it lies in "Lesion 1"' in workspace.work.notice
    physician.prompts.undo()
    assert np.array_equal(mask_of(workspace, 0), TRUTH == 1)


@pytest.mark.parametrize("when", ["during a correction", "before undoing"])
def test_an_edit_by_hand_is_never_replaced(physician, workspace, when):
    physician.click(Tool.CLICK, IN_FIRST)
    if when == "during a correction":
        physician.click(Tool.INCLUDE, IN_SECOND, wait=False)
    physician.erase_a_slice()
    if when == "before undoing":
        physician.prompts.undo()
    physician.wait()
    assert "was left as it is" in workspace.work.notice
    assert np.array_equal(mask_of(workspace, 0), without_slice(TRUTH == 1, 2))


def test_undo_never_puts_a_lesion_back_where_the_scan_used_to_lie(physician, workspace, scene):
    physician.click(Tool.CLICK, IN_FIRST)
    physician.click(Tool.EXCLUDE, (5, 6, 2))
    shift_and_harden(scene, workspace.scan)
    physician.tick()
    physician.prompts.undo()
    assert "was left as it is" in workspace.work.notice
    assert np.array_equal(mask_of(workspace, 0), without_slice(TRUTH == 1, 2))


def test_a_lesion_that_is_painted_from_nothing_and_erased_again_is_undone_step_by_step(workspace):
    review, key = workspace.logic.add_empty_lesion(workspace.scan, None)
    masks = (TRUTH == 1, TRUTH < 0)
    changes = [redraw(review, key, Voxels.cropped(workspace.scan, mask, Grid.of(SCAN))) for mask in masks]
    for voxels_left in (405, 0):
        changes.pop().undo()
        assert review.voxels(key).mask.sum() == voxels_left


def test_undoing_an_edit_keeps_the_name_and_the_type_that_were_given_since(physician, presenter, workspace):
    physician.click(Tool.CLICK, IN_FIRST)
    physician.click(Tool.EXCLUDE, (5, 6, 2))
    presenter.rename(workspace.selected.key, "Cavity")
    presenter.set_type("OTHER")
    physician.prompts.undo()
    assert [(each.name, each.type, each.shape.voxels) for each in workspace.lesions] == [("Cavity", "OTHER", 405)]


def test_a_full_outline_is_not_accepted_before_it_could_be_seen(physician, presenter, workspace):
    physician.click(Tool.CLICK, IN_FIRST)
    presenter.least_look_s = 1e12  # however slow this machine is
    presenter.accept()
    assert table(workspace) == [("Lesion 1", "draft")]


@pytest.mark.parametrize("made", ["by the detector", "by a click, and edited"])
def test_clicks_correct_any_lesion_and_leave_the_rest_of_it(physician, presenter, workspace, made):
    contour(presenter) if made == "by the detector" else physician.click(Tool.CLICK, IN_FIRST)
    physician.erase_a_slice()
    block = voxels_of(labelmap := labelmap_of(workspace.review.node, workspace.selected.key.segment_id))
    block[tuple(np.argwhere(block)[-1])] = 0  # far from the click, where the model would draw otherwise
    labelmap.Modified()
    edited = mask_of(workspace, 0)
    physician.click(Tool.INCLUDE, (5, 6, 2))
    included = mask_of(workspace, 0)
    assert included[2, 5:8, 4:7].all()
    assert np.array_equal(included[3:], edited[3:])
    physician.click(Tool.EXCLUDE, (5, 6, 6))
    assert not mask_of(workspace, 0)[6, 5:8, 4:7].any()
    assert np.array_equal(mask_of(workspace, 0)[:6], included[:6])
    physician.click(Tool.EXCLUDE, IN_NONE)
    assert "outside the contour already" in workspace.work.notice
    physician.prompts.undo()
    physician.prompts.undo()
    assert np.array_equal(mask_of(workspace, 0), edited)


@pytest.mark.parametrize(("then", "voxels_left"), [("wait", 405), ("accept", 404), ("undo", None)])
def test_a_quick_outline_shows_first_and_is_replaced_unless_it_was_decided_on(
    physician, presenter, workspace, then, voxels_left
):
    physician.click(Tool.CLICK, IN_FIRST, wait=False)
    until(lambda: workspace.lesions, physician.tick)
    assert (workspace.selected.shape.voxels, workspace.work.busy) == (404, True)
    {"wait": physician.tick, "accept": presenter.accept, "undo": physician.prompts.undo}[then]()
    physician.wait()
    assert [lesion.shape.voxels for lesion in workspace.lesions] == list(filter(None, [voxels_left]))
    physician.prompts.undo()
    assert table(workspace) == ([("Lesion 1", "draft")] if then == "accept" else [])


def test_the_scan_is_handed_over_once_until_it_changes(physician, presenter, workspace, scene):
    contour(presenter)
    written = (file := workspace.logic.scan_file(workspace.scan)).stat().st_mtime_ns
    physician.click(Tool.CLICK, IN_SECOND)
    assert (workspace.logic.scan_file(workspace.scan), file.stat().st_mtime_ns) == (file, written)
    workspace.scan.GetImageData().Modified()
    newer = workspace.logic.scan_file(workspace.scan)
    assert (file.exists(), newer.exists()) == (False, True)
    scene.RemoveNode(workspace.scan)
    workspace.tick()
    assert not newer.exists()


def test_a_lasso_outlines_what_it_encloses(workspace, scene):
    view, mouse = slicer.vtkMRMLSliceNode(), vtk.vtkGenericRenderWindowInteractor()
    view.SetLayoutName("Red")
    scene.AddNode(view)
    view.SetDimensions(800, 800, 1)
    view.SetFieldOfView(80, 80, 1)
    view.RotateToVolumePlane(workspace.scan)
    physician = Physician(workspace)
    view.JumpSliceByCentering(*physician.world((8, 7, 4)))
    physician.prompts = PromptPresenter(workspace, lambda: [(view, mouse)])
    physician.prompts.toggle(Tool.LASSO)
    for step, angle in enumerate(np.linspace(0, 2 * np.pi, 30)):
        mouse.SetEventPosition(round(400 + 80 * np.cos(angle)), round(400 + 80 * np.sin(angle)))
        mouse.InvokeEvent({0: "LeftButtonPressEvent", 29: "LeftButtonReleaseEvent"}.get(step, "MouseMoveEvent"))
    (prompt,) = (lasso := physician.prompts._use.mouse).new_prompts(workspace.scan)
    inside = tuple(slice(first, last + 1) for first, last in np.reshape(prompt.box, (2, 3)).T[::-1])
    assert (TRUTH[inside] == 1).sum() == (TRUTH == 1).sum()
    apart_mm = [
        np.linalg.norm(np.subtract(physician.world(each), physician.world((8, 7, 4)))) for each in prompt.outside
    ]
    assert apart_mm == pytest.approx([10] * len(apart_mm), abs=1)
    assert (len(apart_mm) > 2, lasso.placing) == (True, False)
    physician.tick()
    assert scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode") == 0


def test_undo_ends_a_run_and_leaves_what_was_accepted_before_it(physician, presenter, workspace):
    physician.click(Tool.CLICK, IN_FIRST)
    presenter.accept()
    physician.click(Tool.EXCLUDE, (5, 6, 2))
    assert (table(workspace), workspace.selected.confidence) == ([("Lesion 1", "draft")], 0.5)
    physician.prompts.undo()
    assert workspace.selected.confidence == 0.75
    physician.click(Tool.CLICK, IN_SECOND, wait=False)
    physician.prompts.undo()
    physician.wait()
    assert table(workspace) == [("Lesion 1", "accepted")]
    assert np.array_equal(mask_of(workspace, 0), TRUTH == 1)


def test_a_saved_scene_holds_the_lesion_and_its_clicks_but_no_markup(physician, workspace, scene, tmp_path):
    allow_bundles(scene, tmp_path)
    physician.click(Tool.CLICK, IN_SECOND)
    physician.click(Tool.CLICK, IN_FIRST)
    physician.click(Tool.EXCLUDE, (5, 6, 2))
    assert scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.Clear(False)
    physician.tick()
    assert not workspace.work.notice
    assert scene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    physician.tick()
    assert scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode") == 0
    workspace.select(workspace.lesions[1].key)
    physician.click(Tool.EXCLUDE, (5, 6, 6))
    assert np.array_equal(mask_of(workspace, 0), TRUTH == 2)
    assert np.array_equal(mask_of(workspace, 1), without_slice(without_slice(TRUTH == 1, 2), 6))


def test_a_physicians_own_segmentation_on_another_grid_is_saved_unchanged(physician, workspace, scene, tmp_path):
    coarse = sitk.BinShrink(image_like(TRUTH == 2, SCAN), (2, 2, 1))
    drawn = new_segmentation(scene, "By hand")
    add_segments(drawn, coarse, [Segment("GTV", 1)])
    workspace.choose_lesions(drawn)
    physician.click(Tool.CLICK, IN_FIRST)
    drawn.AddDefaultStorageNode(str(path := tmp_path / "drawn.seg.nrrd"))
    assert drawn.GetStorageNode().WriteData(drawn)
    assert read_mask(path, segment="GTV").GetSpacing() == pytest.approx(coarse.GetSpacing())
    assert np.array_equal(voxels(read_mask(path, coarse, segment="GTV")), voxels(coarse))
    assert (mask_of(workspace, 1) & (TRUTH == 1)).sum() > 0.75 * (TRUTH == 1).sum()


@pytest.mark.parametrize(
    ("index", "words"), [(IN_NONE, "No lesion could be outlined there."), ((5, 5, 40), 'outside "T1"')]
)
def test_a_click_on_nothing_says_so_and_adds_nothing(physician, workspace, index, words):
    physician.click(Tool.CLICK, index)
    assert (words in workspace.work.notice, workspace.review, physician.prompts.can_undo) == (True, None, False)


def test_a_click_never_goes_to_another_patient(physician, workspace, scene):
    physician.click(Tool.CLICK, IN_FIRST)
    first = workspace.scan
    physician.prompts.toggle(Tool.CLICK)
    image_to_volume(scene, SCAN + 1, "Next patient")
    physician.tick()
    assert physician.prompts.tool is None
    scene.RemoveNode(first)
    physician.click(Tool.CLICK, IN_SECOND)
    assert 'was not made from "Next patient"' in workspace.work.notice
    assert len(workspace.lesions) == 1


def bent(scene):
    corners, bend = Grid.of(SCAN).corners_mm() * (-1, -1, 1), vtk.vtkThinPlateSplineTransform()
    before, after = vtk.vtkPoints(), vtk.vtkPoints()
    for corner, shift in zip(corners, np.random.default_rng(0).uniform(3, 6, (8, 3)), strict=True):
        before.InsertNextPoint(corner)
        after.InsertNextPoint(corner + shift)
    bend.SetBasisToR()
    bend.SetSourceLandmarks(before)
    bend.SetTargetLandmarks(after)
    deformation = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    deformation.SetAndObserveTransformToParent(bend)
    return deformation


def test_clicks_work_under_a_deformation_and_hardening_it_leaves_the_contour_in_place(physician, workspace, scene):
    workspace.scan.SetAndObserveTransformNodeID(bent(scene).GetID())
    physician.click(Tool.CLICK, IN_THIRD)
    assert np.array_equal(mask_of(workspace, 0), TRUTH == 3)
    place = physician.world(IN_THIRD)
    workspace.scan.HardenTransform()
    physician.tick()
    assert workspace.review.centre_world(workspace.lesions[0].key) == pytest.approx(place, abs=0.01)


@pytest.mark.parametrize("harden_contours", [False, True])
def test_set_aside_lesions_stay_in_place_when_a_deformation_is_hardened(
    physician, presenter, workspace, scene, harden_contours
):
    review = contour(presenter)
    workspace.scan.SetAndObserveTransformNodeID(bent(scene).GetID())
    physician.tick()
    place = physician.world(IN_THIRD)
    for node in [workspace.scan, review.node][: 1 + harden_contours]:
        node.HardenTransform()
    physician.tick()
    workspace.select(workspace.lesions[2].key)
    presenter.accept()
    assert review.centre_world(workspace.lesions[2].key) == pytest.approx(place, abs=0.01)
    assert ("different non-linear" in workspace.work.notice) == harden_contours


@pytest.mark.parametrize("change", ["other voxels", "another place"])
@pytest.mark.parametrize("work", ["click", "contour"])
def test_a_result_is_dropped_if_its_scan_was_changed_during_the_run(workspace, scene, work, change):
    logic, scan, options = workspace.logic, workspace.scan, workspace.logic.parameters.options
    click = LesionPrompt(inside=(IN_FIRST,))
    run = Activity(logic.outlining(scan, click, options) if work == "click" else logic.segmenting(scan, options))
    run.advance()
    if change == "another place":
        shift_and_harden(scene, scan)
    else:
        block = voxels_of(scan.GetImageData())
        block[:] = block[::-1].copy()  # as another frame of a sequence, or a filter's output, does
    with pytest.raises(TumSamError, match='"T1" was changed during the run'):
        until(run.advance)
    assert not logic.results_of(scan)
