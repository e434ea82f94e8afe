"""Series and contours as scanners, archives, anonymisers and planning systems write them."""

import copy
import io
import shutil
import tempfile
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag
from scipy import ndimage

from support.dicom_tools import dciodvfy_errors
from support.scans import (
    SEGMENTS,
    assert_same_image,
    decimals,
    dicom_image,
    item,
    make_scan,
    save,
    voxels,
    write_dicomdir,
    write_enhanced,
    write_series,
)
from tumsam.errors import TumSamError
from tumsam.imaging import (
    image_like,
    measure_lesions,
    named_segments,
    read_image,
    read_mask,
    write_dicom_seg,
    write_image,
    write_rtstruct,
)
from tumsam.imaging.files.itk_calls import plain_path

SCAN = make_scan(shape=(8, 15, 17))
BLOCK = np.zeros((8, 15, 17), bool)
BLOCK[2:6, 4:10, 5:12] = True
LESION = image_like(BLOCK, SCAN)


def put_bytes(dataset, keyword, value):
    """Store a value as it is, however invalid."""
    tag, value = Tag(keyword), value + b" " * (len(value) % 2)
    dataset[tag] = RawDataElement(tag, pydicom.datadict.dictionary_VR(tag), len(value), value, 0, False, True)


def exported(source, out, mask=None):
    """Write a mask in both formats, and check that each is valid and reads back. Gives the two datasets."""
    scan = read_image(source)
    mask = image_like(BLOCK, scan) if mask is None else mask
    written = []
    for write in (write_rtstruct, write_dicom_seg):
        write(mask, SEGMENTS[:1], source, out)
        assert np.array_equal(voxels(read_mask(out, scan)), voxels(mask))
        assert dciodvfy_errors(out) == []
        written.append(pydicom.dcmread(out))
    return written


NAMES = {
    b"": b"Doe^Jo",
    b"ISO_IR 100": "Müller^Zoë".encode("latin-1"),
    b"ISO_IR 144": "Иванов^Иван".encode("iso8859-5"),
    b"ISO_IR 192": "王^小东".encode(),
    b"GB18030": "王^小东".encode("gb18030"),
    b"\\ISO 2022 IR 87": b"Yamada^Tarou=" + b"^".join(part.encode("iso2022_jp") for part in ("山田", "太郎")),
    b"\\ISO 2022 IR 149": b"Hong^Gildong=" + b"^".join(b"\x1b$)C" + part.encode("euc_kr") for part in ("홍", "길동")),
}
ODD_VALUES = {
    "PatientBirthDate": [b"00000000", b"1950-03-04", b"a3f9c2d1", b"1950.03.04", b"00010101", b"19501341", b"1950"],
    "StudyDate": [b"2020-01-02", b"XXXXXXXX", b"20200102"],
    "SeriesDate": [b"0", b"20200102"],
    "StudyTime": [b"12:30:05", b"999999", b"123005.1234567", b"anon"],
    "PatientSex": [b"U", b"male", b"0000", b"F"],
    "PatientID": [b"f" * 64, b"a\\b"],
    "StudyID": [b"0123456789abcdef0123"],
    "AccessionNumber": [b"9" * 40, b"A1"],
    "StudyDescription": [b"x" * 80, b"two\nlines"],
    "ReferringPhysicianName": [b"A^B\\C^D", b"REMOVED"],
    "SliceThickness": [b"0", b"2,5", b"-2.5"],
    "SeriesNumber": [b"3.0", b"x"],
    "InstanceNumber": [b"1", b"n/a"],
    "EchoTime": [b"2.5\\5", b"NaN", b"?"],
    "ImagesInAcquisition": [b"0", b"?"],
    "ImageType": [b"ORIGINAL", b"DERIVED\\SECONDARY\\MPR"],
    "RescaleSlope": [b"1", b"0"],
    "FrameOfReferenceUID": [],
}


@pytest.mark.parametrize("seed", range(14))
def test_optional_fields_character_sets_and_rounding_never_stop_an_export(tmp_path, seed):
    random = np.random.default_rng(seed)
    character_set, name = list(NAMES.items())[seed % len(NAMES)]
    chosen = {key: [*values, b"", None][random.integers(len(values) + 2)] for key, values in ODD_VALUES.items()}
    chosen = {key: value for key, value in chosen.items() if random.random() < 0.8}
    cosine_places = random.integers(3, 7)

    def change(dataset):
        cosines = dataset.ImageOrientationPatient + random.normal(0, 0.5 * 10.0**-cosine_places, 6)
        dataset.ImageOrientationPatient = decimals(cosines, cosine_places)
        for keyword, value in (chosen | {"SpecificCharacterSet": character_set, "PatientName": name}).items():
            dataset.pop(keyword, None) if value is None else put_bytes(dataset, keyword, value)

    source = write_series(SCAN, tmp_path / "scan", places=int(random.integers(1, 5)))
    for path in source.iterdir():
        dataset = pydicom.dcmread(path)
        change(dataset)
        write_unchanged(dataset, path)
    assert_same_image(read_image(source), SCAN, tolerance_mm=0.2)
    with warnings.catch_warnings(action="ignore"):
        expected = str(pydicom.dcmread(next(source.iterdir())).PatientName)
    assert {str(each.PatientName) for each in exported(source, tmp_path / "out.dcm")} == {expected}
    assert expected.isascii() == (seed % len(NAMES) == 0)


def test_misspelt_uids_are_referred_to_as_they_are(tmp_path):
    source = write_series(SCAN, tmp_path / "scan")
    for path in source.iterdir():
        put_bytes(dataset := pydicom.dcmread(path), "SeriesInstanceUID", b"1.2.03.a3f9c")
        write_unchanged(dataset, path)
    for write in (write_rtstruct, write_dicom_seg):
        write(LESION, SEGMENTS[:1], source, tmp_path / "out.dcm")
        assert b"1.2.03.a3f9c" in (tmp_path / "out.dcm").read_bytes()
        assert_same_image(read_mask(tmp_path / "out.dcm", read_image(source)), LESION)


def write_unchanged(dataset, path):
    """Write each element as it is. pydicom would encode texts afresh."""
    file = pydicom.filebase.DicomBytesIO()
    file.is_little_endian, file.is_implicit_VR = True, False
    file.write(bytes(128) + b"DICM")
    pydicom.filewriter.write_file_meta_info(file, dataset.file_meta)
    for tag in sorted(dataset.keys()):
        pydicom.filewriter.write_data_element(file, dataset._dict[tag])
    path.write_bytes(file.getvalue())


def enhanced(path, phase=False, parts=1):
    """As Siemens XA and Philips store it: with the pixel size and orientation in each frame."""
    dataset = pydicom.dcmread(write_enhanced(SCAN, path))
    shared, frames, pixels = dataset.SharedFunctionalGroupsSequence[0], [], []
    for component in ("PHASE", "MAGNITUDE") if phase else ("MAGNITUDE",):
        for groups, plane in zip(
            copy.deepcopy(dataset.PerFrameFunctionalGroupsSequence), dataset.pixel_array, strict=True
        ):
            groups.update(shared)
            groups.MRImageFrameTypeSequence = [item(ComplexImageComponent=component)]
            frames.append(groups)
            pixels.append(plane * (component == "MAGNITUDE"))
    path.unlink()
    dataset.SharedFunctionalGroupsSequence = [item()]
    for part in range(parts):
        dataset.PerFrameFunctionalGroupsSequence, dataset.NumberOfFrames = frames[part::parts], len(frames) // parts
        dataset.PixelData, dataset.SOPInstanceUID = np.array(pixels[part::parts]).tobytes(), uid.generate_uid()
        save(dataset, path / f"{part}.dcm")
    return path


@pytest.mark.parametrize("layout", [{}, {"phase": True}, {"parts": 2}])
def test_enhanced_mr(tmp_path, layout):
    source = enhanced(tmp_path / "scan", **layout)
    assert_same_image(read_image(source), SCAN)
    exported(source, tmp_path / "out.dcm")


def ball_series(folder, heights_mm, shift_per_mm):
    """Slices through a bright ball of 6 mm radius, round (12, 16, 13)."""
    rows, columns = np.indices((28, 24))
    fields = {"SeriesInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4", "PixelSpacing": [1, 1]}
    for number, z in enumerate(heights_mm, 1):
        y = shift_per_mm * z
        distance = np.sqrt((columns - 12) ** 2 + (rows + y - 16) ** 2 + (z - 13) ** 2)
        pixels = (1000 * np.clip(6.5 - distance, 0, 1)).astype(np.int16)
        place = {"ImagePositionPatient": decimals([0, y, z]), "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        save(dicom_image(pixels, InstanceNumber=number, **fields, **place), folder / f"{number}.dcm")
    return folder


@pytest.mark.parametrize(
    ("heights_mm", "shift_per_mm"),
    [
        (np.arange(4, 22), 0.25),
        (np.arange(4, 22) + 0.22 * np.sin(np.arange(18)), 0),
        ([*range(4, 13), *range(14, 24, 2)], 0),
        ([*range(4, 13), 13.5, *np.arange(15.5, 24, 2)], -0.3),
    ],
    ids=["tilted", "irregular", "thin and thick", "tilted, thin and thick"],
)
def test_tilted_and_uneven_slices_are_resampled_and_their_contours_go_back(tmp_path, heights_mm, shift_per_mm):
    scan = read_image(source := ball_series(tmp_path / "scan", heights_mm, shift_per_mm))
    ball = image_like(voxels(scan) >= 500, scan)
    slices = {each.SOPInstanceUID: each for each in map(pydicom.dcmread, source.iterdir())}
    masks = [ball]
    for write in (write_rtstruct, write_dicom_seg):
        write(ball, SEGMENTS[:1], source, path := tmp_path / f"{write.__name__}.dcm")
        assert dciodvfy_errors(path) == []
        masks.append(read_mask(path, scan))
    for mask in masks:
        (lesion,) = measure_lesions(mask)
        assert lesion.centre_lps_mm == pytest.approx((12, 16, 13), abs=0.5)
        assert lesion.volume_ml == pytest.approx(4 / 3 * np.pi * 0.6**3, rel=0.08)
        assert ndimage.label(voxels(mask))[1] == 1
        if len(heights_mm) == scan.GetDepth():
            assert np.array_equal(voxels(mask), voxels(ball))
    for contour in pydicom.dcmread(tmp_path / "write_rtstruct.dcm").ROIContourSequence[0].ContourSequence:
        drawn_on = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        assert set(contour.ContourData[2::3]) == {drawn_on.ImagePositionPatient[2]}
    seg, covered = pydicom.dcmread(path), []
    for groups, plane in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        drawn_on = slices[groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        assert groups.PlanePositionSequence[0].ImagePositionPatient == drawn_on.ImagePositionPatient
        covered += drawn_on.pixel_array[plane > 0].tolist()
    assert np.mean(covered) > 850


def test_a_speck_between_two_thick_slices_is_exported(tmp_path):
    scan = read_image(source := ball_series(tmp_path / "scan", [*range(4, 13), *range(14, 24, 2)], 0))
    speck = np.zeros(scan.GetSize()[::-1], bool)
    speck[scan.TransformPhysicalPointToIndex((5, 5, 17))[::-1]] = True
    write_dicom_seg(image_like(speck, scan), SEGMENTS[:1], source, tmp_path / "seg.dcm")
    assert pydicom.dcmread(tmp_path / "seg.dcm").pixel_array.sum() == 1


@pytest.mark.parametrize("lost", [[3], [1], [3, 5], [2, 4, 6, 8]])
def test_lost_slices_are_not_taken_for_thick_ones(tmp_path, lost):
    source = ball_series(tmp_path, range(14), 0)
    for number in lost:
        (source / f"{number + 1}.dcm").unlink()
    with pytest.raises(TumSamError, match="missing slices"):
        read_image(source)


def test_a_planning_export_with_all_that_lies_beside_the_scan(tmp_path, command):
    export = tmp_path / "export"
    source = write_series(SCAN, export / ".5mm", Modality="CT", SeriesInstanceUID="1.2.3")
    write_rtstruct(LESION, SEGMENTS[:1], source, export / "RS.dcm")
    picture = np.ones((9, 9), np.int16)
    placed = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "PixelSpacing": [1, 1]}
    beside = {
        "RI.dcm": {"Modality": "RTIMAGE", "SOPClassUID": uid.RTImageStorage},
        "RD.dcm": {"Modality": "RTDOSE", "SOPClassUID": uid.RTDoseStorage, **placed},
        "report.dcm": {"Modality": "CT", "SOPClassUID": uid.SecondaryCaptureImageStorage},
        "scout1.dcm": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.2.4", **placed},
        "scout2.dcm": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.2.4", **placed},
        ".5mm/reference.dcm": {"ImageType": ["DERIVED", "SECONDARY"], "SeriesInstanceUID": "1.2.3", **placed},
    }
    for name, fields in beside.items():
        save(dicom_image(picture, **fields), export / name)
    plan = item(SOPClassUID=uid.RTPlanStorage, SOPInstanceUID=uid.generate_uid())
    plan.file_meta = dicom_image(picture).file_meta
    save(plan, export / "RP.dcm")
    shutil.copytree(write_series(SCAN, tmp_path / "deleted"), export / ".Trashes")
    for place in (export, write_dicomdir(export)):
        assert_same_image(read_image(place), SCAN)
        assert command("convert", place, tmp_path / "gtv.nii.gz", "--overwrite").status == 0
        assert_same_image(read_image(tmp_path / "gtv.nii.gz"), LESION)
    exported(export, tmp_path / "out.dcm")


@pytest.fixture
def seg(tmp_path):
    """Our SEG of the block, with a byte for each pixel."""
    write_dicom_seg(LESION, SEGMENTS[:1], write_series(SCAN, tmp_path / "scan"), tmp_path / "seg.dcm")
    dataset = pydicom.dcmread(tmp_path / "seg.dcm")
    pixels = dataset.pixel_array
    dataset.update({"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelData": pixels.tobytes()})
    return dataset


def test_fractions_of_only_0_and_1_are_a_mask_and_an_unclear_scale_is_refused(seg):
    seg.update({"SegmentationType": "FRACTIONAL", "MaximumFractionalValue": 255})
    assert_same_image(read_mask(save(seg, Path(seg.filename)), SCAN), LESION)
    seg.PixelData = (seg.pixel_array * 100).tobytes()
    with pytest.raises(TumSamError, match="up to 100 on a scale of 255"):
        read_mask(save(seg, Path(seg.filename)), SCAN)


@pytest.mark.parametrize("name", ["Background", "Unlabelled"])
def test_the_background_of_a_label_map_is_no_segment(seg, name):
    seg.SegmentationType = "LABELMAP"
    seg.add_new("PixelPaddingValue", "US", 5)
    seg.SegmentSequence.insert(0, item(SegmentNumber=0, SegmentLabel=name))
    assert_same_image(read_mask(save(seg, Path(seg.filename)), SCAN, "*"), LESION)


def test_a_binary_seg_in_jpeg_2000(seg):
    def compressed(plane):
        Image.fromarray(plane).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
        return stream.getvalue()

    seg.PixelData = encapsulate(list(map(compressed, seg.pixel_array)))
    seg.update({"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0})
    seg.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    assert_same_image(read_mask(save(seg, Path(seg.filename)), SCAN), LESION)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_segmentation_with_its_layers_on_a_fourth_axis(tmp_path, layers):
    image = sitk.JoinSeries([LESION, 1 - LESION][:layers])
    for number, name in enumerate(["GTV", "PTV"][:layers]):
        image.SetMetaData(f"Segment{number}_ID", name)
        image.SetMetaData(f"Segment{number}_Name", name)
    sitk.WriteImage(image, tmp_path / "a.seg.nrrd")
    assert len(named_segments(tmp_path / "a.seg.nrrd")) == layers
    assert_same_image(read_mask(tmp_path / "a.seg.nrrd", SCAN, "GTV"), LESION)


def test_a_slight_skew_is_read_and_nifti_2_is_named(tmp_path):
    affine = np.diag([-1.0, -1, 1, 1])
    nibabel.Nifti2Image(BLOCK.T.astype(np.uint8), affine).to_filename(tmp_path / "two.nii.gz")
    with pytest.raises(TumSamError, match="NIfTI-2"):
        read_mask(tmp_path / "two.nii.gz")
    affine[0, 1] = 0.003
    nibabel.Nifti1Image(BLOCK.T.astype(np.uint8), affine).to_filename(tmp_path / "a.nii.gz")
    scan = sitk.GetImageFromArray(BLOCK.astype(np.uint8))
    assert_same_image(read_image(tmp_path / "a.nii.gz"), scan, tolerance_mm=0.05)
    assert_same_image(read_mask(tmp_path / "a.nii.gz", scan), scan)


@pytest.mark.parametrize("top", [10, 100, 255])
def test_a_probability_map_in_whole_numbers_is_no_mask(tmp_path, top):
    distance = np.linalg.norm(np.indices((30, 30, 30)) - 14.3, axis=0)
    probability = 1 / (1 + np.exp(1.5 * (distance - 10)))
    write_image(sitk.GetImageFromArray(np.rint(top * probability).astype(np.uint8)), tmp_path / "a.nii")
    with pytest.raises(TumSamError, match="probability map"):
        read_mask(tmp_path / "a.nii")


def test_many_lesions_and_an_atlas_are_masks(tmp_path):
    atlas = np.kron(np.arange(64).reshape(4, 4, 4), np.ones((3, 3, 3))).astype(np.uint8)
    for labels in (atlas, atlas * (np.indices(atlas.shape) % 3 == 1).all(axis=0)):
        write_image(sitk.GetImageFromArray(labels), tmp_path / "a.nii")
        assert np.array_equal(voxels(read_mask(tmp_path / "a.nii")), labels > 0)


def test_itk_gets_an_ascii_path_when_the_temporary_folder_has_none(tmp_path, monkeypatch):
    (tmp_path / "Zoë").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "Zoë"))
    monkeypatch.setenv("PROGRAMDATA", str(tmp_path))
    with plain_path(".nii") as path:
        assert str(path).isascii()
        assert tmp_path in path.parents
