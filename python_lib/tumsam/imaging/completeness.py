"""Whether a file holds all the voxels that its header promises. ITK fills in what is missing and says nothing."""

import gzip
import math
import zlib
from pathlib import Path
from typing import BinaryIO

import SimpleITK as sitk

_CHUNK_BYTES = 1 << 20
_SLACK_BYTES = 1 << 24


def is_complete(path: Path, header: sitk.ImageFileReader) -> bool:
    """`header` has read the information of `path`. Compressed data must also pass its checksum."""
    voxel_bytes = sitk.Image([1, 1], header.GetPixelID(), 1).GetSizeOfPixelComponent()
    needed = math.prod(header.GetSize()) * header.GetNumberOfComponents() * voxel_bytes
    try:
        with path.open("rb") as file:
            if path.name.endswith((".nii", ".nii.gz")):
                return _nifti_is_complete(file, header, compressed=path.suffix == ".gz")
            if path.suffix == ".nrrd":
                return _nrrd_is_complete(file, needed)
            return path.suffix == ".nhdr" or _metaimage_is_complete(file, path.parent, needed)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return False


def _nifti_is_complete(file: BinaryIO, header: sitk.ImageFileReader, compressed: bool) -> bool:
    # The stored type, not ITK's, which is float when the header scales the values.
    needed = int(float(header.GetMetaData("vox_offset")))
    needed += math.prod(header.GetSize()) * int(header.GetMetaData("bitpix")) // 8
    really_compressed = compressed and file.read(2) == b"\x1f\x8b"
    file.seek(0)
    return (_gzip_bytes(file, needed) if really_compressed else _remaining_bytes(file)) >= needed


def _nrrd_is_complete(file: BinaryIO, needed: int) -> bool:
    fields = _text_header(file, b":", last=b"")
    if b"data file" in fields or b"datafile" in fields:
        return True  # ITK reports a short data file
    if fields.get(b"encoding") in (b"gz", b"gzip"):
        return _gzip_bytes(file, needed) >= needed
    return fields.get(b"encoding") != b"raw" or _remaining_bytes(file) >= needed


def _metaimage_is_complete(file: BinaryIO, folder: Path, needed: int) -> bool:
    fields = _text_header(file, b"=", last=b"elementdatafile")
    data_name = fields.get(b"elementdatafile", b"").decode(errors="surrogateescape")
    if fields.get(b"compresseddata", b"").lower() != b"true":
        return data_name.upper() != "LOCAL" or _remaining_bytes(file) >= needed
    if data_name.upper() == "LOCAL":
        return _zlib_bytes(file, needed) >= needed
    with (folder / data_name).open("rb") as data:
        return _zlib_bytes(data, needed) >= needed


def _text_header(file: BinaryIO, separator: bytes, last: bytes) -> dict[bytes, bytes]:
    fields: dict[bytes, bytes] = {}
    while last not in fields and (line := file.readline()):
        key, _, value = line.partition(separator)
        fields.setdefault(key.strip().lower(), value.strip())
    return fields


def _remaining_bytes(file: BinaryIO) -> int:
    start = file.tell()
    return file.seek(0, 2) - start


def _gzip_bytes(file: BinaryIO, needed: int) -> int:
    total = 0
    with gzip.GzipFile(fileobj=file) as stream:
        while total < needed + _SLACK_BYTES and (chunk := stream.read(_CHUNK_BYTES)):
            total += len(chunk)
    return total


def _zlib_bytes(file: BinaryIO, needed: int) -> int:
    total = 0
    stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with a zlib or a gzip wrapper
    while not stream.eof and total < needed + _SLACK_BYTES:
        packed = stream.unconsumed_tail or file.read(_CHUNK_BYTES)
        chunk = stream.decompress(packed, _CHUNK_BYTES)
        if not packed and not chunk and not stream.eof:
            raise EOFError
        total += len(chunk)
    return total
