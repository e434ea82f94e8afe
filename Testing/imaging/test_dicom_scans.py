import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from support.scans import (
    OBLIQUE,
    SAGITTAL,
    assert_same_image,
    make_scan,
    voxels,
    write_enhanced,
    write_mammogram,
    write_series,
)
from tumsam.errors import TumSamError
from tumsam.imaging import identity_of, modality_of, read_image
from tumsam.imaging.dicom.fields import item
from tumsam.imaging.suitability import header_faults

SCAN = make_scan()


@pytest.fixture
def folder(tmp_path):
    return write_series(SCAN, tmp_path / "dicom")


def in_order(folder):
    return sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))


def edit(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)


@pytest.mark.parametrize("angles", [(0, 0, 0), (180, 0, 0), (90, 0, 0), SAGITTAL, OBLIQUE])
def test_a_series_at_any_angle_equals_itks_reading(tmp_path, angles):
    scan = make_scan(angles)
    found = read_image(write_series(scan, tmp_path))
    assert_same_image(found, scan)
    assert_same_image(found, sitk.ReadImage(in_order(tmp_path)))
    assert modality_of(found) == "MR"


def test_rounded_positions_are_accepted(tmp_path):
    assert_same_image(read_image(write_series(SCAN, tmp_path, places=1)), SCAN, tolerance_mm=0.15)


def test_an_enhanced_file(tmp_path):
    assert_same_image(read_image(write_enhanced(SCAN, tmp_path / "scan.dcm")), SCAN)


@pytest.mark.parametrize(
    ("kinds", "taken"),
    [("FAT WATER", 1), ("IP OP W F", 2), ("FAT OPP_PHASE IN_PHASE", 2), ("OUT_PHASE FAT", 0), ("FAT", 0)],
)
@pytest.mark.parametrize("enhanced", [False, True])
def test_of_a_dixon_series_the_image_most_like_water_is_read(tmp_path, kinds, taken, enhanced):
    types = [["DERIVED", "PRIMARY", "DIXON", kind] for kind in kinds.split()]
    if enhanced:
        write_volumes_in_one_file(types, tmp_path / "scan.dcm")
    else:
        for number, kind in enumerate(types):
            write_series(SCAN + number, tmp_path / str(number), SeriesInstanceUID="1.2.3", ImageType=kind)
    found = read_image(tmp_path)
    assert_same_image(found, SCAN + taken)
    remedies = [fault.remedy for fault in header_faults(identity_of(found))]
    assert ["its water image" in remedy for remedy in remedies] == [True] * (kinds == "FAT")


def test_one_file_with_two_volumes_gets_advice_that_suits_one_file(tmp_path):
    with pytest.raises(TumSamError, match="split the file"):
        read_image(write_volumes_in_one_file([["ORIGINAL", "PRIMARY"]] * 2, tmp_path / "scan.dcm"))


def write_volumes_in_one_file(frame_types, path):
    dataset = pydicom.dcmread(write_enhanced(SCAN, path))
    pixels, groups = dataset.pixel_array, list(dataset.PerFrameFunctionalGroupsSequence)
    dataset.ImageType = ["DERIVED", "PRIMARY", "T1", "MIXED"]
    dataset.PixelData = b"".join((pixels + number).tobytes() for number in range(len(frame_types)))
    dataset.NumberOfFrames *= len(frame_types)
    dataset.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=group.PlanePositionSequence, MRImageFrameTypeSequence=[item(FrameType=kind)])
        for kind in frame_types
        for group in groups
    ]
    dataset.save_as(path)
    return path


def test_litter_copies_and_subfolders_do_no_harm(folder):
    (folder / "README.txt").write_text("Exported on Monday")
    (folder / "._I0").write_bytes(bytes(200))
    shutil.copy(folder / "I0", folder / "I0 (copy)")
    assert_same_image(read_image(folder.parent), SCAN)


def test_several_series_are_listed_with_how_to_choose(folder):
    other = make_scan(shape=(4, 8, 8))
    write_series(other, folder / "more", SeriesNumber=7, SeriesDescription="FLAIR", SeriesInstanceUID="1.2.3")
    with pytest.raises(TumSamError, match=r'(?s)2 series.*`series`.*3: MR.*9 image.*7: MR "FLAIR", 4 image.*1\.2\.3'):
        read_image(folder)
    assert_same_image(read_image(folder, 3), SCAN)
    for choice in ("7", "1.2.3"):
        assert_same_image(read_image(folder, choice), other)
    with pytest.raises(TumSamError, match=r"(?s)no series 5.*FLAIR"):
        read_image(folder, 5)


def test_each_slice_is_rescaled_by_its_own_header(folder):
    edit(in_order(folder)[2], RescaleSlope=0.5, RescaleIntercept=-1024)
    expected = voxels(SCAN).astype(float)
    expected[2] = expected[2] / 2 - 1024
    assert np.array_equal(voxels(read_image(folder)), expected)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless])
def test_compressed_slices(folder, syntax):
    for path in folder.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.compress(syntax)
        dataset.RescaleIntercept, dataset.RescaleSlope = -1000, 1
        dataset.save_as(path)
    assert_same_image(read_image(folder), SCAN - 1000)


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_lossless_jpeg_as_archives_store_it(tmp_path, compressor):
    picture = sitk.GetImageFromArray(np.arange(4096, dtype=np.uint16).reshape(64, 64))
    sitk.WriteImage(picture, tmp_path / "a.dcm", useCompression=True, compressor=compressor)
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(voxels(read_image(tmp_path / "a.dcm")), voxels(picture))


def test_files_without_a_preamble(folder):
    for path in folder.iterdir():
        pydicom.dcmwrite(path, pydicom.Dataset(dict(pydicom.dcmread(path).items())), implicit_vr=False)
        assert b"DICM" not in path.read_bytes()[:132]
    assert_same_image(read_image(folder), SCAN)


def test_a_missing_slice(folder):
    shutil.move(in_order(folder)[4], folder.parent)
    with pytest.raises(TumSamError, match=r"missing slices: gaps run from 2\.50 to 5\.00 mm"):
        read_image(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ImagePositionPatient": (0, 0, 3)}, "4-D series"),
        ({"ImagePositionPatient": (0, 2, 4)}, "several stacks"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, "missing slices"),
        ({"PixelSpacing": [1, 1]}, "mixes slices"),
        ({"PixelSpacing": None}, "no position or pixel size"),
    ],
)
def test_slices_that_form_no_grid(folder, change, message):
    if index := change.get("ImagePositionPatient"):
        change = {"ImagePositionPatient": np.round(SCAN.TransformContinuousIndexToPhysicalPoint(index), 5).tolist()}
    edit(in_order(folder)[4], **change)
    with pytest.raises(TumSamError, match=message):
        read_image(folder)


@pytest.mark.parametrize("length", [140, 300, 500, 700, -1200, -10])
def test_a_truncated_slice_is_named_even_at_the_end_of_the_stack(folder, length):
    path = folder / in_order(folder)[-1]
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(TumSamError, match=f"{path.name} is cut short"):
        read_image(folder)


def test_headers_that_claim_a_huge_size(tmp_path):
    with pytest.raises(TumSamError, match="over the limit"):
        read_image(write_series(SCAN, tmp_path, Rows=60000, Columns=60000))


@pytest.mark.parametrize("inverted", [False, True])
def test_a_mammogram_is_2d_and_bright_where_dense(tmp_path, inverted):
    pixels = np.arange(12).reshape(3, 4) * 300
    stored, kind = (4095 - pixels, "MONOCHROME1") if inverted else (pixels, "MONOCHROME2")
    image = read_image(write_mammogram(stored, tmp_path / "cc.dcm", PhotometricInterpretation=kind))
    assert np.array_equal(voxels(image), pixels)
    assert (image.GetSpacing(), modality_of(image)) == ((0.07, 0.1), "MG")


@pytest.mark.parametrize("name", ["$RECYCLE.BIN", "System Volume Information", "#recycle", "lost+found"])
def test_what_a_drive_keeps_for_itself_is_no_part_of_the_scan(folder, name):
    write_series(make_scan(shape=(2, 4, 4)), folder / name, PatientID="Deleted")
    assert_same_image(read_image(folder), SCAN)


def test_two_series_that_lost_their_uids_are_not_copies_of_each_other(tmp_path):
    for number in (1, 2):
        write_series(
            SCAN * number, tmp_path / str(number), SeriesInstanceUID="", SOPInstanceUID="1", SeriesNumber=number
        )
    with pytest.raises(TumSamError, match="several images at the same position"):
        read_image(tmp_path)
