"""`Network`, the result that users hold."""

from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from clinfit.loading import load_table
from clinfit.network.findings import Findings
from clinfit.network.inference.cases import Cases
from clinfit.network.options import Levels
from clinfit.network.output import document, export, storage
from clinfit.network.output.page import network_page
from clinfit.network.queries import answers
from clinfit.network.queries.margins import MarginCounter, cases_in, margins_to_save, saved_margin
from clinfit.network.queries.missing_cells import missing_cells
from clinfit.network.queries.relations import Relation, relation
from clinfit.pages.page import Page
from clinfit.pages.result import Result
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, write_text
from clinfit.support.keywords import refuse_unknown_keywords
from clinfit.support.options import share
from clinfit.tables import Data, Table
from clinfit.tables.options import Reading

if TYPE_CHECKING:
    from clinfit.network.output.plots import NetworkPlots

_RANKING_TYPES: dict[str, Any] = {"edges": pl.List(pl.String), "cpdag": pl.List(pl.String), "rank": pl.Int64}


class Network(Result):
    """The best graphs for a table, their probability tables, and what the data leave open."""

    def __init__(self, findings: Findings, cases: Cases | None = None, table: Table | None = None) -> None:
        self._findings, self._cases, self._table = findings, cases, table

    @property
    def doubts(self) -> list[str]:
        return self._findings.doubts

    @property
    def edges(self) -> list[str]:
        """The edges of every best graph: `A->B`, or `A--B` where the direction is undecided."""
        return [link.written(self._findings.names) for link in self._findings.links if link.in_all]

    @property
    def disputed_edges(self) -> list[str]:
        """The edges of only some of the graphs that tie."""
        return [link.written(self._findings.names) for link in self._findings.links if not link.in_all]

    @property
    def plot(self) -> "NetworkPlots":
        """Matplotlib figures: `graph()`, `missingness()` and `sensitivity()`."""
        from clinfit.network.output.plots import NetworkPlots

        return NetworkPlots(self._findings)

    def ranking(self) -> pl.DataFrame:
        """Every graph of an exhaustive fit; from a search, the ties and close rivals."""
        return pl.DataFrame(document.ranking_records(self._findings), schema_overrides=_RANKING_TYPES)

    def tables(self) -> pl.DataFrame:
        """A row for each probability. One that the data do not fix is null, between `lower` and `upper`."""
        return pl.DataFrame(document.table_records(self._findings)).fill_nan(None)

    def stability(self) -> pl.DataFrame:
        """For each pair of variables, the shares of the resamples that join them, and in which direction."""
        if not self._findings.resamples:
            raise ClinfitError("Edge stability needs resamples. Learn the network with bootstrap=200.")
        return pl.DataFrame(document.stability_records(self._findings))

    def probability(
        self,
        target: str,
        given: Levels = None,
        do: Levels | str = None,
        *,
        reference: object = None,
        level: float = 0.95,
        seed: int | None = None,
    ) -> answers.Probabilities:
        """The target's distribution in patients seen to have the `given` levels, once those in `do` are imposed.

        A name alone as `do`, or a level of None, compares all levels of that variable with `reference`, and
        estimates the effects with intervals of width `level`.
        """
        if isinstance(given, str):
            raise ClinfitError("`given` takes levels by variable, as in `{'A': 1}`.")
        actions = {do: None} if isinstance(do, str) else do
        share("level", level)
        findings = self._findings
        margin_of = partial(saved_margin, findings) if self._cases is None else MarginCounter(self._cases).margin
        comparison = answers.EffectOptions(reference, level, findings.seed if seed is None else seed, margin_of)
        return answers.probabilities(findings, target, given or {}, actions or {}, comparison)

    def with_patients(self, table: Table, count: str | None) -> "Network":
        """A saved network, with the table that it was learned from."""
        return Network(self._findings, cases_in(table, self._findings, count))

    def relation(self, cause: str, target: str) -> Relation:
        """Whether one variable acts on another directly, indirectly or not at all."""
        return relation(self._findings, cause, target)

    def missing_cells(self, data: Data | Table | None = None, **reading: Any) -> pl.DataFrame:
        """The posterior of each missing cell given the rest of its row; by default, in the table that was learned."""
        refuse_unknown_keywords("missing_cells", reading, ["data", *(field.name for field in fields(Reading))])
        table = self._table if data is None else load_table(data, Reading(**reading))
        if table is None:
            raise ClinfitError("A saved network holds no patient's row. Pass the table.")
        return missing_cells(self._findings, table)

    def save(self, path: PathLike) -> None:
        findings, cases = self._findings, self._cases
        storage.save(findings if cases is None else replace(findings, margins=margins_to_save(findings, cases)), path)

    def write_bif(self, path: PathLike) -> None:
        write_text(path, export.bif(self._findings))

    def write_dot(self, path: PathLike) -> None:
        write_text(path, export.dot(self._findings))

    def _document(self) -> dict[str, Any]:
        return document.network_document(self._findings)

    def _page(self, full: bool) -> Page:
        return network_page(self._findings, self.plot if full else None)
