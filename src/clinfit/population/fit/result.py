"""The object that `fit` and `load` return."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clinfit.engine.inference.quantities import quantities
from clinfit.pages.page import Page
from clinfit.pages.result import Result
from clinfit.population.fit.options import SummaryOptions
from clinfit.population.fitted.fitted import Fitted, by_key
from clinfit.population.fitted.kept_columns import with_kept_columns
from clinfit.population.fitted.page import summary_page
from clinfit.population.fitted.sources import as_fitted
from clinfit.support.documents import plain
from clinfit.support.files import PathLike, check_outputs
from clinfit.support.keywords import suggests_keywords
from clinfit.support.options import Names, takes

if TYPE_CHECKING:
    from clinfit.population.check.plots.fit_plots import FitPlots
    from clinfit.population.check.result import Checks
    from clinfit.population.contrast.function import AverageEffect
    from clinfit.population.dose.function import Dosing
    from clinfit.population.exposure.function import Exposure
    from clinfit.population.regimens.function import Regimens
    from clinfit.tables import Data


class Fit(Result):
    """A fitted model. It prints as its summary, in a terminal and in a notebook."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted

    @property
    def converged(self) -> bool:
        return self.fitted.converged

    @property
    def doubts(self) -> list[str]:
        return self.fitted.doubts

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The evidence for the verdict, as a copy."""
        return plain(self.fitted.summary.diagnostics)

    @property
    def seconds(self) -> dict[str, float]:
        """Elapsed time by phase."""
        return dict(self.fitted.provenance.seconds)

    @property
    def cpu_seconds(self) -> dict[str, float]:
        return dict(self.fitted.provenance.cpu_seconds)

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        """Each parameter and derived quantity by chain and draw, and each group effect by chain, draw and level."""
        model = self.fitted.model
        effects = {
            effect.name: self.fitted.effects[..., where].copy()
            for effect, where in model.effect_slices.items()
            if effect.is_shown
        }
        return quantities(model, self.fitted.parameters) | effects

    def draws_frame(self, *, effects: bool = False) -> pl.DataFrame:
        """One row a draw, after its `.chain` and `.draw`. With `effects`, a column for each level's effects too."""
        chain, draw = np.indices(self.fitted.parameters.shape[:2]).reshape(2, -1)
        columns = {name: draws.ravel() for name, draws in self.draws.items() if draws.ndim == 2}
        for grouping in self.fitted.model.groupings if effects else []:
            for effect in grouping.shown_effects:
                names = [f"{effect.name}[{level}]" for level in grouping.factor.levels]
                columns |= dict(zip(names, self.draws[effect.name].reshape(len(chain), -1).T, strict=True))
        return pl.DataFrame({".chain": chain, ".draw": draw} | columns)

    def summary(self, level: float | None = None) -> pl.DataFrame:
        """One row a parameter."""
        rows = self.at_level(level).fitted.summary.parameters
        records = [{"parameter": name, **_flattened(row)} for name, row in rows.items()]
        return pl.DataFrame(records, infer_schema_length=None)

    def effects(self) -> pl.DataFrame:
        """Each level's effects on the link scale: the posterior mean, or a point fit's mode, and the sd."""
        model, centres, draws = self.fitted.model, self.fitted.central_effects, self.fitted.flat()[1]
        labels = [
            (g.name, level, e.coefficient) for g in model.groupings for e in g.effects for level in g.factor.levels
        ]
        frame = pl.DataFrame(labels, schema={"group": pl.String, "level": pl.String, "effect": pl.String}, orient="row")
        frame = frame.with_columns(estimate=pl.Series(centres), sd=pl.Series(draws.std(axis=0, dtype=float)))
        return frame.filter([e.is_shown for g in model.groupings for e in g.effects for _ in g.factor.levels])

    def classes(self) -> pl.DataFrame:
        """Each subject's chance of each latent class, given its data."""
        rows = [
            (name, level, label, chance)
            for name, levels in (self.fitted.summary.classes or {}).items()
            for level, chances in levels.items()
            for label, chance in chances.items()
        ]
        schema = {"latent": pl.String, "level": pl.String, "class": pl.String, "chance": pl.Float64}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def imputed(self) -> pl.DataFrame:
        """The mean and sd of each blank in a column that a `missing` line gives a continuous distribution."""
        imputed = self.fitted.summary.imputed or {}
        rows = [(name, level, x.mean, x.sd) for name, levels in imputed.items() for level, x in levels.items()]
        schema = {"column": pl.String, "level": pl.String, "mean": pl.Float64, "sd": pl.Float64}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def predict(self, data: "Data | None" = None, **options: Any) -> pl.DataFrame:
        """Predictions from this fit, with the options of `clinfit.predict`."""
        from clinfit.population.predict.function import predict

        return predict(self, data, **options)

    def check(self, **options: Any) -> "Checks":
        """This fit's checks, with the options of `clinfit.check`."""
        from clinfit.population.check.function import check

        return check(self, **options)

    @cached_property
    def plot(self) -> "FitPlots":
        """Matplotlib figures, such as `fit.plot.individuals()` and `fit.plot.vpc()`."""
        from clinfit.population.check.examination import Examination
        from clinfit.population.check.plots.fit_plots import FitPlots

        return FitPlots(Examination(self.fitted))

    def report(self, path: PathLike, *, threads: int | None = None) -> None:
        """Write one self-contained HTML page. Its plots show the observations."""
        check_outputs({"report": path})
        self._page(full=True, threads=threads).save(path)

    def exposure(self, **options: Any) -> "Exposure":
        """Exposure under this fit, with the options of `clinfit.exposure`."""
        from clinfit.population.exposure.function import exposure

        return exposure(self, **options)

    def dose(self, *patient: "Data", **options: Any) -> "Dosing":
        """Regimens for one patient, with the options of `clinfit.dose`."""
        from clinfit.population.dose.function import dose

        return dose(self, *patient, **options)

    def regimens(self, *patients: "Data", **options: Any) -> "Regimens":
        """Regimens simulated for a population, with the options of `clinfit.regimens`."""
        from clinfit.population.regimens.function import regimens

        return regimens(self, *patients, **options)

    def contrast(self, compare: str, **options: Any) -> "AverageEffect":
        """The average effect of a column under this fit, with the options of `clinfit.contrast`."""
        from clinfit.population.contrast.function import contrast

        return contrast(self, compare=compare, **options)

    def conditional_effects(self, columns: Names = None, **options: Any) -> pl.DataFrame:
        """The numbers of `plot.conditional_effects`, with the options of `clinfit.conditional_effects`."""
        from clinfit.population.conditional.function import conditional_effects

        return conditional_effects(self, columns, **options)

    def at_level(self, level: float | None) -> "Fit":
        """The same fit with intervals of another width."""
        return Fit(self.fitted.at_level(level))

    def save(self, path: PathLike, *, keep: Names = None, pointwise: bool = False) -> None:
        """Write one netCDF file, which `clinfit.load` and ArviZ open.

        It holds the columns that the model uses, and those that `keep` names: by default, as was given to `fit`.
        With `pointwise`, it holds each observation's log-likelihood and predictive draws too.
        """
        from clinfit.population.fitted.storage import save

        by_observation = []
        if pointwise:
            from clinfit.population.check.pointwise_draws import pointwise_draws

            by_observation = pointwise_draws(self.fitted)
        save(self.fitted, path, keep, by_observation)

    def _document(self) -> dict[str, Any]:
        return self.fitted.document()

    def _page(self, full: bool, threads: int | None = None) -> Page:
        if not full:
            return summary_page(self.fitted, full=False)
        from clinfit.population.check.examination import Examination
        from clinfit.population.check.report import fit_page

        return fit_page(Examination(with_kept_columns(self.fitted), threads=threads))


@suggests_keywords
def load(path: PathLike) -> Fit:
    """Open a saved fit."""
    return Fit(as_fitted(path))


@takes(SummaryOptions)
def summary(options: SummaryOptions) -> Fit:
    """Returns the fit, ready to print."""
    fit = Fit(as_fitted(options.fit, options.values, options.data)).at_level(options.level)
    if options.report is not None:
        fit.report(options.report)
    return fit


def _flattened(row: object) -> dict[str, object]:
    cells = by_key(row)
    linked = by_key(cells.pop("linked")) if "linked" in cells else {}
    return cells | {key if key == "link" else f"linked_{key}": value for key, value in linked.items()}
