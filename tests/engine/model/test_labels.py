import pytest

from clinfit.engine.model.labels import Labels
from clinfit.engine.model.reading.binding import ModelOptions, bind
from clinfit.language.units import Label, unit_over, unit_times
from clinfit.support.errors import ClinfitError
from clinfit.tables import read_table
from clinfit.tables.options import Reading

RECORDS = {
    "ID": [1, 1, 1, 2, 2, 2],
    "TIME": [0, 1, 2, 0, 1, 2],
    "AMT": [100, 0, 0, 100, 0, 0],
    "DV": [None, 3.0, 2.0, None, 4.0, 1.0],
    "DVID": [1, 1, 2, 1, 1, 2],
    "WT": [60, 60, 60, 80, 80, 80],
    "sex": ["F", "F", "F", "M", "M", "M"],
}
UNITS = "label DV = [mg/L]\nlabel time = [h]\nlabel dose = [mg]\n"
KINETICS = "C = pk(cl=CL, v=V, ka=ka)\nlog(CL) + log(V) + log(ka) ~ 1\n"


def bound(text, columns=RECORDS, **options):
    return bind(text, read_table(columns, Reading()), ModelOptions(), **options)


def labels_of(text, columns=RECORDS):
    return Labels(bound(text, columns))


def test_words_and_units_are_kept_as_typed():
    line = "label CL = “Patient\u2019s #1 \u2013 $x$” [\u00d710^9/L]  # why"
    labels = labels_of(f"DV ~ C\n{KINETICS}{line}\nlabel V + central = [µL]")
    assert labels.of("CL") == Label("Patient\u2019s #1 \u2013 $x$", "\u00d710^9/L")
    assert [str(labels.of(name)) for name in ("V", "central", "ka", "nothing")] == [
        "V (µL)",
        "central (µL)",
        "ka",
        "nothing",
    ]


def test_units_follow_from_the_time_the_dose_and_the_response():
    model = bound(f"DV ~ combined(C, add, prop)\n{KINETICS}lag(depot) = wait\nlog(wait) ~ 1\n{UNITS}")
    labels = Labels(model)
    units = {"CL": "L/h", "V": "L", "ka": "1/h", "wait": "h", "add": "mg/L", "prop": "", "C": "mg/L", "AMT": "mg"}
    assert {name: labels.of(name).unit for name in units} == units
    assert labels.regimen(500, 12) == "500 mg every 12 h"


@pytest.mark.parametrize("lines", ["DV ~ 1000*C", "DV ~ C\nf(depot) = 1000", "DV ~ C + base\nbase ~ 1"])
def test_a_rescaled_curve_gives_its_volume_no_unit(lines):
    labels = labels_of(f"{lines}\n{KINETICS}{UNITS}")
    assert [labels.of(name).unit for name in ("V", "CL", "sigma")] == ["", "", "mg/L"]


@pytest.mark.parametrize("line", ["log(DV) ~ log(C)", "DV ~ lognormal(log(C), sigma)", "DV/1000 ~ C/1000"])
def test_noise_on_another_scale_has_no_unit(line):
    model = bound(f"{line}\n{KINETICS}{UNITS}")
    assert Labels(model).of("sigma").unit == ""
    assert Labels(model).response(model.responses[0]).unit == "mg/L"


def test_a_transformed_response_has_no_unit():
    model = bound('log(DV) ~ WT\nlabel DV = "Level" [mg/L]\nlabel WT = [kg]')
    labels = Labels(model)
    assert labels.transformed(model.responses[0]) == Label("log(Level)")
    assert labels.of("mu").unit == labels.of("mu[WT]").unit == ""
    model = bound('abs(DV) ~ WT\nlabel DV = "Level" [mg/L]')
    assert Labels(model).response(model.responses[0]) == Label("abs(Level)")


def test_slopes_and_sds_are_on_their_links_scale():
    labels = labels_of(
        "DV ~ a*exp(-k*TIME)\na ~ 1 + WT + sex + (1 | p | ID)\nlog(k) ~ 1 + WT + log(WT/70) + sex + (1 | p | ID)\n"
        'label a = "Start" [g]\nlabel k = "Rate" [1/h]\nlabel WT = "Weight" [kg]\nlabel sex[M] = "Male"'
    )
    expected = {
        "a[WT]": "Start: Weight (g/kg)",
        "a[sex=M]": "Start: sex = Male (g)",
        "sd(a|ID)": "Start, sd by ID (g)",
        "k[WT]": "Rate: Weight (1/kg)",
        "k[log(WT/70)]": "Rate: log(Weight/70)",
        "k[sex=M]": "Rate: sex = Male",
        "sd(k|ID)": "Rate, sd by ID",
        "cor(a,k|ID)": "Correlation of Start and Rate",
    }
    assert {name: str(labels.of(name)) for name in expected} == expected
    assert [labels.setting("WT", 70.0), labels.setting("sex", "M")] == ["Weight = 70 kg", "sex = Male"]


def test_responses_that_share_a_column_have_their_own_labels():
    model = bound(
        f"DV[DVID == 1] ~ C\nlog(DV)[DVID == 2] ~ base\nbase ~ 1\n{KINETICS}"
        'label DV[DVID==1] = "Level" [mg/L]\nlabel DV[DVID == 2] = "Effect" [%]'
    )
    labels = Labels(model)
    assert [str(labels.response(each)) for each in model.responses] == ["Level (mg/L)", "Effect (%)"]
    assert labels.of("sigma").unit == ""


def test_a_lifetimes_scale_is_a_time():
    columns = {"years": [1.0, 2, 3], "died": [1, 0, 1]}
    labels = labels_of("Surv(years, died) ~ weibull(shape, scale)\nlabel years = [y]", columns)
    assert [labels.of("scale").unit, labels.of("shape").unit, labels.time.unit] == ["y", "", "y"]


def test_without_labels_the_tables_units_and_plain_words_serve():
    model = bound(f"DV ~ C\n{KINETICS}")
    assert str(Labels(model).response(model.responses[0])) == "Concentration"
    assert Labels(model).regimen(500, 12) == "dose 500, interval 12"
    labels = labels_of("`y (mg/L)` ~ x", {"y (mg/L)": [1.0, 2, 4], "x": [1, 2, 3]})
    assert [str(labels.of(name)) for name in ("y (mg/L)", "sigma")] == ["y (mg/L)", "sigma (mg/L)"]


@pytest.mark.parametrize(
    "text",
    [
        "label ~ unit",
        "label - 1 ~ x",
        "label and x ~ bernoulli(p)\nlogit(p) ~ 1",
        "x ~ label\nlabel = unit*2\nunit ~ 1",
        'x ~ label*unit\nlabel + unit ~ 1\nlabel label = "Label" [unit]',
    ],
)
def test_label_and_unit_are_still_names(text):
    assert bound(text, {"label": [1, 0, 1], "unit": [1, 2, 4], "x": [1, 1, 0]}).free


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('label Cll = "Clearance"', r"(?s)`Cll` has a label.*Did you mean `CL`\?.*line 4.*\^\^\^"),
        ("label CL = Clearance", "Write `label CL = "),
        ('unit CL = "L/h"', "Write `label CL = "),
        ("label time = [h]\nlabel TIME = [d]", "two `label` lines"),
    ],
)
def test_a_faulty_line_is_refused(line, message):
    with pytest.raises(ClinfitError, match=message):
        bound(f"DV ~ C\n{KINETICS}{line}")


def test_a_design_or_a_subset_may_lack_what_is_labelled():
    assert "`AGE` has a label" in bound(f"DV ~ C\n{KINETICS}label AGE = [y]", needs_response=False).notes[0]
    assert "no level `X`" in bound(f'DV ~ C\n{KINETICS}label sex[X] = "Other"').notes[0]


def test_a_label_that_contradicts_the_table_is_reported():
    [note] = bound("`y (mg/L)` ~ 1\nlabel `y (mg/L)` = [ng/mL]", {"y (mg/L)": [1.0, 2]}).notes
    assert "in mg/L by the table, but in ng/mL" in note
    assert not bound("`y (mg/L)` ~ 1\nlabel `y (mg/L)` = [µg/mL]", {"y (mg/L)": [1.0, 2]}).notes
    with pytest.raises(ClinfitError, match="read as hours"):
        bound(f"DV ~ C\n{KINETICS}label time = [d]", RECORDS | {"TIME": ["8:00", "9:00", "10:00"] * 2})


def test_units_join_without_ambiguity():
    assert [unit_times(unit, "h") for unit in ("mg/L", "%", "mg/h", "log10 copies/mL", "")] == [
        "mg·h/L",
        "%·h",
        "mg",
        "(log10 copies/mL)·h",
        "",
    ]
    pairs = [("mg", "mg/L"), ("mg/kg", "mg/L"), ("L/kg", "h"), ("mg", "ng/mL"), ("1", "mL/min"), ("h", "h")]
    assert [unit_over(*pair) for pair in pairs] == ["L", "L/kg", "L/kg/h", "mg/(ng/mL)", "1/(mL/min)", ""]
