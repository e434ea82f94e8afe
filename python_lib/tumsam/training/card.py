"""Finish a trained model with its card, its split and its catalogue entry."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tumsam import __version__
from tumsam.files.output import write_csv
from tumsam.models.entry import Entry, sha256, write_entry
from tumsam.notes import codes
from tumsam.training.data.cases import Split
from tumsam.training.data.split import has_foreign_codes, scans_seen, write_split
from tumsam.training.job import TrainingJob
from tumsam.wording import counted

CARD_FILE = "CARD.md"
AnyEntry = TypeVar("AnyEntry", bound=Entry)


def publish(
    entry: AnyEntry, files: Sequence[str], job: TrainingJob, split: Split, base: Entry | None, recipe: str, result: str
) -> AnyEntry:
    """Write the card, the lists of patients and files, and the entry. A model stays bound by its base's terms."""
    name = job.name or job.output.resolve().name
    healthy = set(split.patients["training"]) - {case.patient for case in job.scans}
    training = counted(len(split.patients["training"]) - len(healthy), "patient")
    negatives = f" Also {counted(len(healthy), 'patient')} with only scans without a lesion." if healthy else ""
    generated = ", with generated lesions added" if job.generated_lesions else ""
    if left_out := sum(case.left_out for case in split.training + split.validation):
        recipe += f" Not taken as lesion: {counted(left_out, 'structure')} of the masks, such as rejected findings."
    checked = f"Checked only on {counted(len(split.patients['validation']), 'other patient')} of its data set."
    if any(note.code == "patients_not_stated" for case in job.scans for note in case.notes):
        checked += " Nobody stated which scans are one patient's, so that was read from their names."
    if has_foreign_codes(split.patients["base"]):
        checked += " Its base was trained on another computer, so only the very scans that it had seen were recognised."
    terms = job.terms or "Those of the data it was trained on."
    if base and base.terms not in terms:
        terms += f" The terms of the model that it started from apply too: {base.terms}"
    origin = f" It started from {base.title or base.name}, which was trained on: {base.trained_on}" if base else ""
    entry = replace(
        entry,
        name=name,
        scan_kind=split.kind.name,
        title=f"{name} ({job.preset} {entry.kind})",
        terms=terms,
        trained_on=f"{job.data_description or 'Labelled scans'}: {training}{generated}.{negatives}{origin}",
        validated_on=f"{job.validation_note} {checked}".lstrip(),
        files={file: sha256(job.output / file) for file in files},
    )
    sections = {
        "Use": f"{split.kind.description}, in research. Every contour is a draft for a physician's review.",
        "Trained on": entry.trained_on,
        "Validated on": f"{entry.validated_on} {result}",
        "Recipe": f"{recipe} Seed {job.seed}, TumSam {__version__}.",
        "Terms": entry.terms,
    }
    card = f"# {entry.title}\n" + "".join(f"\n## {heading}\n\n{text}\n" for heading, text in sections.items())
    (job.output / CARD_FILE).write_text(card, encoding="utf-8")
    scans = scans_seen(base, split.kind.name) if base else {}
    scans |= {split.checksums[case.scan]: case.patient for case in job.all_scans}
    names = write_split(job, split.patients, scans, base)
    # By number and checksum, since a model is handed on, and a case's name or path may hold its patient's.
    rows = (
        {"case": number, "patient": names[case.patient], "source": source, "sha256": split.checksums[path]}
        | case.as_stated()
        | {"notes": codes(case.notes)}
        for number, case in enumerate(job.all_scans, 1)
        for source, path in case.files.items()
    )
    write_csv(job.output / "files.csv", ("case", "patient", "source", "sha256", "labels", "segment", "notes"), rows)
    write_entry(entry)  # last: it is what marks the folder as a finished model
    return entry
