"""Kaplan and Meier's curves against their simulated bands."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.engine.model.responses import Response
from clinfit.language import columns_in
from clinfit.pages import style
from clinfit.population.check.findings import Topic
from clinfit.population.check.kaplan_meier import EventHistory
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import MOST_PANELS, Captioned, PlotGroup, in_report
from clinfit.population.fitted.spans import event_lines, follow_up_of
from clinfit.support.errors import ClinfitError

FIRST_DOSE = "first dose"

_MOST_DOSE_GROUPS = 6
_MOST_SPLITS = 3  # in the report


class SurvivalPlots(PlotGroup):
    def survival(self, *, by: str | None = None, level: float = 0.95) -> Figure:
        """Each `Surv` line's Kaplan-Meier curve over its simulated band. `by` may be "first dose" too."""
        if not (histories := self._examination.event_histories):
            raise ClinfitError("This plot needs a `Surv` line, whose hazard does not depend on `previous(...)`.")
        shown = []
        for history in histories:
            codes, labels = self._strata(by, history.rows)
            shown += [(history, codes == code, label) for code, label in enumerate(labels) if (codes == code).any()]
        if len(shown) > MOST_PANELS:
            raise ClinfitError(f"That makes {len(shown):,} panels, and this plot shows at most {MOST_PANELS}.")
        across = 3 if len(shown) in (3, 5, 6) or len(shown) > 8 else 2
        height = 3.2 if len(shown) == 1 else 2.2
        time = str(self._labels.time)
        grid = canvas.panels(
            len(shown), across, height, xlabel=time, ylabel="free of the event", has_legend=True, gaps=(0.55, 0.6)
        )
        with grid as (figure, every):
            lowest = min(_draw(axes, *each[:2], level) for axes, each in zip(every, shown, strict=True))
            for axes, (history, _, label) in zip(every, shown, strict=True):
                axes.set(xlim=history.edges[[0, -1]], ylim=(lowest - 0.03 * (1 - lowest), 1 + 0.03 * (1 - lowest)))
                names = [self._labels.of(history.label).name] if len(histories) > 1 or not label else []
                canvas.title(axes, ", ".join(filter(None, [label, *names])))
        return figure

    def _strata(self, by: str | None, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        if by != FIRST_DOSE or not self._model.has_records:
            return self._examination.strata(by, rows)
        doses, codes = np.unique(self._first_doses()[rows], return_inverse=True)
        return codes, [f"{FIRST_DOSE} {self._labels.dose.amount(dose)}" if dose else "no dose" for dose in doses]

    def _first_doses(self) -> np.ndarray:
        """By row, its subject's."""
        records = self._model.records
        first, by_row = np.zeros(records.subject.max() + 1), np.zeros(len(self._model.table))
        first[records.subject[records.is_dose][::-1]] = records.amount[records.is_dose][::-1]
        by_row[records.row] = first[records.subject]
        return by_row

    @in_report(Topic.PREDICTIVE)
    def _survival_in_report(self) -> Captioned:
        if not self._examination.event_histories:
            return
        lines = event_lines(self._model)
        caption = (
            "Kaplan and Meier's curve, over the band that holds 95% of its simulations for the same people at risk. "
            "Any other kind of event counts as censoring."
        )
        if any(follow_up_of(line).left is not None for line in lines):
            caption += " An event within an interval is placed there by the model, which flatters the fit."
        yield self.survival(), caption
        for by in [] if self._fitted.prior_only else self._splits(lines)[:_MOST_SPLITS]:
            if len(lines) * len(self._strata(by, self._examination.event_histories[0].rows)[1]) <= MOST_PANELS:
                yield self.survival(by=by), f"The same check by {self._labels.column(by).name}."

    def _splits(self, lines: list[Response]) -> list[str]:
        """What the hazards depend on, and could depend on in another way."""
        names = columns_in([node for line in lines for node in line.law.nodes])
        names = [name for name in names if self._model.table.frame[name].n_unique() > 1]
        follows_doses = any(follow_up_of(line).is_along_records for line in lines)
        if follows_doses and 1 < len(np.unique(self._first_doses())) <= _MOST_DOSE_GROUPS:
            return [FIRST_DOSE, *names]
        return names


def _draw(axes: Axes, history: EventHistory, chosen: np.ndarray, level: float) -> float:
    """Returns the lowest value drawn."""
    curve, first = history.check(chosen, level).curve, history.edges[0]
    times, lower, median, upper = np.transpose(
        [(first, 1, 1, 1), *((p.time, p.lower, p.median, p.upper) for p in curve)]
    )
    axes.fill_between(times, lower, upper, color=style.BLUE, alpha=0.25, linewidth=0, label=f"simulated {level:.0%}")
    axes.plot(times, median, color=style.BLUE, linewidth=1, label="simulated median")
    at, steps = history.kaplan_meier(chosen)
    heights = np.append(1, steps)
    x = [first, *at, history.stop[chosen].max()]
    axes.step(x, [*heights, heights[-1]], where="post", color=style.INK, linewidth=1.2, label="the study")
    return min(lower.min(), heights[-1], 0.99)
