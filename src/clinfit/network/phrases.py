"""The sentences about a network that its page, its JSON and its answers share."""

import math
from collections.abc import Iterable, Iterator

from clinfit.network.equivalence import GraphLink, links_of
from clinfit.network.findings import AGREEMENT, Findings
from clinfit.network.learning.fitting import CLOSE
from clinfit.network.learning.identification import NOBODY
from clinfit.pages.page import Tone
from clinfit.support.text import counted, listed

ASSUMPTIONS = (
    "An arrow is a cause only if no unmeasured variable acts on two of these, "
    "and whether a value is missing depends only on values that were seen."
)
WEAK_EDGES = "Selection drops weak edges, so a path that a graph lacks is no proof of no effect."
WIDTH = 100  # of prose in a terminal
_MOST_NAMED = 6  # things in a sentence


def span(lower: float, upper: float, signed: bool = False) -> str:
    """One probability, or a range if its ends differ."""
    form = "+z.3f" if signed else "z.3f"
    return f"{lower:{form}}" if upper - lower < AGREEMENT else f"{lower:{form}} to {upper:{form}}"


def tone_of_answer(findings: Findings, is_in_doubt: bool) -> Tone:
    if findings.doubts:
        return "bad"
    return "caution" if is_in_doubt or findings.strata else "neutral"


def verdict(findings: Findings) -> str:
    count = findings.tied_count
    ties = f"{count:,} graphs" if count and count < 10**6 else "Very many graphs"
    if disputed := [link for link in findings.links if not link.in_all]:
        return f"{ties} fit the data equally well. The data cannot decide on {_edges(findings, disputed)}."
    edges = counted(len(findings.links), "edge") if findings.links else "no edges"
    if undecided := sum(not link.directed for link in findings.links):
        which = "their one edge" if len(findings.links) == 1 else f"{undecided} of {edges}"
        return (
            f"{ties} fit the data equally well. They join the same variables, "
            f"but the direction of {which} is undecided."
        )
    return f"One graph, with {edges}, fits the data best{'' if findings.exhaustive else ' of those found'}."


def cautions(findings: Findings) -> list[str]:
    lines = findings.doubts
    if findings.too_dense:
        lines.append("The limit on exact inference bound the search: a denser graph might score better.")
    if rivals := findings.rivals:
        lines.append(
            f"{counted(len(rivals), 'close rival')} {'is' if len(rivals) == 1 else 'are'} within {CLOSE:g} in "
            f"{findings.criterion.upper()}; the nearest, {findings.behind(rivals[0]):.1f} behind, "
            f"{difference(findings, rivals[0])}."
        )
    unidentified = [line for place in range(len(findings.models)) for line in _unidentified(findings, place)]
    if len(unidentified) > _MOST_NAMED:
        unidentified[_MOST_NAMED:] = ["The same holds for other tied graphs."]
    return lines + _unstable(findings) + never_seen(findings) + unidentified


def _unstable(findings: Findings) -> list[str]:
    """Where the resamples do not bear the selection out."""
    if not findings.resamples:
        return []
    stable = findings.stable_pairs
    lost = [link for link in findings.links if link.in_all and link.pair not in stable]
    gained = [GraphLink(min(pair), max(pair), False, False) for pair in stable - {link.pair for link in findings.links}]
    changes = {"Over half the resamples lose": lost, "Half the resamples or more add": sorted(gained)}
    return [f"{change} {_edges(findings, links)}." for change, links in changes.items() if links]


def never_seen(findings: Findings) -> list[str]:
    if hidden := [f"{findings.names[s.variable]} where {findings.written(s.conditions)}" for s in findings.strata]:
        return [f"Never seen: {_some(hidden)}. What the network says of those patients rests on its graph."]
    return []


def difference(findings: Findings, place: int) -> str:
    """How the graph at this place in the ranking differs from the first."""
    best, other = ({link.pair: link for link in links_of([findings.classes[at]])} for at in (0, place))
    parts = {
        "adds": [link for pair, link in other.items() if pair not in best],
        "drops": [link for pair, link in best.items() if pair not in other],
        "redirects": [link for pair, link in other.items() if best.get(pair, link) != link],
    }
    return "; ".join(f"{verb} {_edges(findings, links)}" for verb, links in parts.items() if links)


def _unidentified(findings: Findings, place: int) -> Iterator[str]:
    rank, parameters = findings.models[place].rank, findings.parameters(place)
    where = f" in graph {place + 1}" if len(findings.models) > 1 else ""
    if rank is not None and rank < parameters:
        yield f"The data can identify only {rank} of the {parameters} parameters{where}."
    loose = [cell for cell in findings.cells(place) if math.isnan(cell.probability)]
    if free := dict.fromkeys(findings.names[cell.node] for cell in loose if cell.patients >= NOBODY):
        yield f"Not identified{where}: probabilities in the tables of {_some(free)}."
    if empty := dict.fromkeys(findings.names[cell.node] for cell in loose if cell.patients < NOBODY):
        yield f"No patient informs some rows{where} of the tables of {_some(empty)}."


def _edges(findings: Findings, links: list[GraphLink]) -> str:
    return _some(link.written(findings.names, " ") for link in links)


def _some(things: Iterable[str]) -> str:
    return listed(things, _MOST_NAMED, quote="")
