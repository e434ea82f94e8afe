"""Answers on their way back from readers, and how far each reader is. Nothing here joins an answer to a source."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file
from tumsam.study.coordinator.key import READERS_FOLDER, Assignment, Key, read_key
from tumsam.study.reader.answers import ANSWERS_FILE, Answer, Identity, create_log, extend_log, read_log
from tumsam.study.reader.reading import seconds_for


@dataclass(frozen=True)
class ReaderStatus:
    reader: str
    answered: int
    total: int
    last_answer: datetime | None
    seconds_left: float | None

    @property
    def finished(self) -> bool:
        return self.answered == self.total


def study_status(study: Path) -> list[ReaderStatus]:
    key = read_key(study)
    return statuses(key, read_answers(study, key))


def statuses(key: Key, logs: dict[str, list[Answer]]) -> list[ReaderStatus]:
    return [_status(one.reader, len(one.views), logs[one.reader]) for one in key.assignments]


def _status(reader: str, total: int, log: list[Answer]) -> ReaderStatus:
    answered, last = len({answer.trial for answer in log}), log[-1].answered_at if log else None
    return ReaderStatus(reader, answered, total, last, seconds_for(total - answered, log))


def read_answers(study: Path, key: Key) -> dict[str, list[Answer]]:
    """Read each reader's log. A misplaced file of answers is refused, since it may hold what the right one lacks."""
    logs: dict[str, list[Answer]] = {one.reader: [] for one in key.assignments}
    for path in sorted((study / READERS_FOLDER).rglob("*.sqlite")):
        hidden = any(part.startswith(".") for part in path.relative_to(study / READERS_FOLDER).parts)
        if hidden or "answers" not in path.name.casefold():
            continue
        assignment, log = _identified(path, key)
        home = _log_path(study, assignment)
        if not (home.exists() and path.samefile(home)):
            raise TumSamError(
                f"{path} holds answers of {assignment.reader!r}, which belong in {home} and nowhere else.",
                "Move it out of the study's folder, then bring it in with 'tumsam study collect', which counts each "
                "answer once.",
                "misplaced_answers",
            )
        logs[assignment.reader] = log
    return logs


def collect_answers(study: Path, returned: Path) -> tuple[str, int]:
    """Bring in a returned bundle, or just its answers file. Gives the reader, and how many answers were new."""
    key, path = read_key(study), returned / ANSWERS_FILE if returned.is_dir() else returned
    if not path.is_file():
        raise TumSamError(f"{path} does not exist. Give a reader's bundle, or the {ANSWERS_FILE} in it.")
    assignment, log = _identified(path, key)
    home = _log_path(study, assignment)
    if not home.exists():
        try:
            with fresh_file(home) as new_home:
                create_log(new_home, key.identity(assignment))
        except TumSamError:
            if not home.exists():  # otherwise another program has just made it
                raise

    def choose_new(identity: Identity, held: list[Answer]) -> list[Answer]:
        if (owner := _owner(identity, home, key)) is not assignment:
            raise TumSamError(f"{home} holds the answers of {owner.reader!r}. Move it out of the study's folder first.")
        known = set(held)
        new = [answer for answer in log if answer not in known]
        if both := {answer.trial for answer in new} & {answer.trial for answer in known.difference(log)}:
            raise TumSamError(
                f"{assignment.reader!r} answered trial {min(both)} separately in two copies of the bundle: {path} and "
                f"{home}. Nothing was changed. If the first should count, move the second away and collect again."
            )
        return new

    return assignment.reader, len(extend_log(home, choose_new))


def _log_path(study: Path, assignment: Assignment) -> Path:
    return study / READERS_FOLDER / assignment.reader / ANSWERS_FILE


def _owner(identity: Identity, path: Path, key: Key) -> Assignment:
    for assignment in key.assignments:
        if key.identity(assignment) == identity:
            return assignment
    raise TumSamError(
        f"{path} holds answers from another study, or from another time that this study was created. "
        "They can only be unblinded with the key that was made with them."
    )


def _identified(path: Path, key: Key) -> tuple[Assignment, list[Answer]]:
    identity, log = read_log(path)
    assignment = _owner(identity, path, key)
    for answer in log:
        if answer.choice not in key.task.choices or not 1 <= answer.trial <= len(assignment.views):
            raise TumSamError(
                f"{path} is damaged: {answer.choice!r} is no answer to trial {answer.trial}. Copy it again."
            )
    return assignment, log
