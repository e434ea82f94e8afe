"""The question that is asked when it cannot be told which structures count."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.masks import on_grid, open_mask, read_contoured_image
from tumsam.imaging.segments import Segment
from tumsam.imaging.selection import matching
from tumsam.imaging.space.geometry import Grid
from tumsam.wording import millilitres

_MOST_LISTED = 40
_FEWEST_GREYS = 16  # an image with fewer is a mask that lends its grid


class Description(NamedTuple):
    """What helps a person to recognise a structure. Brightness is its mean value over that of the scan's tissue."""

    segment: Segment
    volume_ml: float | None = None
    brightness: float | None = None

    def __str__(self) -> str:
        volume = "" if self.volume_ml is None else millilitres(self.volume_ml)
        brightness = "" if self.brightness is None else f"{self.brightness:.1f} times as bright as the scan's tissue"
        facts = ", ".join(filter(None, (self.segment.type, volume, brightness)))
        return f'"{self.segment.name}"' + (f": {facts}" if facts else "")


class UnclearStructures(TumSamError):
    """A person has to say which of some structures count. The message describes each."""

    code = "unclear_structures"

    def __init__(self, file: MaskFile, places: Sequence[int], like: sitk.Image | None, doubt: str) -> None:
        self.structures = describe(file, places[:_MOST_LISTED], like)
        more = [f"and {len(places) - _MOST_LISTED} more"] * (len(places) > _MOST_LISTED)
        lines = "".join(f"\n  {each}" for each in (*self.structures, *more))
        remedy = (
            f'Choose by segment name ({setting("segment", "NAME")}); a pattern such as "GTV*" takes all that match.'
            if file.named
            else f"List those that count with {setting('labels')}."
        )
        super().__init__(f"{file.path} {doubt}{lines}", remedy)
        self.args = (f"{self.cause}\n{remedy}",)


def describe(file: MaskFile, places: Sequence[int], like: sitk.Image | None) -> list[Description]:
    """Measure segments on a scan, or else on their own grid, as far as that can be done."""
    with suppress(TumSamError):
        like = file.own_grid() if like is None else like
        grid = Grid.of(like)
        values = sitk.GetArrayViewFromImage(like).reshape(grid.shape)
        sample = values.ravel()[:: 1 + values.size // 200_000]
        # From the darkest value, so that a CT's units give a ratio too.
        black = float(sample.min())
        tissue = np.median(sample[sample > sample.mean()]) - black if np.unique(sample).size >= _FEWEST_GREYS else 0
        masks = [on_grid(file, [place], like, crop=True) for place in places]
        return [
            Description(
                file.segments[place],
                mask.count * float(grid.spacing_mm.prod()) / 1000,
                float(values[mask.box][mask.voxels].mean() - black) / tissue if tissue and mask.count else None,
            )
            for place, mask in zip(places, masks, strict=True)
        ]
    return [Description(file.segments[place]) for place in places]


def check_numbering(
    held: Mapping[Path, Collection[int]], labels: Collection[int], scans: Mapping[Path, Path] | None = None
) -> None:
    """Refuse a mask that numbers its tissues otherwise than `labels` suppose, given the labels that each mask holds.

    `scans` gives each mask's scan, on which its labels are then described.
    """
    if found := misnumbered(held, labels):
        path, doubt = found
        file, scan = open_mask(path), None
        with suppress(TumSamError, OSError):
            scan = read_contoured_image(scans[path], None, [path]) if scans and path in scans else None
        raise UnclearStructures(file, range(len(file.segments)), scan, doubt)


def misnumbered(held: Mapping[Path, Collection[int]], labels: Collection[int]) -> tuple[Path, str] | None:
    """Find a mask with another numbering, as 0/255 and 1, 2, 4 are for the labels 1 and 3, and say what is wrong.

    A mask may lack a tissue. But one that lacks the highest label must hold only labels of those that have it,
    and not be a mask of 0 and 1.
    """
    if not labels:
        return None
    anywhere = set[int]().union(*held.values())
    known = set(labels).union(*(values for values in held.values() if max(labels) in values))
    nowhere = set(labels) - anywhere if len(held) > 1 else set()
    for path, values in held.items():
        if set(values) - (set(labels) if nowhere or set(values) == {1} else known):
            absent, others = max(nowhere or labels), ", ".join(map(str, sorted(values)))
            return path, f"has no label {absent}, only {others}. Collections number their tissues differently."
    return None


def check_names(masks: Iterable[Path], names: Sequence[str]) -> None:
    """Refuse a name that none of a job's masks has. Each of several names need only be in some of them."""
    unseen = list(names) if len(names) > 1 else []
    for path in masks:
        if not unseen:
            return
        with suppress(TumSamError, OSError):  # reported when its case is read
            segments = open_mask(path).segments
            unseen = [name for name in unseen if not matching(segments, name)]
    if unseen:
        raise TumSamError(f'No mask has a segment named "{unseen[0]}".', "Check its spelling.", "no_such_segment")


def check_labels(scans: Mapping[Path, Path], labels: Collection[int]) -> None:
    """Check the numbering of a job's masks, which are given with their scans, before any work is done."""
    held = {}
    for path in scans if labels else ():
        with suppress(TumSamError, OSError):  # reported when its case is read
            if not ((file := open_mask(path)).numbers_lesions or file.identities):
                held[path] = file.labels
    check_numbering(held, labels, scans)
