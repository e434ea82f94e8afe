"""A node's folder, as the node, the monitor and Slicer's Worklist see it."""

import shutil
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tumsam.contouring.worklist import reviews_of
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_folder, write_json
from tumsam.files.records import read_record, write_record
from tumsam.grouping import grouped
from tumsam.imaging.identity import Identity
from tumsam.node.state import FORMAT_VERSION, Job, JobState, State

ORDER, _OFFER = "send.json", "node.json"


class Offer(NamedTuple):
    """What Slicer takes from a node's settings."""

    destinations: tuple[str, ...]
    margin_mm: float | None


class PairedCt(NamedTuple):
    identity: Identity
    scan: Path
    targets: Path | None  # None if none could be made
    withdrawn: bool = False  # later images have replaced these targets


@dataclass(frozen=True)
class Draft:
    """One contoured series. Its scans may have been deleted, and its review may not exist."""

    name: str
    patient: str  # a key
    identity: Identity
    scan: Path
    result: Path
    review: Path
    cts: list[PairedCt]  # those that are withdrawn come last
    returned: dict[Path, float]  # each RTSTRUCT, SEG and REG of the same person, and when it came, the oldest first


class NodeFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.resolve()
        self.state = State(path / "node.sqlite")
        self.arriving, self.arrived, self.scans = path / "arriving", path / "arrived", path / "scans"
        self.results, self.replaced = path / "drafts", path / "replaced"
        self.reviews = reviews_of(self.results)
        self.targets, self.follow_up, self.ahead = path / "targets", path / "follow-up", path / "ahead"
        self.approved, self.returned, self.outbox = path / "approved", path / "returned", path / "outbox"

    @classmethod
    def at(cls, path: Path) -> "NodeFolder | None":
        """Give the node's folder that `path` is, or whose drafts it holds."""
        path = path.resolve()
        folder = cls(path.parent if path.name == "drafts" else path)
        return folder if folder.state.path.is_file() else None

    def prepare(self, destinations: Iterable[str], margin_mm: float | None = None) -> None:
        self.state.create()
        self.state.read("SELECT 1")  # refuses a newer format before anything is changed
        shutil.rmtree(self.ahead, ignore_errors=True)  # it may be of other settings
        for folder in (self.arriving, self.arrived, self.scans, self.results, self.replaced, self.outbox):
            folder.mkdir(exist_ok=True)
        offer = Offer(tuple(destinations), margin_mm)
        if not (self.path / _OFFER).exists() or self.offer() != offer:  # or a node could not start on a full disk
            write_record(self.path / _OFFER, FORMAT_VERSION, offer._asdict())

    def drafts(self, replaced: bool = False) -> list[Draft]:
        """List the drafts that stand, or else those that later images have replaced, the oldest first."""
        jobs, received = self.state.jobs("kind IN ('draft', 'targets')"), self.state.received("TRUE")
        rows = {each.name: each for each in received}
        returned = grouped((each for each in received if each.code == "returned"), lambda each: each.patient)
        targets = grouped((job for job in jobs if job.ct), lambda job: (job.scan, job.state == "replaced"))

        def paired(job: Job) -> PairedCt:
            made = self.targets / job.name if job.state in ("done", "replaced") else None
            return PairedCt(rows[job.ct].identity, self.scans / job.ct, made, withdrawn=job.state == "replaced")

        state, results = ("replaced", self.replaced) if replaced else ("done", self.results)
        drafts = []
        for own in (rows[job.name] for job in jobs if job.kind == "draft" and job.state == state):
            scan, result, review = (folder / own.name for folder in (self.scans, results, self.reviews))
            theirs = filter(own.is_same_person, returned[own.patient])
            files = {self.returned / f"{each.name}.dcm": each.at for each in theirs}
            cts = list(map(paired, targets[own.name, False] + targets[own.name, True][::-1]))
            drafts.append(Draft(own.name, own.patient, own.identity, scan, result, review, cts, files))
        return drafts

    def approved_of(self, case: str) -> list[Path]:
        """List the targets that were sent from Slicer, as CASE-N-DESTINATION, the oldest first."""
        return sorted(self.approved.glob(f"{case}-*-*"), key=lambda folder: int(folder.name.split("-")[1]))

    def offer(self) -> Offer:
        record = read_record(self.path / _OFFER, FORMAT_VERSION)
        return Offer(tuple(record["destinations"]), record.get("margin_mm"))

    def send(self, destination: str, files: Iterable[Path], name: str = "", of: str = "") -> str:
        """Put DICOM files into the outbox, for the node to send when it can. Give the name for `sending`.

        The node names its own parcels, and says which job each is `of`.
        """
        if destination not in (known := self.offer().destinations):
            raise TumSamError(f'The node has no destination "{destination}".', f"Choose from: {', '.join(known)}.")
        with fresh_folder(self.outbox / (name := name or uuid.uuid4().hex[:16])) as new:
            for number, file in enumerate(files):
                shutil.copyfile(file, new / f"{number:04}.dcm")
            write_json(new / ORDER, {"format_version": FORMAT_VERSION, "destination": destination, "of": of})
        return name

    def sending(self, name: str) -> tuple[JobState, str]:
        """Say how far a parcel is, and what holds it up."""
        job = self.state.job("send", name)
        return (job.state, job.message) if job else ("waiting", "The node has not tried yet.")
