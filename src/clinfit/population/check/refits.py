"""Real refits, for the few observations or subjects that importance sampling cannot leave out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.settings import FitSettings
from clinfit.population.check.integration import Subjects
from clinfit.population.check.loo import LeftOut, ObservationLikelihood, subject_jacobians
from clinfit.population.check.measurements import Measurements, log_jacobians
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import Cells, whole
from clinfit.support.messages import note, progress
from clinfit.support.stopwatch import Stopwatch

MOST_REFITS = 10  # of each kind

_DRAWS = 2500  # a chain; an outlier's density comes from the posterior's tail
_SAMPLES = 8


class Refitter:
    def __init__(self, fitted: Fitted, data: Measurements, seed: int, threads: int | None) -> None:
        self.fitted, self.data = fitted, data
        self.settings = FitSettings(draws=_DRAWS, seed=seed, threads=threads)

    def observations(self, left_out: LeftOut) -> LeftOut:
        cells, jacobians = self.data.cells, log_jacobians(self.fitted.prepared, self.data)

        def density(unit: int, without: Fitted) -> np.ndarray:
            likelihood = ObservationLikelihood(without, whole(self.fitted.model), self.settings.threads)
            own = Cells(cells.response[[unit]], cells.row[[unit]])
            return likelihood.at(own, np.arange(len(without.flat()[0])))[0][0] + jacobians[unit]

        return self._refit(left_out, np.arange(len(cells)), density)

    def subjects(self, left_out: LeftOut, subjects: Subjects, start: np.ndarray) -> LeftOut:
        jacobians, codes = subject_jacobians(self.fitted, self.data, subjects)

        def density(unit: int, without: Fitted) -> np.ndarray:
            seed, threads = self.settings.seed, self.settings.threads
            values = subjects.integrated(*without.flat(), start, _SAMPLES, seed, threads, use_drawn=False)
            return values[:, codes[unit]] + jacobians[unit]

        owner = subjects.layout.subject_of_row[self.data.cells.row]
        return self._refit(left_out, np.searchsorted(codes, owner), density)

    def _refit(self, left_out: LeftOut, unit_of: np.ndarray, density: Callable[[int, Fitted], np.ndarray]) -> LeftOut:
        """`unit_of` is each observation's unit, and `density` a unit's log-likelihood under each draw of a refit."""
        elpd, is_exact, units = left_out.elpd.copy(), left_out.is_exact.copy(), left_out.unreliable[:MOST_REFITS]
        with progress("Refitting", len(units)) as show:
            for done, unit in enumerate(units, start=1):
                if (without := self._without(unit_of == unit)) is None:
                    name = self.data.name(int(np.argmax(unit_of == unit)))
                    note(f"The refit for {name} did not converge, so the approximation stays.")
                else:
                    values = density(unit, without)
                    elpd[unit], is_exact[unit] = np.logaddexp.reduce(values) - np.log(len(values)), True
                show(done)
        return replace(left_out, elpd=elpd, p=left_out.p + left_out.elpd - elpd, is_exact=is_exact)

    def _without(self, is_dropped: np.ndarray) -> Fitted | None:
        """The fit without these observations, if it converges. The rows stay, with their doses, as do the priors."""
        prepared, cells = self.fitted.recipe.prepare(), self.data.cells
        for number, observed in enumerate(prepared.observations.by_response):
            observed.used = observed.used.copy()
            observed.used[cells.row[is_dropped & (cells.response == number)]] = False
        posterior = METHODS[self.fitted.provenance.method].estimate(prepared, self.settings, Stopwatch())
        refitted = replace(self.fitted, parameters=posterior.parameters, effects=posterior.effects)
        refitted.prepared = self.fitted.prepared
        return refitted if posterior.summary.diagnostics.converged else None
