"""A checkerboard in the slice views: their foreground shows in every second square only."""

from collections.abc import Iterable
from functools import cache

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

_SQUARE_PIXELS, _SQUARES = 64, 64


def show_checkerboard(views: Iterable[slicer.vtkMRMLSliceLogic], shown: bool) -> None:
    """The squares stay in place on the screen, so panning moves each edge of the anatomy from one scan to the other."""
    for view in views:
        view.GetBlend().SetStencilData(_squares() if shown else None)
        view.Modified()


@cache
def _squares() -> vtk.vtkImageStencilData:
    odd = np.repeat(np.arange(_SQUARES, dtype=np.uint8) % 2, _SQUARE_PIXELS)
    image, stencil = vtk.vtkImageData(), vtk.vtkImageToImageStencil()
    image.SetDimensions(len(odd), len(odd), 1)
    image.GetPointData().SetScalars(numpy_to_vtk((odd[:, None] ^ odd).ravel(), deep=True))
    stencil.SetInputData(image)
    stencil.ThresholdByUpper(1)
    stencil.Update()
    return stencil.GetOutput()
