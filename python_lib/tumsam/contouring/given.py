"""Read the contours that a user gives to be refined."""

from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.imaging import image_like
from tumsam.imaging.choosing import choose, in_words
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.structure_types import DRAFT
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import REASON_TAG
from tumsam.notes import Note
from tumsam.segmentation.pipeline import Contours


@dataclass(frozen=True)
class GivenMask:
    path: Path
    segment: str | tuple[str, ...] | None = None
    labels: tuple[int, ...] = ()
    aligned: bool = False

    def read(self, scan: sitk.Image) -> tuple[Contours, list[Note]]:
        """Give the lesions on the scan's grid, as the drafts that they are about to become, and the mask's notes."""
        names = (self.segment,) if self.segment and isinstance(self.segment, str) else tuple(self.segment or ())
        chosen = choose(self.path, scan, Selection(self.labels, names, Want.LESIONS, aligned=self.aligned))
        if chosen.left_out and not chosen.places:
            raise TumSamError(
                f"Only lesions can be refined, and {self.path} has none. Left out: {in_words(chosen.left_out)}.",
                f"Choose a GTV with {setting('segment', 'NAME')}.",
            )
        if not chosen.file.named:
            own = [note for each in chosen.segments for note in each.notes if not note.of_scan]
            return image_like(chosen.union(), scan), [*chosen.notes, *own]
        return [_to_redraw(each) for each in chosen.lesions()], list(chosen.notes)


def _to_redraw(lesion: Structure) -> Structure:
    tags = {tag: value for tag, value in lesion.segment.tags.items() if tag != REASON_TAG}
    return lesion.described(tags=tags, status=DRAFT, decision=None)
