"""A comment in a NIfTI-1 file's header extension, which ITK neither reads nor writes."""

import gzip
import struct
import zlib
from pathlib import Path

_HEADER_BYTES, _VOXELS_AT, _COMMENT = 348, 108, 6
_MOST_BYTES, _GZIP = 1 << 24, 16 + zlib.MAX_WBITS


def copy_with_comment(plain: Path, path: Path, key: str, text: str) -> None:
    """Copy a .nii that ITK has written to a .nii or .nii.gz, with one comment that starts with `key`."""
    content, comment, packed = plain.read_bytes(), f"{key} {text}".encode(), path.suffix.lower() == ".gz"
    header, size = bytearray(content[:_HEADER_BYTES]), (len(comment) + 8) // 16 * 16 + 16
    struct.pack_into("f", header, _VOXELS_AT, _HEADER_BYTES + 4 + size)
    extension = struct.pack(f"4Bii{size - 8}s", 1, 0, 0, 0, size, _COMMENT, comment)
    parts = memoryview(header), memoryview(extension), memoryview(content)[_HEADER_BYTES + 4 :]
    packer = zlib.compressobj(wbits=_GZIP, strategy=zlib.Z_RLE)  # labels are long runs, which this packs quickest
    path.write_bytes(b"".join([*map(packer.compress, parts), packer.flush()] if packed else parts))


def comment_in(path: Path, key: str) -> str:
    """Give the text of the comment that starts with `key`, if the file has one."""
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        header = file.read(_HEADER_BYTES)
        order = "<" if header[:4] == struct.pack("<i", _HEADER_BYTES) else ">"
        length = int(struct.unpack_from(f"{order}f", header, _VOXELS_AT)[0]) - _HEADER_BYTES
        extensions = file.read(min(max(length, 0), _MOST_BYTES))
    return extensions.partition(f"{key} ".encode())[2].partition(b"\0")[0].decode(errors="replace")
