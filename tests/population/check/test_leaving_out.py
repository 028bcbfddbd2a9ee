import json

import numpy as np
import polars as pl
import pytest
from scipy import special, stats
from simulated_studies import BOLUS, LINES, bolus_fit, boluses, fit, lines, lines_fit

import clinfit
from clinfit.cli import main
from clinfit.population.check import loo
from clinfit.population.check.psis import leave_out
from clinfit.population.fitted import parts

POOLED = "y ~ a + b*t\na + b ~ 1"


def flat(fitted):
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in fitted.draws.items()}


def marginal(draws, y):
    """One subject's exact log-likelihood under each draw of the model of lines."""
    t = np.arange(6.0)
    sd_a, sd_b, sigma = (draws[name][:, None, None] for name in ("sd(a|ID)", "sd(b|ID)", "sigma"))
    covariance = sd_a**2 + sd_b**2 * np.outer(t, t) + sigma**2 * np.eye(6)
    residual = (y - draws["a"][:, None] - draws["b"][:, None] * t)[..., None]
    distance = (residual * np.linalg.solve(covariance, residual)).sum(axis=(1, 2))
    return -0.5 * (distance + np.linalg.slogdet(2 * np.pi * covariance)[1])


def test_smoothing_agrees_with_arviz():
    from arviz_stats.base import array_stats

    values = -np.random.default_rng(0).chisquare(1, (8, 2000)) * np.geomspace(0.02, 3, 8)[:, None]
    weights, shapes = array_stats.psislw(values)
    elpd, p, pareto_k = leave_out(values)
    np.testing.assert_allclose(pareto_k, shapes, rtol=1e-8)
    np.testing.assert_allclose(elpd, special.logsumexp(weights + values, axis=1), rtol=1e-8)
    np.testing.assert_allclose(p, special.logsumexp(values, axis=1, b=1 / 2000) - elpd, rtol=1e-8)


def test_a_likelihood_that_never_moves_is_reliable():
    np.testing.assert_allclose(leave_out(np.full((1, 500), -2.0))[:, 0], [-2, 0, 0], atol=1e-12)


def test_observations_agree_with_the_exact_answer():
    study = lines(5)
    fitted = fit(f"{POOLED}\nprior a + b ~ flat()\nfix sigma = 2", study, draws=2000)
    design, y = np.column_stack([np.ones(30), study["t"]]), study["y"].to_numpy()
    hat = design @ np.linalg.pinv(design)
    rest = 1 - np.diag(hat)
    exact = stats.norm.logpdf((y - hat @ y) / rest, 0, 2 / np.sqrt(rest))
    np.testing.assert_allclose(fitted.check(only="loo").rows()["elpd"], exact, atol=0.04)


def test_parts_give_what_the_whole_gives(monkeypatch):
    whole = bolus_fit(0.5).check(only="loo").loo
    monkeypatch.setattr(parts, "MOST_CELLS", 300_000)
    assert bolus_fit(0.5).check(only="loo").loo == pytest.approx(whole)


def test_a_large_studys_pilot_gives_what_all_the_draws_give(monkeypatch):
    exact = lines_fit().check(only="loo,priors")
    monkeypatch.setattr(loo, "_LARGE_STUDY", 0)
    monkeypatch.setattr(parts, "MOST_CELLS", 100_000)
    found = lines_fit().check(only="loo,priors")
    errors = (found.rows()["elpd"] - exact.rows()["elpd"]).abs()
    assert 1e-4 < errors.max() < 0.03
    assert errors.filter(exact.rows()["pareto_k"] > 0.5).max() < 1e-4
    assert found.loo["unreliable"] == exact.loo["unreliable"]
    for name, weight in exact.to_dict()["priors"].items():
        assert found.to_dict()["priors"][name] == pytest.approx(weight)


def test_many_subjects_get_more_draws_only_if_one_is_unreliable(monkeypatch):
    exact = lines_fit().check(only="subjects").subject_loo
    monkeypatch.setattr(loo, "_MANY_SUBJECTS", 2)
    for enough in (400, 800):
        monkeypatch.setattr(loo, "pareto_limit", lambda draws, enough=enough: 2 if draws >= enough else -2)
        quick = lines_fit().check(only="subjects").subject_loo
        assert quick["draws"] == enough and quick["elpd"] == pytest.approx(exact["elpd"], abs=0.5)
    monkeypatch.setattr(loo, "pareto_limit", lambda draws: -2)
    assert lines_fit().check(only="subjects").subject_loo["elpd"] == exact["elpd"]


def test_subjects_agree_with_the_closed_form():
    y = lines()["y"].to_numpy().reshape(-1, 6)
    exact = leave_out(np.array([marginal(flat(lines_fit()), own) for own in y]))[0]
    np.testing.assert_allclose(lines_fit().check(only="subjects").subjects()["elpd"], exact, atol=0.02)


def test_subjects_agree_with_real_refits():
    study, rng = boluses(), np.random.default_rng(0)
    found = bolus_fit().check(only="subjects").subjects()
    for subject in (1, found["pareto_k"].arg_max() + 1, found["elpd"].arg_min() + 1):
        draws = {
            name: np.tile(each, 200)
            for name, each in flat(fit(BOLUS, study.filter(pl.col("ID") != subject))).items()
            if each.ndim == 1
        }
        clearance, volume = (draws[name] * rng.lognormal(0, draws[f"sd({name}|ID)"]) for name in ("CL", "V"))
        density = 0
        for time, level in study.filter(ID=subject).drop_nulls().select("TIME", "DV").iter_rows():
            curve = sum(100 / volume * np.exp(-clearance / volume * (time - at)) for at in (0, 12) if at < time)
            density += stats.norm.logpdf(np.log(level), np.log(curve), draws["sigma"]) - np.log(level)
        assert found["elpd"][subject - 1] == pytest.approx(special.logsumexp(density, b=1 / len(density)), abs=0.2)


def test_a_refit_mends_an_outlying_observation():
    study = lines(2).with_columns(t=pl.Series([*range(11), 60]))
    fitted = fit(f"{POOLED}\nprior a + b ~ flat()\nfix sigma = 4", study)
    design, y = np.column_stack([np.ones(12), study["t"]]), study["y"].to_numpy()
    hat = design @ np.linalg.pinv(design)
    rest = 1 - hat[-1, -1]
    checks = fitted.check(only="loo", refit=True)
    assert (checks.loo["refitted"], checks.loo["unreliable"]) == (1, 0)
    exact = stats.norm.logpdf((y - hat @ y)[-1] / rest, 0, 4 / np.sqrt(rest))
    assert checks.rows()["elpd"][-1] == pytest.approx(exact, abs=0.15)


def test_a_refit_mends_an_outlying_subject():
    priors = "\nprior a + b + sigma + sd(a) + sd(b) ~ student_t(3, 0, 10)"
    study = lines(8).with_columns(y=pl.col("y") + 9 * (pl.col("ID") == 8))
    checks = fit(LINES + priors, study).check(only="subjects", refit=True)
    exact = marginal(flat(fit(LINES + priors, study.head(-6), draws=4000)), study["y"].tail(6).to_numpy())
    assert checks.subjects()["pareto_k"][-1] > 0.7
    assert checks.subject_loo["unreliable"] == 0
    assert checks.subjects()["elpd"][-1] == pytest.approx(special.logsumexp(exact, b=1 / len(exact)), abs=0.7)


def test_shared_effects_are_held_while_a_subject_is_integrated_out():
    study = lines(30).with_columns(site=pl.col("ID") % 5).with_columns(y=pl.col("y") + 3 * pl.col("site"))
    fitted = fit("y ~ a + b*t\na ~ 1 + (1 | site) + (1 | ID)\nb ~ 1 + (1 | ID)", study)
    draws, y = flat(fitted), study["y"].to_numpy().reshape(-1, 6)
    exact = [marginal(draws, own - draws["effect(a|site)"][:, [(i + 1) % 5]]) for i, own in enumerate(y)]
    found = fitted.check(only="subjects").subjects()
    np.testing.assert_allclose(found["elpd"], leave_out(np.array(exact))[0], atol=0.06)


@pytest.mark.parametrize(("method", "by"), [("nuts", "observation"), ("nuts", "subject"), ("focei", None)])
def test_a_transformed_response_is_compared_on_the_columns_scale(method, by):
    study = lines(12).with_columns(y=(pl.col("y") / 5).exp())
    rest = "\na ~ 1 + (1 | ID)\nb ~ 1"
    spellings = {"logged": "log(y) ~ a + b*t", "lognormal": "y ~ lognormal(a + b*t, sigma)"}
    fits = {name: fit(text + rest, study, method=method) for name, text in spellings.items()}
    assert abs(clinfit.compare(fits, by=by).summary()["difference"][1]) < 1


@pytest.mark.parametrize(("method", "by"), [("nuts", "observation"), ("nuts", "subject"), ("focei", None)])
def test_the_true_model_wins(method, by):
    pooled = fit(POOLED, lines().select("t", "y"), method=method.replace("focei", "least-squares"))
    ranking = clinfit.compare({"pooled": pooled, "true": lines_fit(method)}, by=by)
    best, worse = ranking.summary().to_dicts()
    assert (best["name"], best["difference"], best["se_difference"]) == ("true", 0, 0)
    assert abs(worse["difference"]) > 4 * worse["se_difference"] > 0
    assert "`true` is clearly the best" in str(ranking)


def test_the_standard_error_is_that_of_paired_differences():
    fits = [lines_fit(), fit(POOLED, lines())]
    first, second = (each.check(only="loo").rows()["elpd"] for each in fits)
    found = clinfit.compare(list(fits)).summary().row(1, named=True)
    assert found["difference"] == pytest.approx((second - first).sum())
    assert found["se_difference"] == pytest.approx((second - first).std() * 240**0.5)


@pytest.mark.parametrize(
    ("table", "options", "says"),
    [
        (lines().head(-1), {}, "240 and 239"),
        (lines().with_columns(pl.col("y").log()), {}, "first differ at row"),
        (lines().reverse(), {}, "different orders"),
        (lines(), {"method": "least-squares"}, "one a point fit"),
        (lines(), {"prior_only": True}, "priors alone"),
    ],
)
def test_unlike_fits_are_refused(table, options, says):
    with pytest.raises(clinfit.ClinfitError, match=says):
        clinfit.compare(lines_fit(), fit(POOLED, table, **options))


def test_a_density_is_not_compared_with_a_probability():
    counts = lines(10).with_columns(pl.col("y").round())
    with pytest.raises(clinfit.ClinfitError, match="probability"):
        clinfit.compare(fit(POOLED, counts), fit("y ~ poisson(m)\nlog(m) ~ 1 + t", counts))


def test_the_command_ranks_saved_fits(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("pooled.nc", "lines.nc")]
    fit(POOLED, lines(), out=paths[0])
    fit(LINES, lines(), out=paths[1])
    assert main(["compare", *paths, "--json"]) == 0
    assert [row["name"] for row in json.loads(capsys.readouterr().out)["fits"]] == paths[::-1]
    assert main(["compare", paths[0]]) == 2
