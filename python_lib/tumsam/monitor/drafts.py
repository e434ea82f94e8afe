"""The drafts in a node's folder or a worklist, and the model that made each."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tumsam.cohorts.case import patient_of
from tumsam.contouring.worklist import WorklistCase, record_in, results_in, reviews_of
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
    images: Path
    review: Path  # which may not exist
    cts: Sequence[PairedCt] = ()
    returned: Mapping[Path, float] = field(default_factory=dict)  # as a node's `Draft` has them

    @classmethod
    def read(cls, result: Path) -> "DraftedScan":
        try:
            run = read_run(result)
            identity, images = Identity.from_json(json.dumps(run.get("identity", {}))), Path(run["scan"])
            created, model = datetime.fromisoformat(run["created"]).astimezone(), Model.of(run)
        except (KeyError, TypeError) as error:
            raise TumSamError(f"{result / RUN} is damaged.", "Restore it, or move that result away.") from error
        patient = (identity.patient or patient_of(result.name)).casefold()
        return cls(result, run, identity, created, model, patient, images, reviews_of(result.parent) / result.name)

    @property
    def scan_key(self) -> str:
        """The same for two results of one scan."""
        return self.identity.series or self.run["scan"]

    def case(self) -> WorklistCase:
        return WorklistCase(self.result, self.review, record_in(self.review))


def drafts_in(folder: Path) -> tuple[Path, list[DraftedScan]]:
    """Give the folder of the results, and its drafts from the oldest. `folder` may also be that of their reviews."""
    folder = existing_path(folder).resolve()
    if (cohort := folder.with_name(folder.name.removesuffix("-reviews"))).is_dir():
        folder = cohort
    if node := NodeFolder.at(folder):
        replaced = [each for each in node.drafts(replaced=True) if each.result.exists()]  # they may have been reviewed
        folder, drafts = node.results, [_of_node(each, node) for each in (*node.drafts(), *replaced)]
    else:
        drafts = list(map(DraftedScan.read, results_in(folder)))
    return folder, sorted(drafts, key=lambda each: each.created)


def _of_node(draft: Draft, node: NodeFolder) -> DraftedScan:
    """The targets that a physician sent, whose registration may be nudged, come before the node's own."""
    cts = list(draft.cts)
    for targets in node.approved_of(draft.name) if draft.returned else ():
        if (targets / "registration.tfm").exists():
            with parsing(file := targets / "targets.rtstruct.dcm"):
                cts.insert(0, PairedCt(scan_of(read_dataset(file, pixels=False), ""), Path(), targets))
    scan = DraftedScan.read(draft.result)
    return replace(scan, images=draft.scan, review=draft.review, cts=cts, returned=draft.returned)
