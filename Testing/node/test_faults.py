"""Kills, full disks, destinations that are down, and senders that are not welcome."""

import errno
import os
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from support import stand_ins
from support.dicom_tools import run
from support.faults import lay_out, state_of, states_at_each_step
from support.hospital import HERE, NAME, Ward, associate, is_right, series, store, write_settings
from support.scans import save
from support.waiting import until
from tumsam.errors import TumSamError
from tumsam.files.database import transaction
from tumsam.node.ahead import work_ahead
from tumsam.node.sending import send_files
from tumsam.node.settings import read_settings
from tumsam.node.state import MOST_DEATHS


def test_an_image_is_acknowledged_only_once_it_and_its_name_are_on_the_disk(start, monkeypatch):
    ward, flushed, fsync = start(), [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: (fsync(descriptor), flushed.append(os.fstat(descriptor).st_ino))
    )
    link = associate(ward.port)
    assert link.send_c_store(series()[0]).Status == 0
    (image,) = ward.folder.arriving.rglob("*.dcm")
    assert {path.stat().st_ino for path in (image, *image.parents[: 3 * (os.name == "posix")])} <= set(flushed)
    link.release()


def test_a_kill_at_any_step_ends_in_the_one_right_draft(start, planning, tmp_path, monkeypatch):
    planning.stop()
    ward, images = start(quiet_seconds=0.05), series()
    ward.send(images)
    with states_at_each_step(ward.folder.path) as states, monkeypatch.context() as patch:
        # The working thread alone, and also before each of its transactions.
        ward.node.stopping.set()
        patch.setattr(
            "tumsam.node.state.transaction",
            lambda *a, **k: states.append(state_of(ward.folder.path)) or transaction(*a, **k),
        )
        ward.work_until(lambda: any(ward.folder.outbox.iterdir()))
    start.stop()
    planning.start()

    def stage(state):  # the steps within hidden work are tested with that work
        shown = {path for path in state if not any(part.startswith(".partial") for part in path.parts)}
        return frozenset(shown), state[Path("node.sqlite")]

    stages = {stage(state): state for state in states}
    assert len(stages) > 12
    for number, state in enumerate(stages.values()):
        planning.objects.clear()
        ward = start(quiet_seconds=0.05, resend_seconds=0, folder=lay_out(state, tmp_path / str(number)).name)
        ward.settle()
        assert [is_right(each, images, 0) for each in planning.objects] == [True], number
        assert ward.codes("failed") == []
        written = [content for path, content in state.items() if path.match("drafts/[!.]*/lesions.rtstruct.dcm")]
        assert all(planning.objects[0].SOPInstanceUID.encode() in content for content in written)


def test_the_real_process_outlives_a_kill_while_it_sends_and_logs_no_name(planning, tmp_path):
    path, images = write_settings(tmp_path, planning.port), series(SeriesDescription=f"T1 post {NAME}\n")
    port, command = read_settings(path).port, [sys.executable, stand_ins.__file__, "node", path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TUMSAM_LOG": str(tmp_path / "log")}
    odd = series(1, StudyInstanceUID=NAME, SeriesInstanceUID=f"../../{NAME}", SpecificCharacterSet=NAME)
    odd[3].PixelData = b"\0\0"

    def started():
        with (tmp_path / "printed").open("a") as printed:
            node = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=printed, env=environment, text=True)
        assert node.stdout.readline() == f"TUMSAM listens on 127.0.0.1, port {port}.\n"
        return node

    planning.status = lambda dataset: node.kill()  # it is stored, but the node never learns so
    with (node := started()):
        try:
            assert store(port, images) == [0] * 12
            node.wait(100)
        finally:
            node.kill()
    planning.status = lambda dataset: 0
    with (node := started()):
        try:
            assert store(port, odd) == [0] * 12
            until(
                lambda: len(planning.objects) == 2 and "state=failed" in (tmp_path / "log").read_text(), patience_s=100
            )
        finally:
            node.terminate()
            node.communicate()
    assert node.returncode == 0 or os.name == "nt"
    assert planning.objects[0] == planning.objects[1]
    assert is_right(planning.objects[0], images, 0)
    told = [(tmp_path / name).read_text(errors="replace") for name in ("log", "printed")] + list(
        map(str, tmp_path.rglob("*"))
    )
    assert not [text for text in told if "Zebedee" in text]


def test_work_that_kills_the_node_again_and_again_is_given_up(start, planning, command):
    ward = start()
    ward.send(series())
    (study,) = ward.folder.arriving.iterdir()
    ward.folder.state.write("INSERT INTO begun VALUES (?, ?)", next(study.iterdir()).name, MOST_DEATHS)
    work_ahead(study, ward.folder, ward.settings, ward.node.engine)  # which must not forget those deaths
    ward.send(series(1))
    ward.settle()
    assert (ward.codes("failed"), [each.PatientID for each in planning.objects]) == (["crashed"], ["P1"])


def test_an_unexpected_error_is_shown_without_its_words_and_can_be_tried_again(start, planning, monkeypatch, command):
    ward = start()
    with monkeypatch.context() as patch:
        patch.setattr("tumsam.contouring.scan.write_results", lambda *_: int(NAME))
        ward.send(series())
        ward.settle()
    shown = command("node", ward.path, "--status").out
    assert "Unexpected ValueError at" in shown
    assert "Zebedee" not in shown
    assert "1 waiting, 0 failed" in command("node", ward.path, "--retry").out
    ward.settle()
    assert len(planning.objects) == 1


def test_a_full_disk_refuses_images_and_delays_work(start, planning, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    images = series()
    assert set(store(start(min_free_gb=1e8).port, images[:2])) == {0xA700}
    ward = start(quiet_seconds=0.15)
    ward.send(images[:6])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_room)
        assert set(store(ward.port, images[6:])) == {0xA700}
    assert (len(list(ward.folder.arriving.rglob("*.*[mt]"))), ward.codes("failed")) == (6, ["disk_full"])
    assert any(ward.folder.arriving.rglob(".unfinished-*"))  # so the first six do not pass for the whole series
    ward.send(images[6:])
    until(lambda: not any(ward.folder.arriving.rglob(".unfinished-*")))
    with monkeypatch.context() as patch:
        patch.setattr("tumsam.contouring.record.write_json", no_room)
        ward.work_until(lambda: "disk_full" in ward.codes("waiting"))
    ward.settle()
    assert [is_right(each, images, 0) for each in planning.objects] == [True]


def test_a_destination_that_is_down_or_full_gets_its_draft_later_and_once(start, planning):
    planning.stop()
    ward = start()
    ward.send(series())
    ward.work_until(lambda: "destination_down" in ward.codes("waiting"))
    answers = [0, 0xA700]
    planning.status = lambda dataset: answers.pop()
    planning.start()
    start().settle()
    assert (len(planning.objects), answers) == (1, [])


def test_a_refused_object_holds_back_no_other(start, planning, command, tmp_path):
    planning.status = lambda dataset: 0xC001 * (dataset.Modality == "SEG")
    ward = start(to='send = ["seg", "rtstruct"]')
    ward.send(series())
    ward.work_until(lambda: ward.codes("failed"))
    assert "PLANNING refused the SEG with the status C001" in command("node", ward.path, "--status").out
    planning.status = lambda dataset: 0
    command("node", ward.path, "--retry")
    ward.settle()
    assert [each.Modality for each in planning.objects] == ["RTSTRUCT", "SEG"]
    start.stop()
    with pytest.raises(TumSamError, match="PLANNING takes no MR Image Storage"):
        list(send_files([save(series()[0], tmp_path / "mr.dcm")], ward.settings.destinations[0], ward.settings))


def test_slicer_sends_through_the_outbox(start, planning):
    ward = start(to="send = []")
    ward.send(series())
    ward.settle()
    files = [ward.folder.drafts()[0].result / "lesions.rtstruct.dcm"]
    assert (planning.objects, ward.folder.offer().destinations) == ([], ("PLANNING",))
    with pytest.raises(TumSamError, match="no destination"):
        ward.folder.send("PACS", files)
    name = ward.folder.send("PLANNING", files)
    until(lambda: ward.folder.sending(name) == ("done", "It is stored at PLANNING."))
    assert len(planning.objects) == 1


def test_two_nodes_share_neither_a_folder_nor_a_port(start, tmp_path, planning):
    ward = start()
    for settings, message in (({}, "Another node is running"), ({"folder": "b", "port": ward.port}, "cannot listen")):
        second = Ward(write_settings(tmp_path, planning.port, **settings))
        with pytest.raises(TumSamError, match=message), second.node.running():
            pass
    ward.send(series()[:1])


def test_only_listed_senders_within_the_limits_are_served(start):
    ward = start(max_associations=2, max_image_mb=0.1)
    assert associate(ward.port, title="STRANGER").is_rejected
    assert associate(ward.port, called="OTHER").is_rejected
    large, nameless = series()[:2]
    large.PixelData, nameless.SeriesInstanceUID = bytes(400_000), ""
    assert store(ward.port, [nameless, large]) == [0xC000, None]
    with socket.create_connection((HERE, ward.port), 20) as connection:
        connection.sendall(b"\x01\x00\xff\xff\xff\xff")  # announces 4 GB
        assert connection.recv(1) == b""
    assert ward.codes("failed") == ["rejected", "too_large", "unlisted_title", "unreadable"]
    assert not any(ward.folder.arriving.iterdir())
    ward = start(max_associations=2)
    links = [associate(ward.port) for _ in range(3)]
    assert [(each.is_established, each.is_rejected) for each in links] == [(True, False)] * 2 + [(False, True)]
    for link in links:
        link.release()


def test_an_unlisted_address_is_closed_at_once(start, tmp_path, planning):
    path = write_settings(tmp_path, planning.port)
    path.write_text(path.read_text().replace(HERE, "127.0.0.2", 1))
    with (ward := Ward(path)).node.running():
        assert not associate(ward.port).is_established
        until(lambda: ward.codes("failed") == ["unlisted_address"])


def test_a_sender_that_could_never_reach_the_loopback_address_is_shown(start):
    ward = start(tables='[[senders]]\ntitle = "PACS"\naddress = "192.0.2.1"')  # only compared, and never called
    assert ward.codes("failed") == ["out_of_reach"]


def test_with_tls_both_sides_prove_who_they_are(start, planning, tmp_path):
    for name in ("ours", "other"):
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", tmp_path / f"{name}.key")
        subject = ("-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HERE}")
        assert run("openssl", "req", "-x509", *key, *subject, "-out", tmp_path / f"{name}.pem").returncode == 0

    def context(name, purpose=ssl.Purpose.SERVER_AUTH):
        made = ssl.create_default_context(purpose, cafile=tmp_path / "ours.pem")
        made.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
        made.verify_mode = ssl.CERT_REQUIRED
        return made

    planning.stop()
    planning.start(ssl_context=context("other", ssl.Purpose.CLIENT_AUTH))
    ward = start(tables='[tls]\ncertificate = "ours.pem"\nkey = "ours.key"\nauthority = "ours.pem"')
    with socket.create_connection((HERE, ward.port)):  # one that says nothing holds up nobody
        assert not associate(ward.port).is_established
        assert not associate(ward.port, tls_args=(context("other"), HERE)).is_established
        ward.send(series(), tls_args=(context("ours"), HERE))
    ward.work_until(lambda: "destination_down" in ward.codes("waiting"))
    assert not planning.objects
    planning.stop()
    planning.start(ssl_context=context("ours", ssl.Purpose.CLIENT_AUTH))
    ward.settle()
    assert len(planning.objects) == 1


def test_a_senders_look_for_requests_cannot_take_the_answer_that_it_waits_for(start):
    link = associate(start().port)
    link.dimse.msg_queue.put((1, "answer"))
    assert [link.dimse.get_msg(block) for block in (False, True)] == [(None, None), (1, "answer")]
    link.release()
