"""Who and what the cohort holds, in all and by dataset."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tumsam.cohorts import Case
from tumsam.evaluation.patients import NOT_GIVEN, Patient
from tumsam.evaluation.scores import Size
from tumsam.grouping import grouped
from tumsam.stats.significance import RankTest, kruskal_wallis

_PAPERS_SMALLEST_MM = 5


@dataclass(frozen=True)
class Quartiles:
    median: float = math.nan
    q1: float = math.nan
    q3: float = math.nan

    @classmethod
    def of(cls, values: Iterable[float]) -> "Quartiles":
        known = [value for value in values if not math.isnan(value)]
        return cls(*np.percentile(known, [50, 25, 75]).tolist()) if known else cls()


@dataclass(frozen=True)
class Group:
    """A dataset's row of the cohort table. Sex and age count each patient once, at the youngest age given."""

    dataset: str
    patients: int
    cases: int
    female: int
    male: int
    ages_known: int
    age_mean_years: float
    age_sd_years: float
    lesions: int
    lesions_per_case: Quartiles
    diameter_mm: Quartiles
    volume_ml: Quartiles
    area_mm2: Quartiles


@dataclass(frozen=True)
class Description:
    """The cohort table. `datasets` and `tests` are empty unless there are several datasets."""

    whole: Group
    datasets: list[Group]
    tests: dict[str, RankTest]
    sizes: dict[str, list[list[Size]]] = field(repr=False)  # each case's lesions, by dataset

    @property
    def groups(self) -> list[Group]:
        return [*self.datasets, self.whole]

    @property
    def specks(self) -> int:
        """How many lesions are too small for the TUM-SAM paper, and for `tumsam segment`."""
        sizes = (size for cases in self.sizes.values() for case in cases for size in case)
        return sum(size.diameter_mm < _PAPERS_SMALLEST_MM for size in sizes)


def describe(cases: Sequence[Case], known: Mapping[str, Patient], sizes: Mapping[str, list[Size]]) -> Description:
    patients = {case.name: known.get(case.name, Patient()) for case in cases}
    datasets = grouped(cases, lambda case: patients[case.name].dataset or NOT_GIVEN)
    by_dataset = {name: [sizes[case.name] for case in members] for name, members in datasets.items()}
    whole = _group("All", cases, patients, sizes)
    if len(datasets) == 1:
        return Description(whole, [], {}, by_dataset)
    samples = by_dataset.values()
    tests = {
        "lesions_per_case": kruskal_wallis([[len(case) for case in sample] for sample in samples]),
        "diameter_mm": kruskal_wallis([[size.diameter_mm for case in sample for size in case] for sample in samples]),
    }
    return Description(whole, [_group(*dataset, patients, sizes) for dataset in datasets.items()], tests, by_dataset)


def _group(name: str, cases: Sequence[Case], known: Mapping[str, Patient], sizes: Mapping[str, list[Size]]) -> Group:
    sexes = list({case.patient: sex for case in cases if (sex := known[case.name].sex)}.values())
    aged = [(years, case.patient) for case in cases if not math.isnan(years := known[case.name].age_years)]
    ages = list({patient: years for years, patient in sorted(aged, reverse=True)}.values())
    lesions = [size for case in cases for size in sizes[case.name]]
    return Group(
        dataset=name,
        patients=len({case.patient for case in cases}),
        cases=len(cases),
        female=sexes.count("female"),
        male=sexes.count("male"),
        ages_known=len(ages),
        age_mean_years=float(np.mean(ages)) if ages else math.nan,
        age_sd_years=float(np.std(ages, ddof=1)) if len(ages) > 1 else math.nan,
        lesions=len(lesions),
        lesions_per_case=Quartiles.of(len(sizes[case.name]) for case in cases),
        diameter_mm=Quartiles.of(size.diameter_mm for size in lesions),
        volume_ml=Quartiles.of(size.volume_ml for size in lesions),
        area_mm2=Quartiles.of(size.area_mm2 for size in lesions),
    )
