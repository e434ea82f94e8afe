"""From lesions on a scan to GTVs and PTVs on the planning scan."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tumsam.anatomy import UNKNOWN_LOCATION
from tumsam.errors import TumSamError
from tumsam.imaging import MASS, Segment, longest_diameter_mm
from tumsam.imaging.segments import merged
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Registration
from tumsam.imaging.structure_types import ALGORITHM_TAG, CANDIDATE, DRAFT, GTV, LOCATION_TAG, TREATED_TAG, RoiType
from tumsam.imaging.structures import Structure
from tumsam.notes import Note, NoteCode, lesion_note
from tumsam.progress import Progress, silent
from tumsam.scan import Scan
from tumsam.treatment.names import name_endings
from tumsam.treatment.shapes import Shape, SmoothLesion, smooth_lesion

PTV = RoiType.PTV
MAX_LESION_MM = 150
COLOURS = {GTV: (1.0, 0.25, 0.2), PTV: (0.2, 0.65, 1.0)}
_TOUCHING_MM = 0.1


@dataclass(frozen=True, eq=False)
class Target:
    """One structure for the planning system. A combined one has no `lesion`, location or diameter."""

    segment: Segment
    shape: Shape
    lesion: Segment | None = None
    location: str = ""
    diameter_mm: float | None = None  # the longest of the lesion as it was drawn, and for a PTV its margins too

    @property
    def name(self) -> str:
        return self.segment.name

    @property
    def type(self) -> RoiType:
        return self.segment.roi_type

    def shows(self, note: Note) -> bool:
        """Tell whether a note is shown under its name. A PTV does not repeat those of its lesion."""
        return self.type == GTV or not (self.lesion and note in self.lesion.notes)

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


def build_targets(
    lesions: Sequence[Structure],
    scan: Scan,
    planning: Grid,
    registration: Registration | None = None,
    margin_mm: float | None = None,
    taken: Collection[str] = (),
    progress: Progress = silent,
) -> list[Target]:
    """Make each lesion's GTV and, with a margin, its PTV; then the combined ones."""
    grid = registration.moved(Grid.of(scan.image)) if registration else Grid.of(scan.image)
    for lesion in lesions:
        _check_lesion(lesion, grid, planning)
    *endings, total = name_endings([lesion.segment.name for lesion in lesions], taken)
    gtvs, ptvs, smooth = list[Target](), list[Target](), list[SmoothLesion]()
    for lesion, ending, location in zip(lesions, endings, _locations(lesions, scan), strict=True):
        progress("Drawing the targets", len(gtvs), len(lesions))
        smooth.append(smooth_lesion(lesion.voxels, grid.part(lesion.box), planning))
        diameter_mm, segment = longest_diameter_mm(lesion.voxels, grid.spacing_mm.tolist()), lesion.segment
        gtv = Target(_segment(segment, GTV, ending, location), smooth[-1].shape, segment, location, diameter_mm)
        if treated := segment.tags.get(TREATED_TAG):
            gtv = gtv.noted("treated_before", f"It was treated on {treated}, and is a target again.")
        if len(gtv.shape.pieces) > 1:
            gtv = gtv.noted("separate_parts", f"It has {len(gtv.shape.pieces)} separate parts.")
        gtvs.append(gtv)
        if margin_mm is not None:
            shape, diameter_mm = smooth[-1].with_margin(margin_mm), diameter_mm + 2 * margin_mm
            ptvs.append(Target(_segment(segment, PTV, ending, location), shape, segment, location, diameter_mm))
    _note_touching(ptvs or gtvs, smooth, margin_mm or 0)
    cut_off = "It reaches the edge of the planning scan, and is cut off there."
    gtvs, ptvs = (
        [each.noted("cut_by_ct", cut_off) if each.shape.is_cut_off() else each for each in g] for g in (gtvs, ptvs)
    )
    targets = [target for pair in itertools.zip_longest(gtvs, ptvs) for target in pair if target]
    return targets + [_combined(group, total) for group in (gtvs, ptvs) if len(group) > 1]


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


def _note_touching(targets: list[Target], lesions: Sequence[SmoothLesion], margin_mm: float) -> None:
    for one, other in itertools.combinations(range(len(targets)), 2):
        if lesions[one].is_within(lesions[other], 2 * margin_mm + _TOUCHING_MM):
            targets[one] = targets[one].noted("touching", f"It touches or overlaps {targets[other].name}.")


def _combined(targets: Sequence[Target], ending: str) -> Target:
    segment = merged([target.segment for target in targets], targets[0].type + ending)
    shape = Shape(targets[0].shape.grid, [piece for target in targets for piece in target.shape.pieces])
    return Target(
        replace(segment, tags={tag: text for tag, text in segment.tags.items() if tag != LOCATION_TAG}), shape
    )
