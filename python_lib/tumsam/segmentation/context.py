"""Measure a finding in its context: its look, the tissue round it, the other hemisphere and its place in the brain."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.special import logit

from tumsam.anatomy import Placement
from tumsam.boxes import widen
from tumsam.imaging import label_boxes, label_lesions
from tumsam.networks.arrays import Patch, Volume

# The measures, by what they are evidence of. A judge's weights follow this order.
MEASURES = {
    "detector": ("peak", "upper_log_odds", "volume"),
    "scan": ("clutter",),
    "enhancement": ("level", "contrast", "contrast_to_noise", "share_of_brightest", "core", "oedema"),
    "shape": ("elongation", "flatness", "solidity", "bright_beside", "bright_beyond", "brightest_beside", "joined"),
    "fluid": ("fluid_beside", "fluid_beyond", "darkest_beside"),
    "surface": ("outside_beside", "outside_beyond"),
    "mirror": ("mirror_level", "mirror_best", "mirror_probability"),
    "place": ("placed", "from_midline", "back", "up", "depth", "usual_level", "usual_least", "usual_most"),
}
NAMES = tuple(name for group in MEASURES.values() for name in group)
_REACH_MM = 12.0
_FLUID = -1.0  # as a z-score
_MOST_POINTS = 300
_SHIFTS_MM = np.stack(np.meshgrid(*[(-5, -2.5, 0, 2.5, 5)] * 3), -1).reshape(-1, 1, 3)  # no brain is quite symmetric


@dataclass(frozen=True)
class Context:
    """One brain on the working grid. The placement takes its voxel indices, and is None if it could not be placed."""

    z_scores: Volume
    probability: np.ndarray  # the detector's
    placement: Placement | None

    def measure(self, finding: Patch) -> tuple[np.ndarray, np.ndarray]:
        """Give a finding's measures in the order of `NAMES`, and its centre in the template. Unknown ones are NaN."""
        spacing_mm = np.array(self.z_scores.spacing_mm)
        region = widen(finding.region, np.ceil(_REACH_MM / spacing_mm).astype(int), finding.grid)
        values = finding.within(region).values
        mask = values >= min(0.5, values.max())
        measures = self._look(region, mask)
        points = np.argwhere(mask) + [side.start for side in region]
        points = points[:: 1 + len(points) // _MOST_POINTS]
        centre_mm = np.full(3, np.nan)
        if self.placement:
            centre_mm = self.placement.to_template(points.mean(0))
            centre_mm[0] = abs(centre_mm[0])
            measures |= self._place(self.placement, points, centre_mm, measures)
        return np.array([measures.get(name, np.nan) for name in NAMES], np.float32), centre_mm

    @cached_property
    def _brightest(self) -> float:
        """The level of the brain's vessels, which shows how strongly this scan enhances."""
        return float(np.percentile(self.z_scores.values[self.z_scores.inside][::7], 99.7))

    @cached_property
    def _clutter(self) -> float:
        """The logarithm of how many places the detector hesitates over. Noise and motion make many."""
        labels, _ = label_lesions(self.probability > 0.02)
        peaks = [self.probability[box][labels[box] == label].max() for label, box in label_boxes(labels).items()]
        return float(np.log1p(np.count_nonzero(np.less(peaks, 0.8))))

    def _look(self, region: tuple[slice, ...], mask: np.ndarray) -> dict[str, float]:
        z, inside, spacing_mm = self.z_scores.values[region], self.z_scores.inside[region], self.z_scores.spacing_mm
        distance_mm = ndimage.distance_transform_edt(~mask, spacing_mm)
        beside, beyond = ((distance_mm > near) & (distance_mm <= far) for near, far in ((1.5, 4), (4, _REACH_MM)))
        near, far = (z[shell & inside] if (shell & inside).any() else np.zeros(1) for shell in (beside, beyond))
        level, (tissue, upper) = np.percentile(z[mask], 85), np.percentile(far, (50, 90))
        contrast = max(level - tissue, 0.1)
        half = tissue + contrast / 2
        bright, _ = ndimage.label((z > half) & inside)
        joined = np.isin(bright, bright[mask & (bright > 0)]) & (distance_mm > 2)
        offsets_mm = np.argwhere(mask) * spacing_mm
        offsets_mm -= offsets_mm.mean(0)
        short, middle, long = np.sqrt(np.linalg.eigvalsh(offsets_mm.T @ offsets_mm / len(offsets_mm)).clip(0) + 0.1)
        volume_mm3 = len(offsets_mm) * np.prod(spacing_mm)
        log_odds = logit(self.probability[region][mask].astype(float).clip(1e-4, 1 - 1e-7))
        return {
            "peak": log_odds.max(),
            "upper_log_odds": np.percentile(log_odds, 70),
            "clutter": self._clutter,
            "volume": np.log(volume_mm3),
            "level": np.arcsinh(level),
            "contrast": np.log(contrast),
            "contrast_to_noise": np.log(contrast / max(upper - tissue, 0.05)),
            "share_of_brightest": np.log(contrast / max(self._brightest - tissue, 0.5)),
            "core": np.arcsinh((np.percentile(z[mask], 15) - tissue) / contrast),
            "oedema": np.arcsinh(np.median(near) - tissue),
            "elongation": np.log(long / middle),
            "flatness": np.log(middle / short),
            "solidity": np.log(volume_mm3 / (short * middle * long)),
            "bright_beside": np.sqrt(np.mean(near > half)),
            "bright_beyond": np.sqrt(np.mean(far > half)),
            "brightest_beside": np.arcsinh((np.percentile(near, 98) - tissue) / contrast),
            "joined": np.log(0.02 + joined.sum() / len(offsets_mm)),
            "fluid_beside": np.sqrt(np.mean(near < min(_FLUID, tissue / 2))),
            "fluid_beyond": np.sqrt(np.mean(far < _FLUID)),
            "darkest_beside": np.arcsinh(np.percentile(near, 10)),
            "outside_beside": 1 - np.count_nonzero(inside & beside) / max(beside.sum(), 1),
            "outside_beyond": 1 - np.count_nonzero(inside & beyond) / max(beyond.sum(), 1),
        }

    def _place(
        self, placement: Placement, points: np.ndarray, centre_mm: np.ndarray, look: dict[str, float]
    ) -> dict[str, float]:
        shifts = _SHIFTS_MM / self.z_scores.spacing_mm
        mirrored = np.moveaxis(placement.mirror(points) + shifts, -1, 0)
        level, probability = (
            ndimage.map_coordinates(each, mirrored, order=0).mean(1)
            for each in (self.z_scores.values, self.probability)
        )
        difference = (level - self.z_scores.values[*points.T].mean()) / np.exp(look["contrast"])
        usual = placement.expected_intensity(points[::5] + shifts).mean(1)
        return {
            "mirror_level": np.arcsinh(np.median(difference)),
            "mirror_best": np.arcsinh(difference.max()),
            "mirror_probability": probability.max() ** 0.25,
            "placed": 1,
            "from_midline": np.sqrt(centre_mm[0]),
            "back": centre_mm[1],
            "up": centre_mm[2],
            "depth": placement.depth_mm(points).mean(),
            "usual_level": usual[len(usual) // 2],
            "usual_least": usual.min(),
            "usual_most": usual.max(),
        }
