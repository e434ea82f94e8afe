"""A result's lesions, and its findings that are set aside, as label images, Slicer segments and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from tumsam.files.output import write_csv
from tumsam.imaging import Identity, identity_of
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.drawn_on import mark_of
from tumsam.imaging.files.label_images import write_labels
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.masks import CANDIDATES, LESIONS
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import CANDIDATE
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import CONFIDENCE_TAG, LOCATION_TAG, PROBABILITY_TAG, REASON_TAG, SCAN_TAG
from tumsam.notes import Note, codes
from tumsam.segmentation.result import Lesion, LesionGroup, Segmentation

EXPORTS = {"rtstruct": f"{LESIONS}.rtstruct.dcm", "seg": f"{LESIONS}.seg.dcm"}
_COLUMNS = (
    *("lesion", "name", "volume_ml", "diameter_mm", "axial_diameter_mm"),
    *("right_mm", "anterior_mm", "superior_mm", "i", "j", "k", "confidence", "contoured_by"),
    *("location", "probability", "reason", "patient", "date", "set_aside", "volume_change", "dice_with_given"),
    *("status", "reviewed_by", "reviewed_at", "notes"),
)


def write_lesion_files(result: Segmentation, folder: Path) -> None:
    identity = identity_of(result.scan)
    for stem, group in ((LESIONS, result.found), (CANDIDATES, result.small)):
        if group is result.found or group.lesions:
            rows = [_facts(lesion, identity) for lesion in group.lesions]
            write_group(tagged_structures(result, group), rows, result.scan, scan_notes(result), folder / stem)


def write_group(
    structures: Sequence[Structure],
    rows: Sequence[Mapping[str, Any]],
    scan: sitk.Image,
    notes: Sequence[Note],
    stem: Path,
) -> None:
    """Write the three files of the lesions, or of what is set aside. `rows` hold what the run found of each."""
    write_labels(_without_overlaps(structures), scan, stem.with_suffix(".nii.gz"), notes, numbered=True)
    write_layers(structures, scan, stem.with_suffix(".seg.nrrd"), notes)
    table = []
    for each, facts in zip(structures, rows, strict=True):
        segment, row = each.segment.with_notes(notes), {**facts, **_measures(each, Grid.of(scan))}
        by, at = segment.decision or ("", "")
        review = {"status": str(segment.status), "reviewed_by": by, "reviewed_at": at, "notes": codes(segment.notes)}
        table.append({**dict.fromkeys(_COLUMNS), **row, "lesion": segment.label, "name": segment.name, **review})
    write_csv(stem.with_suffix(".csv"), _COLUMNS, table)


def scan_notes(result: Segmentation) -> list[Note]:
    return [note for note in result.notes if note.of_scan]


def tagged_structures(result: Segmentation, group: LesionGroup) -> list[Structure]:
    """Give each lesion's structure, with its notes, and with what is known of it among its segment's tags."""
    structures, mark = [], "" if identity_of(result.scan).series or not group.lesions else mark_of(result.scan)
    for lesion in group.lesions:
        facts = {
            CONFIDENCE_TAG: _rounded(lesion.confidence),
            PROBABILITY_TAG: _rounded(lesion.probability),
            LOCATION_TAG: lesion.location or None,
            REASON_TAG: lesion.reason or None,
            SCAN_TAG: mark,
        }
        segment = lesion.structure.segment.with_notes(result.notes)
        tags = {**segment.tags, **{tag: str(fact) for tag, fact in facts.items() if fact is not None}}
        status = CANDIDATE if group is result.small else segment.status
        structures.append(Structure.of(replace(segment, tags=tags, status=status), lesion.structure))
    return structures


def _without_overlaps(structures: Sequence[Structure]) -> list[Structure]:
    """Leave each voxel to the smallest structure that holds it."""
    trimmed: list[Structure] = []
    for each in sorted(structures, key=lambda each: each.count):
        smaller = BoxedMask.union(other for other in trimmed if other.share_in(each))
        trimmed.append(Structure(each.segment, each.box, each.voxels & ~smaller.within(each.box)))
    return trimmed


def _facts(lesion: Lesion, identity: Identity) -> dict[str, Any]:
    values = (
        *(_rounded(lesion.confidence), lesion.contoured_by),
        *(lesion.location, _rounded(lesion.probability), lesion.reason, identity.patient, identity.date),
        *(lesion.set_aside, *map(_rounded, lesion.change or (None, None))),
    )
    return dict(zip(_COLUMNS[11:-4], values, strict=True))


def _measures(structure: Structure, grid: Grid) -> dict[str, Any]:
    if not (shape := structure.measured(grid)):
        return {}
    left, posterior, superior = shape.centre_lps_mm
    lengths_mm = (round(mm, 2) for mm in (shape.diameter_mm, shape.axial_diameter_mm, -left, -posterior, superior))
    values = (round(shape.volume_ml, 4), *lengths_mm, *map(round, shape.centre_index))
    return dict(zip(_COLUMNS[2:11], values, strict=True))


def _rounded(share: float | None) -> float | None:
    return None if share is None else round(share, 3)
