"""A first guess at each parameter, from the data's magnitudes and from whatever the user has said."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from clinfit.engine.model.centred_effects import CentredEffects, centre_effects
from clinfit.engine.model.centring import Centring, centre
from clinfit.engine.model.families.family import SPREADS
from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.guesses.from_families import (
    added_predictors,
    clearest_order,
    component_centres,
    cut_shift,
    cut_values,
    moved_apart,
)
from clinfit.engine.model.guesses.from_kinetics import match_kinetics
from clinfit.engine.model.guesses.from_responses import match_imputed, match_responses
from clinfit.engine.model.guesses.magnitudes import FIRM, Magnitudes, Size, size_of, typical
from clinfit.engine.model.guesses.written_lines import written_lines
from clinfit.engine.model.latents import with_blanks_borrowed
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.observations import Observations
from clinfit.engine.model.orders import cutpoints, orders
from clinfit.engine.model.parameters import Block, Parameter, Predictor, Role
from clinfit.engine.model.priors import sample_prior
from clinfit.graph import ZERO, Node, evaluate, symbols_in
from clinfit.graph.functions import add_up
from clinfit.graph.traversal import signed_terms
from clinfit.language.expressions import cell_reader, is_data

FIRST_SD = 0.3  # of its unit

_CLASSES_APART = 0.5  # of the unit
_PRIOR_DRAWS = 200


@dataclass(frozen=True)
class Guess:
    value: float  # where a search starts
    unit: float  # a change in the parameter that matters, on its link scale
    is_magnitude: bool = False  # whether `value` is only a size, uncertain by a factor and in its sign
    centre: float = 0.0  # of a default prior, on the natural scale and at the rows' mean; a start does not move it
    prior_draws: np.ndarray | None = None  # from the user's prior
    stride: float = 1.0  # scales its coordinate; under 1 where a prior in use leaves it little room
    centring: Centring | None = None  # of a coefficient's predictor
    predictor_unit: float = 1.0  # a change that matters in the predictor of a slope or an sd
    centred_effects: CentredEffects | None = None  # of an sd's or a correlation's block
    centred_unit: float = 1.0  # of the centred effect's sd
    order: tuple[Parameter, ...] = ()  # that it is kept in, from the lowest
    may_collapse: bool = False  # whether it is the spread of a mixture's component


def guess_parameters(model: Model, observations: Observations) -> dict[Parameter, Guess]:
    return _Guesser(model, observations).guesses()


def ordered_for_a_point(
    model: Model, observations: Observations, guesses: Mapping[Parameter, Guess]
) -> dict[Parameter, Guess]:
    """The guesses with a mixture's centres in order, and not its sds, if they are apart at the highest likelihood."""
    found, observed = dict(guesses), observations.by_response
    for centres in orders(model) if any(guess.may_collapse and guess.order for guess in guesses.values()) else []:
        spreads = clearest_order(model, observed, centres)
        if spreads != centres == clearest_order(model, observed, centres, is_for_a_point=True):
            found |= {parameter: replace(guesses[parameter], order=()) for parameter in spreads}
            found |= {parameter: replace(guesses[parameter], order=tuple(centres)) for parameter in centres}
    return found


def about_the_means(guesses: Mapping[Parameter, Guess], free: Sequence[Parameter], starts: np.ndarray) -> np.ndarray:
    """Starts scattered about the guesses, with each intercept moved so that no slope moves its predictor's mean.

    There is one start a row, and the first has any `start` values.
    """
    place, moved = {parameter.symbol: i for i, parameter in enumerate(free)}, starts.copy()
    guessed = [guesses[parameter].value for parameter in free]
    given = [guesses[parameter].value if parameter.start is None else parameter.start for parameter in free]
    points = np.vstack([guessed, given, starts])
    for i, parameter in enumerate(free):
        if (centring := guesses[parameter].centring) is not None and parameter in centring.shifts:
            [shifts] = evaluate([centring.shifts[parameter]], lambda leaf: points[:, place[leaf]])
            shifts = np.broadcast_to(shifts, len(points))
            moved[:, i] += shifts[0] - shifts[2:]
            if parameter.start is not None:
                moved[0, i] = starts[0, i] + (shifts[1] - shifts[2])
    return moved


class _Guesser:
    def __init__(self, model: Model, observations: Observations) -> None:
        self.model, self.sketch, self.observations = model, model.sketch, observations
        self.used = observations.used
        self.cells = cache(cell_reader(with_blanks_borrowed(model.table, model.modelled_columns)))
        self.owners = {predictor.name: predictor for predictor in self.sketch.predictors}
        self.magnitudes = Magnitudes(self._values, self._can_be_logarithmic)
        self.draws = {p: draws for p in model.free if (draws := prior_draws(p, {})) is not None}

    @cached_property
    def variation(self) -> float:
        """How much of its size an unlinked parameter can vary by: little, if the response is like a pH."""
        pairs = zip(self.model.responses, self.observations.by_response, strict=True)
        measured = [observed.measured[observed.used] for response, observed in pairs if response.follow_up is None]
        return min(max((3 * values.std() / (typical(values) or 1) or 1 for values in measured), default=1), 1)

    def _values(self, node: Node) -> np.ndarray:
        return np.broadcast_to(evaluate([node], self.cells)[0], self.used.shape)[self.used]

    def _can_be_logarithmic(self, leaf: Node) -> bool:
        kind, name = leaf.detail
        if kind == "predictor" and self.owners[name].link is not IDENTITY:
            return False
        parameter = self.model.parameters.get(name) if kind in ("parameter", "predictor") else None
        return kind == "predictor" if parameter is None else not parameter.place

    def _stand_in(self, parameter: Parameter) -> Node:
        return self.owners[parameter.owner].symbol if parameter.owner in self.owners else parameter.symbol

    def guesses(self) -> dict[Parameter, Guess]:
        match_responses(self.magnitudes, self.model, self.observations)
        match_imputed(self.magnitudes, self.model, self._values)
        match_kinetics(self.magnitudes, self.model, self.used, self._values)
        logged = [predictor for predictor in self.owners.values() if predictor.link.name == "log"]
        offsets = {predictor.name: self.magnitudes.value(_offset(predictor, of_data=False)) for predictor in logged}
        known = {
            predictor.name: offsets[predictor.name].plus(Size(self._known_part(predictor))) for predictor in logged
        }
        for parameter in self.model.parameters.values():
            if parameter.role is Role.VALUE:
                self._match_given(parameter, known.get(parameter.owner, Size()))
        solved = self.magnitudes.solve()
        guesses = {}
        for parameter in self.model.free:
            owner = self.owners.get(parameter.owner)
            level = solved[self._stand_in(parameter)]
            if (offset := offsets.get(parameter.owner)) is not None:
                level -= offset.constant + sum(solved[leaf] * weight for leaf, weight in offset.unknowns.items())
            guesses[parameter] = self._guess(parameter, owner, level)
        for line in self._lines:
            assert line.intercept is not None
            unit = guesses[line.intercept].unit
            spreads = {slope: np.nanstd(self._values(slope.design)) for slope in line.slopes}
            guesses |= {slope: Guess(0, unit / spread, predictor_unit=unit) for slope, spread in spreads.items()}
        for block in self.model.blocks:
            guesses |= self._for_centred_effects(block, guesses)
        return self._placed(self._in_order(guesses | self._for_families(guesses)))

    def _for_families(self, guesses: dict[Parameter, Guess]) -> dict[Parameter, Guess]:
        found: dict[Parameter, Guess] = {}
        for response, observed in zip(self.sketch.responses, self.observations.by_response, strict=True):
            if cuts := cutpoints(self.model, response):
                found |= {p: Guess(x, 1, centre=x) for p, x in zip(cuts, cut_values(response, observed), strict=True)}
            for parameter, (value, mean, sd) in component_centres(self.model, response, observed).items():
                found[parameter] = Guess(value, sd, centre=mean)
            for law in response.law.components if len(response.law.components) > 1 else []:
                names = [node.detail[1] for node in symbols_in(law.nodes, "parameter", "predictor")]
                spreads = [p for p in guesses if p.name in names and p.place in SPREADS]
                found |= {parameter: replace(guesses[parameter], may_collapse=True) for parameter in spreads}
        return {parameter: guess for parameter, guess in found.items() if parameter in guesses}

    def _in_order(self, guesses: dict[Parameter, Guess]) -> dict[Parameter, Guess]:
        for nominal in orders(self.model):
            order = clearest_order(self.model, self.observations.by_response, nominal)
            if free := [parameter for parameter in order if parameter in guesses]:
                values = moved_apart(free, [guesses[p].value for p in free], guesses[free[0]].unit / 2)
                for parameter, value in zip(free, values, strict=True):
                    guesses[parameter] = replace(guesses[parameter], value=value, order=tuple(order))
        return guesses

    def _for_centred_effects(self, block: Block, guesses: dict[Parameter, Guess]) -> dict[Parameter, Guess]:
        """The guesses for a block's centred effects; none if the user has fixed it or given it a prior as written."""
        sds = [effect.sd for effect in block.effects]
        parameters = [*sds, *block.correlations.values()]
        in_priors = symbols_in(node for p in self.model.free if p.prior is not None for node in p.prior.nodes)
        if any(p.fixed is not None or p.prior is not None or p.symbol in in_priors for p in parameters):
            return {}
        if (centred := centre_effects(block, self._values)) is None:
            return {}
        units = {sd: guesses[sd].predictor_unit / centred.spreads[sd] for sd in sds}
        values = centred.as_written(FIRST_SD * np.array(list(units.values())))
        return {
            p: replace(guesses[p], value=values[p], centred_effects=centred, centred_unit=units.get(p, 1.0))
            for p in parameters
        }

    def _placed(self, guesses: dict[Parameter, Guess]) -> dict[Parameter, Guess]:
        """The guesses, moved within their priors. An intercept's moves from the rows' mean to covariates of 0."""
        values = {parameter.symbol: guess.value for parameter, guess in guesses.items()}
        shifts = {p: shift for centring in self._centrings.values() for p, shift in centring.shifts.items()}
        placed = {}
        for parameter in sorted(guesses, key=shifts.__contains__):
            guess = guesses[parameter]
            if parameter.role in (Role.VALUE, Role.SLOPE):
                [shift] = evaluate([shifts.get(parameter, ZERO)], values.__getitem__)
                guess = replace(guess, value=guess.value - shift, centring=self._centrings.get(parameter.owner))
            placed[parameter] = _within_prior(
                parameter, guess, self.draws.get(parameter, prior_draws(parameter, values))
            )
            if parameter not in shifts:
                values[parameter.symbol] = placed[parameter].value
        return {parameter: placed[parameter] for parameter in guesses}

    @cached_property
    def _centrings(self) -> dict[str, Centring]:
        centrings = {
            name: centre(owner, self._intercepts[name], _offset(owner, of_data=True), self._values)
            for name, owner in self.owners.items()
            if owner.slopes or owner.offset is not ZERO
        }
        for line in self._lines:
            assert line.intercept is not None
            centring = centre(line, [line.intercept], ZERO, self._values)
            centrings |= {parameter.owner: centring for parameter in (line.intercept, *line.slopes)}
        for response in self.sketch.responses:
            if cuts := cutpoints(self.model, response):
                shift = cut_shift(response, centrings, self._values)
                centrings[cuts[0].owner] = Centring(dict.fromkeys(cuts, shift), [])
        return centrings

    @cached_property
    def _lines(self) -> list[Predictor]:
        return written_lines(self.model, self._values)

    def _known_part(self, predictor: Predictor) -> float:
        """What the data's offsets and the fixed slopes add to the predictor's mean."""
        if predictor.intercept is None or not (predictor.slopes or predictor.offset is not ZERO):
            return 0.0
        return float(evaluate([self._centrings[predictor.name].shifts[predictor.intercept]], lambda _: 0.0)[0])

    def _match_given(self, parameter: Parameter, offset: Size) -> None:
        """Use a fixed value or a prior as a magnitude. A prior that spans orders of magnitude counts for little."""
        leaf = self._stand_in(parameter)
        given, weight = parameter.fixed, FIRM
        is_logarithmic = leaf in self.magnitudes.logarithmic
        if given is None and parameter in self.draws:
            draws = parameter.to_natural(self.draws[parameter])
            low, given, high = np.quantile(draws if is_logarithmic else np.abs(draws), [0.1, 0.5, 0.9])
            weight = 3.0 if (high - low < 2.3 if is_logarithmic else high < 10 * low) else 0.1
        if given is None and parameter.as_written().link.is_for_chances:
            given = 0.5
        if given is not None and (size := Size(given) if is_logarithmic else size_of(given)) is not None:
            self.magnitudes.match(Size(0, {leaf: 1}), size.plus(offset), weight)

    def _guess(self, parameter: Parameter, owner: Predictor | None, level: float) -> Guess:
        """One parameter's guess. `level` is the solved log magnitude of its predictor, less the offset."""
        if parameter.role is Role.CORRELATION:
            return Guess(0, 1)
        if parameter.is_linked:
            guess = self._guess(parameter.as_written(), owner, level)
            return replace(guess, value=float(parameter.to_held(guess.value)), is_magnitude=False)
        is_logarithmic = self._stand_in(parameter) in self.magnitudes.logarithmic
        has_unit = parameter.link is IDENTITY and not is_logarithmic
        unit = math.exp(level) if has_unit else 1.0
        if parameter.role is Role.VALUE:
            value = level if is_logarithmic else 0.5 if parameter.link.is_for_chances else math.exp(level)
            return Guess(value, unit, has_unit or parameter.link.name == "log", value)
        magnitude, unit = unit, unit * self.variation if has_unit else unit
        column = self._values(parameter.design)
        column = column[np.isfinite(column)]
        root_mean_square = math.sqrt(np.mean(column**2)) if column.size else 0.0
        if parameter.role is Role.SD:
            return Guess(FIRST_SD * unit / (root_mean_square or 1), unit / (root_mean_square or 1), predictor_unit=unit)
        assert owner is not None
        if parameter in (intercepts := self._intercepts[owner.name]):
            value = magnitude if has_unit else 0 if parameter.link.is_for_chances else level
            return Guess(value, magnitude, has_unit, value)
        spread = (column.std() if intercepts and column.size else 0) or root_mean_square or 1
        if has_unit and not intercepts:
            return Guess(magnitude / spread, magnitude / spread, predictor_unit=magnitude)
        of_classes = [slope for slope in owner.slopes if symbols_in([slope.design], "stand_in")]
        # Classes that start alike are at a saddle, which a climb cannot leave.
        apart = _CLASSES_APART * (1 + of_classes.index(parameter)) if parameter in of_classes else 0
        return Guess(apart * unit, unit / spread, predictor_unit=unit)

    @cached_property
    def _intercepts(self) -> dict[str, list[Parameter]]:
        """Each predictor's intercept, or the levels that stand for it. Where cutpoints do, it has a notional one."""
        added = [name for response in self.sketch.responses for name in added_predictors(response)]
        notional = {name: [Parameter(name, Role.VALUE, None)] for name in added}
        return {
            name: [owner.intercept] if owner.intercept else notional.get(name) or self._all_levels(owner)
            for name, owner in self.owners.items()
        }

    def _all_levels(self, owner: Predictor) -> list[Parameter]:
        """The columns of a factor that keeps all its levels."""
        for whole in dict.fromkeys(slope.aliases for slope in owner.slopes):
            columns = [slope for slope in owner.slopes if slope.aliases == whole]
            if (self._values(add_up(slope.design for slope in columns)) == 1).all():
                return columns
        return []


def _offset(predictor: Predictor, of_data: bool) -> Node:
    """The terms of its offset that are data, or else the others."""
    return add_up(sign * term for term, sign in signed_terms(predictor.offset) if is_data(term) == of_data)


def prior_draws(parameter: Parameter, values: dict[Node, float]) -> np.ndarray | None:
    """A small sample of a proper prior, unless its bounds keep too little of it to go by."""
    try:
        draws = sample_prior(parameter, values, _PRIOR_DRAWS)
    except ValueError:  # another parameter's guess is not a possible argument
        return None
    return draws if draws is not None and len(draws) >= _PRIOR_DRAWS / 20 else None


def _within_prior(parameter: Parameter, guess: Guess, draws: np.ndarray | None) -> Guess:
    value = guess.value
    if draws is not None:
        low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
        value = value if low < value < high else -value if guess.is_magnitude and low < -value < high else middle
    return replace(guess, value=float(value) if parameter.start is None else parameter.start, prior_draws=draws)
