"""The compiled density against a plain twin in NumPy, through the whitening's change of variables."""

import numpy as np
import pytest
from elementwise import central_differences
from engine_shortcuts import Density, prepared_model
from scipy import stats

from clinfit.engine.density import lookups
from clinfit.engine.inference.focei.scores import ExactScores
from clinfit.engine.inference.marginal import Climber

RNG = np.random.default_rng(0)
SUBJECT = np.repeat(np.arange(11), [1, 9, 4, 4, 2, 6, 5, 1, 2, 3, 1])
DATA = {
    "id": SUBJECT,
    "visit": RNG.integers(2, size=len(SUBJECT)),
    "rater": RNG.integers(3, size=len(SUBJECT)),
    "site": SUBJECT // 9,
    "t": RNG.uniform(0, 3, len(SUBJECT)),
    "y": RNG.uniform(1, 4, len(SUBJECT)),
}
MODEL = """
y ~ combined(a*exp(-k*t) + b, add, 0.1)
log(a) ~ 1 + (1 | p | id) + (1 | site)
log(k) ~ 1 + t + (1 | p | id)
b ~ 1 + (1 | rater)
prior a ~ gamma(3, 1)
prior k ~ uniform(0.1, 2)
prior b + k[t] ~ normal(0.5, 1)
prior add + sd(a) + sd(k) + sd(b) ~ exponential(2)
prior cor(id) ~ lkj(3)
"""


def plain_log_joint(prepared, natural, effects):
    v = {parameter.name: value for parameter, value in zip(prepared.model.free, natural, strict=True)}
    log_k, v["k"] = v["k"], np.exp(v["k"])  # it has a covariate, so it is held as its log
    e = {effect.name: effects[where] for effect, where in prepared.model.effect_slices.items()}
    a = v["a"] * np.exp(e["effect(a|id)"][SUBJECT] + e["effect(a|site)"][DATA["site"]])
    k = v["k"] * np.exp(v["k[t]"] * DATA["t"] + e["effect(k|id)"][SUBJECT])
    curve = a * np.exp(-k * DATA["t"]) + v["b"] + e["effect(b|rater)"][DATA["rater"]]
    sds, rho = np.array([v["sd(a|id)"], v["sd(k|id)"]]), v["cor(a,k|id)"]
    covariance = np.outer(sds, sds) * [[1, rho], [rho, 1]]
    return (
        stats.norm(curve, np.hypot(v["add"], 0.1 * curve)).logpdf(DATA["y"]).sum()
        + stats.multivariate_normal(cov=covariance).logpdf(np.c_[e["effect(a|id)"], e["effect(k|id)"]]).sum()
        + stats.norm(0, v["sd(a|site)"]).logpdf(e["effect(a|site)"]).sum()
        + stats.norm(0, v["sd(b|rater)"]).logpdf(e["effect(b|rater)"]).sum()
        + stats.gamma(3).logpdf(v["a"])
        + stats.norm(0.5, 1).logpdf([v["b"], v["k[t]"]]).sum()
        - 2 * (v["add"] + sds.sum() + v["sd(a|site)"] + v["sd(b|rater)"])
        + 2 * np.log(1 - rho**2)
        + log_k
    )


@pytest.mark.parametrize("width", [2, 4, 8])
def test_the_density_is_the_joint_density_in_other_coordinates(width, monkeypatch):
    monkeypatch.setenv("CLINFIT_LANES", str(width))
    prepared = prepared_model(MODEL, DATA)
    density = Density(prepared)
    assert density.marginal.layout.width == width
    count = len(prepared.model.free)

    def natural(point):
        return np.append(density.marginal.population.natural(point), density.effects(point))

    def plain(point):
        values = natural(point)
        return (
            plain_log_joint(prepared, values[:count], values[count:])
            + np.linalg.slogdet(central_differences(natural, point))[1]
        )

    points = density.point + 0.3 * np.random.default_rng(1).standard_normal((3, len(density.point)))
    assert np.ptp([density(point) - plain(point) for point in points]) < 1e-6
    density.check_gradient()


@pytest.mark.parametrize(
    "model",
    [
        "y ~ mu\nmu ~ 1 + t + (1 + t | id) + (1 | id:visit)\nlog(sigma) ~ 1 + (1 | id)",
        "y ~ mu\nmu ~ 1 + (1 + t | rater) + (1 + t || id)",
        "y[visit == 0] ~ gamma(s, s/mu)\ny[visit == 1] ~ student_t(4, mu, s2)\nlog(mu) ~ 1 + (1 | id)",
        "y ~ a + b*t + c*t^2\na + b + c ~ 1 + (1 | p | id)\nfix cor(a,c|id) = 0.3",
        "y ~ a*t + b\nprior b ~ gamma(m, 2, upper=9)\nprior a ~ normal(0, 1, lower=-b)\nprior m ~ gamma(4, 2)",
        "y ~ top/(1 + (mid/rater)^h)\nlog(top) + log(mid) + log(h) ~ 1",  # infinite where rater is 0
        "y ~ ifelse(rater > 0, a*sqrt(b*(rater - 0.5)), a)\nlog(a) + log(b) ~ 1 + (1 | id)",
    ],
)
def test_gradients_match_finite_differences(model):
    Density(prepared_model(model, DATA)).check_gradient()


@pytest.mark.parametrize("sizes", [[1], [1, 1, 1, 1, 1], [3, 100_000, 2], [7]])
def test_any_shape_of_table_gives_the_plain_sum(sizes):
    subject = np.repeat(np.arange(len(sizes)), sizes)
    y = np.random.default_rng(2).normal(size=len(subject))
    model = "y ~ normal(mu, 1)\nmu ~ 1 + (1 | id)\nprior mu ~ flat()\nfix sd(mu) = 1"
    density = Density(prepared_model(model, {"id": subject, "y": y}))
    effects, [mu] = density.effects(density.point), density.marginal.population.natural(density.point)
    want = stats.norm(mu + effects[subject]).logpdf(y).sum() - 0.5 * (effects @ effects + np.log1p(sizes).sum())
    assert density(density.point) == pytest.approx(want, rel=1e-10)


@pytest.mark.parametrize("terms", ["0 + factor(g)", "factor(g) + factor(g):t + (1 | id) + (1 | rater)", "rcs(t, 20)"])
def test_looking_a_level_up_changes_neither_value_nor_gradient(terms, monkeypatch):
    rng, rows = np.random.default_rng(1), np.arange(103)
    data = {"g": rng.permutation(rows % 20), "id": rows // 9, "rater": rows % 4, "t": rng.normal(size=103)}
    prepared = prepared_model(f"y ~ a*exp(-k*t)\nk ~ 1\nlog(a) ~ {terms}", data | {"y": rng.uniform(1, 4, 103)})
    fast = Density(prepared)
    assert _tables_in(fast.marginal.density) == terms.count("factor")
    monkeypatch.setattr(lookups, "_WORTH_LOOKING_UP", 1000)
    _assert_alike(fast, Density(prepared))


def test_levels_are_looked_up_through_dosing_records_and_in_every_kernel(monkeypatch):
    rng, subject, time = np.random.default_rng(1), np.repeat(np.arange(21), 4), np.tile([0, 1, 4, 9], 21)
    data = {
        "ID": subject,
        "TIME": time,
        "AMT": 50 * (time == 0),
        "DV": np.where(time > 0, rng.uniform(1, 4, 84), np.nan),
    }
    data |= {"site": subject % 18, "batch": (subject + 5 * (time > 3)) % 19}
    model = "DV ~ pk(cl=CL, v=V)\nlog(CL) ~ factor(batch) + (1 | ID)\nlog(V) ~ 0 + factor(site)"

    def results():
        density = Density(prepared := prepared_model(model, data))
        values = density.marginal.population.natural(density.point)
        search = Climber(density.marginal).search
        search.run(density.point[: len(values)], 1e-12)
        return density, prepared.curves, [prepared.curves.at(values), search.laplace, ExactScores(search)()[0]]

    fast, curves, found = results()
    assert _tables_in(fast.marginal.density) == _tables_in(fast.marginal.search) == _tables_in(curves._kernel) == 2
    monkeypatch.setattr(lookups, "_WORTH_LOOKING_UP", 1000)
    plain, _, expected = results()
    _assert_alike(fast, plain)
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-8)


def _tables_in(kernel):
    return sum(buffer.name == "table" for buffer in kernel.buffers)


def _assert_alike(fast, plain):
    assert fast(fast.point) == pytest.approx(plain(fast.point), rel=1e-8)
    np.testing.assert_allclose(fast.call.arrays["gradient"], plain.call.arrays["gradient"], rtol=1e-5, atol=1e-6)
