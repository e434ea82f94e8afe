"""What a user, or a command, wants of a mask."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from tumsam.errors import TumSamError, setting
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.segments import Segment
from tumsam.wording import listed

EVERYTHING = "all"
_OWN_NAMES = [Segment(f"{noun} 1", 1) for noun in ("Lesion", "Candidate", "Small candidate")]


class Want(Enum):
    """What the structures are for."""

    ONE_KIND = auto()  # to be merged into one mask, of whatever it may be
    LESIONS = auto()  # to be treated, followed, refined or learnt from
    EVERY_KIND = auto()  # to be kept apart, under their names
    AS_STORED = auto()  # to be reviewed, so that even a rejected one is wanted


@dataclass(frozen=True)
class Selection:
    """Which parts of a mask to read. `segments` are names, or patterns such as "GTV*"."""

    labels: tuple[int, ...] = ()
    segments: tuple[str, ...] = ()
    want: Want = Want.ONE_KIND
    drafts: bool = True
    accepted_only: bool = False  # also leaves out the lesions of which no review is recorded
    candidates: bool = False
    may_lack_lesions: bool = False  # the user's word that a file of organs alone is complete
    retreat: tuple[str, ...] | None = None  # if given, lesions that were treated before count only if named here
    aligned: bool = False  # the user's word that a mask from other images lies in the scan's space
    every_label: bool = False  # the user's word that all labels are lesion
    threshold: float | None = None  # of a probability map, in the file's own values
    synonyms: bool = False  # `segments` are other names of one structure, and a file must have just one of them
    shared: bool = False  # made for files of several kinds, so that each takes only the part that suits it
    labels_checked: bool = False  # by `check_numbering`, over all the masks of a job

    def __post_init__(self) -> None:
        if 0 in self.labels:
            raise TumSamError("Label 0 is the background. Give the labels of the structure, such as 1,3.")
        if self.threshold is not None and not 0 < self.threshold < np.inf:
            raise TumSamError(f"The threshold must be above 0, not {self.threshold}.")

    def __str__(self) -> str:
        labels = f"label{'s' * (len(self.labels) > 1)} {', '.join(map(str, self.labels))}" if self.labels else ""
        segments = f"segment {', '.join(self.segments)}" if self.segments else ""
        threshold = f"values of {self.threshold:g} or more" if self.threshold else ""
        return " and ".join(filter(None, (labels, segments, threshold))) or EVERYTHING

    def for_file(self, file: MaskFile) -> "Selection":
        """Give the part of this selection that applies to a file."""
        whole = replace(self, labels=(), segments=(), threshold=None)
        if self.threshold and not (file.named or file.numbers_lesions):
            return replace(whole, threshold=self.threshold)
        if not self.shared:
            return replace(self, threshold=None)
        # `tumsam segment` numbers lesions, not tissues: labels 1 and 3 would pick two of them, and "GTV" none.
        means_own = any(matching(_OWN_NAMES, re.sub(r"\d+", "1", name)) for name in self.segments)
        only_own = all(segment.is_numbered_lesion for segment in file.segments) and (file.segments or file.ours)
        if file.named and self.segments and (means_own or self.synonyms or not only_own):
            return replace(whole, segments=self._held_names(file))
        if self.synonyms and not (means_own if file.numbers_lesions else self.labels):
            raise TumSamError(
                f'{file.path} has no segment names, so it has no "{self.segments[0]}". In {setting("synonyms")}, give '
                'the structure\'s label value, or "Lesion*" for the lesions of `tumsam segment`.'
            )
        # DICOM numbers the structures of each file in its own way.
        return whole if file.numbers_lesions or file.identities else replace(whole, labels=self.labels)

    def places_in(self, file: MaskFile) -> list[int]:
        """Give the places of the segments that are asked for by name or label, or else of all."""
        if self.segments and self.labels:
            raise TumSamError(f"Choose from {file.path} either by segment name or by label values, not by both.")
        if self.segments and not file.named and self.segments != ("*",):
            raise TumSamError(
                f"{file.path} is a plain label image, with no segment names. Choose by value instead "
                f"({setting('labels')})."
            )
        if self.segments:
            return places_named(file, self.segments)
        places = [place for place, each in enumerate(file.segments) if not self.labels or each.label in self.labels]
        if self.labels and len({file.segments[place].label for place in places}) < len(places):
            raise TumSamError(
                f"{file.path} uses the same label value in several layers. Choose by name from: {_names(file)}."
            )
        return places

    def names(self, segment: Segment, exactly: bool = False) -> bool:
        """Tell whether the user singled out a segment: by its value or name, or by a pattern other than *."""
        names = [name for name in self.segments if name != "*"]
        if exactly:
            return segment.name.strip().casefold() in (name.strip().casefold() for name in names)
        return segment.label in self.labels or any(matching([segment], name) for name in names)

    def _held_names(self, file: MaskFile) -> tuple[str, ...]:
        found = {tuple(places): name for name in self.segments[::-1] if (places := matching(file.segments, name))}
        if self.synonyms and len(found) > 1:
            names = listed(f'"{name}"' for name in reversed(found.values()))
            raise TumSamError(
                f"{file.path} has both {names}, which {setting('synonyms')} call one structure. Keep one."
            )
        return tuple(reversed(found.values())) or self.segments[:1]


def places_named(file: MaskFile, names: Sequence[str]) -> list[int]:
    """Give the places of the segments that match these names or patterns. Each must match one, if there are any."""
    found = {name: matching(file.segments, name) for name in names}
    for name, places in found.items():
        if not places and file.segments:
            cause = f'{file.path} has no segment named "{name}".'
            raise TumSamError(cause, f"Choose from: {_names(file)}.", "no_such_segment")
    return sorted(set().union(*found.values()))


def matching(segments: Sequence[Segment], name: str) -> list[int]:
    """Give the places of the segments that one name or pattern means."""
    # Real names hold asterisks ("*Skull") and may differ by case alone, so the strictest reading that fits wins.
    literal = re.escape(name.strip())
    for pattern in (literal, f"(?i){literal}", "(?i)" + literal.replace(r"\*", ".*")):
        if places := [place for place, segment in enumerate(segments) if re.fullmatch(pattern, segment.name.strip())]:
            return places
    return []


def _names(file: MaskFile) -> str:
    return ", ".join(f'"{segment.name}"' for segment in file.segments)
