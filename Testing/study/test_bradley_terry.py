import math

import choix
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score

import tumsam
from support.simulated_comparisons import SIDE_BIAS, SOURCES, left_wins_design, population_abilities, simulate
from tumsam.stats import Comparison, RankingOptions, rank_sources
from tumsam.stats.agreement import agreement
from tumsam.stats.bootstrap import resample_weights
from tumsam.stats.bradley_terry_fit import as_regression
from tumsam.stats.bradley_terry_intervals import PatientFit

STRONG = (1.4, -0.6, -0.3, -0.5)
# The two tables and their coefficients are those of R's BradleyTerry2 1.1-2 (data "citations" and "baseball").
JOURNALS = ("Biometrika", "Comm Statist", "JASA", "JRSS-B")
CITED_BY = [[0, 730, 498, 221], [33, 0, 68, 17], [320, 813, 0, 142], [284, 276, 325, 0]]
TEAMS = ("Milwaukee", "Detroit", "Toronto", "New York", "Boston", "Cleveland", "Baltimore")
HOME_AND_AWAY_WINS = [
    "00 43 42 43 61 42 60",
    "33 00 42 43 60 61 43",
    "25 43 00 24 43 42 60",
    "33 51 25 00 43 42 61",
    "51 25 33 42 00 52 60",
    "25 33 34 43 42 00 24",
    "25 15 16 24 16 34 00",
]


def games():
    for home, line in zip(TEAMS, HOME_AND_AWAY_WINS, strict=True):
        for away, (won, lost) in zip(TEAMS, line.split(), strict=True):
            yield from [Comparison(home, away, winner_side="left")] * int(won)
            yield from [Comparison(away, home, winner_side="right")] * int(lost)


def paper_sized():
    return simulate(np.random.default_rng(0), STRONG, lesions=4)


def exact(ridge):
    return LogisticRegression(C=1 / ridge, fit_intercept=False, solver="newton-cholesky", tol=1e-12)


def test_journal_citations_equal_the_published_abilities():
    pairs = [(JOURNALS[i], JOURNALS[j]) for (i, j), count in np.ndenumerate(CITED_BY) for _ in range(count)]
    abilities = tumsam.bradley_terry(*zip(*pairs, strict=True), ridge=0).abilities
    found = [abilities[name] - abilities["Biometrika"] for name in JOURNALS]
    assert found == pytest.approx([0, -2.94907250, -0.47956977, 0.26895406], abs=1e-6)


def test_baseball_equals_the_published_abilities():
    abilities = tumsam.bradley_terry([one.winner for one in games()], [one.loser for one in games()], 0).abilities
    found = [abilities[name] - abilities["Baltimore"] for name in TEAMS]
    assert found == pytest.approx([1.58135588, 1.43640843, 1.29448512, 1.24761785, 1.10769771, 0.68385277, 0], abs=1e-6)


def test_side_bias_equals_the_published_home_advantage():
    regression = as_regression(list(games()), ridge=0)
    fitted = dict(zip([*regression.sources, "home"], regression.optimum(), strict=True))
    found = [fitted[name] - fitted["Baltimore"] for name in TEAMS]
    assert found == pytest.approx([1.61955499, 1.47535721, 1.32711040, 1.28134040, 1.14380265, 0.70469446, 0], abs=1e-6)
    assert fitted["home"] == pytest.approx(0.30226066, abs=1e-6)


@given(
    st.lists(st.permutations(range(5)).map(lambda order: tuple(order[:2])), min_size=1, max_size=60),
    st.sampled_from([0.01, 0.1, 10]),
)
def test_any_table_equals_choix(pairs, ridge):
    fit = tumsam.bradley_terry(*([str(pair[place]) for pair in pairs] for place in (0, 1)), ridge=ridge)
    theirs = choix.opt_pairwise(5, pairs, alpha=ridge / 2, tol=1e-9)
    assert fit.abilities == pytest.approx({name: theirs[int(name)] for name in fit.abilities}, abs=1e-5)


@pytest.mark.parametrize("ridge", [0.1, 100])
def test_abilities_and_side_biases_equal_ridge_logistic_regression(ridge):
    theirs = exact(ridge).fit(*left_wins_design(paper_sized())).coef_[0]
    ranking = rank_sources(paper_sized(), RankingOptions(ridge=ridge, resamples=20))
    found = [ranking.abilities[name].estimate for name in SOURCES]
    found += [special.logit(ranking.left_probability[name].estimate) for name in SIDE_BIAS]
    assert found == pytest.approx(theirs, abs=1e-7)


def test_bootstrap_fits_equal_refits_of_resampled_patients():
    comparisons = paper_sized()
    fit = PatientFit.of(comparisons, RankingOptions(resamples=5))
    design, left_wins = left_wins_design(comparisons)
    _, patient = np.unique([one.patient for one in comparisons], return_inverse=True)
    for ours, weights in zip(fit.replicates, resample_weights(20, 5), strict=True):
        theirs = exact(0.1).fit(design, left_wins, weights[patient]).coef_[0]
        assert [ours[fit.regression.sources.index(name)] for name in SOURCES] == pytest.approx(theirs[:4], abs=1e-7)


def test_the_published_coding_equals_scikit_learn_and_shrinks_the_preference():
    comparisons = paper_sized()
    names = [*SOURCES, *{f"patient {one.patient}" for one in comparisons}, *(f"reader {name}" for name in SIDE_BIAS)]
    design = np.zeros((len(comparisons), len(names)))
    for row, one in zip(design, comparisons, strict=True):
        columns = (one.winner, one.loser, f"patient {one.patient}", f"reader {one.reader}")
        row[list(map(names.index, columns))] = 1, -1, 1, 1
    # scikit-learn needs two classes; a mirrored row with the outcome 0 has the same likelihood.
    signs = np.resize([1, -1], len(design))
    theirs = exact(1000).fit(design * signs[:, None], signs > 0).coef_[0]
    published = rank_sources(comparisons, RankingOptions("published", 1000, 50))
    assert [published.abilities[name].estimate for name in SOURCES] == pytest.approx(theirs[:4], abs=1e-7)
    assert 0.53 < published.win_probability["AI"]["A"].estimate < 0.57
    assert rank_sources(comparisons).win_probability["AI"]["A"].estimate > 0.8


def test_intervals_cover_about_95_percent_and_are_not_needlessly_wide():
    random, truth = np.random.default_rng(2), population_abilities(STRONG, 0.7)
    found = []
    for _ in range(80):
        abilities = rank_sources(simulate(random, STRONG, patient_sd=0.7), RankingOptions(resamples=200)).abilities
        found.append([list(vars(abilities[name]).values()) for name in SOURCES])
    estimates, lows, highs = np.transpose(found, (2, 0, 1))
    assert 0.92 <= np.mean((lows <= truth) & (truth <= highs)) <= 0.98
    assert estimates.mean(axis=0) == pytest.approx(truth, abs=0.05)
    assert np.mean(highs - lows) < 1.25 * 2 * 1.96 * estimates.std(axis=0).mean()


@pytest.mark.parametrize(("patients", "least", "most"), [(3, 0.2, 0.5), (20, 0.75, 0.9)])
def test_a_source_that_always_wins_is_finite_and_claims_only_what_the_patients_support(patients, least, most):
    comparisons = [Comparison("AI", "A", f"p{patient}") for patient in range(patients) for _ in range(30)]
    chance = rank_sources(comparisons).win_probability["AI"]["A"]
    assert least < chance.low < most
    assert 0.98 < chance.estimate <= chance.high < 1


def test_one_patient_gives_no_interval():
    chance = rank_sources([Comparison("a", "b", "p")] * 9 + [Comparison("b", "a", "p")]).win_probability["a"]["b"]
    assert chance.estimate == pytest.approx(0.9, abs=0.02)
    assert not chance.has_interval


def test_unconnected_groups_are_never_ranked_against_each_other():
    fit = tumsam.bradley_terry("aabcc", "bbadd")
    assert fit.groups == (("a", "b"), ("c", "d"))
    assert math.isnan(fit.win_probability("a", "c"))
    assert fit.abilities["a"] == pytest.approx(tumsam.bradley_terry("aab", "bba").abilities["a"])


def test_a_tie_is_half_a_win_for_each():
    tied = [Comparison("a", "b")] * 3 + [Comparison("b", "a", tie=True)] * 2
    expected = tumsam.bradley_terry("aaaab", "bbbba").abilities["a"]
    assert rank_sources(tied).abilities["a"].estimate == pytest.approx(expected)


@given(
    st.lists(
        st.tuples(st.permutations("abcd"), st.sampled_from("pqr"), st.sampled_from(["left", "right"]), st.booleans()),
        min_size=1,
        max_size=25,
    ),
    st.sampled_from([0.001, 0.1, 1000]),
)
def test_any_small_study_converges_to_intervals_that_hold_their_estimates(rows, ridge):
    comparisons = [Comparison(order[0], order[1], patient, "r", side, tie) for order, patient, side, tie in rows]
    ranking = rank_sources(comparisons, RankingOptions(ridge=ridge, resamples=50))
    for value in ranking.abilities.values():
        assert math.isfinite(value.estimate)
        assert not value.has_interval or value.low <= value.estimate <= value.high


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("ab", "b"), "2 winners and 1 losers"),
        (("a", "a"), "itself"),
        (("", ""), "no comparisons"),
        (("a", "b", 0), "never lose"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(tumsam.TumSamError, match=cause):
        tumsam.bradley_terry(*arguments)


def test_the_interval_of_kappa_equals_scipys_bootstrap():
    random = np.random.default_rng(0)
    first = random.choice(list("abc"), 150)
    second = np.where(random.random(150) < 0.6, first, random.choice(list("abc"), 150))
    kappa = agreement(list(first), list(second), list(map(str, range(150))), "abc").kappa

    def two_way(one, other, axis):
        chance = sum((one == label).mean(axis) * (other == label).mean(axis) for label in range(3))
        return ((one == other).mean(axis) - chance) / (1 - chance)

    codes = [np.unique(labels, return_inverse=True)[1] for labels in (first, second)]
    theirs = stats.bootstrap(codes, two_way, paired=True, random_state=0).confidence_interval
    assert kappa.estimate == pytest.approx(cohen_kappa_score(first, second))
    assert (kappa.low, kappa.high) == pytest.approx(theirs, abs=0.015)
