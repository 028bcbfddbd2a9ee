"""New subjects for a joint model's replicates. Those who live to give late measurements are not a fair sample."""

import copy

import numpy as np

from clinfit.engine.density.layout import is_nested
from clinfit.engine.density.pointwise import Pointwise
from clinfit.graph import symbols_in
from clinfit.population.fitted.curves import Draws, chunks
from clinfit.population.fitted.parts import whole
from clinfit.population.fitted.spans import event_lines
from clinfit.support.parallel import run_all


def given_the_events(draws: Draws, subject_of_row: np.ndarray, seed: int, threads: int | None) -> Draws:
    """The draws, with each subject's fresh effects resampled by how well they explain its events and survival."""
    prepared, model = draws.fitted.prepared, draws.fitted.model
    nodes = [node for line in event_lines(model) for node in line.law.nodes]
    if draws.fitted.prior_only or not model.groupings or not symbols_in(nodes, "effect", "state"):
        return draws
    rng = np.random.default_rng([seed, 9])
    parameters, effects = draws.take(whole(model), slice(None), rng)
    pairs = zip(model.responses, prepared.likelihood.terms, strict=True)
    terms = [term for response, term in pairs if response.follow_up is not None]
    pointwise = Pointwise(prepared.layout, lambda rows: [term.log_density(rows) for term in terms])

    def by_subject(some: slice) -> list[np.ndarray]:
        return [np.bincount(subject_of_row, row.sum(axis=0)) for row in pointwise.over(parameters[some], effects[some])]

    scores = np.concatenate(run_all(by_subject, chunks(len(draws), len(model.table)), threads)).T
    scores = np.nan_to_num(scores, nan=-1e300, neginf=-1e300)
    weights = np.cumsum(np.exp(scores - scores.max(axis=1, keepdims=True)), axis=1)
    chosen = np.array([np.searchsorted(own, own[-1] * rng.random(len(draws))) for own in weights]).T
    for grouping in model.groupings:
        owner = np.zeros(grouping.size, dtype=int)
        owner[grouping.factor.codes] = subject_of_row
        for effect in grouping.effects if is_nested(grouping, subject_of_row) else []:
            own = model.effect_slices[effect]
            effects[:, own] = np.take_along_axis(effects[:, own], chosen[:, owner], axis=0)
    fitted = copy.copy(draws.fitted)
    fitted.parameters, fitted.effects = parameters[None], effects[None]
    return Draws(fitted, np.arange(len(draws)), np.arange(model.effect_count))
