"""Muon (Jordan et al., 2024): momentum, with each layer's update made nearly orthogonal.

PyTorch's own takes only 2-D weights, and always computes in bfloat16, which most CPUs emulate very slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch

from tumsam.networks.device import Hardware

_FEWEST_CHANNELS = 8  # a layer with fewer inputs or outputs is the network's first or last
_MOMENTUM = 0.93


def muon_and_adamw(network: torch.nn.Module, rate: float, hardware: Hardware) -> list[torch.optim.Optimizer]:
    """Give Muon for a network's inner layers, and AdamW for all its other weights."""
    inner, others = list[torch.Tensor](), list[torch.Tensor]()
    for weight in network.parameters():
        (inner if weight.ndim > 1 and min(weight.shape[:2]) >= _FEWEST_CHANNELS else others).append(weight)
    return [Muon(inner, rate, 0.05, hardware), torch.optim.AdamW(others, 2 * rate, (0.9, 0.99), weight_decay=0)]


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[torch.Tensor], rate: float, decay: float, hardware: Hardware) -> None:
        super().__init__([{"params": list(weights)}], {"lr": rate, "decay": decay})
        self._hardware = hardware

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
            update = update / (update.norm() + 1e-12)
            with self._hardware.autocast(training=True):
                for _ in range(5):
                    gram = update @ update.T
                    update = update.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445)
            size = 0.2 * max(update.shape) ** 0.5  # that of AdamW's updates, so that both take like rates
            weight.mul_(1 - group["lr"] * group["decay"]).sub_(update.view(weight.shape), alpha=group["lr"] * size)
