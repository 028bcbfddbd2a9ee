"""`fit.plot`."""

from clinfit.population.check.plots.checks import CheckPlots
from clinfit.population.check.plots.conditional import ConditionalPlots
from clinfit.population.check.plots.curves import CurvePlots
from clinfit.population.check.plots.draws import DrawPlots
from clinfit.population.check.plots.forest import ForestPlots
from clinfit.population.check.plots.predictive import PredictivePlots
from clinfit.population.check.plots.survival import SurvivalPlots
from clinfit.population.check.plots.tallies import TallyPlots


class FitPlots(
    CurvePlots, ConditionalPlots, PredictivePlots, TallyPlots, SurvivalPlots, ForestPlots, CheckPlots, DrawPlots
):
    """Each method returns a Matplotlib figure, which can be restyled and saved.

    `x` is a column, "prediction", or "time after dose"; by default the time, or what else the curve runs along.
    `by` is a column or an expression whose categories each get a panel. `response` picks one of a joint model's, by
    its label or its position from 0.
    """
