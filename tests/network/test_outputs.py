import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pyagrum
import pygraphviz
import pytest
from browser import open_page
from plain_networks import TRAUMA, binary, counts_of, trauma
from repository import ROOT

from clinfit import ClinfitError
from clinfit.cli import main
from clinfit.network import learn, load, query

NAMES = ["Tuổi", "重症度", '<b>$x$ "y"</b>', "type"]


@pytest.fixture(scope="module")
def awkward():
    network = binary(((), (), (0, 1), (2,)), 0.4, 0.5, [[0.1, 0.5], [0.6, 0.9]], [0.2, 0.8])
    counts = counts_of(network, 10_000, NAMES)
    counts["Tuổi"] = [("<5", ">=5")[code] for code in counts["Tuổi"]]
    counts["重症度"] = [("軽", "重")[code] for code in counts["重症度"]]
    return learn({**counts, "site": ["one"] * 16}, count="n", seed=1, bootstrap=2)


def test_a_saved_network_answers_as_before(tmp_path, awkward):
    for network in (awkward, trauma("A:*,X:Z,X:S,Z:S"), trauma()):
        network.save(tmp_path / "network.json")
        loaded = load(tmp_path / "network.json")
        assert (loaded.to_dict(), str(loaded)) == (network.to_dict(), str(network))
    assert loaded.probability("S", do="X").to_dict() == trauma().probability("S", do="X").to_dict()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved.update(format_version=99), "newer clinfit"),
        (lambda saved: saved.pop("models"), "lacks 'models'"),
        (lambda saved: saved["models"][0]["solutions"][0].pop(), "wrong size"),
        (lambda saved: saved["models"][0]["solutions"][0].__setitem__(0, 0.9), "do not sum to 1"),
        (lambda saved: saved["ranking"][0][0][0].append(3), "not a valid one"),
        (lambda saved: saved.update(converged="no"), "damaged.*converged"),
        (lambda saved: saved["strata"][0].update(variable=9), "damaged"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    trauma().save(path := tmp_path / "network.json")
    saved = json.loads(path.read_text())
    damage(saved)
    path.write_text(json.dumps(saved))
    with pytest.raises(ClinfitError, match=message):
        load(path)


def test_a_released_file_is_saved_again_as_it_was(tmp_path):
    released = ROOT / "tests" / "saved" / "network-1.json"
    load(released).save(tmp_path / "again.json")
    before, after = (json.loads(path.read_text()) for path in (released, tmp_path / "again.json"))
    variables = [variable | {"aliases": []} for variable in before["variables"]]
    assert after == before | {"format_version": 2, "margins": [], "variables": variables}


def test_no_answer_is_trusted_if_em_did_not_converge(tmp_path, capsys):
    trauma().save(path := tmp_path / "network.json")
    assert all(result.trusted for result in (load(path), query(path, "S"), query(path, "S", cause="X")))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"converged": False}))
    for result in (load(path), query(path, "S"), query(path, "S", cause="X")):
        result.doubts.clear()
        assert not result.trusted
        assert "EM had not converged" in str(result)
    for question in ([], ["S"], ["S", "--cause", "X"], ["--tables"]):
        assert main(["network", "query", str(path), *question]) == 3


def test_results_display_in_a_notebook_and_give_copies():
    network = trauma()
    for result, shown in (
        (network, "Z -&gt; S"),
        (network.probability("S"), "P(S=1)"),
        (query(network, "S", cause="X"), "Undecided"),
    ):
        assert shown in result._repr_html_()
        before = json.dumps(result.to_dict(), allow_nan=False)
        for value in result.to_dict().values():
            if isinstance(value, list | dict):
                value.clear()
        assert json.dumps(result.to_dict()) == before


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: learn(TRAUMA, cuont="n"), "count"),
        (lambda: load(paht="network.json"), "path"),
        (lambda: query(trauma(), "S", givn={"X": 1}), "given"),
        (lambda: trauma().probability("S", givn={"X": 1}), "given"),
        (lambda: trauma().missing_cells(wehre="S == 0"), "where"),
        (lambda: trauma().plot.sensitivity(levl=1), "level"),
    ],
)
def test_a_misspelt_keyword_suggests_the_right_one(call, meant):
    with pytest.raises(ClinfitError, match=f"Did you mean `{meant}`"):
        call()


def test_help_imports_nothing_heavy():
    code = "import sys, clinfit.cli; clinfit.cli.main(['network', 'learn', '--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--max-parents" in printed
    assert not {"numpy", "polars", "numba"} & set(printed)


def test_pyagrum_reads_the_bif_and_gives_the_same_answers(tmp_path, awkward):
    awkward.write_bif(tmp_path / "network.bif")
    theirs = pyagrum.loadBN(str(tmp_path / "network.bif"))
    assert theirs.variable("Tuoi").labels() == ("lt_5", "ge_5")
    answer = pyagrum.getPosterior(theirs, evs={"_type": "1", "variable_2": "level_1"}, target="Tuoi")
    ours = awkward.probability("Tuổi", given={"type": 1, "重症度": "軽"})
    np.testing.assert_allclose(answer[:], ours.frame()["probability"], atol=1e-6)


def test_graphviz_reads_the_dot(tmp_path, awkward):
    trauma().write_dot(tmp_path / "trauma.dot")
    graph = pygraphviz.AGraph(str(tmp_path / "trauma.dot"))
    assert [tuple(edge) for edge in graph.edges() if edge.attr["style"] == "dashed"] == [("A", "S"), ("X", "S")]
    awkward.write_dot(tmp_path / "awkward.dot")
    assert pygraphviz.AGraph(str(tmp_path / "awkward.dot")).nodes() == [*NAMES, "site"]


def test_the_report_leads_with_the_tie_and_shows_the_missingness(tmp_path):
    trauma().report(tmp_path / "report.html")
    with open_page(tmp_path / "report.html") as page:
        assert "cannot decide on A → S and X → S" in page.inner_text(".verdict")
        assert {"Ranking", "Missing values", "Never seen"} <= set(page.locator("h2").all_text_contents())
        assert {"In only some of the tied graphs", "1,345"} <= set(page.locator("svg text").all_text_contents())


def test_the_report_keeps_names_as_typed(tmp_path, awkward):
    awkward.report(tmp_path / "report.html")
    with open_page(tmp_path / "report.html") as page:
        assert set(NAMES) <= set(page.locator("svg text").all_text_contents())
        assert page.locator("b").count() == 0


def test_the_commands_pass_their_options_on(tmp_path, capsys):
    (tmp_path / "data.csv").write_text(
        "id,age,bmi,dead\n" + "".join(f"P{i},{i},{i % 20},{int(i >= 65)}\n" for i in range(100))
    )
    options = f"--exclude id --cut age=65 --cut bmi/4 --tiers age,bmi;dead --search --out {tmp_path}/n.json --json"
    assert main(["network", "learn", str(tmp_path / "data.csv"), *options.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["best"]["cpdag"], result["exhaustive"]) == (["age->dead"], False)
    assert len(result["variables"]["bmi"]["levels"]) == 4
    assert main(["network", "query", f"{tmp_path}/n.json", "dead", "--given", "age=>=65,bmi=3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["probabilities"][1]["probability"] == 1
    assert main(["network", "learn", str(TRAUMA), "--count", "n", "--require", "A:X,X:Z,Z:A"]) == 2
    assert "cycle" in capsys.readouterr().err


def test_the_manual_runs_and_prints_what_it_shows(beside_examples, capsys):
    manual = (ROOT / "docs" / "networks.md").read_text(encoding="utf-8")
    sessions = re.findall(r"^\$ clinfit (.*)\n((?:(?!\$ |```).*\n)*)", manual, re.MULTILINE)
    assert len(sessions) > 3
    for command, shown in sessions:
        assert main(shlex.split(command)) == 0
        printed = capsys.readouterr().out
        assert all(line in printed for line in shown.splitlines() if line != "..."), printed
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code, {})


def test_without_graphviz_only_the_diagram_is_lacking(awkward, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ClinfitError, match="needs Graphviz"):
        awkward.plot.graph()
    awkward.report(tmp_path / "report.html")
    assert "needs Graphviz" in (tmp_path / "report.html").read_text("utf-8")
