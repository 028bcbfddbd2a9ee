"""The fast sampler against the plain one, draw for draw, on densities that the compiler has no part in."""

from functools import cache

import numba
import numpy as np
import pytest
from plain_nuts import Transition
from scipy import linalg, stats

from clinfit.engine.inference.nuts.chain_loop import NO_TREES, Trace, run_chain
from clinfit.engine.inference.nuts.metric import Metric, at_mode, position_of
from clinfit.engine.inference.nuts.shear import sheared
from clinfit.engine.inference.nuts.transitions import STATISTICS, Target, new_pool

SIZE, DENSE = 5, 3


def uneven_normal(x):
    """Its widest direction takes deep trees."""
    precisions = np.array([0.002, 0.3, 1.0, 2.0, 6.0])
    return -np.sum(precisions * x**2) / 2, -precisions * x


def funnel(x):
    """Its neck makes long steps diverge."""
    precision, squares = np.exp(-2 * x[0]), np.sum(x[1:] ** 2)
    gradient = -precision * x
    gradient[0] = -x[0] / 2 - (SIZE - 1) + precision * squares
    return -(x[0] ** 2) / 4 - (SIZE - 1) * x[0] - precision * squares / 2, gradient


def walled(x):
    """It has no value beyond the wall."""
    return (np.nan if x[1] > 1 else -np.sum(x**4) / 4), -(x**3)


@cache
def kernel_of(density):
    compiled, pointer = numba.njit(density), numba.types.CPointer

    @numba.cfunc(numba.void(pointer(pointer(numba.float64))))
    def kernel(table):
        table[2][0], numba.carray(table[1], SIZE)[:] = compiled(numba.carray(table[0], SIZE))

    return kernel


def fast_draws(density, metric, q, step, max_depth, rng, count):
    arrays = np.zeros(SIZE), np.zeros(SIZE), np.zeros(1)
    table = np.array([*(array.ctypes.data for array in arrays), 0], dtype=np.uint64)
    trace = Trace(
        points=np.empty((count, SIZE)),
        effects=np.empty((count, 0), dtype=np.float32),
        statistics=np.empty((count, len(STATISTICS))),
        effect_places=np.empty(0, dtype=np.int64),
        q=np.empty((count, SIZE)),
        force=np.empty((count, SIZE)),
        moments=np.zeros((3, SIZE)),
    )
    target, signals = Target(kernel_of(density).address, table, *arrays), np.zeros(2, dtype=np.int64)
    run_chain(target, metric, new_pool(q, SIZE, 0), step, 0.0, 0.0, max_depth, rng, trace, signals)
    return trace


def plain_transition(density, q, step, max_depth, rng):
    return Transition(density, q, step * np.exp(0.1 * (2 * rng.random() - 1)), max_depth, rng)


def random_metric(rng):
    """With the one matrix that it stands for."""
    dense, diagonal = np.eye(DENSE) + 0.2 * rng.normal(size=(DENSE, DENSE)), rng.uniform(0.6, 1.4, SIZE)
    ridges, detectors = 0.2 * rng.normal(size=(2, 2, SIZE))
    matrix = (np.eye(SIZE) + ridges.T @ detectors) @ linalg.block_diag(dense, np.diag(diagonal[DENSE:]))
    return Metric(0.1 * rng.normal(size=SIZE), dense, diagonal, ridges, detectors), matrix


@pytest.mark.parametrize(
    ("density", "step", "max_depth", "reaches"),
    [
        (uneven_normal, 0.12, 10, lambda seen: max(seen["depth"]) >= 7),
        (uneven_normal, 0.1, 3, lambda seen: max(seen["steps"]) == 7),
        (funnel, 0.6, 10, lambda seen: any(seen["diverged"])),
        (walled, 0.3, 10, lambda seen: any(seen["failed"])),
    ],
    ids=["deep trees", "the limit on depth", "divergences", "no value"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a divergence overflows
def test_the_fast_sampler_takes_the_plain_one_s_draws(density, step, max_depth, reaches):
    metric, matrix = random_metric(np.random.default_rng(1))

    def in_coordinates(q):
        value, gradient = density(metric.centre + matrix @ q)
        return value, matrix.T @ gradient

    trace = fast_draws(density, metric, np.zeros(SIZE), step, max_depth, np.random.default_rng(2), 150)
    seen, rng = dict(zip(STATISTICS, trace.statistics.T, strict=True)), np.random.default_rng(2)
    # Each starts from the fast one's last draw, or rounding errors would grow along the chain.
    plain = [plain_transition(in_coordinates, q, step, max_depth, rng) for q in [np.zeros(SIZE), *trace.q[:-1]]]
    assert reaches(seen)
    np.testing.assert_allclose(trace.points, [metric.centre + matrix @ each.draw.q for each in plain], atol=1e-7)
    np.testing.assert_allclose(seen["log_density"], [each.draw.log_density for each in plain], atol=1e-7)
    np.testing.assert_allclose(seen["acceptance"], [each.acceptance for each in plain], atol=1e-7)
    assert seen["steps"].tolist() == [len(each.errors) for each in plain]
    assert seen["depth"].tolist() == [each.depth for each in plain]
    assert seen["diverged"].tolist() == [each.diverged for each in plain]


def test_the_plain_sampler_keeps_a_skewed_distribution_as_it_is():
    """One transition from each of many exact draws, so that the results are independent."""
    rng, target = np.random.default_rng(3), stats.loggamma(2)
    starts = target.rvs((3000, 1), random_state=rng)
    moved = [Transition(lambda q: ((2 * q - np.exp(q))[0], 2 - np.exp(q)), q, 0.7, 10, rng).draw.q[0] for q in starts]
    assert stats.kstest(moved, target.cdf).pvalue > 0.01
    assert np.corrcoef(starts[:, 0], moved)[0, 1] < 0.7


def skewed(x):
    """Each coordinate is the log of a gamma variable."""
    return np.sum(2 * x - np.exp(x)), 2 - np.exp(x)


def test_paths_of_a_set_length_sample_a_skewed_distribution():
    rng = np.random.default_rng(4)
    trace = fast_draws(skewed, random_metric(rng)[0], np.zeros(SIZE), 0.7, NO_TREES, rng, 40_000)
    assert 0.5 < trace.statistics[:, STATISTICS.index("acceptance")].mean() < 0.9  # so that rejections matter
    for values in trace.points[::10].T:
        assert stats.kstest(values, stats.loggamma(2).cdf).pvalue > 0.002


def test_a_path_through_a_place_with_no_value_is_a_divergence_that_stays_put():
    rng = np.random.default_rng(5)
    trace = fast_draws(walled, random_metric(rng)[0], np.zeros(SIZE), 0.3, NO_TREES, rng, 300)
    diverged = trace.statistics[1:, STATISTICS.index("diverged")] > 0
    assert diverged.any()
    assert not np.diff(trace.points, axis=0)[diverged].any()


def test_a_shear_frees_the_population_of_a_normal_from_its_subjects():
    rng, population, entries, subjects = np.random.default_rng(6), 2, 3, 20
    roots = np.eye(entries) + 0.1 * rng.normal(size=(subjects, entries, entries))
    within = np.einsum("sij,st->isjt", roots @ roots.swapaxes(1, 2), np.eye(subjects)).reshape(60, 60)
    carried = np.c_[-0.2 * rng.normal(size=(60, population)), np.eye(60)]
    precision = carried.T @ within @ carried + np.diag(np.arange(62) < population)
    metric = at_mode(np.zeros(62), np.array([[1, 0.4], [0.4, 1.5]]))._replace(diagonal=rng.uniform(0.9, 1.3, 62))
    metric = sheared(metric, lambda x: -precision @ x, list(rng.normal(size=(3, 62))), entries)
    axes = position_of(metric, np.eye(62))
    np.testing.assert_allclose(axes[:population] @ precision @ axes[population:].T, 0, atol=1e-9)
