"""Fine-tune SAM to contour lesions from boxes, or give it a guide."""

import shutil
from dataclasses import replace
from pathlib import Path

from safetensors.torch import save
from segment_anything.modeling import Sam

from tumsam.errors import TumSamError, setting
from tumsam.files.output import fresh_file
from tumsam.models import catalogue
from tumsam.models.download import weights_file
from tumsam.models.entry import DetectorEntry, RefinerEntry, sha256
from tumsam.networks.device import Hardware, choose_hardware
from tumsam.networks.guide import GUIDE_FILE
from tumsam.networks.registry import GUIDE, check_redraws, network_of
from tumsam.networks.sam.load import Weights, load_sam
from tumsam.networks.store import ModelStore
from tumsam.networks.weights import read_weights
from tumsam.progress import Progress, silent
from tumsam.training.card import publish
from tumsam.training.data.cases import Split, kind_of_scans, prepare_cases
from tumsam.training.generated.generator import Generator
from tumsam.training.guide.train import train_guide
from tumsam.training.job import TrainingJob
from tumsam.training.loop import learnt_weights, seeded, train
from tumsam.training.refiner.adapters import unfreeze
from tumsam.training.refiner.examples import Examples, lesion_slices
from tumsam.training.refiner.lesson import RECIPES, refiner_lesson
from tumsam.training.workspace import workspace
from tumsam.wording import counted

_WEIGHTS = "weights.safetensors"
_HOW_PROMPTED = ("mode", "margin_px", "extra_slices", "crop_px", "normalisation", "neighbours", "weight")


def train_refiner(job: TrainingJob, progress: Progress = silent) -> RefinerEntry:
    """Fine-tune SAM, or train its guide, and write a model's folder."""
    if job.detector and job.preset != "light":
        raise TumSamError(f"Only the light preset learns from a detector's findings. Leave out {setting('detector')}.")
    hardware, base = choose_hardware(job.device), catalogue.find("refiner", job.base)
    if job.preset == "guide" and _needs_no_sam(job, base):
        return _train_lone_guide(job, base, hardware, progress)
    check_redraws(base)
    if finder := catalogue.find("detector", job.detector) if job.detector else None:
        catalogue.check_installed(finder)
    # An adapter is copied, not referred to, so that the new model outlives any change to it.
    continued = base.base is not None and job.preset != "paper"
    adapter = read_weights(_verified(base, progress)) if continued else {}
    foundation = catalogue.find("refiner", base.base["source"]) if base.base and continued else base
    blocks = _blocks(job, base)
    sam, checksums = load_sam(replace(foundation, encoder_blocks=blocks), progress)
    if blocks > (depth := len(sam.image_encoder.blocks)):
        raise TumSamError(f"The encoder has {counted(depth, 'block')}. Give no more for {setting('encoder_blocks')}.")
    is_name = job.base.casefold() in (each.name.casefold() for each in catalogue.entries("refiner"))
    source = base.name if is_name else str(Path(job.base).expanduser().resolve())
    origin = base.base if continued else {"source": source, "sha256": next(iter(checksums.values()))}
    entry = replace(_entry(job, base, origin), encoder_blocks=blocks)
    with workspace(job, "refiner", base, finder) as work:
        split = prepare_cases(job, work / "cases", hardware.device, progress, base)
        if job.preset == "guide":
            weights, (method, result) = adapter, train_guide(base, job, split, hardware, work, progress)
            entry = replace(entry, guide_sha256=sha256(job.output / GUIDE_FILE))
        else:
            seeded(job.seed, 0)
            unfreeze(sam, job.preset == "light", shortened=blocks > 0)
            sam.load_state_dict(adapter, strict=False)
            weights, method, result = _fit(sam.to(hardware.device), entry, finder, job, split, hardware, work, progress)
            if catalogue.guide_owner(base, split.kind.name) is base:
                shutil.copyfile(base.folder / GUIDE_FILE, job.output / GUIDE_FILE)
                entry = replace(entry, guide_sha256=base.guide_sha256)
        with fresh_file(job.output / _WEIGHTS, overwrite=True) as path:
            path.write_bytes(save({name: tensor.contiguous() for name, tensor in weights.items()}))
        return publish(entry, (_WEIGHTS,), job, split, base, method, result)


def _needs_no_sam(job: TrainingJob, base: RefinerEntry) -> bool:
    """Tell whether the base has only a guide, or SAM weights for another kind of scan."""
    return network_of(base) is GUIDE or base.scan_kind not in ("any", kind_of_scans(job).name)


def _train_lone_guide(job: TrainingJob, base: RefinerEntry, hardware: Hardware, progress: Progress) -> RefinerEntry:
    _blocks(job, base)
    with workspace(job, "refiner", base) as work:
        split = prepare_cases(job, work / "cases", hardware.device, progress, base)
        card = train_guide(base, job, split, hardware, work, progress)
        entry = RefinerEntry(name=job.name, folder=job.output, network="guide", weight=0)
        entry = replace(entry, guide_sha256=sha256(job.output / GUIDE_FILE))
        return publish(entry, (GUIDE_FILE,), job, split, base, *card)


def _verified(entry: RefinerEntry, progress: Progress) -> Path:
    """Give an adapter's file, having checked that it fits its own base."""
    load_sam(entry, progress)
    return weights_file(entry, progress)


def _blocks(job: TrainingJob, base: RefinerEntry) -> int:
    if job.encoder_blocks and job.preset == "guide":
        raise TumSamError(f"The guide preset leaves the encoder as it is. Leave out {setting('encoder_blocks')}.")
    return job.encoder_blocks or (0 if job.preset == "paper" else base.encoder_blocks)


def _entry(job: TrainingJob, base: RefinerEntry, origin: dict[str, str] | None) -> RefinerEntry:
    entry = RefinerEntry(name=job.name, folder=job.output)
    if job.preset == "paper":
        return replace(entry, mode="whole-slice", margin_px=15, normalisation=base.normalisation)
    if job.preset == "guide":
        return replace(entry, base=origin, **{name: getattr(base, name) for name in _HOW_PROMPTED})
    return replace(
        entry, base=origin, extra_slices=1, crop_px=(96, 128, 160), normalisation="z-score", neighbours=True, weight=0.5
    )


def _fit(
    sam: Sam,
    entry: RefinerEntry,
    finder: DetectorEntry | None,
    job: TrainingJob,
    split: Split,
    hardware: Hardware,
    work: Path,
    progress: Progress,
) -> tuple[Weights, str, str]:
    """Train, and give the weights to save, and the card's recipe and result."""
    recipe, light, detector = RECIPES[job.preset], job.preset == "light", None
    schedule = replace(recipe.schedule, steps=recipe.schedule.steps or len(lesion_slices(split.training))).of(job)
    if finder:
        if finder.scan_kind != split.kind.name or finder.frame_voxels:
            raise TumSamError(f"{finder.name} is no nnU-Net for such scans. Choose one with {setting('detector')}.")
        detector = finder, ModelStore(hardware).load(finder)
    training, validation = (
        Examples(Generator(cases, split.kind, job.generated_lesions, hardware.device), entry, detector)
        for cases in (split.training, split.validation)
    )
    lesson = refiner_lesson(sam, replace(recipe, schedule=schedule), training, validation, hardware)
    standing = train(lesson, schedule, job.seed, work, progress)
    what = "rank-8 adapters and the decoder, on lesion crops" if light else "encoder and decoder, on whole slices"
    if entry.encoder_blocks:
        what += f", with the encoder's neck and only its first {counted(entry.encoder_blocks, 'block')}"
    lesions = "mostly generated lesions" if job.generated_lesions else "the reference contours"
    boxes = "the detector's boxes" if job.detector else "boxes round them"
    return (
        {name: each.half() for name, each in learnt_weights(sam.cpu()).items()} if light else sam.cpu().state_dict(),
        f"It trained {what}. Dice + cross-entropy, AdamW; epoch {standing.best_epoch} of {standing.epoch} was kept, "
        f"each of {counted(schedule.steps, 'step')} of {counted(recipe.batch, 'image')}, on {hardware.name}.",
        f"On {lesions}, mean 2-D Dice from {boxes} was {standing.best_dice:.2f}.",
    )
