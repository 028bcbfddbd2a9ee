"""The baseline table and the bivariate tests."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import TYPE_CHECKING

from clinfit.pages.page import Page
from clinfit.risk.formatting import TERMINAL, exact_percent, fixed, p_value, ratio_cells
from clinfit.risk.screening.baseline import (
    Baseline,
    BaselineRow,
    CategoryCounts,
    Description,
    NumberSummary,
    UnadjustedHazard,
    UnadjustedOdds,
)
from clinfit.support.text import counted, number, percent

if TYPE_CHECKING:
    from clinfit.risk.screening.plots import ScreeningPlots

PLOTS_IN_A_FIGURE = 9

_INDENT = "\N{NO-BREAK SPACE}\N{NO-BREAK SPACE}"
_BOXES = (
    "In a mosaic, a column's width is its share of the patients. A box holds the middle half of the values, "
    "and its whiskers all that lie within 1.5 box lengths."
)
_CURVES = (
    "Each curve is the share who have had the event, by Kaplan and Meier's estimate or, with a competing event, by "
    "Aalen and Johansen's. A number is split into thirds, and of many categories the commonest six are drawn. A curve "
    "ends where fewer than 5 patients are left."
)


def screening_page(findings: Baseline, plots: "ScreeningPlots | None") -> Page:
    variables, groups = findings.variables, findings.groups
    facts = {"Patients": f"{findings.rows:,}"} | ({"Event": findings.event} if findings.event else {})
    facts |= {"Events": f"{findings.events:,}"} if findings.events else {}
    low = sum(found.p < 0.05 for found in variables.values())
    verdict = (
        f"p is below 0.05 for {low} of {counted(len(variables), 'variable')}. "
        f"Chance alone would give about {0.05 * len(variables):.1f}."
    )
    page = Page(f"Each variable against {findings.outcome}", verdict, facts=facts, terminal=TERMINAL)
    if plots and findings.notes:
        page.section("Notes").bullets(findings.notes)
    outcomes = [f"{findings.outcome} = {label} (n={n:,})" for label, n in groups.items()] or ["All"]
    header = ["", *outcomes, "Missing"]
    if len(groups) == 2:
        header += ["Std. diff.", f"Odds ratio ({exact_percent(findings.level)})"]
    if findings.events:
        header += ["Events", f"Hazard ratio ({exact_percent(findings.level)})"]
    rows_of = _rows_for_times if findings.events else _rows
    rows = [row + [""] * (len(header) - len(row)) for name, found in variables.items() for row in rows_of(name, found)]
    section = page.section("Baseline").table(header, rows)
    section.paragraph(_legend(findings))
    tests = [[name, found.test, number(found.statistic), p_value(found.p)] for name, found in variables.items()]
    section = page.section("Tests").table(["", "Test", "Statistic", "p"], tests, left=2)
    section.paragraph("Each test takes one variable alone, so a small p may be due to another variable.")
    if any("Spearman" in found.test for found in variables.values()):
        section.paragraph("Spearman's statistic is the rank correlation.")
    if plots:
        section = page.section("Plots")
        for start in range(0, len(variables), PLOTS_IN_A_FIGURE):
            section.figure(plots.all(list(variables)[start : start + PLOTS_IN_A_FIGURE]))
        section.paragraph(_CURVES if findings.events else _BOXES)
    return page


def _legend(findings: Baseline) -> str:
    rows = findings.variables.values()
    marks = [ratio.firth for row in rows for ratio in (row.odds_ratios or row.hazard_ratios or {}).values()]
    text = "Numbers are median (quartiles), or count (share of those known)."
    if marks:
        text += f" {'Hazard' if findings.events else 'Odds'} ratios are unadjusted, and per unit for a number."
    if len(findings.groups) == 2:
        text += " Std. diff. is the gap between the two groups in standard deviations; under 0.1 it is slight."
    if any(marks):
        text += " Those marked * use Firth's penalty, since some outcomes are predicted perfectly."
    return text


def _rows_for_times(name: str, found: BaselineRow) -> Iterator[list[str]]:
    ratios = {label: _ratio(ratio) for label, ratio in (found.hazard_ratios or {}).items()}
    if found.events is None:
        yield [name, _cell(found.overall), f"{found.missing:,}", "", *ratios.values()]
        return
    yield [name, "", f"{found.missing:,}"]
    for label, events in found.events.items():
        is_reference = bool(ratios) and isinstance(found.overall, CategoryCounts) and found.overall.counts[label] > 0
        ratio = ratios.get(label, "reference" if is_reference else "")
        yield [_INDENT + label, _cell(found.overall, label), "", f"{events:,}", ratio]


def _rows(name: str, found: BaselineRow) -> Iterator[list[str]]:
    groups, ratios = list(found.groups.values()) if found.groups else [found.overall], found.odds_ratios or {}
    about = [f"{found.missing:,}"]
    if found.standardised_difference is not None:
        about.append(fixed(found.standardised_difference, 2))
    if isinstance(found.overall, NumberSummary):
        yield [name, *map(_cell, groups), *about, *map(_ratio, ratios.values())]
        return
    yield [name, *[""] * len(groups), *about]
    for label, total in found.overall.counts.items():
        odds = ["", "", _ratio(ratios[label]) if label in ratios else "reference"] if ratios and total else []
        yield [_INDENT + label, *(_cell(group, label) for group in groups), *odds]


def _cell(group: Description, label: str = "") -> str:
    if isinstance(group, NumberSummary):
        return f"{number(group.median)} ({number(group.q1)}, {number(group.q3)})"
    return f"{group.counts[label]:,} ({percent(group.counts[label] / group.rows if group.rows else None)})"


def _ratio(ratio: UnadjustedOdds | UnadjustedHazard) -> str:
    estimate, limits = ratio_cells(*astuple(ratio)[:3])
    return f"{estimate} ({limits}){'*' if ratio.firth else ''}"
