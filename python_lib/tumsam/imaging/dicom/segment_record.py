"""A segment's status, decision and notes in an RTSTRUCT or a SEG: as text for people, and in a private field."""

import json
from collections.abc import Sequence
from dataclasses import replace

from pydicom import Dataset

from tumsam.errors import check_format_version
from tumsam.imaging.dicom.fields import MAKER, day_in, text_in
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.segments import TISSUE, Segment
from tumsam.imaging.structure_types import (
    ACCEPTED,
    ALGORITHM_TAG,
    CANDIDATE,
    CHECKSUM_TAG,
    DRAFT,
    REJECTED,
    Origin,
    RoiType,
    Status,
)
from tumsam.notes import Signature

UNKNOWN_ORIGIN = "Origin not known"  # the algorithm's name in a SEG, which must state some origin
NO_LESIONS = Segment("No lesions", 1, terminology=TISSUE)  # both formats need a structure, even if it is empty
_FORMAT_VERSION = 1
_GROUP, _ELEMENT = 0x0099, 0x01
_MOST_BYTES = 1024


def stated_type(segment: Segment) -> RoiType:
    """Give the type that other programs are told. A finding that does not count must not arrive there as a GTV."""
    unstated = segment.status in (CANDIDATE, REJECTED) or segment.type == RoiType.OTHER
    return RoiType.UNKNOWN if unstated else segment.type


def add_record(item: Dataset, segment: Segment, description_keyword: str) -> None:
    """Describe a segment in its item of a structure set or a SEG."""
    review = segment.review() if segment.status else ""
    notes = sorted(segment.notes, key=lambda note: not note.question)
    text = " ".join(filter(None, [review and f"{review[0].upper()}{review[1:]}.", *map(str, notes)]))
    if len(encoded := " ".join(text.split()).encode(errors="replace")) > _MOST_BYTES:
        encoded = encoded[: _MOST_BYTES - 3] + b"..."
    if encoded:
        setattr(item, description_keyword, encoded.decode(errors="ignore"))
    tags = {tag: value for tag, value in segment.own_tags().items() if tag != CHECKSUM_TAG}
    record = json.dumps({"format_version": _FORMAT_VERSION, "tags": tags})
    item.private_block(_GROUP, MAKER, create=True).add_new(_ELEMENT, "UT", record)


def described(plain: Segment, item: Dataset, dataset: Dataset, origin: str, roi_type: str, algorithm: str) -> Segment:
    """Add to a segment what its item and its file say of how it was made and reviewed."""
    made = Origin(origin if origin in list(Origin) and algorithm != UNKNOWN_ORIGIN else "")
    stated = RoiType("" if roi_type.upper() in ("NONE", "UNDEFINED") else roi_type.upper())
    if (tags := _record_in(item)) is not None:
        segment = Segment.from_tags(plain.name, plain.label, plain.colour, tags)
        segment = replace(segment, terminology=plain.terminology, roi_type=stated or segment.roi_type)
        if segment.status == CANDIDATE and stated == RoiType.GTV:  # a person has given it that type since
            segment = segment.decided(DRAFT)
    else:
        by_program = made in (Origin.SEMIAUTOMATIC, Origin.AUTOMATIC) and algorithm != MAKER
        tags = {ALGORITHM_TAG: algorithm or "Not stated"} if by_program else {}
        # Releases up to 0.3.0 stored no status, and called all that they wrote a draft.
        released = text_in(dataset, "Manufacturer") == MAKER and not _has_records(dataset)
        status = DRAFT if made == Origin.AUTOMATIC or released else Status.UNKNOWN
        status = CANDIDATE if plain.is_named_as_candidate and stated != RoiType.GTV else status
        segment = replace(plain, tags=tags, origin=made, roi_type=stated, status=status)
    verdict = {"APPROVED": ACCEPTED, "REJECTED": REJECTED}.get(text_in(dataset, "ApprovalStatus").upper())
    if not verdict or segment.status in (verdict, CANDIDATE, REJECTED):
        return segment
    reviewer = ", ".join(filter(None, text_in(dataset, "ReviewerName").split("^")))
    return segment.decided(verdict, Signature(reviewer, str(day_in(dataset, "ReviewDate") or "")) if reviewer else None)


def as_written(file: MaskFile, dataset: Dataset) -> MaskFile:
    """Mark a file of TumSam's as such, and take the notes from the empty structure that stands for no lesions."""
    if not (_has_records(dataset) or text_in(dataset, "Manufacturer") == MAKER):
        return file
    is_empty = [each.name for each in file.segments] == [NO_LESIONS.name]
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
