"""What follows from the conditions of IF statements, whatever the data."""

import math
from collections import defaultdict
from itertools import islice, pairwise, product

from clinfit.graph.traversal import in_order
from clinfit.nmtran.terms import COMPARISONS, NOUGHT, UNITY, CodeTerm, apply, named

_LOGIC = ("and", "or", "not")
_MOST_CASES = 500


def is_impossible(condition: CodeTerm) -> bool:
    """Whether no values could meet it, as with `X > 1 and X <= 1`. False if that is too hard to tell."""
    parts = in_order([condition], lambda part: part.args if part.op in _LOGIC else ())
    tests = {part: _as_test(part) for part in parts if part.op not in _LOGIC}
    thresholds = defaultdict(set)
    for quantity, _, threshold in tests.values():
        thresholds[quantity].add(threshold)
    cases = [_telling_values(quantity, found) for quantity, found in thresholds.items()]
    for values in islice(product(*cases), _MOST_CASES):
        given, holds = dict(zip(thresholds, values, strict=True)), dict[CodeTerm, bool]()
        for part in parts:
            if part in tests:
                quantity, comparison, threshold = tests[part]
                holds[part] = COMPARISONS[comparison](given[quantity], threshold)
            else:
                truths = [holds[arg] for arg in part.args]
                holds[part] = all(truths) if part.op == "and" else any(truths) if part.op == "or" else not truths[0]
        if holds[condition]:
            return False
    return math.prod(map(len, cases)) <= _MOST_CASES


def _as_test(part: CodeTerm) -> tuple[CodeTerm, str, float]:
    """A condition as a quantity, a comparison, and the number that the quantity is compared with."""
    if part.op not in COMPARISONS:
        return part, "!=", 0
    left, right = part.args
    return (left - right, part.op, 0) if right.value is None else (left, part.op, right.value)


def _telling_values(quantity: CodeTerm, thresholds: set[float]) -> list[float]:
    """The few values that a quantity can have, or else one at each threshold and one on each side of it."""
    possible = outcomes(quantity)
    if len(constants := [each.value for each in possible if each.value is not None]) == len(possible):
        return constants
    ordered = sorted(thresholds)
    return [-math.inf, *ordered, *((low + high) / 2 for low, high in pairwise(ordered)), math.inf]


def _branches(part: CodeTerm) -> tuple[CodeTerm, ...]:
    return part.args[1:] if part.op == "ifelse" else part.args if part.op == "named" else ()


def outcomes(choice: CodeTerm) -> list[CodeTerm]:
    """The terms among which a chain of `ifelse` chooses."""
    return [part for part in in_order([choice], _branches) if not _branches(part)]


def when(choice: CodeTerm, outcome: CodeTerm) -> CodeTerm:
    """The condition under which a chain of `ifelse` gives this outcome."""
    found: dict[CodeTerm, CodeTerm] = {}
    for part in in_order([choice], _branches):
        if part.op == "ifelse":
            condition, if_true, if_false = part.args[0], found[part.args[1]], found[part.args[2]]
            if if_true is UNITY:
                found[part] = apply("or", condition, if_false)
            else:
                otherwise = apply("and", apply("not", condition), if_false)
                found[part] = apply("or", apply("and", condition, if_true), otherwise)
        else:
            found[part] = found[part.args[0]] if part.op == "named" else UNITY if part is outcome else NOUGHT
    return found[choice]


def without(choice: CodeTerm, outcome: CodeTerm) -> CodeTerm:
    """A chain of `ifelse` without an outcome that it cannot give."""
    found: dict[CodeTerm, CodeTerm] = {}
    for part in in_order([choice], _branches):
        kept = [found[branch] for branch in _branches(part) if found[branch] is not outcome]
        if part.op == "named":
            found[part] = named(part.detail[0], kept[0], part.detail[1]) if kept else outcome
        elif part.op == "ifelse":
            found[part] = apply("ifelse", part.args[0], *kept) if len(kept) == 2 else kept[0] if kept else outcome
        else:
            found[part] = part
    return found[choice]


def given(choice: CodeTerm, known: CodeTerm) -> CodeTerm:
    """The branch that a chain of `ifelse` takes where this condition holds, as far as that decides it."""
    while (inner := choice.meaning).op == "ifelse":
        condition, if_true, if_false = inner.args
        if is_impossible(apply("and", known, condition)):
            choice = if_false
        elif is_impossible(apply("and", known, apply("not", condition))):
            choice = if_true
        else:
            break
    return choice
