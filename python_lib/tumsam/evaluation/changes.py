"""What changed since an earlier evaluation of the same cases, lesion by lesion."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tumsam.errors import TumSamError, check_format_version, setting
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.scores import DETECTED, FALSE_POSITIVE, FORMAT_VERSION, MISSED, LesionScore, ScanScore
from tumsam.files.spelling import case_key
from tumsam.files.tables import Table, read_table
from tumsam.grouping import grouped

LOST, NEW_FALSE_POSITIVE, NOT_SCORED = "now missed", "new false positive", "not scored now"
_NUMBERS = ("diameter_mm", "volume_ml", "area_mm2", "dice", "hd95_mm", "volume_ratio")
_SAME_PLACE_VOXELS = 3


@dataclass(frozen=True)
class ChangeTolerances:
    """How much worse a candidate may have become: Dice and HD95 on any one lesion, and the counts in all."""

    dice: float = 0.05
    hd95_mm: float = 1.0
    misses: float = 0
    false_positives: float = 0

    def __post_init__(self) -> None:
        for name, tolerance in asdict(self).items():
            if not tolerance >= 0:
                raise TumSamError(f"The change allowed in {name} must be 0 or more, not {tolerance}.")


class Change(NamedTuple):
    candidate: str
    case: str
    lesion: int | None
    i: int | None
    j: int | None
    k: int | None
    change: str
    before: float = math.nan
    after: float = math.nan
    past_tolerance: bool = False


@dataclass(frozen=True, repr=False)
class Changes:
    earlier: Path
    tolerances: ChangeTolerances
    lesions: int  # how many were compared
    rows: list[Change]

    @property
    def past_tolerance(self) -> int:
        return sum(row.past_tolerance for row in self.rows)

    def __repr__(self) -> str:
        counts = f"{len(self.rows)} change(s) with {self.lesions} lesion(s) compared"
        outcome = f"{self.past_tolerance} past" if self.past_tolerance else "none past"
        return f"Since {self.earlier.name}: {counts}, {outcome} the tolerances."


class EarlierEvaluation:
    """The rows of a finished evaluation of any release. It is refused if its definitions differ from `options`."""

    def __init__(self, folder: Path, options: EvaluationOptions, tolerances: ChangeTolerances | None = None) -> None:
        self.folder = folder.parent if folder.is_file() else folder
        self._tolerances = tolerances or ChangeTolerances()
        try:
            summary = json.loads((self.folder / "summary.json").read_bytes())
            check_format_version(summary["format_version"], FORMAT_VERSION, self.folder)
            settings, candidates = summary["settings"], summary["candidates"]
            rows = sum(one["lesions"] + one["false_positives"] for one in candidates.values())
            cases = read_table(self.folder / "cases.csv", ["case", "candidate"]).rows
            self._lesions = _lesions(read_table(self.folder / "lesions.csv", ["case", "outcome"])) if rows else []
        except TumSamError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise TumSamError(f"{folder} is not a result of `tumsam evaluate`. Give that command's folder.") from error
        self._cases = {name: [row["case"] for row in cases if row["candidate"] == name] for name in candidates}
        self._check_definitions(settings, options)

    def changes(self, lesions: Sequence[LesionScore], scans: Sequence[ScanScore], candidates: list[str]) -> Changes:
        """Compare each candidate with its earlier namesake. A lone candidate is compared whatever it was called."""
        earlier_names = {name.casefold(): name for name in self._cases}
        pairs = {name: earlier_names[name.casefold()] for name in candidates if name.casefold() in earlier_names}
        if len(candidates) == len(earlier_names) == 1:
            pairs = dict(zip(candidates, self._cases, strict=True))
        if not pairs:
            raise TumSamError(
                f"{self.folder} has the candidates: {', '.join(self._cases)}. Give one the same name now."
            )
        before, after = _by_case(self._lesions), _by_case(lesions)
        scored = {(scan.candidate, case_key(scan.case)) for scan in scans}
        rows, compared = list[Change](), 0
        for name, earlier_name in pairs.items():
            own = []
            for case in self._cases[earlier_name]:
                if (name, case_key(case)) in scored:
                    then, now = before[earlier_name, case_key(case)], after[name, case_key(case)]
                    own += [*self._of_lesions(case, then, now), *_of_false_positives(then, now, name)]
                    compared += sum(row.in_reference for row in now)
                else:
                    own.append(Change(name, case, None, None, None, None, NOT_SCORED, past_tolerance=True))
            allowed = {LOST: self._tolerances.misses, NEW_FALSE_POSITIVE: self._tolerances.false_positives}
            exceeded = {kind for kind, most in allowed.items() if sum(row.change == kind for row in own) > most}
            rows += [row._replace(past_tolerance=True) if row.change in exceeded else row for row in own]
        return Changes(
            self.folder.resolve(), self._tolerances, compared, sorted(rows, key=lambda row: not row.past_tolerance)
        )

    def _of_lesions(self, case: str, then: list[LesionScore], now: list[LesionScore]) -> Iterator[Change]:
        then, now = ([row for row in rows if row.in_reference] for rows in (then, now))
        if len(then) != len(now) or not all(map(_is_same_lesion, then, now)):
            raise TumSamError(
                f"The reference of case {case} is not the one in {self.folder}, so the lesions cannot be compared. "
                "Give the same reference, scans and labels as then."
            )
        for old, new in zip(then, now, strict=True):
            if old.outcome != new.outcome:
                yield _change(new, LOST if new.outcome == MISSED else "now detected", old.dice, new.dice)
            elif new.outcome == DETECTED:
                for title, measure, sign in (("Dice", "dice", -1), ("HD95", "hd95_mm", 1)):
                    before, after = getattr(old, measure), getattr(new, measure)
                    if not math.isclose(before, after, abs_tol=1e-4):
                        past = sign * (after - before) > getattr(self._tolerances, measure) + 1e-9
                        yield _change(new, f"{title} {'rose' if after > before else 'fell'}", before, after, past)

    def _check_definitions(self, settings: dict[str, Any], options: EvaluationOptions) -> None:
        then = {"hd95": settings["hd95_definition"], "min_diameter": settings["min_diameter_mm"]}
        now = {"hd95": options.hd95, "min_diameter": options.min_diameter_mm}
        # Until 0.2.0 one shared voxel was enough. That matters only if some lesion was detected by so little.
        overlaps = [
            row.dice * (1 + row.volume_ratio) / 2 / max(1, row.volume_ratio)
            for row in self._lesions
            if row.outcome == DETECTED
        ]
        if "min_overlap" in settings or min(overlaps, default=1) < options.min_overlap:
            then["min_overlap"], now["min_overlap"] = settings.get("min_overlap", 0), options.min_overlap
        for name, value in then.items():
            if value != now[name]:
                raise TumSamError(
                    f"{self.folder} was made with {setting(name, value)}. Give the same, to compare with it."
                )


def _lesions(table: Table) -> list[LesionScore]:
    lesions = []
    for row in table.rows:
        numbers: dict[str, Any] = {
            key: float(row[key.replace("_", " ")].replace(",", ".") or "nan") for key in _NUMBERS
        }
        numbers |= {axis: int(row[axis]) for axis in "ijk"}
        key = row["case"], row["reference"], row["candidate"]
        lesions.append(LesionScore(*key, bool(row["lesion"]), int(row["lesion"] or 0), row["outcome"], **numbers))
    return sorted(lesions, key=lambda row: row.number)


def _by_case(lesions: Sequence[LesionScore]) -> dict[tuple[str, str], list[LesionScore]]:
    return grouped(lesions, lambda row: (row.candidate, case_key(row.case)))


def _is_same_lesion(old: LesionScore, new: LesionScore) -> bool:
    sizes = [row.area_mm2 if math.isnan(row.volume_ml) else row.volume_ml for row in (old, new)]
    return _apart_voxels(old, new) < 2 and math.isclose(*sizes, rel_tol=1e-3)


def _of_false_positives(then: list[LesionScore], now: list[LesionScore], candidate: str) -> Iterator[Change]:
    """Pair false positives by their centres, the nearest first, and give those that are left."""
    then, now = ([row for row in rows if row.outcome == FALSE_POSITIVE] for rows in (then, now))
    old_left, new_left = set(range(len(then))), set(range(len(now)))
    for apart, old, new in sorted((_apart_voxels(then[a], now[b]), a, b) for a in old_left for b in new_left):
        if old in old_left and new in new_left and apart <= max(_SAME_PLACE_VOXELS, then[old].diameter_mm / 2):
            old_left.remove(old)
            new_left.remove(new)
    yield from (_change(now[new], NEW_FALSE_POSITIVE) for new in sorted(new_left))
    yield from (_change(then[old]._replace(candidate=candidate), "false positive gone") for old in sorted(old_left))


def _apart_voxels(one: LesionScore, other: LesionScore) -> float:
    return math.dist((one.i, one.j, one.k), (other.i, other.j, other.k))


def _change(
    row: LesionScore, what: str, before: float = math.nan, after: float = math.nan, past: bool = False
) -> Change:
    lesion = row.number if row.in_reference else None
    return Change(row.candidate, row.case, lesion, row.i, row.j, row.k, what, before, after, past)
