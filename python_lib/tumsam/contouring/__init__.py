"""From a scan, a prompt or a cohort to a folder of results."""

from tumsam.contouring.scan import ContourJob, contour

__all__ = ["ContourJob", "contour"]
