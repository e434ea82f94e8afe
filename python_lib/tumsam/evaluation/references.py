"""The references that a set of raters gives."""

from collections.abc import Sequence
from dataclasses import dataclass

from tumsam.errors import TumSamError, setting
from tumsam.metrics import default_consensus

_MOST_NAMED = 5


@dataclass(frozen=True)
class Reference:
    method: str  # "rater", "union" or "staple"
    raters: tuple[str, ...]
    scored_raters: tuple[str, ...] = ()
    left_out: str = ""  # the one rater, if any, who is kept out of it so as to be scored fairly
    subset: tuple[str, ...] = ()  # raters who drew only some cases, to which it is limited

    @property
    def name(self) -> str:
        if self.method == "rater":
            return self.raters[0]
        members = f"{', '.join(self.raters[:-1])} and {self.raters[-1]}"
        if self.left_out and len(self.raters) > _MOST_NAMED:
            members = f"all but {self.left_out}"
        cases = f", on the cases of {self.left_out}" if self.left_out in self.subset else ""
        return f"{'STAPLE' if self.method == 'staple' else 'Union'} of {members}{cases}"


def plan_references(panels: Sequence[tuple[str, ...]], consensus: str | None) -> list[Reference]:
    """List the references, the main one first.

    The first panel holds the raters who drew every case, and each later one adds raters who drew a subset. Each panel
    gives its consensus, and its consensus without each member. Each rater also serves alone, for all the others.
    """
    everyone = tuple(dict.fromkeys(rater for panel in panels for rater in panel))
    if consensus and len(everyone) == 1:
        raise TumSamError(f"A consensus needs several raters. Give {setting('reference')} once for each.")
    alone = []
    for rater in everyone:
        others = _others(everyone, rater)
        alone.append(Reference("rater", (rater,), others, left_out=others[0] if len(others) == 1 else ""))
    references = alone[:1] if len(panels[0]) == 1 else []
    for panel in (panel for panel in panels if len(panel) > 1):
        usual = default_consensus(len(panel))
        references += [
            Reference(method, panel, panel) for method in dict.fromkeys([consensus or usual, usual, "union"])
        ]
        if len(panel) > 2:
            subset = tuple(rater for rater in panel if rater not in panels[0])
            method = consensus or default_consensus(len(panel) - 1)
            references += [Reference(method, _others(panel, rater), (rater,), rater, subset) for rater in panel]
    return list(dict.fromkeys(references + alone))


def _others(raters: tuple[str, ...], rater: str) -> tuple[str, ...]:
    return tuple(other for other in raters if other != rater)
