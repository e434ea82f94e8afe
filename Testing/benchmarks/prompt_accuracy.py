"""Score `tumsam prompt` on the starter's validation patients of BraTS 2018: their tumours, and generated lesions.

    python Testing/benchmarks/prompt_accuracy.py GLIOMA_FOLDER [REFINER...]

Prompts are simulated from the reference, and are the same for every refiner. A refusal scores 0. Times are CPU
seconds on one thread with the model loaded, beside stock segment-anything on each whole slice of the lesion at 1024.
"""

import json
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage, stats

import tumsam
from tumsam.imaging import bounding_box, label_boxes, label_lesions
from tumsam.models import catalogue
from tumsam.networks.arrays import resize
from tumsam.networks.sam.load import load_sam
from tumsam.phantom.lesion import draw_lesion, random_look
from tumsam.prompting.prompter import Prompter
from tumsam.prompting.request import LesionPrompt, NoLesionError, PromptOptions
from tumsam.segmentation.brain import WORKING_SPACING_MM, prepare_brain

# Diameters in mm, contrasts in deviations of brain tissue, and whether it is a ring.
GENERATED = {
    "small solid": ((6, 13), (2, 5), False),
    "small faint": ((6, 13), (0.9, 1.4), False),
    "small ring": ((9, 13), (1.5, 5), True),
    "large faint": ((18, 30), (0.9, 1.4), False),
    "large ring": ((20, 40), (1.5, 5), True),
}
LEAST_REAL_ML = 0.113  # a ball of 6 mm
PROMPTS = ("exact box", "loose box", "click", "click + 2")


@dataclass
class Target:
    patient: str
    kind: str
    scan: sitk.Image
    mask: np.ndarray


def free_site(image, inside, lesions, diameter_mm, rng):
    """A voxel in brain tissue with room for a lesion of this size, or None if twenty tries find none."""
    reach = np.ceil((0.65 * diameter_mm + 2) / np.asarray(WORKING_SPACING_MM)).astype(int)
    for centre in rng.integers(2, np.subtract(image.shape, 2), (20, 3)):
        near = tuple(slice(at - 2, at + 3) for at in centre)
        around = tuple(slice(max(0, at - far), at + far + 1) for at, far in zip(centre, reach, strict=True))
        if inside[near].mean() >= 0.8 and -0.9 < image[near].mean() < 1.0 and not lesions[around].any():
            return centre
    return None


def targets(gliomas, patients):
    for number, patient in enumerate(patients):
        rng = np.random.default_rng([2026, number])
        scan = tumsam.read_image(gliomas / patient / "t1c.nii.gz")
        core = tumsam.read_mask(gliomas / patient / "seg.nii.gz", scan, labels=(1, 4))
        labels, _ = label_lesions(sitk.GetArrayFromImage(core))
        for label, box in label_boxes(labels).items():
            if np.sum(labels[box] == label) * np.prod(scan.GetSpacing()) > 1000 * LEAST_REAL_ML:
                yield Target(patient, "real", scan, labels == label)
        brain = prepare_brain(scan, torch.device("cpu"), "never")
        inside, tumours = brain.working.inside, resize(brain.from_scan_grid(core), brain.working.shape) > 0.5
        for kind, (diameters_mm, contrasts, ring) in GENERATED.items():
            z_scores, diameter_mm, centre = brain.z_scores.values, rng.uniform(*diameters_mm), None
            while centre is None:
                centre = free_site(z_scores, inside, tumours, diameter_mm, rng)
            rim_mm = rng.uniform(1.2, max(1.5, diameter_mm / 6)) if ring else None
            look = replace(random_look(rng, diameter_mm), contrast=rng.uniform(*contrasts), rim_mm=rim_mm)
            mask = draw_lesion(z_scores, inside, WORKING_SPACING_MM, centre, look, rng)
            image = sitk.GetImageFromArray((np.maximum(100 * z_scores + 450, 1) * inside).astype(np.int16))
            image.SetSpacing(WORKING_SPACING_MM[::-1])
            yield Target(patient, kind, image, mask)


def depths_mm(mask, scan):
    """Each voxel of the mask as (i, j, k), and how deep in it that lies."""
    box = bounding_box(mask, 1)
    depth_mm = ndimage.distance_transform_edt(mask[box], scan.GetSpacing()[::-1])
    return (np.argwhere(mask[box]) + np.array([part.start for part in box]))[:, ::-1], depth_mm[mask[box]]


def first_prompts(target, rng):
    voxels, depth_mm = depths_mm(target.mask, target.scan)
    corners = np.array([voxels.min(0), voxels.max(0)])
    loose = corners + np.round(rng.uniform(1, 4, (2, 3)) / target.scan.GetSpacing()) * [[-1], [1]]
    click = rng.choice(voxels[depth_mm >= min(2, depth_mm.max())])
    prompts = LesionPrompt(box=corners.ravel()), LesionPrompt(box=loose.ravel()), LesionPrompt(inside=[click])
    return dict(zip(PROMPTS, prompts, strict=False))


def corrected(prompt, found, target):
    """With one more click, at the deepest point of the error."""
    errors = {"inside": target.mask & ~found, "outside": found & ~target.mask}
    depths = {kind: depths_mm(error, target.scan) for kind, error in errors.items() if error.any()}
    if not depths:
        return prompt
    kind = max(depths, key=lambda kind: depths[kind][1].max())
    voxels, depth_mm = depths[kind]
    return replace(prompt, **{kind: (*getattr(prompt, kind), voxels[depth_mm.argmax()])})


def attempt(prompter, target, prompt):
    start = time.process_time()
    try:
        found = sitk.GetArrayFromImage(prompter.contour(target.scan, prompt).found.labels) > 0
    except NoLesionError:
        found = np.zeros_like(target.mask)
    return found, time.process_time() - start


def whole_slice_seconds():
    sam, _ = load_sam(catalogue.find("refiner", "sam"))
    start = time.process_time()
    with torch.inference_mode():
        for _ in range(2):
            sam.image_encoder(torch.randn(1, 3, 1024, 1024))
    return (time.process_time() - start) / 2


def estimate(rows):
    """The mean over lesions, with a 95% interval from resampling patients."""
    patients = sorted({patient for patient, _ in rows})
    sums, counts = np.transpose([np.sum([(dice, 1) for own, dice in rows if own == each], 0) for each in patients])
    resampled = stats.bootstrap(
        (sums, counts), lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, method="percentile", random_state=0
    )
    return "{:.2f} ({:.2f} to {:.2f})".format(sums.sum() / counts.sum(), *resampled.confidence_interval)


def score(refiner, patients, gliomas, slice_seconds):
    prompter, scores, times = (
        Prompter(PromptOptions(refiner=refiner, device="cpu")),
        defaultdict(list),
        defaultdict(list),
    )
    quick = refiner in ("starter", "none")  # others get no exact boxes, and half the generated lesions
    for number, target in enumerate(targets(Path(gliomas), patients)):
        if (
            not quick
            and target.kind != "real"
            and (patients.index(target.patient) + [*GENERATED].index(target.kind)) % 2
        ):
            continue
        prompts = first_prompts(target, np.random.default_rng(number))
        if not number:
            attempt(prompter, target, prompts["exact box"])
        size = "small" if target.mask.sum() * np.prod(target.scan.GetSpacing()) < 1500 else "large"
        for name in PROMPTS if refiner == "none" else PROMPTS[not quick : 3]:
            if name in prompts:
                found, seconds = attempt(prompter, target, prompt := prompts[name])
                times[size].append((seconds, target.mask.any((1, 2)).sum() * slice_seconds))
            else:
                for _ in range(2):
                    found, _ = attempt(prompter, target, prompt := corrected(prompt, found, target))
            for kind in ("all", target.kind):
                scores[kind, name].append((target.patient, tumsam.dice(found, target.mask)))
    names = [name for name in PROMPTS if scores["all", name]]
    print(f"\n| {refiner} | Lesions | {' | '.join(names)} |")
    for kind in ("all", "real", *GENERATED):
        print(f"| {kind} | {len(scores[kind, 'click'])} | {' | '.join(estimate(scores[kind, n]) for n in names)} |")
    print("Dice under 0.5:", {name: sum(dice < 0.5 for _, dice in scores["all", name]) for name in names})
    for size, rows in times.items():
        own, stock = np.median(rows, 0)
        print(f"A {size} lesion: median {own:.2f} s a prompt; whole slices {stock:.0f} s, {stock / own:.0f} times that")


def healthy_clicks(patients, gliomas):
    """Click 12 places in each brain that are 2 cm or more from its tumour, where every click should be refused."""
    prompter, rng, volumes_ml = Prompter(PromptOptions(refiner="none", device="cpu")), np.random.default_rng(2029), []
    for patient in patients:
        scan = tumsam.read_image(gliomas / patient / "t1c.nii.gz")
        core = sitk.GetArrayFromImage(tumsam.read_mask(gliomas / patient / "seg.nii.gz", scan, labels=(1, 4))) > 0
        free = ndimage.minimum_filter(sitk.GetArrayFromImage(scan) > 0, 9) & ~ndimage.maximum_filter(core, 41)
        for click in rng.choice(np.argwhere(free), 12):
            found, _ = attempt(prompter, Target(patient, "healthy", scan, core), LesionPrompt(inside=[click[::-1]]))
            volumes_ml.append(found.sum() * np.prod(scan.GetSpacing()) / 1000)
    outlined, largest = np.count_nonzero(volumes_ml), max(volumes_ml)
    print(f"Of {len(volumes_ml)} clicks on healthy brain, {outlined} were outlined, the largest with {largest:.1f} mL.")


def main(gliomas, *refiners):
    torch.set_num_threads(1)
    patients = json.loads((catalogue.find("refiner", "starter").folder / "split.json").read_text())["validation"]
    patients = [patient for patient in patients if patient.startswith("Brats18")]
    healthy_clicks(patients, Path(gliomas))
    slice_seconds = whole_slice_seconds()
    print(f"Stock SAM's encoder takes {slice_seconds:.1f} s a slice. Two were timed; the rest is multiplication.")
    for refiner in refiners or ("starter", "none", "sam2.1-tiny"):
        score(refiner, patients, gliomas, slice_seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
