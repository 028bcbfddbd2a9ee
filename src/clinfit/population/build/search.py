"""The search: a structure, its effects, its covariates, and then each again in the light of the others."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from scipy.special import chdtrc, chdtri

from clinfit.population.build.fitting import Task, Trial
from clinfit.population.build.neighbours import SCREEN_P, Move, Neighbours
from clinfit.population.build.relations import CovariateRelation
from clinfit.population.build.space import CandidateModel, Space
from clinfit.population.build.structure import Structure
from clinfit.support.errors import ClinfitError

NEARLY_AS_GOOD = 4.0  # in the criterion
CURVE_FAILED = "has the structure of two winners that failed their full fits"
MOST_SCREENED = 4  # fitted in one step
_MOST_PROMISING = 2  # changes to the effects that are fitted before the rest
_MOST_ROUNDS = 4
_NEW_CURVE_STARTS, _THOROUGH_STARTS = 3, 7
_PATIENCE = 3  # times the work of the dearest model on the path; and so many times that, for a second try
_FIRST_PATIENCE = 100  # times the usual allowance, since there is no search without the first model
_ROUGH_NEW_CURVE = 6.0  # how far a rough fit may fall short, where the parent gives no close start
_WORTH_ANOTHER_LOOK = 2.0  # a fall in the objective, by a candidate that lost
_FAR_BEHIND = 60.0  # in the criterion, by an absorption that lost to the present one

RunTasks = Callable[[Sequence[Task]], list[Trial]]


@dataclass(frozen=True)
class Candidate:
    number: int
    parent: int | None
    stage: str
    change: str
    design: CandidateModel
    trial: Trial

    @property
    def rank(self) -> tuple[bool, float]:
        """Any sound candidate comes before any with a fault."""
        return self.trial.fault is not None, self.trial.criterion


class ModelSearch:
    """Each step fits its candidates from the present model, so the path does not depend on where they run."""

    def __init__(self, space: Space, forward_p: float, backward_p: float, run: RunTasks) -> None:
        self.space, self.forward_p, self.run, self.covariates = space, forward_p, run, space.covariates()
        self.tried: dict[CandidateModel, Candidate] = {}
        self.path: list[Candidate] = []
        self.screened_columns: set[str] = set()  # the covariates that some parameter was allowed to have
        self._fitted_p: dict[str, float] = {}  # of each relation, when it was last fitted
        # A covariate may enter while it raises the criterion by this much.
        self._forward_slack = float(chdtri(1, backward_p) - chdtri(1, forward_p))
        self._hopeless: set[tuple[str, ...]] = set()
        self._doubted: set[tuple[str, str, str]] = set()  # the curves of winners that failed their full fits
        self._barred: set[tuple[str, str, str]] = set()  # and those of two
        self._barren: set[Structure | None] = set()  # their added parts showed nothing

    @property
    def present(self) -> Candidate:
        return self.path[-1]

    def finish(self) -> "ModelSearch":
        self.path = self._fit("start", [("the first model", self.space.first)], _THOROUGH_STARTS)
        if self.present.trial.objective is None:
            raise ClinfitError(f"The first model cannot be fitted. {self.present.trial.fault}")
        self._go_on()
        return self

    def _go_on(self) -> None:
        for _ in range(_MOST_ROUNDS):
            if self.space.first.structure is not None:
                self._settle_structure()
            before = self.present
            self._settle_covariates()
            if self.present is before or self.space.first.structure is None:
                break
        self._move_to_best(self.tried.values())

    def passes_over_winner(self, fault: str) -> bool:
        """Give the winner a fault that came to light later, and move on, unless no other candidate is sound.

        If it is the second to fail with its curve, the curve is to blame, and the search goes on without it.
        """
        winner = self.present
        sound = [each for each in self.tried.values() if each is not winner and not each.trial.fault]
        if not sound:
            return False
        self._amend(winner, replace(winner.trial, fault=fault))
        curve = winner.design.curve
        is_to_blame = curve in self._doubted and any(each.design.curve != curve for each in sound)
        if curve is not None:
            (self._barred if is_to_blame else self._doubted).add(curve)
        for each in sound:
            if each.design.curve in self._barred:
                self._amend(each, replace(each.trial, fault=CURVE_FAILED))
        self._move_to_best(self.tried.values())
        if is_to_blame:
            self._go_on()
        return True

    def rescores_winner(self, objective: float) -> bool:
        """Give the winner the higher objective of the solution that a fit reports. Whether another is then the best."""
        self._amend(self.present, replace(self.present.trial, objective=objective))
        return self._move_to_best(self.tried.values())

    def _amend(self, candidate: Candidate, trial: Trial) -> None:
        self.tried[candidate.design] = replace(candidate, trial=trial)
        self.path = [self.tried[each.design] for each in self.path]

    def _settle_structure(self) -> None:
        for _ in range(_MOST_ROUNDS):
            while self._step("structure", self._other("absorption", "compartments"), _NEW_CURVE_STARTS):
                pass
            before = self.present
            self._step("structure", self._varying_delays(), _NEW_CURVE_STARTS)
            for _ in ("saturable", "both"):
                self._step("structure", self._other("elimination"), 1)
            self._step("error", self._near.other_errors(), 1)
            self._settle_effects()
            self._step("structure", self._varying_km(), 1)
            while self._step("effects", self._near.other_correlations(), 1):
                pass
            if self.present is before:
                break

    def _settle_effects(self) -> None:
        """The changes that gained most last time are tried first. All are tried again once none of those gains."""
        gains: dict[str, float] = {}
        while True:
            before, moves = self.present, dict(self._near.other_effects())
            promising = sorted((change for change in moves if gains.get(change, 0) > 0), key=lambda c: -gains[c])
            moves = {change: moves[change] for change in promising[:_MOST_PROMISING] or moves}
            if not self._step("effects", moves.items(), 1) and not promising:
                return
            for change, design in moves.items():
                found = self.tried.get(self.space.constrained(design, self.covariates))
                is_rival = found is not None and found is not self.present and not found.trial.fault
                gains[change] = before.trial.criterion - found.trial.criterion if found and is_rival else 0

    def _settle_covariates(self) -> None:
        while self._forward():
            pass
        while self._step("covariates", self._near.fewer_relations(), 1):
            pass
        # A new form starts from a slope of 0, which is too far away for a rough fit to judge it.
        while self._move_to_best(self._fit("covariates", self._near.other_forms(), 1)):
            pass

    # Fitting and choosing

    def _fit(self, stage: str, moves: Iterable[Move], starts: int, slack: float = math.inf) -> list[Candidate]:
        """A candidate is given up if a rough fit is worse than the present model by more than `slack`."""
        parent = self.present if self.path else None
        changes = {self.space.constrained(design, self.covariates): change for change, design in moves}
        changes = {design: change for design, change in changes.items() if design.curve not in self._barred}
        new = [design for design in changes if design not in self.tried]
        tasks = [self._task(stage, design, starts, slack) for design in new]
        trials = self.run(tasks)
        # A fault may be that of a poor start, so a candidate that would otherwise win gets a second try.
        rivals = [trial for trial in trials if not trial.fault] + ([parent.trial] if parent else [])
        bar = min((trial.criterion for trial in rivals), default=math.inf)
        again = [k for k, trial in enumerate(trials) if trial.fault and trial.criterion < bar]
        thorough = [
            replace(tasks[k], starts=_THOROUGH_STARTS, bar=math.inf, patience=_PATIENCE * tasks[k].patience)
            for k in again
        ]
        for k, trial in zip(again, self.run(thorough), strict=True):
            trials[k] = trial
        for design, trial in zip(new, trials, strict=True):
            if parent and trial.objective is not None and trial.rows != parent.trial.rows:
                trial = Trial(trial.model, f"fits {trial.rows:,} measured levels, and not {parent.trial.rows:,}")
            number = len(self.tried) + 1
            self.tried[design] = Candidate(
                number, parent.number if parent else None, stage, changes[design], design, trial
            )
        return [self.tried[design] for design in changes]

    def _task(self, stage: str, design: CandidateModel, starts: int, slack: float) -> Task:
        text = self.space.text(design, self.covariates)
        if not self.path:
            return Task(text, None, starts, is_close=False, patience=_FIRST_PATIENCE)
        parent, is_close = self.present.trial, stage != "structure"
        if design.structure is not None:
            is_close |= (self._near.structure.elimination, design.structure.elimination) == ("linear", "saturable")
        bar = parent.criterion + slack + (0 if is_close else _ROUGH_NEW_CURVE)
        patience = max(1, _PATIENCE * max(each.trial.work for each in self.path))
        return Task(text, parent, starts, is_close, math.inf if parent.fault else bar, patience)

    def _step(self, stage: str, moves: Iterable[Move], starts: int) -> bool:
        """Move to the best of these, if it is better."""
        fresh = [(change, design) for change, design in moves if not self._is_barren(design.structure)]
        found = self._fit(stage, fresh, starts, NEARLY_AS_GOOD)
        is_better = self._move_to_best(found)
        if stage in ("structure", "effects"):
            self._barren |= {each.design.structure for each in found if self._adds_nothing(each.trial)}
        for candidate in found if stage == "structure" else ():
            self._remember_if_hopeless(candidate)
        return is_better

    def _move_to_best(self, candidates: Iterable[Candidate]) -> bool:
        best = min(candidates, key=lambda candidate: candidate.rank, default=self.present)
        if is_better := best.rank < self.present.rank:
            self._move_to(best)
        return is_better

    def _move_to(self, candidate: Candidate) -> None:
        """The path is the candidate's own descent, so that each change is from the model before it."""
        by_number, self.path = list(self.tried.values()), [candidate]
        while (parent := self.path[0].parent) is not None:
            self.path.insert(0, by_number[parent - 1])

    def _is_barren(self, structure: Structure | None) -> bool:
        """Nor will another curve show anything merely because the present model has shed an effect or some noise."""
        if structure is None or structure.curve == self._near.structure.curve:
            return structure in self._barren
        return any(other and other.holds(structure) for other in self._barren)

    def _adds_nothing(self, trial: Trial) -> bool:
        """Whether it has more parameters than the present model, and hardly fits better."""
        present = self.present.trial
        if trial.objective is None or present.objective is None or present.fault:
            return False
        return trial.parameters > present.parameters and trial.objective > present.objective - _WORTH_ANOTHER_LOOK

    def _remember_if_hopeless(self, loser: Candidate) -> None:
        """Such fits are the slowest. They are tried again only with other compartments, or another absorption."""
        theirs, ours, trial = loser.design.structure, self._near.structure, loser.trial
        assert theirs is not None
        if trial.objective is None or self.present.trial.objective is None:
            return
        if ours.elimination == "linear" != theirs.elimination:
            if trial.objective > self.present.trial.objective - _WORTH_ANOTHER_LOOK:
                self._hopeless |= {self._key(theirs.with_part("elimination", each)) for each in ("saturable", "both")}
        elif trial.criterion > self.present.trial.criterion + _FAR_BEHIND and len(self.path) > 1:
            self._hopeless.add(self._key(theirs))

    @staticmethod
    def _key(structure: Structure) -> tuple[str, ...]:
        """A delay that varies by subject can change which kind of delay fits, but hardly the elimination."""
        delays = sorted(structure.varying & {structure.delay}) if structure.elimination == "linear" else []
        return structure.compartments, structure.absorption, structure.elimination, *delays

    # The moves that depend on what has been tried

    @property
    def _near(self) -> Neighbours:
        return Neighbours(self.space, self.covariates, self.present.design, self.present.trial)

    def _other(self, *parts: str) -> Iterator[Move]:
        structure = self._near.structure
        for part in parts:
            now, choices = getattr(structure, part), self.space.allowed[part]
            if part == "compartments":  # one more or one fewer
                choices = (*[n for n in sorted(choices) if n < now][-1:], *[n for n in sorted(choices) if n > now][:1])
            elif (
                part == "elimination" and now == "linear" and "saturable" in choices and not self._has_seen_saturation()
            ):
                choices = ("saturable",)
            for choice in choices:
                if choice != now and self._key(changed := structure.with_part(part, choice)) not in self._hopeless:
                    yield f"{part}: {choice}", self.present.design.with_structure(changed)

    def _varying_delays(self) -> Iterator[Move]:
        """Zero order's duration varies in ka's place, so a lag or a transit may have lost for want of an effect."""
        for absorption in self.space.allowed["absorption"] if "Tk0" in self._near.structure.varying else ():
            rival = self._near.structure.with_part("absorption", absorption)
            if rival.delay and rival.delay not in rival.varying and self._key(rival) not in self._hopeless:
                varied = rival.with_effects(rival.varying | {rival.delay})
                yield f"absorption: {absorption}, and {rival.delay} varies", self.present.design.with_structure(varied)

    def _varying_km(self) -> Iterator[Move]:
        """A linear clearance beside a saturable one may stand in for a Km that varies by subject."""
        structure = self._near.structure
        if structure.elimination == "both" and "saturable" in self.space.allowed["elimination"]:
            rival = structure.with_part("elimination", "saturable")
            varied = rival.with_effects(rival.varying | {"Km"})
            yield "elimination: saturable, and Km varies", self.present.design.with_structure(varied)

    def _has_seen_saturation(self) -> bool:
        """Where a clearance falls with the level at all, a purely saturable one lowers the objective."""
        return any(
            each.design.structure and each.design.structure.elimination == "saturable" for each in self.tried.values()
        )

    def _screened(self) -> list[CovariateRelation]:
        """The likeliest relations by the subjects' effects, all that those cannot judge, and any that once gained.

        The effects show little of a covariate that is in already, as its other slopes have taken up what they could.
        """
        taken = {relation.pair for relation in self.present.design.relations}
        are_in = {relation.column for relation in self.present.design.relations}
        screened, unscreened = {}, []
        for column, covariate in self.covariates.items():
            for parameter in self._near.targets(covariate):
                effects = self._near.effects(parameter)
                forms = [
                    r for form in covariate.terms if self.space.allows(r := CovariateRelation(parameter, column, form))
                ]
                if not forms or forms[0].pair in taken:
                    continue
                self.screened_columns.add(column)
                p, form = covariate.screen(effects) if effects else (1.0, "")
                relation = next((each for each in forms if each.form == form), forms[0])
                is_hidden = covariate.changes or column in are_in or not effects
                if p < SCREEN_P:
                    screened[relation] = p
                elif self._fitted_p.get(relation.pair, 0 if is_hidden else 1) < SCREEN_P:
                    unscreened.append(forms[0])
        return [*sorted(screened, key=screened.__getitem__)[:MOST_SCREENED], *unscreened]

    def _forward(self) -> bool:
        design, before, relations = self.present.design, self.present.trial, self._screened()
        moves = [(f"add {r.pair}, {r.form}", replace(design, relations=design.relations | {r})) for r in relations]
        best, lowest, slack = self.present, self.forward_p, self._forward_slack + NEARLY_AS_GOOD
        for relation, candidate in zip(relations, self._fit("covariates", moves, 1, slack), strict=True):
            trial = candidate.trial
            fall = (before.objective or 0) - (math.inf if trial.objective is None else trial.objective)
            p = self._fitted_p[relation.pair] = float(
                chdtrc(max(trial.parameters - before.parameters, 1), max(fall, 0))
            )
            if (p, trial.criterion) < (lowest, best.trial.criterion) and (not trial.fault or before.fault):
                best, lowest = candidate, p
        if is_better := best is not self.present:
            if any(self.covariates[each.column].changes for each in best.design.relations - design.relations):
                self._barren.clear()  # what it explains within subjects may have hidden an effect between them
            self._move_to(best)
        return is_better
