"""A control stream's text as records, and a record's text as options. Every piece knows its line."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from clinfit.language.syntax import Span
from clinfit.support.errors import ClinfitError, did_you_mean

MOST_CHARACTERS = 500_000
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([ED][+-]?\d+)?", re.IGNORECASE | re.ASCII)

_START = re.compile(r"^[ \t]*(\$[A-Za-z]\w*)", re.MULTILINE)
_COMMENT = re.compile(r"""^[ ]*".*|(?<=[=\s])("[^"\n]*"|'[^'\n]*')|(;.*)""", re.MULTILINE)
_CONTINUATION = re.compile(r"&[ ]*\n")
_SHORTEST = 3  # letters of an abbreviation


def word_list(text: str) -> list[str]:
    return text.split()


# An abbreviation stands for the first of these that it begins.
_KINDS = word_list("""
    PROBLEM INPUT DATA SUBROUTINES MODEL PK DES ERROR PRED MIX THETA OMEGA SIGMA ABBREVIATED ESTIMATION COVARIANCE
    TABLE SIMULATION CONTR SCATTERPLOT SIZES WARNINGS DEFAULT TOL ETAS PHIS ANNEAL NONPARAMETRIC
    PRIOR THETAP THETAPV OMEGAP OMEGAPD SIGMAP SIGMAPD
""")
_SYNONYMS = {
    "INFILE": "DATA",
    "SUBS": "SUBROUTINES",
    "MIXTURE": "MIX",
    "THETAS": "THETA",
    "OMEGAS": "OMEGA",
    "SIGMAS": "SIGMA",
    "ESTM": "ESTIMATION",
    "ESTIMATE": "ESTIMATION",
    "COVR": "COVARIANCE",
    "TABLES": "TABLE",
    "SIML": "SIMULATION",
    "SIMULATE": "SIMULATION",
    "SCATTERS": "SCATTERPLOT",
    "SCATTERGRAMS": "SCATTERPLOT",
}
_REMEDIES = {
    "MSFI": " Give $THETA, $OMEGA and $SIGMA, and the earlier run's estimates with --values RUN.ext.",
}
# NONMEM has these, so they are no misspellings, and the nearest name would mean something else.
_UNSUPPORTED_OPTIONS = ("CENTERING", "LNTWOPI", "OLNTWOPI", "PRIORC", "STIELTJES", "ZERO")


@dataclass(frozen=True)
class RecordOption:
    """`word(group)=value(value_group)`, where any part may be absent. A group is the text between its brackets."""

    word: str  # as typed
    group: str | None
    value: str | None
    value_group: str | None
    span: Span

    @property
    def is_bare(self) -> bool:
        return self.group is None and self.value is None and self.value_group is None

    def chosen(self, names: Iterable[str], record: str) -> str:
        """The name that this spells or abbreviates."""
        names = list(names)
        if (name := spelt_out(self.word, names)) is None:
            nearest = "" if spelt_out(self.word, _UNSUPPORTED_OPTIONS) else did_you_mean(self.word, names)
            raise self.span.error(f"clinfit does not support `{self.span.text}` in ${record}.{nearest}")
        return name

    def whole_number(self) -> int:
        if not re.fullmatch(r"[+-]?\d{1,18}", text := (self.value or self.group or self.value_group or "").strip()):
            raise self.span.error(f"`{self.word}` needs a whole number.")
        return int(text)


@dataclass(frozen=True)
class ControlRecord:
    kind: str
    span: Span  # of its name
    body: str  # what follows that, with every character in its place but comments blank

    def part(self, start: int, stop: int) -> Span:
        return Span(self.span.source, self.span.stop + start, self.span.stop + stop)

    def span_of(self, first: Token, last: Token | None = None) -> Span:
        return self.part(first.start_pos or 0, (first if last is None else last).end_pos or 0)

    def parsed(self, rule: str) -> Tree:
        try:
            return parser().parse(self.body, rule)
        except UnexpectedInput as error:
            is_cut_short = isinstance(error, UnexpectedToken) and error.token.type == "$END"
            position = error.pos_in_stream or 0
            reason = "ends too soon" if is_cut_short else "cannot be read from here on"
            raise self.part(position, position + 1).error(f"${self.kind} {reason}.") from None

    def options(self) -> Iterator[RecordOption]:
        for option in self.parsed("options").children:
            tokens: list[Token] = option.children  # type: ignore[assignment]
            equals = next((place for place, token in enumerate(tokens) if token.type == "EQUALS"), len(tokens))
            word, group = _word_and_group(tokens[:equals])
            value, value_group = _word_and_group(tokens[equals + 1 :])
            yield RecordOption(word or "", group, value, value_group, self.span_of(tokens[0], tokens[-1]))

    def settings(self, takes_a_word: Callable[[str], bool] = lambda word: False) -> list[RecordOption]:
        """The options, where `=` may be left out: before a number, and after an option that takes a word."""
        settings = list[RecordOption]()
        for option in self.options():
            last = settings[-1] if settings else None
            if last and last.is_bare and option.is_bare and (NUMBER.fullmatch(option.word) or takes_a_word(last.word)):
                span = Span(last.span.source, last.span.start, option.span.stop)
                settings[-1] = replace(last, value=option.word, span=span)
            else:
                settings.append(option)
        return settings


def _word_and_group(tokens: list[Token]) -> tuple[str | None, str | None]:
    words = [token[1:-1] if token.type == "QUOTED" else str(token) for token in tokens if token.type != "GROUP"]
    groups = [token[1:-1] for token in tokens if token.type == "GROUP"]
    return words[0] if words else None, groups[0] if groups else None


@cache
def parser() -> Lark:
    grammar = files(__package__).joinpath("grammar.lark").read_text(encoding="utf-8")
    tables = Path(__file__).with_name("__pycache__") / "grammar.lark"  # not in /tmp, where others could write
    return Lark(grammar, parser="lalr", start=["options", "estimates", "statement"], cache=str(tables))


def spelt_out(word: str, names: Iterable[str]) -> str | None:
    word, names = word.upper(), list(names)
    if word in names:
        return word
    return next((name for name in names if len(word) >= _SHORTEST and name.startswith(word)), None)


def fortran_number(text: str) -> float:
    return float(text.upper().replace("D", "E").replace("INFINITY", "INF").replace("INFIN", "INF"))


def is_control_stream(text: str) -> bool:
    """No line of a clinfit model starts with a dollar sign."""
    return _START.search(text.replace("\r", "\n")) is not None


def records_of(text: str) -> list[ControlRecord]:
    if len(text) > MOST_CHARACTERS:
        raise ClinfitError(f"The control stream has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}.")
    source = re.sub(r"[\x00-\x09\x0b-\x1f\xa0]", " ", re.sub(r"\r*\n|\r", "\n", text))
    code = _COMMENT.sub(lambda match: " " * len(match[0]) if match[2] else match[0], source)
    code = _CONTINUATION.sub(lambda match: " " * len(match[0]), code)
    starts = list(_START.finditer(code))
    if not starts:
        raise ClinfitError("This is not a NONMEM control stream: it has no record such as $PROBLEM.")
    records: list[ControlRecord] = []
    for start, stop in zip(starts, [*(later.start() for later in starts[1:]), len(code)], strict=True):
        span = Span(source, *start.span(1))
        kind = _kind(span)
        if kind == "PROBLEM" and any(record.kind == kind for record in records):
            raise span.error("clinfit runs one $PROBLEM at a time. Put this one in a file of its own.")
        records.append(ControlRecord(kind, span, code[start.end() : stop]))
    return records


def _kind(name: Span) -> str:
    word = name.text[1:].upper()
    if (kind := spelt_out(word, [*_KINDS, *_SYNONYMS])) is None:
        raise name.error(f"clinfit does not support the record ${word}.{_REMEDIES.get(word, '')}")
    return _SYNONYMS.get(kind, kind)
