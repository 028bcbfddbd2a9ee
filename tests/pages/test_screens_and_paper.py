import shutil
import subprocess

import pytest
from browser import assert_reads_on_a_phone, open_page

from clinfit.pages import style
from clinfit.pages.page import Page

ROWS = ["Creatinine clearance of 45 mL/min against one of 100", "Weight of 120 kg against a weight of 70 kg", "Men"]
ESTIMATES = ["", "mean", "sd", "2.5%", "97.5%"]
WIDE = [f"column{number}" for number in range(14)]


def forest():
    with style.figure(height=2) as figure:
        for axes, name in zip(figure.subplots(1, 2, sharey=True), ["Area", "Peak"], strict=True):
            axes.plot([10, 30, 20], ROWS, "o", color="#123456", label="estimate")
            axes.set(title=name, xticks=[0, 10, 20, 30, 40])
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center")
        figure.supxlabel("Change")
    return figure


def diagram():
    with style.figure(height=7) as figure:
        axes = figure.subplots()
        axes.set_axis_off()
        axes.text(0.1, 0.9, "top-of-diagram", fontsize=7)
        axes.text(0.8, 0.1, "foot-of-diagram")
    return figure


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    page, path = Page("Trial"), tmp_path_factory.mktemp("pages") / "page.html"
    page.section("Forest").figure(forest(), "Two panels.")
    page.section("Estimates").table(
        ESTIMATES, [["CL[log(creatinine_clearance/100)]", "0.776", "0.195", "0.399", "1.16"]]
    )
    page.section("Wide").table(WIDE, [["12.3 (10.1 to 14.5)"] * 13 + ["last-cell"]])
    page.section("Diagram").figure(diagram(), "caption-of-diagram")
    page.section("Folded", folded=True).figure(forest()).paragraph("folded-words")
    page.save(path)
    return path


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_page_reads_on_a_phone(path):
    assert_reads_on_a_phone(path)


def test_stacked_panels_keep_each_point_at_its_labels_and_intervals_stay_in_view(path):
    with open_page(path, width=390) as page:
        page.click("summary")
        page.wait_for_selector("details .stacked")
        assert [each.locator(".overflows").count() for each in page.locator("section").all()] == [0, 0, 1, 1, 0]
        figure = page.locator("figure").first
        points = figure.locator("[id^=axes_] use[style*='#123456']")
        for panel in range(2):
            point = points.nth(3 * panel + 2)
            assert middle(point)[0] == pytest.approx(middle(figure.get_by_text("20", exact=True).nth(panel))[0], abs=1)
            assert middle(point)[1] == pytest.approx(middle(figure.get_by_text("Men").nth(panel))[1], abs=2)
            assert point.bounding_box()["width"] == pytest.approx(point.bounding_box()["height"], rel=0.3)
        assert middle(points.nth(3))[1] > middle(points.nth(0))[1]
        assert middle(page.get_by_text("1.16"))[0] < 370
        page.set_viewport_size({"width": 1000, "height": 800})
        page.wait_for_function("() => !document.querySelector('.stacked, .names-above')")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_paper_holds_everything_even_from_a_phone(path, tmp_path):
    with open_page(path, width=390) as page:
        for paper in ("A4", "Letter"):
            page.pdf(path=tmp_path / "page.pdf", format=paper)
            text = subprocess.run(["pdftotext", tmp_path / "page.pdf", "-"], capture_output=True, check=True).stdout
            sheets = text.decode().split("\f")
            [whole] = [sheet for sheet in sheets if "top-of-diagram" in sheet]
            assert all(words in whole for words in ("Diagram", "foot-of-diagram", "caption-of-diagram"))
            assert all(words in text.decode() for words in ("last-cell", "folded-words"))
            assert b"Scroll" not in text
        assert page.locator("section > figure .stacked").count() == 1
        assert page.locator("details[open]").count() == 0
