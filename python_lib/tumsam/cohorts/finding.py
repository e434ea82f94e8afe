"""Find each case's file in a folder. A role is filled only when exactly one file fits it.

Only a whole name, such as t1c or seg, chooses a file. A word within another name, as in seg_old, can only cast doubt.
"""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np
import SimpleITK as sitk

from tumsam.batch.results import STATE, TABLE, case_of
from tumsam.errors import TumSamError
from tumsam.files.folders import files_in, files_meant_by, visible
from tumsam.files.names import Content, content_of, is_dicom_file, is_image_file, name_of_case, split_suffix, stem
from tumsam.files.spelling import case_key
from tumsam.imaging import read_image
from tumsam.imaging.files.seg_nrrd import was_saved_by_slicer
from tumsam.imaging.masks import LESIONS, RUN

if TYPE_CHECKING:
    from tumsam.imaging.dicom.index import DicomIndex

Role: TypeAlias = Literal["scan", "scan to contour", "reference", "candidate"]

PLACEHOLDER = "{case}"
_MOST_LABELS = 100  # an image with more distinct values is a scan
_MASKS = {Content.REFERENCE, Content.PREDICTION, Content.MASK}
_BIDS_AND_FILLERS = re.compile(r"(?<![^\W_])(?:(?:ses|acq|run)-[^\W_]+|anat|tumou?r)(?![^\W_])", re.IGNORECASE)


class _Entry(NamedTuple):
    case: str
    path: Path
    content: Content  # what its name suggests
    unknown_words: str = ""  # its name, if that has words whose meaning is not known


def find_files(place: Path, role: Role) -> dict[str, Path | None]:
    """Find each case's file or DICOM folder, by case name. A case that has none for this role gets None.

    `place` is one case, a folder with a file or a subfolder for each case, or a pattern with {case}.
    """
    if PLACEHOLDER in str(place):
        present = entries = _matching_pattern(place)
    elif not place.exists():
        raise TumSamError(f"{place} does not exist. Check the path.")
    elif is_one_image(place, role):
        return {name_of_case(place): place_to_read(place, role)}
    else:
        present = _in_folder(place, role)
        entries = _fitting(present, role)
    if not entries:
        example = place / PLACEHOLDER / "name.nii.gz"
        raise TumSamError(f"Found no {role} in {place}.", f'Name the files with a pattern, such as "{example}".')
    if crowded := _crowded(entries):
        raise _which(place, role, [entry for entry in entries if case_key(entry.case) == min(crowded)])
    if unclear := next((entry for entry in entries if entry.unknown_words), None):  # perhaps an organ, or outdated
        raise _which(place, role, [unclear])
    found = {case_key(entry.case): place_to_read(entry.path, role) for entry in entries}
    names = {case_key(entry.case): entry.case for entry in [*present, *entries]}
    return {name: found.get(key) for key, name in sorted(names.items())}


def is_one_image(place: Path, role: Role) -> bool:
    """Tell whether `place` is one file, one folder of DICOM slices or one result of `tumsam segment`."""
    if not place.is_dir() or _is_result(place, role):
        return PLACEHOLDER not in str(place)
    files = list(filter(is_image_file, visible(place)))
    return all(map(is_dicom_file, files)) and any(_index(path).scans for path in files)


def is_one_examination(place: Path, role: Role) -> bool:
    """Tell whether `place` is one image, or one DICOM study as it is exported, with a subfolder for each series."""
    if (single := is_one_image(place, role)) or not place.is_dir():
        return single
    files = list(filter(is_image_file, files_in(place)))
    if is_scan(role):  # masks and results may lie beside the scan
        files = [path for path in files if is_dicom_file(path) or not _is_drawn(path)]
    if not all(map(is_dicom_file, files)):
        return False
    firsts = map(_index, {path.parent: path for path in files}.values())
    studies = {(one.identity.patient, one.identity.study) for each in firsts for one in each.scans + each.contours}
    return len(studies) == 1 and studies != {("", "")} and (is_scan(role) or _index(place).has_one_set_of_contours)


def is_scan(role: Role) -> bool:
    return role in ("scan", "scan to contour")


def file_of_case(path: Path, role: Role) -> Path:
    """Give the label image in a result of `tumsam segment`. Any other path stands for itself."""
    labels = path / f"{LESIONS}.nii.gz"
    return labels if _is_result(path, role) and labels.is_file() else path


def place_to_read(path: Path, role: Role) -> Path:
    """As `file_of_case`, but a result stands for itself if its segments may have been edited since."""
    return path if was_saved_by_slicer(path / f"{LESIONS}.seg.nrrd") else file_of_case(path, role)


def _is_result(path: Path, role: Role) -> bool:
    masks = (path / f"{LESIONS}{ending}" for ending in (".nii.gz", ".seg.nrrd"))
    return not is_scan(role) and (path / RUN).is_file() and any(map(Path.is_file, masks))


def patient_in(paths: Iterable[Path]) -> str:
    """Give the patient's ID in a case's first DICOM file, or their code in a case saved for training, or else ""."""
    paths = list(paths)
    with suppress(OSError, ValueError, LookupError, TypeError):
        return str(json.loads(paths[0].with_name("review.json").read_bytes())["patient"])
    with suppress(OSError):  # reported when the case is read
        for file in filter(is_dicom_file, (file for at in paths for file in files_meant_by(at))):
            if found := (index := _index(file)).scans + index.contours:  # a plan or a dose is not listed
                return found[0].identity.patient
    return ""


def _which(place: Path, role: Role, entries: list[_Entry]) -> TumSamError:
    case, files = entries[0].case, [entry.path for entry in entries]
    within = [file.relative_to(place).as_posix() if place.is_dir() else file.name for file in files]
    patterns = " or ".join(f'"{place / _own_name(case).sub(PLACEHOLDER, name)}"' for name in within)
    doubt = "" if files[1:] else ", but its name does not say so"
    return TumSamError(
        f"{' and '.join(map(str, files))} could be the {role} of case {case}{doubt}.",
        f"Say which file is meant with a pattern, {patterns}, or with a manifest.",
    )


def _in_folder(folder: Path, role: Role) -> list[_Entry]:
    files = list(filter(is_image_file, visible(folder)))
    channels = is_scan(role) and _are_channels(files)
    entries = []
    for path in files:
        case, words = split_suffix(stem(path).rpartition("_")[0] if channels else stem(path))
        if not words and content_of(case) in (Content.OTHER_SEQUENCE, Content.UNUSABLE):
            words = case  # as in p01_SWI_mIP
        entries.append(_entry(case or folder.absolute().name, path, words)._replace(unknown_words=""))
    subfolders = [path for path in visible(folder) if path.is_dir() and not _is_own_output(path)]
    if (folder / "dataset_description.json").is_file():  # in BIDS, folders such as derivatives are not cases
        subfolders = [path for path in subfolders if path.name.startswith("sub-")]
    cases = _case_folders(subfolders)
    if nested := [entry for path, case in cases.items() for entry in _in_case_folder(path, case, role)]:
        entries += nested + [_Entry(case, path, Content.UNUSABLE) for path, case in cases.items()]
    return entries


def _are_channels(files: list[Path]) -> bool:
    """Tell whether files are named as nnU-Net's images: several cases, each with the same _0000, _0001 and so on."""
    names = {stem(path) for path in files}
    cases = {name.rpartition("_")[0] for name in names}
    return len(cases) > 1 and names == {f"{case}_000{n}" for case in cases for n in range(len(names) // len(cases))}


def _case_folders(folders: list[Path]) -> dict[Path, str]:
    """Name the case in each folder. Where a subject in BIDS has several sessions, each session is a case."""
    sessions = {each: sorted(filter(Path.is_dir, each.glob("ses-*"))) for each in folders if each.name[:4] == "sub-"}
    if all(len(found) < 2 for found in sessions.values()):
        sessions = {}
    cases = {path: f"{path.parent.name}_{path.name}" for found in sessions.values() for path in found}
    return cases | {each: case_of(each) for each in folders if not sessions.get(each)}


def _in_case_folder(folder: Path, case: str, role: Role) -> list[_Entry]:
    if _is_result(folder, role):
        return [_Entry(case, folder, Content.PREDICTION)]

    def entry(path: Path) -> _Entry:
        return _entry(case, path, _own_name(case).sub("", (path.relative_to(folder).parent / stem(path)).as_posix()))

    files = list(filter(is_image_file, files_in(folder)))
    entries = [entry(path) for path in files if not is_dicom_file(path)]
    if len(entries) == len(files):
        return entries
    index = _index(folder)
    places = sorted({Path(os.path.commonpath([path.parent for path in scan.files])) for scan in index.scans})
    masks = [entry(each.files[0]) for each in index.contours]
    if masks[1:] and index.has_one_set_of_contours:  # a SEG for each lesion
        masks = [_Entry(case, folder, Content.MASK)]
    masks += [entry(path) for path in index.damaged if path.parent not in places]
    series = list(map(entry, places))
    named = sum(each.content is Content.CONTRAST_T1 for each in series) == 1
    if len(series) > 1 and (not named or (index.contours and role == "scan")):
        series = [entry(folder)]  # whoever reads it takes the series that the contours or the user name, or refuses
    return entries + series + masks


def _entry(case: str, path: Path, words: str) -> _Entry:
    words = _BIDS_AND_FILLERS.sub("", words).strip(" _.-/")
    content = content_of(f"{words} seg" if ".seg." in path.name.casefold() else words)
    unknown_words = words if split_suffix(words)[0] else ""
    if path.is_dir():  # the header of a DICOM series is checked when it is read
        is_named = content is Content.OTHER_SEQUENCE or (content is Content.CONTRAST_T1 and not unknown_words)
        return _Entry(case, path, content if is_named else Content.SCAN)
    if is_dicom_file(path) and not _index(path).scans:  # it names its structures itself
        return _Entry(case, path, content if content in _MASKS and not unknown_words else Content.MASK)
    return _Entry(case, path, content, unknown_words)


def _fitting(entries: list[_Entry], role: Role) -> list[_Entry]:
    """Choose once for the whole folder, so that a case without the right file never gets another in its place."""
    entries = _masks_or_scans([entry for entry in entries if entry.content is not Content.UNUSABLE], role)
    crowded, named = _crowded(entries), {entry.content for entry in entries if not entry.unknown_words}
    own = {"reference": Content.REFERENCE, "candidate": Content.PREDICTION}.get(role, Content.CONTRAST_T1)
    if is_scan(role):  # a case's only scan needs no name that says so
        entries = [each if case_key(each.case) in crowded else each._replace(unknown_words="") for each in entries]
    if own in named and crowded:
        return [entry for entry in entries if entry.content is own or _is_rival(entry)]
    # One folder of masks may serve for either role, but only if it holds no others.
    unwanted = {Content.REFERENCE, Content.PREDICTION} - {own} if len(named) > 1 or crowded else set()
    if named & {own, Content.SCAN} or (role == "scan to contour" and not crowded):
        unwanted |= {Content.OTHER_SEQUENCE, Content.SOME_T1} if own in named else {Content.OTHER_SEQUENCE}
    return [entry for entry in entries if entry.content not in unwanted or entry.unknown_words]


def _is_rival(entry: _Entry) -> bool:
    """Tell whether a file may be meant though others are named for the role, as seg_final may be beside manual."""
    if entry.path.is_dir():
        return entry.content is Content.SCAN
    return entry.content is Content.MASK and bool(entry.unknown_words)


def _masks_or_scans(entries: list[_Entry], role: Role) -> list[_Entry]:
    """Keep the files of the role's kind. Where a case has several and a name does not tell, its voxels do."""
    crowded, looked_at = _crowded(entries), dict[str, bool]()
    # Masks that lie apart are often named after their scans, as p01_t1c.nii.gz.
    all_masks = not is_scan(role) and not crowded and not any(entry.content in _MASKS for entry in entries)

    def is_mask(entry: _Entry) -> bool:
        if entry.content in _MASKS or entry.path.is_dir():
            return entry.content in _MASKS
        if entry.content is not Content.UNKNOWN and not entry.unknown_words:
            return all_masks
        if case_key(entry.case) not in crowded:
            return not is_scan(role)
        if entry.unknown_words not in looked_at:  # one case's file speaks for its namesakes in the others
            looked_at[entry.unknown_words] = _has_few_values(entry.path, otherwise=not is_scan(role))
        return looked_at[entry.unknown_words]

    return [entry for entry in entries if is_mask(entry) != is_scan(role)]


def _has_few_values(path: Path, otherwise: bool) -> bool:
    try:
        image = read_image(path)
    except (TumSamError, OSError):
        return otherwise
    return len(np.unique(sitk.GetArrayViewFromImage(image))) <= _MOST_LABELS


def _crowded(entries: list[_Entry]) -> set[str]:
    """The cases that have more than one of these files."""
    return {case for case, count in Counter(case_key(entry.case) for entry in entries).items() if count > 1}


def _own_name(case: str) -> re.Pattern[str]:
    """Match a case's name as a word: case "1" must leave "t1c" whole, and case "a" must leave "axial"."""
    return re.compile(rf"(?<![^\W_]){re.escape(case)}(?!{'[0-9]' if case[-1:].isdecimal() else '[a-z]'})", re.I)


def _is_drawn(path: Path) -> bool:
    return content_of(path.name) in _MASKS or _is_result(path.parent, "candidate")


def _matching_pattern(pattern: Path) -> list[_Entry]:
    first, *rest = (re.escape(part) for part in pattern.as_posix().split(PLACEHOLDER))
    expression = re.compile(f"{first}(?P<case>[^/]+){'(?P=case)'.join(rest)}")
    wildcard = "*".join(map(glob.escape, pattern.as_posix().split(PLACEHOLDER)))
    paths = sorted(map(Path, glob.glob(wildcard)))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    matches = ((path, expression.fullmatch(path.as_posix())) for path in paths if path.name != TABLE)
    if entries := [_Entry(match["case"], path, Content.UNKNOWN) for path, match in matches if match]:
        return entries
    raise TumSamError(f"No file matches {pattern}. Check the path and its ending.")


def _is_own_output(folder: Path) -> bool:
    """Results written among the cases must not become a case on the next run."""
    return (folder / STATE).is_dir() or all((folder / name).is_file() for name in ("summary.json", "report.html"))


def _index(path: Path) -> "DicomIndex":
    from tumsam.imaging.dicom.index import index_dicom  # only DICOM needs pydicom, which is slow to import

    return index_dicom(path)
