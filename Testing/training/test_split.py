import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.small_brain import write_small_brains
from tumsam import TumSamError
from tumsam.cohorts import Case
from tumsam.imaging import image_like
from tumsam.models import catalogue
from tumsam.models.entry import DetectorEntry
from tumsam.progress import silent
from tumsam.segmentation.brain import BRAIN_MR, prepare_brain
from tumsam.training.card import publish
from tumsam.training.data.cases import OUTSIDE, Split, prepare_cases
from tumsam.training.data.labelled import find_labelled_scans
from tumsam.training.data.split import (
    patients_among,
    patients_learnt,
    patients_seen,
    scans_seen,
    shuffled,
    validated_among,
    validation_patients,
    write_split,
)
from tumsam.training.detector.train import _scores
from tumsam.training.generated.scene import whole_scene
from tumsam.training.job import TrainingJob

CPU = torch.device("cpu")
patient_lists = st.lists(st.integers(0, 30).map(str), min_size=2, unique=True)


def scans_of(patients):
    return [Case(f"{patient}-{visit}", patient, {}) for patient in patients for visit in (1, 2)]


@given(patient_lists, st.floats(0.01, 0.99), st.integers(0, 9))
def test_the_split_is_by_patient_and_leaves_neither_side_empty(patients, share, seed):
    held_out = validation_patients(scans_of(patients), share, seed)
    assert set() < held_out < set(patients)
    assert validation_patients(scans_of(patients[::-1]), share, seed) == held_out


@given(patient_lists, patient_lists, patient_lists, st.floats(0.01, 0.99), st.integers(0, 9))
def test_no_patient_that_the_base_was_trained_on_is_validated_on(patients, learnt, validated, share, seed):
    arguments = scans_of(patients), share, seed, learnt, learnt + validated
    if set(patients) <= set(learnt):
        with pytest.raises(TumSamError, match="trained on all these patients"):
            validation_patients(*arguments)
    else:
        held_out = validation_patients(*arguments)
        assert set() < held_out < set(patients)
        assert not held_out & set(learnt)


@pytest.fixture
def job(tmp_path):
    scans = find_labelled_scans(write_small_brains(tmp_path / "data", ("p0", "p1")))
    return TrainingJob(scans=scans, output=tmp_path, preset="compact", strip="never")


def test_the_card_counts_only_patients_that_the_base_never_learnt_from(job, tmp_path):
    (learnt,) = validation_patients(job.scans, 0.2, job.seed)
    (tmp_path / "base").mkdir()
    (tmp_path / "base/split.json").write_text(json.dumps({"training": [learnt.upper()], "validation": ["x"]}))
    base = DetectorEntry(name="base", folder=tmp_path / "base")
    split = prepare_cases(job, tmp_path / "cases", CPU, silent, base)
    entry = publish(DetectorEntry(name="new", folder=tmp_path), [], job, split, base, "", "")
    assert learnt not in split.patients["validation"]
    assert "1 other patient " in entry.validated_on
    later = [Case(name, name, {"scan": tmp_path}) for name in (learnt, "x", "y")]
    for listed, expected in ((patients_learnt, {learnt}), (patients_seen, {learnt, "x"})):
        assert patients_among(later, {tmp_path: ""}, listed(entry, "brain-mr"), {}) == expected
    assert learnt not in (tmp_path / "split.json").read_text().casefold()


def test_a_model_names_no_patient_and_on_another_computer_knows_their_scans(job, tmp_path, monkeypatch):
    names = ("Smith 4711", "Jones 4712")
    scans = tuple(replace(case, name=f"{name} June", patient=name) for case, name in zip(job.scans, names, strict=True))

    def trained(folder, base, **settings):
        (own := replace(job, scans=scans, output=tmp_path / folder, **settings)).output.mkdir()
        split = prepare_cases(own, tmp_path / "cases", CPU, silent, base)
        entry = publish(DetectorEntry(name=folder, folder=own.output), [], own, split, base, "", "")
        return entry, split, "".join(path.read_text().casefold() for path in own.output.iterdir())

    first, split, text = trained("first", starter := catalogue.find("detector", "starter"))
    assert not any(word in text for word in ("smith", "jones", "june"))
    assert set(patients_seen(starter, "brain-mr")) < set(patients_seen(first, "brain-mr"))
    assert "another computer" not in trained("second", first)[2]
    assert "smith 4711" in trained("public", None, public_cases=True)[2]

    monkeypatch.setenv("TUMSAM_MODELS", str(tmp_path / "elsewhere"))
    _, again, text = trained("third", first, seed=next(n for n in range(9) if shuffled(names, n) != shuffled(names, 0)))
    assert (again.patients["validation"], "another computer" in text) == (split.patients["validation"], True)
    others = dict.fromkeys(split.checksums, "")
    assert not patients_among(scans, others, patients_seen(first, "brain-mr"), scans_seen(first, "brain-mr"))


@pytest.mark.parametrize("known_by", ["case", "scan"])
def test_the_bases_patients_stay_out_of_validation_under_a_new_name(job, tmp_path, known_by):
    split = prepare_cases(job, tmp_path / "cases", CPU, silent)
    base = publish(DetectorEntry(name="base", folder=tmp_path), [], job, split, None, "", "")
    learnt, validated = sorted(job.scans, key=lambda case: case.patient in split.patients["validation"])
    if known_by == "case":
        sitk.WriteImage(sitk.ReadImage(learnt.scan) + 1, learnt.scan)
    else:
        learnt = replace(learnt, name="renamed")
    # By the seed alone, the patient whom the base learnt from would now be the one to validate on.
    first, second = shuffled(("MRN 1", "MRN 2"), job.seed)
    job = replace(job, scans=(replace(learnt, patient=first), replace(validated, name="new", patient=second)))
    assert prepare_cases(job, tmp_path / "again", CPU, silent, base).patients["validation"] == [second]


def test_the_reference_leaves_no_trace_in_what_the_network_is_shown(job, tmp_path):
    before = prepare_cases(job, tmp_path / "before", CPU, silent).training[0]
    for scan in job.scans:
        mask = sitk.ReadImage(scan.mask)
        voxels = sitk.GetArrayFromImage(mask)
        voxels[:4, :6, :6] = 3  # outside the brain
        sitk.WriteImage(image_like(voxels, mask), scan.mask)
    after = prepare_cases(job, tmp_path / "after", CPU, silent).training[0]
    assert np.array_equal(before.image, after.image)
    assert np.array_equal(before.labels == OUTSIDE, after.labels == OUTSIDE)


def test_a_whole_head_is_stripped_without_regard_to_its_reference(job, tmp_path, monkeypatch):
    def all_but_one_end(values, *_):
        return (values > 0) & (np.indices(values.shape)[1] < 40), True  # which cuts off a lesion

    monkeypatch.setattr("tumsam.segmentation.brain.find_brain", all_but_one_end)
    case = prepare_cases(job, tmp_path / "cases", CPU, silent).training[0]
    (scan,) = (each for each in job.scans if each.patient not in validation_patients(job.scans, 0.2, job.seed))
    expected = prepare_brain(sitk.ReadImage(scan.scan), CPU).z_scores.values
    assert np.allclose(whole_scene(case, CPU).z_scores, expected, atol=0.01)


@pytest.mark.parametrize("pattern", [None, r"(p\d)"])
def test_patients_that_nobody_stated_are_not_passed_off_as_known(job, tmp_path, pattern):
    scans = find_labelled_scans(write_small_brains(tmp_path / "named", ("p0", "p1")), patient_pattern=pattern)
    assert [note.code for note in scans[0].notes] == ([] if pattern else ["patients_not_stated"])
    split = prepare_cases(replace(job, scans=scans), tmp_path, CPU, silent)
    entry = publish(DetectorEntry(name="new", folder=tmp_path), [], replace(job, scans=scans), split, None, "", "")
    assert ("read from their names" in entry.validated_on) == (not pattern)


def test_a_scan_that_cannot_be_scored_is_named_on_the_screen_and_not_on_the_card(job, tmp_path):
    (scan := tmp_path / "Smith.nii").write_text("damaged")
    job = replace(job, scans=(Case("Smith", "Smith", {"scan": scan, "mask": scan}),), base_detector="starter")
    split, shown = Split([], [], {"validation": ["Smith"], "base": ["x"]}, BRAIN_MR), []
    text = _scores(DetectorEntry(name="new", folder=tmp_path), job, split, lambda stage, *_: shown.append(stage))
    assert (text.count("could not be scored"), "Smith" in text, "Case Smith" in shown[-1]) == (2, False, True)


def test_the_card_does_not_count_patients_without_a_lesion_as_labelled(job, tmp_path):
    job = replace(job, negatives=tuple(replace(case, patient=f"healthy {n}") for n, case in enumerate(job.scans)))
    patients = {"training": ["p0", "healthy 0", "healthy 1"], "validation": ["p1"], "base": []}
    split = Split([], [], patients, BRAIN_MR, {path: "" for case in job.scans for path in case.files.values()})
    entry = publish(DetectorEntry(name="new", folder=tmp_path), [], job, split, None, "", "")
    assert entry.trained_on == "Labelled scans: 1 patient. Also 2 patients with only scans without a lesion."


def test_stated_patients_whose_names_look_like_visits_stay_apart_in_the_models_lists(job, tmp_path):
    scans = tuple(replace(case, patient=f"P01-0{n}") for n, case in enumerate(job.scans))  # a site, and a number there
    patients = {"training": ["P01-00"], "validation": ["P01-01"]}
    write_split(replace(job, scans=scans), patients, {}, None)
    assert validated_among(scans, DetectorEntry(name="new", folder=tmp_path)) == ["P01-01"]


def test_public_cases_do_not_make_public_the_patients_of_an_older_base(job, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/split.json").write_text(json.dumps({"format_version": 1, "training": ["Smith"]}))
    base = DetectorEntry(name="base", folder=tmp_path / "base")
    names = write_split(replace(job, public_cases=True), {"training": ["p0"], "base": ["Smith"]}, {}, base)
    assert (names["p0"], names["Smith"][0]) == ("p0", "#")
