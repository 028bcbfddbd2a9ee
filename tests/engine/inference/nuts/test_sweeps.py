"""Each move of a sweep alone, and then all together, against posteriors that are known exactly."""

import numpy as np
import pytest
from engine_shortcuts import prepared_model
from scipy import stats

import clinfit
from clinfit.engine.compiler import Kernel
from clinfit.engine.density.subjects import SubjectEffects
from clinfit.engine.inference.marginal import Marginal
from clinfit.engine.inference.modes import find_modes
from clinfit.engine.inference.nuts import converging, sweep_loop
from clinfit.engine.inference.nuts.chain_loop import NO_TREES
from clinfit.engine.inference.nuts.chains import new_trace, target_of
from clinfit.engine.inference.nuts.free_moves import FreeMoves
from clinfit.engine.inference.nuts.jumps import jump
from clinfit.engine.inference.nuts.lane_random import LaneRandom
from clinfit.engine.inference.nuts.mixtures import Mixtures
from clinfit.engine.inference.nuts.ridges import has_long_ridge
from clinfit.engine.inference.nuts.sampling import _start_at
from clinfit.engine.inference.nuts.sweeps import Sweeps
from clinfit.engine.inference.nuts.transitions import STATISTICS, new_pool
from clinfit.engine.inference.settings import FitSettings
from clinfit.graph.loops import Buffer, address
from clinfit.graph.node import Loop

QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
GRID = np.linspace(-7, 7, 1401)


def assert_follows(draws, grid, weights, atol=0.025):
    cdf = (np.cumsum(weights) - weights / 2) / weights.sum()
    np.testing.assert_allclose(np.interp(np.quantile(draws, QUANTILES), grid, cdf), QUANTILES, atol=atol)


def sweeps_of(model, data):
    """One chain at the mode, with its subjects' individual values in place."""
    marginal = Marginal(prepared_model(model, data))
    sweeps = Sweeps(marginal, _start_at(find_modes(marginal, FitSettings(starts=1))), 1, 0, 1)
    sweeps._moves[0]()
    return marginal, sweeps, sweeps._moves[0]


def lane_draws(draw, turns):
    """What `draw` gives at each turn, in a lane whose generator starts with six times 12345."""
    loop = Loop(turns, None)
    state = [loop.carry(12345) for _ in range(6)]
    random = LaneRandom(state)
    values = draw(random)
    for pair in zip(state, random.state, strict=True):
        loop.update(*pair)
    out = Buffer("out", 2 * len(values) * turns)
    stores = [out.store(address(2 * i, (loop.index, 2 * len(values))), x, loop) for i, x in enumerate(values)]
    return Kernel(stores, [out], 2)()["out"][::2].reshape(turns, -1)


def test_the_lanes_generator_is_exact_in_doubles():
    first, second, expected = [12345] * 3, [12345] * 3, []
    for _ in range(20_000):
        first = [*first[1:], (1403580 * first[1] - 810728 * first[0]) % 4294967087]
        second = [*second[1:], (527612 * second[2] - 1370589 * second[0]) % 4294944443]
        expected.append((first[2] - second[2]) % 4294967087 / 4294967088)
    np.testing.assert_allclose(lane_draws(lambda random: [random.uniform()], 20_000)[:, 0], expected, rtol=1e-15)


def test_the_lanes_normals_and_chi_squares_have_their_distributions():
    draws = lane_draws(lambda random: [*random.normals(3), random.chi_square(6)], 50_000)
    for values, law in zip(draws.T, [stats.norm, stats.norm, stats.norm, stats.chi2(6)], strict=True):
        assert stats.kstest(values, law.cdf).pvalue > 0.005
    np.testing.assert_allclose(np.corrcoef(np.c_[draws, draws[:, :2] ** 2].T), np.eye(6), atol=0.02)


KINKED = """
y ~ normal(abs(a) + 0.5*b, 0.4)
a + b ~ 1 + (1 | p | g)
prior a ~ normal(0.5, 1e-4)
fix b = 0
fix sd(a) = 1.2
fix sd(b) = 0.8
fix cor(a,b|g) = 0.3
"""


def kinked_density():
    """One subject's joint density, on a grid of a and b. It has a mode on each side of the kink."""
    a, b = np.meshgrid(GRID, GRID, indexing="ij")
    population = stats.multivariate_normal([0.5, 0], [[1.44, 0.288], [0.288, 0.64]])
    return population.pdf(np.stack([a, b], axis=-1)) * stats.norm(abs(a) + 0.5 * b, 0.4).pdf(1.5)


@pytest.fixture(scope="module")
def kinked():
    _, sweeps, moves = sweeps_of(KINKED, {"y": np.full(200, 1.5), "g": np.arange(200)})
    sweeps.explore()
    return sweeps, moves, kinked_density()


@pytest.mark.parametrize(("walk_share", "pools"), [(0, 0), (1, 0), (0, 1)], ids=["draws", "walks", "pooled"])
def test_a_subject_s_moves_sample_both_sides_of_a_kink(kinked, walk_share, pools):
    sweeps, moves, density = kinked
    sweeps.subjects.for_moves["plan"][:] = [[150 if walk_share else 5], [walk_share]]
    moves.arrays["resumes"][0], moves.arrays["pools"][0] = 1, pools
    draws = np.array([moves()["individual"].reshape(2, -1).copy() for _ in range(100)])[10:]
    assert_follows(draws[:, 0], GRID, density.sum(axis=1), atol=0.015)
    assert_follows(draws[:, 1], GRID, density.sum(axis=0), atol=0.015)


GROUPS = np.repeat(np.arange(8), 2)
LEVELS = np.random.default_rng(1).normal(2, 0.8, 8)[GROUPS] + np.random.default_rng(2).normal(0, 0.7, 16)
TWO_LEVELS = "y ~ normal(mu, 0.7)\nmu ~ 1 + (1 | g)\nprior mu ~ normal(0, 3)\nprior sd(mu) ~ lognormal(-1, 1)"


def two_level_density(values, noise_variance):
    """By mu and the log of its sd, given each group's value to within this variance."""
    mu, log_sd = np.meshgrid(GRID, GRID[::2], indexing="ij")
    spread = np.sqrt(np.exp(2 * log_sd) + noise_variance)
    logs = stats.norm.logpdf(mu, 0, 3) + stats.norm.logpdf(log_sd, -1, 1)
    return np.exp(logs + sum(stats.norm.logpdf(value, mu, spread) for value in values))


def assert_two_levels(mu, sd, density):
    assert_follows(mu, GRID, density.sum(axis=1))
    assert_follows(np.log(sd), GRID[::2], density.sum(axis=0))


def test_free_moves_sample_the_population_given_the_individual_values():
    marginal, sweeps, moves = sweeps_of(TWO_LEVELS, {"y": LEVELS, "g": GROUPS})
    (block, freedom), position, rng = sweeps._free_block(0, 1), moves.arrays["position"], np.random.default_rng(0)
    points = []
    for _ in range(12_000):
        sweep_loop._move_freely(block, freedom, position, np.log(0.4), rng, 0)
        points.append(position[:2].copy())
    individual = moves.arrays["individual"]
    assert_two_levels(*marginal.population.natural(np.array(points)).T, two_level_density(individual, 0))


def test_jumps_sample_the_population_with_the_subjects_integrated_out():
    marginal, sweeps, moves = sweeps_of(TWO_LEVELS, {"y": LEVELS, "g": GROUPS})
    rng, state = np.random.default_rng(0), [moves.arrays[x] for x in ("position", "individual", "log_likelihoods")]
    sweeps.subjects.for_pooling["plan"][0] = 1  # so few samples that any bias from them would show
    sweeps.jumper.learn(rng.normal(state[0][:2], 0.3, (100, 2)), [rng], 1)
    jumps, points = sweeps.jumper.jumps(0), []
    for _ in range(20_000):
        jump(jumps, *state, rng)
        points.append(state[0][:2].copy())
    density = two_level_density(LEVELS.reshape(8, 2).mean(axis=1), 0.7**2 / 2)
    assert_two_levels(*marginal.population.natural(np.array(points)).T, density)


def test_jumps_do_not_drain_the_region_where_a_subject_s_search_fails():
    y, root = np.array([0.3, 0.8, 1.2, 1.6]), np.linspace(0, 3, 601)[:, None]
    model = "y ~ normal(sqrt(mu), 0.3)\nmu ~ 1 + (1 | g)\nprior mu ~ normal(1, 1)\nfix sd(mu) = 1"
    marginal, sweeps, _ = sweeps_of(model, {"y": y, "g": np.arange(4)})
    sweeps.jumper.learn(np.zeros((0, 1)), sweeps._rngs, 1)
    sweeps.tune(200, 0.85, 5)
    likelihoods = [(root * stats.norm.pdf(x, root, 0.3) * stats.norm.pdf(root**2, GRID)).sum(axis=0) for x in y]
    draws = marginal.population.natural(sweeps.sample(20_000).points)
    assert_follows(draws, GRID, stats.norm.pdf(GRID, 1, 1) * np.prod(likelihoods, axis=0), atol=0.015)


def test_after_a_run_the_density_writes_its_effects_to_memory_of_its_own():
    _, sweeps, _ = sweeps_of(TWO_LEVELS, {"y": LEVELS, "g": GROUPS})
    sweeps.tune(1, 0.85, 3)
    call = sweeps._calls[0]
    call.arrays["effects"][:] = np.nan
    assert np.isfinite(call()["effects"]).all()


@pytest.mark.parametrize("depth", [3, NO_TREES], ids=["trees", "paths"])
def test_a_shortened_force_still_samples_the_population_given_z(depth):
    marginal, sweeps, _ = sweeps_of(
        TWO_LEVELS.replace("prior mu ~ normal(0, 3)", "fix mu = 2"), {"y": LEVELS, "g": GROUPS}
    )
    call, count, rng = sweeps._calls[0], 12_000, np.random.default_rng(0)
    kept = np.empty((count, 1)), np.empty((count, 0), dtype=np.float32), np.empty((count, len(STATISTICS)))
    trace = new_trace(*kept, marginal.coordinates.effect_places, sweeps.metric)
    block = sweep_loop.GibbsBlock(
        target_of(call)._replace(most_force=0.5), sweeps.metric, new_pool(np.zeros(1), 1, 8), trace
    )
    for row in range(count):
        sweep_loop._move(block, np.log(0.7), depth, rng, row)
    heights = np.array([sweeps._density(np.array([x]))[0] for x in GRID])
    assert_follows(trace.points, GRID, np.exp(heights - heights.max()))


@pytest.mark.parametrize(
    ("lines", "free"),
    [
        ("y ~ c*exp(-k*t)\nlog(c) ~ 1 + w + (1 | g)\nlog(k) ~ 1", ["c", "c[w]", "sd(c|g)"]),
        ("y ~ c*exp(-k*t) + c\nlog(c) + log(k) ~ 1 + (1 | g)", ["c", "k", "sd(c|g)", "sd(k|g)"]),
        ("y ~ a*w^b*exp(e)*exp(-k*t)\ne ~ 0 + (1 | g)\na + b + k ~ 1", ["a", "b", "sd(e|g)"]),
        ("y ~ exp(a + e) + a*t\ne ~ 0 + (1 | g)\na ~ 1", ["sd(e|g)"]),
        ("y ~ a*exp(e) + e*t\ne ~ 0 + (1 | g)\na ~ 1", ["sd(e|g)"]),
        ("y ~ c\nc ~ 1 + w + (1 | g) + (1 | t)", ["c", "c[w]", "sd(c|g)"]),
    ],
    ids=[
        "a covariate",
        "one value used twice",
        "a bare effect",
        "a parameter used apart",
        "an effect used apart",
        "crossed",
    ],
)
def test_only_what_an_effect_can_make_up_for_is_free(lines, free):
    g, t = np.divmod(np.arange(24), 3)
    prepared = prepared_model(lines, {"g": g, "t": t, "w": 1 + g / 8, "y": np.random.default_rng(0).uniform(1, 2, 24)})
    moves = FreeMoves(prepared.layout, SubjectEffects(prepared, prepared.layout).population)
    assert sorted(prepared.model.free[place].name for place in moves.places) == sorted(free)


@pytest.fixture
def always_sweeps(monkeypatch):
    monkeypatch.setattr(converging, "_SHORTEST_STEP", np.inf)


@pytest.mark.usefixtures("always_sweeps")
def test_whole_sweeps_sample_a_funnel_alike_on_any_number_of_threads():
    data = {"y": LEVELS, "g": GROUPS}
    one, many = (clinfit.fit(TWO_LEVELS, data, seed=1, draws=3000, threads=threads) for threads in (1, 3))
    assert one.converged
    assert_two_levels(
        one.draws["mu"], one.draws["sd(mu|g)"], two_level_density(LEVELS.reshape(8, 2).mean(axis=1), 0.7**2 / 2)
    )
    np.testing.assert_array_equal(one.draws["effect(mu|g)"], many.draws["effect(mu|g)"])


@pytest.mark.usefixtures("always_sweeps")
def test_a_factor_of_a_bare_effect_may_change_sign():
    y = np.array([0.9, -0.2, 0.5, -0.6, 1.1, 0.1])
    model = "y ~ normal(a*exp(e), 1)\ne ~ 0 + (1 | g)\nprior a ~ normal(0, 1)\nfix sd(e) = 0.7"
    draws = clinfit.fit(model, {"y": y, "g": np.arange(6)}, seed=1, draws=3000).draws["a"]
    curves, weights = np.outer(GRID, np.exp(GRID[::10])), stats.norm.pdf(GRID[::10], 0, 0.7)
    likelihoods = [stats.norm.pdf(value, curves) @ weights for value in y]
    assert_follows(draws, GRID, stats.norm.pdf(GRID) * np.prod(likelihoods, axis=0))


def test_subjects_with_two_distant_modes_converge_with_each_mode_s_share():
    y = np.linspace(1, 2, 10)
    model = "y ~ normal(abs(a), 0.02)\na ~ 1 + (1 | g)\nprior a ~ normal(0.3, 0.05)\nfix sd(a) = 1"
    fit = clinfit.fit(model, {"y": y, "g": np.arange(10)}, seed=1, draws=2000)
    a = np.linspace(0, 0.6, 601)[:, None]
    above, below = stats.norm.pdf(y, a, np.hypot(1, 0.02)), stats.norm.pdf(-y, a, np.hypot(1, 0.02))
    weights = stats.norm.pdf(a[:, 0], 0.3, 0.05) * (above + below).prod(axis=1)
    assert fit.converged
    is_above = fit.draws["a"][..., None] + fit.draws["effect(a|g)"] > 0
    np.testing.assert_allclose(
        is_above.mean(axis=(0, 1)), weights @ (above / (above + below)) / weights.sum(), atol=0.04
    )


def test_a_long_bent_ridge_is_sampled_to_both_ends():
    y = np.random.default_rng(0).normal(4, 1, 10)
    model = """
        y ~ normal(a + log(b)^4 + e, 0.8)
        e ~ 0 + (1 | g)
        prior a ~ normal(0, 2)
        prior b ~ lognormal(0.3, 1)
        fix sd(e) = 0.6
    """
    data = {"y": y, "g": np.arange(10)}
    assert has_long_ridge(find_modes(Marginal(prepared_model(model, data)), FitSettings(seed=1)))
    fit = clinfit.fit(model, data, seed=1, draws=2000)
    assert fit.converged
    logs = np.linspace(-3, 3, 1201)
    density = stats.norm.pdf(logs, 0.3, 1) * stats.norm.pdf(y.mean(), logs**4, np.hypot(2, 1 / np.sqrt(10)))
    assert_follows(np.log(fit.draws["b"]), logs, density)


@pytest.mark.parametrize(("first_level", "has_bound"), [(0.0, False), (0.05, True)])
def test_exact_zeros_that_let_a_noise_collapse_are_named_with_the_remedy(first_level, has_bound):
    t, rng = np.tile([0, 1, 2, 4, 8.0], 3), np.random.default_rng(0)
    y = 10 * t * np.exp(-t / 2) * rng.normal(1, 0.1, 15) + (t > 0) * rng.normal(0, 0.3, 15)
    y[0] = first_level
    fit = clinfit.fit("y ~ combined(a*t*exp(-k*t), add, prop)\nlog(a) + log(k) ~ 1", {"t": t, "y": y}, seed=1)
    assert fit.converged == has_bound
    assert ("--lloq" in " ".join(fit.diagnostics["problems"])) != has_bound


def test_under_the_user_s_own_prior_a_collapse_that_the_chains_avoid_is_a_warning():
    t, rng = np.append(0, np.tile([1, 2, 4, 10.0], 20)), np.random.default_rng(0)
    y = 10 * t * np.exp(-t / 2) * rng.normal(1, 0.05, len(t)) + (t > 0) * rng.normal(0, 0.3, len(t))
    model = "y ~ combined(a*t*exp(-t/2), add, prop)\nlog(a) ~ 1\nprior add ~ normal(0, 1)"
    report = clinfit.fit(model, {"t": t, "y": y}, seed=1).to_dict()
    assert report["diagnostics"]["converged"]
    assert "--lloq" in report["warnings"][0]


@pytest.mark.usefixtures("always_sweeps")
def test_sweeps_with_crossed_and_nested_effects_of_known_variances_are_normal():
    rng, (subject, rater) = np.random.default_rng(2), np.divmod(np.arange(60), 4)
    occasion, y = np.minimum(rater, subject % 3), rng.normal(1, 1.5, 60)
    model = "y ~ normal(mu, 0.5)\nmu ~ 1 + (1 | s) + (1 | s:o) + (1 | r)\nprior mu ~ normal(0, 1)\nfix sd(mu) = 1"
    # The intercept mixes slowly against the raters, so the tolerance needs this many draws.
    draws = clinfit.fit(model, {"s": subject, "o": occasion, "r": rater, "y": y}, seed=1, draws=30_000).draws
    design = np.c_[np.ones(60), np.eye(15)[subject], np.eye(4)[rater], np.eye(45)[3 * subject + occasion]] / 0.5
    covariance = np.linalg.inv(design.T @ design + np.eye(65))
    mean = covariance @ design.T @ y / 0.5
    for values, place in ((draws["mu"], 0), (draws["effect(mu|s)"][..., 2], 3), (draws["effect(mu|r)"][..., 1], 17)):
        assert_follows(values, GRID, stats.norm.pdf(GRID, mean[place], np.sqrt(covariance[place, place])))


def test_a_wild_excursion_in_single_precision_leaves_a_usable_mixture():
    draws = np.random.default_rng(0).normal(0, 0.01, (20, 4, 600)).astype(np.float32)
    draws[:, :, :3] += np.random.default_rng(1).normal(0, 1e6, (20, 4, 1)).astype(np.float32)
    mixtures = Mixtures(np.full((20, 3), 1 / 3), np.zeros((20, 3, 4)), np.tile(1e-4 * np.eye(4), (20, 3, 1, 1)))
    for _ in range(4):
        mixtures = mixtures.fitted(draws, draws[:, :0], kept=1)
    assert np.isfinite(mixtures.factors).all()


@pytest.mark.usefixtures("always_sweeps")
def test_walls_beside_a_lag_do_not_shrink_the_step_for_ever():
    rng, (g, t) = np.random.default_rng(3), np.meshgrid(np.arange(16), [0.5, 1, 2, 4, 12, 24])
    elapsed = np.maximum(t - rng.lognormal(0, 0.6, 16), 0)
    curves = 16 * (np.exp(-0.15 * elapsed) - np.exp(-2 * elapsed))
    y = rng.normal(curves, np.hypot(0.02, 0.1 * curves))
    model = """
        y ~ combined(a*(exp(-0.15*max(t - tlag, 0)) - exp(-ka*max(t - tlag, 0))), 0.02, prop)
        log(tlag) + log(ka) ~ 1 + (1 | g)
        log(a) ~ 1
        prior ka ~ lognormal(log(2), 0.3)
    """
    fit = clinfit.fit(model, {"y": y.ravel(), "t": t.ravel(), "g": g.ravel()}, seed=1, draws=100, max_draws=100)
    assert fit.diagnostics["step_size"] > 0.03
