"""A published model, whose factors' levels and splines' knots no study's table shows."""

import re
from collections.abc import Iterable

from clinfit.engine.model.outline import outline_of
from clinfit.language import Coding, Expr, expand_terms
from clinfit.language.design import UNNAMED_REFERENCE
from clinfit.language.terms import Terms
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table
from clinfit.tables.factors import fold


def published_coding(text: str, values: Iterable[str], table: Table, notes: list[str]) -> Coding:
    """One patient cannot show a factor's levels, so they are read from the names of the fixed values."""
    outline, coding = outline_of(text), Coding()
    names = " ".join([*(line.left.label for line in outline.settings), *values])
    for _, line in outline.predictors.values():
        terms = expand_terms(line.right)
        for variable in (variable for term in terms.terms for variable in term):
            subject = variable.args[0] if variable.is_call("factor", "rcs") and variable.args else variable
            labels = list(dict.fromkeys(re.findall(rf"[\[:]{re.escape(subject.label)}=([^\]:]+)", names)))
            if variable.is_call("rcs"):
                coding.knots[variable.label] = _stated_knots(variable)
            elif variable.is_call("factor") or labels:
                known = coding.levels.setdefault(subject.label, [])
                if not known:
                    known += _reference(variable, subject, labels, terms, table, notes) + labels
    return coding


def _reference(
    variable: Expr, subject: Expr, labels: list[str], terms: Terms, table: Table, notes: list[str]
) -> list[str]:
    if variable.is_call("factor") and (stated := variable.arguments("ref")[1].get("ref")) is not None:
        return [] if stated.text in labels else [stated.text]
    if not terms.intercept:
        return []
    held = table.factor(subject.text) if subject.kind == "name" and table.find(subject.text) else None
    named = [] if held is None else [held.code_of(label) for label in labels]
    others = [] if held is None else [level for code, level in enumerate(held.levels) if code not in named]
    # A reference sorts first, so a label that does not is a misspelling, or a level that the model lacks.
    if len(others) == 1 and all(_sorts_before(others[0], label) for label in labels):
        refuse_near_miss(subject.label, others[0], labels)
        notes.append(f"`{subject.label}` is `{others[0]}`, which is taken as the model's reference level.")
        return others
    return [UNNAMED_REFERENCE]


def _sorts_before(a: str, b: str) -> bool:
    try:
        return float(a) < float(b)
    except ValueError:
        return not _is_number(a) and not _is_number(b) and fold(a) < fold(b)


def _is_number(label: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.]+", label) is not None


def refuse_near_miss(name: str, label: str, known: list[str]) -> None:
    """Refuse `male` or `1` where the model says `M`, since it would pass for some other category."""
    for other in known:
        a, b = fold(label), fold(other)
        if _is_number(a) != _is_number(b) or (not _is_number(a) and (a.startswith(b) or b.startswith(a))):
            raise ClinfitError(
                f"The patient's `{name}` is `{label}`, but the model speaks of `{other}`. Use the model's spelling."
            )


def _stated_knots(spline: Expr) -> list[float]:
    given = spline.args[1].args if len(spline.args) == 2 and spline.args[1].is_call("c") else spline.args[1:]
    if len(given) < 3 or not all(_is_number(knot.label) for knot in given):
        raise spline.error("A published spline needs its knots, as in `rcs(age, 20, 40, 60)`.")
    return sorted({float(knot.label) for knot in given})
