"""Overlap of two masks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from tumsam.metrics.masks import as_masks


def dice(a: ArrayLike, b: ArrayLike) -> float:
    """The Dice coefficient: 0 if one mask is empty, NaN if both are."""
    shared, total = _counts(a, b)
    return 2 * shared / total if total else math.nan


def iou(a: ArrayLike, b: ArrayLike) -> float:
    """Intersection over union: 0 if one mask is empty, NaN if both are."""
    shared, total = _counts(a, b)
    return shared / (total - shared) if total else math.nan


def _counts(a: ArrayLike, b: ArrayLike) -> tuple[int, int]:
    first, second = as_masks([a, b])
    return int(np.count_nonzero(first & second)), int(np.count_nonzero(first) + np.count_nonzero(second))
