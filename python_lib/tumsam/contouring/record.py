"""What a result's `run.json` says of the run."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from tumsam import __version__
from tumsam.contouring.given import GivenMask
from tumsam.files.output import write_json
from tumsam.imaging.masks import RUN_VERSION
from tumsam.models.entry import Entry
from tumsam.prompting.request import LesionPrompt
from tumsam.scan import Scan
from tumsam.segmentation.result import Segmentation


@dataclass(frozen=True)
class RunRecord:
    """A result, and what it was made from."""

    result: Segmentation
    scan: Scan
    series: str | None = None
    from_mask: GivenMask | None = None
    prompt: LesionPrompt | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # of the stages that the result does not time itself

    def whose_scan(self) -> str:
        """Say whose scan it is and of which date or, if its header does not tell, which file."""
        identity = self.scan.identity
        facts = (f"Patient {identity.patient}" if identity.patient else "", identity.date, identity.description)
        file = "" if identity.patient and identity.date else "/".join(self.scan.path.resolve().parts[-2:])
        return ", ".join(filter(None, (*facts, file)))

    def write(self, path: Path) -> None:
        result, provenance = self.result, vars(self.result.provenance)
        fields = {
            "format_version": RUN_VERSION,
            "tumsam_version": __version__,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "status": "Automatic draft for a physician's review. Research software, not a medical device.",
            "scan": self.scan.path.resolve(),
            "series": self.series,
            "identity": asdict(self.scan.identity),
            "files_read": [self.scan.path.resolve(), *([self.from_mask.path] if self.from_mask else [])],
            "from_mask": self.from_mask and asdict(self.from_mask),
            "prompt": self.prompt and asdict(self.prompt),
            "lesions": len(result.found.lesions),
            "small_candidates": len(result.small.lesions),
            "coverage": result.coverage and round(result.coverage, 2),
            **{name: value.settings() if isinstance(value, Entry) else value for name, value in provenance.items()},
            "settings": asdict(result.options),
            "seconds": self.seconds | result.provenance.seconds,
            "notes": result.warnings,
            "coded_notes": [asdict(note) for note in result.notes],
        }
        write_json(path, fields)
