"""Which of a file's structures is the tumour, and which are the lungs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.imaging.choosing import choose
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.segment_record import DESCRIPTION
from tumsam.imaging.masks import check_belongs, on_grid, open_mask
from tumsam.imaging.scans import is_dicom
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid

# NSCLC-Radiomics calls the primary tumour GTV-1. Its other GTVs are lymph nodes and further lesions.
_PRIMARY = re.compile(r"gtv[ _-]?1", re.IGNORECASE)
_PRIMARY_IN_SEG = "neoplasm, primary"
_LUNG = re.compile(r"lungs?([ _-](left|right|total|l|r))?", re.IGNORECASE)


@dataclass(frozen=True)
class Wanted:
    """The user's own choice of the tumour, each for the files that it suits."""

    segment: str | None = None
    labels: tuple[int, ...] = ()


class Structures:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, open_mask(path)
        # TCIA's SEG files label a segment by its kind, such as "Neoplasm, Primary", and describe it by its name.
        described = _descriptions(path) if path.is_file() and is_dicom(path) else {}
        self._names = [(each.name.strip(), described.get(each.label, "")) for each in self._file.segments]

    @property
    def named(self) -> bool:
        return self._file.named

    @property
    def values(self) -> list[int]:
        return self._file.labels

    @property
    def numbers_lesions(self) -> bool:
        return self._file.numbers_lesions

    def primary(self) -> list[int]:
        if found := self._matching(_PRIMARY):
            return found
        found = [
            place
            for place, (label, description) in enumerate(self._names)
            if label.casefold() == _PRIMARY_IN_SEG and not description.casefold().startswith("gtv")
        ]
        return found if len(found) == 1 else []

    def tumour(self, wanted: Wanted, is_prediction: bool = False) -> list[int]:
        """Find the tumour's segments. In a prediction, a lone structure or numbered lesions need not be GTV-1."""
        if not self.named:
            return self._counted(Selection(wanted.labels))
        if wanted.segment:
            pattern = re.compile(re.escape(wanted.segment.strip()).replace(r"\*", ".*"), re.IGNORECASE)
            found = self._matching(pattern)
        else:
            found = self.primary()
        if found or not self._names:
            return [place for place in found if place in self._counted(Selection(want=Want.EVERY_KIND))]
        if is_prediction and not wanted.segment and not self.lungs():
            return self._counted(Selection())
        names = ", ".join(self.name(place) for place in range(len(self._names)))
        remedy = f"Name the tumour with {setting('prediction_segment')}." if is_prediction else ""
        raise TumSamError(f"{self.path} has no {wanted.segment or 'GTV-1'}, only: {names}.", remedy, "no_such_segment")

    def lungs(self) -> list[int]:
        return self._matching(_LUNG)

    def name(self, place: int) -> str:
        label, description = self._names[place]
        return description or label

    def draw(self, places: Sequence[int], like: sitk.Image, aligned: bool = False) -> np.ndarray:
        check_belongs(self._file, places, like, aligned)
        return on_grid(self._file, places, like).whole(Grid.of(like).shape)

    def own_grid(self) -> sitk.Image:
        return self._file.own_grid()

    def _counted(self, selection: Selection) -> list[int]:
        return choose(self._file, None, replace(selection, every_label=True, labels_checked=True)).places

    def _matching(self, pattern: re.Pattern[str]) -> list[int]:
        return [place for place, names in enumerate(self._names) if any(map(pattern.fullmatch, filter(None, names)))]


def _descriptions(path: Path) -> dict[int, str]:
    with parsing(path):
        segments = read_dataset(path, pixels=False).get("SegmentSequence") or ()
        texts = {int(each.SegmentNumber): str(each.get("SegmentDescription") or "").strip() for each in segments}
    return {number: text for number, text in texts.items() if not DESCRIPTION.fullmatch(text)}
