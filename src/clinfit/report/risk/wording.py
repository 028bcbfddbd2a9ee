"""Numbers as the risk pages write them, and a page as plain text."""

import math
import textwrap
from typing import Any

from clinfit.report.page import Page
from clinfit.text import number, table

WIDTH = 110


def fixed(value: float | None, decimals: int = 3) -> str:
    return "-" if value is None else f"{value:z.{decimals}f}"


def p_value(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def odds_ratio(estimate: float | None, lower: float | None, upper: float | None) -> tuple[str, str]:
    """The ratio and its interval, with as many decimals as it takes to tell them from each other and from 1."""
    gaps = [abs(value - 1) for value in (estimate, lower, upper) if value is not None]
    decimals = min(1 - math.floor(math.log10(max(gaps))), 8) if gaps and 0 < max(gaps) < 0.2 else 2

    def write(value: float | None) -> str:
        return (
            number(value, 3 if value and value > 1 else 2)
            if value is None or not 0.1 <= value < 10
            else fixed(value, decimals)
        )

    return write(estimate), span(write(lower), write(upper))


def span(lower: str, upper: str) -> str:
    return "-" if lower == upper == "-" else f"{lower} to {upper}"


def interval_heading(findings: dict[str, Any]) -> str:
    return f"{100 * findings['level']:g}% interval"


def as_text(page: Page) -> str:
    lines = [page.title, "; ".join(f"{name}: {value}" for name, value in page.facts.items())]
    for section in page.sections:
        for position, block in enumerate(section.blocks):
            lines += ["", section.heading] if position == 0 else [""] * (block["kind"] == "table")
            if block["kind"] == "table":
                lines.append(textwrap.indent(table(block["header"], block["rows"], block["left"]), "  "))
            elif "text" in block:
                lines.append(textwrap.fill(block["text"], WIDTH, initial_indent="  ", subsequent_indent="  "))
    if page.verdict:
        lines += ["", textwrap.fill(page.verdict, WIDTH)]
    lines += [textwrap.fill(reason, WIDTH, initial_indent="- ", subsequent_indent="  ") for reason in page.reasons]
    return "\n".join(lines)
