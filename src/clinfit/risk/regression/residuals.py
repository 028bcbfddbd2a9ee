"""What is built on the rows' shares of the gradient: the sandwich, and the score tests of event times."""

from collections.abc import Iterator, Mapping

import numpy as np

from clinfit.risk.regression.cox import Steps, add_covariances, baseline, steps_at
from clinfit.risk.regression.fitter import COLLINEAR, RegressionFit, WeightedRows, inv_logit, symmetric
from clinfit.risk.regression.intervals import standard_errors
from clinfit.risk.regression.risk_sets import at_own_event, over_risk_sets, tied_events, while_at_risk

_WHOLE_LEVERAGE = 1 - 1e-6


def row_scores(sample: WeightedRows, used: np.ndarray, beta: np.ndarray) -> Iterator[np.ndarray]:
    """For each column of `used`, what each row adds to the gradient. Times the covariance, that is its influence."""
    if (sets := sample.risk_sets) is None:
        residual = sample.weight * (sample.outcome - inv_logit(sample.predictor(beta)))
        yield from (sample.columns[column] * residual for column in used)
        return
    steps = _steps(sample, used, beta)

    def martingale(by_step: np.ndarray) -> np.ndarray:
        observed = sample.weight * at_own_event(sets, steps.ties, by_step)
        return observed - steps.hazard * while_at_risk(sets, steps.ties, by_step * steps.jumps)

    total, precision, centre = baseline(steps)
    of_baseline = precision * martingale(steps.jumps * (np.arange(len(steps.jumps)) < steps.early) / (total or 1))
    residual = martingale(np.ones(len(steps.jumps)))
    for column, means, middle in zip(used, steps.means, centre, strict=True):
        yield sample.columns[column] * residual - martingale(means) + middle * of_baseline


def robust_covariance(
    sample: WeightedRows, used: np.ndarray, fit: RegressionFit, covariance: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """The sandwich estimate, for rows that are independent only between `clusters`.

    A ridge's information counts as it does in `covariance`. A level with no event, or within one cluster, leaves
    hardly any residual, so there the sandwich is raised to `covariance` in each direction in which it is smaller.
    """
    totals = np.array([np.bincount(clusters, scores) for scores in row_scores(sample, used, fit.beta)])
    meat, count = totals @ totals.T + np.diag(fit.penalty.ridge * (used > 0)), np.count_nonzero(np.bincount(clusters))
    sandwich = covariance @ meat @ covariance
    if fit.penalty.firth or _rests_on_one_cluster(sample, used, clusters):
        variances, axes = np.linalg.eigh(covariance)
        root = axes * np.sqrt(np.maximum(variances, 0))
        ratios, directions = np.linalg.eigh(root.T @ meat @ root)
        sandwich = root @ (directions * np.maximum(ratios, 1)) @ directions.T @ root.T
    with np.errstate(divide="ignore", invalid="ignore"):
        return sandwich * count / (count - 1)


def _rests_on_one_cluster(sample: WeightedRows, used: np.ndarray, clusters: np.ndarray) -> bool:
    """Whether some cluster has a leverage of 1, so that a coefficient could not be estimated without it."""
    inverse = np.zeros((len(sample.columns), len(sample.columns)))
    inverse[np.ix_(used, used)] = np.linalg.pinv(sample.products(used), hermitian=True)
    totals = np.bincount(clusters, sample.weight * standard_errors(sample.columns, inverse) ** 2)
    suspects = (sample.take(np.flatnonzero(clusters == code)) for code in np.flatnonzero(totals > _WHOLE_LEVERAGE))
    leverages = (np.linalg.eigvals(inverse @ own.products(own.all_columns)).real.max() for own in suspects)
    return any(leverage > _WHOLE_LEVERAGE for leverage in leverages)


def trends_in_time(
    sample: WeightedRows, used: np.ndarray, beta: np.ndarray, clock: np.ndarray, tested: Mapping[str, np.ndarray]
) -> dict[str, float]:
    """Grambsch and Therneau's score statistics, that the slopes marked in `tested` change with `clock`.

    `clock` has a value for each event time, and each mark is over `used`.
    """
    sets, steps = sample.risk_sets, _steps(sample, used, beta)
    assert sets is not None
    by_step = np.repeat(clock, steps.ties)
    by_step -= by_step.mean()

    def weighted_by(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient, information = np.zeros(len(used) + 2), np.zeros((len(used) + 2, len(used) + 2))
        expected = steps.hazard * while_at_risk(sets, steps.ties, factor * steps.jumps)
        residual = sample.weight * at_own_event(sets, steps.ties, factor) - expected
        add_covariances(sample.columns, used, steps, factor, residual, expected, gradient, information)
        return gradient[1:-2], symmetric(information[1:-2, 1:-2])

    (level, plain), (trend, across), (_, squared) = (weighted_by(by_step**power) for power in range(3))
    explained = across @ np.linalg.pinv(plain, hermitian=True)
    score, variance = trend - explained @ level, squared - explained @ across
    marks = {name: marked[1:] for name, marked in tested.items()}
    return {name: float(score[k] @ np.linalg.lstsq(variance[np.ix_(k, k)], score[k])[0]) for name, k in marks.items()}


def log_rank(sample: WeightedRows) -> tuple[float, int]:
    """The statistic that no column is related to the hazard, and its degrees of freedom. There is no intercept."""
    sets, columns, weight = sample.risk_sets, sample.columns, sample.weight
    assert sets is not None
    events = tied_events(sets, weight)
    once, events = np.minimum(events, 1), events[events > 0]  # with one step a time, all its events are at risk
    sums = np.empty((1 + len(columns), len(events)))
    for values, out in zip([np.ones(len(weight)), *columns], sums, strict=True):
        over_risk_sets(sets, once, weight, values, out)
    at_risk, means = sums[0], sums[1:] / sums[0]
    spread = events * np.maximum(at_risk - events, 0) / np.maximum(at_risk - 1, 1)  # the hypergeometric's
    score = columns @ (weight * sample.outcome) - means @ events
    products = (columns * (weight * while_at_risk(sets, once, spread / at_risk))) @ columns.T
    sizes, directions = np.linalg.eigh(products - (means * spread) @ means.T)
    informative = sizes > COLLINEAR * products.max()
    return float(((score @ directions[:, informative]) ** 2 / sizes[informative]).sum()), int(informative.sum())


def _steps(sample: WeightedRows, used: np.ndarray, beta: np.ndarray) -> Steps:
    assert sample.risk_sets is not None
    rows = sample.columns, sample.outcome, sample.weight, sample.offset, sample.risk_sets
    return steps_at(*rows, used, beta[used], True)
