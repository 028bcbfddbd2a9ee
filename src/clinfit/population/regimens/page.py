"""Regimens simulated for a population, as a page."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from clinfit.pages.page import Page, Section, Terminal, Tone
from clinfit.population.dose.ranking import chance
from clinfit.population.exposure.routes import route_with_unit
from clinfit.population.fitted.curves import slices
from clinfit.population.regimens.simulation import GroupSummary, Simulation
from clinfit.population.regimens.summaries import ALL_TARGETS, UncertainValue, percentile_name
from clinfit.population.regimens.wording import Wording, ordinal
from clinfit.support.text import counted, number

_MEASURES_ABREAST = 3
_MEANINGS = {
    "auc": "the area under the curve",
    "auc24": "that area, scaled to 24 hours",
    "average": "the area over the length of time",
    "peak": "the highest value",
    "trough": "the value at the end of that time, before any further dose",
    "nadir": "the lowest value",
}


class RegimensPage:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._options, self._found = simulation, simulation.options, simulation.findings
        self._words, self._groups = Wording(simulation), simulation.patients.groups

    def page(self, full: bool) -> Page:
        found = self._found
        tone: Tone = "bad" if found.doubts else "caution" if found.warnings else "neutral"
        terminal = Terminal(verdict_leads=True, bullet="  ! ")
        page = Page(
            "Regimens in a population", self._verdict(), tone, found.doubts + found.warnings, self._facts(), terminal
        )
        if full:
            self._add_report(page)
            return page
        section = page.section("Regimens")
        self._add_shares(section)
        self._add_measures(section)
        section.bullets([*found.notes, self._precision(has_intervals=bool(found.targets))])
        return page

    def _verdict(self) -> str:
        found, words, regimens = self._found, self._words, self._options.regimens
        if found.doubts:
            return "Do not use these figures."
        if not found.targets:
            return f"{words.response.name} under {counted(len(regimens), 'regimen')}, {words.span}."
        shares = [rows[0].targets[ALL_TARGETS]["within"] for rows in self._simulation.summaries]
        ranked = sorted(range(len(shares)), key=lambda place: shares[place].estimate)
        worst, best = ranked[0], ranked[-1]
        if shares[best].estimate < 0.005:
            return "No regimen puts even 1% of patients within the target."
        most, fewest = (f"{self._share(shares[place])} on {words.regimen(regimens[place])}" for place in (best, worst))
        if best == worst:
            return f"The share of patients within the target is {most}."
        return f"The share of patients within the target is highest at {most}, and lowest at {fewest}."

    def _facts(self) -> dict[str, str]:
        found, words, simulation = self._found, self._words, self._simulation
        is_whole_study = simulation.population.has_study and self._options.patients is None and not self._options.where
        source = "the study's " if is_whole_study else ""
        subjects = counted(len(simulation.patients.table), "subject")
        patients = f"{found.subjects:,} simulated" + (
            ", and as many for each subgroup" if len(self._groups) > 1 else ""
        )
        has_covariates = len(simulation.patients.table) > 1 and (simulation.patients.cells or found.per)
        facts = {
            "Response": f"{words.response}, {words.span}",
            "Target": " and ".join(map(words.target, found.targets)),
            "Doses": ", ".join(
                filter(
                    None,
                    [route_with_unit(found.route or "", words.time), found.per and f"for each unit of {found.per}"],
                )
            ),
            "Patients": patients + (f", with the covariates of {source}{subjects}" if has_covariates else ""),
            "Covariates": "; ".join(self._covariate(name, cells) for name, cells in simulation.patients.cells.items()),
            "Set": ", ".join(f"{name} = {value:g}" for name, value in simulation.population.values.items()),
        }
        return {name: text for name, text in facts.items() if text}

    def _covariate(self, name: str, cells: Sequence[float | str | None]) -> str:
        labels, counts = self._simulation.labels, Counter(cell for cell in cells if cell is not None)
        label = labels.column(name)
        if None in cells:
            return (
                f"{label.name} from its distribution for {1 - counts.total() / len(cells):.0%}, and given for the rest"
            )
        if len(counts) == 1:
            return labels.setting(name, *counts)
        if name in self._simulation.curve.covariates.numeric and len(counts) > 2:
            low, middle, high = np.percentile(np.array(list(counts.elements()), dtype=float), [0, 50, 100])
            return f"{label.name} median {label.amount(f'{middle:.4g}')} ({low:.4g} to {high:.4g})"
        words = {cell: labels.level(name, cell if isinstance(cell, str) else f"{cell:g}") for cell in counts}
        shares = (f"{words[cell]} in {count / counts.total():.0%}" for cell, count in counts.most_common())
        return f"{label.name}: {', '.join(shares)}"

    def _table(
        self, section: Section, header: list[str], cells: Callable[[GroupSummary], list[str]], caption: str
    ) -> None:
        """A row for each regimen, under a heading for each subgroup."""
        rows, is_grouped = [], len(self._groups) > 1
        for place, group in enumerate(self._groups):
            if is_grouped:
                rows.append([f"{group.words}, n = {len(group.patients):,}"])
            for regimen, summaries in zip(self._options.regimens, self._simulation.summaries, strict=True):
                rows.append([self._words.regimen(regimen), *cells(summaries[place])])
        section.table(["Regimen", *header], rows, caption=caption, grouped=is_grouped)

    def _add_shares(self, section: Section) -> None:
        targets = self._found.targets
        if not targets:
            return
        each = [target.measure for target in targets] if len(targets) > 1 else []
        ends = {"below": [target.low for target in targets], "above": [target.high for target in targets]}
        sides = [side for side, own in ends.items() if np.isfinite(own).any()]

        def cells(row: GroupSummary) -> list[str]:
            shares = row.targets[ALL_TARGETS]
            misses = [chance(shares[side].estimate) for side in sides]
            return [self._share(shares["within"]), *misses, *(chance(row.targets[x]["within"].estimate) for x in each)]

        header = ["Within", *map(str.capitalize, sides), *(f"{self._words.measure(name).name} within" for name in each)]
        interval = f" ({self._interval})" if self._found.draws else ""
        self._table(section, header, cells, f"Share of patients within the target{interval}")

    def _add_measures(self, section: Section) -> None:
        shown, names = self._words.shown, list(map(percentile_name, self._options.shown_percentiles))
        for some in slices(len(shown), _MEASURES_ABREAST if len(shown) != 4 else 2):

            def cells(row: GroupSummary, measures: list[str] = shown[some]) -> list[str]:
                values = [
                    [number(row.measures[x][name].estimate) for name in ("median", names[0], names[-1])]
                    for x in measures
                ]
                return [f"{median} [{low} to {high}]" for median, low, high in values]

            header = [str(self._words.measure(name)) for name in shown[some]]
            self._table(section, header, cells, f"Median [{self._words.range} of patients]")

    def _add_details(self, section: Section) -> None:
        percentiles = self._options.shown_percentiles
        header = [*("Median" if each == 50 else ordinal(each) for each in percentiles), "Geometric mean [CV]"]
        for measure in self._words.shown:

            def cells(row: GroupSummary, measure: str = measure) -> list[str]:
                own = row.measures[measure]
                mean, cv = own["geometric_mean"].estimate, own["geometric_cv"].estimate
                geometric = f"{number(mean)} [{cv:.0f}%]" if np.isfinite(mean + cv) else "-"
                return [*(_with_interval(own[percentile_name(each)], number) for each in percentiles), geometric]

            interval = f", with each percentile's {self._interval}" if self._found.draws else ""
            self._table(section, header, cells, f"{self._words.measure(measure)}{interval}")

    @property
    def _interval(self) -> str:
        return f"{100 * self._found.level:g}% interval"

    @staticmethod
    def _share(share: UncertainValue) -> str:
        return _with_interval(share, chance)

    def _precision(self, has_intervals: bool = True) -> str:
        found = self._found
        error = f"Simulation adds a standard error of at most about {50 / found.subjects**0.5:.1f} points to a share. "
        if not found.draws:
            doubt = "The parameters are taken as exact."
        elif has_intervals:
            doubt = f"Round ones are {self._interval}s for the uncertainty of the model's parameters."
        else:
            doubt = f"Each figure's {self._interval} is in --csv, --json and `.summary()`."
        return f"Square brackets show how patients differ. {doubt} {error if found.targets else ''}Seed {found.seed}."

    def _add_report(self, page: Page) -> None:
        from clinfit.population.regimens.plots import RegimenPlots

        found, words, plots = self._found, self._words, RegimenPlots(self._simulation)
        splits = list(dict.fromkeys(group.by for group in self._groups))
        page.section("What was simulated").paragraph(
            "Each simulated patient has one subject's covariates, and new random effects from the model. "
            "The same patients get every regimen, so a difference between regimens is due to the doses alone. "
            "The figures are for the true curve, without the error of a measurement, and every dose is taken on time."
        ).paragraph(self._precision()).bullets([*self._definitions(), *found.notes], "- ")
        if found.targets:
            section = page.section("Patients within the target")
            bars = f" Bars are {self._interval}s for the parameters' uncertainty." if found.draws else ""
            for by in splits[1:] or splits:
                section.figure(plots.attainment(by), f"The share within the target: {self._facts()['Target']}.{bars}")
            self._add_shares(section)
        section = page.section("Each regimen's measures")
        green = " The target is shaded green." if found.targets else ""
        for by in splits[1:] or splits:
            section.figure(plots.measures(by), f"The median and the {words.range} of patients, {words.span}.{green}")
        self._add_measures(section)
        section = page.section("Over time")
        for by in splits:
            section.figure(
                plots.bands(by),
                f"At each time, the median and the {words.range} of patients. No one patient follows these lines.",
            )
        self._add_details(page.section("Percentiles and their uncertainty", folded=True))
        page.section("Model", folded=True).code(self._simulation.curve.model.text)

    def _definitions(self) -> list[str]:
        words, found = self._words, self._found
        meanings = [f"{words.measure(name).name} is {_MEANINGS[name]}" for name in words.shown if name in _MEANINGS]
        lines = [f"The measures are taken {words.span}. {'. '.join(meanings)}."]
        if len(self._groups) > 1:
            lines.append("A subgroup's n is the number of real subjects whose covariates it is simulated from.")
        if len(found.targets) > 1:
            lines.append("Within means that every target holds. A patient can be below one and above another.")
        if found.draws:
            lines.append(
                f"The intervals come from simulating {found.subjects_under_a_draw:,} patients again under each of "
                f"{found.draws:,} draws of the parameters. They take the model's form and the covariates as given."
            )
        return lines


def _with_interval(value: UncertainValue, write: Callable[[float], str]) -> str:
    if value.lower is None or value.upper is None or write(value.lower) == write(value.upper):
        return write(value.estimate)
    return f"{write(value.estimate)} ({write(value.lower)} to {write(value.upper)})"
