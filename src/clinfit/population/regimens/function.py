"""`clinfit.regimens`, and its result."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from clinfit.pages.page import Page
from clinfit.pages.result import Result
from clinfit.population.regimens.options import RegimenOptions
from clinfit.population.regimens.page import RegimensPage
from clinfit.population.regimens.simulation import RegimenFindings, Simulation
from clinfit.population.regimens.summaries import percentile_name
from clinfit.support.messages import note
from clinfit.support.options import takes

if TYPE_CHECKING:
    from clinfit.population.regimens.plots import RegimenPlots

_KEYS = {"dose": pl.Float64, "interval": pl.Float64, "loading": pl.Float64, "by": pl.String, "group": pl.String}


class Regimens(Result):
    """Regimens simulated for a population. The frames have `by` null and `group` "all" for all patients."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation

    @property
    def doubts(self) -> list[str]:
        return list(self._simulation.doubts)

    def summary(self) -> pl.DataFrame:
        """One row for each regimen, subgroup, measure and statistic. The measure `all` is all the targets together."""
        rows = [
            (*(getattr(row, key) for key in _KEYS), measure, statistic, *vars(estimate).values())
            for row in self._simulation.findings.regimens
            for measure, statistics in [*row.targets.items(), *row.measures.items()]
            for statistic, estimate in statistics.items()
        ]
        numbers = dict.fromkeys(("estimate", "lower", "upper"), pl.Float64)
        schema = _KEYS | {"measure": pl.String, "statistic": pl.String} | numbers
        return pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)

    @property
    def patients(self) -> pl.DataFrame:
        """Each simulated patient's covariates, amount and measures, under each regimen and in each subgroup."""
        simulation, cohort = self._simulation, self._simulation.cohort
        covariates = pl.DataFrame(simulation.patients.cells)
        frames = []
        for regimen, group, keys in self._keys():
            subjects = cohort.subjects[cohort.subject_of[group]]
            amounts = simulation.options.regimens[regimen].dose * simulation.patients.sizes[subjects]
            columns = {"patient": np.arange(1, cohort.size + 1), "amount": amounts}
            columns |= {name: values[group] for name, values in simulation.measures[regimen].items()}
            own = [
                cells.gather(subjects).rename(f"{cells.name}_in_data" if cells.name in _KEYS | columns else cells.name)
                for cells in covariates
            ]
            frames.append(pl.DataFrame(columns).select(*keys, pl.all(), *own))
        return pl.concat(frames).fill_nan(None)

    @property
    def bands(self) -> pl.DataFrame:
        """The percentiles of the patients' curves at each time."""
        simulation, frames = self._simulation, []
        names = list(map(percentile_name, simulation.options.shown_percentiles))
        for regimen, group, keys in self._keys():
            columns = dict(zip(names, simulation.bands[regimen, group], strict=True))
            frame = pl.DataFrame({"time": simulation.outcomes.times[regimen], **columns})
            frames.append(frame.unique("time", maintain_order=True).select(*keys, pl.all()))
        return pl.concat(frames).fill_nan(None)

    @property
    def plot(self) -> "RegimenPlots":
        """`bands()`, `measures()` and `attainment()`, each of which takes a `by` column."""
        from clinfit.population.regimens.plots import RegimenPlots

        return RegimenPlots(self._simulation)

    def _keys(self) -> list[tuple[int, int, list[pl.Expr]]]:
        """Each regimen's and subgroup's place, and the columns that name them."""
        return [
            (regimen, group, [pl.lit(getattr(row, key), kind).alias(key) for key, kind in _KEYS.items()])
            for regimen, rows in enumerate(self._simulation.summaries)
            for group, row in enumerate(rows)
        ]

    def _document(self) -> RegimenFindings:
        return self._simulation.findings

    def _page(self, full: bool) -> Page:
        return RegimensPage(self._simulation).page(full)


@takes(RegimenOptions)
def regimens(options: RegimenOptions) -> Regimens:
    """Each dose is tried at each interval, on the same patients. Percentiles show how patients differ, and intervals
    the uncertainty of the parameters."""
    simulation = Simulation(options)
    for line in simulation.doubts + simulation.warnings:
        note(line)
    result = Regimens(simulation)
    if options.report is not None:
        result.report(options.report)
    return result
