"""The units in comments on $THETA, as in `; CL (L/h)`, as `label` lines."""

import re
from collections.abc import Collection, Sequence

from clinfit.graph.traversal import in_order
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.terms import CodeTerm

_BASE = r"[kmcdunpµμ]?(g|l|mol|m2)|[munpµμ]m|mcg|i?u|h|hrs?|hours?|mins?|s|d|days?|wks?|weeks?|y|yrs?|years?|mmhg"
_UNIT = re.compile(rf"[(\[]\s*((1|{_BASE})?(/({_BASE}))+|h|hrs?|hours?|mins?|days?|[mµμ]?l|[mµμn]g|mmhg)\s*[)\]]", re.I)
# After any numbering, one word: in `effect of CRCL (mL/min)` the unit is not the THETA's.
_ONE_WORD = re.compile(r"\W*((TH|THETA)?\W*\d+\W+)?(?P<word>\w+)\W*", re.I)
_OTHER_SCALE = re.compile(r"(?i)log|\bln|sqrt|\bvar")


def unit_lines(stream: ControlStream, names: Sequence[str], roots: Collection[CodeTerm]) -> list[str]:
    """`roots` are the model's terms.

    Such a comment often stands on the logarithm of what it names, so a THETA that is exponentiated gets no unit.
    """
    terms = in_order(roots, lambda part: part.args)
    exponents = [part.args[-1] for part in terms if part.op in ("exp", "inv_logit", "Phi", "^")]
    on_a_link = in_order(exponents, lambda part: () if part.op in ("log", "log10") else part.args)
    natural = _symbols(terms) - _symbols(on_a_link)
    lines = []
    for name, theta in zip(names, stream.initials.thetas, strict=True):
        unit = _UNIT.search(theta.label)
        if name not in natural or unit is None or _OTHER_SCALE.search(theta.label):
            continue
        if (before := _ONE_WORD.fullmatch(theta.label[: unit.start()])) and before["word"] not in stream.columns:
            lines.append(f"label {name} = [{'1' if unit[1].startswith('/') else ''}{unit[1]}]")
    return lines


def _symbols(terms: Collection[CodeTerm]) -> set[str]:
    return {part.detail for part in terms if part.op == "symbol"}
