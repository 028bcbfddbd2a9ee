"""Ways to undo the selection. Some change who is operated on, and some only how the registry is analysed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from clinfit.risk.formatting import exact_percent
from clinfit.risk.regression.fitter import ROUGH, Penalty, WeightedRows, estimate, inv_logit
from clinfit.risk.simulation.heckman import Heckman
from clinfit.risk.simulation.loop import History, run_years
from clinfit.risk.simulation.options import Setting
from clinfit.risk.simulation.population import Candidates

USUAL_EXPLORATION = 0.1
_LOGIT_PER_PROBIT = 1.7
_LEAST_PROPENSITY = 1e-6


class Remedied(NamedTuple):
    risk: np.ndarray  # each candidate's, by the final score
    operations: int


def remedy_names(setting: Setting) -> dict[str, str]:
    share = exact_percent(setting.explore or USUAL_EXPLORATION)
    return {
        "none": "No remedy",
        "weighted_exploration": f"{share} exploration, weighted",
        "hold_out": f"The explored {share} alone (hold-out)",
        "exploration": f"{share} exploration, unweighted",
        "propensity": "Weights from an estimated propensity",
        "heckman": "Selection model, surgeon as instrument",
        "heckman_without_instrument": "Selection model, no instrument",
    }


def remedies(candidates: Candidates, setting: Setting, history: History) -> dict[str, Remedied]:
    """`history` is the run with no remedy, which the remedies of analysis take as they find it."""
    unremedied = Remedied(candidates.predicted_risk(history.fit), int(history.operated.sum()))
    found, exploring = {"none": unremedied}, replace(setting, explore=setting.explore or USUAL_EXPLORATION)
    for name, learn_from in (("weighted_exploration", "weighted"), ("hold_out", "explored"), ("exploration", "all")):
        run = run_years(candidates, exploring, learn_from)
        found[name] = Remedied(candidates.predicted_risk(run.fit), int(run.operated.sum()))
    analyses = {
        "propensity": lambda: _propensity(candidates, setting, history),
        "heckman": lambda: _heckman(candidates, setting, history, [candidates.instrument]),
        "heckman_without_instrument": lambda: _heckman(candidates, setting, history, []),
    }
    decided = history.operated[setting.seen_by(1) :]
    for name, analyse in analyses.items():
        # Where all or none were chosen, there is no selection to model and the analyst is left with the plain score.
        found[name] = Remedied(analyse(), unremedied.operations) if decided.any() and not decided.all() else unremedied
    return found


def _selection_model(selectors: np.ndarray, operated: np.ndarray) -> np.ndarray:
    sample = WeightedRows.of(selectors, operated)
    return estimate(sample, sample.all_columns, tolerance=ROUGH).beta


def _propensity(candidates: Candidates, setting: Setting, history: History) -> np.ndarray:
    """Risks from a fit weighted by a model of who was operated on, given the predictors, instrument and score."""
    patients, later = candidates.sample, slice(setting.seen_by(1), None)
    selectors = np.vstack([patients.columns, candidates.instrument, history.assessed])[:, later]
    weight = history.operated.astype(float)
    chance = inv_logit(_selection_model(selectors, history.operated[later]) @ selectors)
    weight[later] /= np.maximum(chance, _LEAST_PROPENSITY)
    fit = estimate(patients.weighted(weight), patients.all_columns, Penalty(ridge=float(setting.ridge)))
    return candidates.predicted_risk(fit)


def _heckman(candidates: Candidates, setting: Setting, history: History, instruments: list[np.ndarray]) -> np.ndarray:
    """Risks from a selection model. Year 1 is left out, since it would be an instrument in itself."""
    patients, later = candidates.sample, slice(setting.seen_by(1), None)
    offset = [patients.offset] if patients.offset.any() else []
    columns = np.vstack([patients.columns, *offset])
    selectors, operated = np.vstack([columns, *instruments])[:, later], history.operated[later]
    model = Heckman(selectors, columns[:, later], patients.outcome[later], operated)
    gamma, beta = _selection_model(selectors, operated), np.append(history.fit.beta, np.ones(len(offset)))
    return ndtr(model.maximise(gamma / _LOGIT_PER_PROBIT, beta / _LOGIT_PER_PROBIT) @ columns)
