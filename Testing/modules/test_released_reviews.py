"""What the panel of each release since 0.3.0 wrote (see Testing/stored/write_samples.py) opens whole today."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.bright_blocks import SCAN, TRUTH, allow_bundles, mask_of, table
from support.physician import IN_SECOND
from support.scans import voxels
from tumsam.contouring.training_case import save_case
from tumsam.imaging import read_image
from tumsam.training.data.labelled import REJECTED, find_labelled_scans
from TumSamSlicerLib.review.added_lesions import stored_prompt
from TumSamSlicerLib.worklist.presenter import WorklistPresenter

RELEASES = sorted((Path(__file__).parents[1] / "stored").glob("*.zip"))[2:]


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def samples(request, tmp_path):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    return tmp_path / "panel"


@pytest.mark.parametrize("stored", ["scene", "worklist"])
def test_a_review_keeps_its_contours_decisions_and_clicks(workspace, scene, samples, stored):
    if stored == "scene":
        allow_bundles(scene, samples)
        assert scene.ReadFromMRB(str(samples / "scene.mrb"), True)
    else:
        record = samples / "results/p1/run.json"
        record.write_text(json.dumps(json.loads(record.read_bytes()) | {"scan": str(samples / "p1.nii.gz")}))
        (worklist := WorklistPresenter(workspace)).start(samples / "results")
        worklist.open(worklist.cases[0])
    assert [status for _, status in table(workspace)] == ["accepted", "rejected", "accepted", "candidate"]
    assert [lesion.reviewed_by for lesion in workspace.lesions] == ["Dr Émile | A"] * 3 + [""]
    assert all(np.array_equal(mask_of(workspace, row), label == TRUTH) for row, label in enumerate((1, 2, 2, 3)))
    assert stored_prompt(workspace.review, workspace.lesions[2].key, workspace.scan).inside == (IN_SECOND,)


def test_a_saved_case_can_be_trained_on(samples):
    (case,) = find_labelled_scans(samples / "training", None, None)
    assert np.array_equal(voxels(read_image(case.mask)), np.isin(TRUTH, (1, 2)))
    assert case.files[REJECTED].name == "rejected.nii.gz"


@pytest.mark.parametrize("samples", RELEASES[1:], indirect=True, ids=lambda path: path.stem)
def test_a_patients_next_case_gets_the_same_code(samples):
    (first,) = find_labelled_scans(samples / "coded", None, None)
    assert save_case(SCAN + 1, TRUTH == 1, [], samples / "coded", "P1").name == f"{first.patient}_visit1"
