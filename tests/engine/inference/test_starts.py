import numpy as np
import pytest
from engine_shortcuts import prepared_model

from clinfit.engine.inference.starts import scattered_starts


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_starts_of_a_chance_are_chances(link):
    prepared = prepared_model(f"y ~ bernoulli(p)\n{link}(p) ~ 1", {"y": [0, 1, 1, 0, 1]})
    starts = scattered_starts(prepared, 41, np.random.default_rng(0))
    assert 0 < starts.min() < 0.2 < 0.8 < starts.max() < 1
