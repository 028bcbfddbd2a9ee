import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from risk_data import random_design
from scipy.optimize import linprog, minimize
from scipy.special import expit
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from clinfit.risk.patients.design import Term
from clinfit.risk.regression.fitter import (
    EXACT,
    FIRTH,
    NO_PENALTY,
    ROUGH,
    Penalty,
    WeightedRows,
    collinear_columns,
    estimate,
    maximise,
)
from clinfit.risk.regression.intervals import likelihood_ratio, profile_limit
from clinfit.risk.scores.selection import BackwardSearch, best_penalty

quick = settings(max_examples=40, derandomize=True, deadline=None)
seeds = st.integers(0, 10**6)


def objective(beta, columns, outcome, penalty):
    logit = beta @ columns
    value = (outcome * logit - np.logaddexp(0, logit)).sum() - penalty.ridge * (beta[1:] ** 2).sum() / 2
    information = columns * expit(logit) * expit(-logit) @ columns.T
    return value + penalty.firth * np.linalg.slogdet(information)[1] / 2


def is_separated(columns, outcome):
    signed = (columns * (2 * outcome - 1)).T
    return -linprog(-signed.sum(axis=0), -signed, np.zeros(len(outcome)), bounds=(-1, 1)).fun > 1e-7


@pytest.mark.parametrize("logit", [-800, -40, -3.3, -1e-9, 0, 0.34657, 1, 17, 699, 1e6])
@pytest.mark.parametrize("outcome", [0, 1])
def test_likelihood_is_accurate_at_any_logit(logit, outcome):
    value, gradient, _ = WeightedRows.of(np.ones((1, 37)), np.full(37, outcome)).derivatives(
        np.arange(1), np.array([logit * 1.0])
    )
    assert value / 37 == pytest.approx(-np.logaddexp(0, logit * (1 - 2 * outcome)), rel=1e-12, abs=1e-14)
    assert gradient[0] / 37 == pytest.approx(outcome - expit(logit), rel=1e-12, abs=1e-15)


@quick
@given(seeds, st.integers(150, 1300), st.integers(1, 11))
def test_random_designs_agree_with_statsmodels(seed, rows, size):
    columns, outcome = random_design(seed, rows, size, 0.3)
    rng = np.random.default_rng(seed)
    weight, offset = rng.integers(1, 4, rows), rng.normal(0, 0.5, rows)
    expected = GLM(outcome, columns.T, Binomial(), offset=offset, freq_weights=weight).fit(tol=1e-13)
    fit = estimate(WeightedRows.of(columns, outcome, weight, offset), np.arange(size + 1))
    assert fit.penalty == NO_PENALTY
    assert fit.beta == pytest.approx(expected.params, abs=1e-8)
    assert fit.covariance == pytest.approx(expected.cov_params(), rel=1e-5, abs=1e-9)
    assert fit.loglik == pytest.approx(expected.llf)


def test_a_large_sample_reaches_its_own_maximum_not_the_pilots():
    columns, outcome = random_design(1, 200_000, 3)
    fit = estimate(WeightedRows.of(columns, outcome), np.arange(4))
    assert np.abs(columns @ (outcome - expit(fit.beta @ columns))).max() < 1e-6


@quick
@given(seeds, st.integers(10, 40), st.integers(1, 5))
def test_firth_steps_in_exactly_when_a_linear_program_finds_separation(seed, rows, size):
    columns, outcome = random_design(seed, rows, size, 1.5)
    assume(np.linalg.matrix_rank(columns) == size + 1)
    sample = WeightedRows.of(columns, outcome)
    fit = estimate(sample, sample.all_columns)
    assert fit.converged
    assert fit.penalty.firth == is_separated(columns, outcome)
    assert profile_limit(sample, fit, 1, -1.96) < fit.beta[1] < profile_limit(sample, fit, 1, 1.96)


def test_firth_adds_a_half_to_each_cell_of_a_table():
    sample = WeightedRows.of(np.array([[1, 1, 1], [0, 0, 1]]), np.array([0, 1, 1]), np.array([9, 3, 5]))
    odds = 3.5 / 9.5, 5.5 / 0.5
    assert estimate(sample, np.arange(2)).beta == pytest.approx(np.log([odds[0], odds[1] / odds[0]]))


@pytest.mark.parametrize("penalty", [NO_PENALTY, FIRTH, Penalty(ridge=4.0)])
def test_fit_limits_and_test_match_a_general_optimiser(penalty):
    columns, outcome = random_design(3, 60, 3)
    sample = WeightedRows.of(columns, outcome)
    fit = maximise(sample, sample.all_columns, penalty)
    best = minimize(lambda beta: -objective(beta, columns, outcome, penalty), np.zeros(4))
    assert fit.beta == pytest.approx(best.x, abs=1e-4)

    def ratio_at(value):
        held = minimize(lambda rest: -objective(np.insert(rest, 2, value), columns, outcome, penalty), np.zeros(3))
        return 2 * (held.fun - best.fun)

    assert [ratio_at(profile_limit(sample, fit, 2, z)) for z in (-2, 2)] == pytest.approx([4, 4], abs=1e-4)
    assert likelihood_ratio(sample, fit, fit.used == 2)[0] == pytest.approx(ratio_at(0), abs=1e-5)


@quick
@given(seeds, st.floats(0.5, 20))
def test_lasso_meets_the_conditions_for_a_maximum(seed, strength):
    columns, outcome = random_design(seed, 120, 9)
    beta = maximise(WeightedRows.of(columns, outcome), np.arange(10), Penalty(lasso=strength)).beta
    gradient, is_kept = columns @ (outcome - expit(beta @ columns)), beta[1:] != 0
    assert gradient[0] == pytest.approx(0, abs=1e-5)
    assert gradient[1:][is_kept] == pytest.approx(strength * np.sign(beta[1:][is_kept]), abs=1e-5)
    assert (np.abs(gradient[1:][~is_kept]) <= strength + 1e-5).all()


@pytest.mark.parametrize("kind", ["ridge", "lasso"])
def test_a_tuned_penalty_predicts_new_patients_better(kind):
    columns, outcome = random_design(5, 5150, 25, 0.15)
    sample, new = WeightedRows.of(columns[:, :150], outcome[:150]), (columns[:, 150:], outcome[150:], NO_PENALTY)
    tuned, plain = best_penalty(sample, sample.all_columns, kind, EXACT), estimate(sample, sample.all_columns)
    assert objective(tuned.beta, *new) > objective(plain.beta, *new) + 100


def test_collinear_columns_are_traced_to_their_sources():
    columns, outcome = random_design(0, 50, 4)
    sample = WeightedRows.of(np.vstack([columns, columns[1] - 2 * columns[3], np.full(50, 7)]), outcome)
    assert collinear_columns(sample, sample.all_columns) == {5: [1, 3], 6: [0]}
    assert estimate(sample, sample.all_columns, start=np.ones(7)).beta[5:].tolist() == [0, 0]


@quick
@given(seeds, st.sampled_from([80, 300, 3000]))
def test_backward_selection_takes_the_steps_of_an_exhaustive_search(seed, rows):
    columns, outcome = random_design(seed, rows, 9, 3 / rows**0.5)
    sample = WeightedRows.of(columns, outcome)
    assume(maximise(sample, sample.all_columns).converged)
    spans = [(1,), (2,), (3, 4, 5), (6,), (7, 8), (9,)]
    terms = [Term(str(span), frozenset([str(span)]), (), span) for span in spans]

    def aic(kept):
        used = np.array([0, *(column for span in kept for column in span)])
        return 2 * len(used) - 2 * maximise(sample, used).loglik

    expected = []
    while spans and aic(best := min(([s for s in spans if s != gone] for gone in spans), key=aic)) < aic(spans):
        expected, spans = [*expected, *(set(spans) - set(best))], best
    exact, rough = (BackwardSearch(sample, terms, [], np.ones(6), None, each).run() for each in (EXACT, ROUGH))
    assert [term.columns for term, _ in exact] == expected
    assert {term.columns for term, _ in rough} == set(expected)
