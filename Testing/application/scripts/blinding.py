"""Runs in Slicer. A coordinator creates a study whose names, paths and headers hold a marker, and a reader then reads
it in the same window, with one trial that fails to load. Nothing that the reader can reach may hold the marker."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import qt
import SimpleITK as sitk
import slicer

from BlindCompareLib.self_test import write_cases
from tumsam.imaging import Segment, write_seg_nrrd
from tumsam.panels.work_view import wait_until

FOLDER = Path(sys.argv[-1])
MARKER = (FOLDER / "marker").read_text()
INPUTS, STUDY = FOLDER / f"{MARKER} inputs", FOLDER / "study"
PROPERTIES = ("text", "plainText", "title", "toolTip", "windowTitle", "placeholderText", "currentPath", "currentText")


def write_marked_cases():
    INPUTS.mkdir()
    write_cases(INPUTS, 3)
    for path in sorted(INPUTS.glob("*/*.nii.gz")):
        image = sitk.ReadImage(str(path))
        marked = INPUTS / f"{path.parent.name} {MARKER}" / f"{MARKER}{path.name[4]}"
        marked.parent.mkdir(exist_ok=True)
        if path.parent.name == "Tight":
            write_seg_nrrd(image, [Segment(MARKER, 1, tags={"Author": MARKER})], marked.with_suffix(".seg.nrrd"))
        else:
            image.SetMetaData("descrip", MARKER)
            sitk.WriteImage(image, str(marked.with_suffix(".nrrd")))


def widget_texts():
    for widget in slicer.app.allWidgets():
        yield from (str(widget.property(name)) for name in PROPERTIES)
        if widget.inherits("QTableWidget"):
            cells = (widget.item(*place) for place in np.ndindex(widget.rowCount, widget.columnCount))
            yield from (cell.text() for cell in cells if cell)
        if widget.inherits("QComboBox"):
            yield from map(widget.itemText, range(widget.count))


def scene_texts():
    for node in slicer.mrmlScene.GetNodes():
        yield str(node)
        if node.IsA("vtkMRMLSegmentationNode"):
            yield str(node.GetSegmentation())


def saved_scene_texts():
    assert slicer.util.saveScene(str(FOLDER / "saved.mrb"))
    with zipfile.ZipFile(FOLDER / "saved.mrb") as saved:
        assert not [name for name in saved.namelist() if name.endswith("nrrd")], "a trial was saved"
        yield from (name + saved.read(name).decode("latin-1") for name in saved.namelist())


def log_texts():
    log = slicer.app.errorLogModel()
    yield from map(log.logEntryDescription, range(log.logEntryCount()))
    yield from (Path(path).read_text(errors="replace") for path in slicer.app.recentLogFiles() if Path(path).is_file())


def settings_texts():
    for settings in (slicer.app.userSettings(), slicer.app.revisionUserSettings(), qt.QSettings()):
        yield from (f"{key} {settings.value(key)}" for key in settings.allKeys())


def bundle_texts():
    for path in (STUDY / "readers").rglob("*"):
        yield str(path) + (path.read_bytes().decode("latin-1") if path.is_file() else "")


def leaks(*places):
    return [place.__name__ for place in places if any(MARKER.lower() in text.lower() for text in place())]


def assert_blind():
    found = leaks(widget_texts, scene_texts, saved_scene_texts, log_texts, settings_texts, bundle_texts)
    assert not found, found


write_marked_cases()
slicer.util.selectModule("BlindCompare")
panel = slicer.util.getModuleWidget("BlindCompare").panel
ui, reader = panel.ui, panel.reader.presenter
ui.titleEdit.text = MARKER
ui.scansEdit.currentPath, ui.outputEdit.currentPath = str(INPUTS / f"scans {MARKER}"), str(STUDY)
for source in (f"Tight {MARKER}", f"Loose {MARKER}"):
    panel.coordinator.form.sources.add(source, str(INPUTS / source))
panel.coordinator.form.readers.add("simulated")
ui.underTestBox.currentIndex, ui.computerEdit.text = 1, MARKER
ui.findCasesButton.click()
assert ui.patientsTable.rowCount == 3
ui.createButton.click()
wait_until(lambda: not panel.coordinator.presenter.work.busy)
assert panel.coordinator.presenter.readers, panel.coordinator.presenter.work.notice
assert "Style was evened out" in panel.coordinator.presenter.work.notice
assert leaks(widget_texts), "the search cannot even find the coordinator's own form"

wait_until(lambda: ui.previewButton.enabled, 60)
ui.previewButton.click()
assert reader.trial, reader.notice
ui.pauseButton.click()
wait_until(lambda: ui.followTab.visible, 60)

users_key = qt.QShortcut(qt.QKeySequence("H"), slicer.util.mainWindow())
users_layout = slicer.app.layoutManager().layout
bundle = STUDY / "readers" / "simulated"
ui.tabs.setCurrentWidget(ui.readTab)
ui.bundleEdit.currentPath = str(bundle)
ui.startButton.click()
(bundle / "scans").rename(bundle / "away")
assert not users_key.enabled
failures = 0
while not reader.finished:
    if reader.trial is None:
        failures += 1
        assert_blind()
        (bundle / "away").rename(bundle / "scans")
        ui.onButton.click()
    wait_until(lambda: ui.readTab.visible and panel.reader.choice_buttons["left"].enabled, 120)
    if reader.answered == 0:
        for button in (ui.overlayButton, ui.allSlicesButton, ui.differenceButton, ui.solidButton, ui.planesButton):
            button.click()
        assert_blind()
    panel.reader.choice_buttons["left"].click()
assert failures == 1
slicer.util.selectModule("Data")
assert (slicer.app.layoutManager().layout, users_key.enabled) == (users_layout, True)
assert_blind()
print("PASSED")
