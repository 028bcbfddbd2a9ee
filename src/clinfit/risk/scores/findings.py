"""What is found on building or validating a score. The field names are the keys of `--json` and of a saved score."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from clinfit.risk.outcomes.reading import OutcomeDefinition
from clinfit.risk.patients.design import INTERCEPT
from clinfit.risk.patients.enrolment import PatientAccount
from clinfit.risk.performance.centres import ValidationByGroup
from clinfit.risk.performance.curves import PerformanceCurves
from clinfit.risk.performance.measures import Performance
from clinfit.risk.performance.sample_size import SampleSize
from clinfit.risk.scores.fingerprints import Fingerprint
from clinfit.support.documents import optional

Value = TypeVar("Value")

ALL_TERMS = "All together"  # among the tests of proportional hazards


@dataclass(frozen=True)
class ScoreDiagnostics:
    converged: bool


@dataclass(frozen=True)
class ScreenedVariable:
    test: str
    p: float
    passed: bool


@dataclass(frozen=True)
class TermSelection:
    screen_p: float | None
    screened: dict[str, ScreenedVariable]
    backward: bool
    dropped: dict[str, float]  # each term's change in AIC, in the order of dropping


@dataclass(frozen=True)
class ScoreCoefficient:
    estimate: float
    se: float
    p: float
    lower: float
    upper: float
    odds_ratio: float | None = optional()
    odds_ratio_lower: float | None = optional()
    odds_ratio_upper: float | None = optional()
    hazard_ratio: float | None = optional()
    hazard_ratio_lower: float | None = optional()
    hazard_ratio_upper: float | None = optional()


@dataclass(frozen=True)
class Ratio:
    """A ratio of odds or of hazards."""

    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class VariableTest:
    statistic: float
    df: int
    p: float


@dataclass(frozen=True)
class ByMeasure(Generic[Value]):
    """One value for each measure that the bootstrap corrects."""

    c: Value
    brier: Value
    intercept: Value
    slope: Value
    uno_c: Value | None = optional()


@dataclass(frozen=True, kw_only=True)
class CorrectedPerformance(ByMeasure[float]):
    resamples: int
    optimism: ByMeasure[float]
    monte_carlo_error: ByMeasure[float]
    undefined: ByMeasure[int]  # resamples in which the measure does not exist
    separated: int  # resamples
    kept: dict[str, float]  # for each term, the share of resamples that keep it


@dataclass(frozen=True)
class PublishedFindings:
    """A score that was entered by its equation. No patient has been seen."""

    formula: str
    outcome: OutcomeDefinition
    event: str
    coefficients: dict[str, float]
    baseline_survival: float | None = optional()


@dataclass(frozen=True, kw_only=True)
class ScoreFindings(PatientAccount):
    formula: str
    outcome: OutcomeDefinition
    data: str | None = optional()
    updated: str | None = optional()  # what `risk update` estimated
    old_score: str | None = optional()
    overlap: float | None = optional()  # about what share of the patients built the old score too
    deviance: float
    aic: float
    penalty: str
    strength: float | None
    diagnostics: ScoreDiagnostics
    kept: list[str]  # variables
    terms: list[str]
    selection: TermSelection
    coefficients: dict[str, ScoreCoefficient]
    ratios: dict[str, Ratio] | None = optional()  # between each spline's quartiles
    baseline_survival: float | None = optional()  # at the horizon, where every column is at its mean
    tests: dict[str, VariableTest]
    proportional_hazards: dict[str, VariableTest] | None = optional()
    sample_size: SampleSize
    apparent: Performance
    corrected: CorrectedPerformance | None
    validated_by: ValidationByGroup | None = optional()
    level: float
    seed: int
    notes: list[str]
    curves: PerformanceCurves
    fingerprints: list[Fingerprint] | None = optional()  # saved, but not printed

    @property
    def has_robust_errors(self) -> bool:
        return bool(self.clusters or self.competing_events)

    def single_ratios(self, in_splines: Collection[str]) -> dict[str, list[float]]:
        """The ratio and its limits, for each coefficient that has one of its own."""
        rows = {name: row for name, row in self.coefficients.items() if name != INTERCEPT and name not in in_splines}
        with np.errstate(over="ignore"):
            return {name: np.exp([row.estimate, row.lower, row.upper]).tolist() for name, row in rows.items()}


@dataclass(frozen=True, kw_only=True)
class ValidationFindings(PatientAccount, Performance):
    score: str
    formula: str
    origin: str  # of the score, in a sentence
    data: str
    outside: int  # patients who lie outside the data that built the score
    same_patients: bool  # as built it
    overlap: float | None  # about what share of the patients built it; None if the score cannot tell
    validated_by: ValidationByGroup | None = optional()
    level: float
    seed: int
    notes: list[str]
    curves: PerformanceCurves


@dataclass(frozen=True)
class PairedDifference:
    estimate: float
    se: float
    p: float
    lower: float
    upper: float


@dataclass(frozen=True, kw_only=True)
class ComparedScore(Performance):
    formula: str
    origin: str
    outside: int
    same_patients: bool
    overlap: float | None
    curves: PerformanceCurves


@dataclass(frozen=True, kw_only=True)
class ComparisonFindings(PatientAccount):
    """Each difference is the first score's measure less the second's."""

    data: str
    c_difference: PairedDifference
    uno_c_difference: PairedDifference | None = optional()
    brier_difference: PairedDifference
    scores: dict[str, ComparedScore]
    level: float
    seed: int
    notes: list[str]
