"""One least-squares fit for each subject, or for each value of any column."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clinfit.engine.density.prepared import PreparedModel, prepare
from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.point.uncertainty import WaldInterval, wald_intervals
from clinfit.engine.inference.quantities import by_name, natural_interval
from clinfit.engine.model.labels import Labels
from clinfit.language.units import Label
from clinfit.pages.page import Page
from clinfit.pages.result import Result
from clinfit.population.fit.options import FitOptions
from clinfit.population.fitted.fitted import DataSummary
from clinfit.population.fitted.page import is_readable
from clinfit.records.records import refuse_rows
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.stopwatch import Stopwatch
from clinfit.support.text import counted, listed, number
from clinfit.tables import Table

if TYPE_CHECKING:
    from clinfit.engine.inference.least_squares.curve_fits import CurveFits

_TOO_FEW = "too few observations"


@dataclass(frozen=True, eq=False, repr=False)
class SeparateFits(Result):
    """What `fit` returns with `by`. It prints as a table with one row a fit."""

    by: str
    labels: tuple[str, ...]
    seconds: dict[str, float]
    cpu_seconds: dict[str, float]
    _unseen: list[str]  # values of the column that have no observation
    _fits: "CurveFits"
    _intervals: dict[str, WaldInterval]
    _options: FitOptions

    @property
    def _failed(self) -> list[str]:
        return [self.labels[fit] for fit in np.flatnonzero(~self._fits.converged)] + self._unseen

    @property
    def doubts(self) -> list[str]:
        if failed := self._failed:
            return [f"No trustworthy fit for {self.by} {listed(failed)}; the `problem` column says why."]
        return []

    @property
    def converged(self) -> bool:
        return self.trusted

    @property
    def diagnostics(self) -> dict[str, Any]:
        return {"converged": self.converged, "problems": self.doubts, "failed": self._failed}

    @cached_property
    def _faults(self) -> list[str | None]:
        return [None if is_good else self._fault(fit) for fit, is_good in enumerate(self._fits.converged)]

    def _fault(self, fit: int) -> str:
        fits, free = self._fits, self._fits.scoring.prepared.model.free
        if not fits.freedom[fit] > 0:
            return _TOO_FEW
        if np.isnan(fits.points[fit]).all():
            return "the model has no value at any start"
        if fits.separated[fit]:
            return f"separation: {', '.join(fits.separated[fit])}"
        names = [free[place].name for place in np.flatnonzero(fits.is_unidentified[fit])]
        return f"not identified: {', '.join(names)}" if names else "the search did not settle"

    def summary(self) -> pl.DataFrame:
        """Each fit's estimates with their standard errors and intervals, and whether it can be trusted."""
        fits = self._fits
        columns: dict[str, Any] = {self.by: self.labels}
        for name, interval in self._intervals.items():
            for key, values in interval._asdict().items():
                columns[name if key == "estimate" and name != self.by else f"{name}_{key}"] = values
        totals = {
            "rows": fits.counts.astype(int),
            "rss": fits.rss,
            "solutions": np.where(fits.converged, np.isfinite(fits.solutions.shares).sum(axis=1), 0),
            "converged": fits.converged,
            "problem": pl.Series(self._faults, dtype=pl.String),
        }
        titles = [f"{name}_" if name in columns else name for name in totals]
        frame = pl.DataFrame(columns | dict(zip(titles, totals.values(), strict=True)), nan_to_null=True)
        unseen = [
            {self.by: label} | dict(zip(titles, (0, None, 0, False, _TOO_FEW), strict=True)) for label in self._unseen
        ]
        return frame.vstack(pl.DataFrame(unseen, schema=frame.schema))

    def _document(self) -> dict[str, Any]:
        fits, options, prepared = self._fits, self._options, self._fits.scoring.prepared
        solutions = fits.scoring.population.natural(fits.solutions.points)
        groups = {
            label: {
                "rows": int(fits.counts[fit]),
                "rss": fits.rss[fit],
                "converged": self._faults[fit] is None,
                "problem": self._faults[fit],
                "parameters": {
                    name: {key: values[fit] for key, values in interval._asdict().items()}
                    for name, interval in self._intervals.items()
                },
                "solutions": [
                    {"parameters": by_name(prepared.model, values), "share": share}
                    for values, share in zip(solutions[fit], fits.solutions.shares[fit], strict=True)
                    if share > 0
                ],
            }
            for fit, label in enumerate(self.labels)
        }
        groups |= {label: {"rows": 0, "converged": False, "problem": _TOO_FEW} for label in self._unseen}
        run = {"method": options.method, "by": self.by, "seed": options.seed, "level": options.level}
        found = {"groups": groups, "diagnostics": self.diagnostics, "seconds": self.seconds}
        return vars(DataSummary.of(prepared)) | run | found

    def _shown(self) -> list[str]:
        """The page's columns. Intercepts far outside the data are shown on their link's scale."""
        model = self._fits.scoring.prepared.model
        shown = []
        for p in model.free:
            natural = self._intervals[p.name].estimate[self._fits.converged]
            shown.append(p.held_name if p.is_linked and not is_readable(p.natural_link.name, natural) else p.name)
        return [*shown, *model.derived]

    def _page(self, full: bool) -> Page:
        shown = self._shown()
        intervals = [self._intervals[name] for name in shown]
        rows = [
            [label, *("-" if fault else number(each.estimate[fit], 4) for each in intervals), fault or ""]
            for fit, (label, fault) in enumerate(zip(self.labels, self._faults, strict=True))
        ]
        rows += [[label, *("-" for _ in intervals), _TOO_FEW] for label in self._unseen]
        verdict = f"{len(rows) - len(self._failed):,} of {counted(len(rows), 'fit')} converged."
        labels = Labels(self._fits.scoring.prepared.model)
        by, header = labels.column(self.by).name, [str(Label(name, labels.of(name).unit)) for name in shown]
        page = Page(f"A fit for each {by}", verdict, "good" if self.trusted else "bad", self.doubts)
        page.section("Estimates").table([by, *header, "problem"], rows)
        return page


def fit_separately(
    prepared: PreparedModel, whole: Table, by: str, options: FitOptions, stopwatch: Stopwatch
) -> SeparateFits:
    """Fit each value of the column `by` alone. `whole` is the table before rows with no response were left out."""
    with stopwatch.phase("read"):
        by = prepared.model.table.require(by)
        factor = prepared.model.table.factor(by)
        refuse_rows(prepared.model.table, factor.codes < 0, by, "the value is missing.")
        prepared = _without_effects(prepared, factor.codes, by)
    fits = METHODS[options.method].estimate_separately(prepared, options, stopwatch, factor.codes, by)
    with stopwatch.phase("summary"):
        intervals = wald_intervals(fits.scoring.prepared.model, fits.natural, fits.errors, fits.freedom, options.level)
        for parameter in prepared.model.free:
            if parameter.is_linked:
                held = intervals[parameter.held_name] = intervals[parameter.name]
                intervals[parameter.name] = WaldInterval(*natural_interval(parameter, *held))
    unseen = sorted(set(whole.factor(by).levels) - set(factor.levels))
    result = SeparateFits(
        by, factor.levels, dict(stopwatch.wall), dict(stopwatch.cpu), unseen, fits, intervals, options
    )
    for doubt in result.doubts:
        note(doubt)
    return result


def _without_effects(prepared: PreparedModel, groups: np.ndarray, by: str) -> PreparedModel:
    """The model without its group effects, which each fit's own parameters take the place of."""
    model = prepared.model
    if not model.groupings:
        return prepared
    for effect in model.effects:
        if not effect.is_shown:
            raise ClinfitError(f"--by cannot estimate `{effect.coefficient}`, which is latent or has blanks.")
    for grouping in model.groupings:
        if len(np.unique(groups * grouping.size + grouping.factor.codes)) > groups.max() + 1:
            raise ClinfitError(
                f"`{grouping.name}` varies within `{by}`, and least squares has no place for its effects."
            )
    note(f"Each {by} is fitted alone, so the group effects are left out.")
    values = {**prepared.options.values, **{effect.sd.name: 0.0 for effect in model.effects}}
    alone = prepare(model.text, model.table, replace(prepared.options, values=values))
    return alone.with_parameters(replace(p, start=model.parameters[p.name].start) for p in alone.model.free)
