"""Boxes of an array, as one slice for each axis. A box may reach beyond its array until it is `clipped`."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

Box: TypeAlias = tuple[slice, ...]


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def bounding_box(mask: np.ndarray, margin: ArrayLike = 0) -> Box:
    """Give the box round all non-zero voxels, widened by `margin` within the array. An empty mask has an empty box."""
    box, rest = [], np.asarray(mask)
    # Reducing the leading axis first reads the volume in memory order, and leaves little for the other axes.
    for _ in range(rest.ndim):
        # The maximum of unsigned numbers is quicker than `any`.
        rest = rest if rest.dtype.kind == "u" else rest.astype(bool, copy=False).view(np.uint8)
        filled = np.flatnonzero(rest.max(tuple(range(1, rest.ndim)), initial=0))
        if not filled.size:
            return (slice(0, 0),) * np.ndim(mask)
        box.append(slice(int(filled[0]), int(filled[-1]) + 1))
        rest = np.asarray(rest[box[-1]].max(axis=0))
    return widen(box, margin, np.shape(mask))


def enclosing(boxes: Iterable[Sequence[slice]]) -> Box:
    axes = zip(*boxes, strict=True)
    return tuple(slice(min(side.start for side in sides), max(side.stop for side in sides)) for sides in axes)


def widen(box: Sequence[slice], margin: ArrayLike, shape: Sequence[int] | None = None) -> Box:
    """Add a margin in voxels, one for all axes or one for each, but not beyond an array of `shape`."""
    margins = np.broadcast_to(margin, len(box)).astype(int).tolist()
    wider = tuple(slice(side.start - extra, side.stop + extra) for side, extra in zip(box, margins, strict=True))
    return wider if shape is None else clipped(wider, shape)


def clipped(box: Sequence[slice], shape: Sequence[int]) -> Box:
    return tuple(slice(max(side.start, 0), min(max(side.stop, 0), n)) for side, n in zip(box, shape, strict=True))


def nested(inner: Sequence[slice], outer: Sequence[slice]) -> Box:
    """Give a box that was found in the part `outer` of an array as a box of the whole array."""
    return tuple(slice(b.start + a.start, b.start + a.stop) for a, b in zip(inner, outer, strict=True))


def relative(inner: Sequence[slice], outer: Sequence[slice]) -> Box:
    """Give a box of a whole array as a box of its part `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
