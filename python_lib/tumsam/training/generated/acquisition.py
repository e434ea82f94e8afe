"""Make a scene look as if it came from another patient, another skull strip or another scanner."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from tumsam.training.generated.scene import Scene
from tumsam.training.generated.space import TRACE_STEP_MM, Space, log_uniform

_ML_PER_LOOP = 25  # of brain, where loops of vessel lie closest


def vary_vessels(scene: Scene, rng: np.random.Generator) -> None:
    """Change how strongly a brain's vessels and tumours enhance, and sometimes add winding or looping vessels."""
    space, image = scene.space, scene.image
    if rng.random() < 0.6:
        image = image + functional.softplus(image - rng.uniform(1.1, 1.3), beta=20) * (log_uniform(rng, 0.55, 2.4) - 1)
    if rng.random() < 0.4:
        radius_mm = log_uniform(rng, 0.3, 1.4) * (0.2 * space.noise(12)).exp()
        tubes = torch.sigmoid((radius_mm - torch.hypot(space.to_sheet_mm(19), space.to_sheet_mm(19))) / 0.3)
        tubes = tubes * torch.sigmoid(3 * (space.noise(30) - rng.uniform(0, 1.5))) * (1 - scene.lesion)
        image = image + space.sliced(tubes * (rng.uniform(1.3, 2.4) - image).clamp(min=0), scene.case.slices, rng)
    most = scene.inside.sum().item() * np.prod(space.spacing_mm) / 1000 / _ML_PER_LOOP
    if rng.random() < 0.5 and (count := rng.poisson(most * rng.random())):
        # Vessels run in the sulci, which are darker than white matter.
        sites = space.drawn_from(scene.inside * (1 - scene.lesion) * torch.where(image < 0.88, 1, 0.1), count)
        tubes = space.traced(np.concatenate([_loop_mm(site, space, rng) for site in sites]), rng.uniform(0.45, 0.8))
        tubes = tubes * (0.25 * space.noise(9)).exp() * (1 - scene.lesion)
        image = image + space.sliced(tubes * log_uniform(rng, 0.5, 1.8), scene.case.slices, rng)
    scene.image = image


def _loop_mm(site: np.ndarray, space: Space, rng: np.random.Generator) -> np.ndarray:
    """Give points along a vessel that turns back round a voxel. In a thick slice it resembles a lesion's rim."""
    radius_mm, turn = log_uniform(rng, 1.3, 5), rng.uniform(2.2, 3.5)  # never closed, as a ring-shaped lesion is
    along_mm = np.arange(-1, 1, TRACE_STEP_MM / (half_mm := radius_mm * turn / 2 + rng.uniform(4, 16))) * half_mm
    wiggle, rise = (np.sin(along_mm / rng.uniform(2, 7) + rng.uniform(0, 7)) * rng.uniform(0, 0.7) for _ in range(2))
    heading = (along_mm / radius_mm).clip(-turn / 2, turn / 2) + wiggle
    steps = np.column_stack([np.sin(rise), np.cos(rise) * np.sin(heading), np.cos(rise) * np.cos(heading)])
    path_mm = np.cumsum(steps * TRACE_STEP_MM, axis=0)
    tilt = Rotation.from_rotvec(rng.normal(0, rng.choice((0.25, 2)), 3)) * Rotation.from_euler("x", rng.uniform(0, 7))
    return tilt.apply(path_mm - path_mm[len(path_mm) // 2]) + (site - np.divide(space.shape, 2)) * space.spacing_mm


def loosen_mask(scene: Scene, rng: np.random.Generator) -> None:
    """Add what a generous skull strip leaves in: fluid and bone, dura, veins and sinuses, and flecks of marrow."""
    space = scene.space
    height_mm, (width, lift, strength) = space.height_mm(scene.inside, 7.5), (space.noise(20) for _ in range(3))
    margin_mm, flecks = rng.uniform(1, 4) * (0.3 * width).exp(), space.noise(6)
    sheet = (-((height_mm - rng.uniform(0.5, 3) - 0.6 * lift) / rng.uniform(0.5, 1.1)).square().clamp(max=20)).exp()
    dura = sheet * (0.6 * strength + 0.35 * space.noise(6) + rng.random()).clamp(0, 1.6) * rng.uniform(0.3, 1.2)
    marrow = torch.sigmoid(2 * (height_mm - margin_mm + 0.5)) * (flecks + lift - 1.2).clamp(0, 1.2)
    layer = rng.uniform(0.12, 0.6) * (1 + 0.25 * flecks) + dura + marrow * rng.uniform(0, 1.5)
    if rng.random() < 0.6:
        to_vein_mm = torch.hypot(space.to_sheet_mm(24), height_mm - rng.uniform(0.5, 3))
        vein = torch.sigmoid((log_uniform(rng, 0.7, 2.6) * (0.3 * strength).exp() - to_vein_mm) / 0.35)
        layer = layer + vein * (rng.uniform(1.1, 2.4) - layer)
    shell = (1 - scene.inside) * (height_mm < margin_mm)
    scene.image = torch.lerp(scene.image, layer + 0.03 * torch.randn_like(layer), shell)
    scene.inside = scene.inside + shell


def vary_mr_contrast(scene: Scene, rng: np.random.Generator) -> None:
    """Give an MRI another coil and another contrast, and sometimes the ghosts of motion."""
    space, power = scene.space, np.exp(rng.normal(0, 0.3))
    image = scene.image.clamp(min=1e-3) * (rng.uniform(0, 0.13) * space.noise(45)).exp()
    if rng.random() < 0.15:
        image = image * (1 + rng.uniform(0, 0.9) * (1 - space.blurred(scene.inside, 8)))
    image = torch.where(image < 1, image**power, 1 + (image - 1) * log_uniform(rng, 0.8, 1.3))
    if rng.random() < 0.15:
        edges = (image - space.blurred(image, 2)).clamp(-0.8, 0.8) * scene.inside
        shift, axis = int(rng.integers(3, 30)), int(rng.integers(1, 3))
        image = image + (edges.roll(shift, axis) - edges.roll(-2 * shift, axis)) * rng.uniform(0.05, 0.25)
    scene.image = image


def acquire(scene: Scene, rng: np.random.Generator) -> None:
    """Give a scene another sharpness, noise and window, and its new slices."""
    space, image, inside, case = scene.space, scene.image, scene.inside, scene.case
    if rng.random() < 0.7:
        soft, share = space.blurred(torch.stack([image * inside, inside]), rng.uniform(0.6, 1.2))
        image = image + (image - soft / share.clamp(min=0.1)) * rng.uniform(-0.8, 1.8)
    if rng.random() < 0.5:
        grain = space.blurred(torch.randn_like(image), rng.uniform(0.2, 0.9))
        image = image + grain / grain.std() * case.deviation * log_uniform(rng, 0.04, 0.35)
    if scene.new_slices:
        signal, share, lesion = space.sliced(torch.stack([image * inside, inside, scene.lesion]), scene.new_slices, rng)
        # In thick slices, a lesion is contoured wherever it is seen.
        image, scene.lesion = signal / share.clamp(min=0.2), torch.maximum(scene.lesion, lesion * inside).clamp(max=1)
    image = case.mean + (image - case.mean) * log_uniform(rng, 0.75, 1.25) + case.deviation * rng.uniform(-0.2, 0.2)
    scene.image = image * inside
