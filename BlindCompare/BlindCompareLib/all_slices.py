"""All slices of one lesion, laid out as one flat picture."""

import math

import numpy as np

from BlindCompareLib.picture import Picture
from tumsam.boxes import Box, whole_box, widen
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.space.geometry import Grid

_SURROUNDINGS_MM = 6.0


def all_slices(picture: Picture, lesion: Box, screen_axes: np.ndarray) -> tuple[Picture, Box]:
    """Lay out the lesion's slices, and one more at each end, in rows that are read like text. Nothing is resampled.

    The rows of `screen_axes` are the directions, in LPS, of the next slice, of down, and of right on the screen.
    The picture comes with the part of the scan that it shows.
    """
    grid = picture.grid
    along = screen_axes @ grid.directions.T
    order = np.abs(along).argmax(axis=1)
    reversed_axes = tuple(place for place, axis in enumerate(order) if along[place, axis] < 0)
    margins = np.ceil(_SURROUNDINGS_MM / grid.spacing_mm).astype(int)
    margins[order[0]] = 1
    crop = widen(lesion, margins, grid.shape)
    spacing_mm = grid.spacing_mm[order]
    count, height, width = (crop[axis].stop - crop[axis].start for axis in order)
    columns = min(count, math.ceil(math.sqrt(count * height * spacing_mm[1] / (width * spacing_mm[2]))))
    rows = math.ceil(count / columns)

    def laid_out(voxels: np.ndarray, gap: float) -> np.ndarray:
        slices = np.flip(voxels[crop].transpose(order), reversed_axes)
        padded = np.pad(slices, ((0, rows * columns - count), (0, 1), (0, 1)), constant_values=gap)
        tiles = padded.reshape(rows, columns, height + 1, width + 1)
        return tiles.swapaxes(1, 2).reshape(1, rows * (height + 1), -1)

    masks = [laid_out(BoxedMask(picture.box, mask).whole(grid.shape), False) for mask in picture.masks]
    voxels = laid_out(picture.voxels, picture.voxels.min())
    flat_grid = Grid.from_axes(voxels.shape, list(screen_axes * spacing_mm[:, None]), np.zeros(3))
    return Picture(voxels, flat_grid, tuple(masks), whole_box(voxels.shape)), crop
