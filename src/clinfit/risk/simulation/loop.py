"""The years go by: the score selects, the registry grows, the score is refitted."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from clinfit.risk.regression.fitter import EXACT, ROUGH, Penalty, RegressionFit, WeightedRows, estimate
from clinfit.risk.simulation.options import Setting
from clinfit.risk.simulation.population import Candidates

SHOWN_YEARS = 20
LAST_YEARS = 10  # a run is locked out if these pass with no operation


@lru_cache
def shown_years(setting: Setting) -> list[int]:
    """The refits whose coefficients are reported: closely at first, when they move most."""
    years = setting.refit_years
    return [years[place - 1] for place in np.unique(np.geomspace(1, len(years), SHOWN_YEARS).round().astype(int))]


@dataclass(frozen=True)
class History:
    path: np.ndarray  # the coefficients in each of the years shown
    fit: RegressionFit
    operated: np.ndarray
    assessed: np.ndarray  # each candidate's logit under the score then in force
    registry: WeightedRows  # the rows that the last score was fitted to
    separated: int  # refits

    def is_locked_out(self, setting: Setting) -> bool:
        since = setting.seen_by(max(setting.years - LAST_YEARS, 1))
        return setting.years > 1 and not self.operated[since:].any()


class _Registry:
    """The patients operated on so far. Rows are copied whole, so each keeps its own patient's outcome."""

    def __init__(self, patients: WeightedRows) -> None:
        self.source = np.vstack([patients.columns, patients.outcome, patients.offset, patients.weight])
        self.rows, self.size, self.reach = np.empty_like(self.source), 0, patients.reach

    def add(self, candidates: np.ndarray) -> None:
        self.rows[:, self.size : self.size + len(candidates)] = self.source[:, candidates]
        self.size += len(candidates)

    def sample(self) -> WeightedRows:
        rows, size = self.rows, self.size
        return WeightedRows(rows[:-3], rows[-3, :size], rows[-1, :size], rows[-2, :size], self.reach)


def run_years(candidates: Candidates, setting: Setting, learn_from: str = "all") -> History:
    """`learn_from` is `all` the operations, those `weighted` by their inverse chance, or only the `explored`."""
    patients, penalty = candidates.sample, Penalty(ridge=float(setting.ridge))
    registry, used = _Registry(patients), patients.all_columns
    explored, operated = candidates.lottery < setting.explore, np.ones(setting.candidates, bool)
    assessed, limit = np.zeros(setting.candidates), setting.threshold - candidates.opinion
    registry.add(np.arange(setting.seen_by(1)))
    fit = estimate(registry.sample(), used, penalty)
    path, separated, first, shown = {1: fit.beta}, int(fit.penalty.firth), setting.seen_by(1), shown_years(setting)
    # Where the score chooses no one, the refits that are not shown change nothing.
    for year in (shown if setting.operate == "all" else setting.refit_years)[1:]:
        now = slice(first, setting.seen_by(year))
        entering = operated[now]
        if setting.operate != "all":
            logit = assessed[now] = fit.beta @ patients.columns[:, now] + patients.offset[now]
            chosen = logit > limit[now] if setting.operate == "above" else logit < limit[now]
            entering = operated[now] = chosen | explored[now]
            if learn_from == "weighted":
                registry.source[-1, now] = np.where(chosen, 1, 1 / setting.explore)
        if len(new := (explored[now] if learn_from == "explored" else entering).nonzero()[0]):
            registry.add(first + new)
            fit = estimate(registry.sample(), used, penalty, fit.beta, ROUGH)
            separated += fit.penalty.firth
        path[year], first = fit.beta, now.stop
    fit = estimate(registry.sample(), used, penalty, fit.beta, EXACT)
    path[setting.years] = fit.beta
    return History(np.array([path[year] for year in shown]), fit, operated, assessed, registry.sample(), separated)
