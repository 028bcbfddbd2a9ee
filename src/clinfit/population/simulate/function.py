"""`clinfit.simulate`."""

import polars as pl

from clinfit.engine.density.prepared import bind_table
from clinfit.population.fitted.sources import ModelSource
from clinfit.population.simulate.options import SimulateOptions
from clinfit.population.simulate.simulator import Simulator
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.options import takes
from clinfit.support.parallel import choose_seed


@takes(SimulateOptions)
def simulate(options: SimulateOptions) -> pl.DataFrame:
    """Returns every row with PRED, and with IPRED, individual values and responses where the model has them.

    A model needs its values from `fix` lines or `set`. A fit gives its estimates, or a posterior its medians,
    and each replicate has new subjects.
    """
    source = ModelSource.of(options.model, options.values, options.data, options, "simulate")
    fitted, run, draws = source.fitted, source.run, {}
    if (data := fitted.model.table if fitted and options.data is None else options.data) is None and run is None:
        raise ClinfitError("Simulating from a model needs a table of the rows to simulate.")
    if fitted is not None:
        names = [parameter.name for parameter in fitted.model.free]
        if options.draw_parameters:
            draws = dict(zip(names, fitted.flat()[0].T, strict=True))
        elif fitted.prior_only:
            note("The parameters are at their priors' medians. To draw them from the priors, give --draw-parameters.")
    elif options.draw_parameters:
        raise ClinfitError("--draw-parameters needs a fit to draw from, and this is a model with given values.")
    if options.tables is not None and run is None:
        raise ClinfitError("--tables is for a NONMEM control stream.")
    held = source.options_with(options.set, options.tolerance, options.covariates, lloq=None)
    model = bind_table(
        source.text,
        source.rows(data, options, "simulate"),
        held,
        fitted.recipe.coding if fitted else None,
        needs_response=False,
    )
    simulator = Simulator(model, source.estimates, draws)
    for remark in simulator.notes:
        note(remark)
    if run is not None:
        from clinfit.population.simulate.streams import as_the_stream_simulates

        return as_the_stream_simulates(run, simulator, held, options)
    return simulator.run(options.replicates or 1, choose_seed(options.seed), options.threads, options.lloq)
