"""Non-compartmental analysis of the levels after one dose."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.noncompartmental.areas import areas, level_at
from clinfit.noncompartmental.options import AucRule
from clinfit.noncompartmental.profiles import Administration, Profile
from clinfit.noncompartmental.slope import FEWEST_SLOPE_POINTS, slope_through, terminal_slope

MOST_EXTRAPOLATED = 0.2  # of the AUC; past it, guidelines call the estimate unreliable
SETTLING_HALF_LIVES = 5  # to wash out, or to reach a steady state
WASHOUT_SHARE_OF_PEAK = 0.05
MOST_CARRIED_OVER = 0.1  # of the AUC: under a tall peak, a low level that falls slowly can be much of it
BASELINE_SHARE_OF_PEAK = 0.2  # a level over this before a first dose is no noise
MOST_TROUGH_CHANGE = 0.3  # over one interval at steady state, as a share of the higher trough
FEWEST_LEVELS_IN_INTERVAL = 3
MOST_RISE_AFTER_BOLUS = 1.4  # the peak over the first level, from noise alone


@dataclass
class ProfileEstimates:
    """One profile's results. `remark` says why any of them is NaN or doubtful."""

    lambda_z: float = math.nan
    half_life: float = math.nan
    cmax: float = math.nan
    tmax: float = math.nan
    auc_last: float = math.nan
    auc_inf: float = math.nan
    cl: float = math.nan
    vz: float = math.nan
    mrt: float = math.nan
    vss: float = math.nan
    auc_tau: float = math.nan
    extrapolated: float = math.nan
    c0: float = math.nan
    tlast: float = math.nan
    clast: float = math.nan
    slope_points: int = 0
    slope_from: float = math.nan
    slope_r2: float = math.nan
    slope_to: float = math.nan
    interval: float = math.nan
    remark: str = ""

    def add_remark(self, text: str) -> None:
        self.remark = f"{self.remark}; {text}" if self.remark else text


def analyse(profile: Profile, rule: AucRule) -> ProfileEstimates:
    if profile.obstacle:
        return ProfileEstimates(remark=profile.obstacle.reason)
    kept = _usable_samples(profile)
    if not (profile.level[kept] > 0).any():
        return ProfileEstimates(remark="no measurable level after the dose")
    kept = kept[: np.flatnonzero(profile.level[kept] > 0)[-1] + 1]
    time, level, dose = profile.time[kept], profile.level[kept], profile.dose
    found = ProfileEstimates(
        cmax=level.max(), tmax=time[level.argmax()], tlast=time[-1], clast=level[-1], remark=dose.remark
    )
    _remark_on_levels(found, profile, level)
    _add_slope(found, profile, kept)

    is_steady = _is_steady(dose, found)
    is_single = dose.repeated_for < math.inf and _is_washed_out(profile, found, areas(time, level, rule)[0])
    found.c0 = _starting_level(profile, time, level, found, is_steady, is_single)
    sampled_within = np.count_nonzero((time > 0) & (time <= dose.interval))
    early_area = 0.0
    if time[0] > 0:
        time, level = np.append(0, time), np.append(found.c0, level)
        early_area = areas(time[:2], level[:2], rule)[0]
    found.auc_last, moment = areas(time, level, rule)
    if is_single:
        _add_single_dose(found, dose, moment)
    if is_steady and sampled_within >= FEWEST_LEVELS_IN_INTERVAL:
        _add_steady_state(found, profile, time, level, rule)
    elif is_steady and not is_single:
        found.add_remark(f"auc_tau needs {FEWEST_LEVELS_IN_INTERVAL} levels within the interval")
    elif not is_single:
        found.add_remark(_why_not_single(profile, found))
    if is_single and not is_steady and (share := _level_before(profile) / found.cmax) > WASHOUT_SHARE_OF_PEAK:
        found.add_remark(f"the level before the dose is {share:.0%} of cmax, and counts in the areas")
    _remark_on_extrapolation(found, early_area)
    _add_volumes(found, dose)
    return found


def _usable_samples(profile: Profile) -> np.ndarray:
    """The positions that count. A level below the limit is 0 before the first measurable one, and left out after it."""
    kept = np.flatnonzero(~profile.is_below | ((profile.level > 0).cumsum() == 0))
    return kept[1:] if _starts_before_bolus(profile) else kept


def _starts_before_bolus(profile: Profile) -> bool:
    """After a bolus the level falls, so a lower one at time 0 was drawn before it. Beside an infusion it may rise."""
    time, level, dose = profile.time, profile.level, profile.dose
    if dose.route != "bolus" or len(time) < 2 or time[0] > 0:
        return False
    return level[0] < level[1] if dose.duration == 0 else level[0] < level[1] / 2


def _remark_on_levels(found: ProfileEstimates, profile: Profile, level: np.ndarray) -> None:
    """`level` holds those that count, up to the last measurable one."""
    if (profile.level < 0).any():
        found.add_remark("a level is negative")
    if (level[(level > 0).argmax() :] == 0).any():
        found.add_remark("a 0 between measurable levels counts in the areas: if it is no level, leave it empty")
    is_climbing = len(level) > 2 and level[0] < level[1] < level[2] and found.cmax > MOST_RISE_AFTER_BOLUS * level[0]
    if (is_climbing or level[0] == 0) and profile.dose.route == "bolus" and profile.dose.duration == 0:
        found.add_remark("the first levels rise, as they do not after a bolus")


def _add_slope(found: ProfileEstimates, profile: Profile, kept: np.ndarray) -> None:
    time, level, dose = profile.time[kept], profile.level[kept], profile.dose
    is_usable = (level > 0) & ~profile.is_excluded[kept]
    if profile.is_chosen.any():
        points = is_usable & profile.is_chosen[kept]
        slope, needs = slope_through(time[points], level[points]), "the chosen points are not two or more that fall"
    else:
        may_use_peak = dose.route == "bolus" and dose.duration == 0
        points = is_usable & (time >= found.tmax if may_use_peak else time > found.tmax) & ~(time < dose.duration)
        slope = terminal_slope(time[points], level[points])
        needs = f"it needs {FEWEST_SLOPE_POINTS} falling levels after the peak"
        if dose.duration > found.tmax and np.count_nonzero(points) < FEWEST_SLOPE_POINTS:
            needs = f"it needs {FEWEST_SLOPE_POINTS} levels after the infusion ends, at {dose.duration:g}"
    if slope is None:
        found.add_remark(f"no terminal slope: {needs}")
        return
    found.lambda_z, found.slope_points, found.slope_from, found.slope_to, found.slope_r2 = slope
    found.half_life = slope.half_life
    if slope.start < found.tmax:
        found.add_remark("the slope's points start before the peak")
    for weakness in slope.weaknesses:
        found.add_remark(weakness)


def _is_steady(dose: Administration, found: ProfileEstimates) -> bool:
    has_settled = dose.repeated_for == math.inf or dose.repeated_for >= SETTLING_HALF_LIVES * found.half_life
    return dose.interval > 0 and has_settled


def _is_washed_out(profile: Profile, found: ProfileEstimates, sampled_area: float) -> bool:
    before, since = _level_before(profile), profile.dose.since_earlier_dose
    if math.isinf(since):
        return not before > BASELINE_SHARE_OF_PEAK * found.cmax
    if math.isnan(before):
        return since >= SETTLING_HALF_LIVES * found.half_life
    is_carried_over = before / found.lambda_z > MOST_CARRIED_OVER * (sampled_area + found.clast / found.lambda_z)
    is_absorbed = since > (found.tmax if profile.dose.route == "extravascular" else 0)
    return is_absorbed and before <= WASHOUT_SHARE_OF_PEAK * found.cmax and not is_carried_over


def _why_not_single(profile: Profile, found: ProfileEstimates) -> str:
    if math.isinf(profile.dose.since_earlier_dose):
        share = _level_before(profile) / found.cmax
        return f"the level before the dose is {share:.0%} of cmax: at steady state, give --interval"
    return "earlier doses may not have washed out"


def _level_before(profile: Profile) -> float:
    is_first = _starts_before_bolus(profile) if profile.dose.route == "bolus" else profile.time[0] == 0
    return profile.level[0] if is_first else profile.predose


def _starting_level(
    profile: Profile, time: np.ndarray, level: np.ndarray, found: ProfileEstimates, is_steady: bool, is_single: bool
) -> float:
    if time[0] == 0:
        return level[0]
    if profile.dose.route == "bolus":
        if len(time) > 1 and level[0] > level[1] > 0:
            return level[0] * (level[0] / level[1]) ** (time[0] / (time[1] - time[0]))
        return level[0]
    if not math.isnan(profile.predose):
        return profile.predose
    if is_steady:  # each interval starts where the last one ended
        return level_at(profile.dose.interval, time, level, found.lambda_z, "log-down")
    return 0.0 if is_single else math.nan


def _add_single_dose(found: ProfileEstimates, dose: Administration, moment: float) -> None:
    tail = found.clast / found.lambda_z
    found.auc_inf = found.auc_last + tail
    found.extrapolated = tail / found.auc_inf
    found.cl = dose.amount / found.auc_inf
    found.mrt = (moment + tail * (found.tlast + 1 / found.lambda_z)) / found.auc_inf


def _add_steady_state(
    found: ProfileEstimates, profile: Profile, time: np.ndarray, level: np.ndarray, rule: AucRule
) -> None:
    """The area over one interval at steady state equals a single dose's area to infinity."""
    found.interval = tau = profile.dose.interval
    end = min(tau, time[-1])
    within = time < end
    trough, last = (level_at(moment, time, level, found.lambda_z, rule) for moment in (tau, end))
    area, moment = areas(np.append(time[within], end), np.append(level[within], last), rule)
    tail, tail_moment = areas(np.array([end, tau]), np.array([last, trough]), "log-down")
    found.auc_tau = area + tail
    found.extrapolated = tail / found.auc_tau
    found.cl = profile.dose.amount / found.auc_tau
    after_interval = found.auc_last + found.clast / found.lambda_z - found.auc_tau
    found.mrt = (moment + tail_moment + tau * after_interval) / found.auc_tau
    before = _level_before(profile)
    if abs(trough - before) > max(MOST_TROUGH_CHANGE * max(trough, before), WASHOUT_SHARE_OF_PEAK * found.cmax):
        found.add_remark(f"the trough goes from {before:.3g} to {trough:.3g}, so the state may not be steady")


def _remark_on_extrapolation(found: ProfileEstimates, early_area: float) -> None:
    """`early_area` lies before the first sample."""
    if found.extrapolated > MOST_EXTRAPOLATED:
        found.add_remark(f"{found.extrapolated:.0%} of the AUC is extrapolated")
    if early_area > MOST_EXTRAPOLATED * (whole := np.fmin(found.auc_inf, found.auc_tau)) > 0:
        found.add_remark(f"{early_area / whole:.0%} of the AUC lies before the first sample")


def _add_volumes(found: ProfileEstimates, dose: Administration) -> None:
    found.mrt -= dose.mean_input_time
    if math.isnan(dose.duration):
        found.add_remark("mrt needs the infusion's duration")
    if math.isnan(dose.amount):
        found.add_remark("cl and vz need the dose")
    found.vz = found.cl / found.lambda_z
    if dose.route != "extravascular":  # otherwise the residence time includes absorption
        found.vss = found.cl * found.mrt
