"""The one evaluator of regimens: compiled code that follows a curve, with a case and a draw in each lane."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.compiler import Kernel, vector_width
from clinfit.engine.kinetics.dose_clock import LAST_DOSE, RUNNING, SINCE_DOSE
from clinfit.engine.kinetics.events import Dose, Events
from clinfit.engine.kinetics.system import System
from clinfit.engine.model.model import Model
from clinfit.graph import ZERO, Node, as_node, substitute
from clinfit.graph.loops import Buffer, address
from clinfit.graph.node import Loop
from clinfit.graph.traversal import rewrite
from clinfit.language.expressions import DATA_SYMBOLS, cell_reader
from clinfit.population.fitted.dose_memory import refuse_unnoted_doses
from clinfit.population.fitted.scenarios import Cell, Given, table_of
from clinfit.records.records import read_records
from clinfit.support.messages import progress
from clinfit.support.parallel import run_all
from clinfit.tables import Table

_BATCH = 2048  # lanes a call


@dataclass(frozen=True)
class Case:
    """Someone's covariates and regimen."""

    values: dict[str, Cell | None]
    doses: tuple[Given, ...] = ()  # all at time 0; several where one dose is split among routes
    interval: float | None = None
    stated_dose: float | None = None  # for a formula that has no dose in it
    row: int = -1  # of the fitted table, whose subject's effects apply; -1 for none
    loading: "Case | None" = None  # the same patient on the first dose, where that is another


class RegimenKernel:
    """Build nodes in `loop` from `curve`, `system`, `doses` and `interval`, `compile` them, and then `read` them."""

    def __init__(
        self, model: Model, curve: Node, system: System | None, cases: Sequence[Case], tolerance: float
    ) -> None:
        """An ODE is solved to `tolerance` at the least, or the solver's errors would look like bends in the curve."""
        self._model = model
        self._width = vector_width(is_long=False)
        table = _covariate_table(cases)
        self.cells = cell_reader(table)
        self._blocks = blocks = Loop(_BATCH // self._width, None)
        self._lanes = address(0, (blocks.index, self._width))
        self._inputs: dict[Buffer, np.ndarray] = {}
        symbols = [*(parameter.symbol for parameter in model.free), *(effect.symbol for effect in model.effects)]
        self._of_draw = {symbol: Buffer(f"{symbol.detail}", _BATCH) for symbol in symbols}
        self.loop = Loop(1, blocks)  # what is computed outside it is seen to be constant in time
        self._clock: dict[Node, Node] = {}
        firsts, has_loading = [case.loading or case for case in cases], any(case.loading for case in cases)
        self.amount, self.first_amount = self._amount(cases), self._amount(firsts)
        if system is not None and LAST_DOSE.detail[1] in model.table.names:
            latest = RUNNING[LAST_DOSE] if has_loading else self.amount
            self._clock = {LAST_DOSE: latest, RUNNING[LAST_DOSE]: latest}
        if system is not None:
            self._clock[SINCE_DOSE] = RUNNING[SINCE_DOSE]
        [self.curve] = self.bind([curve])
        self.doses = self.first_doses = [] if system is None else self._doses(system, cases, table, self.amount)
        if system is not None and has_loading:
            self.first_doses = self._doses(system, firsts, _covariate_table(firsts), self.first_amount)
        self.system = system and replace(
            system.mapped(self.bind), tolerance=min(system.tolerance, tolerance), leaps=True
        )
        self.interval = self.input(np.array([case.interval or 0 for case in cases]))

    def input(self, values: np.ndarray) -> Node:
        """A node for numbers by case, or by case and draw. It is a constant if they are all equal."""
        values = np.asarray(values, dtype=float)
        if (values == values.flat[0]).all():
            return as_node(values.flat[0])
        buffer = Buffer(f"input {len(self._inputs)}", _BATCH)
        self._inputs[buffer] = values
        return buffer.lanes(self._lanes)

    def bind(self, nodes: Sequence[Node], value_of: Callable[[Node], np.ndarray] | None = None) -> list[Node]:
        """The model's expressions, with each lane's covariates, parameters and effects."""

        def replace_leaf(node: Node) -> Node | None:
            if node in self._clock:
                return self._clock[node]
            if node.op == "symbol" and node.detail[0] in DATA_SYMBOLS:
                return self.input((value_of or self.cells)(node))
            return self._of_draw[node].lanes(self._lanes) if node in self._of_draw else None

        return rewrite(nodes, replace_leaf)

    def _amount(self, cases: Sequence[Case]) -> Node:
        return self.input(np.array([case.doses[-1].amount if case.doses else case.stated_dose or 0 for case in cases]))

    def _doses(self, system: System, cases: Sequence[Case], table: Table, amount: Node) -> list[Dose]:
        """The cases' doses after bioavailability, by the rules of dosing records. A case with fewer gets empty ones."""
        parts = max(len(case.doses) for case in cases)
        if not parts:
            return []
        refuse_unnoted_doses(system, {dose.compartment for case in cases for dose in case.doses})
        rows = [
            {"ID": number, "TIME": 0.0, **dose.record()}
            for number, case in enumerate(cases)
            for dose in [*case.doses, *[replace(case.doses[0], amount=0.0)] * (parts - len(case.doses))]
        ]
        records = read_records(table_of(rows))
        events = Events(replace(records, row=records.subject), system, table)
        cells = cell_reader(table)
        dose, own = events.dose, np.flatnonzero(events.column("is_record")).reshape(-1, parts)

        def bound(places: np.ndarray) -> Dose:
            nodes = [dose.lag, dose.duration, dose.bolus, dose.rate, *dose.into]
            nodes = self.bind(nodes, lambda leaf: events.value_of(leaf, cells)[places])
            lag, duration, bolus, rate, *into = substitute(nodes, {RUNNING[LAST_DOSE]: amount})
            return Dose(into, lag, duration, bolus, rate, ZERO)

        return [bound(places) for places in own.T]

    def compile(self, outputs: Iterable[Node], turns: Loop | None = None) -> None:
        """With `turns`, a loop within `loop`, the outputs are kept at every turn and are read with one more axis."""
        self._turns = () if turns is None else (int(turns.count.detail),)
        size, place = _BATCH * math.prod(self._turns), self._lanes
        if turns is not None:
            place = address(0, (self._blocks.index, self._width), (turns.index, _BATCH))
        self._outputs = {node: Buffer(f"output {i}", size) for i, node in enumerate(dict.fromkeys(outputs))}
        stores = [buffer.store(place, node, turns or self.loop) for node, buffer in self._outputs.items()]
        self._kernel = Kernel(stores, [*self._inputs, *self._of_draw.values(), *self._outputs.values()], self._width)

    def read(
        self, cases: np.ndarray, parameters: np.ndarray, effects: np.ndarray, places: np.ndarray, threads: int | None
    ) -> dict[Node, np.ndarray]:
        """Each output by case and draw. `places`, by case and effect, points into a draw's effects; -1 is for none."""
        model, count = self._model, len(cases) * len(parameters)
        results = {node: np.empty((count, *self._turns)) for node in self._outputs}
        effects = np.concatenate([effects, np.zeros((len(effects), 1), effects.dtype)], axis=1)

        def run(first: int) -> None:
            case, draw = np.divmod(np.minimum(first + np.arange(_BATCH), count - 1), len(parameters))
            call = self._kernel.bind()
            inputs = [(buffer, values[(cases[case], draw)[: values.ndim]]) for buffer, values in self._inputs.items()]
            inputs += [(self._of_draw[p.symbol], parameters[draw, i]) for i, p in enumerate(model.free)]
            inputs += [(self._of_draw[e.symbol], effects[draw, places[case, i]]) for i, e in enumerate(model.effects)]
            for buffer, values in inputs:
                call.arrays[buffer.name][:] = values
            arrays = call()
            for node, buffer in self._outputs.items():
                results[node][first : first + _BATCH] = arrays[buffer.name].reshape(*self._turns, -1).T[: count - first]

        batches = range(0, count, _BATCH)
        with progress("Measuring curves", len(batches)) as show:
            run_all(run, batches, threads, show)
        return {node: values.reshape(len(cases), -1, *self._turns) for node, values in results.items()}


def _covariate_table(cases: Sequence[Case]) -> Table:
    return table_of([{" case": 0.0, **case.values} for case in cases])
