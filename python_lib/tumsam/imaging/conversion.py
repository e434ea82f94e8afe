"""Write a mask in another format, on a scan's grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.files.folders import folder_meant_by
from tumsam.files.names import looks_like_dicom
from tumsam.files.output import fresh_file, spare_inputs
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.choosing import Chosen, choose
from tumsam.imaging.dicom.export import write_on_series
from tumsam.imaging.files.label_images import write_labels
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.masks import check_belongs, drawn_grids, read_contoured_image, referenced_series
from tumsam.imaging.scans import WRITABLE_ENDINGS
from tumsam.imaging.segments import MASS, lesion_colour, merged
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.alignment import outside_the_scan
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import TARGET_TYPES, Origin
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import ALGORITHM_TAG
from tumsam.notes import Note, lesion_note


@dataclass(frozen=True)
class Conversion:
    """What to convert, and how. Segments stay apart unless `merge` or `labels` is set; `split` makes one per lesion."""

    mask: Path
    output: Path
    like: Path | None = None
    series: str | None = None
    segments: Sequence[str] = ()
    labels: Sequence[int] = ()
    format: str | None = None
    merge: bool = False
    split: bool = False
    overwrite: bool = False
    aligned: bool = False
    origin: str | None = None  # replaces what the mask says of how it was made


class Converted(NamedTuple):
    structures: list[Structure]
    notes: list[Note]  # what was left out or cropped


def convert(job: Conversion) -> Converted:
    """Write a mask in another format, and say what was written."""
    format = _format(job)
    _spare_the_inputs(job)
    with fresh_file(job.output, overwrite=job.overwrite) as new:
        if job.like and job.format:
            from tumsam.imaging.dicom import images, source_series  # only DICOM needs pydicom

            source = source_series.source_series(job.like, job.series, format, map(referenced_series, [[job.mask]]))
            scan: sitk.Image | None = images.read_series(source)
        else:
            scan = read_contoured_image(job.like, job.series, [job.mask]) if job.like else None
        # Where names are kept, nothing is lost by taking all. Elsewhere the skull must not pass for a tumour.
        want = Want.EVERY_KIND if job.merge or (format != "labels" and not job.split) else Want.ONE_KIND
        selection = Selection(tuple(job.labels), tuple(job.segments), want, aligned=job.aligned)
        chosen = choose(job.mask, scan, replace(selection, every_label=not job.split))
        structures = _cropped_to_scan(chosen)
        cropped = [note for each in structures for note in each.segment.notes if note.code == "cropped"]
        if job.origin:
            structures = [_with_origin(each, job.origin) for each in structures]
        if structures and (job.merge or job.split or job.labels):
            structures = _regrouped(structures, chosen, job.split)
        if format == "labels":
            structures = _relabelled(structures, chosen, job.output)
            counts = chosen.file.counts_lesions or any(each.segment.is_numbered_lesion for each in structures)
            numbered = job.split or (counts and not (job.merge or job.labels))
            write_labels(structures, chosen.like, new, chosen.notes, numbered=numbered)
        elif format == "seg.nrrd":
            write_layers(structures, chosen.like, new, chosen.notes)
        else:
            write_on_series(structures, chosen.like, source, new, format, notes=chosen.notes)
    return Converted(structures, [*(note for note in chosen.choice_notes if note.code == "left_out"), *cropped])


def _format(job: Conversion) -> str:
    name = job.output.name.lower()
    if name.endswith(WRITABLE_ENDINGS):
        if job.format:
            raise TumSamError(f"The format {job.format} is DICOM, so end the name of {job.output} in .dcm.")
        return "seg.nrrd" if name.endswith(".seg.nrrd") else "labels"
    if not job.format:
        raise TumSamError(
            f"Cannot tell what format to give {job.output}. For DICOM use {setting('format', 'rtstruct')} or "
            f"{setting('format', 'seg')}; "
            f"otherwise end its name in .seg.nrrd, {', '.join(WRITABLE_ENDINGS)}."
        )
    if not job.like:
        raise TumSamError(f"RTSTRUCT and SEG refer to a DICOM series. Give its folder with {setting('like')}.")
    return job.format


def _spare_the_inputs(job: Conversion) -> None:
    if job.output.is_file():
        inputs = list(filter(None, (job.mask, job.like)))
        in_folder = any((folder_meant_by(at) or at).resolve() in job.output.resolve().parents for at in inputs)
        spare_inputs(job.output, [job.output] if in_folder and looks_like_dicom(job.output) else inputs)


def _cropped_to_scan(chosen: Chosen) -> list[Structure]:
    """Read the structures, of which one that is no target, such as a couch, may lie largely outside the scan."""
    file, scan, grid = chosen.file, chosen.like, Grid.in_patient(chosen.like)
    certain = check_belongs(file, chosen.places, scan, chosen.selection.aligned)
    named = chosen.places if file.named and not file.flat else []
    cut = [place for place in named if not all(map(grid.holds, drawn_grids(file.draw([place], scan))))]
    may_crop = [place for place in cut if file.segments[place].type not in TARGET_TYPES]
    structures = dict(zip(chosen.places, chosen.structures(may_crop), strict=True))
    if cut and not any(each.count and (certain or place not in may_crop) for place, each in structures.items()):
        raise outside_the_scan(file.path)
    for place in cut:
        segment = structures[place].segment
        note = lesion_note("cropped", f'"{segment.name}" reaches beyond the scan, and was cropped to it.')
        structures[place] = Structure.of(segment.with_notes([note]), structures[place])
    return list(structures.values())


def _regrouped(structures: Sequence[Structure], chosen: Chosen, split: bool) -> list[Structure]:
    def joined(members: Sequence[Structure], mask: BoxedMask, name: str, label: int) -> Structure:
        return Structure.of(replace(merged([each.segment for each in members], name), label=label), mask)

    union, names = BoxedMask.union(structures), [each.segment.name for each in structures]
    if not split:
        return [joined(structures, union, " + ".join(names) if len(names) < 4 else "Merged", 1)]
    own_name = len(names) == 1 and chosen.file.named and not chosen.file.numbers_lesions
    lesions = []
    for number, piece in enumerate(union.pieces(), 1):
        members = [each for each in structures if each.share_in(piece)]
        lesion = joined(members, piece, f"{names[0] if own_name else 'Lesion'} {number}", number)
        terminology = lesion.segment.terminology if own_name else MASS
        lesions.append(lesion.described(colour=lesion_colour(number), terminology=terminology))
    return lesions


def _with_origin(structure: Structure, origin: str) -> Structure:
    if origin.upper() not in list(Origin):
        raise TumSamError(f"The value of {setting('origin')} must be one of manual, semiautomatic and automatic.")
    if origin.upper() == structure.segment.origin:
        return structure
    return structure.described(origin=origin.upper(), tags={**structure.segment.tags, ALGORITHM_TAG: "Not stated"})


def _relabelled(structures: list[Structure], chosen: Chosen, path: Path) -> list[Structure]:
    if len(structures) == 1 and path.suffix.lower() == ".png":
        return [structures[0].described(label=255)]  # a picture of ones looks black
    if len(structures) == 1 and chosen.file.named:
        return [structures[0].described(label=1)]  # a structure's number in its set means nothing outside it
    return structures
