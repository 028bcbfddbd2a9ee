"""The LLVM instructions for each elementwise operation.

In a template, {r} is the result and {0}, {1}, {2} are the operands. {F}, {B} and {I} are the types of a number, a
truth and a 64-bit integer, scalar or vector alike; {f} is the suffix of an intrinsic, and <<n>> the integer n.
Only `contract` relaxes IEEE arithmetic: it lets a product and a sum fuse, with one rounding.
"""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    NUMBER = "number"
    TRUTH = "truth"
    INDEX = "index"  # a whole number that all lanes share


class Instruction(NamedTuple):
    template: str
    operands: tuple[Kind, ...]
    result: Kind = Kind.NUMBER


_ONE = (Kind.NUMBER,)
_TWO = (Kind.NUMBER, Kind.NUMBER)
_TRUTHS = (Kind.TRUTH, Kind.TRUTH)

# Adding this to a double's bits moves the boundary between exponents from 1 to sqrt(1/2).
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_TO_SQRT_HALF = 0x3FF0000000000000 - _SQRT_HALF_BITS
# In a double near 2^52 the low bits are the integer part, which converts without a 64-bit conversion instruction.
_TWO_TO_52_BITS = 0x4330000000000000
_BIASED_ZERO_BITS = _TWO_TO_52_BITS + 1023

INTRINSICS = {"sqrt": 1, "fabs": 1, "floor": 1, "rint": 1, "sin": 1, "cos": 1, "atan": 1, "minimum": 2, "maximum": 2}


def _intrinsic(name: str) -> Instruction:
    operands = ", ".join(f"{{F}} {{{position}}}" for position in range(INTRINSICS[name]))
    return Instruction(f"{{r}} = call {{F}} @llvm.{name}.{{f}}({operands})", (Kind.NUMBER,) * INTRINSICS[name])


INSTRUCTIONS = {
    "add": Instruction("{r} = fadd contract {F} {0}, {1}", _TWO),
    "sub": Instruction("{r} = fsub contract {F} {0}, {1}", _TWO),
    "mul": Instruction("{r} = fmul contract {F} {0}, {1}", _TWO),
    "div": Instruction("{r} = fdiv {F} {0}, {1}", _TWO),
    "neg": Instruction("{r} = fneg contract {F} {0}", _ONE),
    "less": Instruction("{r} = fcmp olt {F} {0}, {1}", _TWO, Kind.TRUTH),
    "at_most": Instruction("{r} = fcmp ole {F} {0}, {1}", _TWO, Kind.TRUTH),
    "equal": Instruction("{r} = fcmp oeq {F} {0}, {1}", _TWO, Kind.TRUTH),
    "and": Instruction("{r} = and {B} {0}, {1}", _TRUTHS, Kind.TRUTH),
    "or": Instruction("{r} = or {B} {0}, {1}", _TRUTHS, Kind.TRUTH),
    "not": Instruction("{r} = xor {B} {0}, {true}", (Kind.TRUTH,), Kind.TRUTH),
    "select": Instruction("{r} = select {B} {0}, {F} {1}, {F} {2}", (Kind.TRUTH, *_TWO)),
    "sqrt": _intrinsic("sqrt"),
    "abs": _intrinsic("fabs"),
    "floor": _intrinsic("floor"),
    "round": _intrinsic("rint"),
    "sin": _intrinsic("sin"),
    "cos": _intrinsic("cos"),
    "atan": _intrinsic("atan"),
    "min": _intrinsic("minimum"),
    "max": _intrinsic("maximum"),
    "two_to": Instruction(
        f"""{{r}}.bias = bitcast {{I}} <<{_BIASED_ZERO_BITS}>> to {{F}}
        {{r}}.biased = fadd {{F}} {{0}}, {{r}}.bias
        {{r}}.bits = bitcast {{F}} {{r}}.biased to {{I}}
        {{r}}.shifted = shl {{I}} {{r}}.bits, <<52>>
        {{r}} = bitcast {{I}} {{r}}.shifted to {{F}}""",
        _ONE,
    ),
    "exponent": Instruction(
        f"""{{r}}.bits = bitcast {{F}} {{0}} to {{I}}
        {{r}}.moved = add {{I}} {{r}}.bits, <<{_TO_SQRT_HALF}>>
        {{r}}.field = lshr {{I}} {{r}}.moved, <<52>>
        {{r}}.embedded = or {{I}} {{r}}.field, <<{_TWO_TO_52_BITS}>>
        {{r}}.biased = bitcast {{I}} {{r}}.embedded to {{F}}
        {{r}}.bias = bitcast {{I}} <<{_BIASED_ZERO_BITS}>> to {{F}}
        {{r}} = fsub {{F}} {{r}}.biased, {{r}}.bias""",
        _ONE,
    ),
    "mantissa": Instruction(
        f"""{{r}}.bits = bitcast {{F}} {{0}} to {{I}}
        {{r}}.moved = add {{I}} {{r}}.bits, <<{_TO_SQRT_HALF}>>
        {{r}}.field = and {{I}} {{r}}.moved, <<{2**52 - 1}>>
        {{r}}.restored = add {{I}} {{r}}.field, <<{_SQRT_HALF_BITS}>>
        {{r}} = bitcast {{I}} {{r}}.restored to {{F}}""",
        _ONE,
    ),
}

# One step of an insertion sort in every lane at once. Slot i holds a vector of keys, then a vector of turns.
# Events arrive nearly in order, so a key seldom sinks more than a few slots.
INSERT_SORTED = """
define internal void @insert_sorted(ptr %slots, i64 %turn, {F} %key, {F} %label) {{
entry:
  %end = getelementptr [2 x {F}], ptr %slots, i64 %turn
  %end.label = getelementptr {F}, ptr %end, i64 1
  store {F} %key, ptr %end, align 8
  store {F} %label, ptr %end.label, align 8
  br label %head
head:
  %upper = phi ptr [%end, %entry], [%lower, %swap]
  %is_first = icmp eq ptr %upper, %slots
  br i1 %is_first, label %done, label %compare
compare:
  %lower = getelementptr {F}, ptr %upper, i64 -2
  %lower.key = load {F}, ptr %lower, align 8
  %upper.key = load {F}, ptr %upper, align 8
  %inverted = fcmp olt {F} %upper.key, %lower.key
  %any = call i1 @llvm.vector.reduce.or.v{W}i1({B} %inverted)
  br i1 %any, label %swap, label %done
swap:
  %lower.at = getelementptr {F}, ptr %lower, i64 1
  %upper.at = getelementptr {F}, ptr %upper, i64 1
  %lower.label = load {F}, ptr %lower.at, align 8
  %upper.label = load {F}, ptr %upper.at, align 8
  %small.key = select {B} %inverted, {F} %upper.key, {F} %lower.key
  %large.key = select {B} %inverted, {F} %lower.key, {F} %upper.key
  %small.label = select {B} %inverted, {F} %upper.label, {F} %lower.label
  %large.label = select {B} %inverted, {F} %lower.label, {F} %upper.label
  store {F} %small.key, ptr %lower, align 8
  store {F} %large.key, ptr %upper, align 8
  store {F} %small.label, ptr %lower.at, align 8
  store {F} %large.label, ptr %upper.at, align 8
  br label %head
done:
  ret void
}}
"""
