"""From scans and masks to a coordinator's key and a blinded bundle for each reader."""

import secrets
import sqlite3
from dataclasses import replace
from pathlib import Path

from tumsam.cohorts import check_labels_of, write_files_read
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_folder, write_csv
from tumsam.metrics import default_consensus
from tumsam.notes import Note
from tumsam.progress import Progress, silent
from tumsam.study.coordinator.cases_read import CasesRead
from tumsam.study.coordinator.key import (
    COORDINATOR_FOLDER,
    READERS_FOLDER,
    STUDY_FILE,
    Assignment,
    Key,
    insert_key,
    new_key,
)
from tumsam.study.coordinator.overview import describe_plan, design_warnings
from tumsam.study.design.cases import find_cohort
from tumsam.study.design.items import Item
from tumsam.study.design.plan import View, plan_guesses, plan_reading
from tumsam.study.design.sequential_plan import patient_order, plan_sequential_reading
from tumsam.study.design.settings import SEED_BITS, StudySettings
from tumsam.study.reader.bundle import SCANS_FOLDER, select_contours, write_bundle
from tumsam.study.reader.voxels import PackedMask
from tumsam.study.study_file import write_study_file

PLAN_FILE = "plan.txt"
MAX_TRIALS = 2_000_000
_GUESSABLE_SEED = 2**32


def create_study(settings: StudySettings, folder: Path, progress: Progress = silent) -> Key:
    """Write a study's key and its readers' bundles into `folder`. Show its `PLAN_FILE` before anyone reads."""
    _refuse_earlier_study(folder)
    cohort = find_cohort(settings)
    check_labels_of(cohort.cases, {source.name: source.selection for source in settings.sources})
    seed = secrets.randbits(SEED_BITS) if settings.seed is None else settings.seed
    with fresh_folder(folder) as new, new_key(new / COORDINATOR_FOLDER) as database:
        coordinator, read = new / COORDINATOR_FOLDER, CasesRead(settings, database)
        for done, case in enumerate(cohort.cases):
            progress("Reading cases", done, len(cohort.cases))
            read.add(case, coordinator / SCANS_FOLDER / f"{done + 1}.npz")
        assignments = _assign(settings, read, seed)
        progress("Checking the blinding")
        key = Key(
            study=secrets.token_hex(16),
            seed=seed,
            title=settings.title,
            simulated=settings.simulated,
            task=settings.task,
            sources=list(settings.source_names),
            agreeing=list(settings.agreeing),
            consensus=list(settings.consensus_sources),
            items=read.items,
            assignments=assignments,
            partial_lesions=read.partial_lesions,
            skipped_cases=cohort.skipped,
            warnings=_blinding_warnings(settings, read),
            under_test=settings.under_test,
            patient_order=patient_order(read.items, seed) if settings.stop_early else [],
            margin=settings.margin or 0,
            consensus_method=default_consensus(len(settings.consensus_sources)),
            computer=list(settings.computer_sources),
            min_diameter_mm=settings.min_diameter or 0,
            small_lesions=read.small_lesions,
            faces_removed=None if settings.keep_faces else len(read.faces_removed),
            even_style=settings.evens_style,
        )
        key.warnings.extend(design_warnings(key))
        insert_key(database, key)
        write_files_read(cohort.cases, coordinator)
        for done, assignment in enumerate(assignments):
            progress("Writing bundles", done, len(assignments))
            trials = (_trial(view, key.items[view.item], database, coordinator) for view in assignment.views)
            bundle = new / READERS_FOLDER / assignment.reader
            write_bundle(bundle, key.identity(assignment), key.task, trials, assignment.guess_after)
        _write_records(key, replace(settings, seed=seed), cohort.cases[0].notes, coordinator)
        _refuse_earlier_study(folder)  # another program may have been quicker
    return key


def _refuse_earlier_study(folder: Path) -> None:
    if (folder / COORDINATOR_FOLDER).exists():
        raise TumSamError(
            f"{folder} already holds a study. It is never replaced, because without its key no answer to it can be "
            "unblinded. Choose a new folder."
        )


def _assign(settings: StudySettings, read: CasesRead, seed: int) -> list[Assignment]:
    if read.small_lesions and not (read.items or read.partial_lesions):
        raise TumSamError(f"All {read.small_lesions} lesions are smaller than 'min_diameter'. Give less, in mm.")
    if not read.items:
        finds = {name: sum(name in one.found_by for one in read.partial_lesions) for name in settings.source_names}
        raise TumSamError(
            f"No lesion was found by every source. Lesions by source: {finds}. Check each source's masks, or set "
            'unit = "image" to compare whole images.'
        )
    trials = len(read.items) * sum(len(settings.views_for(reader)) for reader in settings.readers)
    if trials > MAX_TRIALS and not settings.stop_early:
        raise TumSamError(f"The study would have {trials:,} trials; the limit is {MAX_TRIALS:,}. Use fewer cases.")
    assignments, plan = [], plan_sequential_reading if settings.stop_early else plan_reading
    for reader in settings.readers:
        views = plan(settings, reader, read.items, seed)
        if not views:
            raise TumSamError(
                f"Reader {reader.name!r} would have no trials: the contours that they may see are all identical, "
                "empty or copies of their own. Check that each source has its own masks."
            )
        hidden = [name for name in settings.source_names if name not in settings.seen_by(reader)]
        guess_after = plan_guesses(settings, reader, len(views), seed)
        assignments.append(Assignment(reader.name, secrets.token_hex(16), hidden, views, guess_after))
    return assignments


def _blinding_warnings(settings: StudySettings, read: CasesRead) -> list[str]:
    warnings = [
        f"Source {source!r} is on a coarser grid than the scan in {len(where)} of the cases ({where[0]}), so its "
        "contours show larger steps. Export it again on the scan's grid, or put all sources on the coarser one."
        for source, where in read.coarser.items()
        if len(read.coarser) < len(settings.sources) or len(set(map(tuple, read.coarser.values()))) > 1
    ]
    warnings += read.warnings
    if read.faces_removed and (unchanged := sorted({item.case for item in read.items} - read.faces_removed)):
        warnings.append(
            f"Other scans had a face, but none was found in {', '.join(unchanged)}. Look at those before readers do."
        )
    for reader in settings.readers:
        if reader.own and (alike := settings.sources_like(reader)):
            warnings.append(f"Reader {reader.name!r} sees {alike[0]!r}. If they drew that too, add it to their 'own'.")
    if settings.seed is not None and settings.seed < _GUESSABLE_SEED:
        warnings.append("The seed is short enough to guess, and gives the plan away. Remove 'seed' for a secret one.")
    return warnings


def _trial(view: View, item: Item, database: sqlite3.Connection, coordinator: Path) -> tuple[Path, list[PackedMask]]:
    drawings = dict(zip(item.sources, select_contours(database, item.number), strict=True))
    return coordinator / SCANS_FOLDER / item.scan, [drawings[source] for source in view.sources]


def _write_records(key: Key, settings: StudySettings, notes: tuple[Note, ...], coordinator: Path) -> None:
    (coordinator / STUDY_FILE).touch(0o600)  # its seed gives the plan away
    write_study_file(settings, coordinator / STUDY_FILE)
    (coordinator / PLAN_FILE).write_text("\n".join([describe_plan(key), *map(str, notes), ""]), encoding="utf-8")
    rows = (
        {
            "case": one.case,
            "found_by": "; ".join(one.found_by),
            "missed_by": "; ".join(name for name in key.sources if name not in one.found_by),
            "voxels": one.voxels,
            **dict(zip("ijk", one.centre, strict=True)),
        }
        for one in key.partial_lesions
    )
    write_csv(coordinator / "not_found_by_all.csv", ["case", "found_by", "missed_by", "voxels", *"ijk"], rows)
