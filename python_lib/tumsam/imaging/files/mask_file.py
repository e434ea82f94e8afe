"""What the readers of all mask formats have in common."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.identity import Fingerprint, Identity, digest, fingerprint_of
from tumsam.imaging.segments import Segment
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structures import Structure
from tumsam.notes import Note, distinct

_UNKNOWN = Fingerprint()


@dataclass(frozen=True)
class MaskFile:
    """An opened mask.

    `draw` takes places in `segments` and the scan, and gives booleans in one or more parts, each on a grid that suits
    the format and may reach beyond the scan. `own_grid` gives an image whose grid serves when there is no scan.
    """

    path: Path
    segments: Sequence[Segment]
    draw: Callable[[Sequence[int], sitk.Image], list[tuple[np.ndarray, Grid]]]
    own_grid: Callable[[], sitk.Image]
    named: bool = True  # False for a plain label image
    flat: bool = False  # a 2-D mask
    ours: bool = False  # whether TumSam wrote it
    counts_lesions: bool = False  # whether a label image says that each label is one lesion
    notes: Sequence[Note] = ()  # its scan's, which it holds even if it has no segment
    grids: Sequence[Grid] = ()  # the one that it is stored on, and any other that it states
    fingerprint: Fingerprint = _UNKNOWN  # of the scan that a label file was made on
    identities: Sequence[Identity] = ()  # of DICOM contours: for each segment, what they say of its scan
    series_uids: Collection[str] = ()
    outlines_mm: Sequence[Sequence[np.ndarray]] = ()  # of an RTSTRUCT: each segment's, as (n, 3) arrays

    @classmethod
    def holding(cls, structures: Sequence[Structure], scan: sitk.Image, name: str) -> "MaskFile":
        """Stand for structures that are in memory, on a scan's grid, so that they are chosen from as a file's are."""
        grid = Grid.of(scan)

        def draw(places: Sequence[int], _: sitk.Image) -> list[tuple[np.ndarray, Grid]]:
            return [on_own_grid(structures[place], grid) for place in places]

        return cls(Path(name), [each.segment for each in structures], draw, lambda: scan, ours=True, grids=[grid])

    @property
    def labels(self) -> list[int]:
        return [segment.label for segment in self.segments]

    @property
    def numbers_lesions(self) -> bool:
        """Whether its labels count lesions, as those of `tumsam segment` do, and so mean no kind of tissue."""
        return self.counts_lesions or any(segment.is_numbered_lesion for segment in self.segments)

    @property
    def scan_notes(self) -> tuple[Note, ...]:
        """All notes on its scan. Slicer keeps only those of the segments when it saves a file."""
        return distinct([*self.notes, *(note for each in self.segments for note in each.notes if note.of_scan)])

    def name_of(self, places: Sequence[int]) -> str:
        return (
            f'"{self.segments[places[0]].name}" in {self.path}' if self.named and len(places) == 1 else str(self.path)
        )


def on_own_grid(mask: BoxedMask, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Give a mask as a part that `draw` returns. A single slice may be matched pixel for pixel, and so stays whole."""
    return (
        (mask.voxels, grid.part(mask.box)) if mask.voxels.size and grid.shape[0] > 1 else (mask.whole(grid.shape), grid)
    )


def is_among(scan: sitk.Image, series_uids: Collection[str]) -> bool:
    return fingerprint_of(scan).series in map(digest, series_uids)
