"""What a refiner learns from: pictures with boxes, and the contour that each box should give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from tumsam.boxes import widen
from tumsam.errors import TumSamError, setting
from tumsam.imaging import label_boxes, label_lesions
from tumsam.models.entry import DetectorEntry, RefinerEntry
from tumsam.networks.arrays import Patch, Region, Volume, resize
from tumsam.networks.protocols import Detector
from tumsam.networks.sam.views import Prompt, View, brightness, picture, slice_prompts, views_for
from tumsam.progress import silent
from tumsam.segmentation.candidates import find_candidates, with_filled_core
from tumsam.training.data.cases import TrainingCase
from tumsam.training.generated.generator import Generator, mixed
from tumsam.training.generated.scene import Scene, whole_scene

_SLICES_PER_SCENE = 6
_MOST_MISSES = 50  # lesions in a row that the detector does not find


@dataclass(frozen=True)
class Example:
    image: torch.Tensor
    boxes_px: torch.Tensor
    targets: torch.Tensor  # one mask for each box, at the scan's resolution

    def input_px(self) -> int:
        return self.image.shape[-1]


def lesion_slices(cases: Sequence[TrainingCase]) -> list[tuple[TrainingCase, int]]:
    return [(case, index) for case in cases for index in np.flatnonzero((case.labels > 0).any(axis=(1, 2))).tolist()]


@dataclass(frozen=True)
class Examples:
    generator: Generator
    entry: RefinerEntry
    detector: tuple[DetectorEntry, Detector] | None  # whose findings give the boxes; without one, they are jittered

    def stream(self, rng: np.random.Generator) -> Iterator[Example]:
        if self.entry.mode == "crops":
            yield from mixed(lambda: self._crops(rng), rng)
        slices = lesion_slices(self.generator.cases)
        while True:
            for case, index in map(slices.__getitem__, rng.permutation(len(slices)).tolist()):
                yield self._whole_slice(case, index, rng)

    def _whole_slice(self, case: TrainingCase, index: int, rng: np.random.Generator) -> Example:
        """Make the paper's example: a whole slice, on which every lesion has its own box at the fixed margin."""
        self.generator.populate(scene := whole_scene(case, self.generator.device), rng)
        plane, margin = label_lesions(scene.lesion.cpu().numpy() > 0.5)[0][index], (self.entry.margin_px,) * 2
        prompts = [Prompt(label, index, widen(box, margin, plane.shape)) for label, box in label_boxes(plane).items()]
        (view,) = views_for(prompts, scene.space.shape, self.entry)
        return self._example(self._brightness(scene), view, np.stack([plane == each.lesion for each in prompts]))

    def _crops(self, rng: np.random.Generator) -> list[Example]:
        """Make examples from some slices of one lesion. Those just past its ends are empty."""
        for _ in range(_MOST_MISSES):
            scene = self.generator.finished(self.generator.lone_lesion(rng), rng)
            lesion = (2 * scene.lesion - 0.5).clamp(0, 1).cpu().numpy()  # resampling has blurred its edge
            if prompts := self._found(scene, lesion > 0.5) if self.detector else self._jittered(lesion, rng):
                chosen = [prompts[place] for place in rng.integers(len(prompts), size=_SLICES_PER_SCENE)]
                scaled, views = self._brightness(scene), views_for(chosen, lesion.shape, self.entry)
                return [self._example(scaled, view, lesion[view.slice][None]) for view in views]
        raise TumSamError(
            "The detector finds no lesion in these scans for the refiner to learn from. "
            f"Choose another with {setting('detector')}, or leave it out."
        )

    def _found(self, scene: Scene, lesion: np.ndarray) -> list[Prompt]:
        """Give the boxes that `tumsam segment` would give the detector's findings on this lesion."""
        assert self.detector
        entry, detector = self.detector
        volume = Volume(scene.image.cpu().numpy(), scene.inside.cpu().numpy() > 0, tuple(scene.space.spacing_mm))
        probability = resize(detector.probability(volume, silent), volume.shape) * volume.inside
        found = (
            with_filled_core(each.probability) for each in find_candidates(probability, "detector", entry.least_peak)
        )
        true = (each for each in found if lesion[each.region][each.values > 0.5].any())
        return [prompt for each in true for prompt in slice_prompts(0, each, self.entry)]

    def _jittered(self, lesion: np.ndarray, rng: np.random.Generator) -> list[Prompt]:
        moved = np.roll(lesion, rng.choice((-1, 0, 1), p=(0.15, 0.7, 0.15)), 0)
        prompts = slice_prompts(0, Patch(moved, tuple(slice(0, side) for side in moved.shape), moved.shape), self.entry)
        return [replace(prompt, box=_jittered_box(prompt.box, moved.shape[1:], rng)) for prompt in prompts]

    def _brightness(self, scene: Scene) -> np.ndarray:
        return brightness(scene.z_scores.cpu().numpy(), scene.inside.cpu().numpy() > 0, self.entry)

    def _example(self, scaled: np.ndarray, view: View, masks: np.ndarray) -> Example:
        device = self.generator.device
        targets = torch.from_numpy(view.cut(masks)).to(device)
        return Example(picture(scaled, view, self.entry, device), view.boxes_px().to(device), targets)


def _jittered_box(box: Region, shape: Sequence[int], rng: np.random.Generator) -> Region:
    sides, looseness = [], rng.normal(0, 0.8)
    for part, length in zip(box, shape, strict=True):
        before, after = np.round(rng.normal(looseness, 0.45 + 0.04 * (part.stop - part.start), 2)).astype(int)
        middle = (part.start + part.stop) // 2
        sides.append(
            slice(int(np.clip(part.start - before, 0, middle)), int(np.clip(part.stop + after, middle + 1, length)))
        )
    return tuple(sides)
