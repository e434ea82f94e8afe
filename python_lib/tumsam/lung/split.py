"""Who is for training and who for testing: drawn by a seed or given, and never on both sides."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeAlias

from tumsam.cohorts.columns import CASE_COLUMNS, PATIENT_COLUMNS
from tumsam.errors import TumSamError, check_format_version, setting
from tumsam.files.names import stem
from tumsam.files.output import fresh_file, write_json
from tumsam.files.spelling import folded
from tumsam.files.tables import MAX_TABLE_MB, read_table
from tumsam.lung.datasets import LUNG1, STATED_SIZES, Dataset
from tumsam.training.data.split import shuffled

FORMAT_VERSION = 1
FEWEST_FOR_TRAINING = 2  # patients: a training keeps one back for validation
_TEST_SHARE = STATED_SIZES[LUNG1][1] / sum(STATED_SIZES[LUNG1])  # Task06's is the same, 19%
_SET_COLUMNS = ("set", "split", "subset", "partition")
# Validation is part of training here: a model has seen those patients.
_SETS = {
    **dict.fromkeys(("training", "train", "validation", "val", "valid"), "training"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unused", "excluded"), "unused"),
}

Inspect: TypeAlias = Callable[[list[str]], tuple[Mapping[str, str], Mapping[str, str]]]
"""For some cases: the digest of each usable one's scan, and why each other one is not usable."""


@dataclass(frozen=True)
class Split:
    dataset: str
    origin: str  # "seeded", "given", or "none" if every case is for testing
    seed: int
    training: list[str]  # cases
    test: list[str]
    excluded: dict[str, str] = field(default_factory=dict)  # with the reason

    def has_cases_of(self, other: "Split") -> bool:
        return (set(self.training), set(self.test)) == (set(other.training), set(other.test))


def draw_split(dataset: Dataset, seed: int, inspect: Inspect, test_all: bool = False) -> Split:
    """Draw patients in the seed's order, test set first. Only as many are read as the stated sizes need."""
    waiting = shuffled(dataset.patients_of(dataset.cases), f"lung split {seed}")
    stated = None if test_all else STATED_SIZES.get(dataset.name)
    needed = sum(stated) if stated else len(waiting)
    usable: list[str] = []
    excluded, owners = dict[str, str](), dict[str, str]()
    while waiting and (lacking := needed - len(dataset.patients_of(usable))):
        cases, waiting = dataset.cases_of(waiting[:lacking]), waiting[lacking:]
        digests, problems = inspect(cases)
        excluded |= problems
        for case in filter(digests.__contains__, cases):
            if (first := owners.setdefault(digests[case], case)) == case:
                usable.append(case)
            else:
                excluded[case] = f"Its scan is the same as that of {first}."
    if not usable:
        case, problem = min(excluded.items())
        raise TumSamError(
            f"No case can be used. {case}: {problem} To choose the tumour, see {setting('segment')} and "
            f"{setting('labels')}."
        )
    patients = dataset.patients_of(usable)
    count = stated[1] if stated and len(patients) == needed else max(1, round(_TEST_SHARE * len(patients)))
    tested = set(patients if test_all or len(patients) - count < FEWEST_FOR_TRAINING else patients[:count])
    test = sorted(set(usable).intersection(dataset.cases_of(tested)))
    training = sorted(set(usable).difference(test))
    return Split(dataset.name, "none" if test_all else "seeded", seed, training, test, dict(sorted(excluded.items())))


def few_shot_cases(split: Split, dataset: Dataset, patients: int) -> list[str]:
    """Choose the cases of so many training patients. A smaller set lies within each larger one."""
    chosen = shuffled(dataset.patients_of(split.training), f"lung shots {split.seed}")[:patients]
    return [case for case in split.training if dataset.cases[case].patient in chosen]


def check_split(split: Split, path: Path, inspect: Inspect) -> None:
    """Refuse a listed case that cannot be used, rather than drop it, and one scan under two names."""
    digests, problems = inspect(split.test + split.training)
    for case, problem in problems.items():
        raise TumSamError(
            f"{len(problems)} case(s) of {path} cannot be used: {', '.join(problems)}. {case}: {problem} "
            "Repair them, or leave them out of the split."
        )
    trained_on = {digests[case]: case for case in split.training}
    for case in split.test:
        if twin := trained_on.get(digests[case]):
            raise TumSamError(f"{path} leaks: test case {case} has the same scan as training case {twin}. Remove one.")


def write_split(split: Split, path: Path) -> None:
    with fresh_file(path) as new:
        write_json(new, {"format_version": FORMAT_VERSION} | asdict(split))


def read_split(path: Path, dataset: Dataset) -> Split:
    """Read a table or JSON that names cases or patients. One that TumSam saved keeps its seed and its origin."""
    rows, own = _from_json(path) if path.suffix.lower() == ".json" else (_from_table(path), {})
    known = {folded(patient): dataset.cases_of([patient]) for patient in dataset.patients_of(dataset.cases)}
    known |= {folded(case): [case] for case in dataset.cases}
    sets: dict[str, set[str]] = {"training": set(), "test": set()}
    unknown = []
    for name, side in rows:
        if side in sets:
            cases = known.get(folded(name)) or known.get(folded(stem(Path(name.replace("\\", "/")))))
            sets[side].update(cases or ())
            unknown += [] if cases else [name]
    if unknown:
        raise TumSamError(
            f"{path} names {len(unknown)} case(s) that the data lacks, such as {unknown[0]!r}; the data's are named "
            f"like {min(dataset.cases)!r}. Correct the names, or give the data that the split was made for."
        )
    training, test = sorted(sets["training"]), sorted(sets["test"])
    if both := sorted(set(dataset.patients_of(training)) & set(dataset.patients_of(test))):
        raise TumSamError(
            f"{path} leaks {len(both)} patient(s) from training into the test set, such as {both[0]}. "
            "Put all cases of a patient on one side."
        )
    if not test:
        raise TumSamError(f"{path} has no test case. Mark at least one as 'test'.")
    return Split(dataset.name, own.get("origin", "given"), own.get("seed", 0), training, test, own.get("excluded", {}))


def _from_table(path: Path) -> list[tuple[str, str]]:
    table = read_table(path, [CASE_COLUMNS + PATIENT_COLUMNS, _SET_COLUMNS])
    naming, column = table.column(CASE_COLUMNS + PATIENT_COLUMNS), table.column(_SET_COLUMNS)
    # The table may know of a patient's several cases where their names do not show it.
    patients = table.names(table.column(PATIENT_COLUMNS) or naming)
    rows, sides = [], dict[str, str]()
    for row, name, patient in zip(table.rows, table.names(naming), patients, strict=True):
        if not (side := _SETS.get(folded(row[column]))):
            raise table.error(row, f"its {column} is {row[column]!r}. Write one of: training, test, unused.")
        if side != "unused" and sides.setdefault(patient, side) != side:
            raise table.error(row, f"it leaks {patient} from training into the test set. Keep a patient on one side.")
        rows.append((name, side))
    return rows


def _from_json(path: Path) -> tuple[list[tuple[str, str]], dict]:
    if path.stat().st_size > MAX_TABLE_MB * 1e6:
        raise TumSamError(f"{path} is larger than {MAX_TABLE_MB} MB, the limit for a split. Give the split's own file.")
    try:
        # As pairs, because a key that is written twice must not hide the first list.
        pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)
        content, rows = dict(pairs), []
        for key, names in pairs:
            side = _SETS.get(folded(key))
            if side in ("training", "test") and isinstance(names, list):
                rows += [(str(name), side) for name in names]
            elif side != "unused" and (side or isinstance(names, list)):
                raise ValueError(f"{key!r} is not a list of training or test cases")
        version = content.get("format_version", 0)
        check_format_version(version, FORMAT_VERSION, path)
        if not version or content.get("origin") not in ("seeded", "given", "none"):
            return rows, {}
        return rows, {"origin": content["origin"], "seed": int(content["seed"]), "excluded": dict(content["excluded"])}
    except TumSamError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        example = '{"training": ["LUNG1-001"], "test": ["LUNG1-002"]}'
        raise TumSamError(f"{path} is not a split ({error}). Write it as {example}.") from error
