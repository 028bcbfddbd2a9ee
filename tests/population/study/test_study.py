import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats

import clinfit
from clinfit import ClinfitError
from clinfit.cli import main
from clinfit.engine.inference.nuts import method as nuts_method
from clinfit.population.study import replicates

LINE = "y ~ mu\nmu ~ 1 + x"
PRIORS = "\nprior mu + mu[x] ~ normal(0, 1)\nprior sigma ~ lognormal(0, 0.3)"
X = np.linspace(-1, 1, 12)
TRUTH = {"mu": 1, "mu[x]": 0.5, "sigma": 0.5}


def line_study(**options):
    usual = {"set": TRUTH, "method": "least-squares", "replicates": 4, "seed": 1, "threads": 1, "starts": 1}
    return clinfit.study(LINE, {"x": X}, **usual | options)


@pytest.fixture(scope="module")
def planned():
    return line_study(replicates=200)


@pytest.fixture(scope="module")
def calibrated():
    return clinfit.study(LINE + PRIORS + "\nhigh = mu > 0", {"x": X}, replicates=40, seed=1, threads=1)


def test_a_straight_line_has_its_textbook_precision_and_power(planned):
    slope, se = planned.to_dict()["parameters"]["mu[x]"], 0.5 / np.linalg.norm(X)
    power = stats.nct.sf(stats.t.ppf(0.975, 10), 10, 0.5 / se)
    assert slope["truth"] == 0.5 and abs(slope["bias"]) < 3 * slope["mc_error"]["bias"]
    assert slope["sd"] == pytest.approx(se, rel=0.15) and slope["se"] == pytest.approx(se, rel=0.05)
    assert slope["coverage"] == pytest.approx(0.95, abs=0.045) and slope["power"] == pytest.approx(power, abs=0.1)
    assert "rank_p" not in slope and planned.trusted


def test_a_replicates_data_give_its_estimates(planned):
    line = stats.linregress(X, planned.data(7)["y"])
    row = planned.estimates().filter(replicate=7, parameter="mu[x]").row(0, named=True)
    assert [row["estimate"], row["se"]] == pytest.approx([line.slope, line.stderr], rel=1e-5)


def test_a_sound_sampler_has_uniform_ranks(calibrated, tmp_path):
    assert calibrated.trusted and calibrated.to_dict()["share_converged"] == 1
    assert all(sum(row["ranks"]) == 40 for row in calibrated.to_dict()["parameters"].values())
    assert [axes.get_title("left") for axes in calibrated.plot_ranks().axes] == [*TRUTH, "high"]
    calibrated.report(tmp_path / "study.html")
    assert (tmp_path / "study.html").read_text(encoding="utf-8").count("<svg") == 2


def test_a_biased_sampler_is_caught(monkeypatch):
    sound = nuts_method.sample_posterior

    def biased(*arguments):
        posterior = sound(*arguments)
        posterior.parameters[..., 0] += 0.5
        return posterior

    monkeypatch.setattr(nuts_method, "sample_posterior", biased)
    study = clinfit.study(LINE + PRIORS, {"x": X}, replicates=15, seed=1, threads=1)
    assert not study.trusted and "ranks of `mu` are not uniform" in str(study)


def test_fits_that_do_not_converge_are_counted_and_left_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m").write_text(LINE + PRIORS)
    pl.DataFrame({"x": X}).write_csv("d.csv")
    options = "--replicates 2 --draws 20 --max-draws 20 --threads 1 --seed 1 --json --report r.html"
    assert main(["study", "m", "d.csv", *options.split()]) == 3
    report = json.loads(capsys.readouterr().out)
    assert (report["converged"], report["parameters"]) == (0, {}) and "2 of 2 fits" in report["problems"][0]


def test_censoring_replaces_the_designs_own_values_and_flags():
    design = {"x": X, "y": ["<9"] * 12, "BLQ": [1] * 12, "CENS": [1] * 12}
    study = clinfit.study(LINE + PRIORS, design, set=TRUTH, lloq=0.8, replicates=3, seed=1, threads=1)
    tables = pl.concat(study.data(number) for number in (1, 2, 3))
    assert tables["y"].min() == 0.8 and ((tables["y"] == 0.8) == (tables["CENS"] == 1)).all()
    assert 0.1 < study.to_dict()["share_censored"] == pytest.approx(tables["CENS"].mean())


def test_a_fit_gives_the_truth(planned):
    pilot = clinfit.fit(LINE, planned.data(1), method="least-squares")
    study = clinfit.study(pilot, {"x": X}, set={"mu[x]": 0}, method="least-squares", replicates=2, threads=1)
    truths = {name: row["truth"] for name, row in study.to_dict()["parameters"].items()}
    assert truths == {name: row["estimate"] for name, row in pilot.to_dict()["parameters"].items()} | {"mu[x]": 0}


def test_an_interrupted_study_goes_on_where_it_stopped(planned, tmp_path, monkeypatch):
    out, whole, fitted = tmp_path / "study.jsonl", replicates.Replicator.__call__, []

    def stopping_once(self, number):
        fitted.append(number)
        if fitted == [1, 2, 3, 4]:
            raise KeyboardInterrupt
        return whole(self, number)

    monkeypatch.setattr(replicates.Replicator, "__call__", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        line_study(replicates=5, out=out)
    out.write_bytes(out.read_bytes()[:-20])  # as if the power had failed during the last line
    resumed = line_study(replicates=5, out=out, seed=None)
    assert fitted[4:] == [3, 4, 5]
    assert resumed.estimates().equals(planned.estimates().filter(pl.col("replicate") <= 5))
    assert line_study(replicates=5, out=out).to_dict() == resumed.to_dict() and len(fitted) == 7


def test_a_study_gives_copies_and_displays_in_a_notebook(planned):
    planned.to_dict()["problems"].append("edited")
    planned.doubts.append("edited")
    assert planned.trusted and not planned.to_dict()["problems"]
    assert "<td>mu[x]</td>" in planned._repr_html_()
    assert planned.summary()["bias_mc_error"][1] == planned.to_dict()["parameters"]["mu[x]"]["mc_error"]["bias"]


def test_a_misspelt_keyword_suggests_the_right_one(planned):
    with pytest.raises(ClinfitError, match="Did you mean `replicates`"):
        line_study(replicats=2)
    with pytest.raises(ClinfitError, match="Did you mean `replicate`"):
        planned.data(replicat=2)


@pytest.mark.parametrize(
    "spoil, options, message",
    [
        (str, {"set": TRUTH | {"mu": 2}}, "differs in: true values"),
        (str, {"where": "x > 0", "seed": 2}, "differs in: design, seed"),
        (lambda text: text.replace('"truth": 1.0', '"truth": 2.0'), {}, "line 2 was changed"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), {}, "newer clinfit"),
        (lambda text: "ID,DV\n1,2\n", {}, "not a saved study"),
    ],
)
def test_a_file_of_something_else_is_refused_and_kept(tmp_path, spoil, options, message):
    out = tmp_path / "study.jsonl"
    line_study(replicates=2, out=out)
    out.write_text(content := spoil(out.read_text()))
    with pytest.raises(ClinfitError, match=message):
        line_study(out=out, **options)
    assert out.read_text() == content


def test_a_study_that_cannot_be_fitted_stops_early_and_leaves_no_file(tmp_path):
    with pytest.raises(ClinfitError, match=r"None of the first 20 .* FOCEI is for models with group effects"):
        line_study(method="focei", replicates=100_000, out=tmp_path / "study.jsonl")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "model, options, message",
    [
        ("(y > 3) ~ bernoulli(p)\nprior p ~ beta(1, 1)", {}, "Name a plain column"),
        ("y ~ poisson(m)\nprior m ~ gamma(2, 1)", {"lloq": 1}, "count cannot be censored"),
        ("y ~ a*x\nfix a + sigma = 1", {}, "nothing to estimate"),
        (LINE + PRIORS, {"replicates": 1}, "replicates must be"),
        (LINE + PRIORS, {"lloq": float("nan")}, "`lloq` takes a number"),
        (LINE + PRIORS, {"threads": 0}, "threads must be"),
    ],
)
def test_bad_input(model, options, message):
    with pytest.raises(ClinfitError, match=message):
        clinfit.study(model, {"x": X}, **options)


def test_processes_give_the_same_results_from_a_script_with_no_main_guard(planned, tmp_path):
    script = tmp_path / "script.py"
    call = f"clinfit.study({LINE!r}, {{'x': {X.tolist()}}}, set={TRUTH}, method='least-squares', starts=1, "
    script.write_text(f"import clinfit\nprint({call} replicates=6, seed=1, threads=2).estimates().write_csv(), end='')")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout == planned.estimates().filter(pl.col("replicate") <= 6).write_csv()


def test_the_distribution_of_values_that_are_kept_is_not_judged():
    text = "y ~ normal(b*x, s)\nb ~ 1\nmissing x ~ normal(m, spread)\nprior m ~ normal(0, 1)"
    design, truth = {"x": [None, -1.0, 0.5, 1.0] * 8}, {"b": 1, "s": 1, "spread": 1}
    found = clinfit.study(text, design, set=truth | {"m": 0}, method="ml", replicates=2, seed=1, threads=1)
    assert set(found.summary()["parameter"]) == {"b", "s"} and "cannot be judged" in str(found)
    with pytest.raises(clinfit.ClinfitError, match="cannot draw `m`"):
        clinfit.study(text, design, set=truth)
