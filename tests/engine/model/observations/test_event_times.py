from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from engine_shortcuts import Density, prepared_model, row_log_likelihood
from scipy import integrate, stats

import clinfit
from clinfit import ClinfitError

A, B = 1.7, 0.6
PRIORS = f"\nprior a ~ lognormal(log({A}), 0.1)\nprior b ~ lognormal(log({B}), 0.1)"
LIFETIMES = {
    "weibull(a, b)": stats.weibull_min(A, scale=B),
    "loglogistic(a, b)": stats.fisk(A, scale=B),
    "gompertz(a, b)": stats.gompertz(B / A, scale=1 / A),
    "exponential(a*b)": stats.expon(scale=1 / (A * B)),
    "lognormal(a, b)": stats.lognorm(B, scale=np.exp(A)),
    "gamma(a, b)": stats.gamma(A, scale=1 / B),
}
SPELLS = {
    "start": np.array([0, 0, 0.2, 1, 0, 0]),
    "stop": np.array([0.3, 2, 0.7, 3, 1e-9, 40]),
    "e": [1, 0, 1, 0, 1, 1],
}


def log_likelihood(line, data):
    return row_log_likelihood(line + PRIORS, data, a=A, b=B)


def area(hazard, low, high, points=()):
    """By SciPy's quadrature on the log scale of time, which takes any integrable power at 0."""
    ends = np.log([max(low, 1e-200), *(p for p in sorted([1e-20, 1e-3, *points]) if low < p < high), high])
    over_log_time = partial(integrate.quad, lambda u: hazard(np.exp(u)) * np.exp(u), epsabs=0, epsrel=1e-11)
    return sum(over_log_time(*piece)[0] for piece in pairwise(ends))


@pytest.mark.parametrize("law", LIFETIMES)
def test_lifetimes_match_scipy_with_late_entry_and_in_far_tails(law):
    exact, stop = LIFETIMES[law], SPELLS["stop"]
    log_survival = exact.logsf(stop) if "gompertz" not in law else -B / A * np.expm1(A * stop)
    want = np.where(SPELLS["e"], exact.logpdf(stop), log_survival) - exact.logsf(SPELLS["start"])
    np.testing.assert_allclose(log_likelihood(f"Surv(start, stop, e) ~ {law}", SPELLS), want, rtol=1e-10)


def test_a_gompertz_hazard_may_fall_or_stay_level():
    data = {"time": [0.5, 30.0], "e": [1, 0]}
    for shape in (-0.4, 1e-7, 0):
        cumulative = B * (np.expm1(shape * np.array(data["time"])) / shape if shape else np.array(data["time"]))
        got = row_log_likelihood("Surv(time, e) ~ gompertz(shape, rate)", data, shape=shape, rate=B)
        np.testing.assert_allclose(got, [np.log(B) + shape * 0.5, 0] - cumulative, rtol=1e-12)


def bateman(t, ka=30.0, k=A):
    return 5 * ka / (ka - k) * (np.exp(-k * t) - np.exp(-ka * t))


HAZARDS = {
    "a*t^(b/6 - 1)": (lambda t: A * t ** (B / 6 - 1), ()),
    "a*(t/b)^(b - 1)*exp(-t/a)": (lambda t: A * (t / B) ** (B - 1) * np.exp(-t / A), ()),
    "b*t^(3*a) + 1/sqrt(t)": (lambda t: B * t ** (3 * A) + t**-0.5, ()),
    "ifelse(t < b, a, 0.1) + max(t - a, 0)": (lambda t: (A if t < B else 0.1) + max(t - A, 0), (A, B)),
    "b + exp(-(10*(t - 9*a))^2)": (lambda t: B + np.exp(-((10 * (t - 9 * A)) ** 2)), (14, 9 * A, 17)),
    "exp(b*sin(a*t))": (lambda t: np.exp(B * np.sin(A * t)), range(1, 40, 4)),
    "0.01*exp(b*pk(ka=30, cl=a, v=1, dose=5, time=t))": (lambda t: 0.01 * np.exp(B * bateman(t)), (0.1, 3)),
}


@pytest.mark.parametrize("written", HAZARDS)
def test_a_written_hazard_matches_quadrature(written):
    hazard, points = HAZARDS[written]
    rows = zip(*SPELLS.values(), strict=True)
    want = [event * np.log(hazard(stop)) - area(hazard, start, stop, points) for start, stop, event in rows]
    np.testing.assert_allclose(log_likelihood(f"Surv(start, stop, e) ~ hazard({written})", SPELLS), want, 2e-7, 1e-14)


@pytest.mark.parametrize("right", ["weibull(a, b)", "hazard(a/b*(t/b)^(a - 1))"])
def test_intervals_may_be_open_at_either_end_or_exact(right):
    data = {"left": [0.2, None, 0, 0.5, 0.5, 0.4, 9], "right": [0.9, 0.3, 0.3, None, np.inf, 0.4, 9.5]}
    exact, line = LIFETIMES["weibull(a, b)"], f'Surv(left, right, type="interval2") ~ {right}'
    want = [exact.sf(0.2) - exact.sf(0.9), *[exact.cdf(0.3)] * 2, *[exact.sf(0.5)] * 2, exact.pdf(0.4)]
    np.testing.assert_allclose(log_likelihood(line, data), np.log([*want, exact.sf(9) - exact.sf(9.5)]), rtol=1e-8)
    Density(prepared_model(line + PRIORS, data)).check_gradient()


RECORDS = {
    "ID": [1, 1, 1, 1, 2, 2, 2],
    "TIME": [0, 3, 5, 9, 0, 0.2, 7],
    "AMT": [5, 0, 0, 0, 5, 0, 0],
    "ADDL": [3, 0, 0, 0, 1, 0, 0],
    "II": [2, 0, 0, 0, 4, 0, 0],
    "x": [0, 0, 1, 1, 1, 1, 0],
    "died": [None, 0, None, 1, None, None, 0],
}


@pytest.mark.parametrize(
    "kinetics",
    ["C = pk(ka=30, cl=a, v=1)", "d/dt(depot) = -30*depot\nd/dt(C) = 30*depot - a*C"],
    ids=["closed form", "solver"],
)
def test_a_hazard_follows_lagged_doses_and_changing_covariates(kinetics):
    model = f"Surv(TIME, died) ~ hazard(0.1*t^(b - 1)*exp(b*C + x))\n{kinetics}\nlag(depot) = b/2"

    def expected(doses, x_at, low, high, event):
        def hazard(t):
            level = sum(bateman(t - dose - B / 2) for dose in doses if t > dose + B / 2)
            return 0.1 * t ** (B - 1) * np.exp(B * level + x_at(t))

        return event * np.log(hazard(high)) - area(hazard, low, high, [0.2, *(dose + B / 2 for dose in doses)])

    first = [expected([0, 2, 4, 6], lambda t: t > 3, *window) for window in [(0, 3, 0), (3, 9, 1)]]
    want = [0, first[0], 0, first[1], 0, 0, expected([0, 4], lambda t: t <= 0.2, 0, 7, 0)]
    np.testing.assert_allclose(log_likelihood(model, RECORDS), want, rtol=1e-7 if "pk" in kinetics else 2e-5)
    Density(prepared_model(model + PRIORS, RECORDS)).check_gradient(rtol=2e-4, step=1e-4)


def test_the_time_since_a_dose_runs_within_a_hazard():
    got = log_likelihood(
        "Surv(TIME, died) ~ hazard(a*time_since_dose + b*(time_since_dose < 1))\nC = pk(cl=1, v=1)", RECORDS
    )
    assert got[6] == pytest.approx(-A * (4**2 + 3**2) / 2 - 2 * B)
    assert got[3] == pytest.approx(np.log(3 * A) - A * (2**2 - 1 + 2**2 + 3**2) / 2 - 2 * B)


def test_repeated_events_and_late_entry_on_records():
    data = RECORDS | {"died": [None, 1, 1, 0, None, None, 1], "entry": [1, 1, 1, 1, 2, 2, 2]}
    got = log_likelihood("Surv(entry, TIME, died) ~ hazard(a*t + 0*b*pk(cl=1, v=1) + b)", data)
    cumulative = lambda low, high: A * (high**2 - low**2) / 2 + B * (high - low)  # noqa: E731
    want = [np.log(3 * A + B) - cumulative(1, 3), np.log(5 * A + B) - cumulative(3, 5), -cumulative(5, 9)]
    np.testing.assert_allclose(got[1:4], want, rtol=1e-10)
    assert got[6] == pytest.approx(np.log(7 * A + B) - cumulative(2, 7))


def test_competing_risks_are_each_cause_with_the_others_censored():
    data = {"time": [1.0, 2, 3, 4, 5, 6], "cause": ["none", "relapse", "death", "relapse", "relapse", "none"]}
    model = 'Surv(time, cause == "relapse") ~ exponential(a)\nSurv(time, cause == "death") ~ hazard(b)\nlog(b) ~ 1'
    fit = clinfit.fit(model, data, method="ml", seed=1)
    assert dict(fit.summary().select("parameter", "estimate").rows()) == pytest.approx(
        {"a": 3 / 21, "b": 1 / 21}, rel=1e-5
    )


@pytest.mark.parametrize("right", ["weibull(k, scale)\nlog(scale) ~ 1", "hazard(h*k*t^(k - 1))\nlog(h) + log(k) ~ 1"])
def test_the_unit_of_time_changes_nothing(right):
    time = stats.weibull_min(2.5).rvs(80, random_state=1)
    want = stats.weibull_min.fit(stats.CensoredData.right_censored(np.minimum(time, 1), time > 1), floc=0)[0]
    for unit in (1e-4, 3e7):
        data = {"time": unit * np.minimum(time, 1), "e": time <= 1}
        fit = clinfit.fit(f"Surv(time, e) ~ {right}", data, method="ml", seed=1)
        assert fit.converged
        assert dict(fit.summary().select("parameter", "estimate").rows())["k"] == pytest.approx(want, rel=1e-3)


@pytest.mark.parametrize("right", ["h*k*t^(k - 1))\nlog(h) + log(k) ~ 1", "exp(b + (k - 1)*log(t)))\nb + log(k) ~ 1"])
def test_the_default_prior_of_a_baseline_does_not_hold_its_shape_near_one(right):
    time = stats.weibull_min(2.5).rvs(40, random_state=1)
    fit = clinfit.fit(f"Surv(time, e) ~ hazard({right}", {"time": 1000 * time, "e": [1] * 40}, draws=500, seed=1)
    assert fit.to_dict()["parameters"]["k"]["median"] == pytest.approx(stats.weibull_min.fit(time, floc=0)[0], rel=0.05)


VISITS = {"id": [1, 1, 2, 2], "year": [0, 1, 0, 2], "y": [1, 2, 2, 4], "time": [3, 3, 5, 5], "e": [1, 1, 0, 0]}
JOINT = "y ~ normal(m, s)\nm = a + b*year\nlog(a) + log(b) ~ 1\n"


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        ("Surv(time, e)", {"time": [1, 2], "e": [1, 2]}, "as in `e == 2`"),
        ("Surv(time, e)", {"time": [1, 2], "e": ["alive", "dead"]}, 'as in `e == "dead"`'),
        ("Surv(time, e)", {"time": [1, 2], "e": [1, None]}, "unknown whether the event happened"),
        ('Surv(time, e == "dead")', {"time": [1, 2], "e": ["dead", None]}, "unknown whether the event happened"),
        ("Surv(time, e)", {"time": [1, None], "e": [1, 0]}, "a time is missing"),
        ("Surv(time, CNSR)", {"time": [1, 2], "CNSR": [1, 0]}, "write `CNSR == 0`"),
        ("Surv(time, e == 3)", {"time": [1, 2], "e": [1, 2]}, "No row has this event"),
        ("Surv(time, e)", {"time": [1, -2], "e": [1, 0]}, "cannot be negative"),
        ("Surv(time, e)", {"time": [0, 2], "e": [1, 0]}, "no time at risk"),
        ("Surv(s, time, e)", {"s": [0, 3], "time": [1, 2], "e": [1, 0]}, "stops before it starts"),
        ("Surv(time, e)", VISITS, "count once for each row"),
        (JOINT + "Surv(time, e)[year == 0] ~ hazard(exp(m))", VISITS, "write `t` for it"),
        ("y ~ a*t\nlog(a) ~ 1\nSurv(time, e)[year == 0] ~ hazard(a)", VISITS, "only inside a hazard"),
        ("Surv(TIME, DV)", {"ID": [1, 1, 2], "TIME": [1, 2, 3], "DV": [0, 1, 0]}, "as visits do"),
        ("Surv(time, e) ~ hazard(h*t)\nh ~ 1", {"time": [1, 2], "e": [1, 0], "t": [0, 1]}, "Rename that column"),
        ("Surv(time/7, e) ~ hazard(h*time)\nh ~ 1", {"time": [1, 2], "e": [1, 0]}, "this line's outcome"),
        ("Surv(time, e) ~ year", VISITS, "For a regression"),
        ("Surv(TIME, died) ~ exponential(pk(cl=k, v=1))\nk ~ 1", RECORDS, "Write the hazard itself"),
        ("Surv(x + 1, died)[AMT == 0 and died >= 0] ~ hazard(pk(cl=k, v=1))\nk ~ 1", RECORDS, "its row's TIME"),
        ("Surv(TIME, x) ~ hazard(pk(cl=k, v=1))\nk ~ 1", RECORDS | {"x": [0, 1, 0, 0, 0, 0, 0]}, "an earlier row"),
        ("Surv(TIME, died) ~ hazard(pk(cl=k, v=1))\nk ~ 1", RECORDS | {"EVID": [1, 0, 3, 0, 1, 0, 0]}, "afresh"),
    ],
)
def test_what_could_be_misread_is_refused(model, data, words):
    with pytest.raises(ClinfitError, match=words):
        prepared_model(model if "~" in model else f"{model} ~ exponential(rate)", data)
