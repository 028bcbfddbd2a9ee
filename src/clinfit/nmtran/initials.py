"""$THETA, $OMEGA and $SIGMA: the initial estimates, with their bounds, blocks and labels."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from lark import Token

from clinfit.language.syntax import Span
from clinfit.nmtran.source import ControlRecord, fortran_number, spelt_out, word_list

_NO_BOUND = 1e6  # NONMEM's infinity
_MOST_VALUES, _LARGEST_BLOCK = 1000, 100
_ROUNDING = 0.01  # how far below 0 rounding may take an eigenvalue of a correlation matrix
_LEAST_EIGENVALUE = 1e-8

_THETA_WORDS = word_list("""
    FIXED UNINT NAMES NUMBERPOINTS NUMBERPTS NUMPOINTS NUMPTS ABORT NOABORT NOABORTFIRST
""")
_FORMS = ["FIXED", "UNINT", "VARIANCE", "STANDARD", "SD", "COVARIANCE", "CORRELATION", "CORRELATON", "CHOLESKY"]
_STRUCTURES = ["BLOCK", "DIAGONAL", "SAME", "VALUES", "NAMES"]


@dataclass(frozen=True)
class Theta:
    initial: float | None
    lower: float
    upper: float
    is_fixed: bool
    label: str  # from `CL=`, or else the comment on its line
    span: Span


@dataclass(frozen=True, eq=False)
class VarianceBlock:
    """A block of OMEGA or SIGMA. Each element of a diagonal record is one."""

    matrix: np.ndarray
    is_fixed: bool
    is_same: bool  # as the block before
    labels: tuple[str, ...]
    span: Span

    def __len__(self) -> int:
        return len(self.matrix)


@dataclass(frozen=True)
class Initials:
    thetas: list[Theta] = field(default_factory=list)
    omegas: list[VarianceBlock] = field(default_factory=list)
    sigmas: list[VarianceBlock] = field(default_factory=list)
    subscripts: dict[tuple[str, str], int] = field(default_factory=dict)  # ("THETA", "CL") for THETA(CL)


@dataclass
class _Entry:
    """A number or a bracket, with the words that go with it."""

    numbers: list[float | None]
    words: set[str]
    span: Span
    name: str = ""


def initials_of(records: list[ControlRecord]) -> Initials:
    initials = Initials()
    for record in records:
        if record.kind == "THETA":
            _add_thetas(initials, record)
        elif record.kind in ("OMEGA", "SIGMA"):
            _add_blocks(initials, record)
    if initials.omegas and all(b.is_fixed and (np.diag(b.matrix) == _NO_BOUND).all() for b in initials.omegas):
        raise initials.omegas[0].span.error(
            "To NONMEM this means ETAs with no distribution, which clinfit does not have."
        )
    return initials


class _Entries:
    """A record's values, and the words that apply to all of it."""

    def __init__(self, record: ControlRecord, known: list[str]) -> None:
        self.record, self.known = record, known
        self.entries: list[_Entry] = []
        self.leading: set[str] = set()
        self.structure: dict[str, list[Token]] = {}  # such as BLOCK, with what its bracket holds
        self._names: list[str] = []
        pending = record.parsed("estimates").children[::-1]
        while pending:
            part = pending.pop()
            if not isinstance(part, Token):
                self._add_bracket(part.children)  # type: ignore[arg-type]
            elif part.type == "ESTIMATE":
                self._add(_Entry([fortran_number(part)], set(), record.span_of(part)))
            elif part.type == "LABEL" and spelt_out(part[:-1].strip(), _THETA_WORDS[3:7]):
                del pending[-1:]
            elif part.type == "LABEL":
                self._names.append(part[:-1].strip())
            elif (word := self._word(part)) in _STRUCTURES:
                inside = pending.pop().children[:-1] if pending and not isinstance(pending[-1], Token) else []
                self.structure[word] = [token for token in inside if isinstance(token, Token) and token != ","]
                self._names += map(str, self.structure[word] if word == "NAMES" else [])
            else:
                (self.entries[-1].words if self.entries else self.leading).add(word)

    def _word(self, token: Token) -> str:
        if (word := spelt_out(token, self.known)) is None:
            raise self.record.span_of(token).error(f"`{token}` has no meaning in ${self.record.kind}.")
        return {"SD": "STANDARD", "CORRELATON": "CORRELATION", "UNINT": "FIXED"}.get(word, word)

    def _add(self, entry: _Entry) -> None:
        self.entries.append(replace(entry, name=self._names.pop(0) if self._names else ""))

    def _add_bracket(self, tokens: list[Token]) -> None:
        span, numbers = self.record.span_of(tokens[0], tokens[-1]), list[float | None]()
        for before, token in zip([None, *tokens], tokens, strict=False):
            if token.type == "ESTIMATE":
                numbers.append(fortran_number(token))
            elif token == "," == before:
                numbers.append(None)
        words = {self._word(token) for token in tokens if token.type == "NAME"}
        repeats = re.sub(r"\D", "", tokens[-1])[:9] or "1"
        if not numbers or len(self.entries) + int(repeats) > _MOST_VALUES:
            raise span.error("This repeats a value too often." if numbers else "This bracket has no value in it.")
        for _ in range(int(repeats)):
            self._add(_Entry(numbers, set(words), span))

    def count(self, word: str, default: int) -> int:
        if not (inside := self.structure.get(word)):
            return default
        if len(inside) > 1 or not re.fullmatch(r"\d{1,3}", inside[0]) or not 1 <= int(inside[0]) <= _LARGEST_BLOCK:
            raise self.record.span_of(inside[0]).error(f"{word} takes a whole number from 1 to {_LARGEST_BLOCK}.")
        return int(inside[0])

    def labels(self, entries: list[_Entry]) -> list[str]:
        """Each one's name, or else the comment on its line, unless they share that."""
        ends = [(entry.span.source + "\n").index("\n", entry.span.stop) for entry in entries]
        rests = [entry.span.source[entry.span.stop : end] for entry, end in zip(entries, ends, strict=True)]
        comments = [
            rest.partition(";")[2] if ends.count(end) == 1 else "" for rest, end in zip(rests, ends, strict=True)
        ]
        return [entry.name or comment.strip() for entry, comment in zip(entries, comments, strict=True)]


def _add_thetas(initials: Initials, record: ControlRecord) -> None:
    read = _Entries(record, _THETA_WORDS)
    if "FIXED" in read.leading:
        raise record.span.error("FIX goes after the value that it holds.")
    for entry, label in zip(read.entries, read.labels(read.entries), strict=True):
        initials.thetas.append(_theta(entry, label))
        if entry.name:
            initials.subscripts["THETA", entry.name.upper()] = len(initials.thetas)


def _theta(entry: _Entry, label: str) -> Theta:
    if len(entry.numbers) > 3:
        raise entry.span.error("A THETA is written `init`, `(low, init)` or `(low, init, up)`.")
    lower, initial, upper = [None, *entry.numbers, None] if len(entry.numbers) == 1 else [*entry.numbers, None][:3]
    lower = -math.inf if lower is None or lower <= -_NO_BOUND < (initial or 0) else lower
    upper = math.inf if upper is None or upper >= _NO_BOUND > (initial or 0) else upper
    is_fixed = "FIXED" in entry.words or lower == initial == upper
    if (initial is None and is_fixed) or not math.isfinite(initial or 0):
        raise entry.span.error("This THETA needs a value.")
    if not is_fixed and not (lower < upper if initial is None else lower < initial < upper):
        raise entry.span.error("An initial estimate must lie between its bounds, and on neither.")
    return Theta(initial, lower, upper, is_fixed, label, entry.span)


def _add_blocks(initials: Initials, record: ControlRecord) -> None:
    read = _Entries(record, [*_FORMS, *_STRUCTURES])
    blocks, variable = (initials.omegas, "ETA") if record.kind == "OMEGA" else (initials.sigmas, "EPS")
    values = [replace(entry, numbers=[each]) for entry in read.entries for each in entry.numbers]
    if any(entry.numbers[0] is None or not math.isfinite(entry.numbers[0]) for entry in values):
        raise record.span.error(f"Every element of ${record.kind} needs a number.")
    first = sum(map(len, blocks)) + 1
    if "SAME" in read.structure:
        if not blocks or values or read.count("BLOCK", len(blocks[-1])) != len(blocks[-1]):
            raise record.span.error("SAME takes no values, and follows a block of its own size.")
        blocks += [replace(blocks[-1], is_same=True, span=record.span)] * read.count("SAME", 1)
        return
    if "BLOCK" in read.structure:
        block, names = _full_block(read, values)
        blocks.append(block)
    else:
        if not values or read.count("DIAGONAL", len(values)) != len(values) or "VALUES" in read.structure:
            raise record.span.error(f"${record.kind} needs one initial estimate for each of its variances.")
        for entry, label in zip(values, read.labels(values), strict=True):
            blocks.append(_block(np.array([entry.numbers]), entry.words | read.leading, [label], entry.span))
        names = [entry.name for entry in values]
    initials.subscripts.update({(variable, name.upper()): first + i for i, name in enumerate(names) if name})


def _full_block(read: _Entries, values: list[_Entry]) -> tuple[VarianceBlock, list[str]]:
    size, span = read.count("BLOCK", 1), read.record.span
    rows, columns = np.tril_indices(size)
    numbers, labels = [entry.numbers[0] for entry in values], [""] * size
    names = [str(token) for token in read.structure.get("NAMES", [])]
    if (pair := read.structure.get("VALUES")) is not None:
        if values or [token.type for token in pair] != ["ESTIMATE"] * 2:
            raise span.error("VALUES takes two numbers, for the diagonal and for the rest, in place of any others.")
        numbers = np.where(rows == columns, *map(fortran_number, pair)).tolist()
    elif len(values) == len(rows):
        labels = read.labels([values[place] for place in np.flatnonzero(rows == columns)])
        names = names or ["".join(values[place].name for place in np.flatnonzero(rows == i)) for i in range(size)]
    if len(numbers) != len(rows) or len(names) not in (0, size):
        raise span.error(f"BLOCK({size}) needs {len(rows)} values, and has {len(numbers)}; and {size} names or none.")
    lower = np.zeros((size, size))
    lower[rows, columns] = numbers
    words = read.leading.union(*(entry.words for entry in values))
    return _block(lower, words, names if any(names) else labels, span), names


@np.errstate(all="ignore")
def _block(lower: np.ndarray, words: set[str], labels: list[str], span: Span) -> VarianceBlock:
    diagonal, below = np.diag(lower), np.tril(lower, -1)
    sds = diagonal if "STANDARD" in words else np.sqrt(diagonal)
    below = below * np.outer(sds, sds) if "CORRELATION" in words else below
    variances = diagonal * abs(diagonal) if "STANDARD" in words else diagonal
    matrix = lower @ lower.T if "CHOLESKY" in words else below + below.T + np.diag(variances)
    if matrix.any() or "FIXED" not in words:
        if (definite := made_definite(matrix)) is None:
            raise span.error("Variances must be above 0, unless all are 0 FIX, and a block must be positive definite.")
        matrix = definite
    return VarianceBlock(matrix, "FIXED" in words, False, tuple(labels), span)


@np.errstate(all="ignore")
def made_definite(matrix: np.ndarray) -> np.ndarray | None:
    """A covariance matrix, with its correlations shrunk if rounding has taken them too far. None if it is not one."""
    sds = np.sqrt(np.diag(matrix))
    correlations = matrix / np.outer(sds, sds)
    if not np.isfinite(correlations).all() or (least := np.linalg.eigvalsh(correlations)[0]) < -_ROUNDING:
        return None
    shrunk = matrix * min((1 - _LEAST_EIGENVALUE) / max(1 - least, 0.5), 1)
    np.fill_diagonal(shrunk, np.diag(matrix))
    return shrunk


def placed(blocks: list[VarianceBlock]) -> Iterator[tuple[VarianceBlock, int, int]]:
    """Each block, the index of its first row from 0, and that of the block whose estimates it has."""
    first = origin = 0
    for block in blocks:
        origin = origin if block.is_same else first
        yield block, first, origin
        first += len(block)
