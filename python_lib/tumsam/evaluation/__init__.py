"""Cohorts of contours against one rater or a consensus of several."""

from tumsam.evaluation.cohort import Cohort, Source, gather_cohort, with_selections
from tumsam.evaluation.options import EvaluationOptions, Margins
from tumsam.evaluation.results import Evaluation, evaluate
from tumsam.imaging.selection import Selection

__all__ = [
    "Cohort",
    "Evaluation",
    "EvaluationOptions",
    "Margins",
    "Selection",
    "Source",
    "evaluate",
    "gather_cohort",
    "with_selections",
]
