"""Lesions as connected components, and their size and position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # loads its parts on first use, which saves a quick command half its time
import SimpleITK as sitk

from tumsam.boxes import bounding_box, nested
from tumsam.imaging.space.geometry import Grid, axial_axis

# Below this, comparing all pairs is quicker than finding the hull.
_POINTS_WORTH_A_HULL = 300


@dataclass(frozen=True)
class LesionShape:
    label: int
    voxels: int
    volume_ml: float
    diameter_mm: float
    axial_diameter_mm: float
    centre_lps_mm: tuple[float, ...]
    centre_index: tuple[float, ...]
    """The centre of mass as a continuous (i, j, k) index."""


def label_lesions(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the 26-connected (in 2-D, 8-connected) parts of `mask` from 1, as int32."""
    labels = np.zeros(mask.shape, np.int32)
    box = bounding_box(mask)
    if not labels[box].size:
        return labels, 0
    labels[box], count = scipy.ndimage.label(mask[box], np.ones((3,) * mask.ndim))
    return labels, int(count)


def label_boxes(labels: np.ndarray) -> dict[int, tuple[slice, ...]]:
    """Give the bounding box of each label that occurs, in ascending order."""
    whole = bounding_box(labels)
    if not labels[whole].size:
        return {}
    boxes = enumerate(scipy.ndimage.find_objects(labels[whole]), 1)
    return {label: nested(box, whole) for label, box in boxes if box}


def longest_diameter_mm(mask: np.ndarray, spacing: Sequence[float]) -> float:
    """Measure the largest distance between two voxel centres, plus the finest spacing.

    So one voxel is not 0 mm long, a row of five 1 mm voxels measures 5 mm, and a speck on one thick slice is not
    credited with that slice's thickness. An empty mask measures 0. `spacing` is in array order.
    """
    mask = mask[bounding_box(mask)] != 0
    return _span_mm(mask, np.asarray(spacing)) + float(min(spacing)) if mask.size else 0.0


def measure_lesions(label_image: sitk.Image) -> list[LesionShape]:
    """Measure each label of a 2-D or 3-D image. A 2-D image counts as one axial slice, 1 mm thick."""
    grid, rank = Grid.of(label_image), label_image.GetDimension()
    labels = sitk.GetArrayViewFromImage(label_image).reshape(grid.shape)
    spacing = np.array((*label_image.GetSpacing(), 1.0)[2::-1])
    finest_mm = min(label_image.GetSpacing())
    axis = axial_axis(label_image)
    shapes = []
    for label, box in label_boxes(labels).items():
        mask = labels[box] == label
        voxels = int(np.count_nonzero(mask))
        centre = np.add(scipy.ndimage.center_of_mass(mask), [side.start for side in box])
        axial_mm = max(_span_mm(plane, np.delete(spacing, axis)) for plane in np.moveaxis(mask, axis, 0))
        shapes.append(
            LesionShape(
                label=label,
                voxels=voxels,
                volume_ml=voxels * float(spacing.prod()) / 1000,
                diameter_mm=_span_mm(mask, spacing) + finest_mm,
                axial_diameter_mm=axial_mm + finest_mm,
                centre_lps_mm=tuple(grid.to_mm(centre)[:rank].tolist()),
                centre_index=tuple(centre[::-1][:rank].tolist()),
            )
        )
    return shapes


def _span_mm(mask: np.ndarray, spacing: np.ndarray) -> float:
    # Only the two ends of a row can be corners of the hull.
    rows = np.nonzero(mask.any(axis=-1))
    filled = mask[rows]
    ends = (filled.argmax(axis=-1), mask.shape[-1] - 1 - filled[:, ::-1].argmax(axis=-1))
    points = np.concatenate([np.column_stack([*rows, end]) for end in ends]) * spacing
    if len(points) > _POINTS_WORTH_A_HULL:
        points = points[scipy.spatial.ConvexHull(points, qhull_options="QJ").vertices]  # QJ copes with flat lesions
    return float(scipy.spatial.distance.pdist(points).max(initial=0))
