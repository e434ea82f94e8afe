"""A segment: all that is known of one structure but its voxels, and the tags in which every format stores that."""

import colorsys
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tumsam.imaging.structure_types import (
    ACCEPTED,
    CANDIDATE,
    DRAFT,
    GTV,
    REJECTED,
    Origin,
    RoiType,
    Status,
    type_in_name,
)
from tumsam.imaging.tags import (
    ALGORITHM_TAG,
    CHECKSUM_TAG,
    CONFIDENCE_TAG,
    DOUBTED_TAG,
    LOCATION_TAG,
    NOTES_TAG,
    ORIGIN_TAG,
    PROMPT_TAG,
    REVIEW_TAG,
    STATUS_TAG,
    TYPE_TAG,
)
from tumsam.notes import Note, Signature, distinct, notes_from_json, notes_to_json

_TYPE_LIST = "Segmentation category and type - 3D Slicer General Anatomy list"
_REGION_LIST = "Anatomic codes - DICOM master list"
_TERMINOLOGY_TAG, _SLICER_STATUS_TAG = "TerminologyEntry", "Segmentation.Status"
_TAGS_OF_FIELDS = (STATUS_TAG, ORIGIN_TAG, TYPE_TAG, REVIEW_TAG, NOTES_TAG)
_SLICER_STATUS = {ACCEPTED: "completed", REJECTED: "flagged"}
_OWN_LESION, _OWN_CANDIDATE = re.compile(r"Lesion \d+( \(\d+\))?"), re.compile(r"(Small c|C)andidate \d+")
# SNOMED's codes for the target volumes, and for a neoplasm, a primary one and a secondary one.
_TYPE_OF_CODE = {"228792002": RoiType.CTV, "228793007": RoiType.PTV}
_TYPE_OF_CODE |= dict.fromkeys(("228791009", "108369006", "86049000", "14799000"), GTV)
_ANATOMICAL_STRUCTURE = "123037004"


class Code(NamedTuple):
    scheme: str
    value: str
    meaning: str


class Terminology(NamedTuple):
    category: Code
    type: Code
    region: Code | None = None


TISSUE = Terminology(Code("SCT", "85756007", "Tissue"), Code("SCT", "85756007", "Tissue"))
# "Mass" is the term that Slicer's default list has, and it claims no diagnosis.
MASS = Terminology(Code("SCT", "49755003", "Morphologically Altered Structure"), Code("SCT", "4147007", "Mass"))
BRAIN_MASS = MASS._replace(region=Code("SCT", "12738006", "Brain"))


@dataclass(frozen=True)
class Segment:
    """What one label value stands for. `colour` is red, green and blue from 0 to 1.

    `roi_type` is the type that its file or a person stated, and `type` the one to go by. `decision` tells who accepted
    or rejected it. `notes` are its own and its scan's, so that they go wherever it goes.
    """

    name: str
    label: int
    colour: tuple[float, ...] = (0.95, 0.26, 0.21)
    tags: Mapping[str, str] = field(default_factory=dict)
    terminology: Terminology = BRAIN_MASS
    origin: Origin = Origin.AUTOMATIC
    roi_type: RoiType = RoiType.UNKNOWN
    status: Status = DRAFT
    decision: Signature | None = None
    notes: tuple[Note, ...] = ()

    def __post_init__(self) -> None:
        for name, kind in (("origin", Origin), ("roi_type", RoiType), ("status", Status)):
            object.__setattr__(self, name, kind(getattr(self, name)))  # scripts give them as text

    @property
    def type(self) -> RoiType:
        """Its type by what is stated, or else by its name or terminology. It is unknown if those do not tell."""
        named, coded = type_in_name(self.name), _TYPE_OF_CODE.get(self.terminology.type.value)
        # A PTV is often made from a copy of its lesion, with that lesion's tags.
        if named in (RoiType.PTV, RoiType.CTV):
            return named
        if DOUBTED_TAG in self.tags:
            return self.roi_type
        found_by_us = self.is_numbered_lesion or CONFIDENCE_TAG in self.tags or PROMPT_TAG in self.tags
        anatomy = RoiType.ORGAN if self.terminology.category.value == _ANATOMICAL_STRUCTURE else RoiType.UNKNOWN
        return self.roi_type or (GTV if found_by_us else named or coded or anatomy)

    @property
    def is_numbered_lesion(self) -> bool:
        """Whether it has a name that TumSam gave it."""
        return bool(_OWN_LESION.fullmatch(self.name) or _OWN_CANDIDATE.fullmatch(self.name))

    @property
    def is_named_as_candidate(self) -> bool:
        return bool(_OWN_CANDIDATE.fullmatch(self.name))

    @property
    def is_by_ai(self) -> bool:
        """Whether TumSam found and drew it with no one's help."""
        return self.origin == Origin.AUTOMATIC and ALGORITHM_TAG not in self.tags

    def review(self) -> str:
        """Say how far its review has come, as in "accepted by Ann Lee on 2024-01-31 at 14:05"."""
        words = {Status.UNKNOWN: "no review recorded", CANDIDATE: "set aside", DRAFT: "not accepted"}
        return words.get(self.status) or f"{self.status}{f' by {self.decision}' if self.decision else ''}"

    def decided(self, status: Status, signature: Signature | None = None) -> "Segment":
        """Give it a new status. Only an acceptance or a rejection is signed."""
        return replace(self, status=status, decision=signature if status in (ACCEPTED, REJECTED) else None)

    def judged(self, status: Status, signature: Signature | None, names: Iterable[str]) -> "Segment":
        """Record a reviewer's decision. What is accepted is a lesion, and a candidate is numbered after `names`."""
        segment = self.decided(status, signature)
        if status not in (ACCEPTED, DRAFT):
            return segment
        if self.is_named_as_candidate:
            number = next_lesion_number(names)
            segment = replace(segment, name=f"Lesion {number}", colour=lesion_colour(number))
        return replace(segment, roi_type=GTV) if status == ACCEPTED and not segment.type else segment

    def with_notes(self, notes: Sequence[Note]) -> "Segment":
        return replace(self, notes=distinct([*self.notes, *notes]))

    def without_scan_notes(self) -> "Segment":
        return replace(self, notes=tuple(note for note in self.notes if not note.of_scan))

    def as_of(self, checksum: str) -> "Segment":
        """Note its voxels' checksum. If they have changed, it is not accepted, located or a model's work alone."""
        noted = replace(self, tags={**self.tags, CHECKSUM_TAG: checksum})
        if self.tags.get(CHECKSUM_TAG, checksum) == checksum:
            return noted
        noted = replace(noted, tags={tag: text for tag, text in noted.tags.items() if tag != LOCATION_TAG})
        noted = replace(noted, origin=Origin.SEMIAUTOMATIC) if self.origin == Origin.AUTOMATIC else noted
        return noted.decided(DRAFT) if self.status == ACCEPTED else noted

    def own_tags(self) -> dict[str, str]:
        """Give what only TumSam knows of it, as every format stores that."""
        decision = json.dumps(self.decision._asdict()) if self.decision else ""
        stored = {REVIEW_TAG: decision, NOTES_TAG: notes_to_json(self.notes) if self.notes else ""}
        stored = {tag: text.replace("|", r"\u007c") for tag, text in stored.items()}  # Slicer puts bars between tags
        fields = {STATUS_TAG: self.status, TYPE_TAG: self.roi_type, **stored}
        tags = {tag: str(text) for tag, text in {**self.tags, **fields}.items() if tag.startswith("TumSam.") and text}
        return tags | {ORIGIN_TAG: str(self.origin)}

    def slicer_tags(self) -> dict[str, str]:
        """Give all its tags in Slicer, whose own status for work that nobody has approved is "in progress"."""
        category, kind, region = ("^".join(code or ("", "", "")) for code in self.terminology)
        entry = "~".join([_TYPE_LIST, category, kind, "^^", _REGION_LIST, region, "^^"])
        own = {_SLICER_STATUS_TAG: _SLICER_STATUS.get(self.status, "inprogress")} if self.status else {}
        if _TERMINOLOGY_TAG not in self.tags or _terminology_in(self.tags) != self.terminology:
            own[_TERMINOLOGY_TAG] = entry  # or else Slicer's stays, with its modifiers
        return {**self.tags, **self.own_tags(), **own}

    @classmethod
    def from_tags(cls, name: str, label: int, colour: tuple[float, ...], tags: Mapping[str, str]) -> "Segment":
        """Make a segment from `own_tags` or from its tags in Slicer. A tag that is damaged raises ValueError."""
        status = Status(tags.get(STATUS_TAG, ""))
        if status == DRAFT and _OWN_CANDIDATE.fullmatch(name):  # as releases up to 0.3.0 stored candidates
            status = CANDIDATE
        origin = Origin(tags.get(ORIGIN_TAG, Origin.AUTOMATIC if status else ""))  # 0.2.0 tagged none on what it drew
        signature = None
        with suppress(KeyError, TypeError, ValueError):
            decision = json.loads(tags[REVIEW_TAG])
            signature = Signature(decision["by"], decision["at"])
        others = {tag: text for tag, text in tags.items() if tag not in _TAGS_OF_FIELDS}
        segment = cls(name, label, colour, others, _terminology_in(tags), origin, RoiType(tags.get(TYPE_TAG, "")))
        return segment.decided(status, signature).with_notes(notes_from_json(tags.get(NOTES_TAG, "")))


def merged(segments: Sequence[Segment], name: str) -> Segment:
    """Describe a structure that is made from several. It has all their notes, and is no more reviewed than any."""
    first, *others = segments
    if not others:
        return replace(first, name=name, roi_type=first.type)
    statuses, origins, types = ({getattr(each, key) for each in segments} for key in ("status", "origin", "type"))
    status = next(each for each in (REJECTED, CANDIDATE, DRAFT, Status.UNKNOWN, ACCEPTED) if each in statuses)
    mixed = Origin.UNKNOWN if Origin.UNKNOWN in origins else Origin.SEMIAUTOMATIC
    tags = {tag: text for tag, text in first.tags.items() if all(each.tags.get(tag) == text for each in others)}
    result = replace(
        first,
        name=name,
        tags=tags,
        origin=first.origin if len(origins) == 1 else mixed,
        roi_type=first.type if len(types) == 1 else RoiType.UNKNOWN,
        notes=distinct(note for each in segments for note in each.notes),
    )
    return result.decided(status, first.decision if len({each.decision for each in segments}) == 1 else None)


def next_lesion_number(names: Iterable[str]) -> int:
    """Give the number after that of the last "Lesion N" among these names."""
    return max((int(found[1]) for name in names if (found := re.match(r"Lesion (\d+)", name))), default=0) + 1


def lesion_colour(number: int) -> tuple[float, ...]:
    """Give a bright colour for lesion 1, 2, ...; the golden angle keeps neighbouring numbers far apart in hue."""
    return tuple(round(part, 3) for part in colorsys.hsv_to_rgb((number - 1) * 0.381966 % 1, 0.75, 0.95))


def _terminology_in(slicer_tags: Mapping[str, str]) -> Terminology:
    parts = [part.split("^") for part in slicer_tags.get(_TERMINOLOGY_TAG, "").split("~")]
    codes = {place: Code(*part) for place, part in enumerate(parts) if len(part) == 3 and all(part)}
    return Terminology(codes[1], codes[2], codes.get(5)) if 1 in codes and 2 in codes else TISSUE
