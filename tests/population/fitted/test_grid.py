import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clinfit.engine.density.prepared import bind_table
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.population.fitted.curves import Curves
from clinfit.population.fitted.grid import axis_of, smooth_grid, time_after_dose
from clinfit.population.fitted.parts import Cells
from clinfit.tables import read_table

FIXED = "DV ~ pk(cl=WT/10, v=20)\nfix sigma = 1"
COLUMNS = ("TIME", "EVID", "AMT", "RATE", "ADDL", "II", "SS", "WT")
KINDS = {
    "level": (0, 0, 0, 0, 0, 0),
    "bolus": (1, 100, 0, 0, 0, 0),
    "infusion": (1, 100, 40, 0, 0, 0),
    "repeats": (1, 100, 0, 4, 3, 0),
    "steady": (1, 100, 0, 0, 6, 1),
    "reset": (4, 100, 0, 0, 0, 0),
}


def bound(text, columns, carry_forward=False):
    return bind_table(text, read_table(columns), ModelOptions(carry_forward=carry_forward), needs_response=False)


def curve(model):
    return Curves(model, Cells.where([np.ones(len(model.table), bool)])).at(np.zeros(0))


def records(steps):
    rows, time = [(0, *KINDS["bolus"], 70)], 0
    for kind, wait, weight in steps:
        time = 0 if kind == "reset" else time + wait
        rows.append((time, *KINDS[kind], weight))
    return dict(zip(COLUMNS, map(list, zip(*rows, strict=True)), strict=True))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(KINDS)), st.sampled_from([0, 1, 3, 7.5]), st.sampled_from([30, 70, 120])),
        min_size=3,
        max_size=8,
    ),
    st.booleans(),
)
def test_added_rows_leave_the_curve_as_it_was(steps, carry_forward):
    model = bound(FIXED, records(steps), carry_forward)
    grid = smooth_grid(model, np.arange(len(model.table)), "TIME")
    is_own = grid.part.model.table.numbers("EVID") != 2
    np.testing.assert_allclose(curve(grid.part.model)[is_own], curve(model), rtol=1e-9, atol=1e-12)


def test_the_grid_finds_each_repeats_peak_and_trough():
    model = bound(FIXED, {"TIME": ["0:00", "20:00"], "AMT": [100, 0], "ADDL": [2, 0], "II": [8, 0], "WT": [40, 40]})
    grid = smooth_grid(model, np.arange(2), "TIME")
    expected = sum(5 * np.exp(-0.2 * (grid.x - at)) * (grid.x > at) for at in (0, 8, 16))
    np.testing.assert_allclose(curve(grid.part.model), expected, rtol=1e-9)
    assert expected.max() == pytest.approx(5 * (1 + np.exp(-1.6) + np.exp(-3.2)), rel=1e-4)
    assert 8 in grid.x


def test_a_trough_belongs_to_the_dose_before():
    columns = {"TIME": [0, 8, 12, 12, 12, 13], "AMT": [1, 0, 0, 1, 0, 0], "ADDL": [1] + [0] * 5, "II": [8] + [0] * 5}
    assert time_after_dose(bound(FIXED, columns | {"WT": [1] * 6})).tolist() == [0, 8, 4, 0, 0, 1]


@pytest.mark.parametrize(
    ("text", "axis"),
    [
        ("y ~ top*dose/(half + dose)\ntop ~ 1 + age\nhalf ~ 1", "dose"),
        ("y ~ mu\nmu ~ 1 + age + dose + (1 | ID)", "dose"),
        ("y ~ mu\nmu ~ 1 + age + dose", "dose"),
        ("y ~ mu\nmu ~ 1 + age + height", None),
    ],
)
def test_the_axis_is_what_the_curve_runs_along(text, axis):
    who = np.repeat(np.arange(5), 3)
    assert axis_of(bound(text, {"ID": who, "age": 30 + who, "height": who**2, "dose": [1, 2, 4] * 5})) == axis
