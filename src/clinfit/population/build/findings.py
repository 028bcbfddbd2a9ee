"""What a search found. The field names are the keys of `--json`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from clinfit.population.build.fitting import GIVEN_UP
from clinfit.population.build.search import NEARLY_AS_GOOD, Candidate, ModelSearch
from clinfit.support.documents import optional


@dataclass(frozen=True, kw_only=True)
class FoundModel:
    """The parts of the structure are left out where the user gave the model."""

    number: int
    compartments: int | None = optional()
    absorption: str | None = optional()
    elimination: str | None = optional()
    error: str | None = optional()
    varying: list[str] | None = optional()
    correlated: list[str] | None = optional()
    by_occasion: list[str] | None = optional()
    covariates: list[str]
    forms: dict[str, str]
    objective: float | None
    criterion: float | None
    model: str

    @classmethod
    def of(cls, candidate: Candidate) -> "FoundModel":
        structure, trial = candidate.design.structure, candidate.trial
        forms = {relation.pair: relation.form for relation in sorted(candidate.design.relations)}
        return cls(
            number=candidate.number,
            compartments=None if structure is None else int(structure.compartments),
            absorption=structure.absorption if structure else None,
            elimination=structure.elimination if structure else None,
            error=structure.error if structure else None,
            varying=sorted(structure.varying) if structure else None,
            correlated=sorted(structure.correlated) if structure else None,
            by_occasion=sorted(structure.by_occasion) if structure else None,
            covariates=list(forms),
            forms=forms,
            objective=trial.objective,
            criterion=None if trial.objective is None else trial.criterion,
            model=trial.model,
        )

    @property
    def parts(self) -> list[str]:
        """Its choices in words, which tell it from any other but for its relations' forms."""
        choices = {part: getattr(self, part) for part in ("compartments", "absorption", "elimination", "error")}
        return [
            *(f"{part}: {choice}" for part, choice in choices.items() if choice not in (None, "none")),
            *(f"{name} varies by subject" for name in self.varying or []),
            *(f"{name} varies by occasion" for name in self.by_occasion or []),
            *([f"correlated: {', '.join(self.correlated)}"] if self.correlated else []),
            *self.covariates,
        ]


@dataclass(frozen=True)
class CandidateRecord:
    number: int
    parent: int | None
    stage: str
    change: str
    objective: float | None
    criterion: float | None
    verdict: str
    model: str


@dataclass(frozen=True)
class SearchStability:
    """How often a search of resampled subjects chooses each part."""

    resamples: int
    failed: int  # found no sound model, and are not in the shares
    shares: dict[str, float]
    same_model: float | None

    @classmethod
    def of(cls, best: FoundModel, chosen: Sequence[list[str] | None]) -> "SearchStability":
        sound = [parts for parts in chosen if parts is not None]
        counts = Counter(dict.fromkeys(best.parts, 0) if sound else {})
        counts.update(part for parts in sound for part in parts)
        shares = {part: count / len(sound) for part, count in counts.items()}
        same = sum(parts == best.parts for parts in sound) / len(sound) if sound else None
        return cls(len(chosen), len(chosen) - len(sound), shares, same)


@dataclass(frozen=True, kw_only=True)
class BuildFindings:
    best: FoundModel
    nearly_as_good: list[FoundModel]
    path: list[int]  # the winner, after its forebears
    candidates: list[CandidateRecord]
    without_effect: list[str]  # the covariates that were looked at, and are not in the winner
    bootstrap: SearchStability | None = optional()
    forward_p: float
    backward_p: float
    lloq: float | None
    seed: int
    warnings: list[str]


def rivals(search: ModelSearch) -> list[FoundModel]:
    best = search.present
    near = [each for each in search.tried.values() if each is not best and not each.trial.fault]
    near = [each for each in near if each.trial.criterion <= best.trial.criterion + NEARLY_AS_GOOD]
    return [FoundModel.of(each) for each in sorted(near, key=lambda each: each.rank)]


def without_effect(search: ModelSearch) -> list[str]:
    """Nothing is known of a covariate that was forbidden, or whose every fit had a fault."""
    tried = [(r.column, each.trial.fault) for each in search.tried.values() for r in each.design.relations]
    unjudged = {column for column, _ in tried} - {column for column, fault in tried if fault in (None, GIVEN_UP)}
    are_in = {relation.column for relation in search.present.design.relations}
    return [name for name in search.space.covariate_names if name in search.screened_columns - are_in - unjudged]


def records(search: ModelSearch) -> list[CandidateRecord]:
    kept = {each.number for each in search.path}

    def record(each: Candidate) -> CandidateRecord:
        found, own = (
            FoundModel.of(each),
            "best" if each is search.present else "kept" if each.number in kept else "no better",
        )
        verdict = each.trial.fault or own
        return CandidateRecord(
            each.number, each.parent, each.stage, each.change, found.objective, found.criterion, verdict, found.model
        )

    return list(map(record, search.tried.values()))
