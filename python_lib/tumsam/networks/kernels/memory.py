"""Reuse freed memory on Linux, where each large tensor is otherwise asked of the kernel, zeroed and given back."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # glibc's names for them start with M_
_KEEP = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
_USUAL = {_MMAP_MAX: 2**16, _TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25}  # where glibc's own tuning ends up
_GLIBC = ctypes.CDLL(None) if sys.platform == "linux" and platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory(keep: bool = True) -> None:
    if _GLIBC:
        for setting in (_KEEP if keep else _USUAL).items():
            _GLIBC.mallopt(*setting)
        if not keep:
            _GLIBC.malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """What was kept goes back to the system at the end, so that a process that waits for work holds none of it."""
    keep_freed_memory()
    try:
        yield
    finally:
        keep_freed_memory(False)
