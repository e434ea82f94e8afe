"""The one rule for which structures of a mask count. Every command and the panel choose through `choose`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.drawn_on import mark_of
from tumsam.imaging.files.label_images import as_labels
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.masks import CANDIDATES, check_belongs, on_grid, open_mask
from tumsam.imaging.scans import AnyPath
from tumsam.imaging.segments import Segment, lesion_colour, merged
from tumsam.imaging.selection import Selection, Want, places_named
from tumsam.imaging.space.geometry import Grid, image_like
from tumsam.imaging.structure_types import (
    ACCEPTED,
    CANDIDATE,
    DRAFT,
    GTV,
    REJECTED,
    TARGET_TYPES,
    RoiType,
    is_nameless,
    is_total,
)
from tumsam.imaging.structures import Structure, with_distinct_labels
from tumsam.imaging.tags import SCAN_TAG, TREATED_TAG
from tumsam.imaging.unclear import UnclearStructures, misnumbered
from tumsam.notes import Note, distinct

MAX_LESIONS = 500
_MOST_CANDIDATES_NAMED = 3
# A structure holds a smaller one of which it covers half, and only combines those that cover nine tenths of it.
_HELD, _COMBINED = 0.5, 0.9


class Reason(StrEnum):
    NOT_CHOSEN = "not_chosen"
    REJECTED = "rejected"
    SET_ASIDE = "set_aside"
    NOT_ACCEPTED = "not_accepted"
    TREATED = "treated"
    OTHER_TYPE = "other_type"
    COMBINED = "combined"
    OF_REJECTED = "of_rejected"
    EMPTY = "empty"


@dataclass(frozen=True)
class LeftOut:
    segment: Segment
    reason: Reason

    def __str__(self) -> str:
        words = {
            Reason.NOT_CHOSEN: "not chosen",
            Reason.TREATED: f"treated on {self.segment.tags.get(TREATED_TAG)}",
            Reason.OTHER_TYPE: f"type {self.segment.type}",
            Reason.COMBINED: "a combined structure",
            Reason.OF_REJECTED: "it holds only a rejected lesion",
            Reason.EMPTY: "empty",
        }
        return f"{self.segment.name} ({words.get(self.reason) or self.segment.review()})"


def in_words(left_out: Sequence[LeftOut]) -> str:
    """Name each segment with its reason. Many candidates are only counted, so that they do not bury the rest."""
    aside = [each for each in left_out if each.reason == Reason.SET_ASIDE]
    if len(aside) <= _MOST_CANDIDATES_NAMED:
        return ", ".join(map(str, left_out))
    return ", ".join([*(str(each) for each in left_out if each not in aside), f"{len(aside)} candidates (set aside)"])


class Chosen:
    """The segments of a mask that count, as `places` in its file, and those that are left out.

    `selection` is the part of the user's that applied to this file.
    """

    def __init__(self, file: MaskFile, like: sitk.Image | None, selection: Selection) -> None:
        self.file, self.selection, self._like = file, selection.for_file(file), like
        self._has_scan = like is not None
        self._masks: dict[int, BoxedMask] = {}
        self._reasons: dict[int, Reason] = {}

    @property
    def like(self) -> sitk.Image:
        """The scan, or else an image of the mask's own grid."""
        self._like = self.file.own_grid() if self._like is None else self._like
        return self._like

    @property
    def places(self) -> list[int]:
        return [place for place in range(len(self.file.segments)) if place not in self._reasons]

    @property
    def segments(self) -> list[Segment]:
        notes = self.file.scan_notes
        return [self.file.segments[place].with_notes(notes) for place in self.places]

    @property
    def left_out(self) -> list[LeftOut]:
        return [LeftOut(self.file.segments[place], reason) for place, reason in sorted(self._reasons.items())]

    @property
    def choice_notes(self) -> list[Note]:
        """State the labels that were read, and name what is left out."""
        name, labels = self.file.path.name, Selection(self.selection.labels)
        notes = [Note("labels", f"Read from {name}: {labels}.")] if labels.labels else []
        return notes + ([Note("left_out", f"Left out of {name}: {in_words(self.left_out)}.")] if self._reasons else [])

    @property
    def notes(self) -> tuple[Note, ...]:
        """All that should go with the structures as a whole: the notes on their scan, and on this choice."""
        return distinct([*self.file.scan_notes, *self.choice_notes])

    def boxed(self) -> BoxedMask:
        """Give all that counts as one mask."""
        check_belongs(self.file, self.places, self.like, self.selection.aligned)
        return on_grid(self.file, self.places, self.like)

    def union(self) -> np.ndarray:
        """Give all that counts as booleans on the whole grid."""
        return self.boxed().whole(Grid.of(self.like).shape)

    def structures(self, may_crop: Collection[int] = ()) -> list[Structure]:
        """Give each segment with its voxels, and with a label of its own. Only some places may reach past the grid."""
        check_belongs(self.file, self.places, self.like, self.selection.aligned)
        masks = (on_grid(self.file, [place], self.like, crop=place in may_crop) for place in self.places)
        return with_distinct_labels(list(map(Structure.of, self.segments, masks)))

    def lesions(self) -> list[Structure]:
        """As `structures`, but where labels stand for tissues, each connected part of them is one lesion."""
        file, structures = self.file, [each.described(roi_type=GTV) for each in self.structures()]
        if file.named or file.numbers_lesions or (len(structures) > 1 and not self.selection.labels):
            lesions = [each if file.named else _numbered(each.segment, each.segment.label, each) for each in structures]
        else:
            pieces = sorted(BoxedMask.union(structures).pieces(), key=lambda each: -each.count)
            segments = [each.segment for each in structures]
            lesions = [_numbered(merged(segments, ""), number, each) for number, each in enumerate(pieces, 1)]
        if len(lesions) > MAX_LESIONS:
            raise TumSamError(
                f"{file.path} holds {len(lesions)} lesions, and the limit is {MAX_LESIONS}. Check that it is a mask."
            )
        return lesions

    def _choose(self) -> None:
        file, selection = self.file, self.selection
        asked = selection.places_in(file)
        if not selection.labels_checked and (found := misnumbered({file.path: file.labels}, selection.labels)):
            self._ask(range(len(file.segments)), found[1])
        again = places_named(file, selection.retreat) if selection.retreat else []
        for place, segment in enumerate(file.segments):
            if reason := self._reason(segment, place in again) if place in asked else Reason.NOT_CHOSEN:
                self._reasons[place] = reason
        if selection.want == Want.ONE_KIND and not (selection.labels or selection.segments):
            self._check_one_kind(asked)
        if selection.want == Want.LESIONS:
            self._check_scan()
            self._reasons |= {place: Reason.EMPTY for place in self.places if not self._mask(place).count}
            if selection.segments != ("*",):
                self._check_lesions(asked)
        if selection.want == Want.LESIONS or Reason.REJECTED in self._reasons.values():
            self._check_nested()

    def _check_scan(self) -> None:
        """Refuse lesions of another scan. Scans without identity can share a grid, as all do in an atlas's space."""
        if check_belongs(self.file, self.places, self.like, self.selection.aligned):
            return
        marks = {each.tags[SCAN_TAG] for each in self.file.segments if each.tags.get(SCAN_TAG)}
        if marks and self._has_scan and marks != {mark_of(self.like)}:
            raise TumSamError(
                f"{self.file.path} was made on a scan with other values than this one.",
                f"Give that scan. If this is the same one after processing, use {setting('aligned')}.",
            )

    def _reason(self, segment: Segment, treat_again: bool) -> Reason | None:
        """Say why a segment does not count, as far as that can be told without its voxels."""
        selection, status = self.selection, segment.status
        if selection.want == Want.AS_STORED:
            return None
        if status == REJECTED:
            return Reason.REJECTED
        own_file = selection.want != Want.LESIONS and self.file.path.name.startswith(f"{CANDIDATES}.")
        if status == CANDIDATE and not (selection.candidates or own_file or selection.names(segment)):
            return Reason.SET_ASIDE
        is_lesion = segment.type in (GTV, RoiType.UNKNOWN)
        if selection.want == Want.LESIONS and not (is_lesion or selection.names(segment, exactly=True)):
            return Reason.OTHER_TYPE
        if selection.retreat is not None and segment.tags.get(TREATED_TAG) and not treat_again:
            return Reason.TREATED
        held_back = selection.accepted_only or (not selection.drafts and status in (DRAFT, CANDIDATE))
        needs_review = segment.type == GTV or selection.want == Want.LESIONS
        return Reason.NOT_ACCEPTED if held_back and needs_review and status != ACCEPTED else None

    def _check_one_kind(self, asked: Sequence[int]) -> None:
        """Ask, unless there is one structure, or all are lesions. A rejected one leaves its place to no other kind."""
        others = [place for place in self.places if self.file.segments[place].type != GTV]
        if len(asked) > 1 and others and not self._only_numbered(asked):
            self._ask(asked, f"holds {self._several()}, which may be different tissues, such as tumour and oedema.")

    def _check_lesions(self, asked: Sequence[int]) -> None:
        """Ask if none of the structures is a lesion, and about any whose type neither the file nor a choice states."""
        chosen = self.selection.labels or self.selection.segments
        unknown = [place for place in self.places if not self.file.segments[place].type]
        others = [place for place, reason in self._reasons.items() if reason == Reason.OTHER_TYPE]
        if others and len(others) == len(asked) and not self.selection.may_lack_lesions:
            among = " among those chosen" if chosen else ""
            self._ask(others, f"holds structures, but{among} none that is typed as a lesion.")
        possible = [place for place in asked if self._reasons.get(place) not in (Reason.OTHER_TYPE, Reason.EMPTY)]
        if unknown and not chosen and not self._only_numbered(possible):
            self._ask(self.places, f"holds {self._several()}, and nothing says which are lesions.")

    def _only_numbered(self, places: Sequence[int]) -> bool:
        """Tell whether all but the lesions are nameless and only number more: one piece each, and touching nothing."""
        segments = self.file.segments
        others = [place for place in places if segments[place].type != GTV]
        if not all(is_nameless(segments[place].name) for place in others):
            return False
        if len(places) < 2 or self.selection.every_label:
            return True
        masks = [mask for mask in map(self._mask, others) if mask.count]
        lesions = BoxedMask.union(self._mask(place) for place in places if place not in others)
        apart = len(BoxedMask.union([*masks, lesions]).pieces()) == len(masks) + len(lesions.pieces())
        return apart and all(len(each.pieces()) == 1 for each in masks)

    def _check_nested(self) -> None:
        """Leave out a structure that only combines lesions, and ask about a lesion that holds another."""
        segments, selection, counted = self.file.segments, self.selection, set(self.places)
        for_lesions = selection.want == Want.LESIONS
        lesions = [
            place
            for place, each in enumerate(segments)
            if (each.type == GTV and each.status != CANDIDATE)
            or (place in counted and (for_lesions or each.type in TARGET_TYPES))
        ]
        if not self.file.named or len(lesions) < 2:
            return
        lesions.sort(key=lambda place: (place in counted, self._mask(place).count))
        for rank, outer in enumerate(lesions):
            if outer not in counted or selection.names(segments[outer], exactly=True):
                continue
            mask = self._mask(outer)
            others = (each for each in lesions[:rank] if self._reasons.get(each) != Reason.COMBINED)
            if not (inner := [each for each in others if self._mask(each).share_in(mask) >= _HELD]):
                continue
            share, kept = mask.share_in(BoxedMask.union(map(self._mask, inner))), counted.intersection(inner)
            if not for_lesions and segments[outer].type != GTV:
                if not any(segments[each].type == GTV for each in kept):
                    self._reasons[outer] = Reason.OF_REJECTED
            # A lesion that was drawn again over contours that do not count is no sum of them.
            elif is_total(segments[outer].name) or (
                len(kept) == len(inner) and share >= (_COMBINED if inner[1:] else 1)
            ):
                if for_lesions or len(kept) < len(inner):
                    self._reasons[outer] = Reason.COMBINED
            elif kept and for_lesions and selection.segments != ("*",) and segments[outer].status != CANDIDATE:
                self._ask([outer, *kept], "holds lesions that lie within each other, so they may be one drawn twice.")

    def _mask(self, place: int) -> BoxedMask:
        if place not in self._masks:
            crop = self.file.named and not (self.file.segments[place].type == GTV and place in self.places)
            self._masks[place] = on_grid(self.file, [place], self.like, crop=crop)
        return self._masks[place]

    def _several(self) -> str:
        if not self.file.named:
            return (
                f"the labels {', '.join(map(str, self.file.labels[:12]))}{' and more' * (len(self.file.labels) > 12)}"
            )
        return "several structures" if len(self.file.segments) > 1 else "a structure of unknown type"

    def _ask(self, places: Sequence[int], doubt: str) -> None:
        raise UnclearStructures(self.file, places, self._like, doubt)


def choose(mask: Path | MaskFile, like: sitk.Image | None, selection: Selection) -> Chosen:
    """Decide which structures of a mask count, to be read on the grid of the scan `like` or else on their own.

    A rejected structure never does. What cannot be told raises `UnclearStructures`, which describes the choices.
    """
    chosen = Chosen(mask if isinstance(mask, MaskFile) else open_mask(mask, selection.threshold), like, selection)
    chosen._choose()
    return chosen


def read_mask(
    path: AnyPath,
    like: sitk.Image | None = None,
    segment: str | Sequence[str] | None = None,
    labels: Collection[int] | None = None,
    *,
    aligned: bool = False,
) -> sitk.Image:
    """Read a mask as 0 and 1 (uint8) on the grid of `like`, or else on its own.

    `segment` is a name, a pattern such as "GTV*", or several of either; `labels` are label values. Those chosen are
    merged. With neither, the mask is every label of a label image, or every segment if all are lesions. A rejected
    lesion is left out. A mask of another scan is refused, unless `aligned` says that the two share a space.
    """
    chosen = choose(Path(path), like, _as_given(segment, labels, aligned))
    return image_like(chosen.union(), chosen.like)


def read_segments(
    path: AnyPath,
    like: sitk.Image | None = None,
    segment: str | Sequence[str] | None = None,
    labels: Collection[int] | None = None,
    *,
    aligned: bool = False,
) -> tuple[sitk.Image, list[Segment]]:
    """Read the chosen segments, which must not overlap, as a label image. The arguments are those of `read_mask`."""
    chosen = choose(Path(path), like, _as_given(segment, labels, aligned))
    structures = chosen.structures()
    return as_labels(structures, chosen.like, path), [each.segment for each in structures]


def _as_given(segment: str | Sequence[str] | None, labels: Collection[int] | None, aligned: bool) -> Selection:
    names, values = [segment] if isinstance(segment, str) else segment or (), () if labels is None else labels
    return Selection(tuple(values), tuple(names), aligned=aligned, every_label=True, labels_checked=True)


def _numbered(segment: Segment, number: int, mask: BoxedMask) -> Structure:
    return Structure.of(replace(segment, name=f"Lesion {number}", label=number, colour=lesion_colour(number)), mask)
