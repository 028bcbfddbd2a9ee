"""`clinfit.contrast`, and its result."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from clinfit.engine.model.labels import Labels
from clinfit.language.units import Label
from clinfit.pages.page import Page, Terminal
from clinfit.pages.result import Result
from clinfit.population.contrast.explanation import explain_contrast
from clinfit.population.contrast.means import Averaged, MeanResponse
from clinfit.population.contrast.options import ContrastOptions
from clinfit.population.contrast.risks import MeanRisk
from clinfit.population.contrast.settings import SettableColumns
from clinfit.population.exposure.metrics import Fault, MetricDraws
from clinfit.population.exposure.summaries import MetricSummary, add_summaries, summarise
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.scenarios import Cell
from clinfit.population.fitted.sources import as_fitted, caveats_of
from clinfit.population.fitted.spans import event_lines
from clinfit.support.errors import ClinfitError
from clinfit.support.options import ColumnComparison, takes
from clinfit.support.text import counted


@dataclass(frozen=True)
class ContrastFindings:
    response: str
    compare: ColumnComparison
    at: dict[str, Cell]
    time: float | None  # by which an event's risk is taken
    rows: int  # or subjects, for an event
    cases: float  # the sum of their weights
    level: float
    test: MetricSummary
    reference: MetricSummary
    difference: MetricSummary
    ratio: MetricSummary | None  # None unless both means are above 0 in every draw
    converged: bool
    notes: list[str]


class AverageEffect(Result):
    """The mean response at two settings of a column, with their difference and their ratio."""

    def __init__(self, findings: ContrastFindings, labels: Labels, caveats: list[str]) -> None:
        self._findings, self._labels, self._caveats = findings, labels, caveats

    def summary(self) -> pl.DataFrame:
        return pl.DataFrame([{"quantity": name} | vars(row) for name, row in self._rows().items()])

    @property
    def doubts(self) -> list[str]:
        doubts = (
            [] if self._findings.converged else ["The fit did not converge, so these figures are not to be trusted."]
        )
        reason = self._findings.difference.reason
        return [*doubts, f"There is no contrast, since {reason}."] if reason else doubts

    def _rows(self, test: str = "", reference: str = "") -> dict[str, MetricSummary]:
        """The two means go by their column's name and values, unless words are given for them."""
        found, compared = self._findings, self._findings.compare
        means = {
            test or f"{compared.name} = {compared.test}": found.test,
            reference or f"{compared.name} = {compared.reference}": found.reference,
        }
        return means | {"difference": found.difference} | ({"ratio": found.ratio} if found.ratio else {})

    def _document(self) -> ContrastFindings:
        return self._findings

    def _page(self, full: bool) -> Page:
        found, labels, compared = self._findings, self._labels, self._findings.compare
        page = Page("Contrast", " ".join(self.doubts), "bad", terminal=Terminal(verdict_leads=True))
        held = f", with {', '.join(labels.setting(*each) for each in found.at.items())}" if found.at else ""
        section = page.section("Means")
        if found.time is None:
            response, case = labels.of(found.response), "row"
            quantity = Label(f"mean of {response.name}", response.unit)
        else:
            event, case = f"{labels.of(found.response).name} by {labels.time.amount(found.time)}", "subject"
            quantity = Label(f"mean risk of {event}")
        caption = f"The {quantity} over {counted(found.rows, case)}"
        weighted = "" if found.cases == found.rows else f", weighted as {found.cases:,.6g} cases"
        sides = [labels.setting(compared.name, value) for value in (compared.test, compared.reference)]
        rows = self._rows(*sides) if sides[0] != sides[1] else self._rows()
        add_summaries(section, rows, found.level, caption + weighted + held)
        if full:
            page.reasons = [*self._caveats, *found.notes]
            explain_contrast(page, quantity, case, list(rows)[:2], found.difference, found.level)
        else:
            section.bullets(found.notes)
        return page


@takes(ContrastOptions)
def contrast(options: ContrastOptions) -> AverageEffect:
    """Each row keeps its other columns and its fitted group effects. The interval takes those rows as given."""
    fitted, compared = as_fitted(options.fit, options.values), ColumnComparison.of(options.compare)
    averaged = _averaged(fitted, options)
    columns, notes = SettableColumns(fitted.model, averaged.curve), list(averaged.notes)
    name = columns.find(compared.name)
    held = {columns.find(key): columns.checked(columns.find(key), value) for key, value in (options.at or {}).items()}
    if name in held:
        raise ClinfitError(f"`{name}` is compared, so --at cannot hold it too.")
    sides = [held | {name: columns.checked(name, value)} for value in (compared.test, compared.reference)]
    test, reference = (
        np.sum([averaged.mean_by_draw(fitted, case, options.threads) for case in columns.set_to(side)], axis=0)
        for side in sides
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
    if columns.amount not in sides[0] and columns.holds_the_dose(name):
        notes.append(f"Only `{name}` changes, and the doses stay as given. To change them, compare `{columns.amount}`.")
    notes += ["These are the predictions of the priors alone."] if fitted.prior_only else []
    summaries = summary(test), summary(reference), summary(test - reference)
    ratio = summary(test / reference) if has_ratio else None
    sizes = len(averaged.rows), float(averaged.weights.sum())
    result = AverageEffect(
        ContrastFindings(
            averaged.label, compared, held, options.time, *sizes, level, *summaries, ratio, fitted.converged, notes
        ),
        fitted.labels,
        caveats_of(options.fit, fitted),
    )
    if options.report is not None:
        result.report(options.report)
    return result


def _averaged(fitted: Fitted, options: ContrastOptions) -> Averaged:
    if options.time is not None:
        return MeanRisk(fitted, options.time, options.response, options.over)
    model, lines = fitted.model, event_lines(fitted.model)
    names_a_line = str(options.response).startswith("Surv(")
    if lines and (names_a_line or (len(lines) == len(model.responses) and options.response not in model.individual)):
        raise ClinfitError("For an event, say by when with --time, to compare its risks by then.")
    return MeanResponse(fitted, options)


def _beyond_the_data(columns: SettableColumns, settings: Mapping[str, Cell]) -> list[str]:
    numbers = {name: (value, columns.seen(name)) for name, value in settings.items() if not isinstance(value, str)}
    return [
        f"{name} = {value:g} lies outside the data, which run from {seen.min():g} to {seen.max():g}."
        for name, (value, seen) in numbers.items()
        if not seen.min() <= value <= seen.max()
    ]
