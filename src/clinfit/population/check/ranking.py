"""The result of `compare`: the fits in order, and what may be said of their differences."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from clinfit.pages.page import Page, Tone
from clinfit.pages.result import Result
from clinfit.population.check.findings import fixed_point
from clinfit.population.check.likelihood_ratio import LikelihoodRatio
from clinfit.population.check.loo import LooSummary
from clinfit.population.check.options import Unit
from clinfit.support.text import listed

_SMALL_DIFFERENCE = 4  # in elpd (Sivula and others 2020), and twice the usual 2 in AIC


@dataclass(frozen=True)
class InformationCriteria:
    aic: float
    bic: float
    parameters: int


@dataclass(frozen=True)
class RankedFit:
    name: str
    score: LooSummary | InformationCriteria
    difference: float  # from the best fit
    se_difference: float
    converged: bool

    def flat(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"name": self.name} | fields.pop("score") | fields

    def cells(self) -> dict[str, str]:
        score, lead = self.score, {"difference": fixed_point(self.difference), "se": fixed_point(self.se_difference)}
        if isinstance(score, LooSummary):
            return {"elpd": fixed_point(score.elpd), **lead, "unreliable": f"{score.unreliable:,}"}
        criteria = {"AIC": fixed_point(score.aic), "BIC": fixed_point(score.bic)}
        return {**criteria, **lead, "parameters": f"{score.parameters:,}"}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """What `compare` found. It prints as a ranking."""

    _fits: list[RankedFit]  # the best first
    _by: Unit
    _rows: int
    _has_subjects: bool
    _tests: list[LikelihoodRatio]
    _untested: str  # why two point fits have no test
    _models: dict[str, str]  # each fit's text
    _responses: str  # in words
    _mixes_approximations: bool

    @property
    def _is_loo(self) -> bool:
        return isinstance(self._fits[0].score, LooSummary)

    @property
    def doubts(self) -> list[str]:
        failed = [fit.name for fit in self._fits if not fit.converged]
        doubts = [f"{listed(failed)} did not converge, so do not trust this ranking."] if failed else []
        return doubts + [sentence for test in self._tests if test.is_reversed for sentence in test.sentences()]

    @property
    def converged(self) -> bool:
        return self.trusted

    def summary(self) -> pl.DataFrame:
        """One row a fit, the best first."""
        return pl.DataFrame([fit.flat() for fit in self._fits])

    def _document(self) -> object:
        basis = {"criterion": "elpd" if self._is_loo else "aic", "by": self._by, "rows": self._rows}
        document = basis | {"fits": [fit.flat() for fit in self._fits], "remarks": list(self._remarks())}
        if len(self._fits) == 2 and self._tests:
            return document | {"likelihood_ratio": self._tests[0]}
        return document | ({"likelihood_ratios": self._tests} if self._tests else {})

    def _page(self, full: bool) -> Page:
        verdict, *reasons = self._remarks()
        if doubts := self.doubts:  # no winner is announced above them
            verdict, *reasons = doubts + [each for each in reasons if each not in doubts]
        tone: Tone = "bad" if doubts else "caution" if self._shaky() or self._mixes_approximations else "neutral"
        page = Page("Comparison of fits", verdict, tone, reasons)
        caption = f"Leaving out each {self._by}; higher is better" if self._is_loo else "By AIC; lower is better"
        rows = [[fit.name, *fit.cells().values()] for fit in self._fits]
        section = page.section("Ranking").table(["", *self._fits[0].cells()], rows, caption=caption, grouped=True)
        if full:
            from clinfit.population.check.plots.ranking import add_models, explain_ranking  # loads Matplotlib

            page.facts = {"Response": self._responses, "Fits": str(len(self._fits)), "Observations": f"{self._rows:,}"}
            leads = {fit.name: (fit.difference, fit.se_difference) for fit in self._fits}
            explain_ranking(section, leads, self._by if self._is_loo else None, bool(self._tests))
            add_models(page.section("The models"), {name: self._models[name] for name in leads})
        return page

    def _shaky(self) -> list[str]:
        return [fit.name for fit in self._fits if isinstance(fit.score, LooSummary) and fit.score.unreliable]

    def _are_linked_by_tests(self, first: str, second: str) -> bool:
        """Whether tests lead from one fit down to the other."""
        included = {test.larger: test.smaller for test in self._tests}

        def under(name: str) -> list[str]:
            return [included[name], *under(included[name])] if name in included else []

        return first in under(second) or second in under(first)

    def _remarks(self) -> Iterator[str]:
        best, *others = self._fits
        close = [fit.name for fit in others if abs(fit.difference) < max(_SMALL_DIFFERENCE, 2 * fit.se_difference)]
        untested = [name for name in close if not self._are_linked_by_tests(best.name, name)]
        if self._mixes_approximations:
            yield (
                f"`{best.name}` ranks first, but its lead may be the method's and not the model's. "
                "Fit them all by the same method."
            )
        elif close and not untested:  # between nested models, the test is the better judge
            yield f"`{best.name}` ranks first by AIC."
        elif close:
            yield (
                f"`{best.name}` ranks first, but the data do not clearly tell it from {listed(untested)}: "
                f"the difference is under two standard errors, or under {_SMALL_DIFFERENCE}."
            )
        else:
            yield f"`{best.name}` is clearly the best: it leads by more than two standard errors."
        yield from self.doubts
        yield from (sentence for test in self._tests if not test.is_reversed for sentence in test.sentences())
        if self._untested:
            yield f"There is no likelihood-ratio test: {self._untested}."
        if shaky := self._shaky():
            yield f"Some Pareto shapes of {listed(shaky)} are too large, so the elpd is too hopeful. Try --refit."
        if self._by == "observation" and self._has_subjects:
            yield "This judges further observations of the same subjects. To choose covariates, use --by subject."
