import json
from dataclasses import replace

import numpy as np
import pytest
from risk_data import patients
from scipy import integrate, stats
from scipy.optimize import approx_fprime
from scipy.special import expit
from statsmodels.discrete.discrete_model import Logit

from clinfit import ClinfitError, risk
from clinfit.cli import main
from clinfit.risk.simulation.heckman import Heckman, bivariate_normal
from clinfit.risk.simulation.loop import run_years
from clinfit.risk.simulation.options import Setting
from clinfit.risk.simulation.population import Candidates, SourcePopulation, average_risk

HIDDEN = {"frailty": 1, "judgement": 0.5, "surgeon": 0.7}
SETTING = Setting(
    years=12, per_year=80, start=200, refit_every=1, operate="below", cutoff=0.15, explore=0.1, ridge=0, **HIDDEN
)


def candidates(setting=SETTING):
    population = SourcePopulation.uniform(-4, [1.5, 2.5])
    return Candidates.draw(population, setting, np.random.default_rng(0))


@pytest.mark.parametrize("learn_from", ["all", "weighted", "explored"])
def test_each_registry_row_keeps_its_own_patients_outcome(learn_from):
    everyone = candidates()
    history = run_years(everyone, SETTING, learn_from)
    registry, patient_with = history.registry, {x: row for row, x in enumerate(everyone.sample.columns[1])}
    rows = np.array([patient_with[x] for x in registry.columns[1, : len(registry.outcome)]])
    assert SETTING.start < len(rows) < SETTING.candidates
    assert history.operated[rows].all()
    assert registry.outcome.tolist() == everyone.sample.outcome[rows].tolist()
    assert registry.columns[2, : len(rows)].tolist() == everyone.sample.columns[2, rows].tolist()


@pytest.mark.parametrize(("operate", "refit_every"), [("below", 1), ("above", 4), ("all", 1)])
def test_the_loop_matches_a_plain_one(operate, refit_every):
    setting, everyone = replace(SETTING, operate=operate, refit_every=refit_every), candidates()
    x, y, rows = everyone.sample.columns.T, everyone.sample.outcome, list(range(setting.start))
    for year in range(2, setting.years + 1):
        if (year - 2) % refit_every == 0:
            beta = Logit(y[rows], x[rows]).fit(disp=0).params
        for row in range(setting.seen_by(year - 1), setting.seen_by(year)):
            is_above = expit(x[row] @ beta + everyone.opinion[row]) > setting.cutoff
            if operate == "all" or is_above == (operate == "above") or everyone.lottery[row] < setting.explore:
                rows.append(row)
    history = run_years(everyone, setting)
    assert np.flatnonzero(history.operated).tolist() == rows
    assert history.fit.beta == pytest.approx(Logit(y[rows], x[rows]).fit(disp=0).params)


def test_risk_is_averaged_over_frailty():
    expected = integrate.quad(lambda u: expit(-2.3 + 1.7 * u) * stats.norm.pdf(u), -10, 10)[0]
    assert average_risk(np.array([-2.3]), 1.7)[0] == pytest.approx(expected, rel=1e-4)


def test_heckmans_model_recovers_a_probit_that_selection_hides():
    for a, b, rho in [(0.3, -1.2, 0.6), (0, 1, -0.9), (-2, -1, -0.3), (1, 2, 0)]:
        expected = stats.multivariate_normal.cdf([a, b], cov=[[1, rho], [rho, 1]])
        assert bivariate_normal(np.array(a), np.array(b), np.array(rho)) == pytest.approx(expected, abs=1e-6)
    x, z, u, e = np.random.default_rng(0).normal(size=(4, 20_000))
    selectors = np.stack([np.ones(len(x)), x, z])
    model = Heckman(selectors, selectors[:2], 1.0 * (-0.5 + 0.8 * x + 0.6 * e - 0.8 * u > 0), z - 0.5 * x + u > 0)
    theta = np.array([0.1, -0.3, 0.7, -0.2, 0.5, -0.4])
    assert model.scores(theta)[1].sum(axis=1) == pytest.approx(
        approx_fprime(theta, lambda t: model.scores(t)[0]), rel=1e-4
    )
    assert model.maximise(np.zeros(3), np.zeros(2)) == pytest.approx([-0.5, 0.8], abs=0.05)


def test_hidden_frailty_biases_the_score_and_only_some_remedies_help():
    found = risk.feedback(**HIDDEN, remedies=True, replicates=24, seed=1, threads=1).to_dict()
    inside = found["groups"]["operated"]
    assert found["expected_over_true"] == pytest.approx(0.57, abs=0.03)
    assert inside["predicted"] == pytest.approx(inside["actual"], rel=0.05)
    assert found["control"]["expected_over_true"] == pytest.approx(1, abs=0.02)
    expected = {"none": 0.076, "weighted_exploration": 0.020, "hold_out": 0.022, "exploration": 0.060}
    expected |= {"propensity": 0.091, "heckman": 0.021, "heckman_without_instrument": 0.158}
    for name, remedy in found["remedies"].items():
        assert remedy["risk_error"] == pytest.approx(expected[name], abs=4 * remedy["mc_error"]["risk_error"])


def test_the_control_is_unbiased_and_meets_the_same_patients():
    options = {"years": 8, "per_year": 300, "frailty": 1, "replicates": 200, "seed": 2, "threads": 1}
    selected, everyone = (risk.feedback(operate=operate, **options).to_dict() for operate in ("below", "all"))
    assert selected["control"]["coefficients"] == everyone["coefficients"]
    for found in everyone["coefficients"].values():
        assert abs(found["bias"]) < 3 * found["mc_error"]["bias"]
        assert found["coverage"] == pytest.approx(0.95, abs=0.05)


def test_a_seed_gives_one_result_on_any_number_of_threads():
    options = {"years": 15, "replicates": 6, "remedies": True, "seed": 3, **HIDDEN}
    assert risk.feedback(threads=1, **options).to_dict() == risk.feedback(threads=3, **options).to_dict()


def test_separation_and_lockout_do_not_stop_a_run(capsys, tmp_path):
    arguments = "risk feedback --intercept=-3 --slopes -1 --per-year 5 --years 25 --replicates 12 --seed 1 --json"
    assert main([*arguments.split(), "--sweep", "cutoff=0.001,0.9", "--report", str(tmp_path / "loop.html")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["separated"] > 0.5
    assert found["sweep"]["results"][0]["locked_out"] > found["sweep"]["results"][1]["locked_out"]
    assert (tmp_path / "loop.html").read_text("utf-8").count("<svg") == 5


def test_a_saved_score_can_be_the_truth_for_the_users_own_patients():
    frame = patients(2000)
    score = risk.fit(frame, "death ~ age + urgency", bootstrap=0)
    result = risk.feedback(score=score, data=frame, cutoff=0.4, years=10, per_year=300, replicates=30, seed=1)
    assert result.summary()["truth"].to_list() == pytest.approx(score.summary()["estimate"].to_list())
    for found in result.findings["control"]["coefficients"].values():
        assert abs(found["bias"]) < 4 * found["mc_error"]["bias"]
    assert result.findings["groups"]["everyone"]["actual"] == pytest.approx(frame["death"].mean(), abs=0.003)
    assert result.plot.registry().axes[0].get_xlabel() == "age"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 10}, "cutoff"),
        ({"explore": 1.5}, "explore"),
        ({"frailty": -1}, "frailty"),
        ({"surgeon": float("nan")}, "surgeon"),
        ({"ridge": -1}, "ridge"),
        ({"years": 0}, "years"),
        ({"per_year": 2}, "start"),
        ({"refit_every": 0}, "refit_every"),
        ({"years": 10**6}, "limit"),
        ({"replicates": 1}, "replicates"),
        ({"slopes": "1,x"}, "slopes"),
        ({"operate": "some"}, "operate"),
        ({"operate": "all", "remedies": True}, "remedies"),
        ({"sweep": "cutof=0.1"}, "Did you mean `cutoff`"),
        ({"sweep": "cutoff=0.1,2"}, "cutoff"),
        ({"sweep": "years=2.5"}, "years"),
        ({"data": {"age": [1]}}, "score and data"),
    ],
)
def test_impossible_settings_are_refused_by_name(options, message):
    with pytest.raises(ClinfitError, match=message):
        risk.feedback(**options)
