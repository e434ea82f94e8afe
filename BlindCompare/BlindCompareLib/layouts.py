"""Which views are on the screen, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

LEFT, RIGHT, BOTH = "Left", "Right", "Both"
AXIAL, CORONAL, SAGITTAL, SOLID = "Axial", "Coronal", "Sagittal", "3D"
PLANES = (AXIAL, CORONAL, SAGITTAL)
_FIRST_LAYOUT_ID = 7300


class View(NamedTuple):
    side: str
    plane: str

    @property
    def name(self) -> str:
        return f"Blind{self.side}{self.plane}"

    @property
    def node_class(self) -> str:
        return "vtkMRMLViewNode" if self.plane == SOLID else "vtkMRMLSliceNode"

    @property
    def node_id(self) -> str:
        """Views are singletons, so the ID is known before the node exists."""
        return self.node_class + self.name

    @property
    def xml(self) -> str:
        return f'<view class="{self.node_class}" singletontag="{self.name}"/>'


def views_of(side: str) -> list[View]:
    return [View(side, plane) for plane in (*PLANES, SOLID)]


STUDY_VIEW_IDS = frozenset(view.node_id for side in (LEFT, RIGHT, BOTH) for view in views_of(side))


@dataclass(frozen=True)
class Layout:
    pair: bool = True
    overlay: bool = False
    three_planes: bool = False
    flat: bool = False  # a 2-D image has no other planes and no surface

    @property
    def id(self) -> int:
        return _FIRST_LAYOUT_ID + self.pair + 2 * self.overlay + 4 * self.three_planes + 8 * self.flat

    @property
    def sides(self) -> tuple[str, ...]:
        if not self.pair:
            return (LEFT,)
        return (BOTH,) if self.overlay else (LEFT, RIGHT)

    @property
    def views(self) -> list[View]:
        planes = (AXIAL,) if self.flat else (*PLANES, SOLID) if self.three_planes else (AXIAL, SOLID)
        return [View(side, plane) for side in self.sides for plane in planes]

    @property
    def xml(self) -> str:
        """One splitter at most, across both sides, so that neither can be made the larger."""
        axial, coronal, sagittal, solid = ([View(side, plane).xml for side in self.sides] for plane in (*PLANES, SOLID))
        if self.flat:
            return _row(axial)
        if self.three_planes:
            upper, lower = zip(axial, solid, strict=True), zip(coronal, sagittal, strict=True)
            return _row([_row(chain(*upper)), _row(chain(*lower))], "vertical")
        direction = "vertical" if len(self.sides) == 2 else "horizontal"
        return (
            f'<layout type="{direction}" split="true">'
            f'<item splitSize="700">{_row(axial)}</item><item splitSize="300">{_row(solid)}</item></layout>'
        )


def _row(parts: Iterable[str], direction: str = "horizontal") -> str:
    return f'<layout type="{direction}">{"".join(f"<item>{part}</item>" for part in parts)}</layout>'
