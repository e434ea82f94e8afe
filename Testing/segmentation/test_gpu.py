"""The GPU's path: on a real one where there is one, and everywhere on PyTorch's device without numbers."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import tumsam
from support.small_brain import small_brain
from support.tiny_models import configuration, full_size, save_nnunet, save_sam
from tumsam.models import catalogue
from tumsam.networks.deepbet import Deepbet
from tumsam.networks.device import Hardware, choose_hardware
from tumsam.networks.nnunet.predict import Nnunet
from tumsam.networks.sam import refine
from tumsam.networks.tiling import Tiling, mirrored_round, tiled_logits
from tumsam.phantom import generate_head
from tumsam.progress import silent
from tumsam.segmentation.brain import prepare_brain
from tumsam.segmentation.candidates import find_candidates
from tumsam.segmentation.pipeline import Segmenter
from tumsam.segmentation.result import SegmentOptions

CPU, META = choose_hardware("cpu", full_precision=True), Hardware(torch.device("meta"), torch.float32)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available() and not torch.mps.is_available(), reason="needs a GPU")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


class Waits(TorchFunctionMode):
    """Counts the reads from the device and answers them with ones. Like CUDA, it refuses to mix two devices."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if function in (torch.Tensor.cpu, torch.Tensor.tolist) and args[0].is_meta:
            self.count += 1
            return function(torch.ones(args[0].shape, dtype=args[0].dtype))
        assert len({tensor.device for tensor in tensors if tensor.ndim}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.fixture(scope="module")
def brain():
    return prepare_brain(small_brain()[0], CPU.device, "never")


@pytest.mark.parametrize("own", [configuration(), configuration(2, (4.0, 4.0))], ids=["3-D", "2-D"])
def test_the_detector_stays_on_the_device_and_waits_once_for_its_tiles(tmp_path, brain, own):
    entry = replace(
        catalogue.find("detector", save_nnunet(tmp_path, configurations={"3d_fullres": own})), mirror_axes=(1,)
    )
    detector = Nnunet(entry, META)
    with Waits() as waits:
        assert detector.mask(brain.native, silent).shape == brain.native.shape
        assert replace(brain, device=META.device).working.shape == brain.working.shape
    assert waits.count <= 4  # the tiles' findings, the mask, and the two volumes that make the working grid


@pytest.mark.parametrize("mode", ["crops", "whole-slice"])
def test_the_refiner_stays_on_the_device_and_waits_once_for_each_batch(tmp_path, brain, mode, monkeypatch):
    monkeypatch.setitem(refine._TOKENS_PER_BATCH, "meta", 10**6)
    save_sam(tmp_path / "sam.pth")
    refiner = refine.SamRefiner(entry := replace(catalogue.find("refiner", tmp_path / "sam.pth"), mode=mode), META)
    lesions = [each.probability for each in find_candidates(brain.from_scan_grid(small_brain()[1]) > 0, "mask")]
    with Waits() as waits:
        assert refiner.refine(brain.z_scores, lesions, entry, silent).keys() == {0, 1}
    assert waits.count == 1


@pytest.fixture
def stripper():
    """deepbet with networks that mark what is bright, and that run on any device."""

    class Bright(torch.nn.PReLU):
        def forward(self, image):
            return (image - 0.2).expand(-1, 2, -1, -1, -1)

    stripper = Deepbet(catalogue.find("stripper", "deepbet"), CPU)
    stripper._deepbet.model = stripper._deepbet.bbox_model = Bright()
    return stripper


def test_stripping_keeps_the_head_on_the_device_and_brings_back_three_masks(stripper):
    stripper._device = META.device
    with Waits() as waits:
        assert stripper.brain_mask(np.ones((20, 60, 50), np.float32), (3, 1, 1.2), silent).shape == (20, 60, 50)
    assert waits.count == 3


def test_stripping_gives_what_deepbets_own_steps_give_with_a_margin(stripper):
    head = np.random.default_rng(0).random((40, 50, 60), np.float32)
    head[:20, 8:30, 25:50] += 5
    head[15:28, 25:40, 20:30] += 5
    head[5:12, 12:20, 30:40] = 0  # a hole
    head[33:38, 42:48, 2:9] += 5  # a second part
    own = stripper._deepbet.postprocess(stripper._deepbet.run_model(head[:, ::-1, ::-1].T.copy()) > 0.5)
    expected = ndimage.distance_transform_edt(~own.T[:, ::-1, ::-1]) <= 2
    assert (expected[8, 16, 35], expected[35, 45, 5]) == (True, False)
    assert np.array_equal(stripper.brain_mask(head, (1, 1, 1), silent), expected)


def test_tiles_in_batches_that_must_shrink_give_what_single_tiles_give():
    def network(inputs):
        batches.append(len(inputs))
        if len(inputs) > 7:
            raise torch.OutOfMemoryError
        return layer(inputs)

    torch.manual_seed(0)
    layer, image, batches = torch.nn.Conv3d(1, 2, 3, padding=1), torch.randn(1, 20, 12, 16), []
    image[0, 9, 5, 3] = 100
    tiling, has_finding = Tiling((8, 8, 8), 0.5, (0, 2)), lambda logits: logits.flatten(1).amax(1) > 8
    expected = tiled_logits([network], image, tiling, CPU, silent, has_finding)
    assert 24 < len(batches) < 4 * 24  # only the tiles with the bright voxel were mirrored
    batching = replace(META, notes=[])
    assert torch.allclose(tiled_logits([network], image, tiling, batching, silent, has_finding), expected, atol=1e-5)
    assert {24, 12, 6} <= set(batches)
    assert "batches were made smaller" in batching.notes[0].text


@pytest.mark.parametrize("count", [0, 2, 60])
def test_mirroring_round_findings_gives_there_what_mirroring_all_gives_for_no_more_work(count):
    def network(inputs):
        voxels.append(inputs.numel())
        return layer(inputs)

    torch.manual_seed(count)
    layer, image, voxels = torch.nn.Conv3d(1, 2, 5, padding=2), torch.randn(1, 70, 81, 90), []
    findings = torch.zeros(image.shape[1:], dtype=torch.bool)
    findings[*(torch.randint(length, (count,)) for length in findings.shape)] = True
    findings[-1, 0, -1] = count > 0
    tiling = Tiling((200,) * 3, 0.75, (0, 2)).covering(findings.shape, (8, 8, 8))
    expected, plain = (
        tiled_logits([network], image, tiling, CPU, silent, has_finding)
        for has_finding in (lambda _: torch.ones(1), None)
    )
    whole = 3 * voxels[0]
    voxels.clear()
    logits = mirrored_round(findings, plain, [network], image, tiling, (8, 8, 8), CPU)
    changed = (logits != plain).any(0)
    assert changed[findings].all()
    assert torch.allclose(logits[:, changed], expected[:, changed], atol=1e-4)
    assert sum(voxels) <= whole * {0: 0, 2: 0.4, 60: 1}[count]


def test_the_starter_stays_on_the_device_and_waits_for_its_findings_and_its_result(brain):
    detector = Nnunet(catalogue.find("detector", "starter"), META)
    with Waits() as waits:
        assert detector.probability(brain.native, silent).shape == (50, 63, 57)  # at 1 mm
    assert waits.count == 2


@pytest.fixture
def leave_free():
    def limit(size_bytes):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(min(size_bytes / torch.cuda.mem_get_info()[1], 1.0))

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)


def lesions_of(result):
    return sitk.GetArrayFromImage(result.found.labels) > 0


@needs_gpu
@pytest.mark.usefixtures("sam_weights")
def test_a_gpu_draws_what_the_cpu_draws():
    scan, _ = generate_head()
    gpu, cpu = (
        Segmenter(options).segment(scan)
        for options in (SegmentOptions(), SegmentOptions(device="cpu", full_precision=True))
    )
    assert gpu.provenance.device != "cpu"
    assert len(gpu.found.lesions) == len(cpu.found.lesions)
    assert tumsam.dice(lesions_of(gpu), lesions_of(cpu)) > 0.99


@needs_gpu
def test_a_gpu_gives_the_probabilities_of_a_full_size_network(tmp_path, brain):
    entry = replace(
        catalogue.find("detector", save_nnunet(tmp_path, configurations={"3d_fullres": full_size()})), mirror_axes=()
    )
    gpu, cpu = (Nnunet(entry, hardware).probability(brain.native, silent) for hardware in (choose_hardware(), CPU))
    assert np.abs(gpu - cpu).mean() < 0.05 * cpu.std()


@needs_cuda
@pytest.mark.usefixtures("sam_weights")
def test_the_largest_models_fit_a_card_of_6_gb(tmp_path, leave_free):
    leave_free(5e9)
    scan, hardware = generate_head()[0], choose_hardware("cuda")
    segmenter = Segmenter(SegmentOptions(device="cuda", mode="whole-slice"))
    assert segmenter.segment(scan).warnings == []
    folder = save_nnunet(tmp_path, configurations={"3d_fullres": full_size()}, folds=tuple("01234"))
    Nnunet(catalogue.find("detector", folder), hardware).probability(
        prepare_brain(scan, hardware.device).native, silent
    )
    assert hardware.notes == []


@needs_cuda
def test_a_full_card_hands_over_to_the_cpu(leave_free):
    segmenter = Segmenter(SegmentOptions(device="cuda", refiner="none"))
    leave_free(5e7)
    result = segmenter.segment(generate_head()[0])
    assert "so the CPU was used" in result.warnings[-1]
    assert lesions_of(result).any()
