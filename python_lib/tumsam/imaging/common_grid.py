"""One grid for several masks that come without their scan.

The first mask's grid may be a crop: a SEG stores only the slices that were drawn on. Cutting the others down to it
would hide just the voxels on which they disagree.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.imaging.drawn_on import check_on_voxels, names_the_scan
from tumsam.imaging.files.volume_files import stored_header
from tumsam.imaging.headers import PIXELS_ONLY, carry_placement
from tumsam.imaging.masks import check_belongs, drawn_grids, on_grid, open_mask
from tumsam.imaging.selection import Selection
from tumsam.imaging.space.geometry import MAX_MOVE_VOXELS, Grid, check_size


def _share_a_grid(paths: Sequence[Path]) -> bool:
    """Tell whether the headers alone show that the files are stored on one grid."""
    found = map(stored_header, paths)
    geometries = {each and (each.GetSize(), each.GetSpacing(), each.GetOrigin(), each.GetDirection()) for each in found}
    return len(geometries) == 1 and None not in geometries


def common_grid(masks: Sequence[tuple[Path, Selection]]) -> sitk.Image | None:
    """Give the grid of the first mask that has one, widened so that none of the others is cut, or None if all share it.

    A mask that cannot be read, or belongs elsewhere, widens nothing: reading it on this grid says what is wrong.
    """
    if _share_a_grid([path for path, _ in masks]):
        return None
    like = None
    for mask in masks:
        with suppress(TumSamError, OSError):
            like = open_mask(mask[0], mask[1].threshold).own_grid()
            break
    if like is None or like.HasMetaDataKey(PIXELS_ONLY):
        return like
    for path, selection in (other for other in masks if other is not mask):
        with suppress(TumSamError, OSError):
            like = _widened(like, list(_points_to_hold_mm(path, selection, like)), path)
    return like


def _points_to_hold_mm(path: Path, selection: Selection, like: sitk.Image) -> Iterator[np.ndarray]:
    file, grid = open_mask(path, selection.threshold), Grid.of(like)
    places = selection.for_file(file).places_in(file)
    certain = selection.aligned or names_the_scan(file, places, like, path)
    own = None
    with suppress(TumSamError):
        own = Grid.of(file.own_grid())
    # Two grids of one size at different places are not crops: one of the headers is wrong.
    if own and grid.lines_up_with(own) and sorted(grid.shape) != sorted(own.shape) and grid.overlaps(own):
        yield own.corners_mm(0.5)
        return
    if not certain:
        check_on_voxels(file.grids, grid, path, planes_only=bool(file.identities))
    beyond = [part for part in drawn_grids(file.draw(places, like)) if not grid.holds(part)]
    if beyond and not certain and not (own and own.holds(grid)):
        check_belongs(file, places, like, False)
        on_grid(file, places, like)  # nothing shows that the two share a space, so most of it must fit
    yield from (part.corners_mm(0.5) for part in beyond)


def _widened(like: sitk.Image, points_mm: Sequence[np.ndarray], source: Path) -> sitk.Image:
    grid = Grid.of(like)
    edges = grid.to_index(np.concatenate([grid.corners_mm(0.5), *points_mm])) + 0.5
    ends = np.floor(edges.min(axis=0) + MAX_MOVE_VOXELS), np.ceil(edges.max(axis=0) - MAX_MOVE_VOXELS)
    wider = grid.part([slice(int(first), int(stop)) for first, stop in zip(*ends, strict=True)])
    if wider.shape == grid.shape:
        return like
    check_size(wider.shape[::-1], source)
    return carry_placement(like, wider.image() if like.GetDimension() == 3 else wider.image()[:, :, 0])
