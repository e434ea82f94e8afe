import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from support.dicom_tools import dciodvfy_errors, run
from support.scans import (
    OBLIQUE,
    SAGITTAL,
    SEGMENTS,
    assert_same_image,
    awkward_lesions,
    make_scan,
    voxels,
    write_enhanced,
    write_mammogram,
    write_series,
)
from tumsam.errors import TumSamError
from tumsam.imaging import (
    Segment,
    image_like,
    named_segments,
    read_image,
    read_mask,
    read_segments,
    write_dicom_seg,
    write_image,
    write_rtstruct,
)
from tumsam.scan import Scan

SCAN = make_scan()
LESIONS = awkward_lesions(SCAN)
both_formats = pytest.mark.parametrize("write", [write_rtstruct, write_dicom_seg])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_series(SCAN, tmp_path_factory.mktemp("dicom"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "contours.dcm"


@both_formats
@pytest.mark.parametrize(("angles", "places"), [((0, 0, 0), 6), (SAGITTAL, 6), (OBLIQUE, 6), (OBLIQUE, 1)])
def test_holes_and_single_voxels_survive_exactly(tmp_path, out, write, angles, places):
    source = write_series(make_scan(angles), tmp_path / "dicom", places)
    scan = read_image(source)
    lesions = awkward_lesions(scan)
    write(lesions, SEGMENTS, source, out)
    for like in (scan, scan * 1, None):  # with the series' UID, without it, and with no scan
        found, segments = read_segments(out, like)
        assert_same_image(found, lesions, tolerance_mm=0.1)
    for segment, expected in zip(segments, SEGMENTS, strict=True):
        assert (segment.name, segment.terminology) == (expected.name, expected.terminology)
        assert segment.colour == pytest.approx(expected.colour, abs=0.01)


@both_formats
@pytest.mark.parametrize("density", [0.003, 0.3, 0.6, 0.9])
def test_random_voxels_survive_exactly(folder, out, write, density):
    mask = image_like(np.random.default_rng(3).random(SCAN.GetSize()[::-1]) < density, SCAN)
    write(mask, SEGMENTS[:1], folder, out)
    assert_same_image(read_mask(out, SCAN), mask)


@both_formats
def test_a_mask_with_other_axes_and_an_enhanced_source(tmp_path, out, write):
    write(sitk.DICOMOrient(LESIONS, "SAL"), SEGMENTS, write_enhanced(SCAN, tmp_path / "scan.dcm"), out)
    assert_same_image(read_segments(out, SCAN)[0], LESIONS)


@both_formats
@pytest.mark.parametrize("segments", [[], SEGMENTS[:2]])
def test_no_lesion_is_an_empty_structure(folder, out, write, segments):
    write(LESIONS * 0, segments, folder, out)
    assert_same_image(read_mask(out, SCAN), LESIONS * 0)


@both_formats
@pytest.mark.parametrize(("name", "character_set"), [("Läsion", "ISO_IR 100"), ("腫瘍", "ISO_IR 192")])
def test_names_stay_text_and_stay_apart(tmp_path, out, write, name, character_set):
    patient = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "StudyDescription": "Schädel"}
    source = write_series(SCAN, tmp_path / "dicom", **patient)
    write(LESIONS, [Segment(name, 1), Segment(name, 2), Segment("a\\b" + "c" * 80, 3)], source, out)
    assert [each.name for each in named_segments(out)] == [name, f"{name} (2)", "a/b" + "c" * 61]
    written = pydicom.dcmread(out)
    assert {key: written.get(key) for key in patient} == {**patient, "SpecificCharacterSet": character_set}


def test_an_rtstruct_is_an_unapproved_draft_on_the_source_slices(folder, out):
    write_rtstruct(LESIONS, SEGMENTS, folder, out)
    written = pydicom.dcmread(out)
    slices = {each.SOPInstanceUID: each for each in map(pydicom.dcmread, folder.iterdir())}
    source = next(iter(slices.values()))
    assert written.ApprovalStatus == "UNAPPROVED"
    assert {roi.ROIGenerationAlgorithm for roi in written.StructureSetROISequence} == {"AUTOMATIC"}
    assert all(written[key] == source[key] for key in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"))
    series = written.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence[0]
    assert series.SeriesInstanceUID == source.SeriesInstanceUID != written.SeriesInstanceUID
    assert {each.ReferencedSOPInstanceUID for each in series.ContourImageSequence} == set(slices)
    normal = np.reshape(SCAN.GetDirection(), (3, 3))[:, 2]
    for contour in (each for roi in written.ROIContourSequence for each in roi.ContourSequence):
        position = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID].ImagePositionPatient
        assert np.abs((np.reshape(contour.ContourData, (-1, 3)) - position) @ normal).max() < 1e-5


def test_highdicom_finds_each_lesion_of_our_seg_on_its_source_slice(folder, out):
    write_dicom_seg(LESIONS, SEGMENTS, folder, out)
    seg = highdicom.seg.segread(out)
    uids = [pydicom.dcmread(path).SOPInstanceUID for path in sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))]
    found = seg.get_pixels_by_source_instance(uids, combine_segments=True, assert_missing_frames_are_empty=True)
    assert np.array_equal(found, voxels(LESIONS))
    assert {each.SegmentAlgorithmType for each in seg.SegmentSequence} == {"AUTOMATIC"}
    assert seg.ContentLabel == "UNAPPROVED"


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [("LABELMAP", pydicom.uid.RLELossless), ("FRACTIONAL", pydicom.uid.ExplicitVRLittleEndian)],
)
def test_other_kinds_of_seg(folder, out, kind, syntax):
    write_dicom_seg(LESIONS, SEGMENTS, folder, out)
    descriptions = list(highdicom.seg.segread(out).SegmentSequence)
    sources = [pydicom.dcmread(path) for path in sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))]
    for source in sources:
        source.update(dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate"), ""))
        source.StudyTime = ""
    labels = voxels(LESIONS)
    pixels = labels if kind == "LABELMAP" else np.where(labels[..., None] == (1, 2, 3), 0.6, 0.3)
    identity = ("1.2.3", 1, "1.2.4", 1, "Maker", "Model", "1", "1")
    highdicom.seg.Segmentation(sources, pixels, kind, descriptions, *identity, transfer_syntax_uid=syntax).save_as(out)
    assert_same_image(read_segments(out, SCAN)[0], LESIONS)


@both_formats
def test_another_frame_of_reference_and_a_truncated_file_are_refused(folder, tmp_path, out, write):
    write(LESIONS, SEGMENTS, folder, out)
    other = read_image(write_series(SCAN, tmp_path / "other", FrameOfReferenceUID="1.2.3"))
    with pytest.raises(TumSamError, match="another frame of reference"):
        read_mask(out, other)
    out.write_bytes(out.read_bytes()[:-30])
    with pytest.raises(TumSamError, match="cut short"):
        read_mask(out, SCAN)


@both_formats
def test_a_mask_is_not_written_onto_another_scan(folder, tmp_path, out, write):
    with pytest.raises(TumSamError, match="not on the scan's grid"):
        write(awkward_lesions(make_scan(origin=(90, 90, 90))), SEGMENTS, folder, out)
    assert not out.exists()


def test_a_folder_may_hold_the_scan_and_one_set_of_contours(tmp_path):
    write_rtstruct(LESIONS, SEGMENTS, write_series(SCAN, tmp_path), tmp_path / "rs.dcm")
    assert_same_image(read_mask(tmp_path, read_image(tmp_path)), LESIONS > 0)
    write_dicom_seg(LESIONS, SEGMENTS, tmp_path, tmp_path / "seg.dcm")
    with pytest.raises(TumSamError, match=r"2 sets of contours.*rs\.dcm, seg\.dcm"):
        read_mask(tmp_path)


def test_a_mammogram_takes_a_seg_but_no_rtstruct(tmp_path, out):
    pixels = np.arange(35).reshape(5, 7)
    source = write_mammogram(pixels, tmp_path / "cc.dcm")
    scan = read_image(source)
    write_dicom_seg(image_like(pixels % 3 == 0, scan), SEGMENTS[:1], source, out)
    for like in (scan, None):
        assert np.array_equal(voxels(read_mask(out, like)), pixels % 3 == 0)
    assert dciodvfy_errors(out) == []
    with pytest.raises(TumSamError, match="another image"):
        read_mask(out, read_image(write_mammogram(pixels, tmp_path / "mlo.dcm")))
    with pytest.raises(TumSamError, match="Write a SEG instead"):
        Scan.read(source).series_for("rtstruct")


def test_the_upfront_check(folder, tmp_path):
    Scan.read(folder).series_for("rtstruct")
    write_image(SCAN, tmp_path / "scan.nii.gz")
    with pytest.raises(TumSamError, match="Give the scan as DICOM"):
        Scan.read(tmp_path / "scan.nii.gz").series_for("rtstruct")
    with pytest.raises(TumSamError, match="no StudyInstanceUID"):
        Scan.read(write_series(SCAN, tmp_path / "a", StudyInstanceUID="")).series_for("rtstruct")
    with pytest.raises(TumSamError, match="the same UID"):
        Scan.read(write_series(SCAN, tmp_path / "b", SOPInstanceUID="1.2.3")).series_for("rtstruct")


@both_formats
@pytest.mark.parametrize("segments", [SEGMENTS, []])
def test_dciodvfy_finds_no_error(folder, out, write, segments):
    write(LESIONS * len(segments[:1]), segments, folder, out)
    assert dciodvfy_errors(out) == []


@pytest.mark.parametrize("rule", [[], ["--xor-contours"]])
def test_plastimatch_fills_our_contours_to_the_same_voxels(tmp_path, out, rule):
    scan = make_scan((0, 0, 0))
    lesions = awkward_lesions(scan)
    write_rtstruct(lesions, SEGMENTS, write_series(scan, tmp_path / "dicom"), out)
    write_image(scan, tmp_path / "scan.mha")
    arguments = ("--input", out, "--fixed", tmp_path / "scan.mha", "--output-prefix", tmp_path / "masks")
    assert run("plastimatch", "convert", *arguments, *rule).returncode == 0
    for segment in SEGMENTS:
        assert_same_image(sitk.ReadImage(tmp_path / "masks" / f"{segment.name}.mha"), lesions == segment.label)


@both_formats
def test_a_single_slice_keeps_its_place_in_the_patient(tmp_path, out, write):
    source = write_series(SCAN[:, :, 3:4], tmp_path / "dicom")
    picture = read_image(source)
    write(image_like(voxels(LESIONS)[3], picture), SEGMENTS[:1], source, out)
    assert np.array_equal(voxels(read_mask(out, picture)), voxels(LESIONS)[3])
    assert np.array_equal(
        np.argwhere(voxels(read_mask(out, SCAN))), np.insert(np.argwhere(voxels(LESIONS)[3]), 0, 3, 1)
    )


@both_formats
def test_an_edited_copy_that_kept_its_uids_is_another_set_of_contours(folder, tmp_path, write):
    write(LESIONS, SEGMENTS, folder, tmp_path / "a.dcm")
    copy = pydicom.dcmread(tmp_path / "a.dcm")
    copy.file_meta.SourceApplicationEntityTitle = "ARCHIVE"
    copy.save_as(tmp_path / "b.dcm")
    assert len(named_segments(tmp_path)) == 3
    write(LESIONS * (LESIONS == 1), SEGMENTS, folder, tmp_path / "b.dcm")
    edited = pydicom.dcmread(tmp_path / "b.dcm")
    edited.SOPInstanceUID, edited.SeriesInstanceUID = copy.SOPInstanceUID, copy.SeriesInstanceUID
    edited.save_as(tmp_path / "b.dcm")
    with pytest.raises(TumSamError, match="2 sets of contours"):
        read_mask(tmp_path, SCAN)


@both_formats
def test_what_is_drawn_into_the_structure_for_no_lesions_is_kept(folder, out, write):
    write(LESIONS > 0, [Segment("No lesions", 1)], folder, out)
    assert_same_image(read_mask(out, SCAN), LESIONS > 0)
