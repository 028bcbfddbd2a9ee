"""Linear predictors: their coefficients, their group effects, and the sds and correlations of those."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from clinfit.engine.model.families.links import IDENTITY, Link
from clinfit.engine.model.parameters import Block, Effect, Grouping, Parameter, Parameters, Predictor, Role
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import ONE, Node
from clinfit.graph.functions import add_up
from clinfit.language import Coding, Expr, Statement, Terms, design_terms, expand_terms
from clinfit.language.expressions import categories
from clinfit.language.terms import GroupTerm
from clinfit.tables import Factor

MAX_PARAMETERS = 1000
MAX_EFFECTS_OF_A_GROUP = 30


class PredictorBuilder:
    """Gathers the groupings that several predictors share."""

    def __init__(self, scope: ModelScope, coding: Coding, absorbed: Collection[str] = ()) -> None:
        """`absorbed` names the predictors whose intercepts an ordered response's cutpoints stand for."""
        self.scope, self.coding, self.absorbed = scope, coding, absorbed
        self._groupings: dict[frozenset[str], Grouping] = {}
        self._blocks: dict[Grouping, list[list[Effect]]] = {}
        self._labelled: dict[tuple[Grouping, str], list[Effect]] = {}

    def predictor(self, link: Link, line: Statement) -> Predictor:
        terms, name = expand_terms(line.right), line.left.text
        terms.intercept |= name in self.absorbed  # so that a factor drops its reference level
        intercept = Parameter(name, Role.VALUE, line.left, name, link)
        slopes = tuple(
            replace(intercept, name=coefficient, role=Role.SLOPE, design=design, aliases=(whole,), level=level)
            for coefficient, whole, design, level in self._columns(name, terms)
        )
        offset = add_up(map(self.scope.node, terms.offsets))
        effects = tuple(effect for group in terms.groups for effect in self._add_effects(intercept, group))
        if has_covariates(terms):
            intercept = replace(intercept, link=IDENTITY, natural_link=link)
        is_kept = terms.intercept and name not in self.absorbed
        return Predictor(name, link, line.left, intercept if is_kept else None, slopes, offset, effects)

    def groupings(self) -> list[Grouping]:
        """The groupings of all the predictors so far."""
        return [replace(grouping, blocks=tuple(map(_block, blocks))) for grouping, blocks in self._blocks.items()]

    def _columns(self, predictor: str, terms: Terms) -> list[tuple[str, str, Node, str]]:
        """Each column's coefficient, the name of its whole term, its values, and its `Parameter.level`."""
        return [
            (f"{predictor}[{name}]", f"{predictor}[{term.label}]", node, term.levels[name])
            for term in design_terms(terms, self.scope, self.coding)
            for name, node in term.columns.items()
        ]

    def _add_effects(self, intercept: Parameter, term: GroupTerm) -> list[Effect]:
        grouping, predictor = self._grouping(term.grouping), intercept.name
        blocks, added = self._blocks.setdefault(grouping, []), []
        columns = [(predictor, predictor, ONE, "")] if term.effects.intercept else []
        block = [] if term.label is None else self._labelled.setdefault((grouping, term.label), [])
        for name, whole, design, _ in columns + self._columns(predictor, term.effects):
            taken = [effect.coefficient for effects in blocks for effect in effects]
            if name in taken:
                raise term.source.error(f"`{name}` already has an effect for `{grouping.name}`.")
            if len(taken) == MAX_EFFECTS_OF_A_GROUP:
                raise term.source.error(f"A grouping is limited to {MAX_EFFECTS_OF_A_GROUP} effects.")
            aliases = (f"sd({whole}|{grouping.name})", f"sd({name})", f"sd({whole})", f"sd({predictor})")
            sd_name = f"sd({name}|{grouping.name})"
            sd = replace(intercept, name=sd_name, role=Role.SD, source=term.source, design=design, aliases=aliases)
            added.append(Effect(name, grouping.name, sd))
            block = block if term.correlated else []
            if not block:
                blocks.append(block)
            block.append(added[-1])
        return added

    def _grouping(self, parts: tuple[Expr, ...]) -> Grouping:
        key = frozenset(self.scope.column_named(part) or part.label for part in parts)
        if key not in self._groupings:
            factor = _crossed([categories(part, self.scope) for part in parts])
            self._groupings[key] = Grouping(":".join(part.label for part in parts), factor)
        return self._groupings[key]


def has_covariates(terms: Terms) -> bool:
    return bool(terms.terms or terms.offsets)


def _block(effects: list[Effect]) -> Block:
    pairs = [(i, j) for i in range(len(effects)) for j in range(i)]
    return Block(tuple(effects), {(i, j): _correlation(effects[j], effects[i]) for i, j in pairs})


def _correlation(first: Effect, second: Effect) -> Parameter:
    name, turned = (f"cor({a.coefficient},{b.coefficient}|{a.grouping})" for a, b in ((first, second), (second, first)))
    return Parameter(name, Role.CORRELATION, second.sd.source, aliases=(turned, f"cor({first.grouping})"))


def _crossed(factors: list[Factor]) -> Factor:
    """One factor, whose levels are those combinations of the factors' levels that occur."""
    if len(factors) == 1:
        return factors[0]
    parts = np.stack([factor.codes for factor in factors], axis=1)
    is_known = (parts >= 0).all(axis=1)
    combinations, codes_of_known = np.unique(parts[is_known], axis=0, return_inverse=True)
    codes = np.full(len(parts), -1)
    codes[is_known] = codes_of_known
    labels = (":".join(f.levels[code] for f, code in zip(factors, row, strict=True)) for row in combinations)
    return Factor(codes, tuple(labels))


def without_zero_sds(grouping: Grouping, parameters: Parameters) -> Grouping:
    """An effect whose sd is fixed at 0 is no effect, and has no correlations."""
    kept = [[e for e in block.effects if parameters[e.sd.name].fixed != 0] for block in grouping.blocks]
    return replace(grouping, blocks=tuple(_block(effects) for effects in kept if effects))
