"""A search for a model, in CPU seconds on one thread: `build` beside the same search scripted in nlmixr2.

The trial is small, so that the peer takes minutes: 30 subjects with 13 samples after an infusion. Both sides search
one or two compartments, which parameters vary, and the powers of three covariates, by the same criterion.
"""

import building
import numpy as np
import polars as pl
import timing
from side_by_side import Outcome, Peer, Row, files, main, verdict

import clinfit

TRUTH = """
    DV ~ proportional(pk(cl=CL, v=V, q=15, vp=45), 0.12)
    log(CL) ~ 0 + offset(log(4) + 0.75*log(CRCL/90)) + (1 | ID)
    log(V) ~ 0 + offset(log(25) + log(WT/70)) + (1 | ID)
    fix sd(CL) + sd(V) = 0.2
"""
COVARIATES = ["WT", "AGE", "CRCL"]
OTHER_FORMS = [f"{name}~{column}:exponential" for name in ("CL", "V", "Q", "VP") for column in COVARIATES]
SPACE = {
    "route": "infusion",
    "compartments": "1,2",
    "elimination": "linear",
    "error": "proportional",
    "candidates": COVARIATES,
    "forbid": ["correlations", *OTHER_FORMS],
}
WARM_UP = {"route": "infusion", "compartments": "1", "elimination": "linear", "error": "additive", "seed": 1}


def small_trial() -> pl.DataFrame:
    rows = building.design(np.random.default_rng(1), 30, "infusion", len(building.TIMES))
    return clinfit.simulate(TRUTH, rows, seed=1).select(*rows.columns, pl.col("DV").fill_null(0))


def nlmixr2_search() -> Peer:
    with files(table=small_trial()) as paths:
        found = timing.run_r(timing.HERE / "peers" / "nlmixr2_search.R", paths["table"], ",".join(COVARIATES))
    return found | {"text": f"{found['seconds']:.3g} s nlmixr2, {found['fits']} fits"}


def search(peer: Peer) -> Outcome:
    """As on the peer's side, other models warm the process, and the timed call compiles its own."""
    table = small_trial()
    clinfit.build(timing.EXAMPLES / "infusions.csv", **WARM_UP, threads=1)
    timed = timing.call(lambda: clinfit.build(table, **SPACE, seed=1, threads=1), repeats=1, warm=False)
    best = timed.value.to_dict()["best"]
    is_same = all(best[part] == peer[part] for part in ("compartments", "varying", "covariates"))
    evidence = f"criterion {best['criterion']:.2f} against {peer['criterion']:.2f}, "
    evidence += "the same model" if is_same else "another model"
    text = f"{timed.cpu:.3g} s, {len(timed.value.candidates)} fits"
    return Outcome(text, verdict(best["criterion"] < peer["criterion"] + 0.1, evidence), peer["seconds"] / timed.cpu)


ROWS = {"search": Row("A search on 30 subjects", "100x", search, nlmixr2_search)}

if __name__ == "__main__":
    main(ROWS, __doc__)
