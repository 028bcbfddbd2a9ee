"""The account of a score's validation on new patients."""

from typing import TYPE_CHECKING

from clinfit.pages.page import Page
from clinfit.risk.formatting import TERMINAL, exact_percent, fixed
from clinfit.risk.performance.measures import MEASURE_NAMES
from clinfit.risk.scores.findings import ValidationFindings
from clinfit.risk.scores.pages import sections
from clinfit.risk.scores.pages.faults import differences_between, faults_in_new_patients, overlap

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import PerformancePlots


def validation_page(findings: ValidationFindings, plots: "PerformancePlots | None") -> Page:
    faults = overlap(findings, "the score", "these figures flatter it and are no validation")
    faults += faults_in_new_patients(findings) + differences_between(findings.validated_by)
    verdict = (
        f"In these patients C is {fixed(findings.c)}, and {fixed(findings.observed_over_expected, 2)} events "
        "occurred for each one that the score expected."
    )
    title = f"Validation of the score for {findings.event}"
    facts = {"Score": findings.score, "Data": findings.data} | sections.facts(findings)
    page = Page(title, verdict, facts=facts, terminal=TERMINAL)
    sections.judge(page, faults, "caution" if findings.notes else "good")
    if plots:
        page.reasons = [*page.reasons, *findings.notes]
        section = page.section("What this is").paragraph(
            f"A finished score gave a risk to each patient in {findings.data}, and those risks are held against what "
            "happened. The score was not changed."
        )
        sections.about_score(section, "The score", findings)
    rows = [[MEASURE_NAMES[name], *sections.estimate_and_interval(findings, name)] for name in findings.names]
    section = page.section("Performance").table(["", "Estimate", f"{exact_percent(findings.level)} interval"], rows)
    section.paragraph(sections.hosmer_lemeshow(findings))
    if plots:
        section.paragraph(sections.how_to_read(findings)).paragraph(sections.OVERALL_CALIBRATION)
        sections.curves(section, plots, "")
    if findings.validated_by:
        method = "Each group is judged by the same score."
        sections.groups(page, findings, findings.validated_by, findings.level, method, plots)
    sections.missing(page, findings)
    return page
