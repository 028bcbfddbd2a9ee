"""A compartment model without its covariates, and the text that says it."""

from dataclasses import dataclass, replace

_PERIPHERAL = {"q": "Q", "vp": "VP", "q2": "Q2", "vp2": "VP2"}
_ELIMINATION = {
    "linear": {"cl": "CL"},
    "saturable": {"vmax": "Vmax", "km": "Km"},
    "both": {"cl": "CL", "vmax": "Vmax", "km": "Km"},
}
_ABSORPTION = {"first-order": {"ka": "ka"}, "lag": {"ka": "ka"}, "transit": {"ka": "ka", "mtt": "MTT", "n": "n"}}
_DOSE_LINES = {"lag": ("lag(depot)", "tlag"), "zero-order": ("release(central)", "Tk0")}
_ERRORS = {
    "combined": "combined({}, add, prop)",
    "proportional": "proportional({}, prop)",
    "additive": "normal({}, add)",
    "lognormal": "lognormal(log({}), sigma)",
}
NOISE_PARAMETERS = ("add", "prop", "sigma")
# Where a change of structure takes a parameter away, the first of these that it leaves inherits its effects.
_HEIRS = {
    "CL": ["Vmax"],
    "Vmax": ["CL"],
    "ka": ["Tk0"],
    "Tk0": ["ka"],
    "tlag": ["MTT", "Tk0"],
    "MTT": ["tlag", "Tk0"],
}
# What a user asks of a parameter also holds for the one that takes its place.
STAND_INS = {"CL": "Vmax", "ka": "Tk0", "tlag": "MTT"}
ALLOMETRY = {"CL": 0.75, "Q": 0.75, "Q2": 0.75, "Vmax": 0.75, "V": 1, "VP": 1, "VP2": 1}
EVERY_PARAMETER = (*ALLOMETRY, "Km", "ka", "tlag", "Tk0", "MTT", "n", "F")


@dataclass(frozen=True)
class ColumnNames:
    """The table's names, as a model spells them."""

    response: str
    subject: str
    occasion: str | None = None
    weight: str | None = None  # for allometry


@dataclass(frozen=True)
class Structure:
    compartments: str
    absorption: str
    elimination: str
    error: str
    has_two_routes: bool = False  # then the bioavailability is estimated
    varying: frozenset[str] = frozenset()  # the parameters that vary by subject
    correlated: frozenset[str] = frozenset()  # those of them that form one block
    by_occasion: frozenset[str] = frozenset()

    @property
    def _arguments(self) -> dict[str, str]:
        peripheral = dict(list(_PERIPHERAL.items())[: 2 * (int(self.compartments) - 1)])
        return _ABSORPTION.get(self.absorption, {}) | _ELIMINATION[self.elimination] | {"v": "V"} | peripheral

    @property
    def _dose_lines(self) -> list[tuple[str, str]]:
        lines = [_DOSE_LINES[self.absorption]] if self.absorption in _DOSE_LINES else []
        return [*lines, ("f(depot)", "F")] if self.has_two_routes else lines

    @property
    def parameters(self) -> list[str]:
        return [*self._arguments.values(), *(name for _, name in self._dose_lines)]

    @property
    def delay(self) -> str | None:
        """The parameter for how long a dose takes to arrive."""
        return next((name for name in ("tlag", "MTT", "Tk0") if name in self.parameters), None)

    @property
    def curve(self) -> tuple[str, str, str]:
        return self.compartments, self.absorption, self.elimination

    def holds(self, other: "Structure") -> bool:
        """Whether the other is this one, but for any effects, correlations or part of the noise that it lacks."""
        return (
            self.curve == other.curve
            and (self.error == other.error or (self.error == "combined" and other.error != "lognormal"))
            and self.varying >= other.varying
            and self.correlated >= other.correlated
            and self.by_occasion >= other.by_occasion
        )

    def heir_of(self, parameter: str) -> str | None:
        """The parameter here that stands for one of another structure."""
        return next((name for name in (parameter, *_HEIRS.get(parameter, [])) if name in self.parameters), None)

    def stand_in_for(self, parameter: str) -> str | None:
        """The parameter here that a user means by this one."""
        return next((name for name in (parameter, STAND_INS.get(parameter)) if name in self.parameters), None)

    def with_part(self, part: str, choice: str) -> "Structure":
        changed = replace(self, **{part: choice})  # type: ignore[arg-type]
        varying, correlated, by_occasion = (
            frozenset(filter(None, map(changed.heir_of, names)))
            for names in (self.varying, self.correlated, self.by_occasion)
        )
        return replace(changed, by_occasion=by_occasion).with_effects(varying, correlated)

    def with_effects(self, varying: frozenset[str], correlated: frozenset[str] | None = None) -> "Structure":
        block = (self.correlated if correlated is None else correlated) & varying
        return replace(self, varying=varying, correlated=block if len(block) > 1 else frozenset())

    def text(self, columns: ColumnNames) -> str:
        arguments = ", ".join(f"{keyword}={name}" for keyword, name in self._arguments.items())
        lines = [f"{columns.response} ~ {_ERRORS[self.error].format(f'pk({arguments})')}"]
        lines += [f"{left} = {name}" for left, name in self._dose_lines]
        alike: dict[str, list[str]] = {}
        for name in self.parameters:
            alike.setdefault(self._terms(name, columns), []).append(f"{'logit' if name == 'F' else 'log'}({name})")
        return "\n".join([*lines, *(f"{' + '.join(names)} ~ {terms}" for terms, names in alike.items())]) + "\n"

    def _terms(self, name: str, columns: ColumnNames) -> str:
        terms = ["1"]
        if columns.weight is not None and name in ALLOMETRY:
            terms.append(f"offset({'' if ALLOMETRY[name] == 1 else f'{ALLOMETRY[name]}*'}log({columns.weight}/70))")
        if name in self.varying:
            terms.append(f"(1 | {'block | ' if name in self.correlated else ''}{columns.subject})")
        if name in self.by_occasion:
            terms.append(f"(1 | {columns.subject}:{columns.occasion})")
        return " + ".join(terms)
