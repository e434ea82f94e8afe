"""A mask as a list of voxels, split into lesions. Lesions are small beside a scan, so this is far less than an array.

What one comparison works out of a mask is kept for the next, so that many raters can be compared pair by pair.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tumsam.boxes import Box
from tumsam.metrics.masks import Mask

Indices: TypeAlias = NDArray[np.intp]


class Lesions:
    """The 26-connected components of a mask (8-connected in 2-D), numbered from 0 in the order of their first voxels.

    A voxel is its flat index in an array that is one longer on each axis, so that no row's end touches the next row.
    """

    def __init__(self, voxels: Indices, shape: Sequence[int]) -> None:
        self.voxels, self.shape = voxels, tuple(shape)
        self._padded = tuple(length + 1 for length in shape)
        self._strides = np.cumprod((1, *self._padded[:0:-1]))[::-1]

    @classmethod
    def of(cls, mask: Mask) -> "Lesions":
        return cls.at(np.unravel_index(np.flatnonzero(mask), mask.shape), mask.shape)

    @classmethod
    def at(cls, places: Sequence[Indices], shape: Sequence[int]) -> "Lesions":
        """Take a mask's voxels as their indices along each axis, in the order of its array."""
        return cls(np.asarray(np.ravel_multi_index(tuple(places), np.add(shape, 1))), shape)

    @cached_property
    def numbers(self) -> Indices:
        """Each voxel's lesion. Runs of voxels along a row are joined to those that they touch in later rows."""
        from scipy.sparse import coo_array, csgraph

        firsts = np.flatnonzero(np.diff(self.voxels, prepend=-2) > 1)
        if not firsts.size:
            return firsts
        lengths = np.diff(firsts, append=self.voxels.size)
        starts = self.voxels[firsts]
        ends = starts + lengths - 1
        steps = np.array(list(product((-1, 0, 1), repeat=len(self.shape) - 1))) @ self._strides[:-1]
        steps = steps[steps > 0, None]
        first_touched = np.searchsorted(ends, starts + steps - 1).ravel()
        counts = np.searchsorted(starts, ends + steps + 1, side="right").ravel() - first_touched
        runs = np.repeat(np.tile(np.arange(starts.size), steps.size), counts)
        touched = np.repeat(first_touched - np.cumsum(counts) + counts, counts) + np.arange(runs.size)
        links = coo_array((np.ones(runs.size), (runs, touched)), shape=(starts.size, starts.size))
        return np.repeat(csgraph.connected_components(links, directed=False)[1].astype(np.intp), lengths)

    @cached_property
    def sizes(self) -> Indices:
        return np.bincount(self.numbers)

    @cached_property
    def members(self) -> list[Indices]:
        """Each lesion's voxels."""
        return [self.voxels[places] for places in grouped(self.numbers, self.sizes.size)]

    @cached_property
    def centres(self) -> NDArray[np.float64]:
        """Each lesion's centre of mass, as array indices."""
        return np.column_stack([np.bincount(self.numbers, along) / self.sizes for along in self.indices(self.voxels).T])

    def indices(self, voxels: Indices) -> Indices:
        """Give a row of array indices for each voxel."""
        return np.transpose(np.unravel_index(voxels, self._padded))

    def places_of(self, voxels: Indices) -> Indices:
        """Give each voxel's place among this mask's, or -1 if it is outside."""
        if not self.voxels.size:
            return np.full(voxels.size, -1)
        places = np.minimum(np.searchsorted(self.voxels, voxels), self.voxels.size - 1)
        return np.where(self.voxels[places] == voxels, places, -1)

    def is_boundary(self, axes: Sequence[int]) -> Mask:
        """Tell for each voxel whether it has a neighbour outside the mask along one of the axes."""
        inner = np.ones(self.voxels.size, bool)
        for axis in axes:
            inner &= self._is_inner[axis]
        return ~inner

    @cached_property
    def _is_inner(self) -> Mask:
        inner = np.zeros((len(self.shape), self.voxels.size), bool)
        for along, stride in zip(inner, self._strides, strict=True):
            following = self.places_of(self.voxels + stride)
            along[following[following >= 0]] = True
            along &= following >= 0
        return inner

    def crops(self, *parts: Indices) -> tuple[Box, list[Mask]]:
        """Draw sets of voxels, not all empty, as arrays in the smallest box that holds them all."""
        indices = [self.indices(voxels) for voxels in parts]
        filled = [each for each in indices if each.size]
        start = np.min([each.min(axis=0) for each in filled], axis=0)
        stop = np.max([each.max(axis=0) for each in filled], axis=0) + 1
        masks = [np.zeros(stop - start, bool) for _ in parts]
        for mask, each in zip(masks, indices, strict=True):
            mask[tuple((each - start).T)] = True
        return tuple(map(slice, start.tolist(), stop.tolist())), masks

    def array(self, voxels: Indices | None = None) -> Mask:
        """Draw the mask, or some voxels, as an array of the full shape."""
        mask = np.zeros(self.shape, bool)
        mask[tuple(self.indices(self.voxels if voxels is None else voxels).T)] = True
        return mask


def grouped(numbers: Indices, count: int) -> list[Indices]:
    """List the places that hold each number below `count`, in rising order."""
    order = np.argsort(numbers, kind="stable")
    ends = np.cumsum(np.bincount(numbers, minlength=count)).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
