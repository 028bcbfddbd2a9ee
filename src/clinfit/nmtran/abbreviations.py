"""$ABBREVIATED: the replacements to make in code, and the variables that it declares."""

import re
from dataclasses import dataclass, field

from clinfit.language.syntax import Span
from clinfit.nmtran.source import ControlRecord, RecordOption

_IDLE = ["COMRES", "COMSAV", "DERIV2", "DERIV1", "FASTDER", "NOFASTDER", "CHECKMU", "NOCHECKMU", "DES"]
_SERIES = re.compile(r"(\d{1,4})(?:\s*(?:TO|:)\s*(\d{1,4})(?:\s*BY\s*(-?[1-9]\d{0,3}))?)?")
_LONGEST_LINE = 20_000


@dataclass(frozen=True)
class Abbreviations:
    replacements: list[tuple[re.Pattern[str], str, Span]] = field(default_factory=list)
    # ("ETA", "OCC_CL") to the data item OCC, and the subscript for each of its values from 1
    selections: dict[tuple[str, str], tuple[str, list[int]]] = field(default_factory=dict)
    declared: set[str] = field(default_factory=set)
    options: set[str] = field(default_factory=set)

    @property
    def protects(self) -> bool:
        return "PROTECT" in self.options

    def replace(self, line: str) -> str:
        for pattern, text, span in self.replacements:
            if len(line := pattern.sub(text.replace("\\", r"\\"), line)) > _LONGEST_LINE:
                raise span.error("These replacements make a line too long.")
        return line


def abbreviations_of(records: list[ControlRecord], labels: set[str]) -> Abbreviations:
    """`labels` are those of the data items."""
    found = Abbreviations()
    for record in records:
        mode = ""
        for option in record.options():
            if mode == "DECLARE":
                found.declared.add(option.word.upper())
            elif mode == "REPLACE" and option.value is not None and option.word.upper() not in _IDLE:
                _add_replacement(found, option, labels)
            else:
                mode = option.chosen(["REPLACE", "DECLARE", "PROTECT", *_IDLE], "ABBREVIATED")
                found.options.add(mode)
    return found


def _add_replacement(found: Abbreviations, option: RecordOption, labels: set[str]) -> None:
    left, right = option.word.upper(), (option.value or "").upper()
    inside, numbers = "".join((option.group or "").upper().split()), (option.value_group or "").upper()
    if option.group is None or not re.search(r",|:|TO", numbers) or left not in ("THETA", "ETA", "EPS", "ERR"):
        pairs = [(left + (f"({inside})" if inside else ""), right + (f"({numbers})" if numbers else ""))]
    elif "," in inside:
        names, subscripts = inside.split(","), _series(numbers, option.span)
        if len(names) != len(subscripts):
            raise option.span.error("The two lists of this replacement differ in length.")
        pairs = [(f"{left}({name})", f"{right}({index})") for name, index in zip(names, subscripts, strict=True)]
    else:
        items = [x for x in sorted(labels) if inside == x or inside.startswith(f"{x}_") or inside.endswith(f"_{x}")]
        if not items or left != right:
            raise option.span.error(f"To choose among several {left}s, the left must name a data item.")
        found.selections[left, inside] = inside if inside in items else items[0], _series(numbers, option.span)
        return
    for old, new in pairs:
        spaced = r"\s*".join(map(re.escape, re.findall(r"\w+|\S", old)))
        found.replacements.append((re.compile(rf"(?<!\w){spaced}(?!(?<=\w)\w)"), new, option.span))


def _series(text: str, span: Span) -> list[int]:
    numbers: list[int] = []
    for part in filter(None, map(str.strip, text.split(","))):
        if (match := _SERIES.fullmatch(part)) is None:
            raise span.error(f"`{part}` is not a number, nor a series such as `4 TO 10 BY 3`.")
        start, end, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if step < 0:
            start, end = max(start, end), min(start, end)
        numbers += range(start, end + 1, abs(step)) if start <= end else range(start, end - 1, -abs(step))
    return numbers
