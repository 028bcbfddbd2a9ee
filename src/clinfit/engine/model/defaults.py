"""Weak default priors, each on its own parameter's scale.

An intercept's is for its predictor's mean over the rows. A predictor's slopes share one, which depends only on how much
they make the predictor vary, so it is the same however the covariates are shifted, scaled or combined.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from clinfit.engine.model.centring import Decorrelated
from clinfit.engine.model.families.family import FAMILIES, SPREADS
from clinfit.engine.model.families.laws import Law
from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.guesses.from_events import reach_of_powers
from clinfit.engine.model.guesses.guesses import Guess
from clinfit.engine.model.model import Model, at_parameters
from clinfit.engine.model.parameters import DefaultPrior, Parameter, Role
from clinfit.engine.model.priors import joint_slopes, squared_distance, under_prior
from clinfit.graph import ONE, ZERO, Node, as_node, evaluate
from clinfit.language import data_values

_LOG_SPREAD = 2.5  # 95% within a factor of 130 of the guess
_WIDE = 2.5  # a prior's scale, in the parameter's unit
_UNLINKED = 10  # a guess at a magnitude can be well short
_NEAR_THE_ENDS = 0.3  # with strong covariates, the mean of a logit lies far out even where the outcome is common
_NARROWEST = 0.1  # of its guess: a mixture's component that is far narrower has settled on tied values

# Saved fits hold these names.
_CENTRED = "centred "  # before a family's name
_JOINT = "joint"  # its one number is the scale of the predictor's sd over the rows

DefaultPriors = Mapping[str, tuple[str, tuple[float, ...]]]  # by parameter's name, the family's name and its numbers
Guesses = Mapping[Parameter, Guess]


def choose_default_priors(model: Model, guesses: Guesses, used: np.ndarray) -> DefaultPriors:
    """A default prior for each free parameter that has no prior."""
    lacking = [parameter for parameter in model.free if parameter.prior is None]
    slopes = _decorrelated(lacking, guesses)
    priors: dict[str, tuple[str, tuple[float, ...]]] = {}
    for parameter in lacking:
        guess = guesses[parameter]
        if parameter in slopes:
            priors[parameter.name] = _JOINT, (_WIDE * guess.predictor_unit,)
        elif guess.centred_effects is not None:
            family, args = _default(parameter, replace(guess, unit=guess.centred_unit), 0)
            priors[parameter.name] = _CENTRED + family, args
        else:
            reach = _reach_of_slopes(model, parameter, guesses, used) + reach_of_powers(model, parameter)
            family, args = _default(parameter.as_written(), guess, reach)
            is_centred = guess.centring is not None and guess.centring.shifts.get(parameter, ZERO) is not ZERO
            priors[parameter.name] = _CENTRED + family if is_centred else family, args
    return priors


def with_default_priors(model: Model, guesses: Guesses, priors: DefaultPriors) -> Iterator[Parameter]:
    """The parameters that `priors` names. Its numbers are rounded as printed, so the printed prior is the one used."""
    joint = [model.parameters[name] for name, (family, _) in priors.items() if family == _JOINT]
    slopes, owners = _decorrelated(joint, guesses), [slope.owner for slope in joint]
    for name, (family, args) in priors.items():
        parameter, default = model.parameters[name], DefaultPrior(family, tuple(float(f"{x:.3g}") for x in args))
        if family == _JOINT:
            yield _with_joint_prior(parameter, default, slopes, owners.count(parameter.owner))
        elif family.startswith(_CENTRED):
            default = replace(default, centred=_centred(parameter, guesses[parameter]))
            yield _with_prior(parameter, default, family.removeprefix(_CENTRED), default.args, " at the rows' mean")
        else:
            yield _with_prior(parameter, default, family, default.args)


def _centred(parameter: Parameter, guess: Guess) -> Node:
    if guess.centred_effects is not None:
        return guess.centred_effects.centred[parameter]
    assert guess.centring is not None
    return parameter.symbol + guess.centring.shifts[parameter]


def _decorrelated(parameters: list[Parameter], guesses: Guesses) -> dict[Parameter, Decorrelated]:
    centrings = {p.owner: centring for p in parameters if (centring := guesses[p].centring) is not None}
    chosen = set(parameters)
    return {slope: found for each in centrings.values() for slope, found in each.decorrelated(chosen).items()}


def _with_prior(
    parameter: Parameter, default: DefaultPrior, family: str, args: tuple[float, ...], remark: str = ""
) -> Parameter:
    shown, prior = [f"{value:.3g}" for value in args], Law(FAMILIES[family], tuple(map(as_node, args)))
    for side, bound, own in zip(("lower", "upper"), parameter.as_written().bounds(), prior.bounds(), strict=True):
        if bound is not None and bound is not own and (bound is ZERO or getattr(parameter, side) is not None):
            shown.append(f"{side}={bound.detail:g}")
    return replace(parameter, prior=prior, prior_text=f"{family}({', '.join(shown)}){remark}", default=default)


def _with_joint_prior(
    slope: Parameter, default: DefaultPrior, slopes: Mapping[Parameter, Decorrelated], count: int
) -> Parameter:
    """The slope under a multivariate t that its predictor's slopes share. Its own `prior` is its margin.

    With two degrees of freedom more than there are slopes, many small ones cannot shrink the scale of the rest.
    """
    [scale], column = default.args, slopes[slope]
    default = replace(default, centred=slope.symbol + column.shift, joint_scale=scale / column.spread)
    margin = count + 2, _joint_centre(slope, slopes), scale / column.own_spread
    return _with_prior(slope, default, "student_t", margin, ", jointly" if count > 1 else "")


def _joint_centre(slope: Parameter, slopes: Mapping[Parameter, Decorrelated]) -> float:
    """The centre is 0, unless the slope has a fixed one's correlated column to make up for."""

    def centre_of(leaf: Node) -> float:
        if leaf not in centres:
            centres[leaf] = 0.0 - float(evaluate([shifts[leaf]], centre_of)[0])
        return centres[leaf]

    centres: dict[Node, float] = {}
    shifts = {other.symbol: column.shift for other, column in slopes.items() if other.level == slope.level}
    return centre_of(slope.symbol)


def _reach_of_slopes(model: Model, sd: Parameter, guesses: Guesses, used: np.ndarray) -> float:
    """How far the groups' slopes can part their intercepts, if those lie outside the data, as at year 0."""
    if sd.role is not Role.SD or sd.design is not ONE:
        return 0.0
    slopes = [p for p in model.free if p.role is Role.SD and p.owner == sd.owner and p.design is not ONE]
    columns = [column[used & np.isfinite(column)] for column in data_values([p.design for p in slopes], model.table)]
    return math.hypot(
        *(guesses[p].unit * column.mean() for p, column in zip(slopes, columns, strict=True) if column.size)
    )


def _default(parameter: Parameter, guess: Guess, reach: float) -> tuple[str, tuple[float, ...]]:
    if parameter.role is Role.CORRELATION:
        return "lkj", (1,)
    if parameter.role is Role.SD:
        return "student_t", (3, 0, math.hypot(guess.unit, reach))
    if parameter.link.is_for_chances and parameter.role is Role.VALUE:
        return "beta", (1, 1) if guess.centring is None else (_NEAR_THE_ENDS, _NEAR_THE_ENDS)
    if guess.may_collapse:
        return "inv_gamma", (0.5, _NARROWEST * guess.centre)
    if parameter.role is Role.VALUE and parameter.place == "df":
        return "gamma", (2, 0.1)
    if parameter.role is Role.VALUE and parameter.link is IDENTITY and parameter.place in SPREADS:
        return "student_t", (3, 0, _WIDE * guess.unit)
    is_kept_positive = guess.is_magnitude and parameter.lower is not None and parameter.lower >= 0
    if is_kept_positive or replace(parameter, lower=None).bounds()[0] is not None:
        return "lognormal", (round(math.log(guess.centre), 6) + 0.0, math.hypot(_LOG_SPREAD, reach))
    if guess.is_magnitude:
        return "student_t", (3, 0, _UNLINKED * guess.unit)
    return "student_t", (3, guess.centre, math.hypot(_WIDE * guess.unit, reach))


def default_priors(model: Model) -> dict[str, tuple[str, tuple[float, ...]]]:
    """The default priors that a model has now."""
    return {p.name: (p.default.family, p.default.args) for p in model.free if p.default is not None}


def wider_default_priors(model: Model, values: np.ndarray, too_far: float) -> DefaultPriors:
    """Wider priors in place of the defaults that have the data's own answer over `too_far` scales from the centre."""
    wider = {}
    for parameter in model.free:
        if (default := parameter.default) is None:
            continue
        if (family := default.family.removeprefix(_CENTRED)) in ("student_t", "lognormal"):
            *rest, centre, scale = default.args
            [value] = at_parameters([under_prior(parameter)], model, values)
            if family == "lognormal" and not parameter.is_linked:
                value = math.log(max(value, 1e-300))
            if (distance := abs(value - centre)) > too_far * scale:
                wider[parameter.name] = default.family, (*rest, centre, distance)
    for slopes in joint_slopes(model.free):
        if (scales := math.sqrt(at_parameters([squared_distance(slopes)], model, values)[0])) > too_far:
            wider |= {p.name: (_JOINT, (scales * p.default.args[0],)) for p in slopes if p.default is not None}
    return wider
