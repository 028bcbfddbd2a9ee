"""Closed forms and ODEs against a plain simulation, dose by dose, with matrix exponentials."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from engine_shortcuts import Density, prepared_model
from scipy.linalg import expm

import clinfit

ARGUMENTS = {1: "cl=CL, v=V", 2: "cl=CL, v=V, q=Q, vp=VP", 3: "cl=CL, v=V, q=Q, vp=VP, q2=Q2, vp2=VP2"}
VALUES = {
    "KA": 1.1,
    "CL": 6.0,
    "V": 20.0,
    "Q": 9.0,
    "VP": 30.0,
    "Q2": 4.0,
    "VP2": 12.0,
    "F": 0.7,
    "L": 1.3,
    "D": 2.7,
    "R": 17.0,
}
DOSING = "\nf(depot) = F\nlag(depot) = L\ndur(central) = D\nrate(central) = R\nlag(central) = L/2"
EVERY_ROUTE = [
    {"ID": -1, "EVID": int(amount > 0), "AMT": amount, "CMT": target, "RATE": rate, "TIME": 1.1 * position}
    | {"II": 0.0, "ADDL": 0, "SS": 0}
    for position, (amount, target, rate) in enumerate([(60.0, 1, 0.0), (80.0, 2, -1.0), (70.0, 2, -2.0), (0.0, 2, 0.0)])
]
AS_ODE = "\nd/dt(unused) = -unused"


def rate_matrix(v, compartments):
    matrix = np.zeros((4, 4))
    matrix[:2, 0], matrix[1, 1] = (-v["KA"], v["KA"]), -v["CL"] / v["V"]
    for i, (flow, volume) in enumerate([("Q", "VP"), ("Q2", "VP2")][: compartments - 1], start=2):
        matrix[np.ix_([1, i], [1, i])] += v[flow] * np.array(
            [[-1 / v["V"], 1 / v[volume]], [1 / v["V"], -1 / v[volume]]]
        )
    return matrix


def from_one_dose(record, since, v, matrix):
    target = record["CMT"] - 1
    amount, since = record["AMT"] * (v["F"] if target == 0 else 1), since - [v["L"], v["L"] / 2, 0][target]
    if since < 0:
        return 0
    if record["RATE"] == 0:
        return expm(matrix * since)[1, target] * amount
    duration = {-1: amount / v["R"], -2: v["D"]}.get(record["RATE"], amount / record["RATE"])
    infusing = np.pad(matrix, (0, 1))
    infusing[target, 4] = amount / duration
    return (expm(matrix * max(since - duration, 0)) @ expm(infusing * min(since, duration))[:4, 4])[1]


def plain_curve(records, v, compartments):
    matrix, curve, doses = rate_matrix(v, compartments), [], []
    for earlier, record in pairwise([{"ID": None}, *records]):
        if record["ID"] != earlier["ID"] or record["EVID"] >= 3 or record["SS"] == 1:
            doses = []
        if record["AMT"]:
            numbers = range(-45 if record["SS"] else 0, record["ADDL"] + 1)
            doses += [(record, record["TIME"] + number * record["II"]) for number in numbers]
        is_seen = record["EVID"] == 0
        curve.append(
            sum(from_one_dose(dose, record["TIME"] - at, v, matrix) for dose, at in doses) / v["V"]
            if is_seen
            else np.nan
        )
    return np.array(curve)


def random_records(rng, subjects, compartments):
    records = []
    for subject in range(subjects):
        time = 0.0
        for position in range(rng.integers(3, 11)):
            record = {"ID": subject, "EVID": 0, "AMT": 0.0, "CMT": 2, "RATE": 0.0, "II": 0.0, "ADDL": 0, "SS": 0}
            if position == 0 or rng.random() < 0.35:
                target = int(rng.integers(1, 3 + (compartments > 1 and subjects % 2)))
                rate = rng.choice([0, 0, 8, 40, -1, -2] if target == 2 else [0, 0, 30])
                record |= {
                    "EVID": int(rng.choice([1, 1, 1, 4])),
                    "AMT": rng.uniform(50, 150),
                    "CMT": target,
                    "RATE": float(rate),
                }
                record |= {
                    "II": rng.uniform(7, 14),
                    "ADDL": int(rng.choice([0, 3])),
                    "SS": int(rng.choice([0, 0, 1, 2])),
                }
                time = 0.0 if record["EVID"] == 4 else time
            records.append(record | {"TIME": time})
            time += rng.exponential(3)
    return records + EVERY_ROUTE


def model_of(compartments, ode=False):
    return f"DV ~ pk(ka=KA, {ARGUMENTS[compartments]}){DOSING}{AS_ODE * ode}"


def used_values(compartments, **changes):
    unused = {1: ("Q", "VP", "Q2", "VP2"), 2: ("Q2", "VP2"), 3: ()}[compartments]
    return {name: value for name, value in (VALUES | changes).items() if name not in unused}


@pytest.mark.parametrize(("compartments", "subjects", "lag"), [(1, 9, 1.3), (2, 8, 17.0), (2, 5, 0.0), (3, 7, 1.3)])
def test_random_regimens_match_the_plain_simulation(compartments, subjects, lag):
    records, values = (
        random_records(np.random.default_rng(subjects), subjects, compartments),
        used_values(compartments, L=lag),
    )
    want = plain_curve(records, values, compartments)
    seen = ~np.isnan(want)
    for ode, tolerance in ((False, 1e-9), (True, 1e-5)):
        got = clinfit.simulate(model_of(compartments, ode), pl.DataFrame(records), set=values)["PRED"].to_numpy()
        np.testing.assert_allclose(got[seen], want[seen], rtol=tolerance, atol=1e-9)


@pytest.mark.parametrize(("compartments", "ode"), [(1, False), (2, False), (3, False), (1, True)])
def test_estimated_timing_gives_the_same_curve_and_exact_gradients(compartments, ode):
    records, values = random_records(np.random.default_rng(11), 6, compartments), used_values(compartments)
    want = plain_curve(records, values, compartments)
    lines = "".join(
        f"\nlog({name}) ~ 1{' + (1 | ID)' * (name in 'CLD')}\nstart {name} = {value}" for name, value in values.items()
    )
    prepared = prepared_model(
        model_of(compartments, ode) + lines, pl.DataFrame(records).with_columns(DV=want + 0.1), tolerance=1e-10
    )
    assert not prepared.layout.events.is_ordered
    np.testing.assert_allclose(
        prepared.curves.at(prepared.guessed_values)[0][~np.isnan(want)], want[~np.isnan(want)], rtol=1e-7, atol=1e-9
    )
    Density(prepared).check_gradient(rtol=1e-4, step=1e-5)


@pytest.mark.parametrize(
    ("compartments", "changes"),
    [
        (1, {"KA": 0.3}),
        (1, {"KA": 0.3 + 1e-9}),
        (1, {"KA": 0.30005}),
        (2, {"KA": -np.linalg.eigvals(rate_matrix(VALUES, 2)[1:3, 1:3]).real.min()}),
        (3, {"Q2": 9.0, "VP2": 30.0}),
        (3, {"Q": 1e-7, "VP": 1e-7 / 0.3}),
    ],
)
def test_values_and_gradients_hold_when_rates_coincide(compartments, changes):
    records, values = random_records(np.random.default_rng(2), 4, compartments), used_values(compartments, **changes)
    want = plain_curve(records, values, compartments)
    lines = "".join(f"\nlog({name}) ~ 1\nstart {name} = {value:.17g}" for name, value in values.items())
    prepared = prepared_model(model_of(compartments) + lines, pl.DataFrame(records).with_columns(DV=want + 0.1))
    np.testing.assert_allclose(
        prepared.curves.at(prepared.guessed_values)[0][~np.isnan(want)], want[~np.isnan(want)], rtol=1e-7
    )  # SciPy's own limit
    density = Density(prepared)
    density.point = density.marginal.population.inside(prepared.guessed_values)
    density.check_gradient()


@pytest.mark.parametrize("lines", ["", "\ndur(depot) = D"])
@pytest.mark.parametrize("elimination", ["cl=CL", "vmax=CL*1e9, km=1e9"])
def test_rows_that_stand_alone_match_one_dose_in_records(lines, elimination):
    time, dose = np.array([5, 0.5, 24, 2, -1, 3.5]), np.array([100, 100, 50, 100, 100, 7.0])
    model = f"y ~ pk(ka=KA, {elimination}, v=V, q=Q, vp=VP, dose=dose, time=time)\nf(depot) = F\nlag(depot) = L{lines}"
    values = {name: value for name, value in used_values(2).items() if name != "R" and (name != "D" or lines)}
    got = clinfit.simulate(model, {"time": time, "dose": dose}, set=values)["PRED"]
    doses = [{"CMT": 1, "AMT": amount, "RATE": -2 if lines else 0} for amount in dose]
    want = [
        from_one_dose(record, since, VALUES, rate_matrix(VALUES, 2)) / 20
        for record, since in zip(doses, time, strict=True)
    ]
    np.testing.assert_allclose(got, want, rtol=1e-5)


def test_occasions_and_changing_covariates_have_exact_gradients():
    table = pl.DataFrame(random_records(np.random.default_rng(5), 6, 2))
    table = table.with_columns(
        DV=pl.when(pl.col("EVID") == 0).then(2.0), OCC=pl.col("TIME") // 6, WT=60 + pl.col("TIME")
    )
    model = """
        DV ~ pk(ka=KA, cl=CL, v=V, q=5, vp=9)
        log(CL) ~ 1 + log(WT/70) + (1 | ID/OCC)
        log(V) ~ 1 + (1 | OCC)
        log(KA) ~ 1
    """
    Density(prepared_model(model + "\ndur(central) = 2\nrate(central) = 20", table)).check_gradient()
