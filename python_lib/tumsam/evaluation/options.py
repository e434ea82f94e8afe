"""The definitions that an evaluation uses."""

import math
from dataclasses import dataclass
from itertools import pairwise

from tumsam.errors import TumSamError
from tumsam.metrics import HD95_DEFINITIONS

CONSENSUS_METHODS = ("staple", "union")


@dataclass(frozen=True)
class EvaluationOptions:
    consensus: str | None = None  # of several raters; by default the union of two, and STAPLE for more
    hd95: str = "directed"
    tolerance_mm: float = 1.0  # for surface Dice and added path length
    min_diameter_mm: float = 0.0
    diameter_edges_mm: tuple[float, ...] = (5, 10, 15, 20, 30)
    missing_as_empty: bool = False
    seed: int = 0
    series: str | None = None  # of each scan that is a DICOM folder of several

    def __post_init__(self) -> None:
        if self.consensus not in (None, *CONSENSUS_METHODS):
            raise TumSamError(f"Unknown consensus {self.consensus!r}. Choose {' or '.join(CONSENSUS_METHODS)}.")
        if self.hd95 not in HD95_DEFINITIONS:
            raise TumSamError(f"Unknown HD95 definition {self.hd95!r}. Choose {' or '.join(HD95_DEFINITIONS)}.")
        for what, length_mm in (("tolerance", self.tolerance_mm), ("smallest diameter", self.min_diameter_mm)):
            if not 0 <= length_mm < math.inf:
                raise TumSamError(f"The {what} must be 0 mm or more, not {length_mm}.")
        if not all(low < high for low, high in pairwise((0, *self.diameter_edges_mm, math.inf))):
            raise TumSamError("The diameter groups need rising edges above 0 mm, such as 5,10,20.")
        if self.seed < 0:
            raise TumSamError(f"The seed must be 0 or more, not {self.seed}.")

    @property
    def diameter_groups_mm(self) -> list[tuple[float, float]]:
        """Each holds its lower edge and not its upper one."""
        edges = [edge for edge in self.diameter_edges_mm if edge > self.min_diameter_mm]
        return list(pairwise([self.min_diameter_mm, *edges, math.inf]))
