"""Figures in one style, drawn without a display and embedded in the page."""

import colorsys
import textwrap
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from tumsam.report.pictures import embedded

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
_COLOURS = ("#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#7A7A7A", "#B8A900")
_PAPERS_COLOURS = dict(zip(("tumsam", "deepmedic", "nnunet"), _COLOURS, strict=False))
_GOLDEN_TURN = 0.381966
_SIGNS_PER_INCH, _SIGNS_PER_HANDLE = 13, 8
_STYLE: dict[str, Any] = {
    "font.size": 9,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # a $ in a name stays a $
    "svg.fonttype": "none",  # text stays editable, in any script
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#667085",
    "axes.axisbelow": True,
    "grid.color": "#E4E7EC",
    "legend.frameon": False,
}


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def source_colour(name: str) -> str:
    """Give a source a colour that depends on its name alone, so that it is the same in every run."""
    key = "".join(filter(str.isalnum, name.casefold()))
    if key in _PAPERS_COLOURS:
        return _PAPERS_COLOURS[key]
    # Names that differ only in their last sign, such as A and B or v1 and v2, lie a golden angle apart.
    steps = zlib.crc32(key[:-1].encode()) % 1000 + ord(key[-1:] or " ")
    shares = colorsys.hsv_to_rgb(steps * _GOLDEN_TURN % 1, 0.85, (0.5, 0.62, 0.75)[steps % 3])
    return "#" + bytes(round(255 * share) for share in shares).hex()


def one_line(name: str, width: int) -> str:
    """Fit a name into so many printable signs. Its middle goes, since alike names mostly differ at their end."""
    name = "".join(each if each.isprintable() else " " for each in name)
    return name if len(name) <= width else name[: (width - 1) // 2] + "\N{HORIZONTAL ELLIPSIS}" + name[-(width // 2) :]


def short_name(name: str, width: int = 26) -> str:
    """Fit a name into three printable lines. A leading underscore is guarded, or a legend would hide the name."""
    lines = textwrap.wrap(one_line(name, len(name)), width)
    lines[2:] = [one_line(" ".join(lines[2:]), width)] if lines[2:] else []
    return "\N{ZERO WIDTH SPACE}" * name.startswith("_") + "\n".join(lines)


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Put a legend above the figure, in no more columns than its width holds."""
    labels = [short_name(name) for name in names]
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    columns = int(_SIGNS_PER_INCH * figure.get_figwidth()) // (longest + _SIGNS_PER_HANDLE)
    figure.legend(handles, labels, loc="outside upper center", ncols=max(1, min(columns, 5)))


@contextmanager
def new_figure(width_in: float = 8.0, height_in: float = 3.2) -> Iterator[Figure]:
    """Yield a figure in the reports' style, which holds only inside the block."""
    with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws SVG text with its own fonts
        yield Figure(figsize=(width_in, height_in), layout="constrained")


def save_svg(figure: Figure, path: Path) -> Markup:
    """Write the figure to `path`, and return it as an element for the page."""
    path.parent.mkdir(exist_ok=True)
    # Laying it out here spares the trial drawing that saving would make first.
    dpi = figure.dpi
    FigureCanvasSVG(figure).figure.set_dpi(72)  # SVG measures text in points
    if layout := figure.get_layout_engine():
        layout.execute(figure)
        figure.set_layout_engine(None)
    with style.context({"svg.hashsalt": path.name}):  # the same identifiers on every run, and others in each figure
        figure.savefig(path, format="svg", dpi=dpi, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = path.read_text(encoding="utf-8")
    return Markup(svg[svg.index("<svg") :])


def png_source(figure: Figure) -> str:
    """Give the figure as the `src` of an <img>."""
    return embedded(figure.savefig, "png", dpi=130)
