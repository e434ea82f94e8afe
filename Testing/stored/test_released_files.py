"""What each release wrote (see write_samples.py) opens whole today, and what a later one may write is refused."""

import json
import re
import shutil
import sqlite3
import zipfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tumsam
from support.chests import write_task06
from support.faults import state_of
from support.planning import write_radiosurgery_patient
from support.scans import voxels
from support.series import read_rows
from support.simulated_studies import rows_of, source_in, summary_of
from support.small_brain import STRIPPED
from tumsam.cohorts import Case
from tumsam.contouring.review import Verdicts, review, steps_in
from tumsam.followup.decisions import Reviewer
from tumsam.followup.histories import histories_of
from tumsam.imaging import named_segments, read_segments
from tumsam.imaging.masks import open_mask
from tumsam.models.checks import outcomes
from tumsam.models.entry import read_entry
from tumsam.segmentation.context import NAMES
from tumsam.segmentation.judge import JUDGE_FILE, load_judge
from tumsam.study.coordinator.key import read_key
from tumsam.study.study_file import read_study_file
from tumsam.training.data.split import patients_among, patients_seen

SEGMENT = ("segment", "scans", "--from-mask", "masks", "--refiner", "none", "-o", "results", *STRIPPED)
RELEASES = sorted(path.stem for path in Path(__file__).parent.glob("*.zip"))
since_0_2 = pytest.mark.parametrize("_among_the_samples", RELEASES[1:], indirect=True)
since_0_3 = pytest.mark.parametrize("_among_the_samples", RELEASES[2:], indirect=True)
since_0_4 = pytest.mark.parametrize("_among_the_samples", RELEASES[3:], indirect=True)


@pytest.fixture(autouse=True, params=RELEASES)
def _among_the_samples(request, tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name(f"{request.param}.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def leaves(content, path=()):
    if not isinstance(content, dict | list):
        return {path: content}
    parts = content.items() if isinstance(content, dict) else enumerate(content)
    return {place: leaf for key, part in parts for place, leaf in leaves(part, (*path, key)).items()}


def check_same_findings(command, study):
    assert command("study", "analyse", study, "-o", "today").status == 0
    trails = (rows_of(Path(name, "answers.csv")) for name in (f"{study}-analysis", "today"))
    assert all(then.items() <= today.items() for then, today in zip(*trails, strict=True))
    then, today = (leaves(summary_of(Path(name))) for name in (f"{study}-analysis", "today"))
    # Resampling may differ between versions of numpy.
    kept = [place for place in then if place[-1] not in ("low", "high", "tumsam_version")]
    assert [today[place] for place in kept] == pytest.approx([then[place] for place in kept], abs=1e-6)


@pytest.mark.parametrize("design", ["pairwise", "rating"])
def test_a_study_shows_the_same_contours_and_gives_the_same_findings(command, design):
    study, key = Path(design), read_key(Path(design))
    before = state_of(study)
    for one in key.assignments:
        reading = tumsam.open_reading(study / "readers" / one.reader)
        assert reading.next_trial() is None
        shown = [
            tuple(source_in(mask, key.sources) for mask in reading.trial(n + 1).masks) for n in range(reading.total)
        ]
        assert shown == [view.sources for view in one.views]
    assert read_study_file(study / "coordinator/study.toml").seed == key.seed

    check_same_findings(command, design)
    assert state_of(study) == before

    reading.answer(reading.trial(2), reading.task.choices[0], "today")
    assert reading.history()[-1].comment == "today"


@since_0_3
@pytest.mark.parametrize("study", ["origin", "stopped"])
def test_a_study_about_one_source_gives_the_same_findings(command, study):
    check_same_findings(command, study)


@since_0_4
def test_an_evened_study_keeps_its_guesses(command):
    check_same_findings(command, "evened")
    assert any(row["guess"] for row in rows_of(Path("today/answers.csv")))


@since_0_4
@pytest.mark.parametrize("ending", ["seg.nrrd", "nii.gz", "rtstruct.dcm", "seg.dcm"])
def test_each_format_keeps_its_contours_decisions_and_notes(ending):
    scan, path = tumsam.read_image("dicom"), Path(f"reviewed/lesions.{ending}").rename(f"alone.{ending}")
    labels, segments = read_segments(path, like=scan)
    assert np.array_equal(voxels(labels) > 0, voxels(tumsam.read_image("masks/p1.nii.gz")) > 0)
    assert [each.status for each in segments] == ["accepted", "draft"]
    assert segments[0].decision.by == "Dr Émile"
    assert "other_sequence" in [note.code for note in open_mask(path).scan_notes]


@since_0_4
def test_a_review_goes_on_from_its_stored_decisions():
    Path("reviewed/lesions.rtstruct.dcm").unlink()  # which would be written again from the scan's old place
    Path("reviewed/lesions.seg.dcm").unlink()
    assert review(Path("reviewed"), Verdicts(reviewer="Bo", reject=["2"])).summary() == "1 accepted, 1 rejected."
    assert [step["reviewer"] for step in steps_in(Path("reviewed"))] == ["Dr Émile", "Bo"]


@since_0_4
def test_a_follow_up_is_found_by_its_patient(monkeypatch):
    monkeypatch.setenv("TUMSAM_HISTORIES", "histories")
    for path in Path("histories").glob("*/*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"follow_up": "followed"}))
    assert [found.course.patient for found in histories_of("p1", "")] == ["P1"]


def test_a_model_knows_its_patients(monkeypatch):
    monkeypatch.setenv("TUMSAM_MODELS", "models")
    cases = [Case(f"{name}_visit2", name, {"scan": Path()}) for name in ("P1", "P2", "P3")]
    known = patients_seen(read_entry(Path("detector")), "brain-mr")
    assert patients_among(cases, {Path(): ""}, known, {}) == {"P1", "P2"}


@since_0_3
def test_a_follow_up_keeps_its_names_and_decisions(command):
    def outcome():
        lesions = [(row["date"], row["lesion"], row["status"]) for row in read_rows(Path("followed/lesions.csv"))]
        return lesions, [row["response"] for row in read_rows(Path("followed/visits.csv"))]

    then = outcome()
    assert then[1] == ["baseline", "PD"]
    course = Reviewer("followed", "P1").course
    assert [visit.date for visit in course.visits] == ["2024-01-05", "2024-03-08"]
    assert (course.best.response, course.best.progression_date) == ("PD", "2024-03-08")
    Path("followed/visits.csv").unlink()
    assert command("follow", "visits/visits.csv", "-o", "followed", "--overwrite").status == 0
    assert outcome() == then
    assert Reviewer("followed", "P1").course.queries == course.queries


@since_0_3
def test_an_evaluation_can_be_compared_with(command):
    line = "evaluate --reference masks --candidate TumSam=results --labels all --compare evaluation -o today"
    assert command(*line.split()).status == 0
    assert read_rows(Path("today/changes.csv")) == []


@since_0_3
def test_targets_keep_their_names_and_types():
    found = [(segment.name, segment.roi_type) for segment in named_segments("targets/targets.seg.nrrd")]
    assert found == [(row["name"], row["type"]) for row in read_rows(Path("targets/targets.csv"))]


@since_0_4
def test_a_registration_keeps_its_nudge_and_gives_the_same_targets(command):
    write_radiosurgery_patient(Path())
    line = "targets lesions.seg.nrrd --scan mr --ct ct --margin 2 --registration fused/registration.tfm -o today"
    assert command(*line.split()).status == 0
    assert "Moved 1.0 mm right by Bo Ek" in Path("today/report.html").read_text(encoding="utf-8")
    then, today = (read_rows(Path(each, "targets.csv")) for each in ("fused", "today"))
    for column in ("right_mm", "anterior_mm", "superior_mm", "volume_ml"):
        assert [float(row[column]) for row in today] == pytest.approx([float(row[column]) for row in then], abs=0.1)


@since_0_3
def test_a_detector_stays_checked():
    assert outcomes(read_entry(Path("detector")), Path("checks.json")) == {"cases": True}


@pytest.mark.parametrize("_among_the_samples", ["0.3.0"], indirect=True)  # the only release that trained judges
def test_a_judge_says_the_same():
    entry, judged = read_entry(Path("detector")), json.loads(Path("judged.json").read_bytes())
    judge = load_judge(replace(entry, files={JUDGE_FILE: ""}))
    inputs = np.array([*(judged["measures"][name] for name in NAMES), 0])
    assert judge.probability(judge.standardised(inputs)) == pytest.approx(judged["probability"], abs=1e-5)


def test_results_are_monitored_and_keep_their_codes(command):
    assert command("review", "results/p1", "--reviewer", "Ann", "--accept", "1", "--reject", "2").status == 0
    assert "1 accepted unchanged, 0 edited, 1 rejected" in command("monitor", "results", "-o", "today").out
    if Path("monitored").exists():  # after 0.3.0
        assert command("monitor", "panel/results", "-o", "today", "--overwrite").status == 0
        assert read_rows(Path("today/lesions.csv")) == read_rows(Path("monitored/lesions.csv"))


@since_0_2
def test_a_half_read_study_is_read_to_the_end_and_analysed(command):
    study = Path("half-read")
    for reader, answered in (("ra", 4), ("rb", 4), ("rc", 0)):
        reading = tumsam.open_reading(shutil.copytree(study / "readers" / reader, reader))
        assert reading.answered == answered
        while trial := reading.next_trial():
            reading.answer(trial, "right")
        assert f"{9 - answered} new answers" in command("study", "collect", study, reader).out
    assert command("study", "analyse", study, "-o", "today").status == 0
    assert summary_of(Path("today"))["finished"]
    assert Counter(row["choice"] for row in rows_of(Path("today/answers.csv"))) == {"left": 8, "right": 19}


@since_0_2
def test_an_unfinished_training_is_recognised_and_left_whole(command):
    train = ("train", "detector", "scans", "--masks", "masks", "--epochs", 1, "--steps-per-epoch", 1, *STRIPPED)
    record = (path := Path("unfinished/work/job.json")).read_bytes()
    refusal = "Finish it with that release" if json.loads(record)["format_version"] < 3 else "differs in: seed. "
    assert refusal in command(*train, "-o", Path("unfinished"), "--seed", 1).err
    assert path.read_bytes() == record


@since_0_2
def test_a_lung_split_keeps_its_cases_and_seed(command):
    data, stored = write_task06(Path(), range(1, 5)), Path("lung-split.json").read_bytes()
    Path("lung").mkdir()
    Path("lung/split.json").write_bytes(stored)
    assert "drawn with seed 3" in command("benchmark", "lung", data, "--regime", "none", "-o", "lung").out
    assert Path("lung/split.json").read_bytes() == stored


def test_results_are_evaluated_whole_and_are_not_replaced_unasked(command, monkeypatch):
    monkeypatch.setattr("tumsam.validation.cohort.write_report", lambda *_: None)
    before = state_of(Path("results"))
    candidates = ("folder=results", "slicer=results/{case}/lesions.seg.nrrd")
    assert (
        command("evaluate", "--reference", "masks", "--candidate", *candidates, "--labels", "2", "-o", "e").status == 0
    )
    scores = summary_of(Path("e"))["candidates"].values()
    assert [(one["detected"], one["false_positives"], one["dice"]["estimate"]) for one in scores] == [(2, 2, 1)] * 2
    assert [segment.name for segment in named_segments("results/p1/lesions.seg.nrrd")] == ["Lesion 1", "Lesion 2"]
    again = command(*SEGMENT)
    assert "--overwrite" in again.err or "2 of them in an earlier run" in again.out  # the same release resumes
    after = state_of(Path("results"))
    if again.status == 0:  # a resumed run lists the files where they now lie
        del before[Path("batch.csv")], after[Path("batch.csv")]
    assert after == before


@pytest.mark.parametrize("kind", ["detector", "refiner"])
def test_a_trained_models_entry_keeps_every_setting(kind, request):
    stored, entry = json.loads(Path(kind, "model.json").read_bytes()), read_entry(Path(kind))
    version = 1 if request.node.callspec.params["_among_the_samples"] in ("0.1.0", "0.2.0") else 2
    assert (stored.pop("format_version"), stored.pop("kind")) == (version, entry.kind)
    assert json.loads(json.dumps({name: getattr(entry, name) for name in stored})) == stored


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("pairwise/coordinator/key.sqlite", ("study", "status", "pairwise")),
        ("pairwise/readers/ra/answers.sqlite", ("study", "analyse", "pairwise", "-o", "out")),
        ("pairwise/coordinator/study.toml", ("study", "create", "pairwise/coordinator/study.toml", "-o", "out")),
        ("results/p1/.batch.json", (*SEGMENT, "--overwrite")),
        ("results/p1/lesions.seg.nrrd", ("convert", "results/p1/lesions.seg.nrrd", "out.nii")),
        ("results/p1/run.json", ("convert", "results/p1/lesions.seg.nrrd", "out.nii")),
        ("results/p1/run.json", ("review", "results/p1", "--reviewer", "Ann", "--accept", "1")),
        ("results/p1/decisions.json", ("review", "results/p1", "--reviewer", "Ann", "--accept", "1")),
        ("detector/split.json", ("models", "check", "detector", "scans", "--masks", "masks")),
        ("detector/model.json", ("segment", "scans/p1.nii.gz", "--detector", "detector", "-o", "out")),
    ],
)
def test_a_newer_format_is_refused_and_left_alone(command, name, arguments):
    if not (path := Path(name)).exists():
        assert command(*arguments).status == 0
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        content = re.sub(rb'format_version": \d', b'format_version": 99, "new": 0', path.read_bytes())
        content = re.sub(rb"version = \d", b"version = 99\nnew = 0", content)
        path.write_bytes(re.sub(rb"TumSam_FormatVersion:=\d", b"TumSam_FormatVersion:=99", content))
    before = state_of(Path())
    refused = command(*arguments)
    assert refused.status == 1
    assert "written by a newer TumSam (format 99). Update TumSam" in refused.err
    assert state_of(Path()) == before
