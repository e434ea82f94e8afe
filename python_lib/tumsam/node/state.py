"""The node's database: each series that has arrived, and each job that follows from one."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from tumsam.errors import TumSamError, explained, places_of
from tumsam.files.database import new_database, transaction
from tumsam.files.output import fresh_file
from tumsam.imaging.identity import Identity

FORMAT_VERSION = 1
MOST_DEATHS = 10
_SCHEMA = """
CREATE TABLE received (
    name PRIMARY KEY, series, patient, person, header, images, at, interrupted, state, code, message
);
CREATE INDEX received_by_series ON received (series);
CREATE INDEX received_by_patient ON received (patient);
CREATE TABLE jobs (kind, name, patient, scan, ct, state, code, message, planned, at, PRIMARY KEY (kind, name));
CREATE INDEX jobs_by_patient ON jobs (patient);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE TABLE unplanned (patient PRIMARY KEY);
CREATE TABLE begun (name PRIMARY KEY, times);
CREATE TABLE sent (uid, content, PRIMARY KEY (uid, content));
CREATE TABLE followed (scan, output, PRIMARY KEY (scan, output));
CREATE TABLE watched (file PRIMARY KEY);
"""
JobState: TypeAlias = Literal["waiting", "done", "failed", "skipped", "replaced"]


def key_of(*facts: object) -> str:
    """Give a name that is safe for a file and a log, whatever a sender wrote."""
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]


def reason_of(error: Exception) -> TumSamError:
    """Say where an unexpected error arose, but not what it says, since libraries quote the values of headers."""
    if (why := explained(error)).code != "unexpected":
        return why
    places = ", ".join(places_of(error)[-3:])
    return TumSamError(f"Unexpected {type(error).__name__} at {places}.", "Please report this.", why.code)


class Received(NamedTuple):
    """One version of a series, or one set of contours. `state` is waiting if nothing speaks against it."""

    name: str
    series: str  # the key that its versions share
    patient: str  # the key of the patient's ID
    person: str  # the keys of the name, the birth date and the ID's issuer, with "-" for what is not stated
    header: str  # JSON: its identity and, for a scan that is fit for use, the number of its slices
    images: int
    at: float
    interrupted: bool = False
    state: JobState = "waiting"
    code: str = ""
    message: str = ""

    @property
    def identity(self) -> Identity:
        return Identity.from_json(self.header)

    @property
    def slices(self) -> int:
        """An enhanced scan has all its slices in one image."""
        return json.loads(self.header).get("slices", self.images)

    def is_same_person(self, other: "Received") -> bool:
        pairs = zip(self.person.split(), other.person.split(), strict=True)
        return self.patient == other.patient and all(a == b or "-" in (a, b) for a, b in pairs)


class Job(NamedTuple):
    kind: str
    name: str
    patient: str = ""
    scan: str = ""
    ct: str = ""
    state: JobState = "waiting"
    code: str = ""
    message: str = ""
    planned: bool = False  # its state comes from the plan, and not from a try
    at: float = 0.0

    def ended(self, state: JobState, code: str = "", message: str = "") -> "Job":
        return self._replace(state=state, code=code, message=message, planned=False, at=time.time())


class State:
    """Each call is one transaction, from any thread or process."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        if not self.path.exists():
            with fresh_file(self.path) as new, new_database(new, FORMAT_VERSION, _SCHEMA):
                pass

    def read(self, query: str, *values: object) -> list[Any]:
        with transaction(self.path, FORMAT_VERSION) as database:
            return database.execute(query, values).fetchall()

    def write(self, query: str, *values: object) -> None:
        with transaction(self.path, FORMAT_VERSION, writing=True) as database:
            database.execute(query, values)

    def received(self, where: str, *values: object) -> list[Received]:
        return [Received(*row) for row in self.read(f"SELECT * FROM received WHERE {where} ORDER BY at", *values)]

    def jobs(self, where: str, *values: object) -> list[Job]:
        return [Job(*row) for row in self.read(f"SELECT * FROM jobs WHERE {where} ORDER BY at", *values)]

    def job(self, kind: str, name: str) -> Job | None:
        return next(iter(self.jobs("kind = ? AND name = ?", kind, name)), None)

    def forget(self, kind: str, name: str) -> None:
        self.write("DELETE FROM jobs WHERE kind = ? AND name = ?", kind, name)

    def put(self, *rows: Received | Job) -> None:
        with transaction(self.path, FORMAT_VERSION, writing=True) as database:
            for row in rows:
                table = "jobs" if isinstance(row, Job) else "received"
                database.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        """Refuse work in which the process has died again and again, so that it cannot hold up all other work."""
        self.write("INSERT INTO begun VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET times = times + 1", name)
        try:
            if self.read("SELECT times FROM begun WHERE name = ?", name)[0][0] > MOST_DEATHS:
                cause = f"The node was killed {MOST_DEATHS} times while it worked on this."
                raise TumSamError(cause, "Check that the machine has enough memory.", "crashed")
            yield
        finally:
            self.write("DELETE FROM begun WHERE name = ?", name)
