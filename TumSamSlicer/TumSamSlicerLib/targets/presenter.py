"""The Targets tab's state and decisions, in plain Python: make the targets, check the fusion, answer, then export."""

import csv
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tumsam.errors import TumSamError
from tumsam.files.folders import free_place
from tumsam.imaging.choosing import in_words
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.structure_types import ACCEPTED
from tumsam.imaging.tags import TREATED_TAG
from tumsam.notes import Answer, Note
from tumsam.runtime.activity import Steps
from tumsam.treatment import TargetJob
from tumsam.wording import listed
from TumSamSlicerLib.review.lesions import Key, Review
from TumSamSlicerLib.review.sending import Sending
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.scan_file import version_of
from TumSamSlicerLib.scene.scan_identity import file_stem_of, identity_in, title_of
from TumSamSlicerLib.scene.segments import alignment
from TumSamSlicerLib.targets.logic import TargetChoices, target_job
from TumSamSlicerLib.targets.view import TargetsView
from TumSamSlicerLib.workspace import Workspace

_MOST_NAMES = 4
_NO_NUDGE = (0.0, 0.0, 0.0)


class Showing(StrEnum):
    """How the fusion is shown."""

    BLEND = "Blend"
    CHECKERBOARD = "Checkerboard"
    EDGES = "CT's edges"


class _Choice(NamedTuple):
    """Which lesions would become targets."""

    can_make: bool
    text: str
    left_out: str = ""
    names: tuple[str, ...] = ()


@dataclass
class Preview:
    """Targets that have been made in a private folder, and are not exported yet."""

    work: tempfile.TemporaryDirectory
    state: object  # all that they depend on
    job: TargetJob
    registration: Path | None
    rows: list[dict[str, str]]
    notes: list[Note]
    answers: dict[str, Answer] = field(default_factory=dict)
    answered_by: str = ""
    checked_by: str = ""  # who has confirmed the fusion

    @property
    def gtvs(self) -> list[dict[str, str]]:
        return [row for row in self.rows if row["type"] == "GTV"]

    @property
    def to_export(self) -> list[dict[str, str]]:
        """The GTVs that no answer leaves out."""
        refused = [note for note in self.notes if note.is_open and self.answers.get(note.code) == "no"]
        return [
            row
            for row in self.gtvs
            if not any(note.of_scan or note.text.startswith(f"{row['name']}:") for note in refused)
        ]

    @property
    def asked(self) -> list[Note]:
        """The next queries to answer. They have one code, and get one answer."""
        waiting = [note for note in self.notes if note.is_open and note.code not in self.answers]
        return [note for note in waiting if note.code == waiting[0].code]


class TargetsPresenter:
    """Any change to the lesions, the scans or the choices discards the targets, and the fusion's confirmation."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.choices = workspace, TargetChoices()
        self.preview: Preview | None = None
        self.record: Path | None = None  # of the last export
        self.scan_share, self.showing = 0.5, Showing.BLEND
        self.nudge_mm: tuple[float, ...] = _NO_NUDGE  # as it is shown; the targets have that of `choices`
        self.target: int | None = None  # the place among the GTVs of the one that is looked at
        self._view: TargetsView | None = None
        self._scan: ScanNode | None = None
        self._loaded: list[ScanNode] = []
        self._users_margin_mm: float | None = None  # the only choice that is carried over to another patient
        self._own_margins_mm: dict[tuple[Review | None, Key], float | None] = {}  # names change, and come again
        self._chosen: tuple[object, _Choice] = (None, _Choice(False, ""))

    @property
    def scan(self) -> ScanNode | None:
        return self.workspace.scan if self.workspace.review else None

    @property
    def can_make(self) -> bool:
        return self._choice().can_make

    @property
    def lesion_names(self) -> list[str]:
        """The lesions that would become targets."""
        return list(self._choice().names)

    @property
    def summary(self) -> str:
        """Say which lesions become targets, and which do not."""
        choice = self._choice()
        sentences = [choice.text]
        if preview := self.preview:
            kept = preview.to_export
            refused = listed(row["lesion"] for row in preview.gtvs if row not in kept)
            sentences = [_made_from([row["lesion"] for row in kept]), refused and f"Your answer leaves out {refused}."]
            sentences += [note.text for note in preview.notes if note.code == "not_made"]
        return " ".join(filter(None, (*sentences, choice.left_out)))

    @property
    def is_nudged(self) -> bool:
        """Whether the views show a nudge that the targets do not have yet."""
        return bool(self.preview) and self.nudge_mm != self.choices.nudge_mm

    @property
    def is_checkered(self) -> bool:
        return bool(self._view and self.choices.ct) and self.showing == Showing.CHECKERBOARD

    @property
    def can_export(self) -> bool:
        preview = self.preview
        return bool(preview and (preview.checked_by or not self.choices.ct) and not (preview.asked or self.is_nudged))

    @property
    def can_send(self) -> bool:
        """Only what a physician has accepted is sent, with the fusion confirmed and each query answered."""
        accepted = self.preview and all(row["status"] == ACCEPTED for row in self.preview.gtvs)
        return bool(self.workspace.sending and self.can_export and accepted)

    @property
    def about_target(self) -> str:
        """Give the offset of the target that is looked at, the organs that hold it, and the nearest other one."""
        if not self.preview or self.target is None:
            return ""
        if self.is_nudged:
            return "Apply the nudge, to measure its offset again."
        gtv = self.preview.gtvs[self.target]
        outer = [row for row in self.preview.rows if row["name"][3:] == gtv["name"][3:]][-1]
        offset = f"Offset {mm} mm." if (mm := gtv["local_offset_mm"]) else "Its offset cannot be measured."
        within = gtv["within_organs"] and f"It lies within {gtv['within_organs']}."
        organ = (
            outer["nearest_organ"]
            and f"{outer['name']} lies {outer['organ_distance_mm']} mm from {outer['nearest_organ']}."
        )
        return " ".join(filter(None, (gtv["from_fit_mm"] and offset, within, organ)))

    def choose(self, **choices: Any) -> None:
        """Set fields of `TargetChoices`. A nudge belongs to the registration that it was made on."""
        if choices.keys() & {"ct", "as_aligned", "registration", "refit"}:
            self.nudge_mm = choices["nudge_mm"] = _NO_NUDGE
        self._users_margin_mm = choices.get("margin_mm", self._users_margin_mm)
        self.choices = replace(self.choices, **choices)
        self.tick()

    def choose_ct(self, ct: ScanNode | None) -> None:
        """A registration that the user has already made in the scene is the one that they expect."""
        moved = bool(ct and self.scan and ct.GetTransformNodeID() != self.scan.GetTransformNodeID())
        self.choose(ct=ct, as_aligned=moved, registration=None, refit=False, add_to=None)

    def choose_margin_of(self, lesion: str, margin_mm: float | None) -> None:
        """Give one lesion a margin of its own, or take that away."""
        review = self.workspace.review
        self._own_margins_mm |= {
            (review, each.key): margin_mm for each in self.workspace.lesions if each.name == lesion
        }
        self.tick()

    def tick(self) -> None:
        """Follow the scene, and show the targets while the tab is in view."""
        ct = self.choices.ct
        if self.scan is not self._scan or (ct and not self.workspace.logic.scene.IsNodePresent(ct)):
            self._scan, self.choices, self.record = self.scan, TargetChoices(margin_mm=self._first_margin_mm()), None
            self._loaded, self.nudge_mm, self._own_margins_mm = [], _NO_NUDGE, {}
        names = {(self.workspace.review, each.key): each.name for each in self.workspace.lesions}
        self._own_margins_mm = {key: mm for key, mm in self._own_margins_mm.items() if key in names}
        margins_mm = {names[key]: mm for key, mm in self._own_margins_mm.items() if mm is not None}
        self.choices = replace(self.choices, margins_mm=margins_mm)
        if self.preview and not self.workspace.work.busy and self.preview.state != self._state():
            self.discard()
            self.workspace.work.say("Something has changed, so make the targets again.")
        self._offer_ct()
        if self.preview and self.scan and not self._view and not self.workspace.work.busy:
            shown = [row["name"] for row in self.preview.rows]
            self._view = TargetsView(self.scan, self.choices.ct, self.preview.job.output, shown)
            self._show()
            self.look_at(self.target)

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
            self.workspace.settle_parts(review, review.kept() if self.choices.drafts else [])
            if any(self.nudge_mm):
                self.workspace.signer()
        if self.scan and self.can_make and not self.workspace.work.busy:
            self.discard()
            self.choose(nudge_mm=self.nudge_mm)
            self.workspace.begin(self._making(self.scan), "reports")

    def blend(self, scan_share: float) -> None:
        self.scan_share = scan_share
        self._show()

    def show_as(self, showing: Showing) -> None:
        self.showing = showing
        self._show()

    def nudge(self, nudge_mm: tuple[float, ...]) -> None:
        """Move the scan on the CT to the right, anterior and superior. The targets must then be made again."""
        self.nudge_mm = nudge_mm
        self.confirm(False)
        self._show()

    def look_at(self, target: int | None) -> None:
        """Turn the views to one target, or to the whole head."""
        self.target = target
        if self._view and target is None:
            self._view.look_at_head()
        elif self._view and self.preview and target is not None:
            self._view.look_at(_centre(row := self.preview.gtvs[target]), float(row["diameter_mm"]))

    def step(self, by: int) -> None:
        """Look at the next target, or the one before."""
        if self.preview:
            self.look_at((min(by, 0) if self.target is None else self.target + by) % len(self.preview.gtvs))

    def answer(self, answer: Answer) -> None:
        if self.preview and (asked := self.preview.asked) and not self.is_nudged:
            if (reviewer := self.workspace.signer()) != self.preview.answered_by:  # one name stands for all answers
                self.preview.answers, self.preview.answered_by = {}, reviewer
            self.preview.answers[asked[0].code] = answer
            self.workspace.work.say(f"The answer will be recorded as that of {reviewer}.")

    def confirm(self, checked: bool) -> None:
        if self.preview:
            self.preview.checked_by = self.workspace.signer() if checked and not self.is_nudged else ""

    def export(self, parent: Path) -> None:
        """Write the targets into a new folder inside `parent`."""
        self.tick()
        if self.scan and self.preview and self.can_export:
            output = free_place(parent, f"{file_stem_of(self.choices.ct or self.scan)}_targets")
            self.workspace.begin(self._exporting(self.preview, output), "reports")

    def send(self) -> None:
        """Ask where to, and hand the targets to the node."""
        self.tick()
        if not (self.can_send and self.scan and (preview := self.preview) and (sending := self.workspace.sending)):
            return
        if not (destinations := sending.node.offer().destinations):
            raise TumSamError("The node has no destination. Add one to its settings, or export the targets.")
        on = title_of(self.choices.ct or self.scan)
        question = f"{self.summary}\n\nThey lie on {on}. Where shall they be sent?"
        if (place := self.workspace.pick(question, destinations)) is not None:
            self.workspace.begin(self._sending(preview, sending, destinations[place]), "reports")

    def _show(self) -> None:
        if self._view:
            self._view.blend(self.scan_share if self.showing == Showing.BLEND else 1)
            self._view.show_edges(self.showing == Showing.EDGES)
            self._view.nudge(np.subtract(self.nudge_mm, self.choices.nudge_mm).tolist())

    def _first_margin_mm(self) -> float | None:
        """Start a node's case at the margin of its draft targets, and any other at the user's last."""
        if self.scan is self._scan:
            return self.choices.margin_mm
        if sending := self.workspace.sending:
            with self.workspace.work.reporting():
                if (margin_mm := sending.node.offer().margin_mm) is not None:
                    return margin_mm
        return self._users_margin_mm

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

    def _making(self, scan: ScanNode) -> Steps[str]:
        review, state = self.workspace.review, self._state()
        assert review
        work = tempfile.TemporaryDirectory(prefix="tumsam-", ignore_cleanup_errors=True)
        margins_mm = {name: mm for name, mm in self.choices.margins_mm.items() if name in self.lesion_names}
        try:
            job = target_job(review, scan, replace(self.choices, margins_mm=margins_mm), Path(work.name))
            done = yield from self.workspace.logic.running(replace(job, options=replace(job.options, preview=True)))
        except BaseException:
            work.cleanup()
            raise
        registration = job.output / "registration.tfm" if self.choices.ct else None
        self.preview = Preview(work, state, job, registration, _rows_in(job.output), list(done.notes))
        self.target = self.target if self.target in range(len(self.preview.gtvs)) else None
        step = "Check the fusion at each target, then confirm it." if registration else "The targets are ready."
        return " ".join([step, *(str(note) for note in done.notes if not note.is_open)])

    def _sending(self, preview: Preview, sending: Sending, destination: str) -> Steps[str]:
        output = sending.folder_for(destination)
        try:
            yield from self._exporting(preview, output)
            sending.send(output, destination)
        except BaseException:  # only what was handed over may count as sent
            shutil.rmtree(output, ignore_errors=True)
            self.record = None
            raise
        return sending.outcome()[1]

    def _exporting(self, preview: Preview, output: Path) -> Steps[str]:
        # The file is the registration that was seen. It holds the nudge, and tells how it came about.
        options = replace(
            preview.job.options,
            registration=preview.registration,
            refit=False,
            nudge_mm=_NO_NUDGE,
            fusion_checked_by=preview.checked_by if preview.registration else "",
            reviewer=preview.answered_by,
            answers=dict(preview.answers),
        )
        done = yield from self.workspace.logic.running(replace(preview.job, output=output, options=options))
        # The job consults the patient's follow-ups again, which may have changed since the preview.
        written = [row for row in _rows_in(output) if row["type"] == "GTV"]
        if preview.state != self._state() or _named(written) != _named(preview.to_export):
            shutil.rmtree(output)
            self.discard()
            raise TumSamError("Something has changed, so nothing was exported. Make the targets again.")
        self.record = output / "report.html"
        return " ".join([f"Wrote the targets to {output}. Nothing is approved.", *map(str, done.notes)])

    def _choice(self) -> _Choice:
        """Choose the lesions. That reads voxels, so it is done once for each state."""
        review, choices, lesions = self.workspace.review, self.choices, self.workspace.lesions
        if not (review and self.scan):
            return _Choice(False, "Contour and review a scan first.")
        if self._chosen[0] != (state := (review, choices, lesions)):
            self._chosen = (state, self._described(review))
        return self._chosen[1]

    def _described(self, review: Review) -> _Choice:
        if names := [f'"{each.name}"' for each in self.workspace.lesions if each.is_present and not each.type]:
            return _Choice(True, f"You will first be asked for the type of {listed(names, _MOST_NAMES)}.")
        drafts, retreat = self.choices.drafts, ("*",) if self.choices.retreat else ()
        selection = Selection(want=Want.LESIONS, drafts=drafts, accepted_only=not drafts, retreat=retreat)
        try:
            chosen = review.choose(selection, self.scan)
        except TumSamError as error:
            return _Choice(False, str(error))
        names = [each.name for each in chosen.segments]
        left_out = f"Left out: {in_words(chosen.left_out)}." if chosen.left_out else ""
        return _Choice(bool(names), _made_from(names), left_out, tuple(names))

    def _state(self) -> object:
        scans = [each for each in (self.scan, self.choices.ct) if each and each.GetImageData()]
        aligned = alignment(*scans) if self.choices.as_aligned and len(scans) == 2 else None
        files = [each for each in (self.choices.registration, self.choices.add_to) if each and each.exists()]
        review = self.workspace.review
        lesions = review.lesions() if review else []
        on_scan = alignment(review.node, self.scan) if review and self.scan else None
        return (
            self.choices,
            [replace(each, tags={TREATED_TAG: each.tags.get(TREATED_TAG, "")}) for each in lesions],  # not a location
            [(each.GetID(), version_of(each)) for each in scans],
            [np.asarray(each).tolist() for each in (aligned, on_scan)],
            [each.stat().st_mtime_ns for each in files],
        )


def _made_from(lesions: list[str]) -> str:
    return f"Targets from {listed(lesions, _MOST_NAMES)}." if lesions else "No lesion would become a target."


def _rows_in(folder: Path) -> list[dict[str, str]]:
    with (folder / "targets.csv").open(encoding="utf-8", newline="") as file:
        return [row for row in csv.DictReader(file) if row["lesion"]]


def _named(rows: list[dict[str, str]]) -> list[tuple[str, str]]:
    return [(row["name"], row["lesion"]) for row in rows]


def _centre(row: dict[str, str]) -> tuple[float, ...]:
    return tuple(float(row[column]) for column in ("right_mm", "anterior_mm", "superior_mm"))
