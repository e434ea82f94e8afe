"""A lesion in its surroundings, for the guide: in a stripped brain, under a skull, beside another, or in a lung."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from tumsam.imaging import bounding_box
from tumsam.phantom.lesion import draw_vessel, smooth_noise
from tumsam.segmentation.brain import WORKING_SPACING_MM
from tumsam.training.data.cases import OUTSIDE, TrainingCase
from tumsam.training.generated.acquisition import thick_slices, vary_acquisition
from tumsam.training.generated.lesions import LesionGenerator, free_site, random_diameter_mm
from tumsam.training.refiner.examples import real_lesion

_GENERATED_SHARE = 0.68
_LUNG_SHARES = (0.07, 0.24)  # of small lesions, and of large ones
_LARGE_MM = 16
_HEALTHY_SHARE = 0.03
_SPECK_VOXELS = 15
_SPACING_MM = np.array(WORKING_SPACING_MM)


@dataclass(frozen=True)
class Scene:
    image: np.ndarray
    lesion: np.ndarray
    neighbour: np.ndarray | None = None  # a second lesion, which only a click can include or leave out
    healthy: bool = False  # `lesion` only says where to prompt: nothing is there
    magnification: float = 1.0  # its voxels stand for ones so much larger


def random_scene(cases: Sequence[TrainingCase], generator: LesionGenerator | None, rng: np.random.Generator) -> Scene:
    found, healthy = None, rng.random() < _HEALTHY_SHARE
    while found is None:
        case = cases[int(rng.integers(len(cases)))]
        if generator and rng.random() < _GENERATED_SHARE:
            found = _generated(case, generator, healthy, rng)
        else:
            found, healthy = _real(case, rng), False
    image, inside, lesion = found
    neighbour = None
    if generator and not healthy:
        if rng.random() < _LUNG_SHARES[_diameter_mm(lesion) > _LARGE_MM]:
            return _in_a_lung(lesion, rng)
        if rng.random() < 0.2:
            neighbour = _add_neighbour(image, inside, lesion, generator, rng)
        if rng.random() < 0.15:
            draw_vessel(image, inside & ~lesion, WORKING_SPACING_MM, rng)
        vary_acquisition(image, inside, rng)
        if rng.random() < 0.05:
            image *= -1  # a dark lesion, as many are on CT
    if not inside.all() and (style := rng.random()) < 0.92:  # otherwise the background is mid-grey, as in z-scores
        outside = _coverings(inside, rng) if style < 0.5 else -rng.uniform(2.5, 6)
        image = np.where(inside, image, outside).astype(np.float32)
    return Scene(image, lesion, neighbour, healthy)


def _surroundings(
    case: TrainingCase, centre: np.ndarray, diameter_mm: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The z-scores and the brain's mask, which may reach beyond the case, and the first voxel's place in it."""
    reach = np.ceil(max(30, 0.85 * diameter_mm + 10) / _SPACING_MM).astype(int)
    low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach, case.labels.shape)
    region, padding = tuple(map(slice, low, high)), np.transpose([low - centre + reach, centre + reach - high])
    return np.pad(case.z_scores[region], padding), np.pad(case.labels[region] != OUTSIDE, padding), centre - reach


def _real(case: TrainingCase, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    if not (found := real_lesion(case, rng)):
        return None
    region, mask = found
    if mask.sum() < _SPECK_VOXELS and rng.random() < 0.95:
        return None
    voxels = np.argwhere(mask) + np.array([part.start for part in region])
    low, high = voxels.min(0), voxels.max(0) + 1
    image, inside, corner = _surroundings(case, (low + high) // 2, ((high - low) * _SPACING_MM).max())
    lesion = np.zeros_like(inside)
    lesion[*(voxels - corner).T] = True
    return image, inside, lesion


def _generated(
    case: TrainingCase, generator: LesionGenerator, healthy: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    diameter_mm = rng.uniform(14, 50) if rng.random() < 0.15 else random_diameter_mm(rng)
    centre = free_site(case.z_scores, case.labels != OUTSIDE, case.labels > 0, diameter_mm, rng, rng.random() < 0.15)
    if centre is None:
        return None
    image, inside, corner = _surroundings(case, centre, diameter_mm)
    lesion = generator.add(image.copy() if healthy else image, inside, centre - corner, diameter_mm, rng)
    return (image, inside, lesion) if lesion.any() else None


def _add_neighbour(
    image: np.ndarray, inside: np.ndarray, lesion: np.ndarray, generator: LesionGenerator, rng: np.random.Generator
) -> np.ndarray | None:
    voxels_mm, heading = np.argwhere(lesion) * _SPACING_MM, _heading(rng)
    diameter_mm = max(5, _diameter_mm(lesion) * rng.uniform(0.4, 1))
    place_mm = voxels_mm[(voxels_mm @ heading).argmax()] + heading * diameter_mm * rng.uniform(0.1, 0.75)
    centre = (place_mm / _SPACING_MM).astype(int).clip(0, np.subtract(image.shape, 1))
    neighbour = generator.add(image, inside & ~lesion, centre, diameter_mm, rng)
    return neighbour if neighbour.any() else None


def _coverings(inside: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dura, bone, marrow, bone, scalp and air, as z-scores, by height above the brain."""
    coarse = ndimage.distance_transform_edt(~inside[::2, ::2, ::2], 2 * _SPACING_MM).astype(np.float32)
    height_mm = ndimage.uniform_filter(coarse.repeat(2, 0).repeat(2, 1).repeat(2, 2), 3)  # scenes have even sides
    height_mm *= np.exp(0.25 * smooth_noise(inside.shape, (10, 15, 15), rng))
    black = -rng.uniform(2.5, 5)
    bone = black if rng.random() < 0.85 else rng.uniform(4, 8)  # on CT, the brightest thing
    levels = (rng.uniform(-2, 3), bone, bone + rng.uniform(0, 6), bone, rng.uniform(1, 7), rng.uniform(-1, 4), black)
    layers = np.interp(height_mm, np.cumsum(rng.uniform(1, (2, 2.5, 3, 3, 3, 14, 3))), levels)
    texture = 1 + rng.uniform(0.1, 0.35) * smooth_noise(inside.shape, (3, 4, 4), rng)
    return black + (layers - black) * texture + rng.uniform(0.05, 0.3) * rng.standard_normal(inside.shape, np.float32)


def _in_a_lung(lesion: np.ndarray, rng: np.random.Generator) -> Scene:
    """The same shape in Hounsfield units, among vessels, and often against a chest wall that is just as dense."""

    def noise(scale_mm: float) -> np.ndarray:
        return smooth_noise(lesion.shape, scale_mm / _SPACING_MM, rng)

    radius_mm, wall_mm = _diameter_mm(lesion) / 2, np.full(lesion.shape, -100, np.float32)
    middle = [(part.start + part.stop) / 2 for part in bounding_box(lesion)]
    offsets_mm = np.ix_(*map(lambda n, at, step: (np.arange(n) - at) * step, lesion.shape, middle, _SPACING_MM))
    for _ in range(rng.integers(1, 4)):
        along_mm = np.asarray(sum(map(np.multiply, offsets_mm, _heading(rng))), np.float32)
        wall_mm = np.maximum(wall_mm, along_mm - radius_mm * rng.uniform(0.45, 1.9) + rng.uniform(1, 4) * noise(35))
    lesion = lesion & (wall_mm < rng.uniform(0, 2)) if (wall_mm[lesion] < 0).any() else lesion
    air, scale_mm = rng.uniform(-900, -700), rng.uniform(8, 18)
    vessels = np.exp(-(((noise(scale_mm) ** 2 + noise(scale_mm) ** 2) / rng.uniform(0.02, 0.12)) ** 2))
    image = air + (30 - air) * vessels * (0.7 + 0.3 * noise(20)).clip(0, 1) + rng.uniform(10, 50) * noise(6)
    ribs = expit(8 * noise(12) - 5) * np.exp(-(((wall_mm - 7) / 4) ** 2)) * rng.uniform(200, 900)
    image += expit(wall_mm / 0.6) * (40 - 140 * expit(5 * noise(rng.uniform(6, 16)) - 2) + ribs - image)
    near = ndimage.gaussian_filter(lesion.astype(np.float32), rng.uniform(0.6, 1.5) / _SPACING_MM)
    cover = expit(8 * (near - 0.5)) * (near > 0.02) * (1 + 0.2 * noise(2.5) * (near < 0.7))
    density = rng.uniform(-20, 70) if rng.random() < 0.85 else rng.uniform(-550, -100) + 100 * noise(5)
    image += cover * (density - image)
    if rng.random() < 0.7:
        image = thick_slices(image, np.ones_like(lesion), 0, rng.uniform(2, 5))
    image = image + rng.uniform(5, 35) * rng.standard_normal(image.shape, np.float32)
    image = image.clip(-1000, rng.choice((400, 1000))).astype(np.float32)
    return Scene(image, lesion, magnification=rng.uniform(1, 2.8) if 2 * radius_mm > _LARGE_MM else 1)


def _diameter_mm(mask: np.ndarray) -> float:
    return float(np.cbrt(np.count_nonzero(mask) * _SPACING_MM.prod() * 6 / np.pi))


def _heading(rng: np.random.Generator) -> np.ndarray:
    heading = rng.normal(size=3)
    return heading / np.linalg.norm(heading)
