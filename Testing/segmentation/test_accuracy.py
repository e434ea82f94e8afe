"""A floor under the starter's accuracy, on generated heads and validation scans."""

import numpy as np
import pytest
import SimpleITK as sitk

import tumsam
from support.small_brain import small_brain
from support.small_tumours import with_spots
from tumsam.imaging import image_like, label_lesions
from tumsam.phantom import generate_head
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.pipeline import Segmenter

voxels = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(SegmentOptions(detector="starter", refiner="none", strip="never"))


def false_findings(group, allowed):
    return sum(not allowed[each.structure.box][each.structure.voxels].any() for each in group.lesions)


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_generated_heads_three_lesions_are_contoured_and_no_cyst_is(segmenter, seed):
    scan, truth = generate_head(seed, skull=False)
    values, places_mm = voxels(scan), np.indices(scan.GetSize()[::-1]).T * scan.GetSpacing()[::-1]
    for centre_mm, diameter_mm in (((89, 94, 118), 8), ((114, 129, 63), 12), ((69, 139, 116), 18), ((84, 59, 66), 6)):
        cyst = diameter_mm / 2 > np.linalg.norm(places_mm - centre_mm, axis=-1).T
        values[cyst] = np.random.default_rng(seed).normal(150, 11, cyst.sum())
    found = segmenter.segment(image_like(values, scan)).found
    assert (len(found.lesions), false_findings(found, voxels(truth) > 0)) == (3, 0)


@pytest.mark.usefixtures("sam_weights")
def test_refining_exact_contours_does_not_enlarge_them():
    refiner = Segmenter(SegmentOptions(strip="never"))
    results = (refiner.segment(*small_brain(seed=seed)) for seed in range(3))
    changes = [lesion.change.volume for result in results for lesion in result.found.lesions]
    assert -0.1 < np.mean(changes) < 0.02  # the drawn masks reach a little beyond their lesions' edges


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
