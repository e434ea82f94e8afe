"""Each quicker layer against the plain one that it stands in for."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager
from PIL import Image

from support.tiny_models import configuration
from tumsam.networks.arrays import resize
from tumsam.networks.device import Hardware, choose_hardware
from tumsam.networks.kernels.unet_layers import DecoderInSlabs, streamline
from tumsam.networks.kernels.winograd import WinogradConv3d
from tumsam.networks.nnunet.resampling import resample

CPU = choose_hardware("cpu", full_precision=True)
shapes = st.tuples(*[st.integers(2, 24)] * 3)


@given(st.integers(1, 2), st.integers(8, 27), st.integers(1, 60), st.integers(1, 60), st.booleans())
@torch.inference_mode()
def test_winograd_equals_the_plain_convolution(count, depth, height, width, bias):
    torch.manual_seed(0)
    plain, volumes = torch.nn.Conv3d(16, 4, 3, padding=1, bias=bias), torch.randn(count, 16, depth, height, width)
    assert torch.allclose(WinogradConv3d(plain)(volumes), plain(volumes), atol=5e-5)


def unet(norm, dimensions=3, residual=False):
    torch.manual_seed(0)
    name, options, imported = configuration(dimensions)["architecture"].values()
    options |= {"features_per_stage": [16, 24], "norm_op": f"torch.nn.{norm}{dimensions}d", "n_conv_per_stage": [2, 2]}
    options["kernel_sizes"] = [[1, 3, 3][-dimensions:], [3] * dimensions]
    if residual:
        name = name.replace("PlainConv", "ResidualEncoder")
        options["n_blocks_per_stage"] = options.pop("n_conv_per_stage")
    network = get_network_from_plans(name, options, imported, 1, 2, False, False).eval().requires_grad_(False)
    for key, tensor in network.state_dict().items():
        if ".norm." in key and tensor.ndim:  # these start as ones and zeros, which would hide a fault
            tensor.uniform_(0.5, 1.5)
    return network


@pytest.mark.parametrize("norm", ["InstanceNorm", "BatchNorm"])
@pytest.mark.parametrize(("dimensions", "residual"), [(3, False), (3, True), (2, False)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
@torch.inference_mode()
def test_a_streamlined_network_gives_the_same_logits(norm, dimensions, residual, dtype, error):
    network, hardware = unet(norm, dimensions, residual), Hardware(CPU.device, dtype)
    inputs = torch.randn(2, 1, *(20, 6, 8)[-dimensions:])
    expected = network(inputs)
    streamline(network, hardware)
    with hardware.autocast():
        logits = network(inputs)
    assert (logits.dtype, logits.stride(1)) == (dtype, 1)  # no layer fell back to 32 bits, or to channels first
    assert (logits - expected).abs().max() < error * expected.abs().max()


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("convolutions", [1, 2, 3])
@pytest.mark.parametrize("slices", [8, 32, 76])
@torch.inference_mode()
def test_a_decoder_in_slabs_gives_the_same_logits(step, convolutions, slices):
    torch.manual_seed(0)
    layers = {"conv_op": torch.nn.Conv3d, "kernel_sizes": 3, "conv_bias": True, "nonlin": torch.nn.LeakyReLU}
    sizes = {"strides": [1, (step, 2, 2), 2], "n_conv_per_stage": 1, "n_conv_per_stage_decoder": convolutions}
    network = PlainConvUNet(1, 3, 4, num_classes=2, nonlin_kwargs={}, **layers, **sizes)
    expected = network(inputs := torch.randn(2, 1, slices, 8, 4))
    network.decoder = DecoderInSlabs(network.decoder)
    assert torch.allclose(network(inputs), expected, atol=1e-6)


def test_the_norm_of_a_large_volume_that_is_mostly_background_keeps_its_digits():
    torch.manual_seed(0)
    volume = torch.full((1, 2, 128, 128, 128), 3.1)
    volume[..., :8] += torch.randn(1, 2, 128, 128, 8)
    network = torch.nn.Sequential(torch.nn.InstanceNorm3d(2))
    expected = deepcopy(network)(volume.double())
    streamline(network, CPU)
    assert (network(volume) - expected).abs().max() < 1e-3


@given(shapes, shapes, st.sampled_from([(1, 1, 1), (5, 1, 1), (1, 1, 4)]), st.sampled_from(["data", "probabilities"]))
def test_resampling_equals_nnunets_own(old, new, spacing_mm, kind):
    plans, values = ConfigurationManager(configuration()), np.random.default_rng(0).random((2, *old), np.float32)
    expected = getattr(plans, f"resampling_fn_{kind}")(values, new, spacing_mm, (1, 1, 1))
    assert np.allclose(resample(plans, kind, torch.from_numpy(values), new, spacing_mm, (1, 1, 1)), expected, atol=1e-5)


@given(shapes, shapes, st.sampled_from(["bilinear", "bicubic"]))
def test_resizing_equals_pillows(old, new, kernel):
    def planes(volume, rows, columns):
        return np.stack(
            [Image.fromarray(plane).resize((columns, rows), Image.Resampling[kernel.upper()]) for plane in volume]
        )

    volume = np.random.default_rng(0).random(old, np.float32)
    expected = planes(planes(volume, *new[1:]).swapaxes(0, 1), new[0], new[2]).swapaxes(0, 1)
    assert np.allclose(resize(volume, new, kernel), expected, atol=1e-5)
