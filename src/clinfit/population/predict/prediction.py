"""A fit's predictions on a table's rows: for fitted subjects, new ones or the typical one."""

from collections import Counter

import numpy as np
import polars as pl

from clinfit.engine.density.layout import is_nested
from clinfit.engine.density.prepared import bind_table
from clinfit.engine.model.labels import Labels
from clinfit.engine.model.latents import BY_ROW
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.dosing import check_dosing
from clinfit.engine.model.observations.observations import check_complete, response_rows, sample_rows
from clinfit.language.expressions import columns_in
from clinfit.language.units import units_differ
from clinfit.population.fitted.curves import FRESH, NONE, Bands, Draws, predicted_name, spread_evenly, table_bands
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import Cells, subjects_in
from clinfit.population.predict.chances import with_chances
from clinfit.population.predict.options import PredictOptions, Subjects
from clinfit.population.predict.survival import predict_survival
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import counted, listed
from clinfit.tables import Factor, Table
from clinfit.tables.factors import fold
from clinfit.tables.writer import with_added

_WORK = 400_000_000  # draws times rows, above which fewer draws are used by default
_FEWEST_DRAWS = 1000
_MOST_FAILED = 0.05  # of a row's draws; with more, what is left is not the distribution that was asked for


def bind_rows(fitted: Fitted, table: Table | None) -> Model:
    """The fitted model on new rows, or on its own, where a row that lacks only its response gets a prediction too."""
    recipe = fitted.recipe
    if table is not None:
        return _bound(fitted, _with_group_columns(fitted.model, table))
    if len(recipe.table) == len(fitted.model.table):
        return fitted.model
    try:
        return _bound(fitted, recipe.table)
    except ClinfitError as error:
        note(f"Only the rows that were fitted are predicted. {error}")
        return fitted.model


def _bound(fitted: Fitted, table: Table) -> Model:
    recipe = fitted.recipe
    model = bind_table(recipe.text, table, recipe.options, recipe.coding, needs_response=False)
    is_observation = sample_rows(model)
    check_dosing(model, is_fitting=False)
    check_complete(model, [rows & is_observation for rows in response_rows(model)])
    return model


def _with_group_columns(original: Model, table: Table) -> Table:
    """Add the group columns that the table lacks: its rows are then of one new subject, or one new occasion."""
    names = {name for grouping in original.groupings for name in grouping.name.split(":")}
    lacking = [name for name in names if original.table.find(name) and not table.find(name)]
    return table.with_columns(dict.fromkeys(lacking, "(new)")) if lacking else table


def effect_sources(original: Model, model: Model, subjects: Subjects | None, is_fitted_table: bool) -> np.ndarray:
    """For each of `model`'s effects, its place in the fit or FRESH. A new subject at a fitted site keeps the site's."""
    sources, found = np.full(model.effect_count, FRESH), subjects_in(original)
    for old, new in zip(original.groupings, model.groupings, strict=True):
        assert found is not None
        if old.name == BY_ROW and not is_fitted_table:
            continue
        codes = _matched(old.factor, new.factor)
        if is_nested(old, found[1].codes) and (codes >= 0).any() and subjects != "fitted":
            if subjects is None:
                reused = [new.factor.levels[code] for code in np.flatnonzero(codes >= 0)]
                raise ClinfitError(
                    f"The fit also has `{old.name}` {listed(reused, 3)}. Say which is meant: "
                    "--subjects fitted for the same people, or --subjects new for others who share those labels."
                )
            continue
        if subjects == "fitted" and old.name != BY_ROW and (unseen := int((codes < 0).sum())):
            note(f"The fit has not seen {counted(unseen, 'level')} of `{old.name}`: drawn from the population.")
        for before, after in zip(old.effects, new.effects, strict=True):
            places = original.effect_slices[before].start + codes
            sources[model.effect_slices[after]] = np.where(codes >= 0, places, FRESH)
    return sources


def _matched(old: Factor, new: Factor) -> np.ndarray:
    """Each new level's code among the old, or -1. `007` is `7` and `ab` is `AB`, unless either table has both.

    A level that is a value label goes by its code, where the other table has only codes.
    """
    old_labels, new_labels = old.levels, new.levels
    if bool(old.aliases) != bool(new.aliases) and not set(old_labels) & set(new_labels):
        old_labels, new_labels = old.aliases or old_labels, new.aliases or new_labels
    exact = {label: code for code, label in enumerate(old_labels)}
    old_keys, new_keys = list(map(_loose_key, old_labels)), list(map(_loose_key, new_labels))
    tally = Counter(old_keys) | Counter(new_keys)
    loose = {key: code for code, key in enumerate(old_keys) if tally[key] == 1}
    return np.array([exact.get(label, loose.get(key, -1)) for label, key in zip(new_labels, new_keys, strict=True)])


def _loose_key(label: str) -> tuple[str, ...]:
    return tuple(part.lstrip("0") if part.isdigit() else part for part in fold(label).split(":"))


def _note_other_units(labels: Labels, model: Model) -> None:
    table = model.table
    timing = [table.roles.time, table.roles.amount] if model.has_records else []
    pairs = [(name, labels.column(name)) for name in columns_in(model.nodes)]
    for name, label in dict([*pairs, *zip(timing, (labels.time, labels.dose), strict=False)]).items():
        if name and units_differ(table.unit(name), label.unit):
            note(f"`{name}` is in {table.unit(name)} here, but was fitted in {label.unit}. Nothing is converted.")


def predict_rows(fitted: Fitted, table: Table | None, options: PredictOptions) -> pl.DataFrame:
    model = bind_rows(fitted, table)
    if table is not None:
        _note_other_units(fitted.labels, model)
    model = model if options.noise else with_chances(model)
    if options.typical:
        sources = np.full(model.effect_count, NONE)
    else:
        is_own = options.data is None
        sources = effect_sources(fitted.model, model, options.subjects or ("fitted" if is_own else None), is_own)
    names = (table or fitted.recipe.table).names
    if options.times is not None:
        return predict_survival(fitted, model, sources, list(names), options)
    claimed = response_rows(model)
    if model.responses[0].follow_up is not None and not np.any(claimed):
        raise ClinfitError("No row has a time to predict survival at. Give some with --times, such as --times 1,2,5.")
    is_unclaimed = ~np.any(claimed, axis=0)
    cells = Cells.where([claimed[0] | is_unclaimed, *claimed[1:]])
    chosen = Draws(fitted, _chosen_draws(fitted, len(cells), options.draws), sources)
    seed = fitted.seed if options.seed is None else options.seed
    found = table_bands(model, cells, chosen, options.level, options.noise, seed, options.threads)
    is_observation = sample_rows(model)
    columns = _columns(found, is_observation[cells.row], is_unclaimed[cells.row])
    frame = model.table.frame.select(names)
    if len(cells) > len(frame):
        frame = frame[cells.row]
    _note_what_is_predicted(fitted.labels, model, claimed)
    if options.data is not None and _has_unused_levels(model, sources):
        note("A new subject's levels in the table do not change its predictions. `dose` updates a patient from them.")
    if len(model.responses) > 1:
        labels = pl.Series("response", list(map(predicted_name, model.responses))).gather(cells.response)
        columns.insert(0, labels.set(pl.Series(is_unclaimed[cells.row] & is_observation[cells.row]), None))
    return with_added(frame, columns)


def _has_unused_levels(model: Model, sources: np.ndarray) -> bool:
    """Whether dosing records hold a measured response of a subject whose effects are all drawn afresh."""
    if not (model.has_records and model.groupings):
        return False
    is_new = np.all([sources[model.effect_slices[g.effects[0]]][g.factor.codes] == FRESH for g in model.groupings], 0)
    rows, table = pl.Series(is_new & sample_rows(model)), model.table
    names = [table.find(response.column) for response in model.responses if response.follow_up is None]
    return any(table.frame[name].filter(rows).count() for name in names if name)


def _note_what_is_predicted(labels: Labels, model: Model, claimed: list[np.ndarray]) -> None:
    for response, rows in zip(model.responses, claimed, strict=True):
        if response.follow_up is not None and rows.any():
            note(f"For `{response.label}`, these are the chances of no such event by each row's time. See --times.")
        elif not response.can_be_undone:
            note(f"These are predictions of `{response.label}`, not of `{response.column}`.")
        elif response.follow_up is None and (unit := labels.response(response).unit):
            note(f"The predictions of `{predicted_name(response)}` are in {unit}.")


def _chosen_draws(fitted: Fitted, cells: int, asked: int | None) -> np.ndarray:
    total = len(fitted.flat()[0])
    if asked is not None and asked > 100 * total:
        raise ClinfitError(f"draws must be from 2 to {100 * total:,}, not {asked:,}.")
    count = asked or min(total, max(_WORK // cells, _FEWEST_DRAWS))
    if asked is None and count < total:
        note(f"For so many rows, {count:,} of the {total:,} draws are used. --draws changes that.")
    return spread_evenly(total, count)


def _columns(found: Bands, is_observation: np.ndarray, is_unclaimed: np.ndarray) -> list[pl.Series]:
    """A value is null where none applies, and NaN where the model failed to give one."""
    failed = found.failed
    is_lost = failed > _MOST_FAILED
    applies = np.where(is_observation, ~is_unclaimed, ~is_lost)
    if count := int((applies & is_lost).sum()):
        note(f"The model has no value on {counted(count, 'row')}: a solve failed, or a parameter is impossible there.")
    elif count := int((applies & (failed > 0)).sum()):
        note(f"On {counted(count, 'row')}, up to {failed[applies].max():.2%} of draws gave no value and are left out.")
    return [
        pl.Series(name, np.where(is_lost, np.nan, getattr(found, name))).set(pl.Series(~applies), None)
        for name in ("estimate", "lower", "upper", "median")
    ]
