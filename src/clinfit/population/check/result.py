"""The object that `check` returns."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from clinfit.pages.page import Page, Terminal, Tone
from clinfit.pages.result import Result
from clinfit.population.check.attention import attention
from clinfit.population.check.examination import Examination
from clinfit.population.check.findings import CheckFindings
from clinfit.support.errors import ClinfitError
from clinfit.tables.writer import with_added


class Checks(Result):
    """What `check` found. It is trusted if the fit converged; `attention` says where the model may be wrong."""

    def __init__(self, examination: Examination, only: Collection[str]) -> None:
        self._examination, self._found = examination, CheckFindings.of(examination, only)
        self._attention = tuple(attention(examination, self._found))

    @property
    def doubts(self) -> list[str]:
        return self._examination.fitted.doubts

    @property
    def converged(self) -> bool:
        return self._found.converged

    @property
    def attention(self) -> list[str]:
        """Plain sentences on what deserves a look."""
        return list(self._attention)

    @property
    def loo(self) -> dict[str, Any] | None:
        return asdict(self._found.loo) if self._found.loo else None

    @property
    def subject_loo(self) -> dict[str, Any] | None:
        return asdict(self._found.subject_loo) if self._found.subject_loo else None

    def rows(self) -> pl.DataFrame:
        """Each observation's row with PRED, IPRED, IWRES, CWRES and NPDE, and any leave-one-out's elpd and k."""
        examination = self._examination
        examination.require_data("A residual")
        data, centre = examination.data, examination.centre
        columns = {"PRED": centre.pred, "IPRED": centre.ipred, "IWRES": centre.iwres}
        columns |= {"CWRES": examination.cwres, "NPDE": examination.npde}
        if self._found.loo:
            is_checked = np.array([response.can_be_checked for response in examination.model.responses])
            loo = examination.loo.take(is_checked[examination.scored.cells.response])
            columns |= {"elpd": loo.elpd, "pareto_k": loo.pareto_k}
        added = [pl.Series(name, values, nan_to_null=True) for name, values in columns.items()]
        if len(data.labels) > 1:
            added.insert(0, pl.Series("response", data.labels).gather(data.cells.response))
        return with_added(examination.model.table.frame[data.cells.row], added)

    def subjects(self) -> pl.DataFrame:
        """Each subject's elpd and Pareto shape when it is left out."""
        if (left_out := self._examination.subject_loo) is None:
            raise ClinfitError("This model does not have several subjects.")
        labels = self._examination.scored.observed_subjects
        return pl.DataFrame({"subject": labels, "elpd": left_out.elpd, "pareto_k": left_out.pareto_k})

    def _document(self) -> object:
        return vars(self._found) | {"attention": self._attention}

    def _page(self, full: bool) -> Page:
        if full:
            from clinfit.population.check.report import fit_page  # loads Matplotlib

            return fit_page(self._examination)
        verdict = "" if self._attention else "Nothing in these checks calls for attention."
        tone: Tone = "bad" if self.doubts else "caution" if self._attention else "good"
        if tone == "good" and self._found.is_empty:
            verdict, tone = "No check of its agreement with the data applies to this fit.", "neutral"
        sections = list(self._found.sections(self._examination.fitted.labels, full))
        return Page("Checks", verdict, tone, self._attention, terminal=Terminal(bullet="- "), sections=sections)
