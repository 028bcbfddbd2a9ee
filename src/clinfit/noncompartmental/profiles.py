"""A profile: the samples that follow one dose, and what is known of that dose."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.noncompartmental.samples import Samples
from clinfit.records.route_words import Route

NEEDS_GROUPS = "Name the columns that tell profiles apart, with --subject and --by."


@dataclass(frozen=True)
class Administration:
    """All that is given at one moment, and what went before it. NaN stands for what is not known."""

    route: Route  # `bolus` if any part is one, since the level then jumps
    amount: float = math.nan
    duration: float = 0.0  # until the last infusion ends
    mean_input_time: float = 0.0  # of the drug that goes into a vein
    since_earlier_dose: float = math.inf  # from the end of any infusion
    interval: float = math.nan  # of the run of equal doses that this one belongs to
    repeated_for: float = 0.0  # since that run began; infinite where a steady state is stated
    remark: str = ""


@dataclass(frozen=True)
class Obstacle:
    """Why a profile cannot be analysed, as in `two levels at time 1`, and what to do if most are like it."""

    reason: str
    advice: str = NEEDS_GROUPS


@dataclass(frozen=True)
class Profile:
    """Samples in order of the time since the dose."""

    time: np.ndarray
    level: np.ndarray  # 0 where it is below the limit
    is_below: np.ndarray
    is_chosen: np.ndarray  # for the terminal slope
    is_excluded: np.ndarray  # from it
    dose: Administration
    predose: float  # the level just before the dose, or NaN
    obstacle: Obstacle | None
    row: int  # one of the table's, for the subject and the period
    dose_time: float = math.nan  # where records give it
    period: int = 1  # a reset starts the next

    @classmethod
    def of(
        cls,
        samples: Samples,
        rows: np.ndarray,
        dose: Administration,
        predose: float,
        row: int,
        dose_time: float = math.nan,
    ) -> "Profile":
        rows = rows[np.argsort(samples.time[rows], kind="stable")]
        time, obstacle = samples.time[rows], None
        for tie in np.flatnonzero(np.diff(time) == 0)[:1]:
            first, second = map(samples.table.row_name, rows[tie : tie + 2])
            obstacle = Obstacle(f"two levels at time {time[tie]:g}, in {first} and {second}")
        elapsed = time if math.isnan(dose_time) else time - dose_time
        marks = samples.is_below[rows], samples.is_chosen[rows], samples.is_excluded[rows]
        return cls(elapsed, samples.level[rows], *marks, dose, predose, obstacle, row, dose_time)


def split_by(positions: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """The positions that share each key, in the order of the keys."""
    order = np.argsort(keys, kind="stable")
    return np.split(positions[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
