"""Likelihood-ratio tests between point fits whose models are nested."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from clinfit.engine.inference.methods import method_used
from clinfit.engine.inference.summaries import PointSummary
from clinfit.population.check.nesting import Nesting, RowLikelihoods, nesting
from clinfit.population.fitted.fitted import Fitted
from clinfit.support.documents import optional
from clinfit.support.text import counted, listed, number

_SLACK = 0.1  # by which a search may fall short, in -2 log-likelihood


@dataclass(frozen=True)
class LikelihoodRatio:
    smaller: str
    larger: str
    statistic: float
    df: int
    p: float  # NaN if the larger fit is the worse
    on_bound: list[str]  # under the smaller model
    without_meaning: list[str]
    p_at_bound: float | None = optional()  # from the mixture of chi-squares that one bound gives
    se: float | None = optional()  # the statistic's Monte Carlo error

    @property
    def is_reversed(self) -> bool:
        return self.statistic < -_SLACK - 3 * (self.se or 0)

    def sentences(self) -> Iterator[str]:
        if self.is_reversed:
            yield (
                f"`{self.larger}` includes `{self.smaller}`, yet its objective is higher by {number(-self.statistic)}, "
                "so it is not at its best optimum, and there is no test. Fit it again, with --from the smaller fit."
            )
            return
        error = "" if self.se is None else f" (Monte Carlo error {number(self.se, 2)})"
        yield (
            f"`{self.larger}` adds {counted(self.df, 'parameter')} to `{self.smaller}`, and lowers the objective by "
            f"{max(self.statistic, 0):.2f}{error}: by the likelihood-ratio test, p = {number(self.p)}."
        )
        if self.without_meaning:
            yield (
                f"The smaller model leaves {listed(self.without_meaning)} without meaning, so the statistic is not a "
                "chi-square, and p is only a rough guide."
            )
        elif self.on_bound:
            better = "" if self.p_at_bound is None else f" Allowing for that, p = {number(self.p_at_bound)}."
            yield f"The smaller model puts {listed(self.on_bound)} on a bound, which makes p too large.{better}"


def likelihood_ratios(fits: Mapping[str, Fitted]) -> list[LikelihoodRatio]:
    """Each fit's test against the largest of the others that it includes, if any."""
    sizes = {name: len(fit.model.free) for name, fit in fits.items()}
    rows, tests = {name: RowLikelihoods(fit) for name, fit in fits.items()}, []
    for larger in sorted(fits, key=sizes.__getitem__):
        for smaller in sorted(fits, key=sizes.__getitem__, reverse=True):
            is_candidate = sizes[smaller] < sizes[larger] and why_no_test(fits[smaller], fits[larger]) is None
            if is_candidate and (found := nesting(rows[smaller], rows[larger])) is not None:
                tests.append(_test(smaller, larger, fits, sizes[larger] - sizes[smaller], found))
                break
    return tests


def why_no_test(first: Fitted, second: Fitted) -> str | None:
    """What rules out a test whether or not the models are nested."""
    if any(_summary(fit).evaluated and fit.model.free for fit in (first, second)):
        return "one was only evaluated, and so is not at its optimum"
    diagnostics = [_summary(fit).diagnostics for fit in (first, second)]
    if any(set(each.unidentified) - set(each.separated or ()) for each in diagnostics):
        return "the data do not identify one's parameters, so the degrees of freedom are unknown"
    if differ_in_approximation([first, second]):
        return "their methods approximate the likelihood differently"
    return None


def _summary(fit: Fitted) -> PointSummary:
    assert isinstance(fit.summary, PointSummary)
    return fit.summary


def differ_in_approximation(fits: Iterable[Fitted]) -> bool:
    """Whether point fits integrate their group effects out by different methods."""
    return len({method_used(fit.provenance.method, _summary(fit).laplace) for fit in fits if fit.model.groupings}) > 1


def _test(smaller: str, larger: str, fits: Mapping[str, Fitted], df: int, found: Nesting) -> LikelihoodRatio:
    from scipy.special import chdtrc

    small, large = _summary(fits[smaller]), _summary(fits[larger])
    statistic = 2 * (large.loglik - small.loglik)
    errors = [each.objective_se for each in (small, large) if each.objective_se is not None]
    se = math.hypot(*errors) if errors else None
    p, p_at_bound = float(chdtrc(df, max(statistic, 0))), None
    if len(found.on_bound) == 1 and not found.without_meaning:  # Self and Liang (1987), Stram and Lee (1994)
        p_at_bound = (p + float(chdtrc(df - 1, statistic) if df > 1 else 0)) / 2 if statistic > 0 else 1.0
    test = LikelihoodRatio(
        smaller, larger, statistic, df, p, found.on_bound, found.without_meaning, p_at_bound=p_at_bound, se=se
    )
    return replace(test, p=math.nan, p_at_bound=None) if test.is_reversed else test
