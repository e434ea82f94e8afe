"""The settings of `tumsam targets`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tumsam.errors import TumSamError, setting
from tumsam.notes import Answer, Signature

MAX_MARGIN_MM, MAX_NUDGE_MM = 30, 10


@dataclass(frozen=True)
class TargetOptions:
    """Without a margin there is no PTV, and without a CT no registration. Lesions are given by name or number."""

    segments: Sequence[str] = ()
    labels: Collection[int] = ()
    accepted_only: bool = False
    retreat: Sequence[str] = ()  # the lesions that were treated before and are to be treated again
    aligned: bool = False
    drafts: bool = False
    ct: Path | None = None
    margin_mm: float | None = None
    margins_mm: Mapping[str, float] = field(default_factory=dict)  # for single lesions, in place of `margin_mm`
    add_to: Path | None = None
    registration: Path | None = None
    refit: bool = False  # use TumSam's fit, though the scans share a frame of reference
    nudge_mm: Sequence[float] = (0.0, 0.0, 0.0)  # moves the scan on the CT to the right, anterior and superior
    fusion_checked_by: str = ""
    reviewer: str = ""  # who answers and nudges
    answers: Mapping[str, Answer] = field(default_factory=dict)  # by the query's code
    preview: bool = False  # write all but the DICOM files, even while a query is open
    series: str | None = None
    ct_series: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= mm <= MAX_MARGIN_MM for mm in (self.margin_mm or 0, *self.margins_mm.values())):
            raise TumSamError(f"A margin must be from 0 to {MAX_MARGIN_MM} mm. Change {setting('margin')}.")
        if len(self.nudge_mm) != 3 or not all(abs(mm) <= MAX_NUDGE_MM for mm in self.nudge_mm):
            raise TumSamError(f"A nudge is three distances of at most {MAX_NUDGE_MM} mm. Change {setting('nudge')}.")
        if (self.registration or self.ct_series or self.refit or any(self.nudge_mm)) and not self.ct:
            raise TumSamError(f"A registration or a CT series needs the planning CT. Give it with {setting('ct')}.")
        if self.refit and self.registration:
            raise TumSamError(f"Give either {setting('refit')} or {setting('registration')}.")
        if self.fusion_checked_by and (not self.registration or any(self.nudge_mm)):
            raise TumSamError(f"Give the registration that was checked, with {setting('registration')} and no nudge.")
        if self.answers or any(self.nudge_mm):
            self.signature()

    def signature(self) -> Signature:
        return Signature.of_reviewer(self.reviewer, "An answer or a nudge")
