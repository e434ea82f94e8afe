"""Install a published model: fetch, verify, convert, try loading it, and only then move it into place."""

import gc
import hashlib
import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

from tumsam.errors import TumSamError, setting
from tumsam.files.output import check_replaceable, fresh_folder
from tumsam.files.staging import staged
from tumsam.models import catalogue
from tumsam.models.archives import find_published_file
from tumsam.models.download import download, weights_file
from tumsam.models.entry import ENTRY_FILE, Entry, RefinerEntry, sha256, write_entry
from tumsam.networks.device import choose_hardware
from tumsam.networks.registry import network_of
from tumsam.networks.store import ModelStore
from tumsam.progress import Progress, silent

_UNPACKED = ("plans.json", "dataset.json", "fold_all")


def install(name: str, source: Path | None = None, overwrite: bool = False, progress: Progress = silent) -> Entry:
    """Install a model whose terms the caller has shown. `source` is its file, or a folder or zip that holds it."""
    entry = catalogue.find_published(name)
    source, target = check_installable(entry, source, overwrite), catalogue.user_folder(entry.kind) / entry.name
    with fresh_folder(target, overwrite=True, owned=_own_names(entry)) as folder:
        with staged(target) as scratch:
            file = _obtain(entry, source, scratch, progress)
            progress(f"Checking {entry.published_file}")
            _verify(entry, file, source)
            progress(f"Installing {entry.title}")
            if unpack := network_of(entry).unpack:
                resolve_name(f"{__package__}.{unpack}")(file, folder)
            else:
                shutil.copyfile(file, folder / entry.published_file)
            files = {path.relative_to(folder).as_posix(): sha256(path) for path in folder.rglob("*") if path.is_file()}
            entry = replace(entry, folder=folder, files=files, published_sha256=sha256(file))
        ModelStore(choose_hardware("cpu")).load(entry)
        gc.collect()  # the trial's weights may be mapped from their file, and Windows then refuses to move its folder
        write_entry(entry)
        if (by_hand := target / entry.published_file).is_file() and not (folder / by_hand.name).exists():
            shutil.copyfile(by_hand, folder / by_hand.name)  # it may be the user's only copy
    return replace(entry, folder=target.resolve())


def check_installable(entry: Entry, source: Path | None, overwrite: bool) -> Path | None:
    """Refuse what can be refused before the terms are read. Gives the file to install from, or None to download."""
    target = catalogue.user_folder(entry.kind) / entry.name
    if (target / ENTRY_FILE).exists() and not overwrite:
        raise TumSamError(
            f"{entry.name} is already installed, in {target}. Use {setting('overwrite')} to install it again."
        )
    check_replaceable(target, True, _own_names(entry))
    for package in network_of(entry).packages:
        if not find_spec(package):
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    if source and not source.exists():
        raise TumSamError(f"{source} does not exist. Give the path of {entry.published_file}.")
    if not source and not (target / ENTRY_FILE).exists() and (target / entry.published_file).is_file():
        return target / entry.published_file  # copied straight into its folder
    if not source and not (entry.url or entry.repository):
        raise TumSamError(
            f"{entry.title} cannot be downloaded by a program. Download the pre-trained models from {entry.page}, "
            f"then run: tumsam models install {entry.name} --from FILE"
        )
    return source


def remove(name: str) -> None:
    entry = catalogue.find_published(name)
    target = catalogue.user_folder(entry.kind) / entry.name
    if not target.is_dir():
        raise TumSamError(f"{entry.name} is not installed in {target.parent}. See `tumsam models list`.")
    # Emptied in one step, so that an interruption cannot leave half a model.
    with fresh_folder(target, overwrite=True, owned=_own_names(entry)):
        pass
    target.resolve().rmdir()


def _own_names(entry: Entry) -> tuple[str, ...]:
    return ENTRY_FILE, entry.published_file, *_UNPACKED


def _obtain(entry: Entry, source: Path | None, scratch: Path, progress: Progress) -> Path:
    if source:
        return find_published_file(source, entry.published_file, scratch, any_name=bool(entry.checksum))
    if isinstance(entry, RefinerEntry) and entry.repository:
        return weights_file(entry, progress)
    download(entry, scratch / entry.published_file, progress)
    return scratch / entry.published_file


def _verify(entry: Entry, file: Path, source: Path | None) -> None:
    if not entry.checksum:
        return
    algorithm, _, expected = entry.checksum.partition(":")
    with file.open("rb") as stream:
        found = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
    if found != expected:
        raise TumSamError(
            f"{source or 'The download'} is incomplete, or is not the published {entry.published_file}: its "
            f"{algorithm.upper()} is {found}, not {expected}. Get it again from {entry.url or entry.page}"
        )
