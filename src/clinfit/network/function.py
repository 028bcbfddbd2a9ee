"""`clinfit.network.learn`, `load` and `query`."""

import os

import polars as pl

from clinfit.loading import load_table
from clinfit.network.learning.analysis import analyse
from clinfit.network.options import LearnOptions, QueryOptions
from clinfit.network.output import storage
from clinfit.network.queries.answers import Probabilities
from clinfit.network.queries.relations import Relation
from clinfit.network.result import Network
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike
from clinfit.support.keywords import suggests_keywords
from clinfit.support.options import takes


@takes(LearnOptions)
def learn(options: LearnOptions) -> Network:
    """A list may stand for text with commas, and ("A", "X") for an edge. `cut` is like {"age": 4, "bmi": [25, 30]}."""
    table = load_table(options.data, options)
    findings, cases = analyse(table, options)
    network = Network(findings, cases, table if options.count is None else table.take(table.numbers(options.count) > 0))
    for path, write in (
        (options.out, network.save),
        (options.bif, network.write_bif),
        (options.dot, network.write_dot),
        (options.report, network.report),
    ):
        if path is not None:
            write(path)
    return network


@suggests_keywords
def load(path: PathLike) -> Network:
    """Read a network that `learn(out=...)` or `Network.save` wrote."""
    return Network(storage.load(path))


@takes(QueryOptions)
def query(options: QueryOptions) -> Network | Probabilities | Relation | pl.DataFrame:
    """Returns what the network's `probability`, `relation`, `missing_cells` or `tables` does, or else the network."""
    network = load(options.network) if isinstance(options.network, str | os.PathLike) else options.network
    if not isinstance(network, Network):
        raise ClinfitError(f"This needs a network, or the path of a saved one, not a {type(network).__name__}.")
    if options.target is not None and options.cause is not None:
        return network.relation(options.cause, options.target)
    if options.target is not None:
        if options.data is not None:
            network = network.with_patients(load_table(options.data, options), options.count)
        question = options.target, options.given, options.do
        return network.probability(*question, reference=options.reference, level=options.level, seed=options.seed)
    if options.missing is not None:
        return network.missing_cells(load_table(options.missing, options))
    return network.tables() if options.tables else network
