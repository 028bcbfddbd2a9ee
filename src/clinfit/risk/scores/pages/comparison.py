"""The account of two scores on the same patients."""

from typing import TYPE_CHECKING

from clinfit.pages.page import Page
from clinfit.risk.formatting import TERMINAL, exact_percent, fixed, p_value, span
from clinfit.risk.performance.measures import MEASURE_NAMES
from clinfit.risk.scores.findings import ComparisonFindings
from clinfit.risk.scores.pages import sections
from clinfit.risk.scores.pages.faults import Concern, faults_in_new_patients, overlap

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import RiskCurvePlots


def comparison_page(findings: ComparisonFindings, plots: "RiskCurvePlots | None") -> Page:
    (first, one), (second, other) = findings.scores.items()
    faults = []
    for name, score in findings.scores.items():
        faults += overlap(score, f"`{name}`", "the comparison flatters it, and its test does not hold")
    for name, score in findings.scores.items():  # a poor score does not spoil the comparison, so none of these is grave
        faults += [Concern(f"`{name}`: {fault.sentence}") for fault in faults_in_new_patients(score)]
    facts = {"Data": findings.data} | sections.facts(findings)
    page = Page(f"Two scores for {findings.event}", _verdict(findings), facts=facts, terminal=TERMINAL)
    sections.judge(page, faults, "neutral")
    if plots:
        section = page.section("What this is").paragraph(
            f"Two finished scores each gave a risk to every patient in {findings.data}, and those risks are held "
            "against what happened. Neither score was changed."
        )
        for name, score in findings.scores.items():
            sections.about_score(section, f"`{name}`", score)
        section.bullets(findings.notes)
    else:
        page.section("Scores").bullets(f"{name}: {score.formula}" for name, score in findings.scores.items())
    rows = [
        [MEASURE_NAMES[name], *(sections.in_one_cell(each, name, 3) for each in (one, other))] for name in one.names
    ]
    limits = f"{exact_percent(findings.level)} interval"
    section = page.section("Performance").table(["", first, second], rows, notes=[f"In brackets is the {limits}."])
    if plots:
        section.paragraph(sections.how_to_read(findings)).paragraph(sections.OVERALL_CALIBRATION)
    paired = {"c": findings.c_difference, "uno_c": findings.uno_c_difference, "brier": findings.brier_difference}
    rows = [
        [MEASURE_NAMES[name], fixed(gap.estimate, 4), span(fixed(gap.lower, 4), fixed(gap.upper, 4)), p_value(gap.p)]
        for name, gap in paired.items()
        if gap is not None
    ]
    header = ["", f"{first} less {second}", limits, "p"]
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
