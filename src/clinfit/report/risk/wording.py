"""Numbers as the risk pages write them, and a page as plain text."""

import math
import textwrap
from typing import Any

from clinfit.report.page import Page
from clinfit.text import number, table

WIDTH = 110


def percent(share: float | None, decimals: int = 1) -> str:
    return "-" if share is None or math.isnan(share) else f"{share:.{decimals}%}"


def fixed(value: float | None, decimals: int = 3) -> str:
    return "-" if value is None else f"{value:z.{decimals}f}"


def p_value(p: float | None) -> str:
    return "-" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def ratio(value: float | None) -> str:
    """With enough digits to tell a ratio near 1 from 1."""
    if value is None or value == 1 or abs(value - 1) > 0.1:
        return number(value)
    return f"{value:.{min(1 - math.floor(math.log10(abs(value - 1))), 8)}f}"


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
