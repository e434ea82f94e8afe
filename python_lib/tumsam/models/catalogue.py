"""Which models there are, and which one a name or a path means. Imports nothing that Slicer lacks."""

import os
from dataclasses import replace
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.models.entry import ENTRY_FILE, KINDS, DetectorEntry, Entry, RefinerEntry, read_entry

BUNDLED = Path(__file__).parent / "bundled"
_DEFAULT = "starter"


def user_folder(kind: str) -> Path:
    """Holds a subfolder for each model of this kind that the user added."""
    return Path(os.environ.get("TUMSAM_MODELS") or Path.home() / ".tumsam" / "models") / f"{kind}s"


def entries(kind: str) -> list[Entry]:
    """The default first. A model in the user's folder goes by its folder's name."""
    found = {path.parent.name: read_entry(path.parent) for path in sorted(BUNDLED.glob(f"{kind}s/*/{ENTRY_FILE}"))}
    for path in sorted(user_folder(kind).glob(f"*/{ENTRY_FILE}")):
        found.setdefault(path.parent.name, replace(read_entry(path.parent), name=path.parent.name))
    return sorted((entry for entry in found.values() if entry.kind == kind), key=lambda entry: entry.name != _DEFAULT)


def default(kind: str) -> Entry:
    return find(kind, _DEFAULT)


def find(kind: str, name_or_path: str | os.PathLike[str] | None) -> Entry:
    """A catalogue name, a folder that `tumsam train` wrote, an nnU-Net v2 results folder, or a file of SAM weights."""
    if name_or_path is None:
        return default(kind)
    known = entries(kind)
    if named := [entry for entry in known if entry.name.casefold() == str(name_or_path).casefold()]:
        return named[0]
    path = Path(name_or_path).expanduser().resolve()
    if not path.exists():
        names = ", ".join(entry.name for entry in known)
        raise TumSamError(
            f"There is no {kind} named {name_or_path}, and no such path. Give a path, or one of: {names}."
        )
    folder = path if path.is_dir() else path.parent
    if (folder / ENTRY_FILE).is_file():
        entry = read_entry(folder)
        if not isinstance(entry, KINDS[kind]):
            raise TumSamError(f"{folder} holds a {entry.kind}, not a {kind}. Give it with --{entry.kind}.")
        if path.is_dir() or path.name in (ENTRY_FILE, *entry.files):
            return entry
    if (path / "work" / "job.json").exists():
        raise TumSamError(f"The training in {path} is not finished. Repeat its command to resume it.")
    if kind == "detector":
        return DetectorEntry(name=path.name, title=f"{path.name} (nnU-Net v2)", folder=path)
    return _refiner_in_file(path, known)


def _refiner_in_file(path: Path, known: list[Entry]) -> RefinerEntry:
    if path.is_dir():
        raise TumSamError(f"{path} has no {ENTRY_FILE}. Give a folder from `tumsam train refiner`, or a weights file.")
    # MedSAM's weights have SAM's layout, but expect other intensities.
    for entry in known:
        if isinstance(entry, RefinerEntry) and entry.url:
            ((name, checksum),) = entry.files.items()
            if path.name == name or path.stat().st_size == entry.size_bytes:
                return replace(entry, folder=path.parent, files={path.name: checksum})
    title = f"{path.name}, prompted as stock SAM"
    return RefinerEntry(name=path.stem, title=title, folder=path.parent, files={path.name: ""})
