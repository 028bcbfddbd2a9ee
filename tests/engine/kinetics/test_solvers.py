import numpy as np
import polars as pl
import pytest
from engine_shortcuts import Density, prepared_model
from scipy.integrate import solve_ivp

import clinfit
from clinfit.engine.density.effort import Effort
from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.focei.approximations import compile_focei
from clinfit.engine.kinetics.steppers import dormand_prince, rodas
from clinfit.graph import evaluate, substitute, symbol
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import cos, sin

TIME, STEP, STATE = symbol("x", 0), symbol("x", 1), [symbol("x", 2), symbol("x", 3)]
SLOPES = [STATE[1] * cos(TIME), -sin(STATE[0]) - 0.3 * STATE[1] ** 2 + TIME]


def slopes(time, state):
    return substitute(SLOPES, dict(zip([TIME, *STATE], [time, *state], strict=True)))


def one_step(method):
    if method == "explicit":
        return dormand_prince(slopes, TIME, STATE, SLOPES, STEP)[:2]
    rows = jacobian(SLOPES, [*STATE, TIME])
    return rodas(slopes, [row[:2] for row in rows], [row[2] for row in rows], TIME, STATE, STEP)


@pytest.mark.parametrize(("method", "order"), [("explicit", 5), ("implicit", 4)])
def test_each_method_shows_its_order(method, order):
    def numbers(nodes, *values):
        return np.array(evaluate(nodes, lambda leaf: values[leaf.detail[1]]))

    exact = solve_ivp(lambda t, y: numbers(SLOPES, t, 0, *y), (0, 1), [1, 0.5], "DOP853", rtol=1e-13, atol=1e-13).y[
        :, -1
    ]
    solution, estimate = one_step(method)
    errors, estimates = [], []
    for steps in (16, 32):
        state = [1, 0.5]
        estimates.append(np.linalg.norm(numbers(estimate, 0.3, 1 / steps, *state)))
        for number in range(steps):
            state = numbers(solution, number / steps, 1 / steps, *state)
        errors.append(np.linalg.norm(state - exact))
    assert order - 0.3 < np.log2(errors[0] / errors[1]) < order + 1.3  # Dormand and Prince made the next term tiny
    assert np.log2(estimates[0] / estimates[1]) == pytest.approx(order, abs=0.35)


ROBERTSON = """
y ~ b
d/dt(a) = -k*a + 1e4*b*c
d/dt(b) = k*a - 1e4*b*c - 3e7*b^2
d/dt(c) = 3e7*b^2
initial(a) = 1
"""


def test_a_stiff_system_needs_no_choice_of_solver():
    times = np.geomspace(0.01, 1e5, 8)

    def change(_, y):
        return [-0.04 * y[0] + 1e4 * y[1] * y[2], 0.04 * y[0] - 1e4 * y[1] * y[2] - 3e7 * y[1] ** 2, 3e7 * y[1] ** 2]

    want = solve_ivp(change, (0, 1e5), [1, 0, 0], "LSODA", times, rtol=1e-11, atol=1e-18).y[1]
    np.testing.assert_allclose(clinfit.simulate(ROBERTSON, {"TIME": times}, set={"k": 0.04})["PRED"], want, rtol=1e-4)
    prepared = prepared_model(
        ROBERTSON + "log(k) ~ 1\nstart k = 0.04", {"TIME": times, "y": 1.1 * want}, tolerance=1e-9
    )
    Density(prepared).check_gradient(rtol=1e-3, step=1e-4)


def test_an_effect_compartment_follows_pk():
    times = np.array([0, 0.5, 2, 9, 30])
    model = "y ~ effect\nd/dt(effect) = 0.7*(pk(cl=1, v=10) - effect)"
    got = clinfit.simulate(model, {"TIME": times, "AMT": 100 * (times == 0)})["PRED"]
    np.testing.assert_allclose(got, 10 * 0.7 / 0.6 * (np.exp(-0.1 * times) - np.exp(-0.7 * times)), rtol=1e-5)


def test_a_short_pulse_is_not_stepped_over():
    model = "y ~ x\nd/dt(x) = (t > 50 and TIME < 50.5) - 0.01*x"
    assert clinfit.simulate(model, {"TIME": [100]})["PRED"][0] == pytest.approx(
        100 * (np.exp(-0.495) - np.exp(-0.5)), rel=1e-5
    )
    switch = "y ~ x\nd/dt(x) = ifelse(t < onset, 0, 2) - x\nlog(onset) ~ 1 + (1 | ID)"
    Density(
        prepared_model(switch, {"ID": [1, 1, 2, 2], "TIME": [1, 6, 2, 5], "y": [0, 2, 0.1, 1.5]}, tolerance=1e-10)
    ).check_gradient()


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        ("y ~ x > 0\nd/dt(x) = rate*x^2\ninitial(x) = 1", {"rate": [0.01, 0.01, 1, 1]}),  # infinite at t = 1
        (
            "y ~ pk(v=10, vmax=5, km=1)",
            {"AMT": [10, 0, 100, 0], "SS": [1, 0, 1, 0], "II": [12, 0, 12, 0]},
        ),  # no steady state
    ],
)
def test_a_failed_solve_gives_no_number_and_spares_the_other_lanes(model, columns):
    curve = clinfit.simulate(model, pl.DataFrame({"ID": [1, 1, 2, 2], "TIME": [0, 3, 0, 3], **columns}, strict=False))[
        "PRED"
    ]
    assert curve[1] > 0
    assert np.isnan(curve[3])


def test_failed_solves_reject_the_draw_and_are_counted():
    model = "y ~ normal(min(x, 5), 20)\nd/dt(x) = rate*x^2\ninitial(x) = 1\nprior rate ~ normal(0, 1, lower=0)"
    fit = clinfit.fit(model, {"TIME": [1.0], "y": [3.0]}, seed=1, draws=100, max_draws=100)
    assert fit.diagnostics["failed_solves"] > 0
    assert fit.draws["rate"].max() < 1.001


def test_a_state_that_is_caught_at_a_pole_fails_in_few_steps():
    model = "y ~ normal(A, s)\nd/dt(A) = -k*A/(A - 5)\nlog(k) ~ 1 + (1 | ID)"
    data = {"ID": [1, 1, 2, 2], "TIME": [0, 50, 0, 50], "AMT": [10, 0, 10, 0], "y": [None, 4, None, 3]}
    effort = Effort(1, turns=1e9)
    search = ModeSearch(compile_focei(prepared_model(model + "\nstart k = 1", data), effort=effort))
    search.run(np.zeros(3), np.inf)
    assert not np.isfinite(search.laplace).any()
    assert 1e9 - effort.turns_left[0] < 10_000


@pytest.mark.parametrize("tolerance", [1e-4, 1e-6, 1e-10])
def test_a_change_far_faster_than_its_interval_is_not_taken_for_a_pole(tolerance):
    model = "y ~ A\nd/dt(A) = -1e11*(A^2 - 1)\ninitial(A) = 10"
    assert clinfit.simulate(model, {"TIME": [1.0]}, tolerance=tolerance)["PRED"][0] == pytest.approx(1, rel=1e-3)


def test_under_relative_noise_a_tiny_level_is_as_accurate_as_the_peak():
    times = np.array([0, 1, 30])
    curve = clinfit.simulate("y ~ lognormal(log(A), s)\nd/dt(A) = -A", {"TIME": times, "AMT": [1, 0, 0]})["PRED"]
    np.testing.assert_allclose(curve[1:], np.exp(-times[1:]), rtol=1e-4)


def test_a_level_too_small_to_resolve_is_refused():
    data = {"TIME": [0, 1, 50], "AMT": [1, 0, 0], "y": [None, 0.4, 2e-22]}
    with pytest.raises(clinfit.ClinfitError, match="does not resolve"):
        prepared_model("y ~ lognormal(log(A), s)\nd/dt(A) = -k*A\nlog(k) ~ 1", data)


def test_a_switch_may_be_any_straight_line_in_time_and_may_read_another():
    model = "y ~ x\nsince = max(t - 3, 1e-10)\nd/dt(x) = ifelse(2*since <= span, 4/span, 0) - 0.1*x\nlog(span) ~ 1"
    got = clinfit.simulate(model, {"TIME": [20]}, set={"span": 5})["PRED"][0]
    assert got == pytest.approx(8 * (1 - np.exp(-0.55)) * np.exp(-1.45), rel=1e-10)
    Density(prepared_model(model + "\nstart span = 5", {"TIME": [4, 9, 20], "y": [2, 2.5, 1]})).check_gradient()


@pytest.mark.parametrize(
    ("pulse", "area"), [("exp(-t) - exp(-2*t)", 0.5), ("exp(3*log(t + 1e-30) - t)", 6), ("max(1 - abs(t - 70), 0)", 1)]
)
def test_a_smooth_pulse_early_in_a_long_interval_is_not_stepped_over(pulse, area):
    got = clinfit.simulate(f"y ~ x\nd/dt(x) = {pulse}\ninitial(x) = 1", {"TIME": [400]})["PRED"][0]
    assert got == pytest.approx(1 + area, rel=1e-5)
