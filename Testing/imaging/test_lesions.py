import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import pdist

from support.scans import awkward_lesions, make_scan, voxels
from tumsam.imaging import (
    bounding_box,
    image_like,
    label_lesions,
    longest_diameter_mm,
    measure_lesions,
    read_mask,
    write_image,
)

SCAN = make_scan()


def all_axis_orders(image):
    for order, flips in itertools.product(itertools.permutations(range(3)), itertools.product((False, True), repeat=3)):
        yield sitk.Flip(sitk.PermuteAxes(image, order), flips)


def test_voxels_that_touch_at_a_corner_are_one_lesion():
    mask = np.zeros((5, 5, 5), bool)
    assert label_lesions(mask)[1] == 0
    assert mask[bounding_box(mask)].size == 0
    mask[0, 0, 0] = mask[1, 1, 1] = mask[3, 3, 3] = True
    labels, count = label_lesions(mask)
    assert (labels[mask].tolist(), count) == ([1, 1, 2], 2)


@given(st.integers(0, 10**6))
def test_measures_equal_itks_and_a_search_of_all_pairs(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SCAN.GetSize()[::-1]), 1.5)
    labels, count = label_lesions(noise > 0.04)
    image = image_like(labels, SCAN)
    peer = sitk.LabelShapeStatisticsImageFilter()
    peer.Execute(image)
    shapes = measure_lesions(image)
    assert len(shapes) == count
    for shape in shapes:
        assert shape.volume_ml == pytest.approx(peer.GetPhysicalSize(shape.label) / 1000)
        assert shape.centre_lps_mm == pytest.approx(peer.GetCentroid(shape.label))
        points = np.argwhere(labels == shape.label) * SCAN.GetSpacing()[::-1]
        assert shape.diameter_mm == pytest.approx(pdist(points).max(initial=0) + 0.7)


def test_a_row_of_five_voxels_is_five_long():
    assert longest_diameter_mm(np.ones((1, 1, 5)), (3, 1, 1)) == 5
    assert longest_diameter_mm(np.ones((1, 1)), (1, 1)) == 1
    assert longest_diameter_mm(np.zeros((2, 2)), (1, 1)) == 0


def test_the_axial_plane_comes_from_geometry_in_all_48_axis_orders():
    rod = np.zeros(SCAN.GetSize()[::-1], np.uint8)
    rod[0:9, 4, 5:8] = 1
    image = image_like(rod, SCAN)
    centre = image.TransformContinuousIndexToPhysicalPoint((6, 4, 4))
    for stored in all_axis_orders(image):
        (shape,) = measure_lesions(stored)
        assert shape.axial_diameter_mm == pytest.approx(2.1)
        assert shape.diameter_mm == pytest.approx(np.hypot(20, 1.4) + 0.7)
        assert shape.centre_lps_mm == pytest.approx(centre)
        assert stored.TransformContinuousIndexToPhysicalPoint(shape.centre_index) == pytest.approx(centre)


def test_a_mask_in_any_of_48_axis_orders_lands_on_the_same_voxels(tmp_path):
    lesions = awkward_lesions(SCAN)
    for stored in all_axis_orders(lesions):
        write_image(stored, tmp_path / "mask.nii")
        assert np.array_equal(voxels(read_mask(tmp_path / "mask.nii", SCAN)), voxels(lesions) > 0)
