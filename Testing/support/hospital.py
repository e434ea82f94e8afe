"""A scanner, a planning system and a node, all on the loopback address. Each examination is a bright block in noise."""

import json
import socket
import time
from contextlib import contextmanager

import numpy as np
from pydicom import uid
from pynetdicom import AE, StoragePresentationContexts, evt

from support.scans import dicom_image
from support.stand_ins import standing_in
from support.waiting import until
from tumsam.engine import Engine
from tumsam.node.sending import tune
from tumsam.node.service import Node
from tumsam.node.settings import read_settings
from tumsam.node.status import jobs_of

HERE, NAME, SLICES, GAP_MM = "127.0.0.1", "Zebedee^Quentin", 12, 2


def free_port():
    with socket.socket() as probe:
        probe.bind((HERE, 0))
        return probe.getsockname()[1]


def series(number=0, **attributes):
    """An MR of its own patient and study, whose one lesion lies at `place_mm(number)`."""
    voxels = np.random.default_rng(number).integers(1, 100, (SLICES, 48, 48)).astype(np.int16)
    voxels[4:8, 4 + number // 30 % 30 :, 4 + number % 30 :][:, :8, :8] = 900
    shared = {f"{level}UID": uid.generate_uid() for level in ("StudyInstance", "SeriesInstance", "FrameOfReference")}
    shared |= {"PatientName": NAME, "PatientID": f"P{number}", "PatientBirthDate": "19500304", "StudyDate": "20240105"}
    shared |= {"SeriesDescription": "T1 post", "ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    return [
        dicom_image(pixels, ImagePositionPatient=[0, 0, GAP_MM * k], InstanceNumber=k + 1, **shared | attributes)
        for k, pixels in enumerate(voxels)
    ]


def place_mm(number):
    return [7.5 + number % 30, 7.5 + number // 30 % 30, 5.5 * GAP_MM]


def centre_mm(rtstruct):
    (roi,) = rtstruct.ROIContourSequence
    points = np.concatenate([np.reshape(each.ContourData, (-1, 3)) for each in roi.ContourSequence]).astype(float)
    return ((points.min(axis=0) + points.max(axis=0)) / 2).tolist()


def drawn_on(rtstruct):
    """The UIDs of the images that a structure set names."""
    study = rtstruct.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    return {each.ReferencedSOPInstanceUID for each in study.RTReferencedSeriesSequence[0].ContourImageSequence}


def is_right(rtstruct, images, number):
    on_all = drawn_on(rtstruct) == {each.SOPInstanceUID for each in images}
    is_there = np.allclose(centre_mm(rtstruct), place_mm(number), atol=0.1)
    return on_all and is_there and rtstruct.PatientID == images[0].PatientID and rtstruct.ApprovalStatus == "UNAPPROVED"


def associate(port, datasets=(), title="SCANNER", called="TUMSAM", **options):
    scanner = AE(title)
    scanner.dimse_timeout = 20
    kinds = {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets}
    for kind, syntax in kinds or [(uid.MRImageStorage, uid.ExplicitVRLittleEndian)]:
        scanner.add_requested_context(kind, syntax)
    return scanner.associate(HERE, port, ae_title=called, evt_handlers=[(evt.EVT_CONN_OPEN, tune)], **options)


def store(port, datasets, release=True, **options):
    """Send in one association, and give each status, or None where there was no answer."""
    link, statuses = associate(port, datasets, **options), []
    for each in datasets:
        try:
            statuses.append(link.send_c_store(each).get("Status"))
        except RuntimeError:  # the association has ended
            statuses.append(None)
    link.release() if release else link.abort()
    return statuses


class Planning:
    """A destination that keeps all it is sent, with the time. `status` gives its answer to an object."""

    def __init__(self):
        self.port, self.objects, self.times, self.status = free_port(), [], [], lambda dataset: 0
        self._entity = AE("PLANNING")
        for context in StoragePresentationContexts:
            if context.abstract_syntax.name.startswith(("RT Structure", "Segmentation", "Spatial Reg", "Secondary")):
                self._entity.add_supported_context(context.abstract_syntax)

    def start(self, **options):
        handlers = [(evt.EVT_C_STORE, self._store)]
        self._entity.start_server((HERE, self.port), block=False, evt_handlers=handlers, **options)

    def stop(self):
        self._entity.shutdown()

    def of(self, modality):
        return [each for each in self.objects if each.Modality == modality]

    def _store(self, event):
        (dataset := event.dataset).file_meta = event.file_meta
        if not (status := self.status(dataset)):
            self.times.append(time.monotonic())
            self.objects.append(dataset)
        return status


def write_settings(folder, /, planning_port, tables="", to="", **settings):
    """`tables` is more TOML, and `to` more keys of the destination."""
    settings = {"port": free_port(), "folder": "work", "quiet_seconds": 0.3, "min_free_gb": 0} | settings
    settings.setdefault("resend_seconds", 10 * settings["quiet_seconds"])
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    lines += [tables, "[[senders]]", 'title = "SCANNER"', f'address = "{HERE}"']
    lines += ["[[destinations]]", 'title = "PLANNING"', f'address = "{HERE}"', f"port = {planning_port}", to]
    (path := folder / "NODE.toml").write_text("\n".join(lines), encoding="utf-8")
    return path


class Ward:
    """A node in this process. It works only within `settle`, so a test decides what has arrived by then."""

    def __init__(self, path):
        self.path, self.settings = path, read_settings(path)
        self.node = Node(self.settings, Engine())
        self.folder, self.port = self.node.folder, self.settings.port

    def send(self, datasets, **options):
        assert store(self.port, datasets, **options) == [0] * len(datasets)

    def work_until(self, condition):
        def tick():
            self.node.step()
            time.sleep(0.03)

        until(condition, tick, patience_s=120)

    def settle(self):
        self.work_until(lambda: not self.codes("waiting") and not any(self.folder.outbox.glob("*/*.dcm")))

    def codes(self, state):
        return sorted(job.code or job.kind for job in jobs_of(self.settings) if job.state == state)


@contextmanager
def ward_of(path):
    with (ward := Ward(path)).node.running():
        yield ward


def write_node(folder):
    """A busy node's folder: P0's draft has come back approved, P1's waits to be sent, and P2 is arriving."""
    folder.mkdir()
    (planning := Planning()).start()
    with standing_in(), ward_of(write_settings(folder, planning.port)) as ward:
        ward.send(series(0))
        ward.settle()
        planning.stop()
        planning.objects[0].ApprovalStatus = "APPROVED"
        ward.send([*planning.objects, *series(1)])
        ward.work_until(lambda: ward.codes("waiting") == ["destination_down"])
        ward.send(series(2))
