"""A physician's review of one segmentation.

Rejected lesions and candidates are kept in a second node. So nothing is ever deleted, and yet no tool that
reads the segmentation, ours or Slicer's, can take them for lesions.
"""

import getpass
import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import slicer

from tumsam.errors import TumSamError
from tumsam.imaging import LesionShape, Segment, lesion_colour, measure_lesions
from tumsam.imaging.structure_types import (
    ACCEPTED,
    CANDIDATE,
    CONFIDENCE_TAG,
    DRAFT,
    GTV,
    LOCATION_TAG,
    ORIGIN_TAG,
    PROBABILITY_TAG,
    PROMPT_TAG,
    REASON_TAG,
    REJECTED,
    REVIEW_TAG,
    STATUS_TAG,
    TYPE_TAG,
    is_nameless,
)
from tumsam.scene.segmentations import LABELMAP, new_segmentation
from tumsam.scene.voxels import LPS_TO_RAS
from TumSamSlicerLib.scene.results import OWNER, SET_ASIDE, scan_of
from TumSamSlicerLib.scene.scan_transforms import catch_up
from TumSamSlicerLib.scene.segments import Voxels, copy_of, index_in, labelmap_of, tags_of, to_world

MANUAL, SEMIAUTOMATIC, AUTOMATIC = "MANUAL", "SEMIAUTOMATIC", "AUTOMATIC"
CHECKSUM_TAG = "TumSam.Checksum"  # of the voxels that the status and the origin speak of
_LOCATED_TAG = "TumSam.LocatedAt"  # JSON: where on the scan it lay when it was given its location
_SLICER_STATUS_TAG = "Segmentation.Status"
_TAGS = (
    *(STATUS_TAG, CONFIDENCE_TAG, PROMPT_TAG, LOCATION_TAG, PROBABILITY_TAG, REASON_TAG, CHECKSUM_TAG, REVIEW_TAG),
    *(ORIGIN_TAG, TYPE_TAG, _LOCATED_TAG, _SLICER_STATUS_TAG, "TerminologyEntry"),
)
_SLICER_STATUS = {DRAFT: "inprogress", ACCEPTED: "completed", REJECTED: "flagged", CANDIDATE: "inprogress"}
_CANDIDATE_NAME = re.compile(r"(small )?candidate \d+", re.IGNORECASE)
_SAME_PLACE_VOXELS, _SAME_LOCATION_VOXELS = 0.25, 2


class Key(NamedTuple):
    set_aside: bool
    segment_id: str


@dataclass(frozen=True)
class Lesion:
    """One segment, measured as it is now. `shape` is None if it is empty. Text that is not known is empty."""

    key: Key
    name: str
    colour: tuple[float, ...]
    status: str
    type: str  # GTV for a lesion; PTV, ORGAN and so on for the other structures
    origin: str
    shape: LesionShape | None
    checksum: str
    confidence: float | None
    probability: float | None
    location: str
    reason: str  # why the run set it aside
    reviewed_by: str
    reviewed_at: str

    @property
    def counts(self) -> bool:
        return self.type == GTV and self.shape is not None and not self.key.set_aside


class _Measured(NamedTuple):
    version: object
    voxels: Voxels
    shape: LesionShape | None
    checksum: str


class Review:
    """The lesions of a segmentation, and the decisions on them. Each decision records `reviewer` and the time."""

    def __init__(self, node: slicer.vtkMRMLSegmentationNode, reviewer: str = "") -> None:
        self.node, self.reviewer = node, reviewer or getpass.getuser()
        self._measured: dict[Key, _Measured] = {}

    @property
    def scan(self) -> slicer.vtkMRMLScalarVolumeNode | None:
        return scan_of(self.node)

    def lesions(self) -> list[Lesion]:
        """Every segment: the lesions by name, the candidates from the most probable, then the other structures."""
        found = [
            self.lesion(Key(node is not self.node, segment_id))
            for node in filter(None, (self.node, self.node.GetNodeReference(SET_ASIDE)))
            for segment_id in node.GetSegmentation().GetSegmentIDs()
        ]
        return sorted(found, key=_place_in_list)

    def lesion(self, key: Key) -> Lesion:
        node = self.node.GetNodeReference(SET_ASIDE) if key.set_aside else self.node
        segment = node.GetSegmentation().GetSegment(key.segment_id)
        _, _, shape, checksum = self._measure(node, key)
        _notice_changes(segment, checksum)
        tags, name = tags_of(segment, *_TAGS), segment.GetName()
        # Where a segment is decides whether it counts, also if it was dragged there in the Data module.
        possible = (REJECTED, CANDIDATE) if key.set_aside else (DRAFT, ACCEPTED)
        status = tags[STATUS_TAG] if tags.get(STATUS_TAG) in possible else possible[0]
        decision = json.loads(tags.get(REVIEW_TAG, "{}")) if status in (ACCEPTED, REJECTED) else {}
        centre, location = self._centre_on_scan(node, shape), tags.get(LOCATION_TAG, "")
        if status == ACCEPTED and _has_moved(decision.get("centre"), centre, _SAME_PLACE_VOXELS):
            status, decision = DRAFT, {}  # for as long as it lies elsewhere on the scan
        if location and centre and _LOCATED_TAG not in tags:
            segment.SetTag(_LOCATED_TAG, json.dumps(centre))
        if _has_moved(json.loads(tags.get(_LOCATED_TAG, "null")), centre, _SAME_LOCATION_VOXELS):
            location = ""
        return Lesion(
            key=key,
            name=name,
            colour=segment.GetColor(),
            status=status,
            type=Segment.from_tags(name, 1, (), tags).type or (GTV if is_nameless(name) else ""),
            origin=tags.get(ORIGIN_TAG, _untagged_origin(node, tags)),
            shape=shape,
            checksum=checksum,
            confidence=_fraction(tags.get(CONFIDENCE_TAG, "")),
            probability=_fraction(tags.get(PROBABILITY_TAG, "")),
            location=location,
            reason=tags.get(REASON_TAG, ""),
            reviewed_by=decision.get("by", ""),
            reviewed_at=decision.get("at", ""),
        )

    def kept(self) -> list[Lesion]:
        """The lesions that count: the GTVs that are neither empty nor set aside."""
        return [lesion for lesion in self.lesions() if lesion.counts]

    def accepted(self) -> list[Lesion]:
        return [lesion for lesion in self.kept() if lesion.status == ACCEPTED]

    def set_status(self, key: Key, status: str) -> Key:
        """Record a decision, and return the lesion's key, which changes if the segment changes node."""
        lesion = self.lesion(key)
        if key.set_aside != (status in (REJECTED, CANDIDATE)):
            key = self._move(key)
        segment = self.segment(key)
        if not key.set_aside and lesion.key.set_aside and _CANDIDATE_NAME.fullmatch(lesion.name):
            self.name_as_next(segment)
        _tag_status(segment, status)
        segment.SetTag(ORIGIN_TAG, lesion.origin)
        segment.SetTag(CHECKSUM_TAG, self._measure(self.holder(key), key).checksum)
        if status in (ACCEPTED, REJECTED):
            at = datetime.now().astimezone().isoformat(timespec="seconds")
            centre = self._centre_on_scan(self.holder(key), self.lesion(key).shape)
            decision = json.dumps({"by": self.reviewer, "at": at, "centre": centre})
            segment.SetTag(REVIEW_TAG, decision.replace("|", r"\u007c"))  # Slicer's files put bars between tags
        # Slicer offers to save a node only if this says that it has changed.
        self.holder(key).StorableModified()
        return key

    def rename(self, key: Key, name: str) -> None:
        """Rename a segment. It keeps its type, unless the new name states another."""
        if not (name := " ".join(name.split())):
            raise TumSamError("A structure needs a name.")
        if any(other.key != key and other.name.casefold() == name.casefold() for other in self.lesions()):
            raise TumSamError(f'Another structure is already named "{name}". Choose another name.')
        earlier = self.lesion(key).type
        self.segment(key).SetName(name)
        self.set_type(key, self.lesion(key).type or earlier)

    def set_type(self, key: Key, type: str) -> None:
        self.segment(key).SetTag(TYPE_TAG, type)
        self.holder(key).StorableModified()
        if (lesion := self.lesion(key)).type != type:
            raise TumSamError(f'The name "{lesion.name}" makes it a {lesion.type}. Rename it first.')

    def locate(self, key: Key, location: str) -> None:
        """Give a lesion a location, which holds for as long as the lesion stays where it is now."""
        self.segment(key).SetTag(LOCATION_TAG, location)
        self.segment(key).RemoveTag(_LOCATED_TAG)
        self.lesion(key)

    def name_as_next(self, segment: slicer.vtkSegment) -> None:
        numbers = (re.match(r"Lesion (\d+)", lesion.name) for lesion in self.lesions())
        number = max((int(match[1]) for match in numbers if match), default=0) + 1
        segment.SetName(f"Lesion {number}")
        segment.SetColor(*lesion_colour(number))

    def reveal(self, key: Key | None) -> None:
        """A set-aside segment is shown only while it is the chosen one."""
        if self.node.GetNodeReference(SET_ASIDE):
            display = self.set_aside().GetDisplayNode()
            display.SetAllSegmentsVisibility(False)
            display.SetVisibility(bool(key and key.set_aside))
        if key:
            self.holder(key).CreateDefaultDisplayNodes()
            self.holder(key).GetDisplayNode().SetSegmentVisibility(key.segment_id, True)
            self.holder(key).GetDisplayNode().SetVisibility(True)

    def centre_world(self, key: Key) -> tuple[float, ...] | None:
        holder, shape = self.holder(key), self.lesion(key).shape
        return to_world(holder, LPS_TO_RAS * shape.centre_lps_mm) if shape else None

    def holder(self, key: Key) -> slicer.vtkMRMLSegmentationNode:
        return self.set_aside() if key.set_aside else self.node

    def segment(self, key: Key) -> slicer.vtkSegment:
        return self.holder(key).GetSegmentation().GetSegment(key.segment_id)

    def voxels(self, key: Key) -> Voxels:
        """A segment's voxels as they are now. They must not be changed."""
        return self._measure(self.holder(key), key).voxels

    def set_aside(self) -> slicer.vtkMRMLSegmentationNode:
        node = self.node.GetNodeReference(SET_ASIDE)
        if node is None:
            node = new_segmentation(self.node.GetScene(), f"{self.node.GetName()} set aside", self.scan)
            node.SetAndObserveTransformNodeID((self.scan or self.node).GetTransformNodeID())
            node.GetDisplayNode().SetVisibility(False)
            node.GetDisplayNode().SetVisibility2DFill(False)
            node.GetDisplayNode().SetSliceIntersectionThickness(2)
            node.SetNodeReferenceID(OWNER, self.node.GetID())
            self.node.SetNodeReferenceID(SET_ASIDE, node.GetID())
        elif self.scan:
            catch_up(node, self.scan)  # nobody thinks of this node when they move a scan
        return node

    def require_decided(self) -> None:
        if drafts := [lesion.name for lesion in self.kept() if lesion.status == DRAFT]:
            raise TumSamError(f"Accept or reject every lesion first. Not reviewed: {', '.join(drafts)}.")

    def require_voxels(self) -> None:
        """We add and move only voxels, and a surface or an imported RTSTRUCT's outlines cannot be had from them."""
        if self.node.GetSegmentation().GetSourceRepresentationName() != LABELMAP:
            raise TumSamError(
                f'"{self.node.GetName()}" is stored as surfaces or outlines, which this would lose. '
                "First make the binary labelmap its source, in the Segmentations module."
            )

    def _measure(self, node: slicer.vtkMRMLSegmentationNode, key: Key) -> _Measured:
        label = node.GetSegmentation().GetSegment(key.segment_id).GetLabelValue()
        version = (labelmap_of(node, key.segment_id).GetMTime(), label)
        if key not in self._measured or self._measured[key].version != version:
            voxels = Voxels.of(node, key.segment_id)
            shapes = measure_lesions(voxels.grid.image(voxels.mask.view(np.uint8))) if voxels.mask.size else []
            self._measured[key] = _Measured(version, voxels, shapes[0] if shapes else None, voxels.checksum)
        return self._measured[key]

    def _centre_on_scan(self, node: slicer.vtkMRMLSegmentationNode, shape: LesionShape | None) -> list[float] | None:
        if not (shape and self.scan and self.scan.GetImageData()):
            return None
        return index_in(self.scan, to_world(node, LPS_TO_RAS * shape.centre_lps_mm)).round(2).tolist()

    def _move(self, key: Key) -> Key:
        self.require_voxels()
        source, target = self.holder(key), self.holder(Key(not key.set_aside, ""))
        moved = copy_of(self.segment(key), Voxels.of(source, key.segment_id).labelmap_for(target))
        target.GetSegmentation().AddSegment(moved)
        source.GetSegmentation().RemoveSegment(key.segment_id)
        return Key(not key.set_aside, target.GetSegmentation().GetSegmentIdBySegment(moved))


def _notice_changes(segment: slicer.vtkSegment, checksum: str) -> None:
    """Whatever changed its voxels, a segment is then no longer accepted, nor a model's work alone."""
    tags = tags_of(segment, CHECKSUM_TAG, STATUS_TAG, ORIGIN_TAG)
    accepted, automatic = tags.get(STATUS_TAG) == ACCEPTED, tags.get(ORIGIN_TAG) == AUTOMATIC
    if tags.get(CHECKSUM_TAG) == checksum or not (accepted or automatic):
        return
    segment.SetTag(CHECKSUM_TAG, checksum)
    if CHECKSUM_TAG in tags:  # or else we see it for the first time
        if accepted:
            _tag_status(segment, DRAFT)
        if automatic:
            segment.SetTag(ORIGIN_TAG, SEMIAUTOMATIC)


def _has_moved(then: list[float] | None, now: list[float] | None, voxels: float) -> bool:
    return bool(then and now and not np.allclose(then, now, atol=voxels))


def _tag_status(segment: slicer.vtkSegment, status: str) -> None:
    segment.SetTag(STATUS_TAG, status)
    segment.SetTag(_SLICER_STATUS_TAG, _SLICER_STATUS[status])
    segment.RemoveTag(REVIEW_TAG)


def _untagged_origin(node: slicer.vtkMRMLSegmentationNode, tags: dict[str, str]) -> str:
    if CONFIDENCE_TAG in tags or PROMPT_TAG in tags:  # an earlier release, which did not note edits
        return SEMIAUTOMATIC
    # Segment Editor gives a status to what it draws. A file's other segments may come from any program.
    from_a_file = node.GetStorageNode() and node.GetStorageNode().GetFileName()
    return "" if from_a_file and _SLICER_STATUS_TAG not in tags else MANUAL


def _fraction(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d(\.\d+)?", text) else None


def _place_in_list(lesion: Lesion) -> tuple[bool, bool, float, str]:
    """A candidate keeps its place when it is rejected, so that it does not push the lesions out of view."""
    candidate = lesion.status == CANDIDATE or (lesion.key.set_aside and bool(_CANDIDATE_NAME.fullmatch(lesion.name)))
    return lesion.type != GTV, candidate, -(lesion.probability or 0) if candidate else 0, _sortable(lesion.name)


def _sortable(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(6), name)
