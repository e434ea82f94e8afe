"""Examine each series that has arrived, and give it its place. Stopped at any step, this can be done again."""

import hashlib
import json
import logging
import re
import shutil
import time
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

from pydicom import Dataset

from tumsam.errors import TumSamError
from tumsam.files.folders import files_meant_by
from tumsam.files.names import is_dicom_file
from tumsam.files.output import flush, fresh_file, link_or_copy
from tumsam.files.spelling import folded
from tumsam.files.staging import move
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import day_in, identity_in, number_in, text_in
from tumsam.imaging.dicom.images import read_series
from tumsam.imaging.dicom.index import CONTOUR_MODALITIES, is_slice
from tumsam.imaging.dicom.series import Series, find_series
from tumsam.imaging.dicom.source_series import referable
from tumsam.imaging.identity import Identity
from tumsam.imaging.suitability import header_faults, other_sequence, shows_contrast
from tumsam.node.folder import NodeFolder
from tumsam.node.inbox import UNFINISHED, image_of
from tumsam.node.planning import replan
from tumsam.node.sending import was_sent
from tumsam.node.settings import Rules
from tumsam.node.state import Job, Received, key_of, reason_of
from tumsam.scan import Scan

_SKIPS = ("other_modality", "no_volume", "other_sequence", "rule", "other_ct")
_OTHER_CT = re.compile(r"cbct|cone.?beam|attenuation|angio|perfusion|(?<![a-z])ctac?(?![a-z])")
_FOR_PLANNING = re.compile(
    r"radio.?(th|ter|surg|c?h?irur)|rad(iation|io)?.?onc|strahlen|bestrahl|stereota|gamma.?knife|cyber.?knife|leksell|"
    r"brainlab|simul|dosim|plann|planif|planung|(?<![a-z])(rtp?|srs|f?srt|(ct)?sim|gk|tps|pct|plan)(?![a-z])"
)
_DESCRIPTIONS = ("SeriesDescription", "StudyDescription", "ProtocolName")
_log = logging.getLogger(__name__)
_MIXED = "Its images name different patients."


def file_study(study: Path, folder: NodeFolder, rules: Rules) -> None:
    """File each series in a folder of `arrived`, together with its images that came earlier."""
    for source in {path.parent for path in study.glob("*/*.dcm")}:
        files = sorted(source.glob("*.dcm"))
        header = read_dataset(files[0], pixels=False)
        if text_in(header, "Modality") in (*CONTOUR_MODALITIES, "REG"):
            for path in files:
                _keep_contours(path, folder)
        else:
            _file_images(source, folder, rules)
    shutil.rmtree(study)


def _file_images(source: Path, folder: NodeFolder, rules: Rules) -> None:
    earlier = folder.state.received("series = ?", source.name)
    for each in reversed(earlier):
        present = set(map(image_of, source.glob("*.dcm")))  # by UID alone, since a planning system may renumber them
        for path in (path for path in (folder.scans / each.name).glob("*.dcm") if image_of(path) not in present):
            link_or_copy(path, source / path.name)
    row = examined(source, folder, rules)
    folder.state.put(row)
    _log.info("series=%s images=%d state=%s code=%s", row.name, row.images, row.state, row.code)
    folder.state.write("DELETE FROM jobs WHERE state = 'failed' AND kind != 'send' AND ? IN (scan, ct)", row.name)
    twin_of = "series != ? AND json_extract(header, '$.series') = ? AND state = 'waiting'"
    for twin in folder.state.received(twin_of, row.series, row.identity.series):
        text = f"It has also come in another study, of patient {twin.identity.patient}. Delete the wrong one's drafts."
        folder.state.put(Job("refusal", row.name, scan=row.name).ended("failed", "two_studies", text))
    for patient in {row.patient, *(each.patient for each in earlier)}:
        replan(patient, folder)
    if (target := folder.scans / row.name).exists():  # a fit series has the same voxels, and another may be corrected
        move(source if row.state == "waiting" else target, waste := folder.scans / f".waste-{key_of(time.time())}")
        shutil.rmtree(waste, ignore_errors=True)
    if source.exists():
        flush([source])
        move(source, target)
        flush([folder.scans])


def examined(source: Path, folder: NodeFolder, rules: Rules) -> Received:
    """Describe the series in a folder, and name it after all that its draft depends on."""
    header = read_dataset(min(source.glob("*.dcm")), pixels=False)
    images = sorted(map(image_of, source.glob("*.dcm")))
    row = _row(source.name, header)._replace(images=len(images), interrupted=any(source.glob(f"{UNFINISHED}*")))
    try:
        with folder.state.trying(source.name):
            series = _fit_series(source, header, rules)
            voxels = Scan(read_series(referable(series, source, "rtstruct"))).digest
        row = row._replace(header=json.dumps(asdict(series.identity) | {"slices": len(series.frames)}))
    except Exception as error:
        why, voxels = reason_of(error), ""
        if why.code in ("disk_full", "bad_path"):
            raise
        message = why.cause.replace(str(source), "The series")  # the remedies are those of `tumsam segment`
        message += "" if why.code in _SKIPS else " Put that right, and send the series again."
        row = row._replace(state="skipped" if why.code in _SKIPS else "failed", code=why.code, message=message)
    # A series that is sent again is the same case, even in another compression or with more facts of its patient.
    facts = row.series, row.patient, row.identity.frame, images, voxels
    for each in folder.state.received("series = ?", row.series):
        if each.is_same_person(row) and each.name == key_of(each.person, facts):
            return row._replace(name=each.name, person=each.person)
    return row._replace(name=key_of(row.person, facts))


def _fit_series(source: Path, header: Dataset, rules: Rules) -> Series:
    """Give the series in a folder if it is fit for use, or raise what speaks against it."""
    with parsing(source):
        identity = identity_in(header)
    if identity.modality not in ("MR", "CT"):
        raise TumSamError("It is neither an MR nor a CT.", code="other_modality")
    taken = rules.mr if identity.modality == "MR" else rules.ct or ("*",)
    if not _fits(identity, taken) or _fits(identity, rules.exclude):
        raise TumSamError("The rules leave out its description.", code="rule")
    try:
        series = find_series(source)
        header, identity = series.header, series.identity
        if len(series.frames) == 1 or not is_slice(header):
            raise TumSamError("It is a localiser or a single image.", code="no_volume")
    except TumSamError as error:
        if error.code == "several_series":  # they share one UID, so their patients' IDs differ
            raise TumSamError(_MIXED, code="patient_conflict") from None
        if not (kind := other_sequence(identity)) and is_slice(header):
            raise
        raise TumSamError(f"It is {kind or 'a localiser or a picture'}.", code="no_volume") from None
    people = {tuple(_person(frame.header).split()) for frame in series.frames}
    if any(len(set(fact) - {"-"}) > 1 for fact in zip(*people, strict=True)):
        raise TumSamError(_MIXED, code="patient_conflict")
    if identity.modality == "CT" and not _may_be_for_planning(series):
        raise TumSamError("By its gantry tilt, its plane or its description, it is no planning CT.", code="other_ct")
    if identity.modality == "CT" and not rules.ct and not _is_named_for_planning(header):
        cause = "Its header does not speak of radiotherapy. If it is a planning CT, name it under 'ct' in [rules]."
        raise TumSamError(cause, code="other_ct")
    for fault in reversed(list(header_faults(identity))):  # slices that another sequence lacks are no failure
        raise fault
    if rules.needs_contrast and identity.modality == "MR" and not shows_contrast(identity):
        raise TumSamError("Its header shows no contrast, which the rules ask for.", code="rule")
    return series


def _may_be_for_planning(ct: Series) -> bool:
    """Tell whether nothing in a CT's header shows another purpose. Its body part is too often wrong to count."""
    is_axial = not ct.grid or abs(ct.grid.directions[0, 2]) > 0.7
    is_tilted = abs(number_in(ct.header, "GantryDetectorTilt")) > 1
    return is_axial and not is_tilted and not _OTHER_CT.search(folded(ct.identity.description))


def _is_named_for_planning(header: Dataset) -> bool:
    """Tell whether a CT is described as one for radiotherapy, or not at all, as after anonymisation."""
    words = text_in(header, *_DESCRIPTIONS, "StationName", "InstitutionalDepartmentName")
    return not text_in(header, *_DESCRIPTIONS) or bool(_FOR_PLANNING.search(folded(words)))


def _keep_contours(path: Path, folder: NodeFolder) -> None:
    content, dataset = path.read_bytes(), read_dataset(path, pixels=False)
    name = hashlib.sha256(content).hexdigest()[:16]
    row = _row(name, dataset)._replace(state="done", code="returned", message="It is kept for the monitor.")
    for earlier in folder.state.received("name = ?", name):  # the monitor goes by the first arrival
        row = row._replace(at=earlier.at)
    try:
        with parsing(path):
            if was_sent(dataset, folder.state):
                row = row._replace(state="skipped", code="own_output", message="The node itself has sent it.")
    except TumSamError:
        row = row._replace(state="failed", code="damaged", message="It is damaged.")
    if row.state == "done":
        with fresh_file(folder.returned / f"{name}.dcm", overwrite=True) as new:
            new.write_bytes(content)
    folder.state.put(row)
    replan(row.patient, folder)


def _row(series: str, header: Dataset) -> Received:
    try:
        with parsing(Path(series)):
            identity = identity_in(header)
    except TumSamError:  # it is filed all the same, or it would hold back the rest of its study
        modality, patient_id, study = (text_in(header, each) for each in ("Modality", "PatientID", "StudyInstanceUID"))
        identity = Identity(modality, patient_id, study, description=text_in(header, "SeriesDescription"))
    patient = key_of(identity.patient.casefold() or ("no ID", identity.study, series))
    return Received(series, series, patient, _person(header), identity.to_json(), 1, time.time())


def _person(header: Dataset) -> str:
    family, given, *_ = (*text_in(header, "PatientName").partition("=")[0].split("^"), "")
    name = "".join(filter(str.isalnum, folded(family + given)))
    facts = name, day_in(header, "PatientBirthDate"), folded(text_in(header, "IssuerOfPatientID"))
    return " ".join(key_of(text_in(header, "PatientID").casefold(), fact) if fact else "-" for fact in facts)


def _fits(identity: Identity, patterns: tuple[str, ...]) -> bool:
    whole = (folded(each if "*" in each else f"*{each}*").replace("[", "[[]") for each in patterns)
    return any(fnmatchcase(folded(identity.description), each) for each in whole)


def may_show(scan: Path, person: Received) -> bool:
    """Tell whether nothing in a scan's header speaks of another name, birth date or issuer than this person's."""
    header = next((read_dataset(each, pixels=False) for each in files_meant_by(scan) if is_dicom_file(each)), Dataset())
    return person.is_same_person(person._replace(person=_person(header)))
