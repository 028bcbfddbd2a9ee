"""`clinfit.simulate`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Unpack

import polars as pl

from clinfit.analysis.simulation import Simulator
from clinfit.api.data import Reading
from clinfit.api.fit import Fit, as_fit
from clinfit.api.models import Covariates, is_saved_fit, load_for_model, model_options, model_text
from clinfit.errors import ClinfitError
from clinfit.files import PathLike
from clinfit.kinetics.system import DEFAULT_TOLERANCE
from clinfit.messages import note
from clinfit.model.problem import bind_table
from clinfit.parallel import choose_seed
from clinfit.tables import Data


def simulate(
    model: str | PathLike | Fit,
    data: Data | None = None,
    *,
    set: Mapping[str, float] | None = None,
    replicates: int = 1,
    lloq: float | None = None,
    tolerance: float | None = None,
    covariates: Covariates | None = None,
    seed: int | None = None,
    threads: int | None = None,
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """Every row of the table with PRED, and with IPRED, individual values and responses where the model has them.

    A model needs its values from `fix` lines or `set`. A fit gives PRED at its central values, and each replicate
    new subjects under one of its draws; without `data`, on its own table.
    """
    options = model_options(set, tolerance or DEFAULT_TOLERANCE, covariates or "next", None)
    if isinstance(model, Fit) or is_saved_fit(model):
        result = as_fit(model).result
        recipe, names = result.recipe, [parameter.name for parameter in result.model.free]
        options = replace(
            options,
            values={**recipe.options.values, **options.values},
            tolerance=tolerance or recipe.options.tolerance,
            carry_forward=options.carry_forward if covariates else recipe.options.carry_forward,
        )
        table = load_for_model(recipe.text, result.model.table if data is None else data, **reading)
        bound = bind_table(recipe.text, table, options, recipe.coding, needs_response=False)
        typical, draws = (
            dict(zip(names, values.T, strict=True)) for values in (result.typical_parameters, result.flat()[0])
        )
    elif data is None:
        raise ClinfitError("Simulating from a model needs a table of the rows to simulate.")
    else:
        text, typical, draws = model_text(model), {}, {}
        bound = bind_table(text, load_for_model(text, data, **reading), options, needs_response=False)
    simulator = Simulator(bound, typical, draws)
    for remark in bound.notes:
        note(remark)
    return simulator.run(replicates, choose_seed(seed), threads, lloq)
