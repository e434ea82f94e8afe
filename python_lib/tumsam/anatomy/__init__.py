"""A brain in the template's space: where a lesion lies, and how much of the brain a scan covers."""

from tumsam.anatomy.coarse import NotPlacedError
from tumsam.anatomy.placement import UNKNOWN_LOCATION, Placement, place_brain, placement_of
from tumsam.anatomy.sri24 import from_sri24, to_sri24
from tumsam.anatomy.template import REGIONS

__all__ = [
    "REGIONS",
    "UNKNOWN_LOCATION",
    "NotPlacedError",
    "Placement",
    "from_sri24",
    "place_brain",
    "placement_of",
    "to_sri24",
]
