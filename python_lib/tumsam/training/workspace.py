"""The folder of a model in training: resumed only by the same job, and emptied of scans when the model is done."""

import json
import random
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tumsam.errors import TumSamError
from tumsam.models.entry import ENTRY_FILE
from tumsam.output import fresh_file, write_json
from tumsam.training.job import TrainingJob

_FORMAT_VERSION = 1
_FREE_TO_CHANGE = ("output", "device", "name", "data_description", "validation_note", "terms")


@contextmanager
def workspace(job: TrainingJob, kind: str) -> Iterator[Path]:
    work = job.output.resolve() / "work"
    record, settings = work / "job.json", _settings(job, kind)
    if (job.output / ENTRY_FILE).exists():
        raise TumSamError(f"{job.output} already holds a trained model. Choose another folder.")
    if record.exists():
        earlier = json.loads(record.read_bytes())
        if changed := [key for key, value in settings.items() if earlier.get(key) != value]:
            raise TumSamError(
                f"{job.output} holds an unfinished training that differs in: {', '.join(changed)}. "
                "Repeat its command to resume it, or choose another folder."
            )
    elif job.output.exists() and any(job.output.iterdir()):
        raise TumSamError(f"{job.output} holds other files. Choose a new or empty folder.")
    else:
        with fresh_file(record) as path:
            write_json(path, settings)
    try:
        yield work
    except TumSamError:
        # Bad input before any training: leave nothing that would refuse the corrected command.
        if not any(work.rglob("*.pth")):
            shutil.rmtree(work, ignore_errors=True)
        raise
    shutil.rmtree(work, ignore_errors=True)


def seed_epoch(seed: int, epoch: int) -> None:
    """Every epoch has its own random numbers, so a resumed run draws what an unbroken one would have."""
    state = int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])
    random.seed(state)
    np.random.seed(state)  # noqa: NPY002 - nnU-Net draws from the global generator
    torch.manual_seed(state)


def _settings(job: TrainingJob, kind: str) -> dict[str, Any]:
    settings = {key: value for key, value in asdict(job).items() if key not in _FREE_TO_CHANGE}
    settings["scans"] = [(s.name, s.patient, s.scan.stat().st_mtime, s.mask.stat().st_mtime) for s in job.scans]
    return json.loads(json.dumps({"format_version": _FORMAT_VERSION, "kind": kind} | settings))
