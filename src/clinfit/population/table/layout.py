"""Fits side by side: their rows matched by name, their totals, and the cells that a reader sees."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from clinfit.engine.inference.summaries import PointSummary
from clinfit.language.units import Label
from clinfit.population.check.comparison import have_same_observations
from clinfit.population.table.estimates import FIXED, ON_BOUND, UNIDENTIFIED, FitEstimates, ParameterRow
from clinfit.population.table.uses import AFTER_OTHER_GROUPINGS, BEFORE_OTHER_GROUPINGS, TYPICAL
from clinfit.support.text import number

MARKS = {ON_BOUND: "†", UNIDENTIFIED: "‡"}
FIELDS = {  # of a row, behind each column
    "estimate": ("estimate",),
    "se": ("se",),
    "rse": ("rse_percent",),
    "interval": ("lower", "upper"),
    "cv": ("cv_percent",),
    "shrinkage": ("shrinkage_percent",),
}
_MOST_COLUMNS = 12  # of figures, on a page that lies on its side
_MOST_UPRIGHT = 6
_MOST_DIGITS = 12

Fits = Mapping[str, FitEstimates]  # by heading
Matched = dict[str, ParameterRow]  # one parameter, by the heading of each fit that has it


@dataclass(frozen=True)
class TablePanel:
    """As many fits as a page has room for. Each line starts with its title."""

    columns: dict[str, list[str]]  # their titles, by fit
    sections: dict[str, list[list[str]]]  # lines with a cell for each column
    totals: list[list[str]]  # lines with a cell for each fit

    @property
    def header(self) -> list[str]:
        return ["Parameter", *(title for titles in self.columns.values() for title in titles)]

    @property
    def is_wide(self) -> bool:
        return len(self.header) - 1 > _MOST_UPRIGHT


@dataclass(frozen=True)
class Sheet:
    """All that is printed, whatever the format."""

    title: str
    doubts: list[str]
    panels: list[TablePanel]
    footnotes: list[str]
    names_fits: bool  # above their columns


def matched_rows(fits: Fits) -> dict[str, list[Matched]]:
    """The table's lines by section. A name whose unit or section differs between fits gets a line for each."""
    lines: dict[tuple[str, str, str], Matched] = {}
    for heading, fit in fits.items():
        for row in fit.rows:
            alike = (key for key in lines if key[:2] == (row.section, row.parameter))
            key = next((key for key in alike if "" in (key[2], row.unit) and _agrees(lines[key], row)), None)
            lines.setdefault(key or (row.section, row.parameter, row.unit), {})[heading] = row
    others = [section for section, _, _ in lines if section not in (*BEFORE_OTHER_GROUPINGS, *AFTER_OTHER_GROUPINGS)]
    has_effects = any(fit.fitted.model.shown_effects for fit in fits.values())
    sections = {}
    for section in (*BEFORE_OTHER_GROUPINGS, *others, *AFTER_OTHER_GROUPINGS):
        if own := [line for key, line in lines.items() if key[0] == section]:
            sections["Parameters" if section == TYPICAL and not has_effects else section] = own
    return sections


def _agrees(line: Matched, row: ParameterRow) -> bool:
    return len({each.unit for each in (*line.values(), row)} - {""}) < 2


def label_of(line: Matched) -> Label:
    rows = list(line.values())
    words = next((row.label for row in rows if row.label != row.parameter), rows[0].parameter)
    return Label(words, max(row.unit for row in rows))


def comparable_sets(fits: Fits) -> list[list[str]]:
    """The fits that have an objective, in sets within which it can be compared."""
    sets: list[list[str]] = []
    for heading, fit in fits.items():
        if fit.objective is not None:
            own = next((each for each in sets if _are_comparable(fits[each[0]], fit)), None)
            if own is None:
                own = []
                sets.append(own)
            own.append(heading)
    return sets


def _are_comparable(first: FitEstimates, second: FitEstimates) -> bool:
    return _basis(first) == _basis(second) and have_same_observations(first.examination, second.examination)


def _basis(fit: FitEstimates) -> tuple[object, ...]:
    """What besides the observations sets an objective's scale and its constant."""
    model = fit.fitted.model
    scales = {
        (each.transform, each.law.distribution.is_gaussian, each.law.distribution.is_logged) for each in model.responses
    }
    return fit.approximation, fit.objective_title, scales, set(model.modelled_columns)


def totals(fits: Fits) -> Iterator[tuple[str, dict[str, str | float]]]:
    """Each line's title and its value by fit. Objectives that cannot be compared never share a line."""
    yield "Method", {heading: fit.method for heading, fit in fits.items()}
    counts = {heading: fit.counts for heading, fit in fits.items()}
    for title in ("Subjects", "Observations", "Censored observations", "Estimated parameters"):
        if found := {heading: own[title] for heading, own in counts.items() if title in own}:
            yield title, dict(found)
    sets = comparable_sets(fits)
    for position, headings in enumerate(sets, start=1):
        suffix = f", set {position}" if len(sets) > 1 else ""
        objectives = {heading: fits[heading].objective or 0.0 for heading in headings}
        yield fits[headings[0]].objective_title + suffix, dict(objectives)
        summaries = {heading: fits[heading].fitted.summary for heading in headings}
        if errors := {
            h: x.objective_se for h, x in summaries.items() if isinstance(x, PointSummary) and x.objective_se
        }:
            yield f"Its Monte Carlo error{suffix}", dict(errors)
        if len(optima := [heading for heading in headings if fits[heading].is_optimum]) > 1:
            first, *others = optima
            yield f"Change from {first}", {heading: objectives[heading] - objectives[first] for heading in others}


def figures_shown(fit: FitEstimates, wanted: Sequence[str]) -> list[str]:
    """The wanted columns, without those that would be empty."""
    filled = {name for name, fields in FIELDS.items() for row in fit.rows if not math.isnan(getattr(row, fields[0]))}
    return [name for name in wanted if name in filled or name == "estimate"]


def panels(fits: Fits, wanted: Sequence[str], digits: int) -> Iterator[TablePanel]:
    shown = {heading: figures_shown(fit, wanted) for heading, fit in fits.items()}
    sections, all_totals = matched_rows(fits), list(totals(fits))
    at_once = _MOST_COLUMNS // max(map(len, shown.values()))
    for first in range(0, len(fits), at_once):
        own = {heading: shown[heading] for heading in list(fits)[first : first + at_once]}
        lines = {
            section: [_line(line, own, digits) for line in matched if line.keys() & own.keys()]
            for section, matched in sections.items()
        }
        yield TablePanel(
            {heading: [_title(name, fits[heading]) for name in names] for heading, names in own.items()},
            {section: found for section, found in lines.items() if found},
            [
                [title, *(_total(values.get(heading, "")) for heading in own)]
                for title, values in all_totals
                if values.keys() & own.keys()
            ],
        )


def _title(figure: str, fit: FitEstimates) -> str:
    is_posterior = fit.fitted.is_posterior
    return {
        "estimate": "Median" if is_posterior else "Estimate",
        "se": "SE",
        "rse": "RSE%",
        "interval": f"{100 * fit.fitted.level:g}% {'CrI' if is_posterior else 'CI'}",
        "cv": "CV%",
        "shrinkage": "Shr%",
    }[figure]


def _line(line: Matched, shown: Mapping[str, list[str]], digits: int) -> list[str]:
    cells = [str(label_of(line))]
    for heading, figures in shown.items():
        cells += [_cell(line[heading], figure, digits) if heading in line else "" for figure in figures]
    return cells


def _cell(row: ParameterRow, figure: str, digits: int) -> str:
    values, digits = [getattr(row, name) for name in FIELDS[figure]], _enough_digits(row, digits)
    if figure == "estimate" and row.status == FIXED:
        return f"{_signed(f'{row.estimate:.{max(digits, 4)}g}')} (fixed)"
    if figure == "estimate":
        return _signed(number(row.estimate, digits)) + MARKS.get(row.status, "")
    if any(map(math.isnan, values)):
        return ""
    if figure in ("se", "interval"):
        return " to ".join(_signed(number(value, digits)) for value in values)
    [percentage] = values
    if 0 < percentage < 0.1 and figure != "shrinkage":
        return "<0.1"
    return _signed(f"{percentage:z.1f}" if abs(percentage) < 99.95 else number(percentage))


def _enough_digits(row: ParameterRow, least: int) -> int:
    """The digits to show: more than `least` where the estimate and its interval's ends would read alike."""
    values = {value for value in (row.lower, row.estimate, row.upper) if math.isfinite(value)}
    enough = (n for n in range(least, _MOST_DIGITS) if len({number(value, n) for value in values}) == len(values))
    return least if row.status else next(enough, least)


def _total(value: str | float) -> str:
    if isinstance(value, float):
        return _signed(f"{value:z.3f}")
    return f"{value:,}" if isinstance(value, int) else value


def _signed(text: str) -> str:
    """A number with a true minus sign, and an exponent without padding."""
    return re.sub(r"e\+?(-?)0*", r"e\1", text).replace("-", "−")
