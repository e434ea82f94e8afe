"""Errors as users see them."""

import errno
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SETTING = re.compile(r"the setting `(\w+)(?: = ([^`]*))?`")
_FRAME = re.compile(r'File "[^"]*?([^"/\\]+)", line (\d+), in (\S+)')


class TumSamError(ValueError):
    """Something the user can put right. The message names the cause and the remedy.

    A program tells errors apart by `code`, and never by their words. An interface that has its own remedy for a code
    shows `cause` with it.
    """

    code = "bad_input"

    def __init__(self, cause: str, remedy: str = "", code: str = "") -> None:
        super().__init__(f"{cause} {remedy}" if remedy else cause)
        self.cause, self.remedy, self.code = cause, remedy, code or self.code

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).__new__, (type(self), *self.args), vars(self)  # whatever a subclass's arguments are


def setting(name: str, value: object = None) -> str:
    """Name a setting in a message, in words that suit every interface and that each can replace with its own."""
    return f"the setting `{name}`" if value is None else f"the setting `{name} = {value}`"


def reword_settings(message: str, words_for: Callable[[str, str | None], str | None]) -> str:
    """Replace each setting in a message with an interface's words for its name and value, where it has any."""
    return _SETTING.sub(lambda found: words_for(found[1], found[2]) or found[0], message)


@contextmanager
def errors_about(what: str) -> Iterator[None]:
    """Put what is being worked on, such as a case, before the message of any `TumSamError`."""
    try:
        yield
    except TumSamError as error:
        error.args, error.cause = (f"{what}: {error}",), f"{what}: {error.cause}"
        raise


def check_format_version(version: object, newest: int, source: object) -> None:
    """Refuse a file whose format is newer than this release knows."""
    if not isinstance(version, int | float):
        raise TumSamError(f"The format_version of {source} is {version!r}.", "Write a number, without quotes.")
    if version > newest:
        raise TumSamError(f"{source} was written by a newer TumSam (format {version}). Update TumSam to open it.")


def is_disk_full(error: BaseException | None) -> bool:
    """Tell whether a full disk caused an error. Libraries such as torch raise their own on top of the system's."""
    while error and not isinstance(error, TumSamError):
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return True
        error = error.__cause__ or error.__context__
    return False


def places_of(error: BaseException) -> list[str]:
    """Give the lines of code that led to an error, also in another process, without its words or any folder's name."""
    text = "".join(traceback.format_exception(error))
    return [f"{file}:{line} {function}" for file, line, function in _FRAME.findall(text)]


def explained(error: Exception, memory_remedy: str = "Close other programs.") -> TumSamError:
    """Give any error a code, a cause and a remedy. What frees memory depends on what was running."""
    if isinstance(error, TumSamError):
        return error
    if is_disk_full(error):
        place = f" at {name}" if (name := getattr(error, "filename", None)) else ""
        remedy = "Free some space or write somewhere else, and try again."
        return TumSamError(f"The disk is full{place}.", remedy, "disk_full")
    if isinstance(error, OSError) and error.filename:
        cause = f"Cannot use {error.filename}: {error.strerror}."
        return TumSamError(cause, "Check the path and its permissions.", "bad_path")
    if isinstance(error, MemoryError):
        return TumSamError("Out of memory.", memory_remedy, "out_of_memory")
    remedy = "Run again with TUMSAM_DEBUG=1 set, and report the traceback."
    return TumSamError(f"Unexpected {type(error).__name__}: {error}.", remedy, "unexpected")
