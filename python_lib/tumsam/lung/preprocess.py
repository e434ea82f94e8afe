"""The benchmark's preprocessing: Hounsfield units, 1 x 1 x 3 mm, clipped to [-1000, 1000], scaled to [0, 1]."""

import numpy as np
import SimpleITK as sitk

from tumsam.imaging import image_like
from tumsam.imaging.hounsfield import CT_RANGE_HU, CT_SPACING_MM
from tumsam.imaging.space.geometry import Grid, check_size
from tumsam.segmentation.chest import chest_in_hounsfield


def preprocess(scan: sitk.Image) -> sitk.Image:
    """The grid is centred on the scan's own and stored as LPS, so the order of a file's axes changes nothing."""
    turned = sitk.DICOMOrient(chest_in_hounsfield(scan), "LPS")
    own = Grid.of(turned)
    shape = np.maximum(np.rint((np.array(own.shape) * own.spacing_mm / CT_SPACING_MM).round(3)), 1).astype(int)
    check_size(shape[::-1], "At 1 x 1 x 3 mm, the scan")
    steps_mm = own.directions * np.array(CT_SPACING_MM)[:, None]
    origin_mm = own.to_mm((np.array(own.shape) - 1) / 2) - (shape - 1) / 2 @ steps_mm
    # NIfTI holds positions in single precision. Rounding gives a scan's DICOM and its NIfTI one grid.
    like = Grid.from_axes(shape.tolist(), list(steps_mm), origin_mm.round(3)).image(np.zeros(shape, np.uint8))
    resampled = sitk.Resample(
        turned,
        like,
        interpolator=sitk.sitkLinear,
        outputPixelType=sitk.sitkFloat32,
        useNearestNeighborExtrapolator=True,
    )
    # Whole units, as a CT has them: such files compress to half the size.
    values, (low, high) = np.rint(sitk.GetArrayViewFromImage(resampled)), CT_RANGE_HU
    return image_like((values.clip(low, high) - low) / np.float32(high - low), like)
