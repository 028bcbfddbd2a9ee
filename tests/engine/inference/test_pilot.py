"""A large study's starts climb on a sample of its subjects."""

import numpy as np
import pytest
from engine_shortcuts import prepared_model

import clinfit
from clinfit.engine.inference.marginal import Climber, Marginal
from clinfit.engine.inference.pilot import Pilot

MODEL = "y ~ pk(ka=ka, cl=CL, v=V, dose=100, time=t)\nlog(ka) + log(CL) + log(V) ~ 1 + (1 | g)"


def study(subjects):
    rng = np.random.default_rng(3)
    g, t = np.repeat(np.arange(subjects), 8), np.tile([0.25, 0.5, 1, 2, 4, 8, 12, 24], subjects)
    ka, ke, volume = (typical * rng.lognormal(0, 0.2, subjects)[g] for typical in (1.5, 0.1, 20))
    curve = 100 * ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))
    return {"g": g, "t": t, "y": rng.normal(curve, 0.15)}


def test_the_sampled_subjects_count_in_full_and_the_rest_for_nothing():
    marginal = Marginal(prepared_model(MODEL, study(320)))
    pilot, point = Pilot.of(marginal), marginal.population.inside(marginal.prepared.guessed_values)
    whole, sample = Climber(marginal), Climber(marginal)
    pilot.restrict(sample)
    lost = whole.height(point) - sample.height(point)
    is_kept = np.repeat(pilot.turns > 0, marginal.layout.width)
    assert 64 <= is_kept.sum() < 128
    np.testing.assert_allclose(sample.search.laplace, whole.search.laplace * is_kept, atol=1e-9)
    assert lost == pytest.approx(whole.search.laplace[~is_kept].sum())


def test_a_small_study_has_no_pilot():
    assert Pilot.of(Marginal(prepared_model(MODEL, study(100)))) is None


def test_a_pilot_finds_the_optimum_that_all_subjects_do():
    piloted, plain = (clinfit.fit(MODEL, study(320), method="focei", seed=1, starts=n).to_dict() for n in (None, 7))
    assert piloted["objective"] == pytest.approx(plain["objective"], abs=1e-3)
    assert piloted["parameters"]["ka"]["estimate"] == pytest.approx(1.5, rel=0.05)
