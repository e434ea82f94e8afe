"""Whether a file holds all the voxels that its header promises. ITK fills in what is missing and says nothing."""

import gzip
import math
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import SimpleITK as sitk

_CHUNK_BYTES = 1 << 20
_SLACK_BYTES = 1 << 24


def is_complete(path: Path, header: sitk.ImageFileReader) -> bool:
    """Tell whether `path` holds all the voxels of `header`. Compressed data must also pass its checksum."""
    voxel_bytes = sitk.Image([1, 1], header.GetPixelID(), 1).GetSizeOfPixelComponent()
    needed = math.prod(header.GetSize()) * header.GetNumberOfComponents() * voxel_bytes
    try:
        with path.open("rb") as file:
            if path.name.endswith((".nii", ".nii.gz")):
                return _nifti_is_complete(file, header, compressed=path.suffix == ".gz")
            if path.suffix.lower() in (".nrrd", ".nhdr"):
                return _nrrd_is_complete(file, path.parent, needed)
            return _metaimage_is_complete(file, path.parent, needed)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return False


def ends_as_expected(path: Path, header: sitk.ImageFileReader) -> bool:
    """Tell whether a .nii.gz ends with the length that its header gives. If so, `has_checksum` may prove it whole."""
    if not path.name.endswith(".nii.gz"):
        return False
    return int.from_bytes(_gzip_trailer(path)[4:], "little") == _nifti_bytes(header)


def has_checksum(path: Path, header: sitk.ImageFileReader, image: sitk.Image) -> bool:
    """Tell whether the voxels that ITK read give a .nii.gz its checksum, which spares unpacking it a second time.

    They do not if the file is damaged, and also if ITK has scaled them or changed their byte order.
    """
    with suppress(EOFError, zlib.error, gzip.BadGzipFile), gzip.open(path) as file:
        before_voxels = zlib.crc32(file.read(int(float(header.GetMetaData("vox_offset")))))
        checksum = zlib.crc32(sitk.GetArrayViewFromImage(image).data, before_voxels)
        return checksum == int.from_bytes(_gzip_trailer(path)[:4], "little")
    return False


def _gzip_trailer(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        return file.read()


def _nifti_bytes(header: sitk.ImageFileReader) -> int:
    # The stored type, not ITK's, which is float when the header scales the values.
    voxel_bytes = math.prod(header.GetSize()) * int(header.GetMetaData("bitpix")) // 8
    return int(float(header.GetMetaData("vox_offset"))) + voxel_bytes


def _nifti_is_complete(file: BinaryIO, header: sitk.ImageFileReader, compressed: bool) -> bool:
    needed = _nifti_bytes(header)
    really_compressed = compressed and file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return (_gzip_bytes if really_compressed else _raw_bytes)(file, needed) >= needed


def _nrrd_is_complete(file: BinaryIO, folder: Path, needed: int) -> bool:
    fields = {key.replace(b" ", b""): value for key, value in _text_header(file, b":", last=b"").items()}
    count = {b"gz": _gzip_bytes, b"gzip": _gzip_bytes, b"raw": _raw_bytes}.get(fields.get(b"encoding", b""))
    skips_lines = fields.get(b"lineskip", b"0") != b"0"
    return not count or skips_lines or _holds(file, folder, fields.get(b"datafile", b"LOCAL"), count, needed)


def _metaimage_is_complete(file: BinaryIO, folder: Path, needed: int) -> bool:
    fields = _text_header(file, b"=", last=b"elementdatafile")
    count = unpacked_bytes if fields.get(b"compresseddata", b"").lower() == b"true" else _raw_bytes
    return _holds(file, folder, fields.get(b"elementdatafile", b""), count, needed)


def _holds(file: BinaryIO, folder: Path, data_name: bytes, count: Callable[[BinaryIO, int], int], needed: int) -> bool:
    if data_name.upper() == b"LOCAL":
        return count(file, needed) >= needed
    if not (path := folder / os.fsdecode(data_name)).is_file():
        return True  # a list or a pattern of files, or a missing one: ITK reports those
    with path.open("rb") as data:
        return count(data, needed) >= needed


def _text_header(file: BinaryIO, separator: bytes, last: bytes) -> dict[bytes, bytes]:
    fields: dict[bytes, bytes] = {}
    while last not in fields and (line := file.readline()):
        key, _, value = line.partition(separator)
        fields.setdefault(key.strip().lower(), value.strip())
    return fields


def _raw_bytes(file: BinaryIO, needed: int) -> int:
    start = file.tell()
    return file.seek(0, 2) - start


def _gzip_bytes(file: BinaryIO, needed: int) -> int:
    total = 0
    with gzip.GzipFile(fileobj=file) as stream:
        while total < needed + _SLACK_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
            total += len(chunk)
    return total


def unpacked_bytes(file: BinaryIO, needed: int, wrapper: int = zlib.MAX_WBITS | 32) -> int:
    """Count the bytes that zlib or gzip data unpack to, and stop soon after `needed`."""
    total = 0
    stream = zlib.decompressobj(wrapper)
    while not stream.eof and total < needed + _SLACK_BYTES:
        packed = stream.unconsumed_tail or file.read(_CHUNK_BYTES)
        chunk = stream.decompress(packed, _CHUNK_BYTES)
        if not packed and not chunk and not stream.eof:
            raise EOFError
        total += len(chunk)
    return total
