"""Which models there are, and which one a name or a path means. Imports nothing that Slicer lacks."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError, setting
from tumsam.models import checks
from tumsam.models.entry import ENTRY_FILE, KINDS, DetectorEntry, Entry, RefinerEntry, StripperEntry, read_entry

BUNDLED = Path(__file__).parent / "bundled"
_DEFAULT = "starter"
_CORRECTED = ("scan_kind", "orientation")  # which an earlier release left out or had wrong


def user_folder(kind: str) -> Path:
    """Give the folder that has a subfolder for each model of this kind that the user added."""
    return Path(os.environ.get("TUMSAM_MODELS") or Path.home() / ".tumsam" / "models") / f"{kind}s"


def entries(kind: str) -> list[Entry]:
    """List the models of a kind, the preferred first. A model in the user's folder goes by its folder's name."""
    found = {entry.name: entry for entry in _bundled(kind)}
    for path in sorted(user_folder(kind).glob(f"*/{ENTRY_FILE}")):
        if (name := path.parent.name) not in found or found[name].published_file:
            found[name] = replace(_read_corrected(path.parent), name=name)
    return sorted(
        (entry for entry in found.values() if entry.kind == kind),
        key=lambda entry: (not entry.installed, -entry.preference, entry.name != _DEFAULT),
    )


def default(kind: str) -> Entry:
    name = default_name(kind)
    return next(entry for entry in entries(kind) if entry.name == name)


def default_name(kind: str) -> str:
    """Name the installed model with the highest preference. A detector must also have passed its check."""
    preferred = (entry for entry in entries(kind) if entry.installed and entry.preference > 0)
    return next((entry.name for entry in preferred if kind != "detector" or has_passed(entry)), _DEFAULT)


def checks_file() -> Path:
    return user_folder("detector").parent / "checks.json"


def has_passed(detector: Entry) -> bool | None:
    """Tell whether a detector passed every check that it was given, or None if it has had none."""
    outcomes = checks.outcomes(detector, checks_file())
    return all(outcomes.values()) if outcomes else None


def guide_owner(refiner: RefinerEntry, scan_kind: str) -> RefinerEntry:
    """Give the refiner whose guide this one uses on a kind of scan: itself, or else the starter for that kind."""
    if refiner.guide_sha256 and refiner.scan_kind in ("any", scan_kind):
        return refiner
    return find("refiner", "starter-lung" if scan_kind == "lung-ct" else _DEFAULT)


def published() -> list[Entry]:
    """List the models that can be installed, as they now are on this machine. The best detector is first."""
    found = [entry for kind in KINDS for entry in _bundled(kind)]
    return [find(entry.kind, entry.name) for entry in found if entry.published_file]


def find_published(name: str) -> Entry:
    """Find a published model as the catalogue describes it, whether or not it is installed."""
    known = {entry.name: entry for kind in KINDS for entry in _bundled(kind) if entry.published_file}
    if name.casefold() not in known:
        raise TumSamError(f"There is no model named {name} to install. Give one of: {', '.join(known)}.")
    return known[name.casefold()]


def install_notice(entry: Entry) -> str:
    """What to show before asking whether to install a published model."""
    size = f" ({entry.size_bytes / 1e6:.0f} MB)" if entry.size_bytes else ""
    lines = [
        f"{entry.title}, a {entry.kind}",
        f"Terms: {entry.terms}",
        f"Trained on: {entry.trained_on}",
        f"Validated on: {entry.validated_on}",
        f"Source: {entry.published_file}{size}, from {entry.url or entry.page}",
    ]
    if not entry.checksum:
        lines.append("No checksum of this file is known, so it cannot be verified. One is recorded as it is installed.")
    if entry.preference > max((other.preference for other in entries(entry.kind) if other.installed), default=0):
        condition = " once it has passed a check" if entry.kind == "detector" else ""
        lines.append(f"It will become the default {entry.kind}{condition}.")
    return "\n".join(lines)


def check_installed(entry: Entry) -> None:
    if not entry.installed:
        raise TumSamError(
            f"The weights of {entry.name} are missing.", f"Run: tumsam models install {entry.name}", "not_installed"
        )


def find(kind: str, name_or_path: str | os.PathLike[str] | None) -> Any:
    """Find a model by name or path: a folder from `tumsam train` or nnU-Net v2, or a file of SAM weights."""
    if name_or_path is None:
        return default(kind)
    known = entries(kind)
    path = Path(name_or_path).expanduser().resolve()
    if named := [entry for entry in known if entry.name.casefold() == str(name_or_path).casefold()]:
        if (path / ENTRY_FILE).is_file() and (here := read_entry(path)).kind == kind and here.files != named[0].files:
            raise TumSamError(f"{name_or_path} names two different models. Give {path} or {named[0].folder}.")
        return named[0]
    if not path.exists():
        names = ", ".join(entry.name for entry in known)
        raise TumSamError(
            f"There is no {kind} named {name_or_path}, and no such path. Give a path, or one of: {names}."
        )
    if (path / "work" / "job.json").exists() and not (path / ENTRY_FILE).exists():
        raise TumSamError(f"The training in {path} is not finished. Repeat its command to resume it.")
    if ((folder := _model_folder(path)) / ENTRY_FILE).is_file():
        entry = _read_corrected(folder)
        if entry.kind != kind:
            raise TumSamError(f"{folder} holds a {entry.kind}, not a {kind}. Give it with {setting(entry.kind)}.")
        if folder.is_relative_to(path) or path in [folder / name for name in (ENTRY_FILE, *entry.files)]:
            return entry
        if path.relative_to(folder).parts[0].startswith("fold_"):  # one fold or checkpoint keeps the model's settings
            checkpoints = [folder / name for name in entry.files if name.startswith("fold_")]
            is_all = checkpoints and all(checkpoint.is_relative_to(path) for checkpoint in checkpoints)
            return entry if is_all else replace(entry, folder=path, files={})
    if kind == "refiner":
        return _refiner_in_file(path)
    if path.suffix in (".zip", ".tar"):
        raise TumSamError(
            f"{path} is packed.",
            "Unpack it or, for a published model, see `tumsam models install --help`.",
            "not_installed",
        )
    unlisted = DetectorEntry if kind == "detector" else StripperEntry
    return unlisted(name=path.name, title=f"{path.name} (nnU-Net v2)", folder=path)


def _model_folder(path: Path) -> Path:
    """Find a model's own folder from one of its files or folds, or from a data set's folder with one nnU-Net."""
    folder = path if path.is_dir() else path.parent
    if (folder / ENTRY_FILE).is_file() or (folder / "plans.json").is_file():
        return folder
    if folder.name.startswith("fold_"):
        return folder.parent
    inner = [plans.parent for pattern in ("*", "*/*") for plans in path.glob(f"{pattern}/plans.json")]
    return inner[0] if len(inner) == 1 else folder


def _read_corrected(folder: Path) -> Entry:
    """Read an entry. A published model, wherever it lies, takes its input as the catalogue describes it today."""
    own = read_entry(folder)
    for known in _bundled(own.kind) if own.published_file else ():
        if (known.name, known.published_file) == (own.name, own.published_file):
            return replace(own, **{key: value for key, value in vars(known).items() if key in _CORRECTED})
    return own


def _bundled(kind: str) -> list[Entry]:
    found = (read_entry(path.parent) for path in BUNDLED.glob(f"{kind}s/*/{ENTRY_FILE}"))
    return sorted(found, key=lambda entry: (-entry.preference, entry.name))


def _refiner_in_file(path: Path) -> RefinerEntry:
    if path.is_dir():
        raise TumSamError(
            f"{path} has no {ENTRY_FILE}.", "Give a folder from `tumsam train refiner`, or a weights file.", "bad_model"
        )
    title = f"{path.name}, prompted as stock SAM"
    own = RefinerEntry(name=path.stem, title=title, scan_kind="any", folder=path.parent, files={path.name: ""})
    # MedSAM's weights have SAM's layout, but expect other intensities. So do weights that were tuned from them.
    for entry in _bundled("refiner"):
        alike = path.name == entry.published_file or path.stat().st_size == entry.size_bytes
        if isinstance(entry, RefinerEntry) and entry.url and alike:
            title = f"{path.name}, prompted as {entry.title}"
            own = replace(own, title=title, network=entry.network, crop_px=entry.crop_px)
            return replace(own, mode=entry.mode, normalisation=entry.normalisation)
    return own
