"""`clinfit.build`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.population.build.findings import (
    BuildFindings,
    FoundModel,
    SearchStability,
    records,
    rivals,
    without_effect,
)
from clinfit.population.build.fitting import FAILED_IN_FULL, CandidateFitter, Task, Trial
from clinfit.population.build.options import BuildOptions
from clinfit.population.build.result import BuiltModel
from clinfit.population.build.search import ModelSearch, RunTasks
from clinfit.population.build.space import Space, space_of
from clinfit.population.fit.earlier import Estimates, effects_of
from clinfit.population.fit.function import fit_from
from clinfit.population.fit.options import FitOptions
from clinfit.population.fit.result import Fit
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.executors import Workers
from clinfit.support.files import check_outputs, protect, write_text, writing
from clinfit.support.journal import Journal, digest
from clinfit.support.messages import note, progress, silenced
from clinfit.support.options import takes
from clinfit.support.parallel import choose_seed
from clinfit.support.text import listed, number
from clinfit.tables import write_csv

MODEL, FIT, CANDIDATES, JOURNAL = FILES = "best.model", "best.nc", "candidates.csv", "search.jsonl"
SEARCH_TOLERANCE = 1e-5  # of ODE solves; the winner is fitted again at the usual one
_USUAL_CANDIDATES = 45
_MOST_PASSED_OVER = 6  # winners whose full fits fail
_FAR_BETTER, _ANOTHER_OPTIMUM = 10.0, 1.0  # in the criterion


@dataclass(frozen=True)
class Entry:
    """A line of the journal: one fit, or the parts that one resample's search chose."""

    key: str
    trial: Trial | None = None
    parts: list[str] | None = None


@takes(BuildOptions)
def build(options: BuildOptions) -> BuiltModel:
    folder = _folder(options)
    journal = Journal(None if folder is None else folder / JOURNAL, "search", Entry, lambda entry: entry.key)
    seed, space = int(choose_seed(journal.seed if options.seed is None else options.seed)), space_of(options)
    journal.check(_description(space, options, seed))
    if journal.entries:
        note(f"Resuming: {len(journal.entries):,} fits and resamples are done.")
    workers = Workers(options.threads, options.cluster)
    fitter = _fitter(space, options.backward_p, seed)
    with _running(fitter, workers, journal) as run:
        search = ModelSearch(space, options.forward_p, options.backward_p, run).finish()
        final, reached = _confirmed_fit(search, fitter, options)
    for remark in final.fitted.provenance.notes:
        note(remark)
    best = FoundModel.of(search.present)
    if space.lloq is not None:
        best = replace(best, model=f"{best.model}# Fit with --lloq {space.lloq:g}\n")
    findings = BuildFindings(
        best=best,
        nearly_as_good=rivals(search),
        path=[each.number for each in search.path],
        candidates=records(search),
        without_effect=without_effect(search),
        forward_p=options.forward_p,
        backward_p=options.backward_p,
        lloq=space.lloq,
        seed=seed,
        warnings=[
            *_better_but_faulty(search),
            *_untested_covariates(search),
            *_other_optima(search.present.trial, reached),
            *(_flip_flop(_estimates_of(final)) if options.base is None else ()),
        ],
    )
    result = BuiltModel(findings, final)
    if folder is not None:
        write_text(folder / MODEL, best.model)
        write_text(folder / CANDIDATES, write_csv(result.candidates))
        final.save(folder / FIT)
    if options.bootstrap:
        chosen = _resampled(
            _Resample(space, options.forward_p, options.backward_p, seed), options.bootstrap, workers, journal
        )
        result = BuiltModel(replace(findings, bootstrap=SearchStability.of(best, chosen)), final)
    if options.report is not None:
        result.report(options.report)
    return result


def _folder(options: BuildOptions) -> Path | None:
    if options.out is None:
        return None
    folder = Path(options.out).expanduser()
    protect([folder, *(folder / name for name in FILES)], "written by --out too")
    with writing(folder):
        folder.mkdir(exist_ok=True)
    if not (folder / JOURNAL).exists() and (taken := [name for name in FILES if (folder / name).exists()]):
        raise ClinfitError(f"{folder / taken[0]} is not from a search, and would be overwritten. Choose another --out.")
    check_outputs({name: folder / name for name in FILES}, [options.data, options.base])
    return folder


def _description(space: Space, options: BuildOptions, seed: int) -> dict[str, Any]:
    """A fit is known by its model and its parent, so the space may change from run to run. A resample's may not."""
    table = digest(write_csv(space.table.frame) + repr(space.table.spellings))
    return {
        "clinfit": version("clinfit"),
        "table": table,
        "lloq": space.lloq,
        "backward_p": options.backward_p,
        "seed": seed,
    }


def _fitter(space: Space, backward_p: float, seed: int) -> CandidateFitter:
    options = ModelOptions(tolerance=SEARCH_TOLERANCE, lloq=space.lloq)
    return CandidateFitter(space.table, len(space.subjects.levels), options, backward_p, seed)


@contextmanager
def _running(fitter: CandidateFitter, workers: Workers, journal: Journal[Entry]) -> Iterator[RunTasks]:
    with workers.apart(fitter) as run_apart, progress("Searching", 1) as show:

        def run(tasks: Sequence[Task]) -> list[Trial]:
            keys = [digest(repr(task)) for task in tasks]
            waiting = [(key, task) for key, task in zip(keys, tasks, strict=True) if key not in journal.entries]

            def keep(position: int, trial: Trial) -> None:
                journal.add(Entry(waiting[position][0], trial), may_begin=trial.objective is not None)
                show(-np.expm1(-2 * len(journal.entries) / _USUAL_CANDIDATES))  # their number is not known ahead

            run_apart([task for _, task in waiting], keep)
            return [trial for key in keys if (trial := journal.entries[key].trial)]

        yield run


def _confirmed_fit(search: ModelSearch, fitter: CandidateFitter, options: BuildOptions) -> tuple[Fit, float | None]:
    """The full fit of the best candidate that passes it, and its objective as the search counts.

    It looks further than a candidate's, and may find a fault, or a twin with a faster absorption and a worse fit.
    """
    for passed_over in count():
        best = search.present.trial
        final = _final_fit(search.space, best, options, fitter.seed)
        reached = _search_objective(best, final, fitter)
        if passed_over == _MOST_PASSED_OVER or not _gives_way(search, final, reached):
            break
    return final, reached


def _gives_way(search: ModelSearch, final: Fit, reached: float | None) -> bool:
    if not final.converged:
        return search.passes_over_winner(f"{FAILED_IN_FULL}: {' '.join(final.doubts)}")
    if reached is None or reached < (search.present.trial.objective or 0) + _ANOTHER_OPTIMUM:
        return False
    return search.rescores_winner(reached)


def _final_fit(space: Space, best: Trial, options: BuildOptions, seed: int) -> Fit:
    """A full fit, from the search's estimates and its subjects' effects."""
    settings = FitOptions(
        best.model,
        space.table,  # type: ignore[arg-type]
        method="ml",
        lloq=space.lloq,
        seed=seed,
        threads=options.threads,
        keep=space.covariate_names,
    )
    with silenced():  # its doubts are the result's, if it wins
        final = fit_from(Estimates(best.estimates, best.effects), settings)
    assert isinstance(final, Fit)
    return final


def _better_but_faulty(search: ModelSearch) -> Iterator[str]:
    best = search.present.trial
    faulty = min((each for each in search.tried.values() if each.trial.fault), key=lambda each: each.rank, default=None)
    if faulty and not best.fault and faulty.trial.criterion < best.criterion - _FAR_BETTER:
        gain = number(best.criterion - faulty.trial.criterion)
        yield (
            f"The winner may lack something that these data cannot pin down. Candidate {faulty.number} "
            f"({faulty.change}) is better by {gain}, but cannot win: {faulty.trial.fault}"
        )


def _untested_covariates(search: ModelSearch) -> Iterator[str]:
    """A relation that was never fitted would otherwise pass for one that the data reject."""
    fitted = {
        r.pair for each in search.tried.values() if each.trial.objective is not None for r in each.design.relations
    }
    reasons = {r.pair: each.trial.fault for each in search.tried.values() for r in sorted(each.design.relations)}
    if untested := [pair for pair in reasons if pair not in fitted]:
        yield f"{listed(untested)} could not be tested: {reasons[untested[0]]}"


def _estimates_of(final: Fit) -> dict[str, float]:
    return {name: row["estimate"] for name, row in final.to_dict()["parameters"].items()}


def _search_objective(best: Trial, final: Fit, fitter: CandidateFitter) -> float | None:
    """With censored levels the full fit has another objective, so its optimum is measured by the search's."""
    found = final.to_dict()
    if not found["laplace"]:
        return float(found["objective"])
    estimates = {name: value for name, value in _estimates_of(final).items() if name in best.estimates}
    start = replace(best, estimates=estimates, effects=effects_of(final.fitted))  # type: ignore[arg-type]
    with silenced():
        trial = fitter(Task(best.model, start, 1, bar=best.criterion - _ANOTHER_OPTIMUM))
    return None if trial.fault else trial.objective


def _other_optima(best: Trial, reached: float | None) -> Iterator[str]:
    if reached is not None and best.objective is not None and reached < best.objective - _ANOTHER_OPTIMUM:
        yield (
            f"The winner's full fit found an optimum whose objective is {number(best.objective - reached)} lower than "
            "the search's. This model has several optima, so its rivals may have better ones too."
        )


def _flip_flop(estimates: dict[str, float]) -> Iterator[str]:
    if {"ka", "CL", "V"} <= estimates.keys() and "F" not in estimates:
        ka, ke = estimates["ka"], estimates["CL"] / estimates["V"]
        if ka < ke:
            yield (
                f"The winner absorbs more slowly than it eliminates: ka is {number(ka)}, and CL/V is {number(ke)}. "
                "With the rates swapped and a larger V, the typical curve is the same, so trust CL more than ka or V."
            )


@dataclass(frozen=True)
class _Resample:
    space: Space
    forward_p: float
    backward_p: float
    seed: int

    def __call__(self, number: int) -> list[str] | None:
        space = self.space.resampled(np.random.default_rng([self.seed, number]))
        fitter = _fitter(space, self.backward_p, self.seed)
        try:
            search = ModelSearch(space, self.forward_p, self.backward_p, lambda tasks: list(map(fitter, tasks)))
            best = search.finish().present
        except ClinfitError:  # as when a rare category was not drawn
            return None
        return None if best.trial.fault else FoundModel.of(best).parts

    def key(self, number: int) -> str:
        choices = {
            name: sorted(value) if isinstance(value, frozenset) else value for name, value in vars(self.space).items()
        }
        del choices["table"], choices["first"]
        return digest(repr([plain(choices), self.forward_p, number]))


def _resampled(job: _Resample, resamples: int, workers: Workers, journal: Journal[Entry]) -> list[list[str] | None]:
    keys = {number: job.key(number) for number in range(1, resamples + 1)}
    with progress("Resampling", resamples) as show:

        def keep(number: int, parts: list[str] | None) -> None:
            journal.add(Entry(keys[number], parts=parts))
            show(sum(key in journal.entries for key in keys.values()))

        workers.run_apart(job, [number for number, key in keys.items() if key not in journal.entries], keep)
    return [journal.entries[key].parts for key in keys.values()]
