"""Add small lesions to a training scan, which real data lacks, and harmless changes that resemble them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch.nn import functional

from tumsam.imaging import label_lesions
from tumsam.networks.arrays import Region, widen
from tumsam.phantom.lesion import Look, draw_lesion, draw_vessel, random_look
from tumsam.segmentation.brain import WORKING_SPACING_MM
from tumsam.training.data.cases import TrainingCase
from tumsam.training.generated.acquisition import acquired_slices, thick_slices
from tumsam.training.job import TrainingJob

_MAX_DONORS = 100
_HALO_VOXELS = (6, 9, 9)
_DURAL_SHARE = 0.15
_ANYWHERE_SHARE = 0.04  # also on a vessel or in a ventricle, so that no place rules a lesion out
_ML_PER_LESION = 30


@dataclass(frozen=True)
class Donor:
    """A real tumour, to be shrunk and moved with the tissue round it, which fades out."""

    layers: torch.Tensor  # of the tumour, and then of that tissue: z-scores times cover, and cover
    diameter_mm: float


class LesionGenerator:
    """Adds lesions to z-scores on the working grid. Give it training patients only: it reuses their tumours."""

    def __init__(self, cases: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        self._donors: list[Donor] = []
        for image, mask in cases:
            labels, _ = label_lesions(mask)
            for label, box in enumerate(ndimage.find_objects(labels), 1):
                box = widen(box, _HALO_VOXELS, labels.shape)
                tumour = labels[box] == label
                diameter_mm = float(np.cbrt(tumour.sum() * np.prod(WORKING_SPACING_MM) * 6 / np.pi))
                if diameter_mm > 10 and np.percentile(image[box][tumour], 85) > 0.5:
                    nearness = ndimage.gaussian_filter(tumour.astype(np.float32), np.divide(_HALO_VOXELS, 2.5))
                    halo = np.minimum(2.5 * nearness, 1) * (labels[box] == 0) * (image[box] != 0)
                    layers = np.stack([image[box] * tumour, tumour, image[box] * halo, halo])
                    self._donors.append(Donor(torch.from_numpy(layers.astype(np.float32)), diameter_mm))
            if len(self._donors) >= _MAX_DONORS:
                break

    def populate(
        self,
        image: np.ndarray,
        inside: np.ndarray,
        lesions: np.ndarray,
        rng: np.random.Generator,
        count: int | None = None,
    ) -> None:
        """Add lesions to `image` and to its mask `lesions`, and sometimes a vessel and decoys, which are not lesions.

        Without a `count`, their number goes by the volume of brain.
        """
        if count is None:
            brain_ml = np.count_nonzero(inside) * np.prod(WORKING_SPACING_MM) / 1000
            count = 0 if rng.random() < 0.1 else rng.poisson(min(brain_ml / _ML_PER_LESION, 8))
        slices, before = acquired_slices(image, inside), image.copy()
        if rng.random() < 0.2:
            draw_vessel(image, inside & ~lesions, WORKING_SPACING_MM, rng)
        for _ in range(rng.poisson(count / 5)):
            _add_decoy(image, inside, lesions, rng)
        for _ in range(count):
            diameter_mm = random_diameter_mm(rng)
            tissue = np.zeros_like(image) if rng.random() < _ANYWHERE_SHARE else image
            centre = free_site(tissue, inside, lesions, diameter_mm, rng, dural=rng.random() < _DURAL_SHARE)
            if centre is not None:
                lesions |= self.add(image, inside, centre, diameter_mm, rng)
        if slices:  # what is added must be no sharper than the scan, or its sharpness would give it away
            image[...] = before + thick_slices(image - before, inside, *slices, start=rng.random())

    def add(
        self, image: np.ndarray, inside: np.ndarray, centre: np.ndarray, diameter_mm: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Add one lesion, drawn or transplanted, and return its mask."""
        donors = [donor for donor in self._donors if donor.diameter_mm > diameter_mm]
        if donors and diameter_mm > 4.4 and rng.random() < 0.65:
            return _transplant(image, inside, centre, donors[rng.integers(len(donors))], diameter_mm, rng)
        look = random_look(rng, diameter_mm)
        if diameter_mm > 5.5 and rng.random() < 0.2:
            faint = _least_contrast(image[_round(centre, 8, image.shape)]) * rng.uniform(1, 1.7)
            look = replace(look, contrast=faint * (1.5 if look.rim_mm else 1))
        elif diameter_mm > 7 and rng.random() < 0.25:
            look = replace(look, unenhanced_share=rng.uniform(0.2, 0.55))
        return draw_lesion(image, inside, WORKING_SPACING_MM, centre + rng.uniform(-0.5, 0.5, 3), look, rng)


def generator_for(job: TrainingJob, cases: Sequence[TrainingCase]) -> LesionGenerator | None:
    """Make a generator from these cases' tumours, if the job asks for generated lesions."""
    return LesionGenerator((case.z_scores, case.labels > 0) for case in cases) if job.generated_lesions else None


def random_diameter_mm(rng: np.random.Generator) -> float:
    """Draw a lesion's diameter. The median is about 8 mm, or 0.3 mL, like that of treated metastases."""
    return float(rng.uniform(16, 48) if rng.random() < 0.08 else np.exp(rng.uniform(np.log(4.2), np.log(15))))


def free_site(
    image: np.ndarray,
    inside: np.ndarray,
    lesions: np.ndarray,
    diameter_mm: float,
    rng: np.random.Generator,
    dural: bool = False,
) -> np.ndarray | None:
    """Choose a voxel in brain tissue, not in a ventricle or a sinus, with room for a lesion of this size.

    At a dural site, the lesion will lie broadly against the brain's surface.
    """
    reach = np.ceil((0.65 * diameter_mm + 2) / np.asarray(WORKING_SPACING_MM)).astype(int)
    for centre in rng.integers(2, np.subtract(image.shape, 2), (60 if dural else 20, 3)):
        near = tuple(slice(at - 2, at + 3) for at in centre)
        around = tuple(slice(max(0, at - far), at + far + 1) for at, far in zip(centre, reach, strict=True))
        if inside[near].mean() < 0.8 or not -0.9 < image[near].mean() < 1.0 or lesions[around].any():
            continue
        core = widen(tuple(slice(at, at + 1) for at in centre), np.ceil(reach / 3).astype(int), image.shape)
        if not dural or not inside[core].all():
            return centre
    return None


def _round(centre: np.ndarray, reach_mm: float, shape: tuple[int, ...]) -> Region:
    reach = np.ceil(reach_mm / np.asarray(WORKING_SPACING_MM)).astype(int)
    return widen(tuple(slice(at, at + 1) for at in centre), reach, shape)


def _least_contrast(tissue: np.ndarray) -> float:
    """Give the faintest enhancement that still stands out from this tissue, as a z-score."""
    middle, bright = np.percentile(tissue, (50, 90))
    return float(np.clip(2 * (bright - middle), 0.55, 1.1))


def _add_decoy(image: np.ndarray, inside: np.ndarray, lesions: np.ndarray, rng: np.random.Generator) -> None:
    """Leave the marks of adding a lesion without a lesion: pasted healthy tissue, or a dark patch without a rim."""
    diameter_mm = random_diameter_mm(rng)
    centre, source = (free_site(image, inside, lesions, size, rng) for size in (diameter_mm, 2 * diameter_mm))
    if centre is None or source is None:
        return
    if rng.random() < 0.4:
        look = Look(min(diameter_mm, 16), contrast=-rng.uniform(0.1, 2), oedema_mm=rng.choice((0, rng.uniform(2, 9))))
        draw_lesion(image, inside & ~lesions, WORKING_SPACING_MM, centre, look, rng)
        return
    tissue = image[_round(source, diameter_mm, image.shape)].clip(max=1)  # without its vessels, which are bright
    ball = (
        sum(np.square(np.ogrid[tuple(slice(-1, 1, 1j * side) for side in tissue.shape)][axis]) for axis in range(3)) < 1
    )
    layers = np.stack([tissue * ball, ball, np.zeros_like(ball), np.zeros_like(ball)], dtype=np.float32)
    box, (signal, cover, _, _) = _shrunk(
        Donor(torch.from_numpy(layers), 2 * diameter_mm), diameter_mm, centre, inside, rng
    )
    if (core := cover > 0.45).any():
        shift = np.median(image[box][core]) - np.median(signal[core] / cover[core])
        _paste(image[box], signal + cover * shift, cover, rng)


def _transplant(
    image: np.ndarray,
    inside: np.ndarray,
    centre: np.ndarray,
    donor: Donor,
    diameter_mm: float,
    rng: np.random.Generator,
) -> np.ndarray:
    box, (tumour, cover, tissue, halo) = _shrunk(donor, diameter_mm, centre, inside, rng)
    mask, core, host = np.zeros(image.shape, bool), cover > 0.45, image[box]
    tumour = tumour * rng.uniform(0.7, 1.3)
    # Shrinking averages a thin rim with its dark core; what is left must still be visible.
    if core.any() and np.percentile(tumour[core] / cover[core], 90) > np.median(host) + 0.6 * _least_contrast(host):
        kept = rng.choice((0, rng.random(), 1))
        _paste(host, tumour + kept * tissue, cover + kept * halo, rng)
        mask[box] = core
    return mask


def _shrunk(
    donor: Donor, diameter_mm: float, centre: np.ndarray, inside: np.ndarray, rng: np.random.Generator
) -> tuple[Region, np.ndarray]:
    """Give the region round `centre`, and in it the donor's layers at the new size, turned at random."""
    scale, spacing_mm = diameter_mm / donor.diameter_mm, np.array(WORKING_SPACING_MM)
    sides = np.array(donor.layers.shape[1:])
    # Averaged to a little finer than the new voxels, since interpolation then blurs it once more.
    layers = functional.adaptive_avg_pool3d(donor.layers, np.ceil(sides * min(1.6 * scale, 1)).astype(int).tolist())
    turn = Rotation.from_quat(rng.normal(size=4)).as_matrix() * rng.choice((-1, 1))
    to_voxels = turn * sides * spacing_mm * scale * rng.uniform(0.8, 1.2, 3) / spacing_mm[:, None]
    shape = np.ceil(np.linalg.norm(to_voxels, axis=1)).astype(int) + 2
    back = torch.tensor(np.linalg.solve(to_voxels, np.diag(shape)), dtype=torch.float32).flip(0, 1)
    grid = functional.affine_grid(functional.pad(back, (0, 1))[None], [1, 1, *shape.tolist()], align_corners=False)
    layers = functional.grid_sample(layers[None], grid, align_corners=False)[0]
    start = centre - shape // 2
    low, high = np.maximum(start, 0), np.minimum(start + shape, inside.shape)
    box, part = tuple(map(slice, low, high)), tuple(map(slice, low - start, high - start))
    return box, layers.numpy()[:, *part] * inside[box]


def _paste(host: np.ndarray, signal: np.ndarray, cover: np.ndarray, rng: np.random.Generator) -> None:
    """Blend `signal`, which is already weighted by its cover, into the host, whose own grain goes on through it."""
    grain = (host - ndimage.gaussian_filter(host, 0.7)).clip(-0.4, 0.4) * rng.uniform(0, 1.3)
    host += signal + cover * (grain - host)
