"""Recognising the expressions that are linear in some variables."""

from collections.abc import Collection, Sequence

from clinfit.graph.node import ONE, ZERO, Node, apply
from clinfit.graph.traversal import in_order

# The coefficient of each variable, and under ONE the constant term. Zeros are left out.
Affine = dict[Node, Node]


def affine_forms(
    roots: Sequence[Node], variables: Collection[Node], varying: Collection[Node] = (), fixed: Collection[Node] = ()
) -> list[Affine | None]:
    """None for a root that is not linear in the variables, or that reads one of `varying` but not through `fixed`."""
    forms: dict[Node, Affine | None] = {}
    moving: set[Node] = set()
    for node in in_order(roots, lambda node: () if node in fixed else node.args):
        if node in variables or node in varying:
            moving.add(node)
            forms[node] = {node: ONE} if node in variables else None
        elif node in fixed or moving.isdisjoint(node.args):
            forms[node] = {} if node is ZERO else {ONE: node}
        else:
            moving.add(node)
            forms[node] = _form_of(node, [forms[arg] for arg in node.args], [arg in moving for arg in node.args])
    return [forms[root] for root in roots]


def _form_of(node: Node, of_args: list[Affine | None], moves: list[bool]) -> Affine | None:
    """The operation is applied to the coefficients of the arguments that it is linear in."""
    if node.op in ("add", "sub", "neg"):
        is_linear_in = [True] * len(moves)
    elif node.op == "select" and not moves[0]:
        is_linear_in = [False, True, True]
    elif (node.op == "mul" and not all(moves)) or (node.op == "div" and not moves[1]):
        is_linear_in = moves
    else:
        return None
    forms = [form for form in of_args if form is not None]
    if len(forms) < len(of_args):
        return None
    parts = list(zip(node.args, forms, is_linear_in, strict=True))
    keys = dict.fromkeys(key for _, form, is_linear in parts if is_linear for key in form)
    terms = {
        key: apply(node.op, *(form.get(key, ZERO) if is_linear else arg for arg, form, is_linear in parts))
        for key in keys
    }
    return {key: term for key, term in terms.items() if term is not ZERO}
