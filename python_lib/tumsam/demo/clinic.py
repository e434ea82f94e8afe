"""Planning targets and a follow-up for the generated head."""

from pathlib import Path

from tumsam.files.output import write_csv
from tumsam.followup.run import follow
from tumsam.imaging import write_image
from tumsam.phantom import generate_head
from tumsam.progress import Progress
from tumsam.treatment import TargetOptions, make_targets

_EARLIER_SIZES = (1.3, 1.2, 0.0)  # two lesions have shrunk since, and the third is new


def demo_targets(lesions: Path, scan: Path, folder: Path, progress: Progress) -> Path:
    """Make GTVs and PTVs on the scan itself, and give the path of their record."""
    make_targets(lesions, scan, folder, TargetOptions(margin_mm=1, drafts=True), progress=progress)
    return folder / "report.html"


def demo_follow_up(scan: Path, truth: Path, folder: Path, progress: Progress) -> Path:
    """Generate an earlier visit, follow the true lesions from it, and give the path of the report."""
    progress("Generating an earlier visit")
    folder.mkdir()
    earlier = "earlier-head.nii.gz", "earlier-truth.nii.gz"
    for image, name in zip(generate_head(sizes=_EARLIER_SIZES), earlier, strict=True):
        write_image(image, folder / name)
    columns = "patient", "date", "scan", "mask"
    visits = ("Generated", "2026-01-12", *earlier), ("Generated", "2026-04-13", f"../{scan.name}", f"../{truth.name}")
    write_csv(folder / "VISITS.csv", columns, (dict(zip(columns, visit, strict=True)) for visit in visits))
    follow(folder / "VISITS.csv", folder / "result", progress=progress)
    return folder / "result" / "report.html"
