"""A definition may use slopes, sds and correlations, by the names that results give them."""

import numpy as np
import pytest

import clinfit

RNG, GROUP = np.random.default_rng(1), np.arange(150) % 25
X = RNG.normal(size=150)
DATA = {
    "g": GROUP,
    "x": X,
    "arm": np.array(["high dose", "low", "placebo"])[np.arange(150) % 3],
    "y": X + RNG.normal(size=25)[GROUP] + 0.5 * RNG.normal(size=25)[GROUP] * X + RNG.normal(size=150),
}
MODEL = "y ~ mu\nmu ~ rcs(x, 3) + factor(arm, ref='placebo') + (1 + x | g)\n"


def test_each_draw_of_a_definition_is_its_expression_of_the_draws():
    text = """
    twice = 2*gap
    gap = mu[arm=high dose] - mu[arm=low]
    bend = exp(mu[x']) + mu[ X ]
    covariance = cor(mu[x], mu | g)*sd(mu | g)*sd(mu[x] | g)
    """
    draws = clinfit.fit(MODEL + text, DATA, seed=1).draws
    np.testing.assert_allclose(draws["twice"], 2 * (draws["mu[arm=high dose]"] - draws["mu[arm=low]"]))
    np.testing.assert_allclose(draws["bend"], np.exp(draws["mu[x']"]) + draws["mu[x]"])
    np.testing.assert_allclose(draws["covariance"], draws["cor(mu,mu[x]|g)"] * draws["sd(mu|g)"] * draws["sd(mu[x]|g)"])


def test_the_correlation_of_a_removed_effect_is_zero():
    text = MODEL + "fix sd(mu[x]|g) = 0\ntotal = sd(mu|g) + cor(mu,mu[x]|g)"
    rows = clinfit.fit(text, DATA, method="ml", seed=1).to_dict()["parameters"]
    assert rows["total"]["estimate"] == pytest.approx(rows["sd(mu|g)"]["estimate"])


@pytest.mark.parametrize(
    ("line", "words"),
    [("r = mu[z]", "is not a parameter"), ("r = mu[arm]", "several parameters"), ("r = mu[x > 0]", "use `ifelse`")],
)
def test_a_name_that_is_not_one_parameter_is_refused(line, words):
    with pytest.raises(clinfit.ClinfitError, match=words):
        clinfit.fit(MODEL + line, DATA)
