"""Where the guide meets a lesion: in a stripped brain, under a skull, beside another lesion, or in a lung."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tumsam.imaging.hounsfield import LUNG_WINDOW_HU
from tumsam.prompting.space import Lattice, resample
from tumsam.segmentation.chest import LUNG_CT
from tumsam.segmentation.prepared import ScanKind
from tumsam.training.data.cases import TrainingCase
from tumsam.training.generated.chest import Chests
from tumsam.training.generated.generator import Generator
from tumsam.training.generated.scene import Scene

_HEALTHY_CHEST_SHARE = 0.03
_HEALTHY_BRAIN_SHARE = 0.14  # or a guide that has learnt dark parts would outline folds and ventricles too
_CROP_SHARE = 0.12  # of lesions on CT, if there are whole chests too


@dataclass(frozen=True)
class Setting:
    image: np.ndarray
    lesion: np.ndarray
    spacing_mm: Sequence[float] | np.ndarray
    neighbour: np.ndarray | None = None  # a second lesion, which only a click can include or leave out
    healthy: bool = False  # `lesion` only says where to prompt: nothing is there
    surroundings: tuple[np.ndarray, Lattice] | None = None  # what lies beyond the image
    in_lung: bool = False

    @property
    def lattice(self) -> Lattice:
        return Lattice.of(self.image.shape, self.spacing_mm)

    def seen_in(self, cube: Lattice) -> np.ndarray:
        near = resample(self.image, self.lattice, cube)
        if self.surroundings and (beyond := 1 - cube.cover(self.lattice.corners_mm())).max() > 0.01:
            near += beyond * (resample(*self.surroundings, cube) - near)
        return near


Settings = Callable[[np.random.Generator], Setting]


def settings_from(cases: Sequence[TrainingCase], kind: ScanKind, generated: bool, device: torch.device) -> Settings:
    if kind is LUNG_CT:
        return partial(_in_a_chest, Chests(cases, generated, device))
    return partial(_in_a_brain, Generator(cases, kind, generated, device))


def _in_a_chest(chests: Chests, rng: np.random.Generator) -> Setting:
    if chests.crops and (not chests.tumours or rng.random() < _CROP_SHARE):
        crop = chests.crops[rng.integers(len(chests.crops))]
        if enlarged := chests.generated and rng.random() < 0.5:  # with its own pleura and vessels
            crop = max((chests.crops[each] for each in rng.integers(len(chests.crops), size=8)), key=_lesion_mm3)
        spacing_mm = np.multiply(crop.spacing_mm, rng.uniform(1, 3) if enlarged else 1)
        return Setting(crop.image.clip(*LUNG_WINDOW_HU).astype(np.float32), crop.labels == 1, spacing_mm, in_lung=True)
    scene = chests.scene(rng, healthy := bool(chests.hosts) and rng.random() < _HEALTHY_CHEST_SHARE)
    near, far = (each.clamp(*LUNG_WINDOW_HU).cpu().numpy() for each in (scene.image, scene.surroundings))
    spacing_mm, middle_mm = scene.space.spacing_mm, np.multiply(near.shape, scene.space.spacing_mm) / 2
    wide = Lattice.around(middle_mm, np.multiply(far.shape, scene.wide_space.spacing_mm), far.shape)
    return Setting(near, scene.lesion.cpu().numpy(), spacing_mm, None, healthy, (far, wide), in_lung=True)


def _lesion_mm3(crop: TrainingCase) -> float:
    return crop.lesion_voxels[0] * float(np.prod(crop.spacing_mm))


def _in_a_brain(generator: Generator, rng: np.random.Generator) -> Setting:
    healthy = generator.generated and rng.random() < _HEALTHY_BRAIN_SHARE
    scene = generator.lone_lesion(rng, healthy)
    space, lesion, neighbour = scene.space, scene.lesion > 0.5, None
    diameter_mm = float(np.cbrt(lesion.sum().item() * np.prod(space.spacing_mm) * 6 / np.pi))
    if generator.generated and not healthy and rng.random() < 0.2:
        other_mm = max(5, diameter_mm * rng.uniform(0.4, 1))
        room = (space.height_mm(lesion.float(), other_mm) - other_mm * rng.uniform(0.2, 0.75)).abs() < 1
        generator.add(scene, [other_mm], room & ~lesion, rng)
        neighbour = ((scene.lesion > 0.5) & ~lesion).cpu().numpy()
    image = generator.finished(scene, rng).z_scores
    if generator.generated and rng.random() < 0.05:
        image = -image  # a dark lesion, as many are on CT
    if (style := rng.random()) < 0.92:  # otherwise the background is mid-grey, as in z-scores
        image = torch.where(scene.inside > 0, image, _coverings(scene, rng) if style < 0.5 else -rng.uniform(2.5, 6))
    neighbour = neighbour if neighbour is not None and neighbour.any() else None
    return Setting(image.cpu().numpy(), lesion.cpu().numpy(), space.spacing_mm, neighbour, healthy)


def _coverings(scene: Scene, rng: np.random.Generator) -> Tensor:
    """Give dura, bone, marrow, bone, scalp and air as z-scores, by their height above the brain."""
    space, black = scene.space, -rng.uniform(2.5, 5)
    height_mm = space.height_mm(scene.inside, 21) * (0.25 * space.noise(15)).exp()
    bone = black if rng.random() < 0.85 else rng.uniform(4, 8)  # on CT, the brightest thing
    levels = (rng.uniform(-2, 3), bone, bone + rng.uniform(0, 6), bone, rng.uniform(1, 7), rng.uniform(-1, 4), black)
    steps = zip(np.diff(levels), np.cumsum(rng.uniform(1, (3, 3, 3, 3, 5, 10))), strict=True)
    layers = levels[0] + sum(step * torch.sigmoid(2 * (height_mm - top_mm)) for step, top_mm in steps)
    texture = 1 + rng.uniform(0.1, 0.35) * space.noise(4)
    return black + (layers - black) * texture + rng.uniform(0.05, 0.3) * torch.randn_like(texture)
