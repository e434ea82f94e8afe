"""CPU time of HD95 and STAPLE on full-size real masks, beside DeepMind's surface-distance and SimpleITK.

Usage: TUMSAM_DATA=FOLDER python Testing/benchmarks/metrics_speed.py
"""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import surface_distance

import tumsam


def timed(call, repeats):
    """The least CPU time in seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def peer_hd95(a, b, spacing):
    return surface_distance.compute_robust_hausdorff(surface_distance.compute_surface_distances(a, b, spacing), 95)


def show(what, ours_s, peer_s):
    print(f"  {what}: {ours_s * 1000:.0f} ms against {peer_s * 1000:.0f} ms, {peer_s / ours_s:.0f} times faster")


def measure(folder, target, labels):
    images = [tumsam.read_mask(folder / f"{name}.nii.gz", labels=labels) for name in ("reference", "prediction")]
    a, b = (sitk.GetArrayFromImage(image) != 0 for image in images)
    spacing = images[0].GetSpacing()[::-1]
    print(f"{folder.name}, {target}, {' x '.join(map(str, images[0].GetSize()))} voxels")
    show("HD95", timed(partial(tumsam.hd95, a, b, spacing), 5)[0], timed(partial(peer_hd95, a, b, spacing), 5)[0])

    # The data has two masks for each case. The third rater is simulated: the reference, moved by one voxel.
    masks = [a, b, np.roll(a, 1, axis=2)]
    ours_s, ours = timed(lambda: tumsam.staple(masks).mask, 3)
    peer_s, peer = timed(partial(sitk.STAPLE, [sitk.GetImageFromArray(mask.view(np.uint8)) for mask in masks]), 1)
    assert np.array_equal(ours, sitk.GetArrayViewFromImage(peer) >= 0.5)
    show("STAPLE, to the same mask", ours_s, peer_s)
    show("STAPLE, to the probability map", timed(lambda: tumsam.staple(masks).probability, 3)[0], peer_s)


if __name__ == "__main__":
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    for case in sorted((Path(os.environ["TUMSAM_DATA"]) / "metastasis-masks").iterdir()):
        measure(case, "tumour core", (1, 3))
        measure(case, "with oedema", None)
