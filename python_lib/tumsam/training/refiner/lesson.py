"""How SAM learns to contour lesions from boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import torch
from segment_anything.modeling import Sam
from torch.nn import functional

from tumsam.networks.device import Hardware
from tumsam.networks.sam.forward import decode, encode
from tumsam.training.loop import Lesson, Schedule
from tumsam.training.refiner.examples import Example, Examples
from tumsam.training.scores import contour_loss, overlap


@dataclass(frozen=True)
class Recipe:
    schedule: Schedule  # without steps, an epoch is one pass over the slices with lesions
    batch: int
    encoder_rate: float
    decoder_rate: float
    validation_batches: int


RECIPES = {
    "paper": Recipe(Schedule(150, 0, cooling=0, patience=10), 1, 1e-4, 1e-4, validation_batches=400),
    "light": Recipe(Schedule(8, 80, cooling=1, longest_gradient=1, patience=6), 8, 6e-4, 1.5e-4, validation_batches=24),
}


def refiner_lesson(sam: Sam, recipe: Recipe, training: Examples, validation: Examples, hardware: Hardware) -> Lesson:
    def scores(examples: Examples, rng: np.random.Generator) -> Iterator[torch.Tensor]:
        stream = examples.stream(rng)
        while True:
            yield _scores(sam, list(islice(stream, recipe.batch)), hardware)

    def validate(rng: np.random.Generator) -> tuple[float, float]:
        batches = islice(scores(validation, rng), min(recipe.validation_batches, recipe.schedule.steps))
        loss, dice = torch.cat(list(batches)).mean(0).tolist()
        return loss, dice

    def losses(rng: np.random.Generator, done: float) -> Iterator[torch.Tensor]:
        return (batch[:, 0].mean() for batch in scores(training, rng))

    rates = {sam.image_encoder: recipe.encoder_rate, sam.mask_decoder: recipe.decoder_rate}
    groups = [{"params": list(part.parameters()), "lr": rate} for part, rate in rates.items()]
    return Lesson("refiner", sam, [torch.optim.AdamW(groups, weight_decay=0.01)], losses, validate)


def _scores(sam: Sam, batch: Sequence[Example], hardware: Hardware) -> torch.Tensor:
    """Give each box's loss and Dice. Pictures of one size are encoded together, and each once for all its boxes."""
    rows = []
    for _, alike in groupby(sorted(batch, key=Example.input_px), Example.input_px):
        examples = list(alike)
        with hardware.autocast(training=True):
            embeddings = encode(sam, torch.stack([example.image for example in examples]))
        owners = [place for place, example in enumerate(examples) for _ in example.targets]
        planes = decode(sam, embeddings[owners], torch.cat([example.boxes_px for example in examples]))
        for plane, target in zip(planes, (each for example in examples for each in example.targets), strict=True):
            logits = functional.interpolate(plane[None, None], target.shape, mode="bilinear")[0, 0]
            rows.append(torch.stack([contour_loss(logits, target), overlap(logits > 0, target > 0.5)]))
    return torch.stack(rows)
