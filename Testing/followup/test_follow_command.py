"""`tumsam follow`, from a table to its results."""

import shutil
import subprocess
import sys
from datetime import date

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from support.heads import placed, random_pose, whole_head
from support.scans import write_series
from support.series import read_rows, with_lesions, write_table, write_visit
from support.small_brain import small_brain
from tumsam.cohorts.visits import Visit, put_visit, read_visits
from tumsam.errors import TumSamError
from tumsam.followup import examiner
from tumsam.imaging import Segment, image_like, named_segments, read_image, write_image, write_rtstruct, write_seg_nrrd
from tumsam.imaging.choosing import choose
from tumsam.imaging.selection import Selection, Want

A, B, C = (-12, -10, -6), (12, 12, 0), (10, -14, 14)
LESIONS = [[(A, 16), (B, 7)], [(A, 9)], [(A, 9), (C, 12)]]
DATES = ["2024-01-05", "2024-03-08", "2024-06-14"]


@pytest.fixture(scope="module")
def followed(tmp_path_factory, brain):
    """Three visits in three poses, of which the first two have been followed in a process of their own."""
    folder, rng = tmp_path_factory.mktemp("series"), np.random.default_rng(0)
    rows = [
        {"patient": "P1", "date": day, **write_visit(folder, day, brain, lesions, random_pose(rng, brain))}
        for day, lesions in zip(DATES, LESIONS, strict=True)
    ]
    write_table(folder / "visits.csv", rows[1::-1])
    script = "import sys; from tumsam.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "follow", "visits.csv", "-o", "out"], cwd=folder, check=True)
    return folder, rows


@pytest.fixture
def series(followed, tmp_path, monkeypatch):
    shutil.copytree(followed[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return [dict(row) for row in followed[1]]


@pytest.fixture
def follow(command, tmp_path):
    return lambda rows, *more: command(
        "follow", write_table(tmp_path / "visits.csv", rows), "-o", tmp_path / "out", *more
    )


def cells(path, *columns):
    return [tuple(row[column] for column in columns) for row in read_rows(path)]


def test_an_added_visit_keeps_the_names_and_costs_one_registration(series, follow, tmp_path, monkeypatch):
    registered, register = [], examiner.register
    monkeypatch.setattr(examiner, "register", lambda *scans: registered.append(1) or register(*scans))
    assert follow(series).status == 0
    assert len(registered) == 1
    out = tmp_path / "out"
    assert cells(out / "visits.csv", "date", "response") == list(zip(DATES, ("baseline", "PR", "PD"), strict=True))
    last = read_rows(out / "lesions.csv")[-3:]
    assert [(row["lesion"], row["status"]) for row in last] == [
        ("Lesion 1", "known"),
        ("Lesion 2", "gone"),
        ("Lesion 3", "new"),
    ]
    assert float(last[2]["volume_ml"]) == pytest.approx(np.pi / 6 * 1.2**3, rel=0.05)
    assert [(each.name, each.label) for each in named_segments(out / "P1" / f"{DATES[2]}.seg.nrrd")] == [
        ("Lesion 1", 1),
        ("Lesion 3", 3),
    ]
    assert (out / "report.html").read_text().count('alt="Lesion ') == 8


@pytest.mark.parametrize("change", ["mask", "removed", "edited"])
def test_an_earlier_result_is_replaced_only_on_request(series, follow, tmp_path, brain, change):
    rows = series[: 1 if change == "removed" else 2]
    if change == "mask":
        mask = read_image(rows[1]["mask"])
        write_image(mask * 0, rows[1]["mask"])
    if change == "edited":
        (tmp_path / "out/P1" / f"{DATES[0]}.seg.nrrd").write_text("the user's own work")
    before = (tmp_path / "out/lesions.csv").read_bytes()
    assert "--overwrite" in follow(rows).err
    assert (tmp_path / "out/lesions.csv").read_bytes() == before
    if change == "mask":
        assert follow(rows, "--overwrite").status == 0
        assert cells(tmp_path / "out/visits.csv", "response")[1] == ("CR",)


def test_an_edited_file_is_named_before_a_changed_visit_that_would_be_replaced_with_it(series, follow, tmp_path):
    (tmp_path / "out/P1" / f"{DATES[1]}.seg.nrrd").write_text("the user's own work")
    assert "has been edited" in follow(series[1:2]).err


def test_a_cohort_resumes_and_goes_on_past_a_patient_with_someone_elses_scan(series, follow, tmp_path):
    assert follow(series[:2]).status == 0
    stranger = write_visit(tmp_path, "stranger", small_brain(lesions=(), seed=5)[0], LESIONS[1])
    mixed = [series[0] | {"patient": "<b>2"}, series[1] | stranger | {"patient": "<b>2"}]
    run = follow([*series[:2], *mixed])
    assert run.status == 3
    assert "1 of them in an earlier run" in run.out
    assert "same patient" in run.err
    assert cells(tmp_path / "out/patients.csv", "patient", "best_response") == [("P1", "PR")]
    assert "&lt;b&gt;2" in (tmp_path / "out/report.html").read_text()


def test_an_added_visit_that_is_refused_leaves_the_earlier_result(series, follow, tmp_path):
    files = [tmp_path / "out" / name for name in ("visits.csv", "report.html", f"P1/{DATES[1]}.seg.nrrd")]
    before = [path.read_bytes() for path in files]
    run = follow([*series[:2], series[2] | {"date": DATES[1]}])
    assert "two scans of" in run.err
    assert [path.read_bytes() for path in files] == before
    assert follow(series[:2]).status == 0


def test_a_lesion_that_is_treated_again_was_previously_treated(follow, tmp_path, brain):
    rows = [
        {"patient": "P", "date": day, "treated": "yes", **write_visit(tmp_path, day, brain, [(A, diameter_mm)])}
        for day, diameter_mm in zip(DATES, (12, 20), strict=False)
    ]
    assert follow(rows).status == 0
    assert cells(tmp_path / "out/lesions.csv", "status") == [("known",), ("previously treated",)]
    assert "radiation effect" in read_rows(tmp_path / "out/visits.csv")[1]["reason"]


def test_a_candidate_keeps_a_lesion_from_being_gone_and_is_no_target(follow, tmp_path, brain):
    row = {"patient": "P", "date": DATES[0], **write_visit(tmp_path, "first", brain, [(A, 12), (B, 12)])}
    labels = with_lesions(brain, [(A, 12)])[1] + 2 * with_lesions(brain, [(B, 4)])[1]
    segments = [Segment("Lesion 1", 1, status="accepted"), Segment("Small candidate 1", 2, status="candidate")]
    write_seg_nrrd(labels, segments, tmp_path / "review.seg.nrrd")
    assert follow([row, row | {"date": DATES[1], "mask": "review.seg.nrrd"}]).status == 0
    assert sorted(cells(tmp_path / "out/lesions.csv", "status")[2:]) == [("known",), ("not found",)]
    scan = read_image(tmp_path / row["scan"])
    chosen = choose(tmp_path / "out/P" / f"{DATES[1]}.seg.nrrd", scan, Selection(want=Want.LESIONS, retreat=()))
    assert list(map(str, chosen.left_out)) == ["Candidate 1 (set aside)"]


def test_a_lesion_outside_a_scan_is_not_evaluable(follow, tmp_path, brain):
    lesions, lower = [(A, 12), ((10, -14, 16), 12)], np.s_[:, :, :23]
    rows = [
        {"patient": "P", "date": DATES[0], **write_visit(tmp_path, "whole", brain, lesions)},
        {"patient": "P", "date": DATES[1], **write_visit(tmp_path, "lower", brain, lesions, part=lower)},
    ]
    assert follow(rows).status == 0
    assert sorted(cells(tmp_path / "out/lesions.csv", "status")[2:]) == [("known",), ("not evaluable",)]
    assert cells(tmp_path / "out/visits.csv", "response")[1] == ("NE",)


def test_an_earlier_treatment_comes_from_its_rtstruct_and_dates_from_dicom(follow, tmp_path):
    mr, ct = whole_head(small_brain(lesions=(), spacing=(2, 2, 2))[0])
    here, there, pose = (-10, -5, 25), (12, 10, 20), random_pose(np.random.default_rng(1), ct)
    stored = placed(sitk.Cast(ct + 1024, sitk.sitkUInt16) * sitk.Cast(ct > -1024, sitk.sitkUInt16), pose)
    header = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
    write_series(stored, tmp_path / "ct", StudyDate="20240105", PatientID="7", **header)
    labels = sitk.GetArrayFromImage(with_lesions(mr, [(here, 14)])[1]) + 2 * sitk.GetArrayFromImage(
        with_lesions(mr, [((0, 0, -5), 12)])[1]
    )
    segments = [Segment("GTV1", 1, roi_type="GTV"), Segment("Brainstem", 2, roi_type="ORGAN")]
    write_rtstruct(image_like(labels, read_image(tmp_path / "ct")), segments, tmp_path / "ct", tmp_path / "plan.dcm")
    scan, mask = with_lesions(mr, [(here, 22), (there, 6)])
    write_image(mask, tmp_path / "mask.nrrd")
    rows = [{"patient": "P", "scan": "mr", "mask": "mask.nrrd"}, {"patient": "P", "scan": "ct", "mask": "plan.dcm"}]

    write_series(sitk.Cast(scan, sitk.sitkUInt16), tmp_path / "mr", StudyDate="20240614", PatientID="8")
    assert 'different patients, "7" and "8"' in follow(rows).err
    assert not (tmp_path / "out/lesions.csv").exists()
    shutil.rmtree(tmp_path / "mr")
    write_series(sitk.Cast(scan, sitk.sitkUInt16), tmp_path / "mr", StudyDate="20240614", PatientID="7")
    assert follow(rows).status == 0
    assert cells(tmp_path / "out/lesions.csv", "date", "status", "treated_on") == [
        (DATES[0], "known", DATES[0]),
        (DATES[2], "previously treated", DATES[0]),
        (DATES[2], "equivocal new", ""),
    ]
    assert "radiation effect" in read_rows(tmp_path / "out/visits.csv")[1]["reason"]
    tags = [each.tags.get("TumSam.Treated") for each in named_segments(tmp_path / "out/P" / f"{DATES[2]}.seg.nrrd")]
    assert tags == [DATES[0], None]


@pytest.mark.parametrize(("status", "response"), [("draft", "pending"), ("accepted", "PD"), ("rejected", "SD")])
def test_only_an_accepted_lesion_of_a_saved_review_is_progression(follow, tmp_path, brain, status, response):
    row = {"patient": "P", "date": DATES[0], **write_visit(tmp_path, "first", brain, [(A, 12)])}
    labels = with_lesions(brain, [(A, 12)])[1] + 2 * with_lesions(brain, [(B, 8)])[1]
    segments = [Segment("Lesion 1", 1, status="accepted"), Segment("Lesion 2", 2, status=status)]
    write_seg_nrrd(labels, segments, tmp_path / "review.seg.nrrd")
    later = write_visit(tmp_path, "later", brain, [(A, 12), (B, 8)])
    assert follow([row, row | later | {"date": DATES[1], "mask": "review.seg.nrrd"}]).status == 0
    assert cells(tmp_path / "out/visits.csv", "response")[1] == (response,)


@pytest.mark.parametrize(("reviewed", "status", "response"), [("", "not found", "NE"), ("yes", "gone", "PR")])
def test_a_lesion_that_the_detector_lost_is_not_gone_because_the_rest_were_accepted(
    follow, tmp_path, brain, reviewed, status, response
):
    row = {"patient": "P", "date": DATES[0], **write_visit(tmp_path, "first", brain, [(A, 14), (B, 12)])}
    accepted = [Segment("Lesion 1", 1, status="accepted")]
    write_seg_nrrd(with_lesions(brain, [(A, 14)])[1], accepted, tmp_path / "review.seg.nrrd")
    later = write_visit(tmp_path, "later", brain, [(A, 14)])
    assert follow([row, row | later | {"date": DATES[1], "mask": "review.seg.nrrd", "reviewed": reviewed}]).status == 0
    assert cells(tmp_path / "out/lesions.csv", "status")[2:] == [("known",), (status,)]
    assert cells(tmp_path / "out/visits.csv", "response")[1] == (response,)


def test_oedema_is_not_taken_for_a_lesion(follow, tmp_path, brain):
    row = {"patient": "P", "date": DATES[0], **write_visit(tmp_path, "first", brain, [(A, 10)])}
    write_image(2 * with_lesions(brain, [(A, 20)])[1] - with_lesions(brain, [(A, 10)])[1], tmp_path / row["mask"])
    assert "--labels" in follow([row]).err
    assert "has no label 3" in follow([row], "--labels", "3").err
    assert follow([row | {"labels": "1"}]).status == 0
    assert float(read_rows(tmp_path / "out/lesions.csv")[0]["axial_diameter_mm"]) == pytest.approx(10, abs=1)


def test_a_folder_of_other_results_is_left_alone(series, follow, tmp_path):
    shutil.rmtree(tmp_path / "out/.follow")
    assert "holds other files" in follow(series, "--overwrite").err


def visits_in(tmp_path, *rows):
    rows = [{"patient": "P", "scan": f"{index}.nii", **row} for index, row in enumerate(rows)]
    return read_visits(write_table(tmp_path / "visits.csv", rows))["P"]


@pytest.mark.parametrize(
    "written",
    [
        ("2024-02-01", "2024/3/14"),
        ("20240201", "2024-03-14 00:00:00"),
        ("01/02/2024", "14/03/2024"),
        ("2/1/24", "3/14/24"),
        ("01.02.2024", "14.03.2024"),
        ("1-Feb-24", "Thursday, March 14th, 2024"),
    ],
)
def test_dates_as_people_write_them(tmp_path, written):
    visits = visits_in(tmp_path, *({"date": text} for text in written))
    assert [visit.date for visit in visits] == [date(2024, 2, 1), date(2024, 3, 14)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"date": "01/02/2024"}, {"date": "2024-03-14"}], "two ways, 2 January 2024 or 1 February 2024"),
        ([{"date": "01/02/2024"}, {"date": "14/03/2024"}, {"date": "04/15/2024"}], "two ways"),
        ([{"date": "45323"}], "not a date"),
        ([{"date": "24-02-01"}], "not a date"),
        ([{"date": "2024-02-30"}], "not a date"),
        ([{"steroids": "1,000"}], "daily dose"),
        ([{"clinical status": "fine"}], "improved, stable, worse"),
        ([{"treated": "yes"}], "no mask"),
        ([{"gtv": "a.nii.gz"}], "name that column 'mask'"),
    ],
)
def test_what_is_unclear_in_a_table_is_refused(tmp_path, rows, cause):
    with pytest.raises(TumSamError, match=cause):
        visits_in(tmp_path, *rows)


def test_namesakes_are_not_followed_as_one_patient(tmp_path):
    (tmp_path / "visits.csv").write_text("Patient name,MRN,scan\nTest,7,a.nii\nTest,8,b.nii\n")
    with pytest.raises(TumSamError, match="row 3: Test has another 'MRN'"):
        read_visits(tmp_path / "visits.csv")


def test_steroids_are_doses_or_words(tmp_path):
    visits = visits_in(tmp_path, *({"Steroids": text} for text in ("4 mg", "0,5", "None", "Increased", "n/a")))
    assert [visit.steroids for visit in visits] == [4, 0.5, "none", "increased", ""]


def test_a_visit_is_put_into_a_users_table_and_all_else_stays(tmp_path):
    lines = ["Our study;;;;", "Patient ID;Visit date;Image;Labels;Remark", 'P;14.03.2024;a.nii;1;"é; 2"']
    (table := tmp_path / "visits.csv").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "a.nii").touch()
    for day, scan in ((date(2024, 6, 1), "=b.nii"), (date(2024, 3, 14), "a.nii")):
        put_visit(table, Visit(patient="p", date=day, scan=tmp_path / scan, mask=tmp_path / f"masks/{scan}"))
    assert table.read_text(encoding="utf-8-sig").splitlines() == [
        lines[0],
        f"{lines[1]};mask;treated",
        'P;14.03.2024;a.nii;;"é; 2";masks/a.nii;no',
        "p;2024-06-01;'=b.nii;;;masks/=b.nii;no",
    ]
    assert [visit.scan.name for visit in read_visits(table)["P"]] == ["a.nii", "=b.nii"]
