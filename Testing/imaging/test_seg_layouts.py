"""SEGs as other programs lay them out: with frames thicker than the scan's slices, or one file for each lesion."""

import shutil

import numpy as np
import pydicom
import pytest

from support.clinic_files import foreign
from support.scans import make_scan, voxels, write_series
from tumsam import TumSamError, read_image, read_mask
from tumsam.cohorts.finding import find_files
from tumsam.imaging import image_like, named_segments, write_dicom_seg


@pytest.fixture
def scan(tmp_path):
    return read_image(write_series(make_scan((0, 0, 0), (20, 16, 16), (1, 1, 1)), tmp_path / "scan"))


def write_seg(path, scan, slices, name="Met 1", thickness_mm=1, **attributes):
    mask = np.zeros((20, 16, 16), np.uint8)
    mask[slices, 4:9, 4:9] = 1
    write_dicom_seg(image_like(mask, scan), [foreign(name, 1)], path.parents[1] / "scan", path)
    dataset = pydicom.dcmread(path)
    measures = dataset.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    del measures.SpacingBetweenSlices
    measures.SliceThickness = thickness_mm
    dataset.update(attributes)
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    ("slices", "thickness_mm", "filled"), [([4, 6, 8], 2, 6), ([4, 6, 8], 1, 3), ([4, 5, 6], 2, 3), ([4], 2, 1)]
)
def test_frames_fill_the_slices_between_them_only_if_they_are_that_thick(scan, tmp_path, slices, thickness_mm, filled):
    path = write_seg(tmp_path / "objects/a.dcm", scan, slices, thickness_mm=thickness_mm)
    assert voxels(read_mask(path, scan)).sum() == 25 * filled


def test_frames_that_skip_slices_and_state_no_thickness_are_refused(scan, tmp_path):
    with pytest.raises(TumSamError, match="does not say how thick"):
        read_mask(write_seg(tmp_path / "objects/a.dcm", scan, [4, 6, 8], thickness_mm=None), scan)


def test_the_segs_of_one_series_are_one_mask_and_those_of_two_are_not(scan, tmp_path):
    for number, slices in ((1, [2, 3]), (2, [10, 11, 12])):
        write_seg(tmp_path / f"objects/{number}.dcm", scan, slices, f"Met {number}", SeriesInstanceUID="1.2.3")
    assert [each.name for each in named_segments(tmp_path / "objects")] == ["Met 1", "Met 2"]
    assert [voxels(read_mask(tmp_path / "objects", scan, name)).sum() for name in (None, "Met 2")] == [125, 75]
    write_seg(tmp_path / "objects/other.dcm", scan, [2, 3])
    with pytest.raises(TumSamError, match="holds 3 sets of contours"):
        read_mask(tmp_path / "objects", scan)


def test_the_segs_of_one_series_are_one_mask_in_a_cohort_too(scan, tmp_path):
    for number, slices in ((1, [2, 3]), (2, [10, 11, 12])):
        write_seg(tmp_path / f"objects/{number}.dcm", scan, slices, f"Met {number}", SeriesInstanceUID="1.2.3")
    for case in "ab":
        for name in ("scan", "objects"):
            shutil.copytree(tmp_path / name, tmp_path / "cases" / case / name)
    (tmp_path / "cases/b/objects/2.dcm").unlink()
    masks = find_files(tmp_path / "cases", "reference")
    assert [voxels(read_mask(mask, scan)).sum() for mask in masks.values()] == [125, 50]
    assert find_files(tmp_path / "cases", "scan") == {case: tmp_path / "cases" / case / "scan" for case in "ab"}
