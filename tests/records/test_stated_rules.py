"""The lines by which a model says how its records are read: NONMEM's rules, default compartments and releases."""

import numpy as np
import pytest

import clinfit
from clinfit.support.errors import ClinfitError

RULES = '\nrules = "nonmem"'
ADDS_UP = "DV ~ x\nd/dt(x) = 0\n"


def curve(model, table, **values):
    return clinfit.simulate(model, table, set=values)["PRED"].to_list()


def test_only_nonmems_labels_have_roles_and_ids_that_return_are_new(tmp_path):
    table = {
        "ID": [1, 1, 2, 2, 1, 1],
        "TIME": [0, 1] * 3,
        "AMT": [10, None, 20, None, 30, None],
        "DUR": [5, 0] * 3,
        "CENS": [0, 1, 0, 7, 0, 0],
        "DV": [9, 4.1, 9, 7.7, 9, 12.6],
    }
    fit = clinfit.fit("DV ~ pk(cl=0, v=V)\nV ~ 1" + RULES, table, method="ml")
    volume = 1400 / (41 + 154 + 378)
    assert fit.to_dict()["parameters"]["V"]["estimate"] == pytest.approx(volume, rel=1e-5)
    fit.save(tmp_path / "fit.nc")
    assert clinfit.simulate(tmp_path / "fit.nc")["PRED"][5] == pytest.approx(30 / volume, rel=1e-5)


def test_rows_of_a_model_without_compartments_are_all_observations():
    table = {"AMT": [5, 0, 0], "EVID": [1, 0, 0], "MDV": [0, 0, 1], "DV": [0, 4, 9]}
    fit = clinfit.fit("DV ~ a\na ~ 1" + RULES, table, method="ml")
    assert fit.to_dict()["parameters"]["a"]["estimate"] == pytest.approx(2)


def test_the_system_starts_at_the_first_record_and_a_dose_row_shows_its_bolus():
    table, model = {"TIME": [5, 7], "AMT": [10, 0]}, "DV ~ x\nd/dt(x) = 1"
    assert curve(model, table) == pytest.approx([5, 17])
    assert curve(model + RULES, table) == pytest.approx([10, 12])


def test_absent_items_are_supplied():
    table = {"TIME": [0, 1, 2], "AMT": [4, None, None], "MDV": [1, 1, 0]}
    assert curve("DV ~ x + 10*EVID + AMT + CMT\nd/dt(x) = 0" + RULES, table) == [18, 24, 4]


@pytest.mark.parametrize(("lag", "share"), [(0, 0.1), (0.5, 0.2), (1.5, 0.3)])
def test_a_late_dose_takes_its_values_from_the_next_record(lag, share):
    table = {"TIME": [0, 1, 2, 9], "AMT": [10, 0, 0, 0], "ADDL": [1, 0, 0, 0], "II": [4, 0, 0, 0], "F": [1, 2, 3, 4]}
    for rate in (0, -2):
        model = ADDS_UP + "f(x) = F/10\nlag(x) = L\nL ~ 1 + (1 | ID)\ndur(x) = F/10" + RULES
        rows = table | {"ID": [1] * 4, "RATE": [rate, 0, 0, 0]}
        assert curve(model, rows, L=lag)[-1] == pytest.approx(10 * share + 4)


def test_turning_off_cancels_repeats():
    table = {"TIME": [0, 5, 6, 20], "EVID": [1, 2, 2, 0], "AMT": [1, 0, 0, 0], "CMT": [1, -1, 1, 1]}
    assert curve(ADDS_UP + RULES, table | {"ADDL": [9, 0, 0, 0], "II": [2, 0, 0, 0]})[-1] == 0


URINE = {
    "TIME": [0, 1, 2, 2, 4, 5, 0, 3],
    "EVID": [1, 2, 0, 2, 0, 0, 4, 0],
    "AMT": [8, 0, 0, 0, 0, 0, 8, 0],
    "CMT": [0, 100, -100, 3, -3, 3, 0, 3],
}


def test_the_output_collects_only_while_it_is_on():
    model = 'd/dt(gut) = 0\nd/dt(body) = -k*body\nd/dt(output) = k*body\ninitial(output) = "off"\ndose_into = "body"'
    found = np.array(curve("DV ~ output\n" + model + RULES, URINE, k=np.log(2)))
    np.testing.assert_allclose(found[[2, 4, 5, 7]], [2, 1.5, 0, 0], rtol=1e-5)
    assert curve("DV ~ pk(ka=1, cl=1, v=V)" + RULES, URINE, V=1)[2] == pytest.approx(16 * np.exp(-2))


@pytest.mark.parametrize(
    ("line", "reason"),
    [('rules = "monolix"', "only other rules"), ('dose_into = "y"', "no compartment"), ('initial(x) = "on"', "off")],
)
def test_a_wrong_word_is_refused(line, reason):
    with pytest.raises(ClinfitError, match=reason):
        curve(ADDS_UP + line, {"TIME": [0, 1], "AMT": [1, 0]})


def test_a_release_is_a_modelled_duration_for_the_tables_boluses():
    table = {"TIME": [0, 1, 5, 9, 10], "AMT": [8, 0, 0, 3, 0], "SS": [1, 0, 0, 0, 0], "II": [4, 0, 0, 0, 0]}
    table |= {"ADDL": [1, 0, 0, 0, 0]}
    model = "DV ~ pk(cl=1, v=V)\nf(central) = 0.5\nlag(central) = 0.2\n{}(central) = 2.5"
    released = curve(model.format("release"), table | {"RATE": [0, 0, 0, 6, 0]}, V=3)
    assert released == pytest.approx(curve(model.format("dur"), table | {"RATE": [-2, 0, 0, 6, 0]}, V=3))
