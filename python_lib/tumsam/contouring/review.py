"""`tumsam review` as a library call: accept and reject the lesions of a result, and answer its queries."""

import glob
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import SimpleITK as sitk

from tumsam.batch.results import restate
from tumsam.contouring.lesion_files import EXPORTS, write_group
from tumsam.errors import TumSamError, errors_about
from tumsam.files.output import fresh_folder, write_json
from tumsam.files.records import read_record
from tumsam.files.tables import read_table
from tumsam.imaging.choosing import choose
from tumsam.imaging.dicom.export import write_dicom
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.masks import CANDIDATES, LESIONS, RUN, is_in_result, read_run
from tumsam.imaging.scans import existing_path
from tumsam.imaging.selection import Selection, Want, matching
from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, DRAFT, GTV, REJECTED, RoiType, Status, is_total
from tumsam.imaging.structures import Structure, with_distinct_labels
from tumsam.imaging.unclear import UnclearStructures
from tumsam.notes import Answer, Note, Signature, answer_queries, distinct
from tumsam.wording import listed

LOG, _FORMAT_VERSION = "decisions.json", 1
_ENDING = ".seg.nrrd"


@dataclass(frozen=True, kw_only=True)
class Verdicts:
    """What a reviewer says. A lesion is given by its name or number, or by a pattern; a query by its code."""

    reviewer: str = ""
    accept: Sequence[str] = ()
    reject: Sequence[str] = ()
    answers: Mapping[str, Answer] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.accept or self.reject or self.answers)

    def signature(self) -> Signature:
        return Signature.of_reviewer(self.reviewer)


@dataclass(frozen=True)
class Reviewed:
    structures: list[Structure]
    notes: tuple[Note, ...]  # of the scan
    grid: sitk.Image

    def summary(self) -> str:
        counts = Counter(each.segment.status or DRAFT for each in self.structures if each.segment.type == GTV)
        words = {ACCEPTED: "accepted", DRAFT: "not accepted yet", REJECTED: "rejected", CANDIDATE: "set aside"}
        return f"{', '.join(f'{counts[each]} {word}' for each, word in words.items() if counts[each]) or 'no lesion'}."


def review(path: Path, verdicts: Verdicts) -> Reviewed:
    """Record decisions in a result's folder or a .seg.nrrd, and give its structures as they then stand.

    In a result, what is rejected joins the findings that are set aside, so that no program takes it for a lesion.
    """
    folder = path if existing_path(path).is_dir() else path.parent
    in_result = is_in_result(folder / f"{LESIONS}{_ENDING}" if path.is_dir() else path)
    if (folder / "targets.csv").is_file() and (path.is_dir() or path.name == f"targets{_ENDING}"):
        raise TumSamError("Targets follow their lesions' review.", "Review the lesions, and make the targets again.")
    if not (in_result or path.name.lower().endswith(_ENDING)):
        raise TumSamError(
            f"{path} is neither one scan's result nor a {_ENDING}, in which decisions are kept.",
            "Give one case's folder, or make such a file with `tumsam convert`.",
        )
    paths = [folder, *folder.glob(f"{CANDIDATES}{_ENDING}")] if in_result else [path]
    read = [choose(each, None, Selection(want=Want.AS_STORED)) for each in paths]
    state = Reviewed([one for each in read for one in each.structures()], read[0].file.scan_notes, read[0].like)
    if not verdicts:
        return state
    decided = _decided(state, verdicts, path)
    if in_result:
        _rewrite_result(folder, state, decided, verdicts)
    else:
        write_layers(with_distinct_labels(decided.structures), decided.grid, path, decided.notes)
    return decided


def steps_in(result: Path) -> list[dict]:
    """Give the verdicts of each call that has changed a result."""
    return read_record(result / LOG, _FORMAT_VERSION)["steps"] if (result / LOG).exists() else []


def _decided(state: Reviewed, verdicts: Verdicts, source: Path) -> Reviewed:
    signature, structures, decided = verdicts.signature(), list(state.structures), dict[int, Status]()
    asked = [(name, ACCEPTED) for name in verdicts.accept] + [(name, REJECTED) for name in verdicts.reject]
    asked = [(f"Lesion {name.strip()}" if name.strip().isdecimal() else name, status) for name, status in asked]

    def decide(places: Sequence[tuple[int, Status]]) -> None:
        for place, status in places:
            if decided.setdefault(place, status) != status:
                raise TumSamError(f'"{structures[place].segment.name}" is both accepted and rejected.', "Say which.")
            segment = structures[place].segment.judged(status, signature, [each.segment.name for each in structures])
            structures[place] = Structure.of(segment, structures[place])

    decide([(place, status) for name, status in asked for place in _named(structures, name, source)])
    # A pattern takes the lesions that are still undecided, so that one can be rejected by name and "*" accepted.
    if patterns := [(name, status) for name, status in asked if not _named(state.structures, name, source)]:
        segments, undecided = [each.segment for each in structures], _undecided(structures, state.grid, source)
        decide([(at, status) for name, status in patterns for at in matching(segments, name) if at in undecided])
    check_not_held([structures[place] for place, status in decided.items() if status == REJECTED], structures)
    notes = distinct([*state.notes, *(note for each in structures for note in each.segment.notes)])
    answered = answer_queries(notes, verdicts.answers, signature)
    structures = [
        each.described(notes=distinct(answered.get(note, note) for note in each.segment.notes)) for each in structures
    ]
    return Reviewed(structures, tuple(answered.get(note, note) for note in state.notes), state.grid)


def _named(structures: Sequence[Structure], name: str, source: Path) -> list[int]:
    """Give the place of the one structure that has a name, or none if the name is a pattern that matches others."""
    segments = [each.segment for each in structures]
    if not (found := matching(segments, name)) and name != "*":
        listing = ", ".join(f'"{each.name}"' for each in segments) or "none"
        raise TumSamError(f'{source} has no lesion named "{name}".', f"Choose from: {listing}.", "no_such_segment")
    if len(exact := [place for place in found if Selection(segments=(name,)).names(segments[place], exactly=True)]) > 1:
        raise TumSamError(f'{source} has {len(exact)} structures named "{name}".', "Rename one in Slicer.")
    return exact


def _undecided(structures: Sequence[Structure], grid: sitk.Image, source: Path) -> list[int]:
    try:
        chosen = choose(
            MaskFile.holding(structures, grid, str(source)), None, Selection(want=Want.LESIONS, aligned=True)
        )
    except UnclearStructures as error:
        raise TumSamError(
            f"{error.cause}\nAccept or reject those that are in doubt by name.", code=error.code
        ) from error
    return [place for place in chosen.places if structures[place].segment.status != ACCEPTED]


def check_not_held(rejected: Sequence[Structure], structures: Sequence[Structure]) -> None:
    """Refuse to reject a lesion that would live on in a PTV or CTV, or in a sum of targets."""
    made = (
        each for each in structures if each.segment.type in (RoiType.PTV, RoiType.CTV) or is_total(each.segment.name)
    )
    targets = [each for each in made if each.segment.status != REJECTED]
    for lesion in (each for each in rejected if each.segment.type == GTV):
        if names := [f'"{each.segment.name}"' for each in targets if lesion.share_in(each) > 0.9]:
            raise TumSamError(
                f'"{lesion.segment.name}" is also part of {listed(names)}.',
                "Reject those too, or review the lesions and make the targets again.",
            )


def _rewrite_result(folder: Path, before: Reviewed, after: Reviewed, verdicts: Verdicts) -> None:
    """Replace all files of a result at once, so that none of them contradicts a decision."""
    files = (folder / f"{stem}.csv" for stem in (LESIONS, CANDIDATES))
    tables = (read_table(path, ["name"], may_be_empty=True) for path in files if path.exists())
    measures = {row["name"]: {key.replace(" ", "_"): row[key] for key in row.cells} for t in tables for row in t.rows}
    rows = {
        id(new): measures.get(old.segment.name, {})
        for old, new in zip(before.structures, after.structures, strict=True)
    }
    aside = [each for each in after.structures if each.segment.status in (CANDIDATE, REJECTED)]
    kept = [each for each in after.structures if each not in aside]
    rejected = [f"{each.segment.name} ({each.segment.review()})" for each in aside if each.segment.status == REJECTED]
    notes = [note for note in after.notes if note.code != "rejected"]
    notes += [Note("rejected", f"Left out in review: {', '.join(rejected)}.")] if rejected else []
    owned = [glob.escape(path.name) for path in folder.iterdir()]
    with fresh_folder(folder, overwrite=True, owned=owned) as new:
        shutil.copytree(folder, new, symlinks=True, dirs_exist_ok=True)
        exported = []
        for stem, group in ((LESIONS, kept), (CANDIDATES, aside)):
            labelled = [Structure.of(each.segment.without_scan_notes(), each) for each in _labelled(group)]
            if group or (new / f"{stem}{_ENDING}").exists():
                write_group(labelled, [rows[id(each)] for each in group], after.grid, notes, new / stem)
            exported += [each for each in labelled if each.segment.status != REJECTED]
        run = read_run(folder)
        counts = {LESIONS: len(kept), CANDIDATES: len(aside)}
        write_json(new / RUN, run | counts | {"coded_notes": list(map(asdict, notes))})
        for format in (format for format, name in EXPORTS.items() if (folder / name).exists()):
            with errors_about(f"{EXPORTS[format]} must be written again, unless you delete it"):
                structures, path = with_distinct_labels(exported), new / EXPORTS[format]
                write_dicom(structures, after.grid, run["scan"], path, run["series"], format, notes=notes)
        step = vars(verdicts) | {"at": verdicts.signature().at}
        write_json(new / LOG, {"format_version": _FORMAT_VERSION, "steps": [*steps_in(folder), step]})
        summary, pairs = after.summary(), list(zip(before.structures, after.structures, strict=True))
        if (new / "overview.png").exists():
            from tumsam.contouring.overview import mark_reviewed  # Slicer imports this module, and draws none

            mark_reviewed(
                new / "overview.png", summary, [(old.segment, now.segment) for old, now in pairs], after.notes
            )
    answered = zip(before.notes, after.notes, strict=True)
    restate(folder, f"After review: {summary}", {str(old): str(now) for old, now in answered})


def _labelled(group: Sequence[Structure]) -> list[Structure]:
    """Give each lesion the label that its name says, where that tells them apart."""
    numbers = (each.segment.name.rpartition(" ")[2] for each in group)
    pairs = zip(group, numbers, strict=True)
    return with_distinct_labels([each.described(label=int(n)) if n.isdecimal() else each for each, n in pairs])
