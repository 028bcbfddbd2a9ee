"""What other programs' columns and codes mean is obeyed, against closed forms, or refused by name."""

import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from engine_shortcuts import Density, prepared_model

import clinfit
from clinfit import ClinfitError
from clinfit.records.records import read_records
from clinfit.tables import read_table

BOLUS = "DV ~ pk(cl=1, v=10)"
ORAL = "DV ~ pk(ka=1, cl=1, v=10)"
ORAL_ODE = "DV ~ central/10\nd/dt(depot) = -depot\nd/dt(central) = depot - 0.1*central"
URINE = "DV ~ urine\nd/dt(central) = -0.1*central\nd/dt(urine) = 0.1*central"


def table(text):
    lines = text.replace(" ", "\n").replace("~", " ")
    return pl.read_csv(io.StringIO(lines), null_values=".", infer_schema_length=None)


def last(model, text, **options):
    return clinfit.simulate(model, table(text), **options)["PRED"][-1]


def bolus(time):
    return 10 * np.exp(-0.1 * time)


def oral(time):
    return 10 / 0.9 * (np.exp(-0.1 * time) - np.exp(-time))


def infused(duration, time):
    return 100 / duration * (1 - np.exp(-0.1 * duration)) * np.exp(-0.1 * (time - duration))


@pytest.mark.parametrize("model", [ORAL, ORAL_ODE])
@pytest.mark.parametrize(
    ("lines", "rows", "want"),
    [
        ("", "0,1,100,1,0 0.5,2,0,-1,0 2,0,0,2,0", oral(0.5) * np.exp(-0.15)),
        ("", "0,1,100,depot,0 0.5,2,0,-depot,0 1,1,100,depot,0 2,0,0,.,0", oral(0.5) * np.exp(-0.15) + oral(1)),
        ("", "0,1,100,1,0 1,2,0,-2,0 2,0,0,2,0", 0),  # it stays off, though the depot still drains
        ("", "0,1,100,1,0 1,2,0,-2,0 3,2,0,2,0 4,0,0,2,0", np.exp(-3) * oral(1)),
        ("", "0,1,100,2,0 1,0,0,-2,0", bolus(1)),  # observed first
        ("", "0,1,100,2,10 2,2,0,-2,0 4,1,100,2,0 12,0,0,2,0", bolus(8)),  # the infusion ends for good
        ("\nlag(depot) = 1", "0,1,100,1,0 0.5,2,0,-1,0 3,0,0,2,0", 0),  # and so does a dose that is still to come
        ("", "0,1,100,1,0 1,2,0,-2,0 0,4,100,1,0 2,0,0,2,0", oral(2)),
    ],
)
def test_a_negative_cmt_turns_a_compartment_off(model, lines, rows, want):
    assert last(model + lines, f"TIME,EVID,AMT,CMT,RATE {rows}") == pytest.approx(want, rel=2e-5, abs=1e-12)


def test_urine_is_collected_between_on_and_off():
    text = "TIME,EVID,AMT,CMT 0,1,100,1 2,0,0,-2 5,2,0,2 9,0,0,-2"
    collected = clinfit.simulate(URINE, table(text)).filter(EVID=0)["PRED"]
    np.testing.assert_allclose(collected, [10 * (bolus(0) - bolus(2)), 10 * (bolus(5) - bolus(9))], rtol=2e-5)


def test_the_gradient_holds_across_a_switch_and_an_estimated_lag():
    model = "DV ~ normal(pk(ka=ka, cl=CL, v=10, q=1, vp=5), 1)\nlag(depot) = L/5\nlog(ka) + log(CL) + log(L) ~ 1"
    text = "TIME,EVID,AMT,CMT,DV 0,1,100,1,. 1,0,0,2,5 2,2,0,-1,. 3,0,0,2,6 4,1,100,1,. 8,0,0,2,9"
    Density(prepared_model(model, table(text))).check_gradient()


@pytest.mark.parametrize(
    ("lines", "text", "want"),
    [
        ("", "TIME,AMT,II,SS 0,50,.,. 1,100,12,3 4,.,.,.", bolus(3) / (1 - np.exp(-1.2))),
        ("", "TIME,AMT,II,ADDL 0,100,1:30,1 2,.,0,.", bolus(2) + bolus(0.5)),
        ("", "TIME,AMT,RATE,DUR 0,100,-2,2 3,.,.,.", infused(2, 3)),
        ("\ndur(central) = DUR/60", "TIME,AMT,RATE,DUR 0,100,-2,120 3,0,0,120", infused(2, 3)),
        ("\nrate(central) = 100/DUR", "TIME,AMT,RATE,DUR 0,100,-1,2 3,0,0,2", infused(2, 3)),
        ("", "TIME,EVID,AMT 0,10101,50 2,10101,-50 3,0,0", infused(2, 3)),
        ("", "TIME,EVID,AMT 0,10101,50 1,10101,25 2,10101,-50 5,10101,-25 6,0,0", infused(2, 6) + infused(4, 5)),
        ("", "TIME,EVID,AMT,SS 0,1,100,0 1,1,0,1 2,0,0,0", 0),
        ("", "TIME,EVID,AMT 0,1,100 1,1,0 2,0,0", bolus(2)),  # a placebo
        ("", "TIME,AMT,SS,II 0,100,1,12 3,0,1,.", bolus(3) / (1 - np.exp(-1.2))),  # SS repeated on the samples
        ("", "OCC,TIME,AMT 1,0,100 1,24,. 2,0,100 2,3,.", bolus(3)),
        ("", "OCC,TIME,AMT 1,0,100 2,0,100 2,3,.", bolus(3)),  # the first occasion has no samples
        ("", "OCC,TIME,AMT 1,-1,. 1,0,100 .,24,. 2,-1,. 2,0,100 .,3,.", bolus(3)),
        ("", "OCC,TIME,AMT 1,0,100 1,24,. 2,24,100 2,27,.", bolus(27) + bolus(3)),  # time runs on, so drug is left
        ("", "OCC,TIME,EVID,AMT 1,0,1,9 1,90,0,. 2,0,1,9 2,90,0,. 2,0,4,100 3,3,0,.", bolus(3)),
        ("", "ID,OCC,TIME,AMT a,1,0,100 a,1,9,. b,1,0,5 a,2,0,100 a,2,3,.", bolus(3)),
        ("", "TIME,AMT,AMOUNT,CALL,CONT,L2 0,100,100,2,0,1 1,.,0,3,0,2 2,.,0,0,0,3", bolus(2)),
        ("", "TIME,AMT,IGNORED~LINE 0,100,0 1,100,1 2,.,0", bolus(2)),
        ("", "TIME,AMT,ADM 0,100,2 2,.,.", bolus(2)),  # there is only one place to go
    ],
)
def test_codes_are_obeyed(lines, text, want):
    assert last(BOLUS + lines, text) == pytest.approx(want, rel=1e-12)


@pytest.mark.parametrize("text", ["TIME,EVID,AMT,SS 0,1,0,1 1,0,0,0", "TIME,AMT,SS 0,.,1 1,.,."])
def test_a_steady_state_at_rate_zero_finds_the_baseline(text):
    assert last("DV ~ x\nd/dt(x) = 6 - 0.2*x", text) == pytest.approx(30, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "undosed"),
    [
        (BOLUS + "\ninitial(central) = 50", 5 * np.exp(-1.3)),
        ("DV ~ x/10\nd/dt(x) = -0.1*x\ninitial(x) = 50", 5 * np.exp(-1.3)),
        ("DV ~ x/10\nd/dt(x) = 3 - 0.1*x", 3 * (1 - np.exp(-1.3))),
        ("DV ~ x/10\nd/dt(x) = 3 - 0.1*x\ninitial(x) = 30", 3),
    ],
)
def test_a_steady_state_that_is_added_brings_only_what_its_doses_give(model, undosed):
    found = last(model, "TIME,AMT,II,SS 0,.,.,. 12,100,12,2 13,.,.,.")
    assert found == pytest.approx(undosed + bolus(1) / (1 - np.exp(-1.2)), rel=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        "DV ~ x\nd/dt(x) = SOURCE + pk(ka=1, cl=1, v=10, mtt=3, n=2) - x",
        "DV ~ x\nd/dt(x) = SOURCE + last_dose*exp(-time_since_dose) - x",
    ],
)
def test_doses_in_transit_or_on_the_clock_are_no_part_of_the_baseline(model):
    added = last(model.replace("SOURCE", "3"), "TIME,AMT,II,SS 0,100,12,2 1,.,.,.")
    alone = last(model.replace("SOURCE", "0"), "TIME,AMT,II,SS 0,100,12,1 1,.,.,.")
    assert added == pytest.approx(alone + 3 * (1 - np.exp(-1)), rel=1e-4)


def test_a_running_total_counts_from_the_steady_state_dose():
    model = ORAL_ODE + "\nd/dt(auc) = central/10\nd/dt(twice) = auc"
    rows = clinfit.simulate(model, table("TIME,AMT,II,SS 0,100,12,1 12,.,.,."))
    assert rows["auc"].to_list() == pytest.approx([0, 100], rel=1e-4)
    assert rows["PRED"][-1] == pytest.approx(sum(oral(12 * n) for n in range(1, 40)), rel=1e-4)


def test_a_response_that_only_grows_has_no_steady_state():
    assert np.isnan(last(URINE, "TIME,AMT,II,SS 0,100,12,1 12,.,.,."))


def test_adm_is_mapped_to_compartments():
    text = "TIME,AMT,ADMINISTRATION~ID 0,100,1 1,100,2 3,.,."
    assert last(ORAL, text, adm="1=depot,2=central") == pytest.approx(oral(3) + bolus(2))
    assert last(ORAL, text, adm={1: 2, 2: 1}) == pytest.approx(bolus(3) + oral(2))
    assert last(ORAL, "TIME,AMT,ADM,CMT 0,100,iv,. 2,.,.,2", adm="IV=central") == pytest.approx(bolus(2))
    with pytest.raises(ClinfitError, match=r"row 2.*no compartment"):
        last(ORAL, text, adm="1=depot")


STACKED = "ID,TIME,EVID,AMT,STUDY 1,0,4,100,1 1,5,0,0,1 2,0,4,9,1 1,0,4,100,2 1,3,0,0,2"


def test_each_reading_of_a_returning_id_has_its_option():
    for options, subjects in [({"returning_ids": "new"}, 3), ({"returning_ids": "same"}, 2)]:
        assert clinfit.inspect(table(STACKED), **options).subjects == subjects
        assert last(BOLUS, STACKED, **options) == pytest.approx(bolus(3))
    assert last(BOLUS, STACKED, where="STUDY == 2") == pytest.approx(bolus(3))
    with pytest.raises(ClinfitError, match="--returning-ids"):
        last(BOLUS, STACKED, where="ID == 1")


def test_where_keeps_what_later_rows_depend_on():
    assert last(BOLUS, "OCC,TIME,AMT 1,0,50 1,9,. 2,0,100 2,3,.", where="OCC == 2") == pytest.approx(bolus(3))
    assert last(BOLUS, "TIME,EVID,AMT,DV 0,1,100,. 1,3,.,. 3,0,.,1", where="DV > 0") == 0
    for event in ("3,0,1", "2,0,-1"):
        with pytest.raises(ClinfitError, match="EVID != 0"):
            last(BOLUS, f"TIME,EVID,AMT,CMT 0,1,100,1 1,{event} 3,0,0,1", where="TIME != 1")


def test_where_keeps_the_doses_behind_a_level_on_a_dose_s_row():
    text = "TIME,AMT,DV 0,100,. 12,100,0.5 24,100,4"
    with pytest.raises(ClinfitError, match="drops this dose"):
        last(BOLUS, text, where="DV > 1")
    assert last(BOLUS, text, where="DV < 1") == pytest.approx(bolus(12))


def test_where_keeps_an_endless_infusion_that_no_evid_marks():
    text = "TIME,AMT,RATE,SS,DV 0,0,10,1,. 3,0,0,0,4"
    for where in ("DV > 1", "(TIME > 0) or SS > 0"):
        assert last(BOLUS, text, where=where) == pytest.approx(bolus(3))
    with pytest.raises(ClinfitError, match="or SS > 0"):
        last(BOLUS, text, where="TIME > 0")


def test_where_does_not_lose_a_washout():
    text = "OCC,TIME,EVID,AMT 1,0,1,100 1,8,0,0 2,{},1,100 2,8,0,0"
    for where in ("OCC == 2 or AMT > 0", "OCC == 2 or EVID != 0"):
        assert last(BOLUS, text.format(0), where=where) == pytest.approx(bolus(8))
        with pytest.raises(ClinfitError, match="would carry over"):
            last(BOLUS, text.format(0.25), where=where)


def test_where_may_drop_one_of_two_people_with_one_id():
    text = STACKED.replace(",4,", ",1,")
    assert last(BOLUS, text, where="STUDY == 2", returning_ids="new") == pytest.approx(bolus(3))
    dated = "ID,TIME,AMT 1,2024-01-31T08:00,9 2,2024-01-31T08:00,9 1,2024-03-31T08:00,100 1,2024-03-31T11:00,0"
    assert last(BOLUS, dated, where="TIME < 24", returning_ids="new") == pytest.approx(bolus(3))


@pytest.mark.parametrize(("header", "gap"), [("TIME", "T"), ("DATE,TIME", ",")])
def test_dates_count_from_a_row_that_is_left_out(header, gap, tmp_path):
    rows = [(1, 8, "."), (1, 10, 2.1), (1, 14, 5.9), (2, 9, 0.1), (2, 12, 3), (2, 13, 4.1)]
    data = table(f"ID,{header},DV " + " ".join(f"{i},2024-01-31{gap}{hour:02}:00,{y}" for i, hour, y in rows))
    hours, levels = np.array([2, 6, 0, 3, 4]), data["DV"][1:].to_numpy()
    for where, used in [(None, hours >= 0), ("TIME > 0", hours > 0)]:
        clinfit.fit("DV ~ normal(a*TIME, 1)\na ~ 1", data, method="ml", where=where).save(tmp_path / "fit.nc")
        fit = clinfit.load(tmp_path / "fit.nc")
        assert fit.to_dict()["parameters"]["a"]["estimate"] == pytest.approx(hours @ levels / (hours @ hours), rel=1e-4)
        np.testing.assert_array_equal(fit.fitted.model.table.times("TIME"), hours[used])


def test_a_steady_infusion_with_an_interval_needs_an_amount():
    with pytest.raises(ClinfitError, match="column `II`"):
        last(BOLUS, "TIME,AMT,RATE,SS,II 0,0,10,1,12 3,0,0,0,0")


def test_an_old_code_s_compartment_comes_before_the_model_s_default():
    text = "TIME,EVID,AMT 0,101,100 3,0,0"
    assert last(f'{ORAL}\ndose_into = "central"', text) == pytest.approx(last(ORAL, text))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("TIME,EVID,AMT 0,1,100 1,1,. 2,0,.", "row 2, column `AMT`: this dose has no amount"),
        ("TIME,EVID,AMT 0,4,. 2,0,.", "has no amount"),
        ("TIME,AMT,TINF,DV 0,100,1,. 1,.,.,5 2,.,1,.", "row 3, column `AMT`: `TINF` marks this row as a dose"),
        ("TIME,AMT,TINF 0,100,1 12,.,1 24,.,1", "`TINF` marks this row as a dose"),
        ("TIME,EVID,AMT,RATE 0,1,0,10", "a rate but no amount"),
        ("TIME,EVID,AMT,SS 0,1,.,1", "has no amount"),
        ("TIME,AMT,ADM,CMT 0,100,1,. 1,100,2,. 2,.,.,2", "the routes differ"),
        ("TIME,EVID,Dose 0,1,100 2,0,.", "Dose=AMT"),
        ("TIME,Dose 0,100 2,.", "Dose=AMT"),
        ("TIME,AMT,TINF~(h) 0,100,1 2,.,.", "TINF (h)=TINF"),
        ("TIME,EVID,AMT 0,5,100", "EVID 5 replaces"),
        ("TIME,EVID,AMT 0,6,0.5", "EVID 6 multiplies"),
        ("TIME,EVID,AMT 0,7,100", "EVID 7 is a phantom"),
        ("TIME,EVID,AMT 0,10101,50 3,0,0", "no such partner"),
        ("TIME,EVID,AMT 0,10101,50 1,3,0 2,10101,-50", "no such partner"),
        ("TIME,EVID,AMT,RATE 0,101,50,5", "this code is a bolus"),
        ("TIME,EVID,AMT,CMT 0,1,100,-1", "cannot take a dose"),
        ("TIME,EVID,AMT,CMT 0,1,100,1 1,0,0,-3", "no compartment `3`"),
        ("TIME,EVID,AMT,CMT,II,ADDL 0,1,100,1,4,1 1,2,0,-1,0,0", "NONMEM cancels them"),
        ("TIME,AMT,II 0,100,12 30,.,.", "an interval alone"),
        ("TIME,AMT,RATE,DUR 0,100,0,7 1,0,0,7", "DUR=TINF"),
        ("TIME,AMT,RATE,DUR 0,100,-1,7", "does not use `DUR`"),
        ("TIME,AMT,Duration 0,100,2 1,.,.", "Duration=TINF"),
        ("TIME,AMT,AMOUNT 0,100,100 1,50,60", "row 2, column `AMOUNT`: it differs from `AMT`"),
        ("TIME,AMT,MDV,IGNORED_OBSERVATION 0,100,1,1 1,.,0,1", "both are names for MDV"),
        ("TIME,AMT,DVID,YTYPE 0,100,.,. 1,.,1,a 2,.,1,b", "both are names for DVID"),
        ("TIME,AMT,MDV 0,100,101", "skips the whole event"),
        ("TIME,AMT,MDV 0,100,1 1,.,-1", "MDV is 0"),
        ("TIME,AMT,PCMT 0,100,2", "`PCMT`"),
        ("TIME,AMT,CONT 0,100,1", "`CONT`"),
        ("TIME,AMT,REPL_ 0,100,5", "`REPL_`"),
        ("TIME,AMT,L2 0,100,1 1,.,2 1,.,2", "row 3, column `L2`"),
        ("L1,TIME,AMT 1,0,100 2,0,100", "L1=ID"),
        ("TIME,AMT,method 0,100,replace", "`method`"),
        ("TIME,AMT,ADM 0,100,2", "--adm"),
        ("TIME,AMT,Route 0,100,oral 1,100,iv", "Route=ADM"),
        ("TIME,AMT,state 0,100,central", "state=CMT"),
        (STACKED, "row 4, column `ID`: this ID returns"),
        ("SUBJID,patient_id,TIME,AMT 1,a,0,100 1,b,1,100", "both name subjects"),
        ("id,patient,TIME,AMT 1,a,0,100 2,a,1,.", "makes each row a subject"),
        ("PERIOD,TIME,AMT 1,0,100 1,9,. 2,0,100", "COLUMN=OCC"),
        ("OCC,TIME,AMT 1,0,100 2,0,100 1,3,. 2,3,.", "this occasion returns"),  # sorted by time
        ("OCC,TIME,AMT 1,0,100 1,24.1,. 2,24,100 2,30,.", "time goes back"),  # a slip, and no new start
        ("OCC,TIME,AMT 2,168,100 2,170,. 1,0,100 1,2,.", "time goes back"),
    ],
)
def test_the_rest_is_refused_by_name(text, says):
    with pytest.raises(ClinfitError) as error:
        last(ORAL, text)
    assert says in str(error.value)


@pytest.mark.parametrize("column", ["SS", "ADDL", "RATE", "TINF"])
def test_one_dose_a_row_does_not_pass_over_a_regimen(column):
    with pytest.raises(ClinfitError, match=f"column `{column}`"):
        last("DV ~ pk(cl=1, v=10, dose=Dose, time=TIME)", f"TIME,Dose,{column} 3,100,1")


def test_a_regressor_needs_its_direction():
    model, text = "DV ~ pk(cl=REGRESSOR, v=10)", "TIME,AMT,REGRESSOR 0,100,1 3,.,2"
    assert last(model, text, covariates="previous") == pytest.approx(bolus(3))
    with pytest.raises(ClinfitError, match="--covariates previous"):
        last(model, text)


def test_a_table_that_the_first_release_saved_means_what_it_did():
    saved = read_table(table("patient_id,OCC,TIME,AMT,CMT a,1,0,9,1 b,2,0,9,1 b,2,1,.,-1"))
    records = read_records(replace(saved, has_first_names=True))
    assert not (records.subject.any() or records.is_reset.any() or records.switch.any())


@pytest.mark.parametrize(
    ("subject", "arguments", "method"),
    [
        ("patient_id", "", "least-squares"),
        ("SubjectNo", ", dose=Dose, time=TIME", "least-squares"),
        ("PatientID", "", "focei"),
    ],
)
def test_a_bootstrap_resamples_the_subjects_that_inspect_finds(subject, arguments, method):
    time = np.tile([0.0, 1, 4, 9], 5)
    levels = np.where(time > 0, bolus(time) * np.random.default_rng(1).lognormal(0, 0.1, 20), np.nan)
    data = {subject: np.repeat(["1.1", "1.10", "2", "3", "4"], 4), "TIME": time, "DV": levels}
    data |= {"Dose": 100 + 0 * time} if arguments else {"AMT": 100 * (time == 0)}
    effects = f" + (1 | {subject})" if method == "focei" else ""
    model = f"DV ~ pk(cl=CL, v=V{arguments})\nlog(CL) ~ 1{effects}\nlog(V) ~ 1"
    assert clinfit.inspect(data).subjects == 5
    # Each subject alone in a stratum is refused, with the number of those that would be resampled.
    with pytest.raises(ClinfitError, match="5 of 5 subjects"):
        clinfit.fit(model, data, method=method, bootstrap=20, stratify=subject, seed=1)


@pytest.mark.parametrize(
    ("model", "records", "level"),
    [
        (BOLUS, "0,1,100,1,0 1,3,0,1,0 2,1,100,1,0 5,0,0,1,1", bolus(3)),
        (ORAL, "0,1,100,1,0 1,2,0,-1,0 4,0,0,2,1", oral(1) * np.exp(-0.3)),
    ],
)
def test_the_advice_on_keeping_doses_keeps_the_other_events_too(model, records, level):
    text = f"TIME,EVID,AMT,CMT,DVID {records}"
    for where in ("DVID == 1", "DVID == 1 or AMT > 0"):
        with pytest.raises(ClinfitError, match="or EVID != 0"):
            last(model, text, where=where)
    assert last(model, text, where="(DVID == 1) or EVID != 0") == pytest.approx(level)


@pytest.mark.parametrize("name", ["R=RATE", "RATE=R"])
def test_a_role_behind_a_synonym_is_not_ignored(name):
    text = f"TIME,AMT,{name} 0,100,50 3,0,0"
    with pytest.raises(ClinfitError, match=f'--rename "{name}=RATE"'):
        last(BOLUS, text)
    assert last(BOLUS, text, rename=f"{name}=RATE") == pytest.approx(infused(2, 3))
    assert last(BOLUS, text.replace(name, "RATE=DROP")) == pytest.approx(bolus(3))


@pytest.mark.parametrize(("name", "label"), [("INFDUR", "TINF"), ("inf_time", "TINF"), ("RATE_MGH", "RATE")])
def test_a_column_that_looks_like_an_infusion_s_is_not_passed_over(name, label):
    model, rows = "DV ~ pk(cl=1e-9, v=1)", {"TIME": [0, 1], "AMT": [100, 0]}
    with pytest.raises(ClinfitError, match=f"{name}={label}"):
        clinfit.simulate(model, rows | {name: [10, 0]})
    assert clinfit.simulate(model, rows | {name: [10, 0]}, rename={name: label})["PRED"][1] == pytest.approx(10)
    assert clinfit.simulate(model, rows | {name: [70, 72]})["PRED"][1] == pytest.approx(100)  # a covariate
