"""`clinfit.study`."""

from dataclasses import fields, replace
from importlib.metadata import version
from typing import Any

from clinfit.engine.inference.settings import FitSettings, MethodOptions
from clinfit.population.fitted.sources import ModelSource
from clinfit.population.study.options import StudyOptions
from clinfit.population.study.replicates import Plan, Replicate, Replicator
from clinfit.population.study.result import Study
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.executors import Rebuilt, Workers
from clinfit.support.journal import Journal, digest
from clinfit.support.messages import note, progress
from clinfit.support.options import takes
from clinfit.support.parallel import choose_seed
from clinfit.tables import write_csv

_HOPELESS = 20  # replicates in a row from the first that cannot be fitted at all


@takes(StudyOptions)
def study(options: StudyOptions) -> Study:
    """A parameter's true value comes from `set`, or from the fit given as `model`, or else is drawn from its prior."""
    journal = Journal(options.out, "study", Replicate, lambda outcome: outcome.replicate)
    seed = choose_seed(journal.seed if options.seed is None else options.seed)
    replicator = Replicator(_plan(options, seed))
    events = replicator.simulator.events
    for remark in events.notes if events else ():
        note(remark)
    workers = Workers(options.threads, options.cluster)
    finished = Study(replicator, _outcomes(replicator, options.replicates, workers, journal))
    if options.report is not None:
        finished.report(options.report)
    return finished


def _plan(options: StudyOptions, seed: int) -> Plan:
    source = ModelSource.of(options.model, options.values, options.design, options, "simulate")
    fitted = source.fitted
    if source.run:
        source.run.stream.tasks.refuse_prior()
    for remark in source.run.notes if source.run else ():
        note(remark)
    return Plan(
        source.text,
        source.rows(options.design, options, "simulate"),
        replace(source.options_with(None, options.tolerance, options.covariates, None), lloq=options.lloq),
        fitted.recipe.coding if fitted else None,
        source.estimates,
        {name: float(value) for name, value in (options.set or {}).items()},
        options.method or (source.run.method if source.run else "nuts"),
        FitSettings.of(options, seed=seed, threads=1),
    )


def _outcomes(replicator: Replicator, count: int, workers: Workers, journal: Journal[Replicate]) -> list[Replicate]:
    numbers = range(1, count + 1)
    done = {number: journal.entries[number] for number in numbers if number in journal.entries}
    journal.check(_description(replicator.plan))
    if done:
        note(f"Resuming: {len(done):,} of {count:,} replicates are done.")
    first = numbers[:_HOPELESS]

    def refuse_if_hopeless() -> None:
        if all(number in done and not done[number].parameters for number in first):
            raise ClinfitError(f"None of the first {len(first)} replicates could be fitted. {done[1].problems[0]}")

    def keep(number: int, outcome: Replicate) -> None:
        done[number] = outcome
        refuse_if_hopeless()
        journal.add(outcome, may_begin=bool(outcome.parameters))
        show(len(done))

    refuse_if_hopeless()
    with progress("Simulating and fitting", count) as show:
        job = Rebuilt(replicator, Replicator, (replicator.plan,))
        workers.run_apart(job, [number for number in numbers if number not in done], keep)
    return [done[number] for number in numbers]


def _description(plan: Plan) -> dict[str, Any]:
    return {
        "clinfit": version("clinfit"),
        "model": plan.text,
        "design": digest(write_csv(plan.design.frame) + repr(plan.design.spellings)),
        "true values": [plan.estimates, plan.values],
        "options": plain(plan.options),
        "method": plan.method,
        "seed": plan.settings.seed,
        **{option.name: getattr(plan.settings, option.name) for option in fields(MethodOptions)},
    }
