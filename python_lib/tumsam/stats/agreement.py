"""How well two sets of verdicts on the same items agree."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tumsam.stats.bootstrap import FEW_PATIENTS, Estimate, bca_interval, clustered_proportion, resample_weights


@dataclass(frozen=True)
class Agreement:
    """The first verdicts serve as the reference. Kappa is NaN if both sets use one and the same label throughout.

    F1, precision and recall are scikit-learn's macro averages over the labels that either set uses.
    """

    count: int
    labels: tuple[str, ...]
    confusion: list[list[int]]  # a row for each first verdict, a column for each second
    accuracy: Estimate
    kappa: Estimate  # no interval for few patients, where the bootstrap is too narrow
    balanced_accuracy: Estimate
    f1: Estimate
    precision: Estimate
    recall: Estimate


def agreement(first: Sequence[str], second: Sequence[str], patients: Sequence[str], labels: Sequence[str]) -> Agreement:
    from sklearn import metrics  # Slicer does not bundle it

    if not first:
        empty = [[0] * len(labels) for _ in labels]
        return Agreement(0, tuple(labels), empty, *[Estimate(math.nan)] * 6)
    before, after = ([labels.index(label) for label in verdicts] for verdicts in (first, second))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about labels that one set never uses, which is usual with few repeats
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            before, after, average="macro", zero_division=0
        )
        return Agreement(
            count=len(first),
            labels=tuple(labels),
            confusion=metrics.confusion_matrix(before, after, labels=range(len(labels))).tolist(),
            accuracy=clustered_proportion(np.equal(before, after), patients),
            kappa=_with_interval(float(metrics.cohen_kappa_score(before, after)), before, after, patients),
            balanced_accuracy=Estimate(float(metrics.balanced_accuracy_score(before, after))),
            f1=Estimate(float(f1)),
            precision=Estimate(float(precision)),
            recall=Estimate(float(recall)),
        )


def _with_interval(kappa: float, before: list[int], after: list[int], patients: Sequence[str]) -> Estimate:
    names, patient = np.unique(patients, return_inverse=True)
    if len(names) < FEW_PATIENTS:
        return Estimate(kappa)
    # Kappa needs only sums: how often each set used each label, and how often the two matched.
    one_hot = np.eye(max(*before, *after) + 1)
    sums = np.zeros((len(names), 2 * len(one_hot) + 1))
    np.add.at(sums, patient, np.column_stack([one_hot[before], one_hot[after], np.equal(before, after)]))
    return bca_interval(kappa, _kappas(resample_weights(len(names)) @ sums), _kappas(sums.sum(axis=0) - sums))


def _kappas(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    first, second = np.split(sums[:, :-1], 2, axis=1)
    count = first.sum(axis=1)
    by_chance = (first * second).sum(axis=1) / count
    with np.errstate(invalid="ignore"):
        return (sums[:, -1] - by_chance) / (count - by_chance)
