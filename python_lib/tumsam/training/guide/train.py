"""Train a refiner's guide, which turns boxes and clicks into first contours."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch.nn import functional

from tumsam.files.output import fresh_file
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Shape
from tumsam.networks.device import Hardware
from tumsam.networks.guide import GUIDE_FILE, GuideNetwork, load_guide
from tumsam.networks.weights import read_weights
from tumsam.progress import Progress
from tumsam.prompting.cubes import CUBE, channels
from tumsam.training.data.cases import Split, TrainingCase
from tumsam.training.generated.lesions import LesionGenerator, generator_for
from tumsam.training.generated.scenes import random_scene
from tumsam.training.guide.examples import GuideExample, corrected, prompted
from tumsam.training.job import TrainingJob
from tumsam.training.muon import Muon
from tumsam.training.workspace import diverged, save_checkpoint, seed_epoch
from tumsam.wording import counted

_EPOCHS, _STEPS, _BATCH = 42, 100, 6
_NEW_RATE, _CONTINUED_RATE = 3e-3, 2e-3
_PROMPTS_PER_SCENE = 8
_COARSE_CUBE, _COARSE_SHARE = (24, 24, 24), 0.75  # most epochs take cubes that cost under half as much
_MOST_VALIDATION_EXAMPLES = 240


def train_guide(
    base: RefinerEntry, job: TrainingJob, split: Split, hardware: Hardware, work: Path, progress: Progress
) -> tuple[str, str]:
    """Write the guide's file, and give the card's recipe and result. A base's own guide is trained further."""
    seed_epoch(job.seed, 0)
    network, rate = (load_guide(base)[0], _CONTINUED_RATE) if base.guide_sha256 else (GuideNetwork(), _NEW_RATE)
    epochs, steps = job.epochs or _EPOCHS, job.steps_per_epoch or _STEPS
    spacing_mm = split.kind.spacing_mm
    training = GuideTraining(network.to(hardware.device), epochs, steps, rate, job.seed, spacing_mm, progress)
    training.run(split.training, generator_for(job, split.training), work / "latest.pth")
    generator = generator_for(job, split.validation)
    before, after = (
        replace(training, network=each).mean_dice(split.validation, generator)
        for each in (load_guide(base)[0].to(hardware.device), network)
    )
    with fresh_file(job.output / GUIDE_FILE, overwrite=True) as path:
        path.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}))
    lesions = "mostly generated lesions" if generator else "the reference contours"
    result = (
        f"On {lesions}, mean 3-D Dice of one pass from boxes and clicks was {after:.2f}; {base.name} had {before:.2f}."
    )
    progress(result)
    start = "its guide, trained further" if base.guide_sha256 else "a new guide"
    return (
        f"The SAM weights of {base.title}, and {start}. Dice + cross-entropy, Muon and AdamW; "
        f"{counted(epochs, 'epoch')} of {counted(steps, 'step')} of {_BATCH} cubes, on {hardware.name}."
    ), result


@dataclass(frozen=True)
class GuideTraining:
    network: GuideNetwork
    epochs: int
    steps: int
    rate: float
    seed: int
    spacing_mm: Sequence[float]
    progress: Progress

    def run(self, cases: Sequence[TrainingCase], generator: LesionGenerator | None, checkpoint: Path) -> None:
        network, total, done = self.network.train(), self.epochs * self.steps, 0
        kernels = [weight for weight in network.parameters() if weight.ndim == 5 and len(weight) > 1]
        others = [weight for weight in network.parameters() if all(weight is not kernel for kernel in kernels)]
        optimizers = Muon(kernels, decay=0.1), torch.optim.AdamW(others, weight_decay=0)
        parts: dict[str, Any] = {"weights": network, "muon": optimizers[0], "adam": optimizers[1]}
        if checkpoint.exists():
            saved = read_weights(checkpoint)
            done = saved["epoch"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        for epoch in range(done, self.epochs):
            rng, losses = np.random.default_rng([self.seed, epoch + 1]), []
            fresh = self._examples(cases, generator, _COARSE_CUBE if epoch < _COARSE_SHARE * self.epochs else CUBE, rng)
            again: list[GuideExample] = []
            for step in range(epoch * self.steps, (epoch + 1) * self.steps):
                self.progress("Training the guide, step", step, total)
                batch = again + [next(fresh) for _ in range(_BATCH - len(again))]
                layers = torch.from_numpy(np.stack([example.turned(rng) for example in batch])).to(self._device)
                loss = _loss(network(layers[:, :-1]), layers[:, -1])
                network.zero_grad()
                loss.backward()
                losses.append(loss.item())
                for optimizer, speed in zip(optimizers, (1, 2), strict=True):
                    share = min((step + 1) / (0.01 * total), 1, (1 - step / total) / 0.7)
                    optimizer.param_groups[0]["lr"] = speed * self.rate * share
                    optimizer.step()
                retried = batch[: 1 + step % 2]
                tries = map(corrected, retried, self._found(retried), [rng] * len(retried))
                again = [example for example in tries if example and rng.random() < 0.7]
                network.train()
            if not math.isfinite(sum(losses)):
                raise diverged()
            states = {name: part.state_dict() for name, part in parts.items()}
            save_checkpoint(states | {"epoch": epoch + 1}, checkpoint)
            self.progress(f"Epoch {epoch + 1}: training loss {np.mean(losses):.3f}")

    def mean_dice(self, cases: Sequence[TrainingCase], generator: LesionGenerator | None) -> float:
        """Of single looks, prompted as in training."""
        fresh, scores = self._examples(cases, generator, CUBE, np.random.default_rng([self.seed, 0])), []
        for _ in range(min(_MOST_VALIDATION_EXAMPLES, self.steps * _BATCH)):
            example = next(fresh)
            found, target = self._found([example])[0], example.target > 0.5
            scores.append((2 * (found & target).sum() + 1e-6) / (found.sum() + target.sum() + 1e-6))
        return float(np.mean(scores))

    @property
    def _device(self) -> torch.device:
        return self.network.last.weight.device

    @torch.no_grad()
    def _found(self, examples: Sequence[GuideExample]) -> np.ndarray:
        cubes = np.stack([channels(each.intensities, each.cube, each.marks) for each in examples])
        return (self.network.eval()(torch.from_numpy(cubes).to(self._device)) > 0).cpu().numpy()

    def _examples(
        self, cases: Sequence[TrainingCase], generator: LesionGenerator | None, shape: Shape, rng: np.random.Generator
    ) -> Iterator[GuideExample]:
        """A scene is costly, so it serves several prompts, which are shuffled among those of other scenes."""
        waiting: list[GuideExample] = []
        while True:
            for _ in range(2 if len(waiting) < min(80, self.steps) else 0):
                scene = random_scene(cases, generator, rng)
                waiting += [prompted(scene, self.spacing_mm, shape, rng) for _ in range(_PROMPTS_PER_SCENE)]
            yield waiting.pop(rng.integers(len(waiting)))


def _loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    targets = (2 * targets - 0.5).clamp(0, 1)  # resampling has blurred their edges
    probability, space = logits.sigmoid(), (1, 2, 3)
    dice = (2 * (probability * targets).sum(space) + 5) / ((probability**2 + targets**2).sum(space) + 5)
    return 1 - dice.mean() + 2 * functional.binary_cross_entropy_with_logits(logits, targets)
