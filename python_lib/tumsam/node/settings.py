"""NODE.toml. Each field of these classes is one of its settings."""

import re
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from tumsam.errors import TumSamError, errors_about
from tumsam.files.settings import known, path_text, plain_key, read_toml, typed

_FORMAT_VERSION = 1
_TITLE = re.compile(r"[ -\[\]-~]{1,16}")
_RANGES = {
    "port": (1, 65_535),
    "quiet_seconds": (0.05, 3600),
    "resend_seconds": (0, 86_400),
    "keep_days": (0, 36_500),
    "follow_up_days": (0, 36_500),
    "max_associations": (1, 100),
    "max_image_mb": (0.001, 4000),
    "min_free_gb": (0, 1e9),
}
Product = Literal["rtstruct", "targets", "seg", "summary"]


@dataclass(frozen=True)
class Sender:
    title: str
    address: str


@dataclass(frozen=True)
class Destination:
    title: str
    address: str
    port: int
    send: tuple[Product, ...] = ("rtstruct", "targets")
    tls: bool | None = None  # None follows the node's own


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path
    authority: Path  # which has signed the certificates of all senders and destinations


@dataclass(frozen=True)
class Rules:
    """Which series to take, by patterns for their descriptions."""

    mr: tuple[str, ...] = ("*",)
    ct: tuple[str, ...] = ()  # without any, a CT's header must speak of radiotherapy, or describe nothing
    exclude: tuple[str, ...] = ()
    needs_contrast: bool = False


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    format_version: int = _FORMAT_VERSION
    title: str = "TUMSAM"
    address: str = "127.0.0.1"
    port: int = 11112
    folder: Path
    watch: Path | None = None
    quiet_seconds: float = 30
    resend_seconds: float = 300  # for a sender that was cut off to come back, which its own timeouts decide
    keep_days: float = 30
    follow_up_days: float = 400
    max_associations: int = 10
    max_image_mb: float = 1000
    min_free_gb: float = 1
    detector: str | None = None
    refiner: str | None = None
    stripper: str | None = None
    device: str = "auto"
    margin_mm: float | None = None
    rules: Rules = field(default_factory=Rules)
    tls: Tls | None = None
    senders: tuple[Sender, ...] = ()
    destinations: tuple[Destination, ...] = ()

    def wants(self, product: Product) -> bool:
        return any(product in each.send for each in self.destinations)


def read_settings(path: Path) -> NodeSettings:
    """Read NODE.toml. Keys may be in any letter case, and paths are relative to the file."""
    written, beside = read_toml(path, _FORMAT_VERSION, "a node's settings file", "NODE.toml"), path.absolute().parent
    with errors_about(str(path)):
        settings: NodeSettings = _value("", written, NodeSettings, beside)
        _check(settings)
    models: dict[str, Any] = {kind: getattr(settings, kind) for kind in ("detector", "refiner", "stripper")}
    paths: dict[str, Any] = {
        kind: str(beside / name) for kind, name in models.items() if name and (beside / name).exists()
    }
    return replace(settings, **paths)


def _check(settings: NodeSettings) -> None:
    if not settings.senders and not settings.watch:
        raise TumSamError("Nothing could reach this node.", "List its [[senders]], or name a folder to watch.")
    if len({each.title for each in settings.destinations}) < len(settings.destinations):
        raise TumSamError("Two destinations have the same title.", "Keep one.")
    if not settings.tls and any(each.tls for each in settings.destinations):
        raise TumSamError("A destination asks for TLS, but there is no [tls] table.", "Add one.")
    for each in (*settings.rules.mr, *settings.rules.ct, *settings.rules.exclude):
        if re.search(r"[,;|]", each):
            raise TumSamError(f"The rule {each!r} is a list in one text.", 'Write ["one", "other"], or * for a comma.')
    own, watched = settings.folder.resolve(), settings.watch and settings.watch.resolve()
    if watched and (own.is_relative_to(watched) or watched.is_relative_to(own)):
        raise TumSamError("'watch' and 'folder' lie within each other.", "Keep them apart.")


def _value(key: str, value: Any, hint: Any, beside: Path) -> Any:
    origin, parts, name = get_origin(hint), get_args(hint), key.rpartition(".")[2]
    if origin is UnionType:
        return _value(key, value, parts[0], beside)
    if origin is tuple:
        return tuple(_value(key, each, parts[0], beside) for each in (value if isinstance(value, list) else [value]))
    if is_dataclass(hint) and isinstance(hint, type):
        return _table(key and f"{key}.", typed(key, value, dict), hint, beside)
    checked = typed(key, value, hint if hint in (int, float, bool) else str)
    if checked == "":
        raise TumSamError(f"{key!r} is empty.", "Fill it in, or leave it out.")
    if origin is Literal and (checked := checked.casefold()) not in parts:
        raise TumSamError(f"{key!r} cannot hold {value!r}.", f"Choose from: {', '.join(parts)}.")
    if name in _RANGES and not _RANGES[name][0] <= checked <= _RANGES[name][1]:
        raise TumSamError("{!r} must be from {:g} to {:g}.".format(key, *_RANGES[name]))
    if name == "title" and not _TITLE.fullmatch(checked):
        raise TumSamError(f"{key!r} is {value!r}.", "An AE title has at most 16 ASCII characters, and no backslash.")
    return beside / Path(path_text(key, value)).expanduser() if hint is Path else checked


def _table(within: str, written: dict[str, Any], kind: type, beside: Path) -> Any:
    hints = {each.name: each.type for each in fields(kind)}
    if stray := within and {each.name for each in fields(NodeSettings)}.intersection(
        map(plain_key, written)
    ).difference(hints):
        raise TumSamError(
            f"The setting {min(stray)!r} stands below [{within[:-1]}].", "Move it above the first heading."
        )
    given = known(written, hints, within)
    for each in fields(kind):
        if each.default is each.default_factory is MISSING and within + each.name not in given:
            raise TumSamError(f"{within + each.name!r} is missing.", "Add it.")
    return kind(
        **{name: _value(key, given[key], hints[name], beside) for name in hints if (key := within + name) in given}
    )
