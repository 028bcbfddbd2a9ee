"""Abbreviated code run on symbols, so that each variable becomes one expression."""

import re

from clinfit.language.syntax import Span
from clinfit.nmtran.code import CodeLine, all_lines
from clinfit.nmtran.conditions import is_impossible, outcomes, when, without
from clinfit.nmtran.intrinsics import CODE_FUNCTIONS, protected_operation
from clinfit.nmtran.references import ARRAYS, FIRST_RECORD, RUNNING_TIME, References
from clinfit.nmtran.terms import (
    NOUGHT,
    UNITY,
    CodeTerm,
    apply,
    ifelse,
    mentions,
    named,
    number,
    refusal,
    symbol,
    term,
    terms_under,
)
from clinfit.support.errors import ClinfitError, did_you_mean

_MOST_STEPS = 20_000  # statements run, with loops unrolled
_INLINE = 12  # how deep a chain of IFs is nested before it gets a further name

_RANDOM = {"ETA", "EPS", "ERR", "A"}
_SUBSCRIPTED = {"DADT", "A_0", "P", "COM"}
_SYNONYMS = {"A_INITIAL": "A_0", "MIXP": "P"}
_NOT_CARRIED = re.compile(r"Y|F_FLAG|YLO|YUP|(A_0|DADT)\(\d+\)")
_UNSUPPORTED_VARIABLES = re.compile(
    r"[TX]SCALE|I_SS|ISSMOD|A_UF?L?G?|CTLO|CTUP|RPTON?|PRDFL|SKIP_|PRED_IGNORE_DATA|MDVI\d|MUFIRSTREC|OBJQUICK|CORRL2"
    r"|A[DP]_\d+_\d+|THETA|ETA|EPS|ERR|OMEGA|SIGMA|ICALL|NEWIND|MIXNUM"
)
_UNSUPPORTED_VALUES = re.compile(
    r"MIXP|DOSTIM|DOSREC|TSTATE|MTIME|MNOW|MPAST|MNEXT|N?IREC|NDREC|LIREC|NINDR|INDR[12]|PR_Y|PR_CT|FUNC[A-Z]+"
)
_NO_LIMITS = {"YLO": -1e100, "YUP": 1e100}
_ONLY_OUTPUT = ("WRITE", "PRINT", "OPEN", "CLOSE", "REWIND")

Variables = dict[str, CodeTerm]


class Execution:
    """One record's pass through the blocks. What cannot be translated is an error only once the model needs it."""

    def __init__(self, references: References) -> None:
        self.references, self.stream = references, references.stream
        self.variables: Variables = {}
        self.random: set[str] = set()  # the variables that depend on an ETA, which NM-TRAN does not carry
        self.exits = NOUGHT  # the condition under which the code gives up
        self.simulation_block: Span | None = None
        self._assigned = {_SYNONYMS.get(name := x.terms[0].detail, name) for x in self.stream.assignments()}
        self._set_once: dict[str, Span] = {}  # variables that are assigned before the estimation starts
        self._block, self._steps = "", 0
        self._stand_ins: dict[str, float] = {}

    def run(self, block: str) -> None:
        self._block, before = block, dict(self.variables)
        self._run(self.stream.code[block].lines, UNITY)
        calls, span = self.stream.code[block].calls, self.stream.code[block].span
        if block == "ERROR" and calls == 1:
            raise span.error("clinfit runs $ERROR at every observation, and not once for each subject.")
        self._skipped = before if block == "ERROR" and calls == 0 else self.variables
        if block == "PK" and calls == 1 and any(x.op == "previous" for x in terms_under(self.variables.values())):
            self.variables = {
                key: named(key, term("first", x), x.detail[1]) if x.op == "named" else x
                for key, x in self.variables.items()
            }
        if block == "PK" and calls == 0:
            self._keep_at_one_time()

    def _keep_at_one_time(self) -> None:
        """Under CALLFL=0, a record at the time of the one before keeps that one's parameters."""
        is_new = apply("or", FIRST_RECORD, apply("!=", symbol("row_time"), symbol("previous(row_time)")))
        data = {symbol(name) for name in (*self.references.columns.values(), "row_time")}
        for key, value in self.variables.items():
            if any(part in data or part.op == "previous" for part in terms_under([value])):
                kept = ifelse(named("new_time", is_new, 0), value, term("previous", detail=key))
                self.variables[key] = named(key, kept, len(self.stream.text))

    def left_behind(self, key: str) -> CodeTerm:
        """What a variable holds when the next record comes."""
        if key in self._set_once:
            reason = f"`{key}` is set once for the whole run. Set it for each subject, under NEWIND.NE.2, or always."
            return refusal(self._set_once[key].error(reason))
        value = self.variables.get(key, NOUGHT)
        if (skipped := self._skipped.get(key, term("previous", detail=key))) is value or key not in self.variables:
            return value
        return named(f"last_{key}", ifelse(apply("==", symbol("EVID"), NOUGHT), value, skipped), len(self.stream.text))

    def _run(self, lines: list[CodeLine], path: CodeTerm) -> None:
        for line in lines:
            self._count(line)
            if line.kind == "=":
                self._assign(line)
            elif line.kind == "if":
                self._branch(line, path)
            elif line.kind == "while":
                self._loop(line, path)
            elif line.kind == "EXIT":
                self.exits = apply("or", self.exits, path)
            elif line.kind not in _ONLY_OUTPUT:
                raise line.span.error(f"clinfit does not support {line.kind} outside a simulation block.")

    def _count(self, line: CodeLine) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise line.span.error(f"With its loops written out, the code has over {_MOST_STEPS:,} statements.")

    def _assign(self, line: CodeLine) -> None:
        left, right = line.terms
        if left.detail in self.references.columns:
            raise line.span.error(f"`{left.detail}` is a data item, so only a simulation block may change it.")
        if _UNSUPPORTED_VARIABLES.fullmatch(left.detail) or left.detail == "MTIME":
            raise line.span.error(f"clinfit does not support setting `{left.detail}`.")
        key, value = self._key(left, line.span), self._value(right, line.span)
        if any(x.op == "reference" and x.detail in _RANDOM | self.random for x in terms_under([right])):
            if left.detail == "COM":
                value = refusal(line.span.error("NONMEM takes no derivative through COM, and clinfit would."))
            else:
                self.random.add(left.detail)
        is_alias = value.op == "symbol" and (value.detail == key or key.startswith("MU_"))
        self.variables[key] = value if is_alias else named(key, value, line.span.start)

    def _key(self, reference: CodeTerm, span: Span) -> str:
        name = _SYNONYMS.get(reference.detail, reference.detail)
        if not reference.args:
            return name
        if name not in _SUBSCRIPTED | self.stream.abbreviations.declared and not name.startswith("VECTR"):
            raise span.error(f"`{name}` is not an array that code may set.")
        return f"{name}({','.join(map(str, self._subscripts(reference, span)))})"

    def _subscripts(self, reference: CodeTerm, span: Span) -> list[int]:
        name = _SYNONYMS.get(reference.detail, reference.detail)
        values = [self.references.labelled(name, arg) or self._value(arg, span).value for arg in reference.args]
        if any(value is None or not abs(value) < _MOST_STEPS or value % 1 for value in values):
            raise span.error(f"A subscript of `{name}` must be a whole number, or a label, that no record changes.")
        return [int(value or 0) for value in values]

    def _loop(self, line: CodeLine, path: CodeTerm) -> None:
        while goes_on := self._condition(line).value:
            self._count(line)
            self._run(line.body, path)
        if goes_on is None:
            raise line.span.error("clinfit supports DO WHILE only if the number of rounds is the same at every record.")

    def _branch(self, line: CodeLine, path: CodeTerm) -> None:
        condition = self._condition(line)
        if condition.value is not None:
            self._run(line.body if condition.value else line.otherwise, path)
            return
        before = self.variables
        if_true = self._after(line.body, before, apply("and", path, condition))
        if_false = self._after(line.otherwise, before, apply("and", path, apply("not", condition)))
        self.variables = if_false | if_true
        for key in [key for key in self.variables if if_true.get(key) is not if_false.get(key)]:
            unset = self._unset(key, condition, line.span, key.partition("(")[0] in self.random)
            choices = [side.get(key, unset) for side in (if_true, if_false)]
            value = ifelse(condition, *(_inlined(key, choice, choices) for choice in choices))
            for gap in outcomes(value):
                if gap.op in ("previous", "refusal") and is_impossible(when(value, gap)):
                    value = without(value, gap)
            self.variables[key] = named(key, value, line.span.start)

    def _after(self, lines: list[CodeLine], before: Variables, path: CodeTerm) -> Variables:
        self.variables = dict(before)
        self._run(lines, path)
        return self.variables

    def _unset(self, key: str, condition: CodeTerm, span: Span, is_random: bool) -> CodeTerm:
        """What a variable holds where no statement has assigned it at this record."""
        if key in _NO_LIMITS:
            return number(_NO_LIMITS[key])
        if is_random or _NOT_CARRIED.fullmatch(key):
            return NOUGHT
        amounts = map(symbol, self.references.names.compartments)
        if self._block == "DES" and mentions(condition, RUNNING_TIME, *amounts):
            reason = f"Where this is false, `{key}` would keep its value from the solver's last step. Set it above."
            return refusal(span.error(reason))
        return term("previous", detail=key)

    def _condition(self, line: CodeLine) -> CodeTerm:
        [written] = line.terms
        used = {part.detail for part in terms_under([written]) if part.op == "reference"}
        if "ICALL" in used:
            self._note_other_calls(line)
        if "NEWIND" not in used:
            return self._value(written, line.span)
        very_first, first, later = (self._value_if(written, line.span, NEWIND=n) for n in range(3))
        if _truth(very_first) is not _truth(first):
            return refusal(line.span.error("clinfit takes each subject alone, so NEWIND cannot tell 0 from 1."))
        if first.value is not None and later.value is not None and bool(first.value) != bool(later.value):
            return FIRST_RECORD if first.value else apply("not", FIRST_RECORD)
        return ifelse(FIRST_RECORD, first, later)

    def _note_other_calls(self, line: CodeLine) -> None:
        """Look at what runs only when NONMEM starts or simulates."""
        starting, estimating, simulating = (self._value_if(line.terms[0], line.span, ICALL=n) for n in (1, 2, 4))
        if _truth(simulating) is not _truth(estimating):
            self.simulation_block = self.simulation_block or line.span
        if estimating.value == 0 and (starting.value != 0 or self._value_if(line.terms[0], line.span, ICALL=0).value):
            for each in (each for each in all_lines(line.body) if each.kind == "="):
                name = each.terms[0].detail
                if name in self.references.columns or _UNSUPPORTED_VARIABLES.fullmatch(name):
                    raise each.span.error(f"clinfit does not support changing `{name}` before the estimation.")
                self._set_once[name] = each.span

    def _value_if(self, written: CodeTerm, span: Span, **values: float) -> CodeTerm:
        self._stand_ins = values
        found = self._value(written, span)
        self._stand_ins = {}
        return found

    def _value(self, written: CodeTerm, span: Span) -> CodeTerm:
        if written.op == "number":
            return written
        if written.op == "reference":
            try:
                return self._element(written, span) if written.args else self._scalar(written.detail, span)
            except ClinfitError as error:
                return refusal(error)
        operation = protected_operation if self.stream.abbreviations.protects else apply
        return operation(written.op, *(self._value(arg, span) for arg in written.args))

    def _scalar(self, name: str, span: Span) -> CodeTerm:
        if name in self._stand_ins:
            return number(self._stand_ins[name])
        if name == "T" and self._block == "DES":
            return RUNNING_TIME
        if found := self.variables.get(name) or self.references.scalar(name, self._block):
            return found
        if name == "NEWIND":
            return named(name, ifelse(FIRST_RECORD, UNITY, number(2)), 0)
        if name in self._assigned or name in self.stream.abbreviations.declared:
            return term("previous", detail=name)
        raise self._unknown(name, span)

    def _element(self, written: CodeTerm, span: Span) -> CodeTerm:
        name, block = written.detail, self._block
        if name in CODE_FUNCTIONS:
            is_protected = self.stream.abbreviations.protects and f"P{name.removeprefix('D')}" in CODE_FUNCTIONS
            build, fewest, most = CODE_FUNCTIONS[f"P{name.removeprefix('D')}" if is_protected else name]
            if not fewest <= len(written.args) <= most:
                raise span.error(f"`{name}` has the wrong number of arguments.")
            return build(*(self._value(arg, span) for arg in written.args))
        if name in ARRAYS:
            selected = self.references.selected(name, written.args[0].detail, block, span)
            return selected or self.references.element(name, self._subscripts(written, span), block, span)
        if _SYNONYMS.get(name, name) not in self._assigned or (name == "MIXP" and block != "MIX"):
            raise self._unknown(name, span)
        key = self._key(written, span)
        return self.variables.get(key) or (NOUGHT if _NOT_CARRIED.fullmatch(key) else term("previous", detail=key))

    def _unknown(self, name: str, span: Span) -> ClinfitError:
        if _UNSUPPORTED_VALUES.fullmatch(name):
            return span.error(f"clinfit does not support `{name}` in what the likelihood depends on.")
        if any(name in (item.name, item.label) for item in self.stream.items):
            return span.error(f"`{name}` is dropped in $INPUT.")
        nearest = did_you_mean(name, [*self._assigned, *self.references.columns, *CODE_FUNCTIONS])
        return span.error(f"`{name}` is not a data item, a function, or a variable that the code sets.{nearest}")


def _truth(condition: CodeTerm) -> CodeTerm:
    return condition if condition.value is None else number(bool(condition.value))


def _inlined(key: str, choice: CodeTerm, choices: list[CodeTerm]) -> CodeTerm:
    """A variable's earlier value needs no name of its own, unless another branch reads it."""
    if choice.op != "named" or choice.detail[0] != key or choice.bare.nesting > _INLINE:
        return choice
    return choice if any(other is not choice and mentions(other, choice) for other in choices) else choice.bare
