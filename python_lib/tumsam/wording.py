"""Numbers and names in sentences."""

from collections.abc import Iterable


def counted(count: int, thing: str) -> str:
    """Give "1 lesion" or "1,200 lesions"."""
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int | None = None) -> str:
    """Give "A, B and C" or, for over `most` names, "A, B and 5 more"."""
    names = list(names)
    if most and len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def millilitres(volume_ml: float) -> str:
    return f"{volume_ml:.{2 if volume_ml >= 0.1 else 3}f} mL"
