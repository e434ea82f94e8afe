"""The loop that trains every network. It saves itself after each epoch, and resumes as if it had never stopped."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tumsam.errors import TumSamError, setting
from tumsam.files.output import fresh_file
from tumsam.networks.kernels.memory import reusing_memory
from tumsam.networks.weights import read_weights
from tumsam.progress import Progress
from tumsam.training.job import TrainingJob
from tumsam.wording import counted

_MOST_WARMING_STEPS = 60


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps: int  # in an epoch
    cooling: float  # the last share of the steps, over which the rate falls to 0; with none, it is always the same
    longest_gradient: float = math.inf
    patience: float = math.inf  # epochs without a better validation loss before stopping

    def of(self, job: TrainingJob) -> "Schedule":
        return replace(self, epochs=job.epochs or self.epochs, steps=job.steps_per_epoch or self.steps)

    def rate_share(self, step: int) -> float:
        total = self.epochs * self.steps
        warming = (step + 1) / min(0.03 * total, _MOST_WARMING_STEPS)
        return min(1, warming, (1 - step / total) / self.cooling) if self.cooling else 1

    def as_followed(self, standing: "Standing") -> str:
        """Say how long the training was. A resumed one may have been asked for fewer epochs than it had done."""
        return f"{counted(standing.epoch, 'epoch')} of {counted(self.steps, 'step')}"


@dataclass(frozen=True)
class Lesson:
    """What one network learns, and how."""

    name: str
    network: torch.nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    # Yields the loss of one new batch after another. It is called for each epoch, with the share of them that is done.
    losses: Callable[[np.random.Generator, float], Iterator[torch.Tensor]]
    # Gives the loss and the Dice of the validation patients. With it, the best epoch is kept, and not the last.
    validate: Callable[[np.random.Generator], tuple[float, float]] | None = None


@dataclass(frozen=True)
class Standing:
    epoch: int = 0
    best_epoch: int = 0
    best_loss: float = math.inf
    best_dice: float = 0.0


def train(lesson: Lesson, schedule: Schedule, seed: int, work: Path, progress: Progress) -> Standing:
    """Train a network in place, going on from the checkpoint in `work` if there is one."""
    network, latest, standing = lesson.network, work / "latest.pth", Standing()
    groups = [group for optimizer in lesson.optimizers for group in optimizer.param_groups]
    rates, best = [group["lr"] for group in groups], None
    if latest.exists():
        saved = read_weights(latest)
        network.load_state_dict(saved["weights"], strict=False)
        for optimizer, state in zip(lesson.optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        standing, best = Standing(**saved["standing"]), saved["best"]
    while standing.epoch < min(schedule.epochs, standing.best_epoch + schedule.patience):
        network.train()
        with reusing_memory(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
            loss = _epoch(lesson, schedule, standing.epoch, rates, seeded(seed, standing.epoch + 1), progress)
        network.eval()
        standing, summary = replace(standing, epoch=standing.epoch + 1), f"training loss {loss:.3f}"
        if lesson.validate:
            with torch.no_grad():
                loss, dice = lesson.validate(seeded(seed, 0))
            summary = f"validation loss {loss:.3f}, Dice {dice:.3f}"
            if loss < standing.best_loss:
                standing = Standing(standing.epoch, standing.epoch, loss, dice)
                best = {name: weight.clone() for name, weight in learnt_weights(network).items()}
        if not math.isfinite(loss):
            raise TumSamError(
                f"The training diverged. Start it again in a new folder, with another value for {setting('seed')}."
            )
        states = [optimizer.state_dict() for optimizer in lesson.optimizers]
        content = {"weights": learnt_weights(network), "best": best, "optimizers": states, "standing": asdict(standing)}
        save_checkpoint(content, latest)
        progress(f"Epoch {standing.epoch}: {summary}")
    network.eval().load_state_dict(best or {}, strict=False)
    return standing


def _epoch(
    lesson: Lesson, schedule: Schedule, done: int, rates: list[float], rng: np.random.Generator, progress: Progress
) -> float:
    """Take an epoch's steps, and give their mean loss. It is not a number if no step could be taken."""
    groups, taken = [group for optimizer in lesson.optimizers for group in optimizer.param_groups], []
    losses = islice(lesson.losses(rng, done / schedule.epochs), schedule.steps)
    for step, loss in enumerate(losses, done * schedule.steps):
        progress(f"Training the {lesson.name}, step", step, schedule.epochs * schedule.steps)
        lesson.network.zero_grad()
        loss.backward()
        # One gradient that is not a number would spoil every weight for good.
        if torch.nn.utils.clip_grad_norm_(lesson.network.parameters(), schedule.longest_gradient).isfinite():
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate * schedule.rate_share(step)
            for optimizer in lesson.optimizers:
                optimizer.step()
            taken.append(loss.item())
    return sum(taken) / len(taken) if taken else math.nan


def seeded(seed: int, epoch: int) -> np.random.Generator:
    """Give an epoch its own random numbers, here and in PyTorch. Epoch 0 is for first weights and validation."""
    rng = np.random.default_rng([seed, epoch])
    torch.manual_seed(rng.integers(2**62))
    return rng


def learnt_weights(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Give a network's state without its frozen weights."""
    frozen = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    return {name: value for name, value in network.state_dict().items() if name not in frozen}


def save_checkpoint(content: dict[str, Any], path: Path) -> None:
    with fresh_file(path, overwrite=True) as new, new.open("wb") as file:
        torch.save(content, file)
