"""Awkward inputs at any size. Each function writes files into the current folder and returns their names."""

import functools
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import clinfit

EMAX = "y ~ E0 + Emax*x^h/(mid^h + x^h)\nlog(mid) + log(h) + E0 ~ 1\n"
ORAL = "DV ~ combined(pk(ka=ka, cl=CL, v=V), add, prop)\nlog(ka) ~ 1\nlog(CL) + log(V) ~ 1 + (1 | ID)\n"
ORAL_TRUTH = {"ka": 1.4, "CL": 3, "V": 40, "sd(CL)": 0.3, "sd(V)": 0.2, "add": 0.05, "prop": 0.1}
STREAM = """$PROBLEM Oral doses
$INPUT ID TIME AMT DV
$DATA {data} IGNORE=@
$SUBROUTINES ADVAN2 TRANS2
$PK
TVCL = THETA(1)
{conditions}CL = TVCL*EXP(ETA(1))
V = THETA(2)*EXP(ETA(2))
KA = THETA(3)
S2 = V
$ERROR
Y = F*(1 + EPS(1)) + EPS(2)
$THETA (0, 5) (0, 30) (0, 1)
{thetas}$OMEGA 0.1 0.1
$SIGMA 0.02 0.01
$ESTIMATION METHOD=1 INTERACTION
$COVARIANCE
$TABLE ID TIME CWRES NOPRINT FILE=run.tab
"""


def written(name: str, model: str, table: pl.DataFrame) -> list[str]:
    Path(f"{name}.model").write_text(model)
    table.write_csv(f"{name}.csv", float_precision=4)
    return [f"{name}.model", f"{name}.csv"]


def _dose_response(rows: int, arms: int) -> pl.DataFrame:
    rng = np.random.default_rng(rows)
    x, arm = rng.lognormal(2, 1.5, rows), np.arange(rows) % arms
    y = 2 + rng.normal(10, 1, arms)[arm] / (1 + (8 / x) ** 1.5) + rng.normal(0, 0.5, rows)
    return pl.DataFrame({"x": x, "arm": arm, "y": y})


def no_groups(size: int) -> list[str]:
    return written("curve", EMAX + "Emax ~ 1", _dose_response(200 * size, 1))


def many_parameters(size: int) -> list[str]:
    return written("arms", EMAX + "Emax ~ 0 + factor(arm)", _dose_response(100 * size, 4 * size))


def crossed(size: int) -> list[str]:
    rng, patients, raters = np.random.default_rng(size), round(30 * size**0.5), round(10 * size**0.5)
    patient, rater = np.divmod(np.arange(patients * raters), raters)
    log_odds = rng.normal(0, 1, patients)[patient] + rng.normal(0, 0.6, raters)[rater]
    table = pl.DataFrame({"patient": patient, "rater": rater, "y": rng.binomial(1, expit(log_odds))})
    return written("crossed", "y ~ bernoulli(p)\nlogit(p) ~ 1 + (1 | patient) + (1 | rater)", table)


def _oral_records(name: str, doses: np.ndarray, levels: np.ndarray) -> list[str]:
    """So many doses, about 12 hours apart and each on its own row, and so many levels, for each subject."""
    rng, subjects = np.random.default_rng(len(doses)), []
    for subject, (given, taken) in enumerate(zip(doses, levels, strict=True)):
        times = [12.0 * np.arange(given) + rng.uniform(0, 0.2, given), rng.uniform(0.3, 12 * given + 12, taken)]
        amounts = np.repeat([100, 0], [given, taken])
        subjects.append(pl.DataFrame({"ID": subject, "TIME": np.concatenate(times), "AMT": amounts}).sort("TIME"))
    return written(
        name, ORAL, clinfit.simulate(ORAL, pl.concat(subjects), set=ORAL_TRUTH, seed=1)["ID", "TIME", "AMT", "DV"]
    )


@functools.cache
def unequal(size: int) -> list[str]:
    """Most subjects have a few levels, and one in twenty has 200."""
    levels = np.resize([200, 1, 2, 3, 4, 2, 6, 3, 9, 2, 4, 1, 3, 25, 5, 2, 3, 4, 6, 3], 20 * size)
    return _oral_records(f"unequal{size}", np.ones_like(levels), levels)


def _sparse(name: str, subjects: int) -> list[str]:
    """One to three doses a subject, and two to seven levels."""
    return _oral_records(name, np.resize([1, 3, 2], subjects), np.resize([7, 2, 5, 3], subjects))


def sparse(size: int) -> list[str]:
    return _sparse("sparse", 10 * size)


def to_build(size: int) -> str:
    return _sparse("to_build", round(16 * size**0.5))[1]


def stream(size: int, terms: int = 0) -> str:
    """A control stream for the sparse subjects, in which a chain of so many conditions changes the clearance."""
    conditions = "".join(f"IF (ID.GT.{k}) TVCL = TVCL*THETA({k + 4})\n" for k in range(terms))
    thetas = "$THETA (0, 1)\n" * terms
    Path("run.mod").write_text(STREAM.format(data=sparse(size)[1], conditions=conditions, thetas=thetas))
    return "run.mod"


def ratings(size: int) -> list[str]:
    """Four ratings a subject, of five grades."""
    rng, subject = np.random.default_rng(size), np.arange(80 * size) // 4
    arm, visit = subject % 2, np.arange(80 * size) % 4
    latent = arm + 0.2 * visit + rng.normal(0, 1.2, 20 * size)[subject] + rng.logistic(size=80 * size)
    table = pl.DataFrame(
        {"ID": subject, "arm": arm, "visit": visit, "grade": 1 + np.digitize(latent, [-1, 0.5, 1.5, 3])}
    )
    return written("ratings", "grade ~ ordinal(eta)\neta ~ arm + visit + (1 | ID)", table)


def counts(size: int) -> list[str]:
    rng, rows = np.random.default_rng(size), 200 * size
    age, site = rng.uniform(20, 90, rows), np.arange(rows) % 8
    mean = np.exp(np.sin(age / 20) + 0.1 * site)
    table = pl.DataFrame({"age": age, "site": site, "falls": rng.poisson(mean * rng.gamma(2, 0.5, rows))})
    return written("counts", "falls ~ neg_binomial(mean, shape)\nlog(mean) ~ rcs(age, 4) + factor(site)", table)


def follow_up(size: int) -> list[str]:
    """Times to death, a third of them censored, under a hazard that has to be integrated."""
    rng, rows = np.random.default_rng(size), 100 * size
    arm, end = np.arange(rows) % 2, rng.uniform(0.5, 4, rows)
    death = rng.weibull(1.4, rows) * np.exp(0.3 + 0.4 * arm)
    table = pl.DataFrame({"years": np.minimum(death, end) + 0.001, "died": (death < end).astype(int), "arm": arm})
    model = "Surv(years, died) ~ hazard(h0*exp(rise*log(1 + t)))\nlog(h0) ~ arm\nrise ~ 1"
    return written("follow_up", model, table)


@functools.cache
def saved(make: Callable[[int], list[str]], size: int) -> str:
    clinfit.fit(*make(size), seed=1, out=f"{make.__name__}{size}.nc")
    return f"{make.__name__}{size}.nc"


def long_histories(size: int) -> list[str]:
    return _oral_records("histories", np.full(16, 10 * size), np.full(16, 12))


def long_patient(size: int) -> str:
    return _oral_records("patient", np.array([10 * size]), np.array([4]))[1]


def profiles(size: int) -> str:
    times = np.array([0.5, 1, 2, 4, 8, 12, 24])
    rates = np.random.default_rng(size).lognormal(-2, 0.3, (200 * size, 1))
    levels = 10 * (np.exp(-rates * times) - np.exp(-2 * times))
    columns = {"ID": np.arange(levels.size) // 7, "TIME": np.resize(times, levels.size), "DV": levels.ravel()}
    return written("profiles", "", pl.DataFrame(columns).with_columns(Dose=100))[1]


def saved_fit(size: int) -> str:
    return saved(unequal, size)


def saved_copy(size: int) -> str:
    return shutil.copy(saved_fit(size), "copy.nc")


@functools.cache
def registry(size: int) -> str:
    """Eight measurements that each follow the one before, a tenth of one missing, and an outcome."""
    rng, rows = np.random.default_rng(size), 1000 * size
    x = rng.normal(size=(8, rows)).cumsum(axis=0)
    columns = dict(zip("abcdefgh", x, strict=True)) | {"death": rng.binomial(1, expit(0.4 * x[3] - 2))}
    columns["b"] = np.where(rng.random(rows) < 0.1, np.nan, x[1])
    return written(f"registry{size}", "", pl.DataFrame(columns, nan_to_null=True))[1]


@functools.cache
def timed_registry(size: int) -> str:
    """The registry, with whole days to death or to the end of follow-up, so that many are tied."""
    rng, table = np.random.default_rng(size), pl.read_csv(registry(size))
    death, end = rng.exponential(1500 * np.exp(-0.3 * table["d"].to_numpy())), rng.uniform(100, 1500, len(table))
    table = table.with_columns(days=np.ceil(np.minimum(death, end)), death=(death < end).astype(int))
    return written(f"timed_registry{size}", "", table)[1]


def long_equation(size: int) -> str:
    return "death ~ -2 + " + " + ".join(f"0.01*max(x{k} - 1, 0)" for k in range(3 * size))


@functools.cache
def signs(size: int) -> str:
    return written(f"signs{size}", "", pl.read_csv(registry(size)).select((pl.all() > 0).cast(int)))[1]


@functools.cache
def saved_score() -> str:
    clinfit.risk.fit(registry(1), "death ~ a + c + d", seed=1, out="score.json")
    return "score.json"


def spline_score(size: int) -> str:
    clinfit.risk.fit(registry(size), "death ~ a + rcs(d, 4)", seed=1, out="spline.json")
    return "spline.json"


@functools.cache
def published_score() -> str:
    clinfit.risk.define("death ~ -1.5 + 0.1*b + 0.3*d", out="published.json")
    return "published.json"


@functools.cache
def saved_network(size: int = 1) -> str:
    clinfit.network.learn(signs(size), seed=1, out=f"network{size}.json")
    return f"network{size}.json"
