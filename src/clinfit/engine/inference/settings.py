"""The options that a method of estimation reads. The commands that fit inherit them, so each is declared only here."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, Self

from clinfit.support.errors import ClinfitError
from clinfit.support.options import Cluster, Level, Names, Option, Options, Threads, whole

StartingEffects = Mapping[str, Mapping[str, float]]  # by effect and level


def _resamples(name: str, count: int) -> None:
    if count != 0:
        whole(2, 100_000)(name, count)


@dataclass(frozen=True, kw_only=True)
class MethodOptions(Options):
    """The options of a method that `fit` and `study` both take."""

    chains: Annotated[int, Option("Chains to run.", whole(1))] = 4
    draws: Annotated[int, Option("Draws a chain. More are drawn if these do not converge.", whole(10))] = 1000
    max_draws: Annotated[int | None, Option("The cap on draws a chain; 16 times --draws by default.", whole(1))] = None
    starts: Annotated[
        int | None, Option("Starting points of the search; 1 uses only the given or default start.", whole(1, 100_000))
    ] = None
    level: Level = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_draws is not None and self.max_draws < self.draws:
            raise ClinfitError(f"max_draws must be at least {self.draws:,}, not {self.max_draws:,}.")


@dataclass(frozen=True, kw_only=True)
class FitSettings(MethodOptions):
    """All that a method is told about one fit."""

    prior_only: Annotated[bool, Option("Sample the priors alone, to see what they predict.")] = False
    from_: Annotated[StartingEffects | None, Option("The effects of the fit that gave the parameters' starts.")] = None
    evaluate: Annotated[bool, Option("Give the objective at the given or starting values, with no search.")] = False
    errors: Annotated[
        Literal["hessian", "sandwich", "scores", "profile", "sir"] | None,
        Option("How a point fit's intervals are found; from the Hessian by default."),
    ] = None
    bootstrap: Annotated[int, Option("Resample subjects this many times for a point fit's intervals.", _resamples)] = 0
    stratify: Annotated[Names, Option("Resample within the categories of these columns, such as STUDY,ARM.")] = None
    seed: Annotated[int, Option("The seed that was given or chosen.")] = 0
    threads: Threads = None
    cluster: Annotated[Cluster, Option("The Dask scheduler to run the bootstrap on, such as tcp://HOST:8786.")] = None

    @classmethod
    def of(cls, options: MethodOptions, **rest: Any) -> Self:
        """The settings for a fit that another command runs, without that command's own options."""
        return cls(**{each.name: getattr(options, each.name) for each in fields(MethodOptions)}, **rest)
