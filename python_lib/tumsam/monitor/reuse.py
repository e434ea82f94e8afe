"""From pairs of draft and approved contour to a blinded study, and to a training set."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import SimpleITK as sitk

from tumsam.contouring.training_case import cases_in, save_case
from tumsam.errors import TumSamError
from tumsam.files.output import check_replaceable
from tumsam.files.staging import staged
from tumsam.imaging import image_like, read_image, write_image
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.choosing import choose
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid
from tumsam.monitor.measures import ReviewedScan
from tumsam.monitor.outcomes import ABSENT, EARLIER, EDITED, NOT_SENT, REJECTED, UNCHANGED, Compared, Outcome, compare
from tumsam.monitor.service import Service
from tumsam.progress import Progress
from tumsam.study.coordinator.create import PLAN_FILE, create_study
from tumsam.study.coordinator.key import COORDINATOR_FOLDER, READERS_FOLDER
from tumsam.study.design.faces import without_face
from tumsam.study.design.ownership import may_have_drawn, same_name
from tumsam.study.design.settings import Reader, Source, StudySettings
from tumsam.wording import counted

_Use = Callable[[ReviewedScan, sitk.Image, list[Compared]], object]
_IN_DOUBT = "Its last approval lacks a lesion that nobody rejected, or an earlier correction, or is being revised."


def make_training_set(service: Service, folder: Path, progress: Progress) -> list[str]:
    """Save each scan as a case for `tumsam train`, and say what was done.

    All that has no contour is learnt as healthy tissue, so a scan stays out, or goes out, if a lesion is in doubt.
    """
    key = service.code("")
    usable = [each for each in service.reviewed if each.settled and not any(map(_is_in_doubt, each.lesions))]
    others = set(service.scans) - {each.approval.scan for each in usable}
    stale = {service.codes(e)[0] for e in others - {u.scan for u in service.uncounted if u.reason == "unreadable"}}
    for case in (old := [case for case, record in cases_in(folder, key).items() if record["scan_code"] in stale]):
        case.rename(Path(mkdtemp(prefix=".withdrawn-", dir=folder), case.name))  # its images may be the last copy

    def save(reviewed: ReviewedScan, scan: sitk.Image, lesions: list[Compared]) -> None:
        # The draft of an unchanged lesion is free of the planning system's resampling.
        approved = _union([each.draft if each.lesion.outcome == UNCHANGED else each.approved for each in lesions], scan)
        rejected = [each.draft for each in lesions if each.lesion.outcome == REJECTED]
        code, patient = service.codes(reviewed.approval.scan)
        save_case(scan, approved, rejected, folder, patient, coded_by=key, scan_code=code)

    left_out = _with_scans(usable, save, progress) + Counter({_IN_DOUBT: len(service.reviewed) - len(usable)})
    saved = f"Saved {counted(len(service.reviewed) - left_out.total(), 'scan')} in {folder}."
    withdrawn = [f"Withdrew {counted(len(old), 'earlier case')}, now in doubt."] * bool(old)
    faces = [f"Case {case.name}: {each['face']}" for case, each in cases_in(folder, key).items() if "face" in each]
    return [saved, *withdrawn, *_in_words(left_out), *faces]


def _is_in_doubt(lesion: Outcome) -> bool:
    return lesion.outcome == NOT_SENT or lesion.detail in (ABSENT, EARLIER)


def make_study(service: Service, folder: Path, readers: Sequence[str], progress: Progress) -> list[str]:
    """Create a pairwise study of the edited lesions. A reader would know their own edit, so those scans stay out."""
    check_replaceable(folder, False, ())
    left_out, usable, patients, faces = Counter[str](), [], dict[str, str](), list[str]()
    for each in (e for e in service.reviewed if any(o.outcome == EDITED and o.detail != EARLIER for o in e.lesions)):
        if not all(name.strip() for name in each.reviewers):
            left_out["Its approval has no name, so it may be a reader's."] += 1
        elif any(may_have_drawn(r, each.reviewers) or any(same_name(r, n) for n in each.reviewers) for r in readers):
            left_out["One of the readers seems to have approved it."] += 1
        else:
            usable.append(each)
    with staged(folder, private=True) as inputs:
        sources = tuple(Source(name, inputs / name / "{case}.nii.gz") for name in ("draft", "approved"))
        panel = tuple(Reader(name, drew_none=True) for name in readers)
        title = "Draft against approved contour, in the lesions that were edited"
        settings = StudySettings("pairwise", inputs / "scan/{case}.nii.gz", sources, panel, title, patients=patients)

        def add(reviewed: ReviewedScan, scan: sitk.Image, lesions: list[Compared]) -> None:
            edited = [each for each in lesions if each.lesion.outcome == EDITED]
            masks = {name: _union([getattr(each, name) for each in edited], scan) for name in ("draft", "approved")}
            case, patient = service.codes(reviewed.approval.scan)
            faceless = without_face(scan, list(masks.values()), lambda text: faces.append(f"Case {case}: {text}"))
            images = {"scan": faceless or scan}
            for name, image in (images | {name: image_like(mask, scan) for name, mask in masks.items()}).items():
                write_image(image, inputs / name / f"{case}.nii.gz")
            patients[case] = patient

        left_out += _with_scans(usable, add, progress)
        if not patients:
            raise TumSamError(
                " ".join(["No scan with an edited lesion can be shown to these readers.", *_in_words(left_out)])
            )
        create_study(settings, folder, progress)
    plan = (folder / COORDINATOR_FOLDER / PLAN_FILE).read_text(encoding="utf-8").rstrip()
    return [plan, *faces, f"Give each reader only their own folder in {folder / READERS_FOLDER}.", *_in_words(left_out)]


def _in_words(left_out: Counter[str]) -> list[str]:
    return [f"Left out {counted(count, 'scan')}: {reason}" for reason, count in left_out.items()]


def _with_scans(scans: Sequence[ReviewedScan], use: _Use, progress: Progress) -> Counter[str]:
    left_out = Counter[str]()
    for done, each in enumerate(scans):
        progress("Reading the scans", done, len(scans))
        drafted = each.approval.scan
        try:
            if not drafted.images.exists():
                raise TumSamError("Its images have been deleted or moved.")
            scan, pair = read_image(drafted.images, drafted.run["series"]), each.approval.pair()
            choose(drafted.result, scan, Selection(want=Want.LESIONS))  # refuses another scan in its place
            if any(note.holds_back for note in pair.notes):
                raise TumSamError("A query on it has not been answered with yes.")
            is_placed = pair.registration in ("", "returned") or any(one.outcome == UNCHANGED for one in each.lesions)
            if not is_placed:
                raise TumSamError("Its plan came without a registration, and no unchanged lesion confirms TumSam's.")
            use(each, scan, compare(pair))
        except TumSamError as error:
            left_out[error.cause] += 1
    return left_out


def _union(masks: Sequence[BoxedMask], scan: sitk.Image) -> np.ndarray:
    return BoxedMask.union(masks).whole(Grid.of(scan).shape)
