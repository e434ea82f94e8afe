"""Add lesions to a brain, drawn or shrunk from real tumours, and decoys that do not enhance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from tumsam.training.data.cases import TrainingCase
from tumsam.training.generated.scene import Scene, centre_of, cut_scene
from tumsam.training.generated.space import Space, log_uniform

_MOST_DONORS = 100
_DONOR_SIDE, _DONOR_REACH = 48, 1.35  # a donor's cube has so many voxels, and reaches so many radii from its middle
_FINE_BELOW_MM = 15  # a smaller lesion is drawn in voxels of half the size, and then averaged
_SITES_TRIED = 300


def donors_of(cases: Sequence[TrainingCase], device: torch.device) -> list[Tensor]:
    """Cut out each compact, enhancing tumour over 8 mm, as a cube of its cover and its signal above white matter's.

    The dark tissue round it comes along, and fades out.
    """
    donors: list[Tensor] = []
    for case in cases:
        for number, box in enumerate(case.lesion_boxes, 1):
            own = case.labels[box] == number
            compact = own.sum() * np.prod(case.spacing_mm) > 270 and own.mean() > 0.1
            if compact and np.percentile(case.image[box][own], 85) > 1.15 and len(donors) < _MOST_DONORS:
                side_mm = _DONOR_REACH * np.multiply(own.shape, case.spacing_mm).max()
                cube = Space((_DONOR_SIDE,) * 3, (side_mm / _DONOR_SIDE,) * 3, device)
                scene = cut_scene(case, centre_of(box), cube, only=number)
                halo = (3 * cube.blurred(scene.lesion, side_mm / 14)).clamp(max=1) * scene.inside * (1 - scene.lesion)
                signal = scene.lesion * (scene.image - 1) + halo * (scene.image - 1).clamp(max=0)
                donors.append(torch.stack([scene.lesion, signal])[None])
    return donors


def add_lesions(
    scene: Scene,
    diameters_mm: Sequence[float],
    room: Tensor,
    donors: Sequence[Tensor],
    rng: np.random.Generator,
    decoy_share: float = 0,
) -> None:
    """Add a lesion of each diameter, with oedema, where there is `room`. A decoy stands for a cyst or a scar."""
    space, image, inside = scene.space, scene.image, scene.inside
    share, mean, square = space.blurred(torch.stack([inside, image * inside, image.clamp(max=1.5) ** 2 * inside]), 4)
    mean, square = mean / share.clamp(min=0.05), square / share.clamp(min=0.05)
    tissue = (mean + 0.5 * (square - mean**2).clamp(min=0).sqrt()).clamp(0.72, 1.35)
    # Few lie in fluid, on a vessel or at the surface, but no place rules a lesion out.
    relative = space.blurred(image, 1) / tissue
    room = room * inside * torch.where((relative > 0.6) & (relative < 1.15), 1, 0.1) * torch.where(share < 0.62, 0.4, 1)
    room = room * torch.where(mean < 0.62, 0.25, 1)  # in a ventricle, where the choroid plexus enhances

    slices, layers = scene.case.slices or scene.new_slices, image.new_zeros(5, *space.shape)
    for centre, diameter_mm in _sites(room, diameters_mm, space, rng):
        cover, enhancement = _lesion(diameter_mm, slices.step_mm if slices else 1, space, donors, rng)
        lesion, volume = cover, cover.sum().clamp(min=12)
        if rng.random() < decoy_share * np.interp(diameter_mm, (6, 16), (1, 2.6)):
            lesion, enhancement = 0 * cover, torch.minimum(enhancement, cover * -0.8 * rng.random() ** 0.6)
        swollen = rng.random() < np.clip(diameter_mm / 20, 0.1, 0.8)
        swelling = cover * swollen * log_uniform(rng, 1, 8) * (1 + 300 / volume)
        own = torch.stack([cover, (cover + enhancement) * tissue[*centre], lesion, lesion / volume, swelling])
        start = centre - np.array(cover.shape) // 2
        low, high = np.maximum(start, 0), np.minimum(start + cover.shape, space.shape)
        layers[:, *map(slice, low, high)] += own[:, *map(slice, low - start, high - start)]
    cover, signal, lesion, weight, swelling = layers

    spread = space.blurred(swelling, rng.uniform(3, 6)) * (0.5 * space.noise(7)).exp()
    oedema = torch.sigmoid((spread.clamp(min=1e-6).log() + 2.6) * rng.uniform(1.5, 5)) * (image < 1.2 * tissue)
    swollen_image = torch.minimum(image, tissue * rng.uniform(0.62, 0.88)) + 0.25 * (image - tissue).clamp(min=0)
    change = torch.lerp(image, swollen_image, oedema) * (1 - cover.clamp(max=1)) + signal / cover.clamp(min=1) - image
    change = change + (change - space.blurred(change, 0.75)) * rng.uniform(-0.8, 1)  # softer, or sharper
    # What is added is seldom sharper than its scan, and the scan's grain goes on through it, or it would stand out.
    if scene.case.slices and rng.random() < 0.65:
        change, spread_lesion = space.sliced(torch.stack([change, lesion]), scene.case.slices, rng)
        lesion = torch.maximum(lesion, spread_lesion)
    grain = (image - space.blurred(image, 0.7)).clamp(-0.05, 0.05) * rng.uniform(0, 1.3)
    scene.image = image + change + grain * torch.maximum(cover.clamp(max=1), 0.7 * oedema)
    scene.lesion, scene.weight = (scene.lesion + lesion).clamp(max=1) * inside, (scene.weight + weight) * inside


def _sites(
    room: Tensor, diameters_mm: Sequence[float], space: Space, rng: np.random.Generator
) -> list[tuple[np.ndarray, float]]:
    """Choose a voxel for each lesion, the largest first. One that would touch an earlier one is left out."""
    centres, sites = space.drawn_from(room, _SITES_TRIED), []
    free_mm = np.full(len(centres), np.inf if room.any() else 0)
    for diameter_mm in sorted(diameters_mm, reverse=True):
        if len(free := centres[free_mm > 0.6 * diameter_mm + 2]):
            sites.append((centre := rng.choice(free), diameter_mm))
            distances_mm = np.linalg.norm((centres - centre) * space.spacing_mm, axis=1)
            free_mm = np.minimum(free_mm, distances_mm - 0.6 * diameter_mm)
    return sites


def _lesion(
    diameter_mm: float, slice_mm: float, space: Space, donors: Sequence[Tensor], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Give a lesion in a cube: its cover, and how much brighter than the tissue it is, times that cover."""
    fineness = 2 if diameter_mm < _FINE_BELOW_MM else 1
    stretch = rng.normal(0, 0.13, 3).clip(-0.28, 0.28) * (1.7 if diameter_mm > 5 and rng.random() < 0.2 else 1)
    side_mm = 1.25 * np.exp(max(stretch.max(), 0.15)) * diameter_mm + 3
    shape = np.ceil(side_mm / np.array(space.spacing_mm)).astype(int) * fineness
    cube = replace(space, shape=tuple(shape.tolist()), spacing_mm=np.divide(space.spacing_mm, fineness).tolist())
    axes = Rotation.from_quat(rng.normal(size=4)).as_matrix() / np.exp(stretch)
    offset_mm, to_radii = (torch.from_numpy(each).float().to(space.device) for each in (rng.random(3) - 0.5, axes))
    radii = (cube.places_mm() + offset_mm) @ to_radii * (2 / diameter_mm)
    # A small lesion must be brighter to be seen, above all in thick slices, and a large one to be told from a cyst.
    least = (0.09 + 0.5 / diameter_mm + diameter_mm / 250) * max(1, 1.3 * slice_mm / diameter_mm)
    if donors and diameter_mm > 4.5 and rng.random() < 0.6:
        radii = radii + rng.uniform(0, 0.12) * torch.stack([cube.noise(0.4 * diameter_mm) for _ in range(3)], -1)
        side = min(_DONOR_SIDE, round(1.9 * fineness * diameter_mm))
        donor = functional.adaptive_avg_pool3d(donors[int(rng.integers(len(donors)))], side)
        layers = functional.grid_sample(donor, radii[None] / _DONOR_REACH, align_corners=False)
        cover, change = functional.avg_pool3d(layers, fineness)[0]
        # Shrinking averages a thin rim with its dark core. What is left must still be visible.
        change = change + (least * rng.uniform(0.6, 1) - change.max()).clamp(min=0) * cover
        return cover, torch.where(change > 0, change * log_uniform(rng, 0.8, 1.9), change * rng.uniform(0.3, 1.2))
    cover, bright = functional.avg_pool3d(_drawn(diameter_mm, radii.norm(dim=-1), cube, rng), fineness)
    peak, core = log_uniform(rng, 1.15 * least, 1.6), -rng.uniform(0, 0.65)
    return cover, core * cover + (peak - core) * bright / bright.max().clamp(0.2, 1)


def _drawn(diameter_mm: float, radii: Tensor, cube: Space, rng: np.random.Generator) -> Tensor:
    """Draw a lesion's cover, and the part of it that enhances. Small ones are mostly solid, and large ones rings."""
    lobes, rim, nodule, patches = (cube.noise(0.3 * diameter_mm) for _ in range(4))
    size, grain = np.clip(diameter_mm / 12, 0.3, 1), cube.noise(2.2)
    reach = radii * (rng.uniform(0.02, 0.17) * size * lobes.clamp(-2, 2)).exp()
    depth_mm = (1 - reach) * diameter_mm / 2 + rng.uniform(0, 0.7) ** 2 * size * grain
    cover = torch.sigmoid(depth_mm / (size**0.5 * log_uniform(rng, 0.15, 0.45)))
    bright = (1 + size * (rng.uniform(0, 0.55) ** 2 * grain + rng.uniform(0, 0.55) ** 2 * patches)).clamp(0.1, 1.4)
    if rng.random() < np.interp(diameter_mm, (3.5, 6, 12), (0, 0.45, 0.7)):
        rim_mm = log_uniform(rng, 0.7, 3) * (1 + diameter_mm / 60) * (rng.uniform(0.1, 0.5) * rim).exp()
        rim_mm = rim_mm + (rng.random() < 0.3) * diameter_mm / 2 * (nodule - 0.6).clamp(0, 1)
        bright = bright * (
            1 - min(rng.uniform(0.5, 1.3), 1) * torch.sigmoid((depth_mm - rim_mm) / rng.uniform(0.2, 0.8))
        )
    elif rng.random() < 0.3:
        bright = bright * (1 - rng.uniform(0, 0.4) * reach.clamp(max=1) ** 2)
    if diameter_mm > 8 and rng.random() < 0.4:  # gaps in its rim or, if they are wide, a cyst beside its solid part
        gap, share = cube.noise(rng.uniform(0.3, 1.2) * diameter_mm), cover / (cover.sum() + 1e-6)
        gap = gap - (gap * share).sum()
        gap = gap * ((gap**2 * share).sum() + 1e-6).rsqrt()
        bright = bright * (1 - rng.uniform(0.55, 0.95) * torch.sigmoid(5 * (gap - rng.uniform(-0.3, 0.8))))
    return torch.stack([cover, cover * bright])
