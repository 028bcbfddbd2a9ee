"""How much work a fit expects and may do, counted so that it ends at the same place on any machine."""

import math
from dataclasses import dataclass

from clinfit.support.errors import ClinfitError


class EffortSpentError(ClinfitError):
    """A fit has made all the searches that it was allowed."""


@dataclass
class Effort:
    """In searches for all the subjects' modes, each of which is one evaluation of the objective."""

    expected: float = math.inf  # a short job does not repay optimised code
    most: float = math.inf
    spent: int = 0

    def spend(self) -> None:
        self.spent += 1
        if self.spent > self.most:
            raise EffortSpentError(f"It had not settled after {self.most:,} evaluations.")
