import csv

import numpy as np
import pytest
import SimpleITK as sitk

import tumsam
from support.generated_cohort import write_cohort


@pytest.fixture
def masks(tmp_path, monkeypatch):
    monkeypatch.chdir(write_cohort(tmp_path, 1, "abc"))
    return [f"{rater}/p0000.nii.gz" for rater in "abc"]


@pytest.mark.parametrize("name", ["out.nii.gz", "out.seg.nrrd"])
def test_the_files_equal_itks_staple_however_a_mask_is_stored(command, masks, tmp_path, name):
    peer = sitk.STAPLEImageFilter()
    expected = peer.Execute([sitk.ReadImage(mask) for mask in masks])
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(masks[1]), "IRA"), masks[1])
    result = command("consensus", *masks, "-o", name, "--probability", "p.nrrd", "--table", "t.csv")
    probability = sitk.GetArrayFromImage(expected)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(tumsam.read_mask(name, expected)), probability >= 0.5)
    np.testing.assert_allclose(sitk.GetArrayFromImage(sitk.ReadImage("p.nrrd")), probability, atol=1e-6)
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [float(row["specificity"]) for row in rows] == pytest.approx(peer.GetSpecificity())
    assert all(f"{sensitivity:.4f}" in result.out for sensitivity in peer.GetSensitivity())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("-o", "out.nii"), "at least two"),
        (("a/../a/p0000.nii.gz", "-o", "out.nii"), "given twice"),
        (("b/p0000.nii.gz", "-o", "b/p0000.nii.gz", "--overwrite"), "is an input"),
        (("b/p0000.nii.gz", "-o", "c/p0000.nii.gz"), "already exists"),
        (("b/p0000.nii.gz", "-o", "out"), "what format"),
        (("b/p0000.nii.gz", "-o", "out.nii", "--labels", "4"), "has no label 4"),
        (("b/p0000.nii.gz", "-o", "out.nii", "--probability", "p.png"), "PNG holds"),
    ],
)
def test_bad_requests_write_nothing(command, masks, tmp_path, arguments, message):
    result = command("consensus", masks[0], *arguments)
    assert result.status == 1
    assert message in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]
