from itertools import pairwise

import numpy as np
import pytest

from support.scans import assert_same_image, awkward_lesions, make_scan, voxels, write_dicomdir, write_series
from tumsam.imaging import Segment, named_segments, read_image, read_mask, write_image, write_seg_nrrd

SCAN = make_scan()
LESIONS = awkward_lesions(SCAN)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dicomdir(write_series(SCAN, tmp_path / "dicom"))
    write_image(LESIONS, "labels.nii.gz")
    write_seg_nrrd(LESIONS, [Segment("GTV", 1), Segment("Eye", 2), Segment("Lens", 3)], "named.seg.nrrd")


def test_through_every_format_and_back(command):
    chain = ["labels.nii.gz", "rtstruct.dcm", "seg.dcm", "a.seg.nrrd", "a.mha", "a.nrrd", "a.nii"]
    for source, target in pairwise(chain):
        extra = ["--format", target[:-4].upper()] if target.endswith(".dcm") else []
        done = command("convert", source, target, "--like", "dicom", *extra)
        assert (done.status, done.err) == (0, "")
        assert "2: Label 2, 1 voxel(s)" in done.out
    assert_same_image(read_image("a.nii"), LESIONS)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["named.seg.nrrd", "--segment", "eye"], LESIONS == 2),
        (["named.seg.nrrd", "--segment", "Eye", "--segment", "Lens"], LESIONS * (LESIONS > 1)),
        (["named.seg.nrrd", "--merge"], LESIONS > 0),
        (["labels.nii.gz", "--labels", "2,3"], LESIONS > 1),
    ],
)
def test_choosing_and_merging(command, arguments, expected):
    assert command("convert", arguments[0], "out.nii.gz", *arguments[1:]).status == 0
    assert_same_image(read_image("out.nii.gz"), expected)


def test_splitting_gives_one_structure_per_lesion(command):
    command("convert", "labels.nii.gz", "rs.dcm", "--like", "dicom", "--format", "rtstruct", "--labels", "3", "--split")
    assert [each.name for each in named_segments("rs.dcm")] == ["Lesion 1", "Lesion 2"]
    assert_same_image(read_mask("rs.dcm"), LESIONS == 3)


def test_a_png_mask_is_white(command):
    write_image(LESIONS[:, :, 3], "slice.nii.gz")
    assert command("convert", "slice.nii.gz", "out.png").status == 0
    assert np.array_equal(voxels(read_image("out.png")), voxels(LESIONS)[3] * 255)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("named.seg.nrrd out.nii.gz", '"Eye": ORGAN, 0.'),
        ("labels.nii.gz out.dcm --like dicom", "--format rtstruct"),
        ("labels.nii.gz out.dcm --format seg", "--like"),
        ("labels.nii.gz out.dcm --format seg --like labels.nii.gz", "Give the scan as DICOM"),
        ("labels.nii.gz out.nii.gz --format seg --like dicom", "in .dcm"),
        ("labels.nii.gz out.nii.gz --like dicom --series 9", "no series 9"),
        ("labels.nii.gz out.nii.gz --labels 7", "no label 7, only 1, 2, 3"),
        ("labels.nii.gz out.nii.gz --labels 1,4", "no label 4, only 1, 2, 3"),
        ("labels.nii.gz named.seg.nrrd", "already exists"),
        ("labels.nii.gz labels.nii.gz --overwrite", "is an input"),
        ("labels.nii.gz dicom/I0 --like dicom --format seg --overwrite", "is an input"),
        ("labels.nii.gz dicom/I0 --like dicom/DICOMDIR --format seg --overwrite", "is an input"),
        ("missing.nii.gz out.nii.gz", "does not exist"),
    ],
)
def test_a_refusal_is_one_message_and_changes_nothing(command, tmp_path, arguments, message):
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    done = command("convert", *arguments.split())
    assert (done.status, done.out, done.err.count("tumsam:")) == (1, "", 1)
    assert message in done.err
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_mask_may_lack_one_of_the_tissues_asked_for(command):
    write_image(LESIONS * (LESIONS > 1), "two.nii.gz")
    assert "Label 3, 2 voxel(s)" in command("convert", "two.nii.gz", "out.nii.gz", "--labels", "1,3").out


def test_an_origin_survives_passing_through_a_label_image(command):
    for origin in ("", "MANUAL", "AUTOMATIC"):
        write_seg_nrrd(LESIONS, [Segment(f"Lesion {n}", n, origin=origin) for n in (1, 2, 3)], "drawn.seg.nrrd")
        command("convert", "drawn.seg.nrrd", "plain.nii.gz", "--overwrite")
        command("convert", "plain.nii.gz", "seg.dcm", "--like", "dicom", "--format", "seg", "--overwrite")
        assert [each.origin for each in named_segments("seg.dcm")] == [origin] * 3


def test_splitting_makes_no_lesions_of_ptvs(command):
    write_seg_nrrd(LESIONS, [Segment(f"PTV{number}", number) for number in (1, 2, 3)], "ptvs.seg.nrrd")
    assert command("convert", "ptvs.seg.nrrd", "out.seg.nrrd", "--segment", "PTV*", "--split").status == 0
    assert [each.type for each in named_segments("out.seg.nrrd")] == ["PTV"] * 5
