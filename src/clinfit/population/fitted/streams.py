"""A NONMEM control stream in place of a fit or a model, at its own values or those of a finished run."""

import math
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np

from clinfit.engine.density.prepared import PreparedModel, prepare
from clinfit.engine.inference.estimation import Estimation, PointEstimate
from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import PointDiagnostics, PointSummary
from clinfit.engine.model.model import Model
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.parameters import Role
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.engine.model.reading.compartments import Compartments
from clinfit.nmtran.function import stream_from
from clinfit.nmtran.priors import PRIOR_NOTE
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.translation import Translation, translated
from clinfit.population.fitted.fitted import Fitted, Provenance
from clinfit.population.fitted.nonmem_estimates import nonmem_run
from clinfit.population.fitted.options import Task
from clinfit.population.fitted.random_draws import draw_effects
from clinfit.population.fitted.stream_rows import rows_for
from clinfit.records.loading import admit
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike
from clinfit.support.messages import note
from clinfit.support.stopwatch import Stopwatch
from clinfit.tables import Data, Table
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

    def refuse_untied_blocks(self, model: Model) -> None:
        """`--set` could hold one of the blocks that SAME ties together, which OMEGA would then not show."""
        for name, parameter in model.parameters.items():
            if parameter.role in (Role.SD, Role.CORRELATION) and name not in self.translation.values:
                raise ClinfitError(f"`{name}` is the SAME as in an earlier block of OMEGA. Give --set for that one.")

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
    """The estimation for a table with no observations, where each subject's effects are the population's."""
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
