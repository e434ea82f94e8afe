"""What readers judge: a lesion, or a whole image, as each source drew it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean, median

import numpy as np
import scipy

from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.lesions import label_lesions, longest_diameter_mm
from tumsam.metrics import consensus_mask, dice
from tumsam.metrics.masks import Mask
from tumsam.study.reader.voxels import enclosing_box

Drawings = dict[str, BoxedMask]  # by source


@dataclass(frozen=True)
class Item:
    number: int  # its place in the key
    case: str
    patient: str
    lesion: int  # from 1 within the case; 0 for a whole image
    scan: str  # the name of the coordinator's copy
    sources: list[str]  # those that drew it
    dice: dict[str, dict[str, float]]  # between sources, as shown; NaN if both are empty
    consensus_dice: dict[str, float]
    leave_one_out_dice: dict[str, float]
    style: dict[str, dict[str, float]] = field(default_factory=dict, compare=False)  # each source's cues, as shown
    moved: dict[str, list[float]] = field(default_factory=dict)  # each source's `Movement`, if style was evened out
    unevened_dice: dict[str, dict[str, float]] = field(default_factory=dict)  # `dice` before that

    def original_dice(self, source: str, other: str) -> float:
        """Give Dice between two sources' own contours. Evening out makes those that readers see more alike."""
        return (self.unevened_dice or self.dice)[source][other]

    def identical(self, source: str, other: str) -> bool:
        return not self.dice[source][other] < 1

    def copies_of(self, sources: Collection[str]) -> set[str]:
        """The other sources that drew exactly the voxels of one of these. An empty mask is nobody's copy."""
        return {other for own in sources for other, score in self.dice.get(own, {}).items() if score == 1} - {*sources}

    @property
    def name(self) -> str:
        return f"{self.case}, lesion {self.lesion}" if self.lesion else self.case


def whole_image(masks: Mapping[str, Mask]) -> list[Drawings]:
    return [{source: BoxedMask.around(mask) for source, mask in masks.items()}]


def lesions_across(masks: Mapping[str, Mask]) -> list[Drawings]:
    """Group connected components that share a voxel, directly or through others, in an order that favours no source.

    So where one source joins two lesions, the two are one item for every source.
    """
    found = []
    for region in BoxedMask.union(map(BoxedMask.around, masks.values())).pieces():
        for parts in _overlapping({source: mask[region.box] & region.voxels for source, mask in masks.items()}):
            found.append({source: BoxedMask.around(part, region.box) for source, part in parts.items()})
    return sorted(found, key=lambda drawings: sorted([side.start for side in each.box] for each in drawings.values()))


def dice_between(drawings: Drawings) -> dict[str, dict[str, float]]:
    box = enclosing_box(drawings.values(), (1,) * len(next(iter(drawings.values())).box))
    masks = {source: contour.within(box) for source, contour in drawings.items()}
    scores: dict[str, dict[str, float]] = {source: {} for source in drawings}
    for source, other in combinations(drawings, 2):
        scores[source][other] = scores[other][source] = dice(masks[source], masks[other])
    return scores


def diameter_mm(drawings: Drawings, spacing_mm: Sequence[float]) -> float:
    """Give the median of the sources' longest diameters, so that no one source decides a lesion's size."""
    # Rounded, since headers hold spacing in single precision.
    return round(median(longest_diameter_mm(contour.voxels, spacing_mm) for contour in drawings.values()), 4)


def dice_against_consensus(
    masks: Mapping[str, Mask], members: Sequence[str], items: Sequence[Drawings]
) -> tuple[list[dict[str, float]], list[dict[str, float]]]:
    """Score each item's sources against the members' consensus, and against consensuses that leave one member out.

    A member is scored against the one without it. Any other source gets its mean against all of those, so that every
    source is scored against equally many raters.
    """
    if not (members and items):
        return [{} for _ in items], [{} for _ in items]

    def scores_without(absent: str | None) -> list[dict[str, float]]:
        consensus = consensus_mask([masks[member] for member in members if member != absent])
        return [_dice_against(consensus, drawings) for drawings in items]

    like_for_like = []
    for scores in zip(*map(scores_without, members), strict=True):
        means = {source: _defined_mean([one[source] for one in scores]) for source in masks}
        like_for_like.append(means | {member: one[member] for member, one in zip(members, scores, strict=True)})
    return scores_without(None), like_for_like


def _dice_against(consensus: Mask, drawings: Drawings) -> dict[str, float]:
    box = enclosing_box(drawings.values(), consensus.shape)
    drawn = {source: contour.within(box) for source, contour in drawings.items()}
    here = consensus[box] & np.logical_or.reduce(list(drawn.values()))  # not a neighbour in the same box
    return {source: dice(mask, here) for source, mask in drawn.items()}


def _defined_mean(scores: list[float]) -> float:
    return fmean([score for score in scores if not math.isnan(score)] or [math.nan])


def _overlapping(masks: dict[str, Mask]) -> Iterator[dict[str, Mask]]:
    """Split one region of the union: components that only lie side by side are different lesions."""
    labelled = {source: label_lesions(mask) for source, mask in masks.items() if mask.any()}
    firsts = dict(zip(labelled, np.cumsum([0, *(count for _, count in labelled.values())]).tolist(), strict=False))
    total = sum(count for _, count in labelled.values())
    links = scipy.sparse.lil_array((total, total), dtype=bool)
    for source, other in combinations(labelled, 2):
        shared = masks[source] & masks[other]
        pairs = np.unique([labelled[name][0][shared] - 1 + firsts[name] for name in (source, other)], axis=1)
        links[pairs[0], pairs[1]] = True
    count, group_of = scipy.sparse.csgraph.connected_components(links, directed=False)
    for group in range(count):
        parts = {
            source: np.append(False, group_of[firsts[source] : firsts[source] + pieces] == group)[labels]
            for source, (labels, pieces) in labelled.items()
        }
        yield {source: part for source, part in parts.items() if part.any()}
