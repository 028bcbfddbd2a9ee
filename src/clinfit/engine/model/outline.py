"""A model's statements, sorted by what they declare. No table is needed yet."""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from clinfit.engine.kinetics.system import DOSE_STATEMENTS
from clinfit.engine.model.families.family import FAMILIES
from clinfit.engine.model.families.links import IDENTITY, LINKS, Link
from clinfit.engine.model.history import names_on_this_row
from clinfit.language import Expr, Statement, parse_model
from clinfit.support.errors import ClinfitError


@dataclass
class Outline:
    responses: list[Statement] = field(default_factory=list)
    predictors: dict[str, tuple[Link, Statement]] = field(default_factory=dict)
    definitions: dict[str, Statement] = field(default_factory=dict)
    slopes: dict[str, Statement] = field(default_factory=dict)  # of the `d/dt` states
    of_compartments: dict[tuple[str, str], Statement] = field(default_factory=dict)  # such as ("lag", "depot")
    settings: list[Statement] = field(default_factory=list)  # prior, fix and start
    censoring: list[Statement] = field(default_factory=list)
    weights: list[Statement] = field(default_factory=list)
    latents: list[Statement] = field(default_factory=list)  # `latent` and `missing` lines
    statements: list[Statement] = field(default_factory=list)  # all but `censor` and `label` lines
    labels: list[Statement] = field(default_factory=list)
    words: dict[str, Expr] = field(default_factory=dict)  # from lines such as `rules = "nonmem"`

    @property
    def follows_nonmem(self) -> bool:
        return "rules" in self.words

    def declares(self, name: str) -> bool:
        is_latent = any(line.kind == "latent" and line.left.text == name for line in self.latents)
        return is_latent or name in self.predictors or name in self.definitions or name in self.slopes

    def names_used(self) -> set[str]:
        """The names on the right of any statement."""
        return {name.text for statement in self.statements for name in statement.right.names()}

    def pk_calls(self) -> list[Expr]:
        return [call for statement in self.statements for call in statement.right.calls("pk")]

    def definitions_in_order(self) -> list[Statement]:
        """The definitions, each after those that it uses."""
        uses = {
            name: [n.text for n in names_on_this_row(line.right) if n.text in self.definitions]
            for name, line in self.definitions.items()
        }
        try:
            return [self.definitions[name] for name in TopologicalSorter(uses).static_order()]
        except CycleError as error:
            cycle = error.args[1]
            raise self.definitions[cycle[0]].left.error(
                f"A definition goes in a circle: {' -> '.join(cycle)}. For the row above, write `previous({cycle[0]})`."
            ) from None


def outline_of(text: str) -> Outline:
    outline = Outline()
    for line in parse_model(text):
        if line.kind.startswith("censor"):
            outline.censoring.append(line)
        elif line.kind == "label":
            outline.labels.append(line)
        else:
            outline.statements.append(line)
    for statement in outline.statements:
        if statement.kind == "~":
            _add_tilde(outline, statement)
        elif statement.kind == "=":
            _add_equals(outline, statement)
        elif statement.kind in ("latent", "missing"):
            _new_name(outline, statement.left)
            outline.latents.append(statement)
        elif statement.kind == "d/dt":
            outline.slopes[_new_name(outline, statement.left)] = statement
        else:
            outline.settings.append(statement)
    if not outline.responses:
        raise ClinfitError("The model has no response. Its first line might be `y ~ a*exp(-k*time)`.")
    return outline


def _new_name(outline: Outline, name: Expr) -> str:
    if outline.declares(name.text):
        raise name.error(f"`{name.text}` is declared twice. Keep one of the two lines.")
    return name.text


def _add_tilde(outline: Outline, statement: Statement) -> None:
    left = statement.left
    has_rows = left.kind == "rows" or any(arg.kind == "rows" for arg in left.args)
    if not outline.responses or has_rows or left.calls("Surv") or statement.right.is_call(*FAMILIES):
        outline.responses.append(statement)
        return
    for target in left.summands():
        has_link = target.is_call(*LINKS) and len(target.args) == 1
        name = target.args[0] if has_link else target
        if name.kind != "name":
            raise target.error("A parameter's line starts with its name, `log(name)`, `logit(name)` or `probit(name)`.")
        link = LINKS[target.text] if has_link else IDENTITY
        outline.predictors[_new_name(outline, name)] = (link, Statement("~", name, statement.right))


def _add_equals(outline: Outline, statement: Statement) -> None:
    left = statement.left
    if left.kind == "name" and left.text in ("rules", "dose_into") and statement.right.kind == "string":
        if outline.words.setdefault(left.text, statement.right) is not statement.right:
            raise left.error(f"`{left.text}` is given twice. Keep one of the two lines.")
        if left.text == "rules" and statement.right.text.casefold() != "nonmem":
            raise statement.right.error('The only other rules are NONMEM\'s: `rules = "nonmem"`.')
    elif left.kind == "name":
        outline.definitions[_new_name(outline, left)] = statement
    elif left.is_call("weight") and [arg.kind for arg in left.args] == ["name"]:
        outline.weights.append(statement)
    elif left.is_call("initial", "release", *DOSE_STATEMENTS) and [arg.kind for arg in left.args] == ["name"]:
        key = (left.text, left.args[0].text)
        if key in outline.of_compartments:
            raise left.error(f"`{left.label}` is given twice. Keep one of the two lines.")
        outline.of_compartments[key] = statement
    else:
        raise left.error(
            "The left of `=` is a name, or one of `f(x)`, `lag(x)`, `release(x)`, `dur(x)`, `rate(x)`, `initial(x)` "
            "and `weight(y)`. For a linear predictor, write `~`."
        )
