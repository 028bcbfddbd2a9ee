"""A table means one thing, or the column in doubt is refused: errors, merged cells, codes, labels and identifiers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

from clinfit import ClinfitError
from clinfit.engine.density.prepared import bind_table
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.loading import load_table
from clinfit.tables import Table, read_table
from clinfit.tables.options import Reading

WEIGHTS = [61, 88, 72, 95, 70, 66]


def text_file(tmp_path, text):
    path = tmp_path / "data.csv"
    path.write_text(text, encoding="utf-8")
    return path


def workbook(tmp_path, rows, merges=()):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            for place, value in enumerate(row):
                if str(value).startswith("#"):
                    sheet.write_formula(number, place, "=1/0", None, value)
                else:
                    sheet.write(number, place, value)
        for first, last, place in merges:
            sheet.merge_range(first, place, last, place, rows[first][place])
    return read_table(tmp_path / "data.xlsx")


@pytest.mark.parametrize("error", ["#REF!", "#N/A", "#DIV/0!", "#NULL!", "#¡VALOR!", "#NV", "Err:502", "#######"])
def test_an_exported_error_matters_only_where_it_is_used(tmp_path, error):
    table = read_table(text_file(tmp_path, f"AMT,sex,x\n100,F,1\n{error},{error},2\n100,M,3\n"))
    for read in (table.numbers, table.times, table.censored_numbers, table.factor):
        with pytest.raises(ClinfitError, match=r"Column `AMT`, row 3: .* spreadsheet's error"):
            read("AMT")
    with pytest.raises(ClinfitError, match="Column `sex`, row 3"):
        table.factor("sex")
    assert_allclose(table.numbers("x"), [1, 2, 3])
    assert_allclose(table.take([0, 2]).numbers("AMT"), 100)


def test_an_error_in_a_workbook_is_no_empty_cell(tmp_path):
    table = workbook(tmp_path, [["x", "AMT"], [1, 100], [2, "#N/A"], [3, 100]])
    with pytest.raises(ClinfitError, match="Column `AMT`, row 3: `#N/A`") as refusal:
        table.numbers("AMT")
    assert "--na" not in str(refusal.value)  # which would drop a dose
    assert np.isnan(read_table(tmp_path / "data.xlsx", Reading(na="#N/A")).numbers("AMT")[1])


def test_merged_cells_fill_covariates_but_make_no_dose_or_level(tmp_path):
    rows = [["ID", "TIME", "AMT", "DV", "WT"], [1, 0, 100, None, 70], [None, 1, None, 5], [None, 2]]
    table = workbook(tmp_path, rows, [(1, 3, 0), (1, 2, 2), (2, 3, 3), (1, 3, 4)])
    assert_allclose([table.numbers("ID"), table.numbers("WT")], [[1] * 3, [70] * 3])
    with pytest.raises(ClinfitError, match=r"`AMT`, row 3.*merged"):
        table.numbers("AMT")
    with pytest.raises(ClinfitError, match=r"`DV`, row 4.*merged"):
        table.censored_numbers("DV")


def test_a_record_that_is_two_rows_high_counts_once(tmp_path):
    table = workbook(tmp_path, [["TIME", "AMT"], [0, 100], [], [12, 50]], [(1, 2, 0), (1, 2, 1)])
    assert_allclose(table.numbers("AMT"), [100, 50])


@pytest.mark.parametrize(
    ("others", "code"),
    [
        *((WEIGHTS, code) for code in (-1, -9, -99, -99.9, -999, -9999, 999, 9999)),
        ([0, 1, 1, 0], -9),
        ([1, 2, 3, 5], 99),
        ([-3, 2, -12, 7], -999),
        ([], -99),
    ],
)
def test_a_code_is_refused_until_the_user_says_what_it_is(others, code):
    columns = {"y": [*others, code], "unused": -999, "RATE": 999}
    with pytest.raises(ClinfitError, match=f"`y`, row {len(others) + 1}: `{code}` .* --na y={code}.* --real y={code}"):
        read_table(columns).numbers("y")
    assert read_table(columns, Reading(real=f"y={code}")).numbers("y")[-1] == code
    assert read_table(columns, Reading(real=[code])).numbers("y")[-1] == code
    table = read_table(columns, Reading(na=f"y={code}"))
    assert np.isnan(table.numbers("y")[-1])
    assert_allclose(table.numbers("RATE"), 999)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("RATE", [-1, -2, 50, 60, 70]),
        ("RATE", [-1, 50, 60, 70]),
        ("CENS", [-1, 0, 1]),
        ("CMT", [-9, 1, 2]),
        ("Time", [-9, 0, 1, 2, 3]),
        ("ADDL", [0, 999, 3]),
        ("ID", [1, 2, 999]),
        ("change", [-9, 0, 1, 2]),
        ("y", [-9, -4, 3, 8]),
        ("y", [-9, 0, 3, 5, 12, 20]),
        ("y", [-99, -60, 20]),
        ("y", [-1, 1, 1]),
        ("y", [999, 420, 150]),
        ("y", [99, 20, 61]),
    ],
)
def test_real_values_pass(name, values):
    assert_array_equal(read_table({name: values}).numbers(name), values)


def test_a_code_is_found_among_limits_and_as_a_category_and_after_saving():
    table = Table.from_bytes(read_table({"DV": ["<0.5", "-99", "3", "4"], "race": [1, 2, -9, 3]}).to_bytes())
    with pytest.raises(ClinfitError, match="`DV`, row 2"):
        table.censored_numbers("DV")
    with pytest.raises(ClinfitError, match="`race`, row 3"):
        table.factor("race")
    with pytest.raises(ClinfitError, match="`sex`, row 2"):
        read_table({"sex": ["F", "-99", "M"]}).factor("sex")


@pytest.mark.parametrize("flag", ["AMT", "EVID", "MDV"])
def test_a_code_where_no_level_is_expected_is_missing(flag):
    assert_allclose(read_table({flag: [1, 0], "DV": [-99, 3]}).censored_numbers("DV")[0], [np.nan, 3])


def test_a_condition_may_drop_codes_but_not_keep_them():
    columns = {"WT": [*WEIGHTS, -99]}
    assert_allclose(load_table(columns, Reading(where="WT > 0")).numbers("WT"), WEIGHTS)
    with pytest.raises(ClinfitError, match="-99"):
        load_table(columns, Reading(where="WT < 70"))


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_value_labels_name_the_levels_and_the_codes_still_compare(tmp_path, write):
    frame = pd.DataFrame({"sex": [2, 1, 2], "pain": [0, 4, 10], "CMT": [1, 2, 2], "age": [30, 98, 41]})
    labels = {"sex": {1: "Male", 2: "Female"}, "pain": {0: "none", 10: "worst"}, "CMT": {1: "gut", 2: "blood"}}
    write(frame, path := tmp_path / "data", variable_value_labels=labels | {"age": {98: "refused"}})
    table = Table.from_bytes(read_table(path).to_bytes())
    assert table.factor("sex").levels == ("Male", "Female")
    assert table.factor("sex").code_of("2") == 1
    assert [table.is_text(name) for name in labels] == [True, False, False]
    assert_allclose(table.numbers("pain"), [0, 4, 10])
    for where in ("sex == 2", "sex == 'Female'"):
        assert load_table(path, Reading(where=where)).row_numbers.tolist() == [1, 3]
    with pytest.raises(ClinfitError, match="`98` is labelled `refused`"):
        table.numbers("age")
    assert b"Female" not in table.select(["pain"]).to_bytes()


def test_values_that_a_file_declares_missing_are_missing(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"x": [1.0, 77, -99]}), tmp_path / "a", missing_ranges={"x": [77, -99]})
    pyreadstat.write_dta(pd.DataFrame({"x": [1.0, "a", "b"]}), tmp_path / "b", missing_user_values={"x": ["a", "b"]})
    for name in "ab":
        assert_allclose(read_table(tmp_path / name).numbers("x"), [1, np.nan, np.nan])


def test_single_precision_is_as_it_was_typed(tmp_path):
    single = np.array([0.1, 0.7], np.float32)
    pd.DataFrame({"x": single}).to_stata(tmp_path / "a", write_index=False)
    pl.DataFrame({"x": single}).write_parquet(tmp_path / "b")
    columns = [single, list(single), np.ma.array(single), pd.Series(single, dtype="Float32")]
    columns.append(pd.Series(single, dtype="category"))
    for source in [tmp_path / "a", tmp_path / "b", *({"x": column} for column in columns)]:
        assert read_table(source).numbers("x").tolist() == [0.1, 0.7]
    assert read_table({"x": single[0]}).numbers("x").tolist() == [0.1]


def test_categories_keep_their_order():
    cells, order = ["high", None, "low", "mid", "?!"], ["low", "mid", "unseen", "high", "?!"]
    for column in (pd.Series(pd.Categorical(cells, order)), pl.Series(cells, dtype=pl.Enum(order))):
        table = Table.from_bytes(read_table({"x": column}, Reading(na="?!")).to_bytes())
        assert table.factor("x").levels == ("low", "mid", "high")
        assert table.factor("x").codes.tolist() == [2, -1, 0, 1, -1]


def test_an_identifier_is_kept_as_written_and_is_still_a_number(tmp_path):
    path = text_file(tmp_path, "who,y\n1.1,1.1\n1.10,1.10\n1.2,3\n")
    table = load_table(path, Reading(identifiers="who", where="who != 1.10"))
    assert table.factor("who").levels == ("1.1", "1.2")
    assert not table.is_text("who")
    assert len(read_table(path, Reading(identifiers="who")).factor("y").levels) == 2
    assert len(read_table(path, Reading(rename="who=ID")).factor("ID").levels) == 3


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("C,ID,TIME,AMT\n.,1,0,5\nCBLQ,1,1,0\nC2,1,2,0\n,1,3,0\n", [0, 3]),
        ("C,ID,TIME,AMT\n1,1,0,5\nC,1,1,0\n3,1,2,0\n", [0, 2]),
        ("COMMENT,ID,TIME,AMT\n,1,0,5\nClotted,1,1,0\n,1,2,0\n", [0, 2]),
        ("C,ID,TIME,AMT\n.,1,0,5\nC the next is late\n.,1,2,0\n", [0, 2]),
        ("ID,TIME,AMT\n1,0,5\nC1,1,0\n1,2,0\nC the next is late\n1,3,0\n", [0, 2, 3]),
        ("C,ID,TIME,AMT\nA,1,0,5\nB,2,1,5\nC,3,2,5\n", [0, 1, 2]),
        ("C,ID,TIME,AMT\nC1,1,0,5\nC2,2,1,5\n", [0, 1]),
        ("ID,TIME,AMT\nC1,0,5\nT1,1,5\n", [0, 1]),
        ("ID,TIME,DV\nC1,0,5\n1,1,5\n", [0, 1]),
        ("COUNTRY,ID,TIME,AMT\nCanada,1,0,5\n,1,1,0\n", [0, 1]),
    ],
)
def test_a_c_comments_a_row_out_only_where_it_is_a_mark(tmp_path, text, kept):
    assert_allclose(read_table(text_file(tmp_path, text)).numbers("TIME"), kept)


def test_a_subject_that_nonmem_would_skip_is_refused(tmp_path):
    with pytest.raises(ClinfitError, match="row 3: `C2` could be a subject"):
        read_table(text_file(tmp_path, "ID,TIME,AMT\n1,0,5\nC2,0,5\n"))


def test_units_are_remembered(tmp_path):
    table = read_table(
        text_file(tmp_path, "TIME,DV,AMT [mg]\nh,(mg/L),\n1,2,3\n2,3,4\n"), Reading(rename="AMT [mg]=AMT")
    )
    assert [Table.from_bytes(table.to_bytes()).unit(name) for name in table.names] == ["h", "mg/L", "mg"]


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_labels_that_are_numbers_are_the_data(tmp_path, write):
    codes = pd.DataFrame({"WT": [1, 3, 2, None], "CENS": [1, 1, 2, 1], "ID": [1, 1, 2, 2], "grade": [1, 2, 2, 1]})
    labels = {
        "WT": {1: "58.5", 2: "70", 3: "101"},
        "CENS": {1: "0", 2: "1"},
        "ID": {1: "1.1", 2: "1.10"},
        "grade": {1: "10", 2: "20 or more"},
    }
    write(codes, tmp_path / "data", variable_value_labels=labels)
    table = read_table(tmp_path / "data")
    assert_array_equal(table.numbers("WT"), [58.5, 101, 70, np.nan])
    assert_array_equal(table.numbers("CENS"), [0, 0, 1, 0])
    assert table.factor("ID").levels == ("1.1", "1.10")
    assert table.factor("grade").levels == ("10", "20 or more")


@pytest.mark.parametrize("text", ["ID,AGE\n1,45.000\n2,99.000\n3,61.500", "ID;AGE\n1;45,0\n2;99,000\n3;61,5"])
def test_a_mark_for_missing_matches_a_number_with_three_decimals(tmp_path, text):
    assert_array_equal(read_table(text_file(tmp_path, text), Reading(na="99")).numbers("AGE"), [45, np.nan, 61.5])


def test_a_mark_for_a_column_that_is_not_there_is_refused():
    columns = {"WT": [70, 0], "note": ["n=0", "seen"]}
    for reading in (Reading(na="WGT=0"), Reading(na="WT=0", rename="WT=W")):
        with pytest.raises(ClinfitError, match="the table has no column"):
            read_table(columns, reading)
    assert read_table(columns, Reading(na="n=0,<=LOD")).factor("note").levels == ("seen",)


@pytest.mark.parametrize("mark", ["unknown", "smoker=unknown"])
def test_a_value_label_can_be_a_mark_for_missing(tmp_path, mark):
    frame, labels = pd.DataFrame({"smoker": [1.0, 2, 3], "dose": [1.0, 2, 3]}), {1: "no", 2: "yes", 3: "unknown"}
    pyreadstat.write_sav(frame, tmp_path / "data.sav", variable_value_labels={"smoker": labels})
    table = read_table(tmp_path / "data.sav", Reading(na=mark))
    assert (table.factor("smoker").levels, table.numbers("dose").tolist()) == (("no", "yes"), [1, 2, 3])


def test_a_unit_keeps_its_own_brackets(tmp_path):
    table = read_table(text_file(tmp_path, "ID,RATE,TIME\n,mg/(kg h),(h)\n1,4,0\n2,5,1\n3,6,2"))
    assert (table.unit("RATE"), table.unit("TIME")) == ("mg/(kg h)", "h")


def test_cells_that_fill_a_subjects_blanks_are_read_as_before(tmp_path):
    text = "ID;TIME;AMT;DV;SCR\n1;0;100;;1,125\n1;1;;2,5;\n2;0;100;;1,250\n2;1;;2,1;\n3;0;100;;lost"
    table = read_table(text_file(tmp_path, text)).take(range(4))
    model = "DV ~ pk(cl=CL, v=40)\nlog(CL) ~ 1 + SCR"
    assert bind_table(model, table, ModelOptions()).table.numbers("SCR").tolist() == [1.125, 1.125, 1.25, 1.25]
    of_first_release = bind_table(model, replace(table, saved_format=1), ModelOptions())
    assert of_first_release.table.numbers("SCR")[0] == 1125
    coded = table.with_columns({"SCR": pl.Series(["1", None, "2", None], dtype=pl.Categorical)})
    assert bind_table(model, coded, ModelOptions()).table.is_text("SCR")


def test_a_copy_of_a_column_has_its_decimal_mark_and_its_codes(tmp_path):
    table = read_table(text_file(tmp_path, "ID;LEVEL\n1;<0,5\n2;1,125\n3;-99"))
    copied = table.with_own_cells({"DV": table.frame["LEVEL"]})
    assert copied.take([0, 1]).censored_numbers("DV")[0].tolist() == [0.5, 1.125]
    with pytest.raises(ClinfitError, match="looks like a code"):
        copied.censored_numbers("DV")
