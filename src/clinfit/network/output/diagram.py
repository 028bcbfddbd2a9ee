"""Draws a network. Graphviz places the boxes and routes the edges; Matplotlib draws them."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pygraphviz
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from rich.cells import cell_len

from clinfit.network.equivalence import GraphLink
from clinfit.network.findings import Findings
from clinfit.pages import style

_POINTS = 72  # to an inch
_FONT, _BOX_HEIGHT = 9, 22  # points
_MARGIN, _LEGEND_LINE = 6, 15  # points


class _Look(NamedTuple):
    meaning: str
    color: str
    linestyle: Literal["-", "--", ":"]


_SETTLED = _Look("In every best graph", style.INK, "-")
_UNDECIDED = _Look("Direction undecided", style.BLUE, "-")
_DISPUTED = _Look("In only some of the tied graphs", style.RED, "--")
_FRAGILE = _Look("Doubted by a close rival, or by half the resamples", style.GREY, ":")


def draw_graph(findings: Findings) -> Figure:
    looks = {link: _look(findings, link) for link in findings.links}
    layout = min((_layout(findings, direction) for direction in ("TB", "LR")), key=_awkwardness)
    width, height = _size(layout)
    legend = [look for look in (_SETTLED, _UNDECIDED, _DISPUTED, _FRAGILE) if look in looks.values()]
    left, right, bottom = -_MARGIN, max(width, 300) + _MARGIN, -_MARGIN - _LEGEND_LINE * (len(legend) + 1)
    with style.figure((right - left) / _POINTS, (height + _MARGIN - bottom) / _POINTS) as figure:
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(left, right), ylim=(bottom, height + _MARGIN))
        axes.set_axis_off()
        for link, look in looks.items():
            _draw_edge(axes, layout.get_edge(link.first, link.second).attr["pos"], look)
        for node, name in enumerate(findings.names):
            _draw_box(axes, layout.get_node(node).attr, name)
        samples = [Line2D([], [], color=look.color, linestyle=look.linestyle, label=look.meaning) for look in legend]
        axes.legend(handles=samples, loc="lower left", borderaxespad=0.2)
    return figure


def _look(findings: Findings, link: GraphLink) -> _Look:
    if not link.in_all:
        return _DISPUTED
    if link in findings.contested or (findings.resamples and link.pair not in findings.stable_pairs):
        return _FRAGILE
    return _SETTLED if link.directed else _UNDECIDED


def _layout(findings: Findings, direction: str) -> pygraphviz.AGraph:
    """Place the graph. Graphviz sees only numbers and sizes, so it needs no fonts and never reads the user's text."""
    layout = pygraphviz.AGraph(directed=True, strict=False, rankdir=direction, nodesep=0.2, ranksep=0.4)
    for node, name in enumerate(findings.names):
        width = max(_text_width(name) + 16, 40) / _POINTS
        layout.add_node(node, label="", shape="box", fixedsize=True, width=width, height=_BOX_HEIGHT / _POINTS)
    for link in findings.links:
        layout.add_edge(link.first, link.second, dir="forward" if link.directed else "none", arrowsize=0.75)
    layout.layout("dot")
    return layout


def _text_width(name: str) -> float:
    """A name's width in points. An East Asian character is at most as wide as two digits, in any font."""
    latin = "".join("00" if cell_len(letter) > 1 else letter if letter.isascii() else "O" for letter in name)
    font = FontProperties(family="DejaVu Sans", size=_FONT)
    return text_to_path.get_text_width_height_descent(" ".join(latin.split()), font, ismath=False)[0]


def _size(layout: pygraphviz.AGraph) -> list[float]:
    return [float(number) for number in layout.graph_attr["bb"].split(",")[2:]]


def _awkwardness(layout: pygraphviz.AGraph) -> tuple[float, float]:
    """How much a layout must shrink to fit a page's column, and then how tall it is."""
    width, height = _size(layout)
    return max(width, style.PAGE_WIDTH * _POINTS), height


def _draw_edge(axes: Axes, spline: str, look: _Look) -> None:
    """`spline` is the control points of Bezier curves, after `e,x,y` if an arrowhead ends there."""
    points = np.array([word.split(",")[-2:] for word in spline.split()], float)
    if spline.startswith("e,"):
        tip, points = points[0], points[1:]
        across = 0.38 * (tip - points[-1])[::-1] * (1, -1)
        axes.add_artist(Polygon([tip, points[-1] + across, points[-1] - across], color=look.color, linewidth=0.5))
    curve = Path(points, [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1))
    axes.add_artist(PathPatch(curve, fill=False, edgecolor=look.color, linestyle=look.linestyle, linewidth=1.2))


def _draw_box(axes: Axes, place: Any, name: str) -> None:
    (x, y), width = map(float, place["pos"].split(",")), float(place["width"]) * _POINTS
    corner = (x - width / 2, y - _BOX_HEIGHT / 2)
    shape = "round,pad=0,rounding_size=5"
    axes.add_artist(FancyBboxPatch(corner, width, _BOX_HEIGHT, shape, facecolor="#f4f6f8", edgecolor=style.GREY))
    axes.text(x, y, name, ha="center", va="center_baseline", fontsize=_FONT)
