"""Lasting names. A lesion keeps its name when visits are added or changed, and no name is ever given twice."""

from collections.abc import Sequence
from pathlib import Path

from tumsam.files.records import write_record
from tumsam.followup.record import Place, number_of, read_stored
from tumsam.grouping import grouped

NAMES = "names.json"
_FORMAT_VERSION = 1


def lasting_names(memory: Path, lesions: Sequence[Sequence[Place]]) -> list[str]:
    """Name each lesion from the places where it was found, and store the names for the next run."""
    path = memory / NAMES
    stored = read_stored(path, _FORMAT_VERSION)["names"] if path.exists() else {}
    known = {name: [Place(**place) for place in places] for name, places in stored.items()}
    numbered = ((lesion, place) for lesion, places in enumerate(lesions) for place in places)
    by_scan = grouped(numbered, lambda pair: pair[1].scan_id)

    names: dict[int, str] = {}
    # A name stays with the finding that it was first given to. Its other findings count if that one has been removed.
    for part in (slice(1), slice(1, None)):
        for name, earlier in known.items():
            found = (
                lesion
                for place in earlier[part]
                for lesion, other in by_scan[place.scan_id]
                if lesion not in names and place.is_same(other)
            )
            if name not in names.values() and (taker := next(found, None)) is not None:
                names[taker] = name
    for lesion, places in enumerate(lesions):
        name = names.setdefault(lesion, f"Lesion {max(map(number_of, known), default=0) + 1}")
        first = [place for place in known.get(name, ())[:1] if any(map(place.is_same, places))]
        known[name] = [*first, *(place for place in places if place not in first)]
    write_record(path, _FORMAT_VERSION, {"names": {name: list(map(vars, places)) for name, places in known.items()}})
    return [names[lesion] for lesion in range(len(lesions))]
