"""Generated inputs for reader studies, and simulated readers."""

import csv
import json
from dataclasses import replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, special

from tumsam.study.coordinator.create import create_study
from tumsam.study.coordinator.simulated import simulate_reading
from tumsam.study.study_file import read_study_file

SOURCES = ("AI", "A", "B", "C")
PAPER_READERS = {"ra": "A", "rb": "B", "rc": "C"}
RATES = {"AI": (0.6, 0.3, 0.05, 0.05), "A": (0.8, 0.05, 0.1, 0.05), "B": (0.7, 0.1, 0.15, 0.05)}


def lesion_masks(random, lesions, sources, flat=False):
    """A row of balls that each source draws a little differently. Source n also sets voxel n of a tail on each."""
    shape = (24, 16 * lesions) if flat else (14, 24, 16 * lesions)
    grid = np.indices(shape)
    masks = {name: np.zeros(shape, np.uint8) for name in sources}
    for lesion in range(lesions):
        centre = np.array((7, 12, 16 * lesion + 8)[-len(shape) :])
        for place, mask in enumerate(masks.values()):
            shifted = (centre + random.uniform(-0.8, 0.8, len(shape))).reshape(-1, *[1] * len(shape))
            mask |= ((grid - shifted) ** 2).sum(axis=0) < random.uniform(3.6, 4.2) ** 2
            mask[(*centre[:-2], slice(12, 18 + place), centre[-1])] = 1
    return masks


def source_in(mask, sources=SOURCES):
    """Who drew a shown mask, from the length of its tail and so without the key."""
    return sources[np.nonzero(sitk.GetArrayViewFromImage(mask))[-2].max() - 17]


def save(voxels, path, spacing=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(voxels)
    if spacing:
        image.SetSpacing(spacing)
    sitk.WriteImage(image, str(path))


def write_cases(folder, patients=4, lesions=2, sources=SOURCES, ending=".nii.gz", change=None):
    """`change(case, masks)` may alter the masks before they are saved."""
    random = np.random.default_rng(0)
    for patient in range(patients):
        case, masks = f"p{patient:02}", lesion_masks(random, lesions, sources, flat=ending == ".png")
        scan = 120 * np.mean(list(masks.values()), axis=0) + random.uniform(20, 70, masks[sources[0]].shape)
        if change:
            change(case, masks)
        save(scan.astype(np.uint8), folder / "scans" / f"{case}{ending}")
        for name, mask in masks.items():
            save(mask, folder / name / f"{case}{ending}")


def write_study(
    folder, design="pairwise", sources=SOURCES, readers=PAPER_READERS, ending=".nii.gz", extra="", even=False
):
    """Evening out would take off the tails by which `source_in` knows the sources of `lesion_masks`."""
    lines = [f'design = "{design}"', f'scans = "scans/{{case}}{ending}"', f"even_style = {str(even).lower()}", extra]
    lines += ["[sources]", *(f'"{name}" = "{name}/{{case}}{ending}"' for name in sources)]
    lines += [
        "[readers]",
        *(f'{name} = {{ own = "{own}" }}' if own else f"{name} = {{}}" for name, own in readers.items()),
    ]
    (folder / "STUDY.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / "STUDY.toml"


def outline(random, depth_mm, error_mm=0.3, ragged_mm=0.0):
    """A contour that strays slowly from the true one, and from voxel to voxel as a hand's does."""
    slow, quick = (ndimage.gaussian_filter(random.normal(size=depth_mm.shape), width) for width in (4, 0.6))
    return depth_mm + error_mm * slow / slow.std() + ragged_mm * quick / quick.std() > 0


def styled_study(folder, patients, extra="", design="pairwise", draw=None):
    """A study of a smooth "AI" and a ragged "Hand", with one lesion of 16 to 20 mm in each patient.

    `draw(random, depth_mm)` may give their two masks instead. Gives the study, its key and each case's true mask.
    """
    random, truths = np.random.default_rng(0), {}
    for case in (f"p{patient:02}" for patient in range(patients)):
        depth_mm = random.uniform(8, 10) - np.linalg.norm(np.indices((28, 28, 28)) - 13.5, axis=0)
        masks = draw(random, depth_mm) if draw else (outline(random, depth_mm), outline(random, depth_mm, 0.3, 0.4))
        truths[case] = depth_mm > 0
        for name, voxels in zip(("scans", "AI", "Hand"), (60 + 90 * truths[case], *masks), strict=True):
            save(voxels.astype(np.uint8), folder / name / f"{case}.nii")
    head = f'design = "{design}"\nscans = "scans"\nunder_test = "AI"\nseed = 7204118830562291417\n{extra}\n'
    (folder / "STUDY.toml").write_text(head + '[sources]\nAI = "AI"\nHand = "Hand"\n[readers]\nann = {}\nbo = {}\n')
    return folder / "study", create_study(read_study_file(folder / "STUDY.toml"), folder / "study"), truths


def raggedness(mask):
    """What a reader who likes smoothness goes by, measured without the product: voxel faces over the majority's."""
    mask = np.pad(mask.astype(bool), 1)
    majority = ndimage.uniform_filter(mask.astype(float), 3, mode="constant") > 0.5
    own, least = (sum(np.diff(each, axis=axis).sum() for axis in range(mask.ndim)) for each in (mask, majority))
    return np.log(own / least)


def make_study(folder, seed=7204118830562291417, **options):
    """Create `folder`/study from the cases in `folder`, and give it with its key. A seed of None is drawn afresh."""
    settings = replace(read_study_file(write_study(folder, **options)), seed=seed)
    return folder / "study", create_study(settings, folder / "study")


def simulate_choices(study, abilities=(1.5, 0, 0, -0.5)):
    random, ability = np.random.default_rng(1), dict(zip(SOURCES, abilities, strict=True))

    def choose(reader, item, view):
        left, right = (ability[name] for name in view.sources)
        return "left" if random.random() < special.expit(left - right) else "right"

    simulate_reading(study, choose)


def simulate_ratings(study):
    """Each contour has a true category, which a reader gives four times in five."""
    random, truths = np.random.default_rng(1), {}
    categories = ("correct", "oversegmented", "undersegmented", "incorrect")

    def choose(reader, item, view):
        one, other = (categories[place] for place in random.choice(4, 2, p=RATES[view.sources[0]]))
        truth = truths.setdefault((item.number, view.sources), one)
        return truth if random.random() < 0.8 else other

    simulate_reading(study, choose)


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def summary_of(folder):
    def refuse(word):
        raise AssertionError(f"{word} is not strict JSON")

    return json.loads((folder / "summary.json").read_text(encoding="utf-8"), parse_constant=refuse)
