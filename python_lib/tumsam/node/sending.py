"""Send the parcels of the outbox. A file leaves its parcel only once its destination has stored it."""

import shutil
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.status import code_to_category

from tumsam.errors import TumSamError
from tumsam.files.records import read_record
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import text_in
from tumsam.node.folder import ORDER, NodeFolder
from tumsam.node.listening import HANDSHAKE_SECONDS, IDLE_SECONDS, tls_context
from tumsam.node.settings import Destination, NodeSettings
from tumsam.node.state import FORMAT_VERSION, Job, State, key_of

NOT_NOW = "destination_down"
_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)


def send_files(
    files: Sequence[Path], to: Destination, settings: NodeSettings, may_go: Callable[[], bool] = lambda: True
) -> Iterator[Path]:
    """Give each file once it is stored. Refusals are raised last, so that they hold back no other file."""
    entity, refusals = AE(settings.title), []
    entity.connection_timeout = entity.acse_timeout = HANDSHAKE_SECONDS
    entity.dimse_timeout = IDLE_SECONDS
    for kind in dict.fromkeys(_read(path).SOPClassUID for path in files):
        for syntax in _SYNTAXES:
            entity.add_requested_context(kind, syntax)
    tls = (tls_context(settings.tls, server=False), to.address) if settings.tls and to.tls is not False else None
    not_now, where = "The node goes on trying.", f"{to.title} at {to.address}, port {to.port},"
    try:
        link = entity.associate(
            to.address, to.port, ae_title=to.title, tls_args=tls, evt_handlers=[(evt.EVT_CONN_OPEN, tune)]
        )
    except OSError:
        raise TumSamError(f"{where} is not found.", not_now, NOT_NOW) from None
    try:
        if not may_go():  # asked last of all, since connecting takes time
            raise TumSamError("More images of its examination have arrived.", not_now, NOT_NOW)
        for path in files:
            dataset = _read(path)
            if link.rejected_contexts and all(
                each.abstract_syntax != dataset.SOPClassUID for each in link.accepted_contexts
            ):
                refusals.append(f"{to.title} takes no {dataset.SOPClassUID.name}.")
                continue
            status = link.send_c_store(dataset).get("Status") if link.is_established else None
            if status is None or status >> 8 == 0xA7:
                what = "rejects the node" if link.is_rejected else "has no room" if status else "does not answer"
                raise TumSamError(f"{where} {what}{' (with TLS)' * bool(tls)}.", not_now, NOT_NOW)
            if code_to_category(status) in ("Success", "Warning"):
                yield path
            else:
                refusals.append(f"{to.title} refused the {dataset.Modality} with the status {status:04X}.")
    finally:
        link.release()
    if refusals:
        raise TumSamError(" ".join(refusals), "Put that right, and run the node with --retry.", "refused")


def parcels_in(folder: NodeFolder) -> Iterator[tuple[Job, str, Job | None]]:
    """Give each parcel's job, its destination, and the job that made it, the oldest first."""
    found = []
    for order in folder.outbox.glob(f"[!.]*/{ORDER}"):
        try:
            found.append((order.stat().st_mtime, order.parent.name, read_record(order, FORMAT_VERSION)))
        except FileNotFoundError:  # just sent by another destination's thread
            continue
    for at, name, record in sorted(found):
        source = folder.state.job("draft", record["of"]) or folder.state.job("targets", record["of"])
        new = Job("send", name, message=f"To {record['destination']}.", at=at)
        new = new._replace(patient=source.patient, scan=source.scan, ct=source.ct) if source else new
        yield folder.state.job("send", name) or new, record["destination"], source


def deliver(job: Job, to: Destination, folder: NodeFolder, settings: NodeSettings, may_go: Callable[[], bool]) -> None:
    files = sorted((folder.outbox / job.name).glob("*.dcm"))
    for dataset in map(_read, files):  # first, since a destination may pass it straight back
        folder.state.write("REPLACE INTO sent VALUES (?, ?)", key_of(dataset.SOPInstanceUID), _content(dataset))
    for path in send_files(files, to, settings, may_go) if files else ():
        path.unlink()


def drop_parcel(job: Job, folder: NodeFolder) -> None:
    for path in (folder.outbox / job.name).glob("*.dcm"):  # before its order, by which it is found again
        path.unlink()
    shutil.rmtree(folder.outbox / job.name)


def was_sent(dataset: Dataset, state: State) -> bool:
    """Recognise what the node has sent. Some planning systems keep the UID of what they edit or approve."""
    contents = state.read("SELECT content FROM sent WHERE uid = ?", key_of(dataset.SOPInstanceUID))
    return bool(contents) and (_content(dataset),) in contents


def _content(dataset: Dataset) -> str:
    shapes = ("ContourData", "FrameOfReferenceTransformationMatrix")
    numbers = [np.array(each.value, float).tolist() for each in dataset.iterall() if each.keyword in shapes]
    names = [text_in(roi, "ROIName") for roi in dataset.get("StructureSetROISequence", ())]
    return key_of(numbers, names, text_in(dataset, "ApprovalStatus"))


def _read(path: Path) -> Dataset:
    with parsing(path):
        dataset = read_dataset(path, pixels=True)
        dataset["SOPClassUID"], dataset["SOPInstanceUID"]  # without which it is damaged
        return dataset


def tune(event: evt.Event) -> None:
    connection = event.assoc.dul.socket.socket  # type: ignore[union-attr]
    assert connection
    connection.settimeout(IDLE_SECONDS)  # or a destination that stops reading would hold its thread for ever
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # On a busy machine, pynetdicom's look for requests can take the answer that a sender waits for. We serve none.
    messages: Any = event.assoc.dimse
    take = messages.get_msg
    messages.get_msg = lambda block=False: take(block) if block else (None, None)
