"""2,000 patient-level bootstrap fits, against refitting each resample with scikit-learn.

Usage: python Testing/benchmarks/bradley_terry_speed.py
"""

import sys
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from tumsam.stats.bootstrap import resample_weights
from tumsam.stats.bradley_terry_intervals import PatientFit, RankingOptions, rank_sources

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.simulated_comparisons import SOURCES, left_wins_design, simulate


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def refit(comparisons, options):
    design, left_wins = left_wins_design(comparisons)
    _, patient = np.unique([one.patient for one in comparisons], return_inverse=True)
    model = LogisticRegression(C=1 / options.ridge, fit_intercept=False, solver="newton-cholesky")
    return np.array(
        [
            model.fit(design, left_wins, weights[patient]).coef_[0]
            for weights in resample_weights(patient.max() + 1, options.resamples, options.seed)
        ]
    )


if __name__ == "__main__":
    comparisons = simulate(np.random.default_rng(0), (1.4, -0.6, -0.3, -0.5), lesions=4)
    options = RankingOptions()
    sources = PatientFit.of(comparisons, options).regression.sources
    ours, our_seconds = timed(lambda: PatientFit.of(comparisons, options).replicates)
    _, whole_seconds = timed(lambda: rank_sources(comparisons, options))
    theirs, their_seconds = timed(lambda: refit(comparisons, options))
    gap = np.abs(ours[:, [sources.index(name) for name in SOURCES]] - theirs[:, :4]).max()
    print(f"{len(comparisons)} comparisons, {options.resamples} resamples; abilities differ by at most {gap:.0e}")
    print(
        f"scikit-learn {their_seconds:.2f} s; ours {our_seconds:.3f} s, {their_seconds / our_seconds:.0f} times faster"
    )
    print(f"ours with every interval {whole_seconds:.3f} s, {their_seconds / whole_seconds:.0f} times faster")
