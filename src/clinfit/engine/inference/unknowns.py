"""What a fit says of each subject's latent class, and of each blank in a predictor."""

from collections.abc import Callable

import numpy as np

from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.summaries import ClassChances, ImputedValue, ImputedValues
from clinfit.engine.model.latents import Imputed, Latent
from clinfit.engine.model.model import Model
from clinfit.graph import Node, evaluate
from clinfit.language.expressions import blank_rows, cell_reader

_MOST_DRAWS = 4000


def _unknown_levels(model: Model, unknown: Latent | Imputed) -> tuple[list[str], np.ndarray]:
    """The levels whose value the table does not give, and one row of each."""
    [factor] = (grouping.factor for grouping in model.groupings if unknown.effect in grouping.effects)
    is_blank = True if unknown.column is None else blank_rows(model.table, unknown.column)
    rows = np.flatnonzero(np.broadcast_to(is_blank, len(model.table)))
    codes, first = np.unique(factor.codes[rows], return_index=True)
    return [factor.levels[code] for code in codes], rows[first]


def _reader(
    model: Model, rows: np.ndarray, parameters: np.ndarray, effects: np.ndarray
) -> Callable[[Node], np.ndarray]:
    """Gives a symbol's value by draw and row."""
    cells, kept = cell_reader(model.table), slice(None, None, -(-len(parameters) // _MOST_DRAWS))
    columns = {parameter.symbol: parameters[kept, place, None] for place, parameter in enumerate(model.free)}
    places = {e.symbol: model.effect_slices[e].start + g.factor.codes[rows] for g in model.groupings for e in g.effects}

    def value_of(leaf: Node) -> np.ndarray:
        if leaf in places:
            return effects[kept][:, places[leaf]].astype(float)
        return columns[leaf] if leaf in columns else cells(leaf)[rows]

    return value_of


def _by_label(latent: Latent, levels: list[str], chances: np.ndarray) -> dict[str, dict[str, float]]:
    return {
        level: dict(zip(latent.labels, row, strict=True)) for level, row in zip(levels, chances.tolist(), strict=True)
    }


def chances_in_draws(model: Model, parameters: np.ndarray, effects: np.ndarray) -> ClassChances | None:
    found = {}
    for latent in model.latents:
        levels, rows = _unknown_levels(model, latent)
        [index] = evaluate([latent.index], _reader(model, rows, parameters, effects))
        found[latent.name] = _by_label(latent, levels, (index[..., None] == np.arange(len(latent.labels))).mean(axis=0))
    return found or None


def chances_in_search(search: ModeSearch) -> ClassChances | None:
    """Each class's share of the subject's likelihood, at the parameters of the latest search."""
    model, layout, found = search.subjects.model, search.subjects.layout, {}
    for axis, latent in enumerate(model.latents):
        shares = search.arrays["class_shares"].reshape(*(len(each.labels) for each in model.latents), -1)
        by_lane = shares.sum(axis=tuple(other for other in range(len(model.latents)) if other != axis)).T
        levels, rows = _unknown_levels(model, latent)
        found[latent.name] = _by_label(latent, levels, by_lane[layout.lane_of_subject[layout.subject_of_row[rows]]])
    return found or None


def imputed_values(model: Model, parameters: np.ndarray, effects: np.ndarray) -> ImputedValues | None:
    found = {}
    for imputed in model.imputed:
        levels, rows = _unknown_levels(model, imputed)
        [values] = evaluate([imputed.value], _reader(model, rows, parameters, effects))
        summaries = map(ImputedValue, values.mean(axis=0).tolist(), values.std(axis=0).tolist())
        found[imputed.name] = dict(zip(levels, summaries, strict=True))
    return found or None
