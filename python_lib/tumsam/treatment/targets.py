"""From lesions on a scan to GTVs and PTVs on the planning scan."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tumsam.anatomy import UNKNOWN_LOCATION
from tumsam.errors import TumSamError
from tumsam.imaging import MASS, Segment, longest_diameter_mm
from tumsam.imaging.segments import merged
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Registration
from tumsam.imaging.structure_types import CANDIDATE, DRAFT, GTV, RoiType
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import ALGORITHM_TAG, LOCATION_TAG, TREATED_TAG
from tumsam.notes import Note, NoteCode, lesion_note
from tumsam.progress import Progress
from tumsam.scan import Scan
from tumsam.treatment.fusion import Offset
from tumsam.treatment.shapes import Shape, SmoothLesion, smooth_lesion

PTV = RoiType.PTV
MAX_LESION_MM = 150
COLOURS = {GTV: (1.0, 0.25, 0.2), PTV: (0.2, 0.65, 1.0)}
_TOUCHING_MM = 0.1


class Planned(NamedTuple):
    """A lesion that is to become a target."""

    lesion: Structure
    ending: str  # of its names, after "GTV" and "PTV"
    margin_mm: float | None = None
    offset: Offset | None = None


class Distance(NamedTuple):
    """The least distance from a target to an organ. It is 0 if they touch or overlap."""

    mm: float
    organ: str
    within: bool  # whether the whole lesion lies in the organ


@dataclass(frozen=True, eq=False)
class Target:
    """One structure for the planning system. A combined one has no `lesion`, and the worst of the offsets."""

    segment: Segment
    shape: Shape
    lesion: Segment | None = None
    location: str = ""
    diameter_mm: float | None = None  # the longest of the lesion as it was drawn, and for a PTV its margins too
    smooth: SmoothLesion | None = None
    margin_mm: float = 0.0
    offset: Offset | None = None  # None without a CT
    distances: tuple[Distance, ...] = ()

    @property
    def name(self) -> str:
        return self.segment.name

    @property
    def type(self) -> RoiType:
        return self.segment.roi_type

    @property
    def local_offset_mm(self) -> float | None:
        """How far the tissue round it still is from matching the CT, if that can be measured."""
        measured = self.offset and self.offset.local_mm
        return None if measured is None else round(float(np.linalg.norm(measured)), 1)

    @property
    def warnings(self) -> list[Note]:
        """Its own notes, each under its name. A PTV does not repeat those of its lesion."""
        shown = self.lesion.notes if self.lesion and self.type == PTV else ()
        own = (note for note in self.segment.notes if not (note.of_scan or note.code == "models" or note in shown))
        return [replace(note, text=f"{self.name}: {note.text}") for note in own]

    def noted(self, code: NoteCode, text: str) -> "Target":
        return replace(self, segment=self.segment.with_notes([lesion_note(code, text)]))

    @cached_property
    def _measured(self) -> tuple[float, np.ndarray]:
        return self.shape.measure()

    @property
    def volume_ml(self) -> float:
        return self._measured[0]

    @property
    def centre_lps_mm(self) -> np.ndarray:
        return self._measured[1]

    def structure(self, label: int, notes: Sequence[Note] = ()) -> Structure:
        """Give its voxels on the planning scan."""
        return Structure(replace(self.segment.with_notes(notes), label=label), *self.shape.voxels())


def balls_of(lesion: Structure, grid: Grid) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the centre in LPS of each separate part of a lesion, and the radius of a ball of its volume."""
    for part in lesion.pieces():
        centre_mm = grid.part(part.box).to_mm(np.argwhere(part.voxels).mean(axis=0))
        yield centre_mm, float(np.cbrt(part.count * grid.spacing_mm.prod() * 3 / (4 * np.pi)))


def build_targets(
    planned: Sequence[Planned],
    scan: Scan,
    planning: Grid,
    registration: Registration | None,
    total: str,
    progress: Progress,
) -> list[Target]:
    """Make each lesion's GTV and, if it has a margin, its PTV; then the combined ones, whose names end in `total`."""
    grid = registration.moved(Grid.of(scan.image)) if registration else Grid.of(scan.image)
    lesions = [each.lesion for each in planned]
    for lesion in lesions:
        _check_lesion(lesion, grid, planning)
    groups: list[list[Target]] = []
    for (lesion, ending, margin_mm, offset), location in zip(planned, _locations(lesions, scan), strict=True):
        progress("Drawing the targets", len(groups), len(lesions))
        smooth, segment = smooth_lesion(lesion.voxels, grid.part(lesion.box), planning), lesion.segment
        across_mm = longest_diameter_mm(lesion.voxels, grid.spacing_mm.tolist())
        gtv = Target(
            _segment(segment, GTV, ending, location), smooth.shape, segment, location, across_mm, smooth, 0, offset
        )
        if treated := segment.tags.get(TREATED_TAG):
            gtv = gtv.noted("treated_before", f"It was treated on {treated}, and is a target again.")
        if len(gtv.shape.pieces) > 1:
            gtv = gtv.noted("separate_parts", f"It has {len(gtv.shape.pieces)} separate parts.")
        if margin_mm is None:
            others_have = any(each.margin_mm is not None for each in planned)
            groups.append([gtv.noted("no_margin", "It was given no margin, so it has no PTV.") if others_have else gtv])
        else:
            ptv = replace(gtv, segment=_segment(segment, PTV, ending, location), shape=smooth.with_margin(margin_mm))
            groups.append([gtv, replace(ptv, diameter_mm=across_mm + 2 * margin_mm, margin_mm=margin_mm)])
    for one, other in itertools.combinations(groups, 2):
        if _touch(one[-1], other[-1]):
            one[-1] = one[-1].noted("touching", f"It touches or overlaps {other[-1].name}.")
    cut_off = "It reaches the edge of the planning scan, and is cut off there."
    targets = [each.noted("cut_by_ct", cut_off) if each.shape.is_cut_off() else each for g in groups for each in g]
    kinds = ([each for each in targets if each.type == kind] for kind in (GTV, PTV))
    return targets + [_combined(kind, total) for kind in kinds if len(kind) > 1]


def _segment(lesion: Segment, kind: RoiType, ending: str, location: str) -> Segment:
    """Describe a lesion's GTV or PTV, which keeps its status, decision, origin and notes."""
    tags = {LOCATION_TAG: location, ALGORITHM_TAG: lesion.tags.get(ALGORITHM_TAG, "")}
    target = replace(lesion, name=kind + ending, colour=COLOURS[kind], roi_type=kind)
    return replace(
        target.decided(DRAFT) if lesion.status == CANDIDATE else target,
        tags={tag: text for tag, text in tags.items() if text},
        terminology=lesion.terminology if lesion.terminology.type == MASS.type else MASS,
    )


def _check_lesion(lesion: Structure, grid: Grid, planning: Grid) -> None:
    extent_mm = max(lesion.voxels.shape * grid.spacing_mm)
    if extent_mm > MAX_LESION_MM:
        raise TumSamError(
            f'"{lesion.segment.name}" spans {extent_mm:.0f} mm, and the limit for one target is {MAX_LESION_MM} mm. '
            "Check that it is one lesion."
        )
    indices = np.rint(planning.to_index(grid.part(lesion.box).to_mm(np.argwhere(lesion.voxels))))
    if (indices < 0).any() or (indices >= planning.shape).any():
        raise TumSamError(f'"{lesion.segment.name}" does not lie wholly within the CT. Give a CT that covers it.')


def _locations(lesions: Sequence[Structure], scan: Scan) -> list[str]:
    """Give the location that the review showed, or else find it."""
    locations = [lesion.segment.tags.get(LOCATION_TAG) or UNKNOWN_LOCATION for lesion in lesions]
    if UNKNOWN_LOCATION not in locations or not (placement := scan.placement):
        return locations
    return [
        placement.location(Grid.of(scan.image).part(lesion.box).to_mm(np.argwhere(lesion.voxels)))
        if location == UNKNOWN_LOCATION
        else location
        for lesion, location in zip(lesions, locations, strict=True)
    ]


def _touch(one: Target, other: Target) -> bool:
    assert one.smooth
    assert other.smooth
    return one.smooth.is_within(other.smooth, one.margin_mm + other.margin_mm + _TOUCHING_MM)


def _combined(targets: Sequence[Target], ending: str) -> Target:
    segment = merged([target.segment for target in targets], targets[0].type + ending)
    shape = Shape(targets[0].shape.grid, [piece for target in targets for piece in target.shape.pieces])
    tags = {tag: text for tag, text in segment.tags.items() if tag != LOCATION_TAG}
    worst = max(targets, key=lambda each: np.inf if each.local_offset_mm is None else each.local_offset_mm)
    return Target(replace(segment, tags=tags), shape, offset=worst.offset)
