"""What a decision needs: its own scan in the views, a name, and a whole lesion. And taking it back."""

import numpy as np
import pytest
import SimpleITK as sitk

from support.bright_blocks import SCAN, TRUTH, contour, export, mask_of, table
from support.physician import IN_FIRST, IN_THIRD, Physician
from tumsam.imaging import Identity, Segment, image_like
from tumsam.imaging.space.geometry import Grid
from tumsam.notes import Note
from tumsam.phantom import generate_head
from tumsam.scene import add_segments, image_to_volume, new_segmentation
from TumSamSlicerLib.drawing.presenter import Tool
from TumSamSlicerLib.panel.export_presenter import ExportPresenter
from TumSamSlicerLib.review import Review
from TumSamSlicerLib.review.added_lesions import redraw
from TumSamSlicerLib.scene.scan_identity import file_stem_of, title_of
from TumSamSlicerLib.scene.segments import Voxels


@pytest.mark.parametrize("layer", ["background", "foreground", "one view"])
@pytest.mark.parametrize("act", ["accept", "reject", "undo", "click"])
def test_nothing_is_changed_over_another_scan(presenter, workspace, scene, layer, act):
    views = [scene.AddNewNodeByClass("vtkMRMLSliceCompositeNode") for _ in range(2)]
    own, physician = contour(presenter).scan, Physician(workspace)
    presenter.accept()
    physician.prompts.toggle(Tool.EXCLUDE)
    before, other = table(workspace), image_to_volume(scene, SCAN + 1, "Another date").GetID()
    for view in views[layer == "one view" :]:
        (view.SetForegroundVolumeID if layer == "foreground" else view.SetBackgroundVolumeID)(other)
        view.SetForegroundOpacity(1)
    if act == "click":
        physician.tick()
        assert physician.prompts.tool is None
        return
    getattr(physician.prompts if act == "undo" else presenter, act)()
    assert (table(workspace), "another scan" in workspace.work.notice) == (before, True)
    assert all(view.GetBackgroundVolumeID() == own.GetID() for view in views)
    getattr(physician.prompts if act == "undo" else presenter, act)()
    assert table(workspace) != before


@pytest.mark.parametrize("then", ["another scan is loaded", "none is loaded", "it is loaded again"])
@pytest.mark.parametrize("act", ["accept", "reject", "undo", "prepare_edit", "answer"])
def test_nothing_is_decided_once_the_contours_own_scan_is_closed(presenter, workspace, scene, then, act):
    review, physician = contour(presenter), Physician(workspace)
    review.begin([Note("other_sequence", "The header says T2.", "Is it a T1?")])
    presenter.accept()
    workspace.select(workspace.lesions[act != "prepare_edit"].key)
    scene.RemoveNode(workspace.scan)
    if then != "none is loaded":
        image_to_volume(scene, SCAN + ("another" in then), "Next")
    before = (table(workspace), workspace.notes)
    special = {"undo": physician.prompts.undo, "answer": lambda: presenter.answer("other_sequence", "yes")}
    with workspace.work.reporting():
        (special.get(act) or getattr(presenter, act))()
    refused = then != "it is loaded again"
    assert ((table(workspace), workspace.notes) == before, workspace.work.failed) == (refused, refused)


def test_a_rejected_contour_of_any_segmentation_is_hidden_from_the_next_patient(presenter, workspace, scene):
    add_segments(node := new_segmentation(scene, "Loaded"), image_like(TRUTH == 1, SCAN), [Segment("GTV", 1)])
    workspace.begin_review(node)
    presenter.reject()
    display = workspace.review.set_aside().GetDisplayNode()
    assert display.GetVisibility()
    workspace.choose_scan(image_to_volume(scene, SCAN + 1, "Next patient"))
    assert not display.GetVisibility()


def test_decisions_and_drawing_are_undone_in_one_order(presenter, workspace):
    contour(presenter)
    physician, states = Physician(workspace), []

    def state():
        workspace.tick()
        return [(each.name, each.colour, each.status, each.decision, each.checksum) for each in workspace.lesions]

    for row, step in (
        (0, presenter.accept),
        (0, lambda: physician.click(Tool.EXCLUDE, IN_FIRST)),
        (0, presenter.reject),
        (1, presenter.accept),
        (1, presenter.reject),
        (2, presenter.accept),
        (0, lambda: physician.click(Tool.CLICK, IN_THIRD)),
        (0, presenter.accept),
    ):
        states.append(state())
        workspace.select(workspace.lesions[row].key)
        step()
        workspace.reviewer += " Jr"  # an earlier decision comes back with its own signature
        assert state() != states[-1]
    while states:
        physician.prompts.undo()
        assert state() == states.pop(), workspace.work.notice
    assert not physician.prompts.can_undo


def test_a_decision_is_never_signed_with_a_login(presenter, workspace):
    node, workspace.reviewer = contour(presenter).node, ""
    presenter.accept()
    assert (table(workspace)[0][1], "needs your name" in workspace.work.notice) == ("draft", True)
    workspace.ask_name = lambda: setattr(workspace, "reviewer", "Dr B")
    presenter.accept()
    Review(node).set_status(workspace.lesions[1].key, "accepted")  # as a script may
    assert [each.review()[:16] for each in Review(node).accepted()] == ["accepted by Dr B", "accepted"]


@pytest.mark.parametrize("route", ["accept", "accept after rejecting", "export drafts"])
@pytest.mark.parametrize(("answer", "voxels"), [(None, 406), (0, 405), (1, 406)])
def test_a_stray_dab_is_asked_about_once(presenter, workspace, tmp_path, route, answer, voxels):
    review, mask, questions = contour(presenter), TRUTH == 1, []
    mask[11, 28, 34] = True
    redraw(review, workspace.selected.key, Voxels.cropped(workspace.scan, mask, Grid.of(SCAN)))
    workspace.pick = lambda question, _: questions.append(question) or answer
    if "rejecting" in route:
        presenter.reject()
        workspace.select(workspace.lesions[0].key)
    presenter.accept() if "accept" in route else export(workspace, tmp_path / "lesions.csv", "csv")
    apart_mm = np.linalg.norm(np.multiply((5, 17, 22), Grid.of(SCAN).spacing_mm))
    assert [f"up to {apart_mm:.0f} mm from the rest" in each for each in questions] == [True]
    assert (
        table(workspace)[0][1]
        == {
            None: "rejected" if "rejecting" in route else "draft",
            0: "draft",
            1: "accepted" if "accept" in route else "draft",
        }[answer]
    )
    assert (mask_of(workspace, 0).sum(), (tmp_path / "lesions.csv").exists()) == (
        voxels,
        "export" in route and answer is not None,
    )


@pytest.mark.parametrize("window", ["automatic", "the header's", "the user's"])
def test_the_brain_is_grey_however_bright_the_fat_unless_the_user_chose_a_window(workspace, scene, window):
    head = sitk.GetArrayFromImage(generate_head(seed=1)[0])
    brain = np.median(head[tuple(slice(side // 3, -side // 3) for side in head.shape)])
    head[:, :, 8:12][head[:, :, 8:12] > brain / 2] = 8 * brain
    display = (scan := image_to_volume(scene, sitk.GetImageFromArray(head), "Head")).GetDisplayNode()
    if window != "automatic":
        display.AddWindowLevelPreset(8 * brain, 4 * brain)
        display.SetAutoWindowLevel(False)
        display.SetWindowLevel((8 if window == "the header's" else 6) * brain, 4 * brain)
    workspace.choose_scan(scan)
    grey = (brain - display.GetWindowLevelMin()) / display.GetWindow()
    assert grey == 0 if window == "the user's" else 0.3 < grey < 0.6


@pytest.mark.parametrize(("within_hu", "windowed"), [(30, True), (-850, False)])
def test_a_ct_gets_the_brains_window_unless_it_is_of_the_chest(workspace, scene, within_hu, windowed):
    radius = np.linalg.norm(np.indices((40, 40, 40)) - 20, axis=0)
    ct = sitk.GetImageFromArray(np.select([radius < 15, radius < 18], [within_hu, 900], -1000).astype(np.int16))
    workspace.choose_scan(scan := image_to_volume(scene, ct, "CT"))
    assert (scan.GetDisplayNode().GetWindow() == 120) == windowed


def test_drafts_are_included_once_and_never_for_the_next_patient(presenter, workspace, scene, tmp_path):
    contour(presenter)
    exports = ExportPresenter(workspace)
    exports.drafts = True
    assert exports.can_export("rtstruct")
    exports.export(tmp_path / "lesions.csv", "csv")
    assert not exports.can_export("rtstruct")
    exports.drafts = True  # and then the file dialog is cancelled
    workspace.choose_scan(image_to_volume(scene, SCAN, "Another patient"))
    contour(presenter)
    assert not exports.can_export("rtstruct")
    assert workspace.work.notice.startswith("No lesion is accepted yet.")


def test_lists_and_file_names_give_the_patient_and_the_date(workspace):
    assert (title_of(workspace.scan), file_stem_of(workspace.scan)) == ("T1", "T1")
    workspace.scan.SetAttribute("TumSam.Identity", Identity("MR", "../47/11", date="2024-01-31").to_json())
    assert title_of(workspace.scan) == "ID ../47/11 · 2024-01-31 · T1"
    assert file_stem_of(workspace.scan) == "47_11_2024-01-31"
