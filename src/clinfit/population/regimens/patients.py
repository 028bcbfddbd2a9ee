"""The covariates of the patients to simulate, one row each, and their subgroups."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from clinfit.engine.model.history import ROW_TIME
from clinfit.engine.model.labels import Labels
from clinfit.language import Scope, parse_expression
from clinfit.language.expressions import columns_in, data_values
from clinfit.language.units import units_differ
from clinfit.population.dose.published import refuse_near_miss
from clinfit.population.exposure.cases import first_rows
from clinfit.population.fitted.dose_covariates import (
    dose_codes,
    dose_covariates,
    refuse_unset_dose,
    refuse_unset_route,
    route_codes,
)
from clinfit.population.fitted.parts import subjects_in
from clinfit.population.fitted.scenarios import Cell
from clinfit.population.regimens.options import RegimenOptions, repeated
from clinfit.population.regimens.population import PopulationModel
from clinfit.records.loading import holds_records
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError, finite_number
from clinfit.support.options import items
from clinfit.support.text import counted, listed, number
from clinfit.tables import Factor, Table
from clinfit.tables.factors import fold
from clinfit.tables.roles import is_name_for

_MOST_CATEGORIES = 12
_MOST_CODES = 6  # a column of numbers with more values is a measurement
_FEWEST_IN_A_SUBGROUP = 5
_CLOCKS = ("tad", "tafd", "tald", "tsld", "tsfd")


@dataclass(frozen=True)
class Subgroup:
    by: str | None  # the column; None for all patients
    name: str
    words: str
    patients: np.ndarray


class Patients:
    """Each subject with the covariates that it had at its first dose. `dose_columns` follow the regimen instead."""

    def __init__(self, population: PopulationModel, options: RegimenOptions, labels: Labels) -> None:
        self._population, self._labels, self._curve = population, labels, population.curve
        self._is_own = population.fitted is not None and options.patients is None
        self.warnings = population.warnings
        self._source = source = population.table
        self._subject = self._subjects(options.patients is None)
        self._is_dose = numbers_or_zero(source, "AMT") > 0
        self._splits = [tuple(part.strip() for part in text.partition("=")[::2]) for text in repeated(options.by)]
        self._per = None if options.per is None else parse_expression(options.per)
        self.dose_columns = self._dose_columns()
        covariates = [name for name in self._curve.covariates.cells if name not in self.dose_columns]
        of_per = [] if self._per is None else [name.text for name in self._per.names()]
        self._at = self._settings([*covariates, *of_per])
        self.table = self._one_row_each(covariates, of_per, [name for name, _ in self._splits])
        self.cells = {name: self._cells(name) for name in covariates}
        varying = [name for name, cells in self.cells.items() if len(set(cells)) > 1]
        refuse_unset_route(route_codes(self._curve.model, varying))
        self.sizes = self._sizes()
        self.groups = [Subgroup(None, "all", "All patients", np.arange(len(self.table)))]
        self.groups += [group for name, cuts in self._splits for group in self._subgroups(name, cuts)]
        read = set(map(fold, [*covariates, *of_per]))
        if unread := list(dict.fromkeys(each.by for each in self.groups if each.by and fold(each.by) not in read)):
            population.notes.append(
                f"The model has no effect of {listed(unread)}, so such subgroups differ only by other covariates."
            )
        few = [each.words for each in self.groups[1:] if len(each.patients) < _FEWEST_IN_A_SUBGROUP]
        if few and options.patients is None:
            self.warnings.append(
                f"The covariates of fewer than {_FEWEST_IN_A_SUBGROUP} subjects stand for {listed(few, quote='')}."
            )

    def _subjects(self, is_studys: bool) -> Factor:
        source, found = self._source, subjects_in(self._curve.model)
        name = (found and source.find(found[0]) if is_studys else None) or source.roles.subject
        if name is not None and source.factor(name).codes.min() >= 0:
            codes = np.unique(source.factor(name).codes, return_inverse=True)[1]
        else:
            codes = np.zeros(len(source), dtype=int) if holds_records(source) else np.arange(len(source))
        return Factor(codes, tuple(map(str, range(codes.max() + 1))))

    def _dose_columns(self) -> dict[str, float]:
        """The columns that follow the regimen's dose, each with what it holds for one unit of it."""
        curve, stated = self._curve, self._population.at
        if not curve.model.has_records:
            own = columns_in([] if curve.dose is None else [curve.dose])
            if len(columns := own if len(own) == 1 else [name for name in own if is_name_for("DOSE", name)]) != 1:
                raise ClinfitError(
                    f"`{curve.label}` has no dose to set. A formula's is a column named `Dose`, or `pk`'s `dose=`."
                )
            return {columns[0]: 1.0}
        unstated = [name for name in curve.covariates.numeric if fold(name) not in map(fold, stated)]
        ratios = dose_covariates(curve.model, unstated)
        chosen = [name for name, _ in self._splits] + [name.text for name in (self._per.names() if self._per else ())]
        codes = dose_codes(curve.model, curve.covariates.cells)
        unchosen = [name for name in codes if fold(name) not in map(fold, chosen)]
        refuse_unset_dose(curve.covariates.cells, unchosen, {*ratios, *stated})
        self.warnings += [
            f"`{name}` goes with the dose in the study, but here each patient keeps theirs under every regimen."
            for name in codes
            if name not in unchosen and name not in ratios
        ]
        self._population.notes += [f"`{name}` holds the dose, so it follows each regimen." for name in ratios]
        return ratios

    def _settings(self, used: list[str]) -> dict[str, Cell]:
        """The covariates that are set, by their folded names."""
        at, mentioned = self._population.at, columns_in(self._curve.model.nodes)
        for name in (*at, *(by for by, _ in self._splits)):
            if fold(name) in map(fold, self.dose_columns):
                raise ClinfitError(f"`{name}` is the dose, which --doses sets.")
        for name in at:
            if fold(name) in (fold(by) for by, _ in self._splits):
                raise ClinfitError(f"`{name}` is both set and split into subgroups. Keep one of the two.")
            if fold(name) not in map(fold, used if self._population.has_study else [*used, *mentioned]):
                self._curve.covariates.find(name)
        return {fold(name): value for name, value in at.items()}

    def _one_row_each(self, covariates: list[str], of_per: list[str], of_groups: list[str]) -> Table:
        source, model, count = self._source, self._curve.model, len(self._subject.levels)
        table = source.take(first_rows(self._subject, self._is_dose, np.ones(len(source), dtype=bool)))
        columns: dict[str, object] = {}
        for name in dict.fromkeys([*covariates, *of_per, *of_groups]):
            if fold(name) in self._at:
                columns[source.find(name) or name] = self._at[fold(name)]
            elif name in model.modelled_columns and not source.find(name):
                columns[name] = np.full(count, np.nan)
            else:
                if name in covariates:
                    self._refuse_clock(name)
                own = self._required(name)
                rows = self._baseline_rows(own, name in covariates)
                table = table.with_own_cells({own: source.frame[own].gather(rows)})
        table = table.with_columns(columns) if columns else table
        needed = [table.require(name) for name in [*covariates, *of_per] if name not in model.modelled_columns]
        blank = {name: table.factor(name).codes < 0 for name in needed}
        is_blank = np.any([np.zeros(count, dtype=bool), *blank.values()], axis=0)
        lacking = listed(name for name, each in blank.items() if each.any())
        if is_blank.all():
            raise ClinfitError(f"No patient has a value for each of {lacking}.")
        if is_blank.any():
            self.warnings.append(f"Left out {int(is_blank.sum()):,} of {count:,} subjects, who lack {lacking}.")
        return table.take(~is_blank)

    def _refuse_clock(self, name: str) -> None:
        if name == ROW_TIME.detail[1] or name == self._curve.model.table.roles.time or fold(name) in _CLOCKS:
            raise ClinfitError(
                f"The model reads `{name}` from row to row, and a regimen has no rows. Inside `d/dt`, `t` and "
                f'`time_since_dose` run between them. To hold it at one value, give --at "{name}=VALUE".'
            )

    def _required(self, name: str) -> str:
        if (own := self._source.find(name)) is not None:
            if units_differ(unit := self._source.unit(own), expected := self._labels.column(name).unit):
                raise ClinfitError(f"The patients' `{own}` is in {unit}, but the model's is in {expected}. Convert it.")
            return own
        fitted = self._population.fitted
        if self._is_own and fitted is not None and fitted.recipe.columns_left_out:
            raise ClinfitError(
                f"The fit did not keep a column `{name}`. "
                f"Give the study's table after the fit, or fit with --keep {name}."
            )
        raise ClinfitError(
            f"The patients have no column `{name}`.{self._source.advice_on_missing(name)} "
            f"Give a table that has it, or --at {name}=VALUE."
        )

    def _baseline_rows(self, name: str, acts: bool) -> np.ndarray:
        """Each subject's row for a column: its first dose, or its first level if only the curve reads the column."""
        source, system, codes = self._source, self._curve.system, self._source.factor(name).codes
        is_of_levels = acts and system is not None and fold(name) not in map(fold, columns_in(system.nodes))
        preferred = ~self._is_dose if is_of_levels else self._is_dose
        rows = first_rows(self._subject, preferred, codes >= 0)
        differs = (codes >= 0) & (codes != codes[rows][self._subject.codes])
        if not differs.any() or name == source.roles.occasion:
            return rows
        of_doses = system is not None and fold(name) in map(fold, columns_in(system.dosing.values()))
        if (of_doses or is_of_levels) and len(source.factor(name).levels) <= _MOST_CODES:
            if (differs & preferred).any():
                raise ClinfitError(
                    f"`{name}` changes within subjects, so the table does not settle it. Give --at {name}=VALUE."
                )
        else:
            self.warnings.append(f"`{name}` changes within subjects. Each patient keeps the value at their first dose.")
        return rows

    def _cells(self, name: str) -> list[Cell | None]:
        """A covariate's values as the model spells them, after checks against the study's."""
        covariates, own = self._curve.covariates, self.table.require(name)
        if name in covariates.numeric:
            if fold(name) in self._at:
                finite_number(name, self._at[fold(name)])
            values = self.table.numbers(own)
            self._check_range(name, values)
            return [None if np.isnan(value) else value for value in values.tolist()]
        factor, labels = self.table.factor(own), list[Cell | None]()
        named = [*covariates.named_labels[name], *self._curve.model.coding.levels.get(name, [])]
        for label in factor.levels:
            if not self._population.has_study and fold(label) not in map(fold, named):
                refuse_near_miss(name, label, named)
                self.warnings.append(f"`{name}` is `{label}` for some, which counts as not {' and not '.join(named)}.")
            labels.append(covariates.checked(name, label))
        return [[*labels, None][code] for code in factor.codes]

    def _check_range(self, name: str, values: np.ndarray) -> None:
        seen = [value for value in self._curve.covariates.cells[name] if value is not None]
        if self._population.has_study and seen and (outside := (values < min(seen)) | (values > max(seen))).any():
            self.warnings.append(
                f"For {int(outside.sum()):,} of {counted(len(values), 'subject')}, `{name}` is outside the "
                f"{min(seen):g} to {max(seen):g} that the model was fitted on."
            )

    def _sizes(self) -> np.ndarray:
        """What each patient's amounts are multiplied by."""
        if self._per is None:
            return np.ones(len(self.table))
        [sizes] = data_values([Scope(self.table).node(self._per)], self.table)
        if (is_wrong := ~(np.isfinite(sizes) & (sizes > 0))).any():
            raise ClinfitError(
                f"`{self._per.label}` is {sizes[is_wrong][0]:g} in {self.table.row_name(is_wrong.argmax())}, "
                "so a dose cannot be given by it."
            )
        return sizes

    def _subgroups(self, name: str, cuts: str) -> list[Subgroup]:
        name, labels = self.table.require(name), self._labels
        factor = self.table.factor(name)
        if blanks := int((factor.codes < 0).sum()):
            self.warnings.append(f"`{name}` is blank for {counted(blanks, 'subject')}, who are in no subgroup of it.")
        if not cuts and (self.table.is_text(name) or len(factor.levels) <= _MOST_CODES):
            if len(factor.levels) > _MOST_CATEGORIES:
                raise ClinfitError(f"`{name}` has {len(factor.levels):,} values; subgroups take {_MOST_CATEGORIES}.")
            members = ((level, np.flatnonzero(factor.codes == code)) for code, level in enumerate(factor.levels))
            return [Subgroup(name, level, labels.setting(name, level), rows) for level, rows in members if len(rows)]
        values, label, groups = self.table.numbers(name), labels.column(name), []
        edges = [finite_number("by", cut) for cut in items(cuts)]
        edges = edges or [float(number(edge)) for edge in np.nanpercentile(values, [25, 50, 75])]
        for low, high in pairwise([-np.inf, *sorted(set(edges)), np.inf]):
            span = f"<{high:g}" if low == -np.inf else f"≥{low:g}" if high == np.inf else f"{low:g} to <{high:g}"
            words = f"{label.name} {label.amount(span)}"
            if len(rows := np.flatnonzero((values >= low) & (values < high))):
                groups.append(Subgroup(name, span, words, rows))
            elif cuts:
                self.warnings.append(f"No subject has {words}. To simulate such patients, give a table or --at.")
        return groups
