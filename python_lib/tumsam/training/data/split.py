"""Which patients a model learns from, and which are kept back to validate it."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tumsam.cohorts import Case, patient_of
from tumsam.errors import TumSamError, setting
from tumsam.files.codes import KEY_NAME, keyed_code
from tumsam.files.output import write_json
from tumsam.files.records import read_record
from tumsam.files.spelling import folded
from tumsam.models import catalogue
from tumsam.models.entry import Entry
from tumsam.training.job import TrainingJob

SPLIT_FILE, _FORMAT_VERSION = "split.json", 2
_CODE = re.compile(r"#\d{4}-\d{10}")


def split_patients(
    job: TrainingJob, checksums: Mapping[Path, str], scan_kind: str, base: Entry | None
) -> dict[str, list[str]]:
    """Give the lists of `split.json`. A patient who has only negative scans is always trained on."""
    _code_of("")  # so that a key that cannot be made is found before the training
    learnt, seen = (set(each(base, scan_kind) if base else ()) for each in (patients_learnt, patients_seen))
    for names in learnt, seen:
        names |= patients_among(job.all_scans, checksums, names, scans_seen(base, scan_kind) if base else {})
    if job.validation_patients:
        validation = _named(job, learnt)
    else:
        validation = validation_patients(job.scans, job.validation_share, job.seed, learnt, seen)
    training = {scan.patient for scan in job.all_scans} - validation
    kept_back = {checksums[case.scan]: case.name for case in job.all_scans if case.patient in validation}
    for case in job.all_scans:
        if case.patient in training and (twin := kept_back.get(checksums[case.scan])):
            cause = f"Cases {twin} and {case.name} are copies of one scan, for validation and for training."
            raise TumSamError(cause, "Remove one, or give them one patient in a manifest.")
    patients = {"training": training, "validation": validation, "base": seen, "base_training": learnt}
    return {part: sorted(names) for part, names in patients.items()}


def _named(job: TrainingJob, learnt: Iterable[str]) -> set[str]:
    eligible = {folded(scan.patient): scan.patient for scan in job.scans}
    for name in job.validation_patients:
        if folded(name) not in eligible.keys() - set(map(folded, learnt)):
            why = "the base was trained on that patient" if folded(name) in eligible else "no labelled scan is theirs"
            raise TumSamError(f"{name} cannot serve for validation: {why}. Correct {setting('validation_patients')}.")
    return {eligible[folded(name)] for name in job.validation_patients}


def validation_patients(
    scans: Sequence[Case], share: float, seed: int, learnt: Iterable[str] = (), seen: Iterable[str] = ()
) -> set[str]:
    """Choose a share of the patients for validation.

    When training goes on from a base model, `seen` are all of its patients and `learnt` those that it was trained on.
    Each stays on the side that it was on, and the share is taken of the new patients.
    """
    patients, learnt, seen = {scan.patient for scan in scans}, set(map(folded, learnt)), set(map(folded, seen))
    if len(patients) < 2:
        raise TumSamError("Training needs at least two patients, one of them for validation. Add more labelled scans.")
    eligible = shuffled((patient for patient in patients if folded(patient) not in learnt), seed)
    if not eligible:
        raise TumSamError(
            "The base model was trained on all these patients, so none can show whether the new model is better. "
            "Add scans of other patients, under other names than the base's."
        )
    new = [patient for patient in eligible if folded(patient) not in seen]
    chosen = [patient for patient in eligible if patient not in new] + new[: round(share * len(new))]
    if len(chosen) == len(patients):  # the base's validation patients are all that there is to learn from
        return validation_patients(scans, share, seed) if seen else set(chosen[:-1])
    return set(chosen or new[:1])


def patients_learnt(entry: Entry, scan_kind: str) -> list[str]:
    """List the patients whose scans of this kind a model, or one that it started from, was trained on."""
    split = _split_of(entry, scan_kind)
    return sorted({*split.get("training", ()), *split.get("base_training", split.get("base", ()))})


def patients_seen(entry: Entry, scan_kind: str) -> list[str]:
    """List the patients whom a model, or one that it started from, was trained or validated on."""
    split = _split_of(entry, scan_kind)
    return sorted({patient for part in ("training", "validation", "base") for patient in split.get(part, ())})


def scans_seen(entry: Entry, scan_kind: str) -> dict[str, str]:
    """Give the patient of each scan of `patients_seen`, by the scan's checksum, as far as the model records it."""
    return _split_of(entry, scan_kind).get("scans", {})


def patients_among(
    cases: Iterable[Case], checksums: Mapping[Path, str], patients: Iterable[str], scans: Mapping[str, str]
) -> set[str]:
    """Tell which patients of these cases are among a model's, though a table or a pattern now names them otherwise.

    A patient is known by name, by the name of one of their cases, or by a checksum among the model's `scans`.
    """

    def spellings(*names: str) -> set[str]:
        return {folded(each) for name in names if name for each in (name, patient_of(name))}

    known = spellings(*patients)
    coded = any(map(_CODE.fullmatch, known))
    return {
        case.patient
        for case in cases
        if known & spellings(case.patient, case.name, scans.get(checksums[case.scan], ""))
        or (coded and known & set(map(_code_of, spellings(case.patient, case.name))))
    }


def write_split(
    job: TrainingJob, patients: Mapping[str, list[str]], scans: Mapping[str, str], base: Entry | None
) -> dict[str, str]:
    """Write `split.json`, and give what it calls each patient: a code, as models are handed on, or a public name."""
    everyone = set(scans.values()).union(*patients.values())
    public = {case.patient for case in job.all_scans if job.public_cases}
    is_bundled = base and base.folder.is_relative_to(catalogue.BUNDLED)
    if base and (is_bundled or _split_of(base, base.scan_kind).get("format_version", 0) > 1):  # 1 named everyone
        public |= set(patients_seen(base, base.scan_kind))
    names = {name: name if name in public else _code_of(name) for name in everyone}
    lists = {part: sorted({names[each] for each in own}) for part, own in patients.items()}
    coded = {checksum: names[patient] for checksum, patient in scans.items()}
    write_json(job.output / SPLIT_FILE, {"format_version": _FORMAT_VERSION, **lists, "scans": coded})
    return names


def validated_among(cases: Iterable[Case], entry: Entry) -> list[str]:
    """Name the patients of these cases on whom a model was validated."""
    validation = _split_of(entry, entry.scan_kind)["validation"]
    return sorted({case.patient for case in cases if {case.patient, _code_of(case.patient)}.intersection(validation)})


def has_foreign_codes(patients: Iterable[str]) -> bool:
    """Tell whether another computer's key has coded some of these patients, who are then known by their scans alone."""
    return bool({each[:5] for each in patients if _CODE.fullmatch(each)} - {_code_of("")[:5]})


def _code_of(patient: str) -> str:
    """Give a code that begins with that of its key."""
    key = catalogue.checks_file().with_name(KEY_NAME)
    return f"#{keyed_code(key, '')[:4]}-{keyed_code(key, folded(patient))}"


def shuffled(patients: Iterable[str], seed: int | str) -> list[str]:
    """Shuffle patients in the same way on every machine. Adding a patient moves none past another."""
    return sorted(patients, key=lambda patient: hashlib.sha256(f"{seed}:{patient}".encode()).digest())


def _split_of(entry: Entry, scan_kind: str) -> dict[str, Any]:
    record: Path = entry.folder / SPLIT_FILE
    return read_record(record, _FORMAT_VERSION) if entry.scan_kind == scan_kind and record.is_file() else {}
