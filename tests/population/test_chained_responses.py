"""One response may be another's predictor."""

import numpy as np
import pytest
from made_fits import made_fit
from pytest import approx

import clinfit
from clinfit import ClinfitError

ROWS = {"x": [1.0, 2.0, 3.0], "m": [50.0, 60.0, 70.0], "y": [5.0, 6.0, 8.0], "z": [1.0, 2.0, 4.0]}
CHAIN = "z ~ normal(y + b, 1e-9)\ny ~ normal(b*m + x, 1e-9)\nm ~ normal(b*x/2, 1)\nb ~ 1"


def test_a_simulated_response_feeds_the_lines_that_read_it():
    rows = clinfit.simulate(CHAIN, ROWS, set={"b": 2}, replicates=300, seed=1)
    assert (rows["m"] - rows["x"]).std() == approx(1, rel=0.1)
    assert rows["z"].to_numpy() == approx((2 * rows["m"] + rows["x"] + 2).to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m ~ normal(y, 1)\ny ~ normal(m, 1)", "read each other"),
        ("m ~ normal(x, 1)\ny[m > 1] ~ normal(x, 1)", "cannot follow a simulated `m`"),
        ("m ~ normal(x, 1)\nSurv(y, e) ~ exponential(exp(m/100))", "cannot follow a simulated `m`"),
    ],
)
def test_what_cannot_follow_is_refused(text, message):
    with pytest.raises(ClinfitError, match=message):
        clinfit.simulate(text, ROWS | {"e": np.ones(3)})


def test_a_contrast_says_that_it_holds_the_other_response():
    found = made_fit(CHAIN, ROWS, b=2).contrast(compare="x=2/1", response="y").to_dict()
    assert found["difference"]["median"] == approx(1) and "`m` stays as it was observed" in found["notes"][0]
