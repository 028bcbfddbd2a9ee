"""One of a model's curves, as a function of the time."""

from collections.abc import Callable

from clinfit.engine.kinetics.dose_clock import running
from clinfit.engine.kinetics.system import TIME, amount_in
from clinfit.engine.model.labels import Labels
from clinfit.engine.model.model import Model
from clinfit.graph import ZERO, Node, substitute, symbols_in
from clinfit.language.expressions import column, columns_in, is_data
from clinfit.language.units import Label
from clinfit.population.exposure.scaling import level_of
from clinfit.population.fitted.dose_memory import with_dose_clock
from clinfit.population.fitted.scenarios import Covariates, choose_curve, system_for_regimens
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.tables.factors import fold
from clinfit.tables.roles import is_name_for

TIME_NAMES = ("time", "t")


class ModelCurve:
    """The curve that a command measures: `chosen` as the model has it, and `curve` with the symbol TIME for time."""

    def __init__(
        self,
        model: Model,
        response: str | int | None,
        time: str | None,
        on_a_level: Callable[[Node], Node] | None = None,
    ) -> None:
        """`on_a_level` settles what a curve reads of the kind of its row, as a control stream's does of CMT."""
        self.model = model = with_dose_clock(model)
        self.label, curve = choose_curve(model, response)
        self.name = self.label.removeprefix("exp(").removesuffix(")") if self.label.startswith("exp(") else self.label
        self.chosen = curve
        if (level := level_of(model, self.name, curve)) is not None:
            note(f"`{self.label}` is the logarithm of a level, and is read as one. Every figure is of the level.")
            self.label, curve = f"exp({self.label})", level
        curve = curve if on_a_level is None else on_a_level(curve)
        self.system = system_for_regimens(model, curve) if symbols_in([curve], "state") else None
        self.time = self._time_column(curve, time)
        self.clock = self._clock(curve)
        self.curve = substitute([curve], {self.clock: TIME})[0]
        self.nodes = [self.curve, *(self.system.nodes if self.system else [])]
        self.covariates = Covariates(running(self.nodes) if self.system else self.nodes, model.table)
        self.dose = self._dose_in_formula()

    @property
    def is_dose_as_written(self) -> bool:
        """Whether the dose is a column, and so in that column's unit, as `dose=Dose*Wt` is not."""
        return self.dose is None or self.dose.op == "symbol"

    @property
    def has_baseline(self) -> bool:
        """Whether the curve is not 0 before any dose, as a response is and a drug's level is not."""
        states, system = symbols_in([self.curve], "state"), self.system
        if system is None:
            return False
        empty = dict.fromkeys(map(amount_in, system.compartments), ZERO)
        at_rest = [self.curve, *(system.slopes[state.detail[1]] for state in states)]
        starts = [system.initial.get(state.detail[1], ZERO) for state in states]
        return any(node is not ZERO for node in [*substitute(at_rest, empty), *starts])

    def titles(self, labels: Labels) -> tuple[Label, Label]:
        """The curve's and its time's. A unit that is the logarithm's, or that `pk` rescales, is left out."""
        response = labels.of(self.name)
        if self.name != self.label:
            response = Label(f"exp({response.name})")
        if self.clock.op != "symbol":
            return response, Label("Time")
        return response, Label("Time", labels.column(self.time).unit)

    def _time_column(self, curve: Node, wanted: str | None) -> str:
        model = self.model
        if model.has_records:
            candidates = [model.table.roles.time or ""]
        elif model.single_dose_time is not None:
            candidates = columns_in([model.single_dose_time])
        else:
            candidates = [leaf.detail[1] for leaf in symbols_in([curve], "column")]
        of_pk = columns_in(call.time for call in model.sketch.pk_calls.values() if call.time is not None)
        likely = [name for name in candidates if name in of_pk] or [n for n in candidates if fold(n) in TIME_NAMES]
        chosen = [model.table.require(wanted)] if wanted else likely or candidates
        if not candidates or not (symbols_in([curve], "time", "state") or set(candidates) & set(columns_in([curve]))):
            raise ClinfitError(f"`{self.label}` is not a curve in time, so it has no exposure.")
        if len(chosen) > 1 or chosen[0] not in candidates:
            raise ClinfitError(f"Name the curve's time with --time, one of: {', '.join(candidates)}.")
        return chosen[0]

    def _clock(self, curve: Node) -> Node:
        """`pk(time=minutes/60)` runs in hours, as its rates and its lag do."""
        stated = {call.time for call in self.model.sketch.pk_calls.values() if call.time is not None}
        if len(stated) == 1 and is_data(clock := stated.pop()) and columns_in([clock]) == [self.time]:
            if self.time not in columns_in(substitute([curve], {clock: TIME})):
                return clock
            if self.system is not None:
                raise ClinfitError(
                    f"The curve reads `{self.time}` on two scales. Put `pk`'s time in a column of its own."
                )
        return column(self.time)

    def _dose_in_formula(self) -> Node | None:
        if self.model.has_records and self.model.sketch.pk_calls:
            return None
        doses = [call.dose for call in self.model.sketch.pk_calls.values() if call.dose is not None]
        doses = doses or [column(name) for name in self.covariates.numeric if is_name_for("DOSE", name)]
        is_known = len(set(doses)) == 1 and is_data(doses[0]) and set(columns_in(doses)) <= set(self.covariates.cells)
        return doses[0] if is_known else None
