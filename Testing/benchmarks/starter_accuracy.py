"""Score a detector and a refiner on the starter's validation scans, by the size of the lesions.

    python Testing/benchmarks/starter_accuracy.py DATA_FOLDER OUTPUT_FOLDER [--detector D] [--refiner R]

brats, africa:  the 14 validation patients as they are, with their real tumours.
heads:          the 10 validation heads. What is abnormal on FLAIR counts neither way.
shrunk:         each patient with six tumours of the others, shrunk to 6-13 mm.
thick:          those of `shrunk` that were acquired in thin slices, averaged into 4 mm slices.
spots:          those that were acquired in thin slices, each with nine drawn spots of 3 to 5 mm, and two cysts.
given:          the references of `shrunk`, refined as by --from-mask.
"""

import argparse
import json
import sys
from collections import defaultdict
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import tumsam
from tumsam.imaging import image_like, label_boxes, label_lesions, longest_diameter_mm, write_image
from tumsam.metrics import dice
from tumsam.models import catalogue
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.pipeline import Segmenter

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.small_tumours import largest_tumour, with_small_tumours, with_spots

SETS = ("brats", "africa", "heads", "shrunk", "thick", "spots", "given")
LESION, UNSURE, CYST = 1, 2, 3
SCORES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9)
EDGES_MM = (3, 5, 7, 10, 14, np.inf)


def validation_cases(gliomas):
    patients = json.loads((catalogue.find("detector", "starter").folder / "split.json").read_text())["validation"]
    for patient in patients:
        for folder in gliomas.glob(f"{patient}*"):
            scan = sitk.DICOMOrient(tumsam.read_image(folder / "t1c.nii.gz"), "LPS")
            core = tumsam.read_mask(folder / "seg.nii.gz", scan, labels=(1, 4))
            yield patient, (scan, sitk.GetArrayFromImage(scan).astype(np.float32), sitk.GetArrayFromImage(core) > 0)


def write_sets(data, output):
    cases, rng, spot_rng = dict(validation_cases(data / "glioma")), *map(np.random.default_rng, (2027, 2028))
    tumours = {patient: largest_tumour(values, core) for patient, (_, values, core) in cases.items()}
    for patient, (scan, values, core) in cases.items():
        write_case(output / ("africa" if "SSA" in patient else "brats"), patient, scan, values, {LESION: core})
        others = [tumour for owner, tumour in tumours.items() if tumour and owner != patient]
        shrunk, added = with_small_tumours(values, core, others, 6, rng)
        write_case(output / "shrunk", patient, scan, shrunk, {UNSURE: core, LESION: added})
        if "SSA" not in patient:
            write_case(output / "thick", patient, scan, shrunk, {UNSURE: core, LESION: added}, slice_mm=4)
            spotted, spots, cysts = with_spots(values, core, (2.5, 3, 4) * 3, spot_rng)
            write_case(output / "spots", patient, scan, spotted, {UNSURE: core, LESION: spots, CYST: cysts})
    for folder in sorted((data / "low-grade/validation").iterdir()):
        scan, mask = (sitk.ReadImage(folder / name) for name in ("t1c.nii.gz", "flair-abnormality.nii.gz"))
        abnormal = sitk.GetArrayFromImage(mask) > 0
        write_case(output / "heads", folder.name, scan, sitk.GetArrayFromImage(scan), {UNSURE: abnormal})


def write_case(folder, patient, like, values, masks, slice_mm=1):
    def sliced(array):
        return sitk.BinShrink(image_like(array.astype(np.float32), like), (1, 1, slice_mm))

    labels = sum(label * (sliced(mask) >= 0.5) for label, mask in masks.items())
    for kind, image in (("scans", sliced(values)), ("reference", labels)):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        write_image(image, folder / kind / f"{patient}.nii.gz")


def score(folder, segmenter):
    """Give lists of what was measured: for each scan, for each lesion from 3 mm, and for each false finding."""
    scores = defaultdict(list)
    for path in sorted((folder / "scans").iterdir()):
        result = segmenter.segment(scan := tumsam.read_image(path))
        labels = sitk.GetArrayFromImage(sitk.ReadImage(folder / "reference" / path.name))
        drawn, listed = sitk.GetArrayFromImage(result.found.labels) > 0, np.zeros(labels.shape, np.float32)
        for name, group in (("false positives", result.found), ("false findings set aside", result.small)):
            under = [labels[each.structure.box][each.structure.voxels] for each in group.lesions]
            false = [not np.isin(each, (LESION, UNSURE)).any() for each in under]
            scores[name].append(sum(false))
            scores["false scores"] += [each.probability or 1 for each in compress(group.lesions, false)]
            for each in group.lesions:
                listed[each.structure.box][each.structure.voxels] = each.probability or 1
        scores["cysts contoured"].append(label_lesions(drawn & (labels == CYST))[1])
        parts, spacing_mm = label_lesions(labels == LESION)[0], scan.GetSpacing()[::-1]
        contours = label_lesions(drawn)[0]
        for label, box in label_boxes(parts).items():
            if (size_mm := longest_diameter_mm(own := parts[box] == label, spacing_mm)) >= 3:
                scores["lesions"].append((size_mm, drawn[box][own].any(), listed[box][own].max()))
                if (touched := np.setdiff1d(contours[box][own], 0)).size:
                    voxels = np.isin(contours[drawn], touched).sum()
                    scores["Dice of lesions"].append(2 * drawn[box][own].sum() / (own.sum() + voxels))
                    scores["volume ratio"].append(voxels / own.sum())
        if UNSURE not in labels:
            scores["Dice of scans"].append(dice(labels == LESION, drawn))
    return scores


def score_given(folder, segmenter):
    """Give lists of how each exact contour changed, for lesions from 5 mm."""
    scores = defaultdict(list)
    for path in sorted((folder / "scans").iterdir()):
        result = segmenter.segment(tumsam.read_image(path), sitk.ReadImage(folder / "reference" / path.name) > 0)
        for lesion in (each for each in result.found.lesions if each.shape.diameter_mm >= 5):
            size = "under 14 mm" if lesion.shape.diameter_mm < 14 else "from 14 mm"
            scores[f"{size}, share changed"].append(bool(lesion.change))
            if lesion.change:
                scores[f"{size}, change in volume"].append(lesion.change.volume)
                scores[f"{size}, Dice"].append(lesion.change.dice)
    return scores


def describe(scores):
    size_mm, contoured, best = np.reshape(scores.pop("lesions", []), (-1, 3)).T
    for low, high in pairwise(EDGES_MM):
        if (own := (size_mm >= low) & (size_mm < high)).any():
            yield f"{low} to {high} mm: of {own.sum()}, {contoured @ own:.0f} contoured, {sum(best[own] > 0)} listed"
    if false := scores.pop("false scores", []):
        rates = [sum(each >= least for each in false) / len(scores["false positives"]) for least in SCORES]
        found = [int(sum(best >= least)) for least in SCORES]
        yield f"from scores {SCORES}: {found} lesions, and {np.round(rates, 2)} false positives"
    for name, values in scores.items():
        yield f"{name}: mean {np.mean(values):.3f}, median {np.median(values):.3f}, of {len(values)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--detector", default="starter")
    parser.add_argument("--refiner", default="starter")
    parser.add_argument("--sets", nargs="*", default=SETS)
    options = parser.parse_args()
    if not (options.output / "heads").exists():
        write_sets(options.data, options.output)
    segmenter = Segmenter(SegmentOptions(detector=options.detector, refiner=options.refiner, strip="never"))
    for name in options.sets:
        measure, folder = (score_given, "shrunk") if name == "given" else (score, name)
        print(name, *describe(measure(options.output / folder, segmenter)), sep="\n    ", flush=True)
