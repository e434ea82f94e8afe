"""A mask that is kept as the voxels in its bounding box, so that work on it takes no longer in a large scan."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tumsam.boxes import Box, bounding_box, enclosing, nested, relative, whole_box
from tumsam.imaging.lesions import label_boxes, label_lesions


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
        box = enclosing(each.box for each in filled)
        voxels = np.zeros([side.stop - side.start for side in box], bool)
        for each in filled:
            voxels[relative(each.box, box)] |= each.voxels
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
            voxels[relative(shared, box)] = self.voxels[relative(shared, self.box)]
        return voxels

    def whole(self, shape: Sequence[int]) -> np.ndarray:
        return self.within(whole_box(shape))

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


def _shared(one: Sequence[slice], other: Sequence[slice]) -> Box:
    box = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
    return box if all(side.start < side.stop for side in box) else ()
