"""The account of a score's validation on new patients."""

from typing import TYPE_CHECKING

from clinfit.pages.page import Page
from clinfit.risk.formatting import TERMINAL, exact_percent, fixed
from clinfit.risk.performance.measures import MEASURE_NAMES, Performance
from clinfit.risk.scores.findings import ValidationFindings
from clinfit.risk.scores.pages import sections

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import PerformancePlots


def validation_page(findings: ValidationFindings, plots: "PerformancePlots | None") -> Page:
    faults = _miscalibration(findings, "observed_over_expected", "too high on the whole", "too low on the whole")
    faults += _miscalibration(findings, "slope", _fault_of_low_slope(findings.slope), "too close together")
    if findings.same_patients:
        faults.insert(0, "These are the very patients that built the score, so this flatters it and is no validation.")
    verdict = (
        f"In these patients C is {fixed(findings.c)}, and {fixed(findings.observed_over_expected, 2)} events "
        "occurred for each one that the score expected."
    )
    title = f"Validation of the score for {findings.event}"
    facts = {"Score": findings.score, "Data": findings.data} | sections.facts(findings)
    page = Page(title, verdict, "caution" if faults or findings.notes else "good", faults, facts, TERMINAL)
    if plots and findings.notes:
        page.section("Notes").bullets(findings.notes)
    rows = [[MEASURE_NAMES[name], *sections.with_limits(findings, name)] for name in findings.names]
    section = page.section("Performance").table(["", "Estimate", f"{exact_percent(findings.level)} interval"], rows)
    section.paragraph(sections.hosmer_lemeshow(findings))
    if plots:
        sections.curves(section.paragraph(sections.reading(findings)), plots, "")
    if findings.validated_by:
        method = "Each group is judged by the same score."
        sections.groups(page, findings, findings.validated_by, findings.level, method, plots)
    sections.missing(page, findings)
    return page


def _fault_of_low_slope(slope: float) -> str:
    return "too extreme" if slope > 0 else "ranked the wrong way round, higher where events are fewer"


def _miscalibration(measures: Performance, name: str, if_below: str, if_above: str) -> list[str]:
    estimate, lower, upper = measures.with_limits(name)
    if lower > 1 or upper < 1:
        return [f"The risks are {if_above if lower > 1 else if_below}. {MEASURE_NAMES[name]} is {fixed(estimate, 2)}."]
    return []
