"""Exchange a trained U-Net's layers for quicker ones that compute the same. The result is for inference only."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from tumsam.networks.device import Hardware
from tumsam.networks.kernels.winograd import WinogradConv3d

_NUMBERS_IN_CACHE = 2**18
_SLAB = 16  # slices, at the resolution of the last stage but one


def streamline(network: nn.Module, hardware: Hardware) -> None:
    """In place, and onto the device. Each norm must follow a layer whose output nothing else uses."""
    groups = [module for module in network.modules() if isinstance(module, nn.Sequential | nn.ModuleList)]
    for group in groups:
        if isinstance(group, nn.Sequential):
            _fold_batch_norm(group)
    if hardware.device.type != "mps":
        for layer in network.modules():
            # A result takes its layout from the kernel, so all that follows has its channels last.
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Conv3d | nn.ConvTranspose3d):
                layout = torch.channels_last if layer.weight.ndim == 4 else torch.channels_last_3d
                layer.to(hardware.dtype)
                layer.weight.data = layer.weight.to(memory_format=layout, copy=True)
    if hardware.device.type == "cpu":
        for group in groups:
            for place, layer in enumerate(list(group)):
                group[place] = _for_cpu(layer)
    network.to(hardware.device)


class DecoderInSlabs(nn.Module):
    """nnU-Net's decoder, whose last stage runs on a few slices at a time. That saves much memory.

    It suits only a 3-D network whose answer at one place does not depend on the whole tile.
    """

    def __init__(self, plain: Any) -> None:
        super().__init__()
        self._plain, self._step = plain, plain.transpconvs[-1].stride[0]
        self._halo = math.ceil(sum(block.conv.padding[0] for block in plain.stages[-1].convs) / self._step)

    def forward(self, skips: list[torch.Tensor]) -> torch.Tensor:
        plain, step, coarse, slabs = self._plain, self._step, skips[-1], []
        for enlarge, stage, skip in zip(plain.transpconvs, plain.stages, skips[-2:0:-1], strict=False):
            coarse = stage(torch.cat([enlarge(coarse), skip], 1))
        for start in range(0, coarse.shape[2], _SLAB):
            low, high = max(start - self._halo, 0), start + _SLAB + self._halo
            joined = [plain.transpconvs[-1](coarse[:, :, low:high]), skips[0][:, :, low * step : high * step]]
            logits = plain.seg_layers[-1](plain.stages[-1](torch.cat(joined, 1)))
            slabs.append(logits[:, :, (start - low) * step :][:, :, : _SLAB * step])
        return torch.cat(slabs, 2)


def _fold_batch_norm(steps: nn.Sequential) -> None:
    for place in range(1, len(steps)):
        convolution, norm = steps[place - 1], steps[place]
        if not isinstance(convolution, nn.Conv2d | nn.Conv3d):
            continue
        if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d) and norm.track_running_stats:
            steps[place - 1], steps[place] = fuse_conv_bn_eval(convolution, norm), nn.Identity()


def _for_cpu(layer: nn.Module) -> nn.Module:
    if isinstance(layer, nn.InstanceNorm2d | nn.InstanceNorm3d):
        return layer if layer.track_running_stats else _InstanceNorm(layer)
    if not isinstance(layer, nn.Conv3d) or (layer.groups, layer.dilation, layer.padding_mode) != (1, (1,) * 3, "zeros"):
        return layer
    if (layer.kernel_size[0], layer.stride[0], layer.padding[0]) == (1, 1, 0):
        return _SliceConv(layer)
    if layer.weight.dtype != torch.float32:
        return layer
    if WinogradConv3d.suits(layer):
        return WinogradConv3d(layer)
    return _DirectConv(layer) if torch.backends.mkldnn.is_available() else layer


class _SliceConv(nn.Module):
    """A kernel that is one slice deep, as a 2-D convolution of a batch of slices."""

    def __init__(self, plain: nn.Conv3d) -> None:
        super().__init__()
        self._plain = plain

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        plain, slices = self._plain, volumes.transpose(1, 2).flatten(0, 1)
        answer = functional.conv2d(slices, plain.weight[:, :, 0], plain.bias, plain.stride[1:], plain.padding[1:])
        return answer.unflatten(0, (len(volumes), -1)).transpose(1, 2)


class _DirectConv(nn.Module):
    """Always by oneDNN. For one volume with few channels, PyTorch chooses a routine that is ten times slower."""

    def __init__(self, plain: nn.Conv3d) -> None:
        super().__init__()
        self._plain = plain

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        plain, padding = self._plain, [int(side) for side in self._plain.padding]
        return torch.mkldnn_convolution(volumes, plain.weight, plain.bias, padding, plain.stride, (1, 1, 1), 1)


class _InstanceNorm(nn.Module):
    """In place, with channels last. PyTorch's own reorders the volume twice, and its group norm loses digits."""

    def __init__(self, plain: nn.InstanceNorm2d | nn.InstanceNorm3d) -> None:
        super().__init__()
        self._plain = plain

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        plain, volumes = self._plain, volumes.movedim(1, -1).contiguous()
        width, channels = volumes.shape[-2:]
        for volume in volumes:
            parts = volume.view(-1, width * channels).split(max(1, _NUMBERS_IN_CACHE // (width * channels)))
            sums = torch.stack(
                [torch.stack([part.sum(0), part.square().sum(0)]) for part in map(torch.Tensor.float, parts)]
            )
            mean, square = sums.double().sum(0).view(2, width, channels).sum(1) * channels / volume.numel()
            scale = ((square - mean**2).clamp(min=0) + plain.eps).rsqrt() * (plain.weight if plain.affine else 1)
            shift = (plain.bias if plain.affine else 0) - mean * scale
            scale, shift = scale.float().repeat(width), shift.float().repeat(width)
            for part in parts:
                torch.addcmul(shift, part, scale, out=part)
        return volumes.movedim(-1, 1)
