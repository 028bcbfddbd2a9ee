"""Effective draws per CPU second, of CmdStan, nutpie and clinfit, by one estimator."""

import hashlib
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import timing
from arviz_stats.base import array_stats
from side_by_side import Outcome, Peer, files, verdict
from studies import TOLERANCE, Study

import clinfit

SOURCES = timing.HERE / "peers"
FORMS = {"centred": True, "non-centred": False}
STAN_DRAWS = 1000  # CmdStan's default, for its warm-up too
STAN_FLAGS = ["STAN_NO_RANGE_CHECKS=true", "CXXFLAGS_OPTIM=-march=native -mtune=native"]

Run = dict[str, Any]


def summarise(draws: dict[str, np.ndarray], cpu: float) -> Run:
    """Each population parameter's median, sd and bulk ESS, and the smallest ESS per CPU second."""
    parameters = {
        name: {"median": np.median(chains), "sd": chains.std(), "ess": float(array_stats.ess(chains, method="bulk"))}
        for name, chains in draws.items()
    }
    ess = min(parameter["ess"] for parameter in parameters.values())
    return {"parameters": parameters, "ess": ess, "cpu": cpu, "rate": ess / cpu}


def stan_program(name: str) -> Path:
    """The compiled program, built with Stan's options for speed and kept until its source changes."""
    sources = [SOURCES / f"{name}.stan", *sorted(SOURCES.glob("*.stan?*"))]
    digest = hashlib.sha256(repr([STAN_FLAGS, *map(Path.read_text, sources)]).encode()).hexdigest()[:8]
    program = timing.PEERS / "stan" / f"{name}_{digest}"
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        shutil.copy(sources[0], program.with_suffix(".stan"))
        environment = timing.r_environment()
        flags = [*STAN_FLAGS, f"STANCFLAGS=--O1 --include-paths={SOURCES}"]
        timing.command(["make", "-C", environment["CMDSTAN"], *flags, program], environment)
    return program


def stan_chain(study: Study, centred: bool, seed: int, draws: int) -> tuple[pl.DataFrame, float]:
    """One chain's draws and the CPU seconds that it is charged."""
    with files(data={**study.peer_data, "centred": int(centred)}, start=study.start(centred)) as paths:
        output = paths["data"].with_name("draws.csv")
        words = ["sample", f"num_warmup={draws}", f"num_samples={draws}", "random", f"seed={seed}"]
        words += ["data", f"file={paths['data']}", f"init={paths['start']}", "output", f"file={output}"]
        done = timing.command([stan_program(study.program), *words])
        chain = pl.read_csv(output, comment_prefix="#", infer_schema=False).cast(pl.Float64)
    warmup, sampling = (float(seconds) for seconds in re.findall(r"(\S+) seconds \((?:Warm-up|Sampling)", done.stdout))
    # The first iterations are the dearest, so a shortened run is charged no more for warm-up than for sampling.
    charged = min(warmup, sampling) + sampling if draws < STAN_DRAWS else warmup + sampling
    return chain, done.cpu * charged / (warmup + sampling)


def cmdstan(study: Study, centred: bool, chains: int = 4, draws: int = STAN_DRAWS) -> Run:
    frames, seconds = zip(*(stan_chain(study, centred, seed + 1, draws) for seed in range(chains)), strict=True)

    def stacked(columns: str) -> np.ndarray:
        return np.stack([frame.select(columns).to_numpy() for frame in frames])

    values = {name: stacked(name)[..., 0] for name in study.others}
    values |= {name: stacked(rf"^{name}\.\d+$") for name in ("log_typical", "sd")}
    run = summarise(study.population(values), sum(seconds))
    return run | {"peer": f"CmdStan {chains} × {draws}", "divergences": int(stacked("divergent__").sum())}


def nutpie(study: Study, centred: bool, chains: int = 4, draws: int = 1000) -> Run:
    job = {"program": study.program, "data": study.peer_data, "start": study.start(centred)}
    with files(job=job | {"centred": centred, "chains": chains, "draws": draws}) as paths:
        result = timing.run_python(SOURCES / "nutpie_fit.py", paths["job"])
    run = summarise(study.population({name: np.array(value) for name, value in result["draws"].items()}), result["cpu"])
    return run | {"peer": f"nutpie {chains} × {draws}", "divergences": result["divergences"]}


def best_of(study: Study, *peers: Callable[[Study, bool], Run]) -> Peer:
    """The best of these peers, each in both forms; the text gives every one's figure, the best first."""
    runs = [peer(study, centred) | {"form": form} for peer in peers for form, centred in FORMS.items()]
    runs.sort(key=lambda run: -run["rate"])
    return runs[0] | {"text": "; ".join(f"{_rate(run)} {run['peer']}, {run['form']} {_basis(run)}" for run in runs)}


def _rate(run: Run) -> str:
    return f"{run['rate']:,.0f}" if run["rate"] >= 100 else f"{run['rate']:.3g}"


def _basis(run: Run) -> str:
    divergent = f", {run['divergences']} divergent" if run.get("divergences") else ""
    return f"(ESS {run['ess']:,.0f} in {run['cpu']:.3g} s{divergent})"


def ours(study: Study, peer: Peer, seeds: int = 1) -> Outcome:
    """clinfit with its defaults on one thread: the median run of `seeds`, after one small fit to warm the process."""
    clinfit.fit(study.model, study.table.filter(pl.col(study.group) <= 12), seed=0, threads=1)
    runs = sorted((_our_run(study, peer, seed + 1) for seed in range(seeds)), key=lambda run: run["rate"])
    run = runs[len(runs) // 2]
    return Outcome(f"{_rate(run)} {_basis(run)}", _agreement(run, peer), run["rate"] / peer["rate"])


def _our_run(study: Study, peer: Peer, seed: int) -> Run:
    fit = clinfit.fit(study.model, study.table, seed=seed, threads=1, tolerance=TOLERANCE)
    cpu = sum(fit.cpu_seconds[phase] for phase in ("modes", "warmup", "sampling"))
    run = summarise({name: np.asarray(fit.draws[name]) for name in peer["parameters"]}, cpu)
    return run | {"converged": fit.diagnostics["converged"]}


def _agreement(run: Run, peer: Peer) -> str:
    """Medians may differ by a tenth of a posterior sd and four Monte Carlo errors."""
    gaps, agrees = [], True
    for name, mine in run["parameters"].items():
        theirs = peer["parameters"][name]
        gaps.append(abs(mine["median"] - theirs["median"]) / mine["sd"])
        agrees &= gaps[-1] < 0.1 + 4 * np.sqrt(np.pi / 2 * (1 / mine["ess"] + 1 / theirs["ess"]))
    evidence = f"medians within {max(gaps):.2f} sd" + ("" if run["converged"] else "; not converged")
    return verdict(agrees and run["converged"], evidence)
