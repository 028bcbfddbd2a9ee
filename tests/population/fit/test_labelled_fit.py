"""A model's labels reach what a reader sees, last in the saved fit, and leave what a program reads alone."""

import re

import polars as pl
import pytest
from markupsafe import Markup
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
    assert 'CL[sex=1] <span class="gloss">Clearance: Sex = Male</span>' in page
    assert page.count('sd(CL|ID) <span class="gloss">Clearance, sd by ID</span>') == 2  # estimates and shrinkage


def test_a_contrast_s_page_leads_with_its_difference_in_words_and_units(fit, tmp_path):
    difference = fit.contrast("sex=1/0", report=tmp_path / "page.html").to_dict()["difference"]["estimate"]
    page = Markup((tmp_path / "page.html").read_text("utf-8")).striptags()
    assert f"With Sex = Male in place of Sex = 0, the mean of <i>$x_$ changes by {difference:+.3g}" in page


def test_a_comparison_s_page_names_the_response_and_the_lines_that_differ(fit, tmp_path):
    smaller = clinfit.fit(PLAIN.replace(" + factor(sex)", "") + LABELS, DATA, method="focei", seed=1)
    clinfit.compare(fit, smaller, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<dd>&lt;i&gt;$x_$ (mg/L)</dd>" in page
    assert set(re.findall(r"(?m)(?:^|<code>)[+-] (log[^<\n]*)", page)) == {
        "log(CL) ~ 1 + factor(sex) + (1 | ID)",
        "log(CL) ~ 1 + (1 | ID)",
    }


def test_new_rows_in_another_unit_get_a_note(fit, tmp_path, caplog):
    (path := tmp_path / "new.csv").write_text("TIME,AMT,DV,sex\nh,g,mg/L,\n0,1,.,1\n2,.,.,1\n")
    fit.predict(path, draws=10)
    assert "`AMT` is in g here, but was fitted in mg." in caplog.text
