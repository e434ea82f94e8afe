"""How long the next trial takes to appear, beside loading its scan and contours afresh. Runs in Slicer:

    Slicer --no-splash --testing --additional-module-paths TumSamSlicer BlindCompare \\
        --python-script Testing/benchmarks/trial_switch.py -- [SCAN MASK]

Without arguments it uses a generated head. Both ways end with four views drawn. Times are CPU time.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import SimpleITK as sitk
import slicer

from BlindCompareLib.logic import BlindCompareLogic
from BlindCompareLib.reader import ReaderPresenter
from tumsam.imaging import read_image, read_mask, write_image
from tumsam.panels.work_view import wait_until
from tumsam.phantom import generate_head
from tumsam.study.coordinator.create import create_study
from tumsam.study.design.settings import Reader, Source, StudySettings

TRIALS = 6


def write_study(folder, files):
    scan, mask = (image := read_image(files[0]), read_mask(files[1], image)) if files else generate_head()
    for case in range(TRIALS + 1):
        images = {"scans": scan + case, "a": mask > 0, "b": sitk.BinaryDilate(mask > 0)}
        for name, image in images.items():
            write_image(image, folder / name / f"{case}.nii.gz")
    sources = (Source("a", folder / "a"), Source("b", folder / "b"))
    create_study(
        StudySettings("pairwise", folder / "scans", sources, (Reader("r"),), unit="image", guesses=0), folder / "study"
    )


def timed(action):
    """Milliseconds for the action, and for it with drawing."""
    slicer.app.processEvents()
    with slicer.util.RenderBlocker():  # so that each way draws once
        start = time.process_time()
        action()
        acted = time.process_time()
        slicer.util.forceRenderAllViews()
        return 1000 * (acted - start), 1000 * (time.process_time() - start)


def load_afresh(folder, case):
    slicer.util.loadVolume(str(folder / "scans" / f"{case}.nii.gz"))
    for source in "ab":
        slicer.util.loadSegmentation(str(folder / source / f"{case}.nii.gz")).CreateClosedSurfaceRepresentation()


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    write_study(folder, [each for each in sys.argv[1:] if each != "--"])
    presenter = ReaderPresenter(BlindCompareLogic())
    presenter.open(str(folder / "study" / "readers" / "r"))
    switches, loads = [], []
    for _ in range(TRIALS):
        wait_until(lambda: presenter.tick() or presenter.can_answer)
        presenter.tick()
        switches.append(timed(lambda: presenter.answer("left")))
    redraw_ms = median(timed(lambda: None)[1] for _ in range(TRIALS))
    presenter.pause()
    for case in range(TRIALS):
        loads.append(timed(lambda case=case: load_afresh(folder, case)))
        slicer.mrmlScene.Clear()
print(f"drawing the unchanged views again: {redraw_ms:.0f} ms")
for column, what in enumerate(("before drawing", "with drawing")):
    switch_ms, load_ms = (median(row[column] for row in rows) for rows in (switches, loads))
    print(f"{what}: next trial {switch_ms:.0f} ms, loading afresh {load_ms:.0f} ms, ratio {switch_ms / load_ms:.3f}")
