"""A watched folder. Its files are copied, and never changed or removed."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.files.folders import files_in
from tumsam.files.names import looks_like_dicom
from tumsam.node.inbox import Inbox, Transfer
from tumsam.node.state import Job, State, key_of


def watcher(folder: Path, limit_mb: float, inbox: Inbox, state: State) -> Callable[[], None]:
    """Give a function that looks at the folder once, and takes each new file that is as it was at the last look.

    A file that has failed is tried again after a restart, and once its failure is no longer listed.
    """
    taken, seen, failed = {key for (key,) in state.read("SELECT file FROM watched")}, set[str](), set[str]()

    def take(path: Path, key: str, transfer: Transfer) -> None:
        job = Job("watch", key_of(path))
        if key in failed and state.job("watch", job.name):
            return
        try:
            if not looks_like_dicom(path) or path.name.upper() == "DICOMDIR":
                state.put(job.ended("skipped", "not_dicom", f"{path.name} is no DICOM image."))
            elif path.stat().st_size > limit_mb * 1e6:
                raise TumSamError(f"It is larger than max_image_mb, {limit_mb:g} MB.", code="too_large")
            else:
                inbox.put(path.read_bytes(), transfer)
                if state.job("watch", job.name):
                    state.forget("watch", job.name)
        except TumSamError as error:
            state.put(job.ended("failed", error.code, f"{path.name} was not taken. {error}"))
            failed.add(key)
            return
        except PermissionError:  # on Windows, while another program still writes it
            if not state.jobs("kind = 'watch' AND name = ? AND code = 'bad_path'", job.name):
                state.put(job.ended("failed", "bad_path", f"{path.name} cannot be read. Check its permissions."))
            return
        state.write("REPLACE INTO watched VALUES (?)", key)
        taken.add(key)

    def look() -> None:
        present, transfer, is_whole = set(), Transfer(), False
        try:
            for path in files_in(folder):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    present.add(key := key_of(path, status.st_size, status.st_mtime_ns))
                    if key in seen and key not in taken:
                        take(path, key, transfer)
            is_whole = True
        finally:
            inbox.end(transfer, is_whole)
        for key in taken - present:
            state.write("DELETE FROM watched WHERE file = ?", key)
        taken.intersection_update(present)
        seen.clear()
        seen.update(present)

    return look
