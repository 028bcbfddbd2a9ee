"""The chance of being free of an event at given times: for fitted subjects, new ones, or a patient with levels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from clinfit.engine.density.prepared import PreparedModel, leave_out_empty_levels
from clinfit.engine.inference.quantities import tails
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.observations import (
    check_complete,
    check_support,
    observation_rows,
    observe,
    response_rows,
)
from clinfit.engine.model.observations.risk_windows import subjects_at_risk
from clinfit.engine.model.responses import Response
from clinfit.graph import symbols_in
from clinfit.population.fitted.curves import FRESH, Draws, chunks, slices, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import part_of, whole, with_plain_time
from clinfit.population.fitted.spans import competing_sets, follow_up_of
from clinfit.population.fitted.updating import FEWEST_EFFECTIVE_DRAWS, effective_count, update
from clinfit.population.predict.options import PredictOptions
from clinfit.population.predict.risk_paths import People, RiskPaths
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note, progress
from clinfit.support.parallel import run_all
from clinfit.support.text import counted
from clinfit.tables.writer import with_added

_DRAWS, _DRAWS_IF_AVERAGED = 2000, 200
_SUBJECTS_A_DRAW = 64  # that a new subject's chance is averaged over
_AT_ONCE = 400  # people times times


def predict_survival(
    fitted: Fitted, model: Model, sources: np.ndarray, names: list[str], options: PredictOptions
) -> pl.DataFrame:
    """A row for each person and time, with the table's columns of these `names`."""
    if not (sets := competing_sets(model)):
        raise ClinfitError("--times is for the chance of an event, and this model has no `Surv` line.")
    forecast = _Forecast(fitted, with_plain_time(model), sources, options)
    if not (frames := [frame for lines in sets for frame in forecast.frames(lines)]):
        raise sets[0][0].source.left.error("No row of the table meets this line's condition.")
    found = pl.concat(frames).sort("row", maintain_order=True)
    of_one_row = [response.column for response in model.responses if response.follow_up is None]
    if any(follow_up_of(lines[0]).is_along_records for lines in sets):
        of_one_row = [model.table.roles.time or "TIME", *(response.column for response in model.responses)]
    names = [name for name in names if name not in of_one_row]
    unwanted = {"row": True, "response": found["response"].n_unique() == 1, "given": found["given"].max() == 0}
    added = found.drop(name for name, is_unwanted in unwanted.items() if is_unwanted).get_columns()
    return with_added(model.table.frame.select(names)[found["row"]], added) if names else pl.DataFrame(added)


class _Forecast:
    def __init__(self, fitted: Fitted, model: Model, sources: np.ndarray, options: PredictOptions) -> None:
        self.fitted, self.model, self.sources, self.options = fitted, model, sources, options
        self.times, self.seed = np.array(options.horizons), fitted.seed if options.seed is None else options.seed
        self.subject = subjects_at_risk(model)
        self.levels = self._levels_of_new_subjects()

    def _levels_of_new_subjects(self) -> list[np.ndarray]:
        """For each response, the rows whose value tells of a subject that the fit has not seen."""
        model, table = self.model, self.model.table
        is_new = np.zeros(len(table), dtype=bool)
        for effect, where in model.effect_slices.items():
            [grouping] = (each for each in model.groupings if effect in each.effects)
            is_new |= self.sources[where][grouping.factor.codes] == FRESH
        if self.options.given is not None and model.has_records:
            is_new &= table.times(table.roles.time or "TIME") <= self.options.given
        found = []
        for response, rows in zip(model.responses, response_rows(model), strict=True):
            if response.follow_up is not None or not table.find(response.column):
                found.append(np.zeros_like(rows))
                continue
            has_value = table.frame[response.column].is_not_null().to_numpy()
            has_level = has_value & (table.factor(response.column).codes != table.factor(response.column).code_of("0"))
            found.append(is_new & rows & has_value & observation_rows(model, has_level)[0])
        return found

    def frames(self, lines: list[Response]) -> Iterator[pl.DataFrame]:
        people = People.of(self.model, lines[0])
        is_personal = bool(symbols_in([node for line in lines for node in line.law.nodes], "effect", "state"))
        has_levels = np.zeros(len(people.first_rows), dtype=bool)
        if self.subject is not None and is_personal:
            has_levels = np.isin(self.subject[people.first_rows], self.subject[np.any(self.levels, axis=0)])
        if has_levels.any():
            note(f"The table's levels are used for {counted(int(has_levels.sum()), 'new subject')}.")
        others, given = np.flatnonzero(~has_levels), self.options.given or 0.0
        with progress("Predicting", len(has_levels)) as show:
            for some in slices(len(others), _AT_ONCE // len(self.times)):
                own = people.take(others[some])
                yield self._frame(lines, own.first_rows, given, self._without_levels(lines, own, given, is_personal))
                show(some.stop)
            for done, person in enumerate(np.flatnonzero(has_levels), start=len(others) + 1):
                own = people.take(np.array([person]))
                yield self._frame(lines, own.first_rows, *self._with_levels(lines, own))
                show(done)

    def _without_levels(self, lines: list[Response], people: People, given: float, is_personal: bool) -> np.ndarray:
        """A new subject's chance is an average over all that it could be, so only the parameters make it uncertain."""
        fitted, paths = self.fitted, RiskPaths(self.model, lines, people, self.times, given)
        is_averaged = is_personal and (self.sources == FRESH).any()
        each = _SUBJECTS_A_DRAW if is_averaged else 1
        total = len(fitted.flat()[0])
        count = self.options.draws or (_DRAWS_IF_AVERAGED if is_averaged else min(_DRAWS, total))
        draws = Draws(fitted, np.repeat(spread_evenly(total, count), each), self.sources)

        def averaged(some: slice) -> np.ndarray:
            rng = np.random.default_rng([self.seed, some.start])
            found = paths.over(*draws.take(whole(self.model), slice(some.start * each, some.stop * each), rng))
            free, joint = (values.reshape(-1, each, *values.shape[1:]) for values in np.broadcast_arrays(*found))
            chance = joint.mean(axis=1) / free.mean(axis=1)
            noise = (joint - chance[:, None] * free).var(axis=1) / max(each - 1, 1) / free.mean(axis=1) ** 2
            return np.array([chance, noise])

        with np.errstate(all="ignore"):
            jobs = chunks(count, each * max(paths.size, self.model.effect_count))
            chances, noise = np.concatenate(run_all(averaged, jobs, self.options.threads), axis=1)
            mean = chances.mean(axis=0)
            # Averaging over so few subjects adds a known variance, which is taken out again.
            kept = np.sqrt(np.clip(1 - noise.mean(axis=0) / (chances.var(axis=0) + 1e-300), 0, 1))
            summary = self._summary(mean, mean + kept * (chances - mean))
            if (estimate := fitted.estimate) is not None and not is_averaged:
                free, joint = paths.over(
                    estimate.parameters[None], np.append(estimate.effects, [0, 0])[None, self.sources]
                )
                summary[0] = (joint / free)[0]
        return summary

    def _with_levels(self, lines: list[Response], people: People) -> tuple[float, np.ndarray]:
        """The patient's effects are weighted by the levels, and by having stayed free of events."""
        assert self.subject is not None
        rows = np.flatnonzero(self.subject == self.subject[people.row[0]])
        model, levels = part_of(self.model, rows).model, [each[rows] for each in self.levels]
        if (given := self.options.given) is None:
            if not model.has_records:
                raise ClinfitError(
                    "The table has levels, so its patients were then free of the event. Say until when, with --given."
                )
            given = float(model.table.times(model.table.roles.time or "TIME")[np.any(levels, axis=0)].max())
        rng = np.random.default_rng([self.seed, rows[0]])
        draws = update(self._scored(model, levels), self.fitted.flat()[0], self.options.draws or _DRAWS, rng)
        own = replace(people, row=np.searchsorted(rows, people.row))
        free, joint = RiskPaths(model, lines, own, self.times, given).over(draws.parameters, draws.effects)
        weights = np.nan_to_num(free.ravel())
        if not weights.any():
            raise ClinfitError(
                f"Under the model, the patient of {model.table.row_name(0)} cannot last until {given:g}."
            )
        if min(draws.effective, effective_count(weights)) < FEWEST_EFFECTIVE_DRAWS:
            note(
                f"The model hardly expects the patient of {model.table.row_name(0)}, whose chances are therefore rough."
            )
        chosen = rng.choice(len(weights), 5 * len(weights), p=weights / weights.sum())
        return given, self._summary(np.nansum(joint, axis=0) / weights.sum(), joint[chosen] / free[chosen])

    def _scored(self, model: Model, levels: list[np.ndarray]) -> PreparedModel:
        """The model with only these levels for observations."""
        kept = {response: rows for response, rows in zip(model.responses, levels, strict=True) if rows.any()}
        model, options = replace(model, responses=list(kept)), self.fitted.recipe.options
        prepared = PreparedModel(model, observe(model, options.lloq), self.fitted.prepared.guesses, options)
        for observed, rows in zip(prepared.observations.by_response, kept.values(), strict=True):
            observed.used = observed.used & rows
        check_complete(model, [observed.used for observed in prepared.observations.by_response])
        leave_out_empty_levels(prepared)
        check_support(model, prepared.observations)
        return prepared

    def _summary(self, estimate: np.ndarray, draws: np.ndarray) -> np.ndarray:
        low, high = tails(self.options.level)
        return np.array([estimate, *np.quantile(draws, [low, high, 0.5], axis=0)])

    def _frame(self, lines: list[Response], rows: np.ndarray, given: float, summary: np.ndarray) -> pl.DataFrame:
        labels = [line.label for line in lines]
        labels = labels if len(lines) == 1 else ["no event", *(f"risk of {label}" for label in labels)]
        person, outcome, time = np.indices(summary.shape[1:]).reshape(3, -1)
        keys = {"row": rows[person], "response": np.array(labels)[outcome], "given": given, "t": self.times[time]}
        values = dict(zip(("estimate", "lower", "upper", "median"), summary.reshape(4, -1), strict=True))
        return pl.DataFrame(keys | values)
