"""How often `build` finds the model that made a trial, and how long it takes.

Each trial has 60 subjects at three doses and five candidate covariates, of which up to two act. A rich one has 13
samples a subject, and a sparse one 3 of those times. Results are kept in a file, so a run can be resumed.
"""

import argparse
import json
import logging
import time
from pathlib import Path

import numpy as np
import polars as pl
import timing

import clinfit

TIMES = [0.17, 0.33, 0.5, 0.75, 1, 1.5, 2, 3, 5, 8, 12, 24, 36]
LATE_TIMES = [*TIMES, 48, 72, 96]
CANDIDATES = "WT,AGE,SEX,CRCL,ALB"
LLOQ = 0.02
# The route, the compartments, the absorption and the elimination; then `pk`'s arguments and any dose line.
TRUTHS = [
    ("bolus", 1, "none", "linear", "cl=CL, v=V", ""),
    ("extravascular", 1, "first-order", "linear", "ka=ka, cl=CL, v=V", ""),
    ("infusion", 2, "none", "linear", "cl=CL, v=V, q=Q, vp=VP", ""),
    ("extravascular", 1, "lag", "linear", "ka=ka, cl=CL, v=V", "lag(depot) = tlag"),
    ("bolus", 3, "none", "linear", "cl=CL, v=V, q=Q, vp=VP, q2=Q2, vp2=VP2", ""),
    ("extravascular", 1, "zero-order", "linear", "cl=CL, v=V", "release(central) = Tk0"),
    ("bolus", 1, "none", "saturable", "vmax=3*CL, km=3, v=V", ""),
    ("extravascular", 2, "first-order", "linear", "ka=ka, cl=CL, v=V, q=Q, vp=VP", ""),
    ("extravascular", 1, "transit", "linear", "ka=ka, mtt=MTT, n=n, cl=CL, v=V", ""),
    ("infusion", 1, "none", "both", "cl=CL/3, vmax=3*CL, km=1, v=V", ""),
]
TYPICAL = {
    "CL": 4,
    "V": 25,
    "ka": 1.2,
    "Q": 15,
    "VP": 45,
    "Q2": 1.5,
    "VP2": 60,
    "tlag": 0.6,
    "Tk0": 1.8,
    "MTT": 1,
    "n": 5,
}
RELATIONS = {"CL~CRCL": ("CL", "log(CRCL/90)", 0.75), "V~WT": ("V", "log(WT/70)", 1), "CL~SEX": ("CL", "SEX", 0.45)}


def true_model(number: int, rng: np.random.Generator) -> tuple[str, list[str]]:
    *_, arguments, dose_line = TRUTHS[number % len(TRUTHS)]
    relations = sorted(rng.choice(list(RELATIONS), rng.integers(3), replace=False).tolist())
    lines = [
        f"DV ~ combined(pk({arguments}), add, prop)",
        dose_line,
        "fix add = 0.01",
        f"fix prop = {rng.uniform(0.08, 0.18)}",
    ]
    used = set("".join(c if c.isalnum() else " " for c in f"{arguments} {dose_line}").split())
    for name in (name for name in TYPICAL if name in used):
        slopes = [(term, slope) for owner, term, slope in map(RELATIONS.get, relations) if owner == name]
        effect = f" + (1 | ID)\nfix sd({name}) = {rng.uniform(0.18, 0.35)}" if name in ("CL", "V", "ka", "Tk0") else ""
        lines.append(f"log({name}) ~ 1{''.join(f' + {term}' for term, _ in slopes)}{effect}")
        lines += [
            f"fix {name} = {TYPICAL[name] * rng.lognormal(0, 0.15)}",
            *(f"fix {name}[{t}] = {b}" for t, b in slopes),
        ]
    return "\n".join(lines), relations


def design(rng: np.random.Generator, subjects: int, route: str, samples: int) -> pl.DataFrame:
    rows, times = [], LATE_TIMES if samples > len(TIMES) else TIMES
    for subject in range(1, subjects + 1):
        age, sex, dose = rng.uniform(20, 85), int(rng.integers(2)), (100, 300, 900)[subject % 3]
        person = {
            "ID": subject,
            "WT": round(rng.lognormal(np.log(66 + 10 * sex), 0.2)),
            "AGE": round(age),
            "SEX": sex,
            "CRCL": round(rng.lognormal(np.log(125 - 0.7 * age), 0.3)),
            "ALB": round(rng.normal(41, 4)),
        }
        rows.append(person | {"TIME": 0.0, "AMT": dose, "RATE": dose if route == "infusion" else 0})
        rows += [
            person | {"TIME": at, "AMT": 0, "RATE": 0} for at in np.sort(rng.choice(times, samples, replace=False))
        ]
    return pl.DataFrame(rows)


def simulated(model: str, rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    return clinfit.simulate(model, rows, lloq=LLOQ, seed=seed).select(*rows.columns, "DV", "CENS")


def trial(number: int, samples: int, subjects: int, threads: int) -> dict[str, object]:
    rng, (route, *structure) = np.random.default_rng([number, samples]), TRUTHS[number % len(TRUTHS)][:4]
    model, relations = true_model(number, rng)
    data = simulated(model, design(rng, subjects, route, samples), number)
    started = time.perf_counter(), time.process_time()
    built = clinfit.build(data, route=route, candidates=CANDIDATES, seed=number, threads=threads)
    seconds = time.perf_counter() - started[0] if threads > 1 else time.process_time() - started[1]
    best = built.to_dict()["best"]
    found = {pair.replace("Vmax", "CL") for pair in best["covariates"]}
    # The true model, fitted to the same trial, is the most that a search could hope for.
    free = model.replace("fix ", "start ")
    fresh = simulated(model, design(rng, 200, route, len(TIMES)), number + 1)
    fits = built.fit, clinfit.fit(free, data, method="ml", starts=1, seed=number, threads=threads)
    chosen, behind = [best["compartments"], best["absorption"], best["elimination"]], None
    if chosen != structure:
        behind = criterion_with(structure, data, route, number) - best["criterion"]
    return {
        "trial": number,
        "samples": samples,
        "subjects": subjects,
        "truth": structure,
        "found": chosen,
        "truth_behind": behind,
        "trusted": built.trusted,
        "missed": sorted(set(relations) - found),
        "false": sorted(found - set(relations)),
        "true": len(relations),
        "errors": [prediction_error(fit, fresh) for fit in fits],
        "candidates": len(built.candidates),
        "unconverged": built.candidates["verdict"].str.starts_with("did not converge").sum(),
        "seconds": seconds,
    }


def criterion_with(structure: list, data: pl.DataFrame, route: str, seed: int) -> float:
    """The best with the true structure. Unless that beats the winner's, the data misled and the search did not."""
    compartments, absorption, elimination = structure
    parts = {"compartments": compartments, "elimination": elimination}
    parts |= {} if absorption == "none" else {"absorption": absorption}
    built = clinfit.build(data, route=route, candidates=CANDIDATES, **parts, seed=seed, threads=1)
    return built.to_dict()["best"]["criterion"]


def prediction_error(fit: clinfit.Fit, fresh: pl.DataFrame) -> float:
    """The mean absolute log ratio of new subjects' levels to the typical curve."""
    rows = fit.predict(fresh, typical=True, draws=2).filter((pl.col("AMT") == 0) & (pl.col("CENS") == 0))
    return float(np.abs(np.log(rows["DV"].to_numpy() / np.maximum(rows["estimate"].to_numpy(), LLOQ))).mean())


def summary(results: list[dict]) -> list[str]:
    ratios, seconds = [each["errors"][0] / each["errors"][1] for each in results], [each["seconds"] for each in results]
    return [
        str(len(results)),
        str(sum(each["truth"] == each["found"] for each in results)),
        str(sum((each["truth_behind"] or 0) > 0 for each in results)),
        str(sum(bool(each["false"]) for each in results)),
        f"{sum(len(each['missed']) for each in results)} of {sum(each['true'] for each in results)}",
        f"{np.median(ratios):.3f} (at most {max(ratios):.2f})",
        f"{np.median(seconds):.0f} (at most {max(seconds):.0f})",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--step", type=int, default=1, help=f"with {len(TRUTHS)}, every trial is of the first's kind")
    parser.add_argument("--sparse", action="store_true")
    parser.add_argument("--late", action="store_true", help="sample at 48, 72 and 96 hours too")
    parser.add_argument("--subjects", type=int, default=60)
    parser.add_argument("--threads", type=int, default=1, help="with 1, times are CPU seconds; else elapsed")
    parser.add_argument("--results", type=Path, default=Path("building.jsonl"))
    options = parser.parse_args()
    logging.getLogger("clinfit").disabled = True
    samples = 3 if options.sparse else len(LATE_TIMES if options.late else TIMES)

    def finished() -> list[dict]:
        lines = options.results.read_text().splitlines() if options.results.exists() else []
        return [
            each
            for each in map(json.loads, lines)
            if (each["samples"], each["subjects"]) == (samples, options.subjects)
        ]

    for number in range(options.first, options.first + options.count * options.step, options.step):
        if number not in [each["trial"] for each in finished()]:
            line = json.dumps(trial(number, samples, options.subjects, options.threads))
            with options.results.open("a") as file:
                print(line, file=file)
    header = [
        "Truth",
        "Trials",
        "Right structure",
        "Wrong, and the true one has the worse criterion",
        "A false covariate",
        "Covariates missed",
        "Error over the true model's",
        "Seconds",
    ]
    kinds: dict[str, list[dict]] = {}
    for each in finished():
        kinds.setdefault(", ".join(map(str, TRUTHS[each["trial"] % len(TRUTHS)][:4])), []).append(each)
    timing.print_table(header, [[kind, *summary(results)] for kind, results in (kinds | {"All": finished()}).items()])
