"""The ways to find a point fit's intervals, of which `--errors` or `--bootstrap` chooses one."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from clinfit.engine.inference.point.optimum import Optimum
from clinfit.engine.inference.point.profile import Profiler
from clinfit.engine.inference.point.sandwich import sandwich
from clinfit.engine.inference.point.sir import importance_resample
from clinfit.engine.inference.point.uncertainty import Uncertainty, is_unidentified, quantity_slopes
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import BootstrapCounts, FailedResample
from clinfit.support.text import counted, listed

_MOST_FAILURES = 0.2  # the share of a bootstrap's resamples
_FEW_SUBJECTS = 30
_FEWEST_EFFECTIVE, _FEW_EFFECTIVE = 50, 400  # samples
_FAR_OUT, _HEAVY_TAIL = 6.0, 0.015  # in standard errors; the share of draws beyond that
_HIGHER = 0.05  # in log-likelihood


@dataclass
class Errors:
    """What was found beyond the curvature. `points` are coordinates whose spread gives the errors and intervals."""

    uncertainty: Uncertainty
    kind: str | None = None  # None for the curvature alone
    points: np.ndarray | None = None
    profiled: dict[str, tuple[float, float]] = field(default_factory=dict)
    bootstrap: BootstrapCounts | None = None
    effective_samples: float | None = None
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def errors_at(optimum: Optimum, settings: FitSettings) -> Errors:
    if optimum.resampled:
        return _by_bootstrap(optimum)
    population = optimum.log_likelihood.population
    if not optimum.is_settled or is_unidentified(population, optimum.point, optimum.uncertainty).any():
        skipped = [f"`--errors {settings.errors}` needs a fit that converged, so these errors are the Hessian's."]
        return Errors(optimum.uncertainty, warnings=[] if settings.errors in (None, "hessian") else skipped)
    if settings.errors == "sir" and optimum.uncertainty.covariance.any():
        return _by_sir(optimum, settings)
    errors = Errors(optimum.uncertainty)
    if settings.errors in ("sandwich", "scores"):
        errors = _by_scores(optimum, settings.errors)
    names = np.array(population.model.quantity_names)
    if settings.errors == "profile":
        return _with_profiles(replace(errors, kind="profile"), optimum, names.tolist(), settings.level)
    if optimum.uncertainty.has_kink.any():
        is_kinked = optimum.uncertainty.is_kinked(quantity_slopes(population, optimum.point))
        return _with_profiles(errors, optimum, names[is_kinked].tolist(), settings.level)
    return errors


def _by_bootstrap(optimum: Optimum) -> Errors:
    refits = optimum.resampled
    points = [refit for refit in refits if not isinstance(refit, str)]
    failed = [FailedResample(number, refit) for number, refit in enumerate(refits, 1) if isinstance(refit, str)]
    errors = Errors(optimum.uncertainty)
    if len(points) > 1:
        counts = BootstrapCounts(len(refits), len(failed), failed=failed or None)
        errors = Errors(optimum.uncertainty, "bootstrap", np.array(points), bootstrap=counts)
    if failed:
        reasons = Counter(each.reason for each in failed).most_common()
        why = listed((f"in {count:,} {reason}" for reason, count in reasons), most=4, quote="")
        text = f"{len(failed):,} of {len(refits):,} resamples failed, and are left out of the intervals: {why}."
        if any("[" in reason for reason, _ in reasons):
            text += " If a category is rare, `--stratify COLUMN` keeps it in every resample."
        (errors.problems if len(failed) > _MOST_FAILURES * len(refits) else errors.warnings).append(text)
    return errors


def _by_scores(optimum: Optimum, kind: str) -> Errors:
    uncertainty = optimum.uncertainty
    covariance, subjects = sandwich(optimum.log_likelihood, optimum.peak, uncertainty.covariance, kind == "scores")
    if math.isfinite(optimum.freedom):
        # The factor n / (n - p) is due once: a sandwich had it twice, the scores not at all.
        share = optimum.freedom / optimum.log_likelihood.prepared.observations.cases.sum()
        covariance *= share if kind == "sandwich" else 1 / share
    errors = Errors(replace(uncertainty, covariance=covariance), kind)
    size, units = np.count_nonzero(np.diag(uncertainty.covariance)), counted(subjects, "independent unit")
    if subjects <= size:
        errors.problems.append(
            f"`--errors {kind}` needs more subjects than parameters, and there are {units} for {size}. "
            "Give `--errors hessian`."
        )
    elif subjects < _FEW_SUBJECTS and kind == "sandwich":
        errors.warnings.append(f"With only {units}, a sandwich's errors tend to be too small.")
    return errors


def _by_sir(optimum: Optimum, settings: FitSettings) -> Errors:
    rng, uncertainty = np.random.default_rng([settings.seed, 5]), optimum.uncertainty
    optimum.log_likelihood.afresh(optimum.peak)
    points, effective = importance_resample(
        optimum.log_likelihood, optimum.peak, uncertainty.covariance, settings.draws, rng
    )
    errors = Errors(uncertainty, "sir", points, effective_samples=effective)
    if not effective >= _FEW_EFFECTIVE:
        (errors.warnings if effective >= _FEWEST_EFFECTIVE else errors.problems).append(
            f"The weighted samples are worth only {effective:,.0f} independent ones, so the intervals are uncertain. "
            "Raise `--draws`, or use `--errors profile`."
        )
    is_far = np.abs(points - optimum.peak) > _FAR_OUT * np.sqrt(np.diag(uncertainty.covariance))
    free = optimum.log_likelihood.population.model.free
    if names := [free[place].name for place in np.flatnonzero(is_far.mean(axis=0) > _HEAVY_TAIL)]:
        errors.warnings.append(
            f"The likelihood levels off far from the estimate of {listed(names)}, so the intervals depend on how far "
            "the samples happened to reach. Use `--errors profile`."
        )
    return errors


def _with_profiles(errors: Errors, optimum: Optimum, names: list[str], level: float) -> Errors:
    profiler = Profiler(optimum, level)
    errors.profiled = profiler.intervals(names)
    if profiler.gain > _HIGHER:
        (errors.warnings if optimum.is_rough else errors.problems).append(
            f"A profile came upon an objective lower by {2 * profiler.gain:.2f}, so this is not the best optimum. "
            "Raise `--starts`, or give `start` values."
        )
    if lost := [name for name, ends in errors.profiled.items() if np.isnan(ends).any()]:
        errors.warnings.append(f"The profile of {listed(lost)} could not be followed to its end.")
    return errors
