"""The models and commands in the manual run, and the models recover the values that they were simulated from."""

import re
import shlex

import numpy as np
import polars as pl
import pytest
from engine_shortcuts import EXAMPLES, THEOPHYLLINE
from repository import DOCS

import clinfit
from clinfit.cli import main

MODELS = dict(
    re.findall(r"^## (.*?)\n.*?```text\n(.*?)```", (DOCS / "models.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
)
SHARED = {"CL": 4, "V": 20, "prop": 0.1, "add": 0.05, "sigma": 0.1}
EFFECT = {"E0": 60, "Emax": -40, "EC50": 2, "sigma": 2}
VALUES = {
    "Intravenous": {},
    "Oral, with a lag": {"ka": 1.2, "tlag": 0.4},
    "Zero-order absorption": {"D": 1.6},
    "Transit absorption": {"MTT": 1.5, "N": 3},
    "Two compartments": {"Q": 15, "VP": 50},
    "Three compartments": {"more": 40, "VP": 20, "Q2": 3, "VP2": 80},
    "Saturable elimination": {"Vmax": 12, "Km": 3},
    "Emax": EFFECT | {"sd(E0)": 5},
    "Effect compartment": EFFECT | {"ke0": 0.5},
    "Turnover": {"R0": 100, "IC50": 1, "kout": 0.15, "sigma": 3},
    "A graded effect": {"slope": 0.6, "sd(eta)": 0.7, "cut[1]": 0.5, "cut[2]": 2},
    "Target-mediated disposition": {"kel": 0.03, "R0": 1.6, "kint": 0.14},
}


def design(title):
    times = [0.1, 0.25, 0.5, 1, 2, 3, 5, 8, 12, 24, 48]
    samples = [(time, 0, kind) for time in times for kind in ([1, 2] if "DVID" in MODELS[title] else [1])]
    rows = [(subject, *row) for subject in range(12) for row in [(0.0, 50 * 2 ** (subject % 3), 1), *samples]]
    return pl.DataFrame(rows, schema={"ID": int, "TIME": float, "AMT": float, "DVID": int}, orient="row")


@pytest.mark.parametrize("title", MODELS)
def test_each_model_to_copy_recovers_its_values(title):
    model, table = MODELS[title], design(title)
    truth = {
        name: value
        for name, value in (SHARED | VALUES[title]).items()
        if name.removeprefix("sd(").rstrip(")") in re.findall(r"\w+", model) or name.startswith("cut")
    }
    varied = [name for line in model.splitlines() if "(1 | ID)" in line for name in re.findall(r"log\((\w+)\)", line)]
    data = clinfit.simulate(model, table, set=truth | {f"sd({name})": 0.25 for name in varied}, seed=1).select(
        *table.columns, "DV"
    )
    fit = clinfit.fit(model, data, seed=1, method="focei" if "d/dt" in model else "nuts")
    assert fit.converged
    for name, row in fit.to_dict()["parameters"].items():
        if name in truth:
            assert row.get("median", row.get("estimate")) == pytest.approx(
                truth[name], abs=4 * row.get("sd", row.get("se"))
            )


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_language_pages_model_converges():
    assert clinfit.fit(blocks("language.md", "text")[0], THEOPHYLLINE, seed=1).converged


def test_a_gap_keeps_exponentials_in_order():
    time = np.geomspace(0.1, 30, 15)
    data = {"time": time, "conc": (8 * np.exp(-1.5 * time) + 3 * np.exp(-0.1 * time)).round(3)}
    report = clinfit.fit(blocks("posteriors.md", "text")[0], data, method="least-squares", seed=1).to_dict()
    assert len(report["solutions"]) == 1
    assert report["parameters"]["beta"]["estimate"] == pytest.approx(1.5, rel=0.01)


@pytest.mark.parametrize(
    "page", ["posteriors.md", "point-estimates.md", "from-nonmem.md", "nonmem-output.md", "dosing-records.md", "nca.md"]
)
def test_the_commands_run(page, beside_examples):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        assert main(shlex.split(line.replace("--replicates 20", "--replicates 2 --threads 1"), comments=True)[1:]) == 0
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize(
    ("page", "data", "method"),
    [("from-brms.md", "theophylline.csv", "nuts"), ("from-nonmem.md", "infusions.csv", "focei")],
)
def test_the_translated_models_converge(page, data, method):
    assert clinfit.fit(
        blocks(page, "text")[-1 if "nonmem" in page else 0], EXAMPLES / data, method=method, seed=1
    ).converged


def test_the_python_page_runs(beside_examples):
    exec(blocks("python.md", "python")[0], {})
    assert clinfit.load("fit.nc").converged


def test_links_lead_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / (target or page.name)
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in re.findall("^clinfit (.*)", blocks("../README.md", "sh")[0], re.MULTILINE):
        assert main(shlex.split(line, comments=True)) == 0
    names = {}
    exec(blocks("../README.md", "python")[0], names)
    assert names["fit"].converged
