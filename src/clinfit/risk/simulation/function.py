"""`clinfit.risk.feedback`: what a score does to the registry that it is refitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from clinfit.loading import load_table
from clinfit.pages.page import Page
from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.patients.cohort import Cohort
from clinfit.risk.patients.variables import any_missing, on_rows
from clinfit.risk.regression.fitter import collinear_columns, one_blas_thread
from clinfit.risk.result import RiskResult
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.storage import as_score
from clinfit.risk.simulation.findings import FeedbackFindings, SweepResults, with_errors_apart
from clinfit.risk.simulation.options import MOST_CELLS, FeedbackOptions, Setting, check_coefficient
from clinfit.risk.simulation.page import feedback_page
from clinfit.risk.simulation.population import SourcePopulation
from clinfit.risk.simulation.study import FeedbackStudy
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.executors import Workers
from clinfit.support.options import one_of, takes
from clinfit.support.parallel import choose_seed
from clinfit.support.text import counted, listed
from clinfit.tables import Table

if TYPE_CHECKING:
    from clinfit.risk.simulation.plots import FeedbackPlots

INTERCEPT, SLOPES = -4.0, (1.5, 2.5)
MOST_SWEPT = 50
_COUNTS = ("years", "per_year", "start", "refit_every")


@dataclass(frozen=True, repr=False, eq=False)
class Feedback(RiskResult[FeedbackFindings]):
    """A simulation's results, beside those of a control in which everyone is operated on."""

    study: FeedbackStudy

    @property
    def plot(self) -> "FeedbackPlots":
        """`registry()`, `coefficients()`, `calibration()`, `remedies()` and `sweep()`, each a Matplotlib figure."""
        from clinfit.risk.simulation.plots import FeedbackPlots

        return FeedbackPlots(self.details, self.study)

    def summary(self) -> pl.DataFrame:
        """One row for each coefficient."""
        keys, found = ("truth", "target", "mean", "sd", "bias", "coverage"), self.findings["coefficients"]
        return pl.DataFrame({"name": list(found)} | {key: [row[key] for row in found.values()] for key in keys})

    def _document(self) -> object:
        return with_errors_apart(plain(self.details))

    def _page(self, full: bool) -> Page:
        return feedback_page(self.details, self.plot if full else None)


@takes(FeedbackOptions)
@one_blas_thread()
def feedback(options: FeedbackOptions) -> Feedback:
    seed, notes, workers = choose_seed(options.seed), Notes(), Workers(options.threads, options.cluster)
    population = _population(options, notes)
    setting, (swept, values) = _setting(options, population), _sweep(options.sweep)
    variants = [_setting(options, population, **{swept: value}) for value in values]
    with_remedies = (options.remedies or options.report is not None) and options.operate != "all"
    study = FeedbackStudy(population, setting, seed, options.level, with_remedies)
    results = study.run(options.replicates, workers)
    runs = [replace(study, setting=each, with_remedies=False).run(options.replicates, workers) for each in variants]
    if share := results.separated.mean:
        notes.tell(f"In {share:.1%} of runs some refit met separated data, and used Firth's penalty.")
    findings = FeedbackFindings(
        **vars(results),
        setting=setting,
        case_mix=options.data is not None,
        sweep=SweepResults(swept, values, runs) if values else None,
        replicates=options.replicates,
        level=options.level,
        seed=seed,
        notes=notes,
    )
    result = Feedback(findings, study)
    if options.report is not None:
        result.report(options.report)
    return result


def _numbers(option: str, values: str | Sequence[float]) -> list[float]:
    try:
        return [float(value) for value in (values.split(",") if isinstance(values, str) else values)]
    except (TypeError, ValueError):
        raise ClinfitError(f"{option} must be numbers with commas between them, not `{values}`.") from None


def _population(options: FeedbackOptions, notes: Notes) -> SourcePopulation:
    if options.score is not None and options.data is not None:
        return _case_mix(as_score(options.score).equation, load_table(options.data, options), notes)
    slopes = _numbers("slopes", SLOPES if options.slopes is None else options.slopes)
    if not slopes:
        raise ClinfitError("slopes must hold at least one number.")
    for slope in slopes:
        check_coefficient("slopes", slope)
    return SourcePopulation.uniform(INTERCEPT if options.intercept is None else options.intercept, slopes)


def _case_mix(equation: Equation, table: Table, notes: Notes) -> SourcePopulation:
    names = equation.design.names
    if equation.horizon is not None:
        raise ClinfitError("The simulation refits a logistic score, and this is a Cox score.")
    if len(names) == 1:
        raise ClinfitError("The score has no variable, so it cannot choose among patients.")
    variables = equation.read(table)
    rows = ~any_missing(list(variables.values()), len(table))
    if not rows.any():
        raise ClinfitError("No row of data has every variable of the score.")
    if not rows.all():
        notes.tell(f"Left out {counted(int((~rows).sum()), 'row')} with a missing predictor.")
    cohort = Cohort(equation.design, on_rows(variables, rows), Outcome(np.zeros(rows.sum())), table.take(rows))
    pool = cohort.completed(np.ones(len(cohort)), np.random.default_rng(0)).sample
    if fixed := [names[column] for column in collinear_columns(pool, pool.all_columns)]:
        raise ClinfitError(f"In data, {listed(fixed)} is constant or collinear, so no refit could estimate it.")
    truth = equation.standardised(cohort.centre, cohort.scale)
    return SourcePopulation(names, truth, cohort.centre, cohort.scale, pool)


def _setting(options: FeedbackOptions, population: SourcePopulation, **swept: Any) -> Setting:
    """The setting alone, since the other options may hold a table or a client, which must not travel to workers."""
    setting = Setting(**{field.name: getattr(options, field.name) for field in fields(Setting)} | swept)
    size, start = len(population.names), setting.seen_by(1)
    if start <= size:
        raise ClinfitError(
            f"start, the size of the first registry (by default per-year), must be more than the {size} coefficients "
            f"that are fitted to it, not {start}."
        )
    if setting.candidates * size > MOST_CELLS:
        raise ClinfitError(
            f"years and per-year make {setting.candidates:,} candidates; with {size} coefficients the limit is "
            f"{MOST_CELLS // size:,}."
        )
    return replace(setting, start=start)


def _sweep(sweep: str | tuple[str, Sequence[float]] | None) -> tuple[str, list[float]]:
    if sweep is None:
        return "", []
    option, given = sweep.partition("=")[::2] if isinstance(sweep, str) else sweep
    option = option.strip().lstrip("-").replace("-", "_")
    one_of([field.name for field in fields(Setting) if field.name != "operate"])("sweep's option", option)
    if not len(given):
        raise ClinfitError(f"sweep needs values, as in `{option}=1,2,3`.")
    values = _numbers("sweep's values", given)
    if len(values) > MOST_SWEPT:
        raise ClinfitError(f"sweep takes at most {MOST_SWEPT} values, not {len(values)}.")
    return option, [int(value) if option in _COUNTS and value.is_integer() else value for value in values]
