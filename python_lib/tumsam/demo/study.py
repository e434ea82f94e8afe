"""A small pairwise study on generated lesions, read by simulated readers."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, special

from tumsam.imaging import image_like, write_image
from tumsam.metrics import dice
from tumsam.phantom.lesion import draw_lesion, random_look, smooth_noise
from tumsam.progress import Progress, silent
from tumsam.report.study import REPORT_FILE, report_study
from tumsam.study.coordinator.create import create_study
from tumsam.study.coordinator.key import load_item
from tumsam.study.coordinator.simulated import simulate_reading
from tumsam.study.design.items import Item
from tumsam.study.design.plan import View
from tumsam.study.reader.voxels import enclosing_box
from tumsam.study.study_file import read_study_file

_PATIENTS = 16
_SHAPE = (28, 60, 100)
_SPACING_MM = (1.0, 0.8, 0.8)  # in array order
_CENTRES = ((14, 30, 30), (14, 30, 70))
_WOBBLE_MM = {"steady": 0.35, "a": 0.55, "b": 0.6, "c": 0.75}  # how far each folder's contours stray from the truth
_LOG_ODDS_PER_DICE = 25
_STUDY_FILE = """\
title = "Demonstration on generated lesions"
design = "pairwise"
scans = "scans/{case}.nii.gz"
repeats = 0.2
simulated = true   # labels the report; remove it if people read the study
seed = 7204118830562291417   # leave this out of a real study, for a secret one

[sources]
"Steady" = "steady/{case}.nii.gz"
"Shaky A" = "a/{case}.nii.gz"
"Shaky B" = "b/{case}.nii.gz"
"Shaky C" = "c/{case}.nii.gz"

[readers]
"Simulated reader A" = { own = "Shaky A" }
"Simulated reader B" = { own = "Shaky B" }
"Simulated reader C" = { own = "Shaky C" }
"""


def demo_study(folder: Path, progress: Progress = silent) -> Path:
    """Write inputs/, study/ and analysis/ in `folder`, and give the path of the report."""
    inputs, study, random = folder / "inputs", folder / "study", np.random.default_rng(0)
    truths = {}
    for done in range(_PATIENTS):
        progress("Generating the study's lesions", done, _PATIENTS)
        case = f"generated{done + 1:02}"
        truths[case] = _write_case(inputs, case, random)
    (inputs / "STUDY.toml").write_text(_STUDY_FILE, encoding="utf-8")
    key = create_study(read_study_file(inputs / "STUDY.toml"), study, progress)

    accuracy = {}
    for item in key.items:
        _, drawings = load_item(study, item)
        box = enclosing_box(list(drawings.values()), _SHAPE)
        accuracy[item.number] = {name: dice(one.within(box), truths[item.case][box]) for name, one in drawings.items()}

    def choose(reader: str, item: Item, view: View) -> str:
        left, right = (accuracy[item.number][source] for source in view.sources)
        return "left" if random.random() < special.expit(_LOG_ODDS_PER_DICE * (left - right)) else "right"

    guessing = np.random.default_rng(0)
    simulate_reading(study, choose, guess=lambda *_: str(guessing.choice(key.task.guesses)))
    report_study(study, folder / "analysis", progress=progress)
    return folder / "analysis" / REPORT_FILE


def _write_case(folder: Path, case: str, random: np.random.Generator) -> np.ndarray:
    """A block of tissue with two lesions, and each source's mask of them. Gives the true mask."""
    tissue = 0.4 * smooth_noise(_SHAPE, (7, 9, 9), random) + 0.15 * random.standard_normal(_SHAPE, np.float32)
    truth = np.zeros(_SHAPE, bool)
    for centre in _CENTRES:
        truth |= draw_lesion(
            tissue, np.ones(_SHAPE, bool), _SPACING_MM, centre, random_look(random, random.uniform(9, 18)), random
        )
    scan = sitk.GetImageFromArray((400 + 80 * tissue).astype(np.int16))
    scan.SetSpacing(_SPACING_MM[::-1])
    depth_mm = ndimage.distance_transform_edt(truth, _SPACING_MM) - ndimage.distance_transform_edt(~truth, _SPACING_MM)
    depth_mm = ndimage.gaussian_filter(depth_mm, 0.8)
    images = {"scans": scan}
    for name, wobble_mm in _WOBBLE_MM.items():
        images[name] = image_like(depth_mm + wobble_mm * smooth_noise(_SHAPE, (6, 8, 8), random) > 0, scan)
    for name, image in images.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        write_image(image, folder / name / f"{case}.nii.gz")
    return truth
