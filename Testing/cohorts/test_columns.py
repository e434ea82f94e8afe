"""One heading means the same in every command's table, and none is dropped without a word."""

import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk

from support import scans
from support.generated_cohort import ball, save
from support.small_brain import small_brain
from tumsam import TumSamError
from tumsam.cohorts.visits import read_visits
from tumsam.imaging import write_image
from tumsam.study.coordinator.key import read_key
from tumsam.training.data.labelled import LesionChoice, find_labelled_scans, read_labelled


def visit_with(tmp_path, cells):
    row = {"patient": "P", "scan": "a.nii", "mask": "b.nii", **cells}
    (tmp_path / "visits.csv").write_text("\n".join(map(";".join, (row, row.values()))), encoding="utf-8")
    (visit,) = read_visits(tmp_path / "visits.csv")["P"]
    return visit


@pytest.mark.parametrize(
    ("heading", "cell", "field", "value"),
    [
        ("Dexamethasone (mg)", "16", "steroids", 16),
        ("Steroid dose (mg/day)", "0,5", "steroids", 0.5),
        ("Steroids?", "no", "steroids", "none"),
        ("Neuro status", "Worse", "clinical_status", "worse"),
        ("Baseline?", "x", "baseline", True),
        ("Reviewed (Y/N)", "N", "reviewed", False),
        ("Series number", "5.0", "series", "5"),
        ("Label values", "1+3", "labels", (1, 3)),
        ("Labels", "2.0", "labels", (2,)),
        ("Segment name", "GTV*", "segments", ("GTV*",)),
    ],
)
def test_headings_as_clinics_write_them(tmp_path, heading, cell, field, value):
    visit = visit_with(tmp_path, {heading: cell})
    assert (getattr(visit, field), visit.notes) == (value, ())


@pytest.mark.parametrize(
    ("heading", "cell", "known"),
    [
        ("Prednisolone", "40", "steroids"),
        ("Dexa/d", "4", "steroids"),
        ("KPS", "60", "clinical status"),
        ("Neurologischer Befund", "schlechter", "clinical status"),
        ("How is the patient", "worse", "clinical status"),
        ("New baseline", "yes", "baseline"),
        ("Physician approved", "no", "reviewed"),
        ("SRS", "yes", "treated"),
    ],
)
def test_a_column_that_may_change_the_response_is_never_dropped(tmp_path, heading, cell, known):
    with pytest.raises(TumSamError, match=f"'{heading}' of .* name that column '{known}'"):
        visit_with(tmp_path, {heading: cell})
    (note,) = visit_with(tmp_path, {heading: cell, known: ""}).notes
    assert (note.code, note.text) == ("unused_columns", f"Columns of visits.csv that were not used: {heading}.")


def test_other_columns_are_only_listed(tmp_path):
    (note,) = visit_with(tmp_path, {"Neurosurgeon": "Dr A", "Clinic": "B", "Reviewer": "C"}).notes
    assert note.text.endswith("not used: Neurosurgeon, Clinic, Reviewer.")


def test_a_treated_mask_is_not_thereby_reviewed(tmp_path):
    visit = visit_with(tmp_path, {"treated": "yes"})
    assert (visit.treated, visit.reviewed) == (True, None)


SHAPE = (16, 24, 30)
CORE, OEDEMA = ball(SHAPE, (12, 12, 12), 5), ball(SHAPE, (12, 12, 12), 9)


@pytest.fixture
def table(tmp_path):
    """Two collections: the core is 1 and 3 in case a, and 1 and 4 in case b, where 3 is the oedema."""
    drawn = sitk.ReadImage(save(tmp_path / "core.nii.gz", CORE))
    for case, (core, oedema) in {"a": (3, 2), "b": (4, 3)}.items():
        tissues = np.where(CORE, core, oedema * OEDEMA).astype(np.uint8)
        tissues[8, 12, 15] = 1
        save(tmp_path / f"doctor/{case}.nii.gz", tissues)
        save(tmp_path / f"scans/{case}.nii.gz", np.random.default_rng(0).normal(400 + 300 * CORE, 40).astype(np.int16))
        write_image(drawn, tmp_path / f"ai/{case}.nii.gz", numbers_lesions=True)
    rows = ["a;a;scans/a.nii.gz;doctor/a.nii.gz;;x", "b;b;scans/b.nii.gz;doctor/b.nii.gz;1,4;x"]
    (tmp_path / "cases.csv").write_text("\n".join(["Case;Patient;Scan;Mask;Labels;Remark", *rows]))
    return tmp_path / "cases.csv"


def test_evaluate_reads_each_cases_own_labels(command, table, tmp_path):
    run = (
        "evaluate",
        "--manifest",
        table,
        "--candidate",
        f"AI={tmp_path / 'ai'}",
        "-o",
        tmp_path / "out",
        "--overwrite",
    )
    done = command(*run, "--labels", "1,3")
    assert done.status == 0, done.err
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    assert (summary["candidates"]["AI"]["dice"]["estimate"], summary["settings"]["unused_columns"]) == (1, ["Remark"])
    assert "were not used: Remark." in done.out
    assert "were not used: Remark." in (tmp_path / "out/report.html").read_text("utf-8")
    files = csv.DictReader((tmp_path / "out/files.csv").read_text("utf-8").splitlines())
    assert {(row["case"], row["labels"]) for row in files} == {("a", ""), ("b", "1 4")}
    assert "a.nii.gz" in command(*run, "--labels", "1,4").err
    assert "manifest chooses" in command(*run, "--segment", "GTV", "--segment", "Eye").err


def test_training_reads_each_cases_own_labels(table):
    cases = find_labelled_scans(table, labels=(1, 3))
    for case in cases:
        assert np.array_equal(sitk.GetArrayFromImage(read_labelled(case, LesionChoice(labels=(1, 3)))[1]), CORE)
        assert [note.code for note in case.notes] == ["unused_columns"]
    table.write_text(table.read_text().replace("1,4", "1,5"))
    with pytest.raises(TumSamError, match=r"b\.nii\.gz"):
        find_labelled_scans(table, labels=(1, 3))


def test_a_study_reads_each_cases_own_labels(command, table, tmp_path):
    table.write_text(table.read_text().replace(";;x", ";1 3;x"))
    lines = ['design = "rating"', 'scans = "scans"', 'patients = "cases.csv"', "keep_faces = true"]
    lines += ["[sources]", 'one = "doctor"', 'two = "ai"', "[readers]", "r = {}"]
    (tmp_path / "STUDY.toml").write_text("\n".join(lines))
    done = command("study", "create", tmp_path / "STUDY.toml", "-o", tmp_path / "study")
    assert "were not used: Scan, Mask, Remark." in done.out, done.err
    assert [item.dice["one"]["two"] for item in read_key(tmp_path / "study").items] == [1, 1]


def test_each_case_has_its_own_series(command, tmp_path):
    scan = scans.make_scan()
    write_image(scans.awkward_lesions(scan) > 0, tmp_path / "mask.nii.gz")
    for case in "ab":
        for number in (1, 2):
            scans.write_series(scan * 0 + number, tmp_path / case / str(number), SeriesNumber=number, PatientID=case)
    (table := tmp_path / "cases.csv").write_text("case,scan,mask,series\na,a,mask.nii.gz,2\nb,b,mask.nii.gz,1\n")
    assert [read_labelled(case, LesionChoice())[0][0, 0, 0] for case in find_labelled_scans(table)] == [2, 1]
    done = command("evaluate", "--manifest", table, "-o", tmp_path / "out")
    assert done.status == 0, done.err


def test_segment_refines_each_cases_own_labels(command, table, tmp_path):
    options = ("--from-mask", "mask", "--labels", "1,3", "--refiner=none", "--strip=never", "--no-overview")
    done = command("segment", table, *options, "-o", tmp_path / "out")
    assert done.status == 0, done.err
    for case in "ab":
        assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"out/{case}/lesions.nii.gz")), CORE)
    assert done.out.count("were not used: Remark.") == 1
    assert "were not used: Remark." in (tmp_path / "out/batch.csv").read_text("utf-8")


def test_follow_names_unused_columns_in_its_report(command, tmp_path):
    scan, lesions = small_brain()[:2]
    write_image(scan, tmp_path / "scan.nii.gz")
    write_image(lesions > 0, tmp_path / "mask.nii.gz")
    (table := tmp_path / "visits.csv").write_text(
        "patient,date,scan,mask,Remark\np,2024-01-31,scan.nii.gz,mask.nii.gz,x\n"
    )
    done = command("follow", table, "-o", tmp_path / "out")
    assert "were not used: Remark." in done.out, done.err
    for name in ("report.html", "visits.csv"):
        assert "were not used: Remark." in (tmp_path / "out" / name).read_text("utf-8")
