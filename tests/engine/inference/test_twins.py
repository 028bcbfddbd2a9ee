"""Only an exact symmetry makes two solutions twins."""

import numpy as np
import pytest

import clinfit
from clinfit.engine.inference.twins import are_twins, choose_twin
from tests.engine_shortcuts import THEOPHYLLINE, prepared_model

TIMES = [0, 0.25, 0.5, 1, 2, 3, 5, 8, 12, 24, 36, 48]
EFFECTS = "log(ka) + log(CL) + log(V) ~ 1 + (1 | ID)"


def prepared_for(text):
    time = np.tile(TIMES, 4)
    records = {
        "ID": np.repeat(range(4), len(TIMES)),
        "WT": np.repeat([50, 65, 80, 95], len(TIMES)),
        "TIME": time,
        "AMT": np.where(time == 0, 100, 0),
        "DV": np.where(time == 0, np.nan, 5 * np.exp(-0.1 * time)),
    }
    return prepared_model(text, records)


def values(prepared, **given):
    return np.array([given.get(parameter.name, 0.3) for parameter in prepared.model.free])


@pytest.mark.parametrize(
    "text",
    [
        "DV ~ pk(ka=ka, cl=CL, v=V)",
        "DV ~ pk(ka=ka, cl=CL*(WT/70)^0.75, v=V*WT/70)",
        "DV ~ central/V\nd/dt(depot) = -ka*depot\nd/dt(central) = ka*depot - CL/V*central",
    ],
)
def test_a_swap_of_two_rates_is_a_tie_though_effects_or_covariates_move_it(text):
    prepared = prepared_for(f"{text}\n{EFFECTS}")
    fast, slow = values(prepared, ka=1.5, CL=1, V=10), values(prepared, ka=0.104, CL=1.02, V=0.7)
    assert are_twins(prepared, fast, slow)
    assert are_twins(prepared, slow, fast)
    assert choose_twin(prepared, np.array([slow, fast]), np.array([0, -50])) == (1, "the faster absorption")


@pytest.mark.parametrize("covariates", ["log(CL) + log(V) ~ Wt", "log(ka) ~ Wt\nlog(V) ~ log(Wt)"])
def test_covariates_do_not_turn_theophylline_into_its_flip_flop(covariates):
    lines = [f"{line} + (1 | Subject)" for line in covariates.splitlines()]
    lines += [f"log({name}) ~ 1 + (1 | Subject)" for name in ("ka", "CL") if name not in covariates]
    model = "\n".join(["conc ~ pk(ka=ka, cl=CL, v=V, dose=Dose, time=Time)", *lines])
    rows = clinfit.fit(model, THEOPHYLLINE, method="focei", seed=1).to_dict()["parameters"]
    slope = rows["ka[Wt]"]["estimate"] if "ka[Wt]" in rows else 0
    assert rows["ka"]["estimate"] * np.exp(70 * slope) == pytest.approx(1.58, rel=0.05)


def test_rates_too_fast_to_see_are_one_side_of_a_swap_where_the_better_fit_decides():
    prepared = prepared_for(f"DV ~ pk(ka=ka, cl=CL, v=V)\nlag(depot) = tlag\n{EFFECTS}\nlog(tlag) ~ 1")
    # Each absorbs the same share by the first sample, at 0.25, and all the rest by the second.
    fast, faster = (values(prepared, ka=ka, CL=1, V=10, tlag=0.25 - 1 / ka) for ka in (100, 5000))
    swapped = values(prepared, ka=0.1, CL=1, V=0.01, tlag=0.24)
    assert are_twins(prepared, swapped, fast)
    assert not are_twins(prepared, fast, faster)
    assert not are_twins(prepared, faster, fast)
    assert choose_twin(prepared, np.array([swapped, fast, faster]), np.array([0, -2, -10]))[0] == 1


def test_a_second_route_breaks_the_symmetry_however_small_it_is():
    prepared = prepared_for(f"DV ~ pk(ka=ka, cl=CL, v=V) + 0.01*exp(-TIME)/V\n{EFFECTS}")
    assert not are_twins(prepared, values(prepared, ka=1.5, CL=1, V=10), values(prepared, ka=0.1, CL=1, V=2 / 3))


def test_a_collapsed_compartment_is_no_twin_of_one_that_is_used():
    prepared = prepared_for(f"DV ~ pk(ka=ka, cl=CL, v=V, q=Q, vp=VP)\n{EFFECTS}\nlog(Q) + log(VP) ~ 1")
    used = values(prepared, ka=0.37, CL=0.13, V=5.8, Q=0.18, VP=2)
    collapsed = values(prepared, ka=0.57, CL=0.134, V=7.6, Q=80, VP=0.04)
    assert not are_twins(prepared, used, collapsed)
    assert not are_twins(prepared, collapsed, used)


def test_relabelled_compartments_are_twins():
    prepared = prepared_for(
        "DV ~ pk(cl=CL, v=V, q=Q, vp=VP, q2=Q2, vp2=VP2)\nlog(CL) ~ 1 + (1 | ID)\n"
        "log(V) + log(Q) + log(VP) + log(Q2) + log(VP2) ~ 1"
    )
    first = values(prepared, CL=1, V=5, Q=4, VP=6, Q2=0.5, VP2=20)
    assert are_twins(prepared, first, values(prepared, CL=1.01, V=5, Q=0.52, VP=21, Q2=3.9, VP2=6))
    assert not are_twins(prepared, first, values(prepared, CL=1, V=5, Q=4, VP=6, Q2=0.5, VP2=28))
