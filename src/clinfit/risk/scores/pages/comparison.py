"""The account of two scores on the same patients."""

from typing import TYPE_CHECKING

from clinfit.pages.page import Page
from clinfit.risk.formatting import TERMINAL, exact_percent, fixed, p_value, span
from clinfit.risk.performance.measures import MEASURE_NAMES
from clinfit.risk.scores.findings import ComparisonFindings
from clinfit.risk.scores.pages import sections

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import RiskCurvePlots


def comparison_page(findings: ComparisonFindings, plots: "RiskCurvePlots | None") -> Page:
    (first, one), (second, other) = findings.scores.items()
    unfair = [
        f"These patients built `{name}`, so the comparison flatters it, and its test does not hold."
        for name, score in findings.scores.items()
        if score.same_patients
    ]
    title, facts = f"Two scores for {findings.event}", {"Data": findings.data} | sections.facts(findings)
    page = Page(title, _verdict(findings), "caution" if unfair else "neutral", unfair, facts, TERMINAL)
    if plots and findings.notes:
        page.section("Notes").bullets(findings.notes)
    rows = [
        [MEASURE_NAMES[name], *(sections.in_one_cell(each, name, 3) for each in (one, other))] for name in one.names
    ]
    section = page.section("Performance").table(["", first, second], rows)
    if plots:
        section.paragraph(sections.reading(findings))
    paired = {"c": findings.c_difference, "uno_c": findings.uno_c_difference, "brier": findings.brier_difference}
    rows = [
        [MEASURE_NAMES[name], fixed(gap.estimate, 4), span(fixed(gap.lower, 4), fixed(gap.upper, 4)), p_value(gap.p)]
        for name, gap in paired.items()
        if gap is not None
    ]
    header = ["", f"{first} less {second}", f"{exact_percent(findings.level)} interval", "p"]
    page.section("Paired tests").table(header, rows).paragraph("A higher C is better, and a lower Brier score.")
    if plots:
        sections.curves(page.section("Curves"), plots, "")
    sections.missing(page, findings)
    return page


def _verdict(findings: ComparisonFindings) -> str:
    (better, high), (worse, low) = sorted(findings.scores.items(), key=lambda pair: -pair[1].c)
    gap, figures = findings.c_difference, f"C is {fixed(high.c)} for `{better}` and {fixed(low.c)} for `{worse}`"
    if gap.lower > 0 or gap.upper < 0:
        return f"`{better}` ranks these patients better: {figures} (p {p_value(gap.p)})."
    return f"These patients do not show that either score ranks better: {figures}."
