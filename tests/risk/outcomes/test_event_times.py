"""Each measure of event times against its plain twin, with heavy ties, heavy censoring and competing events."""

import numpy as np
import plain_cox
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from risk_data import followed
from scipy import stats

from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.performance.centres import pool
from clinfit.risk.performance.curves import performance_curves
from clinfit.risk.performance.measures import Measured, measure

HORIZON = 2.0


def event_times(frame):
    time, status = frame["years"].to_numpy(), frame["status"].to_numpy()
    return EventTimes(1.0 * (status == 1), time, status == 2, HORIZON), time, status


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.2]), st.sampled_from([0.1, 0.8]), st.sampled_from([0.01, 1]))
def test_c_the_risk_and_the_brier_score_match_their_definitions(seed, competing, censoring, round_to):
    frame = followed(70, seed, competing, censoring, round_to)
    (outcome, time, status), index = event_times(frame), frame["age"].to_numpy() // 4 / 10 - 3
    found, risk = measure(index, outcome), -np.expm1(-np.exp(index))
    assert found["c"].value == pytest.approx(plain_cox.concordance(index, time, status))
    assert found["uno_c"].value == pytest.approx(plain_cox.concordance(index, time, status, HORIZON, 2))
    observed = plain_cox.incidence(HORIZON, time, status)
    assert np.exp(found["observed_over_expected"].value) == pytest.approx(observed / risk.mean())
    is_known = (status > 0) | (time >= HORIZON)
    weight = is_known / np.array([plain_cox.followed_until(min(t, HORIZON), time, status) for t in time])
    had_event = (status == 1) & (time <= HORIZON)
    assert (weight * had_event).mean() == pytest.approx(observed)
    assert found["brier"].value == pytest.approx((weight * (had_event - risk) ** 2).mean())
    counts = np.random.default_rng(seed).integers(0, 3, 70).astype(float)
    weighted, plain = outcome.weighted_concordances(index, np.stack([counts, np.ones(70)]))
    assert plain["uno_c"] == pytest.approx(found["uno_c"].value)
    assert weighted["c"] == pytest.approx(plain_cox.concordance(index, time, status, weight=counts))


@pytest.mark.parametrize("competing", [0, 0.2])
def test_a_rows_influence_on_c_is_the_slope_in_its_weight(competing):
    frame = followed(40, 1, competing)
    (outcome, time, status), index = event_times(frame), frame["age"].to_numpy() // 5
    for row in range(0, 40, 5):
        nudge = 1e-5 * (np.arange(40) == row)
        ends = [plain_cox.concordance(index, time, status, weight=1 + side * nudge) for side in (1, -1)]
        assert outcome.concordances(index)["c"].influence[row] == pytest.approx((ends[0] - ends[1]) / 2e-5, abs=1e-8)


def test_c_holds_where_the_tree_has_several_levels():
    rng = np.random.default_rng(0)
    index, time = rng.normal(size=40_000), rng.normal(size=40_000)
    outcome = EventTimes(np.ones(40_000), np.exp(time - index), np.zeros(40_000, bool), 1.0)
    assert outcome.concordances(index)["c"].value == pytest.approx((1 - stats.kendalltau(index, outcome.time)[0]) / 2)


def test_the_variance_of_the_observed_risk_is_its_scatter_over_studies():
    found = [event_times(followed(150, seed, 0.2, 0.5))[0].observed_risk(np.ones(150)) for seed in range(500)]
    risks, variances = np.array(found).T
    assert variances.mean() == pytest.approx(risks.var(), rel=0.15)


def test_true_risks_are_calibrated_under_heavy_censoring():
    frame = followed(30_000, 2, censoring=0.8, round_to=1e-4)
    index = np.log(0.15 * HORIZON) + 0.04 * (frame["age"].to_numpy() - 60) + 0.4 * (frame["grade"].to_numpy() - 2)
    outcome, risk = event_times(frame)[0], -np.expm1(-np.exp(index))
    found, curves = measure(index, outcome), performance_curves(index, outcome, 2)
    for name, ideal in {"slope": 1, "intercept": 0, "calibration_in_the_large": 0, "observed_over_expected": 0}.items():
        assert abs(found[name].value - ideal) < 3 * found[name].variance ** 0.5
    assert found["brier"].value == pytest.approx((risk * (1 - risk)).mean(), rel=0.03)
    assert curves.calibration.observed == pytest.approx(curves.calibration.predicted, rel=0.12)
    assert curves.groups.observed == pytest.approx(curves.groups.predicted, rel=0.15)
    threshold = curves.decision.threshold[25]
    gain = (risk - (1 - risk) * threshold / (1 - threshold)) * (risk >= threshold)
    assert curves.decision.score[25] == pytest.approx(gain.mean(), abs=0.01)


def test_pooling_maximises_the_restricted_likelihood_and_its_range_covers_a_new_centre():
    rng, covered = np.random.default_rng(3), 0
    for _ in range(300):
        variances = rng.uniform(0.02, 0.2, 15)
        values = rng.normal(1, np.sqrt(variances + 0.25))
        found = pool(list(map(Measured, values, variances)), 0.95, np.asarray)
        covered += found.new_lower < rng.normal(1, 0.5) < found.new_upper
    assert 0.9 < covered / 300 < 0.98
    weights = 1 / (variances + np.linspace(0, 1.5, 3001)[:, None] ** 2)
    means = (weights * values).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    heights = (np.log(weights) - weights * (values - means) ** 2).sum(axis=1) - np.log(weights.sum(axis=1))
    assert (found.tau, found.estimate) == pytest.approx((heights.argmax() / 2000, means[heights.argmax(), 0]), abs=1e-3)
