"""A ranking of regimens, as a page."""

from clinfit.engine.inference.summaries import DrawSummary
from clinfit.engine.model.labels import Labels
from clinfit.language.units import Label, unit_times
from clinfit.pages.page import Page, Section, Terminal, Tone
from clinfit.population.dose.advice import Advice, DoseFindings
from clinfit.population.dose.history import RecordedDose
from clinfit.population.dose.options import MEASURES
from clinfit.population.dose.plausibility import MeasuredLevel, PredictedRange
from clinfit.population.dose.ranking import chance
from clinfit.population.exposure.routes import route_with_unit
from clinfit.population.fitted.scenarios import describe_values
from clinfit.support.text import counted, listed, number
from clinfit.tables import write_csv

_REGIMENS_SHOWN = 15  # in a terminal, and as bars
_ABOUT_CANDIDATES = (
    "The population's model is updated with this patient's measured levels, and each candidate is then predicted. "
    "Within, below and above are the chances that the patient's true value meets the target, or misses it either way. "
    "The trough is the level at an interval's end, the peak is its highest, and auc24 is the area under the curve "
    "for each 24 units of time."
)


def dosing_page(advice: Advice, full: bool) -> Page:
    found, model, labels = advice.findings, advice.patient.model, advice.patient.labels
    tone: Tone = "bad" if found.doubts else "caution" if found.warnings else "neutral"
    terminal = Terminal(verdict_leads=True, bullet="  ! ")
    reasons = found.doubts + found.warnings
    page = Page("One patient's dose", _verdict(found, labels), tone, reasons, _facts(found, labels), terminal)
    header, rows = _candidate_table(found, labels)
    precision = (
        f"Medians, with {100 * found.level:g}% intervals. A chance's Monte Carlo standard error is up to about "
        f"{100 * found.monte_carlo_error:.1f} points. Seed {found.seed}."
    )
    left_out = len(rows[_REGIMENS_SHOWN:])
    if not full:
        more = [f"{left_out} more are in --json."] if left_out else []
        page.section("Candidates").table(header, rows[:_REGIMENS_SHOWN], left=0, notes=more)
        _add_patient(page, found, labels, full).bullets([*found.notes, precision])
        return page

    from clinfit.population.dose.plots import chances_figure, forecast_figure

    page.section("Forecast").figure(
        forecast_figure(advice, advice.regimen(found.regimens[0].dose, found.regimens[0].interval)),
        "The best candidate. The band is for the true level; a measurement has its own error on top.",
    )
    caption = f"The best {_REGIMENS_SHOWN} candidates." if left_out else ""
    candidates = page.section("Candidates").figure(chances_figure(found.regimens[:_REGIMENS_SHOWN], labels), caption)
    first = len(header) - len(MEASURES)  # one table would be wider than the page
    candidates.table(header[:first], [row[:first] for row in rows], left=0)
    candidates.table(header[:2] + header[first:], [row[:2] + row[first:] for row in rows], left=0)
    candidates.paragraph(_ABOUT_CANDIDATES).paragraph(precision)
    _add_patient(page, found, labels, full).bullets(found.notes)
    page.section("Model and records", folded=True).code(model.text).code(write_csv(model.table.frame))
    return page


def _verdict(found: DoseFindings, labels: Labels) -> str:
    if not found.trusted:
        return "Do not use this ranking."
    best = found.regimens[0]
    return (
        f"Best candidate: {labels.regimen(best.dose, best.interval)}, with a chance of {chance(best.p_target)} of "
        f"meeting the target ({chance(best.p_below)} below, {chance(best.p_above)} above)."
    )


def _facts(found: DoseFindings, labels: Labels) -> dict[str, str]:
    measures = _measures(found, labels)
    ranges = " and ".join(measures[t.measure].amount(f"{t.measure} {t.low:g} to {t.high:g}") for t in found.targets)
    when = "at steady state" if found.after is None else f"after {counted(found.after, 'more dose')}"
    if not labels.time.unit and any(target.measure == "auc24" for target in found.targets):
        when += "; a day is 24 units of TIME"
    facts = {
        "Patient": describe_values(found.identity) or "the table has no ID",
        "Units": _units(found, labels),
        "Target": f"{ranges}, for {labels.of(found.response).name} {when}",
        "Doses": route_with_unit(found.route, labels.time),
        "Covariates": ", ".join(labels.setting(*each) for each in found.covariates.items()),
        "Fresh effects": ", ".join(found.fresh_effects),
        "Not read": ", ".join(found.unread_columns),
        "Doses so far": f"{sum(1 + dose.repeats for dose in found.doses):,}" if found.doses else "none",
        "Levels": str(len(found.levels)) if found.levels else "none yet, so this is the population's forecast",
    }
    return {name: text for name, text in facts.items() if text}


def _measures(found: DoseFindings, labels: Labels) -> dict[str, Label]:
    """auc24 is the area over 24 units of time, which is a day's only if they are hours."""
    level = labels.of(found.response).unit
    units = {"auc24": unit_times(level, labels.time.unit)}
    return {measure: Label(measure, units.get(measure, level)) for measure in MEASURES}


def _units(found: DoseFindings, labels: Labels) -> str:
    """What the patient's table states, apart from what is only assumed of it."""
    units = {"time": found.units.time, "doses": found.units.amount, **found.units.levels}
    parts = [f"{name} in {unit}" for name, unit in units.items() if unit]
    if found.doses and found.doses[0].written_time:
        parts[0] += ", from the dates or clock times"
    known = {"time": labels.time, "doses": labels.dose} | {name: labels.of(name) for name in found.units.levels}
    unstated = {name: known[name].unit for name, unit in units.items() if not unit}
    if assumed := [f"{name} in {unit}" for name, unit in unstated.items() if unit]:
        parts.append(f"taken to be the model's, with {listed(assumed, quote='')}")
    if unknown := [name for name, unit in unstated.items() if not unit]:
        parts.append(f"not stated for {listed(unknown, quote='')}, so taken to be the model's")
    return "; ".join(parts)


def _candidate_table(found: DoseFindings, labels: Labels) -> tuple[list[str], list[list[str]]]:
    columns = ["dose", "interval"] if found.after is None else ["dose", "interval", "start"]
    rows = [
        [
            *(f"{getattr(candidate, column):g}" for column in columns),
            *map(chance, (candidate.p_target, candidate.p_below, candidate.p_above)),
            *(_spread(getattr(candidate, measure)) for measure in MEASURES),
        ]
        for candidate in found.regimens
    ]
    regimen = [str(Label(name, labels.dose.unit if name == "dose" else labels.time.unit)) for name in columns]
    return [*regimen, "within", "below", "above", *map(str, _measures(found, labels).values())], rows


def _add_patient(page: Page, found: DoseFindings, labels: Labels, full: bool) -> Section:
    time, amount = str(Label("time", labels.time.unit)), str(Label("amount", labels.dose.unit))
    rows = [
        [str(labels.of(name)), _spread(own), _spread(found.population[name])] for name, own in found.patient.items()
    ]
    section = page.section("The patient").table(["", "this patient", "before any level"], rows)
    if full and found.doses:
        section.subheading("Doses so far")
    section.table(["dose given", "row", time, amount, ""], (_dose_row(dose, labels.time) for dose in found.doses))
    if full and found.levels:
        section.subheading("Levels")
    header = ["level", "row", time, "measured", "patient's curve", "population's curves", ""]
    return section.table(header, (_level_row(level, labels) for level in found.levels))


def _dose_row(dose: RecordedDose, time: Label) -> list[str]:
    remarks, interval = [], time.amount(dose.interval)
    if dose.steady_state:
        remarks.append(f"at steady state, every {interval}" if dose.interval else "at steady state")
    if dose.repeats:
        last = dose.time + dose.repeats * dose.interval
        remarks.append(f"and {dose.repeats:,} more, every {interval}, the last at {time.amount(last)}")
    return [route_with_unit(dose.route, time), str(dose.row), _time(dose), f"{dose.amount:g}", "; ".join(remarks)]


def _time(entry: RecordedDose | MeasuredLevel) -> str:
    return f"{entry.time:g}" if entry.written_time is None else f"{entry.time:g} ({entry.written_time})"


def _level_row(level: MeasuredLevel, labels: Labels) -> list[str]:
    remark = "" if level.plausible else "doubtful"
    curves = [number(level.fitted), _spread(level.population)]
    return [str(labels.of(level.response)), str(level.row), _time(level), level.text, *curves, remark]


def _spread(summary: DrawSummary | PredictedRange) -> str:
    median, lower, upper = map(number, (summary.median, summary.lower, summary.upper))
    return median if lower == upper else f"{median} ({lower} to {upper})"
