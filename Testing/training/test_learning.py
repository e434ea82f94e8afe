"""Each trainer visibly learns, and a detector goes on from any nnU-Net."""

import pickle
import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from support.small_brain import small_brain, write_small_brains
from support.tiny_models import configuration, save_nnunet, save_sam
from tumsam import TumSamError, dice
from tumsam.models import catalogue
from tumsam.networks.arrays import reorient
from tumsam.networks.device import Hardware, choose_hardware
from tumsam.networks.guide import GuideNetwork
from tumsam.networks.nnunet.load import build_network, load_nnunet
from tumsam.networks.nnunet.predict import normalisation
from tumsam.networks.store import ModelStore
from tumsam.progress import silent
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import SegmentOptions
from tumsam.training.data.cases import prepare_cases
from tumsam.training.data.labelled import find_labelled_scans
from tumsam.training.detector.base import load_base
from tumsam.training.detector.lesson import Layout, detector_lesson
from tumsam.training.detector.plans import COMPACT_PATCHES, dataset_of, new_plans
from tumsam.training.detector.train import train_detector
from tumsam.training.generated.generator import Generator
from tumsam.training.guide import train as guide
from tumsam.training.job import TrainingJob
from tumsam.training.loop import Schedule, seeded, train
from tumsam.training.refiner.lesson import RECIPES
from tumsam.training.refiner.train import train_refiner

CPU = choose_hardware("cpu", full_precision=True)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.fixture
def job(tmp_path):
    scans = find_labelled_scans(write_small_brains(tmp_path / "data", ("p0", "p1")))
    return TrainingJob(scans=scans, output=tmp_path / "model", preset="compact", epochs=1, device="cpu", strip="never")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def test_a_case_reaches_another_process_without_a_copy_of_its_voxels(job, tmp_path):
    (case,) = prepare_cases(job, tmp_path / "cases", CPU.device, silent).training
    assert len(message := pickle.dumps(case)) < 1000
    assert np.array_equal(pickle.loads(message).image, case.image)


def test_the_detector_learns_to_find_lesions(job, monkeypatch, device):
    monkeypatch.setitem(COMPACT_PATCHES, "brain-mr", [24, 24, 24])
    train_detector(replace(job, epochs=9, steps_per_epoch=7, device=device))
    scan, labels = small_brain(seed=7)
    result = Segmenter(SegmentOptions(detector=str(job.output), refiner="none", strip="never")).segment(scan)
    assert dice(sitk.GetArrayFromImage(result.found.labels) > 0, sitk.GetArrayFromImage(labels) > 0) > 0.7


@pytest.mark.parametrize("detector", [None, "starter"])
def test_the_refiners_validation_loss_falls(job, tmp_path, monkeypatch, detector, device):
    quick = replace(RECIPES["light"], encoder_rate=5e-3, decoder_rate=5e-3, batch=4)  # these weights start from nothing
    monkeypatch.setitem(RECIPES, "light", quick)
    save_sam(base := tmp_path / "sam.pth")
    stages = []
    job = replace(job, preset="light", base=str(base), epochs=2, steps_per_epoch=10, detector=detector, device=device)
    train_refiner(job, lambda stage, *_: stages.append(stage))
    first, second = map(float, re.findall(r"validation loss ([\d.]+)", " ".join(stages)))
    assert second < first < 1.45  # it is 1.5 before training


def test_the_guide_learns_to_follow_prompts(job, tmp_path, monkeypatch, device):
    hardware = choose_hardware(device, full_precision=True)
    monkeypatch.setattr(guide, "_COARSE_CUBE", cube := (16, 16, 16))
    split, rng = prepare_cases(job, tmp_path / "cases", CPU.device, silent), seeded(0, 0)
    training, validation = (
        guide.settings_from(cases, split.kind, False, hardware.device) for cases in (split.training, split.validation)
    )
    network, examples = GuideNetwork().to(device), list(islice(guide.examples_of(validation, cube, rng), 60))
    before = guide.mean_dice(network, examples)
    train(guide.guide_lesson(network, training, 1e-2, hardware), Schedule(1, 30, cooling=0.7), 0, tmp_path, silent)
    assert guide.mean_dice(network, examples) > max(before + 0.2, 0.5)


def test_a_network_that_is_two_voxels_deep_gets_right_gradients_on_a_cpu_with_bfloat16(job, tmp_path):
    """oneDNN's own gradient of such a layer's kernel is wrong, and often not a number."""
    split = prepare_cases(job, tmp_path / "cases", CPU.device, silent)
    plans = new_plans(split, True, tmp_path)
    plans["configurations"]["3d_fullres"].update(patch_size=[16, 32, 32])
    plans["configurations"]["3d_fullres"]["architecture"]["arch_kwargs"]["strides"] = [[1] * 3, *[[2] * 3] * 3, [1] * 3]
    manager, gradients = PlansManager(plans), []
    parts = manager, manager.get_configuration("3d_fullres")
    network = build_network(*parts, dataset_of(split.kind))
    generator = Generator(split.training, split.kind, False, CPU.device)
    for dtype in (torch.float32, torch.bfloat16):
        lesson = detector_lesson(network, *parts, Layout.of("LPS", plans), generator, 1, Hardware(CPU.device, dtype))
        loss = next(lesson.losses(seeded(0, 0), 0))
        gradients.append(torch.autograd.grad(loss, network.encoder.stages[-1][0].convs[-1].conv.weight)[0].flatten())
    assert torch.cosine_similarity(*gradients, 0) > 0.9


def test_the_full_preset_takes_nnunets_own_network(job):
    entry = train_detector(replace(job, preset="full", steps_per_epoch=1))
    (stage,), _ = load_nnunet(entry)
    options = stage.configuration.network_arch_init_kwargs
    assert (options["features_per_stage"][:2], entry.largest_tile) == ([32, 64], ())
    assert options["norm_op"].endswith("InstanceNorm3d")


def test_a_patch_reaches_a_network_in_its_own_order_of_axes():
    scene = np.random.default_rng(0).random((3, 4, 5))
    layout = Layout.of("SRP", {"transpose_forward": [2, 0, 1]})
    expected = reorient(scene, "LPS", "SRP").transpose(2, 0, 1)
    assert np.array_equal(np.flip(scene, layout.flipped).transpose(layout.axes), expected)
    assert layout.in_scene(expected.shape) == scene.shape


@pytest.mark.parametrize(
    "model",
    [
        {"labels": {"background": 0, "oedema": 1, "tumour core": 2}, "transpose_forward": [2, 0, 1]},
        {
            "labels": {"background": 0, "whole tumour": [1, 2], "core": [2]},
            "image_reader_writer": "NibabelIOWithReorient",
        },
        {"name": "2d", "configurations": {"2d": configuration(2)}},
    ],
    ids=["labels", "regions", "2d"],
)
def test_training_goes_on_from_any_nnunet(job, tmp_path, model):
    model = model | {"transpose_backward": np.argsort(model.get("transpose_forward", [0, 1, 2])).tolist()}
    base = catalogue.find("detector", save_nnunet(tmp_path / "base", **model))
    entry = train_detector(replace(job, base_detector=str(base.folder), steps_per_epoch=1))
    brain, store = prepare_brain(small_brain()[0], None, "never").working, ModelStore(choose_hardware("cpu", True))
    before, after = (store.load(replace(each, mirror_axes=())).probability(brain, silent) for each in (base, entry))
    assert np.abs(after - before).mean() > 0
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.6


def test_a_base_with_a_custom_trainer_and_unclear_labels_is_trained_and_compared(job, tmp_path, command):
    base = save_nnunet(tmp_path / "base", labels={"background": 0, "a": 1, "b": 2}, trainer="OurTrainer")
    train = ("train", "detector", tmp_path / "data", "-o", job.output, "--base", base, "--strip=never")
    assert "use --plain-trainer" in command(*train).err
    assert "with --detector-labels" in command(*train, "--plain-trainer").err
    done = command(*train, "--plain-trainer", "--detector-labels=2", "--epochs=1", "--steps-per-epoch=1")
    assert "Its base found" in done.out


def test_a_ct_base_that_learnt_from_the_scale_of_one_is_trained_on_what_it_will_be_shown(job, tmp_path):
    scale = {"mean": 0.45, "std": 0.1, "percentile_00_5": 0.05, "percentile_99_5": 0.6}
    folder = save_nnunet(
        tmp_path,
        configurations={"3d_fullres": configuration(normalization_schemes=["CTNormalization"])},
        foreground_intensity_properties_per_channel={"0": scale},
    )
    (folder / "model.json").write_text('{"format_version": 1, "kind": "detector", "name": "b", "scan_kind": "lung-ct"}')
    plans = PlansManager(load_base(replace(job, base_detector=str(folder))).plans)
    hounsfield, inside = torch.tensor([-1000.0, -100, 100, 900]), torch.ones(4)
    scaled = normalisation(plans, plans.get_configuration("3d_fullres"), hounsfield, inside)(hounsfield, inside)
    assert scaled.tolist() == pytest.approx([-4, 0, 1, 1.5])


def test_a_base_that_is_no_nnunet_is_refused(job, tmp_path):
    (folder := tmp_path / "base").mkdir()
    (folder / "model.json").write_text(
        '{"format_version": 1, "kind": "detector", "name": "b", "network": "basic-unet"}'
    )
    with pytest.raises(TumSamError, match="b is not an nnU-Net"):
        train_detector(replace(job, base_detector=str(folder)))
