"""Covariates: how each may act on a parameter, a cheap test of that, and the term that says it in a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from clinfit.engine.model.outline import outline_of
from clinfit.language import parse_model
from clinfit.language.spelling import spelt
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted, listed
from clinfit.tables import Factor, Table

POWER, EXPONENTIAL, CATEGORICAL = FORMS = "power", "exponential", "categorical"
MOST_CATEGORIES = 12


@dataclass(frozen=True, order=True)
class CovariateRelation:
    parameter: str
    column: str
    form: str

    @property
    def pair(self) -> str:
        return f"{self.parameter}~{self.column}"


@dataclass(frozen=True)
class Covariate:
    terms: dict[str, str]  # by form, the more usual first
    by_subject: dict[str, np.ndarray]  # by form: the term's columns, as each subject's mean
    changes: bool  # within some subject

    @classmethod
    def of(cls, table: Table, name: str, subjects: Factor, is_categorical: bool) -> "Covariate":
        factor, written = table.factor(name), spelt(name)
        known = (factor.codes >= 0) & (subjects.codes >= 0)
        owner, counts = subjects.codes[known], np.bincount(subjects.codes[known], minlength=len(subjects.levels))
        if lacking := [label for label, count in zip(subjects.levels, counts, strict=True) if not count]:
            raise ClinfitError(
                f"`{name}` is missing for {counted(len(lacking), 'subject')} ({listed(lacking, 3)}), so models with it "
                "and without it would not fit the same rows. Fill it in, or leave them out with --where."
            )
        if len(factor.levels) < 2:
            raise ClinfitError(f"`{name}` is the same in every row, so it cannot be a covariate.")

        def means(*columns: np.ndarray) -> np.ndarray:
            return np.column_stack([np.bincount(owner, column[known]) / counts for column in columns])

        changes = len(np.unique(owner * len(factor.levels) + factor.codes[known])) > len(counts)
        if is_categorical or table.is_text(name):
            if len(factor.levels) > MOST_CATEGORIES:
                raise ClinfitError(f"`{name}` has {len(factor.levels):,} categories; the limit is {MOST_CATEGORIES}.")
            indicators = means(*(factor.codes == code for code in range(1, len(factor.levels))))
            return cls(
                {CATEGORICAL: written if table.is_text(name) else f"factor({written})"},
                {CATEGORICAL: indicators},
                changes,
            )
        values = table.numbers(name)
        centre = _round(float(np.median(means(values))), float(np.nanstd(values)))
        shifted = written if centre == 0 else f"I({written} {'-' if centre > 0 else '+'} {abs(centre):g})"
        terms, columns = {EXPONENTIAL: shifted}, {EXPONENTIAL: means(values)}
        if np.nanmin(values) > 0 and centre > 0:
            terms, columns = {POWER: f"log({written}/{centre:g})"} | terms, {POWER: means(np.log(values))} | columns
        return cls(terms, columns, changes)

    def screen(self, effects: Sequence[float]) -> tuple[float, str]:
        """The p of a regression of the subjects' effects on it, in its best form, and that form."""
        tests = [(_regression_p(np.array(effects), columns), form) for form, columns in self.by_subject.items()]
        return min(tests, key=lambda test: test[0])


def _round(middle: float, spread: float) -> float:
    """A round number near the middle: to two figures, or as many more as its spread needs."""
    return next(near for digits in range(2, 17) if abs((near := float(f"{middle:.{digits}g}")) - middle) <= spread / 2)


def _regression_p(values: np.ndarray, columns: np.ndarray) -> float:
    values, columns = values - values.mean(), columns - columns.mean(axis=0)
    slopes, _, rank, _ = np.linalg.lstsq(columns, values)
    left, freedom = float(np.sum((values - columns @ slopes) ** 2)), len(values) - rank - 1
    if not (rank and freedom > 0 and left > 0):
        return 1.0
    return float(fdtrc(rank, freedom, max(values @ values - left, 0) / rank / (left / freedom)))


def with_relations(text: str, relations: Iterable[CovariateRelation], covariates: Mapping[str, Covariate]) -> str:
    """The model with these terms. A parameter that gets one leaves a line that it shared with others."""
    added: dict[str, list[str]] = {}
    for relation in sorted(relations):
        added.setdefault(relation.parameter, []).append(covariates[relation.column].terms[relation.form])
    responses, statements = outline_of(text).responses, parse_model(text)
    text = statements[0].left.span.source
    for line in reversed([line for line in statements if line.kind == "~" and line not in responses]):
        targets = {target.names()[0].text: target.span.text for target in line.left.summands()}
        if not added.keys() & targets.keys():
            continue
        terms = (
            [f"({line.right.span.text})"]
            if line.right.kind in ("|", "||")
            else [each.span.text for each in line.right.summands()]
        )
        place = next((k for k, term in enumerate(terms) if term.startswith("(") and "|" in term), len(terms))
        lines = [
            f"{left} ~ {' + '.join([*terms[:place], *added[name], *terms[place:]])}"
            for name, left in targets.items()
            if name in added
        ]
        if rest := [left for name, left in targets.items() if name not in added]:
            lines.append(f"{' + '.join(rest)} ~ {line.right.span.text}")
        text = text[: line.left.span.start] + "\n".join(lines) + text[line.right.span.stop :]
    return text + "\n"
