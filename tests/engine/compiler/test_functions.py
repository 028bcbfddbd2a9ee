import numpy as np
import pytest
from elementwise import compiled
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special as reference

from clinfit.graph import as_node, evaluate, special, symbol
from clinfit.graph import functions as fn

EDGES = [
    0.0,
    np.nan,
    np.inf,
    5e-324,
    2.2250738585072014e-308,
    1.7976931348623157e308,
    1,
    709.782712893384,
    709.79,
    745.2,
]


def every_magnitude():
    rng = np.random.default_rng(1)
    any_bits = rng.integers(0, 2**63 - 2**52, 100_000).view(np.float64)
    positive = np.concatenate([any_bits, rng.uniform(0, 750, 100_000), rng.uniform(0, 2, 100_000), EDGES])
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("width", [2, 4, 8])
@pytest.mark.parametrize(("name", "ulps"), [("exp", 2), ("log", 2), ("expm1", 4), ("log1p", 3), ("tanh", 5)])
def test_fast_functions_hold_over_all_doubles(name, ulps, width):
    x = every_magnitude()
    got = compiled(getattr(fn, name), x, width=width)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x.astype(np.longdouble)).astype(float)
    if np.finfo(np.longdouble).eps == np.finfo(float).eps:  # on Windows and Apple silicon, the reference errs too
        ulps += 1
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    assert np.max(np.abs(got[finite] - want[finite]) / np.spacing(np.minimum(np.abs(want[finite]), 1e308))) <= ulps


def test_powers_follow_numpy_at_zero_and_for_negative_bases():
    base, exponent = (grid.ravel() for grid in np.meshgrid([-2.5, -1, 0, 0.3, 4], [-3, -0.5, 0, 1, 2, 2.5, 3]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(fn.power, base, exponent), base**exponent, rtol=1e-14)


def test_log_gamma_and_its_derivative():
    x = np.geomspace(1e-8, 1e8, 500)
    value, [slope] = compiled(special.log_gamma, x, with_gradient=True)
    np.testing.assert_allclose(value, reference.gammaln(x), rtol=1e-14, atol=2e-14)
    np.testing.assert_allclose(slope, reference.digamma(x), rtol=1e-13, atol=1e-13)


def test_the_normal_tail_is_accurate_far_out():
    z = np.concatenate([-np.geomspace(1e-3, 1e5, 200), [0], np.geomspace(1e-3, 30, 200)])
    value, [slope] = compiled(special.log_normal_cdf, z, with_gradient=True)
    np.testing.assert_allclose(value, reference.log_ndtr(z), rtol=1e-12)
    np.testing.assert_allclose(slope, np.sqrt(2 / np.pi) / reference.erfcx(-z / np.sqrt(2)), rtol=1e-10)


UNARY = [fn.tanh, fn.sin, fn.cos, fn.atan, fn.inv_logit, fn.softplus, abs, lambda x: -x, lambda x: x**3]
UNARY += [lambda x, f=f: f(fn.tanh(x)) for f in (fn.exp, fn.expm1)]
UNARY += [lambda x, f=f: f(0.5 + x * x) for f in (fn.log, fn.log1p, fn.sqrt)]
BINARY = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: fn.power(1 + a * a, fn.tanh(b)),
    lambda a, b: fn.maximum(a, b + 0.123),
    lambda a, b: fn.minimum(a, b + 0.321),
    lambda a, b: fn.select(a > 0.1, fn.sqrt(a) * b, b),  # the untaken branch is NaN
]
EXPRESSIONS = st.recursive(
    st.sampled_from([lambda v: v[0], lambda v: v[1], lambda v: v[2], lambda v: as_node(0.7)]),
    lambda inner: (
        st.builds(lambda f, a: lambda v: f(a(v)), st.sampled_from(UNARY), inner)
        | st.builds(lambda f, a, b: lambda v: f(a(v), b(v)), st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=10,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(EXPRESSIONS, EXPRESSIONS, st.sampled_from([2, 4, 8]))
def test_random_expressions_match_numpy_and_finite_differences(first, second, width):
    def expression(*variables):
        return first(variables) * (variables[0] + second(variables))

    def plain(points):
        return evaluate([expression(*(symbol("x", i) for i in range(3)))], lambda leaf: points[leaf.detail[1]])[0]

    points = np.random.default_rng(0).uniform(-1.5, 1.5, (3, 11))
    value, slopes = compiled(expression, *points, width=width, with_gradient=True)
    np.testing.assert_allclose(value, plain(points), rtol=1e-11, atol=1e-13)
    for slope, move in zip(slopes, 1e-6 * np.eye(3)[:, :, None], strict=True):
        np.testing.assert_allclose(slope, (plain(points + move) - plain(points - move)) / 2e-6, rtol=1e-5, atol=1e-6)


def test_an_untaken_branch_leaks_no_nan_through_a_shared_node():
    def expression(x):
        root = fn.sqrt(x)
        return fn.select(x > 1, root, 0) + fn.select(x > 2, 3 * root, x)

    _, [slope] = compiled(expression, [-1.0, 4.0], with_gradient=True)
    np.testing.assert_allclose(slope, [1, 1])


@pytest.mark.parametrize("tail", [0, 1])
def test_incomplete_gamma(tail):
    shape, x = (grid.ravel() for grid in np.meshgrid([0.01, 0.5, 1, 2, 3, 7.3, 60], [1e-3, 0.1, 1, 2.2, 4.5, 55, 300]))

    def plain(shape, x):
        return np.log((reference.gammainc, reference.gammaincc)[tail](shape, x))

    value, slopes = compiled(lambda a, b: special.log_gamma_tails(a, b)[tail], shape, x, with_gradient=True)
    np.testing.assert_allclose(value, plain(shape, x), rtol=1e-10, atol=1e-13)
    by_shape = (plain(shape * (1 + 1e-6), x) - plain(shape * (1 - 1e-6), x)) / (2e-6 * shape)
    np.testing.assert_allclose(slopes[0], by_shape, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("tail", [0, 1])
def test_incomplete_beta(tail):
    a, b, x = (grid.ravel() for grid in np.meshgrid([0.1, 1, 2, 30], [0.5, 1, 3, 80], [1e-6, 0.05, 0.4, 0.8, 0.999]))

    def plain(b):
        return np.log((reference.betainc, reference.betaincc)[tail](a, b, x))

    value, slopes = compiled(lambda a, b, x: special.log_beta_tails(a, b, x, 1 - x)[tail], a, b, x, with_gradient=True)
    np.testing.assert_allclose(value, plain(b), rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(slopes[1], (plain(b + 1e-6) - plain(b - 1e-6)) / 2e-6, rtol=1e-5, atol=1e-7)
