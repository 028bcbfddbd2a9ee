"""A network's page, for the terminal, a notebook and the HTML report."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from clinfit.network.equivalence import GraphLink
from clinfit.network.findings import Findings, TableCell
from clinfit.network.graphs import edges_of
from clinfit.network.learning.fitting import CLOSE
from clinfit.network.learning.identification import NOBODY
from clinfit.network.learning.stability import STABLE, Stability
from clinfit.network.learning.strata import Stratum
from clinfit.network.phrases import ASSUMPTIONS, WIDTH, cautions, difference, span, verdict
from clinfit.network.queries.distributions import implied_in_stratum, ranges
from clinfit.network.variables import Variable
from clinfit.pages.page import Page, Section, Terminal, Tone
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted, percent

if TYPE_CHECKING:
    from clinfit.network.output.plots import NetworkPlots

_TERMINAL = Terminal(verdict_leads=True, bullet="- ", between_facts="   ", width=WIDTH)
_GRAPHS_PRINTED, _STRATA_PRINTED = 8, 3
_GRAPHS_REPORTED, _STRATA_REPORTED, _TABLE_SETS = 10, 6, 4
_FEW_VARIABLES = 6
_INTRODUCTION = (
    "A Bayesian network says which variables depend directly on which. An edge, or arrow, from A to B means that B's "
    "chances change with A even when B's other parents, the variables that point to it, are known. Many graphs were "
    "fitted to the table, missing values and all. The best are those that explain it with the fewest parameters. "
    "Graphs tie when the data cannot tell them apart. A weak dependence may get no edge."
)
_RESAMPLED = (
    "`joined` is the share of them with the edge in every best graph, and `only in a tie` the share with it in just "
    "some. `this way` is the share that also point it as shown."
)
_NEVER_SEEN = (
    "A variable is missing for every patient in a group, so the data alone only bound these probabilities. P(A | B) is "
    "the chance of A among patients with B. A graph narrows the bounds, but only if it is right."
)


def network_page(findings: Findings, plots: "NetworkPlots | None") -> Page:
    """The summary that a terminal shows or, with `plots`, the full report."""
    full, names = plots is not None, findings.names
    reasons = [_arrows(line, full) for line in cautions(findings)]
    is_settled = not reasons and all(link.directed and link.in_all for link in findings.links)
    tone: Tone = "bad" if findings.doubts else "good" if is_settled else "caution"
    title = f"Network of {', '.join(names)}" if len(names) <= _FEW_VARIABLES else f"Network of {len(names)} variables"
    facts = {
        "Patients": f"{findings.patients:,}",
        "Variables": str(len(names)),
        "Values missing": percent(sum(findings.missing) / findings.patients / len(names)),
        "Graphs fitted": f"{findings.graphs_scored:,}, {'all allowed' if findings.exhaustive else 'by search'}",
        "Seed": str(findings.seed),
    }
    page = Page(title, _arrows(verdict(findings), full), tone, reasons, facts, _TERMINAL)
    if full:
        page.section("What this is").paragraph(_INTRODUCTION)
    _add_edges(page.section("Graph"), findings, plots)
    _add_ranking(page.section("Ranking"), findings, full)
    if plots and any(findings.missing):
        page.section("Missing values").figure(
            plots.missingness(), "Patients with missing values are kept, and their known values used."
        )
    if findings.strata:
        _add_strata(page.section("Never seen"), findings, plots)
    if not full:
        page.section("Assumptions").paragraph(ASSUMPTIONS)
        return page
    page.section("Prior knowledge").bullets(_knowledge(findings) or ["None was given: any graph was allowed."])
    if len(findings.ranking) > _GRAPHS_REPORTED:
        _add_graphs(page.section("Full ranking", folded=True), findings, len(findings.ranking), full)
    _add_tables(page.section("Probability tables", folded=len(names) > _FEW_VARIABLES), findings)
    return page


def _arrows(text: str, full: bool) -> str:
    return text.replace(" -> ", " → ").replace(" -- ", " — ") if full else text


def _add_edges(section: Section, findings: Findings, plots: "NetworkPlots | None") -> None:
    if plots:
        try:
            section.figure(plots.graph(), ASSUMPTIONS)
        except ClinfitError as lack:
            section.warning(str(lack)).paragraph(ASSUMPTIONS)
    if findings.links or findings.stability:
        resampled = ["resamples: joined", "only in a tie", "this way"] if findings.resamples else []
        rows = ([_arrows(edge, plots is not None), *others] for edge, *others in _edge_rows(findings))
        section.table(["edge", "status", *resampled], rows, left=2)
    if findings.resamples:
        resamples = counted(findings.resamples, "resample")
        section.paragraph(f"The whole selection was repeated on {resamples} of the patients. {_RESAMPLED}")


def _edge_rows(findings: Findings) -> Iterator[list[str]]:
    """The selected edges, the surest first; then any others that return in half the resamples."""
    names, contested = findings.names, findings.contested
    stability = {edge.pair: edge for edge in findings.stability}
    for link in sorted(findings.links, key=lambda link: (not link.in_all, link in contested, not link.directed)):
        edge = stability.pop(link.pair, Stability(link.first, link.second, 0, 0, 0, 0))
        same_way = edge.forward if edge.first == link.first else edge.backward
        shares = _shares(edge, same_way if link.directed else None) if findings.resamples else []
        yield [link.written(names, " "), _status(findings, link), *shares]
    for edge in stability.values():
        if edge.joined + edge.in_some >= STABLE:
            yield [f"{names[edge.first]} -- {names[edge.second]}", "not selected", *_shares(edge, None)]


def _shares(edge: Stability, same_way: float | None) -> list[str]:
    return [percent(share, 0) for share in (edge.joined, edge.in_some, same_way)]


def _status(findings: Findings, link: GraphLink) -> str:
    if link.first in findings.knowledge.required[link.second]:
        return "required"
    doubts = {
        "in only some tied graphs": not link.in_all,
        "direction undecided": not link.directed,
        "a close rival differs": link.in_all and link in findings.contested,
    }
    return "; ".join(doubt for doubt, applies in doubts.items() if applies) or "in every best graph"


def _add_ranking(section: Section, findings: Findings, full: bool) -> None:
    if full:
        searched = "A search found these; it may have missed others."
        section.paragraph(
            f"{'Every allowed graph was fitted.' if findings.exhaustive else searched} They are ranked by the "
            f"{findings.criterion.upper()} of the observed data, which is the lack of fit plus a cost for each "
            f"parameter, so lower is better. A graph less than {CLOSE:g} behind is a close rival, which the data do "
            "not rule out. Graphs that differ only in undecided directions share a row."
        )
    _add_graphs(section, findings, _GRAPHS_REPORTED if full else _GRAPHS_PRINTED, full)


def _add_graphs(section: Section, findings: Findings, most: int, full: bool) -> None:
    rows = []
    for place, entry in enumerate(findings.ranking[:most]):
        behind = "tie" if 0 < place < len(findings.models) else f"{findings.behind(place):.2f}"
        figures = [str(findings.parameters(place)), f"{entry.loglik:.2f}", f"{findings.score(place):.2f}", behind]
        rows.append([str(place + 1), _arrows(difference(findings, place), full), *figures])
    header = ["graph", "against graph 1", "parameters", "log-likelihood", findings.criterion.upper(), "behind"]
    section.table(header, rows, left=2)


def _add_strata(section: Section, findings: Findings, plots: "NetworkPlots | None") -> None:
    header = ["probability", "with no assumption", "in the best graphs"]
    if plots:
        section.paragraph(_NEVER_SEEN)
    for position, stratum in enumerate(findings.strata[: _STRATA_REPORTED if plots else _STRATA_PRINTED]):
        heading, rows = _stratum_heading(findings, stratum), _stratum_rows(findings, stratum)
        if plots:
            section.subheading(heading).table(header, rows).figure(
                plots.sensitivity(position),
                "The data cannot choose a point on the horizontal axis. "
                "Dashed lines show what each best graph assumes.",
            )
        else:
            section.table(header, rows, caption=f"{heading}:")
    if plots and (others := findings.strata[_STRATA_REPORTED:]):
        section.subheading("Also").bullets(_stratum_heading(findings, stratum) for stratum in others)


def _stratum_heading(findings: Findings, stratum: Stratum) -> str:
    patients, condition = counted(int(stratum.patients), "patient"), findings.written(stratum.conditions)
    return f"{findings.names[stratum.variable]} is never seen in the {patients} with {condition}"


def _stratum_rows(findings: Findings, stratum: Stratum) -> Iterator[list[str]]:
    condition = findings.written(stratum.conditions)
    implied = ["-"] * len(stratum.seen)
    with suppress(ClinfitError):  # the bounds stand even where the network is too dense to ask
        implied = [span(*ends) for ends in ranges(np.vstack(implied_in_stratum(findings, stratum)))[1:].T]
    for level in range(len(stratum.seen)):
        state = findings.written([(stratum.variable, level)])
        yield [f"P({state})", span(*stratum.share_bounds(level, findings.patients)), ""]
        yield [f"P({condition} | {state})", span(*stratum.risk_bounds(level)), ""]
        yield [f"P({state} | {condition})", span(0, 1), implied[level]]


def _knowledge(findings: Findings) -> list[str]:
    knowledge, names = findings.knowledge, findings.names
    given = {
        "Order": "; then ".join(", ".join(names[node] for node in tier) for tier in knowledge.tiers),
        "Required": ", ".join(f"{names[a]} → {names[b]}" for a, b in edges_of(knowledge.required)),
        "Forbidden": ", ".join(f"{names[a]} → {names[b]}" for a, b in knowledge.forbidden),
        "Most parents": str(knowledge.max_parents) if knowledge.max_parents < knowledge.size else "",
    }
    return [f"{kind}: {value}" for kind, value in given.items() if value]


def _add_tables(section: Section, findings: Findings) -> None:
    section.paragraph(
        "Each row gives a variable's chances for one set of its parents' values. "
        "A range marks a probability that the data do not fix; it may be wider still. "
        "The last column counts the patients who inform the row, sharing out those with missing values."
    )
    if any(members.undecided for members in findings.tied):
        section.warning("A table needs a direction for each edge, so undecided ones were given one. It is not a cause.")
    for place in range(min(len(findings.models), _TABLE_SETS)):
        if len(findings.models) > 1:
            section.subheading(f"Graph {place + 1}")
        for node, cells in groupby(findings.cells(place), key=lambda cell: cell.node):
            parents = [findings.variables[parent] for parent in findings.models[place].graph[node]]
            _add_table(section, findings.variables[node], parents, cells)


def _add_table(section: Section, variable: Variable, parents: list[Variable], cells: Iterator[TableCell]) -> None:
    rows = []
    for given, group in groupby(cells, key=lambda cell: cell.given):
        row = list(group)
        labels = [parent.levels[level] for parent, level in zip(parents, given, strict=True)]
        values = [span(cell.lower, cell.upper) if cell.patients >= NOBODY else "unknown" for cell in row]
        rows.append([*labels, *values, f"{row[0].patients:,.1f}"])
    header = [*(parent.name for parent in parents), *(f"{variable.name}={label}" for label in variable.levels)]
    section.table([*header, "patients"], rows, len(parents), caption=variable.name)
