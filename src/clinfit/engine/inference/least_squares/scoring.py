"""The compiled height, gradient and information of fits without group effects: one fit, or one for each group of rows.

With one unknown scale and weights that the data fix, the height is minus half the weighted sum of squares. Otherwise it
is the log-likelihood, which for a normal response is extended least squares.
"""

import math
from functools import cached_property
from itertools import product

import numpy as np

from clinfit.engine.compiler import Kernel
from clinfit.engine.density.layout import Layout, RowPass
from clinfit.engine.density.likelihood import ResponseTerm, score
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.least_squares.marquardt import Scores
from clinfit.engine.model.families.family import SPREADS
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.population import Population
from clinfit.graph import ONE, ZERO, Node, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, log, select
from clinfit.graph.loops import Buffer, branch
from clinfit.graph.matrices import lower_entries, lower_pairs
from clinfit.graph.node import Loop
from clinfit.language.expressions import is_data


def spreads_of(prepared: PreparedModel) -> list[Parameter]:
    """The parameters that scale a normal response's sd, or a part of it."""
    if not all(response.law.distribution.is_gaussian for response in prepared.model.responses):
        return []
    noise = [p for p in prepared.model.free if p.is_noise and p.role is Role.VALUE]
    return [p for p in noise if p.place in SPREADS or p.as_written().link.name == "log"]


def is_confined(spread: Parameter) -> bool:
    """Whether a `lower` or `upper` line or a link bounds a spread, whose coordinate is then not its log."""
    return spread.as_written().bounds() != (ZERO, None)


def common_scale(prepared: PreparedModel) -> Parameter | None:
    """The parameter that every sd is a known multiple of, if all responses are exactly normal and it has no bounds."""
    laws = [response.law for response in prepared.model.responses]
    if prepared.observations.censored or any(
        not law.distribution.is_gaussian or law.is_truncated or "sd" not in law.named_args for law in laws
    ):
        return None
    scales = [p for p in prepared.model.free if p.symbol in symbols_in([law.args[1] for law in laws])]
    if len(scales) != 1 or scales[0] not in spreads_of(prepared) or is_confined(scales[0]):
        return None
    return scales[0] if all(_is_multiple(law.args[1], scales[0].symbol) for law in laws) else None


def _is_multiple(node: Node, leaf: Node) -> bool:
    if node.op == "div" or (node.op == "mul" and is_data(node.args[1])):
        return is_data(node.args[1]) and _is_multiple(node.args[0], leaf)
    return is_data(node.args[0]) and _is_multiple(node.args[1], leaf) if node.op == "mul" else node is leaf


class Scoring:
    """The compiled kernel that scores the fits. `searched` lists the coordinates to find: all but a common scale.

    After a subject's score come its sum of squared residuals and the sum of its log weights.
    """

    def __init__(self, prepared: PreparedModel, layout: Layout, fit_of_subject: np.ndarray) -> None:
        # The residuals give a spread, whatever bounds a prior would set.
        prepared = prepared.without_priors(spread for spread in spreads_of(prepared) if not spread.has_default_prior)
        self.prepared, self.layout = prepared, layout
        self.population = Population(prepared.model, prepared.guesses)
        self.scale = common_scale(prepared)
        self.searched = [i for i, parameter in enumerate(prepared.model.free) if parameter is not self.scale]
        self.fits, size = int(fit_of_subject.max()) + 1, len(self.searched)
        self.fields = 1 + size + len(lower_pairs(size))
        lanes = layout.lanes
        self.fit_of_lane = fit_of_subject[lanes.order]
        trials, is_running = Buffer("trials", self.fits * size), Buffer("is_running", self.fits)
        by_subject = Buffer("by_subject", (self.fields + 2) * lanes.count)

        fit = lanes.of_subject(fit_of_subject)
        if_running = branch(is_running.gather(fit, lanes.blocks), lanes.blocks)
        point = [trials.gather(fit * size + i, if_running) for i in range(size)]
        stores = [
            by_subject.store(lanes.field(i), node, if_running)
            for i, node in enumerate(self._outputs(point, if_running))
        ]
        self.kernel = Kernel(stores, [trials, is_running, by_subject], layout.width)

    @classmethod
    def of_one_fit(cls, prepared: PreparedModel, layout: Layout) -> "Scoring":
        return cls(prepared, layout, np.zeros(layout.lanes.count, dtype=int))

    @cached_property
    def observations_by_subject(self) -> np.ndarray:
        return np.bincount(self.layout.subject_of_row, self.prepared.observations.cases, self.layout.lanes.count)

    @cached_property
    def scale_at_zero(self) -> float:
        """The common scale where its coordinate is 0."""
        assert self.scale is not None
        free = self.prepared.model.free
        return float(self.population.natural(np.zeros(len(free)))[free.index(self.scale)])

    def _outputs(self, point: list[Node], parent: Loop) -> list[Node]:
        population, likelihood = self.population, self.prepared.likelihood
        leaves = list(population.coordinates.values())
        inputs = {leaves[i]: node for i, node in zip(self.searched, point, strict=True)}
        values = population.values_at(inputs)
        rows = RowPass(self.layout, parent, values | ({self.scale.symbol: ONE} if self.scale else {}), lambda *_: [])
        residuals = [term.squared_residual(rows) for term in likelihood.terms]
        squares = add_up(node for node in residuals if node is not None)
        row_height = -0.5 * squares if self.scale else likelihood.log_density(rows)
        height, slopes, information = score(rows, row_height, likelihood.information(rows), point)
        # Where a family gives no information on a coordinate, the rows' squared scores stand in.
        if lacking := [i for i in range(len(point)) if information[i][i] is ZERO]:
            [row_slopes] = jacobian([row_height], point)
            for i, j in product(lacking, repeat=2):
                information[i][j] = rows.loop.total(row_slopes[i] * row_slopes[j])
        log_weights = [_log_weight(term, rows) for term in likelihood.terms] if self.scale else []
        sums = map(rows.loop.total, (squares, add_up(log_weights)))
        return [height, *slopes, *lower_entries(information), *sums]

    def information(self, fields: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each fit's information over the searched coordinates. `counts` are the fits' numbers of observations."""
        size = len(self.searched)
        matrix = np.zeros((len(fields), size, size))
        rows, columns = np.tril_indices(size)
        matrix[:, rows, columns] = matrix[:, columns, rows] = fields[:, 1 + size : self.fields]
        return matrix if self.scale is None else matrix / _variance(fields[:, 0], counts)[:, None, None]

    def whole_information(self, fields: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The information with a row and a column for the common scale too."""
        free, searched = self.prepared.model.free, np.array(self.searched)
        matrix = np.zeros((len(fields), len(free), len(free)))
        matrix[:, searched[:, None], searched] = self.information(fields, counts)
        if self.scale is not None:
            matrix[:, free.index(self.scale), free.index(self.scale)] = 2 * counts
        return matrix

    def all_coordinates(self, points: np.ndarray, heights: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The points completed by a common scale at its most likely value."""
        free = self.prepared.model.free
        complete = np.zeros((*points.shape[:-1], len(free)))
        complete[..., self.searched] = points
        if self.scale is not None:
            complete[..., free.index(self.scale)] = 0.5 * np.log(_variance(heights, counts) / self.scale_at_zero**2)
        return complete

    def deviances(self, fields: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """-2 log-likelihood."""
        if self.scale is None:
            return -2 * fields[..., 0]
        return counts * (np.log(2 * math.pi * _variance(fields[..., 0], counts)) + 1) + 2 * fields[..., -1]


def _variance(heights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.maximum(-2 * heights / counts, 1e-280)


class Scorer:
    """One thread's use of the kernel. `weights` count each subject, as a bootstrap does."""

    def __init__(self, scoring: Scoring, weights: np.ndarray | None = None) -> None:
        self.scoring, self._call = scoring, scoring.kernel.bind()
        arrays, lanes = self._call.arrays, scoring.layout.lanes
        order = np.argsort(scoring.fit_of_lane, kind="stable")
        self.scores = Scores(
            self._call.address,
            self._call.table,
            arrays["trials"].reshape(scoring.fits, -1),
            arrays["is_running"],
            arrays["by_subject"].reshape(-1, lanes.count),
            order,
            np.searchsorted(scoring.fit_of_lane[order], np.arange(scoring.fits + 1)),
            np.ones(lanes.count) if weights is None else weights[lanes.order].astype(float),
        )

    def at(self, points: np.ndarray) -> np.ndarray:
        """Each fit's score at its point, then its sum of squares and of log weights."""
        scores = self.scores
        scores.trials[:], scores.is_running[:] = points, 1
        self._call()
        return np.add.reduceat(
            (scores.by_subject * scores.weights)[:, scores.subjects], scores.first_subject[:-1], axis=1
        ).T

    def height(self, point: np.ndarray, fit: int) -> float:
        """One fit's height, without scoring the others."""
        scores = self.scores
        scores.is_running[:] = 0
        scores.trials[fit], scores.is_running[fit] = point, 1
        self._call()
        subjects = scores.subjects[scores.first_subject[fit] : scores.first_subject[fit + 1]]
        return float(scores.by_subject[0, subjects] @ scores.weights[subjects])


def _log_weight(term: ResponseTerm, rows: RowPass) -> Node:
    """What a row's log-likelihood loses beyond its residual and the common scale."""
    loss = log(term.law.args[1]) + (log(term.value) if term.law.distribution.is_logged else ZERO)
    return select(term.is_used(rows), rows.values([term.weight * loss])[0], 0)
