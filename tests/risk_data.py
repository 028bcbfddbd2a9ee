"""Tables for the tests of risk scores."""

import numpy as np
import polars as pl
from repository import EXAMPLES
from scipy.special import expit

BIRTHWT = EXAMPLES / "birthwt.csv"
BIRTHWT_FORMULA = "low ~ age + lwt + factor(race) + smoke + ptl + ht + ui + ftv"


def patients(rows=400, seed=0):
    """The true logit is -1.5 + 0.05 (age - 65) + 0.8 diabetes + 0.7 urgent + 1.4 salvage."""
    rng = np.random.default_rng(seed)
    age, diabetes = rng.normal(65, 10, rows).round(1), (rng.random(rows) < 0.3).astype(int)
    urgency = rng.choice(3, rows, p=[0.6, 0.25, 0.15])
    logit = -1.5 + 0.05 * (age - 65) + 0.8 * diabetes + 0.7 * urgency
    return pl.DataFrame(
        {
            "death": (rng.random(rows) < expit(logit)).astype(int),
            "age": age,
            "diabetes": diabetes,
            "urgency": np.array(["elective", "urgent", "salvage"])[urgency],
            "creatinine": rng.lognormal(0, 0.3, rows).round(2),
            "centre": rng.choice(list("ABCD"), rows),
        }
    )


def blanked(frame, name, rows):
    return frame.with_columns(frame[name].set(pl.Series(rows), None))


def random_design(seed, rows, size, effect=0.6):
    """Standardised columns, the intercept first, and an outcome."""
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(size, rows)) + 0.7 * rng.normal(size=rows)
    columns[1::3] = columns[1::3] > 0.8
    columns = (columns - columns.mean(axis=1)[:, None]) / np.maximum(columns.std(axis=1), 1e-9)[:, None]
    outcome = rng.random(rows) < expit(effect * rng.normal(size=size) @ columns - 0.8)
    return np.vstack([np.ones(rows), columns]), outcome.astype(float)


def followed(rows=300, seed=0, competing=0.0, censoring=0.3, round_to=1.0):
    """Times to a relapse (status 1) or to death (2), rounded up so that many are tied."""
    rng = np.random.default_rng(seed)
    age, size, grade = rng.normal(60, 10, rows).round(), rng.lognormal(size=rows).round(1), rng.integers(1, 4, rows)
    rates = [np.full(rows, censoring), 0.15 * np.exp(0.04 * (age - 60) + 0.4 * (grade - 2)), competing * age / 60]
    waits = rng.exponential(size=(3, rows)) / np.maximum(rates, 1e-12)
    years = np.ceil(waits.min(axis=0) / round_to) * round_to
    return pl.DataFrame({"years": years, "status": waits.argmin(axis=0), "age": age, "size": size, "grade": grade})
