"""What the guide learns from: lesions, prompted as people prompt, and corrected where it went wrong."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tumsam.imaging import bounding_box
from tumsam.networks.arrays import Shape
from tumsam.prompting.cubes import CUBE, FIRST_CUBE_MM, channels, frame
from tumsam.prompting.space import Lattice, Marks, corners_round, resample
from tumsam.training.guide.settings import Setting

_NO_CLICKS = np.zeros((0, 3))


@dataclass(frozen=True)
class GuideExample:
    cube: Lattice
    intensities: np.ndarray
    marks: Marks
    target: np.ndarray  # the lesion's share of each voxel
    in_lung: bool = False

    def inputs(self) -> np.ndarray:
        return channels(self.intensities, self.cube, self.marks, self.in_lung)

    def turned(self, rng: np.random.Generator) -> np.ndarray:
        """The guide's channels and then the target, in one of a cube's 48 positions. A chest keeps its axial slices."""
        layers = np.concatenate([self.inputs(), self.target[None]])
        flips = tuple(axis for axis in (1, 2, 3) if rng.random() < 0.5)
        axes = (1, *2 + rng.permutation(2)) if self.in_lung else 1 + rng.permutation(3)
        return np.flip(layers, flips).transpose(0, *axes)


def prompted(setting: Setting, shape: Shape, rng: np.random.Generator) -> GuideExample:
    grid, lesion = setting.lattice, setting.lesion
    # Few boxes are empty, or the guide would refuse a faint lesion that a box insists on.
    boxed, inside, outside = rng.random() < (0.05 if setting.healthy else 0.38), _NO_CLICKS, _NO_CLICKS
    if not boxed:
        inside = _click(lesion, grid, rng)
    if setting.neighbour is not None and (choice := rng.random()) < 0.8:
        if choice < 0.4:
            lesion, inside = lesion | setting.neighbour, np.concatenate([inside, _click(setting.neighbour, grid, rng)])
        else:
            outside = _click(setting.neighbour, grid, rng)
    corners_mm = grid.corners_mm(bounding_box(lesion))
    sides_mm = corners_mm[1] - corners_mm[0]
    if boxed:
        if rng.random() < 0.7:
            corners_mm += np.array([[-1], [1]]) * rng.uniform(-0.6, rng.uniform(1, 4 + sides_mm.max() / 10), (2, 3))
        cube, zoom_out = frame(corners_mm), rng.uniform(0.9, 1.15)
    elif rng.random() < 0.33:
        cube = Lattice.around(inside[0] + rng.normal(0, 2, 3), FIRST_CUBE_MM, CUBE)
        zoom_out = rng.uniform(0.7, max(1.2, 1.8 * sides_mm.max() / FIRST_CUBE_MM))
        if setting.in_lung:
            zoom_out = np.exp(rng.uniform(np.log(0.6), np.log(3.2))) * (sides_mm.max() + 12) / FIRST_CUBE_MM
    else:
        # Framed on an earlier guess, which may be far off: the frame must not tell the lesion's size.
        guess_mm = corners_mm + rng.normal(0, rng.uniform(0.03, 0.2) * sides_mm + 0.5, (2, 3))
        cube = frame(corners_round(guess_mm, inside))
        zoom_out = np.exp(rng.normal(0.06, 0.22) if setting.in_lung else rng.normal(0.03, 0.16))
    cube = Lattice.around(cube.corners_mm().mean(0), zoom_out * cube.step_mm * CUBE, shape)
    marks = Marks(corners_mm if boxed else None, inside, outside)
    target = resample(lesion, grid, cube) * (not setting.healthy)
    return GuideExample(cube, setting.seen_in(cube), marks, target, setting.in_lung)


def corrected(example: GuideExample, found: np.ndarray, rng: np.random.Generator) -> GuideExample | None:
    """With a click deep in what `found` got most wrong. None if it is wrong by no more than a thin shell."""
    missed, extra = (example.target > 0.7) & ~found, (example.target < 0.3) & found
    depths = ndimage.uniform_filter(np.stack([missed, extra], dtype=np.float32), (1, 3, 3, 3)) * [missed, extra]
    if depths.max() < 0.55:
        return None
    deepest = np.argwhere(depths >= 0.9 * depths.max())
    is_extra, *voxel = deepest[rng.integers(len(deepest))]
    kind = "outside_mm" if is_extra else "inside_mm"
    clicks = np.concatenate([getattr(example.marks, kind), example.cube.places_mm([voxel])])
    return replace(example, marks=replace(example.marks, **{kind: clicks}))


def _click(mask: np.ndarray, grid: Lattice, rng: np.random.Generator) -> np.ndarray:
    """Anywhere in it, though seldom in its outermost voxels."""
    box = bounding_box(mask)
    inner = ndimage.binary_erosion(mask[box])
    voxels = np.argwhere(inner if inner.any() and rng.random() < 0.85 else mask[box])
    return grid.part(box).places_mm(voxels[rng.integers(len(voxels))] + rng.uniform(-0.4, 0.4, 3))
