"""Transit absorption, against SciPy's gamma density fed through an ODE."""

from itertools import pairwise

import numpy as np
import pytest
from engine_shortcuts import Density, prepared_model
from scipy import integrate, special, stats

import clinfit
from clinfit.engine.compiler import Kernel
from clinfit.engine.kinetics.transit import Train
from clinfit.graph import ZERO
from clinfit.graph.derivatives import jacobian
from clinfit.graph.loops import Buffer, address
from clinfit.support.errors import ClinfitError

VALUES = {"CL": 3.0, "V": 20.0, "Q": 2.0, "VP": 35.0, "ka": 1.3, "MTT": 2.5, "N": 2.4}
ONE_COMPARTMENT = "DV ~ pk(ka=ka, cl=CL, v=V, mtt=MTT, n=N)\n"
TWO_COMPARTMENTS = "DV ~ pk(ka=ka, cl=CL, v=V, q=Q, vp=VP, mtt=MTT, n=N)\n"
TIMES = [0.1, 0.7, 2.0, 4.0, 7.5, 8.0, 9.0, 13.0, 17.0, 25.0, 60.0]


def records(doses, times=TIMES):
    rows = [{"EVID": 1, "ADDL": 0, "II": 0, "SS": 0, "CMT": 1} | dose for dose in doses]
    rows += [{"TIME": time, "EVID": 0, "AMT": 0, "ADDL": 0, "II": 0, "SS": 0, "CMT": 2} for time in times]
    rows.sort(key=lambda row: row["TIME"])
    return {"ID": [1] * len(rows), **{name: [float(row[name]) for row in rows] for name in rows[0]}}


def predicted(model, table, **changes):
    values = {name: value for name, value in (VALUES | changes).items() if name in model}
    found = clinfit.simulate(model, table, set=values, tolerance=1e-9)
    return found.filter(found["EVID"] == 0)["PRED"].to_numpy()


def integrated(doses, times=TIMES, clearance=None, **changes):
    """The concentrations after these (time, amount) pairs."""
    p = VALUES | changes
    given, amounts = np.transpose(doses)
    rate = (p["N"] + 1) / p["MTT"]

    def slopes(t, y):
        ages = np.maximum(t - given, 1e-300) * rate
        arriving = amounts @ np.exp(p["N"] * np.log(ages) - ages - special.gammaln(p["N"] + 1)) * rate
        level, exchange = y[1] / p["V"], p["Q"] * (y[1] / p["V"] - y[2] / p["VP"])
        lost = level * (p["CL"] if clearance is None else clearance(t, level))
        return [arriving - p["ka"] * y[0], p["ka"] * y[0] - lost - exchange, exchange]

    stops, state, found = np.unique([*given, *times]), np.zeros(3), {}
    for begin, end in pairwise(stops):
        state = integrate.solve_ivp(slopes, (begin, end), state, "DOP853", rtol=1e-10, atol=1e-13).y[:, -1]
        found[end] = state[1] / p["V"]
    return [found.get(time, 0) for time in times]


def test_one_decay_and_its_derivatives_hold_for_any_shape_and_rate():
    given, out = Buffer("given", 3), Buffer("out", 4)
    inputs = n, age, decay = [given.scalar(i) for i in range(3)]
    value = Train(ZERO, ZERO, ZERO, ZERO, ZERO, n + 1, n).decayed(age, decay)  # the chain's rate is 1
    outputs = [value, *jacobian([value], inputs)[0]]
    call = Kernel([out.store(address(i), node) for i, node in enumerate(outputs)], [given, out], 1).bind()

    def ours(point):
        call.arrays["given"][:] = point
        return call()["out"].copy()

    def exact(n, age, decay):
        return stats.gamma.pdf(age, n + 2) * special.hyp1f1(1, n + 2, (1 - decay) * age)

    for n in (0.01, 0.5, 1, 2, 7.3, 40, 150):
        for age in np.array([0.05, 0.6, 1, 1.7, 3]) * (n + 1) + 0.3:
            for decay in (0.01, 0.7, 1, 1.6, 9, 60):
                point = np.array([n, age, decay])
                found = ours(point)
                assert found[0] == pytest.approx(exact(*point), rel=1e-9)
                for i, step in enumerate(1e-5 * np.eye(3)):
                    slope = (ours(point + step)[0] - ours(point - step)[0]) / 2e-5
                    assert found[1 + i] == pytest.approx(slope, rel=1e-5, abs=1e-7 * found[0])


@pytest.mark.parametrize(
    "changes",
    [{}, {"N": 0.3, "MTT": 9}, {"N": 30, "MTT": 0.6}, {"ka": 0.15, "Q": 0}, {"ka": 1.36}, {"ka": 80}],
    ids=["usual", "slow", "sharp", "ka is k", "ka is ktr", "quick depot"],
)
def test_repeated_doses_add_up(changes):
    table = records([{"TIME": 0, "AMT": 100, "ADDL": 2, "II": 4}, {"TIME": 5, "AMT": 40}])
    model = ONE_COMPARTMENT if changes.get("Q") == 0 else TWO_COMPARTMENTS
    expected = integrated([(0, 100), (4, 100), (5, 40), (8, 100)], **changes)
    np.testing.assert_allclose(predicted(model, table, **changes), expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("solver", ["", "d/dt(loss) = central^2\n"], ids=["closed form", "ODE"])
def test_steady_state_with_a_lag_and_a_reset(solver):
    model = ONE_COMPARTMENT + solver + "lag(depot) = 0.5\nf(depot) = 0.8"
    doses = [{"TIME": 0, "AMT": 100, "SS": 1, "II": 6, "ADDL": 1}, {"TIME": 8.5, "AMT": 50, "EVID": 4}]
    steady = integrated([(0.5 + 6 * k, 80) for k in range(-22, 2)], TIMES[:6], Q=0)
    expected = [*steady, *integrated([(9, 40)], TIMES[6:], Q=0)]
    np.testing.assert_allclose(predicted(model, records(doses)), expected, rtol=1e-6, atol=1e-8)


def test_a_clearance_that_changes_while_a_dose_is_under_way_and_a_dose_into_central():
    table = records([{"TIME": 0, "AMT": 100}, {"TIME": 4.5, "AMT": 0, "CMT": 2}, {"TIME": 6, "AMT": 60}])
    table["late"] = [float(time > 2) for time in table["TIME"]]
    model = TWO_COMPARTMENTS.replace("cl=CL", "cl=CL*(1 + late)")
    expected = integrated([(0, 100), (6, 60)], clearance=lambda t, _: 6 if t > 2 else 3)
    np.testing.assert_allclose(predicted(model, table), expected, rtol=1e-6)
    into_central = records([{"TIME": 0, "AMT": 100, "CMT": 2}])
    np.testing.assert_allclose(predicted(ONE_COMPARTMENT, into_central), 5 * np.exp(-0.15 * np.array(TIMES)))


def test_saturable_elimination_does_not_step_over_a_sharp_pulse():
    table = records([{"TIME": 0, "AMT": 100, "ADDL": 1, "II": 20}])
    model = "DV ~ pk(ka=ka, vmax=12, km=3, v=V, mtt=MTT, n=N)"
    sharp = {"N": 40, "MTT": 0.3}
    expected = integrated([(0, 100), (20, 100)], [0.3, 20.3, *TIMES], lambda _, level: 12 / (3 + level), Q=0, **sharp)
    np.testing.assert_allclose(predicted(model, table, **sharp), expected[2:], rtol=1e-6, atol=1e-8)


def test_rows_that_stand_alone():
    found = clinfit.simulate(
        "y ~ pk(ka=1.3, cl=3, v=20, mtt=2.5, n=2.4, dose=100, time=hours)", {"hours": TIMES}, set={"sigma": 1}
    )
    np.testing.assert_allclose(found["PRED"], integrated([(0, 100)], Q=0), rtol=1e-6)


def test_an_infusion_into_transit_is_refused():
    table = records([{"TIME": 0, "AMT": 100}])
    table["RATE"] = table["AMT"]
    with pytest.raises(ClinfitError, match="all at once"):
        predicted(ONE_COMPARTMENT, table)


POPULATION = """DV ~ proportional(pk(ka=ka, cl=CL, v=V, mtt=MTT, n=N), prop)
log(CL) + log(MTT) ~ 1 + (1 | ID)
log(V) + log(ka) + log(N) ~ 1
"""
TRUTH = {"CL": 3, "V": 20, "ka": 1.3, "MTT": 2.5, "N": 4.4, "prop": 0.05, "sd(CL|ID)": 0.2, "sd(MTT|ID)": 0.2}


@pytest.fixture(scope="module")
def study():
    one = records([{"TIME": 0, "AMT": 100, "ADDL": 1, "II": 12}], [0.8, 1.2, 1.7, 2.2, 3, 4, 6, 11, 13.5, 15, 24])
    table = {name: column * 24 for name, column in one.items()} | {"ID": np.repeat(range(24), len(one["ID"]))}
    return clinfit.simulate(POPULATION, table, set=TRUTH, seed=1).select(*table, "DV")


def test_the_gradient_is_exact(study):
    Density(prepared_model(POPULATION + "lag(depot) = LAG\nstart LAG = 0.1", study)).check_gradient()


def test_a_fit_finds_the_truth(study):
    fit = clinfit.fit(POPULATION, study, method="focei", seed=1)
    found = fit.to_dict()["parameters"]
    for name in ("CL", "V", "ka", "MTT", "N"):
        assert found[name]["estimate"] == pytest.approx(TRUTH[name], rel=0.15)


@pytest.mark.parametrize("after", [None, 2])
def test_a_patients_outcomes_count_the_doses_still_under_way(after):
    values = {name: VALUES[name] for name in ("CL", "V", "ka", "N")} | {"MTT": 5, "sigma": 1}
    patient = {"TIME": [0], "AMT": [70]}
    options = {"target": "trough=1:2", "doses": 100, "intervals": 4, "after": after, "draws": 100}
    [found] = clinfit.dose(ONE_COMPARTMENT, patient, set=values, **options).regimens.iter_rows(named=True)
    doses = [(0, 70), (4, 100), (8, 100)] if after else [(4 * k, 100) for k in range(-35, 3)]
    levels = integrated(doses, times := np.linspace(8, 12, 21), Q=0, MTT=5)
    assert found["trough"] == pytest.approx(levels[-1], rel=1e-5)
    assert found["auc24"] == pytest.approx(6 * integrate.simpson(levels, x=times), rel=1e-5)
