"""`clinfit.contrast`, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from clinfit.graph import Node
from clinfit.language.expressions import judge_rows
from clinfit.pages.page import Page, Terminal
from clinfit.pages.result import Result
from clinfit.population.contrast.means import Columns, mean_by_draw, mean_of
from clinfit.population.contrast.options import ContrastOptions
from clinfit.population.exposure.metrics import Fault, MetricDraws
from clinfit.population.exposure.summaries import MetricSummary, add_summaries, summarise
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.scenarios import Cell, choose_curve, describe_values, response_name
from clinfit.population.fitted.sources import as_fitted
from clinfit.support.errors import ClinfitError
from clinfit.support.options import ColumnComparison, takes
from clinfit.support.text import counted


@dataclass(frozen=True)
class ContrastFindings:
    response: str
    compare: ColumnComparison
    at: dict[str, Cell]
    rows: int
    level: float
    test: MetricSummary
    reference: MetricSummary
    difference: MetricSummary
    ratio: MetricSummary | None  # None unless both means are above 0 in every draw
    converged: bool
    notes: list[str]


class AverageEffect(Result):
    """The mean response at two settings of a column, with their difference and their ratio."""

    def __init__(self, findings: ContrastFindings) -> None:
        self._findings = findings

    def summary(self) -> pl.DataFrame:
        return pl.DataFrame([{"quantity": name} | vars(row) for name, row in self._rows().items()])

    @property
    def doubts(self) -> list[str]:
        doubts = (
            [] if self._findings.converged else ["The fit did not converge, so these figures are not to be trusted."]
        )
        reason = self._findings.difference.reason
        return [*doubts, f"There is no contrast, since {reason}."] if reason else doubts

    def _rows(self) -> dict[str, MetricSummary]:
        found, compared = self._findings, self._findings.compare
        means = {
            f"{compared.name} = {compared.test}": found.test,
            f"{compared.name} = {compared.reference}": found.reference,
        }
        return means | {"difference": found.difference} | ({"ratio": found.ratio} if found.ratio else {})

    def _document(self) -> ContrastFindings:
        return self._findings

    def _page(self, full: bool) -> Page:
        found = self._findings
        page = Page("Contrast", " ".join(self.doubts), "bad", terminal=Terminal(verdict_leads=True))
        held = f", with {describe_values(found.at)}" if found.at else ""
        section = page.section("Means")
        caption = f"The mean of {found.response} over {counted(found.rows, 'row')}{held}"
        add_summaries(section, self._rows(), found.level, caption)
        section.bullets(found.notes)
        return page


@takes(ContrastOptions)
def contrast(options: ContrastOptions) -> AverageEffect:
    """Each row keeps its other columns and its fitted group effects. The interval takes those rows as given."""
    fitted, compared = as_fitted(options.fit), ColumnComparison.of(options.compare)
    label, curve, weights, notes = _averaged(fitted, options)
    columns = Columns(fitted.model, curve)
    name = columns.find(compared.name)
    held = {columns.find(key): columns.checked(columns.find(key), value) for key, value in (options.at or {}).items()}
    if name in held:
        raise ClinfitError(f"`{name}` is compared, so --at cannot hold it too.")
    sides = [held | {name: columns.checked(name, value)} for value in (compared.test, compared.reference)]
    test, reference = (
        mean_by_draw(fitted, columns.model_with(side), curve, weights, options.threads) for side in sides
    )
    level = options.level or fitted.level

    def summary(draws: np.ndarray) -> MetricSummary:
        faults = np.where(np.isfinite(draws), Fault.NONE, Fault.FAILED)
        [found] = summarise(MetricDraws(draws[None], faults[None]), level, not fitted.is_posterior)
        assert found is not None
        return found

    has_ratio = not (np.minimum(test, reference) <= 0).any()
    notes += [] if has_ratio else ["There is no ratio, since a mean may be 0 or less."]
    notes += dict.fromkeys(note for side in sides for note in _beyond_the_data(columns, side))
    notes += ["These are the predictions of the priors alone."] if fitted.prior_only else []
    summaries = summary(test), summary(reference), summary(test - reference)
    ratio = summary(test / reference) if has_ratio else None
    rows = int(np.count_nonzero(weights))
    return AverageEffect(
        ContrastFindings(label, compared, held, rows, level, *summaries, ratio, fitted.converged, notes)
    )


def _averaged(fitted: Fitted, options: ContrastOptions) -> tuple[str, Node, np.ndarray, list[str]]:
    """What is averaged, by its name and as a node; each row's weight; and what must be said of it."""
    model, observations = fitted.model, fitted.prepared.observations
    (label, curve), cases, notes = choose_curve(model, options.response), observations.used.astype(float), []
    for response, observed in zip(model.responses, observations.by_response, strict=True):
        if response_name(response) == label:
            if response.law.distribution.is_only_a_density:
                raise ClinfitError(f"`{label}` has only a `log_density`, which gives no mean. Name a distribution.")
            cases, mean = observed.cases, mean_of(response)
            curve = curve if mean is None else mean
            notes += [f"This averages the curve of `{label}`, which is not its mean."] if mean is None else []
    if options.over is not None:
        cases = cases * (judge_rows(model.table, options.over) == 1)
        if not cases.any():
            raise ClinfitError(f"No fitted row of `{label}` has `{options.over}`.")
    return label, curve, cases, notes


def _beyond_the_data(columns: Columns, settings: Mapping[str, Cell]) -> list[str]:
    numbers = {name: (value, columns.seen(name)) for name, value in settings.items() if not isinstance(value, str)}
    return [
        f"{name} = {value:g} lies outside the data, which run from {seen.min():g} to {seen.max():g}."
        for name, (value, seen) in numbers.items()
        if not seen.min() <= value <= seen.max()
    ]
