"""`clinfit.exposure`, and its result."""

import polars as pl

from clinfit.pages.page import Page
from clinfit.pages.result import Result
from clinfit.population.exposure.findings import ExposureAnalysis, ExposureFindings, Summaries
from clinfit.population.exposure.options import ExposureOptions
from clinfit.population.exposure.page import ExposurePage
from clinfit.population.fitted.sources import as_fitted, caveats_of
from clinfit.support.options import takes


class Exposure(Result):
    """A fitted curve's areas, peak and half-life. `typical`, `subjects` and `ratio` are Polars frames."""

    def __init__(self, analysis: ExposureAnalysis, caveats: list[str]) -> None:
        self._findings, self._caveats = analysis.findings(), caveats
        self._layout = ExposurePage(analysis, self._findings)

    @property
    def typical(self) -> pl.DataFrame:
        return pl.DataFrame(_rows(self._findings.typical))

    @property
    def subjects(self) -> pl.DataFrame:
        """One row for each subject and metric."""
        rows = [{"subject": label, **row} for label, found in self._findings.subjects.items() for row in _rows(found)]
        return pl.DataFrame(rows, infer_schema_length=None)

    @property
    def ratio(self) -> pl.DataFrame | None:
        return None if self._findings.ratio is None else pl.DataFrame(_rows(self._findings.ratio))

    @property
    def converged(self) -> bool:
        """Whether the fit converged."""
        return self._findings.converged

    @property
    def doubts(self) -> list[str]:
        return [] if self.converged else ["The fit did not converge, so these figures are not to be trusted."]

    def _document(self) -> ExposureFindings:
        return self._findings

    def _page(self, full: bool) -> Page:
        return self._layout.page(self.doubts, self._caveats if full else [], full)


@takes(ExposureOptions)
def exposure(options: ExposureOptions) -> Exposure:
    """The metrics are for one dose at time 0, and for the steady state if there is an interval."""
    fitted = as_fitted(options.fit, options.values, options.data, needs_observations=False)
    result = Exposure(ExposureAnalysis(fitted, options), caveats_of(options.fit, fitted))
    if options.report is not None:
        result.report(options.report)
    return result


def _rows(summaries: Summaries) -> list[dict[str, object]]:
    return [
        {"metric": name} | {column: value for column, value in vars(summary).items() if column != "share_left_out"}
        for name, summary in summaries.items()
    ]
