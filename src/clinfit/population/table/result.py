"""The object that `table` returns."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import polars as pl

from clinfit.pages.page import Page, Terminal
from clinfit.pages.result import Result
from clinfit.population.table.footnotes import by_fit, footnotes
from clinfit.population.table.layout import (
    FIELDS,
    Fits,
    Sheet,
    TablePanel,
    comparable_sets,
    label_of,
    matched_rows,
    panels,
    totals,
)
from clinfit.population.table.options import FIGURES, TableOptions, check_suffix
from clinfit.support.files import PathLike, atomic_write, write_text
from clinfit.support.options import items
from clinfit.tables import write_csv

_UNTRUSTED = "NOT TO BE TRUSTED"
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads µ and ² in another encoding


class ParameterTable(Result):
    """The parameters of one fit or several, as a study report gives them."""

    def __init__(self, fits: Fits, options: TableOptions) -> None:
        self._fits, self._title, self._digits = fits, options.title, options.digits
        usual = {"rse", "cv", "shrinkage", "interval"} if len(fits) <= 2 else {"rse", "cv", "shrinkage"}
        wanted = usual if options.columns is None else set(items(options.columns))
        self._figures = ["estimate", *(name for name in FIGURES if name in wanted)]
        self._names_fits = len(fits) > 1 or options.names is not None

    @property
    def doubts(self) -> list[str]:
        return list(by_fit(self._fits, {heading: fit.doubts for heading, fit in self._fits.items()}))

    def summary(self) -> pl.DataFrame:
        """One row for each parameter of each fit, with every figure unrounded."""
        rows = [{"fit": heading, **row} for heading in self._fits for row in self._records(heading)]
        return pl.DataFrame(rows).fill_nan(None)

    def save(self, path: PathLike, *, standalone: bool = False) -> None:
        """Write .csv, .docx, .tex or .html. With `standalone`, a .tex file is a whole document."""
        check_suffix("path", path)
        suffix = Path(path).suffix.lower()
        if suffix == ".docx":
            from clinfit.population.table.word import word_document

            with atomic_write(path) as temporary:
                word_document(self._sheet()).save(str(temporary))
        elif suffix == ".tex":
            from clinfit.population.table.latex import latex_text

            write_text(path, latex_text(self._sheet(), standalone))
        elif suffix == ".csv":
            write_text(path, _BYTE_ORDER_MARK + write_csv(self._side_by_side()))
        else:
            self.report(path)

    def _records(self, heading: str) -> list[dict[str, Any]]:
        sections = matched_rows(self._fits).items()
        rows = [replace(line[heading], section=name) for name, lines in sections for line in lines if heading in line]
        return list(map(asdict, rows))

    def _sheet(self) -> Sheet:
        doubts = [f"{_UNTRUSTED}. {_without_code(doubt)}" for doubt in self.doubts]
        notes = list(map(_without_code, footnotes(self._fits, self._figures)))
        return Sheet(
            self._title, doubts, list(panels(self._fits, self._figures, self._digits)), notes, self._names_fits
        )

    def _side_by_side(self) -> pl.DataFrame:
        """Every figure unrounded, in columns of numbers. Doubts come first, and the totals and footnotes last."""

        def named(heading: str, field: str) -> str:
            return f"{heading} {field}" if len(self._fits) > 1 else field

        fields = [field for figure in FIELDS.values() for field in figure]
        rows: list[dict[str, Any]] = [{"section": _UNTRUSTED, "label": _without_code(x)} for x in self.doubts]
        for section, lines in matched_rows(self._fits).items():
            for line in lines:
                label, parameter = label_of(line), next(iter(line.values())).parameter
                rows.append(
                    {"section": section, "parameter": parameter, "label": label.name, "unit": label.unit or None}
                )
                for heading, row in line.items():
                    rows[-1] |= {named(heading, field): getattr(row, field) for field in fields}
                    rows[-1][named(heading, "status")] = row.status or None
        levels: dict[str, str | float] = {heading: fit.fitted.level for heading, fit in self._fits.items()}
        for title, values in [*totals(self._fits), ("Level of intervals", levels)]:
            cells = {named(heading, "status" if isinstance(x, str) else "estimate"): x for heading, x in values.items()}
            rows.append({"section": "Fit", "label": title, **cells})
        rows += [{"section": "Note", "label": _without_code(note)} for note in footnotes(self._fits, list(FIELDS))]
        schema: dict[str, Any] = dict.fromkeys(("section", "parameter", "label", "unit"), pl.String)
        for heading in self._fits:
            schema |= {named(heading, field): pl.Float64 for field in fields} | {named(heading, "status"): pl.String}
        return pl.DataFrame(rows, schema=schema)

    def _document(self) -> object:
        fits = [
            {
                "name": heading,
                "method": fit.method,
                "objective": fit.objective,
                "level": fit.fitted.level,
                "subjects": fit.counts.get("Subjects"),
                "observations": fit.counts["Observations"],
                "doubts": fit.doubts,
                "parameters": {row.pop("parameter"): row for row in self._records(heading)},
            }
            for heading, fit in self._fits.items()
        ]
        return {
            "fits": fits,
            "comparable": comparable_sets(self._fits),
            "notes": list(footnotes(self._fits, list(FIELDS))),
        }

    def _page(self, full: bool) -> Page:
        sheet = self._sheet()
        page = Page(sheet.title, terminal=Terminal(width=120))
        if self.doubts:
            page.verdict, page.tone, page.reasons = f"{_UNTRUSTED}.", "bad", self.doubts
        section = page.section("Estimates")
        for panel in sheet.panels:
            header, *lines = _lines(panel, sheet.names_fits)
            section.table(header, lines, grouped=True)
            section.table(
                ["Fit", *(name if sheet.names_fits else "" for name in panel.columns)], panel.totals, grouped=True
            )
        section.bullets(sheet.footnotes)
        return page


def _lines(panel: TablePanel, names_fits: bool) -> list[list[str]]:
    """A page's table has no cells that span columns, so a fit's name stands above its first."""
    lines = [panel.header]
    if names_fits:
        above = [cell for name, titles in panel.columns.items() for cell in [name, *("" for _ in titles[1:])]]
        lines = [["Parameter", *above], ["", *panel.header[1:]]]
    return lines + [line for section, own in panel.sections.items() for line in [[section], *own]]


def _without_code(sentence: str) -> str:
    return re.sub("`([^`]+)`", r"\1", sentence)
