"""What a method reports. The fields' names are the keys of `fit --json` and of a saved fit, so none may change."""

from dataclasses import dataclass
from typing import Literal

from clinfit.support.documents import optional

Kind = Literal["group", "population", "noise", "derived"]


@dataclass(frozen=True)
class DrawSummary:
    mean: float
    sd: float
    median: float
    lower: float
    upper: float

    @property
    def estimate(self) -> float:
        return self.mean

    @property
    def se(self) -> float:
        return self.sd


@dataclass(frozen=True)
class LinkedRow:
    """An intercept that has covariates, on its link's scale. A posterior's estimate is its mean, and `se` its sd."""

    link: str
    estimate: float
    se: float
    lower: float
    upper: float
    median: float | None = optional()


@dataclass(frozen=True)
class PosteriorRow(DrawSummary):
    """The posterior of one parameter or derived quantity. Only a parameter has a prior."""

    rhat: float
    ess_bulk: float
    ess_tail: float
    kind: Kind
    cv_percent: float | None = optional()
    prior: str | None = optional()
    default_prior: bool | None = optional()
    linked: LinkedRow | None = optional()


@dataclass(frozen=True)
class PointRow:
    """One parameter or derived quantity. The standard error and the interval are NaN where there is none to give."""

    estimate: float
    se: float
    lower: float
    upper: float
    kind: Kind
    cv_percent: float | None = optional()
    asymptotic_se: float | None = optional()  # where `se` is a bootstrap's or SIR's
    shrinkage_percent: float | None = optional()
    linked: LinkedRow | None = optional()


@dataclass(frozen=True)
class SamplerDiagnostics:
    converged: bool
    problems: list[str]
    chains: int
    draws: int
    max_rhat: float
    min_ess: float
    divergences: int
    failed_solves: int
    at_max_depth: int
    gradients: int
    step_size: float
    target_acceptance: float
    held_by_default_prior: list[str]


@dataclass(frozen=True)
class PointDiagnostics:
    converged: bool
    problems: list[str]
    unidentified: list[str]
    collapsed: list[str]
    at_bound: list[str]
    condition_number: float | None
    separated: list[str] | None = optional()
    at_kink: list[str] | None = optional()


@dataclass(frozen=True)
class PosteriorMode:
    share: float  # of the mass
    same_curve: bool  # as the sampled mode
    parameters: dict[str, float]


@dataclass(frozen=True)
class Solution:
    parameters: dict[str, float]
    deviance: float  # -2 log-likelihood
    share: float  # of the starts
    objective: float | None = optional()  # NONMEM's


@dataclass(frozen=True)
class FailedResample:
    resample: int  # counted from 1
    reason: str


@dataclass(frozen=True)
class BootstrapCounts:
    resamples: int
    failures: int
    failed: list[FailedResample] | None = optional()


@dataclass(frozen=True)
class ImputedValue:
    mean: float
    sd: float


ClassChances = dict[str, dict[str, dict[str, float]]]  # by latent, subject and class
ImputedValues = dict[str, dict[str, ImputedValue]]  # by column, and subject or row


@dataclass(frozen=True)
class PosteriorSummary:
    prior_only: bool
    parameters: dict[str, PosteriorRow]
    diagnostics: SamplerDiagnostics
    modes: list[PosteriorMode]  # the sampled one first
    warnings: list[str]
    classes: ClassChances | None = optional()
    imputed: ImputedValues | None = optional()

    is_from_draws = True  # its standard errors and intervals


@dataclass(frozen=True, kw_only=True)
class PointSummary:
    objective: float | None = optional()  # NONMEM's
    objective_se: float | None = optional()  # its Monte Carlo error
    evaluated: bool | None = optional()  # at given values, with no search
    laplace: bool | None = optional()  # whether FOCEI gave way to Laplace's approximation
    rss: float | None = optional()
    loglik: float
    aic: float
    bic: float
    degrees_of_freedom: float | None  # of the residuals, where a scale is estimated from them
    solutions: list[Solution]  # the reported one first
    diagnostics: PointDiagnostics
    warnings: list[str]
    errors: str | None = optional()  # what gave the intervals, unless it was the Hessian
    effective_samples: float | None = optional()  # of SIR
    bootstrap: BootstrapCounts | None = optional()
    parameters: dict[str, PointRow]
    effects: dict[str, dict[str, dict[str, float]]]  # by grouping, level and coefficient
    classes: ClassChances | None = optional()
    imputed: ImputedValues | None = optional()

    @property
    def is_from_draws(self) -> bool:
        """Whether its standard errors and intervals are those of a bootstrap's or SIR's draws."""
        return self.bootstrap is not None or self.errors == "sir"
