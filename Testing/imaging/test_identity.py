"""Contours reach only the scan that they were drawn on, and what they store of it names nobody."""

import gzip

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from support.scans import SEGMENTS, assert_same_image, awkward_lesions, make_scan, write_series
from tumsam.errors import TumSamError
from tumsam.imaging import (
    Identity,
    Segment,
    identity_of,
    image_like,
    named_segments,
    read_image,
    read_mask,
    with_identity,
    write_dicom_seg,
    write_image,
    write_rtstruct,
    write_seg_nrrd,
)
from tumsam.imaging.dicom.series import identity_of_files
from tumsam.imaging.scans import hand_over_scan
from tumsam.imaging.suitability import header_faults, other_sequence

SCAN = make_scan(shape=(7, 18, 22))
FILES = ["a.nii.gz", "a.seg.nrrd", "rs.dcm", "seg.dcm"]
OWN = {"PatientID": "MRN-4711", "StudyDate": "20240131", "SeriesInstanceUID": "1.2.3.4711"}


def lesions_on(scan):
    labels = np.zeros(scan.GetSize()[::-1], np.uint8)
    labels[2:5, 4:9, 5:12] = 1
    return image_like(labels, scan)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """A folder with a scan, and one lesion of it in each format."""
    folder = tmp_path_factory.mktemp("drawn")
    lesions = lesions_on(read_image(source := write_series(SCAN, folder / "scan", **OWN)))
    write_image(lesions, folder / "a.nii.gz", numbers_lesions=True, by_ai=True)
    write_seg_nrrd(lesions, SEGMENTS[:1], folder / "a.seg.nrrd")
    write_rtstruct(lesions, SEGMENTS[:1], source, folder / "rs.dcm")
    write_dicom_seg(lesions, SEGMENTS[:1], source, folder / "seg.dcm")
    return folder


def test_the_identity_survives_the_hand_over_and_stays_out_of_label_files(drawn, tmp_path):
    scan = read_image(drawn / "scan")
    identity = identity_of(scan)
    assert (identity.modality, identity.patient, identity.date) == ("MR", "MRN-4711", "2024-01-31")
    assert identity_of(read_image(hand_over_scan(scan, tmp_path))) == identity
    assert identity_of_files(list((drawn / "scan").iterdir())) == identity
    write_image(scan, tmp_path / "copy.nrrd")
    headers = [gzip.decompress((drawn / "a.nii.gz").read_bytes())[:352]]
    headers += [path.read_bytes().split(b"\n\n")[0] for path in (drawn / "a.seg.nrrd", tmp_path / "copy.nrrd")]
    for secret in (b"MRN-4711", b"Phantom", b"1.2.3.4711", b"2024-01-31", b"20240131"):
        assert not any(secret in header for header in headers)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"PatientID": "MRN-0815"}, "another patient|different patients"),
        ({"SeriesInstanceUID": "1.2.5", "StudyInstanceUID": "1.2.6"}, "another examination"),
        ({"SeriesInstanceUID": "1.2.5", "FrameOfReferenceUID": "1.2.7"}, "another frame of reference"),
    ],
)
def test_contours_reach_another_scan_on_the_same_grid_only_on_the_users_word(drawn, tmp_path, command, other, message):
    scan = read_image(source := write_series(SCAN, tmp_path / "other", **OWN | other))
    for name in FILES:
        with pytest.raises(TumSamError, match=message):
            read_mask(drawn / name, scan)
        assert_same_image(read_mask(drawn / name, scan, aligned=True), lesions_on(SCAN))
    with pytest.raises(TumSamError, match=message):
        write_rtstruct(read_mask(drawn / "a.nii.gz"), SEGMENTS[:1], source, tmp_path / "rs.dcm")
    arguments = ("convert", drawn / "a.seg.nrrd", tmp_path / "rs.dcm", "--like", source, "--format", "rtstruct")
    assert "--aligned" in command(*arguments).err
    assert not (tmp_path / "rs.dcm").exists()
    assert command(*arguments, "--aligned").status == 0


def test_contours_reach_another_series_of_their_examination(drawn, tmp_path):
    finer = make_scan(shape=(21, 18, 22), spacing=(0.7, 0.9, 2.5 / 3))
    scan = read_image(write_series(finer, tmp_path, **OWN | {"SeriesInstanceUID": "1.2.5"}))
    assert [sitk.GetArrayFromImage(read_mask(drawn / name, scan)).sum() for name in FILES] == [3 * 105] * 4


@pytest.mark.parametrize("name", FILES[2:])
def test_contours_with_a_frame_of_their_own_reach_the_series_that_they_name(drawn, tmp_path, name):
    dataset = pydicom.dcmread(drawn / name)
    for element in dataset.iterall():
        if element.keyword.endswith("FrameOfReferenceUID"):
            element.value = "1.2.9"
    dataset.save_as(tmp_path / name)
    assert_same_image(read_mask(tmp_path / name, read_image(drawn / "scan")), lesions_on(SCAN))


@pytest.mark.parametrize("ending", [".nii.gz", ".seg.nrrd"])
def test_a_label_file_without_identity_must_lie_on_the_scans_voxels(drawn, tmp_path, ending):
    def saved(image):
        path = tmp_path / f"mask{ending}"
        write_image(image, path) if ending == ".nii.gz" else write_seg_nrrd(image, SEGMENTS[:1], path)
        return path

    scan, lesions = read_image(drawn / "scan"), lesions_on(SCAN)
    for image in (sitk.DICOMOrient(lesions, "IRA"), lesions[3:15, 2:12, 1:6]):
        assert_same_image(read_mask(saved(image), scan), lesions)
    for index in ((1, 0, 0), (0.5, 0, 0)):
        moved = sitk.Image(lesions)
        moved.SetOrigin(SCAN.TransformContinuousIndexToPhysicalPoint(index))
        with pytest.raises(TumSamError, match="not on the scan's grid"):
            read_mask(saved(moved), scan)


@pytest.mark.parametrize("name", FILES)
def test_a_scan_without_identity_takes_only_contours_on_its_own_voxels(drawn, name):
    assert_same_image(read_mask(drawn / name, SCAN), lesions_on(SCAN))
    with pytest.raises(TumSamError, match="not on the scan's grid"):
        read_mask(drawn / name, make_scan(shape=(7, 18, 22), spacing=(0.8, 0.8, 2.5)))


def test_a_result_chooses_its_series_among_several(drawn, tmp_path, command):
    write_series(SCAN, tmp_path / "exam" / "t1", **OWN)
    write_series(SCAN, tmp_path / "exam" / "t2", **OWN | {"SeriesInstanceUID": "1.2.5"})
    command("convert", drawn / "a.seg.nrrd", tmp_path / "seg.dcm", "--like", tmp_path / "exam", "--format", "seg")
    assert pydicom.dcmread(tmp_path / "seg.dcm").ReferencedSeriesSequence[0].SeriesInstanceUID == "1.2.3.4711"


def test_name_origin_and_type_pass_through_every_named_format(drawn, tmp_path, command):
    kinds = [("GTV Dr A", "MANUAL", "GTV"), ("PTV", "SEMIAUTOMATIC", "PTV"), ("Eye", "", "ORGAN")]
    segments = [Segment(name, n, origin=origin, roi_type=kind) for n, (name, origin, kind) in enumerate(kinds, 1)]
    source, path = write_series(make_scan(), tmp_path / "scan"), tmp_path / "a.seg.nrrd"
    write_seg_nrrd(awkward_lesions(make_scan()), segments, path)
    for name in ("rtstruct.dcm", "seg.dcm", "b.seg.nrrd"):
        format = ["--format", name[:-4]] if name.endswith(".dcm") else []
        assert command("convert", path, tmp_path / name, "--like", source, *format).status == 0
        path = tmp_path / name
        assert [(each.name, each.origin, each.roi_type) for each in named_segments(path)] == kinds
    assert b"Artificial" not in (tmp_path / "seg.dcm").read_bytes()


def test_a_plain_label_image_has_no_origin_until_the_user_gives_one(drawn, tmp_path, command):
    write_image(lesions_on(SCAN), tmp_path / "plain.nii.gz")
    for mask, option, origin in (
        (tmp_path / "plain.nii.gz", [], ""),
        (tmp_path / "plain.nii.gz", ["--origin", "manual", "--split"], "MANUAL"),
        (drawn / "a.nii.gz", [], "AUTOMATIC"),
    ):
        command("convert", mask, tmp_path / "a.seg.nrrd", "--overwrite", *option)
        assert named_segments(tmp_path / "a.seg.nrrd")[0].origin == origin


@pytest.mark.parametrize(
    ("description", "technique", "timing_ms", "found"),
    [
        ("", "", (), None),
        ("", "ORIGINAL PRIMARY PROJECTION IMAGE M FFE GR MP", (), None),
        ("t1_mpr_tra_gk_v4", "ORIGINAL PRIMARY M ND GR IR SP MP OSP *tfl3d1", (1900, 2.97, 1100), None),
        ("Ax T1 FLAIR +C", "SE IR", (2400, 24, 860), None),
        ("t1_space_sag pre-op", "SE", (700, 31), None),
        ("3D_T1W_Gd pre SRS", "GR", (8, 4), None),
        ("T1 pre and post contrast", "SE", (500, 12), None),
        ("Stealth", "GR", (9, 4), None),
        ("", "SE", (5200, 105), "a T2 scan"),
        ("Brain +C", "SE IR", (9000, 120, 2500), "a FLAIR scan"),
        ("AxT2", "", (), "another sequence"),
        ("t2_tse_tra", "", (), "another sequence"),
        ("3D_FLAIR_Gd", "", (), "another sequence"),
        ("", "DERIVED PRIMARY DIFFUSION ADC", (), "diffusion"),
        ("", "GR", (28, 20), "susceptibility"),
        ("", "SE", (3000, 11), "proton-density"),
        ("t1_mprage_pre", "GR", (2300, 3), "without contrast"),
        ("Ax T1 w/o contrast", "SE", (500, 12), "without contrast"),
        ("T1 tse ohne KM", "SE", (500, 12), "without contrast"),
        ("PRE AX T1", "SE", (500, 12), "without contrast"),
        ("AX T1 PRE FS", "SE", (500, 12), "without contrast"),
        ("T1 w/o and with contrast", "SE", (500, 12), None),
        ("3D T1 Gd pre", "GR", (8, 4), None),
        ("Pre op T1 3D", "GR", (8, 4), None),
        ("T1 no cor", "GR", (8, 4), None),
        ("sub-01_T1w", "GR", (8, 4), None),
        ("Ax FLAIR +C", "SE IR", (2400, 24, 860), None),
        ("t1_vibe_post_SUB", "GR", (5, 2), "subtraction"),
        ("", "DERIVED PRIMARY M SUB", (5, 2), "subtraction"),
        ("t1_vibe_dixon_tra", "DERIVED PRIMARY DIXON FAT GR", (6, 2.5), "fat image"),
        ("mDIXON", "DERIVED PRIMARY F F DERIVED", (6, 0), "fat image"),
        ("", "DERIVED PRIMARY DIXON FAT_FRACTION", (), "fat image"),
        ("t1_vibe_dixon_tra_F", "", (), "fat image"),
        ("FAT: Ax T1 IDEAL +C", "", (), "fat image"),
        ("FatFrac: Ax IDEAL IQ", "", (), "fat image"),
        ("3D T1 mDIXON fat only", "", (), "fat image"),
        ("t1_vibe_dixon_tra_W", "DERIVED PRIMARY DIXON WATER", (6, 2.5), None),
        ("t1_vibe_dixon_tra_in", "ORIGINAL PRIMARY M DIXON IN_PHASE", (6, 2.5), None),
        ("OutPhase: Ax T1 LAVA-Flex +C", "DERIVED PRIMARY DIXON OUT_PHASE", (6, 1.2), None),
        ("mDIXON water and fat", "DERIVED PRIMARY W W DERIVED", (6, 0), None),
        ("T1 Dixon fat sat", "", (), None),
        ("FAT SAT T1 +C", "", (), None),
    ],
)
def test_the_sequence_is_judged_by_what_the_header_shows(description, technique, timing_ms, found):
    timing = dict(zip(("repetition_ms", "echo_ms", "inversion_ms"), timing_ms, strict=False))
    kind = other_sequence(Identity("MR", description=description, technique=technique, **timing))
    assert kind is None if found is None else found in kind


def test_a_t2_is_refused_as_dicom_and_as_dcm2niix_converts_it(tmp_path):
    converted = sitk.Image(SCAN)
    converted.SetMetaData("ITK_FileNotes", "TE=1e+02;Time=120000.000;phase=1")
    sitk.WriteImage(converted, tmp_path / "a.nii")
    for path in (write_series(SCAN, tmp_path / "dicom", EchoTime=105, RepetitionTime=5200), tmp_path / "a.nii"):
        with pytest.raises(TumSamError, match=r"a T2 scan.*`insist`"):
            raise next(header_faults(identity_of(read_image(path))))


@pytest.mark.parametrize(
    ("first", "fields", "missing"),
    [
        (1, {"ImagesInAcquisition": 12}, 5),
        (1, {"ImagesInAcquisition": 7}, 0),
        (1, {"NumberOfSeriesRelatedInstances": 12}, 5),
        (6, {}, 5),
        (8, {}, 0),  # the second of two echoes
        (6, {"Modality": "CT"}, 0),  # planning scans are often cut down to the head
        (1, {"ImagesInAcquisition": 12, "ImageType": ["DERIVED", "SECONDARY"]}, 0),
    ],
)
def test_the_header_shows_slices_to_be_missing(tmp_path, first, fields, missing):
    for path in write_series(SCAN, tmp_path, **fields).iterdir():
        dataset = pydicom.dcmread(path)
        dataset.InstanceNumber += first
        dataset.save_as(path)
    identity = identity_of(read_image(tmp_path))
    assert identity.missing_slices == missing
    if missing:
        with pytest.raises(TumSamError, match="lacks at least 5"):
            raise next(header_faults(identity))


@pytest.mark.parametrize(("kind", "slab", "missing"), [("3D", 12, 5), ("3D", 7, 0), ("2D", 64, 2)])
def test_siemenss_protocol_shows_the_last_slices_to_be_missing(tmp_path, kind, slab, missing):
    protocol = f"SV10\0sSliceArray.lSize   = {1 if kind == '3D' else 9}\nsKSpace.lImagesPerSlab\t = \t{slab}\n"
    for path in write_series(SCAN, tmp_path, MRAcquisitionType=kind).iterdir():
        dataset = pydicom.dcmread(path)
        dataset.private_block(0x0029, "SIEMENS CSA HEADER", create=True).add_new(0x20, "OB", protocol.encode())
        dataset.save_as(path)
    assert identity_of(read_image(tmp_path)).missing_slices == missing


def test_the_name_of_a_whole_examinations_protocol_refuses_no_series(tmp_path):
    fields = {"SeriesDescription": "", "ProtocolName": "Brain with MRA", "Manufacturer": "GE MEDICAL SYSTEMS"}
    assert other_sequence(identity_of(read_image(write_series(SCAN, tmp_path, **fields)))) is None


@pytest.mark.parametrize(("shift_voxels", "accepted"), [(0.03, True), (0.3, False), (2.3, False)])
def test_a_cropped_mask_does_not_pass_for_a_scans_by_having_its_spacing(tmp_path, shift_voxels, accepted):
    crop = lesions_on(SCAN)[3:15, 2:12, 1:6]
    crop.SetOrigin(crop.TransformContinuousIndexToPhysicalPoint((shift_voxels, 0, 0)))
    write_image(crop, path := tmp_path / "crop.nii.gz")
    if accepted:
        assert_same_image(read_mask(path, SCAN), lesions_on(SCAN))
    else:
        with pytest.raises(TumSamError, match="not on the scan's grid"):
            read_mask(path, SCAN)


@pytest.mark.parametrize("name", FILES[2:])
def test_dicom_contours_refuse_a_scan_without_identity_that_lies_elsewhere(drawn, name):
    moved = sitk.Image(SCAN)
    moved.SetOrigin(SCAN.TransformContinuousIndexToPhysicalPoint((2, 1, 0)))
    with pytest.raises(TumSamError, match="not on the scan's grid"):
        read_mask(drawn / name, moved)


def test_outlines_that_name_no_scan_must_be_of_its_study_and_on_its_slices(drawn, tmp_path):
    dataset = pydicom.dcmread(drawn / "rs.dcm")
    del dataset.ROIContourSequence[0].SourcePixelPlanesCharacteristicsSequence  # as planning systems write them
    dataset.save_as(path := tmp_path / "rs.dcm")
    with pytest.raises(TumSamError, match="does not say whose it is"):
        read_mask(path, SCAN)
    of_study = Identity(study=dataset.StudyInstanceUID)
    flipped = with_identity(sitk.DICOMOrient(SCAN, "IRA"), of_study)
    assert_same_image(read_mask(path, flipped), sitk.DICOMOrient(lesions_on(SCAN), "IRA"))
    turned = sitk.Image(SCAN)
    turn = Rotation.from_euler("x", 4, degrees=True).as_matrix()
    turned.SetDirection((np.reshape(SCAN.GetDirection(), (3, 3)) @ turn).ravel())
    moved = sitk.Image(SCAN)
    moved.SetOrigin(SCAN.TransformContinuousIndexToPhysicalPoint((0, 0, 0.2)))
    for other in (turned, moved):
        with pytest.raises(TumSamError, match="between the scan's slices or at an angle"):
            read_mask(path, with_identity(other, of_study))
        assert sitk.GetArrayFromImage(read_mask(path, other, aligned=True)).any()
