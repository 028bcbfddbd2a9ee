"""A metric's draws as a centre and an interval, or as the reason for having none."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference.quantities import tails
from clinfit.pages.page import Section
from clinfit.population.exposure.metrics import REASONS, Fault, MetricDraws
from clinfit.support.documents import optional
from clinfit.support.text import number

MOST_LEFT_OUT = 0.01  # the share of draws that may have no value, beyond which an interval would mislead


@dataclass(frozen=True)
class MetricPosterior:
    mean: float | None
    sd: float | None
    median: float | None
    lower: float | None
    upper: float | None
    reason: str | None = optional()
    share_left_out: float | None = optional()

    @property
    def centre(self) -> float | None:
        return self.median


@dataclass(frozen=True)
class MetricEstimate:
    estimate: float | None
    se: float | None
    lower: float | None
    upper: float | None
    reason: str | None = optional()
    share_left_out: float | None = optional()

    @property
    def centre(self) -> float | None:
        return self.estimate


MetricSummary = MetricPosterior | MetricEstimate


def summarise(metric: MetricDraws, level: float, has_estimate: bool) -> list[MetricSummary | None]:
    """One summary a case, or None where the metric does not apply. A point fit's first draw is its estimate."""
    values, faults = metric.values[:, has_estimate:], metric.faults[:, has_estimate:]
    shares, statistics = (faults > 0).mean(axis=1).tolist(), _statistics(values, level)

    def summary(case: int) -> MetricSummary | None:
        if faults[case, 0] == Fault.NOT_WANTED:
            return None
        if has_estimate and (fault := metric.faults[case, 0]):
            return MetricEstimate(None, None, None, None, reason=REASONS[fault])
        share, found, reason, left_out = shares[case], statistics[case], None, None
        if share > MOST_LEFT_OUT:
            commonest = REASONS[Fault(int(np.bincount(faults[case])[1:].argmax()) + 1)]
            found, reason = [None] * 5, commonest if share == 1 else f"{commonest} in {share:.0%} of draws"
        elif share > 0:
            found, left_out = _statistics(values[case, faults[case] == 0], level), share
        mean, sd, median, lower, upper = found
        if has_estimate:
            estimate = float(metric.values[case, 0])
            return MetricEstimate(estimate, sd, lower, upper, reason=reason, share_left_out=left_out)
        return MetricPosterior(mean, sd, median, lower, upper, reason=reason, share_left_out=left_out)

    return [summary(case) for case in range(len(values))]


@np.errstate(all="ignore")
def _statistics(draws: np.ndarray, level: float) -> list:
    """The mean, sd, median and the interval's ends, over the last axis."""
    mean, sd = draws.mean(axis=-1), draws.std(axis=-1, ddof=1)
    sd = np.where(sd < 1e-8 * np.abs(mean), 0, sd)  # the quadrature's own error
    return np.stack([mean, sd, *np.quantile(draws, [0.5, *tails(level)], axis=-1)], axis=-1).tolist()


def add_summaries(section: Section, summaries: Mapping[str, MetricSummary], level: float, caption: str = "") -> None:
    is_posterior = any(isinstance(summary, MetricPosterior) for summary in summaries.values())
    columns = ["median", "mean", "sd"] if is_posterior else ["estimate", "se"]
    header = ["", *columns, *(f"{100 * tail:.4g}%" for tail in tails(level))]
    rows, remarks = [], []
    for name, summary in summaries.items():
        rows.append([name, *(number(getattr(summary, column), 4) for column in (*columns, "lower", "upper"))])
        share = summary.share_left_out
        remarks.append(f"without the {share:.2%} of draws that have no value" if share else summary.reason or "")
    section.table(header, rows, caption=caption, remarks=remarks)
