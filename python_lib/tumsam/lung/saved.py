"""Another model's saved masks, brought onto the benchmark's grid in the same way as the reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tumsam.batch import BatchOptions, Task, Work, folder_name, run_batch
from tumsam.boxes import whole_box, widen
from tumsam.cohorts.finding import file_of_case, find_files, is_one_examination
from tumsam.errors import TumSamError, setting
from tumsam.files.spelling import case_key
from tumsam.imaging import read_mask
from tumsam.imaging.scans import is_dicom
from tumsam.imaging.space.alignment import align
from tumsam.imaging.space.geometry import Grid
from tumsam.lung.datasets import Dataset
from tumsam.lung.options import SavedPredictions
from tumsam.lung.predictions import Predictions, write_prediction
from tumsam.lung.prepared import PreparedCase, read_original
from tumsam.lung.structures import Structures, Wanted
from tumsam.progress import Progress

_SAME_PLACE_MM = 3.5  # other programs' 1 x 1 x 3 mm grids start up to a slice from ours
_RIM = (2, 4, 4)  # voxels round our grid, to hold what theirs and the scan's own have beyond it


def find_predictions(saved: SavedPredictions, dataset: Dataset) -> dict[str, Path]:
    """Find a model's mask for each case of the data set. A lone mask belongs to a lone case, whatever it is called."""
    if len(dataset.cases) == 1 and saved.path.exists() and is_one_examination(saved.path, "candidate"):
        return dict.fromkeys(dataset.cases, file_of_case(saved.path, "candidate"))
    found = {case_key(name): path for name, path in find_files(saved.path, "candidate").items() if path}
    if files := {case: found[case_key(case)] for case in dataset.cases if case_key(case) in found}:
        return files
    raise TumSamError(
        f"No mask in {saved.path} is named after a case, such as {min(dataset.cases)}. "
        'Rename them, or give a pattern such as "masks/{case}_tumour.nii.gz".'
    )


def import_predictions(
    saved: SavedPredictions,
    dataset: Dataset,
    cases: Sequence[PreparedCase],
    folder: Path,
    workers: int,
    progress: Progress,
) -> Predictions:
    files = find_predictions(saved, dataset)
    tasks = [
        Task(case.name, {"mask": files[case.name], "labels": case.labels})
        if case.name in files
        else Task(case.name, problem=f"{saved.path} has no mask for this case.")
        for case in cases
    ]
    job = _ImportJob(saved.wanted, {case.name: case for case in cases})
    folder = folder / folder_name(f"saved-{saved.name}")
    batch = run_batch(job, tasks, folder, BatchOptions(workers, overwrite=True), progress)
    if not batch.results:
        case, problem = min(batch.problems.items(), key=lambda each: each[0] not in files)
        raise TumSamError(f"{saved.name} has a usable mask for none of the test cases. {case}: {problem}")
    _check_labels(saved, sorted({value for result in batch.results.values() for value in result["values"]}))
    what = "from prompts that are not known here" if saved.prompted else "stated to be made without prompts"
    return Predictions.of_batch(saved.name, saved.prompted, f"Saved predictions, {what}.", batch)


def _check_labels(saved: SavedPredictions, values: list[int]) -> None:
    """Check labels over all cases: a mask of lungs alone, with the tumour missed, looks like one of the tumour."""
    wanted = set(saved.wanted.labels)
    if (wanted and values and not wanted.intersection(values)) or (not wanted and len(values) > 1):
        raise TumSamError(
            f"The masks of {saved.name} have the label(s) {', '.join(map(str, values))}. Say which are the tumour, "
            f"as with {setting('prediction_labels', f'{saved.name}={values[-1]}')}."
        )


@dataclass(frozen=True)
class _ImportJob:
    wanted: Wanted
    cases: dict[str, PreparedCase] = field(compare=False)

    def start(self) -> Work:
        return self._import

    def _import(self, task: Task, folder: Path, progress: Progress) -> dict[str, Any]:
        path, case = task.inputs["mask"], self.cases[task.case]
        like = read_mask(task.inputs["labels"])
        grid = Grid.of(like)
        # Without the rim, a speck in an outermost slice would pass for a sign that the mask is of another scan.
        rimmed = grid.part(widen(whole_box(grid.shape), _RIM))
        structures = Structures(path)
        own_result = structures.numbers_lesions
        places = structures.tumour(Wanted() if own_result else self.wanted, is_prediction=True)
        if is_dicom(path):  # outlines are filled on the slices that they were drawn on
            scan = read_original(case.original.files, case.original.parts)
            mask = align(structures.draw(places, scan), case.original_grid, rimmed, path)
        else:
            _check_place(Grid.of(structures.own_grid()), [case.original_grid, grid], path)
            mask = structures.draw(places, rimmed.image(np.zeros(rimmed.shape, np.uint8)), aligned=True)
        write_prediction(mask[tuple(slice(extra, -extra) for extra in _RIM)], like, folder)
        return {"values": [] if structures.named or own_result else structures.values}


def _check_place(own: Grid, grids: list[Grid], path: Path) -> None:
    """Refuse a mask that neither covers the scan's field of view nor is a crop of one of its grids.

    One of another scan, or an array saved without its header, may still overlap the scan and get a believable score.
    """
    apart_mm = [np.abs(own.corners_mm()[:, None] - grid.corners_mm()).max(axis=2).min(axis=0).max() for grid in grids]
    if min(apart_mm) > _SAME_PLACE_MM and not any(grid.lines_up_with(own) and grid.holds(own) for grid in grids):
        raise TumSamError(
            f"{path} has another position or spacing than the scan. "
            "Save it again with the geometry of the scan that the model was given."
        )
