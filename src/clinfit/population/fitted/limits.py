"""Censoring simulated values as a table's own were, and writing the flags that then say so."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import polars as pl

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.censoring import ABOVE, BELOW, marked_rows
from clinfit.engine.model.responses import MEASURED, CensorRule, Response
from clinfit.graph import Node, evaluate, symbols_in
from clinfit.graph.traversal import nodes_under
from clinfit.language import columns_in, data_values
from clinfit.language.expressions import cell_reader
from clinfit.support.arrays import uniform
from clinfit.support.errors import ClinfitError
from clinfit.tables.factors import fold

_MOST_CODES = 12  # tried for each column of flags

Code = float | str


def lower_limits(value: np.ndarray, is_censored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each observation's lower limit. A measured one's is not in the table, so it is drawn from the limits below its
    value, by Kaplan and Meier's estimate of their distribution. With one limit throughout, that is the one.
    """
    limits, measured = np.where(is_censored, value, -np.inf), value[~is_censored]
    if is_censored.any():
        known, counts = np.unique(value[is_censored], return_counts=True)
        at_or_below = np.cumsum(counts) + np.searchsorted(np.sort(measured), known)
        hazard = np.append(0, np.cumsum(-np.log(np.maximum(1 - counts / at_or_below, 1e-100))))
        reached = hazard[np.searchsorted(known, measured, "right")] - rng.exponential(size=len(measured))
        limits[~is_censored] = np.append(-np.inf, known)[np.searchsorted(hazard, reached)]
    return limits


class SimulatedLimits:
    """Censors simulated responses by `lloq` and by the model's `censor` lines. `rows` are each response's."""

    def __init__(self, model: Model, rows: Mapping[Response, np.ndarray]) -> None:
        self.model, self.rows = model, rows
        self.rules = [(response, rule) for response in rows for rule in response.censoring]
        fixed = [*model.nodes, *(response.rows for response in model.responses)]
        fixed += [rule.threshold for _, rule in self.rules if rule.threshold is not None]
        self.taken = {*columns_in(fixed), *(response.column for response in model.responses)}
        roles = model.table.roles
        records = set(roles.record_columns) - {roles.censoring, roles.limit}
        read = columns_in(rule.condition for _, rule in self.rules)
        self.flags = [name for name in read if name not in self.taken | records]

    def censored(
        self, drawn: Mapping[Response, np.ndarray], rng: np.random.Generator, lloq: float | None
    ) -> tuple[dict[Response, np.ndarray], list[pl.Series]]:
        """The values, with limits in place of those beyond them, and the columns of flags, written anew."""
        values, sides = {}, {}
        for response, own in drawn.items():
            if lloq is None and not response.censoring:
                values[response], sides[response] = own, uniform(0, len(own))
                continue
            floor, ceiling = (self._limits(response, side, rng) for side in (BELOW, ABOVE))
            if lloq is not None and response is self.model.responses[0]:
                floor = np.full(len(own), _usable(response, lloq))
            reach = 0.5 if response.law.distribution.is_discrete and response.censoring else 0  # a count's includes it
            side = np.select([own < floor + reach, own > ceiling - reach], [BELOW, ABOVE])
            sides[response] = np.where(self.rows[response], side, 0)
            values[response] = np.clip(own, floor, ceiling)
        return values, [*self._standard_flags(sides, lloq), *self._own_flags(values, sides)] if drawn else []

    def _limits(self, response: Response, side: int, rng: np.random.Generator) -> np.ndarray:
        """Each row's limit on one side: what a condition compares the response with, or as the table's rows show."""
        table, rules = self.model.table, [rule for rule in response.censoring if rule.side == side]
        limits = np.full(len(table), -np.inf)  # signed, so that every limit is a lower one
        for rule in rules:
            if rule.threshold is not None and set(columns_in([rule.threshold])) <= set(table.names):
                limits = np.fmax(limits, side * data_values([rule.threshold], table)[0])
        if table.find(response.column) and (rules := [rule for rule in rules if rule.threshold is None]):
            value = table.censored_numbers(response.column, lloq=0.0)[0]
            rows = self.rows[response] & ~np.isnan(value)
            is_censored = np.any([marked_rows(table, rule, rows, value) for rule in rules], axis=0)
            limits[rows] = np.maximum(limits[rows], lower_limits(side * value[rows], is_censored[rows], rng))
        return side * limits

    def _standard_flags(self, sides: Mapping[Response, np.ndarray], lloq: float | None) -> Iterator[pl.Series]:
        """CENS, BLQ and LIMIT for the simulated values, in place of those that went with the table's own."""
        roles, first = self.model.table.roles, self.model.responses[0]
        is_below = sides.get(first, uniform(0, len(self.model.table))) == BELOW
        needs_flag = lloq is not None and not first.censoring
        for name in [roles.censoring or ("CENS" if needs_flag else None), *roles.below_limit_flags]:
            if name and name not in {*self.taken, *self.flags} and not first.is_never_censored:
                yield pl.Series(name, is_below.astype(np.int64))
        if roles.limit and roles.limit not in self.taken and (roles.censoring or self.rules or needs_flag):
            yield pl.Series(roles.limit, np.full(len(is_below), np.nan), nan_to_null=True)

    def _own_flags(
        self, values: Mapping[Response, np.ndarray], sides: Mapping[Response, np.ndarray]
    ) -> list[pl.Series]:
        """For each row, the first codes under which every condition is true just where it should be."""
        if not self.rules:
            return []
        options = [self._codes(name) for name in self.flags]
        choices, chosen = list(product(*options)), np.full(len(self.model.table), -1)
        for number, choice in enumerate(choices):
            codes = dict(zip(self.flags, choice, strict=True))
            fits = np.all([self._fits(response, values[response], sides[response], codes) for response in values], 0)
            chosen[fits & (chosen < 0)] = number
        if (chosen < 0).any():
            raise self.rules[0][1].source.right.error(
                f"No flag makes this fit the value simulated in {self.model.table.row_name(chosen.argmin())}. "
                "Use a column of flags, as in `flag == 1`, or a limit that is included, as in `y <= 0.5`."
            )
        return [
            _series(name, [choice[place] for choice in choices]).gather(chosen) for place, name in enumerate(self.flags)
        ]

    def _codes(self, name: str) -> list[Code]:
        """What a column of flags could hold: first what it does hold, and then what the conditions name."""
        table, conditions = self.model.table, [rule.condition for _, rule in self.rules]
        labels = [leaf.detail[1][1] for leaf in symbols_in(conditions, "level") if leaf.detail[1][0] == name]
        if labels:
            held = table.factor(name).levels if name in table.names else ()
            return list(dict.fromkeys([*held[:_MOST_CODES], *labels, "no", "yes"]))
        numbers = np.unique(table.numbers(name)) if name in table.names else np.zeros(0)
        named = [float(node.detail) for node in nodes_under(conditions) if node.op == "constant"]
        return list(dict.fromkeys([*numbers[np.isfinite(numbers)][:_MOST_CODES].tolist(), 0.0, 1.0, *named]))

    def _fits(self, response: Response, values: np.ndarray, sides: np.ndarray, codes: Mapping[str, Code]) -> np.ndarray:
        fits = np.ones(len(values), dtype=bool)
        for side in {rule.side for rule in response.censoring}:
            holds = [self._holds(rule, values, codes) for rule in response.censoring if rule.side == side]
            fits &= np.any(holds, axis=0) == (sides == side)
        return fits | ~self.rows[response] | np.isnan(values)

    def _holds(self, rule: CensorRule, values: np.ndarray, codes: Mapping[str, Code]) -> np.ndarray:
        cells = cell_reader(self.model.table)

        def read(leaf: Node) -> np.ndarray:
            if leaf is MEASURED:
                return values
            kind, name = leaf.detail
            if kind == "level" and name[0] in codes:
                return np.array(float(fold(str(codes[name[0]])) == fold(name[1])))
            return np.array(codes[name]) if name in codes else cells(leaf)

        return np.broadcast_to(evaluate([rule.condition], read)[0] == 1, len(values))


def _usable(response: Response, lloq: float) -> float:
    can_flag = any(rule.side == BELOW for rule in response.censoring)
    if (response.censoring or response.is_never_censored) and not can_flag:
        raise ClinfitError(
            f"With --lloq, the model needs a line that can mark such rows: `censor {response.column} below BLQ == 1`."
        )
    return lloq


def _series(name: str, codes: list[Code]) -> pl.Series:
    series = pl.Series(name, codes)
    return series.cast(pl.Int64) if series.dtype.is_float() and (series % 1 == 0).all() else series
