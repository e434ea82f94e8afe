"""The drafts in a node's folder or a worklist, and the model that made each."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tumsam.cohorts.case import patient_of
from tumsam.contouring.worklist import WorklistCase, case_of, record_in, results_in
from tumsam.errors import TumSamError
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import scan_of
from tumsam.imaging.identity import Identity
from tumsam.imaging.masks import RUN, read_run
from tumsam.imaging.scans import existing_path
from tumsam.node.folder import Draft, NodeFolder, PairedCt

_SETTINGS = ("mode", "fill_cores", "min_diameter_mm", "detector_labels", "strip", "stripper")  # that change a draft


class Model(NamedTuple):
    """All that decides what a draft looks like: the weights, their settings, and TumSam's version."""

    checksum: str
    title: str
    files: dict[str, str]  # each one's SHA-256, or "" if it is not known

    @classmethod
    def of(cls, run: dict) -> "Model":
        entries = {kind: run[kind] for kind in ("detector", "refiner") if run.get(kind)}
        settings = [run["settings"].get(name) for name in _SETTINGS]
        described = [run["tumsam_version"], settings, *({**each, "preference": 0} for each in entries.values())]
        names = ["Given contours"] * ("detector" not in entries) + [f"{k} {e['name']}" for k, e in entries.items()]
        return cls(
            hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest(),
            ", ".join([f"TumSam {run['tumsam_version']}", *names]),
            {f"{k}: {name}": known for k, e in entries.items() for name, known in (e["files"] or {"all": ""}).items()},
        )


@dataclass(frozen=True, eq=False)
class DraftedScan:
    result: Path
    run: dict = field(repr=False)
    identity: Identity
    created: datetime
    model: Model
    patient: str  # the ID, or else what the case's name suggests
    cts: Sequence[PairedCt] = ()
    returned: Sequence[Path] = ()
    saved: Path | None = None  # its review, if the node has replaced it and so moved it away from there

    @classmethod
    def read(cls, result: Path, cts: Sequence[PairedCt] = (), returned: Sequence[Path] = ()) -> "DraftedScan":
        try:
            run = read_run(result)
            identity, created = Identity.from_json(json.dumps(run.get("identity", {}))), run["created"]
            facts = identity, datetime.fromisoformat(created).astimezone(), Model.of(run)
        except (KeyError, TypeError) as error:
            raise TumSamError(f"{result / RUN} is damaged.", "Restore it, or move that result away.") from error
        return cls(result, run, *facts, (identity.patient or patient_of(result.name)).casefold(), cts, returned)

    @property
    def scan_key(self) -> str:
        """The same for two results of one scan."""
        return self.identity.series or self.run["scan"]

    def case(self) -> WorklistCase:
        return WorklistCase(self.result, self.saved, record_in(self.saved)) if self.saved else case_of(self.result)


def drafts_in(folder: Path) -> tuple[Path, list[DraftedScan]]:
    """Give the folder of the results, and its drafts from the oldest. `folder` may also be that of their reviews."""
    folder = existing_path(folder).resolve()
    if (cohort := folder.with_name(folder.name.removesuffix("-reviews"))).is_dir():
        folder = cohort
    node = NodeFolder.at(folder)
    found = [(d.result, _cts_of(d, node), d.returned) for d in node.drafts()] if node else zip(results_in(folder))
    drafts = [DraftedScan.read(*each) for each in found]
    if node:  # A draft that later images have replaced may be the one that was reviewed.
        newest = {each.scan_key: each for each in drafts}
        for old in (DraftedScan.read(run.parent) for run in node.replaced.glob(f"[!.]*/{RUN}")):
            new = newest.get(old.scan_key, old)
            drafts.append(replace(old, cts=new.cts, returned=new.returned, saved=node.reviews / old.result.name))
    return node.results if node else folder, sorted(drafts, key=lambda each: each.created)


def _cts_of(draft: Draft, node: NodeFolder) -> list[PairedCt]:
    """Put the targets that a physician sent, whose registration may be nudged, before the node's own."""
    cts = list(draft.cts)
    for targets in node.approved_of(draft.name) if draft.returned else ():
        if (targets / "registration.tfm").exists():
            with parsing(file := targets / "targets.rtstruct.dcm"):
                cts.insert(0, PairedCt(scan_of(read_dataset(file, pixels=False), ""), Path(), targets))
    return cts
