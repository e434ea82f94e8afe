"""Make a patient's targets, and write them for Slicer, for a planning system and for the file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tumsam.engine import Engine, EngineJob, Outcome
from tumsam.errors import TumSamError, setting
from tumsam.files.output import check_replaceable, fresh_folder, spare_inputs, write_csv
from tumsam.imaging.dicom.datasets import Frame
from tumsam.imaging.dicom.rtstruct_addition import save_with_additions
from tumsam.imaging.dicom.rtstruct_writer import build_rtstruct
from tumsam.imaging.dicom.series import Series
from tumsam.imaging.dicom.source_series import save
from tumsam.imaging.dicom.spatial_registration import build_spatial_registration
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.structure_types import GTV
from tumsam.imaging.structures import Structure
from tumsam.notes import Note, codes
from tumsam.progress import Progress, silent
from tumsam.treatment.fusion import shares_frame, write_transform
from tumsam.treatment.job import TargetSet, prepare_targets
from tumsam.treatment.options import TargetOptions
from tumsam.treatment.shapes import area_and_centre
from tumsam.treatment.targets import Distance, Target
from tumsam.wording import listed

_FILES = (
    "targets.seg.nrrd",
    "targets.csv",
    "distances.csv",
    "targets.rtstruct.dcm",
    "registration.tfm",
    "registration.dcm",
    "report.html",
)
_VOLUME_TOLERANCE = 0.05


@dataclass(frozen=True)
class TargetJob(EngineJob[TargetSet]):
    """`make_targets` as a job. It needs no model."""

    kind = "targets"
    mask: Path
    scan: Path
    output: Path
    options: TargetOptions = field(default_factory=TargetOptions)
    in_panel: bool = False  # the engine keeps the scans, and a preview has a cropped segmentation and no record

    def perform(self, engine: Engine, progress: Progress) -> TargetSet:
        return _make(self, engine, progress)

    def outcome(self, result: TargetSet) -> Outcome:
        return Outcome(
            result.all_left_out(), [*(note for note in result.notes if note.code == "not_made"), *result.warnings]
        )


def make_targets(
    mask: str | os.PathLike[str],
    scan: str | os.PathLike[str],
    output: str | os.PathLike[str],
    options: TargetOptions | None = None,
    *,
    progress: Progress = silent,
) -> TargetSet:
    """Turn the lesions in `mask`, drawn on `scan`, into targets, and write them to the new folder `output`.

    If the registration fails or the files do not belong together, `TumSamError` is raised and nothing is written.
    The same holds while a query is open, except for a preview.
    """
    return Engine().run(TargetJob(Path(mask), Path(scan), Path(output), options or TargetOptions()), progress)


def _make(job: TargetJob, engine: Engine, progress: Progress) -> TargetSet:
    from tumsam.treatment.record import write_record  # Slicer builds the job, and has no Jinja

    mask, scan, output, options = Path(job.mask), Path(job.scan), Path(job.output), job.options
    others = (options.ct, options.add_to, options.registration)
    spare_inputs(output, [mask, scan, *(Path(each) for each in others if each)])
    check_replaceable(output, options.overwrite, _FILES)
    result = prepare_targets(mask, scan, options, progress, engine if job.in_panel else None)
    if (queries := result.open_queries) and not options.preview:
        raise TumSamError(
            " ".join(["No target is made until a person has answered.", *(note.labelled() for note in queries)]),
            f"Look at the record that {setting('preview')} writes. Then run this again with "
            f"{setting('reviewer', 'NAME')} and {setting('answer', f'{queries[0].code}=yes')}, or with no to leave "
            "out what the query is about.",
            "open_query",
        )
    progress("Writing the targets")
    for_views = job.in_panel and options.preview
    with fresh_folder(output, overwrite=options.overwrite, owned=_FILES) as folder:
        notes = [note for note in result.notes if note.code != "not_exported"]
        structures = [target.structure(label, notes) for label, target in enumerate(result.targets, 1)]
        write_layers(structures, result.planning.image, folder / "targets.seg.nrrd", cropped=for_views)
        rows = [_row(target, notes) for target in result.targets]
        write_csv(folder / "targets.csv", list(rows[0]), rows)
        if distances := [_distance_row(each, distance) for each in result.targets for distance in each.distances]:
            write_csv(folder / "distances.csv", list(distances[0]), distances)
        if result.planning.series and not options.preview:
            _write_rtstruct(result, structures, result.planning.series, folder / "targets.rtstruct.dcm")
        if fusion := result.fusion:
            write_transform(fusion, result.scan, result.planning, folder / "registration.tfm")
            needed = not (options.preview or shares_frame(result.scan, result.planning))
            if needed and result.scan.series and result.planning.series:
                pair = (result.scan.series, result.planning.series)
                dataset = build_spatial_registration(fusion.registration.matrix, *pair, fusion.is_our_fit)
                save(dataset, folder / "registration.dcm")
        if not for_views:
            write_record(result, options, folder / "report.html")
    return result


def _write_rtstruct(result: TargetSet, structures: list[Structure], series: Series, path: Path) -> None:
    def outline(structure: Structure, series: Series) -> list[tuple[Frame, np.ndarray]]:
        return _contours(result.targets[structure.segment.label - 1], series)

    dataset = build_rtstruct(structures, series, outline)
    if result.structure_set:
        save_with_additions(result.structure_set, dataset, path)
    else:
        save(dataset, path)


def _contours(target: Target, series: Series) -> list[tuple[Frame, np.ndarray]]:
    """Give a target's polygons on the series' own slices, which may be tilted or uneven."""
    thicknesses_mm, places = series.thicknesses_mm, series.places
    if places is None:
        places = np.outer(range(len(series.frames)), (1, 0, 0))
    polygons = list(target.shape.outlines(None if thicknesses_mm is None else places[:, 0].tolist()))
    if thicknesses_mm is not None:
        volume = sum(area_and_centre(polygon)[0] * thicknesses_mm[number] for number, polygon in polygons)
        if abs(volume * target.shape.grid.spacing_mm[1:].prod() / 1000 / target.volume_ml - 1) > _VOLUME_TOLERANCE:
            raise TumSamError(
                f"{target.name} lies among the thicker of the planning scan's uneven slices, which cannot hold its "
                "volume. Give a scan that has thin slices there."
            )
    frames = series.frames
    return [
        (frames[number], frames[number].position_mm + (polygon - places[number, 1:]) @ frames[number].steps_mm)
        for number, polygon in polygons
    ]


def _row(target: Target, notes: Sequence[Note]) -> dict[str, Any]:
    left, posterior, superior = target.centre_lps_mm.round(2).tolist()
    nearest = next((each for each in target.distances if not each.within), None)
    return {
        "name": target.name,
        "type": str(target.type),
        "location": target.location,
        "volume_ml": round(target.volume_ml, 4),
        "right_mm": -left,
        "anterior_mm": -posterior,
        "superior_mm": superior,
        "diameter_mm": target.diameter_mm and round(target.diameter_mm, 1),
        "lesion": target.lesion and target.lesion.name,
        "status": str(target.segment.status),
        "margin_mm": target.margin_mm if target.lesion and target.type != GTV else None,
        "local_offset_mm": target.local_offset_mm,
        "from_fit_mm": target.offset and round(float(np.linalg.norm(target.offset.to_fit_mm)), 1),
        "within_organs": listed(each.organ for each in target.distances if each.within),
        "nearest_organ": nearest and nearest.organ,
        "organ_distance_mm": nearest and nearest.mm,
        "notes": codes([*target.segment.notes, *notes]),
    }


def _distance_row(target: Target, distance: Distance) -> dict[str, Any]:
    within = "yes" if distance.within else "no"
    return {"target": target.name, "organ": distance.organ, "distance_mm": distance.mm, "lesion_within": within}
