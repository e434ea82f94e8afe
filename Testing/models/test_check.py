import shutil

import pytest
import SimpleITK as sitk

from support.small_brain import small_brain, write_small_brains
from support.tiny_models import edit_json
from tumsam.models import catalogue, checks, sample
from tumsam.models.entry import sha256
from tumsam.progress import silent
from tumsam.segmentation.choice import SegmentOptions
from tumsam.training.comparison import score_detector
from tumsam.training.data.labelled import LesionChoice, find_labelled_scans


@pytest.fixture
def mine():
    folder = shutil.copytree(catalogue.find("detector", "starter").folder, catalogue.user_folder("detector") / "mine")
    edit_json(folder / "model.json", lambda entry: entry.update(preference=50))
    return folder


@pytest.fixture
def stripped(monkeypatch):
    monkeypatch.setattr("tumsam.scan.Scan.skull", "absent")


@pytest.fixture
def served_sample(publisher, monkeypatch, stripped):
    sitk.WriteImage(small_brain()[0], path := publisher.folder / "sample.nii.gz")
    url = f"http://127.0.0.1:{publisher.server.server_port}/{path.name}"
    for name, value in {"SAMPLE_URL": url, "SAMPLE_SHA256": sha256(path), "CYST_VOXEL": (38, 24, 16)}.items():
        monkeypatch.setattr(sample, name, value)
    monkeypatch.setattr(sample, "CYST_ML", (2, 4))


@pytest.mark.usefixtures("served_sample")
def test_a_detector_is_preferred_only_while_it_is_the_one_that_passed(command, mine, publisher, monkeypatch):
    assert catalogue.default_name("detector") == "starter"
    assert "mine (not checked)" in command("models", "list").out
    assert "mine passed its check" in command("models", "check", "mine").out
    assert catalogue.default_name("detector") == "mine"
    edit_json(mine / "model.json", lambda entry: entry.update(least_peak=0.9))
    assert catalogue.default_name("detector") == "starter"
    monkeypatch.setattr(sample, "CYST_ML", (20, 40))  # which its contour is far from
    done = command("models", "check", "mine")
    assert (done.status, "mine failed its check" in done.err) == (1, True)
    assert "mine (failed its check)" in command("models", "list").out
    assert publisher.requests == ["/sample.nii.gz"]


@pytest.mark.usefixtures("served_sample", "mine")
def test_failing_on_the_users_cases_outweighs_passing_on_the_sample(command, tmp_path):
    (case := tmp_path / "cases" / "p1").mkdir(parents=True)
    scan, truth = small_brain()
    sitk.WriteImage(scan, case / "t1c.nii.gz")
    sitk.WriteImage(truth > 0, case / "seg.nii.gz")
    assert "it found 2 of 2 lesions" in command("models", "check", "mine", case.parent).out
    elsewhere = sitk.CyclicShift(truth > 0, (25, 0, 0))
    sitk.WriteImage(elsewhere, case / "seg.nii.gz")
    assert "it found 0 of 3 lesions" in command("models", "check", "mine", case.parent).err
    assert command("models", "check", "mine").status == 0
    assert catalogue.default_name("detector") == "starter"


@pytest.mark.usefixtures("stripped")
def test_a_detector_that_floods_the_users_cases_stops_being_the_default(command, mine, tmp_path, monkeypatch):
    checks.save_outcome(catalogue.find("detector", mine), "sample", True, catalogue.checks_file())
    monkeypatch.setattr("tumsam.segmentation.candidates.MAX_CANDIDATES", 1)
    assert "mine failed its check" in command("models", "check", "mine", write_small_brains(tmp_path, ["p1"])).err
    assert catalogue.default_name("detector") == "starter"


def test_the_starters_own_patients_prove_nothing_however_they_are_spelt(command, tmp_path):
    cases = write_small_brains(tmp_path, ["brats-ssa-00012-000"])
    assert "has learnt from all these patients" in command("models", "check", "starter", cases).err


@pytest.mark.usefixtures("stripped")
def test_a_lesion_that_is_drawn_a_little_too_small_to_be_listed_counts_as_found(tmp_path):
    scan, truth = small_brain()
    sitk.WriteImage(scan, tmp_path / "t1c.nii.gz")
    sitk.WriteImage(sitk.BinaryDilate(truth == 2, (2, 2, 1)), tmp_path / "seg.nii.gz")  # 14 mm, and it is drawn as 10
    options = SegmentOptions(detector="starter", refiner="none", min_diameter_mm=12.5)
    score = score_detector(options, find_labelled_scans(tmp_path), LesionChoice(), silent)
    assert (score.found, score.lesions, score.false_positives) == (1, 1, 1)


def test_the_starter_passes_on_the_real_sample(command, real_data):
    catalogue.checks_file().parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(
        real_data / "metastasis" / sample.SAMPLE_FILE, catalogue.checks_file().with_name(sample.SAMPLE_FILE)
    )
    assert "starter passed" in command("models", "check", "starter").out
