"""One replicate: simulate the design under its truth, and fit the result as `fit` would."""

from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.density.prepared import bind_table, prepare
from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.quantities import held_quantities, quantities
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.model.latents import Imputed, Latent
from clinfit.engine.model.model import Model
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.engine.model.responses import MEASURED
from clinfit.graph import ONE, symbols_in
from clinfit.language import Coding, columns_in
from clinfit.language.expressions import blank_rows
from clinfit.population.fitted.page import is_readable
from clinfit.population.fitted.random_draws import draw_effects
from clinfit.population.simulate.simulator import Simulator
from clinfit.population.study.truths import Truths
from clinfit.support.documents import optional
from clinfit.support.errors import ClinfitError
from clinfit.support.stopwatch import Stopwatch
from clinfit.support.text import listed
from clinfit.tables import Table

RANK_DRAWS = 99  # so few of a converged posterior's draws are as good as independent; a rank is 0 to 99


@dataclass(frozen=True)
class Recovery:
    """A parameter's truth, and what one fit made of it. None, from a journal, stands for NaN."""

    truth: float | None
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None
    rank: int | None = optional()  # of the truth among a posterior's draws


@dataclass(frozen=True)
class Replicate:
    """One replicate, as the journal saves it. One that could not be fitted has no parameters."""

    replicate: int
    converged: bool
    problems: list[str]
    parameters: dict[str, Recovery]
    censored: float | None = optional()  # the share of the observations
    cpu_seconds: float = 0.0


@dataclass(frozen=True)
class Plan:
    """All that a replicate depends on, beside its number."""

    text: str
    design: Table
    options: ModelOptions
    coding: Coding | None
    estimates: dict[str, float]  # true values from a fit, if the model is one
    values: dict[str, float]  # and from the user
    method: str
    settings: FitSettings


class Replicator:
    """Runs replicates by number. The simulation is compiled once; each fit starts afresh, blind to the truth."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.model = bind_table(plan.text, plan.design, plan.options, plan.coding, needs_response=False)
        _refuse_unsuited(self.model, plan.options.lloq)
        self.truths = Truths(self.model, plan.estimates, plan.values)
        self.unjudged = _of_kept_values(self.model)
        if drawn := [parameter.name for parameter in self.truths.drawn if parameter.name in self.unjudged]:
            raise ClinfitError(
                f"A study keeps the design's values of a `missing` column, so it cannot draw {listed(drawn)}. "
                "Give each a value that suits the design, with --set NAME=VALUE."
            )
        self.simulator = Simulator(self.model, {parameter.name: np.nan for parameter in self.model.free}, {})
        self.on_link_scale = [
            p
            for p, held in self.truths.given.items()
            if p.is_linked and not is_readable(p.natural_link.name, [p.to_natural(held)])
        ]
        mentioned = columns_in([*self.model.nodes, *(response.rows for response in self.model.responses)])
        flags = [name for name in plan.design.roles.below_limit_flags if name not in mentioned]
        self.design = replace(plan.design, frame=plan.design.frame.drop(flags))  # those described other values

    def __call__(self, number: int) -> Replicate:
        stopwatch = Stopwatch()
        with stopwatch.phase("whole"):
            try:
                outcome = self._fitted(number)
            except ClinfitError as error:
                outcome = Replicate(number, False, [str(error)], {})
        return replace(outcome, cpu_seconds=stopwatch.cpu["whole"])

    def simulated(self, number: int) -> tuple[dict[str, float], Table, int]:
        """A replicate's truth, its table, and the seed of its fit."""
        rng = np.random.default_rng([self.plan.settings.seed, 4, number])
        parameters = self.truths.draw(rng)
        effects = draw_effects(self.model, parameters[None], rng)[0]
        (curve, *columns), _ = self.simulator.columns_at(parameters, effects, rng, self.plan.options.lloq)
        drawn = {column.name: column for column in columns[len(self.simulator.individual) :]}
        for response, rows in zip(self.model.responses, self.simulator.rows, strict=True):
            if response.follow_up is not None:
                continue
            is_lost = ~np.isfinite(drawn[response.column].to_physical().to_numpy()) & (curve.to_numpy() != 0)
            if (is_lost := is_lost & rows & self.simulator.is_observation).any():
                row = self.design.row_name(is_lost.argmax())
                raise ClinfitError(
                    f"The model has no value in {row}: a solve failed, or the truth is impossible there."
                )
        truth = {name: float(value) for name, value in self._quantities(self.model, parameters).items()}
        table = self.design.with_columns(drawn) if drawn else self.design
        if (events := self.simulator.events) is not None:
            frame, rows = events.rewritten(table.frame, (), parameters, effects, rng)
            table = table.take(rows)
            table = table.with_columns(
                {c.name: c for c in frame if not c.equals(table.frame.get_column(c.name, default=c[:0]))}
            )
        return truth, table, int(rng.integers(2**31))

    def _quantities(self, model: Model, parameters: np.ndarray) -> dict[str, np.ndarray]:
        """The values to judge, by name. An intercept whose truth lies far outside the data is on its link's scale."""
        held = held_quantities(model, parameters)
        return quantities(model, parameters) | {p.name: held[p.name] for p in self.on_link_scale if p.name in held}

    def _fitted(self, number: int) -> Replicate:
        plan, (truth, table, seed) = self.plan, self.simulated(number)
        prepared = prepare(plan.text, table, plan.options, plan.coding)
        if prepared.model.latents:  # the truth says which class has which label, and no more
            like = {
                p.name: truth[p.name] if p in self.on_link_scale else p.to_held(truth[p.name]) for p in self.model.free
            }
            prepared = prepared.with_model(replace(prepared.model, labelled_like=like))
        method, settings = METHODS[plan.method], replace(plan.settings, seed=seed)
        if not method.is_posterior:
            settings = replace(settings, draws=10)  # they serve predictions, which a study does not make
        found = method.estimate(prepared, settings, Stopwatch())
        rows, problems = found.summary.parameters, found.summary.diagnostics.problems
        if rows.keys() != truth.keys():
            raise ClinfitError("Too few of the simulated rows could be used to estimate every parameter.")
        ranks = _ranks(truth, self._quantities(prepared.model, found.parameters), seed) if method.is_posterior else {}
        labels, recovered = {parameter.name: parameter.held_name for parameter in self.on_link_scale}, {}
        for name, natural in rows.items():
            if name in self.unjudged:
                continue
            row = natural.linked if name in labels and natural.linked else natural
            interval = row.estimate, row.se, row.lower, row.upper
            recovered[labels.get(name, name)] = Recovery(truth[name], *interval, rank=ranks.get(name))
        censored = prepared.observations.censored / prepared.observations.count
        return Replicate(number, not problems, problems, recovered, censored=censored)


def _of_kept_values(model: Model) -> list[str]:
    """The parameters of a `missing` line whose column has values. Those are not simulated, so they have no truth."""
    lines: list[Imputed | Latent] = [*model.imputed, *model.latents]
    kept = [each for each in lines if each.column and not blank_rows(model.table, each.column).all()]
    return [leaf.detail[1] for leaf in symbols_in([node for each in kept for node in each.nodes], "parameter")]


def _ranks(truth: dict[str, float], posterior: dict[str, np.ndarray], seed: int) -> dict[str, int]:
    """Each truth's rank among its draws. Ties, as in a derived quantity with few values, are broken at random."""
    ranks, rng = {}, np.random.default_rng([seed, 4])
    for name, draws in posterior.items():
        thinned = draws.ravel()[np.linspace(0, draws.size - 1, RANK_DRAWS).astype(int)]
        ranks[name] = int((thinned < truth[name]).sum() + rng.integers((thinned == truth[name]).sum() + 1))
    return ranks


def _refuse_unsuited(model: Model, lloq: float | None) -> None:
    if not model.free:
        raise ClinfitError("Every parameter is fixed, so there is nothing to estimate. Give true values with --set.")
    for response in model.responses:
        if response.transform is not MEASURED and response.untransformed(2 * ONE) is 2 * ONE:
            raise response.source.left.error("A study cannot simulate the column behind this. Name a plain column.")
        if lloq is not None and response.law.distribution.is_discrete and not response.follow_up:
            raise ClinfitError(f"--lloq does not go with `{response.label}`: a count cannot be censored.")
    if lloq is not None and len({response.column for response in model.responses if not response.follow_up}) != 1:
        raise ClinfitError("--lloq is one limit, so it needs a model with one column of levels.")
    for line in outline_of(model.text).weights:
        raise line.left.error("A study draws one value for each row. Give each case a row, in place of the weights.")
    if model.table.roles.censoring in columns_in(model.nodes):
        raise ClinfitError("A study writes the column CENS anew, so the model cannot read it. Rename it.")
