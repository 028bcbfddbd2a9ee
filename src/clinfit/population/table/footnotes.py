"""The notes under the table, which define each figure that it shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from clinfit.engine.model.parameters import Role
from clinfit.population.table.estimates import ON_BOUND, UNIDENTIFIED, FitEstimates
from clinfit.population.table.layout import MARKS, Fits, comparable_sets, figures_shown
from clinfit.population.table.uses import RESIDUAL
from clinfit.support.text import listed

_DEFINITIONS = {
    "se": "SE: standard error.",
    "rse": "RSE%: relative standard error, 100 × SE / |estimate|.",
    "cv": (
        "CV%: coefficient of variation. It is 100 × sqrt(exp(sd²) − 1) for what is log-normal, and 100 × sd for "
        "proportional error. Other sds have none."
    ),
    "shrinkage": (
        "Shr%: shrinkage. For an effect it is 100 × (1 − sd of the individual estimates / the model's sd), among "
        "those that have observations. For residual error it is 100 × (1 − sd of the individual weighted residuals)."
    ),
}
_STATUSES = {
    ON_BOUND: "The estimate is on a bound, where a standard error does not describe its uncertainty.",
    UNIDENTIFIED: "The data do not identify this parameter, so other values fit as well.",
}


def footnotes(fits: Fits, wanted: Sequence[str]) -> Iterator[str]:
    figures = {figure for fit in fits.values() for figure in figures_shown(fit, wanted)}
    yield from (text for figure, text in _DEFINITIONS.items() if figure in figures)
    if "interval" in figures:
        kinds = {fit.fitted.is_posterior for fit in fits.values() if "interval" in figures_shown(fit, wanted)}
        yield " ".join("CrI: credible interval." if kind else "CI: confidence interval." for kind in sorted(kinds))
    yield from by_fit(fits, {heading: [fit.uncertainty, *_scales(fit)] for heading, fit in fits.items()})
    statuses = {row.status for fit in fits.values() for row in fit.rows}
    yield from (f"{MARKS[status]} {text}" for status, text in _STATUSES.items() if status in statuses)
    yield from _objectives(fits)
    yield from by_fit(fits, {heading: fit.warnings for heading, fit in fits.items()})


def by_fit(fits: Fits, sentences: dict[str, list[str]]) -> Iterator[str]:
    """Each sentence once, after the fits that it is true of, unless it is true of all."""
    holders = defaultdict(list)
    for heading, own in sentences.items():
        for sentence in own:
            holders[sentence].append(heading)
    for sentence, headings in holders.items():
        yield sentence if len(headings) == len(fits) else f"{listed(headings, len(fits), quote='')}: {sentence}"


def _scales(fit: FitEstimates) -> Iterator[str]:
    """On what scale the estimates are, where that is not their own."""
    model = fit.fitted.model
    if model.shown_effects:
        yield (
            "Variation is given as the sd of each effect, on the scale where the effect is added. "
            "Its RSE is about half that of the variance."
        )
    if fit.fitted.nonmem is not None and any(row.section == RESIDUAL for row in fit.rows):
        yield "A SIGMA is given as its sd, and a THETA as the control stream uses it."
    links = {each.link.name for each in model.parameters.values() if each.role is Role.SLOPE} - {"identity"}
    if links:
        yield (
            f"Under a {' or '.join(sorted(links))} link, a covariate's effect is a change on that scale. The value "
            "that it changes is given on its own scale, where every covariate's term is 0."
        )


def _objectives(fits: Fits) -> Iterator[str]:
    if any(fit.objective is not None and fit.objective_title.startswith("Objective") for fit in fits.values()):
        yield "The objective function value is −2 log-likelihood, without log(2π) for each normal observation."
    if len(comparable_sets(fits)) > 1:
        yield (
            "Objectives in different sets cannot be compared, since their observations, the scale or kind of their "
            "noise, or their methods differ."
        )
