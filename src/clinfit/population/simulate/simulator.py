"""Simulating a table's rows from a model with given values, or from a fit."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.dosing import check_dosing
from clinfit.engine.model.observations.observations import check_complete, observation_rows, response_rows
from clinfit.engine.model.parameters import Role
from clinfit.engine.model.reading.categories import are_numbered
from clinfit.engine.model.responses import Response
from clinfit.graph import Node, symbols_in
from clinfit.population.fitted.limits import SimulatedLimits
from clinfit.population.fitted.random_draws import draw_effects, draw_response, noise_nodes
from clinfit.population.simulate.event_rows import EventRows, without_ends_of_follow_up
from clinfit.population.simulate.feedback import Drawn, ResponseFeedback, drawing_order, fed_back
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note, progress
from clinfit.support.parallel import run_all
from clinfit.support.text import counted, listed

MOST_CELLS = 300_000_000  # in the whole result


class Simulator:
    """Simulates replicates of a table, each under one of `draws`. Those and `typical` go by name, and may be empty."""

    def __init__(self, model: Model, typical: Mapping[str, float], draws: Mapping[str, np.ndarray]) -> None:
        self.model, self.draws = model, draws
        self.typical = np.array([typical.get(parameter.name, np.nan) for parameter in model.free])
        self.unknown = [parameter for parameter in model.free if parameter.name not in typical]
        self.rows = without_ends_of_follow_up(model, response_rows(model))
        self.is_observation = observation_rows(model, np.zeros(len(model.table), dtype=bool))[0]
        self.notes = [*model.notes, *check_dosing(model, is_fitting=False)]
        check_complete(model, [rows & self.is_observation for rows in self.rows])
        curves = [response.curve for response in model.responses]
        if lacking := self._lacking(curves):
            raise ClinfitError(
                f"There is no value for {listed(lacking)}. Give each with a `fix` line, or with --set NAME=VALUE."
            )
        self.has_effects = self._can_draw_effects()
        drawn = [response for response in model.responses if self._can_draw(response)]
        self.noisy = [response for response in drawn if response.follow_up is None]
        self.events = None
        if lines := [response for response in drawn if response.follow_up is not None]:
            measured = [self._rows_of(response) for response in model.responses if response.follow_up is None]
            self.events = EventRows(model, lines, np.any([np.zeros_like(self.is_observation), *measured], axis=0))
            self.notes += self.events.notes
        self.limits = SimulatedLimits(model, {response: self._rows_of(response) for response in self.noisy})
        shown = [predictor.name for predictor in model.sketch.predictors if not predictor.is_plain]
        shown += [latent.name for latent in model.latents if latent.column is None]
        shown += model.system.compartments if model.system else []
        self.individual = {
            name: model.individual[name]
            for name in shown
            if self.has_effects and not self._lacking([model.individual[name]])
        }
        outputs = [
            *curves,
            *self.individual.values(),
            *(node for response in self.noisy for node in noise_nodes(response)),
        ]
        if taken := [name for name in self.individual if name in ("PRED", "IPRED")]:
            raise ClinfitError(f"`{taken[0]}` names a column of the result. Give that parameter another name.")
        self.outputs = list(dict.fromkeys(outputs))
        self.pointwise = Pointwise(Layout(model), self.outputs)
        stages, leaves = drawing_order(model, self.noisy), fed_back(model, self.noisy)
        self._feedback = ResponseFeedback(model, self.outputs, leaves, stages) if leaves else None

    def _lacking(self, nodes: list[Node]) -> list[str]:
        needed = set(symbols_in([*nodes, *(self.model.system.nodes if self.model.system else [])]))
        return [parameter.name for parameter in self.unknown if parameter.symbol in needed]

    def _can_draw_effects(self) -> bool:
        lacking = [parameter.name for parameter in self.unknown if parameter.role in (Role.SD, Role.CORRELATION)]
        if lacking:
            note(f"There is no value for {listed(lacking)}, so only the typical subject is simulated.")
        return not lacking

    def _can_draw(self, response: Response) -> bool:
        lacking = self._lacking(response.law.nodes)
        if self.model.table.find(response.column) and (lacking or not self.has_effects):
            cause = f"There is no value for {listed(lacking)}, so " if lacking else ""
            note(f"{cause}`{response.column}` is not simulated, and holds the table's own values.")
        return self.has_effects and not lacking

    def run(self, replicates: int, seed: int, threads: int | None, lloq: float | None) -> pl.DataFrame:
        table = self.model.table
        most = max(MOST_CELLS // (len(table) * (len(table.names) + len(self.outputs) + 3)), 1)
        if not 1 <= replicates <= most:
            raise ClinfitError(f"replicates must be from 1 to {most:,} for a table of this size, not {replicates:,}.")
        if replicates > 1 and "replicate" in table.names:
            raise ClinfitError("The result numbers its replicates in `replicate`, which the table has too. Rename it.")
        at_typical = self.pointwise.at(self.typical)
        predicted, given = self._curve("PRED", at_typical), table.frame.drop(self.model.history.columns)

        def replicate(number: int) -> tuple[pl.DataFrame, int]:
            rng = np.random.default_rng([seed, number])
            frame, undrawn = self._replicate(given.with_columns(predicted), at_typical, rng, lloq)
            numbered = frame if replicates == 1 else frame.select(pl.lit(number + 1).alias("replicate"), pl.all())
            return numbered, undrawn

        with progress("Simulating", replicates) as show:
            frames, undrawn = zip(*run_all(replicate, range(replicates), threads, show), strict=True)
        result = pl.concat(frames, how="vertical_relaxed")
        if failed := failed_rows(result) or sum(undrawn):
            causes = "a solve failed, or a value is impossible"
            if self.model.has_records and self.model.records.steady.any():
                causes += ", or there is no steady state because some amount keeps growing"
            note(f"The model has no value on {counted(failed, 'row')}: {causes}.")
        return result

    def _undrawn_rows(self, result: pl.DataFrame) -> int:
        """A curve can have a value that the response's distribution cannot take, such as a probability of 1.5."""
        is_undrawn = np.zeros(len(result), dtype=bool)
        for response in self.noisy:
            is_undrawn |= result[_simulated_name(response)].is_null().to_numpy() & self._rows_of(response)
        return int(is_undrawn.sum())

    def _rows_of(self, response: Response) -> np.ndarray:
        return self.rows[self.model.responses.index(response)] & self.is_observation

    def _curve(self, name: str, values: np.ndarray) -> pl.Series:
        """Each row's own response's curve. A row that no response claims takes the first one's if it is an event."""
        curves = [values[self.outputs.index(response.curve)] for response in self.model.responses]
        curve = curves[0] if len(curves) == 1 else np.select(self.rows, curves, curves[0])
        is_claimed = np.any(self.rows, axis=0)
        return _series(name, curve, (is_claimed & self.is_observation) | (~self.is_observation & ~np.isnan(curve)))

    def _replicate(
        self, frame: pl.DataFrame, at_typical: np.ndarray, rng: np.random.Generator, lloq: float | None
    ) -> tuple[pl.DataFrame, int]:
        """The frame with new subjects and their responses, and the number of those that could not be drawn."""
        model, parameters = self.model, self.typical
        if not self.has_effects:
            return frame, 0
        if self.draws:
            chosen = rng.integers(len(next(iter(self.draws.values()))))
            parameters = np.array([self.draws[parameter.name][chosen] for parameter in model.free])
        effects = draw_effects(model, parameters[None], rng)[0]
        columns, typical = self.columns_at(
            parameters, effects, rng, lloq, None if self.draws or model.groupings else at_typical
        )
        frame = frame.with_columns(columns if typical is None else [self._curve("PRED", typical), *columns])
        undrawn = self._undrawn_rows(frame)
        if self.events is not None:
            curves = ["PRED", "IPRED", *(model.system.compartments if model.system else [])]
            frame = self.events.rewritten(frame, curves, parameters, effects, rng)[0]
        return frame, undrawn

    def columns_at(
        self,
        parameters: np.ndarray,
        effects: np.ndarray,
        rng: np.random.Generator,
        lloq: float | None,
        values: np.ndarray | None = None,
    ) -> tuple[list[pl.Series], np.ndarray | None]:
        """IPRED, the individual values, and then the simulated responses and their censoring.

        Where a model reads its earlier responses, the typical subject's outputs follow the draws, and come second.
        `values` are the outputs, if they are known.
        """

        def draw(outputs: np.ndarray, responses: Sequence[Response]) -> Drawn:
            of_node = dict(zip(self.outputs, outputs, strict=True))
            return {r: draw_response(self.model, r, [of_node[n] for n in noise_nodes(r)], rng) for r in responses}

        if self._feedback is not None:
            values, typical, drawn = self._feedback.run(parameters, effects, draw, self._rows_of)
            return self._columns(values, drawn, rng, lloq), typical
        values = self.pointwise.at(parameters, effects) if values is None else values
        return self._columns(values, draw(values, self.noisy), rng, lloq), None

    def _columns(
        self, values: np.ndarray, drawn: Drawn, rng: np.random.Generator, lloq: float | None
    ) -> list[pl.Series]:
        of_node = dict(zip(self.outputs, values, strict=True))
        columns = [
            self._curve("IPRED", values),
            *(pl.Series(name, of_node[node], nan_to_null=True) for name, node in self.individual.items()),
        ]
        censored, flags = self.limits.censored(drawn, rng, lloq)
        simulated: dict[str, np.ndarray] = {}
        for response, own in censored.items():
            name = _simulated_name(response)
            others = simulated.get(name, np.nan if self._feedback is None else self._feedback.given(name))
            simulated[name] = np.where(self._rows_of(response), own, others)
        return [*columns, *(self._as_written(name, own) for name, own in simulated.items()), *flags]

    def _as_written(self, name: str, values: np.ndarray) -> pl.Series:
        """A simulated column, with ordered categories under their labels."""
        cells = pl.Series(name, values, nan_to_null=True)
        scales = {each.law.distribution.categories for each in self.noisy if _simulated_name(each) == name}
        labels = [label for scale in scales for _, label in scale]
        if len(scales) > 1 or are_numbered(labels):
            return cells
        return pl.Series(name, labels, pl.Enum(labels)).gather(cells.cast(pl.Int64) - 1)


def _simulated_name(response: Response) -> str:
    return response.column if response.can_be_undone else response.label


def _series(name: str, values: np.ndarray, applies: np.ndarray) -> pl.Series:
    cells = pl.Series(name, values)
    return cells if applies.all() else cells.set(pl.Series(~applies), None)


def failed_rows(simulated: pl.DataFrame) -> int:
    """A curve is null on a row where it does not apply, and NaN where it could not be computed."""
    return simulated.select(pl.any_horizontal(pl.col("^I?PRED$").cast(pl.Float64, strict=False).is_nan()).sum()).item()
