"""A structure's status, type and origin, and the names that state a type."""

import re
import unicodedata
from enum import StrEnum


class Status(StrEnum):
    UNKNOWN = ""  # as in most files of other programs
    CANDIDATE = "candidate"  # a finding that was set aside
    DRAFT = "draft"
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class Origin(StrEnum):
    UNKNOWN = ""
    MANUAL = "MANUAL"
    SEMIAUTOMATIC = "SEMIAUTOMATIC"
    AUTOMATIC = "AUTOMATIC"


class RoiType(StrEnum):
    """DICOM's type of a structure. Only a GTV is a lesion. Terms that are not listed, such as BOLUS, are kept too."""

    UNKNOWN = ""
    GTV = "GTV"
    CTV = "CTV"
    PTV = "PTV"
    ORGAN = "ORGAN"
    OTHER = "OTHER"  # a person's word that it is none of these, for which DICOM has no term

    @classmethod
    def _missing_(cls, value: object) -> "RoiType":
        other = str.__new__(cls, value)
        other._name_ = other._value_ = str(value)
        return other


CANDIDATE, DRAFT, ACCEPTED, REJECTED = Status.CANDIDATE, Status.DRAFT, Status.ACCEPTED, Status.REJECTED
GTV = RoiType.GTV
TARGET_TYPES = (GTV, RoiType.CTV, RoiType.PTV)
TYPES = {GTV: "Lesion (GTV)", RoiType.CTV: "CTV", RoiType.PTV: "PTV", RoiType.ORGAN: "Organ", RoiType.OTHER: "Other"}


def _words(text: str) -> list[str]:
    """Split a name into words, numbers and plus signs, without capitals or accents."""
    plain = "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(each))
    return re.findall(r"[^\W\d_]+|\d+|\+", plain)


_LESIONS = _words(
    "GTV GTVp GTVm TV lesion lesions met mets meta metastasis metastases tumor tumour mass Läsion Metastase Tumeur "
    "lesione metastasi tumore lesão laesie метастаз опухоль очаг 転移 腫瘍 病変 转移瘤 肿瘤 病灶"
)
_SIDES = _words("L R Lt Rt left right li re links rechts G D gauche droit droite izq der izquierdo derecho sx dx")
_SITES = _words(
    "frontal frontale parietal parietale temporal temporale occipital okzipital "
    "cerebellar cerebellum front occ Gy cGy total"
)
_ORGANS = _words(
    "brain brainstem chiasm chiasma optic opticnrv opticnerve opticchiasm cochlea hippocampus hippocampi pituitary eye "
    "eyes lens spinalcord cord skull skin body external lung lungs parotid lacrimal retina mandible "
    "Hirn Gehirn Hirnstamm Sehnerv Auge Linse Hypophyse "
    "Rückenmark Myelon cerveau encéphale tronc optique œil oeil cristallin cochlée moelle cerebro tronco quiasma "
    "óptico ojo cristalino cóclea médula encefalo ottico occhio hersenstam"
)
_OF_ORGANS = _words("stem nerve nrv tract spinal gland whole PRV nerf cérébral encefálico nervio nervo")
_NAMELESS = re.compile(r"(segment|label|roi)[ _-]*\d+", re.IGNORECASE)
_BRAIN_WITHOUT_TARGETS = re.compile(r"(normal)?[ _]?brain[ _]?(-|minus)[ _]?[gcp]tvs?[ _]?(\d*|total)", re.IGNORECASE)


def type_in_name(name: str) -> RoiType:
    """Give the type that a whole name states, as "Met 2 left" and "Brain stem" do. One word that is not known, as in
    "Tumor edema", leaves it unknown.

    By AAPM TG-263, a name that begins with PTV or CTV is one, and what follows a ^ is only a remark.
    """
    first, *rest = words = _words(name.partition("^")[0]) or [""]
    if re.fullmatch("[cp]tv[pnm]?", first):
        return RoiType(first[:3].upper())
    if first in _LESIONS and re.fullmatch(r"(\d+ )?\+ (\d+ ){1,2}mm", " ".join(rest)):
        return RoiType.PTV
    if first in _LESIONS and all(word.isdecimal() or word in _SIDES + _SITES for word in rest):
        return GTV
    named = {word for word in words if not word.isdecimal()}.difference(_SIDES, _OF_ORGANS)
    if (named and named.issubset(_ORGANS)) or _BRAIN_WITHOUT_TARGETS.fullmatch(name.strip()):
        return RoiType.ORGAN
    return RoiType.UNKNOWN


def may_be_lesion(name: str) -> bool:
    """Tell whether a name speaks of a lesion at all. That is a reason to ask, and never an answer."""
    return type_in_name(name) in (GTV, RoiType.UNKNOWN) and not set(_words(name)).isdisjoint(_LESIONS)


def is_total(name: str) -> bool:
    """Tell the name of a sum of lesions, such as "GTV_total"."""
    return type_in_name(name) == GTV and "total" in _words(name)


def is_nameless(name: str) -> bool:
    """Tell the names that programs give by default, such as "Segment_2", which say no more than a label's value."""
    return bool(_NAMELESS.fullmatch(name.strip()))
