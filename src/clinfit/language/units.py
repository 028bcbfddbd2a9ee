"""Units, which are text: they are spelt, joined and compared, and nothing is converted. An unknown one is empty."""

import re
from dataclasses import dataclass

HOURS = "h"

_SPELLINGS = {
    HOURS: "hours?|hrs?",
    "min": "minutes?|mins",
    "d": "days?",
    "y": "years?|yrs?",
    "ug": "mcg",
    "mg/l": "ug/ml",
    "ug/l": "ng/ml",
    "ng/l": "pg/ml",
    "umol/l": "um|nmol/ml",
    "nmol/l": "nm",
}
_FEWEST_LETTERS = 8
_SIMPLE = re.compile(r"[^\s()/]+")
_SIMPLE_RATIO = re.compile(r"([^\s()/]+)/([^\s()/]+)")


@dataclass(frozen=True)
class Label:
    """What a reader is shown for a quantity. As text it is an axis's title, such as `Clearance (L/h)`."""

    name: str
    unit: str = ""

    def __str__(self) -> str:
        is_in_name = self.name.endswith((f"({self.unit})", f"[{self.unit}]"))
        return f"{self.name} ({self.unit})" if self.unit and not is_in_name else self.name

    def shortened(self, most: int) -> str:
        """As text of about `most` characters. The words are cut, and never the unit."""
        if (excess := len(str(self)) - most) <= 0:
            return str(self)
        kept = max(len(self.name) - excess - 1, _FEWEST_LETTERS)
        return str(Label(f"{self.name[:kept].rstrip()}…", self.unit) if kept + 1 < len(self.name) else self)

    def amount(self, value: float | str) -> str:
        """A value with the unit, such as `500 mg`. Text, such as `10 to 20`, is left as it is."""
        text = value if isinstance(value, str) else f"{value:g}"
        return f"{text} {self.unit}".rstrip()


def unit_times(first: str, second: str) -> str:
    """`mg/L` times `h` is `mg·h/L`."""
    if not (first and second):
        return ""
    if (ratio := _SIMPLE_RATIO.fullmatch(first)) and _SIMPLE.fullmatch(second):
        above = second if ratio[1] == "1" else f"{ratio[1]}·{second}"
        return ratio[1] if ratio[2] == second else f"{above}/{ratio[2]}"
    return f"{_bracketed(first)}·{_bracketed(second)}"


def unit_over(above: str, below: str) -> str:
    """`mg` over `mg/L` is `L`. Only what is spelt alike cancels."""
    if not (above and below) or above == below:
        return ""
    if (ratio := _SIMPLE_RATIO.fullmatch(below)) and _SIMPLE.fullmatch(above.replace("/", "")):
        first, slash, rest = above.partition("/")
        if first == ratio[1]:
            return ratio[2] + slash + rest
    is_chain = _SIMPLE.fullmatch(below) and _SIMPLE_RATIO.fullmatch(above) and "·" not in below
    return f"{above if is_chain else _bracketed(above)}/{_bracketed(below)}"


def _bracketed(unit: str) -> str:
    return unit if _SIMPLE.fullmatch(unit) and not re.search("[·*.]", unit) else f"({unit})"


def standard_unit(unit: str) -> str:
    """One spelling for each of the usual units, so that `mcg/mL` is `mg/l`."""
    unit = re.sub("[µμ]", "u", "".join(unit.casefold().split())).replace("²", "2")
    for spelling, others in _SPELLINGS.items():
        unit = re.sub(rf"\b({others})\b", spelling, unit)
    return unit


def units_differ(first: str | None, second: str | None) -> bool:
    """Whether both are known, and they are not two spellings of one unit."""
    return bool(first and second and standard_unit(first) != standard_unit(second))
