"""zlib and gzip, from zlib-ng if it is installed, which unpacks a mask about 25 times as fast."""

import gzip
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING

if not TYPE_CHECKING:
    with suppress(ImportError):  # Slicer lacks it
        from zlib_ng import gzip_ng as gzip
        from zlib_ng import zlib_ng as zlib

__all__ = ["gzip", "zlib"]
