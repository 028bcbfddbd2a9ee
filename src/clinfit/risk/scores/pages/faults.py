"""What is wrong with a score, judged from its figures. A fault must be beyond chance, and large enough to matter."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from clinfit.risk.formatting import fixed, p_value
from clinfit.risk.performance.centres import ValidationByGroup
from clinfit.risk.performance.curves import RiskGroups
from clinfit.risk.performance.measures import MEASURE_NAMES, Performance
from clinfit.risk.performance.sample_size import SHRINKAGE
from clinfit.risk.scores.findings import ALL_TERMS, ComparedScore, ScoreFindings, ValidationFindings
from clinfit.support.text import listed, percent

NOT_CONVERGED = "The fit did not converge. Do not use this score."
WEAK_C = 0.6
MOST_PATIENTS = 0.75  # the share of a table from which it counts as the one that built a score
_SLIGHT = {"observed_over_expected": 0.05, "slope": 0.1}  # distances from 1
_GROSS = 1.5  # a factor from 1, for the whole interval
_FAR_TENTH, _SLIGHT_IN_A_TENTH = 3.3, 0.2  # in standard errors; as a share of the predicted risk
_SLIGHT_SPREAD = 0.1  # between groups, as `PooledMeasure.tau`
_RARE = 0.01


class Concern(NamedTuple):
    sentence: str
    is_grave: bool = False


def faults_in_new_patients(found: ValidationFindings | ComparedScore) -> list[Concern]:
    calibration = _overall_risk(found) + _slope(found) or _bent_curve(found, found.curves.groups)
    return _discrimination(found.c, found.c_lower, found.c_upper) + calibration


def overlap(found: ValidationFindings | ComparedScore, score: str, consequence: str) -> list[Concern]:
    if not found.overlap:
        return []
    who = "These are the very patients that" if found.same_patients else f"{some_patients(found.overlap)} also"
    return [Concern(f"{who} built {score}, so {consequence}.", found.overlap >= MOST_PATIENTS)]


def some_patients(share: float) -> str:
    if share >= MOST_PATIENTS:
        return "Most or all of these patients"
    return f"Roughly {100 * float(f'{share:.1g}'):g}% of these patients"


def faults_as_built(findings: ScoreFindings) -> list[Concern]:
    """What anyone who uses the score should know."""
    if not findings.diagnostics.converged:
        return [Concern(NOT_CONVERGED, True)]
    size, apparent, found = findings.sample_size, findings.apparent, []
    if findings.overlap:
        who = some_patients(findings.overlap)
        found.append(Concern(f"{who} built the old score too, and the correction for optimism does not know that."))
    if not size.enough:
        need = f"{size.parameters} candidate parameters need" if size.parameters > 1 else "this needs"
        found.append(Concern(f"Too few patients: by Riley's criteria, {need} {size.needed:,}."))
    if findings.updated == "intercept":
        found += [Concern(f"{sentence} Use --method slope.", is_grave) for sentence, is_grave in _slope(apparent)]
    else:
        found += _overfitting(findings)
    if not findings.terms and not apparent.c > 0.5 and not findings.updated:  # an offset alone can rank the patients
        found.append(Concern("No variable is in the score."))
    else:
        optimism = np.nan_to_num(findings.corrected.optimism.c) if findings.corrected else 0
        found += _discrimination(*(c - optimism for c in apparent.with_limits("c")))
    found += _bent_curve(apparent, findings.curves.groups) if findings.strength is None else []
    return found + _drifting_hazards(findings) + differences_between(findings.validated_by)


def differences_between(validation: ValidationByGroup | None) -> list[Concern]:
    """Cochran's Q follows from I², and is tested for each pooled measure."""
    if validation is None or validation.pooled is None:
        return []
    uneven = [
        f"{MEASURE_NAMES[name]} (I² {percent(pooled.i2, 0)})"
        for name, pooled in validation.pooled.items()
        if pooled.tau > _SLIGHT_SPREAD and chdtrc(pooled.groups - 1, (pooled.groups - 1) / (1 - pooled.i2)) < _RARE
    ]
    if not uneven:
        return []
    return [Concern(f"Results differ by `{validation.column}` more than chance explains: {listed(uneven, quote='')}.")]


def _discrimination(c: float, lower: float, upper: float) -> list[Concern]:
    if upper < 0.5:
        return [Concern(f"The score ranks patients the wrong way round: C is {fixed(c, 2)}, which is under 0.5.", True)]
    if lower <= 0.5 or c <= 0.5:
        return [Concern(f"The score may rank patients no better than a coin toss: C is {fixed(c, 2)}.", c < WEAK_C)]
    if c < WEAK_C:
        return [Concern(f"The score ranks patients little better than a coin toss: C is {fixed(c, 2)}, against 0.5.")]
    return []


def _overall_risk(found: Performance) -> list[Concern]:
    return _away_from_one(found, "observed_over_expected", "too high on the whole", "too low on the whole")


def _slope(found: Performance) -> list[Concern]:
    if_below = "too extreme" if found.slope > 0 else "ranked the wrong way round, higher where events are fewer"
    return _away_from_one(found, "slope", if_below, "too close together")


def _away_from_one(found: Performance, name: str, if_below: str, if_above: str) -> list[Concern]:
    estimate, lower, upper = found.with_limits(name)
    if not (lower > 1 or upper < 1) or abs(estimate - 1) < _SLIGHT[name]:
        return []
    sentence = f"The risks are {if_above if lower > 1 else if_below}. {MEASURE_NAMES[name]} is {fixed(estimate, 2)}."
    return [Concern(sentence, lower > _GROSS or upper < 1 / _GROSS)]


def _bent_curve(found: Performance, tenths: RiskGroups) -> list[Concern]:
    """Risks can be right on the whole and in their slope, and yet wrong in some range."""
    observed, predicted = np.array(tenths.observed), np.array(tenths.predicted)
    spread, gaps = np.maximum(observed * (1 - observed), predicted * (1 - predicted)), np.abs(observed - predicted)
    errors = gaps * np.sqrt(np.divide(tenths.effective_patients or tenths.patients, np.maximum(spread, 1e-12)))
    errors = np.where(gaps > _SLIGHT_IN_A_TENTH * np.minimum(predicted, 1 - predicted), errors, 0)
    worst = errors.argmax()
    if errors[worst] < (2 if found.hosmer_lemeshow_p < _RARE else _FAR_TENTH):
        return []
    given, seen = percent(predicted[worst]), percent(observed[worst])
    return [
        Concern(f"The risks are wrong in part of their range: where the score gives {given}, {seen} had the event.")
    ]


def _overfitting(findings: ScoreFindings) -> list[Concern]:
    if not (findings.sample_size.parameters and findings.corrected and (slope := findings.corrected.slope) < SHRINKAGE):
        return []
    outlook = "its risks will be too extreme in" if slope > 0 else "it shows no sign of ranking"
    remedy = "Use fewer candidates" + (", or a ridge penalty." if findings.strength is None else ".")
    if findings.updated:
        remedy = "Update it by a simpler method, or on more patients."
    sentence = f"The score is overfitted: its corrected slope is {fixed(slope, 2)}, so {outlook} new patients. {remedy}"
    return [Concern(sentence, slope <= 0)]


def _drifting_hazards(findings: ScoreFindings) -> list[Concern]:
    if not ((tests := findings.proportional_hazards) and tests[ALL_TERMS].p < 0.05):
        return []
    drifting = [name for name, test in tests.items() if test.p < 0.05 and name != ALL_TERMS]
    which = f" for {listed(drifting)}" if drifting else ""
    change = f"Hazard ratios change with time (p {p_value(tests[ALL_TERMS].p)}){which}."
    return [Concern(f"{change} Each is an average over the follow-up, so check the calibration.")]
