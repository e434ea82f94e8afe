import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from support.small_brain import STRIPPED, write_small_brains
from support.tiny_models import save_sam
from tumsam import TumSamError
from tumsam.cohorts import patient_of
from tumsam.models import catalogue
from tumsam.models.entry import RefinerEntry, sha256, write_entry
from tumsam.networks.sam.forward import encode
from tumsam.networks.sam.load import load_sam
from tumsam.networks.weights import read_weights
from tumsam.progress import silent
from tumsam.segmentation.chest import LUNG_CT
from tumsam.training.data.labelled import find_labelled_scans
from tumsam.training.data.split import validated_among, validation_patients
from tumsam.training.detector.plans import COMPACT_PATCHES
from tumsam.training.detector.train import train_detector
from tumsam.training.job import TrainingJob
from tumsam.training.loop import Lesson, Schedule, train
from tumsam.training.refiner import train as refiner
from tumsam.training.refiner.adapters import unfreeze


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_small_brains(tmp_path_factory.mktemp("data"), ("p1_visit1", "p1_visit2", "p2"))


@pytest.fixture
def job(data, tmp_path):
    save_sam(tmp_path / "sam.pth")
    settings = {"epochs": 2, "steps_per_epoch": 1, "generated_lesions": True, "device": "cpu", "strip": "never"}
    scans = find_labelled_scans(data)
    return TrainingJob(
        scans=scans, output=tmp_path / "model", preset="light", base=str(tmp_path / "sam.pth"), **settings
    )


def interrupt_and_resume(fit, job):
    def press_ctrl_c(stage, done=0, total=0):
        if stage.startswith("Training") and done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job, press_ctrl_c)
    with pytest.raises(TumSamError, match="differs in: seed"):
        fit(replace(job, seed=1))
    with pytest.raises(TumSamError, match="not finished"):
        catalogue.find("detector", job.output)
    steps = []
    entry = fit(job, lambda stage, done=0, total=0: stage.startswith("Training") and steps.append(done))
    assert steps == [1]
    return entry


def assert_same_weights(one, other):
    assert one.keys() == other.keys()
    assert all(torch.equal(one[key], other[key]) for key in one)


def test_a_resumed_detector_equals_an_unbroken_one_and_runs_in_stock_nnunet(job, tmp_path, data, command, monkeypatch):
    monkeypatch.setitem(COMPACT_PATCHES, "brain-mr", [32, 32, 32])
    job = replace(job, preset="compact")
    entries = [train_detector(replace(job, output=tmp_path / "unbroken")), interrupt_and_resume(train_detector, job)]
    assert_same_weights(
        *(read_weights(each.folder / "fold_0/checkpoint_final.pth")["network_weights"] for each in entries)
    )
    assert {path.name for path in job.output.iterdir()} == {
        *("CARD.md", "model.json", "split.json", "files.csv", "plans.json", "dataset.json", "fold_0")
    }
    split = json.loads((job.output / "split.json").read_text())
    assert len({*split["training"], *split["validation"]}) == 2
    assert validated_among(job.scans, entries[1]) == sorted(validation_patients(job.scans, 0.2, job.seed))
    predictor = nnUNetPredictor(device=torch.device("cpu"), perform_everything_on_device=False)
    predictor.initialize_from_trained_model_folder(str(job.output), None)
    assert predictor.configuration_manager.spacing == [1, 1, 1]
    scan = data / "p2/t1c.nii.gz"
    done = command("segment", scan, "-o", tmp_path / "out", "--detector", job.output, "--refiner=none", *STRIPPED)
    assert "1 other patient" in done.out


def test_a_resumed_refiner_equals_an_unbroken_one(job, tmp_path):
    unbroken = refiner.train_refiner(replace(job, output=tmp_path / "unbroken"))
    assert interrupt_and_resume(refiner.train_refiner, job).files == unbroken.files
    with pytest.raises(TumSamError, match="already holds a trained model"):
        refiner.train_refiner(job)


@pytest.mark.parametrize("blocks", [None, 1])
def test_a_merged_adapter_computes_what_the_trained_one_did(job, blocks):
    entry = refiner.train_refiner(replace(job, steps_per_epoch=4, encoder_blocks=blocks))
    base, _ = load_sam(catalogue.find("refiner", job.base))
    base.image_encoder.blocks = base.image_encoder.blocks[:blocks]
    image = torch.randn(1, 3, 96, 96)
    before = encode(base, image)
    unfreeze(base, light=True, shortened=bool(blocks))
    assert not base.load_state_dict(read_weights(job.output / "weights.safetensors"), strict=False).unexpected_keys
    assert torch.allclose(encode(load_sam(entry)[0], image), encode(base, image), atol=1e-4)
    assert not torch.allclose(encode(base, image), before, atol=1e-3)
    save_sam(Path(job.base), seed=1)
    with pytest.raises(TumSamError, match="trained on other weights"):
        load_sam(entry)


def test_a_shortened_refiner_stays_short_when_training_goes_on(job, tmp_path):
    first = refiner.train_refiner(replace(job, encoder_blocks=1))
    assert "image_encoder.neck.0.weight" in read_weights(first.folder / "weights.safetensors")
    second = refiner.train_refiner(replace(job, base=str(first.folder), output=tmp_path / "second"))
    assert len(load_sam(catalogue.find("refiner", second.folder))[0].image_encoder.blocks) == 1
    assert "only its first 1 block." in (second.folder / "CARD.md").read_text()


@pytest.mark.parametrize("asked", [{"encoder_blocks": 2}, {"preset": "paper"}])
def test_a_shortened_base_gets_the_blocks_that_are_asked_for(job, tmp_path, asked):
    short = refiner.train_refiner(replace(job, output=tmp_path / "short", epochs=1, encoder_blocks=1))
    job = replace(job, base=str(short.folder), epochs=1)
    with pytest.raises(TumSamError, match="The encoder has 2 blocks"):
        refiner.train_refiner(replace(job, encoder_blocks=3))
    assert len(load_sam(refiner.train_refiner(replace(job, **asked)))[0].image_encoder.blocks) == 2


def test_a_base_that_was_given_by_a_relative_path_is_found_from_anywhere(job, tmp_path, monkeypatch):
    save_sam((folder := tmp_path / "ours").mkdir() or folder / "sam.pth")
    write_entry(RefinerEntry(name="ours", folder=folder, files={"sam.pth": ""}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(refiner, "_fit", lambda *_: ({}, "", ""))
    assert refiner.train_refiner(replace(job, base="ours")).base["source"] == str(folder)


def test_a_refiner_for_ct_does_not_take_over_the_guide_of_a_base_for_the_brain(job, tmp_path, monkeypatch):
    starter, prepare = catalogue.find("refiner", "starter"), refiner.prepare_cases
    (tmp_path / "guide.safetensors").write_bytes((starter.folder / "guide.safetensors").read_bytes())
    write_entry(RefinerEntry(name="brain", folder=tmp_path, files={"sam.pth": ""}, guide_sha256=starter.guide_sha256))
    monkeypatch.setattr(refiner, "prepare_cases", lambda *given: replace(prepare(*given), kind=LUNG_CT))
    monkeypatch.setattr(refiner, "_fit", lambda *_: ({}, "", ""))
    entry = refiner.train_refiner(replace(job, base=str(tmp_path)))
    assert catalogue.guide_owner(entry, "lung-ct").name == "starter-lung"


def test_settings_that_a_training_would_not_use_are_refused(job):
    with pytest.raises(TumSamError, match="describe a base"):
        train_detector(replace(job, preset="compact", detector_labels=(1, 3), labels=(9,)))
    with pytest.raises(TumSamError, match="Only the light preset"):
        refiner.train_refiner(replace(job, preset="guide", base="starter-lung", detector="starter", labels=(9,)))


def test_the_papers_recipe_trains_all_but_the_prompt_encoder(job, data, command):
    arguments = ("--preset=paper", "--base", job.base, "--epochs=1", "--steps-per-epoch=1", *STRIPPED)
    done = command("train", "refiner", data, "-o", job.output, *arguments)
    assert (done.status, "3 scans of 2 patients." in done.out.splitlines()) == (0, True)
    assert f"p2, of patient p2: {data / 'p2/t1c.nii.gz'}, {data / 'p2/seg.nii.gz'}" in done.out
    assert "mean 2-D Dice" in done.out
    assert "The validation patients were p" in done.out
    assert f",mask,{sha256(data / 'p2/seg.nii.gz')}" in (job.output / "files.csv").read_text()
    assert not any(b".nii" in (job.output / name).read_bytes() for name in ("CARD.md", "files.csv", "split.json"))
    entry = catalogue.find("refiner", job.output)
    assert (entry.mode, entry.margin_px, entry.base, entry.weight) == ("whole-slice", 15, None, 1)
    before, after = read_weights(Path(job.base)), load_sam(entry)[0].state_dict()
    moved = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert moved == {"image_encoder", "mask_decoder"}
    # AdamW's first step moves a weight by its learning rate.
    key = "image_encoder.blocks.0.mlp.lin1.weight"
    assert (after[key] - before[key]).abs().max().item() == pytest.approx(1e-4, rel=0.01)


def counting_lesson(slope=-1.0, validate=None):
    """Its one weight rises by the rate at each step."""
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(network.weight)

    def losses(rng, done):
        while True:
            yield slope * network.weight.sum()

    return Lesson("counter", network, [torch.optim.SGD(network.parameters(), 1)], losses, validate)


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path):
    losses = iter([0.9, 0.5, *[0.7] * 20])
    lesson = counting_lesson(validate=lambda rng: (next(losses), 0.8))
    standing = train(lesson, Schedule(20, 10, cooling=0, patience=6), 0, tmp_path, silent)
    assert (standing.best_epoch, standing.epoch, lesson.network.weight.item()) == (2, 8, 20)


def test_a_training_that_is_ended_by_asking_for_fewer_epochs_says_how_many_it_had(tmp_path):
    train(counting_lesson(), Schedule(3, 2, cooling=0), 0, tmp_path, silent)
    short = Schedule(1, 2, cooling=0)
    assert short.as_followed(train(counting_lesson(), short, 0, tmp_path, silent)) == "3 epochs of 2 steps"


def test_the_rate_warms_holds_and_cools(tmp_path):
    train(lesson := counting_lesson(), Schedule(2, 50, cooling=0.5), 0, tmp_path, silent)
    assert lesson.network.weight.item() == pytest.approx(1 / 3 + 2 / 3 + 48 + 25.5)


def test_a_gradient_that_is_no_number_spoils_no_weight_and_stops_the_training(tmp_path):
    with pytest.raises(TumSamError, match="diverged"):
        train(lesson := counting_lesson(slope=torch.nan), Schedule(1, 2, cooling=0), 0, tmp_path, silent)
    assert lesson.network.weight.item() == 0


def test_wrong_labels_leave_nothing_in_the_way_of_the_corrected_command(job):
    with pytest.raises(TumSamError, match="setting `labels`"):
        refiner.train_refiner(replace(job, labels=(9,)))
    assert refiner.train_refiner(replace(job, labels=(1, 2), epochs=1)).name == "model"


@pytest.mark.parametrize(
    ("case", "patient"),
    [
        ("sub-01_ses-2", "sub-01"),
        ("BraTS-MET-00110-001", "BraTS-MET-00110"),
        ("100101B", "100101"),
        ("P07 2021-03-04", "P07"),
        ("case_001", "case_001"),
    ],
)
def test_visits_of_one_patient_are_recognised(case, patient):
    assert patient_of(case) == patient


def test_a_manifest_or_a_pattern_names_the_patients(data, tmp_path):
    assert {scan.patient for scan in find_labelled_scans(data, patient_pattern="^(p)")} == {"p"}
    lines = [f"Anna;{data / case / 't1c.nii.gz'};{data / case / 'seg.nii.gz'};{case}" for case in ("p1_visit1", "p2")]
    lines[1] = lines[1].replace("Anna", "anna.")
    (manifest := tmp_path / "cases.csv").write_text("\n".join(["Patient ID;Image;Mask;Case", *lines]))
    assert [(scan.patient, scan.mask.name) for scan in find_labelled_scans(manifest)] == [("Anna", "seg.nii.gz")] * 2
    manifest.write_text("case,scan,mask\np2,p2.nii.gz,")
    with pytest.raises(TumSamError, match="Case p2 has no"):
        find_labelled_scans(manifest)
