"""CPU time of the whole of `tumsam evaluate` for each further case, beside panoptica, and with 3 to 30 raters.

Usage: TUMSAM_DATA=FOLDER python Testing/benchmarks/evaluate_speed.py [peer] [RATERS ...]

`peer` needs `pip install panoptica`, which is given the same files, labels and measures. Raters are simulated by
moving, growing and shrinking the real reference.
"""

import contextlib
import io
import os
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import tumsam
from tumsam.cli import main

CASES = sorted((Path(os.environ["TUMSAM_DATA"]) / "metastasis-masks").iterdir())
FURTHER_COPIES = 20


def seconds(call, *arguments):
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        call(*arguments)
    return time.process_time() - start


def evaluate(*arguments):
    with tempfile.TemporaryDirectory() as scratch:
        assert main(["evaluate", *map(str, arguments), "-o", f"{scratch}/out", "--workers", "1"]) == 0


def panoptica(folder, whole_scan_distances):
    from panoptica import (
        ConnectedComponentsInstanceApproximator,
        InputType,
        Metric,
        NaiveThresholdMatching,
        Panoptica_Evaluator,
    )

    measures = [Metric.DSC, Metric.IOU, Metric.HD95, Metric.ASSD, Metric.NSD]
    evaluator = Panoptica_Evaluator(
        expected_input=InputType.SEMANTIC,
        instance_approximator=ConnectedComponentsInstanceApproximator(),
        instance_matcher=NaiveThresholdMatching(Metric.DSC, 0.1),
        instance_metrics=[*measures, Metric.RVD],
        global_metrics=measures if whole_scan_distances else [Metric.DSC],
    )
    for case in sorted(folder.iterdir()):
        images = [sitk.ReadImage(case / f"{name}.nii.gz") for name in ("prediction", "reference")]
        labels = map(sitk.GetArrayViewFromImage, images)
        cores = [((each == 1) | (each == 3)).view(np.uint8) for each in labels]
        evaluator.evaluate(*cores, voxelspacing=images[0].GetSpacing()[::-1])


def beside_the_peer(scratch):
    def ours(folder):
        evaluate("--reference", folder, "--candidate", f"model={folder}", "--labels", "1,3")

    for name, copies in (("few", 1), ("many", 1 + FURTHER_COPIES)):
        for copy in range(copies):
            for case in CASES:
                shutil.copytree(case, scratch / name / f"{case.name[-9:-4]}_{copy}", copy_function=shutil.copyfile)
    seconds(ours, scratch / "few")  # imports
    further_s = (seconds(ours, scratch / "many") - seconds(ours, scratch / "few")) / FURTHER_COPIES / len(CASES)
    seconds(__import__, "panoptica")
    print(f"Each further case: {further_s:.2f} s")
    for what, whole_scan_distances in (("the same measures", True), ("no whole-scan distances", False)):
        peer_s = min(seconds(panoptica, scratch / "few", whole_scan_distances) for _ in range(2)) / len(CASES)
        print(f"  panoptica, with {what}: {peer_s:.2f} s, {peer_s / further_s:.1f} times as long")


def with_raters(scratch, count):
    case, random = CASES[0], np.random.default_rng(0)
    image = tumsam.read_mask(case / "reference.nii.gz", labels=(1, 3))
    smooth = ndimage.gaussian_filter(sitk.GetArrayFromImage(image).astype(np.float32), 0.7)
    for rater in range(count):
        drawn = np.roll(smooth > random.uniform(0.25, 0.55), random.integers(-1, 2, 3), (0, 1, 2))
        mask = sitk.GetImageFromArray(drawn.view(np.uint8))
        mask.CopyInformation(image)
        sitk.WriteImage(mask, scratch / f"r{rater}.nii.gz")
    sitk.WriteImage(tumsam.read_mask(case / "prediction.nii.gz", labels=(1, 3)), scratch / "model.nii.gz")
    raters = [scratch / f"r{rater}.nii.gz" for rater in range(count)]
    print(f"{count} raters: {seconds(evaluate, '--reference', *raters, '--candidate', scratch / 'model.nii.gz'):.1f} s")


if __name__ == "__main__":
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    for task in sys.argv[1:] or ["peer", "3", "10", "30"]:
        with tempfile.TemporaryDirectory() as folder:
            beside_the_peer(Path(folder)) if task == "peer" else with_raters(Path(folder), int(task))
