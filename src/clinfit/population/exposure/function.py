"""`clinfit.exposure`, and its result."""

from collections import Counter

import polars as pl

from clinfit.pages.page import Page, Section, Terminal
from clinfit.pages.result import Result
from clinfit.population.exposure.findings import ExposureAnalysis, ExposureFindings, Summaries
from clinfit.population.exposure.options import ExposureOptions
from clinfit.population.exposure.summaries import add_summaries
from clinfit.population.fitted.scenarios import describe_values
from clinfit.population.fitted.sources import as_fitted
from clinfit.support.options import takes
from clinfit.support.text import counted, number

_SUBJECTS_SHOWN = 40


class Exposure(Result):
    """A fitted curve's areas, peak and half-life. `typical`, `subjects` and `ratio` are Polars frames."""

    def __init__(self, findings: ExposureFindings, is_posterior: bool) -> None:
        self._findings, self._is_posterior = findings, is_posterior

    @property
    def typical(self) -> pl.DataFrame:
        return pl.DataFrame(_rows(self._findings.typical))

    @property
    def subjects(self) -> pl.DataFrame:
        """One row for each subject and metric."""
        rows = [{"subject": label, **row} for label, found in self._findings.subjects.items() for row in _rows(found)]
        return pl.DataFrame(rows, infer_schema_length=None)

    @property
    def ratio(self) -> pl.DataFrame | None:
        return None if self._findings.ratio is None else pl.DataFrame(_rows(self._findings.ratio))

    @property
    def converged(self) -> bool:
        """Whether the fit converged."""
        return self._findings.converged

    @property
    def doubts(self) -> list[str]:
        return [] if self.converged else ["The fit did not converge, so these figures are not to be trusted."]

    def _document(self) -> ExposureFindings:
        return self._findings

    def _page(self, full: bool) -> Page:
        found = self._findings
        page = Page("Exposure", " ".join(self.doubts), "bad", terminal=Terminal(verdict_leads=True))
        typical = page.section("The typical subject").bullets(_conditions(found))
        add_summaries(typical, found.typical, found.level)
        if (compared := found.compare) and found.ratio:
            caption = f"Ratio of {compared.name} = {compared.test} to {compared.reference}"
            add_summaries(typical, found.ratio, found.level, caption)
        if found.subjects:
            self._add_subjects(page.section("Each subject"), len(found.subjects) if full else _SUBJECTS_SHOWN)
        page.sections[-1].bullets(found.notes)
        return page

    def _add_subjects(self, section: Section, most: int) -> None:
        subjects, regimens = self._findings.subjects, self._findings.subject_regimens
        metrics = list(dict.fromkeys(name for found in subjects.values() for name in found))
        facts = [fact for fact in ("dose", "interval") if any(getattr(each, fact) for each in regimens.values())]
        rows = [
            [
                label,
                *(f"{value:g}" if (value := getattr(regimens[label], fact)) else "-" for fact in facts),
                *(number(found[name].centre) if name in found else "-" for name in metrics),
            ]
            for label, found in list(subjects.items())[:most]
        ]
        centres = f"medians of {self._findings.draws.subjects:,} draws" if self._is_posterior else "estimates"
        caption = f"Each subject, with its own covariates and first dose unless set ({centres})"
        more = f"{len(subjects) - len(rows):,} more subjects, and all" if len(subjects) > len(rows) else "The"
        reasons = Counter(
            reason
            for found in subjects.values()
            for reason in dict.fromkeys(each.reason.split(" in ")[0] for each in found.values() if each.reason)
        )
        notes = [f"{more} intervals are in --json, --csv and `.subjects`."]
        notes += [f"For {counted(count, 'subject')}, {reason}." for reason, count in reasons.items()]
        section.table(["subject", *facts, *metrics], rows, caption=caption, notes=notes)


@takes(ExposureOptions)
def exposure(options: ExposureOptions) -> Exposure:
    """The metrics are for one dose at time 0, and for the steady state if there is an interval."""
    fitted = as_fitted(options.fit, options.values, options.data, needs_observations=False)
    return Exposure(ExposureAnalysis(fitted, options).findings(), fitted.is_posterior)


def _rows(summaries: Summaries) -> list[dict[str, object]]:
    return [
        {"metric": name} | {column: value for column, value in vars(summary).items() if column != "share_left_out"}
        for name, summary in summaries.items()
    ]


def _conditions(found: ExposureFindings) -> list[str]:
    regimen = found.regimen
    lines = [f"Exposure to {found.response} over {found.time}, for the typical subject"]
    if regimen.doses:
        lines.append("  One dose: " + " and ".join(f"{dose.amount:g} {dose.route}" for dose in regimen.doses))
    elif regimen.dose:
        lines.append(f"  One dose: {regimen.dose:g}")
    if regimen.interval:
        lines.append(f"  Steady state (the _ss rows and trough): that dose every {regimen.interval:g}")
    if found.window:
        lines.append(f"  auc_window: from {found.window[0]:g} to {found.window[1]:g}")
    if regimen.covariates:
        lines.append(f"  Covariates: {describe_values(regimen.covariates)}")
    return lines
