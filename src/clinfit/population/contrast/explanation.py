"""What the HTML page of a contrast says beyond its table."""

from clinfit.language.units import Label
from clinfit.pages.page import Page
from clinfit.population.exposure.summaries import MetricSummary
from clinfit.support.text import number


def explain_contrast(
    page: Page, quantity: Label, case: str, sides: list[str], difference: MetricSummary, level: float
) -> None:
    """Give the finding as the verdict, unless a doubt stands there, and say how the table was made."""
    centre, lower, upper = difference.centre, difference.lower, difference.upper
    if not page.verdict and centre is not None and lower is not None and upper is not None:
        page.verdict = (
            f"With {sides[0]} in place of {sides[1]}, the {quantity.name} changes by "
            f"{'+' if centre > 0 else ''}{quantity.amount(number(centre))} "
            f"({100 * level:g}% interval {number(lower)} to {number(upper)})."
        )
        if lower <= 0 <= upper:
            page.verdict += " That interval includes no change."
        page.tone = "caution" if page.reasons else "neutral"
    page.sections[0].paragraph(
        f"The model predicts each {case} twice, with {sides[0]} and with {sides[1]}, and each set of predictions is "
        "averaged. Other columns and the fitted group effects stay as they are. The difference and the ratio are of "
        f"the first mean against the second. The interval is for these {case}s, and not for another population. The "
        "contrast is a cause's effect only if the model holds everything that confounds it."
    )
