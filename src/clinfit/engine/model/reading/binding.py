"""Model text and a table to a `Model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from clinfit.engine.kinetics.system import DEFAULT_TOLERANCE, TIME, System, amount_in
from clinfit.engine.model.covariances import check_fixed_correlations
from clinfit.engine.model.families.family import FAMILIES, SCALE_PLACES
from clinfit.engine.model.families.laws import spelled_places
from clinfit.engine.model.history import names_on_this_row
from clinfit.engine.model.model import Model, Sketch
from clinfit.engine.model.orders import check_orders
from clinfit.engine.model.outline import Outline, outline_of
from clinfit.engine.model.parameters import Grouping, Parameter, Predictor, Role
from clinfit.engine.model.reading.carried import with_least_carried
from clinfit.engine.model.reading.categories import CategoryScale, absorbed_intercepts, ordinal_lines, scale_of
from clinfit.engine.model.reading.censor_lines import with_censoring
from clinfit.engine.model.reading.compartments import Compartments
from clinfit.engine.model.reading.infinities import with_bounded_exponents
from clinfit.engine.model.reading.label_lines import check_labels
from clinfit.engine.model.reading.latent_lines import LatentLines, declare_implied
from clinfit.engine.model.reading.places import classified_parameters
from clinfit.engine.model.reading.predictors import MAX_PARAMETERS, PredictorBuilder, without_zero_sds
from clinfit.engine.model.reading.regressions import with_regression
from clinfit.engine.model.reading.settings import Directory, is_simple_name, named_levels, with_settings
from clinfit.engine.model.reading.surv_lines import (
    clock_of,
    event_response_of,
    expanded_response,
    is_surv_line,
    with_blank_clock,
)
from clinfit.engine.model.reading.weights import with_weights
from clinfit.engine.model.responses import IMPLIED_SCALE, response_of
from clinfit.engine.model.scope import ModelScope, uses_coefficient
from clinfit.graph import ZERO, Node, substitute, symbol, symbols_in
from clinfit.graph.traversal import in_order, nodes_under
from clinfit.language import Coding, Expr, Statement
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.tables import Table

MAX_DEPTH = 250


@dataclass(frozen=True)
class ModelOptions:
    """What shapes a model beside its text."""

    values: Mapping[str, float] = field(default_factory=dict)  # parameters to hold, as by `fix`
    tolerance: float = DEFAULT_TOLERANCE
    carry_forward: bool = False
    lloq: float | None = None


def bind(
    text: str, table: Table, options: ModelOptions, coding: Coding | None = None, needs_response: bool = True
) -> Model:
    """Resolve a model's names in a table. With an earlier binding's `coding`, the table is new rows for that model."""
    return _Binder(text, table, options, coding, needs_response).model()


class _Binder:
    def __init__(
        self, text: str, table: Table, options: ModelOptions, coding: Coding | None, needs_response: bool
    ) -> None:
        self.text, self.options, self.needs_response = text, options, needs_response
        written = outline_of(text)
        self.compartments = Compartments(written)
        self.outline: Outline = with_regression(written, [*options.values, *self.compartments.names])
        self.coding = coding or Coding()
        self.scope = ModelScope(table, coding is None, self.compartments.has_records, self.outline)
        declare_implied(self.outline, self.scope, self.coding)
        self.latent_lines = LatentLines(self.outline, self.scope, self.coding)
        self.predictors: dict[str, Predictor] = {}
        self.scales: dict[Statement, CategoryScale] = {}  # of the ordered responses
        self.plain: dict[str, Parameter] = {}
        self.parameters: dict[str, Parameter] = {}  # all, with their settings
        self.lapsed: set[Parameter] = set()  # the correlations of effects whose sd is fixed at 0
        self.ties: dict[Node, Node] = {}  # the sds and correlations that are fixed at others
        self.notes = self.scope.notes
        self.meanings: dict[Node, Node] = {}

    def model(self) -> Model:
        self.scope.hazard_stop = clock_of(self.outline.responses)
        if not (self.needs_response or self.scope.has_state):
            self.scope.table = with_blank_clock(self.scope.table, self.scope.hazard_stop, self.outline)
        self._declare()
        fixed = [name.text for line in self.outline.settings if line.kind == "fix" for name in line.left.args]
        given = [] if self.needs_response else [*fixed, *self.options.values]
        if not self.needs_response:
            self.scope.given_levels = named_levels(given)
        for name, line in ordinal_lines(self.outline).items():
            self.scales[line] = scale_of(name, line, self.scope, self.coding, given)
        self.scope.history.settle()
        builder = PredictorBuilder(self.scope, self.coding, absorbed_intercepts(self.outline, self.options.values))
        self.predictors = {name: builder.predictor(*line) for name, line in self.outline.predictors.items()}
        self._declare_rest(builder.groupings())
        responses = [
            (event_response_of if is_surv_line(line) else response_of)(line, self.scope, self.needs_response)
            for line in sorted(self.outline.responses, key=is_surv_line)  # options are about the first measurement
        ]
        responses = [self.scales[r.source].completed(r) if r.source in self.scales else r for r in responses]
        responses = with_censoring(responses, self.outline.censoring, self.scope, self.needs_response)
        responses = with_weights(responses, self.outline.weights, self.scope, self.needs_response)
        system = self.compartments.system(self.scope, self.options.tolerance, self.options.carry_forward)
        system = replace(system, has_relative_noise=any(response.is_multiplicative for response in responses))
        groupings = self.latent_lines.read(self._settle_parameters(builder.groupings()))
        sketch = Sketch(tuple(responses), tuple(self.predictors.values()), self.scope.pk_calls, system)
        definitions = {name: self.scope.declared[name] for name in self.outline.definitions}
        sketch = replace(sketch, imputed=self.latent_lines.written_imputed, definitions=definitions)
        self._resolve(self.compartments.concentrations(self.scope, system))
        self.latent_lines.check(responses, groupings, self.outline)
        self.latent_lines.resolve(self._written_out)
        kept = [parameter for parameter in self.parameters.values() if parameter not in self.lapsed]
        named = [*self.predictors, *self.outline.definitions, *self.compartments.names]
        named += [latent.name for latent in self.latent_lines.latents if latent.column is None]
        single_dose_time = self.compartments.single_dose_time(self.scope, self.expand)
        model = Model(
            text=self.text,
            table=self.scope.table,
            coding=self.coding,
            parameters={},
            groupings=groupings,
            responses=tuple(expanded_response(response, self.expand, self.scope) for response in responses),
            system=self._expanded_system(system) if self.compartments.has_state or system.carried else None,
            single_dose_time=single_dose_time,
            individual=dict(zip(named, self.expand([self.scope.declared[name] for name in named]), strict=True)),
            derived=self._derived(),
            sketch=sketch,
            history=self.scope.history.history,
            latents=self.latent_lines.latents,
            imputed=self.latent_lines.imputed,
            notes=tuple(self.notes),
        ).with_parameters(kept)
        model = with_least_carried(model, self.outline.names_used())
        _refuse_depth(model)
        check_fixed_correlations(model)
        check_orders(model)
        self._refuse_unused(sketch)
        if self.outline.labels:
            model = model.with_notes(check_labels(model, self.scope.training, self.needs_response))
        return model.with_parameters(classified_parameters(model, self.outline))

    def expand(self, nodes: Sequence[Node]) -> list[Node]:
        return self.latent_lines.filled_in(self._written_out(nodes))

    def _written_out(self, nodes: Sequence[Node]) -> list[Node]:
        return with_bounded_exponents(substitute(nodes, self.meanings), self.scope.table)

    def _expanded_system(self, system: System) -> System:
        """The system in full. The time column is the running time inside `d/dt`, and a covariate elsewhere."""
        system, time_column = system.mapped(self.expand), self.scope.time_column
        if time_column is not None:
            slopes = {x: substitute([slope], {time_column: TIME})[0] for x, slope in system.own_slopes.items()}
            system = replace(system, own_slopes=slopes)
            if time_column in symbols_in(system.pk.values()):
                self.notes.append("The time enters `pk` as a covariate does, so it is constant between rows.")
        return system

    def _declare(self) -> None:
        declared = self.scope.declared
        declared |= {name: symbol("predictor", name) for name in self.outline.predictors}
        declared |= {name: amount_in(name) for name in self.compartments.names}
        targets = [target for line in self.outline.settings for target in line.left.args if is_simple_name(target)]
        for target in (target for target in targets if target.text not in ordinal_lines(self.outline)):
            if target.text in self.outline.definitions or target.text in self.compartments.names:
                raise target.error(f"`{target.text}` is computed by the model, so it is not a parameter.")
            self._declare_plain(target.text, target)
        for name in self.outline.names_used().intersection(self.options.values) - self.outline.definitions.keys():
            self._declare_plain(name, None)
        for line in self.outline.responses:
            if line.right.is_call(*FAMILIES) or not is_surv_line(line):
                self._declare_scales(line.right)
        waiting = set()
        for line in self.outline.definitions_in_order():
            if uses_coefficient(line.right) or any(name.text in waiting for name in names_on_this_row(line.right)):
                waiting.add(line.left.text)
            else:
                declared[line.left.text] = self.scope.history.defined(line)

    def _declare_rest(self, groupings: list[Grouping]) -> None:
        """The definitions that use slopes, sds or correlations, which the predictors have now declared."""
        self.scope.coefficient = Directory(self._declared_parameters(groupings)).symbol
        for line in self.outline.definitions_in_order():
            if line.left.text not in self.scope.declared:
                self.scope.declared[line.left.text] = self.scope.history.defined(line)
        self.scope.history.settle()

    def _declare_plain(self, name: str, source: Expr | None) -> None:
        if name not in self.scope.declared and name not in self.outline.definitions:
            self.plain[name] = Parameter(name, Role.VALUE, source)
            self.scope.declared[name] = self.plain[name].symbol

    def _declare_scales(self, right: Expr) -> None:
        if not right.is_call(*FAMILIES):
            self._declare_plain(IMPLIED_SCALE, right)
            return
        for place, expr in spelled_places(right):
            for name in expr.names() if place in SCALE_PLACES else []:
                if self.outline.declares(name.text) or name.text in self.scope.declared:
                    continue
                if name is expr and self.scope.training and name.text in self.scope.table.names:
                    self.coding.known_scales.append(name.text)
                if name.text in self.coding.known_scales:
                    self.notes.append(
                        f"`{name.text}` is the table's column, so that {place} is known and not estimated."
                    )
                elif name is expr or (name.text == IMPLIED_SCALE and self.scope.column_named(name) is None):
                    self._declare_plain(name.text, name)

    def _declared_parameters(self, groupings: list[Grouping]) -> list[Parameter]:
        coefficients = [p for line in self.predictors.values() for p in (line.intercept, *line.slopes) if p is not None]
        parameters = [
            *coefficients,
            *(cut for scale in self.scales.values() for cut in scale.cuts),
            *self.plain.values(),
        ]
        for grouping in groupings:
            parameters += [effect.sd for effect in grouping.effects]
            parameters += [correlation for block in grouping.blocks for correlation in block.correlations.values()]
        return parameters

    def _settle_parameters(self, groupings: list[Grouping]) -> list[Grouping]:
        """Apply the `prior`, `fix` and `start` lines. Returns the groupings that still have effects."""
        parameters = self._declared_parameters(groupings)
        if len(parameters) > MAX_PARAMETERS:
            raise ClinfitError(
                f"The model has {len(parameters):,} population parameters; the limit is {MAX_PARAMETERS:,}."
            )
        settled = with_settings(parameters, self.outline.settings, self.options.values, self.scope)
        self.parameters = {name: parameter for name, parameter in settled.items() if name == parameter.name}
        self.ties = {p.symbol: settled[p.name].given for p in parameters if p.name not in self.parameters}
        groupings = [without_zero_sds(grouping, settled).with_parameters(settled) for grouping in groupings]
        for name, predictor in self.predictors.items():
            effects = tuple(effect.with_parameters(settled) for effect in predictor.effects)
            self.predictors[name] = replace(predictor, effects=effects)
        correlated = {p for grouping in groupings for block in grouping.blocks for p in block.correlations.values()}
        self.lapsed = {p for p in parameters if p.role is Role.CORRELATION} - correlated
        return [grouping for grouping in groupings if grouping.blocks]

    def _resolve(self, concentrations: dict[Node, Node]) -> None:
        """Give each predictor and concentration its whole expression, with fixed values in place."""
        self.meanings = self._fixed_values()
        effects = [effect for predictor in self.predictors.values() for effect in predictor.effects]
        self.meanings |= {effect.symbol: ZERO for effect in effects if self.parameters[effect.sd.name].fixed == 0}
        written = {predictor.symbol: predictor.value() for predictor in self.predictors.values()} | concentrations
        uses = {name: symbols_in([node], "predictor", "pk") for name, node in written.items()}
        try:
            for name in TopologicalSorter(uses).static_order():
                [self.meanings[name]] = substitute([written[name]], self.meanings)
        except CycleError as error:
            name = next(node.detail[1] for node in error.args[1] if node.detail[0] == "predictor")
            raise self.predictors[name].source.error(f"`{name}` depends on itself, through an offset.") from None
        for parameter in self.parameters.values():
            if parameter.prior is not None:
                prior = parameter.prior.mapped(self._at_intercepts)
                self.parameters[parameter.name] = replace(parameter, prior=prior)

    def _fixed_values(self) -> dict[Node, Node]:
        fixed = {p.symbol: p.given for p in self.parameters.values() if p.fixed is not None}
        return fixed | {correlation.symbol: ZERO for correlation in self.lapsed} | self.ties

    def _at_intercepts(self, nodes: list[Node]) -> list[Node]:
        typical = {p.symbol: p.intercept.natural for p in self.predictors.values() if p.intercept is not None}
        return substitute(substitute(nodes, typical), self._fixed_values())

    def _derived(self) -> dict[str, Node]:
        names = list(self.outline.definitions)
        nodes = self._at_intercepts([self.scope.declared[name] for name in names])
        kinds = [{leaf.detail[0] for leaf in symbols_in([node])} for node in nodes]
        return {name: node for name, node, kind in zip(names, nodes, kinds, strict=True) if kind == {"parameter"}}

    def _refuse_unused(self, sketch: Sketch) -> None:
        parameters = self.parameters.values()
        uses: dict[Node, list[Node]] = {p.symbol: [p.value()] for p in self.predictors.values()}
        uses |= {p.symbol: p.prior.nodes for p in parameters if p.prior is not None}
        uses |= {name: call.nodes for name, call in sketch.pk_calls.items()}
        roots = [node for response in sketch.responses for node in response.law.nodes]
        roots += [node for p in parameters if p.role is Role.SD and p.prior is not None for node in p.prior.nodes]
        first = symbols_in([*roots, *self.latent_lines.nodes, *sketch.system.nodes])
        reached = set(in_order(first, lambda leaf: symbols_in(uses.get(leaf, []))))
        declared: list[Parameter | Predictor] = [*(self.parameters[x] for x in self.plain), *self.predictors.values()]
        for item in declared:
            if item.symbol not in reached and item.source is not None and getattr(item, "fixed", None) is None:
                nearest = did_you_mean(item.name, [other.name for other in declared if other.symbol in reached])
                raise item.source.error(
                    f"No response depends on `{item.name}`, so the data say nothing of it.{nearest}"
                )
        mentioned = self.outline.names_used()
        for name, parameter in self.plain.items():
            if parameter.symbol not in reached and parameter.source is not None and name not in mentioned:
                raise parameter.source.error(
                    f"Nothing uses `{name}`.{did_you_mean(name, self.scope.declared.keys() - {name})}"
                )


def _refuse_depth(model: Model) -> None:
    depths: dict[Node, int] = {}
    for node in nodes_under(model.nodes):
        depths[node] = max((depths[arg] + (not {node.op, arg.op} <= {"add", "sub"}) for arg in node.args), default=0)
    if max(depths.values(), default=0) > MAX_DEPTH:
        raise ClinfitError(f"With its definitions written out, this model is over {MAX_DEPTH} operations deep.")
