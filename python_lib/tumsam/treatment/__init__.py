"""Targets for a planning system: GTVs and PTVs on the planning CT, with standard names."""

from tumsam.treatment.export import TargetJob, make_targets
from tumsam.treatment.job import TargetOptions, TargetSet
from tumsam.treatment.targets import Target

__all__ = ["Target", "TargetJob", "TargetOptions", "TargetSet", "make_targets"]
