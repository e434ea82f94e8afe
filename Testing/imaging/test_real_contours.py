import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

from support.scans import assert_same_image, voxels, write_series
from tumsam.imaging import measure_lesions, modality_of, named_segments, read_image, read_mask


def unpacked(archive, folder):
    shutil.unpack_archive(archive, folder)
    return next(folder.iterdir())


@pytest.fixture(scope="module")
def gamma_knife(real_data, tmp_path_factory):
    folder = unpacked(real_data / "whole-head" / "VS-SEG-001.zip", tmp_path_factory.mktemp("gamma-knife"))
    return read_image(folder / "image"), folder / "rtstruct" / "mask.dcm"


def test_the_lung_rtstruct_matches_its_voxel_mask(real_data, tmp_path):
    folder = unpacked(real_data / "lung" / "IBSI-lung-CT.zip", tmp_path)
    scan = read_image(folder / "dicom")
    assert modality_of(scan) == "CT"
    assert_same_image(scan, sitk.DICOMOrient(read_image(folder / "phantom.nii.gz"), "LPS"), tolerance_mm=0.01)
    expected = voxels(read_mask(folder / "mask.nii.gz", scan))
    assert expected.sum() == 125_256
    for mask in (read_mask(folder / "rtstruct", scan), read_mask(folder)):
        assert np.array_equal(voxels(mask), expected)


def test_the_gamma_knife_contours_land_on_the_tumour(gamma_knife):
    scan, path = gamma_knife
    mask = read_mask(path, scan, "TV")
    (tumour,) = measure_lesions(mask)
    contours = pydicom.dcmread(path).ROIContourSequence[0].ContourSequence
    polygons = [np.reshape(each.ContourData, (-1, 3)).T for each in contours]
    areas = np.array([abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y, _ in polygons])
    assert tumour.volume_ml == pytest.approx(areas.sum() * 1.5 / 1000, rel=0.005)
    assert tumour.centre_lps_mm[2] == pytest.approx(np.average([z[0] for *_, z in polygons], weights=areas), abs=0.75)
    box = tuple(slice(round(centre) - 30, round(centre) + 30) for centre in tumour.centre_index[::-1])
    inside, brightness = voxels(mask)[box] > 0, voxels(scan)[box]
    assert brightness[inside].mean() > 1.5 * brightness[ndimage.binary_dilation(inside, iterations=3) & ~inside].mean()


def test_a_contour_that_the_planning_system_wrote_twice_leaves_no_gap(gamma_knife):
    scan, path = gamma_knife
    areas = np.trim_zeros(voxels(read_mask(path, scan, "Vol2016")).sum(axis=(1, 2)))
    assert len(areas) == 11
    assert areas[5] > 0.8 * max(areas[4], areas[6])


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_slicers_overlapping_layers_reach_dicom_unchanged(real_data, tmp_path, command, format):
    folder = real_data / "seg-nrrd"
    path, scan = folder / "SegmentationOverlapping.seg.nrrd", read_image(folder / "CTChest4.nrrd")
    sphere, lung = (voxels(read_mask(path, scan, name)) for name in ("overlapping sphere", "right lung"))
    assert np.array_equal(lung, voxels(read_mask(folder / "Segmentation.seg.nrrd", scan, "right lung")))
    assert (sphere & lung).any()
    source = write_series(sitk.Cast(sitk.DICOMOrient(scan, "LPS"), sitk.sitkInt16), tmp_path / "dicom")
    names = ["--segment", "overlapping sphere", "--segment", "right lung"]
    assert command("convert", path, tmp_path / "out.dcm", "--like", source, "--format", format, *names).status == 0
    assert [each.name for each in named_segments(tmp_path / "out.dcm")] == ["right lung", "overlapping sphere"]
    for name, expected in (("overlapping sphere", sphere), ("right lung", lung)):
        assert np.array_equal(voxels(read_mask(tmp_path / "out.dcm", scan, name)), expected)
    assert "overlaps another segment" in command("convert", path, tmp_path / "out.nii.gz", *names).err


def test_two_dimensional_nifti(real_data):
    case = real_data / "three-raters" / "case01"
    mask = read_mask(case / "task01_seg01.nii.gz", read_image(case / "image.nii.gz"))
    assert np.array_equal(voxels(mask).squeeze(), voxels(sitk.ReadImage(case / "task01_seg01.nii.gz")).squeeze())
