import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from clinfit.risk.outcomes.concordance import binary_concordance, delong
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.performance.curves import performance_curves
from clinfit.risk.performance.measures import hosmer_lemeshow, measure, with_limits
from clinfit.risk.performance.sample_size import rows_needed


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(6, 80))
def test_c_and_its_variance_match_a_count_of_all_pairs(seed, rows):
    rng = np.random.default_rng(seed)
    logit, outcome = rng.normal(size=rows).round(1), np.r_[0, 0, 1, 1, rng.integers(2, size=rows - 4)].astype(float)
    wins = (np.sign(logit[outcome == 1][:, None] - logit[outcome == 0]) + 1) / 2
    variance = sum(wins.mean(axis=axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    c, influence = delong(logit, outcome)
    assert (c, influence @ influence) == pytest.approx((wins.mean(), variance))
    weight = rng.integers(1, 4, rows).astype(float)
    weighted = np.average(wins, weights=np.outer(weight[outcome == 1], weight[outcome == 0]))
    assert binary_concordance(logit, np.argsort(logit), outcome, weight) == pytest.approx(weighted)


def test_delong_holds_at_a_million_rows():
    rng = np.random.default_rng(0)
    outcome = (np.arange(1_000_000) % 4 == 0).astype(float)
    c, influence = delong(rng.normal(size=len(outcome)) + outcome, outcome)
    variance = influence @ influence
    true = stats.norm.cdf(0.5**0.5)
    both = stats.multivariate_normal.cdf([0.5**0.5] * 2, cov=[[1, 0.5], [0.5, 1]])
    assert variance == pytest.approx((both - true**2) * (1 / 250_000 + 1 / 750_000), rel=0.01)
    assert abs(c - true) < 3 * variance**0.5


def test_calibration_finds_a_known_distortion():
    rng = np.random.default_rng(1)
    logit = rng.normal(-1, 1.5, 60_000)
    outcome = (rng.random(len(logit)) < expit(0.3 + 0.6 * logit)).astype(float)
    found = with_limits(measure(logit, Outcome(outcome)), 3)
    assert found.slope_lower < 0.6 < found.slope_upper < 0.65
    assert found.intercept_lower < 0.3 < found.intercept_upper
    assert expit(logit + found.calibration_in_the_large).sum() == pytest.approx(outcome.sum())
    assert found.observed_over_expected == pytest.approx(outcome.sum() / expit(logit).sum())
    drawn = performance_curves(logit, Outcome(outcome), 2)
    risk = np.array(drawn.calibration.predicted)
    assert drawn.calibration.observed == pytest.approx(expit(0.3 + 0.6 * np.log(risk / (1 - risk))), abs=0.02)
    threshold = drawn.decision.threshold[20]
    gain = np.where(outcome, 1, -threshold / (1 - threshold))
    assert drawn.decision.score[20] == pytest.approx((gain * (expit(logit) >= threshold)).mean())
    assert drawn.decision.everyone[20] == pytest.approx(gain.mean())
    assert np.trapezoid(drawn.roc.true_positive, drawn.roc.false_positive) == pytest.approx(found.c, abs=1e-3)


def test_hosmer_lemeshow_rejects_true_risks_at_its_nominal_rate():
    rng = np.random.default_rng(2)
    logit = rng.normal(size=500)
    draws = (rng.random((400, 500)) < expit(logit)).astype(float)
    ps = [hosmer_lemeshow(expit(logit), outcome, fitted_here=False)[2] for outcome in draws]
    assert stats.kstest(ps, "uniform").pvalue > 0.01


def test_rileys_criteria_match_the_worked_example_of_pmsampsize():
    greatest = Outcome(1.0 * (np.arange(1000) < 174)).greatest_r2()
    assert rows_needed(24, 0.288, greatest, 0.174 * 0.826) == {"shrinkage": 623, "optimism": 662, "overall_risk": 221}


def test_a_variance_of_zero_gives_no_interval():
    logit = np.array([-1.0, -0.5, 0.5, 1.0])
    separated, all_events = (
        with_limits(measure(logit, Outcome(outcome)), 1.96) for outcome in (1.0 * (logit > 0), np.ones(4))
    )
    assert separated.with_limits("c") == pytest.approx((1, np.nan, np.nan), nan_ok=True)
    assert all_events.with_limits("observed_over_expected") == pytest.approx((2, np.nan, np.nan), nan_ok=True)
