"""The look that all figures share. Figures are made without pyplot, so they need no display and leave no state."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager, rcsetup, ticker
from matplotlib.figure import Figure

INK = "#1c2530"
GREY = "#66717e"
LIGHT = "#dde2e8"
# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY = PALETTE = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9")
PAGE_WIDTH = 8.0  # inches; a figure this wide fills a page's column with its text at its true size

_EAST_ASIAN_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "Hiragino Sans",
    "PingFang SC",
    "Yu Gothic",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
)


@contextmanager
def figure(width: float = PAGE_WIDTH, height: float = 4.0) -> Iterator[Figure]:
    """An empty figure, sized in inches. Draw inside the `with` block, where the shared style holds.

    Text is never read as mathtext, so a label from the user's table shows as it was typed.
    """
    with matplotlib.rc_context(_settings()):
        yield _StyledFigure(figsize=(width, height), layout="constrained")


def svg(drawing: Figure) -> str:
    """An `<svg>` element whose text is still text, so that a browser draws any script with its own fonts."""
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "clinfit"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawing.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    # Matplotlib's one rule of style would hold for the whole page, and slow every change to it.
    element = re.sub(r"<style.*?</style>", "", document[document.index("<svg") :], count=1)
    return element.replace("<svg", '<svg stroke-linejoin="round"', 1)


class _StyledFigure(Figure):
    """Matplotlib makes ticks only when it draws, so the style has to hold then as well."""

    def draw(self, renderer: Any) -> None:
        for axes in self.axes:
            for axis in (axes.xaxis, axes.yaxis):
                if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
                    axis.set_major_formatter(_PlainLogFormatter())
                if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
                    axis.set_minor_formatter(_PlainLogFormatter())
        with matplotlib.rc_context(_settings()):
            super().draw(renderer)

    def _repr_svg_(self) -> str:
        return svg(self)


class _PlainLogFormatter(ticker.LogFormatter):
    """Labels the ticks that Matplotlib would, as 0.1 and 100 instead of in mathtext."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


@cache
def _settings() -> dict[Any, Any]:
    installed = set(font_manager.get_font_names())
    return {
        "font.family": ["sans-serif", *(name for name in _EAST_ASIAN_FONTS if name in installed)],
        "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
        "font.size": 9,
        "text.color": INK,
        "text.parse_math": False,
        "text.usetex": False,
        "figure.facecolor": "white",
        "figure.dpi": 120,
        "axes.facecolor": "white",
        "axes.edgecolor": GREY,
        "axes.labelcolor": INK,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.axisbelow": True,
        "axes.formatter.use_mathtext": False,
        "axes.formatter.useoffset": False,
        "axes.prop_cycle": rcsetup.cycler(color=PALETTE),
        "grid.color": LIGHT,
        "xtick.color": GREY,
        "ytick.color": GREY,
        "xtick.labelcolor": INK,
        "ytick.labelcolor": INK,
        "lines.linewidth": 1.6,
        "lines.markersize": 4,
        "legend.frameon": False,
    }
