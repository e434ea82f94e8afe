"""What a file's name says: whose case it is, and whether it is a scan or a mask."""

import re
from enum import Enum
from pathlib import Path

_ENDING = re.compile(r"(\.seg)?\.(nii\.gz|nii|nrrd|nhdr|mha|mhd|hdr|mgz|png|tiff?|jpe?g|bmp|dcm)$", re.IGNORECASE)
_GAP = r"[\s_.+/-]"
_PLANE = rf"(?:(?:ax|axial|sag|cor|tra|3d){_GAP}*)*"
_T1 = rf"{_PLANE}(?:t1w?|mprage|spgr|bravo)(?:{_GAP}*(?:3d|mprage|spgr|bravo))*"


class Content(Enum):
    """What a file holds. Each value matches the words that say so; in t1c_seg, the earlier member's decides."""

    UNUSABLE = f"dose|rtdose|brain{_GAP}?mask|rejected"
    REFERENCE = f"reference|ref|gt|(?:ground{_GAP}?)?truth|manual"
    PREDICTION = "predictions?|predicted|pred|auto|prob|probability"
    MASK = "seg|segmentation|masks?|labels?|lesions?|contours?|rtstruct|rs|gtv"
    OTHER_SEQUENCE = (
        f"{_T1}{_GAP}*(?:n|(?:pre|non?|without|wo|native)(?:{_GAP}*(?:contrast|gd|gado?|km))?)|{_PLANE}(?:t2[a-z]*|flair)"
        "|swi|swan|dwi|dti|adc|asl|bold|cbv|cbf|pet|sub$|subtraction|tof|ciss|fiesta|stir|perfusion"
    )
    CONTRAST_T1 = f"{_T1}(?:{_GAP}*(?:c|ce|gd|gado?|km|post|contrast))+|ce(?:-(?!no|pre|nat)[a-z]+_)?{_T1}"
    SOME_T1 = _T1  # perhaps without contrast
    SCAN = "images?|img|scan|ct|mri?"
    UNKNOWN = "(?!)"


_WORD = re.compile(rf"(?<![^\W_])(?:{'|'.join(f'(?P<{each.name}>{each.value})' for each in Content)})(?![^\W_])", re.I)
_NO_CONTRAST = re.compile(r"(?<![a-z])(pre(?![\W_]?(op|rt|srs))|non?|none|without|native)(contrast)?(?![a-z])", re.I)
_SUFFIX = re.compile(rf"(?:(?:^|{_GAP}+)(?>{_WORD.pattern}))+$", re.IGNORECASE)


def has_image_ending(path: Path) -> bool:
    return bool(_ENDING.search(path.name))


def is_image_file(path: Path) -> bool:
    return path.is_file() and (has_image_ending(path) or is_dicom_file(path))


def is_dicom_file(path: Path) -> bool:
    """Tell whether a file found in a folder is a DICOM image or contour."""
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    if _ENDING.search(path.name):
        return path.suffix.lower() == ".dcm"
    return looks_like_dicom(path)


def looks_like_dicom(path: Path) -> bool:
    """Tell from its first bytes whether a file is DICOM. Scanners often give their files no ending."""
    with path.open("rb") as file:
        start = file.read(132)
    # Older planning systems write no preamble, and begin with an early element of group 8.
    bare = start[:2] == b"\x08\x00" and start[3:4] == b"\x00"
    return start[128:] == b"DICM" or bare or path.suffix.lower() in (".dcm", ".ima")


def stem(path: Path) -> str:
    return _ENDING.sub("", path.name)


def name_of_case(path: Path) -> str:
    """Name a lone case after its file: "p01" for p01_seg.nii.gz, and for p01/seg.nii.gz."""
    path = path.absolute().parent if path.name.upper() == "DICOMDIR" else path.absolute()
    return (path.name if path.is_dir() else split_suffix(stem(path))[0]) or path.parent.name or "case"


def split_suffix(name: str) -> tuple[str, str]:
    """Split "p01_t1c_seg" into "p01" and "_t1c_seg". A name such as "mask" is all suffix."""
    found = _SUFFIX.search(name)
    return (name[: found.start()], found.group()) if found else (name, "")


def content_of(name: str) -> Content:
    """Say what the words in a name suggest. That settles what the file is only if the name has no other words."""
    suggested = {word.lastgroup for word in _WORD.finditer(name)}
    content = next((content for content in Content if content.name in suggested), Content.UNKNOWN)
    return Content.OTHER_SEQUENCE if content is Content.SOME_T1 and _NO_CONTRAST.search(name) else content
