import math

import numpy as np
import pytest
from scipy import stats

from tumsam.stats.significance import RankTest, holm, kruskal_wallis, wilcoxon


@pytest.mark.parametrize(("pairs", "values"), [(1, 99), (5, 4), (8, 3), (9, 6), (13, 10**6), (14, 5), (80, 10**6)])
def test_wilcoxon_equals_scipy_with_and_without_ties(pairs, values):
    first, second = np.random.default_rng(pairs).integers(values, size=(2, pairs))
    ours, peer = wilcoxon(first, second), stats.wilcoxon(first, second)
    assert (ours.statistic, ours.p) == pytest.approx((peer.statistic, peer.pvalue))


def test_kruskal_wallis_equals_scipy():
    groups = [[1, 2, 2, 5], [3, 4, 9], [7, 8, 8, 9]]
    assert kruskal_wallis([*groups, []]) == RankTest(*stats.kruskal(*groups))


def test_samples_that_are_equal_or_empty():
    assert wilcoxon([1, 2], [1, 2]).p == kruskal_wallis([[1, 1], [1]]).p == 1
    assert math.isnan(wilcoxon([], []).p)
    assert math.isnan(kruskal_wallis([[1, 2], []]).p)


def test_holm():
    adjusted = holm([0.04, math.nan, 0.01, 0.03, 0.6])
    np.testing.assert_allclose(adjusted, [0.09, math.nan, 0.04, 0.09, 0.6])
