"""A report's table: its figures, the matching of fits, and its files."""

import csv
import json
import math
import shutil
import subprocess
from pathlib import Path

import docx
import numpy as np
import polars as pl
import pytest

import clinfit
from clinfit.cli import main

SAVED = Path(__file__).parents[2] / "saved"
AWKWARD = r"=1+1 & 50% a_b #{x} ~^\ <|> -- $"
MODEL = f"""
y ~ combined(m, add, prop)
log(m) ~ 1 + TERM + (1 | ID) + (1 | ID:OCC)
fix add = 0.5
label m = "{AWKWARD}" [µg/m²]
"""
STREAM = """$PROBLEM a level
$INPUT ID OCC WT DV
$DATA rows.csv IGNORE=@
$PRED
Y = EXP(THETA(1) + THETA(2)*LOG(WT/70) + ETA(1))*(1 + EPS(1))
$THETA 2 0.1
$OMEGA 0.1
$SIGMA 0.1
$ESTIMATION METHOD=1 INTERACTION
"""


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    subject, visit = np.repeat(np.arange(30), 6), np.repeat(np.arange(60), 3)
    weight = rng.uniform(40, 110, 30)[subject]
    level = 20 * (weight / 70) * np.exp(rng.normal(0, 0.5, 30)[subject] + rng.normal(0, 0.2, 60)[visit])
    return pl.DataFrame({"ID": subject + 1, "OCC": visit % 2, "WT": weight, "y": level * rng.normal(1, 0.1, 180)})


@pytest.fixture(scope="module")
def fits(rows):
    terms = {"base": "", "final": "+ log(WT/70)"}
    return {
        name: clinfit.fit(MODEL.replace("+ TERM", term), rows, method="focei", seed=1, starts=1)
        for name, term in terms.items()
    }


def figures(table, fit=0):
    return table.to_dict()["fits"][fit]["parameters"]


def test_the_figures_follow_their_definitions(fits):
    fit = fits["final"]
    found, own = figures(clinfit.table(fit)), fit.to_dict()["parameters"]
    assert {name: row["section"] for name, row in found.items()} == {
        "m": "Typical values",
        "m[log(WT/70)]": "Covariate effects",
        "sd(m|ID)": "Variation between subjects",
        "sd(m|ID:OCC)": "Variation between occasions",
        "add": "Residual error",
        "prop": "Residual error",
    }
    for name, row in own.items():
        assert found[name]["rse_percent"] == pytest.approx(100 * row["se"] / abs(row["estimate"]))
        assert (found[name]["lower"], found[name]["upper"]) == (row["lower"], row["upper"])
    sd, modes = own["sd(m|ID)"]["estimate"], fit.effects().filter(group="ID")["estimate"]
    spread = np.exp(np.random.default_rng(0).normal(0, sd, 400_000))
    assert found["sd(m|ID)"]["cv_percent"] == pytest.approx(100 * spread.std() / spread.mean(), rel=0.01)
    assert found["sd(m|ID)"]["shrinkage_percent"] == pytest.approx(100 * (1 - modes.std() / sd))
    assert found["prop"]["cv_percent"] == pytest.approx(100 * own["prop"]["estimate"])
    iwres = fit.check(only="residuals", replicates=50).rows()["IWRES"]
    assert found["prop"]["shrinkage_percent"] == pytest.approx(100 * (1 - iwres.std()))
    assert (found["add"]["status"], found["add"]["se"], found["add"]["cv_percent"]) == ("fixed", None, None)


def test_only_objectives_of_the_same_rows_and_method_share_a_line(fits, rows):
    text = MODEL.replace("+ TERM", "")
    others = {
        "fewer": clinfit.fit(text, rows[6:], method="focei", starts=1),
        "changed": clinfit.fit(text, rows.with_columns(pl.col("y") * 2), method="focei", starts=1),
        "fo": clinfit.fit(text, rows, method="fo", starts=1),
    }
    table = clinfit.table(fits | others)
    assert table.to_dict()["comparable"] == [["base", "final"], ["fewer"], ["changed"], ["fo"]]
    change = fits["final"].to_dict()["objective"] - fits["base"].to_dict()["objective"]
    [line] = [line for line in str(table).splitlines() if "Change from" in line]
    assert line.split() == ["Change", "from", "base", f"−{-change:.3f}"]
    assert "cannot be compared" in str(table)
    assert "cannot be compared" not in str(clinfit.table(fits))


def test_a_name_in_another_unit_gets_its_own_line(rows):
    fits = [clinfit.fit(f"y ~ a\na ~ 1\nlabel a = {unit}", rows, method="ml") for unit in ("[L]", "[mL]")]
    lines = str(clinfit.table(fits, columns="estimate")).splitlines()
    assert [len(line.split()) for line in lines if line.startswith("  a (")] == [3, 3]


def test_word_and_csv_keep_text_as_text(fits, tmp_path):
    table = clinfit.table(fits, out=tmp_path / "t.docx")
    [grid] = docx.Document(tmp_path / "t.docx").tables
    lines = {row.cells[0].text: [cell.text for cell in row.cells[1:]] for row in grid.rows}
    estimate = fits["base"].to_dict()["parameters"]["m"]["estimate"]
    assert lines[f"{AWKWARD} (µg/m²)"][0] == f"{estimate:.1f}"
    assert set(lines[f"{AWKWARD}: log(WT/70)"][:5]) == {""}
    assert lines["Subjects"][0] == "30"
    table.save(tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["label"], first["unit"], float(first["base estimate"])) == (f"'{AWKWARD}", "µg/m²", estimate)


def test_latex_is_escaped(fits, tmp_path):
    clinfit.table(fits, out=tmp_path / "t.tex", names="a_1,[b]")
    text = (tmp_path / "t.tex").read_text(encoding="ascii")
    assert r"\& 50\% a\_b \#\{x\}" in text and r"a\_1" in text and "documentclass" not in text


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler")
def test_latex_compiles_to_the_same_text(fits, tmp_path):
    clinfit.table(fits, out=tmp_path / "t.tex", standalone=True, title=AWKWARD)
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)
    printed = subprocess.run(["pdftotext", "t.pdf", "-"], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "".join(AWKWARD.split()) in "".join(printed.stdout.split())


@pytest.mark.parametrize("suffix", [".csv", ".tex", ".docx", ".html"])
def test_doubts_are_in_every_file(suffix, rows, tmp_path, capsys):
    clinfit.fit("y ~ a*b\na + b ~ 1", rows, method="ml", out=tmp_path / "bad.nc")
    out = tmp_path / f"t{suffix}"
    assert main(["table", str(tmp_path / "bad.nc"), "--out", str(out)]) == 3
    text = docx.Document(out).tables[0].cell(0, 0).text if suffix == ".docx" else out.read_text(encoding="utf-8")
    assert "NOT TO BE TRUSTED" in text and "do not identify" in text
    assert "‡" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["posterior-1", "focei-1", "records-1"])
def test_fits_of_the_first_format(name, capsys):
    fit = clinfit.load(SAVED / f"{name}.nc")
    assert main(["table", str(SAVED / f"{name}.nc"), "--json"]) == (0 if fit.converged else 3)
    [found] = json.loads(capsys.readouterr().out)["fits"]
    own = fit.to_dict()["parameters"]["CL"]
    assert (found["name"], found["parameters"]["CL"]["estimate"]) == (name, own.get("median", own.get("estimate")))


def test_a_narrow_interval_gets_more_digits():
    y = 1000.2 + 0.01 * np.random.default_rng(0).normal(size=20)
    [line] = [x for x in str(clinfit.table(clinfit.fit("y ~ 1", {"y": y}, method="ml"))).splitlines() if "  mu" in x]
    _, estimate, rse, lower, _, upper = line.split()
    assert float(lower) < float(estimate) < float(upper) and rse == "<0.1"


@pytest.fixture
def run(rows, tmp_path):
    """A stream, and a function that writes its .ext file."""
    rows.write_csv(tmp_path / "rows.csv")
    stream = tmp_path / "run.mod"
    stream.write_text(STREAM.replace("2 0.1\n$OMEGA 0.1\n$SIGMA 0.1", "3 0.9\n$OMEGA 0.25\n$SIGMA 0.04"))
    objective = clinfit.fit(stream, evaluate=True).to_dict()["objective"]

    def results(method="First Order Conditional Estimation with Interaction", status=0, shift=0):
        (tmp_path / "run.ext").write_text(
            f"TABLE NO.     1: {method}: Goal Function=MINIMUM VALUE OF OBJECTIVE FUNCTION\n"
            " ITERATION THETA1 THETA2 SIGMA(1,1) OMEGA(1,1) OBJ\n"
            f" -1000000000 3 0.9 0.04 0.25 {objective + shift}\n"
            " -1000000001 0.1 0.3 0.004 0.05 0\n"
            " -1000000005 0 0 0.01 0.05 0\n"
            f" -1000000007 {status} 0 0 0 0\n"
        )
        return clinfit.table(stream, values=tmp_path / "run.ext")

    return stream, results


def test_a_run_has_nonmem_s_errors(run):
    table = run[1]()
    found = figures(table)
    assert table.trusted
    assert {name: round(row["rse_percent"], 2) for name, row in found.items()} == {
        "THETA1": 3.33,
        "exp(THETA1)": 10,
        "THETA2": 33.33,
        "sd(ETA1|ID)": 10,
        "sd_EPS1": 5,
    }
    assert found["exp(THETA1)"]["lower"] == pytest.approx(math.exp(3 - 0.196), rel=1e-4)
    assert found["sd(ETA1|ID)"]["cv_percent"] == pytest.approx(53.294, abs=1e-3)


def test_a_run_s_doubts(run):
    stream, results = run
    assert "initial estimates" in clinfit.table(stream).doubts[0]
    assert "error 134" in results(status=134).doubts[0]
    assert "not NONMEM's" in results(shift=25).doubts[0]
    assert results("Stochastic Approximation Expectation-Maximization").to_dict()["fits"][0]["objective"] is None
    assert "posterior sds" in str(results("MCMC Bayesian Analysis")) and "covariance step" in str(results())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "t.pdf"}, "which format"),
        ({"names": "a"}, "2 different names"),
        ({"columns": "rse,shrinkag"}, "Did you mean"),
        ({"values": "run.ext"}, "0 control streams"),
    ],
)
def test_bad_options(fits, options, message):
    with pytest.raises(clinfit.ClinfitError, match=message):
        clinfit.table(fits, **options)
