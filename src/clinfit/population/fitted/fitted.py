"""What a fit leaves behind, whatever its method: enough to report it, save it and predict from it."""

import copy
import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import Estimation, PointEstimate
from clinfit.engine.inference.quantities import held_quantities, quantities, summarise_draws, summarise_linked
from clinfit.engine.inference.recipe import Recipe
from clinfit.engine.inference.summaries import PointRow, PointSummary, PosteriorSummary
from clinfit.engine.inference.unknowns import chances_in_draws, imputed_values
from clinfit.engine.model.labels import Labels
from clinfit.engine.model.latents import BY_ROW
from clinfit.engine.model.model import Model
from clinfit.engine.model.population import Population
from clinfit.population.fitted.nonmem_estimates import NonmemRun
from clinfit.population.fitted.typical import posterior_centre
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table


@dataclass(frozen=True)
class DataSummary:
    """What was fitted."""

    model: str
    rows: int
    rows_left_out: int
    rows_censored: int
    groups: dict[str, int]  # each grouping's number of levels
    fixed: dict[str, float]

    @classmethod
    def of(cls, prepared: PreparedModel) -> "DataSummary":
        model, observations = prepared.model, prepared.observations
        groups = {grouping.name: grouping.size for grouping in model.groupings if grouping.name != BY_ROW}
        fixed = {name: each.fixed for name, each in model.parameters.items() if each.fixed is not None}
        return cls(model.text, observations.count, observations.left_out, observations.censored, groups, fixed)


@dataclass(frozen=True)
class Provenance:
    """How a fit was run."""

    method: str
    seed: int
    level: float
    clinfit: str  # the version
    notes: list[str]
    where: str | None
    arguments: dict[str, Any]  # the options that shaped the fit and differ from their defaults
    seconds: dict[str, float]  # by phase
    cpu_seconds: dict[str, float]


@dataclass(eq=False)
class Fitted:
    """An `Estimation` with its record, which binds its model only when that is needed."""

    recipe: Recipe
    data: DataSummary
    summary: PosteriorSummary | PointSummary
    provenance: Provenance
    parameters: np.ndarray  # by chain, draw and parameter
    effects: np.ndarray  # by chain, draw and effect
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # the sampler's, by chain and draw
    estimate: PointEstimate | None = None  # None for a posterior
    nonmem: NonmemRun | None = None  # for a control stream

    @classmethod
    def of(cls, found: Estimation, table: Table, provenance: Provenance) -> "Fitted":
        """`table` is the one that was read, before any row was left out."""
        recipe, data = Recipe.of(found.prepared, table), DataSummary.of(found.prepared)
        fitted = cls(
            recipe,
            data,
            _with_unknowns(found),
            provenance,
            found.parameters,
            found.effects,
            found.statistics,
            found.estimate,
        )
        fitted.prepared = found.prepared
        return fitted

    @cached_property
    def prepared(self) -> PreparedModel:
        prepared = self.recipe.prepare()
        return prepared if self.is_posterior else prepared.for_a_point_fit()

    @property
    def model(self) -> Model:
        return self.prepared.model

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.model)

    @property
    def converged(self) -> bool:
        return self.summary.diagnostics.converged

    @property
    def doubts(self) -> list[str]:
        """Why the fit did not converge."""
        return list(self.summary.diagnostics.problems)

    @property
    def prior_only(self) -> bool:
        return isinstance(self.summary, PosteriorSummary) and self.summary.prior_only

    @property
    def seed(self) -> int:
        return self.provenance.seed

    @property
    def level(self) -> float:
        return self.provenance.level

    @property
    def is_posterior(self) -> bool:
        return self.estimate is None

    @cached_property
    def typical_parameters(self) -> np.ndarray:
        """The estimate, or the posterior's centre."""
        if self.estimate is not None:
            return self.estimate.parameters
        return posterior_centre(Population(self.model, self.prepared.guesses), self.flat()[0])

    @cached_property
    def central_effects(self) -> np.ndarray:
        """Each level's effects: a point fit's modes, or the posterior's means."""
        return self.flat()[1].mean(axis=0, dtype=float) if self.estimate is None else self.estimate.effects

    @property
    def typical_by_name(self) -> dict[str, float]:
        """`typical_parameters`, as the model holds them."""
        return {p.name: float(value) for p, value in zip(self.model.free, self.typical_parameters, strict=True)}

    def document(self) -> dict[str, Any]:
        """The keys of `fit --json` and of a saved fit's report."""
        nonmem = {} if self.nonmem is None else {"nonmem": self.nonmem}
        return by_key(self.data) | by_key(self.summary) | nonmem | by_key(self.provenance)

    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and the effects, with the chains joined end to end."""
        count = self.parameters.shape[0] * self.parameters.shape[1]
        return self.parameters.reshape(count, -1), self.effects.reshape(count, -1)

    def at_level(self, level: float | None) -> "Fitted":
        """The same fit with intervals of another width."""
        if level is None or level == self.level:
            return self
        changed, summary = copy.copy(self), self.summary  # a copy keeps the bound model
        changed.provenance = replace(self.provenance, level=level)
        if isinstance(summary, PosteriorSummary):
            held = held_quantities(self.model, self.parameters)
            rows = {
                name: replace(
                    summary.parameters[name],
                    **vars(summarise_draws(draws, level)),
                    linked=summarise_linked(self.model.parameters.get(name), held[name], level),
                )
                for name, draws in quantities(self.model, self.parameters).items()
            }
            changed.summary = replace(summary, parameters=rows)
        else:
            changed.summary = replace(summary, parameters=self._point_rows(summary, level))
        return changed

    def _point_rows(self, summary: PointSummary, level: float) -> dict[str, PointRow]:
        from clinfit.engine.inference.point.result import point_rows

        if summary.errors == "profile":
            raise ClinfitError(
                f"These intervals are from profiles at {self.level:g}. For {level:g}, fit again with that --level, "
                "and with --from to start here."
            )
        assert self.estimate is not None
        resampled = self.parameters[0] if summary.is_from_draws else None
        rows = point_rows(self.model, self.estimate, summary.degrees_of_freedom or math.inf, level, resampled)
        return {name: replace(row, se=summary.parameters[name].se) for name, row in rows.items()}  # as it was saved


def _with_unknowns(found: Estimation) -> PosteriorSummary | PointSummary:
    """The summary with what the draws say of latent classes and of blanks, unless the method has said it."""
    model, count = found.prepared.model, found.parameters.shape[0] * found.parameters.shape[1]
    draws = found.parameters.reshape(count, -1), found.effects.reshape(count, -1)
    classes = found.summary.classes or chances_in_draws(model, *draws)
    return replace(found.summary, classes=classes, imputed=imputed_values(model, *draws))


def by_key(record: Any) -> dict[str, Any]:
    """A dataclass's fields, without the optional ones that it lacks. Unlike `plain`, this keeps NaN and infinity."""
    pairs = ((each, getattr(record, each.name)) for each in fields(record))
    return {each.name: value for each, value in pairs if value is not None or "optional" not in each.metadata}
