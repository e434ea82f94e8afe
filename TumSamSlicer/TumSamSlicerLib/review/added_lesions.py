"""Putting a new outline into a segmentation, and taking back that or a decision.

A lesion is only ever replaced or removed while it has exactly the voxels that we last saw, so no work by hand is lost.
"""

import json
import zlib
from dataclasses import asdict, dataclass, replace

import numpy as np
import slicer

from tumsam.errors import TumSamError
from tumsam.imaging import Segment, lesion_colour
from tumsam.imaging.segments import next_lesion_number
from tumsam.imaging.structure_types import DRAFT, GTV, Origin
from tumsam.imaging.tags import CONFIDENCE_TAG, PROMPT_TAG
from tumsam.notes import distinct
from tumsam.prompting.request import LesionPrompt
from tumsam.scene.segmentations import new_segment
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.review.lesions import Key, Lesion, Review
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.segments import Voxels, copy_of

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelContour:
    """A model's answer. `prompt` gives the same voxels again; it is None if they come in part from elsewhere."""

    voxels: Voxels  # in the scan's coordinates
    like: Segment  # with the model's tags and notes
    prompt: LesionPrompt | None
    run: dict  # the record of its run


@dataclass(frozen=True)
class Snapshot:
    """A lesion's voxels and tags at one moment."""

    voxels: Voxels
    segment: slicer.vtkSegment

    @classmethod
    def of(cls, review: Review, key: Key) -> "Snapshot":
        if key.set_aside or review.segment(key) is None:
            raise TumSamError("That lesion has been rejected or deleted, so nothing was changed.")
        review.require_voxels()
        review.lesion(key)  # brings its tags up to date
        return cls(Voxels.of(review.node, key.segment_id), copy_of(review.segment(key)))

    def require_unchanged(self, review: Review, key: Key) -> None:
        now, name = Snapshot.of(review, key).voxels, review.segment(key).GetName()
        if now.checksum != self.voxels.checksum or not now.grid.matches(self.voxels.grid):
            raise TumSamError(f'"{name}" has been edited or moved meanwhile, so it was left as it is.')


@dataclass(frozen=True)
class Change:
    """A lesion that was added or, if there is a `before`, redrawn."""

    review: Review
    key: Key
    before: Snapshot | None
    after: Snapshot

    def undo(self) -> None:
        self.after.require_unchanged(self.review, self.key)
        if self.before is None:
            self.review.node.RemoveSegment(self.key.segment_id)
            return
        now = self.review.lesion(self.key)
        _put(self.review, self.before.segment, self.before.voxels, self.key.segment_id)
        self.review.describe(self.key, name=now.name, colour=now.colour, roi_type=now.roi_type)


@dataclass(frozen=True)
class Decision:
    """A lesion that was accepted or rejected, as it was before and after."""

    review: Review
    before: Lesion
    after: Lesion

    def undo(self) -> Key:
        """Give the lesion its earlier status and signature, and a promoted candidate its earlier name."""
        review, key, before = self.review, self.after.key, self.before
        if review.segment(key) is None or (now := review.lesion(key)).checksum != before.checksum:
            raise TumSamError(f'"{self.after.name}" has been edited meanwhile, so it was left as it is.')
        key = review.set_status(key, before.status)
        named = before if now.name == self.after.name else now
        review.describe(key, decision=before.decision, name=named.name, colour=named.colour)
        return key


def stored_prompt(review: Review, key: Key, scan: ScanNode) -> LesionPrompt | None:
    """The box and clicks that made a lesion, if it still has the voxels that they gave."""
    stored = json.loads(review.lesion(key).tags.get(PROMPT_TAG, "{}"))
    if stored.get("version") != _FORMAT_VERSION or stored["checksum"] != _checksum(review, key, scan):
        return None
    return LesionPrompt(box=stored["box"], inside=stored["inside"], outside=stored["outside"])


def add(review: Review, like: Segment, voxels: Voxels) -> Key:
    """Add a draft as the next lesion. It has a layer of its own, so it takes no voxel from another."""
    review.require_voxels()
    number = next_lesion_number(each.name for each in review.lesions())
    return _put(review, new_segment(replace(like, name=f"Lesion {number}", colour=lesion_colour(number))), voxels, "")


def apply(review: Review, outline: ModelContour, key: Key | None = None) -> Change:
    """Add a model's outline as a new lesion or, with a `key`, in the place of that lesion's voxels."""
    before = Snapshot.of(review, key) if key else None
    if key:
        _put(review, review.segment(key), outline.voxels, key.segment_id)
    else:
        key = add(review, outline.like, outline.voxels)
    review.describe(key, origin=Origin.SEMIAUTOMATIC)
    if outline.prompt:
        checksum = _checksum(review, key, outline.voxels.node)
        stored = {"version": _FORMAT_VERSION, **asdict(outline.prompt), "checksum": checksum}
        tags = {PROMPT_TAG: json.dumps(stored), CONFIDENCE_TAG: outline.like.tags.get(CONFIDENCE_TAG, "")}
        # What was noted of the outline that this one replaces no longer holds.
        review.describe(key, tags, notes=distinct([*review.notes(), *outline.like.notes]))
    review.set_status(key, DRAFT)
    return Change(review, key, before, Snapshot.of(review, key))


def redraw(review: Review, key: Key, voxels: Voxels) -> Change:
    """Give a lesion other voxels."""
    before = Snapshot.of(review, key)
    _put(review, review.segment(key), voxels, key.segment_id)
    return Change(review, key, before, Snapshot.of(review, key))


def overlaps(review: Review, key: Key) -> list[str]:
    """Name the lesions that this one overlaps. A lesion that is there twice would be counted and exported twice."""
    own, *others = review.with_neighbours(key)
    return [
        f'{max(share, 0.01):.0%} of it lies in "{other.segment.name}". If they are one lesion, reject one.'
        for other in others
        if other.segment.type == GTV and (share := own.share_in(other))
    ]


def _put(review: Review, segment: slicer.vtkSegment, voxels: Voxels, instead_of: str) -> Key:
    if voxels.mask.size:
        voxels = voxels.among_segments_of(review.node, segment.GetName())
    if instead_of:
        review.node.RemoveSegment(instead_of)  # which also clears it from a layer that it shares
    return review.add(segment, voxels, Key(False, instead_of))


def _checksum(review: Review, key: Key, scan: ScanNode) -> int:
    """Of the places of a lesion's voxels in the whole scan."""
    mask = review.voxels(key).within(scan, review.segment(key).GetName())
    indices = np.argwhere(mask.voxels) + [side.start for side in mask.box]
    return zlib.crc32(np.ravel_multi_index(indices.T, volume_grid(scan).shape).astype("<i8").data)
