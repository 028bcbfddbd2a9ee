"""Simulation-based calibration of the sampler: 500 replicates of each of four models, with default settings.

Replicates are kept in the peers' folder of results, so an interrupted run goes on. Delete them to start afresh.
"""

from collections.abc import Iterator

import calibration_designs as designs
import polars as pl
import timing

import clinfit

REPLICATES = 500
ROWS = {
    "oral": (designs.ORAL, designs.oral, None),
    "sparse": (designs.SPARSE, designs.sparse, 1.0),
    "ode": (designs.ODE, designs.ode, None),
    "crossed": (designs.CROSSED, designs.crossed, None),
}
HEADER = ["Model", "Parameters", "Converged", "Coverage", "Largest bias / MC error", "Smallest rank p", "CPU s a fit"]


def lines(names: list[str], seed: int, threads: int | None) -> Iterator[list[object]]:
    folder = timing.PEERS / "results"
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        model, design, lloq = ROWS[name]
        files = {
            "out": folder / f"calibration-{name}-{seed}.jsonl",
            "report": folder / f"calibration-{name}-{seed}.html",
        }
        table = pl.DataFrame(design())
        study = clinfit.study(model, table, replicates=REPLICATES, lloq=lloq, seed=seed, threads=threads, **files)
        report, rows = study.to_dict(), study.summary()
        worst = rows.sort("rank_p").row(0, named=True)
        yield [
            name,
            len(rows),
            f"{report['converged']} ({report['share_converged']:.1%})",
            f"{rows['coverage'].min():.1%} to {rows['coverage'].max():.1%}",
            f"{(rows['bias'] / rows['bias_mc_error']).abs().max():.1f}",
            f"{worst['rank_p']:.3f}, `{worst['parameter']}`",
            f"{report['cpu_seconds'] / REPLICATES:.2f}",
        ]


if __name__ == "__main__":
    flags = {"--one-core": "leave the other cores alone", "--second-seed": "simulate other data sets"}
    options = timing.parse(ROWS, __doc__, flags)
    timing.print_table(HEADER, lines(options.rows, 2 if options.second_seed else 1, 1 if options.one_core else None))
