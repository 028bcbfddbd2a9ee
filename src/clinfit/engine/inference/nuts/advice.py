"""What is wrong with a sampler's run, or worth a warning, and what to do about it."""

import numpy as np

from clinfit.engine.inference.convergence import rank_normalised
from clinfit.engine.inference.link_advice import link_advice
from clinfit.engine.inference.nuts.mode_choice import REPORTED_SHARE, Modes
from clinfit.engine.inference.nuts.sampling import Posterior
from clinfit.engine.inference.nuts.unbounded import is_improper
from clinfit.engine.inference.nuts.verdict import LEAST_ESS, MOST_DIVERGENT, MOST_RHAT, Verdict
from clinfit.engine.inference.summaries import SamplerDiagnostics
from clinfit.engine.model.guesses.guesses import prior_draws
from clinfit.engine.model.model import Model, at_parameters
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.priors import log_priors, under_prior
from clinfit.support.text import counted, listed

_AS_WIDE_AS_PRIOR = 0.5
_BULK = (0.1, 0.9)
_LEANS_ON_PRIOR = 0.4  # 1 for a normal posterior that is all prior


def posterior_warnings(diagnostics: SamplerDiagnostics, posterior: Posterior) -> list[str]:
    warnings, modes = [], posterior.modes
    if posterior.unbounded and diagnostics.converged:
        warnings.append(f"The draws are of a mode away from 0. {_without_bound(posterior.unbounded)}")
    if modes.twins:
        warnings.append(_about_twins(modes))
    pairs = zip(modes.modes[1:], modes.shares[1:], strict=True)
    if others := sum(share for mode, share in pairs if mode not in modes.twins and share >= REPORTED_SHARE):
        warnings.append(f"Other modes hold about {others:.0%} of the posterior. Only the heaviest was sampled.")
    if held := diagnostics.held_by_default_prior:
        them = "it" if len(held) == 1 else "them"
        warnings.append(f"The data say little about {listed(held)}: only a default prior holds {them} in place.")
    if diagnostics.divergences and diagnostics.converged:
        diverged = counted(diagnostics.divergences, "transition")
        warnings.append(f"{diverged} diverged, which is within the limit of {MOST_DIVERGENT:.1%}.")
    if diagnostics.failed_solves:
        warnings.append(f"{counted(diagnostics.failed_solves, 'ODE solve')} failed; those proposals were rejected.")
    return warnings


def _about_twins(modes: Modes) -> str:
    if modes.slower:
        return (
            f"Absorption and elimination can swap, and {modes.slower:.0%} of the draws have the slower absorption. "
            "The summary is of both solutions together. To keep to one, give priors that rule the other out."
        )
    text = (
        f"Another solution gives the same curve, and the priors do not choose. The one with {modes.rule} was "
        "sampled; for the other, give priors that rule this one out."
    )
    if modes.shares[0] < REPORTED_SHARE:
        text += " The other has nearly all the mass, which it may owe only to which parameters have effects."
    return text


def posterior_problems(model: Model, posterior: Posterior) -> list[str]:
    verdict = posterior.verdict
    if is_improper(posterior.unbounded) or (posterior.unbounded and not verdict.converged):
        return [_without_bound(posterior.unbounded)]
    if verdict.converged:
        return []
    names = np.array([parameter.name for parameter in model.free], dtype=object)
    unmixed = [*names[~(verdict.rhat <= MOST_RHAT)], *_unmixed_effects(model, verdict)]
    scarce = list(names[~(np.minimum(verdict.ess_bulk, verdict.ess_tail) >= LEAST_ESS)])
    problems = []
    if unmixed:
        problems.append(
            f"The chains disagree on {listed(unmixed)}: R-hat reaches {verdict.worst_rhat:.3f}, above {MOST_RHAT}."
        )
    if scarce:
        problems.append(
            f"Too few effective draws of {listed(scarce)}: as low as {verdict.least_ess:.0f}, under {LEAST_ESS}."
        )
    if verdict.divergent_share > MOST_DIVERGENT:
        where = _where_divergent(names, posterior)
        problems.append(
            f"{verdict.divergent_share:.1%} of transitions diverged even with small steps{where}. "
            + " ".join(filter(None, [link_advice(model), "Tighter priors may help."]))
        )
    if posterior.has_given_up:
        problems.append("The run stopped early: at this rate, the most draws allowed would not be enough.")
    if tied := _tied_pair(names, posterior):
        problems.append(
            f"The data fix only a combination of {listed(tied)}. Fix one of them, or give it a proper prior."
        )
    elif verdict.worst_rhat > 1.1:
        problems.append(
            "The model may have more parameters than the data can settle. Simplify it, or give tighter priors."
        )
    elif unmixed or scarce:
        problems.append("More draws may be enough: raise --draws or --max-draws. Tighter priors also help.")
    return problems


def _without_bound(noises: list[Parameter]) -> str:
    names = [noise.name for noise in noises]
    return (
        f"The posterior has no bound as {listed(names)} goes to 0, because values of exactly 0 can meet a curve of "
        "exactly 0. If they are below a limit of quantification, give it with --lloq. Otherwise leave those rows "
        f"out, fix {listed(names)}, or give it a prior that keeps it from 0, such as a lognormal."
    )


def _unmixed_effects(model: Model, verdict: Verdict) -> list[str]:
    labels = [f"{effect.name}[{level}]" for g in model.groupings for effect in g.effects for level in g.factor.levels]
    return [labels[index] for index, value in verdict.effect_rhats.items() if not value <= MOST_RHAT]


def _scores(draws: np.ndarray) -> np.ndarray:
    draws = np.moveaxis(draws, -1, 0)
    return rank_normalised(draws).reshape(len(draws), -1)


def _where_divergent(names: np.ndarray, posterior: Posterior) -> str:
    if not len(names):
        return ""
    shifts = _scores(posterior.parameters)[:, posterior.run.statistic("diverged").ravel() > 0].mean(axis=1)
    worst = np.abs(shifts).argmax()
    return f", mostly where `{names[worst]}` is {'large' if shifts[worst] > 0 else 'small'}"


def _tied_pair(names: np.ndarray, posterior: Posterior) -> list[str]:
    if len(names) < 2:
        return []
    coordinates = posterior.run.points[..., : len(names)]  # a covariate far from 0 ties parameters, but not these
    with np.errstate(all="ignore"):
        correlations = np.abs(np.triu(np.nan_to_num(np.corrcoef(_scores(coordinates))), 1))
    pair = np.unravel_index(correlations.argmax(), correlations.shape)
    return [names[place] for place in pair] if correlations[pair] > 0.99 else []


def held_by_default_priors(model: Model, draws: np.ndarray) -> list[str]:
    """The parameters whose posterior is much like their default prior, or would widen with weaker defaults."""
    defaults = [parameter for parameter in model.free if parameter.has_default_prior]
    log_prior = log_priors([p for p in defaults if p.role is not Role.CORRELATION], of_logs=True)
    log_densities, *columns = at_parameters([log_prior, *map(under_prior, defaults)], model, draws).T
    held = []
    for parameter, values in zip(defaults, columns, strict=True):
        leaning = -np.cov(rank_normalised(values[None, None])[0, 0] ** 2, log_densities)[0, 1]
        if leaning > _LEANS_ON_PRIOR or _is_like_prior(parameter, values):
            held.append(parameter.name)
    return held


def _is_like_prior(parameter: Parameter, values: np.ndarray) -> bool:
    """Whether the draws are nearly as wide as the prior and lie in its bulk. In a heavy tail it has little say."""
    if parameter.role is Role.CORRELATION:
        return bool(values.std() > 0.4)
    if (prior := prior_draws(parameter, {})) is None:
        return False
    quartiles = np.array([np.quantile(sample, [0.25, 0.75]) for sample in (values, prior)])
    is_log = not parameter.is_linked and parameter.bounded_prior().family.name in ("lognormal", "inv_gamma")
    widths = np.diff(np.log(quartiles) if is_log else quartiles)[:, 0]
    low, high = np.quantile(prior, _BULK)
    return bool(widths[0] > _AS_WIDE_AS_PRIOR * widths[1] and low < np.median(values) < high)
