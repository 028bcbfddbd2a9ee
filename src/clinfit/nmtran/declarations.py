"""THETA, OMEGA and SIGMA as a model's parameters: its effects, and its `start`, `fix`, `lower` and `upper` lines."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations

import numpy as np

from clinfit.nmtran.initials import VarianceBlock, placed
from clinfit.nmtran.names import ModelNames
from clinfit.nmtran.printing import number_text
from clinfit.nmtran.stream import ControlStream


class Declarations:
    """The lines that declare the `needed` parameters. One that is only `shown` is held, as no data bear on it."""

    def __init__(
        self, stream: ControlStream, names: ModelNames, needed: Collection[str], shown: Collection[str]
    ) -> None:
        self.names, self.needed, self.shown = names, needed, shown
        self.values: dict[str, float] = {}  # of the model's own parameters
        self.stand_ins: dict[str, str | float] = {}  # for the others: a parameter of the model, or a number
        self.idle: list[str] = []  # the free ones that the model leaves out
        self._effects, self._settings = list[str](), list[str]()
        self._bounds: dict[tuple[str, float], list[str]] = defaultdict(list)
        for name, theta in zip(names.thetas, stream.initials.thetas, strict=True):
            self._add_plain(name, theta.initial, theta.is_fixed, theta.lower, theta.upper)
        for block, first, _ in placed(stream.initials.sigmas):
            if not block.is_same:
                self._add_residual_block(block, first)
        for number, (block, first, origin) in enumerate(placed(stream.initials.omegas), 1):
            self._add_effects(block, first, origin, f"block{number}")

    def lines(self) -> list[list[str]]:
        bounds = [f"{side} {' + '.join(names)} = {number_text(at)}" for (side, at), names in self._bounds.items()]
        return [self._effects, self._settings + sorted(bounds)]

    def _add_plain(self, name: str, value: float | None, is_fixed: bool, lower: float, upper: float) -> None:
        if name not in self.needed:
            self.stand_ins[name] = math.nan if value is None else value
            self.idle += [] if is_fixed else [name]
            if name in self.shown:
                self._settings.append(f"fix {name} = {number_text(value or 0)}")
            return
        self._set(name, value, is_fixed)
        for side, bound in (("lower", lower), ("upper", upper)):
            if math.isfinite(bound) and not is_fixed:
                self._bounds[side, bound].append(name)

    def _set(self, name: str, value: float | None, is_fixed: bool) -> None:
        if value is None:
            self._effects.append(f"{name} ~ 1")
            return
        self.values[name] = value
        self._settings.append(f"{'fix' if is_fixed else 'start'} {name} = {number_text(value)}")

    def _add_residual_block(self, block: VarianceBlock, first: int) -> None:
        for places, value in _sds_and_correlations(block, range(len(block))):
            name, is_sd = self._name("SIGMA", first, places), len(places) == 1
            self._add_plain(name, value, block.is_fixed or not value, *((0, math.inf) if is_sd else (-1, 1)))

    def _add_effects(self, block: VarianceBlock, first: int, origin: int, label: str) -> None:
        etas = self.names.etas[first : first + len(block)]
        kept = [i for i, eta in enumerate(etas) if eta in self.needed]
        self._effects += [f"{eta} = 0" for eta in etas if eta in self.shown and eta not in self.needed]
        if kept:
            grouping = f"{label} | ID" if len(kept) > 1 else "ID"
            self._effects.append(f"{' + '.join(etas[i] for i in kept)} ~ 0 + (1 | {grouping})")
        for places, value in _sds_and_correlations(block, range(len(block))):
            name, original = self._name("OMEGA", first, places), self._name("OMEGA", origin, places)
            holder = original if original in self.values else self.stand_ins.get(original)
            if not set(places) <= set(kept):
                self.stand_ins.setdefault(original, value)
            elif isinstance(holder, str):
                self._settings.append(f"fix {name} = {holder}")
            else:
                self._set(name, value, block.is_fixed or not value)
                self.stand_ins[original] = name
        if not (kept or block.is_fixed or block.is_same):
            self.idle += etas

    def _name(self, kind: str, first: int, places: tuple[int, ...]) -> str:
        if len(places) == 1:
            return self.names.sd(kind, first + places[0])
        return self.names.correlation(kind, first + places[0], first + places[1])


def _sds_and_correlations(block: VarianceBlock, places: range) -> Iterator[tuple[tuple[int, ...], float]]:
    sds = np.sqrt(np.diag(block.matrix))
    for i in places:
        yield (i,), _tidy(sds[i])
    for i, j in combinations(places, 2):
        yield (i, j), _tidy(block.matrix[i, j] / (sds[i] * sds[j])) if block.matrix[i, j] else 0.0


def _tidy(value: float) -> float:
    return float(f"{value:.10g}")
