import html
import json
import re
import shlex

import numpy as np
import polars as pl
import pytest
from browser import assert_reads_on_a_phone, open_page
from matplotlib.figure import Figure
from simulated_studies import BOLUS, LINES, bolus_fit, boluses, fit, lines, lines_fit

import clinfit
from clinfit.cli import main

HOSTILE = "<img src=x onerror=alert(1)>"


def headings(path):
    return re.findall("<h2>(.*?)</h2>", html.unescape(path.read_text(encoding="utf-8")))


def test_the_page_loads_alone_and_keeps_users_text_as_text(tmp_path):
    study = lines(6).select(
        pl.col("ID").replace_strict(dict(enumerate(["Nguyễn", "田中", "王", HOSTILE, "$x^2$", "</svg>"], 1))),
        pl.col("t").alias("Thời gian"),
        pl.col("y").alias("濃度"),
    )
    model = f"濃度 ~ a + b*`Thời gian`  # {HOSTILE}\na ~ 1 + (1 | ID)\nb ~ 1"
    fit(model, study, report=tmp_path / "fit.html")
    with open_page(tmp_path / "fit.html") as page:
        assert page.inner_text("h1") == "Model of 濃度"
        assert page.inner_text(".verdict p").startswith("The fit converged")
        assert page.inner_text("pre") == model
        labels = page.locator("svg text").all_text_contents()
        assert {"ID Nguyễn", "ID 田中", "ID $x^2$", "ID </svg>", "Thời gian"} <= set(labels)
        assert page.locator("img, main script").count() == 0
        assert page.locator("figure svg").count() == 11
        assert page.evaluate(
            "[...document.querySelectorAll('html, .scrolls')].every(e => e.scrollWidth <= e.clientWidth)"
        )
    assert_reads_on_a_phone(tmp_path / "fit.html")


def test_the_pages_command_repeats_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    boluses(12, limit=0.5).write_csv("my study.csv")
    (tmp_path / "report.model").write_text(BOLUS)
    options = ["--method", "focei", "--where", "ID > 1", "--set", "sd(V|ID)=0.2", "--json"]
    assert main(["fit", "report.model", str(tmp_path / "my study.csv"), *options, "--report", "fit.html"]) == 0
    first, page = json.loads(capsys.readouterr().out), (tmp_path / "fit.html").read_text(encoding="utf-8")
    command = shlex.split(html.unescape(re.search("<code>clinfit (.*?)</code>", page)[1]))
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["parameters"] == first["parameters"]
    assert "AIC" in page
    assert str(tmp_path) not in page
    assert not {"Sampling", "Leave-one-out"} & set(headings(tmp_path / "fit.html"))


def test_a_fit_that_failed_says_so_first(tmp_path):
    saved, page = tmp_path / "fit.nc", tmp_path / "fit.html"
    fit("y ~ mu\nmu ~ 1", lines(3).select("y"), draws=20, max_draws=20, chains=2, out=saved)
    assert main(["summary", str(saved), "--report", str(page)]) == 3
    assert re.search(r'class="verdict bad">\s*<p>The fit did not converge', page.read_text(encoding="utf-8"))


def test_priors_alone_show_what_they_predict(tmp_path):
    fit("y ~ a + b*t\na + b ~ 1", lines(4), prior_only=True, report=tmp_path / "fit.html")
    found = headings(tmp_path / "fit.html")
    assert "Predictive check" in found
    assert "Residuals" not in found


def test_a_joint_model_of_a_level_and_an_event(tmp_path):
    study = lines(20).select("t", "y", event=pl.Series(np.random.default_rng(0).integers(2, size=120)))
    fit("y ~ a + b*t\nevent ~ bernoulli(p)\na + b ~ 1\nlogit(p) ~ 1 + t", study).report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Residuals of y.", "Residuals of event.", "mean of event"))


@pytest.mark.parametrize("target", ["table.csv", "fit.nc", "absent/fit.html"])
def test_a_page_overwrites_nothing_that_the_run_needs(tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    lines(3).write_csv("table.csv")
    assert main(["fit", "y ~ mu\nmu ~ 1", "table.csv", "--out", "fit.nc", "--report", target]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_every_plot_has_its_place_in_the_report(tmp_path, monkeypatch):
    plots, drawn = type(bolus_fit().plot), set()
    names = {name for name in dir(plots) if not name.startswith("_")}
    for name in names:
        monkeypatch.setattr(plots, name, lambda *_, name=name, **__: drawn.add(name) or Figure())
    bolus_fit().check(only="priors").report(tmp_path / "bolus.html")
    lines_fit().report(tmp_path / "lines.html")
    rng = np.random.default_rng(0)
    other_kinds = {"count": rng.poisson(2, 40), "grade": rng.integers(1, 4, 40), "x": rng.normal(size=40)}
    other_kinds |= {"days": rng.exponential(size=40), "died": rng.integers(2, size=40)}
    for response in ("count ~ poisson(exp(eta))", "grade ~ ordinal(eta)", "Surv(days, died) ~ exponential(exp(eta))"):
        clinfit.fit(f"{response}\neta ~ x", other_kinds, method="ml", seed=1).report(tmp_path / "other.html")
    assert "vpc" in names
    assert drawn == names


def test_the_banner_names_a_misfit_that_only_the_corrected_check_shows(tmp_path):
    """The model's subjects vary too little, which the range of doses hides from the plain check."""
    dose = 2.0 ** (pl.col("ID") / 4)
    study = boluses(80).with_columns(pl.col("AMT") * dose, pl.col("DV") * dose)
    values = {"CL": 4.2, "V": 30, "sigma": 0.15, "sd(CL|ID)": 0.2, "sd(V|ID)": 0.1}
    fitted = fit(BOLUS, study, set=values, method="focei")
    assert fitted.check(only="predictive").to_dict()["predictive"]["p"] > 0.01
    fitted.report(tmp_path / "fit.html")
    assert "<li>The prediction-corrected check finds a misfit" in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_a_comparisons_page_explains_itself_and_announces_no_winner_that_it_doubts(tmp_path):
    short = fit(LINES, lines(), draws=60, max_draws=60, chains=2)
    clinfit.compare({"short": short, "long": lines_fit()}, report=tmp_path / "compare.html")
    page = (tmp_path / "compare.html").read_text(encoding="utf-8")
    assert re.search(r'class="verdict bad">\s*<p><code>short</code> did not converge', page)
    assert all(words in page for words in ("elpd is the log density", "Difference in elpd"))
