"""A part of a training scan on the device, turned, stretched and bent."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from tumsam.networks.arrays import Region
from tumsam.training.data.cases import OUTSIDE, UNSURE, Slices, TrainingCase
from tumsam.training.generated.space import Space


@dataclass
class Scene:
    """The generator's steps change a scene in place. Masks hold each voxel's share, from 0 to 1."""

    case: TrainingCase
    space: Space
    image: Tensor  # on the scale of its case
    inside: Tensor
    lesion: Tensor
    unsure: Tensor  # counts neither as lesion nor as healthy
    weight: Tensor  # sums to about 1 over each lesion
    new_slices: Slices | None = None  # that its acquisition will give it

    @property
    def z_scores(self) -> Tensor:
        return (self.image - self.case.mean) / self.case.deviation * self.inside


def whole_scene(case: TrainingCase, device: torch.device) -> Scene:
    """Give all of a scan, unchanged."""
    space = Space(case.image.shape, case.spacing_mm, device)
    return Scene(case, space, *_layers(case, (slice(None),) * 3, device, None))


def centre_of(box: Region) -> np.ndarray:
    return np.array([(side.start + side.stop - 1) / 2 for side in box])


def cut_scene(
    case: TrainingCase,
    centre: np.ndarray,
    space: Space,
    rng: np.random.Generator | None = None,
    only: int | None = None,
) -> Scene:
    """Give the surroundings of a voxel, deformed by `rng`. With `only`, all lesions but that number's are unsure."""
    places_mm, matrix, slack_mm = space.places_mm(), np.eye(3), 0.0
    if rng:
        free = 0.25 + 2 * (rng.random() < 0.25)
        # Thick slices are hardly tilted, so that they stay along their axis.
        spread = np.where(np.arange(3) == case.slices.axis, free, 0.08) if case.slices else free
        zoom = np.exp(rng.normal(0, 0.11) + rng.normal(0, 0.06, 3)) * (1, 1, rng.choice((-1, 1)))
        zoom *= rng.uniform(1.2, 1.8) if rng.random() < 0.08 else 1
        matrix = zoom[:, None] * Rotation.from_rotvec(rng.normal(0, spread, 3)).as_matrix()
        slow_mm, quick_mm = rng.uniform(0, (4, 1.3))
        places_mm = places_mm + torch.stack(
            [space.noise(26) * slow_mm + space.noise(9) * quick_mm for _ in range(3)], -1
        )
        slack_mm = 2.5 * (slow_mm + quick_mm)

    # Only the block that the scene can reach goes to the device.
    to_voxels = matrix / case.spacing_mm
    reach = (np.multiply(space.shape, space.spacing_mm) / 2 + slack_mm) @ np.abs(to_voxels) + 1
    low, high = np.maximum(centre - reach, 0).astype(int), np.minimum(centre + reach + 1, case.image.shape).astype(int)
    layers = _layers(case, tuple(map(slice, low, high)), space.device, only)
    affine = np.vstack([2 * to_voxels, 2 * (centre - low) + 1]) / (high - low)
    to_grid = torch.from_numpy(affine).float().flip(1).to(space.device)
    grid = places_mm @ to_grid[:3] + (to_grid[3] - 1)
    image, inside, *masks = functional.grid_sample(layers[None], grid[None], align_corners=False)[0]
    return Scene(case, space, image / inside.clamp(min=0.3), (inside > 0.5).float(), *masks)


def _layers(case: TrainingCase, region: Region, device: torch.device, only: int | None) -> Tensor:
    image, labels = (torch.tensor(array[region], device=device) for array in (case.image, case.labels))
    # What each layer holds for each label. UNSURE and OUTSIDE are negative, and so index the last two.
    sizes = np.array([0, *case.lesion_voxels, 0, 0])
    lesion = (sizes > 0) & (only is None or np.arange(len(sizes)) == only)
    table = np.stack([np.ones_like(sizes), lesion, (sizes > 0) & ~lesion, lesion / sizes.clip(40)])
    table[0, OUTSIDE], table[2, UNSURE] = 0, 1
    layers = torch.empty((*image.shape, 5), device=device)
    layers[..., 0], layers[..., 1:] = image, torch.tensor(table.T, dtype=torch.float32, device=device)[labels.int()]
    return layers.movedim(-1, 0)
