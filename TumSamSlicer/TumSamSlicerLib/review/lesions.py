"""A physician's review of one segmentation.

Rejected lesions and candidates are kept in a second node. So nothing is ever deleted, and yet no tool that
reads the segmentation, ours or Slicer's, can take them for lesions.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import SimpleITK as sitk
import slicer

from tumsam.contouring.review import check_not_held
from tumsam.errors import TumSamError
from tumsam.imaging import LesionShape, Segment, measure_lesions
from tumsam.imaging.choosing import Chosen, Reason, choose
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.alignment import place
from tumsam.imaging.space.geometry import LPS_TO_RAS, Grid
from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, DRAFT, GTV, REJECTED, RoiType, Status, type_in_name
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import CHECKSUM_TAG, CONFIDENCE_TAG, LOCATION_TAG, PROBABILITY_TAG, REVIEW_TAG
from tumsam.imaging.unclear import UnclearStructures
from tumsam.notes import Answer, Note, Signature, answer_queries, distinct
from tumsam.scene.segmentations import LABELMAP, new_segmentation
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import OWNER, SET_ASIDE, keep_notes, notes_of, scan_of
from TumSamSlicerLib.scene.scan_identity import identified_image
from TumSamSlicerLib.scene.scan_transforms import catch_up
from TumSamSlicerLib.scene.segments import (
    Voxels,
    copy_of,
    description_of,
    index_in,
    labelmap_of,
    redescribe,
    tags_of,
    to_world,
)

# JSON: where on the scan a lesion lay when it was accepted, and when it was given its location.
_ACCEPTED_AT, _LOCATED_AT = "TumSam.AcceptedAt", "TumSam.LocatedAt"
_SAME_PLACE_VOXELS = {_ACCEPTED_AT: 0.25, _LOCATED_AT: 2}
_SET_ASIDE = (REJECTED, CANDIDATE)


class Key(NamedTuple):
    set_aside: bool
    segment_id: str


@dataclass(frozen=True, kw_only=True)
class Lesion(Segment):
    """One segment, measured as it is now. `shape` is None if it is empty. Text that is not known is empty."""

    key: Key
    shape: LesionShape | None
    checksum: str

    @property
    def is_present(self) -> bool:
        return self.shape is not None and not self.key.set_aside

    @property
    def counts(self) -> bool:
        return self.type == GTV and self.is_present

    @property
    def is_candidate(self) -> bool:
        """Whether it was set aside by a run, even if it has since been rejected."""
        return self.status == CANDIDATE or (self.key.set_aside and self.is_named_as_candidate)

    @property
    def confidence(self) -> float | None:
        return _fraction(self.tags.get(CONFIDENCE_TAG, ""))

    @property
    def probability(self) -> float | None:
        return _fraction(self.tags.get(PROBABILITY_TAG, ""))

    @property
    def location(self) -> str:
        return self.tags.get(LOCATION_TAG, "")

    @property
    def reviewed_by(self) -> str:
        return self.decision.by if self.decision else ""

    @property
    def reviewed_at(self) -> str:
        return self.decision.at if self.decision else ""


class _Measured(NamedTuple):
    version: object
    voxels: Voxels
    shape: LesionShape | None
    checksum: str


class Review:
    """The lesions of a segmentation, and the decisions on them. A decision is signed only if there is a `reviewer`."""

    def __init__(self, node: SegmentationNode, reviewer: str = "") -> None:
        self.node, self.reviewer = node, reviewer
        self._measured: dict[Key, _Measured] = {}
        self._described: dict[Key, tuple[int, Segment]] = {}  # with the time of the segment's last change

    @property
    def scan(self) -> ScanNode | None:
        return scan_of(self.node)

    def begin(self, notes: Sequence[Note]) -> None:
        """Take up a result that has just been loaded, with the notes on its scan."""
        keep_notes(self.node, _lasting([*notes_of(self.node), *notes]))
        for lesion in self.lesions():  # which also notes their voxels, so that any edit is noticed
            self.describe(lesion.key, roi_type=lesion.type, notes=_lasting(lesion.notes))

    def lesions(self) -> list[Lesion]:
        """Every segment: the lesions by name, the candidates from the most probable, then the other structures."""
        if not self.node.GetNodeReference(SET_ASIDE):  # so they are as their file had them, all in one node
            for key in [key for key in self._keys() if self._stored(key).status in _SET_ASIDE]:
                self._move(key)
        found = list(map(self.lesion, self._keys()))
        notes = self.notes(found)
        for row, lesion in enumerate(found):
            if not set(notes).issubset(lesion.notes):  # Slicer's files keep only the notes that segments hold
                self.describe(lesion.key, notes=lesion.with_notes(notes).notes)
                found[row] = self.lesion(lesion.key)
        return sorted(found, key=_place_in_list)

    def lesion(self, key: Key) -> Lesion:
        node, stored = self._node(key), self._stored(key)
        _, _, shape, checksum = self._measure(node, key)
        now = stored.as_of(checksum) if stored.status else stored
        if _LOCATED_AT in stored.tags:  # then its location outlasts an edit, for as long as it stays in its place
            now = replace(now, tags={**stored.tags, **now.tags})
        # Where a segment is decides whether it counts, also if it was dragged there in the Data module.
        if key.set_aside != (now.status in _SET_ASIDE):
            now = now.decided(REJECTED if key.set_aside else DRAFT)
        if now.status == ACCEPTED and not now.type:  # as earlier releases stored an accepted "Segment_1"
            now = replace(now, roi_type=GTV)
        centre = self._centre_on_scan(node, shape)
        is_moved = now.status == ACCEPTED and _has_moved(now, _ACCEPTED_AT, centre)
        if is_moved and self.scan and node.GetTransformNodeID() == self.scan.GetTransformNodeID():
            now = now.decided(DRAFT)  # no transform is left to take away, and its file would have the new place
        wanted = {_ACCEPTED_AT: now.status == ACCEPTED, _LOCATED_AT: now.tags.get(LOCATION_TAG)}
        tags = {**{tag: json.dumps(centre) for tag in wanted if wanted[tag] and centre}, **now.tags}
        if (now := replace(now, tags=tags)) != stored:
            redescribe(self.segment(key), node, now)
        # These hold only for as long as it lies elsewhere on the scan, and so are not stored.
        if not now.status or is_moved:
            now = now.decided(DRAFT)
        hidden = (*wanted, LOCATION_TAG) if _has_moved(now, _LOCATED_AT, centre) else wanted
        now = replace(now, tags={tag: text for tag, text in tags.items() if tag not in hidden})
        return Lesion(**vars(now), key=key, shape=shape, checksum=checksum)

    def notes(self, lesions: Sequence[Lesion] | None = None) -> tuple[Note, ...]:
        """The notes on the scan, each with its latest answer. Whoever has the `lesions` saves measuring them again."""
        held = (note for each in (self.lesions() if lesions is None else lesions) for note in each.notes)
        return distinct([*notes_of(self.node), *(note for note in held if note.of_scan)])

    def choose(self, selection: Selection, scan: ScanNode | None, among: Sequence[Lesion] | None = None) -> Chosen:
        """Choose from the segments that have voxels, by the rule for a file."""
        lesions = [each for each in (self.lesions() if among is None else among) if each.shape]

        def draw(places: Sequence[int], _: sitk.Image) -> list[tuple[np.ndarray, Grid]]:
            return [(each.mask, each.grid_for(scan)) for each in (self.voxels(lesions[at].key) for at in places)]

        file = MaskFile(
            Path("the review"), lesions, draw, lambda: identified_image(scan), ours=True, notes=self.notes()
        )
        try:
            return choose(file, None, replace(selection, aligned=True))
        except UnclearStructures as error:
            remedy = "Give each its type, or reject what does not count."
            raise TumSamError(f"T{error.cause[1:]}\n{remedy}", code="unclear_review") from error

    def kept(self) -> list[Lesion]:
        """The GTVs that are neither empty nor set aside."""
        return [lesion for lesion in self.lesions() if lesion.counts]

    def accepted(self) -> list[Lesion]:
        return [lesion for lesion in self.kept() if lesion.status == ACCEPTED]

    def with_neighbours(self, key: Key) -> list[Structure]:
        """A segment, and then what each of the others that are present has within its box."""
        box, found = self.voxels(key).grid, []
        for each in [self.lesion(key), *(other for other in self.lesions() if other.is_present and other.key != key)]:
            voxels = self.voxels(each.key)
            found.append(Structure.of(each, place(voxels.mask, voxels.grid, box, each.name, crop=True)))
        return found

    def set_status(self, key: Key, status: str) -> Key:
        """Record a decision, and return the lesion's key, which changes if the segment changes node."""
        lesions, status = self.lesions(), Status(status)
        if status == REJECTED and self.lesion(key).counts:
            rejected, *others = self.with_neighbours(key)
            check_not_held([rejected], others)
        signature = Signature.now(self.reviewer) if self.reviewer else None
        new = self._stored(key).judged(status, signature, [each.name for each in lesions])
        if key.set_aside != (status in _SET_ASIDE):
            key = self._move(key)
        tags = {tag: text for tag, text in new.tags.items() if tag not in (_ACCEPTED_AT, CHECKSUM_TAG)}
        redescribe(self.segment(key), self.holder(key), replace(new, tags=tags))
        return self.lesion(key).key  # which notes the voxels and the place that were decided on

    def answer(self, query: str, answer: Answer) -> None:
        """Settle a query, which is given by its code."""
        lesions, notes = self.lesions(), self.notes()
        every = distinct([*notes, *(note for each in lesions for note in each.notes)])
        answered = answer_queries(every, {query: answer}, Signature.of_reviewer(self.reviewer))
        keep_notes(self.node, [answered.get(note, note) for note in notes])
        for lesion in lesions:
            self.describe(lesion.key, notes=tuple(answered.get(note, note) for note in lesion.notes))

    def rename(self, key: Key, name: str) -> None:
        """Rename a segment. It keeps its type, unless the new name rules that out."""
        if not (name := " ".join(name.split())):
            raise TumSamError("A structure needs a name.")
        if any(other.key != key and other.name.casefold() == name.casefold() for other in self.lesions()):
            raise TumSamError(f'Another structure is already named "{name}". Choose another name.')
        renamed = replace(lesion := self.lesion(key), name=name)
        self.describe(key, name=name, roi_type=renamed.type or type_in_name(name) or lesion.type)

    def set_type(self, key: Key, type: str) -> None:
        lesion, type = self.lesion(key), RoiType(type)
        if replace(lesion, roi_type=type).type != type:
            raise TumSamError(f'The name "{lesion.name}" makes it a {type_in_name(lesion.name)}. Rename it first.')
        self.describe(key, roi_type=type)

    def locate(self, key: Key, location: str) -> None:
        """Give a lesion a location, which holds for as long as the lesion stays where it is now."""
        self.describe(key, {LOCATION_TAG: location, _LOCATED_AT: ""})
        self.lesion(key)

    def describe(self, key: Key, tags: dict[str, str] | None = None, **fields: Any) -> None:
        """Change some of a segment's tags, and of its fields as a `Segment`. A tag that is empty is removed."""
        stored = self._stored(key)
        tags = {tag: text for tag, text in {**stored.tags, **(tags or {})}.items() if text}
        redescribe(self.segment(key), self._node(key), replace(stored, tags=tags, **fields))

    def add(self, like: slicer.vtkSegment, voxels: Voxels, wanted: Key) -> Key:
        """Add a copy of a segment, with these voxels in a layer of its own. An empty or taken ID is replaced."""
        segmentation = self.holder(wanted).GetSegmentation()
        segment = copy_of(like, voxels.labelmap_for(self.holder(wanted)))
        segmentation.AddSegment(segment, "" if segmentation.GetSegment(wanted.segment_id) else wanted.segment_id)
        return Key(wanted.set_aside, segmentation.GetSegmentIdBySegment(segment))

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

    def holder(self, key: Key) -> SegmentationNode:
        return self.set_aside() if key.set_aside else self.node

    def segment(self, key: Key) -> slicer.vtkSegment:
        return self._node(key).GetSegmentation().GetSegment(key.segment_id)

    def voxels(self, key: Key) -> Voxels:
        """A segment's voxels as they are now. They must not be changed."""
        return self._measure(self.holder(key), key).voxels

    def set_aside(self) -> SegmentationNode:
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

    def require_decided(self, scan: ScanNode | None) -> Chosen:
        """Give the accepted lesions, and refuse while there are others that nobody has decided on."""
        chosen = self.choose(Selection(want=Want.LESIONS, accepted_only=True), scan)
        if drafts := [each.segment.name for each in chosen.left_out if each.reason == Reason.NOT_ACCEPTED]:
            raise TumSamError(f"Accept or reject every lesion first. Not reviewed: {', '.join(drafts)}.")
        return chosen

    def require_voxels(self) -> None:
        """We add and move only voxels, and a surface or an imported RTSTRUCT's outlines cannot be had from them."""
        if self.node.GetSegmentation().GetSourceRepresentationName() != LABELMAP:
            raise TumSamError(
                f'"{self.node.GetName()}" is stored as surfaces or outlines, which this would lose. '
                "First make the binary labelmap its source, in the Segmentations module."
            )

    def _keys(self) -> list[Key]:
        nodes = filter(None, (self.node, self.node.GetNodeReference(SET_ASIDE)))
        return [Key(node is not self.node, each) for node in nodes for each in node.GetSegmentation().GetSegmentIDs()]

    def _node(self, key: Key) -> SegmentationNode:
        return self.node.GetNodeReference(SET_ASIDE) if key.set_aside else self.node

    def _stored(self, key: Key) -> Segment:
        segment = self.segment(key)
        if key not in self._described or self._described[key][0] != segment.GetMTime():
            # Up to release 0.3.0 the place was part of the decision.
            if found := re.search(r'"centre": (\[.*\])', (tags := tags_of(segment)).get(REVIEW_TAG, "")):
                segment.SetTag(_ACCEPTED_AT, found[1])
                segment.SetTag(REVIEW_TAG, tags[REVIEW_TAG].replace(f", {found[0]}", ""))
            self._described[key] = segment.GetMTime(), description_of(segment, self._node(key))
        return self._described[key][1]

    def _measure(self, node: SegmentationNode, key: Key) -> _Measured:
        label = node.GetSegmentation().GetSegment(key.segment_id).GetLabelValue()
        version = (labelmap_of(node, key.segment_id).GetMTime(), label)
        if not (before := self._measured.get(key)) or before.version != version:
            voxels = Voxels.of(node, key.segment_id)
            checksum, grid, shape = voxels.checksum, voxels.grid, None
            # Saving crops the labelmap, whose origin is then rounded in another way. That must not look like an edit.
            if before and before.checksum == checksum and np.allclose(before.voxels.grid.affine, grid.affine):
                shape = before.shape
            elif voxels.mask.size:
                (shape,) = measure_lesions(grid.image(voxels.mask.view(np.uint8)))
            self._measured[key] = _Measured(version, voxels, shape, checksum)
        return self._measured[key]

    def _centre_on_scan(self, node: SegmentationNode, shape: LesionShape | None) -> list[float] | None:
        if not (shape and self.scan and self.scan.GetImageData()):
            return None
        return index_in(self.scan, to_world(node, LPS_TO_RAS * shape.centre_lps_mm)).round(2).tolist()

    def _move(self, key: Key) -> Key:
        self.require_voxels()
        # It keeps its ID if it can, so that what was drawn before a rejection can still be undone.
        moved = self.add(self.segment(key), self.voxels(key), key._replace(set_aside=not key.set_aside))
        self.holder(key).RemoveSegment(key.segment_id)
        return moved


def lesions_in(chosen: Chosen) -> list[Lesion]:
    """The segments that `Review.choose` has chosen."""
    return cast(list[Lesion], chosen.segments)


def _lasting(notes: Sequence[Note]) -> tuple[Note, ...]:
    """Leave out the notes on what was set aside. A review holds those structures itself, and may bring them back."""
    return distinct(note for note in notes if note.code not in ("set_aside", "rejected"))


def _has_moved(segment: Segment, tag: str, now: list[float] | None) -> bool:
    then = json.loads(segment.tags.get(tag, "null"))
    return bool(then and now and not np.allclose(then, now, atol=_SAME_PLACE_VOXELS[tag]))


def _fraction(text: str) -> float | None:
    return float(text) if re.fullmatch(r"\d(\.\d+)?", text) else None


def _place_in_list(lesion: Lesion) -> tuple[bool, bool, float, str]:
    """A candidate keeps its place when it is rejected, so that it does not push the lesions out of view."""
    candidate = lesion.is_candidate
    return lesion.type != GTV, candidate, -(lesion.probability or 0) if candidate else 0, _sortable(lesion.name)


def _sortable(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(6), name)
