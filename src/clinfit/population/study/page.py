"""A study's page, for the terminal, a notebook and the HTML report."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from clinfit.engine.model.labels import Labels
from clinfit.pages.page import Page, Section, Tone
from clinfit.population.study.faults import FAR_SHORT_COVERAGE, undercovered
from clinfit.population.study.findings import StudyFindings
from clinfit.population.study.replicates import Replicate
from clinfit.support.text import counted, listed, number, percent


class _TableColumn(NamedTuple):
    field: str  # of `Behaviour`
    write: Callable[[Any], str]
    meaning: str


_COLUMNS = {
    "truth": _TableColumn(
        "truth", lambda value: "drawn" if value is None else number(value), "the value simulated from"
    ),
    "bias": _TableColumn("bias", number, "the mean of the errors, each an estimate less its truth"),
    "± MC": _TableColumn(
        "mc_error.bias", lambda value: number(value, 2), "the bias's Monte Carlo error, or chance noise"
    ),
    "bias %": _TableColumn("bias_percent", lambda value: "-" if value is None else f"{value:.1f}", "bias over truth"),
    "sd": _TableColumn("sd", number, "the spread of the errors, which is the design's real precision"),
    "se": _TableColumn("se", number, "the precision that the fits claimed, which should be near sd"),
    "RMSE": _TableColumn("rmse", number, "the root mean square error, of bias and spread together"),
    "coverage": _TableColumn("coverage", percent, "the share of intervals that hold the truth"),
    "power": _TableColumn(
        "power", percent, "the share of intervals that exclude 0; with a truth of 0, the type I error"
    ),
    "ranks p": _TableColumn(
        "rank_p", lambda p: f"{p:.3f}" if p >= 0.001 else "<0.001", "a test that the posteriors are computed correctly"
    ),
}


def study_page(findings: StudyFindings, outcomes: list[Replicate], labels: Labels, full: bool) -> Page:
    left_out = [f"{counted(count, 'fit')}: {reason}" for reason, count in findings.reasons.items()]
    reasons = [*findings.problems, *findings.warnings, *left_out]
    page = Page("Simulation study", _verdict(findings), _tone(findings), reasons, _facts(findings))
    if full:
        page.section("What was simulated").paragraph(
            f"The model at the end of this page made {findings.replicates:,} data sets with this design, from known "
            "true values. Each was fitted as real data would be, and the answers are held against the truth. That "
            "shows what the design and the method can deliver if the model is right, and not whether it is."
        )
    if findings.parameters:
        _add_table(page.section("Bias, precision and coverage"), findings, labels, full)
        if full:
            _add_figures(page, findings, outcomes, labels)
    if full:
        page.section("Model").code(findings.model.strip())
    return page


def _tone(findings: StudyFindings) -> Tone:
    short = undercovered(findings.parameters, findings.converged, findings.level).values()
    if findings.problems or any(row.coverage < findings.level - FAR_SHORT_COVERAGE for row in short):
        return "bad"
    return "caution" if findings.warnings else "good"


def _verdict(findings: StudyFindings) -> str:
    fits = counted(findings.replicates, "fit")
    converged = f"{findings.converged:,} of {fits} converged ({percent(findings.share_converged)})"
    if findings.problems:
        return f"NOT TO BE TRUSTED. {converged}."
    if findings.warnings:
        return f"{converged}, but take care:"
    checked = "Bias, coverage and ranks" if findings.is_calibration else "Bias and coverage"
    return f"{converged}. {checked} show no fault that is both large and beyond chance."


def _facts(findings: StudyFindings) -> dict[str, str]:
    design = [counted(findings.rows, "observation")]
    design += [f"{counted(size, 'level')} of {name}" for name, size in findings.groups.items()]
    if findings.lloq is not None:
        design.append(f"{percent(findings.share_censored)} below {findings.lloq:g}")
    truth = f"drawn from the priors for {listed(findings.drawn)}" if findings.drawn else "as given"
    return {
        "Design": "; ".join(design),
        "Truth": "all drawn from the priors" if findings.is_calibration else truth,
        "Fits": f"{findings.replicates:,} by {findings.method}, seed {findings.seed}",
    }


def _add_table(section: Section, findings: StudyFindings, labels: Labels, full: bool) -> None:
    """Add the table of bias and coverage, without the columns that apply to no parameter."""
    names, columns = [str(labels.beside(name, full)) for name in findings.parameters], {}
    for title, column in _COLUMNS.items():
        values = list(map(attrgetter(column.field), findings.parameters.values()))
        if any(value is not None for value in values):
            columns[title] = list(map(column.write, values))
    section.table(["", *columns], zip(names, *columns.values(), strict=True))
    section.bullets(f"{title}: {_COLUMNS[title].meaning}" for title in columns)
    level = findings.level
    chance = 2 * (level * (1 - level) / findings.converged) ** 0.5
    section.paragraph(
        f"Coverage should be {100 * level:g}%; chance alone moves it by up to about {100 * chance:.1f} points."
    )


def _add_figures(page: Page, findings: StudyFindings, outcomes: list[Replicate], labels: Labels) -> None:
    from clinfit.population.study.plots import BAND, MOST_PANELS, error_figure, rank_figure

    some = f" The first {MOST_PANELS} parameters are shown." if len(findings.parameters) > MOST_PANELS else ""
    caption = f"Each fit's estimate. The dark line is the truth.{some}"
    page.sections[-1].figure(error_figure(findings, outcomes, labels), caption)
    if findings.is_calibration:
        page.section("Calibration").paragraph(
            "If the posteriors are right, the truth's rank among a fit's draws is uniform. A hill means estimates "
            "that are too high, and a valley too low. A hill and then a valley means intervals that are too narrow."
        ).figure(
            rank_figure(findings, labels),
            f"The share of ranks below each point, less the uniform's. Uniform ranks stay wholly inside the band "
            f"{BAND:.0%} of the time, so about one panel in twenty is red by chance.{some}",
        )
