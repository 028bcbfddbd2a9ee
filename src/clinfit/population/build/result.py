"""The object that `build` returns, and its page."""

import re
from typing import TYPE_CHECKING

import polars as pl

from clinfit.pages.page import Page, Section, Terminal
from clinfit.pages.result import Result
from clinfit.population.build.findings import BuildFindings, CandidateRecord, FoundModel
from clinfit.population.build.fitting import FAILED_IN_FULL, GIVEN_UP
from clinfit.population.build.search import NEARLY_AS_GOOD
from clinfit.population.fit.result import Fit
from clinfit.population.fitted.kept_columns import with_kept_columns
from clinfit.population.fitted.page import summary_page
from clinfit.support.documents import plain
from clinfit.support.text import counted, listed, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOO_NARROW = (
    "The estimates' intervals take the model as given. It was chosen on the same data, so they are too narrow."
)


class BuiltModel(Result):
    """The model that a search found: its text, its `fit`, and a record of all the `candidates`."""

    def __init__(self, findings: BuildFindings, fit: Fit) -> None:
        self._findings, self.fit = findings, fit

    @property
    def model(self) -> str:
        return self._findings.best.model

    @property
    def candidates(self) -> pl.DataFrame:
        return pl.DataFrame(plain(self._findings.candidates), infer_schema_length=None)

    @property
    def doubts(self) -> list[str]:
        return self.fit.doubts

    def plot_path(self) -> "Figure":
        """Each candidate's criterion above the winner's, in the order of the search."""
        from clinfit.population.build.plots import path_figure

        return path_figure(self._findings)

    def _document(self) -> dict[str, object]:
        return plain(self._findings) | {"fit": self.fit.to_dict()}

    def _page(self, full: bool) -> Page:
        found = self._findings
        verdict = f"The best of {counted(len(found.candidates), 'candidate')} is number {found.best.number}."
        verdict += "" if self.trusted else " Its fit did not converge, so do not trust it."
        warnings = [*found.warnings, *self.fit.fitted.summary.warnings]
        reasons = [*self.doubts, *warnings, _TOO_NARROW]
        page = Page("The model that was found", verdict, reasons=reasons, terminal=Terminal(bullet="- ", outline=True))
        page.tone = "bad" if self.doubts else "caution" if warnings else "neutral"
        self._add_path(page.section("The path of the search"), full)
        self._add_rivals(page.section("Nearly as good"))
        self._add_stability(page)
        if full:
            from clinfit.population.check.examination import Examination
            from clinfit.population.check.report import fit_page

            of_fit = fit_page(Examination(with_kept_columns(self.fit.fitted)))
            page.reasons, page.facts = (
                [*reasons, *(each for each in of_fit.reasons if each not in reasons)],
                of_fit.facts,
            )
            page.tone = page.tone if self.doubts or of_fit.tone == "good" else of_fit.tone
            page.sections += of_fit.sections
            page.section("Every candidate", folded=True).table(*_table(found.candidates), left=4)
        else:
            page.section("The model").code(found.best.model.rstrip())
            page.section("Its fit").blocks += [
                b for each in summary_page(self.fit.fitted, False).sections for b in each.blocks
            ]
        return page

    def _add_path(self, section: Section, full: bool) -> None:
        found = self._findings
        header, rows = _table([found.candidates[number - 1] for number in found.path])
        section.table([header[0], header[2], *header[4:]], [[row[0], row[2], *row[4:]] for row in rows], left=2)
        section.paragraph(
            "A lower criterion is better. It is the objective, plus log(subjects) for each sd and correlation, "
            "log(observations) for each other parameter, and for each covariate the fall that "
            f"p = {found.backward_p:g} asks. A lognormal error also adds twice the sum of the log levels."
        )
        if self.fit.fitted.data.rows_censored:
            section.paragraph("With censored levels, the final fit is by Laplace's method, and has another objective.")
        if faults := sum(record.verdict not in ("best", "kept", "no better", GIVEN_UP) for record in found.candidates):
            section.paragraph(f"{counted(faults, 'candidate')} could not win; the record of each says why.")
        if failed := [str(each.number) for each in found.candidates if each.verdict.startswith(FAILED_IN_FULL)]:
            section.paragraph(f"Passed over, as the best that then failed a full fit: {', '.join(failed)}.")
        if found.without_effect:
            section.paragraph(f"No effect was found for {listed(found.without_effect)}.")
        if full:
            section.paragraph(self._key())
            section.figure(self.plot_path(), "Each candidate in the order tried. The line joins those that were kept.")

    def _key(self) -> str:
        """The words for the names in the tables, which are spelt as --force and --forbid take them."""
        pairs = re.findall(r"(\w+)~([\w.]+)", " ".join(each.change for each in self._findings.candidates))
        if not pairs:
            return ""
        labels = {name: str(self.fit.fitted.labels.of(name)) for pair in pairs for name in pair}
        meanings = [f" `{name}` is {words}." for name, words in labels.items() if words != name]
        key = "In a candidate's change, `{0}~{1}` is an effect of `{1}` on `{0}`.".format(*pairs[0])
        return key + "".join(meanings)

    def _add_rivals(self, section: Section) -> None:
        best = self._findings.best
        rows = [
            [str(rival.number), _difference(rival, best), f"{(rival.criterion or 0) - (best.criterion or 0):+.1f}"]
            for rival in self._findings.nearly_as_good
        ]
        section.table(["Candidate", "Differs by", "Criterion"], rows, left=2)
        section.paragraph("" if rows else f"No other sound candidate is within {NEARLY_AS_GOOD:g} of the winner.")

    def _add_stability(self, page: Page) -> None:
        if (found := self._findings.bootstrap) is None:
            return
        parts = self._findings.best.parts
        rows = [[part, "yes" if part in parts else "no", percent(share, 0)] for part, share in found.shares.items()]
        section = page.section("How far to believe it").table(["Part", "In the winner", "Chosen"], rows, left=2)
        section.paragraph(
            f"The whole search was repeated on {counted(found.resamples, 'resample')} of the subjects, and "
            f"{percent(found.same_model, 0)} chose this very model."
            + (f" {found.failed:,} found no sound model, and are not counted." if found.failed else "")
        )


def _table(records: list[CandidateRecord]) -> tuple[list[str], list[list[str]]]:
    def cells(each: CandidateRecord) -> list[str]:
        figures = ("-" if value is None else f"{value:.2f}" for value in (each.objective, each.criterion))
        return [str(each.number), str(each.parent or "-"), each.change, each.verdict, *figures]

    return ["Candidate", "Parent", "Change", "Verdict", "Objective", "Criterion"], list(map(cells, records))


def _difference(rival: FoundModel, best: FoundModel) -> str:
    gained = [part for part in rival.parts if part not in best.parts]
    replaced = {part.partition(":")[0] for part in gained}
    lost = [
        f"without {part}" for part in best.parts if part not in rival.parts and part.partition(":")[0] not in replaced
    ]
    forms = [f"{pair} {form}" for pair, form in rival.forms.items() if best.forms.get(pair, form) != form]
    return "; ".join([*gained, *lost, *forms])
