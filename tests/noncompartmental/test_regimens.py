"""Routes, simultaneous doses, troughs, steady states and chosen slopes, against closed forms."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx

import clinfit
from clinfit import ClinfitError

CL, V, KA = 2.0, 20.0, 1.0
K = CL / V
DENSE = np.arange(1, 481) / 10
TIMES = np.array([0.5, 1, 2, 4, 8, 12, 24])


def bolus(time):
    return np.where(time > 0, 100 / V * np.exp(-K * time), 0)


def oral(time):
    time = np.maximum(time, 0)
    return 100 / V * KA / (KA - K) * (np.exp(-K * time) - np.exp(-KA * time))


def infusion(time, hours):
    return 100 / hours / CL * -np.expm1(-K * np.clip(time, 0, hours)) * np.exp(-K * np.maximum(time - hours, 0))


def after(doses, time, curve=oral):
    return sum(curve(time - given) for given in doses)


def dose(time=0, **cells):
    return {"TIME": float(time), "AMT": 100} | cells


def levels(times, values, **cells):
    return [{"TIME": float(time), "DV": float(value)} | cells for time, value in zip(times, values, strict=True)]


def analyse(rows, **options):
    data = rows if isinstance(rows, dict) else pl.DataFrame(rows, infer_schema_length=None)
    return clinfit.nca(data, **{"auc": "log-down"} | options).to_dicts()


def in_order(rows):
    """A level comes before a dose of the same time."""
    return sorted(rows, key=lambda row: (row["TIME"], "AMT" in row))


def test_a_loading_bolus_and_an_infusion_are_one_dose():
    samples = levels(DENSE, bolus(DENSE) + infusion(DENSE, 8))
    for doses in ([dose(RATE=12.5), dose()], [dose(), dose(DUR=8)]):
        for route in ("bolus", "infusion"):
            [row] = analyse(doses + samples, route=route)
            assert (row["dose"], row["cl"], row["mrt"], row["vss"]) == approx((200, CL, 1 / K, V), rel=1e-3)


def test_two_routes_at_once_give_no_clearance():
    rows = [dose(CMT=1), dose(CMT=2), *levels(DENSE, bolus(DENSE) + oral(DENSE), CMT=2)]
    [row] = analyse(rows)
    assert (row["cl"], row["mrt"], "several routes" in row["remark"]) == (None, None, True)


@pytest.mark.parametrize(
    ("by_mouth", "by_vein", "sampled", "route"),
    [
        ({"CMT": 1}, {"CMT": 2}, {"CMT": 2}, None),
        ({"CMT": 1}, {"CMT": 2}, {"CMT": 2}, "extravascular"),
        ({"CMT": "depot"}, {"CMT": "central"}, {}, None),
        ({"CMT": 1}, {"CMT": 2}, {}, "1=extravascular,2=bolus"),
        ({"ADM": 2}, {"ADM": 1}, {}, {1: "bolus", 2: "extravascular"}),
        ({"Route": "p.o."}, {"Route": "IV"}, {}, None),
    ],
)
def test_each_dose_has_its_own_route(by_mouth, by_vein, sampled, route):
    rows = [dose(ID=1, **by_mouth), *levels(DENSE, oral(DENSE), ID=1, **sampled)]
    rows += [dose(ID=2, **by_vein), *levels(DENSE, bolus(DENSE), ID=2, **sampled)]
    first, second = analyse(rows, route=route)
    assert (first["route"], first["c0"], first["vss"]) == ("extravascular", 0, None)
    assert (second["route"], second["c0"], second["vss"]) == ("bolus", approx(5), approx(V))


def test_a_rate_beside_doses_with_none_is_an_infusion():
    rows = [
        dose(ID=1),
        *levels(DENSE, oral(DENSE), ID=1),
        dose(ID=2, RATE=50),
        *levels(DENSE, infusion(DENSE, 2), ID=2),
    ]
    assert [row["vss"] for row in analyse(rows, route="extravascular")] == [None, approx(V, rel=1e-3)]


@pytest.mark.parametrize("column", [{"RATE": 50}, {"TINF": 2}, {"DUR": "2:00"}])
def test_a_plain_table_may_show_an_infusion(column):
    [row] = analyse({"TIME": DENSE, "DV": infusion(DENSE, 2), "Dose": 100} | column)
    assert row["vss"] == approx(V, rel=1e-3)


@pytest.mark.parametrize(
    ("columns", "options"), [({"SS": 1, "II": 12}, {}), ({}, {"interval": 12}), ({"tau": 12}, {"interval": "tau"})]
)
def test_a_plain_table_may_be_at_steady_state(columns, options):
    data = {"TIME": DENSE, "DV": after(-12 * np.arange(50), DENSE), "Dose": 100} | columns
    [row] = analyse(data, route="extravascular", **options)
    assert (row["auc_tau"], row["cl"], row["mrt"]) == approx((50, CL, 1 / K + 1 / KA), rel=1e-3)
    assert row["auc_inf"] is None


def test_a_high_level_before_a_supposed_first_dose_gives_no_clearance():
    time = np.append(0, TIMES)
    [row] = analyse({"TIME": time, "DV": after(-12 * np.arange(50), time)}, dose=100, route="extravascular")
    assert row["cl"] is None and "--interval" in row["remark"]


GIVEN = 12 * np.arange(14)
LAST = GIVEN[-1] + DENSE[:120]


@pytest.mark.parametrize(
    ("doses", "is_steady"),
    [
        ([dose(II=12, ADDL=13)], True),
        ([dose(time) for time in GIVEN], True),
        ([dose(time + 0.3 * (place % 3 == 2)) for place, time in enumerate(GIVEN)], True),
        ([dose(144, SS=1, II=12), dose(156)], True),
        ([dose(144, SS=1, II=12, ADDL=1)], True),
        ([dose(132, II=12, ADDL=2)], False),
        ([dose(time) for time in GIVEN if time != 132], False),
        ([dose(II=12, ADDL=12, AMT=50), dose(156)], False),
        ([dose(II=12, ADDL=13, SS=1), dose(150)], False),
    ],
)
def test_only_a_long_regular_run_of_doses_is_a_steady_state(doses, is_steady):
    [row] = analyse(doses + levels(LAST, after(GIVEN, LAST)), route="extravascular")
    assert (row["dose_time"], row["auc_inf"]) == (156, None)
    assert row["cl"] == (approx(CL, rel=2e-3) if is_steady else None)


@pytest.mark.parametrize("early", [0, 0.1, 1])
def test_a_trough_opens_the_next_profile_and_makes_none(early):
    time = np.concatenate([GIVEN[-4:] - early, LAST])
    rows = in_order([dose(given) for given in GIVEN] + levels(time, after(GIVEN, time)))
    [row] = analyse(rows, route="extravascular")
    assert (row["dose_time"], row["c0"]) == approx((156, after(GIVEN, 156 - early)))
    assert row["cl"] == approx(CL, rel=2e-3)
    with pytest.raises(ClinfitError, match="only levels are troughs"):
        analyse([row for row in rows if row["TIME"] <= 156], route="extravascular")


def test_a_trough_listed_under_an_oral_dose_closes_the_profile_before():
    time = np.array([1, 2, 4, 8, 12])
    samples = levels(time, oral(time))
    above, under = [dose(), *samples, dose(12)], [dose(), *samples[:-1], dose(12), samples[-1]]
    assert analyse(under, route="extravascular") == analyse(above, route="extravascular")


def test_a_peak_and_a_trough_are_too_few_for_an_area():
    time = np.array([2, 12])
    [row] = analyse([dose(SS=1, II=12), *levels(time, after(-GIVEN, time))], route="extravascular")
    assert row["cl"] is None and "auc_tau needs 3 levels" in row["remark"]


def test_where_cannot_make_a_later_dose_pass_for_a_first():
    rows = [dose(time) for time in GIVEN] + levels(LAST, after(GIVEN, LAST))
    with pytest.raises(ClinfitError, match="drops this dose"):
        analyse(rows, route="extravascular", where="TIME >= 156")


@pytest.mark.parametrize("column", ["CMT", "DVID"])
def test_the_advice_on_a_mixture_leads_to_the_right_answer(column):
    rows = in_order([dose(), *levels(TIMES, bolus(TIMES), **{column: 1}), *levels([6], [85], **{column: 3})])
    with pytest.raises(ClinfitError, match=f"`{column}` marks several") as error:
        analyse(rows, route="bolus")
    [row] = analyse(rows, route="bolus", where=str(error.value).split('"')[1])
    assert row["cl"] == approx(CL)


@pytest.mark.parametrize("flag", [{"BLQ": ["no"] * 6 + ["Yes"]}, {"MDV": [0] * 6 + [1]}, {"EVID": [0] * 6 + [2]}])
def test_a_flagged_level_is_left_out(flag):
    [row] = analyse({"TIME": TIMES, "DV": [*bolus(TIMES[:-1]), 1]} | flag, route="bolus", dose=100)
    assert (row["tlast"], row["cl"]) == approx((12, CL))


def test_the_slope_can_be_chosen_by_profile():
    level = bolus(TIMES) * [1, 1, 1, 1, 1, 1, 2]
    data = {"ID": np.repeat([1, 2], 7), "TIME": np.tile(TIMES, 2), "DV": np.tile(level, 2)}
    options = {"route": "bolus", "dose": 100}
    usual = analyse(data, **options)[1]
    for choice in ({"slope_exclude": "ID == 1 and TIME == 24"}, {"slope_points": "ID == 1 and TIME <= 12"}):
        first, second = analyse(data, **options, **choice)
        assert (first["lambda_z"], first["slope_to"], first["tlast"]) == approx((K, 12, 24))
        assert (first["auc_last"], second) == (usual["auc_last"], usual)
    row = analyse(data, **options, slope_points="TIME >= 12")[0]
    assert row["lambda_z"] == approx(K - math.log(2) / 12) and "only 2 points" in row["remark"]


@pytest.mark.parametrize(
    ("time", "level", "remark"),
    [
        ([0.1, 1, 2, 4], bolus(np.array([0.1, 1, 2, 4])), "span only 0.56 half-lives; 67% of the AUC is extrapolated"),
        ([0.1, 10, 20, 30, 40], [9, 1, 3, 0.2, 0.6], "adjusted R2 is only 0.42"),
        ([6, 12, 24, 48], bolus(np.array([6, 12, 24, 48])), "45% of the AUC lies before the first sample"),
    ],
)
def test_a_poor_estimate_gets_a_remark(time, level, remark):
    assert remark in analyse({"TIME": time, "DV": level}, route="bolus", dose=100)[0]["remark"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"TIME": 312 + TIMES}, {}, "312.5 to 336, which does not seem to count from its dose"),
        ({"TIME": 8 + TIMES}, {}, "does not seem to count"),
        ({"TIME": [*TIMES, *(144 + TIMES)], "DV": [*oral(TIMES)] * 2}, {}, "rise again from `TIME` 144.5"),
        ({"TIME": [*TIMES, *(0.02 + TIMES)], "DV": [*oral(TIMES)] * 2}, {}, "starts again in row 8.*--by"),
        ({"SS": 1}, {}, "needs the dosing interval"),
        ({"II": 12}, {}, "give --interval"),
        ({"II": 12, "ADDL": 3, "SS": 0}, {}, "`ADDL`, row 1: the dose is repeated"),
        ({"CMT": [2] * 6 + [3]}, {}, "`CMT` marks several"),
        ({"CENS": [0] * 6 + [2]}, {}, "CENS must be"),
        ({"ROUTE": "IV"}, {}, "--route says extravascular, but column `ROUTE` says `IV`"),
        ({"ROUTE": "IV"}, {"route": None}, "--route bolus or infusion"),
        ({"ADM": [1] * 6 + [2]}, {}, "--route 1=ROUTE,2=ROUTE"),
        ({}, {"route": "1=bolus"}, "no column ROUTE, ADM or CMT"),
        ({}, {"route": "infusoin"}, "Did you mean `infusion`"),
    ],
)
def test_what_cannot_be_one_profile_is_refused(columns, options, message):
    with pytest.raises(ClinfitError, match=message):
        analyse({"TIME": TIMES, "DV": oral(TIMES)} | columns, **{"route": "extravascular", "dose": 100} | options)


def test_late_or_shuffled_samples_are_still_one_profile():
    for time in ([24, 36, 48, 72], [8, 10, 12], [4, 1, 24, 2, 12, 8], [2, 2.1, 2.2, 12, 48]):
        [row] = analyse({"TIME": time, "DV": bolus(np.array(time))}, route="bolus", dose=100)
        assert row["cl"] == approx(CL)


def test_a_dose_column_that_marks_two_doses_is_not_read_as_one():
    table = {"TIME": [0, *TIMES], "DV": [0, *after([0, 8], TIMES)], "Dose": [100, 0, 0, 0, 0, 100, 0, 0]}
    with pytest.raises(ClinfitError, match=r"doses at `TIME` 0 and 8.*--rename Dose=AMT"):
        clinfit.nca(table, route="oral")
    assert clinfit.nca(table, route="oral", rename="Dose=AMT")["dose_time"].to_list() == [0, 8]
    assert clinfit.nca(table | {"Dose": [100] * 7 + [None]}, route="oral")["dose"].to_list() == [100]


@pytest.mark.parametrize(
    ("values", "options", "remark"),
    [
        (oral(TIMES), {"route": "bolus"}, "the first levels rise"),
        (np.where(TIMES == 4, 0, oral(TIMES)), {}, "a 0 between measurable levels"),
        (oral(TIMES), {"slope_points": "TIME > 0"}, "start before the peak"),
        (infusion(TIMES, 2), {"route": "infusion", "duration": 120}, "after the infusion ends, at 120"),
    ],
)
def test_levels_that_do_not_suit_the_analysis_get_a_remark(values, options, remark):
    found = clinfit.nca({"TIME": TIMES, "DV": values}, **{"route": "p.o.", "dose": 100} | options)
    assert remark in found["remark"].item()


def test_a_trough_before_a_supposed_single_dose_gets_a_remark():
    time = np.append(0, TIMES)
    found = clinfit.nca({"TIME": time, "DV": after(range(-240, 1, 24), time)}, route="oral", dose=100)
    assert "the level before the dose is 13% of cmax" in found["remark"].item()


def test_a_dose_that_is_not_yet_absorbed_has_not_washed_out():
    times = np.append(TIMES, 48)
    rows = [dose(), dose(0.5), *levels(times, after([0.5, 1], times))]
    assert analyse(in_order(rows), route="oral")[-1]["cl"] is None


@pytest.mark.parametrize(("gap", "cl"), [(12, None), (240, approx(100 / (95 / 2 + 5 / 0.02), rel=0.02))])
def test_a_low_level_that_falls_slowly_is_no_washout(gap, cl):
    def two_phases(time):
        return np.where(time > 0, 95 * np.exp(-2 * time) + 5 * np.exp(-0.02 * time), 0)

    times = gap + np.array([0, 0.05, 0.25, 0.5, 1, 1.5, 2, 3, 4, 8, 24, 48, 96, 144])
    rows = [dose(), dose(gap), *levels(times, after([0, gap], times, two_phases))]
    assert analyse(in_order(rows), route="bolus")[-1]["cl"] == cl


@pytest.mark.parametrize(("hours", "cl"), [(200, None), (6, approx(CL, rel=0.01))])
def test_doses_on_top_of_an_infusion_are_at_no_steady_state_of_their_own(hours, cl):
    doses, times = 12 * np.arange(1, 9), 96 + TIMES[:-1]
    rows = [dose(DUR=hours), *map(dose, doses), *levels(times, infusion(times, hours) + after(doses, times, bolus))]
    assert analyse(in_order(rows), route="bolus")[-1]["cl"] == cl


def test_no_level_just_after_a_bolus_gets_a_remark():
    [row] = analyse({"TIME": TIMES, "DV": ["BLQ", *map(str, bolus(TIMES[1:]))]}, route="bolus", dose=100)
    assert "as they do not after a bolus" in row["remark"]
