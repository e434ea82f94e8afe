"""Where voxels lie in the patient. Positions are LPS millimetres; arrays are in SimpleITK's (k, j, i) order."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.imaging.headers import SLICE_AFFINE, SOURCE_SLICES, carry_placement, header_field

MAX_VOXELS = 600_000_000
_SAME_PLACE_VOXELS = 0.02
MAX_MOVE_VOXELS = 0.45  # any less, and each voxel is still nearest to itself
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # multiply a point by it, either way
SWAP_RAS_LPS = np.diag([*LPS_TO_RAS, 1.0])


@dataclass(frozen=True, eq=False)
class Grid:
    """A block of voxels. `affine` takes an array index (k, j, i, 1) to LPS; a 2-D image is a grid of one slice."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def from_axes(cls, shape: Sequence[int], steps_mm: Sequence[np.ndarray], origin_mm: np.ndarray) -> "Grid":
        affine = np.eye(4)
        affine[:3] = np.column_stack([*steps_mm, origin_mm])
        return cls(tuple(int(length) for length in shape), affine)

    @classmethod
    def of(cls, image: sitk.Image) -> "Grid":
        rank = image.GetDimension()
        affine = np.eye(4)
        affine[:rank, :rank] = np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing()
        affine[:rank, 3] = image.GetOrigin()
        return cls((*image.GetSize(), 1)[2::-1], affine[:, [2, 1, 0, 3]])

    @classmethod
    def in_patient(cls, scan: sitk.Image) -> "Grid":
        """As `of`, but a 2-D image from DICOM is placed where it lies in the patient."""
        grid, affine = cls.of(scan), header_field(scan, SLICE_AFFINE)
        return cls(grid.shape, np.array(affine.split(), float).reshape(4, 4)) if affine else grid

    @classmethod
    def from_slicer(cls, ijk_to_ras: np.ndarray, extent: Sequence[float]) -> "Grid":
        """Make a grid from Slicer's matrix and extent, which has the first and last i, then j, then k."""
        box = [slice(int(first), int(last) + 1) for first, last in np.reshape(extent, (3, 2))[::-1]]
        return cls((), (SWAP_RAS_LPS @ ijk_to_ras)[:, [2, 1, 0, 3]]).part(box)

    @property
    def ijk_to_ras(self) -> np.ndarray:
        return SWAP_RAS_LPS @ self.affine[:, [2, 1, 0, 3]]

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> np.ndarray:
        """One unit vector per array axis, as rows."""
        return (self.affine[:3, :3] / self.spacing_mm).T

    def to_mm(self, indices: np.ndarray) -> np.ndarray:
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points_mm: np.ndarray) -> np.ndarray:
        return (points_mm - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def nearest(self, points_mm: np.ndarray) -> tuple[np.ndarray, ...]:
        """Give the index that picks, of an array on this grid, the voxel nearest to each point."""
        index = np.rint(self.to_index(points_mm)).astype(int).clip(0, np.subtract(self.shape, 1))
        return tuple(np.moveaxis(index, -1, 0))

    def corners_mm(self, margin_voxels: float = 0.0) -> np.ndarray:
        ends = [(-margin_voxels, length - 1 + margin_voxels) for length in self.shape]
        return self.to_mm(np.array(list(itertools.product(*ends))))

    def part(self, box: Sequence[slice]) -> "Grid":
        """Give the grid of the voxels in `box`, which may reach beyond this grid."""
        origin_mm = self.to_mm(np.array([side.start for side in box]))
        return Grid.from_axes([side.stop - side.start for side in box], list(self.affine[:3, :3].T), origin_mm)

    def thinned(self, spacing_mm: float) -> "Grid":
        """Give the grid of every so many voxels along each axis, which then lie about `spacing_mm` apart."""
        steps = np.maximum(np.rint(spacing_mm / self.spacing_mm), 1).astype(int)
        return Grid(tuple((-(-np.array(self.shape) // steps)).tolist()), self.affine * [*steps, 1])

    def box_around(self, points_mm: np.ndarray) -> tuple[slice, ...]:
        indices = self.to_index(points_mm)
        return tuple(slice(math.floor(axis.min()), math.ceil(axis.max()) + 1) for axis in indices.T)

    def matches(self, other: "Grid") -> bool:
        if self.shape != other.shape:
            return False
        shift = self.to_index(other.corners_mm()) - self.to_index(self.corners_mm())
        return bool(np.abs(shift).max() < _SAME_PLACE_VOXELS)

    def holds(self, other: "Grid") -> bool:
        """Tell whether all voxels of `other` lie within this grid."""
        corners = self.to_index(other.corners_mm()).round()
        return bool(((corners >= 0) & (corners < self.shape)).all())

    def box_reaching(self, other: "Grid") -> tuple[slice, ...]:
        """Give the box of this grid's voxels that `other` touches. It is empty if the two do not overlap."""
        corners = self.to_index(other.corners_mm(0.5)) + 0.5
        ends = np.clip([np.floor(corners.min(axis=0) + 0.01), np.ceil(corners.max(axis=0) - 0.01)], 0, self.shape)
        return tuple(slice(int(first), int(stop)) for first, stop in ends.T)

    def overlaps(self, other: "Grid") -> bool:
        return all(side.stop > side.start for side in self.box_reaching(other))

    def lines_up_with(self, other: "Grid") -> bool:
        """Tell whether the voxels of both grids coincide, whatever the order, direction and length of their axes."""
        steps = np.linalg.solve(self.affine, other.affine)
        snapped = Grid(other.shape, self.affine @ steps.round())
        moved = self.to_index(other.corners_mm(0.5)) - self.to_index(snapped.corners_mm(0.5))
        one_each = all((np.abs(steps[:3, :3].round()).sum(axis=axis) == 1).all() for axis in (0, 1))
        return bool(one_each and np.abs(moved).max() < MAX_MOVE_VOXELS)

    def holds_same_voxels(self, other: "Grid") -> bool:
        return self.lines_up_with(other) and self.holds(other) and other.holds(self)

    def box_of(self, other: "Grid") -> tuple[slice, ...] | None:
        """Give the box in which `other` lies, if it is simply a block of this grid's voxels."""
        first = np.rint(self.to_index(other.affine[:3, 3])).astype(int)
        box = tuple(map(slice, first.tolist(), (first + other.shape).tolist()))
        return box if self.holds(other) and self.part(box).matches(other) else None

    def squared(self) -> "Grid | None":
        """Give the nearest grid whose axes are at right angles, or None if a voxel would then leave its place."""
        units = self.directions.T
        if np.abs(units.T @ units - np.eye(3)).max() < 1e-6:
            return self
        left, _, right = np.linalg.svd(units)
        square = Grid.from_axes(self.shape, list((left @ right * self.spacing_mm).T), self.affine[:3, 3])
        moved = square.to_index(self.corners_mm()) - square.to_index(square.corners_mm())
        return square if np.abs(moved).max() < MAX_MOVE_VOXELS else None

    def image(self, voxels: np.ndarray | None = None) -> sitk.Image:
        voxels = np.zeros(self.shape, np.uint8) if voxels is None else voxels
        image = sitk.GetImageFromArray(voxels.reshape(self.shape), isVector=False)
        image.SetOrigin(self.affine[:3, 3].tolist())
        image.SetSpacing(self.spacing_mm[::-1].tolist())
        image.SetDirection(self.directions[::-1].T.ravel().tolist())
        return image


def image_like(voxels: np.ndarray, like: sitk.Image) -> sitk.Image:
    """Make an image of `voxels` on the grid of `like`, with its fingerprint. Booleans become 0 and 1."""
    voxels = voxels.view(np.uint8) if voxels.dtype == bool else voxels
    image = sitk.GetImageFromArray(voxels.reshape(like.GetSize()[::-1]), isVector=False)
    image.CopyInformation(like)
    return carry_placement(like, image)


def axial_axis(image: sitk.Image) -> int:
    """Give the array axis of a 3-D image that runs closest to head-foot."""
    directions = np.abs(Grid.of(image).directions).round(5)
    # At 45 degrees the patient's other axes break the tie, so that the storage order never does.
    return max(range(3), key=lambda axis: tuple(directions[axis, ::-1]))


def slab_edges(heights: np.ndarray) -> np.ndarray:
    """Give the bounds of the slabs that slices at these heights stand for. They lie half-way between neighbours."""
    beyond = np.pad(heights, 1, mode="reflect", reflect_type="odd")
    return (beyond[1:] + beyond[:-1]) / 2


def source_slabs_mm(scan: sitk.Image, points_mm: np.ndarray) -> np.ndarray | None:
    """For a resampled scan, give the bounds of the original slice at each point, in mm from the point."""
    if not (stated := header_field(scan, SOURCE_SLICES)):
        return None
    grid, edges = Grid.of(scan), slab_edges(np.array(stated.split(), float))
    heights = grid.to_index(points_mm)[:, 0]
    above = np.searchsorted(edges, heights).clip(1, len(edges) - 1)
    bounds = np.column_stack([edges[above - 1], edges[above]]) - heights[:, None]
    return bounds * grid.spacing_mm[0] if (bounds[:, 0] < 0).all() and (bounds[:, 1] > 0).all() else None


def check_size(lengths: Sequence[int], source: object) -> None:
    if math.prod(int(length) for length in lengths) > MAX_VOXELS:
        raise TumSamError(
            f"{source} claims a size of {describe_size(lengths)} voxels, over the limit of "
            f"{MAX_VOXELS // 10**6} million. If that size is real, crop or resample it first."
        )


def describe_size(lengths: Sequence[int]) -> str:
    return " x ".join(map(str, lengths))


def is_volume(scan: sitk.Image) -> bool:
    """Tell whether it is a 3-D image of grey values, and at least four voxels each way."""
    return scan.GetDimension() == 3 and min(scan.GetSize()) >= 4 and scan.GetNumberOfComponentsPerPixel() == 1
