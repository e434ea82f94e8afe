"""Preprocess cases one at a time, and keep each on disk for all regimes and later runs."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from tumsam.batch import BatchOptions, Task, Work, folder_name, run_batch
from tumsam.batch.results import TABLE
from tumsam.cohorts import SCAN, Case, CaseTask
from tumsam.cohorts.columns import Parts
from tumsam.errors import TumSamError, setting
from tumsam.imaging import image_like, write_image
from tumsam.imaging.masks import read_contoured_image
from tumsam.imaging.space.alignment import align
from tumsam.imaging.space.geometry import Grid
from tumsam.lung.preprocess import preprocess
from tumsam.lung.prompts import DerivedPrompt, derive_prompts
from tumsam.lung.structures import Structures, Wanted
from tumsam.progress import Progress

LUNG, TUMOUR = 1, 2  # in labels.nii.gz
_SCAN, _LABELS = "scan.nii.gz", "labels.nii.gz"


@dataclass(frozen=True)
class PreparedCase:
    original: Case
    folder: Path
    scan_digest: str  # of the preprocessed voxels
    tumour_digest: str
    reference: str  # what was read, such as "GTV-1 of the SEG"
    prompts: list[DerivedPrompt]
    original_shape: list[int]
    original_affine: list[list[float]]

    @property
    def name(self) -> str:
        return self.original.name

    @property
    def scan(self) -> Path:
        return self.folder / _SCAN

    @property
    def labels(self) -> Path:
        return self.folder / _LABELS

    @property
    def original_grid(self) -> Grid:
        return Grid(tuple(self.original_shape), np.array(self.original_affine))


def prepare(
    cases: Mapping[str, Case], folder: Path, wanted: Wanted, workers: int, progress: Progress
) -> tuple[dict[str, PreparedCase], dict[str, str]]:
    """Preprocess cases. Give the usable ones, and why each other one is not.

    A failure of this machine is raised instead, because a split that left such a case out could not be repeated.
    """
    runnable = [CaseTask(name, case.files, parts=case.parts) for name, case in cases.items() if not case.missing]
    batch = run_batch(_PreparingJob(wanted), runnable, folder, BatchOptions(workers, overwrite=True), progress)
    (folder / TABLE).unlink()  # it would call unusable cases done, and list only these
    for case, problem in batch.problems.items():
        raise TumSamError(f"Case {case} could not be preprocessed. {problem}")
    usable, unusable = {}, {name: case.missing[SCAN] for name, case in cases.items() if case.missing}
    for case, record in batch.results.items():
        if isinstance(record, str):
            unusable[case] = record
        else:
            prompts = [DerivedPrompt(tuple(each["box"]), tuple(each["click"])) for each in record["prompts"]]
            usable[case] = PreparedCase(cases[case], folder / folder_name(case), **record | {"prompts": prompts})
    return usable, unusable


def read_original(files: Mapping[str, Path], parts: Parts) -> sitk.Image:
    return read_contoured_image(files[SCAN], parts.series, [path for role, path in files.items() if role != SCAN])


def _without_paths(reason: str, task: Task) -> str:
    """Take the paths out of a reason. It goes into the split's file and the report, which people publish."""
    for role, path in sorted(task.inputs.items(), key=lambda each: -len(str(each[1]))):
        reason = reason.replace(f"{path}{os.sep}", "").replace(str(path), f"the {role.split()[0]}")
    return re.sub(r"(^|\. )the ", r"\1The ", reason)


@dataclass(frozen=True)
class _PreparingJob:
    wanted: Wanted

    def start(self) -> Work:
        return self._prepare

    def _prepare(self, task: Task, folder: Path, progress: Progress) -> dict[str, Any] | str:
        """What is known of the case, or why it cannot be used."""
        assert isinstance(task, CaseTask)
        try:
            scan, segments = read_original(task.inputs, task.parts), task.parts.segments
            if len(segments) > 1:
                raise TumSamError('Its row names several segments. Give one name, or a pattern such as "GTV*".')
            job = _PreparingJob(Wanted("".join(segments) or None, task.parts.labels)) if task.parts.chooses else self
            structures, tumour, reference = job._reference(task, scan)
            image = preprocess(scan)
            own, grid = Grid.of(scan), Grid.of(image)
            tumour = align(tumour, own, grid, structures.path)
        except TumSamError as error:
            return _without_paths(str(error), task)
        labels = np.zeros(grid.shape, np.uint8)
        with suppress(TumSamError):  # nothing is trained or scored on the lungs
            labels[align(structures.draw(structures.lungs(), scan), own, grid, structures.path)] = LUNG
        labels[tumour] = TUMOUR
        write_image(image, folder / _SCAN)
        write_image(image_like(labels, image), folder / _LABELS)
        return {
            "scan_digest": hashlib.sha256(sitk.GetArrayViewFromImage(image).data).hexdigest(),
            "tumour_digest": hashlib.sha256(np.packbits(tumour).data).hexdigest(),
            "reference": reference,
            "prompts": list(map(asdict, derive_prompts(tumour))),
            "original_shape": own.shape,
            "original_affine": own.affine,
        }

    def _reference(self, task: Task, scan: sitk.Image) -> tuple[Structures, np.ndarray, str]:
        """Read the tumour from the first kind of file that has it."""
        kinds: dict[str, list[Path]] = {}
        for role, path in task.inputs.items():
            kinds.setdefault(role.split()[0], []).append(path)
        del kinds["scan"]
        problems = []
        for kind, paths in kinds.items():
            found = []
            for path in paths:
                try:
                    found.append(self._tumour(Structures(path), kind, scan))
                except TumSamError as error:
                    problems.append(str(error))
            if any(not np.array_equal(tumour, found[0][1]) for _, tumour, _ in found[1:]):
                raise TumSamError(f"{len(found)} {kind} files differ on the tumour. Remove all but the reference.")
            if found:
                return found[0]
        raise TumSamError(" ".join(problems))

    def _tumour(self, structures: Structures, kind: str, scan: sitk.Image) -> tuple[Structures, np.ndarray, str]:
        places = structures.tumour(self.wanted)
        if not structures.named and not self.wanted.labels and len(places) > 1:
            values = ", ".join(map(str, structures.values))
            raise TumSamError(
                f"{structures.path} has the labels {values}. Say which is the tumour with {setting('labels')}."
            )
        tumour = structures.draw(places, scan)
        names = " and ".join(sorted({structures.name(place) for place in places}))
        if structures.named and not tumour.any():
            raise TumSamError(f"In {structures.path}, {names or 'the tumour'} is empty.")
        return structures, tumour, f"{names or 'Nothing'} of the {kind}"
