"""Numbers as the risk pages write them. One that does not exist is a dash."""

import math

from clinfit.pages.page import Terminal
from clinfit.support.text import number

TERMINAL = Terminal(bullet="- ", between_facts="; ", width=110, outline=True)


def fixed(value: float, decimals: int = 3) -> str:
    return f"{value:z.{decimals}f}" if math.isfinite(value) else "-"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else fixed(p)


def ratio_cells(estimate: float, lower: float, upper: float) -> tuple[str, str]:
    """The ratio and its interval, with as many decimals as it takes to tell them from each other and from 1."""
    gap = max((abs(value - 1) for value in (estimate, lower, upper) if math.isfinite(value)), default=0)
    decimals = min(1 - math.floor(math.log10(gap)), 8) if 0 < gap < 0.2 else 2

    def write(value: float) -> str:
        if value < 0.1 or 10 <= value < math.inf:
            return number(value, 3 if value > 1 else 2)
        return fixed(value, decimals)

    return write(estimate), span(write(lower), write(upper))


def span(lower: str, upper: str) -> str:
    return "-" if lower == upper == "-" else f"{lower} to {upper}"


def exact_percent(share: float) -> str:
    """A share that the user chose, with no more digits than it has: `95%`, `97.5%`."""
    return f"{100 * share:g}%"
