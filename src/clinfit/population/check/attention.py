"""Plain sentences on what in a fit's checks deserves attention.

A sentence needs both a departure that chance would rarely give and one large enough to matter.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clinfit.engine.inference.link_advice import link_advice
from clinfit.engine.model.model import Model
from clinfit.population.check.bins import bin_numbers
from clinfit.population.check.examination import PREDICTION, Examination
from clinfit.population.check.findings import FEW_UNRELIABLE, CheckFindings, PredictiveCheck
from clinfit.population.check.kaplan_meier import SurvivalCheck
from clinfit.population.check.loo import LeftOut
from clinfit.population.check.measurements import Measurements
from clinfit.population.check.priors import SENSITIVE, PriorWeight
from clinfit.population.check.vpc import RARE_P
from clinfit.population.fitted.curves import NONE, table_bands
from clinfit.support.text import listed, number

NOT_CONVERGED = "The fit did not converge, so none of these checks can be trusted."

_BINS = 12
_FEWEST_IN_A_BIN = 10
_RARE_Z = 3.5  # about 20 bins are looked at
_LEAST_BIAS = 0.25  # in sds
_LEAST_SPREAD_RATIO = 1.25
_LEAST_CORRELATION = 0.15
_OUTLIER = 4.0
_HIGH_SHRINKAGE = 30
_MOST_FAILED = 0.01
_MOSTLY = 0.75
_HEAVY = 1  # a Pareto shape at which the weights have no mean
_NAMED = 3


def attention(examination: Examination, found: CheckFindings) -> Iterator[str]:
    if not found.converged:
        yield NOT_CONVERGED
    if predictive := found.predictive:
        yield from _about_replicates(examination.model, predictive, found.prior_only)
    for events in [] if found.prior_only else found.survival or []:
        yield from _about_events(events)
    for tally in [] if found.prior_only else found.tallies:
        yield from tally.attention()
    if found.prior_only and examination.has_residuals:
        yield from _about_prior_curve(examination)
    if found.residuals:
        for response in range(len(examination.data.labels)):
            yield from _about_npde(examination, response)
            yield from _about_runs(examination, response)
        yield from _about_outliers(examination)
    if found.shrinkage is not None:
        yield from _about_effects(examination)
    yield from _about_leaving_out(examination, found)
    if found.priors:
        yield from _about_priors(found.priors)


def _about_replicates(model: Model, predictive: PredictiveCheck, is_prior: bool) -> Iterator[str]:
    if predictive.failed > _MOST_FAILED:
        advice = link_advice(model) or "Check that the formula keeps the distribution's arguments in their range."
        yield f"{predictive.failed:.0%} of simulated values could not be computed, and are left out. {advice}"
    if is_prior:
        if (covered := predictive.coverage["95%"]) < 0.8:
            yield f"The priors' 95% intervals hold only {covered:.0%} of the observations. Check their units."
    elif predictive.p < RARE_P:
        yield (
            f"Simulated studies do not look like this one: {predictive.outside} of the predictive check's "
            f"{predictive.statistics} statistics lie outside their 95% bands."
        )


def _about_events(events: SurvivalCheck) -> Iterator[str]:
    if events.p_count < RARE_P:
        yield f"`{events.response}` has {events.events:,} events, where the model expects {events.expected:,.0f}."
    if events.p_timing < RARE_P:
        yield (
            f"The events of `{events.response}` come at other times than the model expects. Let its hazard change "
            "with time in another way."
        )


def _about_prior_curve(examination: Examination) -> Iterator[str]:
    """A wide prior on the noise can hold the data while the curve itself cannot reach them."""
    data, draws = examination.data, examination.replicates.draws
    typical = replace(draws, sources=np.full(len(draws.sources), NONE))
    found = table_bands(data.model, data.cells, typical, 0.95, False, examination.seed, examination.threads)
    for response in np.unique(data.cells.response[~data.is_discrete]):
        own = data.cells.response == response
        for word, is_beyond in (("above", data.value > found.upper), ("below", data.value < found.lower)):
            if (share := is_beyond[own].mean()) > _MOSTLY:
                yield (
                    f"{share:.0%} of `{data.labels[response]}` lies {word} the 95% interval that the priors give the "
                    "typical subject's curve. Check the priors' scales and units."
                )


def _about_npde(examination: Examination, response: int) -> Iterator[str]:
    """Name the clearest bias and the clearest wrong spread of NPDE, over all or in a bin of an axis."""
    is_own, label = examination.data.cells.response == response, examination.data.labels[response]
    npde = examination.npde[is_own]
    regions, labels = [("over all", npde)], examination.fitted.labels
    predicted = labels.response(examination.data.model.responses[response])
    for axis in dict.fromkeys([examination.default_axis, PREDICTION]):
        x = examination.axis(axis)[1][is_own]
        numbers = bin_numbers(np.nan_to_num(x), _BINS, examination.since_dose(axis)[is_own], least=_FEWEST_IN_A_BIN)
        name, along = ("the prediction", predicted) if axis == PREDICTION else (f"`{axis}`", labels.column(axis))
        for each in np.unique(numbers) if numbers.any() else []:
            low, high = (number(end(x[numbers == each])) for end in (np.min, np.max))
            span = along.amount(low if low == high else f"{low} to {high}")
            regions.append((f"where {name} is {span}", npde[numbers == each]))
    regions = [(where, values) for where, values in regions if len(values) >= 5]
    biases = [
        (abs(v.mean()) * math.sqrt(len(v)), where, v.mean()) for where, v in regions if abs(v.mean()) > _LEAST_BIAS
    ]
    z, where, mean = max(biases, default=(0, "", 0))
    if z > _RARE_Z:
        is_low = (mean > 0) != _is_reversed(examination.data, np.flatnonzero(is_own))
        yield (
            f"The model predicts `{label}` too {'low' if is_low else 'high'} {where} (mean NPDE {mean:+.2f}). "
            "Its curve may have the wrong shape."
        )
    spreads = [
        (_spread_z(values), where, values.std(ddof=1))
        for where, values in regions
        if not 1 / _LEAST_SPREAD_RATIO < values.std(ddof=1) < _LEAST_SPREAD_RATIO
    ]
    z, where, sd = max(spreads, default=(0, "", 0))
    if z > _RARE_Z:
        yield (
            f"`{label}` scatters {'more' if sd > 1 else 'less'} than the model expects {where} "
            f"(NPDE has sd {sd:.2f}, not 1). Another error model, or other group effects, may suit it better."
        )


def _is_reversed(data: Measurements, positions: np.ndarray) -> bool:
    """Whether a transformation such as 1/y turns these values around, and their residuals with them."""
    values = data.value[positions]
    raised = values + 1e-6 * np.abs(values)
    return bool((data.modelled(raised, positions) < data.modelled(values, positions)).any())


def _about_runs(examination: Examination, response: int) -> Iterator[str]:
    """NPDE is decorrelated by the model, so a likeness between a subject's neighbours is one that the model lacks."""
    data = examination.data
    own = np.flatnonzero(data.cells.response == response)
    own = own[np.argsort(data.subject[own], kind="stable")]
    npde, is_pair = examination.npde[own] - examination.npde[own].mean(), np.diff(data.subject[own]) == 0
    before, after = npde[:-1][is_pair], npde[1:][is_pair]
    correlation = before @ after / max(math.sqrt((before @ before) * (after @ after)), 1e-100)
    if correlation > _LEAST_CORRELATION and correlation * math.sqrt(len(before)) > _RARE_Z:
        yield (
            f"Neighbouring residuals of `{data.labels[response]}` in one subject go together (correlation "
            f"{correlation:.2f}). The model may lack a group effect, and its intervals may be too narrow."
        )


def _spread_z(values: np.ndarray) -> float:
    """The cube root of a chi-square is nearly normal (Wilson and Hilferty)."""
    variance = 2 / (9 * (len(values) - 1))
    return abs(np.cbrt(values.var(ddof=1)) - 1 + variance) / math.sqrt(variance)


def _first_few(names: list[str]) -> str:
    return listed(names, _NAMED, quote="") if len(names) > _NAMED else ", ".join(names)


def _about_outliers(examination: Examination) -> Iterator[str]:
    sizes = np.nan_to_num(np.abs(examination.centre.iwres))
    limit = max(_OUTLIER, round(math.sqrt(2 * math.log(10 * len(sizes))), 1))  # normal noise rarely goes further
    if len(far := np.flatnonzero(sizes > limit)):
        names = [examination.data.name(i) for i in far[np.argsort(-sizes[far])]]
        yield (
            f"Over {limit:g} sds from the fitted curve: {_first_few(names)}. "
            "Check the data there, or allow for outliers with `student_t`."
        )


def _about_effects(examination: Examination) -> Iterator[str]:
    shrunk = [name for name, share in examination.shrinkage.items() if share > _HIGH_SHRINKAGE and name != "residuals"]
    if shrunk:
        yield (
            f"Shrinkage is over {_HIGH_SHRINKAGE}% for {listed(shrunk)}: individual estimates sit close to the typical "
            "value, so plots of them can hide a covariate or invent one."
        )
    trends = examination.trends
    clear = [trend for trend in trends if trend.p * len(trends) < RARE_P and trend.explained > 0.02]
    for trend in clear[:_NAMED]:
        yield (
            f"The effects on `{trend.effect.coefficient}` follow `{trend.covariate}`, which explains "
            f"{trend.explained:.0%} of their variation. It may belong in the model."
        )


def _heavy(left_out: LeftOut) -> np.ndarray:
    return np.argsort(-left_out.pareto_k)[: (left_out.pareto_k > _HEAVY).sum()]


def _about_leaving_out(examination: Examination, found: CheckFindings) -> Iterator[str]:
    """Where subjects have effects of their own, it is usual for many single observations to weigh heavily."""
    data = examination.scored
    if found.loo and len(rows := _heavy(examination.loo)):
        is_usual = examination.model.groupings and found.loo.unreliable + found.loo.refitted > FEW_UNRELIABLE
        if not is_usual:
            names = _first_few([data.name(row) for row in rows])
            yield f"The fit leans heavily on {names} (Pareto k above {_HEAVY}). Check the data there."
    if found.subject_loo and (left_out := examination.subject_loo) and len(units := _heavy(left_out)):
        names = f"{data.subject_name} {_first_few([data.observed_subjects[unit] for unit in units])}"
        yield f"The population's estimates lean heavily on {names} (Pareto k above {_HEAVY}). Check the data there."


def _about_priors(priors: dict[str, PriorWeight]) -> Iterator[str]:
    far = [name for name, row in priors.items() if abs(row.prior_percentile - 50) > 49 and not row.default_prior]
    if far:
        yield f"The data put {listed(far)} in the outer 1% of the prior. Check that the prior says what you mean."
    if leaning := [name for name, row in priors.items() if row.prior_sensitivity > 2 * SENSITIVE]:
        yield f"The posterior of {listed(leaning)} leans on the priors: weaker ones would change it."
