"""Names for targets by AAPM TG-263: the type first, no spaces, at most 16 characters, and unique in any letter case."""

import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

_LONGEST_ENDING = 13
_STANDARD = re.compile(r"GTV([\w^+-]*)", re.ASCII | re.IGNORECASE)
_OTHER_NUMBERING = re.compile(r"GTV[ _-]+([IVX]{1,5}|\d\d?\.\d\d?)", re.ASCII | re.IGNORECASE)
# A word that must not be cut short: "lobe" would read as left, and a dose of 24 as one of 2.
_FALSE_STUB = re.compile(rf"(?<=^.{{{_LONGEST_ENDING - 2}}}_)(?!left|right|lt|rt)[lr\d][^_].*", re.IGNORECASE)
_OUR_OWN = re.compile(r"Lesion \d+")
_WORD = r"(?<![^\W_])(?:gtv[pnm]?|lesion\w?|met|mets|meta|metastas[ie]s?|tumou?r|target|segment|label)"
# A dose, a size or part of a date is no number of a target.
_NUMBER = r"0*([1-9]\d{0,3})(?![\d]|[.,/x-]\d|[ _]?(?:gy|cgy|mm|cm|cc|ml|fx)(?![a-z]))"
_NUMBERED = (
    re.compile(rf"{_WORD}[ _#.:(-]*(?:n[or][ _.]*)?{_NUMBER}", re.I),
    re.compile(rf"(?<![^\W_])(?<!\d[.,/-])(?=\d\d?(?![^\W_])){_NUMBER}", re.I),  # one that stands alone
    re.compile(r"(?<=[^\W\d_])[ _#]*0*([1-9]\d?)$"),
)


def name_endings(lesion_names: Sequence[str], taken: Collection[str] = (), left_out: Collection[str] = ()) -> list[str]:
    """Give what follows "GTV" and "PTV" for each lesion, and last for the combined structures.

    A standard name is kept. So is a name's number, with the rest after a ^: "GTV 2 left" becomes GTV2^left. A lesion
    without a number gets the next free one, as does a "Lesion 3" of TumSam's if `taken` has a GTV3 or a PTV3.
    The number of a lesion that is `left_out` is not free.
    """
    used = {name.strip().casefold()[3:] for name in taken if name.strip().casefold()[:3] in ("gtv", "ptv")}
    numbers = {_parts(f"GTV{ending}")[0] for ending in used}

    def claim(ending: str) -> bool:
        is_free = ending.casefold() not in used
        used.add(ending.casefold())
        return is_free

    # Names that are standard already come first, so that no other takes their place, and TumSam's own come last.
    kept: dict[int, str | None] = {}
    ranks = [(not _STANDARD.fullmatch(name), bool(_OUR_OWN.fullmatch(name))) for name in lesion_names]
    for place, name in sorted(enumerate(lesion_names), key=lambda pair: ranks[pair[0]]):
        in_use = _OUR_OWN.fullmatch(name) and _parts(name)[0] in numbers
        kept[place] = None if in_use else next(filter(claim, _own_endings(name)), None)
        numbers.add(_parts(name)[0])
    free = itertools.count(max([0, *numbers, *(_parts(name)[0] for name in left_out)]) + 1)
    endings = []
    for place, name in enumerate(lesion_names):
        remark = _parts(name)[1] if name.casefold().startswith("gtv") else ""
        numbered = filter(claim, (_joined(number, remark) for number in free))
        endings.append(next(numbered) if (ending := kept[place]) is None else ending)
    totals = itertools.chain(["_total"], (f"_total{number}" for number in itertools.count(2)))
    return [*endings, next(filter(claim, totals))]


def _own_endings(name: str) -> Iterator[str]:
    """Yield the endings that keep a lesion's identity, the best first."""
    standard = _STANDARD.fullmatch(name)
    if standard and len(standard[1]) <= _LONGEST_ENDING and "total" not in name.casefold():
        yield standard[1]
    if other := _OTHER_NUMBERING.fullmatch(name.strip()):
        yield f"_{other[1].replace('.', '_')}"
    number, remark = _parts(name)
    if number:
        yield _joined(number, remark)
        yield from (_joined(number, f"new{copy if copy > 1 else ''}") for copy in itertools.count(1))


def _parts(name: str) -> tuple[int, str]:
    """Give a name's number, or 0, and the rest of it in the characters that TG-263 allows."""
    plain = "".join(each for each in unicodedata.normalize("NFKD", name.strip()) if not unicodedata.combining(each))
    found = next(filter(None, (pattern.search(plain) for pattern in _NUMBERED)), None)
    rest = f"{plain[: found.start()]} {plain[found.end() :]}" if found else plain
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r"^[\W_]*gtv", "", rest, flags=re.I))
    return int(found[1]) if found else 0, "_".join(words)


def _joined(number: int, remark: str) -> str:
    return _FALSE_STUB.sub("", f"{number}^{remark}")[:_LONGEST_ENDING].rstrip("^_")
