"""A floor under the starter's accuracy, on a few of its validation scans. benchmarks/starter_accuracy.py has all."""

import numpy as np
import pytest
import SimpleITK as sitk

import tumsam
from support.small_tumours import with_spots
from tumsam.imaging import image_like, label_lesions
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.pipeline import Segmenter

voxels = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(SegmentOptions(detector="starter", refiner="none", strip="never"))


def false_findings(group, allowed):
    return sum(not allowed[each.structure.box][each.structure.voxels].any() for each in group.lesions)


@pytest.mark.parametrize("patient", ["Brats18_CBICA_AQP_1", "BraTS-SSA-00011-000"])
def test_a_real_tumour_and_spots_of_3_and_4_mm_are_contoured_and_cysts_are_not(real_data, segmenter, patient):
    scan = tumsam.read_image(real_data / "glioma" / patient / "t1c.nii.gz")
    core = voxels(tumsam.read_mask(real_data / "glioma" / patient / "seg.nii.gz", scan, labels=(1, 4))) > 0
    values, spots, cysts = with_spots(voxels(scan), core, (3, 4) * 4, np.random.default_rng(0))
    result = segmenter.segment(image_like(values.astype(np.float32), scan))
    drawn = voxels(result.found.labels) > 0
    assert tumsam.dice(drawn, core | spots) > 0.85
    assert len(np.unique(label_lesions(spots)[0][drawn & spots])) >= 5
    assert not drawn[cysts].any()
    assert false_findings(result.found, core | spots) <= 1


def test_heads_without_a_metastasis_stay_nearly_empty(real_data, segmenter):
    false = []
    for folder in sorted((real_data / "low-grade/validation").iterdir())[:3]:
        result = segmenter.segment(tumsam.read_image(folder / "t1c.nii.gz"))
        abnormal = voxels(sitk.ReadImage(folder / "flair-abnormality.nii.gz")) > 0
        false.append([false_findings(group, abnormal) for group in (result.found, result.small)])
    contoured, set_aside = np.sum(false, 0)
    assert (contoured <= 2, set_aside <= 12) == (True, True), false
