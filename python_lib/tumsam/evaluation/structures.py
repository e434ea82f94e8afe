"""Named structures, such as a target and the organs at risk, each of which is evaluated on its own."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.evaluation.performance import Summariser
from tumsam.evaluation.results import Evaluation
from tumsam.files.spelling import folded
from tumsam.files.tables import read_table
from tumsam.imaging.selection import Selection
from tumsam.stats.bootstrap import Estimate, clustered_mean

_STRUCTURE_COLUMNS = ("structure", "structures", "structure name", "segment", "roi")
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0*)?(?:[eE]\+0+)?")  # as some programs write 1 in a column with gaps
_NOTE_COLUMNS = ("note", "notes", "comment", "comments", "remark", "remarks")


@dataclass(frozen=True)
class StructureFigures:
    """One source's means over cases, for the whole structure. Distances and volume leave out the cases `not_drawn`."""

    cases: int
    not_drawn: int  # cases in which the reference or the source has the structure empty, but not both
    dice: Estimate
    hd95_mm: Estimate
    mean_surface_distance_mm: Estimate
    surface_dice: Estimate
    volume_ratio: Estimate


def structure_selections(names: Sequence[str], synonyms: Path | None) -> dict[str, Selection]:
    """Say what to read for each structure: those in `names`, or else all in the table of synonyms.

    The table has a column "structure". The other cells of a row are its other names, or its values in label images.
    """
    known = _read_synonyms(synonyms) if synonyms else {}
    structure_of = {folded(other): structure for structure, others in known.items() for other in (structure, *others)}
    selections = {}
    for name in [structure_of.get(folded(name), name) for name in names] or known:
        others = known.get(name, [])
        labels = tuple(int(other) for other in others if other.isdecimal())
        selections[name] = Selection(
            labels, (name, *(other for other in others if not other.isdecimal())), synonyms=True
        )
    return selections


def structure_figures(evaluation: Evaluation) -> dict[str, StructureFigures]:
    """Sum up the whole masks of an evaluation of one structure, by source."""
    summariser, figures = Summariser.of(evaluation.cases, evaluation.options), {}
    for source in evaluation.main.candidates or evaluation.main.raters:
        scans = [scan for scan in evaluation.main.scans if scan.candidate == source and not math.isnan(scan.dice)]
        drawn = [scan for scan in scans if math.isfinite(scan.hd95_mm)]
        log_ratios = [math.log(scan.volume_ratio) for scan in drawn]
        figures[source] = StructureFigures(
            cases=len(scans),
            not_drawn=len(scans) - len(drawn),
            dice=summariser.mean(scans, "dice"),
            hd95_mm=summariser.mean(drawn, "hd95_mm"),
            mean_surface_distance_mm=summariser.mean(drawn, "mean_surface_distance_mm"),
            surface_dice=summariser.mean(scans, "surface_dice"),
            volume_ratio=clustered_mean(log_ratios, summariser.patients(drawn), evaluation.options.seed).mapped(
                math.exp
            ),
        )
    return figures


def _read_synonyms(path: Path) -> dict[str, list[str]]:
    table = read_table(path, [_STRUCTURE_COLUMNS])
    column = table.column(_STRUCTURE_COLUMNS)
    synonyms: dict[str, list[str]] = {}
    owners: dict[str, str] = {}
    for row, structure in zip(table.rows, table.names(column), strict=True):
        others = [row.value(key) for key in table.headings if key != column and key not in _NOTE_COLUMNS]
        others = [whole[1] if (whole := _WHOLE_NUMBER.fullmatch(other)) else other for other in others]
        synonyms.setdefault(structure, []).extend(filter(None, others))
        # A label may belong to two structures, as the core belongs to the whole tumour.
        for name in (structure, *(other for other in others if other and not other.isdecimal())):
            if (owner := owners.setdefault(folded(name), structure)) != structure:
                raise table.error(row, f"{name!r} is a name of {owner} too. Give each name to one structure.")
    if "0" in (other for others in synonyms.values() for other in others):
        raise TumSamError(f"{path} gives a structure the label 0, which is the background. Correct it.")
    return synonyms
