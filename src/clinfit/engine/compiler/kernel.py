"""Machine code for the host's CPU, and the means to call it."""

import _thread
import ctypes
import math
import os
import threading
import weakref
from collections.abc import Sequence
from functools import cache, lru_cache, partial

import llvmlite.binding as llvm
import numpy as np

from clinfit.engine.compiler.render import render
from clinfit.graph.loops import Buffer
from clinfit.graph.node import Node

_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # a call through this releases the GIL
# Code that is not optimised compiles in a third of the time, and runs half as fast.
_WORTH_OPTIMISING = 1e5  # turns of a kernel's main loop


@cache
def _host_features() -> llvm.FeatureMap:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_features()


def vector_width(is_long: bool) -> int:
    """The number of lanes. A long job takes two registers' worth, which hides latency but compiles more slowly.

    Any width runs on any CPU, so CLINFIT_LANES lets one machine test them all.
    """
    features = _host_features()
    native = 8 if features.get("avx512f") else 4 if features.get("avx") else 2
    return int(os.environ.get("CLINFIT_LANES", min(2 * native, 8) if is_long else native))


@lru_cache(maxsize=32)
def _machine_code(text: str, is_optimised: bool) -> tuple[llvm.ExecutionEngine, int]:
    """The graph has already shared and hoisted what it can, so LLVM's slow middle passes are left out."""
    features = _host_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features, opt=2 if is_optimised else 0, jit=True
    )
    module = llvm.parse_assembly(text)
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine, engine.get_function_address("kernel")


class _LatePart:
    """Until it is first called, the address that a kernel calls is that of a function which compiles the real one."""

    def __init__(self, entry: Buffer, text: str) -> None:
        assert entry.data is not None
        self._text, self._entry, self._lock = text, entry.data.view(np.uintp), threading.Lock()
        self._engine: llvm.ExecutionEngine | None = None
        self._stub = _Function(partial(_LatePart._first_call, weakref.proxy(self)))
        self._entry[0] = ctypes.cast(self._stub, ctypes.c_void_p).value or 0

    def _first_call(self, frame: int) -> None:
        try:
            self._compile_and_run(frame)
        except KeyboardInterrupt:  # it cannot pass through compiled code, so it is sent again
            self._compile_and_run(frame)
            threading.Timer(0.05, _thread.interrupt_main).start()

    def _compile_and_run(self, frame: int) -> None:
        with self._lock:
            if self._engine is None:
                self._engine, self._entry[0] = _machine_code(self._text, True)
        _Function(int(self._entry[0]))(frame)


class Kernel:
    """A compiled program. It keeps no state between calls, so threads may share it, each with a `Call` of its own.

    `turns` is about how often its main loop will turn over all its calls, where that is known.
    """

    def __init__(
        self, stores: Sequence[Node], arguments: Sequence[Buffer], width: int, turns: float = math.inf
    ) -> None:
        text, self.buffers, late_parts = render(stores, arguments, width)
        self._late_parts = [_LatePart(*part) for part in late_parts.items()]
        self._engine, self.address = _machine_code(text, turns > _WORTH_OPTIMISING)
        self.function = _Function(self.address)

    def bind(self, **arrays: np.ndarray) -> "Call":
        return Call(self, arrays)

    def __call__(self, **arrays: np.ndarray) -> dict[str, np.ndarray]:
        return self.bind(**arrays)()


class Call:
    """A kernel with its memory. Arguments that are not given start as zeros; `arrays` holds them all by name.

    Compiled callers pass `table`, the buffers' addresses, to `address`, and may point an argument elsewhere first.
    """

    def __init__(self, kernel: Kernel, given: dict[str, np.ndarray]) -> None:
        self.kernel = kernel
        self.address = kernel.address
        self._memory = [_memory_for(buffer, given.get(buffer.name)) for buffer in kernel.buffers]
        pairs = zip(kernel.buffers, self._memory, strict=True)
        self.arrays = {buffer.name: memory for buffer, memory in pairs if buffer.data is None and not buffer.scratch}
        self.table = np.array([memory.ctypes.data for memory in self._memory], dtype=np.int64)
        self._table_address = self.table.ctypes.data

    def __call__(self) -> dict[str, np.ndarray]:
        self.kernel.function(self._table_address)
        return self.arrays


def _memory_for(buffer: Buffer, given: np.ndarray | None) -> np.ndarray:
    if buffer.data is not None:
        return buffer.data
    if given is None:
        return np.zeros(buffer.size)
    assert given.size == buffer.size and given.dtype == np.float64 and given.flags.c_contiguous, buffer.name
    return given
