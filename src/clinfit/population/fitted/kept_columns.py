"""What of its table a fit passes on, in a saved file or a report: what the model uses, and what is asked for."""

import copy
from dataclasses import replace

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.censoring import flag_column
from clinfit.engine.model.observations.dose_rows import dose_rows
from clinfit.engine.model.outline import outline_of
from clinfit.language import parse_expression
from clinfit.population.fitted.fitted import Fitted, Provenance
from clinfit.population.fitted.parts import subjects_in
from clinfit.population.fitted.spans import event_lines, follow_up_of
from clinfit.support.options import Names, items
from clinfit.support.text import counted
from clinfit.tables import Table

_WITHHELD = "CONDITION"  # in place of a `where` on a column that is not kept


def named_columns(table: Table, keep: Names) -> list[str]:
    """The columns that `keep` names, or every one for `all`."""
    names = [keep] if isinstance(keep, str) and table.find(keep) else items(keep)
    return list(table.names) if names == ["all"] and not table.find("all") else list(map(table.require, names))


def with_kept_columns(fitted: Fitted, keep: Names = None) -> Fitted:
    """The fit without its other columns. By default, it keeps what it was fitted to keep, or was loaded with."""
    recipe, model = fitted.recipe, fitted.model
    if keep is None and recipe.table.saved_format is not None:
        return fitted
    asked = named_columns(recipe.table, fitted.provenance.arguments.get("keep") if keep is None else keep)
    table = recipe.table.select([*_written_columns(model), *_role_columns(fitted), *asked])
    left_out = recipe.columns_left_out + len(recipe.table.names) - len(table.names)
    added = set(model.table.names) - set(recipe.table.names)
    kept = copy.copy(fitted)
    kept.recipe = replace(recipe, table=table, columns_left_out=left_out)
    kept.prepared = fitted.prepared.with_model(replace(model, table=model.table.select([*table.names, *added])))
    kept.provenance = _without_other_columns(fitted.provenance, table)
    return kept


def remark_on_covariates(fitted: Fitted) -> str | None:
    """Why the effects' trends may be missing a covariate, if they may."""
    if not (fitted.recipe.columns_left_out and fitted.model.shown_effects):
        return None
    return (
        f"The fit did not keep {counted(fitted.recipe.columns_left_out, 'column')} of its table, so a trend of the "
        "effects there would not be found. To look for one, name the columns when you fit, as in --keep WT,AGE."
    )


def _written_columns(model: Model) -> list[str]:
    """The columns that the text names. The graph would not do, since a term that is fixed at 0 has gone from it."""
    outline = outline_of(model.text)
    lines = [line for line in outline.statements if line not in outline.settings]
    sides = [*(line.right for line in [*lines, *outline.censoring]), *(line.left for line in outline.responses)]
    declared = {*model.individual, *(name for name in model.parameters if name not in model.coding.known_scales)}
    declared |= {"t"} if model.has_records else set()
    names = ({name.text for side in sides for name in side.names()} - declared) | set(model.modelled_columns)
    groups = {name for grouping in model.groupings for name in grouping.name.split(":")}
    return [column for name in names | groups if (column := model.table.find(name))]


def _role_columns(fitted: Fitted) -> list[str]:
    """The columns that count without being written in the model."""
    model, table = fitted.model, fitted.recipe.table
    roles = table.roles
    names = [roles.event, roles.missing_response, *roles.below_limit_flags]
    names += [flag_column(model, response) for response in model.responses]
    if fitted.data.rows_censored:
        names.append(roles.limit)
    if model.history:
        names += [model.history.subject, *roles.record_columns]
    if model.has_records:
        return [*roles.record_columns, *filter(None, [*names, roles.occasion, roles.route])]
    if dose_rows(replace(model, table=table)).any() and len(model.table) < len(table):
        names.append(roles.amount)
    if roles.time and roles.time in _written_columns(model) and table.is_dated(roles.time):
        names.append(roles.subject)  # dates count from each subject's first
    if any(follow_up_of(line).links_rows for line in event_lines(model)):
        names.append(roles.subject)  # a subject's times at risk follow on from each other
    if not model.groupings and (subjects := subjects_in(model)):
        names.append(subjects[0])  # checks and comparisons go by subject
    return list(filter(None, names))


def _without_other_columns(provenance: Provenance, table: Table) -> Provenance:
    if provenance.where is None or all(table.find(name.text) for name in parse_expression(provenance.where).names()):
        return provenance
    return replace(provenance, where=_WITHHELD, arguments={**provenance.arguments, "where": _WITHHELD})
