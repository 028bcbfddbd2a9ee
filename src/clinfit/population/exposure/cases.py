"""Whose exposure is wanted: the typical subject and each real one, with their covariates and their dose."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.kinetics.system import amount_in
from clinfit.engine.model.parameters import Grouping
from clinfit.engine.model.responses import response_name
from clinfit.graph import ONE, ZERO, Node, as_node, evaluate, substitute, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up
from clinfit.graph.traversal import nodes_under
from clinfit.language.expressions import columns_in, data_values, is_data
from clinfit.population.exposure.curve import ModelCurve
from clinfit.population.exposure.kernel import Case, RegimenKernel
from clinfit.population.exposure.options import INTO
from clinfit.population.exposure.scaling import UnitScale
from clinfit.population.fitted.dose_covariates import (
    dose_codes,
    dose_covariates,
    refuse_unset_dose,
    refuse_unset_route,
    route_codes,
)
from clinfit.population.fitted.parts import subjects_in
from clinfit.population.fitted.scenarios import Cell, Given, compartment_named
from clinfit.support.errors import ClinfitError, positive_number
from clinfit.tables import Factor
from clinfit.tables.factors import fold

_REGIMEN = ("amt", "dur", "ii")


def first_rows(subject: Factor, preferred: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each subject's first row with a known value: a preferred one, if it has any."""
    order = np.lexsort((~preferred, ~known, subject.codes))
    return order[np.searchsorted(subject.codes[order], np.arange(len(subject.levels)))]


class FittedCurve(ModelCurve):
    """A fitted model seen as one curve in time for each subject."""

    def __init__(self, prepared: PreparedModel, response: str | int | None, time: str | None) -> None:
        super().__init__(prepared.model, response, time)
        model, curve = self.model, self.chosen
        pairs = zip(model.responses, prepared.observations.by_response, strict=True)
        self._observed = next((o.used for r, o in pairs if r.curve is curve), prepared.observations.used)
        self.is_drug = self._is_drug()
        times = model.table.times(self.time) if model.has_records else data_values([self.clock], model.table)[0]
        self.scale = float(np.nanmax(np.abs(times[self._observed]))) or 1.0
        self.subject = self._subject_factor()
        self.notes: list[str] = []
        self.dose_covariates = dose_covariates(model, self.covariates.numeric)
        self._dose_codes = dose_codes(model, self.covariates.cells)
        self._route_codes = route_codes(model, self.covariates.cells)
        self._checked = cache(self.covariates.checked)
        self.subjects = self._subjects()

    def _is_drug(self) -> bool:
        """Whether the curve is the dosed drug's level: the first response, or a multiple of the central amount."""
        first, central = self.model.responses[0], amount_in("central")
        if self.chosen is first.curve or self.name == response_name(first):
            return True
        if self.curve is central or symbols_in([self.curve], "state") != [central]:
            return False
        return not symbols_in(jacobian([self.curve], [central])[0], "state")

    def arrival(self, kernel: RegimenKernel) -> tuple[Node, Node]:
        """Whether the dose goes straight to where it is measured, and the mean time at which it then arrives."""
        model, sketch = self.model, self.model.sketch
        if self.system is not None and len(kernel.doses) == 1:
            [dose], measured = kernel.doses, symbols_in([kernel.curve], "state")
            pairs = zip(self.system.compartments, dose.into, strict=True)
            is_direct = add_up(into for name, into in pairs if amount_in(name) in measured)
            return is_direct, is_direct * (dose.lag + 0.5 * dose.duration)
        calls = list(sketch.pk_calls.values())
        if self.system is None and len(calls) == 1 and "ka" not in calls[0].arguments and self.dose is not None:
            stated = {kind: node for (kind, _), node in sketch.system.dosing.items()}
            by_rate = stated.get("f", ONE) * self.dose / stated["rate"] if "rate" in stated else ZERO
            delay = stated.get("lag", ZERO) + 0.5 * stated.get("dur", by_rate)
            # The delay is as the model was written, and the kernel needs it in the terms of the bound model.
            meanings = {p.symbol: as_node(p.fixed) for p in model.parameters.values() if p.fixed is not None}
            meanings |= {p.symbol: model.individual[p.name] for p in sketch.predictors}
            return ONE, kernel.bind(substitute([delay], meanings))[0]
        return ZERO, ZERO

    def doses_of(self, cases: Sequence[Case], cells: Callable[[Node], np.ndarray]) -> np.ndarray:
        """Each case's dose; NaN where it is not known, or the curve is not the dosed drug's."""
        if not self.is_drug:
            return np.full(len(cases), np.nan)
        if self.model.has_records and any(case.doses for case in cases):
            return np.array([case.doses[0].amount if len(case.doses) == 1 else np.nan for case in cases])
        if self.dose is not None:
            return np.broadcast_to(evaluate([self.dose], cells)[0], len(cases))
        return np.array([case.stated_dose or np.nan for case in cases])

    def unit_scales(self, cases: Sequence[Case], cells: Callable[[Node], np.ndarray]) -> np.ndarray:
        """For each case, what turns its dose over the curve's area into a clearance in the model's units."""
        if not self.is_drug:
            return np.ones(len(cases))
        conditions = [node.args[0] for node in nodes_under([self.chosen]) if node.op == "select"]
        known = [each for each in conditions if is_data(each) and set(columns_in([each])) <= set(self.covariates.cells)]
        truths = [np.broadcast_to(each, len(cases)) > 0 for each in evaluate(known, cells)]
        routes = [case.doses[0].compartment if case.doses else None for case in cases]

        @cache
        def scale(route: str | None, *holds: bool) -> float:
            return UnitScale(self.model, route, dict(zip(known, holds, strict=True))).of_curve(self.name)

        return np.array([scale(*each) for each in zip(routes, *truths, strict=True)])

    def _subject_factor(self) -> Factor | None:
        table, found = self.model.table, subjects_in(self.model)
        named = table.roles.subject
        return found[1] if found else table.factor(named) if named else None

    def varies_within_subjects(self, codes: np.ndarray) -> bool:
        subject = np.zeros(len(codes), dtype=int) if self.subject is None else self.subject.codes
        known = (codes >= 0) & (subject >= 0)
        return len(np.unique(subject[known] * (codes.max() + 1) + codes[known])) > len(np.unique(subject[known]))

    def changing_covariates(self) -> list[str]:
        factor_of = self.model.table.factor
        return [name for name in self.covariates.cells if self.varies_within_subjects(factor_of(name).codes)]

    def is_occasion(self, grouping: Grouping) -> bool:
        return self.varies_within_subjects(grouping.factor.codes)

    def _subjects(self) -> dict[str, Case]:
        """Each subject at its first dose, with the covariates that it had then."""
        table, subject = self.model.table, self.subject or Factor(np.zeros(len(self.model.table), dtype=int), ("1",))
        regimens = self._first_doses()
        is_dose = np.zeros(len(table), dtype=bool)
        is_dose[[case.row for case in regimens.values() if case.row >= 0]] = True
        of_system = columns_in(self.system.nodes) if self.system else []

        values = {
            name: cells[
                first_rows(subject, is_dose if name in of_system else self._observed, self.covariates.is_known(name))
            ]
            for name, cells in self.covariates.cells.items()
        }
        rows = first_rows(subject, is_dose, np.ones(len(table), dtype=bool))
        return {
            subject.levels[code]: replace(case, values={name: values[name][code] for name in values}, row=rows[code])
            for code, case in regimens.items()
        }

    def _first_doses(self) -> dict[int, Case]:
        system, count = self.system, len(self.subject.levels) if self.subject else 1
        if system is None:
            return dict.fromkeys(range(count), Case({}))
        if not self.model.has_records:
            return dict.fromkeys(range(count), Case({}, (Given.as_modelled(system, system.compartments[0]),)))
        records = self.model.records
        cases: dict[int, Case] = {}
        first: dict[int, int] = {}
        for position in np.flatnonzero(records.is_dose & (records.amount > 0)).tolist():
            code = int(records.subject[position])
            opening = first.setdefault(code, position)
            if (
                records.time[position] == records.time[opening]
                and not records.is_reset[opening + 1 : position + 1].any()
            ):
                interval = float(records.interval[opening]) if not symbols_in(self.nodes, "time") else 0
                case = cases.get(code, Case({}, interval=interval or None, row=int(records.row[position])))
                cases[code] = replace(case, doses=(*case.doses, Given.at(records, position, system)))
        if cases and len(cases) < count:
            self.notes.append(f"Subjects with no dose are left out: {count - len(cases):,} of {count:,}.")
        return cases or dict.fromkeys(range(count), Case({}))

    def typical(self) -> Case:
        """The middle value of each number and the commonest label, on the middle dose of the commonest route."""
        cases = list(self.subjects.values())

        def route(case: Case) -> tuple[tuple[str, float, bool], ...]:
            return tuple((dose.compartment, min(dose.rate, 0), dose.infusion > 0) for dose in case.doses)

        routes = Counter(map(route, cases))
        alike = [case for case in cases if route(case) == routes.most_common(1)[0][0]]
        middle = sorted(alike, key=lambda case: [(d.amount, d.infusion) for d in case.doses])[(len(alike) - 1) // 2]
        values: dict[str, Cell | None] = {}
        for name, cells in self.covariates.cells.items():
            pool = [case.values[name] for case in cases] if self.subject else cells[self._observed]
            known = sorted(value for value in pool if value is not None)
            is_number = name in self.covariates.numeric
            values[name] = known[(len(known) - 1) // 2] if is_number else Counter(known).most_common(1)[0][0]
        if middle.doses:
            values |= {
                name: middle.values[name] for name in (*self.dose_covariates, *self._dose_codes, *self._route_codes)
            }
        interval = Counter(case.interval for case in alike).most_common(1)[0][0]
        return replace(middle, values=values, interval=interval, row=-1)

    def setting(self, name: str) -> str:
        """A covariate's own spelling, or one of AMT, DUR, INTO and II."""
        if name == INTO or (fold(name) == "cmt" and "cmt" not in map(fold, self.covariates.cells)):
            return INTO
        if fold(name) in _REGIMEN and not (self.system is None and fold(name) in map(fold, self.covariates.cells)):
            return name.strip().upper()
        return self.covariates.find(name)

    def changed(self, case: Case, settings: Mapping[str, Cell]) -> Case:
        for name, value in settings.items():
            if name == "II":
                case = self._with_interval(case, positive_number("interval", value))
            elif name == "AMT":
                case = self._with_amount(case, positive_number("dose", value), settings.keys() - {name})
            elif name == INTO or (name == "DUR" and name not in self.covariates.cells):
                dose = self._by_route(case, name, value)
                if dose.compartment != case.doses[0].compartment:
                    refuse_unset_route(code for code in self._route_codes if code not in settings)
                case = replace(case, doses=(dose,))
            else:
                case = replace(case, values=case.values | {name: self._checked(name, value)})
        return case

    def _with_interval(self, case: Case, interval: float) -> Case:
        if self.system is not None and (symbols_in(self.nodes, "time") or not case.doses):
            raise ClinfitError(
                "This model has no steady state: it has no doses to repeat, or it changes with the time."
            )
        return replace(case, interval=interval)

    def _with_amount(self, case: Case, amount: float, stated: set[str]) -> Case:
        if self.model.has_records and case.doses:
            if len({dose.amount for dose in case.doses}) > 1:
                raise ClinfitError("A dose here is several records of different amounts, so one amount cannot set it.")
            refuse_unset_dose(self.covariates.cells, self._dose_codes, {*self.dose_covariates, *stated})
            named = {name: ratio * amount for name, ratio in self.dose_covariates.items() if name not in stated}
            return replace(case, doses=tuple(d.with_amount(amount) for d in case.doses), values=case.values | named)
        if self.dose is None:
            return replace(case, stated_dose=amount)
        if self.dose.op != "symbol":
            raise ClinfitError("The model works its dose out. Set the columns that it comes from, with --at.")
        return replace(case, values=case.values | {self.dose.detail[1]: amount})

    def _by_route(self, case: Case, name: str, value: Cell) -> Given:
        if self.system is None or not self.model.has_records or len(case.doses) != 1:
            raise ClinfitError("--infusion and --into need dosing records with one record a dose.")
        [dose] = case.doses
        if name == "DUR":
            return dose.over(value)
        compartment = compartment_named(self.system, value)
        if compartment == dose.compartment:
            return dose
        return Given.as_modelled(self.system, compartment).with_amount(dose.amount)
