"""What a coordinator decides about a study, whether in a file or in a form."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from tumsam.batch import folder_name
from tumsam.errors import TumSamError, setting
from tumsam.files.spelling import folded
from tumsam.imaging.selection import Selection
from tumsam.study.design.ownership import may_have_drawn, same_name
from tumsam.study.reader.bundle import COMPUTER, PERSON, Category, Task, scale_numbers

DESIGNS = ("pairwise", "rating", "origin")
UNITS = ("lesion", "image")
DEFAULT_UNIT = {"pairwise": "lesion", "rating": "image", "origin": "lesion"}
DEFAULT_REPEATS = {"pairwise": 0.0, "rating": 0.2, "origin": 0.0}
DEFAULT_GUESSES = {"pairwise": 0.1, "rating": 0.1, "origin": 0.0}
DEFAULT_EVENING = {"pairwise": True, "rating": True, "origin": False}  # style is what an origin study asks about
DEFAULT_INSTRUCTIONS = {
    "pairwise": "Look at the whole of both contours, then choose the better one.",
    "rating": "Look at the whole contour, then choose the category that fits it best.",
    "origin": "Look at the whole contour. Was it drawn by a person or by a computer?",
}
ORIGINS = (Category(PERSON, "A person drew this contour."), Category(COMPUTER, "A computer drew this contour."))
# The settings that only one design has.
DESIGN_OF_SETTING = {
    **dict.fromkeys(("ties", "consensus", "stop_early"), "pairwise"),
    **dict.fromkeys(("categories", "agree", "ordered"), "rating"),
    "computer": "origin",
}
DEFAULT_CATEGORIES = (
    Category("correct", "The contour matches the structure. Make no allowance for how it may have been drawn."),
    Category("oversegmented", "The contour clearly takes in more than the structure."),
    Category("undersegmented", "The contour clearly leaves out part of the structure."),
    Category("incorrect", "The contour is wrong in another way: on the wrong structure, or too large and too small."),
)
MAX_MARGIN = 0.25
MAX_SOURCES = 50
MAX_READERS = 100
MAX_CATEGORIES = 20
SEED_BITS = 63  # the most that a TOML integer holds
_LONGEST_READER = 80


@dataclass(frozen=True)
class Source:
    """Who or what drew contours. `masks` is a path with {case}, or a folder with a mask for each case."""

    name: str
    masks: Path
    segments: tuple[str, ...] = ()
    labels: tuple[int, ...] = ()

    @property
    def selection(self) -> Selection:
        return Selection(tuple(self.labels), tuple(self.segments), labels_checked=True)


@dataclass(frozen=True)
class Reader:
    name: str
    own: tuple[str, ...] = ()  # sources that this reader never sees
    drew_none: bool = False  # said outright, as `own = []` does, of a reader whose name is like a source's


@dataclass(frozen=True)
class StudySettings:
    """A study's checked settings, named as in the study file. One that is left empty takes its design's default."""

    design: str
    scans: Path
    sources: tuple[Source, ...]
    readers: tuple[Reader, ...]
    title: str = ""
    unit: str = ""
    instructions: str = ""
    repeats: float | None = None
    ties: bool = False
    categories: tuple[Category, ...] = ()
    agree: tuple[str, ...] = ()
    consensus: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    skip_incomplete_cases: bool = False
    patients: Path | dict[str, str] | None = None  # a table's path, or each case's patient
    series: int | None = None
    seed: int | None = None
    simulated: bool = False
    under_test: str = ""
    stop_early: bool = False
    margin: float | None = None  # of non-inferiority, as a share of the choices
    ordered: bool | None = None
    computer: tuple[str, ...] = ()
    min_diameter: float | None = None  # in mm
    keep_faces: bool = False
    aligned: bool = False
    even_style: bool | None = None
    guesses: float | None = None  # the share of trials after which the reader is asked to guess the source

    def __post_init__(self) -> None:
        _check_choice("design", self.design, DESIGNS)
        _check_choice("unit", self.task.unit, UNITS)
        for key, share in (("repeats", self.repeat_share), ("guesses", self.guess_share)):
            if not 0 <= share <= 1:
                raise TumSamError(f"{key!r} is {share:g}. Give a share from 0 to 1, such as 0.2 for 20%.")
        if self.seed is not None and not 0 <= self.seed < 2**SEED_BITS:
            raise TumSamError(f"'seed' must be a whole number from 0 to {2**SEED_BITS - 1}. Or leave it out.")
        self._check_sources()
        self._check_readers()
        self._check_design()
        self._check_under_test()
        self._check_min_diameter()
        self._check_what_readers_are_told()

    @property
    def task(self) -> Task:
        categories = {"rating": self.categories or DEFAULT_CATEGORIES, "origin": ORIGINS}.get(self.design, ())
        return Task(
            self.design,
            self.unit or DEFAULT_UNIT[self.design],
            self.instructions or DEFAULT_INSTRUCTIONS[self.design],
            self.ties,
            categories,
            bool(scale_numbers(categories) if self.ordered is None else self.ordered),
        )

    @property
    def repeat_share(self) -> float:
        return DEFAULT_REPEATS[self.design] if self.repeats is None else self.repeats

    @property
    def guess_share(self) -> float:
        return DEFAULT_GUESSES[self.design] if self.guesses is None else self.guesses

    @property
    def evens_style(self) -> bool:
        return DEFAULT_EVENING[self.design] if self.even_style is None else self.even_style

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(source.name for source in self.sources)

    @property
    def agreeing(self) -> tuple[str, ...]:
        """The categories that accept a contour."""
        return self.agree or tuple(one.name for one in self.task.categories if one.name.casefold() == "correct")

    @property
    def consensus_sources(self) -> tuple[str, ...]:
        return (self.consensus or self.source_names) if self.design == "pairwise" else ()

    @property
    def computer_sources(self) -> tuple[str, ...]:
        """The sources of an origin study that a computer drew. Unless they are listed, it is the one under test."""
        return self.computer or ((self.under_test,) if self.under_test and self.design == "origin" else ())

    def seen_by(self, reader: Reader) -> tuple[str, ...]:
        """List the sources that a reader may see: neither those in `own` nor one with the reader's name."""
        others = (name for name in self.source_names if name not in reader.own)
        return tuple(name for name in others if not same_name(name, reader.name))

    def views_for(self, reader: Reader) -> list[tuple[str, ...]]:
        """List the sources, or pairs of sources, that a reader may be shown of one item."""
        return list(combinations(self.seen_by(reader), self._sources_per_trial))

    def sources_like(self, reader: Reader) -> list[str]:
        """List the sources that a reader would see, and whose name, folder or segment resembles the reader's name."""
        shared = set.intersection(*(set(source.masks.parts) for source in self.sources))
        return [
            source.name
            for source in self.sources
            if source.name in self.seen_by(reader)
            and may_have_drawn(reader.name, [source.name, *source.segments, *(set(source.masks.parts) - shared)])
        ]

    @property
    def _sources_per_trial(self) -> int:
        return 2 if self.design == "pairwise" else 1

    def _check_sources(self) -> None:
        _check_names("sources", self.source_names, self._sources_per_trial, MAX_SOURCES)
        named: dict[object, str] = {}
        for source in self.sources:
            if source.segments and source.labels:
                raise TumSamError(f"Source {source.name!r} has both 'segment' and 'labels'. Keep one.")
            twin = named.setdefault((source.masks, source.segments, source.labels), source.name)
            if twin != source.name:
                raise TumSamError(f"Sources {twin!r} and {source.name!r} name the same masks. Correct one path.")

    def _check_readers(self) -> None:
        _check_names("readers", [reader.name for reader in self.readers], 1, MAX_READERS)
        for reader in self.readers:
            if len(reader.name) > _LONGEST_READER or folder_name(plain := reader.name.replace("%", "_")) != plain:
                raise TumSamError(
                    f"Reader {reader.name!r} cannot be the name of a folder on every system. "
                    "Use up to 80 letters, digits, spaces and dashes."
                )
            for name in reader.own:
                _check_choice(f"readers.{reader.name}.own", name, self.source_names)
            if not (reader.own or reader.drew_none) and (alike := self.sources_like(reader)):
                drew, drew_none = setting("own", f'"{alike[0]}"'), setting("own", "[]")
                raise TumSamError(
                    f"Did reader {reader.name!r} draw the source {alike[0]!r}? If so, give them {drew}. "
                    f"If they drew none, give them {drew_none}."
                )
            if not self.views_for(reader):
                raise TumSamError(
                    f"Reader {reader.name!r} would have no trials: a {self.design} study needs at least "
                    f"{self._sources_per_trial} of the sources not to be their own. Add a source or remove the reader."
                )

    def _check_design(self) -> None:
        for key, design in DESIGN_OF_SETTING.items():
            if getattr(self, key) and design != self.design:
                raise TumSamError(f"{key!r} has no meaning unless 'design' is {design!r}. Remove it, or change that.")
        for name in self.consensus:
            _check_choice("consensus", name, self.source_names)
        if self.consensus:
            _check_names("consensus", self.consensus, 2, MAX_SOURCES)
        if self.design == "rating":
            _check_names("categories", self.task.choices, 2, MAX_CATEGORIES)
            if not self.agreeing:
                raise TumSamError(
                    f"'agree' is missing. List the categories that accept a contour: {_listed(self.task.choices)}."
                )
            for name in self.agree:
                _check_choice("agree", name, self.task.choices)
        if self.design == "origin":
            self._check_origins()

    def _check_origins(self) -> None:
        if self.guesses:
            raise TumSamError("'guesses' has no meaning in an origin study, whose every answer is a guess. Remove it.")
        if not self.computer_sources:
            raise TumSamError(f"'computer' is missing. List what a computer drew, of {_listed(self.source_names)}.")
        for name in self.computer_sources:
            _check_choice("computer" if self.computer else "under_test", name, self.source_names)
        for reader in self.readers:
            if len({name in self.computer_sources for name in self.seen_by(reader)}) < 2:
                raise TumSamError(
                    f"Reader {reader.name!r} must see the contours of both a person and a computer. Add a source, or "
                    "correct 'computer'."
                )

    def _check_under_test(self) -> None:
        if self.under_test:
            _check_choice("under_test", self.under_test, self.source_names)
        if self.margin is not None and not self.stop_early:
            raise TumSamError("'margin' is for a study that may stop early. Set stop_early = true, or remove it.")
        if not 0 <= (self.margin or 0) <= MAX_MARGIN:
            raise TumSamError(f"'margin' is {self.margin:g}. Give a share from 0 to {MAX_MARGIN}, such as 0.1 for 10%.")
        if self.stop_early and not self.under_test:
            raise TumSamError("'stop_early' needs 'under_test', the name of the source that the study is about.")
        seen = {reader.name: self.seen_by(reader) for reader in self.readers if self.stop_early}
        for name, sources in seen.items():
            if self.under_test not in sources:
                raise TumSamError(f"Reader {name!r} drew the source under test, which is in every trial. Remove them.")
        for source in self.source_names if seen else ():
            if not any(source in sources for sources in seen.values()):
                raise TumSamError(f"No reader may see {source!r}, so the study could never stop. Remove it.")

    def _check_min_diameter(self) -> None:
        if self.min_diameter and self.task.unit != "lesion":
            raise TumSamError("'min_diameter' leaves out small lesions. Set unit = \"lesion\", or remove it.")
        if not 0 <= (self.min_diameter or 0) < math.inf:
            raise TumSamError(f"'min_diameter' is {self.min_diameter:g}. Give a length in mm, such as 5.")

    def _check_what_readers_are_told(self) -> None:
        own_categories = [category for category in self.categories if category not in DEFAULT_CATEGORIES]
        texts = {f"categories.{one.name}": f"{one.name} {one.definition}" for one in own_categories}
        texts["instructions"] = "" if self.instructions in DEFAULT_INSTRUCTIONS.values() else self.instructions
        for key, text in texts.items():
            for name in self.source_names:
                if len(name) > 1 and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE):
                    raise TumSamError(f"{key!r} names the source {name!r}, and readers would see it. Reword it.")


def _check_choice(key: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise TumSamError(f"{key!r} is {value!r}. Choose from: {_listed(choices)}.")


def _check_names(key: str, names: Iterable[str], least: int, most: int) -> None:
    seen = set()
    for name in names:
        if not name or name != name.strip() or not name.isprintable():
            raise TumSamError(f"{key!r} holds the name {name!r}. Give a name on one line, with no spaces round it.")
        if folded(name) in seen:
            raise TumSamError(f"{key!r} holds {name!r} twice. Names must differ by more than letter case or spacing.")
        seen.add(folded(name))
    if not least <= len(seen) <= most:
        raise TumSamError(f"{key!r} holds {len(seen)}. Give {least} to {most}.")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
