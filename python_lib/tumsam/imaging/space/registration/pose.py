"""The result of a registration: a rigid motion from one scan's millimetres to another's."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from tumsam.errors import TumSamError
from tumsam.imaging.space.geometry import Grid


class RegistrationError(TumSamError):
    """The two scans could not be shown to hold the same head in the same place."""

    code = "not_registered"


@dataclass(frozen=True, eq=False)
class Registration:
    """A rigid motion. `matrix` is 4 x 4, and takes LPS millimetres of the moving scan to those of the fixed scan."""

    matrix: np.ndarray
    agreement: float | None = None
    """The share of the head's regions that fit best where this puts them. None if it has not been checked."""
    residual_mm: float | None = None
    """The median distance that a region would move if it were fitted alone. It is not the error at a target."""

    @classmethod
    def from_transform(cls, transform: sitk.Transform) -> "Registration":
        """Convert a linear ITK transform, which by ITK's convention runs from the fixed scan to the moving one."""
        if not transform.IsLinear():
            raise RegistrationError("The registration deforms the scan. Give a rigid one.")
        return cls(np.linalg.inv(matrix_of(transform)))

    @property
    def transform(self) -> sitk.Euler3DTransform:
        """The ITK transform, from the fixed scan to the moving one, as `sitk.Resample` and a .tfm file take it."""
        backwards = np.linalg.inv(self.matrix)
        transform = sitk.Euler3DTransform()
        transform.SetMatrix(nearest_rotation(backwards[:3, :3]).ravel().tolist())
        transform.SetTranslation(backwards[:3, 3].tolist())
        return transform

    def inverse(self) -> "Registration":
        return replace(self, matrix=np.linalg.inv(self.matrix))

    def move(self, points_mm: ArrayLike) -> np.ndarray:
        """Give the positions in the fixed scan of points in the moving scan."""
        return np.asarray(points_mm) @ self.matrix[:3, :3].T + self.matrix[:3, 3]

    def moved(self, grid: Grid) -> Grid:
        """Give the place in the fixed scan of a grid in the moving scan. No voxel is resampled."""
        return Grid(grid.shape, self.matrix @ grid.affine)

    def resample(self, image: sitk.Image, like: sitk.Image, outside: float = 0.0) -> sitk.Image:
        """Interpolate the moving scan linearly on the grid of `like`, which lies in the fixed scan."""
        return sitk.Resample(image, like, self.transform, sitk.sitkLinear, outside, sitk.sitkFloat32)


def matrix_of(transform: sitk.Transform) -> np.ndarray:
    """Give the 4 x 4 matrix of any linear ITK transform."""
    origin, *ends = (np.array(transform.TransformPoint(point.tolist())) for point in np.eye(4, 3, -1))
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([*(end - origin for end in ends), origin])
    return matrix


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """Remove the rounding errors from a 3 x 3 rotation, which ITK refuses."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def about(centre_mm: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Give the 4 x 4 matrix that applies a 3 x 3 one and leaves `centre_mm` in place."""
    matrix = np.eye(4)
    matrix[:3, :3] = linear
    matrix[:3, 3] = centre_mm - linear @ centre_mm
    return matrix
