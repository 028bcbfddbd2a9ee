"""What the feedback page says to a reader who has not seen the manual."""

from clinfit.pages.page import Section
from clinfit.risk.formatting import exact_percent
from clinfit.risk.simulation.findings import FeedbackFindings
from clinfit.risk.simulation.loop import LAST_YEARS
from clinfit.risk.simulation.options import Setting
from clinfit.support.text import counted, listed

INFLUENCES = {
    "frailty": "a risk factor that clinicians see and act on, but the registry does not record",
    "judgement": "noise in the clinicians' view of a patient's risk, which changes the decision but not the outcome",
    "surgeon": "how much surgeons differ in their readiness to operate, which is recorded and changes no risk",
    "explore": "the chance that a patient is operated on whatever the rule says",
    "ridge": "the strength of a penalty that shrinks the score's slopes at each refit",
}
MEASURES = (
    "Risk error is the mean distance between the final score's risk and the true one, over all candidates: 0.05 is 5 "
    "percentage points. Expected / true is the deaths that it predicts for them over those that would occur, and "
    f"should be 1. A run is locked out if its score refused everyone for the last {LAST_YEARS} years, so that no new "
    "data could correct it. The control operates on all of the same candidates. ± is the Monte Carlo error, which "
    "more runs reduce."
)
REMEDIES = [
    "Exploration: a random share of candidates are operated on whatever the rule says. Weighted, those that the rule "
    "had refused stand in for all the refused. As a hold-out, the score learns from that share and from year 1 "
    "alone. It means operating against advice, so it is a yardstick more than a proposal.",
    "Propensity: each patient operated on is weighted by 1 over the chance of an operation, as estimated from what is "
    "recorded. It cannot allow for frailty.",
    "Selection model: Heckman's joint model of who is operated on and who dies. It needs the records of those turned "
    "down, and an instrument: something that sways the decision but not the outcome, such as a bolder surgeon.",
]
LEFT_OUT = [
    "Referral: every candidate reaches the surgeon, whatever the score has said of others.",
    "The choice between treatments: there is one operation, and no outcome for those who do without.",
    "Change: the true risks and the case mix stay the same, and the score has the right form.",
]


def describe_simulation(section: Section, findings: FeedbackFindings, full: bool) -> None:
    """A terminal explains only the influences that are at work."""
    setting, predictors = findings.setting, listed(list(findings.coefficients)[1:])
    source = "are invented, and uniform from 0 to 1"
    if findings.case_mix:
        source = "are drawn from the given table, and the given score is the truth"
    section.paragraph(
        "A hospital's risk score for death after an operation is fitted to its registry, which holds only the "
        f"patients operated on. In year 1 those are all {setting.seen_by(1):,} candidates. {_later_years(setting)} "
        f"The score's predictors ({predictors}) {source}. The figures are means over {findings.replicates:,} runs of "
        f"{counted(setting.years, 'year')}."
    )
    swept = findings.sweep.option if findings.sweep else None
    shown = [name for name in INFLUENCES if full or getattr(setting, name) or name == swept]
    section.bullets((f"{name.capitalize()} ({getattr(setting, name):g}): {INFLUENCES[name]}." for name in shown), "- ")
    if {"frailty", "judgement", "surgeon"}.intersection(shown):
        section.paragraph("Frailty, judgement and surgeon are sds of the logit, where 1 multiplies the odds by 2.7.")


def _later_years(setting: Setting) -> str:
    refits = "every year" if setting.refit_every == 1 else f"every {setting.refit_every} years"
    rule = f"those whose assessed risk is {setting.operate} {exact_percent(setting.cutoff)}"
    chosen = "all of them" if setting.operate == "all" else rule
    return f"Then {setting.per_year:,} come each year, {chosen} are operated on, and the score is refitted {refits}."
