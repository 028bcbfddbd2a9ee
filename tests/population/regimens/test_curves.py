"""One patient's measures under each kind of regimen, against closed forms and SciPy."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, stats

import clinfit

VALUES = "\nfix CL = 4\nfix V = 40\nfix KA = 0.8"
ORAL = "DV ~ pk(cl=CL, v=V, ka=KA)"
ORAL_ODE = "DV ~ central/V\nd/dt(depot) = -KA*depot\nd/dt(central) = KA*depot - CL/V*central"
FRIBERG = """
C = pk(cl=4, v=40)
DV ~ circ
d/dt(prol) = KTR*prol*((1 - 0.2*C)*(5/circ)^0.17 - 1)
d/dt(t1) = KTR*(prol - t1)
d/dt(t2) = KTR*(t1 - t2)
d/dt(circ) = KTR*(t2 - circ)
initial(prol) = 5
initial(t1) = 5
initial(t2) = 5
initial(circ) = 5
fix KTR = 0.035
"""


def medians(model, patients=None, **options):
    found = clinfit.regimens(model, patients, subjects=16, **options)
    assert found.trusted
    return [{k: v["median"]["estimate"] for k, v in row["measures"].items()} for row in found.to_dict()["regimens"]]


def oral(time):
    since = np.maximum(time, 0)
    return 0.8 / (40 * 0.7) * (np.exp(-0.1 * since) - np.exp(-0.8 * since))


def on_a_grid(level, begin, end, threshold):
    times = np.linspace(begin, end, 200_001)
    values = level(times)
    return {
        "auc": integrate.trapezoid(values, times),
        "peak": values.max(),
        "nadir": values.min(),
        "trough": values[-1],
        "time_above": (values > threshold).mean() * (end - begin),
    }


def agrees(found, expected, accuracy=1e-4):
    return {name: found[name] for name in expected} == approx(expected, rel=accuracy, abs=1e-7)


@pytest.mark.parametrize("model", [ORAL, ORAL_ODE])
@pytest.mark.parametrize(("after", "lag"), [(None, 1.5), (3, 9.1)])
def test_a_lag_and_a_bioavailability_that_depends_on_the_dose(model, after, lag):
    loading = 300 if after else None
    amounts = [loading or 100] + [100] * ((after or 80) - 1)

    def level(time):
        return sum(x * 200 / (200 + x) * oral(time - 7.3 * k - lag) for k, x in enumerate(amounts))

    text = f"{model}{VALUES}\nlag(depot) = {lag}\nf(depot) = 200/(200 + AMT)"
    [found] = medians(text, doses=100, intervals=7.3, loading=loading, after=after, threshold=2.2)
    assert agrees(found, on_a_grid(level, 7.3 * (len(amounts) - 1), 7.3 * len(amounts), 2.2))
    assert 0 < found["time_above"] < 7.3
    assert found["time_above"] + found["time_below"] == approx(7.3)


@pytest.mark.parametrize("after", [None, 1, 4])
def test_a_formula_adds_its_doses(after):
    loading, count = 250 if after else None, after or 60

    def level(time):
        return sum((loading if loading and not k else 100) * oral(time - 12 * k - 1) for k in range(count))

    text = f"y ~ pk(cl=CL, v=V, ka=KA, dose=Dose, time=time)\nlag(depot) = 1{VALUES}"
    [found] = medians(text, doses=100, intervals=12, after=after, loading=loading, threshold=2)
    assert agrees(found, on_a_grid(level, 12 * (count - 1), 12 * count, 2))


@pytest.mark.parametrize("infusion", [0, 0.3, 0.7])
def test_many_doses_at_an_interval_that_no_binary_fraction_holds(infusion):
    text = "DV ~ pk(cl=4, v=40)"
    found = medians(text, doses=10, intervals="0.7,1.1", infusion=infusion, after=400)
    for row, interval in zip(found, (0.7, 1.1), strict=True):
        peak = (-math.expm1(-0.1 * infusion) / (0.1 * infusion) if infusion else 1) / -math.expm1(-0.1 * interval) / 4
        assert agrees(row, {"auc": 2.5, "peak": peak, "trough": peak * math.exp(-0.1 * (interval - infusion))}, 1e-6)


def test_a_window_has_all_the_doses_within_it():
    found = medians(ORAL + VALUES, doses=100, intervals="8,24", window="10:100", threshold=1.5)
    for row, interval in zip(found, (8, 24), strict=True):
        expected = on_a_grid(lambda t, x=interval: sum(100 * oral(t - x * k) for k in range(13)), 10, 100, 1.5)
        assert agrees(row, expected, 3e-4)


@pytest.mark.parametrize(
    "text",
    [
        "DV ~ pk(cl=CL, v=V, ka=KA, mtt=3, n=2.5)",
        "C = pk(cl=CL, v=V, ka=KA, mtt=3, n=2.5)\nDV ~ C\ny ~ normal(e, s)\nd/dt(e) = C - e",
        ORAL_ODE.replace(
            "-KA*depot", "last_dose*R^3.5*time_since_dose^2.5*exp(-R*time_since_dose - lgamma(3.5)) - KA*depot"
        )
        + "\nf(depot) = 0\nR = 3.5/3",
    ],
)
def test_transit_absorption_with_a_loading_dose(text):
    def one(since):
        return integrate.quad(lambda s: stats.gamma.pdf(s, 3.5, scale=3 / 3.5) * oral(since - s), 0, since)[0]

    [found] = medians(text + VALUES, doses=100, loading=400, intervals=24, window="0:26")
    assert found["trough"] == approx(400 * one(26) + 100 * one(2), rel=1e-4)


def test_the_nadir_of_neutrophils_and_their_time_below_a_level():
    def slopes(time, cells):
        drug = sum(1.5 * math.exp(-0.1 * (time - start)) for start in (0, 24, 48) if time >= start)
        prol, t1, t2, circ = cells
        return 0.035 * np.array([prol * ((1 - 0.2 * drug) * (5 / circ) ** 0.17 - 1), prol - t1, t1 - t2, t2 - circ])

    solved = integrate.solve_ivp(slopes, (0, 504), [5.0] * 4, "LSODA", dense_output=True, rtol=1e-10, max_step=2).sol
    lowest = optimize.minimize_scalar(lambda time: solved(time)[3], bounds=(50, 300))
    falls, rises = (optimize.brentq(lambda t: solved(t)[3] - 4.5, *ends) for ends in ((0, lowest.x), (lowest.x, 400)))
    [found] = medians(FRIBERG, doses=60, intervals=24, after=3, window="0:504", threshold=4.5, infusion=0)
    assert agrees(found, {"nadir": lowest.fun, "time_below": rises - falls})
    assert found["nadir_time"] == approx(lowest.x, rel=2e-3)


def test_a_clearance_that_changes_with_time_has_no_steady_state():
    text = "DV ~ central/40\nd/dt(central) = -0.1*(1 + t/100)*central"
    with pytest.raises(clinfit.ClinfitError, match="no steady state"):
        medians(text, doses=100, intervals=12)
    [found] = medians(text, doses=100, intervals=12, after=5)
    left = [math.exp(-0.1 * (60 - start + (60**2 - start**2) / 200)) for start in range(0, 60, 12)]
    assert found["trough"] == approx(2.5 * sum(left), rel=1e-4)


def test_a_dose_that_is_split_between_routes():
    study = {"ID": [1, 1], "TIME": [0, 0], "AMT": [50, 50], "CMT": [1, 2]}
    [found] = medians(f"{ORAL}{VALUES}\nf(depot) = 0.6\nf(central) = 0.4", study, doses=100, intervals=12, after=2)
    assert found["trough"] == approx(sum(60 * oral(time) + math.exp(-0.1 * time) for time in (12, 24)))


def test_the_bands_follow_the_curve():
    bands = clinfit.regimens(ORAL + VALUES, doses=100, intervals="8,12", loading=200, after=3, subjects=16).bands
    for (interval,), own in bands.group_by("interval"):
        times = own["time"].to_numpy()
        expected = 200 * oral(times) + 100 * oral(times - interval) + 100 * oral(times - 2 * interval)
        assert own["median"].to_numpy() == approx(expected, abs=1e-9)
        assert times[-1] == approx(3 * interval)
