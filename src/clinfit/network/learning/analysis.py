"""From a table to its findings: select the graphs, then ask what the data leave open."""

import math

import numpy as np

from clinfit.network.findings import Findings, MissingPattern, Ranked
from clinfit.network.inference.cases import Cases, distinct_rows
from clinfit.network.knowledge import read_knowledge
from clinfit.network.learning.fitting import CLOSE, STILL_RISING
from clinfit.network.learning.identification import tied_models
from clinfit.network.learning.selection import SelectionRules, all_graphs, one_of_each_class, select
from clinfit.network.learning.stability import edge_stability
from clinfit.network.learning.strata import unseen_strata
from clinfit.network.options import LearnOptions
from clinfit.network.variables import read_cases
from clinfit.support.executors import Workers
from clinfit.support.messages import progress
from clinfit.support.parallel import choose_seed
from clinfit.tables import Table

_PATTERNS = 12
_TYPICAL_FITS = 20


def analyse(table: Table, options: LearnOptions) -> tuple[Findings, Cases]:
    variables, cases, left_out = read_cases(table, options)
    knowledge = read_knowledge(variables, options)
    seed, workers = choose_seed(options.seed), Workers(options.threads, options.cluster)
    strata = unseen_strata(cases)
    graphs = all_graphs(knowledge, cases, options.exhaustive)
    candidates = graphs and one_of_each_class(graphs)
    hidden = {stratum.variable for stratum in strata}
    rules = SelectionRules(knowledge, options.criterion, options.starts, hidden, candidates)
    rng = np.random.default_rng(seed)
    with progress("Fitting graphs", 1) as advance_to:

        def on_fit(done: int) -> None:
            """A search cannot know its length, so its bar slows down as it fills."""
            advance_to(done / (len(candidates) if candidates else done + _TYPICAL_FITS))

        ranking = select(cases, rules, rng, on_fit)
        models = tied_models(ranking, hidden, rng)
    fits = ranking.within(math.inf if graphs else CLOSE)
    findings = Findings(
        variables=variables,
        knowledge=knowledge,
        criterion=options.criterion,
        seed=seed,
        patients=cases.patients,
        left_out=left_out,
        missing=cases.missing.astype(int).tolist(),
        patterns=_patterns(cases),
        exhaustive=graphs is not None,
        graphs_scored=len(graphs if graphs and not ranking.too_dense else ranking.fits),
        too_dense=ranking.too_dense,
        converged=all(fit.estimate.last_gain <= STILL_RISING for fit in fits[: len(models)]),
        ranking=[Ranked(fit.graph, fit.estimate.loglik) for fit in fits],
        models=models,
        strata=strata,
        resamples=options.bootstrap,
        stability=edge_stability(cases, rules, options.bootstrap, seed, workers) if options.bootstrap else [],
        margins=[],
    )
    return findings, cases


def _patterns(cases: Cases) -> list[MissingPattern]:
    packed, positions = distinct_rows(np.packbits(cases.codes < 0, axis=1))
    patients = np.bincount(positions, cases.weights)
    return [
        MissingPattern(tuple(np.flatnonzero(np.unpackbits(packed[index])).tolist()), int(patients[index]))
        for index in np.argsort(-patients, kind="stable")[:_PATTERNS]
    ]
