"""Intervals, tests and models for results that cluster by patient."""

from tumsam.stats.bootstrap import Estimate, bca_interval, clustered_mean, clustered_proportion, clustered_rate
from tumsam.stats.bradley_terry_fit import BradleyTerryFit, Comparison, bradley_terry
from tumsam.stats.bradley_terry_intervals import Ranking, RankingOptions, rank_sources

__all__ = [
    "BradleyTerryFit",
    "Comparison",
    "Estimate",
    "Ranking",
    "RankingOptions",
    "bca_interval",
    "bradley_terry",
    "clustered_mean",
    "clustered_proportion",
    "clustered_rate",
    "rank_sources",
]
