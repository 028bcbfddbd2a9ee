"""What every benchmark shares: clocks, the peers' environments, and the table it prints.

A script imports this module, writes one generator of table lines for each row, and ends with

    options = timing.parse(ROWS, __doc__)
    timing.print_table(["Work", "clinfit", "Peer", "Ratio"], (line for name in options.rows for line in ROWS[name]()))
"""

import argparse
import functools
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"
PEERS = Path(os.environ.get("CLINFIT_PEERS", HERE / ".peers")).resolve()
CLINFIT = Path(sys.executable).with_name("clinfit")
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS"], "1")

# Linux counts a parent's memory in its child's peak, so a bare interpreter starts the command and measures it.
_STOPWATCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Call:
    """Seconds taken by a call inside this process, and what it returned."""

    wall: float
    cpu: float
    value: Any


@dataclass(frozen=True)
class Command:
    """Seconds taken by a command and its children, the peak memory of the largest of them, and their output."""

    wall: float
    cpu: float
    megabytes: float
    stdout: str
    stderr: str


def call(work: Callable[[], Any], repeats: int = 3, warm: bool = True) -> Call:
    """The median times of `repeats` calls, after one untimed call if `warm`."""
    if warm:
        work()
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        value = work()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return Call(statistics.median(walls), statistics.median(cpus), value)


def command(arguments: Sequence[object], env: Mapping[str, str] | None = None, ok: Collection[int] = (0,)) -> Command:
    """Run a whole command, with `env` added to the environment. An exit status outside `ok` stops the benchmark."""
    words = [str(argument) for argument in arguments]
    with tempfile.NamedTemporaryFile("r") as measured:
        stopwatch = [sys.executable, "-S", "-c", _STOPWATCH, measured.name]
        done = subprocess.run(stopwatch + words, env={**os.environ, **(env or {})}, capture_output=True, text=True)
        if done.returncode not in ok:
            sys.exit(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
        wall, cpu, peak = map(float, measured.read().split())
    return Command(wall, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10), done.stdout, done.stderr)


def earlier() -> str:
    """The command of an earlier release."""
    return os.environ.get("CLINFIT_EARLIER") or sys.exit("Set CLINFIT_EARLIER to an earlier release's command.")


def _installed(name: str) -> Path:
    if not (PEERS / name).is_dir():
        sys.exit(f"{PEERS / name} does not exist. Run benchmarks/install-peers, or set CLINFIT_PEERS.")
    return PEERS / name


@functools.cache
def r_environment() -> dict[str, str]:
    """The variables of the activated R environment, read once so that no peer is charged for activation."""
    listing = command(["micromamba", "run", "-p", _installed("r"), "env", "-0"]).stdout
    return dict(entry.split("=", 1) for entry in listing.split("\0") if "=" in entry)


def r_command(script: Path, *arguments: object, env: Mapping[str, str] = ONE_THREAD) -> Command:
    """Run an R script as a whole command."""
    return command([_installed("r") / "bin" / "Rscript", script, *arguments], {**r_environment(), **env})


def last_json(done: Command) -> Any:
    """The JSON on the last line of standard output; peers chatter before it."""
    return json.loads(done.stdout.strip().splitlines()[-1])


def run_r(script: Path, *arguments: object) -> Any:
    """Run an R script that ends with `cat("\\n", jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA))`."""
    return last_json(r_command(script, *arguments))


def run_python(script: Path, *arguments: object) -> Any:
    """Run a script that ends with `print(json.dumps(result))` in the peers' Python, on one thread."""
    return last_json(command([_installed("python") / "bin" / "python", script, *arguments], ONE_THREAD))


def remembered(name: str, measure: Callable[[], Any], reuse: bool = False) -> Any:
    """Measure a peer and save the result as JSON; with `reuse`, read the saved result if there is one."""
    path = PEERS / "results" / f"{name}.json"
    if not (reuse and path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def parse(rows: Collection[str], description: str | None, flags: Mapping[str, str] | None = None) -> argparse.Namespace:
    """Read the names of the rows to run (all, if none is given), and any `flags`, each given with its help."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(rows)} (default: all)")
    for flag, meaning in (flags or {}).items():
        parser.add_argument(flag, action="store_true", help=meaning)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"no row is named {unknown[0]}; choose from {', '.join(rows)}")
    options.rows = options.rows or list(rows)
    return options


def hardware() -> str:
    """The processor, and the load that other work puts on it."""
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "narrow vectors")
    return (
        f"{os.cpu_count()} cores, {binding.get_host_cpu_name()} with {vectors}, {platform.system()}, "
        f"Python {platform.python_version()}; load average {os.getloadavg()[0]:.1f} at the start."
    )


def print_table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    """Print the hardware, then a Markdown table, each line as soon as it has been measured."""
    print(f"{hardware()}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for line in lines:
        print("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |", flush=True)
