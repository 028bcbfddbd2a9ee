"""The `pk(...)`, `d/dt` and dose statements of a model, gathered into one system."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from clinfit.engine.kinetics.dose_clock import LAST_DOSE, SINCE_DOSE, running
from clinfit.engine.kinetics.linear import after_one_dose, fault_if_negative
from clinfit.engine.kinetics.system import TIME, System, amount_in, pk_compartments
from clinfit.engine.model.outline import Outline
from clinfit.engine.model.scope import ModelScope, PkCall, pk_arguments
from clinfit.graph import ONE, ZERO, Node, substitute, symbols_in
from clinfit.language.expressions import column, is_data
from clinfit.records.use import Use
from clinfit.support.errors import did_you_mean


class Compartments:
    """A model's compartments. Rows that stand alone get a closed form if there is one, and else made-up records."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        calls = outline.pk_calls()
        keywords = [set(pk_arguments(call)) for call in calls]
        self.stands_alone = bool(calls) and "dose" in keywords[0]
        for call, given in zip(calls, keywords, strict=True):
            if ("dose" in given) != self.stands_alone:
                raise call.error("Either every `pk` takes `dose=` and `time=`, or none does.")
        self.has_state = bool(outline.slopes) or any(
            "dose" not in given or given & {"vmax", "mtt"} for given in keywords
        )
        self.has_records = self.has_state and not self.stands_alone
        of_pk = pk_compartments(keywords[0]) if calls else []
        self.dosed = of_pk + list(outline.slopes)
        self.names = self.dosed if self.has_state else []
        for name in of_pk if self.has_state else []:
            lines = outline.slopes | outline.definitions | {key: line for key, (_, line) in outline.predictors.items()}
            if name in lines:
                raise lines[name].left.error(f"`{name}` is already a compartment of `pk`. Choose another name.")

    @property
    def use(self) -> Use:
        """What the model asks of a table."""
        outline = self.outline
        on_the_left = [[name.text for name in line.left.names()] for line in outline.responses]
        return Use(
            columns={name for name in outline.names_used().union(*on_the_left) if not outline.declares(name)},
            responses=[name for names in on_the_left for name in names[:1]],
            compartments=self.dosed,
            has_pk=bool(outline.pk_calls()),
            has_dur=any(kind == "dur" for kind, _ in outline.of_compartments),
            has_records=self.has_records,
            follows_nonmem=outline.follows_nonmem,
        )

    def system(self, scope: ModelScope, tolerance: float, carry_forward: bool) -> System:
        own_slopes = {name: scope.node(line.right) for name, line in self.outline.slopes.items()}
        initial, dosing, starts_off = {}, {}, []
        for (kind, name), line in self.outline.of_compartments.items():
            self._check_compartment(kind, name)
            if kind == "initial" and line.right.kind == "string":
                if line.right.text != "off" or name not in self.outline.slopes or not self.has_records:
                    raise line.right.error('An initial value is a number, or `"off"` for a `d/dt` state on records.')
                starts_off.append(name)
                continue
            node = scope.node(line.right) if kind == "initial" else scope.row_by_row(scope.node(line.right))
            if self._reads_amounts([node]):
                raise line.right.error(f"`{line.left.label}` can use parameters and covariates, but not amounts.")
            if kind == "initial":
                initial[name] = node
            else:
                statement = "dur" if kind == "release" and self.stands_alone else kind  # the same, for one dose
                [dosing[statement, name]] = substitute([node], {LAST_DOSE: column(scope.table.roles.amount or "AMT")})
        scope.history.settle()
        system = System(
            own_slopes=dict(zip(own_slopes, running(list(own_slopes.values())), strict=True)),
            initial=initial,
            dosing=dosing,
            tolerance=tolerance,
            carry_forward=carry_forward,
            carried=scope.history.carried,
            starts_off=tuple(starts_off),
            dose_into=self._dose_into(),
            follows_nonmem=self.outline.follows_nonmem,
        )
        return self._with_pk(system, *scope.pk_calls.values()) if self.has_state and scope.pk_calls else system

    def _reads_amounts(self, nodes: Iterable[Node]) -> bool:
        leaves = symbols_in(nodes, "state", "pk")
        return any(leaf.detail[0] == "pk" or leaf.detail[1] in self.dosed for leaf in leaves)

    def _dose_into(self) -> str | None:
        if (stated := self.outline.words.get("dose_into")) is None:
            return None
        if stated.text not in self.dosed or not self.has_records:
            raise stated.error(
                f"`{stated.text}` is no compartment that records dose.{did_you_mean(stated.text, self.dosed)}"
            )
        return stated.text

    def _check_compartment(self, kind: str, name: str) -> None:
        left = self.outline.of_compartments[kind, name].left
        if name not in self.dosed:
            has = (
                f"The model has: {', '.join(self.dosed)}."
                if self.dosed
                else "It takes `pk(...)` or `d/dt` to make one."
            )
            raise left.args[0].error(f"`{name}` is not a compartment.{did_you_mean(name, self.dosed)} {has}")
        if kind == "release" and name == "depot" and any("mtt" in pk_arguments(x) for x in self.outline.pk_calls()):
            raise left.error("Transit absorption takes a dose all at once, so it cannot be released too.")
        has_infusion = any((other, name) in self.outline.of_compartments for other in ("dur", "rate"))
        if kind == "release" and self.stands_alone and has_infusion:
            raise left.error("With `dose=`, `release` says what `dur` or `rate` does. Keep one of the lines.")
        if self.stands_alone and (name != self.dosed[0] if kind != "initial" else not self.has_state):
            raise left.error(f"With `dose=`, the one dose goes into `{self.dosed[0]}`, which starts empty.")

    def _with_pk(self, system: System, call: PkCall, *others: PkCall) -> System:
        if others:
            raise others[0].source.error(
                "Dosing records feed one `pk`, and this one differs from the first. "
                "Name it once, as in `C = pk(...)`, and write further compartments with `d/dt`."
            )
        arguments = call.arguments.values()
        if self._reads_amounts(arguments) or not {TIME, SINCE_DOSE}.isdisjoint(symbols_in(arguments)):
            raise call.source.error("The arguments of `pk` cannot depend on amounts or the time. Write it with `d/dt`.")
        dosing = dict(system.dosing)
        if call.dose is not None:
            dosing["f", self.dosed[0]] = dosing.get(("f", self.dosed[0]), ONE) * call.dose
        return replace(system, pk=call.arguments, dosing=dosing)

    def concentrations(self, scope: ModelScope, system: System) -> dict[Node, Node]:
        if self.has_state:
            return {name: amount_in("central") / call.arguments["v"] for name, call in scope.pk_calls.items()}
        return {name: self._formula(call, system) for name, call in scope.pk_calls.items()}

    def _formula(self, call: PkCall, system: System) -> Node:
        assert call.dose is not None and call.time is not None
        stated = {kind: node for (kind, _), node in system.dosing.items()}
        amount = stated.get("f", ONE) * call.dose
        duration = stated.get("dur", amount / stated["rate"] if "rate" in stated else None)
        concentration = after_one_dose(call.arguments, amount, call.time - stated.get("lag", ZERO), duration)
        return concentration + fault_if_negative(list(stated.values()))

    def single_dose_time(self, scope: ModelScope, expand: Callable[[list[Node]], list[Node]]) -> Node | None:
        if not (self.has_state and self.stands_alone):
            return None
        [call] = scope.pk_calls.values()
        assert call.time is not None
        [time] = expand([call.time])
        if not is_data(time):
            raise call.source.error(
                f"Here `time=` must come from the table. For a delay, write `lag({self.dosed[0]})`."
            )
        return time
