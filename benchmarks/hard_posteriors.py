"""Hard posteriors: the whole command's CPU seconds to converge, beside an earlier release and CmdStan.

CLINFIT_EARLIER names the earlier release's command. It takes minutes, so it runs on one seed, and clinfit on five.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial

import hard_studies as hard
import polars as pl
import samplers
import studies
import timing
from side_by_side import Outcome, Peer, Row, files, main, verdict

SEEDS = range(1, 6)

Problem = Callable[[], tuple[str, pl.DataFrame]]


def fit_by(command: object, problem: Problem, seed: int) -> Peer:
    model, table = problem()
    with files(model=model, table=table) as paths:
        done = timing.command([command, "fit", paths["model"], paths["table"], "--seed", seed, "--json"], ok=(0, 3))
    fit = json.loads(done.stdout)
    return {"cpu": done.cpu, "converged": fit["diagnostics"]["converged"], "parameters": fit["parameters"]}


def ours(problem: Problem, peer: Peer) -> Outcome:
    runs = sorted((fit_by(timing.CLINFIT, problem, seed) for seed in SEEDS), key=lambda run: run["cpu"])
    middle, converged = runs[len(runs) // 2], sum(run["converged"] for run in runs)
    others = [*runs, peer] if peer["converged"] else runs
    gap = max(
        abs(row["median"] - other["parameters"][name]["median"]) / row["sd"]
        for name, row in middle["parameters"].items()
        for other in others
    )
    text = f"{middle['cpu']:.1f} s ({runs[0]['cpu']:.1f} to {runs[-1]['cpu']:.1f})"
    evidence = f"{converged} of {len(runs)} converged; medians within {gap:.2f} sd"
    return Outcome(text, verdict(converged == len(runs) and gap < 0.3, evidence), peer["cpu"] / middle["cpu"])


def theophylline() -> tuple[str, pl.DataFrame]:
    study = studies.theophylline()
    return study.model, study.table


def beside_earlier(name: str, work: str, target: str, problem: Problem) -> Row:
    def earlier() -> Peer:
        command = os.environ.get("CLINFIT_EARLIER") or sys.exit("Set CLINFIT_EARLIER to an earlier release's command.")
        fit_by(command, theophylline, 1)  # so that it is not charged for compiling on its first run
        run = fit_by(command, problem, 1)
        return run | {"text": f"{run['cpu']:.1f} s" + ("" if run["converged"] else ", not converged")}

    earlier.__name__ = f"earlier_{name}"  # under which its result is saved
    return Row(work, target, partial(ours, problem), earlier)


def unequal() -> tuple[str, pl.DataFrame]:
    study = studies.unequal_rows(2000)
    return study.model, study.table


def stiff_in_stan() -> Peer:
    return samplers.best_of(hard.target_mediated(), partial(samplers.cmdstan, chains=1, draws=150))


PROBLEMS: dict[str, tuple[str, str, Problem]] = {
    "friberg": ("Friberg's model", "10x", lambda: (hard.FRIBERG, hard.table("neutrophils"))),
    "remifentanil": ("Remifentanil", "10x", lambda: (hard.REMIFENTANIL, hard.table("remifentanil"))),
    "2000": ("2,000 unequal subjects", "10x", unequal),
    "turnover": ("Warfarin's turnover", "5x", lambda: (hard.TURNOVER, hard.table("warfarin"))),
    "lag": ("Warfarin, a lag by subject", "converges", lambda: (hard.LAG, hard.table("warfarin").filter(dvid="cp"))),
    "quinidine": ("Quinidine", "converges; 10x", lambda: (hard.QUINIDINE, hard.table("quinidine"))),
    "theophylline": ("Theophylline", "1x", theophylline),
}
ROWS = {name: beside_earlier(name, *row) for name, row in PROBLEMS.items()}
ROWS["target-mediated"] = Row(
    "ESS per CPU second, target-mediated disposition in 12 subjects",
    "30x",
    lambda peer: samplers.ours(hard.target_mediated(), peer, seeds=len(SEEDS)),
    stiff_in_stan,
)

if __name__ == "__main__":
    main(ROWS, __doc__)
