"""A program of stores to one LLVM function, `void kernel(double **buffers)`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clinfit.engine.compiler.instructions import INSERT_SORTED, INSTRUCTIONS, INTRINSICS, Kind
from clinfit.engine.compiler.outline import outline
from clinfit.engine.compiler.schedule import EndOfCondition, Schedule
from clinfit.engine.compiler.values import CLOSING, OPENING, Register, Values, types
from clinfit.graph.loops import Buffer, LateBranch
from clinfit.graph.node import ONE, Loop, Node

_DECLARATIONS = """
declare i1 @llvm.vector.reduce.or.v{W}i1({B})
declare double @llvm.vector.reduce.fadd.{f}(double, {F})
declare {F} @llvm.masked.load.{f}.p0(ptr, i32, {B}, {F})
declare void @llvm.masked.store.{f}.p0({F}, ptr, i32, {B})
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
"""


class Program(NamedTuple):
    text: str
    buffers: list[Buffer]  # in the order that it expects them: the arguments come first
    late_parts: dict[Buffer, str]  # the module of each late branch, by the buffer that is to hold its address


def render(stores: Sequence[Node], arguments: Sequence[Buffer], width: int) -> Program:
    renderer = _Renderer(Schedule(stores), arguments, width)
    return Program(renderer.module(), list(renderer.slots), renderer.late_parts)


class _Renderer:
    """Elementwise nodes come from the table of instructions; each other op has a method of its name."""

    def __init__(self, schedule: Schedule, arguments: Sequence[Buffer], width: int) -> None:
        self.schedule = schedule
        self.values = Values(width)
        self.emit, self.operand = self.values.emit, self.values.operand
        self.slots = {buffer: slot for slot, buffer in enumerate(arguments)}
        self.labels: dict[Loop, str] = {}
        self.live_lanes: dict[Loop | None, str | None] = {None: None}
        self.sums: dict[Node, str] = {}
        self.pool = Buffer("constants", 0)
        self.pooled: dict[Node, str] = {}
        self.late_parts: dict[Buffer, str] = {}
        self.frames: list[str] = []
        self.body_starts: dict[Loop, int] = {}

    def module(self) -> str:
        for step in self.schedule.steps:
            if isinstance(step, Loop):
                self._close(step)
            elif isinstance(step, EndOfCondition):
                self._test(step.loop)
            else:
                self.values.registers[step] = self._define(step)
        self.pool.data = np.array([constant.detail for constant in self.pooled], dtype=np.float64)
        pointers = [
            f"%slot{slot} = getelementptr ptr, ptr %buffers, i64 {slot}\n%buffer{slot} = load ptr, ptr %slot{slot}"
            for slot in self.slots.values()
        ]
        return self._function("\n".join([*self.frames, *pointers, *self.values.lines[None]]))

    def _function(self, body: str) -> str:
        return f"{self._preamble()}\ndefine void @kernel(ptr %buffers) nounwind {{\n{OPENING}\n{body}\n{CLOSING}\n}}\n"

    def _preamble(self) -> str:
        scalar, vector = types(self.values.width, False), types(self.values.width, True)
        lines = [_DECLARATIONS.format(**vector)]
        for shape in (scalar, vector):
            for name, arity in INTRINSICS.items():
                lines.append(f"declare {shape['F']} @llvm.{name}.{shape['f']}({', '.join([shape['F']] * arity)})")
        if any(isinstance(step, Node) and step.op == "ranking" for step in self.schedule.steps):
            lines.append(INSERT_SORTED.format(**vector))
        return "\n".join(lines)

    def _define(self, node: Node) -> Register | Node:
        if node.op == "constant":
            return node
        if node in self.schedule.stand_ins:
            return self.values.registers[self.schedule.stand_ins[node]]
        if (instruction := INSTRUCTIONS.get(node.op)) is not None:
            kinds = zip(node.args, instruction.operands, strict=True)
            operands = [self.operand(*pair) if node.loop is not None else self._scalar(*pair) for pair in kinds]
            return Register(self.emit(node.loop, instruction.template, *operands), instruction.result, node.loop)
        kind = Kind.INDEX if node.op in ("index", "address", "load_index") else Kind.NUMBER
        return Register(getattr(self, f"_{node.op}")(node), kind, node.loop)

    def _scalar(self, node: Node, kind: Kind) -> str:
        """Outside the loops, constants are read from memory. Those that come from the data, such as a parameter's
        scale, then leave the text as it was, and a refit to other responses reuses the machine code."""
        if node.op != "constant" or kind is not Kind.NUMBER:
            return self.operand(node, kind, False)
        if node not in self.pooled:
            template = "{r}.at = getelementptr double, ptr {0}, i64 {1}\n{r} = load double, ptr {r}.at"
            self.pooled[node] = self.emit(None, template, self._base(self.pool), len(self.pooled))
        return self.pooled[node]

    # Loops

    def _label(self, loop: Loop | None) -> str:
        assert loop is not None
        return self.labels.setdefault(loop, f"loop{len(self.labels)}")

    def _index(self, node: Node) -> str:
        return f"%{self._label(node.loop)}.turn"

    def _lane(self, node: Node) -> str:
        lanes = ", ".join(f"double {float(lane)}" for lane in range(self.values.width))
        return self.emit(node.loop, "{r} = bitcast {F} <{0}> to {F}", lanes)

    def _carry(self, node: Node) -> str:
        return self.values.fresh()

    def _test(self, loop: Loop) -> None:
        """Find the lanes that take this turn, and leave the loop if there are none."""
        live = self.live_lanes[loop.parent]
        if loop.condition is not ONE:
            wanted = self.operand(loop.condition, Kind.TRUTH)
            live = wanted if live is None else self.emit(loop, "{r} = and {B} {0}, {1}", live, wanted)
            template = """{r} = call i1 @llvm.vector.reduce.or.v{W}i1({B} {0})
                br i1 {r}, label %{1}.body, label %{1}.exit
                {1}.body:"""
            self.emit(loop, template, live, self._label(loop))
            self.values.type_of[live] = types(self.values.width, True)["B"]
        self.live_lanes[loop], self.body_starts[loop] = live, len(self.values.lines[loop])

    def _where_live(self, loop: Loop | None, value: str, otherwise: str) -> str:
        live = self.live_lanes[loop]
        if live is None:
            return value
        return self.emit(loop, "{r} = select {B} {0}, {F} {1}, {F} {2}", live, value, otherwise)

    def _close(self, loop: Loop) -> None:
        """Wrap the lines gathered for a loop in its control flow, and place it in its parent."""
        if isinstance(loop, LateBranch):
            self._set_aside(loop)
        carried = [self._next_carried(loop, carry) for carry in self.schedule.carries[loop]]
        for result in self.schedule.results[loop]:
            if result.op == "total":
                carried.append(self._next_sum(loop, result))
            else:
                self._insert_sorted(loop, result)
        name, vector = self._label(loop), types(self.values.width, True)["F"]
        count = self.operand(loop.count, Kind.INDEX)
        self.values.lines[loop.parent] += [
            f"br label %{name}.enter\n{name}.enter:\nbr label %{name}.head\n{name}.head:",
            f"%{name}.turn = phi i64 [0, %{name}.enter], [%{name}.next, %{name}.latch]",
            *(
                f"{now} = phi {vector} [{first}, %{name}.enter], [{then}, %{name}.latch]"
                for now, first, then in carried
            ),
            f"%{name}.more = icmp slt i64 %{name}.turn, {count}",
            f"br i1 %{name}.more, label %{name}.test, label %{name}.exit\n{name}.test:",
            *self.values.lines.pop(loop, []),
            f"br label %{name}.latch\n{name}.latch:\n%{name}.next = add nsw i64 %{name}.turn, 1",
            f"br label %{name}.head\n{name}.exit:",
        ]

    def _set_aside(self, loop: Loop) -> None:
        """Move a branch's body to a module of its own, and call that through an address in memory."""
        results = [self.operand(total.args[0]) for total in self.schedule.results[loop]]
        lines, start, entry = self.values.lines[loop], self.body_starts[loop], Buffer.of(np.zeros(1))
        part = outline("\n".join(lines[start:]), results, self.values, self._base(entry))
        lines[start:] = part.call
        self.frames.append(part.frame)
        self.late_parts[entry] = self._function(part.body)

    def _next_carried(self, loop: Loop, carry: Node) -> tuple[str, str, str]:
        now = self.operand(carry)
        return now, self.operand(carry.args[0]), self._where_live(loop, self.operand(carry.detail.next), now)

    def _next_sum(self, loop: Loop, total: Node) -> tuple[str, str, str]:
        now = self.sums[total] = self.values.fresh()
        term = self._where_live(loop, self.operand(total.args[0]), "zeroinitializer")
        return now, "zeroinitializer", self.emit(loop, INSTRUCTIONS["add"].template, now, term)

    def _insert_sorted(self, loop: Loop, ranking: Node) -> None:
        key = self._where_live(loop, self.operand(ranking.args[0]), "splat (double 0x7FF0000000000000)")
        turn = self._index(loop.index)
        label = self.values.splat(loop, self.emit(loop, "{r} = sitofp i64 {0} to double", turn))
        template = "call void @insert_sorted(ptr {0}, i64 {1}, {F} {2}, {F} {3})"
        self.emit(loop, template, self._base(ranking.detail[1]), turn, key, label)

    def _final(self, node: Node) -> str:
        value = self.operand(node.args[0])
        if node.loop is not None:
            return value
        return self.emit(None, "{r} = extractelement {F} {0}, i64 0", value, vector=True)

    def _total(self, node: Node) -> str:
        if node.loop is not None:
            return self.sums[node]
        template = "{r} = call reassoc double @llvm.vector.reduce.fadd.{f}(double -0.0, {F} {0})"
        return self.emit(None, template, self.sums[node], vector=True)

    def _ranking(self, node: Node) -> str:
        return "ranking"  # it only orders the reads that follow

    def _ranked(self, node: Node) -> str:
        template = """{r}.at = getelementptr [2 x {F}], ptr {0}, i64 {1}, i64 1
            {r} = load {F}, ptr {r}.at, align 8"""
        return self.emit(node.loop, template, self._base(node.detail), self.operand(node.args[1], Kind.INDEX))

    # Memory

    def _base(self, buffer: Buffer) -> str:
        return f"%buffer{self.slots.setdefault(buffer, len(self.slots))}"

    def _address(self, node: Node) -> str:
        position, strides = str(node.detail[0]), node.detail[1]
        for index, stride in zip(node.args, strides, strict=True):
            template = "{r}.step = mul nsw i64 {0}, {1}\n{r} = add nsw i64 {r}.step, {2}"
            position = self.emit(node.loop, template, self.operand(index, Kind.INDEX), stride, position)
        return position

    def _pointer(self, node: Node, position: str | None = None) -> str:
        position = position or self.operand(node.args[0], Kind.INDEX)
        return self.emit(node.loop, "{r} = getelementptr double, ptr {0}, i64 {1}", self._base(node.detail), position)

    def _load(self, node: Node) -> str:
        if node.detail.data is None and (live := self.live_lanes[node.loop]) is not None:
            template = "{r} = call {F} @llvm.masked.load.{f}.p0(ptr {0}, i32 8, {B} {1}, {F} zeroinitializer)"
            return self.emit(node.loop, template, self._pointer(node), live)
        return self.emit(node.loop, "{r} = load {F}, ptr {0}, align 8", self._pointer(node))

    def _load_index(self, node: Node) -> str:
        template = "{r}.number = load double, ptr {0}\n{r} = fptosi double {r}.number to i64"
        return self.emit(node.loop, template, self._pointer(node))

    def _store(self, node: Node) -> str:
        value = self.operand(node.args[1], vector=node.loop is not None)
        if (live := self.live_lanes[node.loop]) is None:
            return self.emit(node.loop, "store {F} {0}, ptr {1}, align 8", value, self._pointer(node))
        template = "call void @llvm.masked.store.{f}.p0({F} {0}, ptr {1}, i32 8, {B} {2})"
        return self.emit(node.loop, template, value, self._pointer(node), live)

    def _lane_pointers(self, node: Node) -> list[str]:
        safe = self._where_live(node.loop, self.operand(node.args[0]), "zeroinitializer")
        positions = self.emit(node.loop, "{r} = fptosi {F} {0} to {J}", safe)
        template = "{r}.narrow = extractelement {J} {0}, i64 {1}\n{r} = sext i32 {r}.narrow to i64"
        return [self._pointer(node, self.emit(node.loop, template, positions, i)) for i in range(self.values.width)]

    def _gather(self, node: Node) -> str:
        gathered = "poison"
        for lane, pointer in enumerate(self._lane_pointers(node)):
            template = "{r}.one = load double, ptr {0}\n{r} = insertelement {F} {1}, double {r}.one, i64 {2}"
            gathered = self.emit(node.loop, template, pointer, gathered, lane)
        return gathered

    def _table(self, node: Node) -> str:
        """Scalars laid out in memory, for lanes to gather."""
        template = "{r} = getelementptr double, ptr {0}, i64 {1}\nstore double {2}, ptr {r}"
        for place, entry in enumerate(node.args):
            self.emit(None, template, self._base(node.detail), place, self._scalar(entry, Kind.NUMBER))
        return "table"  # it only orders the reads that follow

    def _scatter_add(self, node: Node) -> str:
        terms = self._where_live(node.loop, self.operand(node.args[1]), "zeroinitializer")
        for lane, pointer in enumerate(self._lane_pointers(node)):  # one by one, since two lanes may share a place
            template = """{r}.term = extractelement {F} {0}, i64 {1}
                {r}.old = load double, ptr {2}
                {r} = fadd double {r}.old, {r}.term
                store double {r}, ptr {2}"""
            self.emit(node.loop, template, terms, lane, pointer)
        return terms

    def _clear(self, node: Node) -> str:
        buffer, start, stop = node.detail
        template = """{r} = getelementptr double, ptr {0}, i64 {1}
            call void @llvm.memset.p0.i64(ptr {r}, i8 0, i64 {2}, i1 false)"""
        return self.emit(None, template, self._base(buffer), start, 8 * (stop - start))
