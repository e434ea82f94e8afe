"""A mask that is kept as the voxels in its bounding box, so that work on it takes no longer in a large scan."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tumsam.imaging.lesions import bounding_box, label_boxes, label_lesions

Box: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class BoxedMask:
    """Booleans that fill `box` of a grid. An empty mask has an empty box."""

    box: Box
    voxels: np.ndarray

    @staticmethod
    def around(mask: np.ndarray, box: Sequence[slice] | None = None) -> "BoxedMask":
        """Crop a mask that fills a whole grid, or `box` of it."""
        inner = bounding_box(mask)
        return BoxedMask(nested(inner, box) if box and mask[inner].size else inner, mask[inner] != 0)

    @staticmethod
    def union(masks: Iterable["BoxedMask"]) -> "BoxedMask":
        if not (filled := [each for each in masks if each.voxels.size]):
            return BoxedMask.around(np.zeros((0, 0, 0), bool))
        axes = zip(*(each.box for each in filled), strict=True)
        box = tuple(slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in axes)
        voxels = np.zeros([side.stop - side.start for side in box], bool)
        for each in filled:
            voxels[_relative(each.box, box)] |= each.voxels
        return BoxedMask(box, voxels)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.voxels))

    @property
    def checksum(self) -> str:
        """Of its shape alone, which moving it does not change."""
        return f"{zlib.crc32(np.packbits(self.voxels).data, zlib.crc32(str(self.voxels.shape).encode())):08x}"

    def within(self, box: Sequence[slice]) -> np.ndarray:
        """Give its voxels in another box of the same grid."""
        voxels = np.zeros([side.stop - side.start for side in box], bool)
        if shared := _shared(self.box, box):
            voxels[_relative(shared, box)] = self.voxels[_relative(shared, self.box)]
        return voxels

    def whole(self, shape: Sequence[int]) -> np.ndarray:
        return self.within([slice(0, length) for length in shape])

    def share_in(self, other: "BoxedMask") -> float:
        """Tell how much of it lies in another mask, from 0 to 1."""
        if not (shared := _shared(self.box, other.box)):
            return 0.0
        return np.count_nonzero(self.within(shared) & other.within(shared)) / max(self.count, 1)

    def pieces(self) -> list["BoxedMask"]:
        """Split it into its connected parts."""
        return list(labels_in(label_lesions(self.voxels)[0], self.box).values())


def labels_in(labels: np.ndarray, box: Sequence[slice] | None = None) -> dict[int, BoxedMask]:
    """Give the mask of each label in an array that fills a whole grid, or `box` of it."""
    boxes = label_boxes(labels).items()
    return {label: BoxedMask(nested(own, box) if box else own, labels[own] == label) for label, own in boxes}


def nested(inner: Sequence[slice], outer: Sequence[slice]) -> Box:
    """Give a box within a box as a box of the whole grid."""
    return tuple(slice(b.start + a.start, b.start + a.stop) for a, b in zip(inner, outer, strict=True))


def _relative(inner: Sequence[slice], outer: Sequence[slice]) -> Box:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def _shared(one: Sequence[slice], other: Sequence[slice]) -> Box:
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
    return box if all(side.start < side.stop for side in box) else ()
