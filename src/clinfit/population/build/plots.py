"""The picture of a search."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from clinfit.pages import style
from clinfit.population.build.findings import BuildFindings
from clinfit.population.build.fitting import GIVEN_UP

_LINEAR_WITHIN = 10  # of the winner's criterion


def path_figure(found: BuildFindings) -> Figure:
    lowest = found.best.criterion or 0
    heights = {each.number: each.criterion - lowest for each in found.candidates if each.criterion is not None}
    is_sound = {each.number: each.verdict in ("best", "kept", "no better", GIVEN_UP) for each in found.candidates}
    with style.figure(height=4) as figure:
        axes = figure.subplots()
        for wanted, marker, colour, label in (
            (True, "o", style.GREY, "No better"),
            (False, "x", style.RED, "Cannot win"),
        ):
            if numbers := [number for number in heights if is_sound[number] == wanted]:
                axes.plot(numbers, [heights[number] for number in numbers], marker, color=colour, label=label)
        axes.plot(found.path, [heights[number] for number in found.path], "o-", color=style.BLUE, label="Kept")
        if max(heights.values()) > 10 * _LINEAR_WITHIN:  # a shorter logarithmic axis has too few ticks
            axes.set_yscale("symlog", linthresh=_LINEAR_WITHIN)
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Candidate", ylabel="Criterion above the winner's")
        axes.legend()
    return figure
