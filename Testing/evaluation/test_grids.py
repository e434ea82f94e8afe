"""Which grid a case is scored on. A crop must never cut the other masks down to itself."""

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread

from support.scans import make_scan, write_series
from tumsam.imaging import (
    Segment,
    image_like,
    read_image,
    read_mask,
    write_dicom_seg,
    write_image,
    write_rtstruct,
    write_seg_nrrd,
)

SMALL, LARGE = slice(5, 9), slice(4, 11)
DICE = 2 * 4 / (4 + 7)


@pytest.fixture
def draw(tmp_path, monkeypatch):
    """Save a block on some slices of one oblique series, in the form that the name says."""
    monkeypatch.chdir(tmp_path)
    scan = read_image(write_series(make_scan(shape=(16, 21, 26)), tmp_path / "export" / "image"))

    def save(name, slices, speck=False, segment="GTV"):
        voxels = np.zeros(scan.GetSize()[::-1], np.uint8)
        voxels[slices, 5:12, 5:12] = 1
        voxels[14, 18, 20] = speck
        mask, segments = image_like(voxels, scan), [Segment(segment, 1)]
        if name.endswith("seg.dcm"):
            write_dicom_seg(mask, segments, "export/image", name)
        elif name.endswith("rs.dcm"):
            write_rtstruct(mask, segments, "export/image", name)
            dataset = dcmread(name)
            del dataset.ROIContourSequence[0].SourcePixelPlanesCharacteristicsSequence  # as most systems write it
            dataset.save_as(name)
        elif name.endswith(".seg.nrrd"):
            write_seg_nrrd(mask, segments, name)
        else:
            write_image(mask[4:13, 4:13, slices] if "crop" in name else sitk.DICOMOrient(mask, "IRA"), name)
        return name

    return save


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("a-seg.dcm", "b.nii.gz"),
        ("a-seg.dcm", "b-seg.dcm"),
        ("a-seg.dcm", "b-rs.dcm"),
        ("a-rs.dcm", "b-seg.dcm"),
        ("a-rs.dcm", "b.nii.gz"),
        ("crop.nii.gz", "b.nii.gz"),
        ("crop.nrrd", "b-seg.dcm"),
    ],
)
def test_a_cropped_reference_hides_no_excess_and_no_false_positive(evaluate, draw, reference, candidate):
    sources = ("--reference", draw(reference, SMALL), "--candidate", f"M={draw(candidate, LARGE, speck=True)}")
    if (reference, candidate) == ("a-rs.dcm", "b.nii.gz"):
        assert "does not say whose it is" in evaluate(*sources).err
        sources += ("--aligned",)
    result = evaluate(*sources)
    assert result.status == 0, result.err
    scores = result.summary["candidates"]["M"]
    assert scores["dice"]["estimate"] == pytest.approx(DICE)
    assert scores["hd95_mm"]["estimate"] == pytest.approx(5, abs=1e-3)
    assert scores["false_positives"] == 1


def test_a_consensus_does_not_depend_on_whose_crop_comes_first(command, draw):
    masks = [draw("a-seg.dcm", SMALL), draw("b-crop.nii.gz", LARGE), draw("c.nii.gz", LARGE)]
    tables = []
    for order in (masks, masks[::-1]):
        tables.append(sorted(command("consensus", *order, "-o", "out.nii.gz", "--overwrite").out.splitlines()))
        assert sitk.GetArrayFromImage(read_mask("out.nii.gz")).sum() == 7**3
    assert tables[0] == tables[1]


@pytest.mark.parametrize("index", [(0, 0, 15), (0, 0, 500)])
def test_a_mask_from_elsewhere_is_still_refused(evaluate, draw, index):
    moved = sitk.ReadImage(draw("a.nii.gz", SMALL))
    moved.SetOrigin(moved.TransformIndexToPhysicalPoint(index))
    write_image(moved, "b.nii.gz")
    assert "not on the scan's grid" in evaluate("--reference", "a.nii.gz", "--candidate", "b.nii.gz").err


def test_the_contours_choose_among_the_series_of_an_export(evaluate, draw, tmp_path):
    pair = ("--reference", draw("a-rs.dcm", SMALL), "--candidate", f"M={draw('b-rs.dcm', LARGE)}")
    assert evaluate(*pair, "--scans", "export").status == 0
    write_series(make_scan(shape=(3, 21, 26)), tmp_path / "export" / "image" / "other", SeriesNumber=4)
    result = evaluate(*pair, "--scans", "export/image")
    assert (result.status, result.summary["candidates"]["M"]["dice"]["estimate"]) == (0, pytest.approx(DICE))
    assert "has no series 9" in evaluate(*pair, "--scans", "export/image", "--series", 9).err


def test_a_structure_name_passes_over_numbered_lesions(evaluate, draw):
    pair = ("--reference", draw("a.seg.nrrd", SMALL), "--candidate", draw("b.seg.nrrd", LARGE, segment="Lesion 1"))
    assert evaluate(*pair, "--segment", "GTV*").summary["candidates"]["b"]["dice"]["estimate"] == pytest.approx(DICE)
    assert 'no segment named "Lesion 2"' in evaluate(*pair, "--segment", "Lesion 2", "--segment", "Reference=GTV").err
