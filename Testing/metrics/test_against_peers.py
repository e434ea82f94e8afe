"""Each metric equals the tool whose definition it claims."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from medpy.metric import binary as medpy
from scipy import ndimage

import tumsam
from tumsam import metrics

MET_CASES = ("BraTS-MET-00217-000", "BraTS-MET-01325-000")


def blobs(seed, dimensions, raters=2):
    """Ragged shapes with holes and islands, which touch the array's edge, and an unequal spacing."""
    random = np.random.default_rng(seed)
    shape = random.integers(8, 20, 3) if dimensions == 3 else random.integers(20, 50, 2)
    truth = ndimage.gaussian_filter(random.normal(size=shape), 2)
    fields = [truth + 0.5 * ndimage.gaussian_filter(random.normal(size=shape), 2) for _ in range(raters)]
    masks = [field > np.quantile(field, random.uniform(0.6, 0.9)) for field in fields]
    return masks, tuple(random.uniform(0.4, 3, dimensions).tolist())


def core(path, labels=(1, 3)):
    image = sitk.ReadImage(path)
    return np.isin(sitk.GetArrayFromImage(image), labels), image.GetSpacing()[::-1]


def assert_equals_medpy(a, b, spacing):
    assert tumsam.dice(a, b) == pytest.approx(medpy.dc(a, b))
    assert tumsam.iou(a, b) == pytest.approx(medpy.jc(a, b))
    assert tumsam.hd95(a, b, spacing, "pooled") == pytest.approx(medpy.hd95(a, b, spacing))
    assert metrics.mean_surface_distance(a, b, spacing) == pytest.approx(medpy.assd(a, b, spacing))


def assert_equals_monai(a, b, spacing):
    import torch
    from monai import metrics as monai

    pair = [torch.from_numpy(mask)[None, None] for mask in (a, b)]
    shared = {"include_background": True, "spacing": list(spacing)}
    for ours, theirs in (
        (tumsam.hd95(a, b, spacing), monai.compute_hausdorff_distance(*pair, percentile=95, **shared)),
        (metrics.surface_dice(a, b, spacing, 1.7), monai.compute_surface_dice(*pair, [1.7], **shared)),
    ):
        assert ours == pytest.approx(theirs.item(), rel=1e-5)


def assert_equals_itk(masks, tolerance=1e-6):
    peer = sitk.STAPLEImageFilter()
    probability = sitk.GetArrayFromImage(peer.Execute([sitk.GetImageFromArray(m.astype(np.uint8)) for m in masks]))
    ours = tumsam.staple(masks)
    np.testing.assert_allclose(ours.probability, probability, atol=tolerance)
    np.testing.assert_array_equal(ours.mask, probability >= 0.5)
    np.testing.assert_allclose(ours.sensitivity, peer.GetSensitivity(), atol=tolerance)
    np.testing.assert_allclose(ours.specificity, peer.GetSpecificity(), atol=tolerance)


@given(st.integers(0, 10**6), st.sampled_from([2, 3]))
def test_generated_shapes_equal_medpy(seed, dimensions):
    masks, spacing = blobs(seed, dimensions)
    assert_equals_medpy(*masks, spacing)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("dimensions", [2, 3])
def test_generated_shapes_equal_monai(dimensions):
    for seed in range(15):
        masks, spacing = blobs(seed, dimensions)
        assert_equals_monai(*masks, spacing)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.integers(2, 6))
def test_staple_equals_itk(seed, dimensions, raters):
    assert_equals_itk(blobs(seed, dimensions, raters)[0])


@pytest.mark.parametrize("sizes", [(32, 28), (12, 40), (32, 28, 3), (30, 0, 9)])
def test_staple_of_raters_who_share_no_voxel_equals_itk(sizes):
    masks = np.zeros((len(sizes), 100, 100), bool)
    for rater, size in enumerate(sizes):
        masks[rater, rater, :size] = True
    assert_equals_itk(list(masks), tolerance=1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("case", MET_CASES)
def test_real_metastases(real_data, case):
    folder = real_data / "metastasis-masks" / case
    (a, spacing), (b, _) = core(folder / "reference.nii.gz"), core(folder / "prediction.nii.gz")
    # The peers take minutes on a whole image. Cropping is itself checked by comparing with the whole.
    (box,) = ndimage.find_objects((a | b).view(np.uint8))
    assert tumsam.hd95(a, b, spacing) == tumsam.hd95(a[box], b[box], spacing)
    if a[box].size < 2e6:
        assert_equals_medpy(a[box], b[box], spacing)
        assert_equals_monai(a[box], b[box], spacing)
    detected = [lesion for lesion in metrics.match_lesions(a, b, spacing).lesions if lesion.detected]
    assert detected
    for lesion in detected:
        assert_equals_medpy(lesion.reference, lesion.candidate, spacing)
        assert_equals_monai(lesion.reference, lesion.candidate, spacing)
    largest = max(detected, key=lambda lesion: lesion.reference.sum())
    drawn = [np.pad(mask, 4) for mask in (largest.reference, largest.candidate)]
    assert_equals_itk([*drawn, np.roll(drawn[0], 1, axis=1)])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("case", ["case01", "case02", "case03"])
def test_three_real_raters(real_data, case):
    masks = [core(path, [1])[0] for path in sorted((real_data / "three-raters" / case).glob("*seg*"))]
    assert_equals_itk(masks)
    assert_equals_medpy(masks[0], masks[1], (0.7, 1.1))
    assert_equals_monai(masks[0], masks[2], (0.7, 1.1))
