"""A score's equation, written out so that it can be typed into any other program."""

from collections.abc import Sequence

from clinfit.risk.outcomes.reading import OutcomeDefinition
from clinfit.risk.scores.equation import Equation


def equation_text(equation: Equation, outcome: OutcomeDefinition, offsets: Sequence[str]) -> str:
    formula = equation.scale.formula
    lines = [f"risk  = {formula}", f"{'logit' if equation.horizon is None else 'index'} = {equation.intercept:.8g}"]
    slopes = zip(equation.design.names[1:], equation.beta[1:], strict=True)
    lines += [f"      {'-' if slope < 0 else '+'} {abs(slope):.8g} × {name}" for name, slope in slopes]
    lines += [f"      + {label}" for label in offsets]
    if equation.horizon is not None:
        lines += ["", f"The risk is by {outcome.deadline}. The index's constant is log(-log(baseline survival))."]
    if any("=" in name and "==" not in name for name in equation.design.names) and equation.design.factors:
        lines += ["", "name=level is 1 for a patient with that level, and otherwise 0."]
    if any(term.is_interaction for term in equation.design.terms):
        lines += ["", "a:b is a × b."]
    if equation.design.knots:
        lines += ["", "With cube(x) = max(x, 0)³:"]
    for name, knots in equation.design.knots.items():
        *inner, near, last = knots
        for order, knot in enumerate(inner, 1):
            cubes = [f"cube({name} - {place:.8g})".replace("- -", "+ ") for place in (knot, near, last)]
            label, gap = name + "'" * order, last - near
            lines.append(
                f"{label} = ({cubes[0]} - {(last - knot) / gap:.8g} × {cubes[1]} + {(near - knot) / gap:.8g} × "
                f"{cubes[2]}) / {(last - knots[0]) ** 2:.8g}"
            )
    return "\n".join(lines)
