"""One name, however it was typed in a table."""

import unicodedata
from collections import Counter
from collections.abc import Iterable


def folded(name: str) -> str:
    """Equal for names that differ only in letter case, spacing, Unicode form or a full stop at the end."""
    return _tidy(unicodedata.normalize("NFKC", name)).casefold().rstrip(".")


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """The most common spelling of each folded name."""
    return {folded(name): _tidy(name) for name, _ in reversed(Counter(names).most_common())}


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())
