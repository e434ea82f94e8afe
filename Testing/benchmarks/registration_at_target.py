"""How far off a registration of MR to CT is at a target, and its CPU time, beside elastix's.

Usage: TUMSAM_DATA=FOLDER python Testing/benchmarks/registration_at_target.py generated [HEADS] | real

The method and its limits were chosen on generated heads alone. Both programs read the same two uncompressed files,
and use one thread. elastix has the settings of its own default for a rigid registration.
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from registration_checks import read_brain, unzipped
from scipy import ndimage

from support import heads
from tumsam.imaging import image_like
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Fit, Registration, RegistrationError
from tumsam.imaging.space.registration.fit import refine
from tumsam.imaging.space.registration.head import Head

FLAWS = {
    "none": {},
    "fat shifted by 2 mm": {"fat": True},
    "slices of 4.4 mm": {"slice_mm": 4.4},
    "distortion of 2 mm at 80 mm": {"bent_mm": 2},
    "noisy background": {"ratio": True},
    "frame": {"frame": True},
    "fat, thick slices and frame": {"fat": True, "slice_mm": 4.4, "frame": True},
}
TARGETS = 10
NEAR_LESION_MM = np.array([[28, 42, 45], [27, -184, 2]])  # roughly, in LPS on the real patient's first MR and CT
ELASTIX = """
(Registration "MultiResolutionRegistration") (NumberOfResolutions 4) (Transform "EulerTransform")
(FixedImagePyramid "FixedSmoothingImagePyramid") (MovingImagePyramid "MovingSmoothingImagePyramid")
(AutomaticTransformInitialization "true") (AutomaticScalesEstimation "true") (Interpolator "LinearInterpolator")
(Metric "AdvancedMattesMutualInformation") (ImageSampler "RandomCoordinate") (NumberOfSpatialSamples 2048)
(NewSamplesEveryIteration "true") (MaximumNumberOfSamplingAttempts 8) (Optimizer "AdaptiveStochasticGradientDescent")
(MaximumNumberOfIterations 256) (AutomaticParameterEstimation "true") (WriteResultImage "false")
"""


def elastix(folder):
    (folder / "rigid.txt").write_text(ELASTIX.replace(") (", ")\n("))
    command = ["elastix", "-f", "mr.mha", "-m", "ct.mha", "-p", "rigid.txt", "-out", ".", "-threads", "1"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    found = dict(re.findall(r"\((\w+) (.*)\)", (folder / "TransformParameters.0.txt").read_text()))
    transform = sitk.Euler3DTransform(list(map(float, found["CenterOfRotationPoint"].split())))
    transform.SetParameters(list(map(float, found["TransformParameters"].split())))
    return Registration.from_transform(transform).inverse(), seconds


def ours(folder, mr, ct):
    sitk.WriteImage(mr, folder / "mr.mha")
    sitk.WriteImage(ct, folder / "ct.mha")
    start = time.process_time()
    return Fit.of(sitk.ReadImage(folder / "mr.mha"), sitk.ReadImage(folder / "ct.mha")), time.process_time() - start


def with_scalp(mr, ct, start):
    """Go on from a registration by the mutual information of the whole head, to show what the scalp does."""
    sampled = Head.of(mr)
    return Registration(refine(sampled, Head.of(ct), start.matrix, sampled.edges, 50_000))


def generated_pair(brain, rng, fat=False, slice_mm=1.7, bent_mm=0, ratio=False, frame=False):
    """An MR and a CT, some places in the MR's brain, and where those really lie on the CT."""
    way = rng.normal(size=3)
    shift_mm = 2 * fat * way / np.linalg.norm(way)
    mr, ct = heads.whole_head(brain, rng.integers(99), shift_mm, rng.uniform(0, 2), grey_hu=rng.uniform(4, 10))
    ct = heads.roughened(ct, rng, rng.uniform(0.6, 1))
    inside_mm = Grid.of(brain).to_mm(np.argwhere(ndimage.binary_erosion(sitk.GetArrayFromImage(brain), iterations=3)))
    centre_mm, places_mm, pose = inside_mm.mean(axis=0), rng.choice(inside_mm, TARGETS), heads.random_pose(rng, mr, 10)
    mr = heads.rescanned(heads.distorted(mr, centre_mm, bent_mm), pose, (1.7, 1.7, slice_mm), rng)
    scans = heads.as_ratio(mr, rng) if ratio else mr, heads.in_frame(ct) if frame else ct
    return scans, Registration(pose).move(places_mm), heads.bent(places_mm, centre_mm, bent_mm)


def generated(data, folder, count):
    rng, offsets, seconds = np.random.default_rng(7), [], []
    brains = [read_brain(each) for each in sorted((data / "glioma").iterdir())[3::5][:count]]
    for name, flaws in FLAWS.items():
        errors = []
        for brain in brains:
            scans, places_mm, true_mm = generated_pair(brain, rng, **flaws)
            try:
                fit, took = ours(folder, *scans)
            except RegistrationError:
                print(f"{name}: one pair is refused")
                continue
            found = [fit.best, with_scalp(*scans, fit.best)]
            if len(flaws) != 1:  # elastix takes most of the time
                theirs, they_took = elastix(folder)
                found.append(theirs)
                seconds.append((took, they_took))
            errors.append([np.linalg.norm(each.move(places_mm) - true_mm, axis=1) for each in found])
            for place_mm, truth_mm in zip(places_mm, true_mm, strict=True):
                # Judge our own fit, and one that is spoilt by up to 3 mm.
                used_mm = fit.best.move(place_mm) + np.outer((0, rng.uniform(0, 3)), np.eye(3)[rng.integers(3)])
                local_mm = np.nan if (local := fit.place_mm(place_mm, 5)) is None else local
                offsets.append([np.linalg.norm(used_mm - each, axis=1) for each in (truth_mm, local_mm)])
        rows = zip(("ours", "with the scalp", "elastix"), np.hstack(errors or [[]]), strict=False)
        print(f"{name}:", "; ".join(f"{who} {np.median(mm):.2f} (most {mm.max():.2f})" for who, mm in rows), flush=True)
    print("median CPU seconds: ours {:.2f}, elastix {:.2f}".format(*np.median(seconds, axis=0)))
    measured = np.array([each for each in offsets if np.isfinite(each).all()])
    print(f"an offset could be measured at {len(measured)} of {len(offsets)} targets")
    for name, (true_mm, said_mm) in zip(("our fit", "a spoilt one"), measured.T, strict=True):
        wrong_mm, asked = np.abs(said_mm - true_mm), said_mm.round(1) > 1
        print(
            f"offsets of {name}: r = {np.corrcoef(true_mm, said_mm)[0, 1]:.2f}, off by {np.median(wrong_mm):.2f} mm, "
            f"95% within {np.quantile(wrong_mm, 0.95):.2f}; over 1 mm at {asked[true_mm < 0.5].sum()} of "
            f"{(true_mm < 0.5).sum()} that are within 0.5, and {asked[true_mm > 1.5].sum()} of "
            f"{(true_mm > 1.5).sum()} that are over 1.5"
        )


def around(scan, centre_mm, radius_mm):
    """The box round a ball of a scan, and in it each voxel's position and its distance from the centre."""
    grid = Grid.of(scan)
    box = grid.box_around(centre_mm + radius_mm * (2 * np.argwhere(np.ones((2, 2, 2))) - 1))
    points_mm = heads.positions_mm(grid.part(box).image())
    return box, points_mm, np.linalg.norm(points_mm - centre_mm, axis=-1)


def centre_of_enhancement(scan, near_mm, level):
    """The centre of what lies above `level`, from the brain's brightness (0) to the lesion's peak (1)."""
    box, points_mm, distances_mm = around(scan, near_mm, 16)
    values = ndimage.gaussian_filter(np.float32(sitk.GetArrayViewFromImage(scan)[box]), 1.5 / Grid.of(scan).spacing_mm)
    values = (values - np.median(values[distances_mm < 14])) * (distances_mm < 12)
    parts, _ = ndimage.label(values > level * values.max())
    lesion = parts == parts.flat[values.argmax()]
    return np.average(points_mm[lesion], axis=0, weights=values[lesion])


def real(data, folder):
    """The lesion enhances on both scans. It is painted out of the MR, so that it cannot lead a fit."""
    mr, ct = (unzipped(data / f"radiosurgery-patient/{day}.zip", folder) for day in ("mr-2020-01-07", "ct-2020-01-10"))
    (box, _, distances_mm), voxels = around(mr, NEAR_LESION_MM[0], 16), sitk.GetArrayFromImage(mr)
    voxels[box][distances_mm < 14] = np.median(voxels[box][distances_mm < 16])
    masked = image_like(voxels, mr)
    (fit, took), (theirs, they_took) = ours(folder, masked, ct), elastix(folder)
    print(f"CPU seconds: ours {took:.2f}, elastix {they_took:.2f}; the brain led our fit: {fit.by_brain}")
    found = {"ours": fit.best, "with the scalp": with_scalp(masked, ct, fit.best), "elastix": theirs}
    for level in (0.5, 0.35, 0.65):  # the first is the result, and the others show how firm it is
        on_mr, on_ct = (centre_of_enhancement(*each, level) for each in zip((mr, ct), NEAR_LESION_MM, strict=True))
        places_mm = {name: each.move(on_mr) for name, each in found.items()}
        for name, place_mm in (places_mm | {"by the tissue round it": fit.place_mm(on_mr, 7)}).items():
            off = "not measured" if place_mm is None else f"{np.linalg.norm(place_mm - on_ct):.2f} mm off"
            print(f"level {level}, {name}: {off}", "" if place_mm is None else f"(LPS {(place_mm - on_ct).round(2)})")


if __name__ == "__main__":
    os.environ |= {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1", "OMP_NUM_THREADS": "1"}
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folders = Path(os.environ["TUMSAM_DATA"]), Path(scratch)
        real(*folders) if sys.argv[1] == "real" else generated(*folders, int(sys.argv[2]) if sys.argv[2:] else 3)
