"""Cohorts of contours against one rater or a consensus of several."""

from tumsam.evaluation.cohort import Cohort, Source, gather_cohort, with_selections
from tumsam.evaluation.consensus import consensus_of_files
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.results import Evaluation, evaluate
from tumsam.evaluation.selection import Selection

__all__ = [
    "Cohort",
    "Evaluation",
    "EvaluationOptions",
    "Selection",
    "Source",
    "consensus_of_files",
    "evaluate",
    "gather_cohort",
    "with_selections",
]
