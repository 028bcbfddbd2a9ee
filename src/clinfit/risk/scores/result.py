"""A fitted risk score, as the user holds it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from clinfit.pages.page import Page
from clinfit.risk.result import RiskResult
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import PublishedFindings, ScoreFindings
from clinfit.risk.scores.pages.faults import NOT_CONVERGED
from clinfit.risk.scores.pages.score import published_page, score_page
from clinfit.risk.scores.predict import predict
from clinfit.risk.scores.ratios import ratio
from clinfit.risk.scores.storage import ScoreFile, save_score
from clinfit.risk.scores.validate import Validation, validate
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike
from clinfit.support.keywords import suggests_keywords
from clinfit.tables import Data

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import ScorePlots


@dataclass(frozen=True, repr=False, eq=False)
class Score(RiskResult[ScoreFindings | PublishedFindings]):
    """A logistic or Cox risk score, with its validation unless it was only entered. It holds no patient's row."""

    equation: Equation

    @property
    def converged(self) -> bool:
        return isinstance(self.details, PublishedFindings) or self.details.diagnostics.converged

    @property
    def doubts(self) -> list[str]:
        return [] if self.converged else [NOT_CONVERGED]

    @property
    def plot(self) -> "ScorePlots":
        """`odds_ratios()` or `hazard_ratios()`, `effects()`, and those of a validation: Matplotlib figures."""
        from clinfit.risk.scores.pages.plots import ScorePlots

        if isinstance(self.details, PublishedFindings):
            raise ClinfitError("A published score has seen no patient, so it has no plots. Its validation has.")
        return ScorePlots(self.details, self.equation)

    def summary(self) -> pl.DataFrame:
        """One row for each coefficient."""
        rows = {
            name: row if isinstance(row, dict) else {"estimate": row}
            for name, row in plain(self.details.coefficients).items()
        }
        return pl.DataFrame([{"name": name, **row} for name, row in rows.items()], infer_schema_length=None)

    def ratio(self, compare: str, **options: Any) -> pl.DataFrame:
        """The ratio between two values, such as `age=70/50`, with the options of `clinfit.risk.ratio`."""
        return ratio(self, compare, **options)

    def predict(self, *data: Data, **options: Any) -> pl.DataFrame:
        """The patients' risks, with the options of `clinfit.risk.predict`."""
        return predict(self, *data, **options)

    def validate(self, *data: Data, **options: Any) -> Validation:
        """How the score does on new patients, with the options of `clinfit.risk.validate`."""
        return validate(self, *data, **options)

    def save(self, path: PathLike) -> None:
        save_score(path, self)

    def written(self, out: PathLike | None, report: PathLike | None) -> "Score":
        """The score, once saved and reported where a path is given."""
        if out is not None:
            self.save(out)
        if report is not None:
            self.report(report)
        return self

    def _document(self) -> object:
        return replace(self.details, fingerprints=None) if isinstance(self.details, ScoreFindings) else self.details

    def _page(self, full: bool) -> Page:
        if isinstance(self.details, PublishedFindings):
            return published_page(self.details, self.equation)
        return score_page(self.details, self.equation, self.plot if full else None)


@suggests_keywords
def load(path: PathLike) -> Score:
    """Read a saved score."""
    saved = ScoreFile(path)
    return Score(saved.details, saved.equation)
