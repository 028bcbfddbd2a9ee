"""Each fitted subject's risk of an event by a time, for a contrast to average."""

from dataclasses import replace

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.risk_windows import subjects_at_risk, windows_of
from clinfit.engine.model.responses import Response
from clinfit.graph.functions import add_up
from clinfit.language.expressions import judge_rows
from clinfit.population.contrast.means import Averaged, ByDraw
from clinfit.population.contrast.settings import SetModel
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import with_plain_time
from clinfit.population.fitted.spans import competing_sets, event_lines, follow_up_of
from clinfit.population.predict.risk_paths import People, RiskPaths
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted, listed

_COST_OF_AN_INTEGRAL = 10  # in rows


class MeanRisk(Averaged):
    """With competing lines, the risk is the cumulative incidence."""

    def __init__(self, fitted: Fitted, time: float, wanted: str | int | None, over: str | None) -> None:
        model = with_plain_time(fitted.model)
        line = _chosen_line(model, wanted)
        [lines] = (each for each in competing_sets(model) if line in each)
        self._places, self._cause = [model.responses.index(each) for each in lines], lines.index(line)
        self.label, self.curve, self._time = line.label, add_up(each.curve for each in lines), time

        people, windows = People.of(model, line), windows_of(model, follow_up_of(line))
        cases = fitted.prepared.observations.by_response[model.responses.index(line)].cases
        weights = _highest_by_person(model, line, people, cases)
        if over is not None:
            weights *= judge_rows(fitted.model.table, over)[people.first_rows] == 1
            if not weights.any():
                raise ClinfitError(f"No fitted subject of `{self.label}` has `{over}` on its first row.")
        people = people.take(np.flatnonzero(weights))
        self.rows, self.weights = people.first_rows, weights[weights > 0]

        # One who enters late would otherwise count as safe until then.
        is_first, first = np.diff(people.person, prepend=-1) != 0, float(people.start.min())
        if time <= first:
            raise ClinfitError(f"--time must be after {first:g}, when the first subject is at risk.")
        self._people = replace(people, start=np.where(is_first, first, people.start))
        ends = _highest_by_person(model, line, people, np.where(cases > 0, windows.stop, 0))
        rivals = [each.label for each in lines if each is not line]
        self.notes = [f"This is its cumulative incidence, beside {listed(rivals)}."] if rivals else []
        if first > 0 or (people.start[is_first] > first).any():
            self.notes.append(f"Every subject's risk counts from {first:g}, the earliest entry.")
        if time > ends.max():
            self.notes.append(f"The time {time:g} lies beyond the longest follow-up, which is {ends.max():g}.")
        if follow_up_of(line).links_rows and (early := int((ends < time).sum())):
            self.notes.append(
                f"For {counted(early, 'subject')}, the follow-up ends before {time:g}. The last covariates then hold"
                + (", and there are no doses but the table's." if model.has_records else ".")
            )

    def under(self, setting: SetModel) -> tuple[ByDraw, int]:
        model = with_plain_time(setting.model)
        lines = [model.responses[place] for place in self._places]
        paths = RiskPaths(model, lines, self._people, np.array([self._time]), given=0)

        def risks(parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
            outcomes = paths.over(parameters, effects)[1][..., 0]
            return 1 - outcomes[..., 0] if len(lines) == 1 else outcomes[..., 1 + self._cause]

        return risks, paths.size * _COST_OF_AN_INTEGRAL


def _chosen_line(model: Model, wanted: str | int | None) -> Response:
    """The first `Surv` line, or one named by its label or its position among them."""
    if not (lines := event_lines(model)):
        raise ClinfitError("--time is for the risk of an event, and this model has no `Surv` line.")
    for number, line in enumerate(lines, start=1):
        if str(wanted or 1).replace(" ", "") in (str(number), line.label.replace(" ", "")):
            return line
    known = ", ".join(f"{number} `{line.label}`" for number, line in enumerate(lines, start=1))
    raise ClinfitError(f"With --time, --response names a `Surv` line, and `{wanted}` is none. They are: {known}.")


def _highest_by_person(model: Model, line: Response, people: People, values: np.ndarray) -> np.ndarray:
    """Each person's highest of some values by row. Along records, `people` holds only each subject's first row."""
    if follow_up_of(line).is_along_records:
        subject = subjects_at_risk(model)
        assert subject is not None
        highest = np.zeros(subject.max() + 1)
        np.maximum.at(highest, subject, values)
        return highest[subject[people.first_rows]]
    return np.maximum.reduceat(values[people.row], np.flatnonzero(np.diff(people.person, prepend=-1)))
