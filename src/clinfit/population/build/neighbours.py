"""The models that differ from a fitted one in its noise, its effects or a covariate, and are worth a fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from clinfit.population.build.fitting import Trial
from clinfit.population.build.relations import Covariate
from clinfit.population.build.space import CORRELATIONS, OCCASIONS, CandidateModel, Space
from clinfit.population.build.structure import ColumnNames, Structure

SCREEN_P = 0.05
_DROPS = {"proportional": "add", "additive": "prop"}

Move = tuple[str, CandidateModel]  # what changes, and the result


@dataclass(frozen=True)
class Neighbours:
    space: Space
    covariates: dict[str, Covariate]
    design: CandidateModel
    trial: Trial

    @property
    def structure(self) -> Structure:
        assert self.design.structure is not None
        return self.design.structure

    def _with(self, structure: Structure) -> CandidateModel:
        return replace(self.design, structure=structure)

    def other_errors(self) -> Iterator[Move]:
        now, choices = self.structure.error, self.space.allowed["error"]
        for choice in choices:
            if choice in _DROPS and "combined" in choices:  # a part of the noise can go only if it is hardly there
                is_worth_trying = now == "combined" and _DROPS[choice] in self.trial.weak
                is_worth_trying |= (now, choice) == ("lognormal", "proportional")
            else:
                is_worth_trying = choice != now
            if is_worth_trying:
                yield f"error: {choice}", self._with(self.structure.with_part("error", choice))

    def other_effects(self) -> Iterator[Move]:
        structure, weak, base = self.structure, self.trial.weak, self.space.base
        assert isinstance(base, ColumnNames)
        effects = len(structure.varying) + len(structure.by_occasion)  # a model needs one
        for name in structure.parameters:
            if name not in structure.varying:
                yield f"{name} varies by subject", self._with(structure.with_effects(structure.varying | {name}))
            elif f"sd({name}|{self.space.grouping})" in weak and effects > 1:
                yield f"{name} does not vary", self._with(structure.with_effects(structure.varying - {name}))
            if (
                base.occasion
                and OCCASIONS not in self.space.forbidden
                and name in structure.varying | structure.by_occasion
                and (effects > 1 or name not in structure.by_occasion)
            ):
                change = "does not vary" if name in structure.by_occasion else "varies"
                yield (
                    f"{name} {change} by occasion",
                    self._with(replace(structure, by_occasion=structure.by_occasion ^ {name})),
                )

    def other_correlations(self) -> Iterator[Move]:
        structure, effects = self.structure, {name: self.effects(name) for name in sorted(self.structure.varying)}
        if CORRELATIONS in self.space.forbidden:
            return
        blocks = {}
        for a, b in combinations(filter(effects.get, effects), 2):
            with np.errstate(all="ignore"):
                statistic = np.corrcoef(effects[a], effects[b])[0, 1] ** 2 * (len(effects[a]) - 1)
            if chdtrc(1, statistic) < SCREEN_P and not {a, b} <= structure.correlated:
                blocks[structure.correlated | {a, b}] = statistic
        weak = {
            name for name in structure.correlated if any(f"({name}," in w or f",{name}|" in w for w in self.trial.weak)
        }
        for block in [
            *sorted(blocks, key=lambda block: -blocks[block])[:2],
            *(structure.correlated - {name} for name in sorted(weak)),
        ]:
            change = f"correlate {', '.join(sorted(block))}" if len(block) > 1 else "no correlations"
            yield change, self._with(structure.with_effects(structure.varying, block))

    def effects(self, parameter: str) -> list[float]:
        """Each subject's, or none if the parameter does not vary, or its sd has collapsed."""
        own = self.trial.effects.get(f"effect({parameter}|{self.space.grouping})")
        spread = f"sd({parameter}|{self.space.grouping})"
        is_collapsed = spread in self.trial.weak and spread not in self.trial.estimates
        return [own.get(label, 0.0) for label in self.space.subjects.levels] if own and not is_collapsed else []

    def targets(self, covariate: Covariate) -> list[str]:
        """The parameters that it may act on. One that changes within subjects, as food does, may act on any dose's."""
        structure, suffix = self.design.structure, f"|{self.space.grouping})"
        if self.space.targets:
            named = map(structure.stand_in_for, self.space.targets) if structure else self.space.targets
            return list(dict.fromkeys(filter(None, named)))
        varying = [name[len("effect(") : -len(suffix)] for name in self.trial.effects if name.endswith(suffix)]
        always = [structure.heir_of("CL"), "V", *sorted(structure.by_occasion)] if structure else []
        if structure and covariate.changes:
            always += [structure.heir_of("ka"), structure.delay, structure.heir_of("F")]
        return list(dict.fromkeys(name for name in (*always, *varying) if name and "[" not in name))

    def fewer_relations(self) -> Iterator[Move]:
        design = self.design
        for relation in sorted(design.relations):
            yield f"drop {relation.pair}", replace(design, relations=design.relations - {relation})

    def other_forms(self) -> Iterator[Move]:
        design = self.design
        for relation in sorted(design.relations):
            for other in (replace(relation, form=form) for form in self.covariates[relation.column].terms):
                if other != relation and self.space.allows(other):
                    yield f"{other.pair}, {other.form}", replace(design, relations=design.relations ^ {relation, other})
