"""Doubts as data: a note has a code for programs and a sentence for people, and a query waits for a person's answer."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from tumsam.errors import TumSamError, setting

NoteCode: TypeAlias = Literal[
    # Of a user's table
    "unused_columns",
    "patients_not_stated",
    # Of a scan, and of the run that contoured it
    "other_sequence",
    "missing_slices",
    "thick_slices",
    "uncorrected",
    "sides_unknown",
    "partial_coverage",
    "not_placed",
    "models",
    "device",
    "not_installed",
    "not_exported",
    "set_aside",
    # Of a choice among structures
    "left_out",
    "labels",
    "rejected",
    "cropped",
    # Of a lesion
    "cut_by_scan",
    "not_accepted",
    "uncertain",
    "cut_by_box",
    # Of a target
    "treated_before",
    "treated_since",
    "cut_by_ct",
    "separate_parts",
    "touching",
    "no_patient_id",
    "days_apart",
    "other_series",
    "shared_frame",
    "fit_by_scalp",
    "local_offset",
    "offset_unknown",
    "thin_margin",
    "no_margin",
    "not_made",
    "history",
    "history_unknown",
    # Of a visit, or of a lesion at a visit
    "same_scan",
    "same_mask",
    "date_doubtful",
    "too_soon",
    "sequence_changed",
    "poor_registration",
    "new_lesion",
    "treatment_effect",
    "unequivocal_growth",
    "flair_growth",
    "decision",
    "link_doubtful",
    "split",
    "unseen_before",
    "not_covered",
    "not_found",
    "radiation_effect",
    # From a release that stored only the sentence
    "uncoded",
]
Answer: TypeAlias = Literal["", "yes", "no"]


class Signature(NamedTuple):
    """Who decided something, and when."""

    by: str
    at: str = ""  # as 2024-01-31T14:05:00+01:00, or only the date

    @classmethod
    def now(cls, by: str) -> "Signature":
        return cls(by, datetime.now().astimezone().isoformat(timespec="seconds"))

    @classmethod
    def of_reviewer(cls, name: str, what: str = "A decision") -> "Signature":
        """Sign now with a name that a user has typed, and refuse to record `what` without one."""
        if not name.strip():
            raise TumSamError(f"{what} is recorded with a name.", f"Give yours with {setting('reviewer', 'NAME')}.")
        return cls.now(" ".join(name.split()))

    def __str__(self) -> str:
        return self.by + (f" on {self.at[:10]}" if self.at else "") + (f" at {self.at[11:16]}" if self.at[11:] else "")


@dataclass(frozen=True)
class Note:
    """Something that whoever relies on a scan or a lesion should know.

    With a `question` it is a query. That holds back each conclusion that it could change, until a person answers yes.
    """

    code: NoteCode
    text: str
    question: str = ""
    of_scan: bool = True  # or else of the one lesion that carries it
    answer: Answer = ""
    signature: Signature | None = None

    @property
    def is_open(self) -> bool:
        return bool(self.question) and not self.answer

    @property
    def holds_back(self) -> bool:
        return bool(self.question) and self.answer != "yes"

    def answered(self, answer: Answer, signature: Signature) -> Self:
        return replace(self, answer=answer, signature=signature)

    def __str__(self) -> str:
        reply = f"{self.answer.capitalize()}, said {self.signature}." if self.answer else ""
        return " ".join(filter(None, (self.text, self.question, reply)))

    def labelled(self) -> str:
        """Give its sentences after what it is and, for a query, the code by which it is answered."""
        return f"{'Open query' if self.is_open else 'Query'} {self.code}: {self}" if self.question else f"Note: {self}"

    @classmethod
    def from_stored(cls, stored: dict[str, Any] | str) -> Self:
        """Read a note from the JSON of `asdict`, or from an earlier release's bare sentence."""
        if isinstance(stored, str):
            return cls("uncoded", stored)
        signed = stored.get("signature")
        return replace(cls(**stored), signature=Signature(*signed) if signed else None)


def lesion_note(code: NoteCode, text: str) -> Note:
    return Note(code, text, of_scan=False)


def _answered_at(note: Note) -> float:
    return datetime.fromisoformat(note.signature.at).timestamp() if note.signature and note.signature.at else 0


def distinct(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Give each note once, with its latest answer."""
    found: dict[tuple[str, str], Note] = {}
    for note in notes:
        earlier = found.get((note.code, note.text), note)
        found[note.code, note.text] = max(note, earlier, key=_answered_at)
    return tuple(found.values())


def answer_queries(notes: Sequence[Note], answers: Mapping[str, Answer], signature: Signature) -> dict[Note, Note]:
    """Give the answered form of each query whose code has an answer. Refuse an answer to no query."""
    queries = [note for note in notes if note.question]
    if unknown := set(answers).difference(note.code for note in queries):
        remedy = f"Choose from: {codes(queries).replace(' ', ', ')}." if queries else "There is nothing to answer."
        raise TumSamError(f'There is no query "{min(unknown)}".', remedy, "no_such_query")
    return {note: note.answered(answers[note.code], signature) for note in queries if note.code in answers}


def codes(notes: Iterable[Note]) -> str:
    """Give the codes of some notes as one cell of a table."""
    return " ".join(dict.fromkeys(note.code for note in notes))


def notes_to_json(notes: Iterable[Note]) -> str:
    return json.dumps([asdict(note) for note in notes])


def notes_from_json(text: str) -> tuple[Note, ...]:
    return tuple(map(Note.from_stored, json.loads(text or "[]")))
