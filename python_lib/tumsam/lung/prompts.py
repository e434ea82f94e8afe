"""The boxes and clicks that stand in for a physician, derived from the reference."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tumsam.imaging import label_boxes, label_lesions, longest_diameter_mm
from tumsam.imaging.hounsfield import CT_SPACING_MM

LEAST_DIAMETER_MM = 5


@dataclass(frozen=True)
class DerivedPrompt:
    """Voxel indices on the benchmark's grid, as `tumsam prompt` takes them."""

    box: tuple[int, ...]  # i0, j0, k0, i1, j1, k1; both corners are inside it
    click: tuple[int, ...]  # i, j, k


def derive_prompts(tumour: np.ndarray) -> list[DerivedPrompt]:
    """For each part, the largest first: its tight box and its deepest voxel. Specks beside the largest get none."""
    labels, _ = label_lesions(tumour)
    parts = [(box, labels[box] == label) for label, box in label_boxes(labels).items()]
    prompts: list[DerivedPrompt] = []
    for box, part in sorted(parts, key=lambda each: -np.count_nonzero(each[1])):
        if not prompts or longest_diameter_mm(part, CT_SPACING_MM) >= LEAST_DIAMETER_MM:
            first = np.array([side.start for side in box])
            corners = (*first[::-1].tolist(), *(first + part.shape - 1)[::-1].tolist())
            prompts.append(DerivedPrompt(corners, tuple((first + _deepest(part))[::-1].tolist())))
    return prompts


def _deepest(part: np.ndarray) -> np.ndarray:
    """Unlike the centre, it is inside a crescent too. Of equally deep voxels, the one nearest the centre."""
    depth_mm = ndimage.distance_transform_edt(np.pad(part, 1), CT_SPACING_MM)
    deepest = np.argwhere(depth_mm > depth_mm.max() - 1e-6) - 1
    return deepest[np.linalg.norm((deepest - ndimage.center_of_mass(part)) * CT_SPACING_MM, axis=1).argmin()]
