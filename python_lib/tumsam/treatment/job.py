"""Read a job's scans and lesions, check that they belong together, and make the targets."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import SimpleITK as sitk
from pydicom import Dataset

from tumsam.errors import TumSamError, setting
from tumsam.imaging.choosing import Chosen, LeftOut, Reason, choose, in_words
from tumsam.imaging.dicom.fields import named_series
from tumsam.imaging.dicom.index import index_dicom
from tumsam.imaging.dicom.rtstruct_addition import check_drawn_on, read_structure_set, structure_names
from tumsam.imaging.identity import check_same_patient
from tumsam.imaging.masks import referenced_series
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid, is_volume
from tumsam.imaging.structure_types import ACCEPTED, GTV
from tumsam.imaging.structures import Structure
from tumsam.notes import Note, distinct
from tumsam.progress import Progress
from tumsam.scan import Scan
from tumsam.treatment.fusion import Fusion, fuse
from tumsam.treatment.targets import Target, build_targets

MAX_MARGIN_MM, MAX_TARGETS = 30, 200
LEFT_OUT_CODES = ("left_out", "rejected", "set_aside")
_MOST_DAYS_APART = 14  # beyond this, lesions may have grown, or the CT may be that of an earlier course


@dataclass(frozen=True)
class TargetOptions:
    """The settings of `tumsam targets`. Without a margin there is no PTV, and without a CT no registration.

    `retreat` names the lesions that were treated before and are to be treated again.
    """

    segments: Sequence[str] = ()
    labels: Collection[int] = ()
    accepted_only: bool = False
    retreat: Sequence[str] = ()
    aligned: bool = False
    drafts: bool = False
    ct: Path | None = None
    margin_mm: float | None = None
    add_to: Path | None = None
    registration: Path | None = None
    fusion_checked_by: str = ""
    series: str | None = None
    ct_series: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.margin_mm is not None and not 0 <= self.margin_mm <= MAX_MARGIN_MM:
            raise TumSamError(f"A margin must be from 0 to {MAX_MARGIN_MM} mm. Change {setting('margin')}.")
        if (self.registration or self.ct_series) and not self.ct:
            raise TumSamError(f"A registration or a CT series needs the planning CT. Give it with {setting('ct')}.")
        if self.fusion_checked_by and not self.registration:
            raise TumSamError(f"Give the registration that was checked, with {setting('registration')}.")


@dataclass(frozen=True)
class TargetSet:
    """The targets of one patient, and all that their record tells."""

    targets: list[Target]
    left_out: list[LeftOut]
    notes: tuple[Note, ...]  # of the scans and the set as a whole; each target has its own
    scan: Scan
    planning: Scan  # the CT, or else `scan` itself
    fusion: Fusion | None
    structure_set: Dataset | None  # the one to add to

    @property
    def warnings(self) -> list[Note]:
        """The notes to show a planner: on the scans, on each target under its name, and on what nobody has accepted."""
        drawn = [target for target in self.targets if target.lesion]
        notes = [note for note in self.notes if note.code not in ("models", *LEFT_OUT_CODES)]
        for target in drawn:
            own = (note for note in target.segment.notes if not note.of_scan and note.code != "models")
            notes += [replace(note, text=f"{target.name}: {note.text}") for note in own if target.shows(note)]
        gtvs = [target for target in drawn if target.type == GTV]
        if names := [target.name for target in gtvs if target.segment.status != ACCEPTED]:
            which = "any lesion" if len(names) == len(gtvs) else ", ".join(names)
            notes.append(Note("not_accepted", f"No acceptance is recorded for {which}."))
        return notes

    def all_left_out(self) -> str:
        """Name what this job left out, and what was left out on the lesions' way here."""
        return " ".join(note.text for note in self.notes if note.code in LEFT_OUT_CODES)


def prepare_targets(mask: Path, scan_path: Path, options: TargetOptions, progress: Progress) -> TargetSet:
    """Make the targets in memory. All that can be refused quickly is refused before the registration."""
    progress("Reading the scans")
    structure_set = read_structure_set(Path(options.add_to)) if options.add_to else None
    named = named_series(structure_set) if structure_set else frozenset()
    scan = _read_scan(scan_path, options.series, [referenced_series([mask]), _series_in(scan_path, "MR")])
    planning = _read_ct(Path(options.ct), options.ct_series, named, scan) if options.ct else scan
    if options.add_to and structure_set:
        if not planning.series:
            raise TumSamError(f"A structure set refers to DICOM images, and {planning.path} is none. Give it as DICOM.")
        check_drawn_on(structure_set, planning.identity, Path(options.add_to))
    chosen, lesions = _choose_lesions(mask, scan.image, options)
    for drawn_on in chosen.file.identities if not scan.identity.patient else ():
        check_same_patient(drawn_on, planning.identity, f"{mask} and the CT")
    fusion = None
    if options.ct:
        progress("Registering the scan to the CT")
        fusion = fuse(scan.image, planning.image, options.registration and Path(options.registration))
    taken = structure_names(structure_set) if structure_set else []
    registration = fusion.registration if fusion else None
    targets = build_targets(lesions, scan, Grid.of(planning.image), registration, options.margin_mm, taken, progress)
    notes = distinct([*chosen.notes, *(_notes_on(scan, planning) if fusion else ())])
    return TargetSet(targets, chosen.left_out, notes, scan, planning, fusion, structure_set)


def _choose_lesions(mask: Path, scan: sitk.Image, options: TargetOptions) -> tuple[Chosen, list[Structure]]:
    """Read the lesions that become targets, and refuse while a query could change any of them."""
    rules = {name: getattr(options, name) for name in ("drafts", "accepted_only", "aligned")}
    selection = Selection(tuple(options.labels), tuple(options.segments), Want.LESIONS, retreat=tuple(options.retreat))
    chosen = choose(mask, scan, replace(selection, **rules))
    if not (lesions := chosen.lesions()):
        because = f" Left out: {in_words(chosen.left_out)}." if chosen.left_out else ""
        waiting = any(each.reason == Reason.NOT_ACCEPTED for each in chosen.left_out)
        other = "" if options.accepted_only else f", or take drafts with {setting('drafts')}"
        remedy = f"Accept lesions with `tumsam review`{other}." if waiting else ""
        cause = f"{mask.name} holds no lesion to make a target from.{because}"
        raise TumSamError(cause, remedy, "not_accepted" if waiting else "no_lesion")
    if len(lesions) > MAX_TARGETS:
        raise TumSamError(f"{mask} holds {len(lesions)} lesions, and the limit is {MAX_TARGETS}. Check the mask.")
    if queries := distinct(note for each in lesions for note in each.segment.notes if note.holds_back):
        raise TumSamError(
            f"No target is made until a person has answered yes. {' '.join(note.labelled() for note in queries)}",
            f"If that is so, run `tumsam review` on the lesions with --answer {queries[0].code}=yes.",
            "open_query",
        )
    return chosen, lesions


def _notes_on(scan: Scan, ct: Scan) -> Iterator[Note]:
    identities = scan.identity, ct.identity
    if not all(each.patient for each in identities):
        text = "A scan has no patient ID, so only the anatomy shows that the two are of one patient."
        yield Note("no_patient_id", text)
    days = [date.fromisoformat(each.date) for each in identities if each.date]
    if days and (apart := (max(days) - min(days)).days) > _MOST_DAYS_APART:
        text = f"The scan and the CT were taken {apart} days apart. Check that both belong to this course."
        yield Note("days_apart", text)
    if not ct.series:
        yield Note("not_exported", "The CT is not DICOM, so there is no RTSTRUCT.")
    elif not scan.series:
        text = "The scan does not come straight from DICOM files, so there is no DICOM registration object."
        yield Note("not_exported", text)


def _read_scan(path: Path, series: str | None, preferred: Sequence[frozenset[str] | set[str]]) -> Scan:
    scan = Scan.read(path, series, preferred)
    if scan.series:
        scan.series_for("rtstruct")
    if not is_volume(scan.image):
        raise TumSamError(f"{path} is not a 3-D scan. Give the whole series, as one volume or its DICOM folder.")
    return scan


def _read_ct(path: Path, series: str | None, named: frozenset[str], scan: Scan) -> Scan:
    try:
        ct = _read_scan(path, series, [named, _series_in(path, "CT")])
    except TumSamError as error:
        remedy = error.remedy.replace(setting("series"), setting("ct_series"))
        raise TumSamError(error.cause, remedy, error.code) from error
    if ct.identity.modality not in ("", "CT"):
        raise TumSamError(f"{path} is not a CT, but {ct.modality}. Give the planning CT with {setting('ct')}.")
    check_same_patient(scan.identity, ct.identity, "The scan and the CT")
    return ct


def _series_in(path: Path, modality: str) -> set[str]:
    """List the series of one modality in a folder, since one export often holds both the MR and the CT."""
    scans = index_dicom(path).scans if path.is_dir() else []
    return {scan.identity.series for scan in scans if scan.identity.modality == modality}
