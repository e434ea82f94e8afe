"""The consensus of several raters: their union, or STAPLE (Warfield, Zou and Wells, 2004) as in ITK's filter."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tumsam.boxes import Box
from tumsam.errors import TumSamError
from tumsam.metrics.masks import Mask, as_masks, joint_box

_MAX_RATERS = 62  # a voxel's votes are the bits of one integer
_MAX_ITERATIONS = 1_000_000
_CONVERGED = 1e-7
_SLOW_ITERATIONS = 500
# If one of two raters draws nothing, the other's voxels get exactly one half. Rounding must not decide their fate.
_THRESHOLD = 0.5 - 1e-9


@dataclass(frozen=True, eq=False)
class Consensus:
    """STAPLE's result, with each rater's sensitivity and specificity. Sensitivity is NaN if nobody drew anything."""

    sensitivity: NDArray[np.float64]
    specificity: NDArray[np.float64]
    _shape: tuple[int, ...] = field(repr=False)
    _box: Box = field(repr=False)
    _drawn: Mask = field(repr=False)  # within the box
    _pattern_of_drawn: NDArray[np.intp] = field(repr=False)
    _pattern_probability: NDArray[np.float64] = field(repr=False)  # the last is for voxels that nobody drew

    @cached_property
    def probability(self) -> NDArray[np.float64]:
        return self._paint(self._pattern_probability)

    @cached_property
    def mask(self) -> Mask:
        """Where the probability is at least one half."""
        return self._paint(self._pattern_probability >= _THRESHOLD)

    def _paint(self, by_pattern: NDArray[Any]) -> NDArray[Any]:
        voxels = np.full(self._shape, by_pattern[-1])
        voxels[self._box][self._drawn] = by_pattern[self._pattern_of_drawn]
        return voxels


def default_consensus(raters: int) -> str:
    """Name the method for so many raters. Two cannot outvote each other, and STAPLE keeps little but what both drew."""
    return "staple" if raters > 2 else "union"


def consensus_mask(masks: Iterable[ArrayLike], method: str | None = None, cropped_voxels: int = 0) -> Mask:
    """Combine raters' masks by "staple" or "union", by default as `default_consensus` says. One mask is its own."""
    raters = as_masks(masks)
    if len(raters) > 1 and (method or default_consensus(len(raters))) == "staple":
        return staple(raters, cropped_voxels).mask
    return reduce(np.logical_or, raters)


def staple(masks: Iterable[ArrayLike], cropped_voxels: int = 0) -> Consensus:
    """Estimate the true mask from several raters' masks. The prior, and so the result, depends on the field of view.

    `cropped_voxels` counts empty voxels of the field of view that the arrays leave out.
    Voxels with the same votes have the same probability, so the iteration runs on counts of vote patterns.
    """
    raters = as_masks(masks)
    if not 2 <= len(raters) <= _MAX_RATERS:
        raise TumSamError(f"STAPLE needs the masks of 2 to {_MAX_RATERS} raters, not {len(raters)}.")
    shape, size = raters[0].shape, raters[0].size + cropped_voxels
    box = joint_box(raters)
    codes = np.zeros(raters[0][box].shape, dtype=np.min_scalar_type(2 ** len(raters) - 1))
    for rater in reversed(raters):
        codes += codes
        codes |= rater[box]
    drawn = codes != 0
    codes = codes[drawn]
    # Neighbours mostly have the same votes, so only the start of each run needs sorting.
    starts = np.flatnonzero(np.diff(codes, prepend=codes.dtype.type(0)) != 0)
    patterns, pattern_of_run = np.unique(codes[starts], return_inverse=True)
    lengths = np.diff(starts, append=codes.size)
    counts = np.append(np.bincount(pattern_of_run, lengths), size - codes.size).astype(np.intp)
    votes = (np.append(patterns.astype(np.int64), 0)[:, None] >> np.arange(len(raters)) & 1).astype(bool)
    probability, sensitivity, specificity = _maximise_likelihood(votes, counts)
    return Consensus(sensitivity, specificity, shape, box, drawn, np.repeat(pattern_of_run, lengths), probability)


def _maximise_likelihood(votes: Mask, counts: NDArray[np.intp]) -> tuple[NDArray[np.float64], ...]:
    probability = votes.mean(axis=1)
    prior = counts @ probability / counts.sum()
    if prior in (0, 1):
        unknown, perfect = np.full(votes.shape[1], np.nan), np.ones(votes.shape[1])
        return (probability, perfect, unknown) if prior else (probability, unknown, perfect)
    earlier = np.full((2, votes.shape[1]), np.inf)
    for iteration in range(_MAX_ITERATIONS):
        if iteration == _SLOW_ITERATIONS:
            probability = _skip_ahead(probability, votes, counts)
        inside, outside = counts * probability, counts * (1 - probability)
        rates = np.minimum([inside @ votes / inside.sum(), outside @ ~votes / outside.sum()], 1)
        sensitivity, specificity = rates
        if_inside = prior * np.where(votes, sensitivity, 1 - sensitivity).prod(axis=1)
        either = if_inside + (1 - prior) * np.where(votes, 1 - specificity, specificity).prod(axis=1)
        probability = np.divide(if_inside, either, out=np.zeros_like(either), where=either > 0)
        if np.abs(rates - earlier).max() <= _CONVERGED:
            return probability, sensitivity, specificity
        earlier = rates
    raise TumSamError("STAPLE did not converge. Check that the masks show the same structure, or use their union.")


def _skip_ahead(probability: NDArray[np.float64], votes: Mask, counts: NDArray[np.intp]) -> NDArray[np.float64]:
    """If no two raters share a voxel, the iteration creeps for up to a million steps towards a known end.

    There the largest mask alone holds all the voxels that the prior expects.
    """
    drawn = counts @ votes
    if votes.sum(axis=1).max() > 1 or np.count_nonzero(drawn == drawn.max()) > 1:
        return probability
    return votes[:, drawn.argmax()] * drawn.mean() / drawn.max()
