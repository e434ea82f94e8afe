"""Use the quiet time: a series is contoured meanwhile, and that result is taken only if the series stays the same."""

import shutil
from contextlib import suppress
from pathlib import Path

from tumsam.engine import Engine
from tumsam.files.output import link_or_copy
from tumsam.imaging.suitability import shows_contrast
from tumsam.node.drafting import contour
from tumsam.node.filing import examined
from tumsam.node.folder import NodeFolder
from tumsam.node.settings import NodeSettings


def work_ahead(study: Path, folder: NodeFolder, settings: NodeSettings, engine: Engine) -> None:
    """Contour the likeliest series of a study that is still arriving. Nothing of this is recorded or shown."""
    copies = folder.ahead / "series"
    with suppress(Exception):  # the job itself will meet any fault again, and report it
        known = "SELECT 1 FROM received WHERE series = ? UNION SELECT 1 FROM begun WHERE name = ?"  # or it has crashed
        new = [each for each in study.iterdir() if not folder.state.read(known, each.name, each.name)]
        for path in (path for series in new for path in series.glob("*.dcm")):
            (copies / path.parent.name).mkdir(parents=True, exist_ok=True)
            link_or_copy(path, copies / path.parent.name / path.name)
        rows = [examined(series, folder, settings.rules) for series in copies.iterdir()]
        fit = [row for row in rows if row.state == "waiting" and row.identity.modality == "MR"]
        best = max(fit, key=lambda row: (shows_contrast(row.identity), row.slices), default=None)
        if best and not (folder.ahead / best.name).exists():
            contour(copies / best.series, folder.ahead / best.name, settings, engine)
    shutil.rmtree(copies, ignore_errors=True)
