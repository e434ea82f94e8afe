"""Scans without a lesion, and findings that a reviewer rejected."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from support.scans import make_scan, write_series
from support.small_brain import STRIPPED, write_small_brains
from tumsam import TumSamError
from tumsam.cohorts import Case
from tumsam.imaging import image_like
from tumsam.models import catalogue
from tumsam.networks.weights import read_weights
from tumsam.progress import silent
from tumsam.training.data.cases import UNSURE, prepare_cases
from tumsam.training.data.labelled import find_labelled_scans
from tumsam.training.data.negatives import find_negatives
from tumsam.training.detector.lesson import lesion_loss
from tumsam.training.detector.train import train_detector
from tumsam.training.job import TrainingJob

CHECKPOINT = "fold_0/checkpoint_final.pth"


@pytest.fixture
def job(tmp_path):
    scans = find_labelled_scans(write_small_brains(tmp_path / "data", ("p0", "p1")))
    write_small_brains(tmp_path / "healthy", ("n0", "n2", "n1"))
    rows = ["n0,Ann,n0/t1c.nii.gz,n0/seg.nii.gz", "n1,Bob,n1/t1c.nii.gz,", "n2,P1,n2/t1c.nii.gz,"]
    (tmp_path / "healthy/list.csv").write_text("\n".join(["case,patient,scan,mask", *rows]))
    settings = {"epochs": 1, "steps_per_epoch": 1, "device": "cpu", "strip": "never", "validation_patients": ("P1",)}
    negatives = find_negatives(tmp_path / "healthy/list.csv", scans)
    return TrainingJob(scans=scans, negatives=negatives, output=tmp_path / "model", preset="compact", **settings)


def test_a_negative_holds_no_lesion_and_follows_its_patient_to_one_side_of_the_split(job, tmp_path):
    split = prepare_cases(job, tmp_path / "cases", torch.device("cpu"), silent)
    assert (split.patients["training"], split.patients["validation"]) == (["Ann", "Bob", "p0"], ["p1"])
    assert [len(case.lesion_boxes) for case in split.training + split.validation] == [2, 0, 0, 2, 0]
    labelled, marked, plain = (case.labels for case in split.training)
    assert (marked[labelled > 0] == UNSURE).all()
    assert UNSURE not in plain


def test_a_labelled_scan_is_no_negative_and_a_stranger_no_validation_patient(job, tmp_path, command):
    train = ("train", "detector", tmp_path / "data", "-o", job.output, *STRIPPED)
    assert "p0 is among the labelled scans too. Correct --negatives" in command(*train, "--negatives", train[2]).err
    assert "p7 cannot serve for validation" in command(*train, "--validation-patients", "p1, p7").err


def test_a_negative_is_known_by_its_patients_id(tmp_path):
    for name, patient in (("a", "4711"), ("b", "4712"), ("healthy/c", "4713"), ("healthy/d", "4712")):
        write_series(make_scan(), tmp_path / name, PatientID=patient)
    labelled = [Case(name, name, {"scan": tmp_path / name}) for name in "ab"]
    assert [case.patient for case in find_negatives(tmp_path / "healthy", labelled)] == ["c", "b"]


def test_copies_of_one_scan_are_not_on_both_sides(job, tmp_path):
    job = replace(job, negatives=(replace(job.negatives[2], patient="Cy"),))
    with pytest.raises(TumSamError, match="Cases p1 and n2 are copies of one scan"):
        prepare_cases(job, tmp_path / "cases", torch.device("cpu"), silent)


def test_a_rejected_finding_is_a_place_to_learn_from(job, tmp_path):
    mask = sitk.ReadImage(job.scans[0].mask)
    rejected = np.zeros(mask.GetSize()[::-1], np.uint8)
    rejected[25:27, 20:22, 15:17] = 1
    sitk.WriteImage(image_like(rejected, mask), path := tmp_path / "rejected.nii.gz")
    job = replace(job, scans=(replace(job.scans[0], files=job.scans[0].files | {"rejected": path}), job.scans[1]))
    places = prepare_cases(job, tmp_path / "cases", torch.device("cpu"), silent).training[0].places["rejected"]
    assert len(np.unique(places, axis=0)) == 8


def test_the_loss_charges_for_a_false_peak_and_a_missed_speck_but_not_for_what_is_unsure():
    lesion, unsure = torch.zeros(2, 1, 1, 40, 40, 40)
    lesion[..., 4:20, 4:20, 4:20] = lesion[..., 33:36, 33:36, 33:36] = unsure[..., 4:10, 30:36, 30:36] = 1
    weight = lesion / 16**3
    weight[..., 33:36, 33:36, 33:36] = 1 / 27

    def cost(place, log_odds):
        logits = 24 * lesion - 12
        logits[..., *place] = log_odds
        return lesion_loss(logits, lesion, unsure, weight).item()

    assert cost(np.s_[5:8, 31:34, 31:34], 5) < 0.01
    assert cost(np.s_[33:36, 5:8, 5:8], 5) > 1
    assert cost(np.s_[33:36, 33:36, 33:36], -5) > 10 * cost(np.s_[9:12, 9:12, 9:12], -5)


def test_training_goes_on_from_the_starter_with_a_hospitals_scans(job, tmp_path):
    job = replace(job, base_detector="starter", terms="For our hospital only.", generated_lesions=True)
    entry, starter = train_detector(replace(job, public_cases=True)), catalogue.find("detector", "starter")
    before, after = (read_weights(each.folder / CHECKPOINT)["network_weights"] for each in (starter, entry))
    assert 0 < max((after[key] - before[key]).abs().max() for key in before if key.endswith("conv.weight")) < 0.02
    assert starter.terms in entry.terms
    assert entry.terms.startswith("For our hospital only.")
    assert starter.trained_on in entry.trained_on
    card = (entry.folder / "CARD.md").read_text()
    assert re.search("On 1 scan .* this model found 2 of 2 .* Its base found 2 of 2", card)
    assert {"Ann", "Bob"} < set(json.loads((entry.folder / "split.json").read_text())["training"])
    assert ",Bob,scan," in (entry.folder / "files.csv").read_text()
    with pytest.raises(TumSamError, match="is a compact detector, and stays one"):
        train_detector(replace(job, preset="full", output=tmp_path / "other"))
