import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import clinfit

WORDS = ["none", "mild", "severe"]
GRADED = 'grade ~ ordinal(eta, levels=c("none", "mild", "severe"))\neta ~ dose'
TRUTH = {"eta[dose]": 0.5, "cut[1]": 0.5, "cut[2]": 2.5}


def graded():
    return clinfit.simulate(GRADED, {"dose": np.tile([0, 1, 2, 4], 75)}, set=TRUTH, seed=1).select("dose", "grade")


def test_an_ordinal_fit_is_saved_predicted_checked_and_simulated_in_its_own_words(tmp_path):
    data = graded()
    clinfit.fit(GRADED, data, method="ml", out=tmp_path / "fit.nc")
    fit = clinfit.load(tmp_path / "fit.nc")
    slope, *cuts = (row["estimate"] for row in fit.to_dict()["parameters"].values())
    chances = fit.predict({"dose": [3]})
    assert chances["response"].to_list() == [f"P(grade={word})" for word in WORDS]
    np.testing.assert_allclose(chances["estimate"], np.diff([0, *expit(np.array(cuts) - 3 * slope), 1]))
    assert clinfit.simulate(fit, seed=1)["grade"].dtype == pl.Enum(WORDS)

    checks = fit.check()
    [tally] = checks.to_dict()["tallies"]
    assert [each["observed"] for each in tally["classes"]] == [(data["grade"] == word).mean() for word in WORDS]
    assert not checks.attention
    assert [axes.get_title("left") for axes in fit.plot.shares().axes] == [f"grade = {word}" for word in WORDS]


def test_extra_zeros_get_attention_until_the_model_has_them():
    rng = np.random.default_rng(1)
    data = {"y": rng.poisson(4, 300) * (rng.random(300) < 0.7)}
    plain = clinfit.fit("y ~ poisson(mu)\nlog(mu) ~ 1", data, method="ml", seed=1)
    assert any("would allow more zeros" in sentence for sentence in plain.check().attention)
    inflated = clinfit.fit("y ~ zero_inflated(zi, poisson(mu))\nlog(mu) + logit(zi) ~ 1", data, method="ml", seed=1)
    assert not inflated.check().attention
    bars = inflated.plot.rootogram().axes[0].patches
    assert [bar.get_height() for bar in bars[:5]] == pytest.approx(np.bincount(data["y"])[:5])


def test_a_study_keeps_its_truths_in_order():
    design, model = {"dose": np.tile([0, 1, 2, 4], 25)}, f"{GRADED}\nprior cut ~ normal(1, 1)"
    with pytest.raises(clinfit.ClinfitError, match="must rise too"):
        clinfit.study(model, design, set=TRUTH | {"cut[2]": 0}, replicates=2)
    study = clinfit.study(model, design, set={"eta[dose]": 0.5}, replicates=3, method="ml", seed=1, threads=1)
    assert list(study.to_dict()["parameters"]) == list(TRUTH)
