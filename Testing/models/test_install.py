import errno
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest
import SimpleITK as sitk
import torch
from safetensors.torch import save_file

from support.published_files import SMALL_FRAME, save_aurora, save_hd_bet, v1_plans
from support.small_brain import STRIPPED, small_brain
from support.tiny_models import edit_json, save_sam
from tumsam.models import archives, catalogue, checks
from tumsam.models.entry import sha256
from tumsam.networks import install

pytestmark = pytest.mark.usefixtures("publisher")
YES = "--accept-terms"
V1_MEMBER = "3d_fullres/Task1/nnUNetTrainerV2__nnUNetPlansv2.1/all/model_final_checkpoint.model"


def installed_files():
    return {path: path.read_bytes() for path in catalogue.user_folder("detector").parent.rglob("*") if path.is_file()}


def refused(done, words):
    return done.status == 1 and len(done.err.splitlines()) == 1 and words in done.err and not installed_files()


def passes(name):
    checks.save_outcome(catalogue.find("detector", name), "sample", True, catalogue.checks_file())


@pytest.fixture
def aurora(publisher):
    return publisher.publish("aurora", save_aurora, **SMALL_FRAME)


def test_a_download_shows_terms_and_progress_and_becomes_the_default_once_checked_until_removed(command, aurora):
    assert "aurora (not installed)" in command("models", "list").out
    done = command("models", "install", "AURORA", YES, "--progress=json")
    events = [json.loads(line) for line in done.out.splitlines()]
    assert "Terms: CC BY 4.0" in events[0]["message"]
    assert "will become the default detector" in events[0]["message"]
    assert {"event": "progress", "stage": "Downloading AURORA t1c-o (MB)", "done": 1, "total": 1} in events
    assert "tumsam models check aurora" in events[-1]["message"]
    assert catalogue.default_name("detector") == "starter"
    passes("aurora")
    assert catalogue.default("detector").files == {"t1c-o_best.tar": sha256(aurora)}
    assert "aurora (default)" in command("models", "list").out
    assert "--overwrite" in command("models", "install", "aurora", YES).err
    assert "default detector is starter" in command("models", "remove", "aurora").out
    assert list(catalogue.user_folder("detector").iterdir()) == []


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 1), ("\n", 1), ("", 1), (None, 1)])
def test_nothing_is_fetched_until_the_terms_are_accepted(command, publisher, aurora, monkeypatch, answer, status):
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n" if answer is None else answer))
    sys.stdin.isatty = lambda: answer is not None
    done = command("models", "install", "aurora")
    assert "Terms:" in done.out
    assert (done.status, bool(publisher.requests), bool(installed_files())) == (status, not status, not status)


def test_an_aurora_that_an_earlier_release_installed_is_no_longer_turned_to_ras(command, aurora):
    command("models", "install", "aurora", YES)
    edit_json(catalogue.user_folder("detector") / "aurora/model.json", lambda entry: entry.update(orientation="RAS"))
    copy = shutil.copytree(catalogue.user_folder("detector") / "aurora", catalogue.user_folder("detector") / "kept")
    assert [catalogue.find("detector", given).orientation for given in ("aurora", "kept", copy)] == ["LPS"] * 3


def test_two_files_of_the_published_name_are_not_chosen_between(command, tmp_path):
    for name in ("Metastases_T1post.zip", "Metastases_T1post (1).zip"):
        (tmp_path / name).touch()
    assert refused(command("models", "install", "ucsf-bmsr", YES, "--from", tmp_path), "several times")


def test_a_failed_install_leaves_nothing_and_spares_an_earlier_one(command, publisher, aurora, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    install = ("models", "install", "aurora", YES, "--overwrite")
    assert refused(command("models", "install", "medsam", YES), "HTTP 404")
    publisher.cut_short = True
    assert refused(command(*install), "--from FILE")
    publisher.cut_short = False
    assert command(*install).status == 0
    before = installed_files()
    with monkeypatch.context() as patch:
        patch.setattr("tumsam.networks.install.write_entry", full)
        assert "disk is full" in command(*install).err
    save_aurora(aurora, seed=1)
    assert "is not the published t1c-o_best.tar" in command(*install).err
    publisher.publish("aurora", partial(save_aurora, inputs=2))
    assert "not a BasicUNet for one image" in command(*install).err
    assert installed_files() == before


@pytest.mark.parametrize("how", ["renamed", "in a folder", "in a zip", "in its place"])
def test_a_hand_copied_file_needs_no_network(command, publisher, aurora, tmp_path, how):
    source = {
        "renamed": lambda: shutil.copy(aurora, tmp_path / "weights"),
        "in a folder": lambda: shutil.copytree(aurora.parent, tmp_path / "stick" / "models").parent,
        "in a zip": lambda: shutil.make_archive(tmp_path / "record", "zip", aurora.parent),
        "in its place": lambda: shutil.copytree(aurora.parent, catalogue.user_folder("detector") / "aurora") and None,
    }[how]()
    assert command("models", "install", "aurora", YES, *(("--from", source) if source else ())).status == 0
    assert (catalogue.find("detector", "aurora").published_sha256, publisher.requests) == (sha256(aurora), [])


@pytest.mark.parametrize("name", ["medsam", "sam"])
def test_a_refiner_is_installed_but_does_not_become_the_default(command, publisher, name):
    path = publisher.publish(name, save_sam)
    if name == "sam":
        publisher.publish(name, partial(save_file, torch.load(io.BytesIO(path.read_bytes()))))
    assert f"Use it with --refiner {name}" in command("models", "install", name, YES, "--from", path).out
    assert catalogue.find("refiner", name).files == {path.name: sha256(path)}


def test_an_archive_cannot_choose_where_files_go(command, publisher, tmp_path, monkeypatch):
    def with_strays(path):
        save_hd_bet(plain := tmp_path / "plain.zip")
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as archive:
            for name in source.namelist():
                archive.writestr(f"../../{name}", source.read(name))
            archive.writestr("../../../stray", "x")
            archive.writestr(str(tmp_path / "stray"), "x")
        plain.unlink()

    monkeypatch.setenv("TUMSAM_MODELS", str(tmp_path / "a" / "b" / "models"))
    publisher.publish("hd-bet", with_strays)
    with monkeypatch.context() as patch:
        patch.setattr(archives, "LARGEST_MEMBER_BYTES", 100)
        assert refused(command("models", "install", "hd-bet", YES), "would unpack to over")
    assert "now the default stripper" in command("models", "install", "hd-bet", YES).out
    folder = catalogue.default("stripper").folder
    names = ("model.json", "plans.json", "dataset.json", "fold_all/checkpoint_final.pth")
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {folder / name for name in names}


def test_a_zip_that_was_copied_into_the_models_folder_is_kept(command, publisher):
    path = publisher.publish("hd-bet", save_hd_bet)
    folder = shutil.copytree(path.parent, catalogue.user_folder("stripper") / "hd-bet")
    assert command("models", "install", "hd-bet", YES).status == 0
    assert ((folder / path.name).read_bytes(), publisher.requests) == (path.read_bytes(), [])


def v1_export(path, **record):
    torch.save({"state_dict": {}}, weights := io.BytesIO())
    record = {"name": "nnUNetTrainerV2", "init": [None] * 5 + [1], "plans": v1_plans()} | record
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(V1_MEMBER, weights.getvalue())
        archive.writestr(f"{V1_MEMBER}.pkl", pickle.dumps(record, 3).replace(b"numpy._core", b"numpy.core"))  # numpy 1
    return path


def test_only_the_t1post_model_is_taken_for_ucsf_bmsr(command, tmp_path):
    def install(source):
        return command("models", "install", "ucsf-bmsr", YES, "--from", source)

    class Action:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "Metastases_T1post.zip"
    assert refused(command("models", "install", "ucsf-bmsr", YES), "UCSF-BMSR-benchmarks")
    assert refused(command("models", "install", "starter", YES), "Give one of: ucsf-bmsr, aurora")
    assert refused(install(path), "does not exist")
    assert refused(install(v1_export(tmp_path / "Metastases_Subtraction.zip")), "is not Metastases_T1post.zip")
    assert refused(install(v1_export(path, plans=v1_plans(sequences=("T1post", "T1pre")))), "needs 2 images")
    assert refused(install(v1_export(path, name="nnUNetTrainerV2_BN")), "is nnUNetTrainerV2_BN")
    assert refused(install(v1_export(path, plans=Action())), "only by running code")
    assert not (tmp_path / "ran").exists()
    assert refused(install(v1_export(path)), "not a usable nnU-Net v1 model")  # it has no weights
    path.write_bytes(path.read_bytes()[:-100])
    assert refused(install(path), "not a whole zip")


def test_runs_name_what_they_used_and_follow_an_install_in_the_same_process(command, aurora, tmp_path):
    def faint(path):  # seeded weights would find hundreds of lesions
        checkpoint = torch.load(aurora)
        checkpoint["model_state"]["module.final_conv.bias"] -= 50
        torch.save(checkpoint, path)

    (scans := tmp_path / "scans").mkdir()
    sitk.WriteImage(small_brain(lesions=(), spacing=(3.0, 3.0, 3.0))[0], scan := scans / "a.nii.gz")
    quick = ("--refiner", "none", *STRIPPED)
    assert "models install aurora" in command("segment", scan, "-o", tmp_path / "0", *quick, "--detector=aurora").err
    assert "Detector: starter" in command("segment", scan, "-o", tmp_path / "1", *quick).out
    assert "Detector: starter" in command("segment", scans, "-o", tmp_path / "cohort", *quick).out
    faint(aurora)
    edit_json(catalogue.find_published("aurora").folder / "model.json", lambda entry: entry.update(checksum=""))
    assert f"SHA-256 was recorded: {sha256(aurora)}" in command("models", "install", "aurora", YES).out
    passes("aurora")
    assert "Detector: AURORA t1c-o." in command("segment", scan, "-o", tmp_path / "2", *quick).out
    used = json.loads((tmp_path / "2" / "run.json").read_text())["detector"]
    assert (used["name"], used["files"]) == ("aurora", {"t1c-o_best.tar": sha256(aurora)})
    assert "--overwrite" in command("segment", scans, "-o", tmp_path / "cohort", *quick).err


def test_the_catalogue_needs_only_the_standard_library():
    code = (
        "import sys; sys.path[:0] = sys.argv[1:]; from tumsam.models import catalogue as c; print(len(c.published()))"
    )
    library = Path(catalogue.__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-S", "-c", code, library], text=True).strip() == "8"


@pytest.mark.skipif(sys.platform != "linux", reason="reads which files the process has mapped from /proc")
def test_no_weights_are_still_mapped_when_their_folder_is_moved_which_windows_refuses(command, publisher, monkeypatch):
    def write_entry(entry):
        mapped.append(str(entry.folder) in Path("/proc/self/maps").read_text())
        write(entry)

    file = publisher.publish("sam", lambda path: save_file(save_sam(path.with_suffix(".pth")).state_dict(), path))
    mapped, write = [], install.write_entry
    monkeypatch.setattr(install, "write_entry", write_entry)
    assert command("models", "install", "sam", "--from", file, YES).status == 0
    assert mapped == [False]
