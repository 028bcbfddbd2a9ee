"""The search's decisions on made-up objectives, and whole searches on small simulated trials."""

import json
import math
import re
import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from repository import ROOT
from scipy import stats

import clinfit
from clinfit.cli import main
from clinfit.engine.density.effort import Effort
from clinfit.engine.density.prepared import prepare
from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.focei import method as focei
from clinfit.engine.inference.focei.approximations import compile_focei
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.population.build.findings import without_effect
from clinfit.population.build.fitting import GIVEN_UP, RAN_OUT, CandidateFitter, Task, Trial
from clinfit.population.build.options import BuildOptions
from clinfit.population.build.relations import Covariate, CovariateRelation, with_relations
from clinfit.population.build.search import CURVE_FAILED, ModelSearch
from clinfit.population.build.space import space_of
from clinfit.population.fit.earlier import Estimates

TRUE = """
DV ~ proportional(pk(cl=CL, v=V, q=8, vp=40), 0.1)
log(CL) ~ offset(log(4) + 1.2*log(WT/70)) + 0 + (1 | ID)
log(V) ~ offset(log(15) + 0.6*(SEX == "M")) + 0 + (1 | ID)
fix sd(CL) + sd(V) = 0.15
"""
BASE = (
    "DV ~ proportional(pk(cl=CL, v=V, q=Q, vp=VP), prop)\nlog(CL) + log(V) ~ 1 + (1 | ID)  # vary\nlog(Q) + log(VP) ~ 1"
)
CANDIDATES = "WT,SEX,NOISE"


def records(subjects=24):
    rng, times = np.random.default_rng(0), [0, 0.2, 0.5, 1, 2, 4, 8, 16, 24]
    people = {
        "ID": range(1, subjects + 1),
        "WT": rng.lognormal(4.25, 0.25, subjects).round(),
        "SEX": ["F", "M"] * (subjects // 2),
    }
    rows = pl.DataFrame(people | {"NOISE": rng.normal(size=subjects)}).join(
        pl.DataFrame({"TIME": times}, strict=False), how="cross"
    )
    return simulated(rows.with_columns(AMT=100 * (pl.col("TIME") == 0)))


def simulated(rows):
    rows = rows.drop("DV", strict=False)
    return clinfit.simulate(TRUE, rows, seed=1).select(*rows.columns, "DV")


DATA = records()
SPACE = {"route": "bolus", "candidates": CANDIDATES, "elimination": "linear", "compartments": "1,2"}
SPACE |= {"error": "combined,proportional"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search") / "found"
    return clinfit.build(DATA, **SPACE, seed=1, threads=1, out=folder), folder


def test_the_true_model_is_found_and_its_text_gives_the_same_fit(built):
    found, folder = built
    best = found.to_dict()["best"]
    assert (best["compartments"], best["absorption"], best["covariates"]) == (2, "none", ["CL~WT", "V~SEX"])
    again = clinfit.fit(folder / "best.model", DATA, method="focei", seed=2).to_dict()
    assert again["objective"] == pytest.approx(best["objective"], abs=0.01)
    assert clinfit.load(folder / "best.nc").to_dict()["objective"] == pytest.approx(best["objective"], abs=0.01)
    kinds = [row["kind"] == "group" for name, row in again["parameters"].items() if "[" not in name]
    charge = sum(math.log(24 if is_spread else 192) for is_spread in kinds) + 2 * stats.chi2.isf(0.001, 1)
    assert best["criterion"] == pytest.approx(best["objective"] + charge)
    assert found.to_dict()["without_effect"] == ["NOISE"]
    assert pl.read_csv(folder / "candidates.csv")["verdict"].to_list().count("best") == 1


def test_an_interrupted_search_resumes_and_two_workers_find_the_same(built, tmp_path, monkeypatch):
    found, folder = built
    lines = (folder / "search.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "search.jsonl").write_text("".join(lines[:-3]) + lines[-3][:40])
    assert clinfit.build(DATA, **SPACE, threads=2, out=tmp_path).candidates.equals(found.candidates)
    monkeypatch.setattr(CandidateFitter, "__call__", None)
    assert clinfit.build(DATA, **SPACE, threads=1, out=tmp_path).model == found.model
    with pytest.raises(clinfit.ClinfitError, match="differs in: table"):
        clinfit.build(DATA.head(-1), **SPACE, out=tmp_path)


def test_the_forest_plot_shows_the_ratios_that_the_slopes_give(built):
    fit = built[0].fit
    axes = fit.plot.forest().axes[0]
    drawn = dict(zip([label.get_text() for label in axes.get_yticklabels()], axes.lines[-1].get_xdata(), strict=True))
    label, ratio = next((label, ratio) for label, ratio in drawn.items() if label.startswith("WT"))
    weights = [float(word.strip(")")) for word in label.split()[1::2]]
    typical = fit.exposure(at={"WT": weights[1]}).to_dict()["typical"]["auc"]["estimate"]
    assert ratio == pytest.approx(fit.exposure(at={"WT": weights[0]}).to_dict()["typical"]["auc"]["estimate"] / typical)
    assert [ratio for label, ratio in drawn.items() if label.startswith("SEX")] == pytest.approx([1], abs=1e-4)


def test_a_given_model_gets_covariates_a_bootstrap_and_a_report(tmp_path, capsys):
    DATA.write_csv(tmp_path / "data.csv")
    (tmp_path / "base.model").write_text(BASE)
    words = f"build {tmp_path}/data.csv --base {tmp_path}/base.model --candidates WT,SEX --forbid V~SEX --bootstrap 2"
    assert main([*words.split(), "--seed", "1", "--threads", "1", "--json", "--report", str(tmp_path / "r.html")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["best"]["covariates"] == ["CL~WT"]
    assert found["bootstrap"]["shares"]["CL~WT"] == 1
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "too narrow" in page and "is an effect of <code>WT</code>" in page


def test_a_winner_that_fails_its_checks_has_no_calm_banner(tmp_path):
    base = "DV ~ normal(pk(cl=CL, v=V), s)\nlog(CL) ~ 1\nlog(V) ~ 1 + (1 | ID)"  # clearance varies too
    found = clinfit.build(ROOT / "examples/infusions.csv", base=base, candidates="WT", seed=1, threads=1)
    assert found.trusted and not found.to_dict()["warnings"]
    found.report(tmp_path / "page.html")
    assert 'class="verdict caution"' in (tmp_path / "page.html").read_text("utf-8")


def test_the_manual_runs_and_its_fit_has_the_objective_of_the_search(beside_examples, capsys):
    manual, printed = (ROOT / "docs" / "building.md").read_text(encoding="utf-8"), []
    for command in "".join(re.findall(r"```console\n(.*?)```", manual, re.DOTALL)).split("$ clinfit ")[1:]:
        words, *shown = command.splitlines()
        assert main([*shlex.split(words), *(["--threads", "1"] if "--seed" in words else [])]) == 0
        printed.append(capsys.readouterr().out)
        assert [line for line in shown if line != "..." and line not in printed[-1]] == []
    searched, fitted = (float(re.search(r"Objective (-?[\d.]+)", text)[1]) for text in printed[2:])
    assert fitted == pytest.approx(searched, abs=0.01)


def fitter():
    return CandidateFitter(space_of(BuildOptions(DATA, route="bolus")).table, 24, ModelOptions(), 0.001, 1)


def test_only_a_candidate_that_cannot_reach_the_bar_is_given_up():
    fit = fitter()
    parent, model = fit(Task(BASE, None, 7)), BASE.replace("log(Q) + log(VP) ~ 1", "log(VP) ~ 1\nlog(Q) ~ 1 + NOISE")
    assert fit(Task(model, parent, 1, bar=parent.criterion)).fault == GIVEN_UP
    model = BASE.replace("log(CL) + log(V) ~", "log(CL) ~ 1 + log(WT/70) + (1 | ID)\nlog(V) ~")
    full = fit(Task(model, parent, 1))
    barely = fit(Task(model, parent, 1, bar=full.criterion + 1))
    assert (barely.fault, barely.objective) == (None, pytest.approx(full.objective, abs=0.01))


def test_a_candidate_gives_its_estimates_and_effects_as_a_full_fit_does():
    model = BASE.replace("log(CL) + log(V) ~", "log(CL) ~ 1 + log(WT/70) + (1 | ID)\nlog(V) ~")
    trial, full = fitter()(Task(model, None, 1)), clinfit.fit(model, DATA, method="ml", seed=1).to_dict()
    assert trial.estimates == pytest.approx(
        {name: full["parameters"][name]["estimate"] for name in trial.estimates}, rel=0.01
    )
    assert trial.effects["effect(V|ID)"]["3"] == pytest.approx(full["effects"]["ID"]["3"]["V"], abs=0.01)


def test_a_correlation_is_inherited_whichever_of_its_effects_comes_first():
    model = BASE.replace("log(CL) + log(V) ~ 1 + (1 | ID)", "log(V) + log(CL) ~ 1 + (1 | block | ID)")
    started = Estimates({"cor(CL,V|ID)": 0.7}, None).given_to(prepare(model, fitter().table, ModelOptions()))
    assert started.model.parameters["cor(V,CL|ID)"].start == pytest.approx(0.7)


def test_an_additive_noise_starts_below_the_lowest_levels():
    fit, logged = fitter(), BASE.replace("proportional(pk", "lognormal(log(pk").replace("), prop)", ")), sigma)")
    rows = DATA.with_columns(TIME=8 * pl.col("TIME"))
    fit = replace(fit, table=space_of(BuildOptions(simulated(rows), route="bolus")).table)
    parent, combined = (
        fit(Task(logged, None, 1)),
        BASE.replace("proportional", "combined").replace("prop)", "add, prop)"),
    )
    rough = fit(Task(combined, parent, 1, bar=parent.criterion + 30))
    assert rough.objective == pytest.approx(fit(Task(BASE, None, 1)).objective, abs=2)


def test_a_delay_takes_the_faster_absorption_although_its_parent_had_a_slow_one():
    truth = "DV ~ combined(pk(ka=ka, cl=CL, v=V), add, prop)\nlog(ka) + log(CL) + log(V) ~ 1 + (1 | ID)\n"
    delay = "lag(depot) = tlag\nlog(tlag) ~ 1\n"
    values = {"ka": 1.2, "CL": 4, "V": 25, "tlag": 0.3, "add": 0.05, "prop": 0.1, "sd(ka) + sd(CL) + sd(V)": 0.2}
    fixed = "".join(f"fix {name} = {value}\n" for name, value in values.items())
    rows = clinfit.simulate(truth + delay + fixed, DATA.drop("DV"), seed=1).select(DATA.columns)
    fit = replace(fitter(), table=space_of(BuildOptions(rows, route="extravascular")).table)
    parent = fit(Task(truth, None, 1))
    parent = replace(parent, estimates=parent.estimates | {"ka": 0.3, "V": 13})
    child = fit(Task(truth + delay, parent, 3, is_close=False, bar=parent.criterion))
    assert child.estimates["ka"] == pytest.approx(1.2, rel=0.2)


def test_a_candidate_stops_when_its_evaluations_are_spent(monkeypatch):
    runs, run = [], ModeSearch.run
    monkeypatch.setattr(ModeSearch, "run", lambda *arguments: runs.append(run(*arguments)))
    trial = fitter()(Task(BASE, None, 1, patience=0.04))
    assert (trial.fault, len(runs)) == (RAN_OUT, 0.04 * 500 * 7)
    assert trial.objective >= fitter()(Task(BASE, None, 1)).objective


def test_a_search_for_modes_counts_its_turns_and_stops_when_they_are_spent():
    model = BASE.replace("cl=CL", "vmax=CL, km=1")
    effort = Effort(1, turns=1e6)
    models = [prepare(text, fitter().table, ModelOptions()) for text in (BASE, model)]
    closed, solved = (ModeSearch(compile_focei(each, effort=effort)) for each in models)
    closed.run(np.zeros(7), math.inf)  # one pass: a turn for each subject, its one step, each row and each observation
    assert 1e6 - effort.turns_left[0] == 24 + 24 + 216 + 192
    effort.turns_left[0] = 24 + 24 + 216 + 192 + 1
    solved.run(np.zeros(7), math.inf)
    assert np.isfinite(solved.laplace).all()
    with pytest.raises(clinfit.ClinfitError, match="all the work"):
        solved.run(np.zeros(7), math.inf)
    solved.call()  # as a compiled climb calls it
    assert not np.isfinite(solved.laplace).any()


def test_the_final_fit_starts_from_the_winners_effects_and_is_by_laplace_where_levels_are_censored(monkeypatch):
    given, estimate = [], focei.estimate
    monkeypatch.setattr(focei, "estimate", lambda *arguments: given.append(arguments[1].from_) or estimate(*arguments))
    found = clinfit.build(DATA, base=BASE, candidates="WT", forbid="V~WT", lloq=0.2, seed=1, threads=1)
    document = found.to_dict()
    assert document["fit"]["laplace"] and not document["warnings"]
    assert document["fit"]["objective"] == pytest.approx(document["best"]["objective"], abs=3)
    assert given[0]["effect(CL|ID)"]["3"] == pytest.approx(document["fit"]["effects"]["ID"]["3"]["CL"], abs=0.02)


def test_a_lognormal_error_is_ranked_on_the_scale_of_the_levels():
    fit = fitter()
    model = BASE.replace("proportional(pk", "lognormal(log(pk").replace("), prop)", ")), sigma)")
    logged, plain = fit(Task(model, None, 1)), fit(Task(BASE, None, 1))
    levels = DATA.filter(pl.col("AMT") == 0)["DV"]
    assert logged.penalty - plain.penalty == pytest.approx(2 * levels.log().sum())
    assert logged.criterion == pytest.approx(plain.criterion, abs=10)  # with 10% of noise, the two are much alike


def test_a_parameter_that_gets_a_term_leaves_a_shared_line():
    covariates = {"WT": Covariate({"power": "log(WT/70)"}, {}, False)}
    lines = with_relations(BASE, [CovariateRelation("V", "WT", "power")], covariates).splitlines()
    assert lines[1:3] == ["log(V) ~ 1 + log(WT/70) + (1 | ID)", "log(CL) ~ 1 + (1 | ID)  # vary"]


def search_with(objective, fault=lambda text: None, data=DATA, weak=("add", "prop"), cost=lambda text: 0, **options):
    """A search in which each model's objective is a function of its text."""

    def trial(task):
        text = task.model
        return Trial(text, fault(text), objective(text), 5 * text.count("log(") + cost(text), weak=list(weak))

    space = space_of(BuildOptions(data, **{"route": "extravascular"} | options))
    return ModelSearch(space, 0.01, 0.001, lambda tasks: list(map(trial, tasks))).finish()


def test_a_candidate_with_a_fault_cannot_win():
    found = search_with(
        lambda text: -100 * ("q=" in text) - 30 * ("tlag" in text), lambda text: ("q=" in text and "bad") or None
    )
    assert (found.present.design.structure.compartments, found.present.design.structure.absorption) == ("1", "lag")


def test_a_winner_that_fails_its_full_fit_gives_way_to_the_next_best():
    found = search_with(lambda text: -100 * ("q=" in text), route="bolus", elimination="linear", error="combined")
    winner, *others = sorted(found.tried.values(), key=lambda each: each.rank)
    assert found.passes_over_winner("bad")
    assert (found.present, found.tried[winner.design].trial.fault) == (others[0], "bad")


def test_a_structure_that_fails_two_full_fits_is_left_and_the_search_goes_on():
    def objective(text):
        return -50 * ("vmax" in text) - 30 * ("lognormal" in text and "vmax" not in text)

    found = search_with(objective, route="bolus", compartments=1, elimination="linear,saturable")
    assert found.present.design.structure.elimination == "saturable"
    assert found.passes_over_winner("bad") and found.passes_over_winner("bad")
    structure = found.present.design.structure
    assert (structure.elimination, structure.error) == ("linear", "lognormal")
    assert {each.trial.fault for each in found.tried.values() if "vmax" in each.trial.model} == {"bad", CURVE_FAILED}


def test_a_winner_is_ranked_by_the_solution_that_its_full_fit_reports(monkeypatch):
    fit = CandidateFitter.__call__

    def flattered(fitter, task):  # as by a twin that absorbs more slowly
        trial = fit(fitter, replace(task, bar=math.inf))
        return replace(trial, objective=trial.objective - 50 * ("NOISE" in task.model))

    monkeypatch.setattr(CandidateFitter, "__call__", flattered)
    found = clinfit.build(DATA, base=BASE, candidates="NOISE", parameters="Q", seed=1, threads=1).to_dict()
    assert found["best"]["covariates"] == []
    assert found["candidates"][1]["objective"] == pytest.approx(found["fit"]["objective"], abs=5)


@pytest.mark.parametrize(("weak", "gain_of_first"), [(["sd(V|ID)"], 0), ([], 30)])
def test_a_covariate_is_fitted_where_a_collapsed_sd_or_its_other_slope_hides_it(weak, gain_of_first):
    weights = dict(DATA.select(pl.col("ID").cast(str), "WT").unique().iter_rows())
    effects = {"effect(CL|ID)": weights if gain_of_first else {}, "effect(V|ID)": dict.fromkeys(weights, 0.0)}

    def trial(task):
        gain = gain_of_first * ("log(CL) ~ 1 + log(WT" in task.model) + 20 * ("log(V) ~ 1 + log(WT" in task.model)
        return Trial(task.model, None, -gain, 10.8 * task.model.count("WT"), weak=weak, effects=effects)

    space = space_of(BuildOptions(DATA, base=BASE, candidates="WT"))
    found = ModelSearch(space, 0.01, 0.001, lambda tasks: list(map(trial, tasks))).finish()
    assert "V~WT" in [relation.pair for relation in found.present.design.relations]


def test_the_children_of_a_dear_model_are_allowed_more_work():
    tasks = []

    def run(batch):
        tasks.extend(batch)
        return [Trial(task.model, None, 0.0, work=4) for task in batch]

    ModelSearch(space_of(BuildOptions(DATA, route="bolus")), 0.01, 0.001, run).finish()
    assert {task.patience for task in tasks[1:]} == {12}


def test_a_delay_that_lost_is_tried_again_with_an_effect():
    def objective(text):
        does_lag_vary = re.search(r"log\(tlag\).*ID", text) is not None
        return -30 * ("Tk0" in text) - 20 * ("tlag" in text) - 40 * does_lag_vary

    assert "tlag" in search_with(objective).present.design.structure.varying


def test_mixed_elimination_is_tried_once_saturation_shows():
    found = search_with(lambda text: -4 * ("vmax" in text) - 40 * ("vmax" in text and "cl=" in text))
    assert found.present.design.structure.elimination == "both"


def test_saturation_that_stood_in_for_a_correlation_is_dropped():
    def trial(task):
        text = task.model
        objective = -30 if "block" in text else -10 * ("vmax" in text)
        own = {str(subject): float(subject) for subject in range(1, 25)}
        effects = {f"effect({name}|ID)": own for name in ("CL", "Vmax", "V")}
        return Trial(text, None, objective, 5 * text.count("log("), effects=effects)

    space = space_of(BuildOptions(DATA, route="bolus", error="combined"))
    found = ModelSearch(space, 0.01, 0.001, lambda tasks: list(map(trial, tasks))).finish()
    assert "saturable" in [each.design.structure.elimination for each in found.path]
    assert (found.present.design.structure.elimination, "block" in found.present.trial.model) == ("linear", True)


def test_a_km_that_varies_can_take_the_place_of_a_linear_clearance():
    def objective(text):
        does_km_vary, is_mixed = re.search(r"log\(Km\).*ID", text) is not None, "cl=" in text
        return -30 * ("vmax" in text) * (2 if is_mixed or does_km_vary else 1)

    found = search_with(objective, route="bolus").present.design.structure
    assert (found.elimination, "Km" in found.varying) == ("saturable", True)


PERIODS = pl.concat([DATA.with_columns(OCC=k, TIME=pl.col("TIME") + 100 * k, FED=k - 1) for k in (1, 2)]).sort(
    "ID", "TIME"
)


def test_the_curve_is_tried_again_once_occasions_are_in():
    found = search_with(lambda text: -50 * ("OCC" in text) * (1 + ("q=" in text)), data=PERIODS, route="bolus")
    assert found.present.design.structure.compartments == "2"


def test_the_last_effect_by_subject_may_go_if_one_by_occasion_stays():
    def objective(text):
        return sum(line.count("log(") for line in text.splitlines() if "| ID)" in line) - 50 * ("OCC" in text)

    found = search_with(objective, data=PERIODS, weak=["sd(CL|ID)", "sd(V|ID)"], route="bolus")
    structure = found.present.design.structure
    assert structure.by_occasion and not structure.varying


def test_food_is_tried_on_an_absorption_that_does_not_vary():
    found = search_with(lambda text: -50 * ("log(ka) ~ 1 + factor(FED)" in text), data=PERIODS, candidates="FED")
    assert [relation.pair for relation in found.present.design.relations] == ["ka~FED"]


def test_a_covariate_that_came_and_went_is_not_on_the_path():
    options = {"route": "bolus", "candidates": "WT", "parameters": "V", "error": "combined"}
    found = search_with(lambda text: -8 * ("WT" in text), cost=lambda text: 10.8 * ("WT" in text), **options)
    assert "add V~WT, power" in [each.change for each in found.tried.values()]
    assert [each.change for each in found.path] == ["the first model"]


def test_what_is_asked_of_a_clearance_holds_for_a_saturable_one():
    options = {"force": "CL~SEX", "forbid": "CL~NOISE", "candidates": "WT,NOISE", "parameters": "CL"}
    found = search_with(lambda text: -50 * ("vmax" in text) - 50 * ("WT" in text), route="bolus", **options)
    assert sorted(relation.pair for relation in found.present.design.relations) == ["Vmax~SEX", "Vmax~WT"]
    assert all("SEX" in each.trial.model and "NOISE" not in each.trial.model for each in found.tried.values())


def test_forced_and_forbidden_parts_hold_in_every_candidate():
    options = {"force": "V~WT:exponential,sd(Q)", "forbid": "sd(ka)", "absorption": "lag,transit", "allometry": "WT"}
    found = search_with(lambda text: -100 * ("q=" in text), **options)
    for candidate in found.tried.values():
        structure = candidate.design.structure
        assert structure.absorption in ("lag", "transit")
        assert "ka" not in structure.varying
        assert "Q" in structure.varying
        assert "offset(log(WT/70)) + I(WT - " in candidate.trial.model


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"CMT": pl.lit(2)}, {}, "The doses have CMT 2"),
        ({}, {"route": "infusion"}, "no dose has a RATE"),
        ({"WT": pl.when(pl.col("ID") > 1).then("WT")}, {"candidates": "WT"}, "missing for 1 subject"),
        ({}, {"candidates": "AMT"}, "no covariate"),
        ({}, {"force": "Cl~WT"}, "Did you mean `CL`"),
        ({}, {"force": "CL~NOISE:power"}, "cannot have the form"),
        ({}, {"force": "CL~WT", "forbid": "CL~WT"}, "both forced and forbidden"),
        ({}, {"absorption": "lag"}, "not absorbed"),
        ({}, {"force": "sd(ka)"}, "cannot be forced"),
        ({}, {"force": "Q~WT", "compartments": 1}, "cannot be forced"),
        ({}, {"candidates": "WT,DV"}, "what the model explains"),
        ({}, {"route": None, "base": BASE, "candidates": "DV"}, "what the model explains"),
        ({"Q": pl.col("WT")}, {"candidates": "Q"}, "both a column and a parameter"),
        ({}, {"candidates": "WT", "categorical": "SEX"}, "not among"),
        ({}, {"allometry": "NOISE"}, "weights above 0"),
        ({}, {"route": None}, "Give --route"),
    ],
)
def test_a_search_that_could_mislead_is_refused(change, options, words):
    with pytest.raises(clinfit.ClinfitError, match=words):
        clinfit.build(DATA.with_columns(**change), **{"route": "bolus"} | options)


def test_a_column_that_the_model_would_read_as_something_else_is_refused():
    with pytest.raises(clinfit.ClinfitError, match="a part of the noise"):
        clinfit.build(DATA.with_columns(prop=1), route="bolus")
    with pytest.raises(clinfit.ClinfitError, match="reads `t` as the time"):
        clinfit.build(DATA.with_columns(t=pl.col("WT")), route="bolus", candidates="t")


def test_a_base_model_needs_a_line_to_add_terms_to():
    with pytest.raises(clinfit.ClinfitError, match="Give it one of its own"):
        clinfit.build(DATA.drop("AMT"), base="DV ~ 1 + TIME + (1 | ID)\n", candidates="WT")


def test_a_forced_covariate_takes_a_form_that_is_not_forbidden():
    space = space_of(BuildOptions(DATA, route="bolus", force="V~WT", forbid="V~WT:power"))
    assert [each.form for each in space.constrained(space.first, space.covariates()).relations] == ["exponential"]


def test_a_covariate_that_no_candidate_could_fit_is_not_passed_off_as_rejected(monkeypatch):
    fit = CandidateFitter.__call__
    monkeypatch.setattr(
        CandidateFitter,
        "__call__",
        lambda *given: Trial(given[1].model, "bad") if "WT" in given[1].model else fit(*given),
    )
    found = clinfit.build(DATA, base=BASE, candidates="WT", parameters="CL", seed=1, threads=1)
    assert "could not be tested: bad" in found.to_dict()["warnings"][0]


def test_only_a_covariate_that_was_judged_is_said_to_have_no_effect():
    options = {"route": "bolus", "candidates": CANDIDATES, "parameters": "V", "forbid": "V~WT"}
    found = search_with(lambda text: 0, lambda text: "bad" if "SEX" in text else None, **options)
    assert without_effect(found) == ["NOISE"]


def test_a_resample_keeps_apart_the_visits_of_a_subject_drawn_twice():
    visits = DATA.with_columns(VISIT=2 * pl.col("ID") + (pl.col("TIME") > 2), RARE=pl.col("ID") == 1)
    base = BASE.replace("(1 | ID)", "(1 | ID) + (1 | VISIT)")
    space = space_of(BuildOptions(visits, base=base, candidates="WT,RARE"))
    resamples = [space.resampled(np.random.default_rng(seed)) for seed in range(8)]
    assert {len(each.table.factor("VISIT").levels) for each in resamples} == {48}
    assert {each.covariate_names for each in resamples} == {("WT",), ("WT", "RARE")}
