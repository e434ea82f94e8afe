"""Which columns of a manifest hold raters and candidates, and which are not used."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from tumsam.cohorts.columns import MASK_COLUMNS, PATIENT_COLUMNS
from tumsam.cohorts.finding import Role
from tumsam.cohorts.manifest import Manifest
from tumsam.errors import TumSamError, setting
from tumsam.evaluation.patients import described_columns
from tumsam.files.names import Content, content_of, has_image_ending
from tumsam.files.tables import column_key

_NAME = r"(?:[\s_:=-]+(.+)|(?=\d)(\d+))?"
_HEADINGS = {
    "reference": re.compile(f"(?:reference|rater){_NAME}", re.IGNORECASE),
    "candidate": re.compile(f"(?:candidate|prediction){_NAME}", re.IGNORECASE),
}
# These may also head a column of people's names, so they count only over files.
_OTHER_RATERS = re.compile(f"(?:reader|observer|annotator|expert|ground[ _-]?truth|gt){_NAME}", re.IGNORECASE)
_SCAN_WORDS = (Content.CONTRAST_T1, Content.OTHER_SEQUENCE, Content.SOME_T1, Content.SCAN, Content.UNUSABLE)


def source_columns(manifest: Manifest, role: Role) -> list[tuple[str, Path]]:
    """List the name and the heading of each rater's column, or of each candidate's."""
    columns = []
    for key, heading in manifest.table.headings.items():
        found = _HEADINGS[role].fullmatch(heading)
        if role == "reference" and not found and _holds_files(manifest, key):
            found = _OTHER_RATERS.fullmatch(heading)
        if found:
            name = found[1] or ""
            meaningless = not name or name.isdecimal() or name.casefold() in ("path", "file", "mask")
            columns.append((heading if meaningless else name, Path(heading)))
    masks = [manifest.table.headings[key] for key in MASK_COLUMNS if key in manifest.table.headings]
    if role == "reference" and not columns:
        return [(heading, Path(heading)) for heading in masks[:1]]
    return columns


def check_unused(manifest: Manifest, sources: Collection[Path]) -> None:
    """Refuse a column of masks that does not say whose they are, unless it is one of `sources`."""
    known = {column_key(source.as_posix()) for source in sources}
    known |= {*PATIENT_COLUMNS, *described_columns(manifest.table)}
    for key, heading in manifest.table.unused().items():
        if key not in known and _holds_files(manifest, key) and content_of(key) not in _SCAN_WORDS:
            raise TumSamError(
                f"The column {heading!r} of {manifest.table.path} holds files, but does not say whose.",
                f"Head it 'reference NAME' or 'candidate NAME', or choose the columns with {setting('reference')} and "
                f"{setting('candidate')}.",
            )


def _holds_files(manifest: Manifest, column: str) -> bool:
    rows = [row for row in manifest.table.rows if row.value(column)][:3]
    paths = [manifest.table.path_in(row, column) for row in rows if re.search(r"[./\\]", row[column])]
    return any(path and (has_image_ending(path) or os.path.exists(path)) for path in paths)  # noqa: PTH110 (a note may be too long for a path)
