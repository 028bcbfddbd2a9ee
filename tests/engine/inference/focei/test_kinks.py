"""An effect on a delay gives each subject's density kinks, and the objective stays continuous across them."""

import numpy as np
import pytest
from scipy import optimize, stats

import clinfit
from tests.engine.inference.focei.test_objective import objective_of, point_at

TIMES = np.array([0.25, 0.5, 0.75, 1, 2, 4, 8, 12])
VALUES = {"V": 30, "tlag": 0.4, "sigma": 0.05, "sd(V|ID)": 0.2, "sd(tlag|ID)": 0.4}
EFFECTS = "log(V) + log(tlag) ~ 1 + (1 | ID)"
RECORDS = "DV ~ normal(pk(ka=1.5, cl=0.2*V, v=V), sigma)\nlag(depot) = tlag"
FORMULAS = {
    "one dose": "DV ~ normal(pk(ka=1.5, cl=0.2*V, v=V, dose=100, time=T), sigma)\nlag(depot) = tlag",
    "written out": "DV ~ normal(150/(1.3*V) * (exp(-0.2*u) - exp(-1.5*u)), sigma)\nu = max(T - tlag, 0)",
}


def curve(volume, lag):
    since = np.maximum(TIMES - lag, 0)
    return 150 / (1.3 * volume) * (np.exp(-0.2 * since) - np.exp(-1.5 * since))


def levels(count=24):
    rng = np.random.default_rng(2)
    curves = [curve(30 * rng.lognormal(0, 0.2), 0.4 * rng.lognormal(0, 0.4)) for _ in range(count)]
    return rng.normal(curves, 0.05)


def records(observed):
    count, is_dose = len(observed), np.arange(len(TIMES) + 1) == 0
    return {
        "ID": np.repeat(range(count), len(is_dose)),
        "TIME": np.tile([0, *TIMES], count),
        "AMT": np.tile(100.0 * is_dose, count),
        "DV": np.insert(observed, 0, np.nan, axis=1).ravel(),
    }


def plain_focei(observed):
    """One subject's best approximation, with SciPy searching between each pair of samples in turn."""
    sds = np.array([0.2, 0.4])

    def at(effects):
        return curve(*(np.array([30, 0.4]) * np.exp(effects)))

    def loss(effects):
        return -stats.norm.logpdf(observed, at(effects), 0.05).sum() - stats.norm.logpdf(effects, 0, sds).sum()

    ends, heights = np.log(np.array([0.01, *TIMES[:5]]) / 0.4), []
    for low, high in zip(ends[:-1] + 1e-7, ends[1:] - 1e-7, strict=True):
        found = optimize.minimize(loss, [0, (low + high) / 2], bounds=[(None, None), (low, high)], tol=1e-13)
        slopes = optimize.approx_fprime(found.x, at, 1e-8) / 0.05
        heights.append(-found.fun - 0.5 * np.linalg.slogdet((slopes.T @ slopes + np.diag(sds**-2.0)) / (2 * np.pi))[1])
    return max(heights)


@pytest.mark.parametrize("name", ["records", *FORMULAS])
def test_each_subject_counts_in_its_best_piece(name):
    observed = levels(12)
    observed[0] = [-0.02, *curve(30, 0.23)[1:]]  # its first sample says that the lag is longer than the rest do
    plain = {"ID": np.repeat(range(12), len(TIMES)), "T": np.tile(TIMES, 12), "DV": observed.ravel()}
    objective = objective_of(
        f"{FORMULAS.get(name, RECORDS)}\n{EFFECTS}", plain if name in FORMULAS else records(observed)
    )
    assert objective(point_at(objective, **VALUES)) == pytest.approx(sum(map(plain_focei, observed)), abs=1e-3)
    assert np.isclose(objective.search.arrays["delays"][0], 0.25)


@pytest.mark.parametrize(
    "lines",
    [
        EFFECTS,
        "log(V) ~ 1 + (1 | ID)\nlog(tlag) ~ 1 + (1 | ID) + (1 | ID:OCC)",
        f"{EFFECTS}\ndur(depot) = D\nlog(D) ~ 1 + (1 | ID)",
    ],
)
def test_the_objective_has_no_jump(lines):
    table = records(levels())
    if "OCC" in lines:  # each pair becomes one subject, dosed again once the first dose is gone
        table |= {"OCC": table["ID"] % 2, "TIME": table["TIME"] + 100 * (table["ID"] % 2), "ID": table["ID"] // 2}
    if "dur" in lines:
        table["RATE"] = np.where(table["AMT"] > 0, -2, 0)
    objective = objective_of(f"{RECORDS}\n{lines}", table)
    values = VALUES | {"D": 0.15, "sd(D|ID)": 0.3, "sd(tlag|ID:OCC)": 0.3}
    heights = [objective(point_at(objective, **values | {"tlag": lag})) for lag in np.geomspace(0.3, 0.55, 60)]
    assert np.abs(np.diff(heights, 2)).max() < 0.06


def test_seeds_agree_and_beat_the_true_values():
    model, table = f"{RECORDS}\n{EFFECTS}", records(levels())
    first, second = (clinfit.fit(model, table, method="focei", seed=seed).to_dict() for seed in (1, 2))
    at_truth = clinfit.fit(model, table, method="focei", evaluate=True, set=VALUES).to_dict()
    assert first["diagnostics"]["converged"]
    assert first["objective"] == pytest.approx(second["objective"], abs=0.01)
    assert first["objective"] < at_truth["objective"]


def test_a_peak_beside_a_kink_that_leads_higher_is_not_taken_for_a_ridge():
    model = """
        DV ~ proportional(100/V * (share*zero + (1 - share)*first), prop)
        zero = (1 - exp(-k*min(T, dur)))/(k*dur) * exp(-k*max(T - dur, 0))
        first = ka/(ka - k) * (exp(-k*T) - exp(-ka*T))
        log(V) + log(k) ~ 1 + (1 | ID)
        log(ka) + log(dur) + logit(share) ~ 1
        start V = 50
        start k = 0.1
        start ka = 1
        start share = 0.4
    """
    rng, time = np.random.default_rng(88), np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24])
    volume, k = rng.lognormal(np.log([[50], [0.1]]), 0.3, (2, 20))[:, :, None]
    zero = (1 - np.exp(-k * np.minimum(time, 3))) / (3 * k) * np.exp(-k * np.maximum(time - 3, 0))
    first = (np.exp(-k * time) - np.exp(-time)) / (1 - k)
    level = 100 / volume * (0.4 * zero + 0.6 * first) * rng.normal(1, 0.15, (20, 12))
    table = {"ID": np.repeat(range(20), 12), "T": np.tile(time, 20), "DV": level.ravel()}
    above, below = (
        clinfit.fit(f"{model}\nstart dur = {start}", table, method="focei", seed=1, starts=1) for start in (3.1, 2.8)
    )
    assert above.trusted
    assert above.to_dict()["objective"] == pytest.approx(below.to_dict()["objective"], abs=1e-3)
