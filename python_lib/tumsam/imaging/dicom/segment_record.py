"""A segment's status, decision and notes in an RTSTRUCT or a SEG: as text for people, and in a private field."""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from pydicom import Dataset

from tumsam.errors import check_format_version
from tumsam.imaging.dicom.fields import MAKER, day_in, text_in
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.segments import TISSUE, Segment
from tumsam.imaging.structure_types import (
    ACCEPTED,
    CANDIDATE,
    DRAFT,
    GTV,
    REJECTED,
    TARGET_TYPES,
    Origin,
    RoiType,
    Status,
    may_be_lesion,
)
from tumsam.imaging.tags import ALGORITHM_TAG, CHECKSUM_TAG, DOUBTED_TAG
from tumsam.notes import Note, NoteCode, Signature

UNKNOWN_ORIGIN = "Origin not known"  # the algorithm's name in a SEG, which must state some origin
NO_LESIONS = Segment("No lesions", 1, terminology=TISSUE)  # both formats need a structure, even if it is empty
_FORMAT_VERSION = 1
_GROUP, _ELEMENT = 0x0099, 0x01
_MOST_BYTES = 1024
# Planning systems drop private fields, so a description starts with the status and the codes of unsettled queries.
DESCRIPTION = re.compile(rf"\[{MAKER}((?: \w+=?\w*)*)\] *(.*)", re.DOTALL)
_UNSETTLED = "A query on this scan had not been answered yes when these contours left TumSam."


def stated_type(segment: Segment) -> RoiType:
    """Give the type that other programs are told. A finding that does not count must not arrive there as a GTV."""
    unstated = segment.status in (CANDIDATE, REJECTED) or segment.type == RoiType.OTHER
    return RoiType.UNKNOWN if unstated else segment.type or RoiType(segment.tags.get(DOUBTED_TAG, ""))


def add_record(item: Dataset, segment: Segment, description_keyword: str, checksum: str) -> None:
    """Describe a segment in its item of a structure set or a SEG. `checksum` is that of its contours there."""
    marks = [segment.status, *(f"{note.code}={note.answer}" for note in segment.notes if note.holds_back)]
    notes = sorted(segment.notes, key=lambda note: not note.question)
    words = [f"[{' '.join([MAKER, *filter(None, marks)])}]", f"{segment.review()}." if segment.status else "", *notes]
    if len(encoded := " ".join(" ".join(map(str, words)).split()).encode(errors="replace")) > _MOST_BYTES:
        encoded = encoded[: _MOST_BYTES - 3] + b"..."
    if segment.status or notes:
        setattr(item, description_keyword, encoded.decode(errors="ignore"))
    record = json.dumps({"format_version": _FORMAT_VERSION, "tags": segment.own_tags() | {CHECKSUM_TAG: checksum}})
    item.private_block(_GROUP, MAKER, create=True).add_new(_ELEMENT, "UT", record)


def checksum_of(parts: Iterable[np.ndarray]) -> str:
    """Give a checksum of a structure's polygons in millimetres, or of its frames."""
    checksum = 0
    for part in parts:
        checksum = zlib.crc32((np.packbits(part) if part.dtype == bool else part.round(2) + 0.0).tobytes(), checksum)
    return f"{checksum:08x}"


class Stated(NamedTuple):
    """What DICOM's standard fields say of a structure."""

    origin: str
    roi_type: str
    algorithm: str
    description: str


def described(plain: Segment, item: Dataset, dataset: Dataset, stated: Stated, parts: Iterable[np.ndarray]) -> Segment:
    """Add to a segment what its item and its file say of how it was made and reviewed. `parts` are its contours."""
    roi_type = RoiType("" if stated.roi_type.upper() in ("NONE", "UNDEFINED") else stated.roi_type.upper())
    if (tags := _record_in(item)) is None:
        segment = _with_type(_without_record(plain, dataset, stated), roi_type, False)
    else:
        segment = replace(Segment.from_tags(plain.name, plain.label, plain.colour, tags), terminology=plain.terminology)
        segment = segment.as_of(checksum_of(parts))
        if stated_type(segment) not in (roi_type, stated.roi_type):
            segment = _with_type(segment, roi_type, True)
    verdict = {"APPROVED": ACCEPTED, "REJECTED": REJECTED}.get(text_in(dataset, "ApprovalStatus").upper())
    if not verdict or segment.status in (verdict, CANDIDATE, REJECTED):
        return segment
    reviewer = ", ".join(filter(None, text_in(dataset, "ReviewerName").split("^")))
    return segment.decided(verdict, Signature(reviewer, str(day_in(dataset, "ReviewDate") or "")) if reviewer else None)


def _with_type(segment: Segment, roi_type: RoiType, changed: bool) -> Segment:
    """Apply a type that another program states. `changed` says that TumSam had written another."""
    if segment.status == CANDIDATE:  # a person has promoted it if it is a GTV now
        return replace(segment.decided(DRAFT), roi_type=GTV) if roi_type == GTV else segment
    # Planning systems give each new structure a default type, which people forget to change.
    if (roi_type and roi_type not in TARGET_TYPES and may_be_lesion(segment.name)) or (changed and not roi_type):
        return replace(segment, roi_type=RoiType.UNKNOWN, tags={**segment.tags, DOUBTED_TAG: roi_type or "NONE"})
    return replace(segment, roi_type=roi_type)


def _without_record(plain: Segment, dataset: Dataset, stated: Stated) -> Segment:
    """Describe another program's structure, or one of TumSam's of which only the description has been kept."""
    known = stated.origin in list(Origin) and stated.algorithm != UNKNOWN_ORIGIN
    origin = Origin(stated.origin if known else "")
    by_program = origin in (Origin.SEMIAUTOMATIC, Origin.AUTOMATIC) and stated.algorithm != MAKER
    tags = {ALGORITHM_TAG: stated.algorithm or "Not stated"} if by_program else {}
    marks, notes = list[str](), list[Note]()
    if ours := DESCRIPTION.fullmatch(stated.description):
        marks, notes = ours[1].split(), [Note("uncoded", f"{plain.name} was described as: {ours[2]}", of_scan=False)]
        queries = (mark.split("=") for mark in marks if "=" in mark)
        notes += [Note(cast(NoteCode, code), _UNSETTLED, "Has that been settled?") for code, _ in queries]
    # Releases up to 0.3.0 stored no status, and called all that they wrote a draft.
    released = text_in(dataset, "Manufacturer") == MAKER and not (ours or _has_records(dataset))
    status = DRAFT if origin == Origin.AUTOMATIC or released else Status.UNKNOWN
    status = CANDIDATE if plain.is_named_as_candidate else status
    status = next((each for each in (REJECTED, CANDIDATE, DRAFT) if each in marks), status)
    return replace(plain, tags=tags, origin=origin, status=status, notes=tuple(notes))


def as_written(file: MaskFile, dataset: Dataset) -> MaskFile:
    """Mark a file of TumSam's as such, and take the notes from the empty structure that stands for no lesions."""
    if not (_has_records(dataset) or text_in(dataset, "Manufacturer") == MAKER):
        return file
    is_empty = [each.name for each in file.segments] == [NO_LESIONS.name]
    is_empty = is_empty and not (any(file.outlines_mm) or any(dataset.get("PixelData") or b""))  # not drawn into since
    return replace(file, ours=True, notes=file.scan_notes, segments=[] if is_empty else file.segments)


def _has_records(dataset: Dataset) -> bool:
    items: Sequence[Dataset] = dataset.get("StructureSetROISequence") or dataset.get("SegmentSequence") or ()
    return any(MAKER in item.private_creators(_GROUP) for item in items)


def _record_in(item: Dataset) -> dict[str, str] | None:
    try:
        stored = item.get_private_item(_GROUP, _ELEMENT, MAKER).value
    except KeyError:
        return None
    record = json.loads(stored)
    check_format_version(record["format_version"], _FORMAT_VERSION, "This DICOM file")
    return record["tags"]
