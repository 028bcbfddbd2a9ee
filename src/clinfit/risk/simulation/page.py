"""The account of a simulated score that chooses its own data."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from clinfit.pages.page import Page, Section
from clinfit.risk.formatting import TERMINAL, exact_percent, fixed
from clinfit.risk.simulation import explanation
from clinfit.risk.simulation.findings import (
    GROUP_NAMES,
    ArmResults,
    FeedbackFindings,
    MonteCarloMean,
    RemedyMeasures,
    SweepResults,
)
from clinfit.risk.simulation.options import Setting
from clinfit.risk.simulation.remedies import remedy_names
from clinfit.support.text import number, percent

if TYPE_CHECKING:
    from clinfit.risk.simulation.plots import FeedbackPlots

SERIOUS_MISCALIBRATION = 0.1
SERIOUS_EXCESS = 0.01  # in the risk error, over the control's


def feedback_page(findings: FeedbackFindings, plots: "FeedbackPlots | None") -> Page:
    page = Page("A score that chooses its own data", _verdict(findings), facts=_facts(findings), terminal=TERMINAL)
    page.tone, page.reasons = "caution" if _is_harmed(findings) else "neutral", _reasons(findings)
    explanation.describe_simulation(page.section("What was simulated"), findings, plots is not None)
    if plots:
        page.sections[-1].bullets(findings.notes)
    section = _overview(page.section("The final score"), findings)
    if plots:
        section.figure(
            plots.registry(),
            "The first run, beside its control. A point is a candidate, placed by two predictors. Each line is where "
            "a risk meets the cutoff"
            + (", with any other predictor at its mean." if len(findings.coefficients) > 3 else "."),
        )
    section = _coefficients(page.section("Coefficients"), findings)
    if plots:
        section.figure(
            plots.coefficients(),
            "Year by year: the median of the runs, in a band that holds 80% of them.",
        )
    section = _groups(page.section("Inside and outside the registry"), findings)
    if plots:
        section.figure(
            plots.calibration(), "All runs together. A hospital can only ever draw the line of those operated on."
        )
    if findings.remedies:
        section = _remedies(page.section("Remedies"), findings.remedies, findings.setting)
        if plots:
            section.figure(plots.remedies(), "Shorter is better. The whiskers are two Monte Carlo errors.")
    if findings.sweep:
        section = _sweep(page.section(f"Over values of {findings.sweep.option.replace('_', '-')}"), findings.sweep)
        if plots:
            section.figure(plots.sweep(), "The whiskers are two Monte Carlo errors.")
    if plots:
        page.section("What the simulation leaves out").bullets(explanation.LEFT_OUT)
    return page


def _facts(findings: FeedbackFindings) -> dict[str, str]:
    setting = findings.setting
    rule = f"{setting.operate} {exact_percent(setting.cutoff)} risk"
    return {
        "Operate": "everyone" if setting.operate == "all" else rule,
        "Years": f"{setting.years:,}",
        "Candidates a year": f"{setting.per_year:,}",
        "Runs": f"{findings.replicates:,}",
        "Seed": str(findings.seed),
    }


def _is_harmed(findings: FeedbackFindings) -> bool:
    """Whether the score is far off on the whole, or for the single patient, or has locked itself out."""
    is_far_off = abs(findings.expected_over_true.mean - 1) > SERIOUS_MISCALIBRATION
    return is_far_off or findings.excess_risk_error.mean > SERIOUS_EXCESS or findings.locked_out.mean > 0


def _verdict(findings: FeedbackFindings) -> str:
    control = f", against {100 * findings.control.risk_error.mean:.1f} with no selection"
    return (
        f"Among all candidates, the final score predicts {findings.expected_over_true.mean:.0%} of the true deaths. "
        f"It misses a patient's risk by {100 * findings.risk_error.mean:.1f} percentage points on average"
        f"{'' if findings.setting.operate == 'all' else control}."
    )


def _reasons(findings: FeedbackFindings) -> list[str]:
    groups = {"operated on": findings.groups["operated"], "turned down": findings.groups["turned_down"]}
    reasons = [
        f"Those {name} are given a risk of {percent(group.predicted.mean)}, "
        f"and their true risk is {percent(group.actual.mean)}."
        for name, group in groups.items()
        if group.share.mean
    ]
    if findings.locked_out.mean:
        reasons.append(f"In {percent(findings.locked_out.mean)} of runs the score ends by refusing everyone.")
    excess = findings.excess_risk_error
    if findings.setting.operate != "all" and abs(excess.mean) < 2 * excess.mc_error:
        reasons.append("The gap from the control is within the noise of these runs. More --replicates would tell.")
    return reasons


def _with_error(average: MonteCarloMean, decimals: int, write: Callable[[float, int], str] = fixed) -> str:
    return "-" if math.isnan(average.mean) else f"{write(average.mean, decimals)} ± {write(average.mc_error, decimals)}"


def _key_measures(arm: ArmResults) -> dict[str, str]:
    return {
        "Risk error": _with_error(arm.risk_error, 4),
        "Expected / true": _with_error(arm.expected_over_true, 3),
        "Registry size": f"{arm.registry_size.mean:,.0f} ± {arm.registry_size.mc_error:,.0f}",
        "Locked out": _with_error(arm.locked_out, 1, percent),
    }


def _overview(section: Section, findings: FeedbackFindings) -> Section:
    selected, control = _key_measures(findings), _key_measures(findings.control)
    rows = [[label, selected[label], control[label]] for label in selected]
    return section.table(["", "With selection", "Control"], rows).paragraph(explanation.MEASURES)


def _coefficients(section: Section, findings: FeedbackFindings) -> Section:
    has_frailty = findings.setting.frailty > 0
    aims = ["Truth", "Target"] if has_frailty else ["Truth"]
    for arm, title in ((findings, "With selection"), (findings.control, "Control")):
        rows = []
        for name, found in arm.coefficients.items():
            values = [found.truth, found.target] if has_frailty else [found.truth]
            errors = _with_error(found.bias, 3 if found.sd > 0.05 else 5), _with_error(found.coverage, 0, percent)
            rows.append([name, *map(number, [*values, found.mean.mean, found.sd]), *errors])
        section.table([title, *aims, "Mean", "SD", "Bias", "Coverage"], rows)
    text = (
        "Mean and SD are of the final coefficient, over the runs. Coverage is the share of runs whose "
        f"{exact_percent(findings.level)} Wald interval holds the truth."
    )
    if has_frailty:
        text += (
            " Bias and coverage are against the target, which an endless registry of everyone would reach: frailty "
            "that is not recorded flattens the slopes even without selection."
        )
    return section.paragraph(text)


def _groups(section: Section, findings: FeedbackFindings) -> Section:
    groups = {label: findings.groups[name] for name, label in GROUP_NAMES.items()}
    groups["Control"] = findings.control.groups["everyone"]
    rows = []
    for label, found in groups.items():
        risks = [_with_error(risk, 4) for risk in (found.risk_error, found.predicted, found.actual)]
        rows.append([f"{label} ({found.share.mean:.0%})", *risks, _with_error(found.slope, 3), _with_error(found.c, 3)])
    return section.table(["", "Risk error", "Predicted", "Actual", "Slope", "C"], rows).paragraph(
        "Predicted and actual are mean risks, if operated on; the actual counts frailty. The calibration slope "
        "should be 1. C is how well the score ranks the group's patients, from 0.5 for a coin toss to 1."
    )


def _remedies(section: Section, remedies: dict[str, RemedyMeasures[MonteCarloMean]], setting: Setting) -> Section:
    rows = []
    for name, label in remedy_names(setting).items():
        found, effect = remedies[name], "" if name == "none" else "no clear change"
        if abs(found.change.mean) > 2 * found.change.mc_error:
            effect = "worse" if found.change.mean > 0 else "better"
        errors = _with_error(found.risk_error, 4), _with_error(found.expected_over_true, 3)
        rows.append([label, effect, *errors, f"{found.operations.mean:,.0f}"])
    section.table(["", "Effect", "Risk error", "Expected / true", "Operations"], rows, left=2)
    section.paragraph("The effect is on the risk error, against no remedy.").bullets(explanation.REMEDIES, "- ")
    if not setting.surgeon:
        section.paragraph(
            "Surgeons do not differ in this setting, so the selection model's instrument tells it nothing."
        )
    return section


def _sweep(section: Section, sweep: SweepResults) -> Section:
    rows = [
        [f"{value:g}", *_key_measures(found).values(), _with_error(found.control.risk_error, 4)]
        for value, found in zip(sweep.values, sweep.results, strict=True)
    ]
    return section.table([sweep.option.replace("_", "-"), *_key_measures(sweep.results[0]), "Control's error"], rows)
