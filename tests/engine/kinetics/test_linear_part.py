from itertools import pairwise

import numpy as np
import pytest
from engine_shortcuts import Density, prepared_model
from scipy.integrate import solve_ivp

import clinfit
from clinfit.engine.kinetics.linear_part import linear_blocks
from clinfit.engine.kinetics.system import amount_in
from clinfit.graph import symbol
from clinfit.graph.functions import exp

TIMES = np.array([0, 1e-5, 0.3, 2, 5, 11, 40, 300])


def model_of(slopes, observed):
    lines = [f"d/dt({name}) = {slope}" for name, slope in slopes.items()]
    return "\n".join([f"y ~ {observed}", *lines])


def by_scipy(slopes, observed, times, infusion_ends, **values):
    """After 100 units into the first state, at once or by infusion."""
    compiled = [compile(slope.replace("^", "**"), "slope", "eval") for slope in slopes.values()]

    def change(_, amounts, rate):
        found = [eval(slope, {"exp": np.exp}, values | dict(zip(slopes, amounts, strict=True))) for slope in compiled]
        return [found[0] + rate, *found[1:]]

    state, curve = np.eye(len(slopes))[0] * (0 if infusion_ends else 100), [np.nan]
    for begin, end in pairwise(times):
        rate = 100 / infusion_ends if begin < infusion_ends else 0
        state = solve_ivp(change, (begin, end), state, "LSODA", args=(rate,), rtol=1e-11, atol=1e-14).y[:, -1]
        curve.append(state[list(slopes).index(observed)])
    return np.array(curve)


def assert_agrees_with_scipy(slopes, observed, subjects, times=TIMES, rtol=1e-5):
    """Each subject has its own values, and gets a bolus and, as another subject, an infusion."""
    cases = [(values, ends) for values in subjects for ends in (0, times[-3])]
    table = {
        "ID": np.repeat(np.arange(len(cases)), len(times)),
        "TIME": np.tile(times, len(cases)),
        "AMT": np.tile(100 * (times == 0), len(cases)),
        "RATE": np.concatenate([(times == 0) * (100 / ends if ends else 0.0) for _, ends in cases]),
    } | {name: np.repeat([float(values[name]) for values, _ in cases], len(times)) for name in subjects[0]}
    got = clinfit.simulate(model_of(slopes, observed), table)["PRED"].to_numpy().reshape(len(cases), -1)
    for curve, (values, ends) in zip(got, cases, strict=True):
        want = by_scipy(slopes, observed, times, ends, **values)[1:]
        np.testing.assert_allclose(curve[1:], want, rtol=rtol, atol=1e-3 * rtol * abs(want).max(), err_msg=str(values))


CHAIN = {"gut": "-a*gut", "liver": "a*gut - b*liver", "blood": "b*liver - c*blood"}
METABOLITE = {
    "gut": "-a*gut",
    "fat": "b*blood - 0.05*fat",
    "blood": "a*gut - (b + c + 0.7)*blood + 0.05*fat + 0.9*muscle",
    "muscle": "0.7*blood - 0.9*muscle",
    "product": "c*blood - 0.02*product + 0.1",
    "area": "product",
}


def test_only_states_that_are_linear_and_fed_by_such_are_closed():
    a, b, c, d, e, f = states = [amount_in(name) for name in "abcdef"]
    k = symbol("parameter", "k")
    slopes = [k * (b - a) - a, k * (a - b), exp(-a) - c, c - d, a - e, (e > 3) - f]
    assert linear_blocks(states, slopes, ()) == [[0, 1]]
    assert linear_blocks([a, b], [b, -k * a], ()) == []  # it oscillates
    assert linear_blocks([a, b, c], [c - a, a - b, b - c], ()) == []  # so does a ring


@pytest.mark.parametrize("observed", ["blood", "area"])
def test_a_wholly_linear_system_is_exact(observed):
    subjects = [{"a": 1.3, "b": 0.4, "c": 0.11}, {"a": 900, "b": 3, "c": 0.3}]
    assert_agrees_with_scipy(METABOLITE, observed, subjects, np.delete(TIMES, 1), rtol=1e-8)


def test_a_chain_of_equal_rates_is_exact():
    slopes = {"x0": "-a*x0"} | {f"x{i}": f"a*(x{i - 1} - x{i})" for i in range(1, 9)}
    assert_agrees_with_scipy(slopes, "x8", [{"a": 0.8}], np.delete(TIMES, 1), rtol=1e-7)


def test_rates_may_meet_or_vanish():
    gaps = (0, 1e-12, 1e-7, 1e-4, 3e-3, 0.1)
    subjects = [{"a": 0.3, "b": 0.3 + gap, "c": 0.3 - gap} for gap in gaps]
    assert_agrees_with_scipy(CHAIN, "blood", [*subjects, {"a": 1, "b": 2, "c": 0}, {"a": 1, "b": 2, "c": 1e-12}])


def test_an_exchange_may_stop_or_oscillate():
    slopes = {"x": "-(a + 0.1)*x + b*z", "z": "a*x - 0.4*z"}
    subjects = [{"a": a, "b": b} for a, b in [(0.3, 0.4), (0, 0.4), (0.3, 0), (0, 0), (0.3, -0.4)]]
    assert_agrees_with_scipy(slopes, "x", subjects, TIMES[:-1], rtol=1e-4)


def test_a_brief_exposure_in_a_long_interval_is_not_stepped_over():
    slopes = CHAIN | {"harm": "abs(blood)^1.5/(1 + abs(blood)^1.5) - 0.001*harm + 1"}
    subjects = [{"a": 9, "b": 4, "c": 2}, {"a": 50, "b": 0.02, "c": 700}, {"a": 1, "b": 3, "c": 0.1}]
    subjects.append({"a": 1e9, "b": 3, "c": 0.1})
    assert_agrees_with_scipy(slopes, "harm", subjects, np.array([0, 400, 500, 900]))


@pytest.mark.parametrize("second_rate", [0.9, 0.9 * 1.003, 2.0])
def test_gradients_pass_through_the_closed_form_and_its_stand_in(second_rate):
    slopes = CHAIN | {"blood": "b*liver - (c + q)*blood + 0.2*fat", "fat": "q*blood - 0.2*fat"}
    slopes["R"] = "0.3*(10/(1 + blood/20) - R)"
    model = model_of(slopes, "R") + "\nlog(a) + log(b) + log(q) + log(late) ~ 1\nlog(c) ~ 1 + (1 | ID)\nlag(gut) = late"
    model += f"\nstart a = 0.9\nstart b = {second_rate}\nstart c = 0.1\nstart q = 0.4\nstart late = 0.6"
    data = {"ID": [1] * 4 + [2] * 4, "TIME": [0, 1, 4, 20] * 2, "AMT": [100, 0, 0, 0] * 2, "y": [None, 2, 3, 6] * 2}
    prepared = prepared_model(model, data, tolerance=1e-10)
    density = Density(prepared)
    density.point[: len(prepared.model.free)] = density.marginal.population.inside(prepared.guessed_values)
    density.check_gradient(step=1e-4)


def test_many_close_rates_do_not_spoil_a_total_that_outlasts_them():
    slopes = {"x0": "-a*x0"} | {f"x{i}": f"(a + {i - 1}*b)*x{i - 1} - (a + {i}*b)*x{i}" for i in range(1, 9)}
    subjects = [{"a": 1, "b": gap} for gap in (0.003, 0.01, 0.1, 1)]
    assert_agrees_with_scipy(slopes | {"area": "x8"}, "area", subjects, np.array([0, 400, 500, 900]))
