"""`--brats` against the organisers' own package."""

import json
import math
from importlib.metadata import version
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from support.simulated_studies import save
from tumsam.metrics.brats import RELEASE

MEANS = [f"lesionwise_{measure}_mean_tc" for measure in ("dsc", "hd95")]


def by_the_organisers(reference, prediction, folder):
    package = pytest.importorskip("brats_evaluation", reason="needs the packages that .ci/run installs")
    from panoptica import Panoptica_Evaluator

    assert f"BraTS-evaluation {version('BraTS-evaluation')}" == RELEASE
    evaluator = Panoptica_Evaluator.load_from_config(str(files(package) / "configs" / "config_mets.yaml"))
    scores = package.evaluate_single_exam(str(prediction), str(reference), "case", evaluator)
    (folder / "theirs.json").write_text(json.dumps({"metrics": [scores]}, default=float))
    package.parse_mets_results(folder / "theirs.json", 20, 0.1, folder / "theirs.csv")
    return pd.read_csv(folder / "theirs.csv").iloc[0]


@pytest.mark.parametrize(("seed", "spacing"), [(0, (1, 1, 1)), (1, (0.8, 1, 2)), (2, (1, 1, 1))])
def test_every_score_equals_the_organisers(evaluate, tmp_path, monkeypatch, seed, spacing):
    monkeypatch.setenv("PANOPTICA_CITATION_REMINDER", "False")
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, 20, 30, 36)), (0, 2, 2, 2))
    truth, error, tissue = noise / noise.std()
    labels = np.digitize(tissue, (-0.5, 0, 1.5 if seed else 9)) + 1
    save(((truth > 1.6) * labels).astype(np.uint8), tmp_path / "ref.nii.gz", spacing)
    save(((truth + 0.7 * error > 2) * labels * (seed < 2)).astype(np.uint8), tmp_path / "ai.nii.gz", spacing)
    theirs = by_the_organisers(tmp_path / "ref.nii.gz", tmp_path / "ai.nii.gz", tmp_path)
    (ours,) = evaluate("--reference", "ref.nii.gz", "--candidate", "ai.nii.gz", "--brats").table("brats_met.csv")
    scores = {name: float(value or math.nan) for name, value in ours.items() if name not in ("candidate", "case")}
    assert len(scores) == 4 * 18
    assert scores == pytest.approx({name: theirs[name] for name in scores}, nan_ok=True, rel=1e-5)


def test_the_organisers_sample_scores_as_in_their_package(evaluate, real_data):
    folder = real_data / "metastasis-masks" / "BraTS-MET-00217-000"
    result = evaluate(
        "--reference", folder / "reference.nii.gz", "--candidate", folder / "prediction.nii.gz", "--brats"
    )
    (row,) = result.table("brats_met.csv")
    assert [float(row[name]) for name in MEANS] == pytest.approx([0.524, 110.8], rel=1e-3)
    assert RELEASE in result.out
