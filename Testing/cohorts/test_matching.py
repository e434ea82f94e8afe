"""Every command takes the same folders for one case, and the same series for the one that was contoured."""

import os
import shutil

import numpy as np
import pytest
from pydicom.uid import RTDoseStorage

from support import scans
from tumsam import TumSamError
from tumsam.batch.fingerprint import fingerprint
from tumsam.cohorts import Case, find_cases, is_batch, patient_of, scan_tasks
from tumsam.imaging import named_segments, read_image, write_image, write_rtstruct
from tumsam.imaging.masks import read_contoured_image
from tumsam.training.data.labelled import LesionChoice, find_labelled_scans, read_labelled


@pytest.fixture
def export(tmp_path):
    """One examination with two series, contours on each, and a label image beside it."""
    scan = scans.make_scan()
    write_image(lesions := scans.awkward_lesions(scan), tmp_path / "drawn.nii.gz")
    for number, name in enumerate(("first", "second"), 1):
        series = scans.write_series(scan * 0 + number, tmp_path / "export" / name, SeriesNumber=number)
        write_rtstruct(lesions, scans.SEGMENTS, series, tmp_path / f"{name}.dcm")
    return tmp_path / "export"


def test_an_export_is_one_examination_until_it_holds_another_examination(export, tmp_path):
    (export / "rtstruct").mkdir()
    shutil.copy(tmp_path / "first.dcm", export / "rtstruct")
    sources = {"ai": (tmp_path / "drawn.nii.gz", "candidate"), "dr": (export, "reference"), "scan": (export, "scan")}
    assert not is_batch(export)
    assert find_cases(sources) == ([Case("drawn", "drawn", {name: path for name, (path, _) in sources.items()})], [])
    shutil.copy(tmp_path / "drawn.nii.gz", export / "mask.nii.gz")
    assert not is_batch(export)
    scans.write_series(scans.make_scan(), export / "later", StudyInstanceUID="1.2.3")
    assert is_batch(export)
    assert {"first", "second", "later"} <= {case.name for case in find_cases(sources)[1]}


@pytest.mark.skipif(os.name != "posix", reason="Windows lets few users make links")
def test_a_linked_patient_is_a_case_too(export, tmp_path):
    (export / "loop").symlink_to(export)
    assert not is_batch(export)
    (export / "linked").symlink_to(scans.write_series(scans.make_scan(), tmp_path / "other", PatientID="P2"))
    assert is_batch(export)


def test_slices_with_no_preamble_and_no_ending_are_one_scan(tmp_path):
    for path in scans.write_series(scans.make_scan(), tmp_path).iterdir():
        content = path.read_bytes()
        path.write_bytes(content[144 + int.from_bytes(content[140:144], "little") :])
    assert not is_batch(tmp_path)


def test_the_first_contours_that_name_a_series_must_agree_on_it(export, tmp_path):
    first, second, labels = (tmp_path / name for name in ("first.dcm", "second.dcm", "drawn.nii.gz"))
    assert read_contoured_image(export, None, [labels, first], [second])[0, 0, 0] == 1
    assert read_contoured_image(export, None, [labels, tmp_path / "gone.dcm"], [second])[0, 0, 0] == 2
    assert read_contoured_image(export, 2, [first])[0, 0, 0] == 2
    for contours in ([first, second], [labels]):
        with pytest.raises(TumSamError, match="holds 2 series"):
            read_contoured_image(export, None, contours)


def test_an_accent_matches_however_the_disk_stores_it(command, tmp_path, monkeypatch):
    monkeypatch.setattr("tumsam.validation.cohort.write_report", lambda *_: None)
    for name in ("a/Zo\N{LATIN SMALL LETTER E WITH DIAERESIS}.nii", "b/zoe\N{COMBINING DIAERESIS}.nii"):
        write_image(scans.awkward_lesions(scans.make_scan()), tmp_path / name)
    sources = ("--reference", tmp_path / "a", "--candidate", tmp_path / "b", "--labels", "all")
    assert command("evaluate", *sources, "-o", tmp_path / "out").status == 0


def test_training_takes_the_series_that_the_contours_name(export, tmp_path):
    for patient, contours in (("p1", "first.dcm"), ("p2", "second.dcm")):
        shutil.copy(tmp_path / contours, shutil.copytree(export, tmp_path / "cases" / patient))
    (tmp_path / "cases/p2/first").rename(tmp_path / "cases/p2/T1_post")
    scans.write_series(scans.make_scan(), tmp_path / "cases/p2/other", SeriesNumber=3, StudyInstanceUID="1.2.3")
    found = find_labelled_scans(tmp_path / "cases")
    assert [read_labelled(case, LesionChoice("*"))[0][0, 0, 0] for case in found] == [1, 2]


def test_of_several_series_only_one_named_as_contrast_t1_is_contoured(tmp_path):
    for number, name in enumerate(("p1/SWI", "p1/T1_post", "p2/a", "p2/b", "p3/ADC")):
        scans.write_series(scans.make_scan(), tmp_path / name, SeriesNumber=number, PatientID=name[:2])
    first, second, third = scan_tasks(tmp_path)
    assert (first.inputs["scan"], third.inputs) == (tmp_path / "p1/T1_post", {})
    with pytest.raises(TumSamError, match="holds 2 series"):
        read_contoured_image(second.inputs["scan"], None)


def test_a_consensus_takes_the_series_that_the_contours_name_and_is_not_called_automatic(export, tmp_path, command):
    masks = tmp_path / "second.dcm", tmp_path / "drawn.nii.gz"
    done = command("consensus", *masks, "--like", export, "--labels", "all", "-o", tmp_path / "all.seg.nrrd")
    assert done.status == 0, done.err
    assert [each.origin for each in named_segments(tmp_path / "all.seg.nrrd")] == ["SEMIAUTOMATIC"]


@pytest.mark.parametrize("name", [".5mm", ".t1_mprage"])
def test_a_series_folder_that_starts_with_a_dot_is_read_and_its_changes_are_noticed(tmp_path, name):
    scans.write_series(scans.make_scan(), tmp_path / ".batch" / "outdated")
    folder = scans.write_series(scans.make_scan(), tmp_path / name)
    scans.assert_same_image(read_image(tmp_path), scans.make_scan())
    before = fingerprint(tmp_path)
    (folder / "I0").unlink()
    assert fingerprint(tmp_path) != before


@pytest.mark.parametrize(
    ("patient", "visits"),
    [
        ("P001", "_1 -scan2 _T0 b _v3_final"),
        ("Mets_Patient_12", "_2019-03 _MRI2"),
        ("AB123", "visit2 _preop _post-SRS _FU_3mo _6months _day_30"),
        ("smith", "_baseline _fu2"),
    ],
)
def test_visits_are_known_by_many_names(patient, visits):
    assert {patient_of(patient + visit) for visit in visits.split()} == {patient}


@pytest.mark.parametrize("name", ["LUNG1-001", "site1_02", "pt01-003", "BraTS20_Training_001", "glioma_pre_01", "p10"])
def test_a_number_that_may_be_the_patients_is_no_visit(name):
    assert patient_of(name) == name


@pytest.mark.parametrize(("ids", "patients"), [("7 8 7", "a b a"), ("7 7 7", "a b c"), ("ANON 8 ANON", "a b c")])
def test_cases_with_one_id_in_their_dicom_files_are_one_patient(tmp_path, ids, patients):
    for case, id_ in zip("abc", ids.split(), strict=True):
        scans.write_series(
            scans.make_scan(shape=(2, 4, 4)), tmp_path / case, PatientID=id_, StudyInstanceUID=f"1.{ord(case)}"
        )
    assert [case.patient for case in find_cases({"scan": (tmp_path, "scan")})[0]] == patients.split()


def test_cases_that_are_given_by_their_dicomdir_are_one_patient_too(tmp_path):
    for case, id_ in zip("abc", "787", strict=True):
        scans.write_series(scans.make_scan(shape=(2, 4, 4)), tmp_path / case / "IMAGES", PatientID=id_)
        scans.write_dicomdir(tmp_path / case)
    cases, _ = find_cases({"scan": (tmp_path / "{case}/DICOMDIR", "scan")})
    assert [case.patient for case in cases] == ["a", "b", "a"]


def test_a_plan_beside_the_scan_does_not_hide_its_patient(tmp_path):
    for case, id_ in zip("abc", "787", strict=True):
        scans.write_series(scans.make_scan(shape=(2, 4, 4)), tmp_path / case / "MR", PatientID=id_)
        plan = scans.dicom_image(np.ones((2, 2), np.int16), SOPClassUID=RTDoseStorage, Modality="RTDOSE")
        scans.save(plan, tmp_path / case / "RD.dcm")
    assert [case.patient for case in find_cases({"scan": (tmp_path / "{case}", "scan")})[0]] == ["a", "b", "a"]
