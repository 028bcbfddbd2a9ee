import json

import numpy as np
import polars as pl
import pytest
from made_fits import made_fit
from scipy import linalg, stats
from simulated_studies import BOLUS, LINES, bolus_fit, boluses, fit, lines, lines_fit

import clinfit
from clinfit.cli import main
from clinfit.population.check.covariates import covariate_trends
from clinfit.population.check.examination import Examination, default_replicates
from clinfit.population.check.priors import prior_density, sensitivity
from clinfit.population.fitted import parts
from clinfit.population.fitted.random_draws import QuickGenerator

WITH_WEIGHT = "DV ~ lognormal(log(pk(cl=CL, v=V)), sigma)\nlog(CL) ~ 1 + log(WT/70) + (1 | ID)\nlog(V) ~ 1 + (1 | ID)"


def said(checks):
    return " ".join(checks.attention)


def counts():
    rng, study = np.random.default_rng(1), lines(100)
    return study.select("ID", "t", y=pl.Series(rng.poisson(np.exp((study["truth"].to_numpy() - 10) / 4))))


@pytest.mark.parametrize(
    ("model", "study"),
    [
        (LINES, lines(100).drop("truth")),
        (WITH_WEIGHT, boluses(100, limit=0.7)),
        ("y ~ poisson(m)\nlog(m) ~ 1 + t + (1 + t || ID)", counts()),
    ],
    ids=["normal", "censored", "counts"],
)
def test_the_true_model_passes(model, study):
    checks = fit(model, study).check()
    npde, found = checks.rows()["NPDE"].to_numpy(), checks.to_dict()
    assert stats.kstest(npde, "norm").pvalue > 0.05
    assert abs(np.corrcoef(npde[:-1], npde[1:])[0, 1]) < 0.1
    assert found["predictive"]["coverage"]["90%"] == pytest.approx(0.9, abs=0.035)
    assert not [line for line in checks.attention if "Shrinkage" not in line]


def test_few_replicates_do_not_bias_the_coverage():
    study = {"y": np.random.default_rng(0).normal(size=30_000)}
    checks = fit("y ~ normal(mean, sigma)\nmean ~ 1", study, method="ml").check(only="predictive", replicates=50)
    expected = {"50%": 0.5, "90%": 0.9, "95%": 0.95}
    assert checks.to_dict()["predictive"]["coverage"] == pytest.approx(expected, abs=0.007)


def test_a_fit_that_no_check_applies_to_is_not_called_sound(tmp_path):
    study = lines(10).with_columns(w=1 + pl.col("ID") % 2)
    checks = fit("y ~ t\nweight(y) = w", study, method="ml").check(report=tmp_path / "fit.html")
    for page in (str(checks), (tmp_path / "fit.html").read_text("utf-8")):
        assert "No check" in page and "calls for attention" not in page


def test_follow_up_that_ends_at_different_times_is_no_misfit():
    rng = np.random.default_rng(0)
    event, end = rng.exponential(1, 2000), rng.uniform(0.2, 3, 2000)
    study = {"y": np.minimum(event, end), "CENS": -1 * (event > end)}
    checks = fit("y ~ exponential(r)\nlog(r) ~ 1", study).check(only="predictive,residuals")
    share = checks.to_dict()["predictive"]["bins"][-1]
    assert share["median"] == pytest.approx(share["observed"], abs=0.02)
    assert not checks.attention


def test_a_published_model_is_checked_against_new_data():
    values = {"b": 1, "sigma": 1, "sd(a|ID)": 2, "sd(b|ID)": 0.5}
    right, wrong = (fit(LINES, lines().drop("truth"), set=values | {"a": a}).check() for a in (10, 13))
    assert not right.attention
    assert "too high" in said(wrong)


def test_a_wrong_curve_is_flagged():
    checks = fit(LINES, lines(bend=1)).check()
    assert "wrong shape" in said(checks)
    assert "do not look like this one" in said(checks)


def test_a_wrong_error_model_is_flagged():
    additive = WITH_WEIGHT.replace("lognormal(log(pk(cl=CL, v=V)), sigma)", "pk(cl=CL, v=V)")
    assert "Another error model" in said(fit(additive, boluses(80), method="focei").check())


def test_a_missing_group_effect_is_flagged():
    assert "may lack a group effect" in said(fit("y ~ a + b*t\na + b ~ 1", lines(), method="least-squares").check())


def test_a_missing_covariate_is_named():
    assert "`CL` follow `WT`" in said(bolus_fit().check())


def test_an_outlier_is_named():
    study = lines().with_columns(y=pl.col("y") + 12 * ((pl.col("ID") == 7) & (pl.col("t") == 3)))
    assert "sds from the fitted curve: row 40 (ID 7)" in said(fit(LINES, study).check())


def test_residuals_of_a_linear_model_have_their_closed_form():
    fitted, t = lines_fit("focei"), np.arange(6.0)
    value = dict(fitted.summary().select("parameter", "estimate").iter_rows())
    between = value["sd(a|ID)"] ** 2 + value["sd(b|ID)"] ** 2 * np.outer(t, t)
    covariance = between + value["sigma"] ** 2 * np.eye(6)
    residual = lines()["y"].to_numpy().reshape(-1, 6) - value["a"] - value["b"] * t
    checks = fitted.check(replicates=20_000)
    found = {name: checks.rows()[name].to_numpy().reshape(-1, 6) for name in ("CWRES", "IWRES", "NPDE")}
    np.testing.assert_allclose(found["CWRES"], residual @ linalg.inv(linalg.sqrtm(covariance)), atol=1e-6)
    np.testing.assert_allclose(found["IWRES"], value["sigma"] * residual @ linalg.inv(covariance), atol=1e-4)
    assert np.abs(found["NPDE"] - residual @ linalg.inv(linalg.cholesky(covariance))).mean() < 0.025
    slopes = value["sd(b|ID)"] ** 2 * residual @ linalg.inv(covariance) @ t
    shrinkage = 100 * (1 - slopes.std(ddof=1) / value["sd(b|ID)"])
    assert checks.to_dict()["shrinkage"]["sd(b|ID)"] == pytest.approx(shrinkage, abs=0.01)


def test_npde_in_parts_is_npde_in_one(monkeypatch):
    whole = lines_fit().check(only="residuals", replicates=4000).rows()["NPDE"]
    monkeypatch.setattr(parts, "MOST_CELLS", 100_000)
    in_parts = lines_fit().check(only="residuals", replicates=4000).rows()["NPDE"]
    assert (whole - in_parts).abs().mean() < 0.05


def test_the_replicates_normal_draws_are_normal_and_independent():
    draws = QuickGenerator([1]).standard_normal((2, 100_001))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws)[0, 1]) < 0.01 and abs(np.corrcoef(draws**2)[0, 1]) < 0.01


def test_only_a_large_study_gets_fewer_replicates():
    assert [default_replicates(count) for count in (1, 10_000, 20_000, 10**6)] == [1000, 1000, 500, 300]


def test_threads_do_not_change_the_result():
    one, three = (json.dumps(bolus_fit(0.5).check(threads=threads).to_dict()) for threads in (1, 3))
    assert one == three


def test_the_predictive_checks_statistics_are_the_datas():
    [panel] = Examination(bolus_fit(0.5).fitted).panels()
    by_time = boluses(limit=0.5).drop_nulls().group_by("TIME").agg(pl.col("DV").median(), pl.col("CENS").mean())
    expected = by_time.sort("TIME").to_numpy().T
    np.testing.assert_allclose([panel.centres, panel.observed[1], panel.observed[3]], expected)
    assert panel.names == ["5%", "50%", "95%", "censored"]


def test_correction_takes_out_what_the_dose_explains():
    scale = 1 + 9 * (pl.col("ID") % 2)
    mixed = fit(BOLUS, boluses().with_columns(pl.col("AMT") * scale, pl.col("DV") * scale))
    [plain], [corrected] = Examination(bolus_fit().fitted).panels(), Examination(mixed.fitted).panels(corrected=True)
    np.testing.assert_allclose(corrected.observed, 5.5 * plain.observed, rtol=1e-6)
    np.testing.assert_allclose(corrected.simulated[1], 5.5 * plain.simulated[1], rtol=0.1)


@pytest.mark.parametrize(("by", "labels"), [("WT", ["WT ≤", "WT >"]), ("WT > 90", ["not ", "WT >"])])
def test_strata_share_out_the_observations(by, labels):
    panels = Examination(bolus_fit().fitted).panels(by=by)
    assert [panel.stratum[:4] for panel in panels] == labels
    assert sum(len(panel.y) for panel in panels) == 240


def test_rank_tests_agree_with_scipy():
    rng = np.random.default_rng(2)
    study = lines().drop("truth").with_columns(arm="a" + (pl.col("ID") % 4).cast(str), age=pl.col("ID") * 7 % 23)
    effects = rng.normal(size=80)
    for trend in covariate_trends(fit(LINES, study, method="focei").fitted.model, effects):
        if trend.labels:
            expected = stats.kruskal(*(trend.y[trend.x == code] for code in range(4))).pvalue
        else:
            expected = stats.chi2.sf(39 * stats.spearmanr(trend.x, trend.y).statistic ** 2, 1)
        assert trend.p == pytest.approx(expected)


def test_power_scaling_agrees_with_arviz():
    from arviz_stats.base import array_stats

    values = np.random.default_rng(0).normal(size=4000)
    log_density = -0.5 * (values - 1.5) ** 2
    lower, upper = (np.exp((power - 1) * log_density) for power in (1 / 1.01, 1.01))
    expected = array_stats.power_scale_sense(values[None], lower[None], upper[None], 1 / 1.01, 1.01)
    assert sensitivity(values, log_density) == pytest.approx(expected, rel=0.01)


def test_a_prior_at_odds_with_the_data_is_flagged():
    checks = fit(f"{LINES}\nprior b ~ normal(0, 0.1)", lines()).check(only="priors")
    priors = checks.to_dict()["priors"]
    assert "`b`" in said(checks)
    assert priors["b"]["prior_sensitivity"] > 0.1 > priors["a"]["prior_sensitivity"]
    assert priors["a"]["width_ratio"] < 0.1 < 0.8 < priors["b"]["width_ratio"]


def test_prior_densities_are_normalised():
    priors = "prior sigma ~ normal(0, 2)\nprior a ~ normal(0, 3, lower=8)\nprior cor(ID) ~ lkj(3)"
    result = fit(f"y ~ a + b*t\na + b ~ 1 + (1 | p | ID)\n{priors}", lines(10)).fitted
    expected = {
        "sigma": (1.0, stats.halfnorm(0, 2)),
        "a": (9.0, stats.truncnorm(8 / 3, np.inf, 0, 3)),
        "cor(a,b|ID)": (0.3, stats.beta(3, 3, -1, 2)),
    }
    for name, (x, law) in expected.items():
        assert prior_density(result, result.model.parameters[name], np.array([x])) == pytest.approx(
            law.pdf(x), rel=0.02
        )


def test_priors_alone_get_only_a_predictive_check():
    checks = fit(f"{LINES}\nprior a + b ~ normal(0, 0.3)", lines(), prior_only=True).check()
    assert checks.loo is None
    assert "lies above the 95% interval that the priors give" in said(checks)
    with pytest.raises(clinfit.ClinfitError, match="priors alone"):
        checks.rows()


def test_the_command(tmp_path, capsys):
    path = str(tmp_path / "fit.nc")
    lines_fit("focei").save(path)
    assert main(["check", path, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["loo"] is None
    assert found["aic"] == lines_fit("focei").to_dict()["aic"]
    assert main(["check", path, "--rows"]) == 0
    assert capsys.readouterr().out.startswith("ID,t,y,PRED,IPRED,IWRES,CWRES,NPDE\n")
    for wrong in (["--only", "loo"], ["--only", "resids"], ["--replicates", "3"], ["--report", path]):
        assert main(["check", path, *wrong]) == 2


def test_checks_hand_out_only_copies():
    checks = lines_fit().check(only="loo,subjects")
    before = checks.to_dict()
    checks.to_dict()["loo"]["elpd"] = checks.loo["elpd"] = 0
    checks.attention.append("edited")
    checks.doubts.append("edited")
    assert checks.trusted
    assert checks.to_dict() == before
    assert before["subject_loo"]["p"] is None
    assert "each observation</td>" in checks._repr_html_()


def test_a_fit_that_failed_is_doubted_by_its_checks_and_its_ranking(tmp_path):
    path = str(tmp_path / "fit.nc")
    failed = fit(LINES, lines(), draws=60, max_draws=60, chains=2, out=path)
    checks, ranking = failed.check(only="loo"), clinfit.compare({"short": failed, "long": lines_fit()})
    assert checks.doubts
    assert ranking.doubts == ["`short` did not converge, so do not trust this ranking."]
    assert not any([checks.trusted, checks.converged, ranking.trusted, ranking.converged])
    for command in (["check", path, "--only", "loo"], ["check", path, "--rows"], ["compare", path, path]):
        assert main(command) == 3


def test_a_misspelt_keyword_gets_a_suggestion():
    fitted = lines_fit("focei")
    for call, wrong, right in (
        (fitted.check, "replicate", "replicates"),
        (clinfit.compare, "refitt", "refit"),
        (fitted.plot.vpc, "corected", "corrected"),
    ):
        with pytest.raises(clinfit.ClinfitError, match=f"no option `{wrong}`.*{right}"):
            call(**{wrong: True})


@pytest.mark.parametrize("response", ["y", "1/y"])
def test_a_bias_is_named_in_the_columns_own_direction(response):
    fit = made_fit(f"{response} ~ normal(m, 0.05)\nm ~ 1", {"y": np.linspace(1.1, 1.2, 40)}, m=1)
    assert any("predicts `y` too low" in line for line in fit.check(only="residuals").attention)
