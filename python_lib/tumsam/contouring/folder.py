"""The folder that holds one scan's result."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tumsam.contouring.lesion_files import EXPORTS, scan_notes, tagged_structures, write_lesion_files
from tumsam.contouring.record import RunRecord
from tumsam.engine import Engine
from tumsam.engine.threads import meanwhile
from tumsam.errors import TumSamError, explained
from tumsam.files.output import fresh_folder, spare_inputs
from tumsam.imaging import write_image
from tumsam.imaging.dicom.export import write_on_series
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.structures import with_distinct_labels
from tumsam.networks.arrays import resize, shape_at
from tumsam.notes import Note
from tumsam.progress import Progress, timed
from tumsam.scan import Scan
from tumsam.segmentation.result import Segmentation

_BRAIN_MM = 2
_FILES = (
    *(stem + ending for stem in ("lesions", "small_candidates") for ending in (".nii.gz", ".seg.nrrd", ".csv")),
    *EXPORTS.values(),
    *("overview.png", "run.json", "brain.nii.gz"),
)


@dataclass(frozen=True, kw_only=True)
class ResultFiles:
    series: str | None = None
    export: tuple[str, ...] = ()  # "rtstruct", "seg"
    overview: bool = True
    save_brain: bool = False  # also a coarse mask of the brain, for a 3-D view
    cropped: bool = False  # only run.json and a lesions.seg.nrrd that is cropped to the lesion


def result_folder(output: Path, overwrite: bool, *inputs: Path | None) -> AbstractContextManager[Path]:
    spare_inputs(output, inputs)
    return fresh_folder(output, overwrite=overwrite, owned=_FILES)


def read_scan(engine: Engine, path: Path, files: ResultFiles, seconds: dict[str, float], progress: Progress) -> Scan:
    """Read a scan, and refuse now if its contours could not be exported afterwards."""
    with timed(seconds, "read", "Reading the scan", progress):
        scan = engine.read(path, files.series)
        for format in files.export:
            scan.series_for(format)
    return scan


def write_results(folder: Path, record: RunRecord, files: ResultFiles, progress: Progress) -> None:
    """Write a result's files. An export that fails becomes a note, so that it never costs the contours."""
    result = record.result
    with timed(record.seconds, "write", "Writing the results", progress):
        if files.cropped:
            write_layers(
                tagged_structures(result, result.found), result.scan, folder / "lesions.seg.nrrd", cropped=True
            )
        else:
            with meanwhile(partial(write_lesion_files, result, folder)):
                if files.overview:
                    from tumsam.contouring.overview import write_overview  # a click draws none, and need not import it

                    write_overview(result, record.whose_scan(), folder / "overview.png")
        for format in dict.fromkeys(files.export):
            path = folder / EXPORTS[format]
            try:
                found = [each for group in (result.found, result.small) for each in tagged_structures(result, group)]
                structures, series = with_distinct_labels(found), record.scan.series_for(format)
                write_on_series(structures, result.scan, series, path, format, notes=scan_notes(result))
            except Exception as error:
                path.unlink(missing_ok=True)
                text = f"The contours were saved, but not as DICOM {format.upper()}. {explained(error)}"
                result.notes.append(Note("not_exported", text))
        if files.save_brain and (prepared := result.prepared):
            shape = shape_at(prepared.native.shape, prepared.native.spacing_mm, (_BRAIN_MM,) * 3)
            brain = resize(prepared.native.inside, shape, device=prepared.device) > 0.5
            write_image(prepared.grid_of(shape).image(brain.view(np.uint8)), folder / "brain.nii.gz")
    record.write(folder / "run.json")


def check_exported(output: Path, result: Segmentation) -> None:
    """Raise the failure of an export, once the other files are safely in place."""
    if failures := [note.text for note in result.notes if note.code == "not_exported"]:
        raise TumSamError(" ".join(failures), f"The other results are in {output}.", "not_exported")
