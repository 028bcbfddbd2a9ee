"""Every command, and its Python function, on a small input and on ones 10 and 100 times as large.

Each cell has the CPU seconds of a warm Python call, then the whole command's CPU seconds and peak memory.
"""

import contextlib
import io
import operator
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import growth_inputs as inputs
import timing

import clinfit

SIZES = (1, 10, 100)

Job = tuple[str, list[Any], dict[str, Any]]  # a function of clinfit, its arguments and its options
SEED = {"seed": 1}
REGIMENS = {"target": "trough=2:3", "doses": "50,100,150", "intervals": "12,24"}
COLUMNS = {"dose": "Dose", "route": "extravascular"}
COX = "Surv(days, death) ~ a + b + c + d"

ROWS: dict[str, tuple[str, Callable[[int], Job]]] = {
    "no-groups": ("`fit`, no groups: 200 rows", lambda n: ("fit", inputs.no_groups(n), SEED)),
    "parameters": ("`fit`, 4 arms in 100 rows", lambda n: ("fit", inputs.many_parameters(n), SEED)),
    "crossed": ("`fit`, crossed groups: 300 rows", lambda n: ("fit", inputs.crossed(n), SEED)),
    "unequal": ("`fit`, unequal subjects: 20", lambda n: ("fit", inputs.unequal(n), SEED)),
    "histories": ("`fit`, 16 subjects: 10 doses each", lambda n: ("fit", inputs.long_histories(n), SEED)),
    "focei": ("FOCEI, unequal subjects: 20", lambda n: ("fit", inputs.unequal(n), SEED | {"method": "focei"})),
    "least-squares": (
        "Least squares: 200 rows",
        lambda n: ("fit", inputs.no_groups(n), SEED | {"method": "least-squares"}),
    ),
    "ml": ("`--method ml`, counts: 200 rows", lambda n: ("fit", inputs.counts(n), SEED | {"method": "ml"})),
    "importance": (
        "`--method importance`: 10 sparse subjects",
        lambda n: ("fit", inputs.sparse(n), SEED | {"method": "importance"}),
    ),
    "stream": ("A control stream with a table, those subjects", lambda n: ("fit", [inputs.stream(n)], SEED)),
    "translate": ("`translate`, with 3 conditions", lambda n: ("translate", [inputs.stream(n, 3 * n)], {})),
    "build": (
        "`build`: 16 subjects, then 51 and 160",
        lambda n: ("build", [inputs.to_build(n)], SEED | {"route": "extravascular", "threads": 1}),
    ),
    "ordinal": ("`fit`, ordinal: 20 subjects", lambda n: ("fit", inputs.ratings(n), SEED)),
    "contrast": (
        "`contrast` of that fit",
        lambda n: ("contrast", [inputs.saved(inputs.ratings, n)], {"compare": "arm=1/0"}),
    ),
    "conditional": (
        "`conditional-effects` of that fit",
        lambda n: ("conditional_effects", [inputs.saved(inputs.ratings, n)], {}),
    ),
    "chances": ("`predict` of its chances", lambda n: ("predict", [inputs.saved(inputs.ratings, n)], SEED)),
    "events": ("`fit`, a written hazard: 100 patients", lambda n: ("fit", inputs.follow_up(n), SEED)),
    "check-events": ("`check` of that fit", lambda n: ("check", [inputs.saved(inputs.follow_up, n)], SEED)),
    "risks": (
        "`contrast` of its risks",
        lambda n: ("contrast", [inputs.saved(inputs.follow_up, n)], {"compare": "arm=1/0", "time": 2}),
    ),
    "summary": ("`summary` of the 20 unequal subjects", lambda n: ("summary", [inputs.saved_fit(n)], {})),
    "simulate": ("`simulate` of them", lambda n: ("simulate", [inputs.saved_fit(n)], SEED | {"replicates": 20})),
    "predict": ("`predict` of them", lambda n: ("predict", [inputs.saved_fit(n)], SEED)),
    "check": ("`check` of them", lambda n: ("check", [inputs.saved_fit(n)], SEED)),
    "compare": ("`compare` of them", lambda n: ("compare", [inputs.saved_fit(n), inputs.saved_copy(n)], SEED)),
    "table": ("`table` of them", lambda n: ("table", [inputs.saved_fit(n), inputs.saved_copy(n)], {})),
    "report": ("Their report", lambda n: ("summary", [inputs.saved_fit(n)], {"report": "report.html"})),
    "exposure": ("`exposure` of them", lambda n: ("exposure", [inputs.saved_fit(n)], {"dose": 100})),
    "regimens": ("`regimens` of them", lambda n: ("regimens", [inputs.saved_fit(n)], SEED | REGIMENS)),
    "dose": ("`dose` after 10 doses", lambda n: ("dose", [inputs.saved_fit(1), inputs.long_patient(n)], REGIMENS)),
    "study": (
        "`study` by FOCEI: 2 replicates",
        lambda n: (
            "study",
            [inputs.saved_fit(1), inputs.unequal(1)[1]],
            SEED | {"method": "focei", "replicates": 2 * n, "threads": 1},
        ),
    ),
    "nca": ("`nca`: 200 profiles", lambda n: ("nca", [inputs.profiles(n)], COLUMNS)),
    "inspect": ("`inspect`: 1,000 rows", lambda n: ("inspect", [inputs.registry(n)], {})),
    "learn": ("`network learn`: 1,000 rows", lambda n: ("network.learn", [inputs.signs(n)], SEED)),
    "query": (
        "`network query --missing`: 1,000 rows",
        lambda n: ("network.query", [inputs.saved_network()], {"missing": inputs.signs(n)}),
    ),
    "effect": (
        "`network query --do`: 1,000 rows",
        lambda n: ("network.query", [inputs.saved_network(n), "death"], {"do": "b", "data": inputs.signs(n)}),
    ),
    "screen": ("`risk screen`: 1,000 rows", lambda n: ("risk.screen", [inputs.registry(n)], {"outcome": "death"})),
    "score": (
        "`risk fit`, imputing: 1,000 rows",
        lambda n: ("risk.fit", [inputs.registry(n), "death ~ a + b + c + d"], SEED),
    ),
    "cox": (
        "`risk fit`, Cox, imputing: 1,000 rows",
        lambda n: (
            "risk.fit",
            [inputs.timed_registry(n), COX],
            SEED | {"horizon": 730},
        ),
    ),
    "define": ("`risk define`: 3 terms", lambda n: ("risk.define", [inputs.long_equation(n)], {})),
    "ratio": (
        "`risk ratio` of a spline, from 1,000 rows",
        lambda n: ("risk.ratio", [inputs.spline_score(n), "d=2/0"], {}),
    ),
    "update": (
        "`risk update`, imputing: 1,000 rows",
        lambda n: ("risk.update", [inputs.published_score(), inputs.registry(n)], SEED | {"method": "slope"}),
    ),
    "scores": (
        "`risk compare`, imputing: 1,000 rows",
        lambda n: ("risk.compare", [inputs.published_score(), inputs.saved_score(), inputs.registry(n)], SEED),
    ),
    "risk": ("`risk predict`: 1,000 rows", lambda n: ("risk.predict", [inputs.saved_score(), inputs.registry(n)], {})),
    "validate": (
        "`risk validate`: 1,000 rows",
        lambda n: ("risk.validate", [inputs.saved_score(), inputs.registry(n)], SEED),
    ),
    "feedback": ("`risk feedback`: 10 replicates", lambda n: ("risk.feedback", [], SEED | {"replicates": 10 * n})),
}


def cell(job: Job, is_first: bool) -> str:
    name, arguments, options = job
    with contextlib.redirect_stderr(io.StringIO()):
        call = timing.call(lambda: operator.attrgetter(name)(clinfit)(*arguments, **options), repeats=1, warm=is_first)
    flags = [f"--{option}={value}" for option, value in options.items()]
    done = timing.command([timing.CLINFIT, *name.replace("_", "-").split("."), *arguments, *flags], ok=(0, 3))
    fault = "" if getattr(call.value, "converged", True) else ", **not converged**"
    return f"{call.cpu:.2f} s; {done.cpu:.1f} s, {done.megabytes:,.0f} MB{fault}"


def lines(names: list[str]) -> Iterator[list[str]]:
    for work, job in map(ROWS.get, names):
        yield [work, *(cell(job(size), size == SIZES[0]) for size in SIZES)]


if __name__ == "__main__":
    chosen = timing.parse(ROWS, __doc__).rows
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        timing.print_table(["Work", "At that size", "10 times", "100 times"], lines(chosen))
