"""Score the starter on its validation patients, with small generated lesions added to each.

    python Testing/benchmarks/starter_accuracy.py GLIOMA_FOLDER OUTPUT_FOLDER [REFINER...]

The added lesions are drawn, or are shrunken tumours of the validation patients themselves.
"""

import json
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

import tumsam
from tumsam.cli import main as command
from tumsam.imaging import write_image
from tumsam.models import catalogue
from tumsam.segmentation.brain import WORKING_SPACING_MM, prepare_brain
from tumsam.segmentation.grid import resize
from tumsam.training.generated import LesionGenerator, free_site

STARTER = ("--detector=starter", "--strip=never", "--overwrite")
ADDED_DIAMETERS_MM = (6, 7, 8, 10, 12)


def write_cases(gliomas, output):
    patients = json.loads((catalogue.find("detector", "starter").folder / "split.json").read_text())["validation"]
    cases = {}
    for patient in patients:
        scan = tumsam.read_image(gliomas / patient / "t1c.nii.gz")
        core = tumsam.read_mask(gliomas / patient / "seg.nii.gz", scan, labels=(1, 4))
        brain = prepare_brain(scan, torch.device("cpu"))
        cases[patient] = brain.working, resize(brain.from_scan_grid(core), brain.working.shape) > 0.5
    generator = LesionGenerator((volume.z_scores(), lesions) for volume, lesions in cases.values())
    rng = np.random.default_rng(2026)
    for patient, (volume, lesions) in cases.items():
        z_scores = volume.z_scores()
        for diameter_mm in ADDED_DIAMETERS_MM:
            added = None
            while added is None or not added.any():
                centre = free_site(z_scores, volume.inside, lesions, diameter_mm, rng)
                added = None if centre is None else generator.add(z_scores, volume.inside, centre, diameter_mm, rng)
            lesions |= added
        scan = (np.maximum(100 * z_scores + 500, 1) * volume.inside).astype(np.int16)
        for kind, array in (("scans", scan), ("reference", lesions.astype(np.uint8))):
            image = sitk.GetImageFromArray(array)
            image.SetSpacing(WORKING_SPACING_MM[::-1])
            write_image(image, output / kind / f"{patient}.nii.gz")


def main(gliomas, output, *refiners):
    output, refiners = Path(output), refiners or ("none", "sam", "starter")
    if not (output / "scans").exists():
        write_cases(Path(gliomas), output)
    for refiner in refiners:
        assert not command(["segment", f"{output}/scans", "-o", f"{output}/{refiner}", "--refiner", refiner, *STARTER])
    candidates = [f"--candidate=Refiner {refiner}={output / refiner}" for refiner in refiners]
    sources = [f"--reference={output}/reference", f"--scans={output}/scans", *candidates]
    return command(
        ["evaluate", *sources, "--min-diameter=5", "--diameters=18", "-o", f"{output}/evaluation", "--overwrite"]
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
