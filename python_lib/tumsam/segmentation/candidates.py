"""From a map of probabilities to separate lesions with filled cores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from tumsam.boxes import enclosing, widen
from tumsam.errors import TumSamError
from tumsam.imaging import Segment, label_boxes, label_lesions
from tumsam.metrics import dice
from tumsam.networks.arrays import Patch, without_holes

MAX_CANDIDATES = 500
_TOUCHING = np.ones((3, 3, 3), bool)
_IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
_CRUMB_MM3 = 14  # a ball of 3 mm
_CONFIDENT = 4.0  # the log odds at the peak of a finding whose edge is right at a half
_FRINGE_VOXELS = 2  # probabilities below a half are kept this far out, for resampling and blending


class TooManyFindingsError(TumSamError):
    """A detector or a mask marks more separate places than any patient has lesions."""

    code = "too_many_findings"


@dataclass(frozen=True)
class Candidate:
    probability: Patch
    confidence: float | None  # the detector's mean probability in it; None for the user's own contour
    contoured_by: str
    score: float | None = None  # how likely it is to be a lesion, from 0 to 1, if its detector lists hesitant findings
    doubt: str = ""  # why it is set aside
    drawn: Patch | None = None  # the user's own contour, as it was given
    redrawn: bool = False  # whether the refiner has changed it
    given: Segment | None = None  # the user's named structure that it is, or is a piece of


class Change(NamedTuple):
    """How a contour differs from the one that the user gave."""

    volume: float  # as a share of the given volume
    dice: float

    @classmethod
    def between(cls, given: Patch, new: Patch) -> "Change":
        region = enclosing([given.region, new.region])
        before, after = (each.within(region).values > 0.5 for each in (given, new))
        return cls(float(after.sum() / before.sum() - 1), dice(before, after))


def find_candidates(probability: np.ndarray, source: str, least_peak: float = 0.5) -> list[Candidate]:
    """List the findings whose probability reaches `least_peak` somewhere.

    A finding's edge is at a probability of a half. With a lower `least_peak`, a hesitant finding's edge is lower too.
    """
    scaled = _with_hesitant_raised(probability, least_peak) if least_peak < 0.5 else probability
    labels, _ = label_lesions(scaled > 0.5)
    strong = np.unique(labels[(probability >= least_peak) & (labels > 0)]).tolist()
    if len(strong) > MAX_CANDIDATES:
        raise TooManyFindingsError(
            f"There are {len(strong)} separate findings, over the limit of {MAX_CANDIDATES}. "
            "Check that the scan is of the kind that the model takes, and that the detector or mask is one of lesions."
        )
    boxes, candidates = label_boxes(labels), []
    for label in strong:
        region = widen(boxes[label], (_FRINGE_VOXELS,) * 3, labels.shape)
        own, others = labels[region] == label, (labels[region] != label) & (labels[region] > 0)
        near = ndimage.maximum_filter(own, 2 * _FRINGE_VOXELS + 1) & ~others
        patch = Patch((scaled[region] * near).astype(np.float32), region, labels.shape)
        if source == "detector":
            score = float(probability[region][own].max()) if least_peak < 0.5 else None
            candidates.append(Candidate(patch, float(probability[region][own].mean()), source, score))
        else:
            candidates.append(Candidate(patch, None, source, drawn=patch))
    return candidates


def _with_hesitant_raised(probability: np.ndarray, least_peak: float) -> np.ndarray:
    """Raise the log odds of each hesitant finding to a confident one's, or only its very middle would be drawn."""
    labels, _ = label_lesions(probability > expit(logit(least_peak) - _CONFIDENT))
    raised = probability.copy()
    for label, box in label_boxes(labels).items():
        own = labels[box] == label
        if least_peak <= (peak := probability[box][own].max()) < expit(_CONFIDENT):
            raised[box][own] = expit(logit(probability[box][own]) + _CONFIDENT - logit(peak))
    # A faint finding within a stronger one's halo has not been raised. It is drawn down to a third of its peak.
    seeds, _ = label_lesions(probability >= least_peak)
    for label, tight in label_boxes(seeds).items():
        box = widen(tight, _FRINGE_VOXELS, seeds.shape)
        if raised[box][own := seeds[box] == label].max() <= 0.5:
            apart = ~ndimage.binary_dilation(raised[box] > 0.5, _TOUCHING)
            near = ndimage.binary_propagation(own, mask=apart & (probability[box] > probability[box][own].max() / 3))
            raised[box][near] += 0.5
    return raised


def without_crumbs(mask: np.ndarray, spacing_mm: Sequence[float] | np.ndarray) -> np.ndarray:
    """Drop the specks under 3 mm that break off a lesion. Its largest part stays, however small."""
    parts, count = label_lesions(mask)
    voxels = np.bincount(parts[mask], minlength=count + 1)
    return mask & (voxels >= min(_CRUMB_MM3 / np.prod(spacing_mm), voxels.max()))[parts]


def with_filled_core(probability: Patch) -> Patch:
    """Fill a lesion's core. A rim is seldom closed all round, so two of the three planes need to enclose it."""
    mask = probability.values > 0.5
    votes, open_space = np.zeros(mask.shape, np.uint8), np.pad(~mask, 1, constant_values=True)
    for axis in range(3):
        parts, _ = ndimage.label(open_space.swapaxes(0, axis), _IN_PLANE)
        votes += (parts != parts[:, :1, :1]).swapaxes(0, axis)[1:-1, 1:-1, 1:-1]
    if not (core := without_holes(votes >= 2) & ~mask).any():
        return probability
    # The rim's inner side is uncertain too, and resampling must not open a gap there.
    certain = core | (ndimage.binary_dilation(core, _TOUCHING) & ndimage.binary_erosion(core | mask))
    return Patch(np.where(certain, np.float32(1), probability.values), probability.region, probability.grid)
