"""Whether FOCEI finds the same optimum from any seed, and whether a model is ever beaten by one nested in it.

Each numbered study is simulated from its number, and fitted from five seeds with no starting values. One more fit
starts from the true values, and must be no better. Results are appended to a file as they come, so a run that is
stopped goes on from where it was.
"""

import argparse
import json
import time
import warnings
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl
import timing
from scipy.integrate import odeint
from studies import long_table

import clinfit

SEEDS = range(1, 6)
AGREEMENT = 0.1  # in the objective

TYPICAL = {"CL": 5, "vmax": 25, "km": 4, "V": 30, "ka": 1.5, "tlag": 0.4, "Q": 15, "VP": 50, "Q2": 3, "VP2": 120}
STRUCTURES = {
    "two compartments": ("CL", "V", "Q", "VP"),
    "two compartments, oral": ("CL", "V", "ka", "Q", "VP"),
    "three compartments": ("CL", "V", "Q", "VP", "Q2", "VP2"),
    "three compartments, oral": ("CL", "V", "ka", "Q", "VP", "Q2", "VP2"),
    "a lag": ("CL", "V", "ka", "tlag"),
    "a lag and two compartments": ("CL", "V", "ka", "tlag", "Q", "VP"),
    "saturable, oral": ("vmax", "V", "ka", "km"),
    "saturable, two compartments": ("vmax", "V", "km", "Q", "VP"),
}
TIMES = np.array([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 8, 12, 18, 24, 48, 72, 120])
MOST_EFFECTS = 6


@dataclass(frozen=True)
class Model:
    parameters: tuple[str, ...]
    effects: tuple[str, ...]
    has_covariate: bool = True  # of pure noise, on the volume

    @property
    def text(self) -> str:
        arguments = ", ".join(f"{name.lower()}={name}" for name in self.parameters if name != "tlag")
        lines = [f"DV ~ combined(pk({arguments}), add, prop)"]
        if "tlag" in self.parameters:
            lines.append("lag(depot) = tlag")
        for name in self.parameters:
            covariate = " + Z" if name == "V" and self.has_covariate else ""
            effect = " + (1 | ID)" if name in self.effects else ""
            lines.append(f"log({name}) ~ 1{covariate}{effect}")
        return "\n".join(lines)

    def nested(self, random: np.random.Generator) -> "Model":
        """This model without its covariate, one of its effects, its lag or its last compartment."""
        smaller = [replace(self, has_covariate=False), replace(self, effects=self.effects[:-1])]
        for part in ({"tlag"}, {"Q2", "VP2"} if "Q2" in self.parameters else {"Q", "VP"}):
            if part <= set(self.parameters):
                kept = [tuple(name for name in names if name not in part) for names in (self.parameters, self.effects)]
                smaller.append(Model(*kept))
        return smaller[random.integers(len(smaller))]


@dataclass(frozen=True)
class Outcome:
    number: int
    structure: str
    effects: list[str]
    objectives: list[float]
    nested_objective: float
    objective_from_truth: float
    seconds: float

    @property
    def agrees(self) -> bool:
        return np.ptp(self.objectives) <= AGREEMENT

    @property
    def beats_nested(self) -> bool:
        return max(self.objectives) <= self.nested_objective + AGREEMENT

    @property
    def matches_truth(self) -> bool:
        return max(self.objectives) <= self.objective_from_truth + AGREEMENT


def concentrations(times: np.ndarray, dose: float, subject: dict[str, float]) -> np.ndarray:
    """One subject's curve, by SciPy. The amounts are in the depot, the centre and two peripheral compartments."""
    flows, volumes = (
        np.array([subject.get(name, absent) for name in names])
        for names, absent in ((("Q", "Q2"), 0), (("VP", "VP2"), 1))
    )

    def change(amounts: np.ndarray, _: float) -> list[float]:
        level, absorbed = amounts[1] / subject["V"], subject.get("ka", 0) * amounts[0]
        clearance = subject["CL"] if "CL" in subject else subject["vmax"] / (subject["km"] + level)
        outwards = flows * (level - amounts[2:] / volumes)
        return [-absorbed, absorbed - clearance * level - outwards.sum(), *outwards]

    initial = [dose, 0, 0, 0] if "ka" in subject else [0, dose, 0, 0]
    return odeint(change, initial, [0, *np.maximum(times - subject.get("tlag", 0), 0)])[1:, 1] / subject["V"]


def simulated(number: int) -> tuple[str, Model, Model, pl.DataFrame, dict[str, float]]:
    """A study's structure, its model, a model nested in that, its table and its true values."""
    random = np.random.default_rng([7, number])
    structure, names = list(STRUCTURES.items())[number % len(STRUCTURES)]
    others = random.permutation(names[2:]).tolist()
    model = Model(names, (*names[:2], *others[: random.integers(min(len(names), MOST_EFFECTS) - 1)]))
    typical = {name: TYPICAL[name] * random.lognormal(0, 0.3) for name in names}
    sds = {name: random.uniform(0.15, 0.5) if name in model.effects else 0 for name in names}

    count, planned = random.integers(24, 61), TIMES if "Q2" in names else TIMES[:-2]
    doses = np.resize([200.0, 500.0, 1000.0], count)
    times = planned * random.lognormal(0, 0.03, (count, len(planned)))
    subjects = [{name: typical[name] * random.lognormal(0, sds[name]) for name in names} for _ in range(count)]
    curves = np.array([concentrations(*each) for each in zip(times, doses, subjects, strict=True)])
    noise = {"add": 0.03, "prop": random.uniform(0.08, 0.2)}
    levels = random.normal(curves, np.hypot(noise["add"], noise["prop"] * curves))
    is_dose = np.arange(len(planned) + 1) == 0
    table = long_table(
        TIME=np.insert(times, 0, 0, axis=1),
        EVID=is_dose.astype(int),
        AMT=np.outer(doses, is_dose),
        DV=np.insert(levels, 0, np.nan, axis=1),
        Z=random.standard_normal((count, 1)),
    )
    is_taken = is_dose | (random.random((count, len(is_dose))) < random.uniform(0.65, 1))
    truth = typical | noise | {"V[Z]": 0} | {f"sd({name}|ID)": sds[name] for name in model.effects}
    return structure, model, model.nested(random), table.filter(is_taken.ravel()), truth


def objective(text: str, table: pl.DataFrame, seed: int, starts: int | None = None) -> float:
    with warnings.catch_warnings(action="ignore"):
        return clinfit.fit(text, table, method="focei", seed=seed, starts=starts, threads=1).to_dict()["objective"]


def run(number: int) -> Outcome:
    structure, model, nested, table, truth = simulated(number)
    start = time.process_time()
    objectives = [objective(model.text, table, seed) for seed in SEEDS]
    of_nested, seconds = objective(nested.text, table, SEEDS[0]), time.process_time() - start
    started = "\n".join([model.text, *(f"start {name} = {value}" for name, value in truth.items())])
    from_truth = objective(started, table, SEEDS[0], starts=1)
    return Outcome(number, structure, list(model.effects), objectives, of_nested, from_truth, seconds)


def summary(label: str, outcomes: list[Outcome]) -> list[object]:
    checks = np.array([(each.agrees, each.beats_nested, each.matches_truth) for each in outcomes])
    passes = checks.all(axis=1)
    failed = [str(each.number) for each, passed in zip(outcomes, passes, strict=True) if not passed]
    seconds = np.mean([each.seconds for each in outcomes]) / (len(SEEDS) + 1)
    return [label, len(outcomes), *checks.sum(axis=0), passes.sum(), f"{seconds:.2f}", ", ".join(failed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", nargs="?", type=int, default=200, help="the number of studies (default: 200)")
    parser.add_argument("--first", type=int, default=0, help="the number of the first study (default: 0)")
    parser.add_argument("--results", type=Path, default=Path("reliability.jsonl"), help="delete it to start afresh")
    options = parser.parse_args()
    lines = options.results.read_text().splitlines() if options.results.exists() else []
    done = {outcome.number: outcome for outcome in (Outcome(**json.loads(line)) for line in lines)}
    numbers = range(options.first, options.first + options.count)
    for number in numbers:
        if number not in done:
            done[number] = run(number)
            with options.results.open("a") as file:
                print(json.dumps(asdict(done[number])), file=file)
    outcomes = sorted((done[number] for number in numbers), key=lambda each: each.structure)
    rows = [summary(name, list(group)) for name, group in groupby(outcomes, key=lambda each: each.structure)]
    checks = ["Seeds agree", "No nested model wins", "As good as from the truth", "All three"]
    header = ["Structure", "Studies", *checks, "CPU s a fit", "Failed"]
    timing.print_table(header, [*rows, summary("All", outcomes)])


if __name__ == "__main__":
    main()
