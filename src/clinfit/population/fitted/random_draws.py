"""Random effects for new subjects, and random responses around a curve."""

import math
from collections.abc import Sequence

import numpy as np

from clinfit.engine.model.covariances import covariance_root
from clinfit.engine.model.families.laws import draw
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import Response
from clinfit.graph import Node, evaluate, symbol
from clinfit.language.expressions import cell_reader

_DRAWN = symbol("drawn", "y")


class QuickGenerator(np.random.Generator):
    """A generator whose normal draws take a third of the time, by Box and Muller's method in single precision.

    They have seven digits and reach 6.7 sds, which is ample for replicates that are only ranked.
    """

    def __init__(self, seed: Sequence[int]) -> None:
        super().__init__(np.random.PCG64(seed))

    def standard_normal(self, size: tuple[int, ...]) -> np.ndarray:  # type: ignore[override]
        count = math.prod(size)
        bits = self.bit_generator.random_raw((count + 1) // 2).view(np.uint32)
        shares, turns = (bits.astype(np.float32).reshape(2, -1) + 0.5) * 2.0**-32
        radius, angle = np.sqrt(-2 * np.log(shares)), 2 * math.pi * turns
        return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], dtype=float)[:count].reshape(size)


def draw_effects(model: Model, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fresh effects for every level of every grouping: one vector for each row of `parameters`."""
    effects = rng.standard_normal((len(parameters), model.effect_count))
    for block in model.blocks:
        where = slice(model.effect_slices[block.effects[0]].start, model.effect_slices[block.effects[-1]].stop)
        normals = effects[:, where].reshape(len(parameters), len(block.effects), -1)
        effects[:, where] = (covariance_root(model, [block], parameters) @ normals).reshape(len(parameters), -1)
    return effects


def noise_nodes(response: Response) -> list[Node]:
    """What `draw_response` needs computed on each row."""
    law = response.law
    if law.distribution.is_only_a_density:
        raise response.source.right.error(
            f"`{law.family.name}` says how likely a value is, but not how to draw one, so `{response.label}` cannot be "
            "simulated. Name a distribution in its place."
        )
    return [*law.distribution.args, *law.truncation]


def draw_response(
    model: Model, response: Response, values: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Draws on the column's own scale, given the values of `noise_nodes` with the rows as their last axis.

    NaN where those values are not a distribution's.
    """
    law = response.law
    count = len(law.distribution.args)
    args, bounds = values[:count], iter(values[count:])
    lower, upper = (None if bound is None else next(bounds) for bound in (law.lower, law.upper))
    is_valid = ~np.any([np.isnan(arg) for arg in args], axis=0) & law.distribution.with_args(args).is_valid()
    if has_gaps := not is_valid.all():
        args = [np.where(is_valid, arg, 1) for arg in args]
    with np.errstate(all="ignore"):
        drawn = np.asarray(draw(law.distribution.with_args(args), lower, upper, rng, is_valid.shape), dtype=float)
    if has_gaps:
        drawn = np.where(is_valid, drawn, np.nan)
    cells = cell_reader(model.table)
    return evaluate([response.untransformed(_DRAWN)], lambda leaf: drawn if leaf is _DRAWN else cells(leaf))[0]
