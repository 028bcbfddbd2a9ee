"""$INPUT and $DATA: what each column is, and which rows count."""

import re
from dataclasses import dataclass, field

from clinfit.language.syntax import Span
from clinfit.nmtran.source import NUMBER, ControlRecord, RecordOption, fortran_number, word_list
from clinfit.records.reserved import UNSUPPORTED_ITEMS

DATES = {"DATE": "mdy", "DAT1": "dmy", "DAT2": "ymd", "DAT3": "ydm"}

_RESERVED = {
    *["ID", "L1", "L2", "DV", "MDV", "TIME", "EVID", "AMT", "RATE", "SS", "II", "ADDL", "CMT", "PCMT", "CALL"],
    *DATES,
    *UNSUPPORTED_ITEMS,
}
_IDLE = ["NOWIDE", "WIDE", "LRECL", "REWIND", "NOREWIND", "NOOPEN", "CHECKOUT", "CHECKDATA", "NOFDATACSV"]
_OPTIONS = word_list("""
    IGNORE ACCEPT NULL RECORDS NRECORDS RECS NRECS LAST20 TRANSLATE BLANKOK MISDAT
""")
_CONDITION = re.compile(
    r"""\s*(?P<label>\w+)\s*(?P<test>\.(EQN?|NEN?|[GL][TE])\.|==|/=|<=|>=|[<>=]|(?<=\s))"""
    r"""\s*(?P<value>"[^"]*"|'[^']*'|[^\s,"'=<>]+)\s*,?""",
    re.IGNORECASE,
)
_TESTS = {"": "EQ", "=": "EQ", "==": "EQ", "/=": "NE", "<": "LT", "<=": "LE", ">": "GT", ">=": "GE"}


@dataclass(frozen=True)
class DataItem:
    name: str  # the reserved label, where it has one
    label: str  # the synonym, where it has one
    is_dropped: bool
    span: Span


@dataclass(frozen=True)
class RowFilter:
    place: int  # of the data item
    test: str  # EQ and NE compare text; EQN, NEN, LT, LE, GT and GE compare numbers
    value: str


@dataclass
class DataRules:
    path: str
    span: Span
    comment: str = "#"  # the character that starts a row to skip; @ stands for any letter
    filters: list[RowFilter] = field(default_factory=list)
    accepts: bool = False  # whether the filters say what to keep
    null: str = "0"
    rows: int | str | None = None  # how many to read; or the item whose first value marks them
    last_year: int = 50  # the last of two digits that is after 2000
    divisors: dict[str, tuple[float, int]] = field(default_factory=dict)  # of TIME and II, with the decimals to keep
    allows_blanks: bool = False
    missing: list[float] = field(default_factory=list)  # values that stand for 0


def items_of(records: list[ControlRecord]) -> list[DataItem]:
    items = [_item(option) for record in records for option in record.options()]
    seen = set()
    for item in items:
        for label in () if item.is_dropped else {item.name, item.label}:
            if label in seen:
                raise item.span.error(f"$INPUT names `{label}` twice.")
            seen.add(label)
    if "DV" not in seen:
        raise records[0].span.error("$INPUT has no DV.")
    return items


def _item(option: RecordOption) -> DataItem:
    words = [word.upper() for word in (option.word, option.value) if word is not None]
    kept = [word for word in words if word not in ("DROP", "SKIP")]
    is_dropped = len(kept) < len(words)
    has_group = option.group is not None or option.value_group is not None
    if has_group or not (is_dropped or all(re.fullmatch(r"[A-Z]\w*", word, re.ASCII) for word in kept)):
        raise option.span.error("A data item's label is a letter, followed by letters, digits and `_`.")
    if len(kept) == 2 and not _RESERVED.intersection(kept):
        raise option.span.error("One side of a synonym must be a reserved label, such as DV or AMT.")
    ordered = sorted(kept, key=lambda word: (word not in _RESERVED, word == "L1")) or ["DROP"]
    return DataItem("ID" if ordered[0] == "L1" else ordered[0], ordered[-1], is_dropped, option.span)


def rules_of(records: list[ControlRecord], items: list[DataItem]) -> DataRules:
    options = [option for record in records for option in record.options()]
    if not options or not options[0].word or options[0].value is not None:
        raise records[0].span.error("$DATA starts with the name of a file.")
    rules, pending = DataRules(options[0].word, options[0].span), options[:0:-1]
    if options[0].group is not None:
        raise options[0].span.error("clinfit does not read a Fortran format. Separate the items by commas or spaces.")
    while pending:
        option = pending.pop()
        name, group = option.chosen([*_OPTIONS, *_IDLE], "DATA"), option.group or option.value_group
        if name in ("IGNORE", "ACCEPT") and group is not None:
            _add_filters(rules, name == "ACCEPT", group, option.span, items)
        if name == "IGNORE" and (option.value is not None or group is None):
            rules.comment = _character(option.value or (pending.pop().word if pending else ""), option)
        elif name == "ACCEPT" and group is None:
            raise option.span.error("ACCEPT takes a list of conditions in brackets.")
        else:
            _add_option(rules, name, option, items)
    return rules


def _character(text: str, option: RecordOption) -> str:
    if len(text) != 1:
        raise option.span.error(f"`{option.word}` takes one character here.")
    return text


def _add_option(rules: DataRules, name: str, option: RecordOption, items: list[DataItem]) -> None:
    value = (option.value or "").upper()
    if name == "NULL":
        rules.null = _character(value, option).replace(".", "0")
    elif name in ("RECORDS", "NRECORDS", "RECS", "NRECS"):
        label = "ID" if value in ("IR", "INDREC", "INDIVIDUALRECORD") else value
        rules.rows = next((item.name for item in items if label in (item.name, item.label)), None)
        rules.rows = rules.rows or max(option.whole_number(), 0)
    elif name == "LAST20":
        rules.last_year = option.whole_number()
    elif name == "BLANKOK":
        rules.allows_blanks = True
    elif name == "MISDAT":
        if not NUMBER.fullmatch(value):
            raise option.span.error("MISDAT takes a number.")
        rules.missing.append(fortran_number(value))
    elif name == "TRANSLATE":
        for part in re.split(r"[\s,]+", (option.group or option.value_group or "").strip().upper()):
            match = re.fullmatch(r"(TIME|II)/(\d*\.?(\d*))(?:/(\d{1,2}))?", part)
            if match is None or not re.search("[1-9]", match[2]):
                raise option.span.error("TRANSLATE takes a list such as (TIME/24, II/24/4).")
            decimals = int(match[4] or 0) or (len(match[3]) if "." in match[2] else 0) or 2
            rules.divisors[match[1]] = float(match[2]), decimals


def _add_filters(rules: DataRules, accepts: bool, text: str, span: Span, items: list[DataItem]) -> None:
    if rules.filters and rules.accepts != accepts:
        raise span.error("An ACCEPT list and an IGNORE list cannot be used together.")
    rules.accepts, position = accepts, 0
    while text[position:].strip():
        if (match := _CONDITION.match(text, position)) is None or re.search(r"\.(AND|OR)\.", match[0], re.IGNORECASE):
            raise span.error("A list holds conditions such as WT.LT.40, with commas between them, which mean `or`.")
        label, test, value = match["label"].upper(), match["test"].upper(), match["value"].strip("\"'")
        places = [place for place, item in enumerate(items) if label in (item.name, item.label)]
        if not places:
            raise span.error(f"`{label}` is not in $INPUT.")
        test = _TESTS.get(test, test.strip("."))
        if test not in ("EQ", "NE") and not NUMBER.fullmatch(value):
            raise span.error(f"`{label}` is compared by size, so `{value}` must be a number.")
        rules.filters.append(RowFilter(min(places, key=lambda place: items[place].is_dropped), test, value))
        position = match.end()
