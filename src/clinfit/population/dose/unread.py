"""The columns of a patient's table that nothing reads. One may tell of another patient, drug, unit or route."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.censoring import mentioned_columns
from clinfit.population.dose.chart_words import kind_of, route_in, says_not_given
from clinfit.population.dose.identity import equality, is_identifying, letters_of
from clinfit.records.records import Delivery
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed
from clinfit.tables import Factor, Table

# These two are matched against each word of a column's name.
_MAY_CHANGE = re.compile(
    r"(comment|note|remark|nurse|rn|doctor|physician|prescriber|pharmacist|staff|by|ward|location|site|date|time"
    r"|datetime|timestamp|day|hour|visit|period|cycle|course|sample|specimen|order|accession|batch|lot|row|line|index"
    r"|seq|tad)s?(id|no)?|weight|wt|bw|height|ht|bsa|bmi|age|temp|s?creat\w*|s?cr|e?gfr|crcl|clcr|alb(umin)?|urea|bun|bili\w*"
    r"|alt|ast|crp|wbc|plt|platelets|hb|hct"
)
_NUMBERING = re.compile(r".*(id|nr|num|number|nummer|numero|code)|no|key|case|bed|room")
# These are searched for in the whole name, in lower case and with only its letters.
_DOSE = re.compile(r"^(dose|dosage|dosis|amount|amt)(given|amount)?([mµμun]?g|mcg|iu|mmol)?$")
_INFUSION = re.compile(r"infus|duration|^dur(h|hr|hours|min)?$|^rate|^(end|stop)(time)?$")
_REPETITION = re.compile(r"freq|interval|^tau$|regimen|schedule|^(n|number(of)?)doses$|^steady")
_MAY_NAME_ROUTE = re.compile(r"route|comment|note|remark|^(via|method|mode|administration)$")
_DRUG = re.compile(r"^(drug|medication|medicine|med|analyte|substance|compound|agent)(name)?$")
_STEM = 3  # letters that a drug's abbreviations share, as in `van` and `Vancomycin`
_LONG_CODE = 10_000  # a whole number from here up is more likely someone's than a measurement


def unread_columns(model: Model) -> list[str]:
    table, roles = model.table, model.table.roles
    read = {*mentioned_columns(model), *roles.record_columns, *model.history.columns}
    read |= {table.find(part) or "" for grouping in model.groupings for part in grouping.name.split(":")}
    read |= {*roles.below_limit_flags, *filter(None, [roles.date, roles.occasion, roles.route, roles.ignored_line])}
    return [name for name in table.names if name not in read]


def check_unread(model: Model, names: Iterable[str]) -> list[str]:
    """Refuse a column that could change what the rows mean, and return warnings about others."""
    table, records = model.table, model.records
    is_dose, is_level = np.zeros((2, len(table)), dtype=bool)
    is_dose[records.row], is_level[records.row] = records.is_dose, records.is_observation & ~records.is_dose
    warnings = []
    for name in names:
        if is_identifying(name) or table.frame[name].null_count() == len(table):
            continue
        reason = _about_doses(model, name, is_dose) or _second_kind(table, name, is_dose, is_level)
        reason = reason or _other_drug(table, name, is_dose, is_level)
        if reason:
            raise ClinfitError(f'{reason} If `{name}` does not matter, give --ignore "{name}".')
        if _REPETITION.search(letters_of(name)) and not (records.repeats.any() or records.steady.any()):
            warnings.append(f"`{name}` is not read: only the doses listed count. Repeats need II with ADDL or SS.")
    return warnings


def _about_doses(model: Model, name: str, is_dose: np.ndarray) -> str | None:
    table, records, letters = model.table, model.records, letters_of(name)
    factor = table.factor(name)
    cells = {row: factor.levels[code] for row, code in enumerate(factor.codes.tolist()) if code >= 0}
    filled = {row: cell for row, cell in cells.items() if cell != "0"}
    if _DOSE.match(letters) and filled and not is_dose.any():
        return f'No row is a dose, since none has an AMT. If the amounts are in `{name}`, give --rename "{name}=AMT".'
    is_all_absorbed = all(route_in(filled.get(row, "")) == "extravascular" for row in np.flatnonzero(is_dose).tolist())
    for row, cell in filled.items():
        if not is_dose[row]:
            continue
        place = f"Column `{name}`, {table.row_name(row)} says `{cell}`, but"
        if says_not_given(cell):
            return f"{place} the dose would count as given. Remove the doses that were not."
        if _INFUSION.search(letters) and (records.delivery == Delivery.BOLUS).all():
            return f"{place} the dose would count as a bolus. Give an infusion's length in DUR, in the units of TIME."
        if _MAY_NAME_ROUTE.search(letters) and (misread := _misread_route(model, row, route_in(cell), is_all_absorbed)):
            return f"{place} the dose would go {misread}."
    return None


def _misread_route(model: Model, row: int, route: str, is_all_absorbed: bool) -> str | None:
    """If every dose is said to be absorbed, a duration into central is absorption at a constant rate."""
    assert model.system is not None
    [position], names = np.flatnonzero(model.records.row == row), model.system.compartments
    label = str(model.records.compartment[position]).casefold()
    compartment = names[int(label) - 1] if label.isdigit() else label
    is_instant = model.records.delivery[position] == Delivery.BOLUS
    if route and route != "extravascular" and compartment == "depot":
        return "into the depot. Put `central` in a column CMT"
    if route == "extravascular" and compartment == "central" and (is_instant or not is_all_absorbed):
        return "straight into central. Name its compartment in a column CMT"
    if route == "infusion" and is_instant:
        return "in at once. Give its length in a column DUR"
    return None


def _second_kind(table: Table, name: str, is_dose: np.ndarray, is_level: np.ndarray) -> str | None:
    """Why a column's labels or codes may tell of two patients, drugs or units; None if they cannot."""
    factor, letters = table.factor(name), letters_of(name)
    codes = factor.codes
    present = np.unique(codes[codes >= 0])
    labels = [factor.levels[code] for code in present]
    may_change = any(map(_MAY_CHANGE.fullmatch, _words_of(name))) and "unit" not in letters
    if len(labels) < 2 or may_change or "route" in letters:
        return None
    if _DOSE.match(letters) or _INFUSION.search(letters) or _REPETITION.search(letters):
        return None
    if table.is_text(name) or labels == ["0", "1"]:
        if table.is_dated(name) or table.is_clock(name):
            return None
        of_doses, of_levels = (_kinds(factor, name, rows) for rows in (is_dose, is_level))
        are_codes = table.is_text(name) and all(re.search(r"\d", label) for label in labels)
        if len(of_doses) < 2 and len(of_levels) < 2 and not are_codes:
            return None  # such as `dose` and `level`
    elif not _are_codes(name, factor, is_dose):
        return None
    commonest = Counter(codes[codes >= 0].tolist()).most_common(1)[0][0]
    advice = "remove the rows that do not belong"
    if all((codes[rows] == commonest).any() for rows in (is_dose, is_level) if rows.any()):
        advice = f'keep one kind, as with --where "{equality(table, name, factor.levels[commonest])}"'
    return (
        f"The model does not read `{name}`, which is {listed(labels, 3)}: the rows may be of different patients, "
        f"drugs or units. If so, {advice}."
    )


def _other_drug(table: Table, name: str, is_dose: np.ndarray, is_level: np.ndarray) -> str | None:
    if not _DRUG.match(letters_of(name)):
        return None
    given, measured = (_kinds(table.factor(name), name, rows) - {""} for rows in (is_dose, is_level))
    if not given or not measured or any(word[:_STEM] in min(given) for word in min(measured).split()):
        return None
    return f"Column `{name}` says that the doses are of `{min(given)}`, but the levels are of `{min(measured)}`."


def _kinds(factor: Factor, name: str, rows: np.ndarray) -> set[str]:
    return {kind_of(factor.levels[code], name) for code in np.unique(factor.codes[rows]) if code >= 0}


def _words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-zD])", " ", name)  # as in sampleID
    return [*re.findall(r"[^\W\d_]+", spaced.casefold()), letters_of(name)]


def _are_codes(name: str, factor: Factor, is_dose: np.ndarray) -> bool:
    """Numbers are taken for codes by their name, or if they are whole and long, count up, or each open with a dose."""
    present, firsts = np.unique(factor.codes, return_index=True)
    firsts, labels = firsts[present >= 0], [factor.levels[code] for code in present[present >= 0]]
    is_repeated = len(labels) < (factor.codes >= 0).sum()
    if is_repeated and any(map(_NUMBERING.fullmatch, _words_of(name))):
        return True
    if not all(label.isdigit() for label in labels):
        return False
    values = list(map(int, labels))
    counts_up = max(values) - min(values) < len(values)
    return bool(min(values) >= _LONG_CODE or (is_repeated and (counts_up or is_dose[firsts].all())))
