import numpy as np
import pytest
import SimpleITK as sitk

from support.chests import generate_chest
from support.scans import make_scan, write_series
from tumsam.imaging import Identity, with_identity, write_image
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
