"""What a patient's table could hold that would change the dose unseen, and what the result says it read."""

import math

import pytest
from markupsafe import Markup
from pytest import approx

import clinfit
from clinfit import ClinfitError
from clinfit.population.dose.options import DoseOptions
from clinfit.population.dose.patient import Patient

MODEL = "DV ~ normal(pk(cl=CL, v=V), 1)\nlog(CL) ~ 1 + (1 | ID)\nfix CL = 4\nfix V = 20\nfix sd(CL) = 0.3\n"
ORAL = MODEL.replace("pk(", "pk(ka=1, ")
PATIENT = {"TIME": [0, 2, 12, 23], "AMT": [100, None, 100, None], "DV": [None, 3.3, None, 0.6]}
USUAL = {"target": "trough=1:2", "doses": 100, "intervals": 12, "seed": 1, "draws": 100}


def read(columns, model=MODEL, **options):
    return Patient(DoseOptions(model, PATIENT | columns, **USUAL | options))


@pytest.mark.parametrize(
    "name", ["ID", "patient_id", "MRN", "Name", "Hospital No.", "NHS number", "pt#", "Prénom", "PatientName", "住院号"]
)
def test_a_second_patient_is_refused_and_the_advice_keeps_the_first(name):
    columns = {name: ["A", "A", "B", "B"]}
    with pytest.raises(ClinfitError, match="holds 2 patients") as error:
        read(columns)
    kept = read(columns, where=str(error.value).split('"')[1])
    assert (kept.identity, kept.past_dose_times()) == ({name: "A"}, [0])


@pytest.mark.parametrize(
    "columns",
    [
        {"who": ["Ann", "Ann", "Bob", "Bob"]},
        {"who": ["Ann", "Ann", "Ann", "Bob"]},
        {"ref": ["A17", None, "B22", None]},
        {"ref": ["A17", "B22", "A17", "B22"]},
        {"dossier": [4471023, 4471023, 9920417, 9920417]},
        {"n": [1, 1, 2, 2]},
        {"kind": [17, 17, 22, 22]},
        {"study_id": [1.1, 1.1, 1.1, 1.2]},
        {"candidate": ["A", "A", "B", "B"]},
        {"AGE": [30, 30, 71, 71]},
        {"drug": ["vancomycin", None, "gentamicin", None]},
        {"unit": [None, "mg/L", None, "umol/L"]},
        {"given": [1, None, 0, None]},
        {"comment": [None, None, "held for surgery", None]},
        {"minutes to infuse": [60, None, 60, None]},
        {"route": ["PO", None, "PO", None]},
        {"notes": [None, None, "given orally", None]},
        {"drug": ["vancomycin", "gentamicin level", "vancomycin", "gentamicin level"]},
        {"test": [None, "vancomycin peak", None, "gentamicin trough"]},
        {"status": ["given", None, "due", None]},
        {"Initials": ["JS", "KL", "AB", "JS"]},
    ],
)
def test_an_unread_column_that_could_change_the_meaning_is_refused(columns):
    [name] = columns
    with pytest.raises(ClinfitError, match=f'--ignore "{name}"'):
        read(columns)
    assert read(columns, ignore=name).unread == [name]


def test_a_misnamed_duration_is_not_passed_over():
    with pytest.raises(ClinfitError, match="infusion time=TINF"):
        read({"infusion time": [60, None, 60, None]})


def test_ordinary_columns_are_accepted():
    ordinary = {
        "chart no": ["0012", None, None, None],
        "event": ["dose", "level", "dose", "level"],
        "unit": ["mg", "mg/L", "mg", "mg/L"],
        "type": ["loading dose", "peak", "maintenance dose", "pre-dose"],
        "drug": ["Vancomycin", "Vanc level", "Vancomycin", "Vanc trough"],
        "flag": [None, "N", None, "H"],
        "notes": [None, None, "no doses missed", None],
        "route": ["IV", None, "iv bolus", None],
        "nurse": ["Ann", "Ann", "Bob", "Bob"],
        "sample_id": [None, "S1", None, "S2"],
        "comment": ["first", "peak", None, "trough"],
        "WT": [70, 70, 71, 71],
        "CRP": [88, 88, 45, 45],
        "Dose": [100] * 4,
    }
    patient = read(ordinary)
    assert (patient.identity, patient.warnings) == ({"chart no": "0012"}, [])
    assert (patient.units.amount, patient.units.levels) == ("mg", {"DV": "mg/L"})


def test_advice_never_keeps_the_odd_row_or_drops_every_level():
    with pytest.raises(ClinfitError, match="taken == 'Y'"):
        read({"taken": ["Y", "Y", "N", "Y"]})
    with pytest.raises(ClinfitError, match="remove the rows that do not belong"):
        read({"unit": ["mg", "mg/L", "mg", "umol/L"]})


REPEATED = {"II": [12, 0, 0, 0], "ADDL": [1, 0, 0, 0]}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"TIME": [0, 0, 0, 23], "DV": [None] * 3 + [1]}, {}, "100 at time 0 is there twice: in row 1, and in row 3"),
        (REPEATED, {}, "at time 12 is there twice: in row 1 with its repeats in `ADDL`, and in row 3"),
        ({"II": [24, 0, 12, 0], "ADDL": [1, 0, 1, 0]}, {}, "at time 24 is there twice"),
        ({"TIME": [0, 0.2, 0.3, 1], "II": [0.1, 0, 0, 0], "ADDL": [3, 0, 0, 0]}, {}, "at time 0.3 is there twice"),
        ({"TIME": [0, 2, 2, 23], "AMT": [100, 0, 0, 0], "DV": [None, 3, 3, 1]}, {}, "level of 3 at time 2 is there"),
        ({"sex": ["F", "F", "M", "M"]}, {}, "more than one patient"),
        ({"name": ["A", "A", None, "B"]}, {"where": "name == 'A'"}, "row 3: the cell is empty"),
        ({"who": ["A", "A", None, "B"]}, {"where": "who == 'A'"}, "row 3: the cell is empty"),
        ({"AMT": [None] * 4, "DV": [None] * 4, "Dose (mg)": [100, 0, 100, 0]}, {}, "No row is a dose"),
        ({"route": ["IV"] * 4}, {"model": ORAL}, "would go into the depot"),
        ({"DUR": [1, 0, 1, 0], "route": ["IV", None, "PO", None]}, {}, "row 3 says `PO`"),
        ({"kid": [7, 7, 9, 9]}, {"model": MODEL.replace("ID", "kid")}, "If it tells patients apart"),
    ],
)
def test_a_slip_is_refused(columns, options, message):
    with pytest.raises(ClinfitError, match=message):
        read(columns, **options)


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        (REPEATED | {"TIME": [0, 2, 12.2, 23]}, "Were both given"),
        (REPEATED | {"AMT": [100, 0, 50, 0]}, "Were both given"),
        ({"AMT": [100, 0, 0.1, 0]}, "from 0.1 in row 3 to 100 in row 1"),
        ({"TIME": [0, 2, 12, 12]}, "If it is a trough, list it above"),
        ({"frequency": ["q6h"] * 4}, "only the doses listed count"),
        ({"dose_unit": ["mg/kg"] * 4}, "doses are in mg/kg"),
    ],
)
def test_what_may_be_a_slip_gets_a_warning(columns, warning):
    [found] = read(columns).warnings
    assert warning in found


def test_the_result_lists_what_it_read(tmp_path):
    (path := tmp_path / "patient.csv").write_text(
        "patient_id,TIME,AMT,II,ADDL,DV\n,,mg,h,,mg/L\n"
        "A17,2024-03-01 08:00,100,12,2,.\nA17,2024-03-01 10:00,.,.,.,3.3\n"
    )
    found = clinfit.dose(MODEL, path, **USUAL)
    document = found.to_dict()
    assert document["identity"] == {"patient_id": "A17"}
    assert document["units"] == {"time": "h", "amount": "mg", "levels": {"DV": "mg/L"}}
    assert found.doses.select("row", "amount", "repeats").rows() == [(3, 100, 2)]
    assert [(level["row"], level["time"]) for level in document["levels"]] == [(4, 2)]
    for shown in (repr(found), Markup(found._repr_html_()).striptags()):
        for text in ("patient_id = A17", "doses in mg", "2 more, every 12 h, the last at 24 h", "2 (2024-03-01 10:00)"):
            assert text in shown
    assert "not stated for time, doses and DV" in repr(clinfit.dose(MODEL, PATIENT, **USUAL))


def test_units_that_differ_are_refused(tmp_path):
    def table(units):
        rows = "".join(f"{time},.,.,{5 * math.exp(-0.2 * time) + 0.01 * (-1) ** time}\n" for time in range(2, 7))
        (path := tmp_path / "table.csv").write_text(f"TIME,AMT,DUR,DV\n{units}\n0,100,0.1,.\n{rows}")
        return path

    study = clinfit.fit("DV ~ pk(cl=CL, v=V)\nlog(CL) + log(V) ~ 1", table("h,mg,h,mg/L"), method="least-squares")
    assert study.dose(table("hours,mg,hr,mcg/mL"), **USUAL).patient["median"][0] == approx(4, rel=0.05)
    for units, message in [("h,mg,h,ng/mL", "fitted in mg/L"), ("h,g,h,mg/L", "in g,"), ("h,mg,min,mg/L", "`DUR` is")]:
        with pytest.raises(ClinfitError, match=message):
            study.dose(table(units), **USUAL)
    with pytest.raises(ClinfitError, match="auc24 needs times in hours"):
        clinfit.dose(MODEL, table("days,mg,days,mg/L"), **USUAL | {"target": "auc24=1:2"})


def test_an_emptied_compartment_stays_so_in_the_forecast():
    patient = {"TIME": [0, 0.5], "EVID": [1, 2], "AMT": [100, 0], "CMT": [1, -1]}
    found = clinfit.dose(ORAL.replace("0.3", "1e-6"), patient, **USUAL | {"after": 1, "doses": 1e-9, "start": 2})
    absorbed = 5 / 0.8 * (math.exp(-0.1) - math.exp(-0.5))
    assert found.regimens["trough"][0] == approx(absorbed * math.exp(-0.2 * 13.5), rel=1e-3)


LABELLED = MODEL + 'label DV = "<b>$Level$" [mg/L]\nlabel time = [h]\nlabel dose = [mg]\n'


@pytest.mark.parametrize("units", [",,ng/mL", ",g,", "min,,"])
def test_a_unit_that_differs_from_a_label_is_refused(tmp_path, units):
    (path := tmp_path / "patient.csv").write_text(f"TIME,AMT,DV,WT\n{units},kg\n0,100,.,70\n2,.,3.3,70\n")
    with pytest.raises(ClinfitError, match="but the model is in"):
        clinfit.dose(LABELLED, path, **USUAL)


def test_a_daily_area_needs_a_model_in_hours():
    with pytest.raises(ClinfitError, match="auc24 needs times in hours"):
        clinfit.dose(MODEL + "label time = [d]", PATIENT, **USUAL | {"target": "auc24=40:60"})


def test_labels_reach_the_page_as_text_and_leave_the_json_alone(tmp_path):
    found = clinfit.dose(LABELLED, PATIENT, **USUAL, report=tmp_path / "dose.html")
    page = (tmp_path / "dose.html").read_text("utf-8")
    for text in ("100 mg every 12 h", "auc24 (mg·h/L)", "CL (L/h)", "&lt;b&gt;$Level$ (mg/L)</text>", "Time (h)"):
        assert text in page
    assert "<b>$" not in page
    assert found.to_dict() == clinfit.dose(MODEL, PATIENT, **USUAL).to_dict()
