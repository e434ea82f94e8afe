"""The registration of a scan to the planning CT, and how true it is at each lesion."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from tumsam.engine import Engine
from tumsam.errors import TumSamError, setting
from tumsam.files.names import looks_like_dicom
from tumsam.imaging.dicom.spatial_registration import read_spatial_registration
from tumsam.imaging.files.transform_files import TRANSFORM_ENDINGS, read_transform_file, write_transform_file
from tumsam.imaging.scans import existing_path
from tumsam.imaging.space.geometry import LPS_TO_RAS
from tumsam.imaging.space.registration import Fit, Registration, RegistrationError
from tumsam.scan import Scan
from tumsam.treatment.options import TargetOptions

_DIRECTIONS = (("left", "right"), ("posterior", "anterior"), ("inferior", "superior"))
_HISTORY_MARK = b"# TumSam 1 "  # ITK skips comments
_MOST_TURN_DEGREES = 60  # no neck bends further, and a wrong patient position turns a scan by 90 or 180
_MOST_OFFSET_MM = 10  # a registration that is further off was not made for these scans


class Offset(NamedTuple):
    """How far a lesion's place on the CT is from where it should be, as LPS millimetres towards the better place."""

    local_mm: np.ndarray | None  # by the tissue round it. None if that cannot tell.
    to_fit_mm: np.ndarray  # by TumSam's fit of the whole brain

    @property
    def shift_mm(self) -> np.ndarray:
        """The one to go by. Where the tissue round a lesion cannot tell, the whole brain decides."""
        return self.to_fit_mm if self.local_mm is None else self.local_mm


@dataclass(frozen=True)
class Fusion:
    """The registration that is used, and TumSam's own fit, by which it is judged."""

    registration: Registration
    fit: Fit
    source: Literal["fit", "frame", "file"]
    taken_from: str = ""  # the name of the user's file
    nudges: tuple[str, ...] = ()  # a sentence for each

    @property
    def is_our_fit(self) -> bool:
        return self.source == "fit" and not self.nudges

    def worst_offset(self, balls: Iterable[tuple[np.ndarray, float]]) -> Offset:
        return max((self._offset_at(*ball) for ball in balls), key=lambda each: each.shift_mm @ each.shift_mm)

    def _offset_at(self, centre_mm: np.ndarray, radius_mm: float) -> Offset:
        """Measure the offset of a ball of the scan, and refuse a registration that is far off there."""
        used_mm, local_mm = self.registration.move(centre_mm), self.fit.place_mm(centre_mm, radius_mm)
        to_fit_mm = self.fit.best.move(centre_mm) - used_mm
        if (apart_mm := np.linalg.norm(to_fit_mm)) > _MOST_OFFSET_MM:
            by_frame = self.source == "frame"
            what = "The frame of reference that the scans share" if by_frame else "The registration"
            raise RegistrationError(
                f"{what} puts a lesion {apart_mm:.0f} mm from where the two scans fit.",
                f"Use TumSam's own fit, with {setting('refit')}."
                if by_frame
                else "Check that it belongs to these scans and runs the right way, or let TumSam register them.",
                "wrong_frame" if by_frame else "",
            )
        return Offset(None if local_mm is None else local_mm - used_mm, to_fit_mm)


def fuse(scan: Scan, ct: Scan, options: TargetOptions, engine: Engine) -> Fusion:
    """Take the user's registration, or else the frame that both scans share, or else TumSam's fit; then nudge it.

    The scans are fitted in any case, and `RegistrationError` is raised if they do not show the same head.
    """
    matrix, history = None, dict[str, Any](source="fit", taken_from="", nudges=[])
    if options.registration:
        path = existing_path(options.registration)
        history = _history_in(path, matrix := _read_matrix(path, scan, ct), scan, ct)
    elif shares_frame(scan, ct) and not options.refit:
        matrix, history["source"] = np.eye(4), "frame"
    hint = {"fit": None, "frame": np.eye(4)}.get(history["source"], matrix)  # the same for a preview and its export
    fit = engine.kept("fit", (scan, ct, np.asarray(hint).tolist()), lambda: Fit.of(scan.image, ct.image, hint))
    if (degrees := np.degrees(Rotation.from_matrix(fit.best.matrix[:3, :3]).magnitude())) > _MOST_TURN_DEGREES:
        raise RegistrationError(
            f"The scans fit only after a turn of {degrees:.0f} degrees, so one header states the wrong patient "
            "position, and left and right may be swapped.",
            "Have the position corrected at the scanner, and export that scan again.",
            "wrong_position",
        )
    matrix, nudges = (fit.best.matrix if matrix is None else matrix).copy(), list(history["nudges"])
    if any(options.nudge_mm):
        matrix[:3, 3] += (nudge_mm := LPS_TO_RAS * options.nudge_mm)
        nudges.append(f"Moved {in_directions(nudge_mm)} by {options.signature()}.")
    return Fusion(Registration(matrix), fit, history["source"], history["taken_from"], tuple(nudges))


def shares_frame(scan: Scan, ct: Scan) -> bool:
    return bool(ct.identity.frame) and scan.identity.frame == ct.identity.frame


def in_directions(shift_mm: np.ndarray) -> str:
    """Put an LPS shift into words, as "0.4 mm left, 1.2 mm superior"."""
    parts = zip((LPS_TO_RAS * shift_mm).round(1).tolist(), _DIRECTIONS, strict=True)
    return ", ".join(f"{abs(mm):.1f} mm {words[mm > 0]}" for mm, words in parts if mm) or "0.0 mm"


def write_transform(fusion: Fusion, scan: Scan, ct: Scan, path: Path) -> None:
    """Write an ITK transform that, applied to the scan in Slicer, puts it on the CT. It tells how it came about."""
    facts = {name: getattr(fusion, name) for name in ("source", "taken_from", "nudges")}
    history = json.dumps(facts | {"matrix": fusion.registration.matrix.tolist(), "scans": [scan.digest, ct.digest]})
    write_transform_file(fusion.registration.transform, path, _HISTORY_MARK + history.encode() + b"\n")


def _history_in(path: Path, matrix: np.ndarray, scan: Scan, ct: Scan) -> dict[str, Any]:
    """Tell how the registration in a file came about, which is known if it is as TumSam wrote it for these scans."""
    with suppress(ValueError, KeyError, TypeError):
        history = json.loads(path.read_bytes().partition(_HISTORY_MARK)[2])
        if np.allclose(history["matrix"], matrix, atol=1e-6) and history["scans"] == [scan.digest, ct.digest]:
            return {name: history[name] for name in ("source", "taken_from", "nudges")}
    return {"source": "file", "taken_from": path.name, "nudges": []}


def _read_matrix(path: Path, scan: Scan, ct: Scan) -> np.ndarray:
    if path.is_file() and path.suffix.lower() in TRANSFORM_ENDINGS:
        matrix = Registration.from_transform(read_transform_file(path)).matrix
    elif path.is_file() and looks_like_dicom(path):
        matrix = read_spatial_registration(path, scan.identity, ct.identity)
    else:
        raise TumSamError(
            f"{path} is not a registration. Give a transform that Slicer saved (.tfm or .h5), or the file of a DICOM "
            "registration object."
        )
    linear = matrix[:3, :3]
    if (
        not (np.allclose(linear @ linear.T, np.eye(3), atol=2e-3) and np.isfinite(matrix).all())
        or np.linalg.det(linear) < 0
    ):
        raise RegistrationError("The registration scales, shears or mirrors the scan. Give a rigid one.")
    return matrix
