"""Which contours of a visit's mask are lesions, and whether a person has checked them."""

import numpy as np
import pytest

from support.scans import make_scan, write_series
from tumsam.cohorts.visits import Visit
from tumsam.followup.given import read_findings
from tumsam.imaging import Segment, read_image
from tumsam.imaging.dicom.export import write_dicom
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.structures import Structure
from tumsam.imaging.unclear import UnclearStructures

HERE, AROUND, THERE = np.s_[4:6, 6:9, 6:9], np.s_[3:7, 3:12, 3:12], np.s_[4:7, 18:24, 16:22]


@pytest.fixture
def scan(tmp_path):
    return read_image(write_series(make_scan(shape=(12, 30, 30), spacing=(1, 1, 2)), tmp_path / "scan"))


def read(tmp_path, scan, *drawn, **columns):
    structures = [Structure(segment, box, np.ones((12, 30, 30), bool)[box]) for segment, box in drawn]
    write_layers(structures, scan, mask := tmp_path / "mask.seg.nrrd")
    return read_findings(Visit(patient="P", date=None, scan=tmp_path / "scan", mask=mask, **columns), scan)[:2]


def test_a_result_in_which_the_detector_found_nothing_is_unreviewed(tmp_path, scan):
    assert read(tmp_path, scan) == ([], False)
    assert read(tmp_path, scan, reviewed=True) == ([], True)
    assert not read(tmp_path, scan, (Segment("Small candidate 1", 1, status="candidate"), HERE))[1]
    (finding,), reviewed = read(tmp_path, scan, (Segment("Lesion 1", 1, status="rejected"), HERE))
    assert (finding.segment.status, reviewed) == ("rejected", True)


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_so_is_its_dicom_export(tmp_path, scan, format):
    write_dicom([], scan, tmp_path / "scan", mask := tmp_path / "mask.dcm", None, format)
    assert read_findings(Visit(patient="P", date=None, scan=tmp_path / "scan", mask=mask), scan)[:2] == ([], False)


@pytest.mark.parametrize("name", ["GTV1+2mm", "Brain-GTV"])
def test_a_structure_that_is_made_from_a_gtv_is_no_lesion(tmp_path, scan, name):
    findings, _ = read(tmp_path, scan, (Segment("GTV1", 1), HERE), (Segment(name, 2), AROUND))
    assert [each.segment.name for each in findings] == ["GTV1"]


@pytest.mark.parametrize("roi_type", ["", "GTV"])
@pytest.mark.parametrize("name", ["GTV1_2mm", "GTV1+2"])
def test_one_that_may_be_made_from_a_gtv_is_asked_about(tmp_path, scan, name, roi_type):
    with pytest.raises(UnclearStructures):
        read(tmp_path, scan, (Segment("GTV1", 1), HERE), (Segment(name, 2, roi_type=roi_type), AROUND))


@pytest.mark.parametrize("name", ["Lesion 2+3", "Met 8 mm", "Brain-met 2"])
def test_a_lesion_counts_whatever_else_its_name_holds(tmp_path, scan, name):
    findings, _ = read(tmp_path, scan, (Segment("GTV1", 1), HERE), (Segment(name, 2, roi_type="GTV"), THERE))
    assert [each.segment.name for each in findings] == ["GTV1", name]


def test_a_lesion_with_its_size_in_its_name_counts_though_another_lies_in_its_box(tmp_path, scan):
    arc = np.ones((4, 9, 9), bool)
    arc[:, 2:, 2:] = False
    small = Structure(Segment("GTV1", 1), HERE, np.ones((2, 3, 3), bool))
    write_layers(
        [small, Structure(Segment("Met 12 mm", 2, roi_type="GTV"), AROUND, arc)],
        scan,
        mask := tmp_path / "mask.seg.nrrd",
    )
    findings = read_findings(Visit(patient="P", date=None, scan=tmp_path / "scan", mask=mask), scan)[0]
    assert [each.segment.name for each in findings] == ["GTV1", "Met 12 mm"]
