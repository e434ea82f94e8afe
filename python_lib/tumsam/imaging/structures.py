"""Segments with their voxels. Unlike the labels of one image, they may overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from tumsam.boxes import Box
from tumsam.imaging.boxed import BoxedMask, labels_in
from tumsam.imaging.lesions import LesionShape, measure_lesions
from tumsam.imaging.segments import Segment
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.tags import CHECKSUM_TAG


@dataclass(frozen=True, eq=False, init=False)
class Structure(BoxedMask):
    """A segment and its voxels on a 3-D grid."""

    segment: Segment

    def __init__(self, segment: Segment, box: Box, voxels: np.ndarray) -> None:
        vars(self).update(segment=segment, box=box, voxels=voxels)

    @classmethod
    def of(cls, segment: Segment, mask: np.ndarray | BoxedMask) -> "Structure":
        boxed = mask if isinstance(mask, BoxedMask) else BoxedMask.around(mask)
        return cls(segment, boxed.box, boxed.voxels)

    def described(self, **changes: Any) -> "Structure":
        """Give the same voxels with some of the segment's fields changed."""
        return Structure.of(replace(self.segment, **changes), self)

    def measured(self, grid: Grid) -> LesionShape | None:
        """Measure it on the grid that it lies on, unless it is empty."""
        if not self.count:
            return None
        (shape,) = measure_lesions(grid.part(self.box).image(self.voxels.astype(np.uint8)))
        centre = tuple(index + side.start for index, side in zip(shape.centre_index, self.box[::-1], strict=True))
        return replace(shape, centre_index=centre)

    def stamped(self) -> Segment:
        """Give the segment to store, with the checksum by which a later edit of these voxels is noticed."""
        checksum = BoxedMask.around(self.voxels).checksum
        return replace(self.segment, tags={**self.segment.tags, CHECKSUM_TAG: checksum})


def structures_of(label_image: sitk.Image, segments: Sequence[Segment]) -> list[Structure]:
    """Split a label image into structures. Each of its labels must have a segment."""
    masks = labels_in(sitk.GetArrayViewFromImage(label_image).reshape(Grid.of(label_image).shape))
    values = {segment.label for segment in segments}
    if len(values) < len(segments) or min(values, default=1) < 1 or not values.issuperset(masks):
        raise ValueError("each label in the image needs exactly one segment, with a label value of 1 or more")
    return [Structure.of(segment, masks.get(segment.label, BoxedMask.union([]))) for segment in segments]


def in_layers(structures: Sequence[Structure], shape: Sequence[int]) -> tuple[list[np.ndarray], list[int]]:
    """Paint structures into as many label arrays as their overlaps need. Give those, and each structure's array."""
    kind = np.min_scalar_type(max((each.segment.label for each in structures), default=1))
    layers, homes = [np.zeros(shape, kind)], []
    for each in structures:
        free = (number for number, layer in enumerate(layers) if not layer[each.box][each.voxels].any())
        homes.append(next(free, len(layers)))
        if homes[-1] == len(layers):
            layers.append(np.zeros(shape, kind))
        layers[homes[-1]][each.box][each.voxels] = each.segment.label
    return layers, homes


def with_distinct_labels(structures: Sequence[Structure]) -> list[Structure]:
    """Number structures from 1 if their labels do not tell them apart, as those of several layers or files do not."""
    values = {each.segment.label for each in structures}
    if len(values) == len(structures) and min(values, default=1) >= 1:
        return list(structures)
    return [each.described(label=number) for number, each in enumerate(structures, 1)]
