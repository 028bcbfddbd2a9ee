"""Questions to a fitted network. Each is put to every explanation (a tied graph with one set of its tables)."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from clinfit.network.equivalence import MAX_MEMBERS, EquivalenceClass
from clinfit.network.findings import AGREEMENT, Findings
from clinfit.network.graphs import Graph, changed, split_tables
from clinfit.network.inference.probabilities import coded_rows, log_probabilities
from clinfit.network.learning.identification import NOBODY, TiedModel
from clinfit.network.learning.strata import Stratum
from clinfit.support.errors import ClinfitError


def distributions(findings: Findings, target: int, rows: np.ndarray, intervened: Collection[int] = ()) -> np.ndarray:
    """The target's distribution for each row of codes, by explanation, row and level; NaN for an impossible row.

    The `intervened` variables are set to their codes, where the others are only seen to have them.
    """
    return np.concatenate(
        [_in_class(findings, place, target, rows, intervened) for place in range(len(findings.models))]
    )


def implied_in_stratum(findings: Findings, stratum: Stratum) -> list[np.ndarray]:
    """For each tied class, the hidden variable's distribution in the stratum, by explanation and level."""
    row = coded_rows(findings.levels, [], dict(stratum.conditions))
    return [_in_class(findings, place, stratum.variable, row, ())[:, 0] for place in range(len(findings.models))]


def _in_class(findings: Findings, place: int, target: int, rows: np.ndarray, intervened: Collection[int]) -> np.ndarray:
    # With the joint distribution fixed, an effect depends on the graph only through the parents that are cut off.
    members = members_near(findings.classes[place], intervened)
    answers = []
    for graph in {tuple(member[node] for node in intervened): member for member in members}.values():
        tables = list(_explanations(findings, findings.models[place], graph, intervened))
        cut = changed(graph, dict.fromkeys(intervened, ()))
        answers.append(_conditionals(cut, findings.levels, target, rows, tables))
    return np.concatenate(answers)


def ranges(answers: np.ndarray) -> np.ndarray:
    """The answer, NaN unless the explanations agree; then their least and greatest. Impossible ones do not count."""
    lower, upper = np.fmin.reduce(answers), np.fmax.reduce(answers)
    first = np.where(np.isnan(answers[0]), lower, answers[0])
    return np.array([np.where(upper - lower < AGREEMENT, first, np.nan), lower, upper])


def members_near(members: EquivalenceClass, near: Collection[int]) -> Iterator[Graph]:
    count = members.count(near)
    if count is None or count > MAX_MEMBERS:
        raise ClinfitError(
            f"Over {MAX_MEMBERS:,} tied graphs bear on this question, because the data leave so many directions open. "
            "Learn the network again with an order or tiers."
        )
    return members.members(near)


def _conditionals(
    graph: Graph, levels: Sequence[int], target: int, rows: np.ndarray, tables: list[np.ndarray]
) -> np.ndarray:
    filled = np.repeat(rows, levels[target], axis=0)
    filled[:, target] = np.tile(np.arange(levels[target]), len(rows))
    logs = log_probabilities(graph, levels, filled, tables).reshape(len(tables), len(rows), -1)
    with np.errstate(invalid="ignore"):
        return np.exp(logs - np.logaddexp.reduce(logs, axis=2, keepdims=True))


def _explanations(
    findings: Findings, model: TiedModel, graph: Graph, intervened: Collection[int]
) -> Iterator[np.ndarray]:
    """Each solution's tables for an equivalent graph, without the intervened variables' parents.

    A row of a table that no patient reaches could hold anything, so it takes each level in turn.
    """
    levels = findings.levels
    joints = {
        node: np.exp(log_probabilities(model.graph, levels, coded_rows(levels, [*parents, node], {}), model.solutions))
        for node, parents in enumerate(graph)
        if parents != model.graph[node] and node not in intervened
    }
    empty = [counts.sum(axis=1, keepdims=True) < NOBODY for counts in split_tables(model.graph, levels, model.counts)]
    for number, solution in enumerate(model.solutions):
        tables = split_tables(model.graph, levels, solution)
        for node, joint in joints.items():
            patients = findings.patients * joint[number].reshape(-1, levels[node])
            totals = patients.sum(axis=1, keepdims=True)
            tables[node], empty[node] = patients / np.maximum(totals, NOBODY), totals < NOBODY
        for node in intervened:
            tables[node], empty[node] = np.full((1, levels[node]), 1 / levels[node]), np.array([[False]])
        for level in range(max((levels[node] for node, rows in enumerate(empty) if rows.any()), default=1)):
            filled = [
                np.where(rows, np.arange(count) == level % count, table)
                for rows, table, count in zip(empty, tables, levels, strict=True)
            ]
            yield np.concatenate(filled, axis=None)
