"""Simulation-based calibration of the sampler, with default settings: 500 replicates of each model.

Default priors are scaled to the data and cannot be drawn from, so their rows simulate from fixed values, and have no
ranks. CLINFIT_REPLICATES sets another count. Replicates are kept in the peers' folder of results, so an interrupted or
lengthened run goes on. Delete them to start afresh.
"""

import os
from collections.abc import Iterator

import calibration_designs as designs
import polars as pl
import timing

import clinfit

REPLICATES = int(os.environ.get("CLINFIT_REPLICATES", 500))
ROWS = {
    "oral": (designs.ORAL, designs.oral, {}),
    "sparse": (designs.SPARSE, designs.sparse, {"lloq": 1.0}),
    "ode": (designs.ODE, designs.ode, {}),
    "crossed": (designs.CROSSED, designs.crossed, {}),
    "lag": (designs.LAG, designs.lag, {}),
    "turnover": (designs.TURNOVER, designs.turnover, {}),
}
ROWS |= {
    f"{name}-defaults": (designs.without_priors(ROWS[name][0]), ROWS[name][1], ROWS[name][2] | {"set": truth})
    for name, truth in designs.TRUTHS.items()
}
HEADER = ["Model", "Parameters", "Converged", "Coverage", "Largest bias / MC error", "Smallest rank p", "CPU s a fit"]


def lines(names: list[str], seed: int, threads: int | None) -> Iterator[list[object]]:
    folder = timing.PEERS / "results"
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        model, design, options = ROWS[name]
        stem = folder / f"calibration-{name}-{seed}"
        files = {"out": stem.with_suffix(".jsonl"), "report": stem.with_suffix(".html")}
        table = pl.DataFrame(design())
        study = clinfit.study(model, table, replicates=REPLICATES, seed=seed, threads=threads, **options, **files)
        report, rows = study.to_dict(), study.summary()
        worst = None if "set" in options else rows.sort("rank_p").row(0, named=True)
        yield [
            name,
            len(rows),
            f"{report['converged']} of {REPLICATES} ({report['share_converged']:.1%})",
            f"{rows['coverage'].min():.1%} to {rows['coverage'].max():.1%}",
            f"{(rows['bias'] / rows['bias_mc_error']).abs().max():.1f}",
            "" if worst is None else f"{worst['rank_p']:.3f}, `{worst['parameter']}`",
            f"{report['cpu_seconds'] / REPLICATES:.2f}",
        ]


if __name__ == "__main__":
    flags = {"--one-core": "leave the other cores alone", "--second-seed": "simulate other data sets"}
    options = timing.parse(ROWS, __doc__, flags)
    timing.print_table(HEADER, lines(options.rows, 2 if options.second_seed else 1, 1 if options.one_core else None))
