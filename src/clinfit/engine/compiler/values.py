"""LLVM values under construction: their names and types, the lines of each loop, and conversions between kinds."""

import re
import struct
from collections import defaultdict
from functools import cache
from itertools import count
from typing import NamedTuple

from clinfit.engine.compiler.instructions import Kind
from clinfit.graph.node import Loop, Node

# LLVM's work grows as the square of a block's length, so long runs of lines are cut by a branch that is always taken.
_LONGEST_RUN = 400
OPENING, CLOSING = "%goes_on = icmp ne ptr %buffers, null", "br label %leave\nleave:\nret void"


class Register(NamedTuple):
    name: str
    kind: Kind
    loop: Loop | None  # where it is defined; numbers and truths are vectors inside any loop


@cache
def types(width: int, is_vector: bool) -> dict[str, str]:
    """What the placeholders of a template stand for."""
    if not is_vector:
        return {"F": "double", "B": "i1", "I": "i64", "f": "f64", "true": "true"}
    shapes = {"F": f"<{width} x double>", "B": f"<{width} x i1>", "I": f"<{width} x i64>", "J": f"<{width} x i32>"}
    return shapes | {"f": f"v{width}f64", "true": "splat (i1 true)", "W": str(width)}


@cache
def _with_integers(template: str, is_vector: bool) -> str:
    return re.sub(r"<<(\d+)>>", r"splat (i64 \1)" if is_vector else r"\1", template)


def _literal(value: float, kind: Kind, is_vector: bool) -> str:
    if kind is Kind.INDEX:
        return str(int(value))
    if kind is Kind.TRUTH:
        scalar_type, text = "i1", "true" if value else "false"
    else:
        scalar_type, text = "double", "0x" + struct.pack(">d", value).hex().upper()
    return f"splat ({scalar_type} {text})" if is_vector else text


class Values:
    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: dict[Loop | None, list[str]] = defaultdict(list)
        self.registers: dict[Node, Register | Node] = {}  # a node here is a constant, written out at each use
        self._converted: dict[tuple[Register, Kind, bool], str] = {}
        self._serial = count()
        self.type_of: dict[str, str] = {}  # of each name that has been an operand

    def fresh(self) -> str:
        return f"%v{next(self._serial)}"

    def emit(self, loop: Loop | None, template: str, *operands: object, vector: bool | None = None) -> str:
        """Add a template's lines to a loop's body, and return the name of their result."""
        is_vector = loop is not None if vector is None else vector
        name = self.fresh()
        text = _with_integers(template, is_vector).format(*operands, r=name, **types(self.width, is_vector))
        lines = self.lines[loop]
        if len(lines) % _LONGEST_RUN == _LONGEST_RUN - 1:
            lines.append(f"br i1 %goes_on, label {name}.onward, label %leave\n{name[1:]}.onward:")
        lines.append(text)
        return name

    def splat(self, loop: Loop | None, scalar: str, scalar_type: str = "double") -> str:
        template = """{r}.first = insertelement <{W} x {1}> poison, {1} {0}, i64 0
            {r} = shufflevector <{W} x {1}> {r}.first, <{W} x {1}> poison, {J} zeroinitializer"""
        return self.emit(loop, template, scalar, scalar_type, vector=True)

    def operand(self, node: Node, kind: Kind = Kind.NUMBER, vector: bool = True) -> str:
        """A node's value in the form asked for. A conversion is made once, beside the value's definition."""
        register = self.registers[node]
        if isinstance(register, Node):
            return _literal(register.detail, kind, vector)
        key = (register, kind, vector)
        if key not in self._converted:
            name = self._converted[key] = self._convert(register, kind, vector)
            shapes = types(self.width, vector)
            self.type_of[name] = {Kind.NUMBER: shapes["F"], Kind.TRUTH: shapes["B"], Kind.INDEX: "i64"}[kind]
        return self._converted[key]

    def _convert(self, register: Register, kind: Kind, vector: bool) -> str:
        name, loop = register.name, register.loop
        if register.kind is Kind.INDEX:
            if kind is Kind.INDEX:
                return name
            return self.splat(loop, self.emit(loop, "{r} = sitofp i64 {0} to double", name))
        if register.kind is not kind:
            to_truth = "{r} = fcmp une {F} {0}, zeroinitializer"
            name = self.emit(loop, to_truth if kind is Kind.TRUTH else "{r} = uitofp {B} {0} to {F}", name)
        return self.splat(None, name, "i1" if kind is Kind.TRUTH else "double") if vector and loop is None else name
