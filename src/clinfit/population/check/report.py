"""The HTML report of a fit: the verdict, the model, the estimates, the plots, and how to repeat the run."""

import shlex

from clinfit.engine.inference.summaries import PointSummary
from clinfit.pages.page import Page, Section, Tone
from clinfit.population.check.attention import NOT_CONVERGED, attention
from clinfit.population.check.examination import Examination
from clinfit.population.check.findings import CheckFindings, Topic
from clinfit.population.check.plots.base import IN_REPORT
from clinfit.population.check.plots.fit_plots import FitPlots
from clinfit.population.fitted.kept_columns import remark_on_covariates
from clinfit.population.fitted.page import method_line, summary_page, verdict
from clinfit.support.documents import checksum
from clinfit.support.text import counted


def fit_page(examination: Examination) -> Page:
    """The fit's summary, and then under each topic its plots and its checks."""
    fitted, found, plots = examination.fitted, CheckFindings.of(examination), FitPlots(examination)
    page, sections = summary_page(fitted, full=True), {topic: Section(topic) for topic in Topic}
    if fitted.is_posterior and fitted.model.free:
        sections[Topic.SAMPLING].paragraph(f"{method_line(fitted)}. {page.verdict}")
    for topic, illustrate in IN_REPORT:
        for figure, caption in illustrate(plots):
            sections[topic].figure(figure, caption)
    for section in found.sections(fitted.labels, full=True):
        sections[Topic(section.heading)].blocks += section.blocks
    if remark := remark_on_covariates(fitted):
        sections[Topic.EFFECTS].paragraph(remark)
    page.sections += [section for section in sections.values() if section.blocks]
    page.reasons = [*page.reasons, *(each for each in attention(examination, found) if each != NOT_CONVERGED)]
    page.reasons += plots._concerns
    page.verdict, page.tone = _verdict(found, len(page.reasons))
    if isinstance(fitted.summary, PointSummary) and fitted.summary.evaluated:
        page.verdict = verdict(fitted)
    _add_repeating(page.section("To repeat this run"), examination)
    return page


def _verdict(found: CheckFindings, reasons: int) -> tuple[str, Tone]:
    if not found.converged:
        return "The fit did not converge. Do not trust these numbers.", "bad"
    if found.prior_only:
        return "These are the priors alone: the observations were not fitted.", "caution" if reasons else "neutral"
    if reasons:
        verb = "deserves" if reasons == 1 else "deserve"
        return f"The fit converged. {counted(reasons, 'point')} {verb} attention.", "caution"
    if found.is_empty:
        return "The fit converged. No check of its agreement with the data applies to it.", "neutral"
    return "The fit converged, and its checks find nothing that calls for attention.", "good"


def _add_repeating(section: Section, examination: Examination) -> None:
    table, provenance = examination.fitted.recipe.table, examination.fitted.provenance
    options = {"method": provenance.method, **provenance.arguments, "seed": provenance.seed}
    data = options.pop("data", "DATA")
    words = ["clinfit", "fit", "report.model", data]
    for name, value in options.items():
        values = [f"{k}={v!r}" for k, v in value.items()] if isinstance(value, dict) else [value]
        for each in [",".join(map(str, value))] if isinstance(value, list) else values:
            words += [f"--{name.replace('_', '-')}", *([] if each is True else [str(each)])]
    section.paragraph("Save the model above as report.model, and run:").code(shlex.join(words))
    facts = {
        "clinfit": provenance.clinfit,
        "Table": f"{counted(len(table), 'row')} of {counted(len(table.names), 'column')}",
        "Read as": table.origin,
        "Its fingerprint, which changes with any cell": checksum(table.frame.write_csv())[:16],
        "Seed of the checks": str(examination.seed),
    }
    section.table(["What", "Value"], facts.items(), left=2)
