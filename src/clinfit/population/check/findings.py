"""What each check found, and its section of the page. The fields are the keys of the JSON."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from clinfit.engine.inference.summaries import PointSummary
from clinfit.engine.model.labels import Labels
from clinfit.engine.model.latents import BY_ROW
from clinfit.pages.page import Section
from clinfit.population.check.examination import Examination
from clinfit.population.check.kaplan_meier import SurvivalCheck
from clinfit.population.check.loo import LooSummary
from clinfit.population.check.options import CHECKS
from clinfit.population.check.priors import PriorWeight
from clinfit.population.check.tallies import Tally, tallied_responses
from clinfit.population.check.vpc import Misses
from clinfit.support.text import counted, number, percent

FEW_UNRELIABLE = 3  # Where subjects have effects of their own, more unreliable observations than this are usual.

_ABOUT_REPLICATES = (
    "A replicate is one simulation of the study, with new subjects. Each interval should hold about its own share of "
    "the observations, though a small study strays by chance. Some statistics miss their bands by chance too, so the "
    "last line is the test: under 1% is a sign of a wrong model."
)
_ABOUT_EVENTS = (
    "A replicate is one simulation of the study. The number of events should lie within the replicates' range. The "
    "last column is the share of replicates whose timing strays as far from the model's; under 1% is a sign of misfit."
)
_ABOUT_RESIDUALS = (
    "NPDE is an observation's rank among its simulations, as a normal score. CWRES is its distance from the "
    "population's prediction, and IWRES from its own subject's curve, both in sds. A positive residual means that the "
    "model predicts too low."
)
_ABOUT_SHRINKAGE = (
    "Shrinkage is how much less the subjects' estimated effects, or their residuals, spread than the model says. Over "
    "30%, each subject's data say little about its own value, and plots of those estimates can mislead."
)


class Topic(StrEnum):
    """The headings of the checks and the plots, in the order of a fit's report."""

    CURVES = "Data and fit"
    CONDITIONAL = "Conditional effects"
    PREDICTIVE = "Predictive check"
    RESIDUALS = "Residuals"
    EFFECTS = "Group effects"
    LEAVING_OUT = "Leave-one-out"
    PRIORS = "Against the prior"
    SAMPLING = "Sampling"


@dataclass(frozen=True)
class BinStatistic:
    """One statistic of the study in one bin, and the band that the replicates give it."""

    response: str
    x: float
    statistic: str
    observed: float
    lower: float
    median: float
    upper: float


@dataclass(frozen=True)
class PredictiveCheck:
    replicates: int
    failed: float  # the share of simulated values that could not be computed
    coverage: dict[str, float]  # the share of observations in each prediction interval
    axis: str
    statistics: int
    outside: int  # how many statistics lie outside their bands
    p: float  # the share of replicates with as many
    bins: list[BinStatistic]

    @classmethod
    def of(cls, examination: Examination) -> "PredictiveCheck":
        errors, panels, labels = examination.prediction_errors, examination.panels(), examination.data.labels
        bins = [
            BinStatistic(labels[panel.response], x, name, panel.observed[line, place], *panel.simulated[:, line, place])
            for panel in panels
            for place, x in enumerate(panel.centres)
            for line, name in enumerate(panel.names)
            if np.isfinite(panel.observed[line, place])
        ]
        coverage = {f"{level}%": _covered(errors.ranks, examination.count, level / 100) for level in (50, 90, 95)}
        misses, axis = Misses.of(panels), examination.default_axis
        return cls(examination.count, errors.failed, coverage, axis, misses.statistics, misses.outside, misses.p, bins)

    def section(self, prior_only: bool) -> Section:
        rows = [[f"observations in the {level} interval", f"{share:.0%}"] for level, share in self.coverage.items()]
        rows.append(["binned statistics outside their 95% bands", f"{self.outside} of {self.statistics}"])
        rows.append(["replicates with as many outside", f"{self.p:.1%}"])
        title = f"{'Prior predictive' if prior_only else 'Predictive'} check, {counted(self.replicates, 'replicate')}"
        return Section(Topic.PREDICTIVE).table([title, ""], rows, grouped=True)


@dataclass(frozen=True)
class ResidualSummary:
    mean: float
    sd: float
    beyond_2: float
    count: int

    @classmethod
    def of(cls, residuals: np.ndarray) -> "ResidualSummary | None":
        if len(finite := residuals[np.isfinite(residuals)]) < 2:
            return None
        return cls(finite.mean(), finite.std(ddof=1), np.mean(np.abs(finite) > 2), len(finite))


@dataclass(frozen=True)
class ResidualCheck:
    npde: ResidualSummary | None
    cwres: ResidualSummary | None
    iwres: ResidualSummary | None

    @classmethod
    def of(cls, examination: Examination) -> "ResidualCheck":
        return cls(*map(ResidualSummary.of, (examination.npde, examination.cwres, examination.centre.iwres)))

    def section(self) -> Section:
        """IWRES is left out: it shrinks, and the table of shrinkage says by how much."""
        kinds = {"NPDE": self.npde, "CWRES": self.cwres}
        if rows := [[name, f"{r.mean:z.2f}", f"{r.sd:.2f}", f"{r.beyond_2:.1%}"] for name, r in kinds.items() if r]:
            rows.append(["ideal", "0.00", "1.00", "4.6%"])
        return Section(Topic.RESIDUALS).table(["Residuals", "mean", "sd", "beyond ±2"], rows, grouped=True)


@dataclass(frozen=True)
class CheckFindings:
    """A check that was not asked for, or does not apply to this kind of fit, is None."""

    method: str
    rows: int
    aic: float | None
    bic: float | None
    prior_only: bool
    converged: bool
    seed: int
    subject: str | None
    loo: LooSummary | None
    subject_loo: LooSummary | None
    residuals: ResidualCheck | None
    predictive: PredictiveCheck | None
    survival: list[SurvivalCheck] | None
    tallies: list[Tally]  # of the counts and the ordered categories
    shrinkage: dict[str, float] | None
    priors: dict[str, PriorWeight] | None
    notes: list[str]  # the limits of the checks themselves, which say little about the model

    @classmethod
    def of(cls, examination: Examination, only: Collection[str] = ()) -> "CheckFindings":
        fitted, wanted = examination.fitted, _applicable(examination, only)
        loo = examination.loo.summary() if "loo" in wanted else None
        by_subject = examination.subject_loo.summary() if "subjects" in wanted and examination.subject_loo else None
        units = {"observation": loo, "subject": by_subject}
        histories = examination.event_histories if "predictive" in wanted else []
        return cls(
            fitted.provenance.method,
            fitted.data.rows,
            fitted.summary.aic if isinstance(fitted.summary, PointSummary) else None,
            fitted.summary.bic if isinstance(fitted.summary, PointSummary) else None,
            fitted.prior_only,
            fitted.converged,
            examination.seed,
            examination.scored.subject_name,
            loo,
            by_subject,
            ResidualCheck.of(examination) if "residuals" in wanted and examination.has_residuals else None,
            PredictiveCheck.of(examination) if "predictive" in wanted and examination.has_residuals else None,
            [history.check() for history in histories] or None,
            [Tally.of(examination.replicates, n) for n in tallied_responses(examination) if "predictive" in wanted],
            examination.shrinkage if "residuals" in wanted else None,
            examination.priors if "priors" in wanted else None,
            [_unreliable(examination, unit, each) for unit, each in units.items() if each and each.unreliable],
        )

    @property
    def is_empty(self) -> bool:
        return not (self.loo or self.subject_loo or self.residuals or self.predictive or self.survival or self.priors)

    def sections(self, labels: Labels, full: bool) -> Iterator[Section]:
        """A section for each check. A full page has the fit's criteria already, and explains the tables."""

        def explained(section: Section, explanation: str) -> Section:
            return section.paragraph(explanation if full else "")

        if self.aic is not None and not full:
            criteria = f"AIC {number(self.aic, 6)}; BIC {number(self.bic, 6)}"
            yield Section("Criteria").paragraph(f"{criteria}. Leave-one-out needs a posterior, from --method nuts.")
        if self.loo or self.subject_loo:
            yield self._leaving_out_section(full)
        if self.predictive:
            explanation = "" if self.prior_only else _ABOUT_REPLICATES
            yield explained(self.predictive.section(self.prior_only), explanation)
        if self.survival:
            yield explained(_survival_section(self.survival, labels), _ABOUT_EVENTS)
        for tally in self.tallies:
            yield tally.section(Topic.PREDICTIVE)
        if self.residuals:
            yield explained(self.residuals.section(), _ABOUT_RESIDUALS)
        if self.shrinkage:
            rows = [[labels.beside(name, full).name, f"{round(share)}%"] for name, share in self.shrinkage.items()]
            yield explained(Section(Topic.EFFECTS).table(["Shrinkage", ""], rows, grouped=True), _ABOUT_SHRINKAGE)
        if self.priors:
            yield _priors_section(self.priors, labels, full)
        for note in self.notes:
            yield Section(Topic.LEAVING_OUT).paragraph(note)

    def _leaving_out_section(self, full: bool) -> Section:
        section, rows = Section(Topic.LEAVING_OUT), []
        for unit, loo in (("observation", self.loo), (self.subject, self.subject_loo)):
            if loo:
                refitted = f", {loo.refitted} refitted" if loo.refitted else ""
                totals = [*map(fixed_point, (loo.elpd, loo.se, loo.p)), f"{loo.max_pareto_k:.2f}"]
                name = "each whole row" if unit == BY_ROW else f"each {unit}"
                rows.append([name, *totals, f"{loo.unreliable:,} of {loo.count:,}{refitted}"])
        section.table(["Leaving out", "elpd", "se", "p", "largest Pareto k", "unreliable"], rows, grouped=True)
        if full:
            section.paragraph(
                "elpd says how well the model predicts what it was not shown; higher is better, and it means "
                "something only beside another model's. p is the effective number of parameters. Pareto k says how "
                "much the fit leans on one observation or subject; above about 0.7, its elpd is unreliable."
            )
        return section


def _covered(ranks: np.ndarray, replicates: int, level: float) -> float:
    """The share within a central interval. A rank on its edge counts in part, so that few replicates give no bias."""
    steps_inside = (level / 2 - np.abs(ranks - 0.5)) * (replicates + 1)
    return float(np.clip(steps_inside + 0.5, 0, 1).mean())


def _survival_section(checks: list[SurvivalCheck], labels: Labels) -> Section:
    rows = [
        [
            labels.of(each.response).name,
            f"{each.events:,}",
            f"{each.lower:,.0f} to {each.upper:,.0f}",
            f"{each.p_timing:.1%}",
        ]
        for each in checks
    ]
    header = ["Events", "observed", "95% of replicates", "replicates timed as badly"]
    return Section(Topic.PREDICTIVE).table(header, rows, grouped=True)


def _priors_section(priors: dict[str, PriorWeight], labels: Labels, full: bool) -> Section:
    section, rows = Section(Topic.PRIORS), []
    for name, weight in priors.items():
        moved = fixed_point(weight.prior_sensitivity, 2), fixed_point(weight.likelihood_sensitivity, 2)
        place = fixed_point(weight.prior_percentile), percent(weight.width_ratio)
        rows.append([labels.beside(name, full).name, *place, *moved])
    section.table([Topic.PRIORS, "percentile", "width", "moved by priors", "moved by data"], rows, grouped=True)
    if full:
        section.paragraph(
            "The percentile is where the posterior's median lies in the prior, and the width is the posterior's as a "
            "share of the prior's. The last two columns say how fast the posterior moves when all priors, or the "
            "likelihood, are raised to a power; under 0.05 is negligible."
        )
    return section


def fixed_point(value: float, decimals: int = 1) -> str:
    return "-" if np.isnan(value) else f"{value:.{decimals}f}"


def _applicable(examination: Examination, only: Collection[str]) -> set[str]:
    fitted, wanted = examination.fitted, set(only or CHECKS)
    if fitted.prior_only:
        wanted &= {"predictive"}
    elif not fitted.is_posterior or not (only or examination.can_leave_out):
        wanted &= {"predictive", "residuals"}
    if not wanted:
        examination.require_chains("That check")
        examination.require_data("That check")
    return wanted


def _unreliable(examination: Examination, unit: str, loo: LooSummary) -> str:
    note = (
        f"For {counted(loo.unreliable, unit)}, Pareto k is above {loo.pareto_limit:.2g}, so the elpd by {unit} is "
        "probably too high."
    )
    if unit == "observation" and examination.model.groupings and loo.unreliable > FEW_UNRELIABLE:
        return f"{note} That is usual with few observations a subject; compare models by subject."
    return note if examination.refit else f"{note} `check --refit` leaves them out for real."
