import numpy as np
import pytest
import SimpleITK as sitk

from support.chests import generate_chest
from support.scans import make_scan, voxels, write_series
from tumsam.imaging import Identity, with_identity, write_image
from tumsam.phantom import generate_head
from tumsam.scan import Scan


def test_the_digest_is_the_one_that_released_follow_ups_hold():
    image = sitk.GetImageFromArray(np.arange(120, dtype=np.int16).reshape(4, 5, 6))
    image.SetSpacing((0.5, 0.5, 2))
    assert Scan(image).digest == "32d8b2dba4069829285f"


def test_a_scan_keeps_its_digest_in_another_format_and_only_dicom_has_a_series(tmp_path):
    dicom = Scan.read(write_series(make_scan(), tmp_path / "dicom"))
    write_image(dicom.image, tmp_path / "scan.nii.gz")
    nifti = Scan.read(tmp_path / "scan.nii.gz")
    assert (nifti.digest, nifti.series) == (dicom.digest, None)
    assert dicom.series_for("seg").identity == dicom.identity


def test_a_scan_is_not_changed_with_the_image_that_it_was_made_of():
    scan = Scan.of(image := make_scan())
    image[0, 0, 0] += 1
    assert scan.digest == Scan(make_scan()).digest != Scan(image).digest


@pytest.mark.parametrize(
    ("stated", "offset", "modality"),
    [("", 0, "CT"), ("OT", 0, "CT"), ("MR", 0, "MR"), ("PT", 0, "PT"), ("CT", 1024, "CT"), ("", -5000, "MR")],
)
def test_the_header_gives_the_modality_and_else_the_values_do(stated, offset, modality):
    assert Scan(with_identity(generate_chest()[0] + offset, Identity(stated))).modality == modality


def test_a_head_ct_that_is_mostly_bone_is_a_ct():
    depth_mm = 60 - np.linalg.norm(np.indices((20, 128, 128)).T - (-40, 64, 64), axis=-1).T  # the top of a head
    vertex = np.select([depth_mm > 11, depth_mm > 3, depth_mm > 0], [30, 900, 20], -1000).astype(np.int16)
    assert np.sum(vertex == 900) > np.sum(np.abs(vertex) < 100)
    assert Scan(sitk.GetImageFromArray(vertex)).is_ct


def test_a_skull_is_seen_though_the_air_is_zero_or_the_scan_is_a_slab():
    head = generate_head(1)[0]
    without_air = sitk.Mask(head, head > 0.08 * np.percentile(voxels(head), 98))
    slices = head.GetSize()[2]
    slabs = [each[:, :, slices // 2 : 7 * slices // 10] for each in (head, without_air)]
    assert {Scan(each).skull for each in (head, without_air, *slabs)} == {"present"}
    assert Scan(generate_head(1, skull=False)[0]).skull == "absent"
