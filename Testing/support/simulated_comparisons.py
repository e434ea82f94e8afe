"""Comparisons in the TUM-SAM paper's design, from simulated readers whose true preferences are known."""

from itertools import combinations

import numpy as np
from scipy import optimize, special

from tumsam.stats.bradley_terry_fit import Comparison

SOURCES = ("AI", "A", "B", "C")
SIDE_BIAS = {"A": 0.5, "B": -0.3, "C": 0.0}  # each reader is also the source of that name
VIEWS = [
    (reader, pair) for reader in SIDE_BIAS for pair in combinations(range(4), 2) if SOURCES.index(reader) not in pair
]


def simulate(random, abilities, patients=20, patient_sd=0.5, lesions=None):
    """Each source does better or worse on each patient. Lesion counts are skewed, with mean 4, unless given."""
    comparisons = []
    for patient in range(patients):
        here = np.add(abilities, random.normal(0, patient_sd, 4))
        for _ in range(lesions or 1 + random.negative_binomial(2, 0.4)):
            for reader, pair in VIEWS:
                left, right = pair if random.random() < 0.5 else pair[::-1]
                left_wins = random.random() < special.expit(here[left] - here[right] + SIDE_BIAS[reader])
                winner, loser, side = (left, right, "left") if left_wins else (right, left, "right")
                comparisons.append(Comparison(SOURCES[winner], SOURCES[loser], f"p{patient}", reader, side))
    return comparisons


def population_abilities(abilities, patient_sd):
    """What the model estimates: its unpenalised fit to infinitely many patients, by quadrature and scipy."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    design, chances = [], []
    for reader, pair in VIEWS:
        for left, right in (pair, pair[::-1]):
            design.append(np.eye(7)[left] - np.eye(7)[right] + np.eye(7)[3 + SOURCES.index(reader)])
            odds = abilities[left] - abilities[right] + SIDE_BIAS[reader] + 2**0.5 * patient_sd * nodes
            chances.append(np.average(special.expit(odds), weights=weights))
    design = np.array(design)
    theta = optimize.minimize(lambda t: np.sum(np.logaddexp(0, design @ t) - chances * (design @ t)), np.zeros(7)).x
    return theta[:4] - theta[:4].mean()


def left_wins_design(comparisons):
    """The model as a plain logistic regression: a column for each source, then one for each reader's side bias."""
    design = np.zeros((len(comparisons), len(SOURCES) + len(SIDE_BIAS)))
    for row, one in zip(design, comparisons, strict=True):
        sign = 1 if one.winner_side == "left" else -1
        row[SOURCES.index(one.winner)], row[SOURCES.index(one.loser)] = sign, -sign
        row[len(SOURCES) + list(SIDE_BIAS).index(one.reader)] = 1
    return design, np.array([one.winner_side == "left" for one in comparisons])
