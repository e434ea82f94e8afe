"""Small generated cohorts: ellipsoids as lesions, and simulated raters who shift, resize, miss and invent them."""

import numpy as np
import SimpleITK as sitk

SPACING_MM = (1.5, 1.0, 0.8)  # in array order
# How far a source errs in mm, how often it misses a 5 mm lesion, and its false positives per scan.
SOURCES = {
    "a": (0.4, 0.05, 0.1),
    "b": (0.7, 0.2, 0.3),
    "c": (0.4, 0.1, 0.1),
    "good": (0.5, 0.2, 0.5),
    "poor": (1.2, 0.6, 1),
}


def ball(shape, centre_mm, radii_mm, spacing_mm=SPACING_MM):
    axes = np.ogrid[tuple(map(slice, shape))]
    radii_mm = np.broadcast_to(radii_mm, len(shape))
    parts = zip(axes, spacing_mm, centre_mm, radii_mm, strict=True)
    return sum(((axis * step - centre) / radius) ** 2 for axis, step, centre, radius in parts) <= 1


def save(path, voxels, spacing_mm=SPACING_MM):
    image = sitk.GetImageFromArray(voxels.astype(np.uint8) if voxels.dtype == bool else voxels)
    image.SetSpacing(spacing_mm[::-1])
    image.SetOrigin((-20.0, 7.0, 3.0)[: voxels.ndim])
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path


def write_cohort(folder, cases, sources=tuple(SOURCES), shape=(32, 48, 56), scans=False):
    """Writes folder/<source>/p0000.nii.gz and so on."""
    extent_mm = np.multiply(shape, SPACING_MM)
    for number in range(cases):
        random = np.random.default_rng(number)
        radii_mm = np.minimum(random.lognormal(1.3, 0.5, 1 + random.poisson(2)), extent_mm.min() / 5)
        lesions = [
            (random.uniform(0.15, 0.85, 3) * extent_mm, radius * random.uniform(0.8, 1.2, 3)) for radius in radii_mm
        ]
        name = f"p{number:04}.nii.gz"
        for source in sources:
            error_mm, miss, extra = SOURCES[source]
            drawn = [
                (centre + random.normal(0, error_mm, 3), np.maximum(radii + random.normal(0, error_mm, 3), 1))
                for centre, radii in lesions
                if random.random() > miss * 2.5 / radii.max()
            ]
            drawn += [(random.random(3) * extent_mm, 2) for _ in range(random.poisson(extra))]
            save(folder / source / name, np.any([np.zeros(shape), *(ball(shape, *each) for each in drawn)], axis=0))
        if scans:
            bright = np.any([ball(shape, *lesion) for lesion in lesions], axis=0)
            save(folder / "scans" / name, (100 * bright + random.normal(100, 12, shape)).astype(np.int16))
    return folder
