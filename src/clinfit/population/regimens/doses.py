"""How each regimen is given to each patient."""

from dataclasses import replace

import numpy as np

from clinfit.engine.kinetics.system import TIME
from clinfit.graph import Node, evaluate, symbols_in
from clinfit.language.expressions import cell_reader, columns_in
from clinfit.population.exposure.kernel import Case
from clinfit.population.exposure.routes import choose_route, doses_in, split_dose
from clinfit.population.fitted.scenarios import Given, table_of
from clinfit.population.regimens.options import RegimenOptions, TriedRegimen
from clinfit.population.regimens.patients import Patients
from clinfit.population.regimens.population import PopulationModel
from clinfit.support.errors import ClinfitError

_FAR = 3  # times the study's largest dose, or a third of its smallest


class RegimenDoses:
    """Each patient's doses. `parts` are the records that make one; a formula has none, since its dose is a column."""

    def __init__(self, population: PopulationModel, patients: Patients, options: RegimenOptions) -> None:
        self._population, self._patients, self._options = population, patients, options
        self._curve, self._warnings = population.curve, population.warnings
        self.parts = self._parts()
        self._check_schedule()
        self._check_amounts()

    def _parts(self) -> tuple[Given, ...]:
        model, system, options = self._curve.model, self._curve.system, self._options
        is_stated = options.into is not None or options.infusion is not None
        if not model.has_records:
            if is_stated:
                raise ClinfitError("--infusion and --into need a model that takes its doses from dosing records.")
            return () if system is None else (Given.as_modelled(system, system.compartments[0]),)
        if system is None:
            raise ClinfitError(f"`{self._curve.label}` does not depend on the doses. Choose a curve with --response.")
        if parts := split_dose(model):
            if is_stated:
                raise ClinfitError("Each dose here is split between routes, so --infusion and --into cannot change it.")
            return parts
        route, warnings = choose_route(system, [], doses_in(model) or None, options.into, options.infusion)
        self._warnings += warnings
        return (route,)

    def _check_schedule(self) -> None:
        options, curve = self._options, self._curve
        if curve.system is not None and options.dose_count is None and symbols_in(curve.nodes, "time"):
            raise ClinfitError("The model changes with the time, so it has no steady state. Give --after or --window.")
        shortest = min(regimen.interval or np.inf for regimen in options.regimens)
        if (longest := max((part.infusion for part in self.parts), default=0)) > shortest:
            raise ClinfitError(
                f"An infusion of {longest:g} is longer than the interval of {shortest:g}. Both are in TIME's unit."
            )
        if curve.system is None and options.dose_count != 1 and not self._is_proportional():
            raise ClinfitError(
                f"`{curve.label}` is a formula for one dose, and is not proportional to it, so the curves of several "
                "doses do not add up. Simulate one dose, or write the model for dosing records."
            )
        if curve.system is not None and curve.model.has_records and any(each.loading for each in options.regimens):
            for name in set(self._patients.dose_columns) & set(
                columns_in([curve.curve, *curve.system.slopes.values()])
            ):
                self._warnings.append(f"The kinetics read `{name}`, which is the maintenance dose from the start.")

    def _is_proportional(self) -> bool:
        amount, model = self._options.regimens[0].dose, self._curve.model
        cells = cell_reader(table_of([self._on_dose(0, share * amount).values for share in (1, 2)]))
        values = {
            parameter.symbol: value for parameter, value in zip(model.free, self._population.typical, strict=True)
        }
        values |= {effect.symbol: 0.0 for effect in model.effects} | {TIME: np.geomspace(1e-3, 1e4, 50)[:, None]}

        def value_of(leaf: Node) -> np.ndarray:
            return values[leaf] if leaf in values else cells(leaf)

        once, twice = np.broadcast_to(evaluate([self._curve.curve], value_of)[0], (50, 2)).T
        return bool(np.allclose(2 * once, twice, rtol=1e-6, atol=0, equal_nan=True))

    def _check_amounts(self) -> None:
        model = self._curve.model
        if not self._population.has_study:
            return
        if model.has_records:
            studied = model.records.amount[model.records.is_dose]
        else:
            studied = model.table.numbers(next(iter(self._patients.dose_columns)))
        if not len(studied := studied[studied > 0]):
            return
        amounts = np.array([regimen.dose for regimen in self._options.regimens]) * np.median(self._patients.sizes)
        if len(far := amounts[(amounts < studied.min() / _FAR) | (amounts > _FAR * studied.max())]):
            self._warnings.append(
                f"A dose of {far[0]:.3g} is far from the study's {studied.min():g} to {studied.max():g}. "
                "Check its unit."
            )

    def _on_dose(self, patient: int, dose: float) -> Case:
        patients = self._patients
        amount = dose * float(patients.sizes[patient])
        values = {name: cells[patient] for name, cells in patients.cells.items()}
        values |= {name: ratio * amount for name, ratio in patients.dose_columns.items()}
        if not self._curve.model.has_records:
            return Case(values, self.parts, stated_dose=amount)
        return Case(values, tuple(part.with_amount(amount) for part in self.parts))

    def case(self, regimen: TriedRegimen, patient: int) -> Case:
        loading = None if regimen.loading is None else self._on_dose(patient, regimen.loading)
        return replace(self._on_dose(patient, regimen.dose), interval=regimen.interval, loading=loading)
