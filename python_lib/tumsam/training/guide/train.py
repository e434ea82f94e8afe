"""Train a refiner's guide, which turns boxes and clicks into first contours."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file
from tumsam.models import catalogue
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Shape
from tumsam.networks.device import Hardware
from tumsam.networks.guide import GUIDE_FILE, INPUTS, LUNG_INPUTS, GuideNetwork, load_guide
from tumsam.progress import Progress
from tumsam.prompting.cubes import CUBE
from tumsam.segmentation.chest import LUNG_CT, is_crop
from tumsam.training.data.cases import Split
from tumsam.training.generated.generator import mixed
from tumsam.training.guide.examples import GuideExample, corrected, prompted
from tumsam.training.guide.settings import Settings, settings_from
from tumsam.training.job import TrainingJob
from tumsam.training.loop import Lesson, Schedule, seeded, train
from tumsam.training.muon import muon_and_adamw
from tumsam.training.scores import contour_loss, overlap

_SCHEDULE, _BATCH, _RATE = Schedule(epochs=42, steps=100, cooling=0.7), 6, 2.5e-3
_PROMPTS_PER_SCENE = 12
_COARSE_CUBE, _COARSE_SHARE = (24, 24, 24), 0.4  # the first epochs take cubes that cost under half as much
_MOST_VALIDATION_EXAMPLES = 240


def train_guide(
    base: RefinerEntry, job: TrainingJob, split: Split, hardware: Hardware, work: Path, progress: Progress
) -> tuple[str, str]:
    """Write the guide's file, and give the card's recipe and result. A base's own guide is trained further."""
    crops_only = split.kind is LUNG_CT and all(is_crop(case.image.shape, case.spacing_mm) for case in split.training)
    if crops_only and job.generated_lesions:
        raise TumSamError("These crops have no chest to be set in. Add a whole chest CT with its mask for training.")
    seeded(job.seed, 0)
    inputs = LUNG_INPUTS if split.kind is LUNG_CT else INPUTS
    network = (load_guide(base, inputs)[0] if base.guide_sha256 else GuideNetwork(inputs)).to(hardware.device)
    training, validation = (
        settings_from(cases, split.kind, job.generated_lesions, hardware.device)
        for cases in (split.training, split.validation)
    )
    schedule = _SCHEDULE.of(job)
    standing = train(guide_lesson(network, training, _RATE, hardware), schedule, job.seed, work, progress)
    count = min(_MOST_VALIDATION_EXAMPLES, schedule.steps * _BATCH)
    examples = list(islice(examples_of(validation, CUBE, seeded(job.seed, 0)), count))
    earlier = base if base.guide_sha256 else catalogue.guide_owner(base, split.kind.name)
    before, after = (mean_dice(each, examples) for each in (load_guide(earlier)[0].to(hardware.device), network))
    with fresh_file(job.output / GUIDE_FILE, overwrite=True) as path:
        path.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}))
    lesions = "mostly generated lesions" if job.generated_lesions else "the reference contours"
    start = "its guide, trained further" if base.guide_sha256 else "a new guide"
    return (
        f"From {base.title}: {start}. Dice + cross-entropy, Muon and AdamW; "
        f"{schedule.as_followed(standing)} of {_BATCH} cubes, on {hardware.name}.",
        f"On {lesions}, mean 3-D Dice of one pass from a prompt was {after:.2f}; {earlier.name} had {before:.2f}.",
    )


def guide_lesson(network: GuideNetwork, settings: Settings, rate: float, hardware: Hardware) -> Lesson:
    def losses(rng: np.random.Generator, done: float) -> Iterator[torch.Tensor]:
        fresh, again = examples_of(settings, _COARSE_CUBE if done < _COARSE_SHARE else CUBE, rng), list[GuideExample]()
        while True:
            batch = again + list(islice(fresh, _BATCH - len(again)))
            layers = torch.from_numpy(np.stack([example.turned(rng) for example in batch])).to(hardware.device)
            targets = (2 * layers[:, -1] - 0.5).clamp(0, 1)  # resampling has blurred their edges
            with hardware.autocast(training=True):
                logits = network.train()(layers[:, :-1])
            yield torch.stack(list(map(contour_loss, logits.float(), targets))).mean()
            # One or two examples come again, with a click where the guide went wrong.
            retried = batch[: rng.integers(1, 3)]
            tries = map(corrected, retried, _found(network, retried).numpy(), [rng] * len(retried))
            again = [example for example in tries if example and rng.random() < 0.7]

    return Lesson("guide", network, muon_and_adamw(network, rate, hardware), losses)


def examples_of(settings: Settings, shape: Shape, rng: np.random.Generator) -> Iterator[GuideExample]:
    def of_one_scene() -> list[GuideExample]:
        setting = settings(rng)
        return [prompted(setting, shape, rng) for _ in range(_PROMPTS_PER_SCENE)]

    return mixed(of_one_scene, rng)


def mean_dice(network: GuideNetwork, examples: Sequence[GuideExample]) -> float:
    return float(np.mean([overlap(_found(network, [each])[0], torch.tensor(each.target > 0.5)) for each in examples]))


@torch.no_grad()
def _found(network: GuideNetwork, examples: Sequence[GuideExample]) -> torch.Tensor:
    cubes = np.stack([each.inputs() for each in examples])
    return (network.eval()(torch.from_numpy(cubes).to(network.last.weight.device)) > 0).cpu()
