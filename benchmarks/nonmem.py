"""NONMEM's control streams, fitted as they are, beside the seconds and the objectives in NONMEM's own listings.

FOLDER holds NAME/run.mod and NAME/data.txt for each run. INDEX is a CSV file with the columns `name`, `objective` and
`nonmem_seconds`. NONMEM's seconds are from its users' machines, so a ratio is no more than a rough comparison.
"""

import argparse
import csv
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import timing

import clinfit
from clinfit.engine.compiler import kernel

FLOOR = 5  # the least ratio that is aimed at


def fit(folder: Path) -> clinfit.Fit:
    return clinfit.fit(folder / "run.mod", folder / "data.txt", seed=1, threads=1)


def lines(folder: Path, runs: list[dict[str, str]]) -> Iterator[list[str]]:
    for run in {run.get("method"): run for run in sorted(runs, key=seconds, reverse=True)}.values():
        fit(folder / run["name"])  # the quickest run of each method does its imports
    ratios = []
    for run in runs:
        kernel._machine_code.cache_clear()  # a run pays for its own compiling, though it was one of those above
        call = timing.call(partial(fit, folder / run["name"]), repeats=1, warm=False)
        excess = call.value.to_dict()["objective"] - float(run["objective"])
        ratios.append(seconds(run) / call.cpu)
        yield [run["name"], f"{call.cpu:.2f}", f"{seconds(run):.1f}", f"{ratios[-1]:.1f}", f"{excess:+.3f}"]
    yield ["Median", "", "", f"{statistics.median(ratios):.1f}", ""]
    yield [f"Runs under {FLOOR}x", "", "", f"{sum(ratio < FLOOR for ratio in ratios)} of {len(ratios)}", ""]


def seconds(run: dict[str, str]) -> float:
    return float(run["nonmem_seconds"] or 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("index", type=Path, metavar="INDEX")
    parser.add_argument("--over", type=float, default=0, metavar="SECONDS", help="only runs that took NONMEM longer")
    parser.add_argument("--skip", nargs="+", default=[], metavar="NAME", help="runs to leave out")
    options = parser.parse_args()
    with options.index.open(newline="") as file:
        runs = [run for run in csv.DictReader(file) if seconds(run) > options.over and run["name"] not in options.skip]
    header = ["Run", "clinfit, CPU s", "NONMEM, s", "Ratio", "Objective less NONMEM's"]
    timing.print_table(header, lines(options.folder, runs))
