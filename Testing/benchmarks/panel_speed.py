"""How long each job of the contouring panel takes, from the button to the picture. Runs in Slicer:

    Slicer --no-splash --testing --additional-module-paths TumSamSlicer BlindCompare \\
        --python-script Testing/benchmarks/panel_speed.py -- MR_FOLDER [CT_FOLDER [LATER_MR_FOLDER]]

Times are by the clock, beside that of `tumsam segment` on the same scan. Slicer's own share is processor time.
"""

import sys
import tempfile
import time
from datetime import date
from pathlib import Path

import slicer

from tumsam.imaging import read_image
from tumsam.panels.work_view import wait_until
from tumsam.runtime.jobs import run_once
from TumSamSlicerLib.followup.new_visit import NewVisit
from TumSamSlicerLib.scene.scan_identity import add_scan, identity_in


def timed(name, action, *arguments):
    start, own = time.perf_counter(), time.process_time()
    panel.do(action, *arguments)
    wait_until(lambda: not work.busy)
    panel.tick()
    slicer.util.forceRenderAllViews()
    seconds, own = time.perf_counter() - start, time.process_time() - own
    assert not work.failed, work.notice
    print(f"{name}: {seconds:.1f} s, {seconds / command_s:.2f} of the command; {own:.1f} s in Slicer", flush=True)


def load(folder):
    return add_scan(slicer.mrmlScene, read_image(folder), folder.name, folder)


def finish(job):
    wait_until(lambda: job.poll() or job.status is not None)
    assert job.status == 0, job.error


mr, *others = (Path(each) for each in sys.argv[1:] if each != "--")
ct, later = others[:1], others[1:]
slicer.util.mainWindow().resize(1366, 768)
slicer.util.selectModule("TumSamSlicer")
panel = slicer.util.getModuleWidget("TumSamSlicer").panel
workspace, work, targets = panel.workspace, panel.workspace.work, panel.targets_tab.targets
workspace.reviewer = "Benchmark"
wait_until(lambda: not panel.advanced_tab.setup.background.busy)
slicer.util.delayDisplay("The models are loaded while a user looks for the scan", 10_000)
with tempfile.TemporaryDirectory() as folder:
    folder, start = Path(folder), time.perf_counter()
    finish(run_once(workspace.logic.python(), ["segment", mr, "-o", folder / "command"]))
    print(f"The command: {(command_s := time.perf_counter() - start):.1f} s")
    panel.do(workspace.choose_scan, scan := load(mr))
    slicer.util.forceRenderAllViews()
    timed("Contour", panel.ui.contourButton.click)
    timed("Accept", workspace.review.set_status, workspace.lesions[0].key, "accepted")
    panel.turn_to(panel.targets_tab)
    targets.choose(ct=load(ct[0]) if ct else None, margin_mm=1)
    timed("Targets", targets.make)
    targets.choose(margin_mm=2)
    timed("Targets with another margin", targets.make)
    targets.confirm(True)
    timed("Their export", targets.export, folder)
    follow = panel.turn_to(panel.follow_up_tab).presenter
    patient = identity_in(scan).patient or "Benchmark"
    visit = NewVisit(patient, date(2024, 1, 31), scan, workspace.review.node)
    timed("A reviewed visit", follow.add_visit, visit, folder / "visits.csv")
    if later:
        timed("A visit with detection", follow.add_visit, NewVisit(patient, date(2024, 3, 31), load(later[0])))
    panel.turn_to(panel.review_tab)
    slicer.mrmlScene.Clear()
