"""The options of `check` and `compare`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import FitOrRun, Fits, RunData
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.options import Names, Option, Options, Report, Threads, items, whole

CHECKS = ("loo", "subjects", "predictive", "residuals", "priors")

Unit = Literal["observation", "subject"]
Refit = Annotated[
    bool, Option("Fit again without each observation or subject whose Pareto shape is too large, up to ten of each.")
]

check_replicates = whole(50, 100_000)


def _check_only(_: str, names: Names) -> None:
    for name in items(names):
        if name not in CHECKS:
            raise ClinfitError(f"`{name}` is not one of the checks: {', '.join(CHECKS)}.{did_you_mean(name, CHECKS)}")


@dataclass(frozen=True)
class CheckOptions(Options):
    """Check a fit against its data, and say what deserves attention."""

    fit: FitOrRun
    data: RunData = None
    _: KW_ONLY
    values: RunValues = None
    only: Annotated[Names, Option(f"Some of {','.join(CHECKS)}. All by default.", _check_only)] = None
    replicates: Annotated[
        int | None,
        Option(
            "How many times the predictive check and NPDE simulate the study: 1,000, or down to 300 for a large one.",
            check_replicates,
        ),
    ] = None
    refit: Refit = False
    seed: Annotated[int | None, Option("For the simulations; the fit's own by default.", whole(0))] = None
    threads: Threads = None
    report: Report = None


@dataclass(frozen=True)
class CompareOptions(Options):
    """Rank fits of the same observations: posteriors by leave-one-out, and point fits by AIC."""

    fits: Annotated[Fits, Option("Two or more fits, as saved by `fit --out`.", variadic=True, repeated=True)]
    _: KW_ONLY
    by: Annotated[Unit | None, Option("Leave out each observation (the default), or each whole subject.")] = None
    refit: Refit = False
    seed: Annotated[int | None, Option("For integrating out effects; each fit's own by default.", whole(0))] = None
    threads: Threads = None
    report: Report = None
