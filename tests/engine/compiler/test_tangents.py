import gc
import signal
import time
import weakref

import numpy as np
import pytest
from elementwise import central_differences, compiled

from clinfit.engine.compiler import kernel
from clinfit.graph import ZERO, as_node, symbol
from clinfit.graph.cuts import narrowest_cut
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, exp
from clinfit.graph.linear_systems import solver_of
from clinfit.graph.loops import branch
from clinfit.graph.node import Loop


def test_a_solve_has_first_and_second_derivatives():
    def entries(x, y, zero):
        """A hub that exchanges with two others, and a fourth unknown that only follows."""
        matrix = [[4 + x, y, x * y, zero], [x, 3 + y * y, zero, zero], [y, zero, 5 - x, zero], [zero, x, zero, 2 + y]]
        return matrix, [x, y * y, x + y, x * x]

    def derivative(order):
        def build(x, y):
            matrix, right = entries(x, y, ZERO)
            node = add_up(solver_of(matrix)(right))
            for by in (x, y)[:order]:
                [[node]] = jacobian([node], [by])
            return node

        return compiled(build, [0.7], [1.3])[0]

    def plain(point):
        return np.linalg.solve(*entries(*point, 0)).sum()

    point = np.array([0.7, 1.3])
    first = central_differences(plain, point)[0]
    second = central_differences(lambda p: central_differences(plain, p, 1e-4)[0], point, 1e-4)[1]
    np.testing.assert_allclose([derivative(order) for order in range(3)], [plain(point), first, second], rtol=1e-6)


def test_the_narrowest_cut_is_the_nearest_of_the_smallest():
    a, b, c, d = (symbol("x", name) for name in "abcd")
    mixed, shared = a * b + c, exp(d)
    starts = [mixed + shared, mixed * shared, mixed / shared, shared * shared]
    assert set(narrowest_cut(starts, lambda node: node.args)) == {mixed, shared}
    starts = [a * b, exp(exp(a))]  # the first path that is found must be moved aside for the second
    assert narrowest_cut(starts, lambda node: node.args) == starts


def test_many_multiples_of_one_parameter_share_its_tangents():
    def scan(x):
        turns = Loop(3, x.loop)
        state = turns.carry(1)
        return turns.update(state, add_up(exp(-state * (x / size)) for size in range(1, 9)))

    def plain(point):
        state = 1
        for _ in range(3):
            state = np.exp(-state * point[0] / np.arange(1, 9)).sum()
        return state

    np.testing.assert_allclose(
        compiled(scan, [0.6], with_gradient=True)[1][0], central_differences(plain, np.array([0.6])), rtol=1e-6
    )


def test_a_late_branch_gives_what_an_ordinary_one_does():
    def build(x):
        rare = branch(x > 5, x.loop, is_compiled_late=True)
        turns = Loop(4, rare)
        turns.condition = x < 8
        state = turns.carry(x)
        return rare.total(turns.update(state, state * x + x.loop.index)) + rare.total(as_node(2)) + rare.total(x)

    x = np.arange(10.0)
    block = x // 4
    want = (x > 5) * (np.where(x < 8, x**5 + block * (x**3 + x**2 + x + 1), x) + 2 + x)
    np.testing.assert_array_equal(compiled(build, x), want)


def test_an_interrupt_while_a_late_branch_compiles_is_not_lost(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    real, texts, found = kernel._machine_code, [], []

    def interrupted_once(text, is_optimised):
        texts.append(text)
        if len(texts) == 2:
            raise KeyboardInterrupt
        return real(text, is_optimised)

    def build(x):
        rare = branch(x > 0, x.loop, is_compiled_late=True)
        return rare.total(3 * rare.pin(x))

    monkeypatch.setattr(kernel, "_machine_code", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        found.extend(compiled(build, [-1, 2]))
        for _ in range(500):
            time.sleep(0.01)
    assert found in ([], [0, 6])


def test_a_loop_that_carries_state_is_freed():
    turns = Loop(3, None)
    state = turns.carry(1)
    turns.update(state, exp(state) + 1)
    watched = weakref.ref(turns)
    del turns, state
    gc.collect()
    assert watched() is None
