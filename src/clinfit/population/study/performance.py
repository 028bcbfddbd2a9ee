"""How a study's fits behaved: bias, precision, coverage and calibration, with their Monte Carlo errors."""

import math
from collections import Counter

import numpy as np

from clinfit.engine.inference.methods import METHODS
from clinfit.engine.model.parameters import Role
from clinfit.population.study.faults import problems_and_warnings
from clinfit.population.study.findings import Behaviour, MonteCarloErrors, StudyFindings
from clinfit.population.study.ranks import RankTest
from clinfit.population.study.replicates import RANK_DRAWS, Recovery, Replicate, Replicator
from clinfit.support.documents import plain
from clinfit.support.monte_carlo import mean_and_error
from clinfit.support.text import listed

_PROBLEMS_SHOWN = 3


def assess(replicator: Replicator, outcomes: list[Replicate]) -> StudyFindings:
    plan, truths, model = replicator.plan, replicator.truths, replicator.model
    kept = [outcome for outcome in outcomes if outcome.converged]
    is_calibration = METHODS[plan.method].is_posterior and not truths.given
    test = RankTest(len(kept), RANK_DRAWS + 1) if is_calibration and kept else None
    parameters = {}
    for name in kept[0].parameters if kept else ():
        rows = [outcome.parameters[name] for outcome in kept]
        parameter = model.parameters.get(name)
        is_given = parameter in truths.given if parameter else len({plain(row.truth) for row in rows}) == 1
        is_slope = parameter is not None and parameter.role in (Role.SLOPE, Role.CORRELATION)
        parameters[name] = _behaviour(rows, is_given, is_slope, test)
    problems, warnings = problems_and_warnings(len(outcomes), len(kept), parameters, plan.settings.level)
    if replicator.unjudged:
        warnings.append(
            f"The design's own values of a `missing` column are kept, so {listed(replicator.unjudged)} cannot be "
            "judged. The other figures hold only if those parameters' true values suit the design."
        )
    reasons = Counter(outcome.problems[0] for outcome in outcomes if outcome.problems)
    return StudyFindings(
        model=model.text,
        method=plan.method,
        seed=plan.settings.seed,
        level=plan.settings.level,
        rows=int(sum((rows & replicator.simulator.is_observation).sum() for rows in replicator.simulator.rows)),
        groups={grouping.name: grouping.size for grouping in model.groupings},
        lloq=plan.options.lloq,
        share_censored=mean_and_error([outcome.censored for outcome in outcomes if outcome.censored is not None])[0],
        drawn=[parameter.name for parameter in truths.drawn],
        is_calibration=is_calibration,
        replicates=len(outcomes),
        converged=len(kept),
        failed=sum(not outcome.parameters for outcome in outcomes),
        share_converged=len(kept) / len(outcomes),
        parameters=parameters,
        cpu_seconds=math.fsum(outcome.cpu_seconds for outcome in outcomes),
        problems=problems,
        warnings=warnings,
        reasons=dict(reasons.most_common(_PROBLEMS_SHOWN)),
    )


def _behaviour(rows: list[Recovery], is_given: bool, is_slope: bool, test: RankTest | None) -> Behaviour:
    numbers = np.array([(row.truth, row.estimate, row.se, row.lower, row.upper) for row in rows], float)
    truth, estimate, se, lower, upper = np.where(np.isfinite(numbers), numbers, np.nan).T  # as a journal keeps them
    bias, bias_error = mean_and_error(estimate - truth)
    # A fit that gives no interval, as for a variance that collapsed, has not covered the truth.
    coverage, coverage_error = mean_and_error((lower <= truth) & (truth <= upper))
    power, power_error = mean_and_error((lower > 0) | (upper < 0)) if is_slope and is_given else (None, None)
    histogram = np.bincount([row.rank for row in rows if row.rank is not None], minlength=RANK_DRAWS + 1)
    return Behaviour(
        truth=float(truth[0]) if is_given else None,
        mean=mean_and_error(estimate)[0],
        bias=bias,
        bias_percent=100 * bias / float(truth[0]) if is_given and truth[0] else None,
        sd=bias_error * math.sqrt(len(rows)),
        rmse=math.sqrt(mean_and_error((estimate - truth) ** 2)[0]),
        se=math.sqrt(mean_and_error(se**2)[0]),
        width=mean_and_error(upper - lower)[0],
        coverage=coverage,
        power=power,
        without_interval=int(np.isnan(lower + upper).sum()),
        mc_error=MonteCarloErrors(bias_error, coverage_error, power_error),
        rank_p=test.p_value(histogram) if test else None,
        ranks=tuple(histogram.tolist()) if test else None,
    )
