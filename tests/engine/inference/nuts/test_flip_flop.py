"""Sparse oral studies whose posterior joins both sides of the flip-flop."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import logsumexp

import clinfit

CURVE = "DV ~ proportional(pk(ka=ka, cl=CL, v=V), prop)\n"
TRUE = CURVE + "log(CL) + log(V) + log(ka) ~ 1 + (1 | ID)\nfix V = 25\nfix prop = 0.15\n"
TRUE += "fix sd(CL) = 0.3\nfix sd(V) = 0.25\nfix sd(ka) = 0.4\n"
ONE_EFFECT = CURVE + "log(CL) ~ 1 + (1 | ID)\nlog(ka) + log(V) ~ 1\nfix prop = 0.4\nfix sd(CL) = 0.24\n"
ONE_EFFECT += "prior CL ~ lognormal(2, 2.5)\nprior ka ~ lognormal(0, 2.5)\nprior V ~ lognormal(4.5, 2.5)"


def study(seed, ka, clearance):
    rng, rows = np.random.default_rng(seed), []
    for subject in range(40):
        times = np.sort(rng.choice([0.5, 1, 2, 3, 4, 6, 8, 12, 24], 2, replace=False))
        rows += [(subject, 0.0, 100.0), *((subject, time, 0.0) for time in times.tolist())]
    rows = pl.DataFrame(rows, ["ID", "TIME", "AMT"], orient="row")
    return clinfit.simulate(TRUE + f"fix ka = {ka}\nfix CL = {clearance}", rows, seed=seed).select(*rows.columns, "DV")


def slower_share(fit):
    return np.mean(fit.draws["ka"] < fit.draws["CL"] / fit.draws["V"])


def slower_share_on_a_grid(table):
    levels = table.filter(pl.col("AMT") == 0)
    time, level = (levels[name].to_numpy().reshape(-1, 2) for name in ("TIME", "DV"))
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    axes = np.linspace(1.2, 1.9, 12), np.linspace(-2.6, 0.2, 45), np.linspace(1.71, 4.1, 40)
    logs = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    clearance, ka, volume = np.exp(logs).T[..., None, None]
    by_node = []
    for node, weight in zip(nodes, weights, strict=True):
        ke = clearance * np.exp(0.24 * node) / volume
        curve = 100 * ka / volume * (np.exp(-ke * time) - np.exp(-ka * time)) / (ka - ke)
        by_node.append(np.log(weight) - (0.5 * ((level / curve - 1) / 0.4) ** 2 + np.log(curve)).sum(axis=2))
    density = logsumexp(by_node, axis=0).sum(axis=1) + stats.norm.logpdf(logs, [2, 0, 4.5], 2.5).sum(axis=1)
    return np.exp(logsumexp(density[(ka < clearance / volume).ravel()]) - logsumexp(density))


def test_draws_that_cross_to_the_slower_absorption_are_counted_and_said_to():
    table = study(8, ka=0.3, clearance=5)
    exact = slower_share_on_a_grid(table)
    for seed in (1, 2, 3):
        fit = clinfit.fit(ONE_EFFECT, table, seed=seed, threads=1)
        report = fit.to_dict()
        assert slower_share(fit) == pytest.approx(exact, abs=0.025)
        assert report["modes"][1]["share"] == pytest.approx(exact, abs=0.03)
        assert "of the draws have the slower absorption" in report["warnings"][0]


def test_a_far_side_with_no_top_is_reached_from_every_seed():
    model, table = CURVE + "log(CL) + log(V) ~ 1 + (1 | ID)\nlog(ka) ~ 1", study(36, ka=0.4, clearance=4)
    shares = [slower_share(clinfit.fit(model, table, seed=seed, threads=1)) for seed in (1, 2, 6, 7)]
    assert min(shares) > 0.06 and np.ptp(shares) < 0.04
