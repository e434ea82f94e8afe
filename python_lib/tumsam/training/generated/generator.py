"""Make scenes from prepared scans: patches for a detector, and single lesions for a refiner and its guide."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tumsam.networks.arrays import Shape
from tumsam.segmentation.prepared import ScanKind
from tumsam.training.data.cases import Slices, TrainingCase
from tumsam.training.generated.acquisition import acquire, loosen_mask, vary_mr_contrast, vary_vessels
from tumsam.training.generated.lesions import add_lesions, donors_of
from tumsam.training.generated.scene import Scene, centre_of, cut_scene
from tumsam.training.generated.space import Space, log_uniform

Example = TypeVar("Example")

_PLACE_WEIGHTS = {"anywhere": 4, "lesion": 5.5, "bright": 2.5, "rejected": 2}
_ML_PER_LESION = 20  # of brain, where generated lesions lie closest
_MOST_LESIONS = 24
_GENERATED_SHARE = 0.6  # of single lesions
_DECOY_SHARE = 0.15  # of the small ones; large ones are decoys more often
_PLANES = (0.74, 0.13, 0.13)  # how often new thick slices are axial, coronal and sagittal


class Generator:
    """Give it the cases of one side of a split only, since it moves their tumours from one to another.

    With `generated`, it adds lesions, vessels and the layers round the brain. Otherwise it only varies the scans.
    """

    def __init__(self, cases: Sequence[TrainingCase], kind: ScanKind, generated: bool, device: torch.device) -> None:
        self.cases, self.generated, self.device, self._is_mr = cases, generated, device, kind.has_skull
        self._donors = donors_of(cases, device) if generated else []
        # Radiosurgery is planned on thin slices, so those scans are drawn most often.
        weights = np.array([(1.3 if case.lesion_boxes else 0.8) if case.slices else 3 for case in cases])
        self._shares = weights / weights.sum()

    def patch(self, shape: Shape, rng: np.random.Generator) -> Scene:
        """Give an unfinished scene round a lesion, a bright healthy structure, a rejected finding or any place."""
        case = self.cases[rng.choice(len(self.cases), p=self._shares)]
        weights = np.array([_PLACE_WEIGHTS[kind] for kind in case.places])
        places = list(case.places.values())[rng.choice(len(weights), p=weights / weights.sum())]
        centre = rng.choice(places) + rng.uniform(-0.3, 0.3, 3) * shape
        margin = np.minimum(0.3 * np.array(shape), 0.5 * np.array(case.image.shape))
        scene = self._cut(case, centre.clip(margin, case.image.shape - margin), shape, rng)
        if rng.random() < 0.9:
            self.populate(scene, rng)
        return scene

    def lone_lesion(self, rng: np.random.Generator, healthy: bool = False) -> Scene:
        """Give an unfinished scene with one lesion near its middle. A `healthy` one has only the lesion's mask."""
        while True:
            case = self.cases[rng.choice(len(self.cases), p=self._shares)]
            if healthy or (self.generated and rng.random() < _GENERATED_SHARE):
                diameter_mm = log_uniform(rng, max(3.5, 1.3 * case.slices.step_mm if case.slices else 0), 35)
                scene = self._cut(case, rng.choice(case.places["anywhere"]), _round(diameter_mm, case), rng, only=0)
                before, near_middle = scene.image, scene.space.places_mm().norm(dim=-1) < 8
                self.add(scene, [diameter_mm], near_middle & _clear_of(scene, diameter_mm), rng)
                scene.image = before if healthy else scene.image
            elif case.lesion_boxes:
                number = int(case.labels[*rng.choice(case.places["lesion"])])
                box = case.lesion_boxes[number - 1]
                shape = _round(np.multiply(case.labels[box].shape, case.spacing_mm).max(), case)
                scene = self._cut(case, centre_of(box), shape, rng, only=number)
            else:
                continue
            if (scene.lesion > 0.5).any():
                return scene

    def populate(self, scene: Scene, rng: np.random.Generator) -> None:
        """Add small lesions and decoys, and sometimes a large one, if lesions are to be generated."""
        if self.generated:
            slices = scene.case.slices or scene.new_slices
            most = min(
                scene.inside.sum().item() * np.prod(scene.space.spacing_mm) / 1000 / _ML_PER_LESION, _MOST_LESIONS
            )
            sizes_mm = [log_uniform(rng, 2.4, 14) for _ in range(rng.poisson(most * log_uniform(rng, 0.1, 1.6)))]
            if slices:
                sizes_mm = [max(size_mm, slices.step_mm * rng.uniform(0.9, 2.3)) for size_mm in sizes_mm]
            side_mm = np.multiply(scene.space.shape, scene.space.spacing_mm).min().clip(64, 96)
            if rng.random() < side_mm / 175:
                sizes_mm.append(log_uniform(rng, 13, 0.65 * side_mm))
            self.add(scene, sizes_mm, _clear_of(scene, 8), rng, _DECOY_SHARE)

    def add(
        self, scene: Scene, diameters_mm: list[float], room: Tensor, rng: np.random.Generator, decoy_share: float = 0
    ) -> None:
        add_lesions(scene, diameters_mm, room, self._donors, rng, decoy_share)

    def finished(self, scene: Scene, rng: np.random.Generator) -> Scene:
        """Give a copy of a scene as another scanner would show it."""
        scene = replace(scene)
        if self._is_mr:
            vary_mr_contrast(scene, rng)
        acquire(scene, rng)
        return scene

    def _cut(
        self, case: TrainingCase, centre: np.ndarray, shape: Shape, rng: np.random.Generator, only: int | None = None
    ) -> Scene:
        scene = cut_scene(case, centre, Space(shape, case.spacing_mm, self.device), rng, only)
        if self._is_mr and not case.slices and rng.random() < 0.33:
            scene.new_slices = Slices(int(rng.choice(3, p=_PLANES)), rng.uniform(2, 6))
        if self.generated and min(shape) > 1:
            vary_vessels(scene, rng)
            if rng.random() < 0.4:
                loosen_mask(scene, rng)
        return scene


def mixed(of_one_scene: Callable[[], list[Example]], rng: np.random.Generator, kept: float = 40) -> Iterator[Example]:
    """Yield examples without end. A scene is costly, so it gives several, which are shuffled among those of others."""
    waiting: list[Example] = []
    while True:
        for _ in range(2 if len(waiting) < kept else 0):
            waiting += of_one_scene()
        yield waiting.pop(rng.integers(len(waiting)))


def _round(diameter_mm: float, case: TrainingCase) -> Shape:
    """Give the shape of a scene that holds a lesion and its surroundings."""
    return tuple(2 * round(max(28, 0.85 * diameter_mm + 10) / step) for step in case.spacing_mm)


def _clear_of(scene: Scene, diameter_mm: float) -> Tensor:
    """Mark where a new lesion would not touch what the scene has."""
    return scene.space.blurred(scene.lesion + scene.unsure, diameter_mm / 2) < 0.02
