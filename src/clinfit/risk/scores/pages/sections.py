"""The parts that the accounts of a score, a validation and a comparison share."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from clinfit.pages.page import Page, Section, Tone
from clinfit.risk.formatting import exact_percent, fixed, p_value, span
from clinfit.risk.patients.enrolment import PatientAccount
from clinfit.risk.performance.centres import GROUP_MEASURES, ValidationByGroup
from clinfit.risk.performance.measures import MEASURE_NAMES, Performance, PerformanceMeasures
from clinfit.risk.scores.findings import ComparedScore, ValidationFindings
from clinfit.risk.scores.pages.faults import Concern
from clinfit.support.text import percent

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import PerformancePlots, RiskCurvePlots

_C_OF_EVENTS = (
    "C is the chance that a patient with the event was given a higher risk than one without: 0.5 is a coin toss."
)
_C_OF_TIMES = (
    "C is the chance that, of two patients, the one with the earlier event was given the higher risk: 0.5 is a coin "
    "toss. The first is Harrell's, over all follow-up. Uno's does not depend on how long patients were followed."
)
OVERALL_CALIBRATION = (
    "Observed / expected is the events that occurred over those that the score predicted, and should be 1. Calibration "
    "in the large says the same on the score's own scale, and should be 0. Above those, the risks are too low."
)


def facts(account: PatientAccount) -> dict[str, str]:
    found = {"Patients": f"{account.patients or account.rows:,}"}
    found |= {"Rows": f"{account.rows:,}"} if account.patients else {}
    found |= {"Clusters": f"{account.clusters:,}"} if account.clusters not in (None, account.patients) else {}
    found["Events"] = f"{account.events:,} ({percent(account.events / account.rows)})"
    if account.horizon is not None:
        found |= {"Events": f"{account.events:,}", "Risk by the horizon": percent(account.observed_risk)}
    found |= {"Competing events": f"{account.competing_events:,}"} if account.competing_events else {}
    return found | ({"Left out": f"{account.rows_left_out:,}"} if account.rows_left_out else {})


def judge(page: Page, faults: Sequence[Concern], otherwise: Tone) -> None:
    """Put the faults in the banner, which has the tone `otherwise` only if there are none."""
    page.reasons = [fault.sentence for fault in faults]
    page.tone = "bad" if any(fault.is_grave for fault in faults) else "caution" if faults else otherwise


def about_score(section: Section, name: str, found: ValidationFindings | ComparedScore) -> None:
    if found.overlap is None:
        check = "clinfit cannot tell whether some of these patients helped to build it."
    elif found.overlap:
        check = "clinfit recognises some or all of them here."
    else:
        check = "clinfit recognises none of them here, though it can miss a small overlap."
    section.paragraph(f"{name} has the formula below. {found.origin} {check}").code(found.formula)


def how_to_read(account: PatientAccount) -> str:
    return (
        f"{_C_OF_EVENTS if account.horizon is None else _C_OF_TIMES} The Brier score is the mean squared error of the "
        "risks, so lower is better. The calibration slope should be 1: between 0 and 1 the risks are too extreme, high "
        "ones too high and low ones too low. The intercept belongs to the same line, and should be 0."
    )


def estimate_and_interval(measures: PerformanceMeasures, name: str, decimals: int = 3) -> tuple[str, str]:
    estimate, lower, upper = (fixed(value, decimals) for value in measures.with_limits(name))
    return estimate, span(lower, upper)


def in_one_cell(measures: PerformanceMeasures, name: str, decimals: int) -> str:
    estimate, limits = estimate_and_interval(measures, name, decimals)
    return estimate if limits == "-" else f"{estimate} ({limits})"


def hosmer_lemeshow(found: Performance) -> str:
    if math.isnan(found.hosmer_lemeshow):
        return ""
    statistic, p = fixed(found.hosmer_lemeshow, 2), p_value(found.hosmer_lemeshow_p)
    return f"Hosmer-Lemeshow: {statistic} on {found.hosmer_lemeshow_df} df, p {p}. A small p means miscalibrated risks."


def curves(section: Section, plots: "RiskCurvePlots", caveat: str) -> None:
    section.figure(
        plots.calibration(), f"Observed against predicted risk. A perfect score follows the diagonal. {caveat}"
    )
    section.figure(
        plots.usefulness(),
        "ROC curve: the events found against the false alarms, over all thresholds. Decision curve: the gain from "
        "acting on patients whose risk is above a threshold; the score helps where its line is the highest.",
    )


def groups(
    page: Page,
    account: PatientAccount,
    validation: ValidationByGroup,
    level: float,
    method: str,
    plots: "PerformancePlots | None",
) -> None:
    column = validation.column
    rows = [
        [label, f"{group.rows:,}", f"{group.events:,}", *(in_one_cell(group, name, 2) for name in GROUP_MEASURES)]
        for label, group in validation.groups.items()
    ]
    section = page.section(f"Validation by {column}")
    size = "Rows" if account.patients else "Patients"
    section.table([column, size, "Events", *(MEASURE_NAMES[name] for name in GROUP_MEASURES)], rows)
    section.paragraph(method)
    rows = [
        [
            MEASURE_NAMES[name],
            fixed(found.estimate, 2),
            span(fixed(found.lower, 2), fixed(found.upper, 2)),
            span(fixed(found.new_lower, 2), fixed(found.new_upper, 2)),
            percent(found.i2, 0),
            str(found.groups),
        ]
        for name, found in (validation.pooled or {}).items()
    ]
    section.table(["", "Pooled", f"{exact_percent(level)} interval", "Range for a new group", "I²", "Groups"], rows)
    if plots and rows:
        section.paragraph(
            "Pooling is by a random-effects meta-analysis. The range is where a new group's true value will probably "
            "lie. I² is the share of the groups' scatter that chance does not explain."
        )
    if plots:
        section.figure(plots.groups(), "Each group's results with their intervals, then the pooled ones.")
    if plots and rows:
        section.figure(
            plots.funnel(),
            "Each group's risk, adjusted for its patients: the overall risk times its observed over expected events. "
            "By chance alone, 1 group in 20 lies outside the inner lines, and 1 in 500 outside the outer. One that "
            "does may differ in its care, its records, or in patients' risks that the score does not know. If the "
            "score is off on the whole, all groups move together, so update it first. Crowded points may go unnamed.",
        )


def missing(page: Page, findings: PatientAccount) -> None:
    account = findings.missing
    if account.p is not None:
        total = findings.rows + findings.rows_left_out - account.outcome
        rows = [[name, f"{count:,}", percent(count / total)] for name, count in account.by_variable.items()]
        fate = f"were imputed {account.imputations} times" if account.imputations else "were left out"
        page.section("Missing predictors").table(["", "Missing", "Share"], rows).paragraph(
            f"Rows with a blank ({account.rows:,}) {fate}. {account.rates_in_words(findings.horizon)} "
            f"(p {p_value(account.p)})."
        )
