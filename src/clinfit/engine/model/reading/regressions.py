"""Plain regressions: a response line whose right side has no parameter in it is a linear predictor, as in lme4."""

from collections.abc import Collection
from dataclasses import replace

from clinfit.engine.model.families.family import FAMILIES
from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.model import Model
from clinfit.engine.model.outline import Outline
from clinfit.engine.model.scope import uses_coefficient
from clinfit.graph import symbols_in
from clinfit.graph.functions import MODEL_FUNCTIONS
from clinfit.language import Expr, Statement, expand_terms
from clinfit.language.expressions import is_data
from clinfit.language.terms import TERM_FUNCTIONS
from clinfit.support.errors import ClinfitError

IMPLIED_MEAN = "mu"


def with_regression(outline: Outline, given: Collection[str]) -> Outline:
    """The outline with `y ~ TERMS` as `y ~ mu` and `mu ~ TERMS`. `given` are the names declared outside its lines."""
    declared = {*outline.predictors, *outline.definitions, *outline.slopes, *given}
    declared |= {target.text for line in outline.settings for target in line.left.args}
    found = [line for line in outline.responses if _is_regression(line.right, declared)]
    if not found:
        return outline
    line = found[-1]
    if len(found) > 1 or outline.declares(IMPLIED_MEAN):
        raise line.right.error(
            f"A plain regression's mean is `{IMPLIED_MEAN}`, and that name is taken. Give this one another: "
            f"`{line.left.span.text} ~ m`, and then `m ~ {line.right.span.text}`."
        )
    mean = Expr("name", IMPLIED_MEAN, (), line.right.span)
    return replace(
        outline,
        responses=[replace(each, right=mean) if each is line else each for each in outline.responses],
        predictors={IMPLIED_MEAN: (IDENTITY, Statement("~", mean, line.right)), **outline.predictors},
    )


def _is_regression(right: Expr, declared: Collection[str]) -> bool:
    if right.kind == "call" and right.text not in (*MODEL_FUNCTIONS, *TERM_FUNCTIONS):
        return False
    in_offsets = [name for call in right.calls("offset") for name in call.names()]
    names = {name.text for name in right.names() if name not in in_offsets}
    if names & {IMPLIED_MEAN, *declared} or right.calls("pk") or uses_coefficient(right):
        return False
    try:
        expand_terms(right)
    except ClinfitError:  # arithmetic, which is a curve that can be simulated
        return _has_bar(right)
    return True


def _has_bar(expr: Expr) -> bool:
    return expr.kind in ("|", "||") or any(map(_has_bar, expr.args))


def refuse_known_means(model: Model) -> None:
    """Refuse `y ~ poisson(1 + x)`, which looks like a regression, but has nothing to estimate."""
    for response in model.sketch.responses:
        right, curve = response.source.right, response.law.distribution.location()
        if not is_data(curve) or symbols_in([curve], "stand_in"):
            continue
        if not right.is_call(*FAMILIES):
            expand_terms(right)  # says why it is no regression
            raise right.error(f"`{IMPLIED_MEAN}` is the name of a regression's mean. Rename the column.")
        if symbols_in([curve]):
            raise right.error(
                "This mean has no parameter in it. For a linear model, put a name in its place and give that a line "
                "of its own, such as `mu ~ 1 + x` or `log(mu) ~ 1 + x`."
            )
