"""Cox scores against the plain formulas and statsmodels, and the rest of the pipeline on event times."""

import numpy as np
import plain_cox
import polars as pl
import pytest
from risk_data import blanked, followed
from scipy import optimize, stats
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import survdiff

from clinfit import ClinfitError, risk
from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.regression import fitter

FRAME = followed()
FORMULA = "Surv(years, status == 1) ~ age + grade"


def arrays(frame):
    return frame["years"].to_numpy(), frame["status"].to_numpy(), frame.select("age", "grade").to_numpy() - [60, 2]


def fit(frame=FRAME, formula=FORMULA, **options):
    return risk.fit(frame, formula, **{"horizon": 2, "bootstrap": 0, "seed": 1} | options)


def maximum(objective):
    return optimize.minimize(lambda beta: -objective(beta), [0.0, 0.0], method="Nelder-Mead", tol=1e-9).x


def test_coefficients_errors_and_profile_limits_match_statsmodels():
    (time, status, x), found = arrays(FRAME), fit().summary()
    model = PHReg(time, x, status, ties="efron")
    reference = model.fit()
    assert found["estimate"].to_list() == pytest.approx(reference.params, rel=1e-6)
    assert found["se"].to_list() == pytest.approx(reference.bse, rel=1e-6)
    at_limit = optimize.minimize_scalar(lambda grade: -model.loglike(np.array([found["upper"][0], grade]))).fun
    assert 2 * (reference.llf + at_limit) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-3)


@pytest.mark.parametrize("competing", [0, 0.15])
def test_the_risk_is_that_of_the_plain_baseline(competing):
    frame = followed(120, 3, competing)
    (time, status, x), score = arrays(frame), fit(frame, competing="status == 2" if competing else None)
    steps = list(plain_cox.efron_steps(time, status))
    beta = maximum(lambda beta: plain_cox.partial_likelihood(steps, x, beta))
    assert score.summary()["estimate"].to_list() == pytest.approx(beta, rel=1e-5)
    baseline = sum(1 / (weights @ np.exp(x @ beta)) for when, weights, _ in steps if when <= 2)
    assert score.predict(frame)["risk"].to_list() == pytest.approx(-np.expm1(-baseline * np.exp(x @ beta)), rel=1e-5)


def test_a_group_with_no_event_gets_firths_penalty():
    frame = followed(60, 4).with_columns(grade=(pl.col("status") == 0) & (pl.col("age") < 55)).cast({"grade": int})
    (time, status, x), score = arrays(frame), fit(frame)
    steps = list(plain_cox.efron_steps(time, status))

    def penalised(beta):
        return (
            plain_cox.partial_likelihood(steps, x, beta)
            + np.linalg.slogdet(plain_cox.information(steps, x, beta))[1] / 2
        )

    assert score.findings["penalty"] == "firth"
    assert score.summary()["estimate"].to_list() == pytest.approx(maximum(penalised), rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"competing": "status == 2"}, {"patient": "person"}])
def test_a_risks_interval_is_as_wide_as_its_scatter_over_studies(options):
    rows, patient = [], {"age": [70], "grade": [2]}
    for seed in range(60):
        frame = followed(200, seed, 0.15 if "competing" in options else 0).with_row_index("person")
        frame = pl.concat([frame] * 3) if "patient" in options else frame
        rows.append(fit(frame, threads=1, **options).predict(patient).select("risk", "upper").row(0))
    index, upper = np.log(-np.log1p(-np.array(rows))).T
    assert (upper - index).mean() / 1.96 == pytest.approx(index.std(), rel=0.25)


def test_the_test_of_proportional_hazards_is_the_plain_score_test():
    (time, status, x), found = arrays(FRAME), fit().findings
    beta, steps = [row["estimate"] for row in found["coefficients"].values()], list(plain_cox.efron_steps(time, status))
    clock = np.array([plain_cox.incidence(when - 0.5, time, status) for when, _, _ in steps])
    score, information = np.zeros(4), np.zeros((4, 4))
    for g, step in zip(clock - clock.mean(), steps, strict=True):
        score += np.kron([1, g], step[2] @ x - np.average(x, axis=0, weights=step[1] * np.exp(x @ beta)))
        information += np.kron(np.outer([1, g], [1, g]), plain_cox.information([step], x, beta))
    tests = found["proportional_hazards"]
    assert tests["All together"]["statistic"] == pytest.approx(score @ np.linalg.solve(information, score))
    assert tests["age"]["statistic"] == pytest.approx(score[:3] @ np.linalg.solve(information[:3, :3], score[:3]))


def test_corrected_performance_is_that_in_fresh_patients():
    def with_noise(frame, seed):
        noise = np.random.default_rng(seed).normal(size=(8, len(frame)))
        return frame.with_columns(pl.Series(f"x{k}", column) for k, column in enumerate(noise))

    formula, fresh, gaps = FORMULA + "".join(f" + x{k}" for k in range(8)), with_noise(followed(4000, 99), 0), []
    for seed in range(25):
        score = fit(with_noise(followed(500, seed), seed + 1000), formula, bootstrap=30, threads=1)
        truth, found = score.validate(fresh).findings, score.findings
        gaps.append([found[kind]["c"] - truth["c"] for kind in ("apparent", "corrected")])
    apparent, corrected = np.mean(gaps, axis=0)
    assert apparent > 0.02
    assert abs(corrected) < 0.012


def test_imputation_recovers_a_slope_whose_blanks_follow_the_outcome():
    frame = followed(3000, 5)
    is_blank = np.random.default_rng(0).random(3000) < np.where(frame["status"] == 1, 0.6, 0.1)
    whole, imputed = (fit(each).summary().row(0, named=True) for each in (frame, blanked(frame, "age", is_blank)))
    assert imputed["estimate"] == pytest.approx(whole["estimate"], abs=2 * imputed["se"])
    assert imputed["se"] > 1.2 * whole["se"]


@pytest.mark.parametrize("options", [{"select": "screen,backward"}, {"penalty": "ridge"}, {"penalty": "lasso"}])
def test_selection_and_penalties_are_repeated_and_saved(options, tmp_path):
    score = fit(
        formula="Surv(years, status) ~ rcs(age, 3) + grade + size", bootstrap=10, out=tmp_path / "s.json", **options
    )
    assert {"age", "grade"} <= set(score.findings["kept"])
    assert score.findings["corrected"]["uno_c"] < score.findings["apparent"]["uno_c"]
    assert risk.load(tmp_path / "s.json").findings == score.findings
    assert risk.predict(tmp_path / "s.json", FRAME).equals(score.predict(FRAME))


def test_the_screen_gives_log_rank_tests_and_curves(tmp_path):
    screened = risk.screen(FRAME, outcome="Surv(years, status)", categorical="grade", report=tmp_path / "screen.html")
    (time, status, x), found = arrays(FRAME), screened.findings["variables"]
    assert found["grade"]["statistic"] == pytest.approx(survdiff(time, status, x[:, 1])[0])
    slope = PHReg(time, x[:, :1], status, ties="efron").fit().params[0]
    assert found["age"]["hazard_ratios"]["per unit"]["hazard_ratio"] == pytest.approx(np.exp(slope))
    curve = screened.plot.variable("grade").axes[0].lines[0]
    lowest = x[:, 1] == -1
    assert curve.get_ydata()[2] == pytest.approx(plain_cox.incidence(2, time[lowest], status[lowest]))


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (FORMULA, {"horizon": None}, "--horizon"),
        (FORMULA, {"horizon": 1826}, "same unit"),
        (FORMULA, {"horizon": 0.5}, "No patient"),
        ("status ~ age", {}, "needs an outcome such as"),
        ("Surv(status, years > 2) ~ age", {}, "The time comes first"),
        ("Surv(years - 2, status) ~ age", {}, "no time of follow-up"),
        ("Surv(size, years, status) ~ age", {}, "takes `Surv\\(time, event\\)`"),
        ("Surv(years, grade) ~ age", {}, "two values"),
        ("Surv(years, status) ~ years", {}, "part of the outcome"),
    ],
)
def test_an_outcome_that_could_be_misread_is_refused(formula, options, words):
    with pytest.raises(ClinfitError, match=words):
        fit(FRAME, formula, **options)


def test_a_column_that_marks_censoring_is_not_taken_for_the_event():
    frame, expected = FRAME.with_columns(CNSR=1 - pl.col("status")), fit().summary()
    with pytest.raises(ClinfitError, match="not CNSR"):
        fit(frame, "Surv(years, CNSR) ~ age + grade")
    assert fit(frame, "Surv(years, not CNSR) ~ age + grade").summary().equals(expected)
    assert fit(frame, "Surv(event=CNSR, time=years) ~ age + grade", event=0).summary().equals(expected)
    frame = FRAME.with_columns(survived=pl.col("status").replace_strict({0: "alive", 1: "died"}))
    assert fit(frame, "Surv(years, survived) ~ age + grade").summary().equals(expected)


@pytest.mark.parametrize(
    ("time", "words"),
    [
        ("years", "2 years"),
        ("fuDays", "2 days"),
        ("OS_MONTHS", "2 months"),
        ("os_5years", "time 2"),
        ("days/7", "time 2"),
    ],
)
def test_the_heading_has_the_unit_that_the_times_name_gives(time, words):
    score = risk.define(f"Surv({time}, d) ~ 0.1*age", horizon=2, baseline_survival=0.9)
    assert score.findings["event"] == f"d by {words}"


def test_a_horizon_is_not_carried_into_another_unit():
    score, frame = fit(), FRAME.with_columns(days=365.25 * pl.col("years"))
    with pytest.raises(ClinfitError, match=r"by 2 years, but .* counts days"):
        score.validate(frame, outcome="Surv(days, status)")
    converted = score.validate(frame, outcome="Surv(days/365.25, status)").findings
    assert converted["brier"] == pytest.approx(score.validate(frame).findings["brier"])
    moved = risk.update(score, frame, outcome="Surv(days, status)", horizon=730.5, method="intercept", bootstrap=0)
    assert moved.predict(frame)["risk"].to_list() == pytest.approx(score.predict(frame)["risk"].to_list())
    early = frame.with_columns(days=pl.when(pl.int_range(pl.len()) < 20).then(1).otherwise("days"))
    assert "same unit" in fit(early, "Surv(days, status) ~ age").findings["notes"][0]


def test_a_group_in_which_everyone_has_the_event_counts_in_full():
    for rows in range(3, 40):
        times = EventTimes(np.ones(rows), np.arange(1.0, rows + 1), np.zeros(rows, bool), rows)
        assert times.observed_risk(np.ones(rows)).effective_rows(rows) == rows


def test_another_ending_that_is_taken_for_censoring_is_pointed_out():
    assert "--competing" in fit(followed(competing=0.2)).findings["notes"][0]


@pytest.mark.parametrize("formula", [FORMULA, "status ~ age + grade"])
def test_borrowing_a_large_fits_information_changes_no_figure(formula, monkeypatch):
    frame, options = followed(12_000), {"bootstrap": 5, "horizon": 2 if formula == FORMULA else None}
    guides, guide_for = [], fitter.RegressionFit.guide_for
    monkeypatch.setattr(fitter.RegressionFit, "guide_for", lambda *args: guides.append(guide_for(*args)) or guides[-1])
    quick = fit(frame, formula, **options).findings
    assert sum(guide is not None for guide in guides) > 5
    monkeypatch.setattr(fitter, "SLIGHT_LEVERAGE", 0)
    plain = fit(frame, formula, **options).findings
    assert quick["coefficients"]["age"] == pytest.approx(plain["coefficients"]["age"], rel=1e-5)
    assert quick["tests"]["age"] == pytest.approx(plain["tests"]["age"], rel=1e-5)
    assert quick["corrected"]["optimism"] == pytest.approx(plain["corrected"]["optimism"], abs=1e-4)


def test_a_level_with_no_event_keeps_a_wide_interval_beside_a_competing_event():
    frame = followed(competing=0.02).with_columns(
        rare=((pl.col("status") == 0).cum_sum() <= 6) & (pl.col("status") == 0)
    )
    outcome, frame = "Surv(years, status == 1)", frame.cast({"rare": pl.Int8})
    robust = fit(frame, f"{outcome} ~ age + rare", competing="status == 2").findings["coefficients"]["rare"]
    screened = risk.screen(frame, outcome=outcome, competing="status == 2", predictors="rare").findings
    [ratio] = screened["variables"]["rare"]["hazard_ratios"].values()
    of_half_an_event = np.sqrt(2)
    assert robust["se"] == pytest.approx(of_half_an_event, rel=0.05)
    assert np.log(ratio["upper"] / ratio["hazard_ratio"]) / 1.96 == pytest.approx(of_half_an_event, rel=0.05)


def test_periods_that_end_before_the_horizon_predict_no_risk_for_one_that_reaches_it(tmp_path):
    frame = followed(900, round_to=0.1).with_columns(period=np.arange(900) % 3)
    is_cut = (pl.col("period") > 0) & (pl.col("years") > 1)
    frame = frame.with_columns(years=pl.when(is_cut).then(1.0).otherwise("years"), status=pl.col("status") * ~is_cut)
    findings = fit(frame, validate_by="period", report=tmp_path / "report.html").findings
    first = findings["validated_by"]["groups"]["0"]
    own = fit(frame.filter(pl.col("period") > 0), horizon=1).validate(frame.filter(period=0)).findings
    assert (first["observed_over_expected"], first["brier"]) == (None, None)
    assert first["slope"] == pytest.approx(own["slope"], rel=0.01)
    assert any("Only `0` followed patients to the horizon" in note for note in findings["notes"])
