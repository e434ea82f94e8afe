"""Rigid registration of two scans of one head, MR or CT, and the check that it succeeded."""

from tumsam.imaging.space.registration.pose import Registration, RegistrationError
from tumsam.imaging.space.registration.steps import Fit, register

__all__ = ["Fit", "Registration", "RegistrationError", "register"]
