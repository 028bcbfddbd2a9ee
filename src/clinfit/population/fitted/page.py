"""A fit's summary as a page, laid out as a brms user expects it. It is also the head of the HTML report."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from statistics import fmean

from clinfit.engine.inference.methods import METHODS, method_used
from clinfit.engine.inference.summaries import PointRow, PointSummary, PosteriorRow, PosteriorSummary
from clinfit.engine.model.labels import has_labels
from clinfit.engine.model.responses import response_name
from clinfit.pages.page import Page, Section
from clinfit.population.fitted.fitted import DataSummary, Fitted
from clinfit.population.fitted.nonmem_estimates import add_nonmem_estimates
from clinfit.support.text import counted, number

_KINDS = {"group": "Group effects", "population": "Population", "noise": "Noise", "derived": "Derived"}
_ERRORS = {
    "sandwich": "sandwich standard errors",
    "scores": "standard errors from the subjects' scores",
    "profile": "intervals from the profile likelihood",
    "sir": "intervals by sampling importance resampling",
}
_MOST_LISTED = 100  # subjects
_WHOLE_NUMBERS = ("ess_bulk", "ess_tail", "cv_percent", "shrinkage_percent")
_READABLE = {"log": (1e-6, 1e6), "logit": (1e-6, 0.999), "probit": (1e-6, 0.999)}


def summary_page(fitted: Fitted, full: bool) -> Page:
    """The verdict and the estimates. A `full` page also has the model's text and an explanation of the table."""
    summary = fitted.summary
    page = Page(
        title="Prior predictions" if fitted.prior_only else "Model",
        verdict=verdict(fitted),
        tone="bad" if not fitted.converged else "caution" if summary.warnings else "good",
        reasons=[*fitted.doubts, *summary.warnings],
    )
    if full:
        page.title += f" of {', '.join(dict.fromkeys(_response_names(fitted)))}"
        page.facts = _facts(fitted)
        page.section("Model").code(fitted.data.model.strip()).bullets(fitted.provenance.notes)
    else:
        page.section("Fit").bullets(filter(None, [_data_line(fitted.data), method_line(fitted), _totals_line(fitted)]))
    section = page.section("Priors' summaries" if fitted.prior_only else "Estimates")
    _add_estimates(section, fitted, full)
    if full:
        section.paragraph(
            f"Intervals are {100 * fitted.level:g}%. An intercept is on its natural scale, "
            "unless its name shows a link. "
            "A slope, and the sd of a group effect, are on the scale of their parameter's link."
        )
        section.paragraph(" ".join(_terms_explained(fitted)))
    if fitted.nonmem is not None:
        add_nonmem_estimates(section, fitted.nonmem)
    _add_unknowns(section, summary, full)
    _add_solutions(section, fitted, full)
    _add_priors(section, fitted, full)
    return page


def _terms_explained(fitted: Fitted) -> Iterator[str]:
    rows = fitted.summary.parameters.values()
    if any(row.kind == "group" for row in rows):
        yield "A group effect's sd says how much its parameter differs between subjects, or other groups."
    if any(getattr(row, "cv_percent", None) is not None for row in rows):
        yield "CV% is that spread as a percentage of the parameter's mean."
    if fitted.is_posterior:
        yield (
            "The column sd is each estimate's uncertainty. R-hat compares the sampler's chains, and should be close "
            "to 1. ESS is how many independent draws they are worth, for the centre (bulk) and the interval's ends "
            "(tail). A divergence is a step at which the sampler failed."
        )
    else:
        yield "se is the standard error. Of models of the same observations, a lower AIC or BIC marks the better."
    if getattr(fitted.summary, "objective", None) is not None:
        yield "The objective is -2 times the log-likelihood, less a constant, as NONMEM gives it."
    if fitted.data.rows_left_out:
        yield "The rows left out gave no observation, as when the response is blank or flagged as missing."


def _response_names(fitted: Fitted) -> Iterator[str]:
    """A response that has no words of its own goes by its column."""
    for response in fitted.model.responses:
        name = fitted.labels.response(response).name
        yield fitted.labels.column(response.column).name if name in (response.label, response_name(response)) else name


def _entry(fitted: Fitted, name: str, full: bool) -> str:
    return str(fitted.labels.beside(name, full)) if has_labels(fitted.recipe.text, fitted.recipe.table) else name


def verdict(fitted: Fitted) -> str:
    summary = fitted.summary
    if not fitted.converged:
        return "NOT CONVERGED. Do not trust these numbers."
    if isinstance(summary, PointSummary):
        return "Evaluated at the given values, with no search." if summary.evaluated else "Converged."
    diagnostics = summary.diagnostics
    ess = f", ESS at least {diagnostics.min_ess:,.0f}" if summary.parameters else ""
    divergences = counted(diagnostics.divergences, "divergence")
    return f"Converged: R-hat at most {diagnostics.max_rhat:.3f}{ess}, {divergences}."


def method_title(fitted: Fitted) -> str:
    method, summary = fitted.provenance.method, fitted.summary
    if isinstance(summary, PosteriorSummary) or summary.laplace is None:
        return METHODS[method].title
    if method == "ml":
        return f"{METHODS[method].title} ({'Laplace' if summary.laplace else 'FOCEI'})"
    return METHODS[method_used(method, summary.laplace)].title


def method_line(fitted: Fitted) -> str:
    summary, parts = fitted.summary, []
    if isinstance(summary, PosteriorSummary):
        source = " from the priors alone" if summary.prior_only else ""
        parts.append(f"{counted(summary.diagnostics.chains, 'chain')} of {summary.diagnostics.draws:,} draws{source}")
    elif summary.bootstrap:
        parts.append(f"intervals from {counted(summary.bootstrap.resamples - summary.bootstrap.failures, 'resample')}")
    elif summary.errors:
        parts.append(_ERRORS[summary.errors])
    parts += [f"seed {fitted.seed}", f"{sum(fitted.provenance.seconds.values()):.2f} s"]
    return f"{method_title(fitted)}: {', '.join(parts)}"


def _data_line(data: DataSummary) -> str:
    others = {"censored": data.rows_censored, "left out": data.rows_left_out}
    counts = [counted(data.rows, "observation"), *(f"{count:,} {word}" for word, count in others.items() if count)]
    groups = [f"{counted(size, 'level')} of {name}" for name, size in data.groups.items()]
    return f"Data: {'; '.join([', '.join(counts), *groups])}"


def _totals(summary: PointSummary) -> dict[str, str]:
    totals = {
        "Objective": summary.objective,
        "Residual sum of squares": summary.rss,
        "AIC": summary.aic,
        "BIC": summary.bic,
    }
    shown = {title: number(value, 6) for title, value in totals.items() if value is not None and not math.isnan(value)}
    if summary.objective_se is not None:
        shown["Objective"] += f" (Monte Carlo error {number(summary.objective_se, 2)})"
    return shown


def _totals_line(fitted: Fitted) -> str:
    if isinstance(summary := fitted.summary, PosteriorSummary):
        return ""
    cells = [f"{title} {value}" for title, value in _totals(summary).items()]
    if (condition := summary.diagnostics.condition_number) is not None:
        cells.append(f"condition number {number(condition)}")
    return "; ".join(cells)


def _facts(fitted: Fitted) -> dict[str, str]:
    data, summary = fitted.data, fitted.summary
    counts = {"Observations": data.rows, "Censored": data.rows_censored, "Left out": data.rows_left_out}
    counts |= {f"Levels of {name}": size for name, size in data.groups.items()}
    facts = {name: f"{count:,}" for name, count in counts.items() if count} | {"Method": method_title(fitted)}
    if isinstance(summary, PointSummary):
        facts |= _totals(summary)
    elif summary.parameters:
        facts["Largest R-hat"] = f"{summary.diagnostics.max_rhat:.3f}"
        facts["Least ESS"] = f"{summary.diagnostics.min_ess:,.0f}"
        facts["Divergences"] = f"{summary.diagnostics.divergences:,}"
    return facts


def _add_estimates(section: Section, fitted: Fitted, full: bool) -> None:
    parameters = dict(readable_row(name, row) for name, row in fitted.summary.parameters.items())
    ends = {"lower": f"{50 * (1 - fitted.level):.4g}%", "upper": f"{50 * (1 + fitted.level):.4g}%"}
    if fitted.is_posterior:
        titles = {"mean": "mean", "sd": "sd", "median": "median", **ends}
        titles |= {"rhat": "R-hat", "ess_bulk": "bulk ESS", "ess_tail": "tail ESS"}
    else:
        titles = {"estimate": "estimate", "se": "se", **ends}
    for key, title in {"cv_percent": "CV%", "shrinkage_percent": "shrinkage%"}.items():
        if any(getattr(row, key, None) is not None for row in parameters.values()):
            titles[key] = title
    rows = []
    for kind, heading in _KINDS.items():
        if names := [name for name, row in parameters.items() if row.kind == kind]:
            rows.append([heading])
            rows += [[_entry(fitted, name, full), *(_cell(key, parameters[name]) for key in titles)] for name in names]
    section.table(["", *titles.values()], rows, grouped=True)


def is_readable(link: str, natural: Iterable[float]) -> bool:
    least, most = _READABLE[link]
    return not any(value < least or value > most for value in natural)


def readable_row(name: str, row: PosteriorRow | PointRow) -> tuple[str, PosteriorRow | PointRow]:
    """An intercept far outside the data is shown on its link's scale."""
    if (linked := row.linked) is None or is_readable(linked.link, (row.estimate, row.lower, row.upper)):
        return name, row
    name, row = f"{linked.link}({name})", replace(row, lower=linked.lower, upper=linked.upper)
    if isinstance(row, PointRow):
        return name, replace(row, estimate=linked.estimate, se=linked.se)
    assert linked.median is not None
    return name, replace(row, mean=linked.estimate, sd=linked.se, median=linked.median)


def _cell(key: str, row: PosteriorRow | PointRow) -> str:
    if (value := getattr(row, key)) is None:
        return ""
    if math.isnan(value):
        return "-"
    if key == "rhat":
        return f"{value:.3f}"
    if key in _WHOLE_NUMBERS:
        return f"{value:z.0f}" if value < 1e7 else number(value)
    return number(value, 3 if key in ("sd", "se") else _digits(row))


def _digits(row: PosteriorRow | PointRow) -> int:
    """Enough significant figures to show the uncertainty."""
    centre = abs(row.median if isinstance(row, PosteriorRow) else row.estimate)
    return next((digits for digits in range(3, 7) if row.se * 10 ** (digits - 1.5) > centre), 7) if row.se > 0 else 4


def _add_unknowns(section: Section, summary: PosteriorSummary | PointSummary, full: bool) -> None:
    """How the subjects fall into latent classes, with each one's chances on a `full` page, and the blanks filled."""
    for name, levels in (summary.classes or {}).items():
        if not levels:
            continue
        labels, chances = list(next(iter(levels.values()))), [list(each.values()) for each in levels.values()]
        likeliest = [each.index(max(each)) for each in chances]
        rows = [
            [f"{name} = {label}", f"{fmean(each[k] for each in chances):.1%}", f"{likeliest.count(k):,}"]
            for k, label in enumerate(labels)
        ]
        section.table(["Classes", "mean chance", "likeliest for"], rows, grouped=True)
        if full and len(levels) <= _MOST_LISTED:
            rows = [[level, *(f"{x:.1%}" for x in each)] for level, each in zip(levels, chances, strict=True)]
            section.table(["Chance of", *(f"{name} = {label}" for label in labels)], rows, grouped=True)
    rows = [
        [name, f"{len(values):,}", number(fmean(x.mean for x in values)), number(fmean(x.sd for x in values), 3)]
        for name, levels in (summary.imputed or {}).items()
        if (values := list(levels.values()))
    ]
    if rows:
        section.table(["Imputed", "blanks", "mean", "sd of each"], rows, grouped=True)


def _add_solutions(section: Section, fitted: Fitted, full: bool) -> None:
    """Other modes or optima beside the reported one."""
    summary = fitted.summary
    solutions = summary.modes if isinstance(summary, PosteriorSummary) else summary.solutions
    if len(solutions) > 1:
        share = "share of the mass" if isinstance(summary, PosteriorSummary) else "share of starts"
        values = solutions[0].parameters
        shown = {name: readable_row(name, row)[0] for name, row in summary.parameters.items() if name in values}
        names = [label if label in values else name for name, label in shown.items()]
        rows = [
            [_entry(fitted, name, full), *(number(each.parameters[name], 4) for each in solutions)] for name in names
        ]
        if isinstance(summary, PointSummary):
            rows.append(_objectives(summary))
        rows.append([share, *(f"{each.share:.0%}" for each in solutions)])
        section.table(["Solutions", "reported", *("other" for _ in solutions[1:])], rows, grouped=True)


def _objectives(summary: PointSummary) -> list[str]:
    reported = summary.solutions[0].deviance
    title, first = ("-2 log-likelihood", reported) if summary.objective is None else ("objective", summary.objective)
    return [title, *(f"{first + each.deviance - reported:.3f}" for each in summary.solutions)]


def _add_priors(section: Section, fitted: Fitted, full: bool) -> None:
    rows = [
        [_entry(fitted, name, full), f"~ {row.prior}", "default" if row.default_prior else ""]
        for name, row in fitted.summary.parameters.items()
        if isinstance(row, PosteriorRow) and row.prior is not None
    ]
    rows += [[_entry(fitted, name, full), f"= {value:g}", "fixed"] for name, value in fitted.data.fixed.items()]
    section.table(["Priors" if fitted.is_posterior else "Held", "", ""], rows, left=3, grouped=True)
