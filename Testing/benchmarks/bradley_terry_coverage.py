"""Bias of the Bradley-Terry estimates, and how often their 95% intervals hold the truth, beside plain BCa.

Usage: python Testing/benchmarks/bradley_terry_coverage.py [STUDIES PER SCENARIO]
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np

from tumsam.stats.bootstrap import bca_interval
from tumsam.stats.bradley_terry_intervals import PatientFit, RankingOptions

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.simulated_comparisons import SOURCES, population_abilities, simulate

MODERATE, STRONG, OVERWHELMING = (0.6, 0, -0.2, -0.4), (1.4, -0.6, -0.3, -0.5), (4.5, -1.5, -1.5, -1.5)
SCENARIOS = [  # name, abilities, patients, SD of a source's ability between patients
    ("moderate", MODERATE, 20, 0.0),
    ("moderate", MODERATE, 20, 0.5),
    ("moderate", MODERATE, 20, 1.0),
    ("strong", STRONG, 20, 0.5),
    ("strong", STRONG, 20, 1.0),
    ("overwhelming", OVERWHELMING, 20, 1.0),
    ("strong", STRONG, 10, 1.0),
    ("strong", STRONG, 5, 1.0),
    ("strong", STRONG, 3, 1.0),
]


def measure(abilities, patients, patient_sd, studies):
    random = np.random.default_rng(1)
    weights = np.vstack([np.eye(4), *(np.eye(4)[one] - np.eye(4)[other] for one, other in combinations(range(4), 2))])
    truth = weights @ population_abilities(abilities, patient_sd)
    errors, covered, covered_by_bca = [], [], []
    for _ in range(studies):
        comparisons = simulate(random, abilities, patients, patient_sd)
        fit = PatientFit.of(comparisons, RankingOptions())
        contrasts = np.zeros((len(weights), len(fit.optimum)))
        contrasts[:, [fit.regression.sources.index(source) for source in SOURCES]] = weights
        names = np.array([one.patient for one in comparisons])
        rows = fit.regression.row_of_comparison
        without = np.array([np.bincount(rows, names != name) for name in np.unique(names)])
        jackknife = fit.regression.model.minimum(without, fit.optimum)
        ours = fit.estimates(contrasts)
        plain = [bca_interval(fit.optimum @ one, fit.replicates @ one, jackknife @ one) for one in contrasts]
        errors.append((contrasts @ fit.optimum - truth)[:4])
        for tally, intervals in ((covered, ours), (covered_by_bca, plain)):
            tally.append([one.low <= true <= one.high for one, true in zip(intervals, truth, strict=True)])
    return np.mean(errors, axis=0)[0], np.std(errors, axis=0)[0], np.array(covered), np.array(covered_by_bca)


if __name__ == "__main__":
    studies = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print(f"{studies} simulated studies per scenario. Bias and SD are those of the best source's ability.")
    for name, abilities, patients, patient_sd in SCENARIOS:
        bias, spread, ours, plain = measure(abilities, patients, patient_sd, studies)
        print(
            f"{name:12} {patients:2} patients, patient SD {patient_sd}: bias {bias:+.3f} (SD {spread:.2f}); coverage "
            f"of abilities {ours[:, :4].mean():.1%}, of win probabilities {ours[:, 4:].mean():.1%} "
            f"(each {ours.mean(axis=0).min():.1%} to {ours.mean(axis=0).max():.1%}); plain BCa {plain.mean():.1%}",
            flush=True,
        )
