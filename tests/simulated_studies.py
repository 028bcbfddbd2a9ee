"""Small studies simulated with plain NumPy, and their fits, which several test modules share."""

from functools import cache

import numpy as np
import polars as pl

import clinfit

LINES = "y ~ a + b*t\na ~ 1 + (1 | ID)\nb ~ 1 + (1 | ID)"
BOLUS = "DV ~ lognormal(log(pk(cl=CL, v=V)), sigma)\nlog(CL) + log(V) ~ 1 + (1 | ID)"


def lines(subjects=40, seed=0, first_id=1, bend=0.0):
    """Straight lines with independent intercepts and slopes. `truth` is each row's noiseless value."""
    rng = np.random.default_rng(seed)
    t, who = np.tile(np.arange(6.0), subjects), np.repeat(np.arange(subjects), 6)
    truth = rng.normal(10, 2, subjects)[who] + rng.normal(1, 0.5, subjects)[who] * t + bend * (t - 2.5) ** 2
    return pl.DataFrame({"ID": who + first_id, "t": t, "truth": truth, "y": truth + rng.normal(0, 1, len(t))})


def boluses(subjects=40, seed=0, limit=0.0):
    """Dosing records of 100 units at 0 and 12 hours. Clearance follows WT; levels under `limit` are censored."""
    rng = np.random.default_rng(seed)
    times, rows = np.array([0, 1, 3, 6, 12, 12, 14, 24.0]), []
    for subject in range(1, subjects + 1):
        weight = round(rng.uniform(40, 110))
        clearance, volume = 4 * weight / 70 * rng.lognormal(0, 0.2), 30 * rng.lognormal(0, 0.2)
        for place, time in enumerate(times):
            is_dose = place in (0, 5)
            level = sum(100 / volume * np.exp(-clearance / volume * (time - at)) for at in (0, 12)[: 1 + (place > 5)])
            level *= rng.lognormal(0, 0.15)
            measured = None if is_dose else max(level, limit)
            rows.append((subject, time, 100 * is_dose, measured, weight, int(not is_dose and level < limit)))
    return pl.DataFrame(rows, schema=["ID", "TIME", "AMT", "DV", "WT", "CENS"], orient="row")


def fit(model, data, **options):
    return clinfit.fit(model, data, **{"seed": 1, "threads": 1, "draws": 500, **options})


@cache
def lines_fit(method="nuts"):
    return fit(LINES, lines().drop("truth"), method=method)


@cache
def bolus_fit(limit=0.0):
    return fit(BOLUS, boluses(limit=limit))
