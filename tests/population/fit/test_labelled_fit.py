"""A model's labels reach what a reader sees, last in the saved fit, and leave what a program reads alone."""

import polars as pl
import pytest
from repository import EXAMPLES

import clinfit

PLAIN = "DV ~ combined(pk(cl=CL, v=V), add, prop)\nlog(CL) ~ 1 + factor(sex) + (1 | ID)\nlog(V) ~ 1\nfix add = 0.1\n"
LABELS = """
label DV = "<i>$x_$" [mg/L]
label time = [h]
label dose = [mg]
label CL = "Clearance"
label sex = "Sex"
label sex[1] = "Male"
label WT = "Weight" [kg]
"""
DATA = pl.read_csv(EXAMPLES / "infusions.csv", null_values=".").with_columns(sex=pl.col("ID") % 2)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "fit.nc"
    clinfit.fit(PLAIN + LABELS, DATA, method="focei", seed=1, out=path)
    return clinfit.load(path)  # without WT, which is labelled but not used


def test_the_table_has_words_and_units_beside_the_names(fit):
    for text in ("CL: Clearance (L/h) ", "V (L) ", "add (mg/L) ", "sd(CL|ID) ", "prop "):
        assert f"  {text}" in repr(fit)


def test_what_a_program_reads_is_unchanged(fit):
    plain = clinfit.fit(PLAIN, DATA, method="focei", seed=1)
    assert fit.to_dict().keys() == plain.to_dict().keys()
    assert fit.summary().equals(plain.summary())


def test_axes_have_words_and_units(fit):
    for figure in (fit.plot.data(), fit.plot.vpc(replicates=100)):
        assert (figure.get_supxlabel(), figure.axes[0].get_ylabel()) == ("Time (h)", "<i>$x_$ (mg/L)")
    assert [axes.get_title("left") for axes in fit.plot.data(by="sex").axes] == ["Sex = 0", "Sex = Male"]
    assert "Sex = Male" in repr(fit.contrast(compare="sex=1/0"))


def test_a_label_is_only_text_in_the_page(fit, tmp_path):
    fit.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert "<i>$" not in page
    assert "Model of &lt;i&gt;$x_$" in page and "&lt;i&gt;$x_$ (mg/L)</text>" in page


def test_new_rows_in_another_unit_get_a_note(fit, tmp_path, caplog):
    (path := tmp_path / "new.csv").write_text("TIME,AMT,DV,sex\nh,g,mg/L,\n0,1,.,1\n2,.,.,1\n")
    fit.predict(path, draws=10)
    assert "`AMT` is in g here, but was fitted in mg." in caplog.text
