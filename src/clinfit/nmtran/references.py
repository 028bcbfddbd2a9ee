"""What NONMEM itself gives to abbreviated code: THETA, ETA, EPS, OMEGA, SIGMA, amounts and data items."""

import math
from collections.abc import Sequence

from clinfit.language.syntax import Span
from clinfit.nmtran.initials import placed
from clinfit.nmtran.names import ModelNames
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.terms import NOUGHT, UNITY, CodeTerm, apply, named, number, refusal, symbol, term, total

ARRAYS = ("THETA", "ETA", "EPS", "ERR", "OMEGA", "SIGMA", "A")
RUNNING_TIME = symbol("t")
FIRST_RECORD = named("first_record", symbol("previous(0, first=1)"), 0)

# As they are while NONMEM estimates.
_CONSTANTS = {"ICALL": 2, "COMACT": 0, "NPDE_MODE": 0, "IREP": 0, "NREP": 0, "NEWL2": 1, "ISFINL": 0}

Factors = tuple[str | float, ...]  # to multiply: parameters' names, and numbers


class References:
    def __init__(self, stream: ControlStream, names: ModelNames) -> None:
        self.stream, self.names, self.columns = stream, names, stream.columns
        self.covariances = covariance_factors(stream, names)
        compartments = [] if stream.library is None else stream.library.compartments
        self.labels = stream.initials.subscripts | {("A", x.name.upper()): i for i, x in enumerate(compartments, 1)}
        is_reset = NOUGHT if stream.library is None else apply(">=", symbol("EVID"), number(3))
        self.starts_system = named("A_0FLG", apply("or", FIRST_RECORD, is_reset), 0)

    def labelled(self, array: str, subscript: CodeTerm) -> int | None:
        """The number that a label such as that of THETA(CL) stands for."""
        family = {"ERR": "EPS", "DADT": "A", "A_0": "A", "OMEGA": "ETA", "SIGMA": "EPS"}.get(array, array)
        return self.labels.get((family, subscript.detail)) if subscript.op == "reference" else None

    def scalar(self, name: str, block: str) -> CodeTerm | None:
        if name in self.columns:
            return self._data_item(self.columns[name], block)
        if name in _CONSTANTS:
            return number(_CONSTANTS[name])
        return self.starts_system if name == "A_0FLG" else None

    def _data_item(self, name: str, block: str) -> CodeTerm:
        item = symbol("row_time" if name == "TIME" and block in ("PK", "DES") else name)
        if block == "PK" and self.stream.code[block].calls == 1:
            return named(f"first_{name}", term("first", item), 0)
        return item

    def element(self, array: str, subscripts: Sequence[int], block: str, span: Span) -> CodeTerm:
        kind = {"ETA": "OMEGA", "EPS": "SIGMA", "ERR": "SIGMA"}.get(array, array)
        names = {"THETA": self.names.thetas, "OMEGA": self.names.etas, "SIGMA": self.names.epsilons}
        listed = names.get(kind, self.names.compartments if self.stream.library else [])
        spelt = f"{array}({','.join(map(str, subscripts))})"
        if len(subscripts) > (2 if array in ("OMEGA", "SIGMA") else 1):
            return refusal(span.error(f"`{spelt}` has too many subscripts."))
        if array == "ERR" and not listed:
            return refusal(span.error(SINGLE_SUBJECT))
        if not all(1 <= subscript <= len(listed) for subscript in subscripts):
            reason = "there is no such compartment" if array == "A" else f"${kind} gives no estimate for it"
            return refusal(span.error(f"The code uses `{spelt}`, but {reason}."))
        if array == "A" and block == "PK":
            return refusal(span.error("clinfit does not support amounts in $PK. Use them in $DES or $ERROR."))
        row, column = max(subscripts), min(subscripts)
        if array in ("THETA", "A"):
            return symbol(listed[row - 1])
        factors = self.covariances[f"{kind}({row},{column})"]
        if factors == (0.0,):
            return NOUGHT
        if array in ("OMEGA", "SIGMA"):
            return product_of(factors)
        return symbol(listed[row - 1]) if array == "ETA" else term("epsilon", detail=row - 1)

    def selected(self, array: str, label: str, block: str, span: Span) -> CodeTerm | None:
        """The element that a data item chooses, after `$ABBR REPLACE ETA(OCC)=ETA(4,5)`."""
        if (selection := self.stream.abbreviations.selections.get((array, label))) is None:
            return None
        item = self.scalar(selection[0], block) or refusal(span.error(f"`{selection[0]}` is dropped."))
        choices = [(value, index) for value, index in enumerate(selection[1], 1) if index]
        return total(apply("==", item, number(value)) * self.element(array, [i], block, span) for value, i in choices)


SINGLE_SUBJECT = (
    "With no EPS, NONMEM takes the data for one subject's and ETA for the residual error, which clinfit does not. "
    "Write that error with EPS and $SIGMA."
)


def covariance_factors(stream: ControlStream, names: ModelNames) -> dict[str, Factors]:
    """Each element of SIGMA and OMEGA, as a product of sds and a correlation."""
    found: dict[str, Factors] = {}
    for kind, blocks in (("SIGMA", stream.initials.sigmas), ("OMEGA", stream.initials.omegas)):
        for block, first, origin in placed(blocks):
            for i in range(len(block)):
                for j in range(-first, i + 1):
                    factors: Factors = (0.0,)
                    if j >= 0 and block.matrix[i, j]:
                        factors = names.sd(kind, origin + j), names.sd(kind, origin + i)
                        factors += (names.correlation(kind, origin + j, origin + i),) if j < i else ()
                    found[f"{kind}({first + i + 1},{first + j + 1})"] = factors
    return found


def product_of(factors: Factors) -> CodeTerm:
    terms = [symbol(factor) if isinstance(factor, str) else number(factor) for factor in factors]
    if len(terms) == 2 and terms[0] is terms[1]:
        return terms[0] ** 2
    return math.prod(terms, start=UNITY)
