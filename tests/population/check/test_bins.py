import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_studies import fit

from clinfit.population.check.bins import bin_numbers
from clinfit.population.check.examination import Examination

RICH = [0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24, 48]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 50) | st.floats(-1e6, 1e6), min_size=1, max_size=200), st.none() | st.integers(1, 20))
def test_bins_are_ordered_and_never_split_a_value(values, bins):
    x = np.sort(np.array(values, dtype=float))
    steps = np.diff(bin_numbers(x, bins))
    assert set(steps) <= {0, 1}
    assert not steps[np.diff(x) == 0].any()
    assert steps.sum() < (bins or 24)


@pytest.mark.parametrize(
    ("times", "counts", "jitter"),
    [
        (RICH, 1, 0),
        (RICH, 6, 0.05),
        (RICH, 500, 0.1),
        ([0.5, 1, 2, 8, 24], [12, 15, 10, 14, 12], 0.1),
        ([1, 4, 24], 50, 0.15),
        ([*RICH[:-1], 36, 48], [200] * 11 + [30, 30], 0.01),
        ([2, 11.4, 23.4, 59.4], [40, 36, 4, 36], 0.03),
        ([0, 0.5, 1, 1.5, 2, 24, 72, 144], [30, 4, 4, 3, 5, 64, 64, 13], 0),
    ],
)
@pytest.mark.parametrize("unit", [1, 60])
def test_each_visit_has_one_bin(times, counts, jitter, unit):
    visit = np.repeat(np.arange(len(times)), counts)
    x = unit * np.array(times)[visit] * np.random.default_rng(0).uniform(1 - jitter, 1 + jitter, len(visit))
    assert bin_numbers(x).tolist() == visit.tolist()
    assert bin_numbers(x, 3).max() == 2


@pytest.mark.parametrize("count", [30, 100, 3000])
def test_scattered_times_are_pooled_with_their_neighbours(count):
    x = np.random.default_rng(1).uniform(0, 100, count)
    numbers = bin_numbers(x)
    assert 5 <= numbers.max() < 16
    assert max(np.ptp(x[numbers == each]) for each in np.unique(numbers)) < 30
    assert np.bincount(bin_numbers(x, 12, least=10)).min() >= 10


def test_a_late_trough_stays_apart_from_its_peak_and_a_lone_sample_has_only_a_median():
    times, rows = [2, 671.5, 674, 8735.5, 8738], []
    for subject in range(12):
        rows.append({"ID": subject, "TIME": 0.0, "AMT": 100.0, "II": 24.0, "ADDL": 400, "DV": None})
        own = [*times, 9700] if subject == 0 else times
        rows += [{"ID": subject, "TIME": time + subject / 100, "DV": 1 + subject / 10} for time in own]
    values = {"CL": 3, "V": 50}
    fitted = fit("DV ~ pk(cl=CL, v=V)\nCL + V ~ 1", pl.DataFrame(rows), set=values)
    [panel] = Examination(fitted.fitted).panels()
    np.testing.assert_allclose(panel.centres, [*times, 9700], atol=0.1)
    assert np.isnan(panel.observed[:, -1]).tolist() == [True, False, True]
    assert fitted.check().to_dict()["predictive"]["statistics"] == 16
