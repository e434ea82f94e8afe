import math
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tumsam.stats.bootstrap import bca_interval, clustered_mean, clustered_proportion, clustered_rate
from tumsam.stats.differences import clustered_difference


def cohort(seed, patients):
    """Skewed values with mean 1, which are alike within a patient."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), 1 + random.poisson(3, patients))
    return random.gamma(6, 1 / 6, patients)[patient] * random.gamma(9, 1 / 9, patient.size), patient


def scipy_bca(values, patient, replicates):
    totals, counts = np.bincount(patient, values), np.bincount(patient)
    return stats.bootstrap(
        (totals, counts),
        lambda totals, counts, axis: totals.sum(axis) / counts.sum(axis),
        paired=True,
        n_resamples=replicates,
        method="BCa",
        random_state=np.random.default_rng(1),
    )


@pytest.mark.parametrize(("seed", "patients"), [(0, 6), (1, 20), (2, 105)])
def test_the_interval_equals_scipys_on_the_same_resamples(seed, patients):
    values, patient = cohort(seed, patients)
    peer = scipy_bca(values, patient, 2000)
    jackknife = [values[patient != one].mean() for one in range(patients)]
    ours = bca_interval(np.bincount(patient, values).sum() / patient.size, peer.bootstrap_distribution, jackknife)
    assert (ours.low, ours.high) == pytest.approx(peer.confidence_interval, rel=1e-9)


@pytest.mark.parametrize("patients", [20, 105])
def test_our_own_resamples_agree_with_scipys(patients):
    values, patient = cohort(3, patients)
    ours, peer = clustered_mean(values, patient), scipy_bca(values, patient, 20000).confidence_interval
    assert ours.estimate == pytest.approx(values.mean())
    # With 2,000 resamples, the far limit has a standard error of about 3% of the width.
    assert (ours.low, ours.high) == pytest.approx(tuple(peer), abs=0.09 * (peer.high - peer.low))


def test_more_lesions_of_the_same_patients_do_not_narrow_the_interval():
    values, patient = cohort(0, 20)
    once, tenfold = clustered_mean(values, patient), clustered_mean(np.tile(values, 10), np.tile(patient, 10))
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))
    assert clustered_mean(values, [f"p{-one}" for one in patient]) == once


@pytest.mark.parametrize("patients", [4, 30])
def test_intervals_hold_the_truth_about_as_often_as_they_claim(patients):
    intervals = [clustered_mean(*cohort(seed, patients)) for seed in range(200)]
    assert 0.89 <= np.mean([one.low <= 1 <= one.high for one in intervals]) <= 0.99


def test_a_perfect_record_is_not_certainty():
    found = clustered_proportion([True] * 20, range(20))
    assert (found.low, found.high) == pytest.approx(tuple(stats.binomtest(20, 20).proportion_ci()))
    assert found.low < clustered_proportion([True] * 60, np.arange(60) // 3).low < 0.025 ** (1 / 60)
    none = clustered_rate([0] * 20, range(20))
    assert (none.low, none.high) == pytest.approx((0, -math.log(0.025) / 20))


@pytest.mark.parametrize(("patients", "lesions"), [(5, 4), (16, 4), (20, 36), (100, 1)])
def test_another_miss_never_raises_the_lower_limit(patients, lesions):
    patient = np.tile(np.arange(patients), lesions)
    lows = [clustered_proportion(np.arange(patient.size) >= missed, patient).low for missed in range(5)]
    assert lows == sorted(lows, reverse=True)


def test_with_one_value_for_each_patient_and_no_skew_a_difference_is_the_paired_t_test():
    values = 0.4 + np.linspace(-1, 1, 17) ** 3
    ours, peer = clustered_difference(values, range(17)), stats.ttest_1samp(values, 0)
    assert (ours.p, ours.estimate.low, ours.estimate.high) == pytest.approx((peer.pvalue, *peer.confidence_interval()))
    count = ours.patients_to_exclude(values.mean() - values.std(ddof=1) / 2)
    assert count == 34  # the textbook sample size for 80% power at half a standard deviation


@given(st.integers(0, 10**6), st.sampled_from([-1, 1]))
def test_at_either_limit_of_a_skewed_difference_p_is_five_percent(seed, sign):
    values, patient = cohort(seed, 12)
    interval = clustered_difference(sign * values, patient).estimate
    for limit in (interval.low, interval.high):
        assert clustered_difference(sign * values - limit, patient).p == pytest.approx(0.05)


def test_one_patient_gives_no_interval_and_none_gives_no_estimate():
    for estimator in (clustered_mean, clustered_proportion, clustered_rate):
        np.testing.assert_equal(astuple(estimator([1, 0], ["a", "a"])), (0.5, np.nan, np.nan))
        assert np.isnan(astuple(estimator([], []))).all()


@pytest.mark.parametrize(("patients", "p"), [(2, 0.5), (5, 0.0625), (6, 0.03125)])
def test_patients_who_all_have_the_same_difference_prove_no_more_than_their_signs(patients, p):
    difference = clustered_difference([2**0.5 - 1] * patients, range(patients))
    assert difference.p == stats.binomtest(patients, patients).pvalue == p
    assert difference.estimate.has_interval == (p < 0.05)
    assert clustered_difference([0] * patients, range(patients)).p == 1
