"""Lines of a kernel as a function of their own, whose inputs and results pass through a frame on the stack."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from clinfit.engine.compiler.values import Values, types

_NAME = r"%[\w.]+"


class Outlined(NamedTuple):
    frame: str  # for the caller's first block
    call: list[str]  # in the place of the lines
    body: str  # of the function, whose one argument is %buffers


def outline(lines: str, results: Sequence[str], values: Values, entry: str) -> Outlined:
    """`entry` points to the function's address. Results are NaN if the function should fail to write them."""
    assert "%buffer" not in lines, "a late branch may not touch a buffer"
    defined = set(re.findall(rf"({_NAME}) = ", lines))
    used = dict.fromkeys(re.findall(_NAME, lines))
    inputs = [name for name in used if name in values.type_of and name not in defined]
    outputs = [name for name in dict.fromkeys(results) if name in defined]
    frame, vector = values.fresh(), types(values.width, True)["F"]
    places = {name: place for place, name in enumerate([*inputs, *outputs])}

    def pointer(base: str, name: str) -> str:
        return f"{frame}.{places[name]} = getelementptr {vector}, ptr {base}, i64 {places[name]}"

    def stores(names: list[str]) -> list[str]:
        return [f"store {values.type_of[name]} {name}, ptr {frame}.{places[name]}" for name in names]

    def loads(names: list[str]) -> list[str]:
        return [f"{name} = load {values.type_of[name]}, ptr {frame}.{places[name]}" for name in names]

    call = [
        *(pointer(frame, name) for name in places),
        f"call void @llvm.memset.p0.i64(ptr {frame}, i8 -1, i64 {8 * values.width * len(places)}, i1 false)",
        *stores(inputs),
        f"{frame}.function = load atomic ptr, ptr {entry} acquire, align 8",
        f"call void {frame}.function(ptr {frame})",
        *loads(outputs),
    ]
    body = [*(pointer("%buffers", name) for name in places), *loads(inputs), lines, *stores(outputs)]
    return Outlined(f"{frame} = alloca {vector}, i64 {len(places)}", call, "\n".join(body))
