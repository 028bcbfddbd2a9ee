"""A NONMEM control stream in place of a fit or a model, at its own values or those of a finished run."""

import math
import os
import re
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from clinfit.engine.density.prepared import PreparedModel, prepare
from clinfit.engine.inference.estimation import Estimation, PointEstimate
from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import PointDiagnostics, PointSummary
from clinfit.engine.model.binding import ModelOptions
from clinfit.engine.model.compartments import Compartments
from clinfit.engine.model.outline import outline_of
from clinfit.nmtran.dataset import read_dataset
from clinfit.nmtran.function import stream_from
from clinfit.nmtran.priors import PRIOR_NOTE
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.translation import Translation, translated
from clinfit.population.fitted.fitted import Fitted, Provenance
from clinfit.population.fitted.nonmem_estimates import nonmem_run
from clinfit.population.fitted.options import Task
from clinfit.population.fitted.random_draws import draw_effects
from clinfit.records.loading import admit
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, read_bytes
from clinfit.support.messages import note
from clinfit.support.options import declared
from clinfit.support.stopwatch import Stopwatch
from clinfit.tables import Data, Table, read_table
from clinfit.tables.options import Reading

INITIAL_NOTE = "These are the control stream's initial estimates. For a run's final ones, give --values RUN.ext."
_FIRST_ORDER = ("fo", "foce", "laplace", "laplace-no-interaction")  # for the others, `ml` gives the same effects


@dataclass(frozen=True)
class PublishedRun:
    """A control stream translated for one table."""

    stream: ControlStream
    translation: Translation
    table: Table
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, model: PathLike, values: PathLike | None, data: Data | None, reading: Reading, task: Task
    ) -> "PublishedRun":
        stream = stream_from(model, values=values)
        table = rows_for(stream, data, reading, task)
        translation, tasks = translated(stream, table, to_simulate=task == "simulate"), stream.tasks
        if task == "simulate" and translation.simulation_refusal is not None:
            raise translation.simulation_refusal
        would_search = tasks.method and not (tasks.is_evaluation or tasks.simulation) and "\nstart " in translation.text
        notes = [INITIAL_NOTE] if would_search and values is None else []
        if tasks.prior is not None:
            notes.append(PRIOR_NOTE)
        return cls(stream, translation, table, tuple(notes))

    @property
    def method(self) -> str:
        """The stream's own method, or maximum likelihood where it has none or no effects to need one."""
        method = self.stream.tasks.method or "ml"
        return "ml" if method in ("focei", "importance") and not any(self.translation.etas) else method

    def evaluated(self, reading: Reading, needs_observations: bool) -> Fitted:
        """A fit with no search, and so with no uncertainty but that of each subject's effects."""
        table, stopwatch = admit(self.table, reading, Compartments(outline_of(self.translation.text)).use), Stopwatch()
        has_observations = bool(table.roles.response) and numbers_or_zero(table, "DV").any()
        if needs_observations and not has_observations:
            raise ClinfitError("The table has no observations in DV.")
        filled = table if has_observations else table.with_columns({table.roles.response or "DV": 1.0})
        prepared = prepare(self.translation.text, filled, ModelOptions())
        method = self.method if self.method in _FIRST_ORDER else "ml"
        settings = FitSettings(evaluate=True)
        if has_observations:
            found = METHODS[method].estimate(prepared, settings, stopwatch)
        else:
            found = _population_alone(prepared, self.translation.values, settings.draws)
        notes = [*self.notes, *prepared.model.notes]
        for remark in notes:
            note(remark)
        seconds = dict(stopwatch.wall), dict(stopwatch.cpu)
        provenance = Provenance(method, 0, 0.95, version("clinfit"), notes, reading.where, {"evaluate": True}, *seconds)
        fitted = Fitted.of(found, table, provenance)
        fitted.nonmem = nonmem_run(self.stream.text, self.translation.elements, found)
        return fitted


def _population_alone(prepared: PreparedModel, values: dict[str, float], draws: int) -> Estimation:
    """With no observations, each subject's effects are the population's."""
    model = prepared.model
    point = np.array([values[parameter.name] for parameter in model.free])
    parameters = np.tile(point, (draws, 1))
    effects = draw_effects(model, parameters, np.random.default_rng(0))
    summary = PointSummary(
        evaluated=True,
        loglik=math.nan,
        aic=math.nan,
        bic=math.nan,
        degrees_of_freedom=None,
        solutions=[],
        diagnostics=PointDiagnostics(True, [], [], [], [], None),
        warnings=[],
        parameters={},
        effects={},
    )
    estimate = PointEstimate(point, np.zeros(model.effect_count), np.zeros((len(point),) * 2), point * np.nan)
    return Estimation(prepared, summary, parameters[None], effects[None], estimate=estimate)


def rows_for(stream: ControlStream, data: Data | None, reading: Reading, task: Task) -> Table:
    if data is not None and (task == "dose" or not _suits_input(stream, data)):
        return _with_nonmem_labels(stream, read_table(data, reading))
    refuse_reading_options(reading)
    return read_dataset(stream, data)


def refuse_reading_options(reading: Reading) -> None:
    for parameter, _ in declared(Reading):
        if parameter.name != "where" and getattr(reading, parameter.name) != parameter.default:
            flag = parameter.name.replace("_", "-")
            raise ClinfitError(f"--{flag} does not go with a control stream, whose $INPUT and $DATA say how to read.")


def _suits_input(stream: ControlStream, data: Data) -> bool:
    """Whether the data are laid out as $INPUT says. If their header shows otherwise, they are read by its names."""
    items = stream.items
    if isinstance(data, str) and data == "-":
        return True
    if not isinstance(data, str | os.PathLike) or b"\0" in (start := read_bytes(data)[:10_000]):
        table = read_table(data)
        return all(table.find(item.label) or table.find(item.name) for item in items if not item.is_dropped)
    first = start.decode("utf-8-sig", errors="replace").partition("\n")[0].upper()
    header = [name.strip('#@"') for name in re.split(r"\s*[,;\t]\s*|\s+", first.strip())]
    places = {name: place for place, item in enumerate(items) for name in (item.name, item.label)}
    known = [(place, places[name]) for place, name in enumerate(header) if name in places]
    # A name may be out of place because $INPUT renames one column, but another order moves at least two.
    if len(known) >= 2 and (len(header) < len(items) or sum(own != stated for own, stated in known) >= 2):
        note(f"{data} is not laid out as $INPUT says, so it is read by its header, and $DATA's options do not apply.")
        return False
    return True


def _with_nonmem_labels(stream: ControlStream, table: Table) -> Table:
    """A table that is read by its names, with the labels that $INPUT's synonyms stand for, and the default CMTs."""
    synonyms = {item.name: table.find(item.label) for item in stream.items if not item.is_dropped}
    if added := {name: table.frame[own] for name, own in synonyms.items() if own and not table.find(name)}:
        table = table.with_columns(added)
    name = table.roles.compartment
    if stream.library is None or "CMT" not in synonyms or table.roles.route or (name and table.is_text(name)):
        return table
    is_dose = (numbers_or_zero(table, "AMT") > 0) | (numbers_or_zero(table, "RATE") != 0)
    is_sample = ~is_dose & (numbers_or_zero(table, "EVID") == 0)
    defaults = np.select([is_dose, is_sample], [stream.library.default_dose, stream.library.default_observation], 0)
    stated = numbers_or_zero(table, "CMT")
    return table.with_columns({name or "CMT": np.where(stated == 0, defaults, stated)})
