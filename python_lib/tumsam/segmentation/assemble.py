"""Put findings on the scan's own grid, measure, name and locate them, and set the small and doubtful ones aside."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy import UNKNOWN_LOCATION, Placement
from tumsam.boxes import nested
from tumsam.imaging import (
    LesionShape,
    Segment,
    bounding_box,
    label_boxes,
    label_lesions,
    lesion_colour,
)
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import GTV, Origin
from tumsam.imaging.structures import Structure
from tumsam.networks.arrays import Patch, Region, as_stored
from tumsam.segmentation.candidates import Candidate, Change, without_crumbs
from tumsam.segmentation.prepared import PreparedScan, ScanKind
from tumsam.segmentation.result import Lesion, LesionGroup

_SET_ASIDE_COLOUR = (0.65, 0.85, 1.0)
_NOUNS = {"": "Lesion", "small": "Small candidate", "doubtful": "Candidate"}


def assemble(
    prepared: PreparedScan, candidates: Sequence[Candidate], min_diameter_mm: float
) -> tuple[LesionGroup, LesionGroup]:
    """Give the lesions, and the findings that are set aside. A user's named structure is never set aside."""
    found, set_aside, pieces = list[Lesion](), list[Lesion](), Counter[str]()
    measured = [
        (*measure(mask.values, nested(mask.region, prepared.region), prepared.scan), sources, _change(mask, sources))
        for mask, sources in _separate_lesions(prepared, candidates)
    ]
    for shape, structure, sources, change in sorted(measured, key=lambda each: _rank(each[0], each[2])):
        largest, score = sources[0], max((each.score for each in sources if each.score is not None), default=None)
        location = location_of(structure, prepared.scan, prepared.kind, prepared.placement)
        lesion = Lesion(shape, structure, largest.confidence, largest.contoured_by, score, location, change=change)
        if largest.doubt:
            lesion = replace(lesion, set_aside="doubtful", reason=f"doubtful: {largest.doubt}")
        # Spacings are stored with single precision, which must not tip a lesion of exactly the least diameter.
        elif round(shape.diameter_mm, 3) < min_diameter_mm and not largest.given:
            lesion = replace(lesion, set_aside="small", reason=f"under {min_diameter_mm:g} mm")
        group = set_aside if lesion.set_aside else found
        segment = _segment_for(largest, _NOUNS[lesion.set_aside], len(group) + 1, prepared.kind)
        pieces[segment.name] += 1
        if (piece := pieces[segment.name]) > 1:
            segment = replace(segment, name=f"{segment.name} ({piece})")
        shape, structure = replace(shape, label=segment.label), replace(structure, segment=segment)
        group.append(replace(lesion, shape=shape, structure=structure))
    return LesionGroup(prepared.scan, found), LesionGroup(prepared.scan, set_aside)


def measure(mask: np.ndarray, region: Region, scan: sitk.Image) -> tuple[LesionShape, Structure]:
    """Measure a mask that fills a region of the upright scan, and make it "Lesion 1" on the scan's own grid."""
    voxels, box = as_stored(mask[tight := bounding_box(mask)], nested(tight, region), scan)
    structure = Structure(Segment("Lesion 1", 1), box, voxels.copy())
    shape = structure.measured(Grid.of(scan))
    assert shape
    return shape, structure


def _change(mask: Patch, sources: Sequence[Candidate]) -> Change | None:
    """Compare a lesion with the user's contours that it came from. None if there are none, or it equals them."""
    drawn = [source.drawn for source in sources if source.drawn]
    return change if drawn and (change := Change.between(Patch.total(drawn), mask)).dice < 1 else None


def _rank(shape: LesionShape, sources: Sequence[Candidate]) -> tuple[float, int]:
    """Order findings by size, and after them the doubtful ones by their score."""
    doubt = 1 - max(source.score or 0 for source in sources) if sources[0].doubt else 0
    return doubt, -shape.voxels


def _separate_lesions(
    prepared: PreparedScan, candidates: Sequence[Candidate]
) -> Iterator[tuple[Patch, list[Candidate]]]:
    """Yield each lesion's mask and its candidates, the largest first.

    Candidates that touch are one lesion, unless they come from different structures of the user's or only one of them
    is in doubt. A doubtful one keeps what no other covers.
    """
    by_structure, trusted = defaultdict(list), np.zeros(prepared.native.shape, bool)
    for candidate in sorted(candidates, key=lambda each: bool(each.doubt)):
        patch = candidate.probability.on_grid(prepared.native.shape)
        mask = without_crumbs(patch.values * prepared.native.inside[patch.region] > 0.5, prepared.native.spacing_mm)
        if not mask.any():  # a small finding can fall between thick slices
            mask[_nearest_voxel(candidate.probability, patch)] = True
        if candidate.doubt:
            mask = without_crumbs(mask & ~trusted[patch.region], prepared.native.spacing_mm)
        else:
            trusted[patch.region] |= mask
        group = candidate.given and candidate.given.label, bool(candidate.doubt)
        by_structure[group].append((candidate, replace(patch, values=mask)))
    for placed in by_structure.values():
        union, sources = np.zeros(prepared.native.shape, bool), defaultdict(list)
        for _, patch in placed:
            union[patch.region] |= patch.values
        labels, _ = label_lesions(union)
        for candidate, patch in sorted(placed, key=lambda each: -np.count_nonzero(each[1].values)):
            for label in np.unique(labels[patch.region][patch.values]).tolist():
                sources[label].append(candidate)
        for label, box in label_boxes(labels).items():
            yield Patch(labels[box] == label, box, labels.shape), sources[label]


def _nearest_voxel(finding: Patch, resampled: Patch) -> tuple[int, ...]:
    peak = np.add(np.unravel_index(finding.values.argmax(), finding.values.shape), [p.start for p in finding.region])
    place = (peak + 0.5) * resampled.grid // finding.grid - [part.start for part in resampled.region]
    return tuple(place.astype(int).tolist())


def _segment_for(candidate: Candidate, noun: str, label: int, kind: ScanKind) -> Segment:
    if given := candidate.given:
        redrawn = candidate.redrawn and given.origin != Origin.AUTOMATIC
        return replace(given, label=label, origin=Origin.SEMIAUTOMATIC if redrawn else given.origin)
    # Who drew a plain mask is not known.
    given_by = Origin.SEMIAUTOMATIC if candidate.redrawn else Origin.UNKNOWN
    origin = Origin.AUTOMATIC if candidate.confidence else given_by
    colour = lesion_colour(label) if noun == "Lesion" else _SET_ASIDE_COLOUR
    return Segment(f"{noun} {label}", label, colour, terminology=kind.terminology, origin=origin, roi_type=GTV)


def location_of(structure: Structure, scan: sitk.Image, kind: ScanKind, placement: Placement | None) -> str:
    if not placement:
        return UNKNOWN_LOCATION if kind.has_skull else ""
    return placement.location(Grid.of(scan).part(structure.box).to_mm(np.argwhere(structure.voxels)))
