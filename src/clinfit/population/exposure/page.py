"""A fitted curve's exposure as a page, in the model's labels and units."""

from collections import Counter

from clinfit.engine.model.labels import Labels
from clinfit.language.units import Label, unit_over, unit_times
from clinfit.pages.page import Page, Section, Terminal, Tone
from clinfit.population.exposure.findings import ExposureAnalysis, ExposureFindings, Summaries
from clinfit.population.exposure.routes import route_with_unit
from clinfit.population.exposure.summaries import add_summaries
from clinfit.support.text import counted, number

_SUBJECTS_SHOWN = 40
_MEANINGS = {
    "auc": "the area under the curve after one dose, to infinity",
    "cmax": "the highest level",
    "tmax": "its time from the dose",
    "half_life": "the time in which the curve's tail halves",
    "mrt": "the mean time for which the drug stays in the body",
    "cl": "the clearance; it and the volumes are divided by any bioavailability",
    "vz": "the volume of distribution in the curve's tail",
    "vss": "the volume of distribution at steady state",
    "auc_ss": "the area over one interval at steady state",
    "trough": "the level at that interval's end",
}


class ExposurePage:
    """The page of `exposure`. It keeps only words and findings, so that a result holds no model or compiled code."""

    def __init__(self, analysis: ExposureAnalysis, found: ExposureFindings) -> None:
        self._found, self._is_posterior, labels = found, analysis.fitted.is_posterior, Labels(analysis.curve.model)
        self._response, self._time = analysis.curve.titles(labels)
        self._dose = labels.dose if analysis.curve.is_dose_as_written else Label("Dose")
        level, time, volume = self._response.unit, self._time.unit, self._volume_unit(analysis, labels)
        self._units = {"dose": self._dose.unit, "cl": unit_over(volume, time), "vz": volume, "vss": volume}
        self._units |= dict.fromkeys(("auc", "auc_window", "auc_ss"), unit_times(level, time))
        self._units |= dict.fromkeys(("cmax", "cmax_ss", "trough"), level)
        self._units |= dict.fromkeys(("tmax", "tmax_ss", "half_life", "mrt", "interval"), time)
        self._clock = Label(labels.column(found.time).name, time)
        values = found.regimen.covariates.items()
        self._covariates = [labels.setting(name, "blank" if value is None else value) for name, value in values]
        self._ratio = ""
        if compared := found.compare:
            test = labels.setting(compared.name, compared.test)
            self._ratio = f"Ratio of {test} to {labels.level(compared.name, compared.reference)}"

    def _volume_unit(self, analysis: ExposureAnalysis, labels: Labels) -> str:
        """The dose's over the level's; or under a scaled curve, that which the model declares for `pk`'s volume."""
        if (analysis.metrics.unit_scales == 1).all():
            unit = unit_over(self._dose.unit, self._response.unit)
            return "" if "(" in unit else unit
        sketch = analysis.curve.model.sketch
        named = {**sketch.definitions, **{each.name: each.symbol for each in sketch.predictors}}
        volumes = {call.arguments["v"] for call in sketch.pk_calls.values()}
        return next((labels.of(name).unit for name, node in named.items() if {node} == volumes), "")

    def page(self, doubts: list[str], caveats: list[str], full: bool) -> Page:
        found = self._found
        tone: Tone = "bad" if doubts else "caution"
        page = Page("Exposure", " ".join(doubts), tone, caveats, terminal=Terminal(verdict_leads=True))
        typical = page.section("The typical subject").bullets(self._conditions())
        add_summaries(typical, self._with_units(found.typical), found.level)
        if found.ratio:
            add_summaries(typical, found.ratio, found.level, self._ratio)
        if full:
            typical.bullets(f"{name}: {words}" for name, words in _MEANINGS.items() if name in found.typical)
            typical.paragraph(
                "The figures come from the fitted curve. The typical subject has no group effects. The "
                f"{100 * found.level:g}% intervals show the fit's uncertainty, and not how subjects differ."
            )
        if found.subjects:
            self._add_subjects(page.section("Each subject"), len(found.subjects) if full else _SUBJECTS_SHOWN)
        page.sections[-1].bullets(found.notes)
        return page

    def _with_units(self, summaries: Summaries) -> Summaries:
        return {str(Label(name, self._units[name])): summary for name, summary in summaries.items()}

    def _conditions(self) -> list[str]:
        found, regimen, time = self._found, self._found.regimen, self._time
        lines = [f"Exposure to {self._response} over {self._clock}, for the typical subject"]
        if regimen.doses:
            parts = (f"{self._dose.amount(part.amount)} {route_with_unit(part.route, time)}" for part in regimen.doses)
            lines.append(f"  One dose: {' and '.join(parts)}")
        elif regimen.dose:
            lines.append(f"  One dose: {self._dose.amount(regimen.dose)}")
        if regimen.interval:
            lines.append(f"  Steady state (the _ss rows and trough): that dose every {time.amount(regimen.interval)}")
        if found.window:
            lines.append(f"  auc_window: from {found.window[0]:g} to {time.amount(found.window[1])}")
        if self._covariates:
            lines.append(f"  Covariates: {', '.join(self._covariates)}")
        return lines

    def _add_subjects(self, section: Section, most: int) -> None:
        subjects, regimens = self._found.subjects, self._found.subject_regimens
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
        centres = f"medians of {self._found.draws.subjects:,} draws" if self._is_posterior else "estimates"
        caption = f"Each subject, with its own covariates and first dose unless set ({centres})"
        more = f"{len(subjects) - len(rows):,} more subjects, and all" if len(subjects) > len(rows) else "The"
        reasons = Counter(
            reason
            for found in subjects.values()
            for reason in dict.fromkeys(each.reason.split(" in ")[0] for each in found.values() if each.reason)
        )
        notes = [f"{more} intervals are in --json, --csv and `.subjects`."]
        notes += [f"For {counted(count, 'subject')}, {reason}." for reason, count in reasons.items()]
        if any(units := [self._units[name] for name in (*facts, *metrics)]):
            rows.insert(0, ["", *units])
        section.table(["subject", *facts, *metrics], rows, caption=caption, notes=notes)
