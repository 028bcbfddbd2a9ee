"""What a study finds. The field names are the keys of `--json`."""

from dataclasses import dataclass

from clinfit.support.documents import optional


@dataclass(frozen=True)
class MonteCarloErrors:
    bias: float
    coverage: float
    power: float | None


@dataclass(frozen=True)
class Behaviour:
    """How one parameter's estimates behaved, over the fits that converged."""

    truth: float | None  # None if it is drawn
    mean: float
    bias: float
    bias_percent: float | None
    sd: float
    rmse: float
    se: float
    width: float
    coverage: float
    power: float | None
    without_interval: int
    mc_error: MonteCarloErrors
    rank_p: float | None = optional()
    ranks: tuple[int, ...] | None = optional()  # how many fits gave each rank


@dataclass(frozen=True)
class StudyFindings:
    model: str
    method: str
    seed: int
    level: float
    rows: int
    groups: dict[str, int]
    lloq: float | None
    share_censored: float
    drawn: list[str]
    is_calibration: bool
    replicates: int
    converged: int
    failed: int
    share_converged: float
    parameters: dict[str, Behaviour]
    cpu_seconds: float
    problems: list[str]
    warnings: list[str]
    reasons: dict[str, int]  # the commonest for which fits were left out
