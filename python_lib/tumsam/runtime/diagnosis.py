"""What is right and wrong with the running Python, for `tumsam doctor` and for the panels."""

import os
import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Literal

from tumsam import __version__
from tumsam.errors import TumSamError
from tumsam.progress import Progress, silent
from tumsam.runtime.graphics import Card, check_platform, first_card, index_of
from tumsam.runtime.requirements import Purpose, module_of, name_of, requirements
from tumsam.runtime.start import PACKAGES_VARIABLE


@dataclass(frozen=True)
class DiagnosisLine:
    """One line of a diagnosis. With a warning the work can be done, if slowly. With a problem it cannot."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.level:8} {self.subject}: {self.text}"


def diagnose(purpose: Purpose, quick: bool = False, progress: Progress = silent) -> Iterator[DiagnosisLine]:
    """Check this Python. A quick check reads versions; a full one imports each package, and tries the graphics card."""
    yield DiagnosisLine("ok", "TumSam", __version__)
    yield DiagnosisLine("ok", "Python", f"{platform.python_version()} on {platform.machine()}, {sys.executable}")
    yield DiagnosisLine("ok", "Packages", os.environ.get(PACKAGES_VARIABLE, "this Python's own"))
    wanted, usable = requirements(purpose), set()
    for done, requirement in enumerate(wanted):
        progress("Checking the packages", done, len(wanted))
        finding = _package(requirement, quick)
        usable |= {finding.subject} if finding.level == "ok" else set()
        yield finding
    if purpose == "contouring" and "torch" not in usable:
        try:
            check_platform()
        except TumSamError as error:
            yield DiagnosisLine("problem", "Platform", str(error))
    elif purpose == "contouring" and not quick:
        progress("Checking the graphics card")
        yield device_finding(first_card())


def device_finding(card: Card | None) -> DiagnosisLine:
    from tumsam.networks.device import choose_hardware

    hardware = choose_hardware()
    if hardware.device.type != "cpu":
        return DiagnosisLine("ok", "Device", f"{hardware.name}; a test computation ran on it")
    if card is None:
        return DiagnosisLine("ok", "Device", "the CPU; no graphics card that PyTorch can use was found")
    if card.build is None:
        remedy = f"No PyTorch build runs on it with driver {card.driver}. A newer driver may help."
    else:
        remedy = (
            f"It needs the {card.build} build. In Slicer, press Install or repair; elsewhere run: "
            f"pip install --force-reinstall torch torchvision --index-url {index_of(card.build)}"
        )
    return DiagnosisLine("warning", "Device", f"the CPU, as this PyTorch cannot use the {card.name}. {remedy}")


def _package(requirement: str, quick: bool) -> DiagnosisLine:
    name = name_of(requirement)
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return DiagnosisLine("problem", name, "not installed")
    if not _satisfies(version, requirement):
        return DiagnosisLine("problem", name, f"{version} is installed, but {requirement} is needed")
    if not quick:
        try:
            import_module(module_of(name))
        except Exception as error:  # a damaged package can raise anything
            return DiagnosisLine("problem", name, f"{version} is installed, but cannot be imported ({error})")
    return DiagnosisLine("ok", name, version)


def _satisfies(version: str, requirement: str) -> bool:
    try:
        from packaging.requirements import Requirement
    except ImportError:
        return True  # packaging is a requirement too, so its absence is reported
    return Requirement(requirement).specifier.contains(version, prereleases=True)
