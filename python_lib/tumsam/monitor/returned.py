"""Approvals that came back from a planning system, as an RTSTRUCT on the MR or on the planning CT."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.valuerep import TM

from tumsam.boxes import widen
from tumsam.contouring.worklist import RECORD, SEGMENTATIONS
from tumsam.errors import TumSamError
from tumsam.files.tables import read_table
from tumsam.followup.cache import Cache
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.choosing import choose
from tumsam.imaging.dicom.contour_stacks import slice_step_mm
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import day_in, named_series, text_in
from tumsam.imaging.dicom.spatial_registration import read_spatial_registration
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.files.transform_files import read_transform_file
from tumsam.imaging.identity import Identity, with_identity
from tumsam.imaging.masks import named_segments, open_mask
from tumsam.imaging.segments import TISSUE, Segment
from tumsam.imaging.selection import matching
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Registration
from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, GTV, REJECTED, RoiType
from tumsam.imaging.structures import Structure
from tumsam.monitor.drafts import DraftedScan
from tumsam.monitor.outcomes import UNCHANGED, Pair, Tolerance, compare
from tumsam.monitor.reviews import ACCEPTED_LESIONS, Approval, read_draft
from tumsam.node.folder import PairedCt

Types = dict[RoiType, Sequence[str]]  # the site's patterns for the names of lesions, and of other structures
_MOST_SHIFT_MM = 10  # between two registrations
_CLOCKS_APART = timedelta(days=1)  # at most, since a planning system does not state its time zone


@dataclass(frozen=True)
class ReturnedSet(Approval):
    path: Path
    types: Types
    own_slices: bool  # whether it is drawn on the series that was contoured
    cts: Sequence[PairedCt]  # each time that targets were made for its CT, from the last
    registrations: Sequence[Path]  # the patient's, from the newest
    ambiguous: bool

    def pair(self) -> Pair:
        if self.ambiguous:
            raise TumSamError(f"{self.path} may answer any of several drafts.", code="ambiguous")
        drafted, file = read_draft(self.scan), _typed(open_mask(self.path), self.types)
        grid, drafted = drafted.grid, replace(drafted, not_sent=self._not_sent(drafted.draft))

        def through(whose: str, on: Grid) -> Pair:
            like = with_identity(on.image(), self.scan.identity) if self.own_slices else on.image()
            step_mm = np.zeros(3) if self.own_slices else slice_step_mm(file.outlines_mm, on)
            approved = choose(file, like, ACCEPTED_LESIONS).structures()
            return replace(drafted, approved=approved, tolerance=Tolerance.of(on, step_mm), registration=whose)

        places = [(whose, registration.moved(grid)) for whose, registration in self._registrations()]
        pairs = [through(*each) for each in places]
        # No file says which registration was used. An unchanged lesion shows that one may have been, and of several
        # such, the model does not get the benefit of the doubt.
        if possible := [(count, pair) for pair in pairs if (count := _unchanged(pair))]:
            return min(possible, key=lambda each: each[0])[1]
        if pairs:
            whose, on = places[0]
            if not self.own_slices and any(_unchanged(through(whose, each)) for each in _shifted(on, pairs[0])):
                cause = f"The lesions in {self.path} are moved as a whole, as by a registration that was not sent."
                raise TumSamError(cause, code="not_registered")
            return pairs[0]
        if drafted.draft:
            raise TumSamError(f"No registration of the scan to the CT of {self.path} is known.", code="not_registered")
        # An empty draft has no targets and so no registration. Its misses count all the same, on a grid of their own.
        rois = zip(file.segments, file.outlines_mm, strict=False)
        outlines_mm = [outline for each, roi in rois if each.type == GTV for outline in roi]
        own = grid.part(widen(grid.box_around(np.concatenate(outlines_mm)), 5)) if outlines_mm else grid
        return replace(through("unknown", own), grid=own, set_aside=())

    def _not_sent(self, draft: Sequence[Structure]) -> list[Structure]:
        """Give the lesions that nobody rejected and yet became no target, such as those that were treated before."""
        if not (targets := next((ct.targets for ct in self.cts if ct.targets), None)):
            return []
        rows, case = read_table(targets / "targets.csv", ["lesion"]).rows, self.scan.case()
        file = (case.saved if case.record else case.result) / SEGMENTATIONS[False]
        names = {each.name for each in (file.exists() and named_segments(file)) or ()} - {row["lesion"] for row in rows}
        if (left := [each for each in draft if each.segment.name in names]) and "not_made" not in rows[0]["notes"]:
            raise TumSamError(f"{targets} was made before all lesions were decided on.", code="partly_reviewed")
        return left

    def _registrations(self) -> Iterator[tuple[str, Registration]]:
        mr, ct = self.scan.identity, self.cts[0].identity if self.cts else None
        for path in self.registrations:
            with suppress(TumSamError):  # it is of other scans
                if ct:
                    yield "returned", Registration(read_spatial_registration(path, mr, ct))
        for folder in (made := [each.targets for each in self.cts if each.targets]):
            yield "TumSam", Registration.from_transform(read_transform_file(folder / "registration.tfm"))
        if not ct or (mr.frame and mr.frame == ct.frame and not made):
            yield "", Registration(np.eye(4))


def _unchanged(pair: Pair) -> int:
    return sum(each.lesion.outcome == UNCHANGED for each in compare(pair))


def _shifted(on: Grid, pair: Pair) -> Iterator[Grid]:
    """Move the scan's grid so that a drafted lesion lies on an approved one nearby, for each such two."""
    centres_mm = (
        [on.to_mm(np.argwhere(one.voxels).mean(axis=0) + [side.start for side in one.box]) for one in union.pieces()]
        for union in map(BoxedMask.union, (pair.draft, pair.approved))
    )
    for start_mm, end_mm in product(*centres_mm):
        if np.linalg.norm(end_mm - start_mm) < _MOST_SHIFT_MM:
            yield Grid(on.shape, on.affine + np.outer([*(end_mm - start_mm), 0], [0, 0, 0, 1]))


class _Header(NamedTuple):
    """What a returned file says of itself."""

    modality: str
    approved: bool
    at: str  # when it was approved or, if it does not say, when it came
    by: str
    series: list[str]
    frames: list[str]
    key: object = ""  # which stands for the file in the cache


def returned_sets(scans: Sequence[DraftedScan], types: Types, cache: Cache) -> Iterator[ReturnedSet]:
    """Find the draft that each approved structure set answers. Any other file, such as an echoed draft, is none."""
    owners: dict[Path, list[DraftedScan]] = {}
    for scan in scans:
        for path in scan.returned:
            owners.setdefault(path, []).append(scan)
    headers = {path: _header(path, theirs, cache) for path, theirs in owners.items()}
    for path, header in ((path, header) for path, header in headers.items() if header.approved):
        at = datetime.fromisoformat(header.at)
        # A set that is older than a draft, such as that of an earlier course, is no review of it.
        seen = [s for s in owners[path] if s.created.timestamp() <= s.returned[path] and s.created < at + _CLOCKS_APART]
        own = [scan for scan in seen if scan.identity.series in header.series]
        cts = {scan: [ct for ct in scan.cts if _is_drawn_on(header, ct.identity)] for scan in seen}
        found = own or _answered_on_ct(cts) or [scan for scan in seen if _is_drawn_on(header, scan.identity)]
        ambiguous = len(found) > 1
        for scan in found:
            on, others = [] if own else cts[scan], [p for p in scan.returned if headers[p].modality == "REG"][::-1]
            files = [ct.targets / name for ct in on if ct.targets for name in ("registration.tfm", "targets.csv")]
            files.append(scan.review / RECORD)
            sources = ([headers[each].key for each in (path, *others)], types, bool(own), len(on), files, ambiguous)
            approval = scan, "ct" if on else "mr", at, (header.by,), sources
            yield ReturnedSet(*approval, path, types, bool(own), on, others, ambiguous)


def _is_drawn_on(header: _Header, scan: Identity) -> bool:
    return scan.series in header.series or scan.frame in header.frames


def _answered_on_ct(cts: dict[DraftedScan, list[PairedCt]]) -> list[DraftedScan]:
    """Of the drafts with targets on a set's CT, prefer those whose targets stand."""
    paired = [scan for scan in cts if cts[scan]]
    return [scan for scan in paired if not all(ct.withdrawn for ct in cts[scan])] or paired


def _header(path: Path, scans: Sequence[DraftedScan], cache: Cache) -> _Header:
    """Read a file that has come for the patient of `scans`. If it is damaged, it may be the last approval of any."""
    try:
        key = "header", str(path), path.stat().st_size, path.stat().st_mtime_ns  # the node never changes it
        return _Header(*cache.value(key, partial(_read_header, path, scans[0].returned[path])))._replace(key=key)
    except (TumSamError, OSError):
        return _Header("", True, datetime.now().astimezone().isoformat(), "", [s.identity.series for s in scans], [])


def _read_header(path: Path, came_at: float) -> _Header:
    with parsing(path):
        dataset, at = read_dataset(path, pixels=False), datetime.fromtimestamp(came_at)
        if day := day_in(dataset, "ReviewDate"):
            at = datetime.combine(day, at.time())
            with suppress(ValueError, TypeError):
                at = datetime.combine(day, TM(text_in(dataset, "ReviewTime")))
        modality, rois = text_in(dataset, "Modality"), dataset.get("StructureSetROISequence") or ()
        return _Header(
            modality=modality,
            approved=modality == "RTSTRUCT" and text_in(dataset, "ApprovalStatus").upper() == "APPROVED",
            at=at.astimezone().isoformat(),
            by=text_in(dataset, "ReviewerName").replace("^", " "),
            series=sorted(named_series(dataset)),
            frames=sorted({text_in(roi, "ReferencedFrameOfReferenceUID") for roi in rois} - {""}),
        )


def _typed(file: MaskFile, types: Types) -> MaskFile:
    """Apply the site's names, and refuse a set that leaves open which lesions were approved."""
    # A candidate that someone has renamed is what its new name says.
    segments = [
        Segment(each.name, each.label, terminology=TISSUE, status=ACCEPTED)
        if each.status == CANDIDATE and not each.is_named_as_candidate
        else each
        for each in file.segments
    ]
    for roi_type, name in ((roi_type, name) for roi_type, names in types.items() for name in names):
        for place, each in enumerate(segments):
            if matching([each], name) and (not each.type or (roi_type != GTV and name != "*")):
                segments[place] = replace(each, roi_type=roi_type)
    drawn = (each for each, outlines in zip(segments, file.outlines_mm, strict=False) if outlines)
    if unknown := [f'"{each.name}"' for each in drawn if each.status == ACCEPTED and not each.type]:
        cause = f"{file.path} does not say what these are: {', '.join(unknown)}."
        raise TumSamError(cause, code="unclear_structures")
    if segments and not any(each.type == GTV or each.status == REJECTED for each in segments):
        raise TumSamError(f"{file.path} has no GTV, so it may have been approved for its organs.", code="no_gtv")
    return replace(file, segments=segments)
