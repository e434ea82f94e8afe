"""Arrays and grids as VTK holds them: indexed (i, j, k), and placed in RAS."""

import numpy as np
import vtk
from vtk.util import numpy_support

from tumsam.imaging.space.geometry import Grid


def vtk_matrix(numbers: np.ndarray) -> vtk.vtkMatrix4x4:
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(numbers.ravel().tolist())
    return matrix


def numbers_of(matrix: vtk.vtkMatrix4x4) -> np.ndarray:
    return np.reshape(matrix.GetData(), (4, 4))


def ijk_to_ras(grid: Grid) -> vtk.vtkMatrix4x4:
    return vtk_matrix(grid.ijk_to_ras)


def grid_of(data: vtk.vtkImageData, matrix: vtk.vtkMatrix4x4) -> Grid:
    """The grid of `data`, whose extent need not start at 0."""
    return Grid.from_slicer(numbers_of(matrix), data.GetExtent())


def labelmap_grid(labelmap: vtk.vtkImageData) -> Grid:
    """The grid of a vtkOrientedImageData."""
    matrix = vtk.vtkMatrix4x4()
    labelmap.GetImageToWorldMatrix(matrix)
    return grid_of(labelmap, matrix)


def voxels_of(data: vtk.vtkImageData) -> np.ndarray:
    """A view of the voxels, indexed (k, j, i), which is valid while `data` lives."""
    return numpy_support.vtk_to_numpy(data.GetPointData().GetScalars()).reshape(data.GetDimensions()[::-1])


def fill(data: vtk.vtkImageData, voxels: np.ndarray, first: tuple[int, ...] = (0, 0, 0)) -> None:
    """Give `data` a copy of `voxels`, the first of which has the index `first`, as (k, j, i)."""
    ends = [(start, start + length - 1) for start, length in zip(first, voxels.shape, strict=True)]
    data.SetExtent([end for pair in ends[::-1] for end in pair])
    data.GetPointData().SetScalars(numpy_support.numpy_to_vtk(voxels.ravel(), deep=True))
