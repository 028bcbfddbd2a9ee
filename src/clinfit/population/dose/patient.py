"""One patient's table: the doses and levels so far, and what is to hold from now on."""

import re
from dataclasses import replace

import numpy as np

from clinfit.engine.density.layout import is_nested
from clinfit.engine.density.prepared import PreparedModel, bind_table, leave_out_empty_levels
from clinfit.engine.kinetics.dose_clock import running
from clinfit.engine.kinetics.system import amount_in
from clinfit.engine.model.latents import BY_ROW
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.doubtful_flags import refuse_doubtful_flags
from clinfit.engine.model.observations.observations import check_complete, check_support, observe, response_rows
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.parameters import Grouping
from clinfit.engine.model.reading.compartments import Compartments
from clinfit.engine.model.reading.label_lines import LabelLines, unmatched_notes
from clinfit.graph import ZERO, substitute, symbols_in
from clinfit.language.expressions import columns_in
from clinfit.population.dose.history import check_doses, ordered_doses, refuse_repeated_levels
from clinfit.population.dose.identity import identity_of
from clinfit.population.dose.options import DoseOptions
from clinfit.population.dose.published import published_coding, refuse_near_miss
from clinfit.population.dose.units import check_units, patient_labels, units_of
from clinfit.population.dose.unread import check_unread, unread_columns
from clinfit.population.fitted.dose_covariates import dose_codes, dose_covariates, refuse_unset_dose
from clinfit.population.fitted.dose_memory import with_dose_clock
from clinfit.population.fitted.nonmem_curves import as_observed
from clinfit.population.fitted.scenarios import Cell, Covariates, Given, choose_curve, system_for_regimens
from clinfit.population.fitted.sources import ModelSource
from clinfit.records.records import refuse_rows, subjects_of
from clinfit.records.schedule import stretches
from clinfit.support.errors import ClinfitError
from clinfit.support.options import items
from clinfit.support.text import counted, listed
from clinfit.tables import Table
from clinfit.tables.factors import fold
from clinfit.tables.roles import is_name_for

MOST_ROWS = 5000

_OCCASION_NAMES = re.compile(r"occ|period|visit|cycle|course")


class Patient:
    """A patient's records bound to a model.

    `prepared` is None before the first level. `study` is the model as it was fitted; None for a published one.
    """

    def __init__(self, options: DoseOptions) -> None:
        source = ModelSource.of(options.model, options.values, options.patient, options, "dose")
        self.fitted = fitted = source.fitted
        if fitted is not None and options.set:
            raise ClinfitError("--set is for a model file. A fit's values are its own.")
        if fitted is not None and fitted.prior_only:
            raise ClinfitError(
                "This fit is of the priors alone, and knows nothing of the study. Fit it again to dose from it."
            )
        self.study = None if fitted is None else fitted.model
        self.population_draws = np.zeros((1, 0)) if fitted is None else fitted.flat()[0]  # of the free parameters
        self.warnings, self.notes = list[str](), list[str]()
        self.warnings += source.run.notes if source.run else ()
        values = {**source.estimates, **(options.set or {})} if source.run else options.set
        self._options = source.options_with(values, None, options.covariates, options.lloq)
        table = source.rows(options.patient, options, "dose")
        ignored = [table.require(name) for name in items(options.ignore)]
        self.identity = identity_of(table, ignored, options.where)
        self.model = model = with_dose_clock(self._bind(source.text, table := _as_records(table)))
        self.unread = [name for name in unread_columns(model) if name not in self.identity]
        self.label, self.curve = choose_curve(model, options.response)
        if model.system and model.system.follows_nonmem:
            library = source.stream.library if source.stream else None
            self.curve = as_observed(self.curve, model, library.default_observation if library else None)
        if not symbols_in([self.curve], "state"):
            raise ClinfitError(f"`{self.label}` does not depend on the doses. Choose a curve with --response.")
        check_complete(model, [np.zeros(len(table), dtype=bool) for _ in model.responses])
        self.history = stretches(model.records)[-1]  # a reset wipes out what went before
        self.system = system_for_regimens(model, self.curve)
        self.covariates = Covariates(running([self.curve, *self.system.nodes]), model.table)
        self.prepared = self._levels()
        self.units = units_of(model)
        self.warnings += check_units(model, self.units, self.study)
        self.labels = patient_labels(model, self.units, self.study)
        self.warnings += check_unread(model, [name for name in self.unread if name not in ignored])
        self.warnings += check_doses(model)
        self.occasions = [grouping for grouping in model.groupings if self._is_occasion(grouping, options.occasion)]
        stated = {self.covariates.find(name): value for name, value in (options.at or {}).items()}
        self._dose_covariates = self._holders_of_the_dose(self.covariates.numeric - set(stated))
        self.next_covariates = self._next_covariates(stated)
        if self.study is not None:
            codes = dose_codes(self.study, filter(None, map(self.study.table.find, self.covariates.cells)))
            refuse_unset_dose(codes, codes, {*self._dose_covariates, *stated})
        self._check_covariates()

    def _bind(self, text: str, table: Table) -> Model:
        if not Compartments(outline_of(text)).has_records:
            raise ClinfitError(
                "`dose` needs a model that takes its doses from dosing records: `pk(...)` without `dose=`, or `d/dt`."
            )
        fitted = self.fitted
        coding = fitted.recipe.coding if fitted else published_coding(text, self._options.values, table, self.notes)
        model = bind_table(text, table, self._options, coding, needs_response=False)
        if fitted is None:
            self.notes += unmatched_notes(LabelLines(model), is_fitted=False)
        model = replace(model, responses=[response for response in model.responses if response.follow_up is None])
        if fitted is None and model.free:
            raise ClinfitError(
                f"There is no value for {listed([parameter.name for parameter in model.free])}. "
                "Give each with a `fix` line or --set NAME=VALUE, or fit the model and give the saved fit."
            )
        return model

    def _holders_of_the_dose(self, names: set[str]) -> dict[str, float]:
        """As the study's doses show, or else the patient's. The two tables may spell a column differently."""
        study = self.study
        found = dose_covariates(self.model, names) if study is None or self.model.records.is_dose.any() else {}
        if study is not None:
            own = {spelt: name for name in names if (spelt := study.table.find(name))}
            found |= {own[spelt]: ratio for spelt, ratio in dose_covariates(study, own).items()}
        return found

    def covariates_under(self, dose: Given) -> dict[str, Cell | None]:
        return self.next_covariates | {name: ratio * dose.amount for name, ratio in self._dose_covariates.items()}

    def _levels(self) -> PreparedModel | None:
        model, table, options = self.model, self.model.table, self._options
        self._refuse_misnamed_levels()
        is_observation = np.zeros(len(table), dtype=bool)
        is_observation[model.records.row] = model.records.is_observation
        values = {
            r.column: table.censored_numbers(r.column, options.lloq)[0] for r in model.responses if table.find(r.column)
        }
        measured = [
            response
            for response, rows in zip(model.responses, response_rows(model), strict=True)
            if response.column in values
            and (rows & ~np.isnan(values[response.column]) & (is_observation | (values[response.column] != 0))).any()
        ]
        prepared, is_used = None, np.zeros(len(table), dtype=bool)
        if measured:
            if self._is_only_baseline(scored := replace(model, responses=measured)):
                return None
            guesses = self.fitted.prepared.guesses if self.fitted else {}
            prepared = PreparedModel(scored, observe(scored, options.lloq), guesses, options)
            refuse_doubtful_flags(scored, prepared.observations, options.lloq)
            check_complete(scored, [observed.used for observed in prepared.observations.by_response])
            leave_out_empty_levels(prepared)
            check_support(scored, prepared.observations)
            is_used = prepared.observations.used
            for observed in prepared.observations.by_response:
                refuse_repeated_levels(model, observed.used, observed.measured)
        unused = ~is_used & np.any([np.abs(each) > 0 for each in values.values()], axis=0)
        if unused.any():
            self.warnings.append(
                f"{counted(int(unused.sum()), 'level')} in the table went unused, the first in "
                f"{table.row_name(unused.argmax())}: EVID, MDV or the model's response lines leave it out."
            )
        return prepared

    def _is_only_baseline(self, model: Model) -> bool:
        """Whether every level comes before the first dose, when the curve can only be 0, and found nothing."""
        empty = {amount_in(name): ZERO for name in self.system.compartments}
        curves = substitute([response.curve for response in model.responses], empty)
        if self.system.initial or any(curve is not ZERO for curve in curves):
            return False
        by_response = observe(model, self._options.lloq).by_response
        after_a_dose = model.records.row[np.cumsum(model.records.is_dose) > 0]
        if any(observed.used[after_a_dose].any() for observed in by_response):
            return False
        for response, observed in zip(model.responses, by_response, strict=True):
            found = observed.used & (observed.measured != 0) & (observed.side < 1)
            refuse_rows(
                model.table, found, response.column, "there is drug here, but no dose before it. Add the doses."
            )
        return True

    def _refuse_misnamed_levels(self) -> None:
        """Levels under another name must not pass for a patient who has none."""
        model, table, records = self.model, self.model.table, self.model.records
        absent = [response.column for response in model.responses if not table.find(response.column)]
        if absent and self.unread and records.is_dose.any() and records.is_observation.any():
            raise ClinfitError(
                f"The table has no column `{absent[0]}`, and the model does not use {listed(self.unread)}. "
                f"If the levels are there, rename that column. If there are none yet, add an empty `{absent[0]}`."
            )

    def _is_occasion(self, grouping: Grouping, stated: str | None) -> bool:
        """Whether the future gets a level of its own, rather than the patient's."""
        if grouping.name == BY_ROW:
            return True
        table, study = self.model.table, self.study
        parts = [fold(part) for part in grouping.name.split(":")]
        groupings = [[fold(part) for part in each.name.split(":")] for each in self.model.groupings]
        if stated not in (None, "none") and not any(fold(stated) in each for each in groupings):
            raise ClinfitError(f"No group effect of the model is for `{stated}`. Give one's column, or `none`.")
        if stated is not None:
            if grouping.size > 1 and stated == "none" and len(groupings) == 1:
                raise ClinfitError(f"`{grouping.name}` changes in this table: it is an occasion or a second patient.")
            return grouping.size > 1 or fold(stated) in parts
        if study is not None:
            [same] = [each for each in study.groupings if each.name == grouping.name]
            changes = not is_nested(Grouping("", subjects_of(study.table)), same.factor.codes)
            if grouping.size > 1 and not changes:
                raise ClinfitError(f"`{grouping.name}` changes in this table, and never within the study's subjects.")
            return changes
        others = [part for part in parts if not is_name_for("ID", part)]
        is_within_subject = others and any([part] in groupings for part in parts if part not in others)
        if any(map(_OCCASION_NAMES.search, others)) or is_within_subject:
            return True
        if grouping.size > 1:
            raise ClinfitError(
                f"`{grouping.name}` changes in this table. If it tells patients apart, keep one with --where. "
                f"If it is an occasion, give --occasion {table.find(parts[-1]) or parts[-1]}."
            )
        if others and (len(groupings) > 1 or len(parts) > 1):
            raise ClinfitError(
                f"`{grouping.name}` could be an occasion, which the future has anew, or a group that the patient "
                f"stays in. Say which with --occasion {table.find(others[-1]) or others[-1]} or --occasion none."
            )
        return False

    def _next_covariates(self, stated: dict[str, Cell]) -> dict[str, Cell | None]:
        """The latest value of each covariate; for one that only acts on a dose, that of the doses."""
        covariates, records, study = self.covariates, self.model.records, self.study
        of_doses = set(columns_in(self.system.dosing.values()))
        of_doses -= set(columns_in([self.curve, *self.system.slopes.values()]))
        doses, values = records.row[records.is_dose], dict[str, Cell | None]()
        for name, cells in covariates.cells.items():
            rows = [
                row for row in (doses if name in of_doses and len(doses) else records.row) if cells[row] is not None
            ]
            past = list(dict.fromkeys(cells[rows]))
            if name in stated:
                is_label = name not in covariates.numeric
                labels = study.table.factor(study.table.require(name)).levels if study and is_label else ()
                values[name] = covariates.checked(name, stated[name], labels)
            elif name in self._dose_covariates:
                self.notes.append(f"`{name}` holds the dose, so it follows each candidate.")
            elif not past and name in self.model.modelled_columns:
                values[name] = None
                self.notes.append(f"`{name}` is blank, so it comes from its distribution and from the levels.")
            elif self._is_in_doubt(name, past, name in of_doses):
                raise ClinfitError(f"The table does not settle `{name}` for the doses to come. Give --at {name}=VALUE.")
            else:
                values[name] = cells[rows[-1]]
                if len(past) > 1:
                    self.notes.append(f"`{name}` has changed; the forecast holds its latest value. --at sets another.")
        roles = self.model.table.roles
        if clash := [name for name in values if name in roles.record_columns and name != roles.measurement_kind]:
            raise ClinfitError(f"The curve reads the record column `{clash[0]}`, which a forecast has to write itself.")
        return values

    def _is_in_doubt(self, name: str, past: list[Cell], is_of_doses: bool) -> bool:
        is_category = name not in self.covariates.numeric or set(past) <= {0, 1, 2, 3}
        is_kind = name == self.model.table.roles.measurement_kind
        return not past or fold(name) == "dose" or (len(past) > 1 and ((is_of_doses and is_category) or is_kind))

    def _check_covariates(self) -> None:
        for name, cells in self.covariates.cells.items():
            values = [value for value in dict.fromkeys([*cells, self.next_covariates.get(name)]) if value is not None]
            if name not in self.covariates.numeric:
                self._check_labels(name, list(map(str, values)))
            elif self.study is not None and values:
                seen = self.study.table.numbers(name)
                low, high = np.nanmin(seen), np.nanmax(seen)
                for value in [value for value in (min(values), max(values)) if not low <= value <= high][:1]:
                    self.warnings.append(
                        f"`{name}` is {value:g}, outside the {low:g} to {high:g} that the model was fitted on."
                    )
        if self.study is None and self.covariates.cells:
            self.notes.append(
                "A fixed model does not record what covariates it was fitted on; check that it suits this patient."
            )

    def _check_labels(self, name: str, labels: list[str]) -> None:
        study, named = self.study, self.covariates.named_labels[name]
        for label in labels:
            if study is not None:
                seen = study.table.factor(name)
                if seen.code_of(label) is None:
                    raise ClinfitError(
                        f"`{name}` is `{label}`, which the fit never saw. It knows: {', '.join(seen.levels[:20])}."
                    )
            elif fold(label) not in map(fold, named) and label not in self.model.coding.levels.get(name, []):
                refuse_near_miss(name, label, named)
                self.notes.append(f"`{name}` is `{label}`, so it counts as not {' and not '.join(named)}.")

    def past_dose_times(self) -> list[float]:
        return ordered_doses(self.history)[0].tolist()


def _as_records(table: Table) -> Table:
    """The table with the columns of one subject's records. Before any dose, a row of covariates is enough."""
    if len(table) > MOST_ROWS:
        raise ClinfitError(f"A patient's table is limited to {MOST_ROWS:,} rows, and this has {len(table):,}.")
    added = {} if table.find("ID") else {"ID": 1}
    if len(table) == 1 and not table.roles.time:
        added["TIME"] = 0
    return table.with_columns(added) if added else table
