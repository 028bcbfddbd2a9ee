"""The explanation, the plot and the models of a ranking of fits."""

from difflib import ndiff

import numpy as np

from clinfit.pages import style
from clinfit.pages.page import Section
from clinfit.population.check.plots import canvas


def explain_ranking(
    section: Section, differences: dict[str, tuple[float, float]], left_out: str | None, has_tests: bool
) -> None:
    """Each fit has a difference from the first, and its standard error: in elpd, or with nothing `left_out` in AIC."""
    if left_out:
        section.paragraph(
            f"elpd is the log density that a model gives each {left_out} when fitted to all the others, summed. So it "
            f"rewards prediction, and not a close fit. Where one {left_out} weighs too much for that to be "
            "approximated (it has a large Pareto shape), it is counted as unreliable. The difference is from the first "
            "fit, and se is its standard error."
        )
    else:
        section.paragraph(
            "AIC is -2 times the log-likelihood, plus 2 for each parameter; BIC charges more for each. The difference "
            "is in AIC, from the first fit, and se is its standard error."
        )
    (best, *names), (centres, errors) = differences, np.transpose(list(differences.values())[1:])
    with style.figure(height=1 + 0.3 * len(names)) as figure:
        axes, places = figure.subplots(), range(len(names))
        axes.axvline(0, color=style.GREY, linewidth=0.8, linestyle="--")
        axes.hlines(places, centres - 2 * errors, centres + 2 * errors, color=style.BLUE)
        axes.plot(centres, places, "o", color=style.BLUE)
        axes.set_yticks(places, [canvas.short(name) for name in names])
        axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"Difference in {'elpd' if left_out else 'AIC'}")
    caption = f"Each fit against `{best}`, with two standard errors each way. A line that crosses 0 is no clear loss"
    caption += ", except where one model includes the other: there the test above decides." if has_tests else "."
    section.figure(figure, caption)


def add_models(section: Section, models: dict[str, str]) -> None:
    """The first fit's model in full, and the lines by which each other differs from it."""
    (best, first), *others = ((name, text.strip().splitlines()) for name, text in models.items())
    section.subheading(best).code("\n".join(first))
    for name, lines in others:
        changes = [line for line in ndiff(first, lines) if line[0] in "+-" and line[1:].strip()]
        account = f"It lacks the lines of `{best}` marked -, and has those marked +." if changes else "The same text."
        section.subheading(name).paragraph(account).code("\n".join(changes))
