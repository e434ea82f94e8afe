"""The coordinator's form, as typed, and the study settings that it means."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.files.folders import free_place
from tumsam.study import Category
from tumsam.study.coordinator.key import COORDINATOR_FOLDER
from tumsam.study.design.cases import find_cohort
from tumsam.study.design.settings import Reader, Source, StudySettings
from tumsam.study.reader.bundle import scale_numbers

DREW_NONE = "(none)"


@dataclass(frozen=True)
class StudyForm:
    """Rows are as the tables hold them. Empty rows are ignored."""

    design: str = "pairwise"
    scans: str = ""
    sources: list[list[str]] = field(default_factory=list)  # name, folder, segment
    readers: list[list[str]] = field(default_factory=list)  # name, own source
    categories: list[list[str]] = field(default_factory=list)  # name, definition
    patients: list[list[str]] = field(default_factory=list)  # case, patient
    title: str = ""
    unit: str = ""
    instructions: str = ""
    repeats_percent: int | None = None
    ties: bool = False
    skip_incomplete_cases: bool = False
    agree: str = ""  # the categories that accept a contour
    ordered: bool = False
    under_test: str = ""
    stop_early: bool = False
    margin_percent: int = 0
    computer: str = ""  # the sources that a computer drew
    min_diameter_mm: float = 0.0
    keep_faces: bool = False
    aligned: bool = False
    even_style: bool | None = None

    def settings(self) -> StudySettings:
        """Check the form. What it hides, because the design has no use for it, is left out."""
        pairwise, rating = self.design == "pairwise", self.design == "rating"
        categories = tuple(Category(*row) for row in _filled(self.categories, "category")) if rating else ()
        sources = tuple(_source(*row) for row in _filled(self.sources, "source"))
        names, typed_readers = [source.name for source in sources], _filled(self.readers, "reader")
        if len(sources) < (1 if rating else 2):
            raise TumSamError("Add a source of contours." if rating else "Add at least two sources of contours.")
        if not typed_readers:
            raise TumSamError("Add at least one reader.")
        stop_early = self.stop_early and pairwise
        if stop_early and not self.under_test:
            raise TumSamError("A study can stop early only if it is about one source. Choose the source under test.")
        if self.design == "origin" and not (self.computer.strip() or self.under_test):
            raise TumSamError('Name the sources that a computer drew, beside "By a computer".')
        drawn = [(name, () if own.casefold() == DREW_NONE else _named(own, names)) for name, own in typed_readers]
        # An empty cell passes the library's check here, so that its question can be put in the form's words below.
        readers = tuple(Reader(name, own, drew_none=not own) for name, own in drawn)
        settings = StudySettings(
            design=self.design,
            scans=path_in(self.scans, "the folder of scans"),
            sources=sources,
            readers=readers,
            title=self.title.strip(),
            unit=self.unit,
            instructions=self.instructions.strip(),
            repeats=None if self.repeats_percent is None else self.repeats_percent / 100,
            ties=self.ties and pairwise,
            categories=categories,
            agree=self._agreeing(categories) if rating else (),
            skip_incomplete_cases=self.skip_incomplete_cases,
            patients={row[0]: row[1] for row in _filled(self.patients, "case")} or None,
            under_test=self.under_test,
            stop_early=stop_early,
            margin=self.margin_percent / 100 if stop_early and self.margin_percent else None,
            ordered=True if self.ordered and rating else None,
            computer=_named(self.computer.strip(), names) if self.design == "origin" else (),
            min_diameter=self.min_diameter_mm or None,
            keep_faces=self.keep_faces,
            aligned=self.aligned,
            even_style=self.even_style,
        )
        for reader, (_, own) in zip(readers, typed_readers, strict=True):
            if not own and (alike := settings.sources_like(reader)):
                raise TumSamError(
                    f"Did reader {reader.name!r} draw the source {alike[0]!r}? Beside their name, choose the source "
                    f"that they drew, or {DREW_NONE}."
                )
        return settings

    def cases_found(self) -> list[list[str]]:
        """List each case with its patient, as the form has it or else as the case's name says. No image is opened."""
        # Only the folders count here, so the rest of the form may be unfinished.
        folders = StudyForm("rating", self.scans, self.sources, [["Any reader", DREW_NONE]])
        cohort = find_cohort(replace(folders, skip_incomplete_cases=self.skip_incomplete_cases).settings())
        typed = {case: patient.strip() for case, patient in self.patients}
        return [[case.name, typed.get(case.name) or case.patient] for case in cohort.cases]

    def _agreeing(self, categories: tuple[Category, ...]) -> tuple[str, ...]:
        names = [category.name for category in categories]
        if not self.agree.strip() and (self.ordered or scale_numbers(categories)):
            raise TumSamError('Either end of a scale could be the good one. List its good categories under "Accepted".')
        return _named(self.agree.strip(), names) or tuple(names[:1])


def path_in(text: str, what: str) -> Path:
    # Windows' "Copy as path" adds the quotes.
    if not (typed := _unquoted(text)):
        raise TumSamError(f"Choose {what}.")
    return Path(typed).expanduser().absolute()


def new_study_folder(text: str) -> Path:
    """A folder dialog can only give a folder that exists. If that holds anything, the study goes into a new one."""
    folder = path_in(text, "a folder for the study")
    if not (folder.is_dir() and any(folder.iterdir())) or (folder / COORDINATOR_FOLDER).exists():
        return folder  # and an earlier study is refused
    return free_place(folder, "study")


def _unquoted(text: str) -> str:
    return re.sub(r'^"(.*)"$', r"\1", text.strip())


def _filled(rows: list[list[str]], what: str) -> list[list[str]]:
    kept = [[cell.strip() for cell in row] for row in rows if "".join(row).strip()]
    if not all(row[0] for row in kept):
        raise TumSamError(f"A {what} has no name. Give it one, or remove its row.")
    return kept


def _source(name: str, folder: str, choice: str) -> Source:
    masks = path_in(folder, f"the folder with the contours of {name}")
    parts = _listed(choice)
    if all(part.isdecimal() for part in parts):
        return Source(name, masks, labels=tuple(map(int, parts)))
    return Source(name, masks, segments=parts)


def _named(text: str, names: list[str]) -> tuple[str, ...]:
    """Give the one name or the list of names in `text`, spelt as in `names`."""
    spellings = {name.casefold(): name for name in names}
    parts = (text,) if text.casefold() in spellings else _listed(text)
    return tuple(spellings.get(part.casefold(), part) for part in parts)


def _listed(text: str) -> tuple[str, ...]:
    """A name that holds a comma goes in quotes."""
    return tuple(filter(None, map(_unquoted, re.findall(r'\s*"[^"]*"\s*(?=[,;]|$)|[^,;]+', text))))
