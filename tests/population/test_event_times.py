import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

import clinfit
from clinfit import ClinfitError

MANY = 3000


def is_like(times, events, survival, points):
    """Whether the share still free at each point, which nothing censors before, is the expected one."""
    shares = [np.mean((np.asarray(times) > point) | (np.asarray(events) == 0)) for point in points]
    return shares == pytest.approx([survival(point) for point in points], abs=0.03)


@pytest.mark.parametrize(
    ("right", "exact"),
    [
        ("gamma(0.4, 2)", stats.gamma(0.4, scale=0.5)),
        ("loglogistic(3, 0.5)", stats.fisk(3, scale=0.5)),
        ("hazard(0.15*t^(0.15 - 1))", stats.weibull_min(0.15)),
        ("hazard(0.2*exp(3*t))", stats.gompertz(0.2 / 3, scale=1 / 3)),
    ],
)
def test_simulated_times_follow_their_hazard(right, exact):
    rows = clinfit.simulate(f"Surv(days/365, died) ~ {right}", {"days": np.full(MANY, 730.0)}, seed=1)
    assert is_like(rows["days"] / 365, rows["died"], exact.sf, exact.ppf([0.05, 0.2, 0.4, 0.6]))
    assert (rows.filter(died=0)["days"] == 730).all()


def level(t, dose=10):
    return sum(dose * np.exp(-0.5 * (t - given)) for given in (0, 4, 8) if t >= given)


def survival_on(dose, end, start=0):
    return np.exp(-integrate.quad(lambda t: 0.03 * level(t, dose), start, end, points=[4, 8])[0])


def regimens(doses, **columns):
    count = len(doses)
    given = pl.DataFrame({"ID": np.arange(count), "TIME": 0.0, "AMT": doses, "ADDL": 2, "II": 4})
    return pl.concat([given, pl.DataFrame({"ID": np.arange(count), **columns})], how="diagonal_relaxed").sort(
        "ID", "TIME"
    )


def test_events_among_dosing_records_come_with_the_doses_and_can_be_fitted():
    model = "Surv(TIME, status == 2) ~ hazard(b*pk(cl=0.5, v=1))\nlog(b) ~ 1"
    rows = clinfit.simulate(model, regimens([10] * MANY, TIME=12.0), set={"b": 0.03}, seed=1)
    ends = rows.filter(pl.col("status").is_not_null())
    assert len(ends) == MANY == len(rows) / 2
    assert is_like(ends["TIME"], ends["status"], lambda t: survival_on(10, t), [1, 3.9, 5, 8.5, 11.9])
    fit = clinfit.fit(model, rows.drop("central"), method="ml", seed=1)
    [b] = fit.summary()["estimate"]
    assert b == pytest.approx(0.03, rel=0.06)
    found = clinfit.predict(fit, regimens([5, 20], TIME=1.0).filter(TIME=0), times=[6, 12], given=2)
    want = [survival_on(dose * b / 0.03, end, 2) for dose in (5, 20) for end in (6, 12)]
    np.testing.assert_allclose(found["estimate"], want, rtol=1e-6)


def test_repeated_events_split_their_rows_and_a_first_event_ends_them():
    design = {"id": np.repeat(np.arange(MANY), 2), "a": [0, 1] * MANY, "b": [1, 3] * MANY, "x": [1, 0.5] * MANY}
    rows = clinfit.simulate('Surv(a, b, e, type="repeated") ~ hazard(x)', design, seed=1)
    counts = rows.group_by("id").agg(pl.sum("e"), (pl.col("b") - pl.col("a")).sum())
    assert (counts["e"].mean(), counts["e"].var()) == pytest.approx((2, 2), rel=0.08)
    np.testing.assert_allclose(counts["b"], 3)
    last = clinfit.simulate("Surv(a, b, e) ~ hazard(x)", design, seed=1).group_by("id").agg(pl.max("b"), pl.sum("e"))
    assert last["e"].max() == 1
    assert is_like(last["b"], last["e"], lambda t: np.exp(-min(t, 1) - 0.5 * max(t - 1, 0)), [0.5, 1.5, 2.9])


def test_competing_events_are_simulated_and_predicted_as_cumulative_incidences():
    model = 'Surv(time, why == "a") ~ weibull(k, 1)\nSurv(time, why == "b") ~ exponential(r)'
    rows = clinfit.simulate(model, {"time": np.full(MANY, 2.0)}, set={"k": 0.5, "r": 1}, seed=1)

    def incidence(k, r, end):
        return integrate.quad(lambda t: r * np.exp(-(t**k) - r * t), 0, end)[0]

    assert (rows["why"] == "b").mean() == pytest.approx(incidence(0.5, 1, 2), abs=0.03)
    fit = clinfit.fit(model, rows, method="ml", seed=1)
    free, first, second = clinfit.predict(fit, {"id": [1]}, times=1.5)["estimate"]
    assert second == pytest.approx(incidence(*fit.summary()["estimate"], 1.5), rel=1e-3)
    assert free + first + second == pytest.approx(1)


def test_a_tables_own_events_do_not_shorten_its_simulated_follow_up():
    rng = np.random.default_rng(1)
    time, end = rng.exponential(size=MANY), rng.uniform(0, 3, MANY)
    table = {"time": np.minimum(time, end), "e": time < end}
    rows = clinfit.simulate("Surv(time, e) ~ exponential(1)", table, seed=1)
    assert rows["e"].mean() == pytest.approx(table["e"].mean(), abs=0.03)


def test_events_within_intervals_are_found_at_the_tables_visits():
    line = 'Surv(l, r, type="interval2") ~ exponential(0.5)'
    rows = clinfit.simulate(line, {"l": [0, 1, 2, 3] * 700, "r": [1, 2, 3, None] * 700}, seed=1)
    shares = rows["l"].value_counts(normalize=True).sort("l")["proportion"]
    np.testing.assert_allclose(shares, -np.diff([*np.exp(-0.5 * np.arange(4)), 0]), atol=0.03)


JOINT = """
y ~ normal(a, 0.5)
Surv(time, e)[visit == 0] ~ hazard(h*exp(a))
a ~ 1 + (1 | id)
log(h) ~ 1
fix a = 0
fix sd(a|id) = 1
"""


@pytest.fixture(scope="module")
def joint():
    design = {"id": np.repeat(np.arange(400), 3), "visit": [0, 1, 2] * 400, "time": [3.0] * 1200}
    rows = clinfit.simulate(JOINT, design, set={"h": 0.3}, seed=2)
    rows = rows.drop("a", "IPRED")
    return clinfit.fit(
        JOINT, rows.filter(pl.col("visit") < pl.col("time").max().over("id")), method="importance", seed=1
    )


def test_simulate_says_that_measurements_go_on_after_an_event(caplog):
    rows = clinfit.simulate(JOINT, {"id": [1, 1], "visit": [0, 2], "time": [3.0, 3.0]}, set={"h": 1000}, seed=1)
    assert rows["time"][0] < 2
    assert rows["y"].count() == 2
    assert "Measurements are simulated after an event" in caplog.text


def test_a_new_subjects_survival_is_averaged_over_the_effects_that_its_levels_allow(joint):
    [h] = joint.summary()["estimate"]

    def survival(t, effect):
        return effect.expect(lambda a: np.exp(-h * np.exp(a) * t), lb=-8, ub=8)

    patient = {"id": ["new"] * 2, "visit": [0, 1], "y": [1.5, 1.0]}
    updated = stats.norm(2.5 * 4 / 9, 1 / 3)
    [found] = clinfit.predict(joint, patient, times=2, given=1)["estimate"]
    assert found == pytest.approx(survival(2, updated) / survival(1, updated), abs=0.01)
    [unseen] = clinfit.predict(joint, {"visit": [0]}, times=2).rows(named=True)
    assert unseen["estimate"] == pytest.approx(survival(2, stats.norm()), abs=0.01)
    assert 0.03 < unseen["upper"] - unseen["lower"] < 0.11  # of the average, and not of all subjects
    with pytest.raises(ClinfitError, match="--given"):
        clinfit.predict(joint, patient, times=2)


def test_a_right_joint_model_passes_its_checks_though_the_sickest_drop_out(joint):
    assert clinfit.check(joint, replicates=300).attention == []


def test_the_check_draws_kaplan_and_meiers_curve_and_sees_a_wrong_hazard(tmp_path):
    rng = np.random.default_rng(1)
    time, end = rng.weibull(2.5, 200), rng.uniform(0, 3, 200)
    table = {"time": np.minimum(time, end), "e": time < end}
    right, wrong = (clinfit.fit(f"Surv(time, e) ~ {law}", table, seed=1) for law in ("weibull(k, s)", "exponential(r)"))
    checks = clinfit.check(right)
    curve = pl.DataFrame(checks.to_dict()["survival"][0]["curve"])
    exact = stats.ecdf(stats.CensoredData.right_censored(table["time"], ~table["e"])).sf
    np.testing.assert_allclose(curve["observed"], exact.evaluate(curve["time"]), atol=1e-12)
    assert curve["observed"].is_between(curve["lower"], curve["upper"]).mean() > 0.9
    assert checks.attention == []
    assert "come at other times" in clinfit.check(wrong).attention[0]
    assert clinfit.compare({"wrong": wrong, "right": right}).to_dict()["fits"][0]["name"] == "right"
    right.save(tmp_path / "fit.nc")
    clinfit.load(tmp_path / "fit.nc").report(tmp_path / "fit.html")
    assert "Kaplan and Meier" in (tmp_path / "fit.html").read_text("utf-8")
    in_days = clinfit.fit("Surv(365*time, e) ~ exponential(r)", table, seed=1)
    with pytest.raises(ClinfitError, match="different observations"):
        clinfit.compare(wrong, in_days)


def test_a_study_recovers_a_hazard_ratio():
    model = "Surv(time, e) ~ exponential(r)\nlog(r) ~ x"
    design = {"time": [2.0] * 300, "x": [0, 1] * 150}
    study = clinfit.study(model, design, set={"r": 1, "r[x]": -0.5}, replicates=12, method="ml", seed=1, threads=1)
    assert abs(study.summary().filter(parameter="r[x]")["bias"].item()) < 0.12
