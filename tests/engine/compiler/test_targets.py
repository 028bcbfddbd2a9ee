"""The generated code compiles for the systems and processors that users have, whichever this one is."""

import sys
from functools import cache

import llvmlite.binding as llvm
import polars as pl
import pytest
from elementwise import compiled
from engine_shortcuts import Density, prepared_model

from clinfit.engine.compiler import kernel
from clinfit.graph.functions import MODEL_FUNCTIONS, add_up

# How a file starts, and where and how it names its machine.
ELF_X86, ELF_ARM = (b"\x7fELF", 18, b"\x3e\x00"), (b"\x7fELF", 18, b"\xb7\x00")
MACH_X86, MACH_ARM = (b"\xcf\xfa\xed\xfe", 4, b"\x07\x00\x00\x01"), (b"\xcf\xfa\xed\xfe", 4, b"\x0c\x00\x00\x01")
# The triple, the processor, its lanes, and the marks of its object files. On Windows, llvmlite loads ELF.
TARGETS = {
    "Windows": ("x86_64-pc-windows-msvc-elf", "haswell", 4, ELF_X86),
    "Windows with no AVX": ("x86_64-pc-windows-msvc-elf", "x86-64", 2, ELF_X86),
    "Windows on Arm": ("aarch64-pc-windows-msvc-elf", "generic", 2, ELF_ARM),
    "macOS on Intel": ("x86_64-apple-darwin22", "skylake", 4, MACH_X86),
    "macOS on Apple silicon": ("arm64-apple-darwin23", "apple-m1", 4, MACH_ARM),
    "Linux on Arm": ("aarch64-unknown-linux-gnu", "neoverse-n1", 2, ELF_ARM),
}

# A solver with its late branch, events sorted by a lag, and a factor that is looked up.
MODEL = """
DV ~ normal(central/V, sigma)
d/dt(depot) = -ka*depot
d/dt(central) = ka*depot - vmax*central/(V + central)
lag(depot) = tlag
log(tlag) ~ 1 + (1 | ID)
log(V) ~ 1 + site
log(ka) + log(vmax) ~ 1
"""
RECORDS = pl.DataFrame(
    {"ID": subject, "site": f"s{subject // 2}", "TIME": time, "AMT": amount, "DV": None if amount else 1 + time / 9}
    for subject in range(41)
    for time, amount in [(0, 10), (1, 0), (2, 10), (4, 0)]
)


@cache
def modules(lanes):
    """The text of every module behind that model's density, and behind each function with its derivative."""
    texts, render = [], kernel.render

    def recording(*arguments):
        program = render(*arguments)
        texts.extend([program.text, *program.late_parts.values()])
        return program

    def every_function(x):
        return add_up(build(*(x + shift for shift in range(fewest))) for build, fewest, _ in MODEL_FUNCTIONS.values())

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLINFIT_LANES", str(lanes))
        patch.setattr(kernel, "render", recording)
        Density(prepared_model(MODEL, RECORDS))
        compiled(every_function, [0.5], width=lanes, with_gradient=True)
    return texts


def test_the_modules_hold_every_kind_of_instruction():
    text = "".join(modules(2))
    for mark in ["@insert_sorted", "load atomic", "masked.load", "masked.store", "fptosi", "llvm.sin", "llvm.memset"]:
        assert any(mark in line and not line.startswith("declare") for line in text.splitlines()), mark


@pytest.mark.skipif(sys.platform == "win32", reason="there llvmlite makes ELF for every target")
@pytest.mark.parametrize("optimisation", [0, 2])
@pytest.mark.parametrize("target", TARGETS)
def test_the_code_compiles_for_other_machines(target, optimisation):
    triple, processor, lanes, (start, place, machine_mark) = TARGETS[target]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=processor, opt=optimisation, jit=True)
    for text in modules(lanes):
        code = machine.emit_object(llvm.parse_assembly(text))
        assert code.startswith(start) and code[place:].startswith(machine_mark)
