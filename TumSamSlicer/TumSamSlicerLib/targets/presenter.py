"""The Targets tab's state and decisions, in plain Python: make the targets, confirm the fusion, then export."""

import csv
import itertools
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tumsam.errors import TumSamError
from tumsam.imaging.choosing import in_words
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.structure_types import TREATED_TAG
from tumsam.runtime.activity import Steps
from tumsam.scene.volumes import volume_grid
from tumsam.treatment import TargetJob
from tumsam.wording import listed
from TumSamSlicerLib.logic import Scan
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.scene.scan_file import version_of
from TumSamSlicerLib.scene.scan_identity import identity_in
from TumSamSlicerLib.targets.logic import TargetChoices, alignment, target_job
from TumSamSlicerLib.targets.view import TargetsView
from TumSamSlicerLib.workspace import Workspace

_MOST_NAMES = 4


@dataclass
class Preview:
    """Targets that have been made in a private folder, and are not exported yet."""

    work: tempfile.TemporaryDirectory
    state: object  # all that they depend on
    job: TargetJob
    registration: Path | None
    rows: list[dict[str, str]]
    confirmed: bool = False


class TargetsPresenter:
    """Any change to the lesions, the scans or the choices discards the targets, and the fusion's confirmation."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.choices = workspace, TargetChoices()
        self.preview: Preview | None = None
        self.record: Path | None = None  # of the last export
        self.scan_share = 0.5
        self._view: TargetsView | None = None
        self._scan: Scan | None = None
        self._loaded: list[Scan] = []
        self._chosen: tuple[object, tuple[bool, str]] = (None, (False, ""))

    @property
    def scan(self) -> Scan | None:
        review = self.workspace.review
        return (review.scan or self.workspace.scan) if review else None

    @property
    def can_make(self) -> bool:
        return self._choice()[0]

    @property
    def has_treated(self) -> bool:
        return any(lesion.counts and TREATED_TAG in lesion.tags for lesion in self.workspace.lesions)

    @property
    def summary(self) -> str:
        """Say which lesions become targets, and which do not."""
        return self._choice()[1]

    @property
    def can_export(self) -> bool:
        return bool(self.preview and (self.preview.confirmed or not self.choices.ct))

    def choose(self, **choices: Any) -> None:
        """Set fields of `TargetChoices`."""
        self.choices = replace(self.choices, **choices)
        self.tick()

    def choose_ct(self, ct: Scan | None) -> None:
        """A registration that the user has already made in the scene is the one that they expect."""
        moved = bool(ct and self.scan and ct.GetTransformNodeID() != self.scan.GetTransformNodeID())
        self.choose(ct=ct, as_aligned=moved, registration=None, add_to=None)

    def tick(self) -> None:
        """Follow the scene, and show the targets while the tab is in view."""
        ct = self.choices.ct
        if self.scan is not self._scan or (ct and not self.workspace.logic.scene.IsNodePresent(ct)):
            # Nothing but the margin is carried over to another patient.
            self._scan, self.choices, self.record = self.scan, TargetChoices(margin_mm=self.choices.margin_mm), None
            self._loaded = []
        self._offer_ct()
        if self.preview and not self.workspace.work.busy and self.preview.state != self._state():
            self.discard()
            self.workspace.work.say("Something has changed, so make the targets again.")
        if self.preview and self.scan and not self._view and not self.workspace.work.busy:
            names = [row["name"] for row in self.preview.rows]
            self._view = TargetsView(self.scan, self.choices.ct, Path(self.preview.work.name) / "targets", names)
            self._view.blend(self.scan_share)
            self._view.look_at(_centre(self.preview.rows[0]))

    def hide(self) -> None:
        if self._view:
            self._view.remove()
        self._view = None

    def discard(self) -> None:
        self.hide()
        if self.preview:
            self.preview.work.cleanup()
        self.preview = self.record = None

    def make(self) -> None:
        if self.scan and (review := self.workspace.review) and not self.workspace.work.busy:
            self.workspace.settle_types(review, self.scan)
        if self.scan and self.can_make and not self.workspace.work.busy:
            self.discard()
            self.workspace.begin(self._making(self.scan), "reports")

    def blend(self, scan_share: float) -> None:
        self.scan_share = scan_share
        if self._view:
            self._view.blend(scan_share)

    def look_at(self, row: int) -> None:
        if self._view and self.preview:
            self._view.look_at(_centre(self.preview.rows[row]), float(self.preview.rows[row]["diameter_mm"]))

    def confirm(self, checked: bool) -> None:
        if self.preview:
            self.preview.confirmed = checked

    def export(self, parent: Path) -> None:
        """Write the targets into a new folder inside `parent`."""
        self.tick()
        if self.scan and self.preview and self.can_export:
            self.workspace.begin(self._exporting(self.preview, parent), "reports")

    def _offer_ct(self) -> None:
        """Choose the CT if the scene has just one of this patient, so that targets do not stay on the MR unnoticed."""
        earlier, self._loaded = self._loaded, self.workspace.logic.scans()
        if self.scan and self._loaded != earlier and not (self.choices.ct or self.preview):
            with self.workspace.work.reporting():
                own = identity_in(self.scan)
                cts = [
                    each
                    for each in self._loaded
                    if (identity_in(each).modality, identity_in(each).patient) == ("CT", own.patient)
                ]
                if own.patient and own.modality != "CT" and len(cts) == 1:
                    self.choose_ct(cts[0])

    def _making(self, scan: Scan) -> Steps[str]:
        review, state = self.workspace.review, self._state()
        assert review
        work = tempfile.TemporaryDirectory(prefix="tumsam-", ignore_cleanup_errors=True)
        folder = Path(work.name)
        try:
            job = target_job(review, scan, self.choices, folder)
            done = yield from self.workspace.logic.running(job)
        except BaseException:
            work.cleanup()
            raise
        with (folder / "targets" / "targets.csv").open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["lesion"]]
        registration = (job.options.registration or job.output / "registration.tfm") if self.choices.ct else None
        self.preview = Preview(work, state, job, registration, rows)
        step = "Check the fusion in all three views, then confirm it." if registration else "The targets are ready."
        return " ".join([step, *map(str, done.notes)])

    def _exporting(self, preview: Preview, parent: Path) -> Steps[str]:
        review = self.workspace.review
        assert review
        names = itertools.chain(["targets"], (f"targets-{number}" for number in itertools.count(2)))
        output = next(parent / name for name in names if not (parent / name).exists())
        checked_by = review.reviewer if preview.registration else ""
        options = replace(preview.job.options, registration=preview.registration, fusion_checked_by=checked_by)
        done = yield from self.workspace.logic.running(replace(preview.job, output=output, options=options))
        if preview.state != self._state():
            raise TumSamError(f"Something changed during the export, so {output} is out of date. Do not use it.")
        self.record = output / "report.html"
        return " ".join([f"Wrote the targets to {output}. Nothing is approved.", *map(str, done.notes)])

    def _choice(self) -> tuple[bool, str]:
        """Whether there may be a target, and the summary. Choosing reads voxels, so it is done once for each state."""
        review, choices, lesions = self.workspace.review, self.choices, self.workspace.lesions
        if not (review and self.scan):
            return False, "Contour and review a scan first."
        if self._chosen[0] != (state := (review, choices, lesions)):
            self._chosen = (state, self._described(review))
        return self._chosen[1]

    def _described(self, review: Review) -> tuple[bool, str]:
        if names := [f'"{each.name}"' for each in self.workspace.lesions if each.is_present and not each.type]:
            return True, f"You will first be asked for the type of {listed(names, _MOST_NAMES)}."
        drafts, retreat = self.choices.drafts, ("*",) if self.choices.retreat else ()
        selection = Selection(want=Want.LESIONS, drafts=drafts, accepted_only=not drafts, retreat=retreat)
        try:
            chosen = review.choose(selection, self.scan)
        except TumSamError as error:
            return False, str(error)
        sources = listed((each.name for each in chosen.segments), _MOST_NAMES)
        summary = f"Targets from {sources}." if sources else "No lesion would become a target."
        return bool(sources), f"{summary} Left out: {in_words(chosen.left_out)}." if chosen.left_out else summary

    def _state(self) -> object:
        scans = [each for each in (self.scan, self.choices.ct) if each and each.GetImageData()]
        aligned = alignment(*scans) if self.choices.as_aligned and len(scans) == 2 else None
        files = [each for each in (self.choices.registration, self.choices.add_to) if each and each.exists()]
        review, lesions = self.workspace.review, self.workspace.lesions
        on_scan = alignment(review.node, self.scan) if review and self.scan else None
        return (
            self.choices,
            lesions,
            [(each.GetID(), version_of(each), volume_grid(each).affine.tobytes()) for each in scans],
            [np.asarray(each).tolist() for each in (aligned, on_scan)],
            [each.stat().st_mtime_ns for each in files],
        )


def _centre(row: dict[str, str]) -> tuple[float, ...]:
    return tuple(float(row[column]) for column in ("right_mm", "anterior_mm", "superior_mm"))
