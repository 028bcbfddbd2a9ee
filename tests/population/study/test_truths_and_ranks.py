import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from clinfit import ClinfitError
from clinfit.engine.model.reading.binding import ModelOptions, bind
from clinfit.population.study.ranks import RankTest
from clinfit.population.study.truths import Truths, draw_correlations
from clinfit.tables import read_table

TABLE = read_table({"x": [0, 1, 2, 3], "g": [1, 1, 2, 2]})
CORRELATED = "y ~ a + b*x + c*x^2\na + b + c ~ 1 + (1 | p | g)\nfix a + b + c + sigma = 1\nprior cor(g) ~ lkj(2)"
SDS = {"sd(a)": 1, "sd(b)": 1, "sd(c)": 1}


def truths(text, values=()):
    return Truths(bind(text, TABLE, ModelOptions(), needs_response=False), {}, dict(values))


def test_draws_follow_their_priors():
    source = truths(
        "y ~ a + b*x + c*x^2\nprior b ~ normal(a, 0.5)\nprior a ~ gamma(3, 2)\n"
        "prior c ~ flat(lower=-1, upper=3)\nprior sigma ~ normal(0, 2)"
    )
    rng = np.random.default_rng(1)
    drawn = dict(
        zip((p.name for p in source.model.free), np.array([source.draw(rng) for _ in range(400)]).T, strict=True)
    )
    for values, law in [
        (drawn["a"], stats.gamma(3, scale=0.5)),
        (drawn["b"] - drawn["a"], stats.norm(0, 0.5)),
        (drawn["c"], stats.uniform(-1, 4)),
        (drawn["sigma"], stats.halfnorm(0, 2)),
    ]:
        assert stats.kstest(values, law.cdf).pvalue > 0.005


def test_every_correlation_has_lkjs_marginal():
    rng, size, eta = np.random.default_rng(1), 4, 1.5
    matrices = np.array([draw_correlations(size, eta, rng) for _ in range(2000)])
    marginal = stats.beta(eta - 1 + size / 2, eta - 1 + size / 2, -1, 2)
    assert all(stats.kstest(values, marginal.cdf).pvalue > 0.002 for values in matrices.T[np.tril_indices(size, -1)])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 7), st.floats(0.5, 20), st.integers(0, 1000))
def test_a_drawn_matrix_is_a_correlation_matrix(size, eta, seed):
    matrix = draw_correlations(size, eta, np.random.default_rng(seed))
    assert np.allclose(np.diag(matrix), 1) and np.linalg.eigvalsh(matrix)[0] > -1e-12


def test_the_more_specific_name_wins():
    source = truths("y ~ a\na ~ 1 + (1 + x || g)\nfix a + sigma = 1", {"sd(a[x]|g)": 3, "sd(a)": 2})
    assert {p.name: value for p, value in source.given.items()} == {"sd(a|g)": 2, "sd(a[x]|g)": 3}


@pytest.mark.parametrize(
    "text, values, message",
    [
        ("y ~ a*x\nprior a ~ flat()", {}, "no true value for `a` and `sigma`"),
        ("y ~ a*x\na ~ 1", {"a": 1, "sigma": -1}, "must be above 0"),
        ("y ~ a*x\na ~ 1", {"a": 1, "sigm": 1}, "Did you mean `sigma`"),
        ("y ~ a*x\nfix a = 1", {"a": 2, "sigma": 1}, "fixed in the model"),
        ("y ~ a + b*x\nprior a ~ normal(b, 1)\nprior b ~ normal(a, 1)", {"sigma": 1}, "depend on each other"),
        (CORRELATED, SDS | {"cor(a,b|g)": 0.5}, "or to none"),
        (CORRELATED, SDS | {"cor(g)": -0.9}, "No correlation matrix"),
    ],
)
def test_a_truth_that_cannot_be_had_is_refused(text, values, message):
    with pytest.raises(ClinfitError, match=message):
        truths(text, values)


def test_the_rank_test_has_its_stated_size_and_its_band_agrees():
    test = RankTest(200, 100)
    histograms = np.random.default_rng(1).multinomial(200, np.full(100, 0.01), 3000)
    p_values = np.array([test.p_value(histogram) for histogram in histograms])
    assert (p_values < 0.05).mean() == pytest.approx(0.05, abs=0.012)
    assert (p_values < 0.5).mean() == pytest.approx(0.5, abs=0.03)
    shares, (lower, upper) = histograms.cumsum(axis=1)[:, :-1] / 200, test.band(0.95)
    is_outside = ((shares < lower - 1e-9) | (shares > upper + 1e-9)).any(axis=1)
    assert (is_outside != (p_values < 0.05)).mean() < 0.003


@pytest.mark.parametrize("shift, scale", [(0.3, 1), (0, 0.7), (0, 1.4)])
def test_the_rank_test_finds_a_wrong_posterior(shift, scale):
    rng = np.random.default_rng(1)
    ranks = (rng.normal(shift, scale, (500, 99)) < rng.standard_normal((500, 1))).sum(axis=1)
    assert RankTest(500, 100).p_value(np.bincount(ranks, minlength=100)) < 0.001
