"""`Study`, the result that users hold."""

from typing import TYPE_CHECKING

import polars as pl

from clinfit.engine.model.labels import Labels
from clinfit.pages.page import Page
from clinfit.pages.result import Result
from clinfit.population.study.findings import StudyFindings
from clinfit.population.study.page import study_page
from clinfit.population.study.performance import assess
from clinfit.population.study.replicates import Replicate, Replicator
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.options import whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Study(Result):
    """How a model's fits behave on data simulated from it."""

    def __init__(self, replicator: Replicator, outcomes: list[Replicate]) -> None:
        self._replicator, self._outcomes = replicator, outcomes
        self._findings, self._labels = assess(replicator, outcomes), Labels(replicator.model)

    @property
    def doubts(self) -> list[str]:
        """A study is doubted if over a fifth of the fits did not converge, or if ranks are not uniform."""
        return list(self._findings.problems)

    def summary(self) -> pl.DataFrame:
        """One row a parameter."""
        rows = [
            {"parameter": name}
            | {key: value for key, value in plain(row).items() if key not in ("mc_error", "ranks")}
            | {f"{key}_mc_error": value for key, value in plain(row.mc_error).items()}
            for name, row in self._findings.parameters.items()
        ]
        return pl.DataFrame(rows, infer_schema_length=None)

    def estimates(self) -> pl.DataFrame:
        """One row for each parameter of each replicate that could be fitted, whether or not it converged."""
        rows = [
            {"replicate": outcome.replicate, "converged": outcome.converged, "parameter": name, **plain(row)}
            for outcome in self._outcomes
            for name, row in outcome.parameters.items()
        ]
        return pl.DataFrame(rows, schema_overrides=dict.fromkeys(("estimate", "se", "lower", "upper"), pl.Float64))

    def data(self, replicate: int) -> pl.DataFrame:
        """The table that a replicate was fitted to. They count from 1."""
        whole(1, len(self._outcomes))("replicate", replicate)
        return self._replicator.simulated(replicate)[1].frame

    def plot_ranks(self) -> "Figure":
        """For each parameter, how far its ranks' distribution strays from uniform."""
        from clinfit.population.study.plots import rank_figure

        if not self._findings.is_calibration:
            raise ClinfitError("Ranks need a posterior, with every parameter drawn from its prior.")
        return rank_figure(self._findings, self._labels)

    def plot_errors(self) -> "Figure":
        """For each parameter, the estimates against the truth."""
        from clinfit.population.study.plots import error_figure

        return error_figure(self._findings, self._outcomes, self._labels)

    def _document(self) -> StudyFindings:
        return self._findings

    def _page(self, full: bool) -> Page:
        return study_page(self._findings, self._outcomes, self._labels, full)
