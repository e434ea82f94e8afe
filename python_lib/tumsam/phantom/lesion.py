"""Draw metastasis-like lesions into a volume whose intensities are z-scores of brain tissue."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import expit


@dataclass(frozen=True)
class Look:
    diameter_mm: float
    contrast: float  # of the enhancing part, above the tissue around it
    rim_mm: float | None = None  # None for a solid lesion
    core_level: float = -1.0
    oedema_mm: float = 0.0
    lumpiness: float = 0.1
    mottling: float = 0.1
    edge_mm: float = 0.3


def random_look(rng: np.random.Generator, diameter_mm: float) -> Look:
    """Small lesions are mostly solid; large ones are mostly rings or cysts, with oedema."""
    ring = rng.random() < np.interp(diameter_mm, (5, 10, 30), (0, 0.35, 0.75))
    oedema = rng.random() < np.interp(diameter_mm, (5, 20), (0.15, 0.7))
    return Look(
        diameter_mm=diameter_mm,
        contrast=_log_uniform(rng, 1.2 if ring else 0.9, 6),
        rim_mm=_log_uniform(rng, 1.1, max(1.5, diameter_mm / 4)) if ring else None,
        core_level=rng.uniform(-2.2, 0.6),
        oedema_mm=rng.uniform(2, 9) if oedema else 0,
        lumpiness=rng.uniform(0.02, 0.2),
        mottling=rng.uniform(0.02, 0.35),
        edge_mm=rng.uniform(0.2, 0.55),
    )


def draw_lesion(
    image: np.ndarray,
    inside: np.ndarray,
    spacing_mm: Sequence[float],
    centre: Sequence[float] | np.ndarray,
    look: Look,
    rng: np.random.Generator,
) -> np.ndarray:
    """Change `image` round the voxel `centre`, only where `inside`, and return the lesion's mask."""
    radius = look.diameter_mm / 2
    reach = (1.45 * radius + look.oedema_mm + 2) / np.asarray(spacing_mm)
    box = tuple(
        slice(max(0, int(at - far)), min(size, int(at + far) + 2))
        for at, far, size in zip(centre, reach, image.shape, strict=True)
    )
    host, brain = image[box], inside[box]

    def noise(scale_mm: float) -> np.ndarray:
        return smooth_noise(host.shape, scale_mm / np.asarray(spacing_mm), rng)

    offsets = [
        ((index - at) * step).astype(np.float32)
        for index, at, step in zip(np.ogrid[box], centre, spacing_mm, strict=True)
    ]
    stretch = np.exp(rng.normal(0, 0.13, 3))
    axes = Rotation.from_quat(rng.normal(size=4)).as_matrix() * (stretch / np.cbrt(stretch.prod()))[:, None]
    distance = np.sqrt(sum((a * offsets[0] + b * offsets[1] + c * offsets[2]) ** 2 for a, b, c in axes.tolist()))
    depth_mm = radius * (1 + look.lumpiness * noise(1.1 * radius).clip(-2, 2)) - distance
    cover = expit(depth_mm / look.edge_mm) * brain

    level = float(np.median(host[brain])) if brain.any() else 0.0
    tumour = max(level, -0.3) + look.contrast * (1 + look.mottling * noise(rng.uniform(2, 5)))
    if look.rim_mm is not None:
        rim_mm = look.rim_mm * np.exp(rng.uniform(0.1, 0.5) * noise(max(3, 0.7 * radius)))
        core = expit((depth_mm - rim_mm) / (look.edge_mm * rng.uniform(1, 2)))
        tumour += core * (look.core_level + look.mottling * noise(4) - tumour)
    # The scan's own grain goes on through the lesion, so that smoothness does not give it away.
    tumour += (host - ndimage.gaussian_filter(host, 0.7)).clip(-0.4, 0.4) * rng.uniform(0.6, 1.4)
    if look.oedema_mm:
        oedema = expit(depth_mm + look.oedema_mm * (0.55 + 0.25 * noise(8).clip(-2, 1.5)))
        host -= oedema * brain * (host > -0.8) * rng.uniform(0.2, 0.8)
    host += cover * (tumour - host)
    mask = np.zeros(image.shape, bool)
    mask[box] = cover > 0.4
    return mask


def smooth_noise(
    shape: Sequence[int], scale_voxels: Sequence[float] | np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A random field of unit variance whose features are about `scale_voxels` across."""
    bases = []
    for size, scale in zip(shape, scale_voxels, strict=True):
        knots = np.arange(-1, size / scale + 1) + rng.random()
        basis = np.exp(-((np.arange(size)[:, None] / scale - knots) ** 2) / 0.6)
        bases.append((basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32))
    field = rng.standard_normal([basis.shape[1] for basis in bases], dtype=np.float32)
    for basis in bases:
        field = np.tensordot(field, basis, axes=(0, 1))
    return field


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
