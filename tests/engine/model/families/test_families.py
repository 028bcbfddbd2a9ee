"""Families defined here alone, to show that the engine needs to know nothing of a new one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy import optimize, special, stats

import clinfit
from clinfit.engine.model.families.discrete import Count, Poisson
from clinfit.engine.model.families.family import FAMILIES, Distribution, family
from clinfit.graph.functions import equal, exp, inv_logit, log, select
from clinfit.support.errors import ClinfitError


@dataclass
class ExtraZeros(Count):
    """Holds another distribution."""

    chance: Any
    counts: Distribution

    @property
    def args(self):
        return [self.chance, *self.counts.args]

    def with_args(self, args):
        return ExtraZeros(args[0], self.counts.with_args(args[1:]))

    def curve(self):
        return (1 - self.chance) * self.counts.curve()

    def log_density(self, y):
        return log(self.chance * equal(y, 0) + (1 - self.chance) * exp(self.counts.log_density(y)))

    def information(self):
        return [(self.chance, 4.0), *self.counts.information()]

    def draw(self, rng, shape):
        return np.where(rng.random(shape) < self.chance, 0, self.counts.draw(rng, shape))


@dataclass
class Grades(Count):
    """Holds a vector: the chances of each grade or less."""

    at_most: tuple

    @property
    def args(self):
        return list(self.at_most)

    def with_args(self, args):
        return Grades(tuple(args))

    def curve(self):
        return sum(1 - chance for chance in self.at_most)

    def log_density(self, y):
        chances = [high - low for low, high in zip([0, *self.at_most], [*self.at_most, 1], strict=True)]
        return log(sum(select(equal(y, grade), chance, 0) for grade, chance in enumerate(chances)))

    def draw(self, rng, shape):
        return (rng.random(shape) > np.array(self.at_most)).sum(axis=0).astype(float)


@pytest.fixture(autouse=True)
def registered():
    family("extra_zeros")(lambda p, mean: ExtraZeros(p, Poisson(mean)))
    family("grades")(lambda first, second: Grades((inv_logit(first), inv_logit(second))))
    yield
    del FAMILIES["extra_zeros"], FAMILIES["grades"]


ROWS = {"row": np.arange(2000)}


def medians(model, y):
    summary = clinfit.fit(model, {"y": y}, seed=1).summary()
    return summary["median"].to_list()


def test_a_family_can_hold_another():
    model = "y ~ extra_zeros(p, m)\nlogit(p) ~ 1\nlog(m) ~ 1"
    y = clinfit.simulate(model, ROWS, set={"p": 0.3, "m": 4}, seed=1)["y"].to_numpy()

    def loss(x):
        return -np.log(x[0] * (y == 0) + (1 - x[0]) * stats.poisson(x[1]).pmf(y)).sum()

    best = optimize.minimize(loss, [0.3, 4], method="Nelder-Mead").x
    assert best == pytest.approx([0.3, 4], rel=0.1)
    assert medians(model, y) == pytest.approx(best, rel=0.01)
    estimates = clinfit.fit(model, {"y": y}, method="least-squares", seed=1).summary()["estimate"]
    assert estimates.to_list() == pytest.approx(best, rel=0.001)


def test_a_family_can_hold_a_vector():
    model = "y ~ grades(low, low + gap)\nlow ~ 1\nlog(gap) ~ 1"
    y = clinfit.simulate(model, ROWS, set={"low": -1, "gap": 2}, seed=1)["y"].to_numpy()
    cuts = special.logit([np.mean(y <= 0), np.mean(y <= 1)])
    assert cuts == pytest.approx([-1, 1], abs=0.15)
    assert medians(model, y) == pytest.approx([cuts[0], cuts[1] - cuts[0]], abs=0.01)


def test_a_new_family_is_checked_by_its_traits():
    with pytest.raises(ClinfitError, match="`extra_zeros` needs a whole number"):
        clinfit.fit("y ~ extra_zeros(0.5, m)\nlog(m) ~ 1", {"y": [0, 1.5]})
    with pytest.raises(ClinfitError, match="`extra_zeros` cannot be a prior"):
        clinfit.fit("y ~ normal(m, 1)\nprior m ~ extra_zeros(0.5, 2)", {"y": [0, 1.5]})


@pytest.mark.parametrize(
    ("law", "y", "message"),
    [
        ("binomial(n, inv_logit(m))", 1, "row 2.*the number of trials must be whole"),
        ("proportional(m, 0.1)", 0, "row 2.*a `proportional` error cannot give that"),
        ("gamma(2, exp(m))", 0, "row 2.*`gamma` allows nothing at or below 0"),
    ],
)
def test_a_family_refuses_what_it_cannot_give(law, y, message):
    with pytest.raises(ClinfitError, match=f"(?i){message}"):
        clinfit.fit(f"y ~ {law}\nm ~ 1", {"y": [1, y], "n": [3, 2.5]})
