"""zlib and gzip, from zlib-ng if it is installed, which unpacks a mask about 25 times as fast."""

try:
    from zlib_ng import gzip_ng as gzip
    from zlib_ng import zlib_ng as zlib
except ImportError:  # within Slicer
    import gzip  # type: ignore[no-redef]
    import zlib  # type: ignore[no-redef]

__all__ = ["gzip", "zlib"]
