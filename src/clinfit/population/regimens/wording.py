"""The words and units for a simulation's regimens, measures and targets, which its page and plots share."""

import math

from clinfit.language.units import Label, unit_over, unit_times
from clinfit.population.exposure.options import TargetRange
from clinfit.population.regimens.options import TriedRegimen
from clinfit.population.regimens.simulation import Simulation


class Wording:
    def __init__(self, simulation: Simulation) -> None:
        self._options, labels = simulation.options, simulation.labels
        self.response, self.time = simulation.curve.titles(labels)
        self._has_baseline = simulation.curve.has_baseline
        self.dose = dose = labels.dose
        if (per := self._options.per) is not None:
            size = labels.column(per)
            unit = unit_over(dose.unit, size.unit)
            self.dose = Label(dose.name, unit or f"{dose.unit} × {per}".lstrip())

    def regimen(self, regimen: TriedRegimen) -> str:
        """`1000 mg, then 500 mg every 12 h`."""
        dose = self.amount(regimen.dose)
        first = "" if regimen.loading is None else f"{self.amount(regimen.loading)}, then "
        return (
            f"{first}{dose}{' ' if self.time.unit or not regimen.interval else ', '}{self.schedule(regimen.interval)}"
        )

    def amount(self, amount: float) -> str:
        return self.dose.amount(amount) if self.dose.unit else f"dose {amount:g}"

    def schedule(self, interval: float | None) -> str:
        if interval is None:
            return "once"
        return f"every {self.time.amount(interval)}" if self.time.unit else f"interval {interval:g}"

    def measure(self, name: str) -> Label:
        level, time, options = self.response.unit, self.time.unit, self._options
        threshold = self.response.amount(options.threshold or 0)
        return {
            "auc": Label("AUC", unit_times(level, time)),
            "auc24": Label("AUC per 24 h", unit_times(level, time)),
            "average": Label("Average", level),
            "peak": Label("Peak", level),
            "peak_time": Label("Time of peak", time),
            "trough": Label("Trough" if options.span is None else "At the end", level),
            "nadir": Label("Nadir", level),
            "nadir_time": Label("Time of nadir", time),
            "time_above": Label(f"Time above {threshold}", time),
            "time_below": Label(f"Time below {threshold}", time),
            "percent_above": Label(f"Share of time above {threshold}", "%"),
        }[name]

    @property
    def shown(self) -> list[str]:
        """The measures for tables and plots: those with a target, and those that suit a drug's level or a response."""
        targeted = [target.measure for target in self._options.targets]
        usual = ["nadir", "nadir_time", "peak"] if self._has_baseline else ["auc", "peak", "trough"]
        if self._options.threshold is not None and "percent_above" not in targeted:
            usual.append("time_below" if self._has_baseline else "time_above")
        return list(dict.fromkeys([*targeted, *(name for name in usual if name != "auc" or "auc24" not in targeted)]))

    def target(self, target: TargetRange) -> str:
        label, low, high = self.measure(target.measure), target.low, target.high
        if math.isinf(high):
            span = f"at least {low:g}"
        elif math.isinf(low):
            span = f"at most {high:g}"
        else:
            span = f"{low:g} to {high:g}"
        return f"{label.name} {label.amount(span)}"

    @property
    def span(self) -> str:
        """When the measures are taken."""
        options = self._options
        if options.span is not None:
            dose = "the first dose" if options.after is None else f"the first of {options.after} doses"
            dose = "the dose" if options.dose_count == 1 else dose
            return f"from {options.span[0]:g} to {self.time.amount(options.span[1])} after {dose}"
        return (
            "over one interval at steady state"
            if options.after is None
            else f"over the interval after dose {options.after}"
        )

    @property
    def range(self) -> str:
        """The outer percentiles, as in `5th to 95th percentile`."""
        percentiles = self._options.shown_percentiles
        return f"{ordinal(percentiles[0])} to {ordinal(percentiles[-1])} percentile"


def ordinal(number: float) -> str:
    suffix = "th" if 10 < number < 14 else {1.0: "st", 2.0: "nd", 3.0: "rd"}.get(number % 10, "th")
    return f"{number:g}{suffix}"
