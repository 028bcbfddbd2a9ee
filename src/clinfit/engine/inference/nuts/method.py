"""NUTS from the model to its result."""

import numpy as np

from clinfit.engine.density.collapse import COLLAPSED, Collapses
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference import convergence
from clinfit.engine.inference.estimation import Estimation
from clinfit.engine.inference.nuts.advice import held_by_default_priors, posterior_problems, posterior_warnings
from clinfit.engine.inference.nuts.mode_choice import REPORTED_SHARE, Modes
from clinfit.engine.inference.nuts.sampling import (
    Posterior,
    sample_posterior,
)
from clinfit.engine.inference.nuts.transitions import MAX_DEPTH
from clinfit.engine.inference.quantities import (
    by_name,
    cv_percent,
    held_quantities,
    kind_of,
    quantities,
    summarise_draws,
    summarise_linked,
)
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import PosteriorMode, PosteriorRow, PosteriorSummary, SamplerDiagnostics
from clinfit.engine.model.model import Model
from clinfit.support.stopwatch import Stopwatch

_MOST_TWINS_SHOWN = 5

# The sampler's statistics under the names that ArviZ looks for.
_ARVIZ_NAMES = {
    "lp": "log_density",
    "acceptance_rate": "acceptance",
    "n_steps": "steps",
    "tree_depth": "depth",
    "energy": "energy",
}


def estimate(prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch) -> Estimation:
    posterior = sample_posterior(prepared, settings, stopwatch)
    model, run = posterior.prepared.model, posterior.run
    with stopwatch.phase("summary"):
        diagnostics = _diagnostics(model, posterior, settings.prior_only)
        summary = PosteriorSummary(
            prior_only=bool(settings.prior_only),
            parameters=_rows(model, posterior, settings.level),
            diagnostics=diagnostics,
            modes=_reported_modes(model, posterior.modes),
            warnings=posterior_warnings(diagnostics, posterior),
        )
    statistics = {theirs: run.statistic(ours) for theirs, ours in _ARVIZ_NAMES.items()}
    statistics["diverging"] = run.statistic("diverged") > 0
    return Estimation(posterior.prepared, summary, posterior.parameters, run.effects, statistics)


def _rows(model: Model, posterior: Posterior, level: float) -> dict[str, PosteriorRow]:
    named, verdict = quantities(model, posterior.parameters), posterior.verdict
    # The verdict has already measured the parameters' mixing.
    derived = np.array([named[name] for name in model.derived]).reshape(-1, *posterior.parameters.shape[:2])
    with np.errstate(all="ignore"):
        rhat = [*verdict.rhat, *convergence.rhat(derived)]
        ess_bulk = [*verdict.ess_bulk, *convergence.ess_bulk(derived)]
        ess_tail = [*verdict.ess_tail, *convergence.ess_tail(derived)]
    rows, held = {}, held_quantities(model, posterior.parameters)
    for place, (name, draws) in enumerate(named.items()):
        spread, parameter = summarise_draws(draws, level), model.parameters.get(name)
        rows[name] = PosteriorRow(
            **vars(spread),
            rhat=float(rhat[place]),
            ess_bulk=float(ess_bulk[place]),
            ess_tail=float(ess_tail[place]),
            kind=kind_of(model, name),
            cv_percent=cv_percent(model, name, spread.median),
            prior=parameter.prior_text if parameter else None,
            default_prior=parameter.has_default_prior if parameter else None,
            linked=summarise_linked(parameter, held[name], level),
        )
    return rows


def _diagnostics(model: Model, posterior: Posterior, prior_only: bool) -> SamplerDiagnostics:
    run, verdict = posterior.run, posterior.verdict
    chains, draws = run.points.shape[:2]
    held = [] if prior_only else held_by_default_priors(model, posterior.parameters.reshape(chains * draws, -1))
    has_solver = model.system is not None and not model.system.has_closed_form
    problems = posterior_problems(model, posterior)
    centre = np.median(np.concatenate(posterior.parameters), axis=0)
    if not prior_only and Collapses(posterior.prepared).at(centre[None], run.effects.mean(axis=(0, 1))).any():
        problems.insert(0, COLLAPSED)
    return SamplerDiagnostics(
        converged=verdict.converged and not problems,
        problems=problems,
        chains=chains,
        draws=draws,
        max_rhat=verdict.worst_rhat,
        min_ess=verdict.least_ess,
        divergences=int(run.statistic("diverged").sum()),
        failed_solves=int(run.statistic("failed").sum()) if has_solver else 0,
        at_max_depth=int((run.statistic("depth") == MAX_DEPTH).sum()),
        gradients=int(run.statistic("steps").sum()),
        step_size=posterior.step,
        target_acceptance=posterior.acceptance,
        held_by_default_prior=held,
    )


def _reported_modes(model: Model, modes: Modes) -> list[PosteriorMode]:
    return [
        PosteriorMode(share, mode in modes.twins, by_name(model, mode.values))
        for mode, share in zip(modes.modes, modes.shares.tolist(), strict=True)
        if mode is modes.modes[0] or mode in modes.twins[:_MOST_TWINS_SHOWN] or share >= REPORTED_SHARE
    ]
