"""What is known of one model, and the `model.json` file that records it."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from tumsam.errors import TumSamError, check_format_version
from tumsam.files.output import fresh_file, write_json
from tumsam.files.records import from_json

ENTRY_FILE = "model.json"
FORMAT_VERSION = 2
UNKNOWN = "Not stated. Check its contours on your own scans before you rely on it."


@dataclass(frozen=True, kw_only=True)
class Entry:
    kind: ClassVar[str]

    name: str
    title: str = ""
    network: str = "nnunet"  # see `tumsam.networks.registry`
    scan_kind: str = "brain-mr"  # what it takes: or "lung-ct", or "any" for a refiner that was trained for neither
    terms: str = "Not stated."
    trained_on: str = "Not stated."
    validated_on: str = UNKNOWN
    files: dict[str, str] = field(default_factory=dict)  # path within the folder: SHA-256, or "" if none is known
    folder: Path = Path()
    preference: int = 0  # the installed model with the highest is the default; `starter` if none is above 0

    # For a model that others publish.
    published_file: str = ""
    page: str = ""  # its owners', for people
    url: str = ""  # of the file, if a program can download it
    repository: str = ""  # on Hugging Face, for weights that are fetched on first use
    size_bytes: int = 0
    checksum: str = ""  # of the published file, as "md5:..." or "sha256:...", if one is known
    published_sha256: str = ""  # of the file that it was installed from

    @property
    def installed(self) -> bool:
        """Whether it can be used without `tumsam models install`."""
        return bool(self.published_sha256 or self.repository or not self.published_file)

    def settings(self) -> dict[str, Any]:
        """Give the fields that `model.json` holds."""
        return {key: value for key, value in asdict(self).items() if key not in ("folder", "plain_trainer")}

    def unverified_paths(self) -> list[Path]:
        """List the files without a known checksum or, if it lists no files, its folder."""
        return [self.folder / name for name, known in self.files.items() if not known] if self.files else [self.folder]

    def unverified_files(self) -> list[Path]:
        """List the weights and nnU-Net's settings among `unverified_paths`."""
        patterns, found = ("*.pth", "plans.json", "dataset.json"), []
        for path in self.unverified_paths():
            found += [path, *sorted(file for pattern in patterns for file in path.rglob(pattern))]
        return [file for file in found if file.is_file()]

    def weights_key(self) -> object:
        """Give a value that is equal for two entries if one loaded model can serve both."""
        return self

    def _check_choice(self, name: str, *choices: str) -> None:
        if getattr(self, name) not in choices:
            raise TumSamError(f"{name} is {getattr(self, name)!r}, not one of: {', '.join(choices)}")

    def _check_share(self, name: str) -> None:
        if not 0 <= getattr(self, name) <= 1:
            raise TumSamError(f"{name} is {getattr(self, name)}, not from 0 to 1")


@dataclass(frozen=True, kw_only=True)
class MaskingEntry(Entry):
    """A model that labels a whole volume. Most are nnU-Net v2 results folders, which hold their own plans."""

    orientation: str | None = None  # of the training scans; None follows the plans' reader
    labels: tuple[int, ...] = ()  # those that are lesion; none follows the names in dataset.json
    # Only a network that does not normalise each tile by its own content may be given larger tiles than it knows.
    largest_tile: tuple[int, ...] = ()
    mirror_axes: tuple[int, ...] | None = None  # None mirrors along every axis that training did
    plain_trainer: bool = False  # the user's word that a custom trainer left the network unchanged
    # Only a detector uses the rest, but a stripper's `model.json` may hold them.
    input_grid: str = "native"  # or "working": trained on scans that TumSam had resampled to 1 x 1 x 1.5 mm
    least_peak: float = 0.5  # a finding counts if its probability passes this somewhere; its edge is always at 0.5
    # For "basic-unet", across axial slices first: the 1 mm volume that its training scans filled, and its window.
    frame_voxels: tuple[int, ...] = ()
    window_voxels: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self._check_choice("scan_kind", "brain-mr", "lung-ct")
        self._check_choice("input_grid", "native", "working")
        self._check_share("least_peak")
        if self.orientation and not re.fullmatch("(?=.*[LR])(?=.*[AP])(?=.*[SI])...", self.orientation):
            raise TumSamError(f"orientation is {self.orientation!r}, not three capitals such as LPS")


class DetectorEntry(MaskingEntry):
    kind = "detector"


class StripperEntry(MaskingEntry):
    kind = "stripper"


@dataclass(frozen=True, kw_only=True)
class RefinerEntry(Entry):
    """SAM weights, or an adapter for them, and how they expect to be prompted."""

    kind = "refiner"

    network: str = "sam"
    base: dict[str, str] | None = None  # for an adapter: the refiner it is added to, as `source` and `sha256`
    encoder_blocks: int = 0  # how many of the encoder's blocks run, from the first; 0 is all
    mode: str = "crops"  # or "whole-slice"
    margin_px: int = 2
    extra_slices: int = 0  # prompted beyond each end, for weights that can answer "nothing here"
    crop_px: tuple[int, ...] = (224,)  # the encoder's input sizes; a crop gets the smallest that it fits
    normalisation: str = "sam"  # or "medsam" or "z-score"
    neighbours: bool = False  # whether the slices below and above fill the outer colour channels
    weight: float = 1.0  # its share in the final probability; the rest is the detector's
    guide_sha256: str = ""  # of its own guide for `tumsam prompt`; without one, it borrows the starter's

    def __post_init__(self) -> None:
        self._check_choice("scan_kind", "brain-mr", "lung-ct", "any")
        self._check_choice("mode", "crops", "whole-slice")
        self._check_choice("normalisation", "sam", "medsam", "z-score")
        self._check_share("weight")

    def weights_key(self) -> object:
        return self.folder, self.files, self.base, self.encoder_blocks, self.guide_sha256


KINDS: dict[str, type[Entry]] = {kind.kind: kind for kind in (DetectorEntry, RefinerEntry, StripperEntry)}


def read_entry(folder: Path) -> Entry:
    path = folder / ENTRY_FILE
    try:
        fields = json.loads(path.read_bytes())
        version, kind = fields.pop("format_version"), fields.pop("kind")
        check_format_version(version, FORMAT_VERSION, path)
        if kind not in KINDS:
            raise TumSamError(f"kind is {kind!r}, not one of: {', '.join(KINDS)}")
        given = {name: value for name, value in fields.items() if value is not None}
        entry = from_json(given | {"folder": str(folder)}, KINDS[kind], kind)
        return replace(entry, title=entry.title or entry.name)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise TumSamError(f"{path} is not a valid model entry ({error}). Correct it, or copy it again.") from error


def write_entry(entry: Entry) -> None:
    fields = {"format_version": FORMAT_VERSION, "kind": entry.kind} | entry.settings()
    with fresh_file(entry.folder / ENTRY_FILE, overwrite=True) as path:
        write_json(path, fields)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(path: Path, expected: str | None) -> str:
    """Give a file's checksum, and refuse the file if another one is expected."""
    if not path.is_file():
        raise TumSamError(f"The model file {path} is missing. Copy or install the model again.")
    found = sha256(path)
    if expected and found != expected:
        raise TumSamError(
            f"The model file {path} is damaged or altered: its checksum differs. Delete it and get it again."
        )
    return found
