"""How well evening out hides TumSam among experts, and what the adjustment for style costs. All readers are simulated.

    python Testing/benchmarks/blinding.py STUDY.toml

The file describes a pairwise study of two sources on real scans, with the computer's first.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage, special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from tumsam.grouping import grouped
from tumsam.stats import clustered_proportion
from tumsam.study.coordinator.blinding import check_shapes
from tumsam.study.coordinator.create import create_study
from tumsam.study.coordinator.key import load_drawings
from tumsam.study.coordinator.overview import furthest_moved
from tumsam.study.design.recognition import style_balanced
from tumsam.study.study_file import read_study_file

STUDIES, READERS = 200, 3


def faces(mask):
    return sum(np.diff(mask, axis=axis).sum() for axis in range(mask.ndim))


def shape_of(contour):
    """Roughness as a reader is taken to see it, and then features that the product does not measure."""
    mask = np.pad(contour.voxels, 3)
    majorities = (ndimage.uniform_filter(mask.astype(np.float32), width) > 0.5 for width in (3, 5, 7))
    rough = [np.log(faces(mask) / max(faces(each), 1)) for each in majorities]
    across = np.diff(mask, axis=0).sum() / faces(mask)
    return np.array([rough[0], *np.minimum(rough[1:], 1), np.log(faces(mask) / mask.sum() ** (2 / 3)), across])


def named_by_another_rule(gaps, patients):
    signs = np.sign(gaps)
    rows, first = np.vstack([signs, -signs]), np.repeat([True, False], len(signs))
    model = LogisticRegression(fit_intercept=False)
    return np.mean(cross_val_predict(model, rows, first, groups=patients * 2, cv=LeaveOneGroupOut()) == first)


def claims(key, gaps, patients, chance_of, random):
    """Give the shares of studies that claim a preference without and with the adjustment, and of trials kept."""
    of_patient, found = list(grouped(key.items, lambda item: item.patient).values()), []
    for _ in range(STUDIES):
        drawn = enumerate(random.integers(len(of_patient), size=patients))
        items = [replace(item, patient=str(place)) for place, own in drawn for item in of_patient[own]]
        names = np.array([item.patient for item in items] * READERS)
        noise = random.normal(0, 0.5, patients)[names[: len(items)].astype(int)] + random.normal(0, 1, len(items))
        chance = chance_of(gaps[[item.number for item in items]], noise)
        wins = random.random(len(names)) < np.tile(chance, READERS)
        kept = style_balanced(items * READERS, *key.sources, wins)
        raw, fair = (clustered_proportion(wins[at], names[at]).low >= 0.5 for at in (..., kept))
        found.append((raw, raw and fair, kept.mean(), len(wins)))
    return np.mean(found, axis=0)


READINGS = {
    "likes smoothness, sees 0.04": (lambda gap, _: np.where(abs(gap) > 0.04, gap < 0, 0.5), (20, 60)),
    "likes smoothness, sees all": (lambda gap, _: gap < 0, (20, 60)),
    "true preference of 85%": (lambda _, noise: special.expit(2.13 + noise), (7, 8, 10)),
    "true preference of 70%": (lambda _, noise: special.expit(1.06 + noise), (18, 20, 22, 25)),
}

for even_style in (False, True):
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder) / "study"
        key = create_study(replace(read_study_file(Path(sys.argv[1])), even_style=even_style), study)
        gaps = np.array([np.subtract(*map(shape_of, load_drawings(study, item).values())) for item in key.items])
    (pair,) = check_shapes(key)
    print(f"even_style = {even_style}: {len(gaps)} lesions of {pair.patients} patients; moved {furthest_moved(key)}")
    print("  roughness differs by over 0.04, 0.02:", *((abs(gaps[:, 0]) > least).sum() for least in (0.04, 0.02)))
    print(f"  {key.sources[0]} is the smoother in {(gaps[:, 0] < 0).sum()}; our rule names it in {pair.named}")
    print(
        f"  another rule, which sees any difference: {named_by_another_rule(gaps, [i.patient for i in key.items]):.2f}"
    )
    for reader, (chance_of, sizes) in READINGS.items():
        for patients in sizes if even_style else sizes[-1:]:
            raw, fair, kept, trials = claims(key, gaps[:, 0], patients, chance_of, np.random.default_rng(0))
            print(
                f"  {reader}, {patients} patients, {trials:.0f} trials: "
                f"claimed {raw:.1%} unadjusted, {fair:.1%} adjusted; kept {kept:.0%}"
            )
