"""Kinds of measurement, such as a drug and its metabolite, which must never be pooled."""

from typing import NamedTuple

import numpy as np

from clinfit.tables import Factor, Table


class MixedKinds(NamedTuple):
    row: int  # the first of a second kind
    labels: list[str]


_MOST_KINDS = 8  # in a table that holds each just once


def kind_column(table: Table, has_compartments: bool) -> str | None:
    """The column that tells kinds of measurement apart. In a NONMEM table with no DVID, that is the compartment."""
    return table.roles.measurement_kind or (table.roles.compartment if has_compartments else None)


def mixed_kinds(table: Table, name: str, used: np.ndarray, subjects: np.ndarray) -> MixedKinds | None:
    """The kinds on the used rows, if there are several. Compartments may differ between the subjects' codes."""
    factor, is_compartment = table.factor(name), name == table.roles.compartment
    if is_compartment:  # a minus sign turns the same compartment off
        unsigned, codes = np.unique([label.removeprefix("-") for label in factor.levels], return_inverse=True)
        factor = Factor(np.append(codes, -1)[factor.codes], tuple(unsigned.tolist()))
    rows = np.flatnonzero(used & (factor.codes >= 0) & ~(is_compartment & (factor.codes == factor.code_of("0"))))
    if not is_compartment and _MOST_KINDS < len(rows) == len(np.unique(factor.codes[rows])):
        return None  # an OBSID that numbers the samples
    within = subjects[rows] if is_compartment else np.zeros_like(rows)
    _, first, which = np.unique(within, return_index=True, return_inverse=True)
    others = rows[factor.codes[rows] != factor.codes[rows[first[which]]]]
    if not len(others):
        return None
    return MixedKinds(int(others[0]), [factor.levels[code] for code in np.unique(factor.codes[rows])])
