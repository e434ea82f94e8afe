"""`tumsam models install` as a job."""

from dataclasses import dataclass
from pathlib import Path

from tumsam.engine import Engine, EngineJob
from tumsam.models.entry import Entry
from tumsam.progress import Progress


@dataclass(frozen=True)
class InstallJob(EngineJob[Entry]):
    """Install a published model, whose terms the user has accepted."""

    kind = "install"
    name: str
    source: Path | None = None  # the published file, copied by hand
    overwrite: bool = False

    def perform(self, engine: Engine, progress: Progress) -> Entry:
        from tumsam.networks.install import install  # which needs torch, and Slicer makes this job without

        return install(self.name, self.source, self.overwrite, progress)
