"""How long a click in the panel takes until a contour shows, beside another checkout of TumSam, such as 0.2.0's.

    python Testing/benchmarks/click_speed.py OTHER_CHECKOUT [SCAN I,J,K ...]

Without a scan it clicks the lesions of a generated head. Each scan is also tried with voxels half as long. It runs the
panel's workspaces and the real child process on Slicer's scene, without drawing. Times are the CPU time of both
processes, with the models loaded.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
import SimpleITK as sitk

REPEATS = 2


def time_clicks(file, points_lps):
    import slicer

    from tumsam.runtime.child import Python
    from tumsam.scene import image_to_volume
    from TumSamSlicerLib.drawing.presenter import PromptPresenter, Tool
    from TumSamSlicerLib.logic import TumSamSlicerLogic
    from TumSamSlicerLib.workspace import Workspace

    scene, application = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    logics = [slicer.vtkSlicerSegmentationsModuleLogic(), slicer.vtkSlicerMarkupsLogic()]
    for logic in logics:
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
    image_to_volume(scene, sitk.ReadImage(file), "Scan")
    workspace = Workspace(TumSamSlicerLogic(scene, Python), lambda _: False)
    prompts, work = PromptPresenter(workspace), workspace.work

    def cpu_s():
        return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children())

    def wait(condition):
        while not condition():
            time.sleep(0.02)
            workspace.tick()
            prompts.tick()
            assert not work.failed, work.notice

    times = []
    for left, back, up in [points_lps[0], *points_lps * REPEATS]:
        prompts.toggle(Tool.CLICK)
        start = cpu_s()
        scene.GetFirstNodeByClass("vtkMRMLMarkupsNode").AddControlPointWorld([-left, -back, up])
        wait(lambda: workspace.lesions)
        shown = cpu_s()
        wait(lambda: not work.busy)
        times.append((shown - start, cpu_s() - start))
        prompts.undo()
    workspace.logic.stop()
    print(json.dumps([median(each) for each in zip(*times[1:], strict=True)]), flush=True)
    os._exit(0)  # the scene and its logics cannot be torn down in any order


def compare(other, file=None, *clicks):
    from tumsam.imaging import measure_lesions, read_image
    from tumsam.phantom import generate_head

    if file:
        scan = read_image(file)
        points = [scan.TransformIndexToPhysicalPoint([int(part) for part in click.split(",")]) for click in clicks]
    else:
        scan, truth = generate_head(seed=1)
        points = [lesion.centre_lps_mm for lesion in measure_lesions(truth)]
    for image in (scan, sitk.Expand(scan, (2, 2, 2))):
        with tempfile.TemporaryDirectory() as folder:
            sitk.WriteImage(image, path := str(Path(folder, "scan.nrrd")))
            (shown_s, full_s), (others_s, _) = (
                in_checkout(each, path, points) for each in (Path(__file__).resolve().parents[2], Path(other))
            )
        print(
            f"{' x '.join(map(str, image.GetSize()))}: a contour shows after {shown_s:.2f} s, and the full one after "
            f"{full_s:.2f} s. The other takes {others_s:.2f} s: {others_s / shown_s:.1f} times as long."
        )


def in_checkout(checkout, file, points):
    paths = os.pathsep.join(str(checkout / each) for each in ("python_lib", "TumSamSlicer"))
    command = [sys.executable, __file__, "--one", file, json.dumps(points)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}))


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        time_clicks(sys.argv[2], json.loads(sys.argv[3]))
    compare(*sys.argv[1:])
