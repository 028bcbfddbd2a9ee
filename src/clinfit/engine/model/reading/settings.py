"""`prior`, `fix`, `start`, `lower` and `upper` lines, matched to the parameters that they name."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from clinfit.engine.model.families.family import SCALE_PLACES
from clinfit.engine.model.families.laws import Law, law_of, spelled_arguments
from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import ZERO, Node, symbols_in
from clinfit.language import Expr, Statement
from clinfit.support.errors import ClinfitError, did_you_mean


def is_simple_name(target: Expr) -> bool:
    """Whether a target is one name, which may be new, and not a coefficient, an sd or a correlation."""
    return re.fullmatch(r"`[^`]*`|[^\[\]()`]+", target.span.text) is not None


def _key(name: str) -> str:
    """A name without what does not matter in it: spaces, quotes and the case of its columns."""
    name = re.sub(r"""[\s`"]""", "", name)
    return re.sub(r"\[.*?\]|\|.*|(?<=^cor\()[^,]*\)$", lambda match: match[0].casefold(), name)


class Directory:
    """Finds parameters by name. A parameter's own name is the most specific, and then its aliases in their order."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.names: list[str] = []
        self._covered: dict[str, dict[Parameter, int]] = {}
        for parameter in parameters:
            self.names.append(parameter.name)
            for rank, name in enumerate((parameter.name, *parameter.aliases)):
                self._covered.setdefault(_key(name), {}).setdefault(parameter, rank)

    def covered_by(self, name: str) -> dict[Parameter, int]:
        return self._covered.get(_key(name), {})

    def matched(self, values: Mapping[str, float]) -> dict[Parameter, float]:
        """Values by parameter. A parameter's own name wins over one that covers several, whatever their order."""
        if unknown := [name for name in values if not self.covered_by(name)]:
            raise ClinfitError(self.unknown(unknown[0]))
        claims = [(rank, p, value) for name, value in values.items() for p, rank in self.covered_by(name).items()]
        return {parameter: float(value) for _, parameter, value in sorted(claims, key=lambda claim: -claim[0])}

    def symbol(self, expr: Expr) -> Node:
        """The one parameter that a part of an expression names."""
        covered = self.covered_by(expr.label)
        if not covered:
            is_condition = expr.kind == "rows" and expr.args[1].kind not in ("name", "call", ":")
            advice = " To choose rows in an expression, use `ifelse`." if is_condition else ""
            raise expr.error(self.unknown(expr.label) + advice)
        nearest = [parameter for parameter, rank in covered.items() if rank == min(covered.values())]
        if len(nearest) > 1:
            raise expr.error(f"`{expr.label}` stands for several parameters. Name one, such as `{nearest[0].name}`.")
        return nearest[0].symbol

    def unknown(self, name: str) -> str:
        listed = ", ".join(self.names if len(self.names) <= 20 else [*self.names[:20], "..."])
        return f"`{name}` is not a parameter.{did_you_mean(name, self.names)} The model has: {listed or 'none'}."


def with_settings(
    parameters: Sequence[Parameter], statements: list[Statement], values: Mapping[str, float], scope: ModelScope
) -> dict[str, Parameter]:
    """The parameters under their settings, by name. `values` act as `fix` lines, and override those.

    After `fix sd(b) = sd(a)`, the first name gives the second parameter.
    """
    directory, settled = Directory(parameters), {parameter.name: parameter for parameter in parameters}
    ranks: dict[tuple[str, Parameter], int] = {}
    ties: dict[Parameter, Expr] = {}
    for statement in statements:
        for target in statement.left.args:
            for parameter, rank in _targets(target, directory).items():
                earlier = ranks.get((statement.kind, parameter), math.inf)
                if rank == earlier:
                    raise target.error(f"`{parameter.name}` has two `{statement.kind}` lines. Keep one.")
                if rank < earlier:
                    ranks[statement.kind, parameter] = rank
                    if statement.kind == "fix" and statement.right.is_call("sd", "cor"):
                        ties[parameter] = statement.right
                        continue
                    if statement.kind == "fix":
                        ties.pop(parameter, None)
                    settled[parameter.name] = _with_setting(settled[parameter.name], statement, target, scope)
    for parameter, value in directory.matched(values).items():
        settled[parameter.name] = replace(settled[parameter.name], fixed=value)
        ties.pop(parameter, None)
    shared = {parameter: settled[directory.symbol(right).detail[1]] for parameter, right in ties.items()}
    for parameter, other in shared.items():
        if other in shared or other.role is not parameter.role or parameter.design is not other.design:
            raise ties[parameter].error(
                "An sd may be fixed at another sd of the same term, and a correlation at another correlation, "
                "provided that the other is not itself fixed so."
            )
    return settled | {parameter.name: other for parameter, other in shared.items()}


def named_levels(names: Iterable[str]) -> dict[str, list[str]]:
    """The levels of each factor that coefficients such as `CL[sex=M]` mention."""
    levels: dict[str, dict[str, None]] = {}
    for name in names:
        if (inside := re.fullmatch(r"[^\[(]+\[(.*)\]", name)) is not None:
            for variable, _, level in (part.partition("=") for part in inside[1].split(":") if "=" in part):
                levels.setdefault(variable.strip().casefold(), {})[level.strip()] = None
    return {variable: list(found) for variable, found in levels.items()}


def _targets(target: Expr, directory: Directory) -> dict[Parameter, int]:
    if found := directory.covered_by(target.text):
        return found
    linked = re.fullmatch(r"(log|logit|probit)\((.*)\)", target.text)
    if linked and directory.covered_by(linked[2]):
        example = "lognormal(log(5), 0.5)" if linked[1] == "log" else "beta(2, 2)"
        raise target.error(f"Name `{linked[2]}` itself, on its natural scale, as in `prior {linked[2]} ~ {example}`.")
    raise target.error(directory.unknown(target.text))


def _with_setting(parameter: Parameter, statement: Statement, target: Expr, scope: ModelScope) -> Parameter:
    if statement.kind == "prior":
        text = " ".join(statement.right.span.text.split())
        return replace(parameter, prior=_prior(statement.right, target, parameter.as_written(), scope), prior_text=text)
    value = scope.node(statement.right)
    if value.op != "constant" or not math.isfinite(value.detail):
        raise statement.right.error(f"`{statement.kind}` needs a number.")
    if statement.kind == "fix":
        return replace(parameter, fixed=value.detail)
    if statement.kind in ("lower", "upper"):
        if parameter.role in (Role.SD, Role.CORRELATION):
            raise target.error(f"`{statement.kind}` is not for an sd or a correlation. An sd's prior can bound it.")
        return replace(parameter, **{statement.kind: value.detail})
    if parameter.is_linked:
        _check_inside("started at", parameter, value.detail, parameter.as_written().bounds(), may_touch=False)
    return replace(parameter, start=float(parameter.to_held(value.detail)))


def _prior(call: Expr, target: Expr, parameter: Parameter, scope: ModelScope) -> Law:
    law = law_of(call, scope)
    is_matrix = parameter.role is Role.CORRELATION
    is_misplaced = is_matrix != law.distribution.is_for_correlations
    if is_misplaced or (is_matrix and ("," in target.text or law.args[0].op != "constant")):
        raise call.error("A grouping's correlations share one prior, written `prior cor(ID) ~ lkj(2)`.")
    if not law.distribution.has_quantiles:
        raise call.error(f"`{law.family.name}` is for a response, and cannot be a prior.")
    if law.distribution.is_discrete:
        raise call.error(f"Parameters are continuous, so `{law.family.name}` cannot be a prior.")
    if symbols_in(law.nodes, "column", "level", "state", "time", "pk"):
        raise call.error("A prior cannot depend on the table's rows. Use numbers, or other parameters.")
    for name, node in law.named_args.items():
        if name in SCALE_PLACES and node is ZERO and name != "add":
            raise call.error(f"A prior's `{name}` must be above 0. To hold a parameter at a value, use `fix`.")
    _refuse_link_scale(call, law, parameter)
    return law


def _refuse_link_scale(call: Expr, law: Law, parameter: Parameter) -> None:
    link = parameter.link.name
    place = next((name for name in law.named_args if name in ("mean", "median")), None)
    has_link = parameter.role is Role.VALUE and parameter.link is not IDENTITY
    if not has_link or not place or law.distribution.support()[0] is not None:
        return
    centre, spelled = law.named_args[place], spelled_arguments(call)[place]
    most = 1 if parameter.link.is_for_chances else math.inf
    is_outside = centre.op == "constant" and not 0 <= centre.detail <= most
    if spelled.calls(link) or (is_outside and law.lower is None):
        spread = call.arguments("lower", "upper", *law.named_args)[0][-1:]
        width = spread[0].span.text if spread else "0.5"
        right = f"lognormal({spelled.span.text}, {width})" if link == "log" else "beta(a, b)"
        raise call.error(
            f"This looks like a prior for {link}({parameter.name}), but priors are on the natural scale. "
            f"Write `prior {parameter.name} ~ {right}`."
        )


def check_values(parameter: Parameter) -> None:
    """Refuse a prior, a fixed value or a start outside a parameter's bounds. Its `place` must be known."""
    parameter = parameter.as_written()
    lower, upper = parameter.bounded_prior().bounds()
    if lower is not None and upper is not None and (lower < upper) is ZERO:
        cause = f"prior of `{parameter.name}`, {parameter.prior_text}, allows"
        cause = cause if parameter.prior is not None else f"bounds of `{parameter.name}` allow"
        raise ClinfitError(f"The {cause} no value that it can take.")
    if parameter.fixed is not None:
        may_touch = parameter.role is Role.SD or bool(parameter.place) or (parameter.is_noise and not parameter.owner)
        may_touch |= parameter.role is Role.VALUE and parameter.link is not IDENTITY
        may_touch |= parameter.fixed in (parameter.lower, parameter.upper)
        _check_inside("fixed at", parameter, parameter.fixed, parameter.bounds(), may_touch)
    elif parameter.start is not None:
        _check_inside("started at", parameter, parameter.start, (lower, upper), may_touch=False)


def _check_inside(
    verb: str, parameter: Parameter, value: float, bounds: tuple[Node | None, Node | None], may_touch: bool
) -> None:
    if not math.isfinite(value):
        raise ClinfitError(f"`{parameter.name}` is {verb} {value}, which is not a number.")
    for bound, sign, side in zip(bounds, (1, -1), ("above", "below"), strict=True):
        if bound is None or bound.op != "constant":
            continue
        room = sign * (value - bound.detail)
        if room < 0 or (room == 0 and not may_touch):
            raise ClinfitError(f"`{parameter.name}` is {verb} {value:g}, but must be {side} {bound.detail:g}.")
