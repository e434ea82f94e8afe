"""Images on their way in. They wait in arriving/STUDY/SERIES/, and move to arrived/ once their study is quiet."""

import errno
import os
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydicom import Dataset

from tumsam.errors import TumSamError
from tumsam.files.output import flush
from tumsam.files.staging import move
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import text_in
from tumsam.node.folder import NodeFolder
from tumsam.node.settings import NodeSettings
from tumsam.node.state import key_of

UNFINISHED = ".unfinished-"


class Transfer:
    """One association, or one look at a watched folder. It leaves a mark in each of its series until it ends well."""

    def __init__(self) -> None:
        self.mark, self.series, self.refused = UNFINISHED + uuid.uuid4().hex, set[Path](), False


class Inbox:
    def __init__(self, folder: NodeFolder, settings: NodeSettings) -> None:
        self._folder, self._settings, self._lock = folder, settings, threading.Lock()
        self._began = self._looked_at = time.monotonic()
        self._last_image_at, self._live_marks = dict[str, float](), set[str]()
        self._pauses_given = set[tuple[str, float]]()
        for unacknowledged in folder.arriving.glob("*.part"):
            unacknowledged.unlink()

    def put(self, content: bytes, transfer: Transfer) -> None:
        """Store one DICOM file, and return only once it is on the disk."""
        part = (arriving := self._folder.arriving) / f"{uuid.uuid4().hex}.part"
        try:
            if shutil.disk_usage(arriving).free - len(content) < self._settings.min_free_gb * 1e9:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(arriving))
            part.write_bytes(content)
            flush([part])
            study, series, image = _keys_of(part)
            with self._lock:
                (folder := arriving / study / series).mkdir(parents=True, exist_ok=True)
                (folder / transfer.mark).touch()
                transfer.series.add(folder)
                self._live_marks.add(transfer.mark)
                move(part, folder / f"{image}.dcm")
                flush([folder, folder.parent, arriving])
                _empty_drive_cache(folder / f"{image}.dcm")
                self._last_image_at[study] = time.monotonic()
        except TumSamError:
            transfer.refused = True
            raise
        except OSError:
            transfer.refused = True
            with self._lock, suppress(OSError):  # any of them may lack this image, if each comes in its own transfer
                for folder in arriving.glob("*/*"):
                    (folder / f"{UNFINISHED}refused").touch()
            raise
        finally:
            part.unlink(missing_ok=True)

    def end(self, transfer: Transfer, released: bool) -> None:
        """Note that a sender has gone. If it took its leave, that also settles earlier tries at the same series."""
        with self._lock:
            self._live_marks.discard(transfer.mark)
            for folder in transfer.series if released and not transfer.refused else ():
                for mark in folder.glob(f"{UNFINISHED}*"):
                    if mark.name not in self._live_marks:
                        mark.unlink()

    def complete_studies(self) -> Iterator[Path]:
        """Give the folder of each study that has gone quiet. The caller empties and removes it."""
        looked_at, self._looked_at = self._looked_at, time.monotonic()
        yield from list(self._folder.arrived.glob("[0-9a-f]*/"))
        for study in list(self._folder.arriving.glob("[0-9a-f]*/")):
            with self._lock:
                if (taken := self._folder.arrived / study.name).exists() or not self._is_complete(study, looked_at):
                    continue
                move(study, taken)
                self._last_image_at.pop(study.name, None)
            yield taken

    def _is_complete(self, study: Path, looked_at: float) -> bool:
        last_at, quiet = self._last_image_at.get(study.name), self._settings.quiet_seconds
        if time.monotonic() - (last_at or self._began) < quiet:
            return False
        marks = {path.name for path in study.glob(f"*/{UNFINISHED}*")}
        if not last_at or marks - self._live_marks:  # the node was stopped, or a sender was cut off
            return time.monotonic() - (last_at or self._began) >= self._settings.resend_seconds
        # Some senders never hang up. But it may be the node that has stood still, so that takes a second look.
        return not marks or looked_at - last_at >= quiet

    def pausing_study(self) -> Path | None:
        """Give a study that has had no image for a tenth of the quiet time. Each pause is given once."""
        with self._lock:
            self._pauses_given &= set(self._last_image_at.items())
            for study, at in self._last_image_at.items() - self._pauses_given:
                if time.monotonic() - at > self._settings.quiet_seconds / 10:
                    self._pauses_given.add((study, at))
                    return self._folder.arriving / study
        return None

    def is_receiving(self, study_uid: str) -> bool:
        return any((folder / key_of(study_uid)).exists() for folder in (self._folder.arriving, self._folder.arrived))


def _empty_drive_cache(path: Path) -> None:
    if sys.platform == "darwin":  # where fsync stops short of that
        import fcntl

        with path.open("rb") as file, suppress(OSError):
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def image_of(path: Path) -> str:
    """Give the key of a stored image's UID."""
    return path.stem.partition("-")[0]


def _keys_of(path: Path) -> tuple[str, str, str]:
    with suppress(TumSamError), parsing(path):
        dataset: Dataset = read_dataset(path, pixels=True)
        study, series, image = (text_in(dataset, f"{level}InstanceUID") for level in ("Study", "Series", "SOP"))
        number = text_in(dataset, "InstanceNumber")
        if study and series and image:
            # Some anonymisers give all slices one UID, and none of them may displace another.
            return key_of(study), key_of(study, series), f"{key_of(image)}-{key_of(number)[:8]}"
    raise TumSamError("It is damaged, or lacks the UID of its study, its series or itself.", code="unreadable")
