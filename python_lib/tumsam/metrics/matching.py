"""Which parts of a candidate's mask belong to which lesion of the reference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tumsam.boxes import Box
from tumsam.errors import TumSamError
from tumsam.metrics.lesions import Indices, Lesions
from tumsam.metrics.masks import Mask, as_masks, as_spacing
from tumsam.metrics.surface import ROUNDING_MM, search_tree

MIN_OVERLAP = 0.1


@dataclass(frozen=True)
class LesionMatch:
    """One lesion as both sides drew it, cropped to `box`. The side that lacks it has an empty mask."""

    box: Box
    reference: Mask
    candidate: Mask
    pieces: int  # how many of the candidate's components contribute
    merged: bool  # whether one of them also covers another lesion

    @property
    def detected(self) -> bool:
        return self.pieces > 0


@dataclass(frozen=True)
class Matching:
    lesions: list[LesionMatch]  # every lesion of the reference, in an order that depends on the reference alone
    false_positives: list[LesionMatch]


@dataclass(frozen=True)
class Assignment:
    """The candidate's components that detect each lesion of the reference, by number."""

    pieces: list[list[int]]
    shared: Indices  # for each lesion, how many of its voxels those components hold
    divided: dict[int, Indices]  # for a lesion that shares a component with another: the voxels that fall to it
    false_positives: list[int]

    def drawn(self, lesion: int, candidate: Lesions) -> Indices:
        """Give the candidate's voxels that are scored against a lesion."""
        if lesion in self.divided:
            return self.divided[lesion]
        return np.concatenate([candidate.voxels[:0], *(candidate.members[piece] for piece in self.pieces[lesion])])


def match_lesions(
    reference: ArrayLike, candidate: ArrayLike, spacing: ArrayLike, min_overlap: float = MIN_OVERLAP
) -> Matching:
    """Match the 26-connected components of two masks (8-connected in 2-D).

    A component of the candidate counts if at least `min_overlap` of it lies in lesions. A lesion is detected if such
    components cover at least that share of it, and a component that detects none is a false positive. Several
    components on one lesion are scored together. Of one on several, each voxel goes to the nearest (to both in a tie).
    """
    masks = as_masks([reference, candidate])
    lesions, findings = map(Lesions.of, masks)
    assignment = assign(lesions, findings, as_spacing(spacing, masks[0].ndim), min_overlap)

    def match(wanted: Indices, drawn: Indices, pieces: int, merged: bool) -> LesionMatch:
        box, crops = lesions.crops(wanted, drawn)
        return LesionMatch(box, crops[0], crops[1], pieces, merged)

    return Matching(
        [
            match(voxels, assignment.drawn(n, findings), len(assignment.pieces[n]), n in assignment.divided)
            for n, voxels in enumerate(lesions.members)
        ],
        [match(lesions.voxels[:0], findings.members[piece], 1, False) for piece in assignment.false_positives],
    )


def overlaps(reference: Lesions, candidate: Lesions) -> tuple[Indices, Indices, Indices]:
    """List the pairs of components that share voxels: the reference's number, the candidate's, and how many."""
    places, count = candidate.places_of(reference.voxels), max(1, candidate.sizes.size)
    inside = places >= 0
    pairs, shared = np.unique(reference.numbers[inside] * count + candidate.numbers[places[inside]], return_counts=True)
    return pairs // count, pairs % count, shared


def assign(reference: Lesions, candidate: Lesions, spacing_mm: NDArray[np.float64], min_overlap: float) -> Assignment:
    """Assign a candidate's components to a reference's lesions, by the rule of `match_lesions`."""
    check_min_overlap(min_overlap)
    lesions, pieces, shared = overlaps(reference, candidate)
    counts = (np.bincount(pieces, shared, candidate.sizes.size) / candidate.sizes >= min_overlap)[pieces]
    covered = np.bincount(lesions, shared * counts, reference.sizes.size).astype(np.intp)
    detected = covered / reference.sizes >= min_overlap
    kept = counts & detected[lesions]
    pieces_of: list[list[int]] = [[] for _ in reference.sizes]
    lesions_of: dict[int, list[int]] = {}
    for lesion, piece in zip(lesions[kept].tolist(), pieces[kept].tolist(), strict=True):
        pieces_of[lesion].append(piece)
        lesions_of.setdefault(piece, []).append(lesion)
    shares = {
        (lesion, piece): voxels
        for piece, touched in lesions_of.items()
        if len(touched) > 1
        for lesion, voxels in zip(
            touched, _shares(candidate.members[piece], reference, touched, spacing_mm), strict=True
        )
    }
    divided = {
        lesion: np.concatenate([shares.get((lesion, piece), candidate.members[piece]) for piece in pieces_of[lesion]])
        for lesion in {lesion for lesion, _ in shares}
    }
    unassigned = [piece for piece in range(candidate.sizes.size) if piece not in lesions_of]
    return Assignment(pieces_of, covered * detected, divided, unassigned)


def check_min_overlap(share: float) -> None:
    if not 0 <= share <= 1:
        raise TumSamError(f"The least overlap must be a share from 0 to 1, such as 0.1, not {share}.")


def _shares(piece: Indices, reference: Lesions, touched: list[int], spacing_mm: NDArray[np.float64]) -> list[Indices]:
    """Divide a component's voxels among the lesions that it detects."""
    places = reference.places_of(piece)
    owners = np.where(places >= 0, reference.numbers[places], -1)
    free = piece[~np.isin(owners, touched)]
    points_mm, on_surface = reference.indices(free) * spacing_mm, reference.is_boundary(range(spacing_mm.size))
    least_mm = np.full(free.size, np.inf)
    shares: list[Mask] = []
    for lesion in touched:
        surface = reference.voxels[on_surface & (reference.numbers == lesion)]
        distances_mm = search_tree(reference.indices(surface) * spacing_mm).query(points_mm)[0]
        for share in shares:
            share &= distances_mm >= least_mm - ROUNDING_MM
        shares.append(distances_mm <= least_mm + ROUNDING_MM)
        np.minimum(least_mm, distances_mm, out=least_mm)
    return [np.append(piece[owners == lesion], free[share]) for lesion, share in zip(touched, shares, strict=True)]
