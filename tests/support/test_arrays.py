import numpy as np

from clinfit.support.arrays import changes, compact, is_sorted, is_uniform, repeated, taken, uniform


def test_one_value_stays_one_value_in_memory():
    for values in (uniform(2.0, 9), taken(uniform(2.0, 3), np.zeros(9, int)), repeated(np.full(3, 2.0), np.full(3, 3))):
        assert values.tolist() == [2.0] * 9
        assert compact(values).tolist() == [2.0]


def test_other_arrays_behave_as_in_numpy():
    values = np.array([1.0, 3.0, 3.0, 1.0])
    assert compact(values) is values
    assert taken(values, np.array([1, 0])).tolist() == [3, 1]
    assert repeated(values, np.array([2, 0, 1, 1])).tolist() == [1, 1, 3, 1]
    assert changes(values).tolist() == [True, True, False, True]
    assert is_sorted(values[:3]) and not is_sorted(values)
    assert is_uniform(values[1:3]) and not is_uniform(values) and not is_uniform(uniform(np.nan, 2))
