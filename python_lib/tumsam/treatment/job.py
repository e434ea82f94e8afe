"""Read a job's scans and lesions, check that they belong together, and make the targets."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import SimpleITK as sitk
from pydicom import Dataset

from tumsam.batch.fingerprint import fingerprint
from tumsam.engine import Engine
from tumsam.errors import TumSamError, reword_settings, setting
from tumsam.followup.examination import Coverage
from tumsam.imaging.choosing import Chosen, LeftOut, Reason, choose, in_words
from tumsam.imaging.dicom.fields import named_series
from tumsam.imaging.dicom.index import index_dicom
from tumsam.imaging.dicom.rtstruct_addition import check_drawn_on, read_structure_set, structure_names
from tumsam.imaging.identity import check_same_patient
from tumsam.imaging.masks import referenced_series
from tumsam.imaging.selection import Selection, Want, matching
from tumsam.imaging.space.geometry import Grid, is_volume
from tumsam.imaging.structure_types import ACCEPTED, GTV
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import TREATED_TAG
from tumsam.notes import Note, answer_queries, distinct
from tumsam.progress import Progress
from tumsam.scan import Scan
from tumsam.treatment import doubts
from tumsam.treatment.earlier import with_earlier_treatments
from tumsam.treatment.fusion import Fusion, fuse
from tumsam.treatment.names import name_endings
from tumsam.treatment.options import TargetOptions
from tumsam.treatment.organs import with_distances
from tumsam.treatment.targets import Planned, Target, balls_of, build_targets
from tumsam.wording import listed

MAX_TARGETS = 200
LEFT_OUT_CODES = ("left_out", "rejected", "set_aside", "not_made")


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
    def scan_warnings(self) -> list[Note]:
        return [note for note in self.notes if note.code not in ("models", "history", *LEFT_OUT_CODES)]

    @property
    def warnings(self) -> list[Note]:
        """The notes to show a planner: on the scans, on each target under its name, and on what nobody has accepted."""
        drawn = [target for target in self.targets if target.lesion]
        notes = self.scan_warnings + [note for target in drawn for note in target.warnings]
        gtvs = [target for target in drawn if target.type == GTV]
        if names := [target.name for target in gtvs if target.segment.status != ACCEPTED]:
            which = "any lesion" if len(names) == len(gtvs) else ", ".join(names)
            notes.append(Note("not_accepted", f"No acceptance is recorded for {which}."))
        return notes

    @property
    def open_queries(self) -> list[Note]:
        return [note for note in self.warnings if note.holds_back]

    def all_left_out(self) -> str:
        """Name what this job left out, and what was left out on the lesions' way here."""
        return " ".join(note.text for note in self.notes if note.code in LEFT_OUT_CODES)


def prepare_targets(
    mask: Path, scan_path: Path, options: TargetOptions, progress: Progress, engine: Engine | None = None
) -> TargetSet:
    """Make the targets in memory. All that can be refused quickly is refused before the registration.

    An `engine` keeps the scans and their fit, for a planner who tries several margins or nudges.
    """
    progress("Reading the scans")
    structure_set = read_structure_set(Path(options.add_to)) if options.add_to else None
    named = named_series(structure_set) if structure_set else frozenset()
    scan = _read_scan(engine, "MR", scan_path, options.series, referenced_series([mask]))
    planning = _read_ct(engine, Path(options.ct), options.ct_series, named, scan) if options.ct else scan
    if options.add_to and structure_set:
        if not planning.series:
            raise TumSamError(f"A structure set refers to DICOM images, and {planning.path} is none. Give it as DICOM.")
        check_drawn_on(structure_set, planning.identity, Path(options.add_to))
    chosen, lesions = _choose_lesions(mask, scan.image, options)
    for drawn_on in chosen.file.identities if not scan.identity.patient else ():
        check_same_patient(drawn_on, planning.identity, f"{mask} and the CT")
    lesions, history = with_earlier_treatments(lesions, scan, planning, progress)
    margins_mm = _margins_mm(lesions, options)
    lesions, treated = _untreated(lesions, options.retreat)
    fusion = None
    if options.ct:
        progress("Registering the scan to the CT")
        fusion = fuse(scan, planning, options, engine or Engine())
    # They are named before an answer can leave one out, so that the others keep the names of the preview.
    taken, left_out = structure_names(structure_set) if structure_set else [], chosen.left_out + treated
    others = [each.segment for each in left_out if each.segment.type == GTV and not each.segment.is_named_as_candidate]
    *endings, total = name_endings([each.segment.name for each in lesions], taken, [each.name for each in others])
    planned = _with_doubts(lesions, endings, margins_mm, scan, fusion)
    planned, notes = _answered(planned, [*chosen.notes, *history], options)
    registration = fusion.registration if fusion else None
    targets = build_targets(planned, scan, Grid.of(planning.image), registration, total, progress)
    if options.add_to:
        progress("Measuring the distances to the organs")
        targets = with_distances(targets, Path(options.add_to), planning)
    notes += [Note("not_made", f"No target was made from {in_words(treated)}.")] if treated else []
    notes += doubts.notes_on_scan(scan, chosen.file, chosen.notes)
    notes += doubts.notes_on_margins([each.margin_mm for each in planned], planning)
    notes += doubts.notes_on_pair(scan, planning, fusion) if fusion else ()
    return TargetSet(targets, left_out, distinct(notes), scan, planning, fusion, structure_set)


def _choose_lesions(mask: Path, scan: sitk.Image, options: TargetOptions) -> tuple[Chosen, list[Structure]]:
    """Read the lesions that become targets, and refuse while a query could change any of them."""
    rules = {name: getattr(options, name) for name in ("drafts", "accepted_only", "aligned")}
    selection = Selection(tuple(options.labels), tuple(options.segments), Want.LESIONS, retreat=None)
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


def _named(lesions: Sequence[Structure], name: str) -> list[int]:
    """Give the labels of the lesions that a name, a pattern or a number means. Refuse one that means none."""
    segments = [each.segment for each in lesions]
    if not (places := matching(segments, name) or matching(segments, f"Lesion {name.strip()}")):
        remedy = f"""Choose from: {", ".join(f'"{each.name}"' for each in segments)}."""
        raise TumSamError(f'No lesion named "{name}" can become a target.', remedy, "no_such_segment")
    return [segments[place].label for place in places]


def _margins_mm(lesions: Sequence[Structure], options: TargetOptions) -> dict[int, float | None]:
    """Give each lesion's margin, by its label."""
    own_mm: dict[int, float] = {}
    for name, margin_mm in options.margins_mm.items():
        if any(own_mm.setdefault(label, margin_mm) != margin_mm for label in _named(lesions, name)):
            raise TumSamError(f'"{name}" is given two margins. Keep one.')
    return {each.segment.label: own_mm.get(each.segment.label, options.margin_mm) for each in lesions}


def _untreated(lesions: Sequence[Structure], retreat: Sequence[str]) -> tuple[list[Structure], list[LeftOut]]:
    """Leave out the lesions that were treated before, unless they are named."""
    again = {label for name in retreat for label in _named(lesions, name)}
    out = [each for each in lesions if each.segment.tags.get(TREATED_TAG) and each.segment.label not in again]
    treated = [LeftOut(each.segment, Reason.TREATED) for each in out]
    if len(out) == len(lesions):
        remedy = f"To treat one again, name it with {setting('retreat')}."
        raise TumSamError(f"Every lesion was treated before: {in_words(treated)}.", remedy, "all_treated")
    return [each for each in lesions if each not in out], treated


def _with_doubts(
    lesions: list[Structure], endings: list[str], margins_mm: dict[int, float | None], scan: Scan, fusion: Fusion | None
) -> list[Planned]:
    grid, coverage, planned = Grid.of(scan.image), Coverage.of(scan.image), []
    for lesion, ending in zip(lesions, endings, strict=True):
        margin_mm = margins_mm[lesion.segment.label]
        offset = fusion.worst_offset(balls_of(lesion, grid)) if fusion else None
        notes = [*doubts.cut_query(lesion, grid, coverage), *(doubts.offset_notes(offset, margin_mm) if offset else ())]
        planned.append(Planned(Structure.of(lesion.segment.with_notes(notes), lesion), ending, margin_mm, offset))
    return planned


def _answered(planned: list[Planned], notes: list[Note], options: TargetOptions) -> tuple[list[Planned], list[Note]]:
    """Record the reviewer's answers. A lesion whose query is answered with no becomes no target."""
    if not options.answers:
        return planned, notes
    every = [*notes, *(note for each in planned for note in each.lesion.segment.notes)]
    answered = answer_queries(every, options.answers, options.signature())
    kept, notes = [], [answered.get(note, note) for note in notes]
    for each in planned:
        own = tuple(answered.get(note, note) for note in each.lesion.segment.notes)
        if refused := [note for note in (*own, *notes) if note.answer == "no"]:
            notes.append(Note("not_made", f"No target was made from {each.lesion.segment.name}. {refused[0]}"))
        else:
            kept.append(each._replace(lesion=each.lesion.described(notes=own)))
    if not kept:
        names = listed(each.lesion.segment.name for each in planned)
        raise TumSamError(f"The answer no leaves out {names}, so there is no target.", code="no_lesion")
    return kept, notes


def _read_scan(engine: Engine | None, modality: str, path: Path, series: str | None, named: Collection[str]) -> Scan:
    read = partial(Scan.read, path, series, _preferred(path, named, modality))
    scan = engine.kept(modality, (path, series, named, fingerprint(path)), read) if engine else read()
    if scan.series:
        scan.series_for("rtstruct")
    if not is_volume(scan.image):
        raise TumSamError(f"{path} is not a 3-D scan. Give the whole series, as one volume or its DICOM folder.")
    return scan


def _read_ct(engine: Engine | None, path: Path, series: str | None, named: frozenset[str], scan: Scan) -> Scan:
    try:
        ct = _read_scan(engine, "CT", path, series, named)
    except TumSamError as error:
        remedy = reword_settings(error.remedy, lambda name, _: setting("ct_series") if name == "series" else None)
        raise TumSamError(error.cause, remedy, error.code) from error
    if ct.identity.modality not in ("", "CT"):
        raise TumSamError(f"{path} is not a CT, but {ct.modality}. Give the planning CT with {setting('ct')}.")
    check_same_patient(scan.identity, ct.identity, "The scan and the CT")
    return ct


def _preferred(path: Path, named: Collection[str], modality: str) -> Iterator[Collection[str]]:
    """Yield the named series, and then those of one modality, since one export often holds both the MR and the CT."""
    yield named
    yield {scan.identity.series for scan in index_dicom(path).scans if scan.identity.modality == modality}
