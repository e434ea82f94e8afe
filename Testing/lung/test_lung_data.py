import json
import zipfile
from itertools import product

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from support.chests import generate_chest
from support.scans import assert_same_image, voxels
from support.small_brain import small_brain
from tumsam import TumSamError, read_image, read_mask
from tumsam.imaging import image_like
from tumsam.lung.preprocess import preprocess
from tumsam.lung.prompts import derive_prompts
from tumsam.scan import Scan
from tumsam.segmentation.chest import chest_in_hounsfield


def prepare(command, data, output, *arguments):
    done = command("benchmark", "lung", data, "-o", output, "--regime=none", *arguments)
    assert done.status == 0, done.err
    return json.loads((output / "split.json").read_text())


def resampled_by_scipy(path, like, order, nudge=0):
    """By the affines that nibabel reads, so that neither SimpleITK nor our geometry has a part."""
    source, target = nibabel.load(path), nibabel.load(like)
    matrix = np.linalg.inv(source.affine) @ target.affine
    matrix[:3, 3] += nudge
    return ndimage.affine_transform(source.get_fdata(), matrix, output_shape=target.shape, order=order, mode="nearest")


def assert_follows_the_recipe(scan, mask, folder):
    made = nibabel.load(folder / "scan.nii.gz")
    assert made.header.get_zooms() == (1, 1, 3)
    source = nibabel.load(scan)
    assert np.allclose(
        np.multiply(made.shape, (1, 1, 3)), np.multiply(source.shape, source.header.get_zooms()), atol=1.5
    )
    expected = (resampled_by_scipy(scan, folder / "scan.nii.gz", 1).clip(-1000, 1000) + 1000) / 2000
    assert np.abs(made.get_fdata() - expected).max() < 0.55 / 2000  # whole Hounsfield units
    tumour = nibabel.load(folder / "labels.nii.gz").get_fdata() == 2
    # Where two voxels are equally near, either will do.
    nearest = [resampled_by_scipy(mask, folder / "scan.nii.gz", 0, each) for each in product((-0.003, 0.003), repeat=3)]
    assert np.any(np.equal(nearest, tumour), axis=0).all()


def test_both_layouts_give_the_same_cases_and_irregular_ones_are_named(command, lung1, task06, tmp_path):
    split = prepare(command, lung1, tmp_path / "a")
    assert split["dataset"] == "NSCLC-Radiomics (Lung1)"
    assert (len(split["training"]), len(split["test"])) == (4, 1)
    assert list(split["excluded"]) == ["LUNG1-014", "LUNG1-128"]
    assert "The scan has missing slices" in split["excluded"]["LUNG1-014"]
    assert "The RTSTRUCT has no GTV-1" in split["excluded"]["LUNG1-128"]
    assert prepare(command, task06.parent, tmp_path / "b")["dataset"] == "Decathlon Task06"
    for number in range(1, 6):
        one, other = tmp_path / f"a/prepared/LUNG1-00{number}", tmp_path / f"b/prepared/lung_00{number}"
        scans = [voxels(read_image(folder / "scan.nii.gz")) for folder in (one, other)]
        assert np.abs(scans[0] - scans[1]).max() < 1.01 / 2000
        assert_same_image(*(read_mask(folder / "labels.nii.gz", labels=[2]) for folder in (one, other)))
        assert np.unique(voxels(read_image(one / "labels.nii.gz"))).tolist() == [0, 1, 2]
    assert_follows_the_recipe(task06 / "imagesTr/lung_005.nii.gz", task06 / "labelsTr/lung_005.nii.gz", other)


def test_the_real_ct_is_the_same_from_dicom_and_nifti(command, real_data, tmp_path):
    zipfile.ZipFile(real_data / "lung/IBSI-lung-CT.zip").extractall(tmp_path)
    data = tmp_path / "IBSI_lung_CT"
    assert prepare(command, data, tmp_path / "a")["test"] == ["1"]
    prepare(command, data / "phantom.nii.gz", tmp_path / "b", "--masks", data / "mask.nii.gz")
    one, other = tmp_path / "a/prepared/1", tmp_path / "b/prepared/phantom"
    for name in ("scan.nii.gz", "labels.nii.gz"):
        assert_same_image(read_image(one / name), read_image(other / name))
    assert_follows_the_recipe(data / "phantom.nii.gz", data / "mask.nii.gz", one)


@pytest.mark.parametrize("orientation", ["RAS", "SPL", "AIR"])
def test_the_order_of_a_files_axes_changes_nothing(orientation):
    scan, _ = generate_chest()
    assert_same_image(preprocess(sitk.DICOMOrient(scan, orientation)), preprocess(scan))


def test_only_a_chest_ct_passes_for_one():
    scan, structures = generate_chest()
    scaled = preprocess(scan)
    assert Scan(scan).is_ct
    assert Scan(scaled).is_ct
    assert np.allclose(voxels(chest_in_hounsfield(scaled)), voxels(scaled) * 2000 - 1000, atol=1e-3)
    brain = sitk.Cast(small_brain()[0], sitk.sitkFloat32)
    scaled_brain = sitk.RescaleIntensity(brain, 0, 1)
    scaled_brain.SetSpacing((1, 1, 3))
    for other in (brain, scaled_brain, scan + 1024):
        assert not Scan(other).is_ct
        with pytest.raises(TumSamError, match="values of air and soft tissue"):
            chest_in_hounsfield(other)
    # Like a head on its rest: air in cavities, and foam outside.
    head = np.where(structures["Lung-Left"] | structures["Lung-Right"], -1000, voxels(scan))
    head[:, :8] = -900
    with pytest.raises(TumSamError, match="no lung"):
        chest_in_hounsfield(image_like(head, scan))


@given(st.integers(0, 999))
def test_each_click_is_inside_its_lesion_and_each_box_is_tight(seed):
    tumour = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(8, 30, 30)), (1, 3, 3)) > 0.03
    parts, _ = ndimage.label(tumour, np.ones((3, 3, 3)))
    prompts = derive_prompts(tumour)
    assert bool(prompts) == tumour.any()
    for prompt in prompts:
        assert tumour[prompt.click[::-1]]
        own = np.argwhere(parts == parts[prompt.click[::-1]])[:, ::-1]
        assert prompt.box == (*own.min(0), *own.max(0))


def test_a_speck_is_prompted_only_if_it_is_all_there_is():
    tumour = np.zeros((9, 30, 30), bool)
    tumour[1, 2, 3] = True
    assert [prompt.click for prompt in derive_prompts(tumour)] == [(3, 2, 1)]
    tumour[4:7, 10:21, 12:23] = True
    assert [prompt.click for prompt in derive_prompts(tumour)] == [(17, 15, 5)]


def test_a_reference_with_several_labels_needs_a_choice(command, tmp_path):
    scan, structures = generate_chest()
    sitk.WriteImage(scan, tmp_path / "ct.nii.gz")
    sitk.WriteImage(
        image_like(np.where(structures["GTV-1"], 5, structures["Lung-Left"]).astype("u1"), scan), tmp_path / "m.nii.gz"
    )
    arguments = (
        "benchmark",
        "lung",
        tmp_path / "ct.nii.gz",
        "--masks",
        tmp_path / "m.nii.gz",
        "-o",
        tmp_path / "out",
        "--regime=none",
    )
    assert "has the labels 1, 5" in command(*arguments).err
    assert "No test case has a tumour" in command(*arguments, "--labels=2").err
    assert command(*arguments, "--labels=5").status == 0
