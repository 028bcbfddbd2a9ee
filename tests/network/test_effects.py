"""Effects against their closed forms, and their intervals against simulation."""

import numpy as np
import polars as pl
import pytest
from repository import ROOT

from clinfit import ClinfitError
from clinfit.network import learn, load, query


def effect_of(network, **options):
    [effect] = query(network, "y", do="x", **options).to_dict()["effects"].values()
    return effect


def confounded(rng, rows, effect=0.08):
    z = rng.random(rows) < 0.4
    x = rng.random(rows) < 0.25 + 0.45 * z
    return pl.DataFrame({"z": z, "x": x, "y": rng.random(rows) < 0.2 + 0.35 * z + effect * x}).cast(pl.Int8)


def test_a_trial_s_effect_survives_the_loss_of_its_edge_and_saving(tmp_path):
    trial = {"x": ["drug", "drug", "placebo", "placebo"], "y": [1, 0, 1, 0], "n": [125, 175, 152, 148]}
    network = learn(trial, count="n", order="x,y", seed=1, out=tmp_path / "trial.json")
    margin = 1.96 * np.sqrt((125 * 175 + 152 * 148) / 300**3)
    effect = effect_of(network, reference="placebo")
    assert network.edges == []
    assert effect["estimate"] == pytest.approx(-0.09)
    assert [effect["lower"], effect["upper"]] == pytest.approx([-0.09 - margin, -0.09 + margin], abs=0.006)
    assert effect_of(tmp_path / "trial.json", reference="placebo") == effect
    assert "no proof of no effect" in " ".join(str(network.relation("x", "y")).split())
    assert network.probability("x", do="y").effects().row(0) == ("y=1", 0, 0, 0)
    assert effect_of(learn(trial, count="n", seed=1), reference="placebo")["upper"] == 0  # y might come first


def test_intervals_cover_a_weak_confounded_effect():
    rng = np.random.default_rng(0)
    found = pl.DataFrame([effect_of(learn(confounded(rng, 400), order="z,x,y", seed=1)) for _ in range(150)])
    assert found["estimate"].mean() == pytest.approx(0.08, abs=0.012)
    assert 0.9 <= ((found["lower"] < 0.08) & (found["upper"] > 0.08)).mean() < 0.995


def test_blanks_that_a_third_variable_explains_do_not_bias_it():
    rng = np.random.default_rng(1)
    x = rng.random(40_000) < 0.5
    mediator = rng.random(40_000) < 0.2 + 0.5 * x
    y = np.where(rng.random(40_000) < 0.7 * mediator, np.nan, rng.random(40_000) < 0.1 + 0.6 * mediator)
    network = learn({"x": x, "mediator": mediator, "y": y}, order="x,mediator,y", seed=1)
    assert effect_of(network)["estimate"] == pytest.approx(0.3, abs=0.015)
    assert "may act on mediator" in " ".join(query(network, "y", do="x", given={"mediator": True}).cautions)


def test_a_subgroup_s_effect_needs_the_table_once_the_network_is_saved(tmp_path):
    table = confounded(np.random.default_rng(2), 3000).with_columns(sex=pl.int_range(3000) % 2)
    learn(table, order="sex,z,x,y", seed=1, out=tmp_path / "net.json")
    with pytest.raises(ClinfitError, match="--data"):
        load(tmp_path / "net.json").probability("y", do="x", given={"sex": 1}).effects()
    women = table.filter(sex=1)
    means = {(z, x): women.filter(z=z, x=x)["y"].mean() for z in (0, 1) for x in (0, 1)}
    expected = np.mean([means[z, 1] - means[z, 0] for z in women["z"]])
    assert effect_of(tmp_path / "net.json", given={"sex": 1}, data=table)["estimate"] == pytest.approx(expected)
    with pytest.raises(ClinfitError, match="not the table that was learned"):
        effect_of(tmp_path / "net.json", data=women)


def test_a_network_of_format_1_gives_effects_with_its_table():
    saved, data = ROOT / "tests" / "saved" / "network-1.json", ROOT / "examples" / "trauma_synthetic.csv"
    assert query(saved, "S", do="Z").to_dict()["effects"] == {}
    assert query(saved, "S", do="Z", data=data, count="n").effects()["lower"].item() > 0


def test_a_network_of_format_2_gives_them_alone():
    assert query(ROOT / "tests" / "saved" / "network-2.json", "S", do="Z").effects()["lower"].item() > 0


def contraindicated(patients):
    """A useless treatment that nobody at high risk gets."""
    counts = [800, 200, 800, 200, patients // 5, 4 * patients // 5]
    table = {"z": [0, 0, 0, 0, 1, 1], "x": [0, 0, 1, 1, 0, 0], "y": [0, 1] * 3, "n": counts}
    return learn(table, count="n", order="z,x,y", seed=1)


def test_an_effect_is_open_where_many_patients_have_no_treated_match():
    network = contraindicated(2000)
    effect = effect_of(network)
    assert effect["estimate"] is None
    assert [effect["lower"], effect["upper"]] == pytest.approx([-0.4 - 0.02, 0.1 + 0.02], abs=0.01)
    assert "50% of the patients are in strata of `z` where nobody has x=1" in query(network, "y", do="x").cautions[1]
    assert effect_of(network, reference=1)["upper"] == pytest.approx(-effect["lower"])


def test_a_few_patients_with_no_treated_match_do_not_confound_it():
    assert effect_of(contraindicated(100))["estimate"] == pytest.approx(0, abs=1e-6)


def test_a_small_group_with_many_blanks_has_its_own_uncertainty_in_a_large_table():
    counts = {"x": [0, 0, 1, 1, 1], "y": [0, 1, 0, 1, None], "n": [250_000, 250_000, 40, 60, 900]}
    effect, margin = effect_of(learn(counts, count="n", order="x,y", seed=1)), 1.96 * np.sqrt(0.6 * 0.4 / 100)
    assert effect["estimate"] == pytest.approx(0.1, abs=0.002)
    assert [effect["lower"], effect["upper"]] == pytest.approx([0.1 - margin, 0.1 + margin], abs=0.01)
