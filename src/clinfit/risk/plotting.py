"""What the risk figures share: a grid of panels, axes in percent, and labels that keep apart."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

PANELS_ACROSS = 3
PANEL_HEIGHT = 2.4  # inches
_MARKER_RADIUS = 3  # points
# Where a label may stand: its offset in points, and its horizontal and vertical alignment.
_LABEL_PLACES = [
    ((reach * across, reach * up), ("center", "left", "right")[across], ("center", "bottom", "top")[up])
    for reach in (4, 13, 24)
    for across, up in ((1, 1), (-1, 1), (1, -1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1))
]


def panels(figure: Figure, count: int) -> list[Axes]:
    return [figure.add_subplot(math.ceil(count / PANELS_ACROSS), PANELS_ACROSS, place + 1) for place in range(count)]


def grid_height(count: int) -> float:
    return PANEL_HEIGHT * math.ceil(count / PANELS_ACROSS)


def in_percent(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda share, _: f"{100 * share:.6g}%")


def label_points(figure: Figure, axes: Axes, points: np.ndarray, labels: Mapping[int, str]) -> None:
    """Name some of the points, in the order given. A label that would cover another, or a point, is left out."""
    figure.draw_without_rendering()
    radius = _MARKER_RADIUS * figure.dpi / 72
    taken = [Bbox([centre - radius, centre + radius]) for centre in axes.transData.transform(points)]
    for position, label in labels.items():
        for offset, across, up in _LABEL_PLACES:
            text = axes.annotate(label, points[position], offset, textcoords="offset points", ha=across, va=up, size=8)
            box = text.get_window_extent()
            if not box.count_overlaps(taken) and axes.bbox.count_contains(box.corners()) == 4:
                taken.append(box.padded(radius / 3))
                if max(map(abs, offset)) > 2 * _MARKER_RADIUS:
                    line = {"arrowstyle": "-", "linewidth": 0.5, "shrinkA": 0}
                    axes.annotate("", points[position], offset, textcoords="offset points", arrowprops=line)
                break
            text.remove()
