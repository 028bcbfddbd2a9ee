"""A control stream's $SIMULATION: its seed, its subproblems and its tables."""

import numpy as np
import polars as pl

from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.population.fitted.nonmem_tables import RunFolder, TableWriter, run_name, table_files
from clinfit.population.fitted.random_draws import draw_effects
from clinfit.population.fitted.streams import PublishedRun
from clinfit.population.simulate.options import SimulateOptions
from clinfit.population.simulate.simulator import Simulator
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.parallel import choose_seed

# The options that change what is simulated, and the values of each that change nothing.
_UNSUPPORTED = {"BOOTSTRAP": ("0",), "TRUE": ("INITIAL",), "TTDF": ("0",), "NOREWIND": ()}


def as_the_stream_simulates(
    run: PublishedRun, simulator: Simulator, held: ModelOptions, options: SimulateOptions
) -> pl.DataFrame:
    request, files, folder = run.stream.tasks.simulation, [], None
    for name, value in request.options.items() if request else ():
        is_final = name == "TRUE" and (value or "").upper() == "FINAL" and options.values is not None
        if request and name in _UNSUPPORTED and (value or "").upper() not in _UNSUPPORTED[name] and not is_final:
            raise request.span.error(f"clinfit does not simulate with this {name}. For final estimates, give --values.")
    if options.tables is not None:
        if not (files := table_files(run.stream, run_name(str(options.model)))):
            raise ClinfitError("The control stream has no $TABLE for --tables to write.")
        folder = RunFolder(options.tables, run.stream, [file.name for file in files])
    for remark in run.notes:
        note(remark)
    seed = choose_seed(request.seed if request and options.seed is None else options.seed)
    replicates = options.replicates or (request.subproblems if request else 1)
    rows = simulator.run(replicates, seed, options.threads, options.lloq)
    if folder is not None:
        model, texts = simulator.model, dict[str, list[str]]()
        writer = TableWriter(run.stream, files, model, held)
        for number, simulated in enumerate(rows["DV"].fill_null(0).to_numpy().reshape(replicates, -1)):
            # A replicate's effects are the first thing that its generator draws.
            [effects] = draw_effects(model, simulator.typical[None], np.random.default_rng([seed, number]))
            for name, text in writer.texts(simulator.typical, effects, {"DV": simulated.copy}).items():
                texts.setdefault(name, []).append(text)
        folder.write({name: "".join(parts) for name, parts in texts.items()})
    return rows
