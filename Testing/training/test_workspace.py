import os
from dataclasses import replace

import pytest
import SimpleITK as sitk
import torch

from support.chests import generate_chest
from support.small_brain import small_brain
from tumsam import TumSamError
from tumsam.cohorts import Case
from tumsam.imaging import image_like
from tumsam.models.entry import DetectorEntry, RefinerEntry
from tumsam.progress import silent
from tumsam.training.data.cases import prepare_cases
from tumsam.training.data.labelled import find_labelled_scans
from tumsam.training.job import TrainingJob
from tumsam.training.workspace import workspace


@pytest.fixture
def job(tmp_path):
    (file := tmp_path / "scan.nii").write_text("voxels")
    return TrainingJob(
        scans=(Case("a", "a", {"scan": file, "mask": file}),), output=tmp_path / "model", preset="compact"
    )


def interrupt(job, base=None, detector=None):
    with pytest.raises(KeyboardInterrupt), workspace(job, "detector", base, detector):
        raise KeyboardInterrupt


def test_a_training_resumes_on_a_copy_of_its_data_but_not_on_other_data(job):
    interrupt(job)
    os.utime(job.scans[0].scan, (1, 1))
    interrupt(job)
    job.scans[0].scan.write_text("other voxels")
    with pytest.raises(TumSamError, match="differs in: scans"):
        interrupt(job)


def test_a_training_may_be_given_more_epochs_but_not_a_base_that_has_changed(job):
    base = DetectorEntry(name="base", files={"weights": "1"})
    interrupt(job, base)
    interrupt(replace(job, epochs=500), base)
    with pytest.raises(TumSamError, match="differs in: base_weights"):
        interrupt(job, replace(base, files={"weights": "2"}))


@pytest.mark.parametrize("role", ["base", "detector"])
@pytest.mark.parametrize("listed", [{}, {"weights.pth": ""}])
def test_a_training_does_not_resume_once_weights_without_a_checksum_were_replaced(job, tmp_path, role, listed):
    (weights := tmp_path / "weights.pth").write_text("first")
    model = {role: DetectorEntry(name="own", folder=tmp_path, files=listed)}
    for _ in range(2):
        interrupt(job, **model)
    weights.write_text("second")
    with pytest.raises(TumSamError, match=f"differs in: {role}_weights"):
        interrupt(job, **model)


def test_a_training_does_not_resume_once_its_base_has_another_guide(job):
    interrupt(job, base := RefinerEntry(name="base", files={"weights": "1"}, guide_sha256="1"))
    with pytest.raises(TumSamError, match="differs in: base_weights"):
        interrupt(job, replace(base, guide_sha256="2"))


def test_a_second_run_in_the_same_folder_is_refused(job):
    with workspace(job, "detector") as work:
        with pytest.raises(TumSamError, match="Another run"):
            interrupt(job)
        assert (work / "job.json").exists()


def test_ct_is_not_trained_on_with_mri_or_with_brain_lesions(tmp_path):
    chest, structures = generate_chest()
    for case, images in (("a", (chest, image_like(structures["GTV-1"], chest))), ("b", small_brain())):
        for image, ending in zip(images, ("image", "seg"), strict=True):
            sitk.WriteImage(image, tmp_path / f"{case}_{ending}.nii")
    job = TrainingJob(scans=find_labelled_scans(tmp_path), output=tmp_path / "model", preset="compact")
    for each, message in (
        (job, "only one is a CT"),
        (replace(job, generated_lesions=True), "only a guide"),
    ):
        with pytest.raises(TumSamError, match=message):
            prepare_cases(each, tmp_path / "cases", torch.device("cpu"), silent)
