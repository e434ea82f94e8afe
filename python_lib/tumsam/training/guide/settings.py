"""Where the guide meets a lesion: in a stripped brain, under a skull, beside another lesion, or in a lung."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tumsam.training.data.cases import Slices
from tumsam.training.generated.generator import Generator
from tumsam.training.generated.scene import Scene

_LUNG_SHARES = (0.07, 0.24)  # of small lesions, and of large ones
_LARGE_MM = 16
_HEALTHY_SHARE = 0.03


@dataclass(frozen=True)
class Setting:
    image: np.ndarray
    lesion: np.ndarray
    spacing_mm: Sequence[float] | np.ndarray
    neighbour: np.ndarray | None = None  # a second lesion, which only a click can include or leave out
    healthy: bool = False  # `lesion` only says where to prompt: nothing is there


def random_setting(generator: Generator, rng: np.random.Generator) -> Setting:
    healthy = generator.generated and rng.random() < _HEALTHY_SHARE
    scene = generator.lone_lesion(rng, healthy)
    space, lesion, neighbour = scene.space, scene.lesion > 0.5, None
    diameter_mm = float(np.cbrt(lesion.sum().item() * np.prod(space.spacing_mm) * 6 / np.pi))
    if generator.generated and not healthy:
        if rng.random() < _LUNG_SHARES[diameter_mm > _LARGE_MM]:
            return _in_a_lung(scene, diameter_mm, rng)
        if rng.random() < 0.2:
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


def _in_a_lung(scene: Scene, diameter_mm: float, rng: np.random.Generator) -> Setting:
    """Give the lesion's shape in Hounsfield units, among vessels, and often against a chest wall that is as dense."""
    space, noise, lesion = scene.space, scene.space.noise, scene.lesion > 0.5
    offsets_mm, wall_mm = space.places_mm() - space.places_mm()[lesion].mean(0), torch.full_like(scene.image, -100)
    for heading in torch.randn(int(rng.integers(1, 4)), 3, device=space.device):
        along_mm = offsets_mm @ heading / heading.norm() + rng.uniform(1, 4) * noise(35)
        wall_mm = wall_mm.maximum(along_mm - diameter_mm / 2 * rng.uniform(0.45, 1.9))
    lesion = lesion & (wall_mm < rng.uniform(0, 2)) if (wall_mm[lesion] < 0).any() else lesion
    air, cell_mm = rng.uniform(-900, -700), rng.uniform(8, 18)
    vessels = torch.sigmoid(3 * (rng.uniform(0.6, 1.8) - torch.hypot(*map(space.to_sheet_mm, (cell_mm, cell_mm)))))
    image = air + (30 - air) * vessels * (0.7 + 0.3 * noise(20)).clamp(0, 1) + rng.uniform(10, 50) * noise(6)
    ribs = torch.sigmoid(8 * noise(12) - 5) * torch.sigmoid(4 - (wall_mm - 7).abs()) * rng.uniform(200, 900)
    wall = 40 - 140 * torch.sigmoid(5 * noise(rng.uniform(6, 16)) - 2) + ribs
    near = space.blurred(lesion.float(), rng.uniform(0.6, 1.5))
    cover = torch.sigmoid(8 * (near - 0.5)) * (near > 0.02) * (1 + 0.2 * noise(2.5) * (near < 0.7))
    density = rng.uniform(-20, 70) if rng.random() < 0.85 else rng.uniform(-550, -100) + 100 * noise(5)
    image = image.lerp(wall, torch.sigmoid(wall_mm / 0.6))
    image = space.sliced(image + cover * (density - image), Slices(0, rng.uniform(1, 5)), rng)
    image = (image + rng.uniform(5, 35) * torch.randn_like(image)).clamp(-1000, int(rng.choice((400, 1000))))
    magnification = rng.uniform(1, 2.8) if diameter_mm > _LARGE_MM else 1
    return Setting(image.cpu().numpy(), lesion.cpu().numpy(), np.multiply(space.spacing_mm, magnification))
