"""How the doses of a regimen are given."""

import re

import numpy as np

from clinfit.engine.kinetics.system import System
from clinfit.engine.model.model import Model
from clinfit.language.units import Label
from clinfit.population.fitted.dose_covariates import given_doses
from clinfit.population.fitted.scenarios import Cell, Given, compartment_named
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed


def choose_route(
    system: System, own: list[Given], studied: list[Given] | None, into: Cell | None, infusion: float | None
) -> tuple[Given, list[str]]:
    """The route, and warnings: as stated, or else that of a patient's `own` doses, or else that of the study's."""
    known, whose, warnings = own or studied or [], "patient's" if own else "study's", []
    compartments = list(dict.fromkeys(dose.compartment for dose in known))
    compartments = compartments or [system.dose_into or system.compartments[0]]
    if into is None and len(compartments) > 1:
        raise ClinfitError(f"The {whose} doses went into {listed(compartments)}. Choose one with --into.")
    compartment = compartments[0] if into is None else compartment_named(system, into)
    alike = [dose for dose in known if dose.compartment == compartment]
    if studied is not None and compartment not in {dose.compartment for dose in studied}:
        warnings.append(f"No dose of the study went into {compartment}, so the fit says little of this route.")
    if infusion is not None:
        if infusion and into is None and compartment == "depot" and not any(dose.infusion for dose in alike):
            raise ClinfitError("An infusion into the depot? Give --into central for a vein, or --into depot.")
        return Given(1.0, compartment).over(infusion), warnings
    routes = list(dict.fromkeys(dose.route for dose in alike))
    if len(routes) > 1:
        raise ClinfitError(
            f"The {whose} doses were given in several ways: {'; '.join(routes[:4])}. "
            "Say how long the next ones take with --infusion, or 0 for a bolus."
        )
    route = alike[-1] if alike else Given.as_modelled(system, compartment)
    if not alike and compartment == "central" and not route.rate:
        warnings.append("Nothing says how long a dose takes, so each is a bolus. If not, give --infusion.")
    return route.over(route.infusion) if route.infusion else route, warnings


def route_with_unit(route: str, time: Label) -> str:
    return re.sub(r"(?<=infused over )[\d.e+-]+", lambda length: time.amount(length[0]), route)


def doses_in(model: Model) -> list[Given]:
    """The distinct doses of a table."""
    assert model.system is not None
    records = given_doses(model)
    codes = np.unique(records.compartment, return_inverse=True)[1]
    first = np.unique([codes, records.amount, records.rate, records.duration], axis=1, return_index=True)[1]
    return [Given.at(records, position, model.system) for position in np.sort(first)]


def split_dose(model: Model) -> tuple[Given, ...]:
    """The records of a dose that the model shares out between routes; none if each dose is one record."""
    assert model.system is not None
    records = given_doses(model)
    is_tied = (np.diff(records.time) == 0) & (np.diff(records.subject) == 0) & ~records.is_reset[1:]
    is_split = is_tied & (records.compartment[1:] != records.compartment[:-1]) & (np.diff(records.amount) == 0)
    if not is_split.any() or sum(kind == "f" for kind, _ in model.system.dosing) < 2:
        return ()
    first = int(is_split.argmax())
    count = 2 + int(np.append(is_split[first + 1 :], False).argmin())
    return tuple(Given.at(records, position, model.system) for position in range(first, first + count))
