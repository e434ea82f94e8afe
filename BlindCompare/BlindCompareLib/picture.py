"""A scan and its masks as arrays, and the places in them that a reader is taken to. No place favours a side."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from tumsam.boxes import Box, nested
from tumsam.imaging.lesions import label_boxes, label_lesions
from tumsam.imaging.space.geometry import Grid
from tumsam.study import Trial


@dataclass(frozen=True, eq=False)
class Picture:
    """Every mask is cut to the same `box`, so that not even their extents differ. A 2-D image is one slice."""

    voxels: np.ndarray
    grid: Grid
    masks: tuple[np.ndarray, ...]
    box: Box

    @classmethod
    def of(cls, trial: Trial) -> "Picture":
        """The voxels are a view of the trial's scan, so keep the trial."""
        grid = Grid.of(trial.scan)
        box = trial.box if len(trial.box) == 3 else (slice(0, 1), *trial.box)
        masks = tuple(sitk.GetArrayViewFromImage(mask).reshape(grid.shape)[box] > 0 for mask in trial.masks)
        return cls(sitk.GetArrayViewFromImage(trial.scan).reshape(grid.shape), grid, masks, box)

    @property
    def flat(self) -> bool:
        return min(self.grid.shape) == 1

    @property
    def pair(self) -> bool:
        return len(self.masks) == 2

    @cached_property
    def lesions(self) -> list[Box]:
        """The box of each connected part of the masks' union, the largest first. With no contour, the whole scan."""
        boxes = label_boxes(self._labels)
        return [nested(boxes[label], self.box) for label in self._labels_by_size] or [self.box]

    @cached_property
    def contoured_voxels(self) -> np.ndarray:
        """The index in the scan of each voxel of the masks' union, as rows."""
        return np.argwhere(self._labels) + np.array([side.start for side in self.box])

    def largest_disagreement(self, axis: int) -> tuple[int, tuple[int, ...]] | None:
        """Find the slice across `axis` in which most voxels are in one mask only; None if there are no such voxels.

        Gives the lesion that differs most in that slice, and a voxel's index. On the other two axes, the index is that
        of the slice in which this lesion differs most.
        """
        differing = np.argwhere(self.masks[0] != self.masks[-1])
        if not len(differing):
            return None
        labels = self._labels[tuple(differing.T)]
        place = _commonest(differing[:, axis])
        label = _commonest(labels[differing[:, axis] == place])
        index = [_commonest(places) for places in differing[labels == label].T]
        index[axis] = place
        return self._labels_by_size.index(label), tuple(
            side.start + at for side, at in zip(self.box, index, strict=True)
        )

    @cached_property
    def _labels(self) -> np.ndarray:
        return label_lesions(self.masks[0] | self.masks[-1])[0]

    @cached_property
    def _labels_by_size(self) -> list[int]:
        sizes = np.bincount(self._labels[self._labels > 0])[1:]
        return (np.argsort(-sizes, kind="stable") + 1).tolist()


def in_box(box: Box, indices: np.ndarray) -> np.ndarray:
    """Tell which voxels, given as rows of indices, lie in the box."""
    return np.all((indices >= [side.start for side in box]) & (indices < [side.stop for side in box]), axis=1)


def _commonest(numbers: np.ndarray) -> int:
    """Of several that are equally common, the middle one."""
    counts = np.bincount(numbers)
    commonest = np.flatnonzero(counts == counts.max())
    return int(commonest[len(commonest) // 2])
