"""A likelihood that the model writes out itself, as in `y ~ log_density(y*eta - log1p(exp(eta)))`."""

import math
from dataclasses import dataclass
from typing import Any

from clinfit.engine.model.families.curvature import observed_information
from clinfit.engine.model.families.family import Distribution, Information, family
from clinfit.graph import Node, as_node


@family("log_density")
@dataclass
class OwnDensity(Distribution):
    """`value` reads the response as it does any other column."""

    value: Any
    is_only_a_density = has_rough_information = True
    has_quantiles = False

    def curve(self) -> Node:
        return as_node(math.nan)

    def signal(self) -> list[Node]:
        return [self.value]

    def log_density(self, y: Node) -> Node:
        return self.value

    def information(self) -> Information:
        return observed_information(self.value)
