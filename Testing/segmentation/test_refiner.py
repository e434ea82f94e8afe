from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from support.small_brain import small_brain
from support.tiny_models import save_sam
from tumsam import dice
from tumsam.imaging import image_like
from tumsam.models import catalogue
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Patch
from tumsam.networks.device import Hardware, choose_hardware
from tumsam.networks.sam import refine
from tumsam.networks.sam.forward import decode, encode
from tumsam.networks.sam.load import load_sam
from tumsam.networks.sam.views import slice_prompts, views_for
from tumsam.progress import silent
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.candidates import find_candidates
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import SegmentOptions

CPU = choose_hardware("cpu", full_precision=True)


@pytest.fixture
def tiny(tmp_path):
    stock = save_sam(tmp_path / "sam.pth")
    return stock, catalogue.find("refiner", tmp_path / "sam.pth")


@pytest.fixture(scope="module")
def prompted():
    scan, truth = small_brain()
    brain = prepare_brain(scan, CPU.device, "never")
    return brain.z_scores, [each.probability for each in find_candidates(brain.from_scan_grid(truth) > 0, "mask")]


@torch.no_grad()
def test_a_whole_slice_gives_the_logits_of_stock_segment_anything(tiny):
    stock, entry = tiny
    image, boxes = torch.randn(1, 3, 1024, 1024), torch.tensor([[100.0, 200, 300, 260], [700, 40, 900, 500]])
    embedding = stock.image_encoder(image)
    prompts = stock.prompt_encoder(None, boxes, None)
    expected, _ = stock.mask_decoder(embedding, stock.prompt_encoder.get_dense_pe(), *prompts, multimask_output=False)
    sam, _ = load_sam(entry)
    assert torch.allclose(encode(sam, image), embedding, atol=1e-4)
    assert torch.allclose(decode(sam, embedding.expand(2, -1, -1, -1), boxes), expected[:, 0], atol=1e-5)


def test_each_lesion_has_its_own_box_on_each_slice():
    values = np.zeros((3, 6, 7), np.float32)
    values[0, 1:3, 2:4] = values[1, 0:6, 1:7] = 1
    patch = Patch(values, (slice(4, 7), slice(1, 7), slice(20, 27)), (9, 40, 28))
    prompts = slice_prompts(0, patch, RefinerEntry(name="x", margin_px=2, extra_slices=1))
    first, second = (slice(0, 6), slice(20, 26)), (slice(0, 9), slice(19, 28))
    assert [(each.slice, each.box) for each in prompts] == [(3, first), (4, first), (5, second), (6, second)]


@pytest.mark.parametrize("mode", ["crops", "whole-slice"])
def test_a_box_in_the_picture_covers_the_voxels_it_covers_in_the_scan(prompted, mode):
    volume, lesions = prompted
    entry = RefinerEntry(name="x", mode=mode, crop_px=(96, 128))
    prompts = [prompt for place, lesion in enumerate(lesions) for prompt in slice_prompts(place, lesion, entry)]
    views = views_for(prompts, volume.shape, entry)
    assert len(views) == (len(prompts) if mode == "crops" else len({prompt.slice for prompt in prompts}))
    for view in views:
        for prompt, box in zip(view.prompts, view.boxes_px() * view.side / view.input_px, strict=True):
            left, top, right, bottom = box.round().int().tolist()
            plane = volume.values[view.slice]
            assert np.array_equal(view.cut(plane)[top:bottom, left:right], plane[prompt.box])


def test_a_slice_is_encoded_once_for_all_its_boxes(tiny, prompted, monkeypatch):
    volume, _ = prompted
    lesions = [
        Patch(np.ones((1, 4, 4)), (slice(9, 10), slice(at, at + 4), slice(20, 24)), volume.shape) for at in (9, 30)
    ]
    seen = []
    monkeypatch.setattr(refine, "encode", lambda sam, images: seen.append(images.shape) or encode(sam, images))
    redrawn = refine.SamRefiner(tiny[1], CPU).refine(volume, lesions, replace(tiny[1], mode="whole-slice"), silent)
    assert seen == [(1, 3, 1024, 1024)]
    assert [redrawn[place].probability.region[1] for place in (0, 1)] == [slice(4, 18), slice(25, 39)]


def test_every_other_slice_of_a_large_steady_lesion_follows_its_neighbours(tiny, prompted, monkeypatch):
    volume, _ = prompted
    values = np.zeros((9, 30, 30), np.float32)
    values[1:8, 4:26, 4:26] = values[0, 10:20, 10:20] = 1
    lesion, seen = Patch(values, (slice(5, 14), slice(9, 39), slice(9, 39)), volume.shape), []
    monkeypatch.setattr(refine, "encode", lambda sam, images: seen.extend(images) or encode(sam, images))
    redrawn = refine.SamRefiner(tiny[1], CPU).refine(volume, [lesion], tiny[1], silent)[0].probability
    assert len(seen) == 5
    below, between, above = redrawn.values[1:4]
    assert (np.minimum(below, above) <= between).all()
    assert (between <= np.maximum(below, above)).all()


def test_smaller_batches_and_reduced_precision_give_the_same_probabilities(tiny, prompted, monkeypatch):
    def run(hardware):
        return refine.SamRefiner(tiny[1], hardware).refine(*prompted, tiny[1], silent)[1].probability.values

    def cramped(sam, images):
        if len(images) > 2:
            raise torch.OutOfMemoryError
        return encode(sam, images)

    expected = run(CPU)
    assert 0 < np.abs(run(Hardware(CPU.device, torch.bfloat16)) - expected).max() < 0.02
    monkeypatch.setattr(refine, "encode", cramped)
    hardware = Hardware(CPU.device, torch.float32)
    assert np.allclose(run(hardware), expected, atol=1e-5)
    assert "batches were made smaller" in hardware.notes[0].text


@pytest.mark.usefixtures("sam_weights")
@pytest.mark.parametrize(("refiner", "least_dice"), [("starter", 0.9), ("sam", 0.75)])
def test_real_weights_tighten_a_loose_contour(refiner, least_dice):
    scan, truth = small_brain()
    lesion = sitk.GetArrayFromImage(truth) == 2
    loose = np.roll(lesion, 1, 2) | lesion
    result = Segmenter(SegmentOptions(refiner=refiner, strip="never")).segment(scan, image_like(loose, scan))
    assert [each.contoured_by for each in result.found.lesions] == ["refiner"]
    assert dice(sitk.GetArrayFromImage(result.found.labels) > 0, lesion) > least_dice
