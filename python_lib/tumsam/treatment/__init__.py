"""Targets for a planning system: GTVs and PTVs on the planning CT, with standard names."""

from tumsam.treatment.export import TargetJob, make_targets
from tumsam.treatment.job import TargetSet
from tumsam.treatment.options import TargetOptions
from tumsam.treatment.targets import Target

__all__ = ["Target", "TargetJob", "TargetOptions", "TargetSet", "make_targets"]
