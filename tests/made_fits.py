"""A fit that was never run, for tests that need to know its draws."""

import numpy as np

from clinfit.engine.density.prepared import prepare
from clinfit.engine.inference.estimation import Estimation
from clinfit.engine.inference.summaries import PosteriorSummary, SamplerDiagnostics
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.population.fit.result import Fit
from clinfit.population.fitted.fitted import Fitted, Provenance
from clinfit.tables import read_table


def posterior_of(prepared, table, parameters, effects):
    """One converged chain with these draws."""
    diagnostics = SamplerDiagnostics(True, [], 1, len(parameters), 1.0, 1000.0, 0, 0, 0, 0, 0.5, 0.85, [])
    summary = PosteriorSummary(False, {}, diagnostics, [], [])
    provenance = Provenance("nuts", 0, 0.95, "", [], None, {}, {}, {})
    return Fit(Fitted.of(Estimation(prepared, summary, parameters[None], effects[None]), table, provenance))


def made_fit(text, data, effects=None, **values):
    """A posterior whose draws are these values. Names not given, such as the noise's, are 0.3."""
    table = read_table(data)
    prepared = prepare(text, table, ModelOptions())
    columns = [each.to_held(np.atleast_1d(values.get(each.name, 0.3))) for each in prepared.model.free]
    count = max(2, *map(len, columns))
    parameters = np.column_stack([np.broadcast_to(column, count) for column in columns]).astype(float)
    effects = np.broadcast_to(0.0 if effects is None else effects, (count, prepared.model.effect_count))
    return posterior_of(prepared, table, parameters, effects)
