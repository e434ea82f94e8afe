"""What a refiner learns from: pictures with boxes, and the contour that each box should give."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from tumsam.imaging import bounding_box, label_boxes, label_lesions
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Patch, Region, widen
from tumsam.networks.sam.views import Prompt, View, brightness, picture, slice_prompts, views_for
from tumsam.segmentation.brain import WORKING_SPACING_MM
from tumsam.training.data.cases import OUTSIDE, TrainingCase
from tumsam.training.findings import FoundLesion
from tumsam.training.generated.acquisition import vary_acquisition
from tumsam.training.generated.lesions import LesionGenerator, free_site, random_diameter_mm

_GENERATED_SHARE = 0.65
_EMPTY_SHARE = 0.12
SURROUNDINGS = (4, 24, 24)


@dataclass(frozen=True)
class Example:
    image: torch.Tensor
    boxes_px: torch.Tensor
    targets: torch.Tensor  # one mask for each box, at the scan's resolution

    def input_px(self) -> int:
        return self.image.shape[-1]


def lesion_slices(cases: Sequence[TrainingCase]) -> list[tuple[TrainingCase, int]]:
    return [(case, index) for case in cases for index in np.flatnonzero((case.labels > 0).any(axis=(1, 2))).tolist()]


def slice_example(
    case: TrainingCase, index: int, entry: RefinerEntry, generator: LesionGenerator | None, rng: np.random.Generator
) -> Example:
    """Make the paper's example: a whole slice, on which every lesion has its own box at the fixed margin."""
    image, inside, lesions = np.array(case.z_scores), case.labels != OUTSIDE, case.labels > 0
    if generator:
        slab = slice(max(0, index - 4), index + 5)
        generator.populate(image[slab], inside[slab], lesions[slab], rng)
    plane = label_lesions(lesions)[0][index]
    margin = (entry.margin_px,) * 2
    prompts = [Prompt(label, index, widen(box, margin, plane.shape)) for label, box in label_boxes(plane).items()]
    (view,) = views_for(prompts, image.shape, entry)
    return _example(brightness(image, inside, entry), view, np.stack([plane == each.lesion for each in prompts]), entry)


def crop_example(
    cases: Sequence[TrainingCase], entry: RefinerEntry, generator: LesionGenerator | None, rng: np.random.Generator
) -> Example:
    """Make an example from one slice of a lesion, with a jittered box. Some lie just past its end, and are empty."""
    block = None
    while block is None:
        case = cases[int(rng.integers(len(cases)))]
        block = _generated(case, generator, rng) if generator and rng.random() < _GENERATED_SHARE else _real(case, rng)
    image, inside, lesion = block
    if generator:
        vary_acquisition(image, inside, rng)
    image = (image * rng.uniform(0.75, 1.3) + rng.normal(0, rng.uniform(0, 0.2), image.shape)).astype(
        np.float32
    ) * inside
    flips = tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
    image, inside, lesion = (np.flip(array, flips) for array in (image, inside, lesion))

    filled = np.flatnonzero(lesion.any(axis=(1, 2)))
    if rng.random() < _EMPTY_SHARE:
        index = int(np.clip(rng.choice([filled[0] - 1, filled[-1] + 1]), 0, len(image) - 1))
    else:
        index = int(rng.choice(filled))
    like = filled[np.abs(filled - index - rng.choice((-1, 0, 1), p=(0.15, 0.7, 0.15))).argmin()]
    box = widen(_jittered(bounding_box(lesion[like]), lesion.shape[1:], rng), (entry.margin_px,) * 2, lesion.shape[1:])
    (view,) = views_for([Prompt(0, index, box)], image.shape, entry)
    return _example(brightness(image, inside, entry), view, lesion[index][None], entry)


def found_example(lesions: Sequence[FoundLesion], entry: RefinerEntry, rng: np.random.Generator) -> Example:
    """Make an example from one slice of a detector's finding, with the box that `tumsam segment` would give it."""
    real = [lesion for lesion in lesions if not lesion.added]
    among = real if real and rng.random() >= _GENERATED_SHARE else lesions
    lesion, flips = among[int(rng.integers(len(among)))], tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
    image, inside, reference, found = (
        np.flip(array, flips) for array in (lesion.z_scores, lesion.inside, lesion.reference, lesion.found)
    )
    prompts = list(slice_prompts(0, Patch(found, tuple(slice(0, side) for side in found.shape), found.shape), entry))
    prompt = prompts[rng.integers(len(prompts))]
    (view,) = views_for([prompt], image.shape, entry)
    image = image.astype(np.float32) * np.float32(rng.uniform(0.85, 1.2))
    return _example(brightness(image, inside, entry), view, reference[prompt.slice][None], entry)


def _example(scaled: np.ndarray, view: View, masks: np.ndarray, entry: RefinerEntry) -> Example:
    return Example(picture(scaled, view, entry), view.boxes_px(), torch.from_numpy(view.cut(masks)))


def _real(case: TrainingCase, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    if not (found := real_lesion(case, rng)):
        return None
    region, mask = found
    return np.array(case.z_scores[region]), case.labels[region] != OUTSIDE, mask


def real_lesion(case: TrainingCase, rng: np.random.Generator) -> tuple[Region, np.ndarray] | None:
    """Choose a region round one of the case's own lesions, and its mask there."""
    if not (lesions := _lesions_of(case, case.folder.stat().st_mtime_ns)):
        return None
    # By diameter, so that neither specks nor one large tumour take all the turns.
    chances = np.cbrt([mask.sum() for _, mask in lesions])
    return lesions[rng.choice(len(lesions), p=chances / chances.sum())]


@lru_cache(maxsize=256)
def _lesions_of(case: TrainingCase, prepared_ns: int) -> list[tuple[Region, np.ndarray]]:
    """List a case's lesions. The time tells it from a case that an earlier training prepared in the same folder."""
    labels, _ = label_lesions(case.labels > 0)
    regions = {label: widen(box, SURROUNDINGS, labels.shape) for label, box in label_boxes(labels).items()}
    return [(region, labels[region] == label) for label, region in regions.items()]


def _generated(
    case: TrainingCase, generator: LesionGenerator, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    diameter_mm, inside = random_diameter_mm(rng), case.labels != OUTSIDE
    centre = free_site(case.z_scores, inside, case.labels > 0, diameter_mm, rng, dural=rng.random() < 0.15)
    if centre is None:
        return None
    reach = np.ceil(0.75 * diameter_mm / np.array(WORKING_SPACING_MM)).astype(int) + SURROUNDINGS
    region = widen(tuple(slice(at, at + 1) for at in centre), reach, inside.shape)
    image, inside = np.array(case.z_scores[region]), inside[region]
    lesion = generator.add(image, inside, centre - [part.start for part in region], diameter_mm, rng)
    return (image, inside, lesion) if lesion.any() else None


def _jittered(box: Region, shape: Sequence[int], rng: np.random.Generator) -> Region:
    sides = []
    looseness = rng.normal(0.2, 0.8)
    for part, length in zip(box, shape, strict=True):
        before, after = np.round(rng.normal(looseness, 0.6 + 0.04 * (part.stop - part.start), 2)).astype(int)
        middle = (part.start + part.stop) // 2
        sides.append(
            slice(int(np.clip(part.start - before, 0, middle)), int(np.clip(part.stop + after, middle + 1, length)))
        )
    return tuple(sides)
