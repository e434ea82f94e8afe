"""A physician's whole job on a generated head, through the panel. Needs the packages for contouring."""
# ruff: noqa: PT009  (Slicer runs self-tests with unittest)

import csv
import tempfile
from datetime import date
from pathlib import Path
from unittest import TestCase

import numpy as np
import qt
import SimpleITK as sitk
import slicer

from tumsam.files.output import write_json
from tumsam.imaging import write_image
from tumsam.imaging.space.geometry import LPS_TO_RAS, Grid
from tumsam.metrics import dice
from tumsam.panels.work_view import wait_until
from tumsam.phantom import generate_head
from tumsam.scene import image_to_volume, volume_to_image
from TumSamSlicerLib.drawing.presenter import Tool
from TumSamSlicerLib.followup.new_visit import NewVisit
from TumSamSlicerLib.followup.views import CURRENT
from TumSamSlicerLib.panel.frame import Panel
from TumSamSlicerLib.review.export import write_lesions


def contour_review_and_export(test: TestCase) -> None:
    slicer.mrmlScene.Clear()
    head, truth = generate_head(seed=1, skull=False)
    scan = image_to_volume(slicer.mrmlScene, head, "Generated head")
    slicer.util.selectModule("TumSamSlicer")
    panel = slicer.util.getModuleWidget("TumSamSlicer").panel
    ui, workspace = panel.review_tab.ui, panel.workspace
    test.addCleanup(setattr, workspace, "reviewer", workspace.reviewer)
    workspace.reviewer = "Self-test"
    wait_until(lambda: panel.ui.contourButton.enabled)
    panel.ui.contourButton.click()
    panel.do(_leave_a_dialog_open, test, panel)
    wait_until(lambda: not workspace.work.busy)
    test.assertIsNotNone(workspace.review, workspace.work.notice)
    largest = workspace.lesions[0]
    drawn = workspace.review.voxels(largest.key).within(scan, "").whole(head.GetSize()[::-1])
    test.assertGreater(dice(drawn, sitk.GetArrayFromImage(truth) == 1), 0.7)
    test.assertEqual(ui.lesionTable.rowCount, len(panel.review_tab.presenter.listed))

    panel.review_tab.presenter.least_look_s, usual_look_s = 0, panel.review_tab.presenter.least_look_s
    ui.acceptButton.click()
    while workspace.selected.status == "draft":
        panel.do(panel.review_tab.presenter.reject)
    panel.review_tab.presenter.least_look_s = usual_look_s
    added = _add_by_click(test, panel, head, truth)
    _paint(test, panel)
    reviewed = [(lesion.name, lesion.status) for lesion in workspace.lesions]
    with tempfile.TemporaryDirectory() as folder:
        panel.review_tab.exports.export(Path(folder) / "lesions.csv", "csv")
        rows = list(csv.DictReader((Path(folder) / "lesions.csv").read_text(encoding="utf-8").splitlines()))
        test.assertEqual([(row["name"], row["status"]) for row in rows], [("Lesion 1", "accepted"), added])

        test.assertTrue(slicer.util.saveScene(str(Path(folder) / "review.mrb")))
        slicer.mrmlScene.Clear()
        wait_until(lambda: ui.lesionTable.rowCount == 0, 30)
        slicer.util.loadScene(str(Path(folder) / "review.mrb"))
    wait_until(lambda: ui.lesionTable.rowCount, 30)
    test.assertEqual([(lesion.name, lesion.status) for lesion in workspace.lesions], reviewed)

    ui.lesionTable.selectRow(0)
    panel.review_tab.edit.click()
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    test.assertEqual(
        editor.segmentationNode().GetSegmentation().GetSegment(editor.currentSegmentID()).GetName(), "Lesion 1"
    )

    slicer.util.selectModule("TumSamSlicer")
    ui.lesionTable.selectRow(0)
    panel.do(workspace.review.set_status, workspace.lesions[0].key, "accepted")
    with tempfile.TemporaryDirectory() as folder:
        for open_tab in (_make_targets, _work_through_a_list, _follow_up):
            open_tab(test, panel, Path(folder))
        _visit_every_tab(test, panel)
        slicer.mrmlScene.Clear()


def _leave_a_dialog_open(test: TestCase, panel: Panel) -> None:
    """A run that ends during one of the user's actions waits for that action."""
    wait_until(panel.workspace.work.has_news)
    panel.tick()
    test.assertTrue(panel.workspace.work.busy and panel.workspace.work.has_news())


def _finish(test: TestCase, panel: Panel) -> None:
    wait_until(lambda: not panel.workspace.work.busy)
    test.assertFalse(panel.workspace.work.failed, panel.workspace.work.notice)


def _visit_every_tab(test: TestCase, panel: Panel) -> None:
    """Each tab is drawn, and fits the narrowest panel beside a vertical scroll bar."""
    for tab in [*panel.tabs[1:], panel.tabs[0]]:
        panel.turn_to(tab)
        slicer.app.processEvents()
        test.assertTrue(tab.widget.visible, tab.title)
        test.assertLessEqual(tab.widget.minimumSizeHint.width(), panel.widget.minimumWidth - 16, tab.title)
    review = panel.review_tab.widget  # whose rows would overlap if it asked for less height than they need
    test.assertGreaterEqual(review.heightForWidth(review.width), review.layout().minimumHeightForWidth(review.width))
    test.assertIn("Validated on", panel.advanced_tab.ui.modelsLabel.text)


def _make_targets(test: TestCase, panel: Panel, folder: Path) -> None:
    tab = panel.turn_to(panel.targets_tab)
    wait_until(lambda: tab.make.enabled, 30)
    tab.make.click()
    _finish(test, panel)
    listed = [tab.chosen.itemText(row)[:4] for row in range(1, tab.chosen.count)]  # after the whole head
    test.assertEqual((listed, tab.export.enabled), (["GTV1"], True), panel.workspace.work.notice)


def _work_through_a_list(test: TestCase, panel: Panel, folder: Path) -> None:
    review, scan, tab = panel.workspace.review, panel.workspace.scan, panel.turn_to(panel.worklist_tab)
    assert review
    write_image(volume_to_image(scan), folder / "head.nii.gz")
    write_lesions(review, review.kept(), scan, folder / "results/head/lesions.seg.nrrd")
    write_json(folder / "results/head/run.json", {"scan": str(folder / "head.nii.gz")})
    panel.do(panel.worklist.start, folder / "results")
    test.assertEqual(tab.ui.caseTable.item(0, 2).text(), "head")
    test.assertEqual([lesion.status for lesion in panel.workspace.lesions], ["accepted", "draft"])


def _follow_up(test: TestCase, panel: Panel, folder: Path) -> None:
    review, tab = panel.workspace.review, panel.turn_to(panel.follow_up_tab)
    assert review
    visit = NewVisit("Generated", date(2024, 1, 31), review.scan, review.node)
    panel.do(tab.presenter.add_visit, visit, folder / "visits.csv")
    _finish(test, panel)
    test.assertEqual(tab.ui.changeTable.rowCount, 2)
    test.assertIn("baseline", tab.ui.responseLabel.text)
    slicer.util.delayDisplay("The views are drawn", 500)
    assert tab.presenter.lesion
    assert tab.presenter.views
    view = tab.presenter.views.views[CURRENT]
    centre = [view.GetSliceToRAS().GetElement(row, 3) for row in range(3)]
    test.assertLess(np.linalg.norm(centre - LPS_TO_RAS * tab.presenter.lesion.centre_mm), 2)
    panel.turn_to(panel.review_tab)


def _paint(test: TestCase, panel: Panel) -> None:
    """A stroke across the first lesion makes it a draft again, and Undo brings back what was accepted."""
    ui, workspace = panel.review_tab.ui, panel.workspace
    ui.lesionTable.selectRow(0)
    accepted = workspace.lesions[0]
    panel.review_tab.tools.buttons[Tool.PAINT].click()
    view = slicer.app.layoutManager().sliceWidget("Red")
    middle = (view.sliceView().width // 2, view.sliceView().height // 2)
    slicer.util.clickAndDrag(view, start=middle, end=(5, middle[1]), steps=5)
    wait_until(lambda: workspace.lesions[0].checksum != accepted.checksum, 30)
    test.assertEqual((workspace.lesions[0].status, workspace.lesions[0].origin), ("draft", "SEMIAUTOMATIC"))
    ui.undoButton.click()
    panel.review_tab.tools.buttons[Tool.PAINT].click()
    test.assertEqual(workspace.lesions[0], accepted)


def _add_by_click(test: TestCase, panel: Panel, head: sitk.Image, truth: sitk.Image) -> tuple[str, str]:
    """The second lesion, with a correction that is then undone. Gives its name and status."""
    ui, workspace, lesion = panel.review_tab.ui, panel.workspace, sitk.GetArrayFromImage(truth) == 2
    centre = np.argwhere(lesion).mean(axis=0)

    def click(button: qt.QPushButton, index: np.ndarray) -> None:
        button.click()
        markup = slicer.mrmlScene.GetNodeByID(slicer.app.applicationLogic().GetSelectionNode().GetActivePlaceNodeID())
        markup.AddControlPointWorld(list(LPS_TO_RAS * Grid.of(head).to_mm(index)))
        wait_until(lambda: workspace.work.busy or workspace.work.notice, 30)
        _finish(test, panel)

    def drawn() -> np.ndarray:
        assert workspace.review
        assert workspace.selected
        return workspace.review.voxels(workspace.selected.key).within(workspace.scan, "").whole(lesion.shape)

    click(panel.review_tab.tools.buttons[Tool.CLICK], centre)
    first = drawn()
    test.assertGreater(dice(first, lesion), 0.6)
    edge = np.argwhere(first)[0]
    click(panel.review_tab.tools.buttons[Tool.EXCLUDE], edge)
    test.assertFalse(drawn()[tuple(edge)])
    ui.undoButton.click()
    test.assertTrue(np.array_equal(drawn(), first))
    assert workspace.selected
    return workspace.selected.name, "draft"
