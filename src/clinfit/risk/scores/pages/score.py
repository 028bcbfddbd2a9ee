"""The account of a score."""

from typing import TYPE_CHECKING

from clinfit.graph import ZERO
from clinfit.language import expand_terms, parse_formula
from clinfit.pages.page import Page, Section
from clinfit.risk.formatting import TERMINAL, exact_percent, fixed, p_value, ratio_cells
from clinfit.risk.performance.measures import MEASURE_NAMES
from clinfit.risk.scores.centring import centring_doubt
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import PublishedFindings, ScoreFindings, VariableTest
from clinfit.risk.scores.pages import sections
from clinfit.risk.scores.pages.equation import equation_text
from clinfit.risk.scores.pages.faults import NOT_CONVERGED, faults_as_built
from clinfit.risk.scores.seen_values import SeenValues
from clinfit.support.text import number, percent

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import ScorePlots

_UPDATES = {"intercept": "the intercept", "slope": "the intercept and the slope", "refit": "every coefficient"}
_APPARENT_AND_CORRECTED = (
    "Apparent figures are from the patients that built the score, and flatter it by an amount called optimism. "
    "Corrected ones are what to expect in new patients like these. The Monte Carlo error is the noise of the "
    "resampling alone."
)
_RECALIBRATIONS = {
    "intercept": "Every patient's risk is moved the same way. The old score's coefficients stay as they were.",
    "slope": "The coefficient of `old score` multiplies each of the old score's own. At 1 they stay as they were.",
}
_CRITERIA = {
    "shrinkage": "Coefficients overfitted by at most 10%",
    "optimism": "R-squared overstated by at most 0.05",
    "overall_risk": "Overall risk known to within 5 points",
}


def score_page(findings: ScoreFindings, equation: Equation, plots: "ScorePlots | None") -> Page:
    """The account of a score. Given `plots`, it has the figures and explanations of a report too."""
    full = plots is not None
    facts = sections.facts(findings) | {"Penalty": _penalty(findings), "AIC": fixed(findings.aic, 1)}
    if findings.updated:
        facts |= {"Old score": findings.old_score or findings.formula, "Updated": _UPDATES[findings.updated]}
    if findings.data and (full or findings.updated):
        facts = {"Data": findings.data} | facts
    page = Page(f"Risk score for {findings.event}", _verdict(findings), facts=facts, terminal=TERMINAL)
    if findings.diagnostics.converged:
        sections.judge(page, faults_as_built(findings), "good" if findings.corrected else "neutral")
    else:
        page.tone = "bad"
    if full:
        page.section("What this is").paragraph(_introduction(findings)).bullets(findings.notes)
    kind = equation.scale.ratio.capitalize()
    section = _coefficients(page.section(f"{kind} ratios" if findings.terms else "Baseline"), findings, equation, full)
    if plots and plots.has_ratios:
        section.figure(plots.ratios(), f"{kind} ratios, each with the other variables held fixed.")
    if plots and plots.curved:
        section.figure(plots.effects(), "Risk along each continuous variable, for a patient who is otherwise average.")
    _tests(page, findings, full)
    _selection(page, findings, full)
    section = _performance(page.section("Performance"), findings, full)
    if plots:
        sections.curves(section, plots, "These curves are from the patients that built the score, and so flatter it.")
    if findings.validated_by:
        method = "Each group is judged by a score built, from the first step on, without it."
        sections.groups(page, findings, findings.validated_by, findings.level, method, plots)
    sections.missing(page, findings)
    if findings.sample_size.parameters:
        _sample_size(page.section("Sample size"), findings)
    if full:
        offsets = [] if equation.design.offset is ZERO else expand_terms(parse_formula(findings.formula).right).offsets
        page.section("The equation").code(equation_text(equation, findings.outcome, [expr.label for expr in offsets]))
    return page


def _introduction(findings: ScoreFindings) -> str:
    kind = "logistic" if findings.horizon is None else "Fine-Gray" if findings.competing_events else "Cox"
    made = f"A {kind} regression was fitted to these patients"
    if findings.updated:
        made = f"An older score was adapted to these patients, by estimating {_UPDATES[findings.updated]} again"
    return (
        f"{made}. The score gives a patient's risk of {findings.event}, by the equation at the end of this page. C "
        "says how well it ranks patients, from 0.5 for a coin toss to 1. Only patients elsewhere can show how it "
        "travels."
    )


def published_page(findings: PublishedFindings, equation: Equation) -> Page:
    verdict = "This score is as it was entered. Its risks have no interval. Validate it on your own patients."
    page = Page(f"Published score for {findings.event}", verdict, terminal=TERMINAL)
    if doubt := centring_doubt(findings, equation):
        page.tone, page.reasons = "caution", [doubt]
    page.section("The equation").code(equation_text(equation, findings.outcome, []))
    rows = [[name, _allowed(seen)] for name, seen in equation.predictors.items()]
    page.section("Variables").table(["", "Values"], rows, left=2)
    return page


def _allowed(seen: SeenValues) -> str:
    if seen.levels is not None:
        return ", ".join([*seen.levels, "any other"] if seen.has_others else seen.levels)
    return "any number" if seen.low is None else f"{seen.low:g} to {seen.high:g}"


def _penalty(findings: ScoreFindings) -> str:
    name = "Firth" if findings.penalty == "firth" else findings.penalty
    return f"{name}, strength {number(findings.strength)}" if findings.strength else name


def _verdict(findings: ScoreFindings) -> str:
    if not findings.diagnostics.converged:
        return NOT_CONVERGED
    apparent, corrected = fixed(findings.apparent.c, 2), findings.corrected
    if corrected is None or findings.overlap:
        return f"C is {apparent} in the patients that built the score. It will be lower in new ones."
    return f"Expect a C of about {fixed(corrected.c, 2)} in new patients like these. It is {apparent} in these."


def _coefficients(section: Section, findings: ScoreFindings, equation: Equation, full: bool) -> Section:
    heading, limits = f"{equation.scale.ratio.capitalize()} ratio", f"{exact_percent(findings.level)} interval"
    ratios, rows = findings.single_ratios(equation.design.spline_columns), []
    for name, row in findings.coefficients.items():
        cells = ratio_cells(*ratios[name]) if name in ratios else ("", "")
        rows.append([name, number(row.estimate), number(row.se), *cells, p_value(row.p)])
    if full:
        section.code(findings.formula)
    section.table(["", "Coefficient", "SE", heading, limits, "p"], rows)
    of_splines = [[name, *ratio_cells(r.estimate, r.lower, r.upper)] for name, r in (findings.ratios or {}).items()]
    section.table(["Upper against lower quartile", heading, limits], of_splines)
    if findings.updated in _RECALIBRATIONS:
        section.paragraph(_RECALIBRATIONS[findings.updated])
    if findings.baseline_survival is not None:
        section.paragraph(f"The average patient's risk by the horizon is {percent(1 - findings.baseline_survival)}.")
    if findings.competing_events:
        section.paragraph("These are Fine and Gray's ratios, which act on the cumulative incidence.")
    if findings.penalty == "lasso":
        section.paragraph("The lasso's coefficients have no valid standard errors or tests.")
    elif findings.selection.screened or findings.selection.backward:
        section.paragraph("Intervals and p values take no account of the selection, and so overstate the evidence.")
    if full and findings.penalty != "lasso":
        method = "from the sandwich estimate" if findings.has_robust_errors else "by profile likelihood"
        text = f"Intervals are {method}. A ratio is for one unit more, or against the reference level."
        if equation.design.spline_columns:
            text += " A spline's columns have no ratio of their own; `risk ratio` gives that between any two values."
        section.paragraph(text)
    if any(term.is_interaction for term in equation.design.terms):
        section.paragraph("A variable in an interaction has its ratio where the other is 0, or at its reference.")
    return section


def _tests(page: Page, findings: ScoreFindings, full: bool) -> None:
    def rows(tests: dict[str, VariableTest]) -> list[list[str]]:
        return [[name, fixed(test.statistic, 2), str(test.df), p_value(test.p)] for name, test in tests.items()]

    if findings.tests and findings.updated != "slope":
        header = ["", "Wald" if findings.has_robust_errors else "Likelihood ratio", "df", "p"]
        section = page.section("Test of each variable").table(header, rows(findings.tests))
        if full:
            section.paragraph("A variable's test covers all its columns, those in interactions too.")
    if findings.proportional_hazards:
        section = page.section("Proportional hazards")
        section.table(["", "Chi-square", "df", "p"], rows(findings.proportional_hazards))
        if full:
            section.paragraph("A small p says that a term's hazard ratio rises or falls over the follow-up.")


def _selection(page: Page, findings: ScoreFindings, full: bool) -> None:
    selection, shares = findings.selection, findings.corrected.kept if findings.corrected else {}
    if not (selection.screened or selection.backward or findings.penalty == "lasso"):
        return
    section = page.section("Selection")
    if selection.screened:
        rows = [
            [name, found.test, p_value(found.p), "yes" if found.passed else "no"]
            for name, found in selection.screened.items()
        ]
        section.table(["Variable", "Test", "p", f"Below {selection.screen_p:g}"], rows, left=2)
    rows = [
        [label, _fate(label, findings), percent(shares.get(label), 0)]
        for label in dict.fromkeys([*findings.terms, *selection.dropped, *shares])
    ]
    section.table(["Term", "Result", "Resamples that keep it"], rows, left=2)
    if full and shares:
        section.paragraph("A term that only some resamples keep could as well have been in the score as out of it.")


def _fate(label: str, findings: ScoreFindings) -> str:
    dropped = findings.selection.dropped
    if label in dropped:
        return f"dropped at step {list(dropped).index(label) + 1} (AIC {dropped[label]:+.2f})"
    return "kept" if label in findings.terms else "left out"


def _performance(section: Section, findings: ScoreFindings, full: bool) -> Section:
    apparent, corrected = findings.apparent, findings.corrected
    header, rows = ["", "Apparent", f"{exact_percent(findings.level)} interval"], []
    for name in [name for name in apparent.names if name in ("c", "uno_c", "brier", "slope", "intercept")]:
        estimate, limits = sections.estimate_and_interval(apparent, name)
        rows.append([MEASURE_NAMES[name], estimate, limits if name in ("c", "uno_c") else ""])
        if corrected:
            rows[-1] += [fixed(getattr(corrected, name)), fixed(getattr(corrected.monte_carlo_error, name), 4)]
    section.table([*header, "Corrected", "Monte Carlo error"] if corrected else header, rows)
    section.paragraph(sections.hosmer_lemeshow(apparent))
    if corrected:
        section.paragraph(
            f"Corrected for optimism by building the score afresh in each of {corrected.resamples:,} resamples "
            f"(seed {findings.seed})."
        )
    if full:
        section.paragraph(_APPARENT_AND_CORRECTED if corrected else "").paragraph(sections.how_to_read(findings))
    return section


def _sample_size(section: Section, findings: ScoreFindings) -> None:
    size, patients = findings.sample_size, findings.patients or findings.rows
    source = "assumed, as the data show no signal" if size.r2_assumed else "from this fit, adjusted for chance"
    section.table(
        ["Riley's criterion", "Patients needed"], [[_CRITERIA[k], f"{n:,}"] for k, n in size.criteria.items()]
    )
    share = f"each of {size.parameters} candidate parameters" if size.parameters > 1 else "the one parameter"
    section.paragraph(
        f"The largest of these is needed. There are {patients:,} patients, and {fixed(size.events_per_parameter, 1)} "
        f"events for {share}. Cox and Snell's R-squared is {fixed(size.r2)} ({source})."
    )
