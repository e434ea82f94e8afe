"""The packages that each kind of work needs, as the project itself declares them."""

import re
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Literal

Purpose = Literal["contouring", "reports"]
PURPOSES: tuple[Purpose, ...] = ("contouring", "reports")

_PACKAGE = Path(__file__).resolve().parents[1]
_PROJECT_FILES = (_PACKAGE / "pyproject.toml", _PACKAGE.parents[1] / "pyproject.toml")  # the extension, a checkout
_MODULES = {"pillow": "PIL", "scikit-learn": "sklearn"}


def requirements(purpose: Purpose) -> list[str]:
    """Contouring needs all that reports need, and more."""
    basic, networks = _declared()
    return basic + networks if purpose == "contouring" else basic


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def module_of(name: str) -> str:
    return _MODULES.get(name, name.replace("-", "_"))


def _declared() -> tuple[list[str], list[str]]:
    for path in _PROJECT_FILES:
        project = tomllib.loads(path.read_text(encoding="utf-8")).get("project", {}) if path.is_file() else {}
        if project.get("name") == "tumsam":
            return project["dependencies"], project["optional-dependencies"]["segment"]
    lines = [line.partition(";") for line in metadata.requires("tumsam") or ()]
    return (
        [requirement for requirement, _, marker in lines if "extra" not in marker],
        [requirement.strip() for requirement, _, marker in lines if re.search("extra == .segment.", marker)],
    )
