"""Solutions that are one curve, such as those with ka and ke swapped, and the rule that chooses among them."""

import math
import re
from dataclasses import replace

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.class_labels import are_relabelled, has_wanted_labels, relabelled_starts
from clinfit.engine.inference.scan.landmarks import aliases_in
from clinfit.engine.inference.symmetry import are_images, can_slide
from clinfit.engine.model.model import Model, at_parameters
from clinfit.engine.model.parameters import Predictor, Role
from clinfit.engine.model.population import Population
from clinfit.graph import ZERO, Node, as_node, substitute, symbols_in
from clinfit.language import data_values

AS_GOOD = 2.0  # optima this close in -2 log-likelihood are all listed
PRIORS_CHOOSE = math.log(19)  # between twins, in log density

_FASTER_ABSORPTION = "the faster absorption"
_FIRST_LABELS = "its classes labelled as by the starts, or else by size,"
_BETTER_FIT = "the better fit"
_DATA_CHOOSE = math.log(1000)
_DIFFERENT = 0.2  # relative
_APART = 0.05  # relative; small, since a value may be a logarithm
_TWIN_FACTOR = 8.0  # by which the absorption rate moves, to reach its twin's side
_SMALL_SD = -2.0  # as a coordinate
_RULED_OUT = 6.0  # by the user's prior, in log density
_NAMED_LIKE_ABSORPTION = re.compile(r"(l|log|tv)?_?k_?(a|abs|01)", re.IGNORECASE)


def twin_starts(population: Population, point: np.ndarray) -> list[tuple[np.ndarray, list[int]]]:
    """Points from which to climb to a mode's twins, each with the coordinates to hold at first."""
    return [*_absorption_starts(population, point), *((start, []) for start in relabelled_starts(population, point))]


def absorption_place(model: Model) -> int | None:
    """Which free parameter sets the rate of absorption, if a single one does."""
    places = [place for place in _absorption_places(model) if model.free[place].role is not Role.SLOPE]
    return places[0] if len(places) == 1 else None


def _absorption_starts(population: Population, point: np.ndarray) -> list[tuple[np.ndarray, list[int]]]:
    """Points with the absorption rate much slower and much faster than at a mode, and the coordinates to hold.

    A twin's hill is narrow, so scattered starts miss it. With absorption held on its other side, the rest swap over,
    provided that the group effects are held too small to undo the move.
    """
    model = population.model
    if (place := absorption_place(model)) is None:
        return []
    sds = [i for i, parameter in enumerate(model.free) if parameter.role is Role.SD]
    noise = [i for i, parameter in enumerate(model.free) if parameter.is_noise and parameter.role is Role.VALUE]
    starts = []
    for factor in (1 / _TWIN_FACTOR, _TWIN_FACTOR):
        values = population.natural(point)
        is_magnitude = population.guesses[model.free[place]].is_magnitude
        values[place] = values[place] * factor if is_magnitude else values[place] + math.log(factor)
        moved = point.copy()
        moved[place] = population.unconstrained(values)[place]
        if population.prior_weight(moved, False) > population.prior_weight(point, False) - _RULED_OUT:
            moved[sds], moved[noise] = _SMALL_SD, 0
            starts.append((moved, [place, *sds]))
    return starts


def are_twins(prepared: PreparedModel, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two solutions lie far apart, and an exact symmetry of each subject's curve takes one to the other."""
    model = prepared.model
    if model.latents and are_relabelled(model, first, second):
        return True
    shapes_curve = [parameter.role in (Role.VALUE, Role.SLOPE) and not parameter.is_noise for parameter in model.free]
    if not (np.abs(first - second) > _APART * np.maximum(np.abs(first), np.abs(second)))[shapes_curve].any():
        return False
    is_faster = _has_fastest_absorption(model, np.array([first, second]))
    swaps_absorption = not is_faster.all()
    if not swaps_absorption and any(len(response.law.parts) > 1 for response in model.responses):
        return False  # one mean can be that of different mixtures
    if not are_images(prepared, first, second, by_subject=swaps_absorption and bool(model.groupings)):
        return False
    # A swap is a leap. A rate so fast that a lag can make up for any change in it lies on a ridge instead.
    slower, faster = (second, first) if is_faster[0] else (first, second)
    return not (swaps_absorption and can_slide(prepared, slower, faster, _absorption_places(model)))


def _absorption_places(model: Model) -> list[int]:
    """The free parameters that set the rate of absorption, with their covariates' slopes."""
    leaves = [] if (rate := _absorption(model)) is None else symbols_in([rate])
    return [place for place, parameter in enumerate(model.free) if parameter.symbol in leaves]


def choose_twin(prepared: PreparedModel, twins: np.ndarray, log_support: np.ndarray) -> tuple[int, str]:
    """Which of these solutions to report, and why. Absorption decides whatever the fit, since a twin that fits the
    subjects better may owe that only to which of their parameters were given effects."""
    model, is_leader = prepared.model, _lead_their_sides(prepared, twins, log_support)
    is_fastest = is_leader.copy()
    is_fastest[is_leader] = _has_fastest_absorption(model, twins[is_leader])
    is_open = is_fastest & (log_support > log_support[is_fastest].max() - _DATA_CHOOSE)
    [best], rule = preferred(model, np.where(is_open[:, None], twins, np.nan)[None])
    return best, rule if is_fastest[is_leader].all() else _FASTER_ABSORPTION


def _lead_their_sides(prepared: PreparedModel, twins: np.ndarray, log_support: np.ndarray) -> np.ndarray:
    """Two twins of the best that are not each other's lie on one side of the swap, where the better fit decides."""
    best, *others = np.argsort(-log_support, kind="stable")
    leaders: list[int] = []
    for place in others:
        if all(are_twins(prepared, twins[leader], twins[place]) for leader in leaders):
            leaders.append(place)
    return np.isin(np.arange(len(twins)), [best, *leaders])


def absorption_over_start(prepared: PreparedModel, solutions: np.ndarray) -> np.ndarray:
    """Each solution's absorption rate over the one that the model starts from; 1 if it has no such start."""
    model, rate = prepared.model, _absorption(prepared.model)
    leaves = [] if rate is None else symbols_in([rate])
    if rate is None or any(p.start is None for p in model.free if p.symbol in leaves):
        return np.ones(len(solutions))
    start = [prepared.guesses[p].value if p.start is None else p.start for p in model.free]
    given, *rates = at_parameters([rate], model, np.vstack([start, solutions]))[:, 0]
    return np.array(rates) / given


def slower_share(model: Model, chosen: np.ndarray, twin: np.ndarray, draws: np.ndarray) -> float:
    """The share of draws on the side of a twin that absorbs more slowly; 0 for any other twin.

    Two rates that swap are equal at their geometric mean, so the sides meet there.
    """
    if (rate := _absorption(model)) is None or _has_fastest_absorption(model, np.array([chosen, twin]))[1]:
        return 0.0
    rates = at_parameters([rate], model, np.vstack([chosen, twin, draws]))[:, 0]
    return float(np.mean(rates[2:] < _between(rates[0], rates[1])))


def _between(first: float, second: float) -> float:
    """A parameter such as `lka` is a logarithm already."""
    return math.sqrt(first * second) if min(first, second) > 0 else (first + second) / 2


def _has_fastest_absorption(model: Model, solutions: np.ndarray) -> np.ndarray:
    """Which solutions absorb about as fast as any. All do, in a model without absorption."""
    if (absorption := _absorption(model)) is None:
        return np.ones(len(solutions), dtype=bool)
    return ~_is_clearly_lower(at_parameters([absorption], model, solutions)[:, 0])


def preferred(model: Model, solutions: np.ndarray) -> tuple[np.ndarray, str]:
    """Which solution each fit should take, and the rule that decided the first fit.

    `solutions` holds natural values by fit, solution and parameter, with NaN for those that are not candidates.
    """
    is_value = [parameter.role is Role.VALUE for parameter in model.free]
    ranks = {
        "the longest period and a phase within one turn": 0.5 ** aliases_in(model, solutions),
        "the fewest negative values": 0.5 ** (solutions < 0)[..., is_value].sum(axis=-1),
        **{f"the larger `{parameter.name}`": solutions[..., place] for place, parameter in enumerate(model.free)},
    }
    if model.latents:
        ranks = {_FIRST_LABELS: 1.0 + np.array([has_wanted_labels(model, x) for x in solutions]), **ranks}
    if (absorption := _absorption(model)) is not None:
        ranks = {_FASTER_ABSORPTION: at_parameters([absorption], model, solutions)[..., 0], **ranks}
    is_left, rules = ~np.isnan(solutions).any(axis=-1), []
    for rule, values in ranks.items():
        is_beaten = _is_clearly_lower(np.where(is_left, values, np.nan))
        is_left &= ~is_beaten
        if is_beaten[0].any():
            rules.append(rule)
    return is_left.argmax(axis=1), rules[0] if rules else _BETTER_FIT


def _is_clearly_lower(values: np.ndarray) -> np.ndarray:
    """Which values are well below the highest along the last axis. NaN is ignored."""
    highest = np.fmax.reduce(values, axis=-1, keepdims=True)
    return highest - values > _DIFFERENT * np.fmax(np.abs(highest), np.abs(values))


def _absorption(model: Model) -> Node | None:
    """The `ka` of `pk`, or else a parameter that is named like it, at the covariates' means."""
    values = {parameter.name: parameter.natural for parameter in model.free if parameter.role is Role.VALUE}
    predictors = [predictor for predictor in model.sketch.predictors if predictor.name in values]
    by_predictor = {predictor.symbol: values[predictor.name] for predictor in predictors}
    rates = [call.arguments["ka"] for call in model.sketch.pk_calls.values() if "ka" in call.arguments]
    known = set(symbols_in(values.values()))
    rates = [rate for rate in substitute(rates, by_predictor) if set() < set(symbols_in([rate])) <= known]
    rates += [node for name, node in values.items() if _NAMED_LIKE_ABSORPTION.fullmatch(name)]
    if not rates:
        return None
    leaves = symbols_in(rates[:1])
    at_means = {values[p.name]: _at_means(model, p) for p in predictors if model.parameters[p.name].symbol in leaves}
    return substitute(rates[:1], at_means)[0]


def _at_means(model: Model, predictor: Predictor) -> Node:
    columns = data_values([slope.design for slope in predictor.slopes], model.table)
    slopes = [replace(s, design=as_node(np.nanmean(x))) for s, x in zip(predictor.slopes, columns, strict=True)]
    typical = replace(predictor, slopes=tuple(slopes), offset=ZERO, effects=()).value()
    return substitute([typical], {slope.symbol: slope.given for slope in slopes})[0]
