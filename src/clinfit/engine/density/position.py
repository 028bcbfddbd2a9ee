"""The position that every kernel reads: where each coordinate lies in it, and the model's quantities as its nodes."""

import math
from functools import cache

import numpy as np

from clinfit.engine.compiler.lanes import Reader
from clinfit.engine.density.layout import Layout, RowPass
from clinfit.engine.density.whitening import EffectPrior
from clinfit.engine.model.parameters import Effect, Grouping, Parameter, Role
from clinfit.engine.model.population import Population
from clinfit.graph import ZERO, Node, substitute
from clinfit.graph.loops import Buffer
from clinfit.graph.matrices import Matrix, Vector
from clinfit.graph.node import Loop


class Coordinates:
    """Where everything lies in the sampler's position: population, then shared effects, then local ones.

    Shared effects go effect by effect in the order of their levels; local ones entry by entry in the order of lanes.
    """

    def __init__(self, layout: Layout) -> None:
        model, lanes = layout.model, layout.lanes
        self.population = len(model.free)
        self.shared_at: dict[Effect, int] = {}  # counted from the first shared effect
        self.shared = 0
        for grouping in layout.shared:
            for effect in grouping.effects:
                self.shared_at[effect] = self.shared
                self.shared += grouping.size
        self.outer = self.population + self.shared
        self.entries = [
            (g, slot, e) for g, placement in layout.local.items() for slot in range(placement.slots) for e in g.effects
        ]
        self.local = len(self.entries) * lanes.count
        self.size = self.outer + self.local

        # For each place in the model's vector of effects, its place among the shared and local effects here.
        self.effect_places = np.zeros(model.effect_count, dtype=np.int64)
        for effect, start in self.shared_at.items():
            where = model.effect_slices[effect]
            self.effect_places[where] = start + np.arange(where.stop - where.start)
        for number, (grouping, slot, effect) in enumerate(self.entries):
            levels = layout.local[grouping].levels[slot, lanes.order]
            places = self.shared + number * lanes.count + np.flatnonzero(levels >= 0)
            self.effect_places[model.effect_slices[effect].start + levels[levels >= 0]] = places

        is_anchor = [p for p in model.free if p.role in (Role.VALUE, Role.SLOPE) and not p.is_noise]
        constant_within = [e for g, placement in layout.shared.items() if placement.slots == 1 for e in g.effects]
        # What moves a subject's best effects, and what scales its information.
        self.anchors: list[Parameter | Effect] = [*is_anchor, *constant_within] if self.entries else []
        self.noise = [p for p in model.free if p.is_noise and p.role is Role.VALUE and p.bounds()[0] is ZERO]

        # The per-subject fields of the whitening's reference: H's lower triangle, h, and h's slopes by each anchor.
        count = len(self.entries)
        rows, columns = np.tril_indices(count)
        self.information_fields = np.zeros((count, count), dtype=int)
        self.information_fields[rows, columns] = self.information_fields[columns, rows] = np.arange(len(rows))
        self.linear_fields = len(rows) + np.arange(count)
        self.slope_fields = [self.linear_fields + count * (1 + number) for number in range(len(self.anchors))]
        self.reference_fields = len(rows) + count * (1 + len(self.anchors))
        # With latent classes those fields are the likeliest class's, and are followed by the same for each class.
        self.classes = math.prod(len(latent.labels) for latent in model.latents) if model.latents else 0


class PositionNodes:
    """One kernel's parameters, effects and their priors, and the buffers that kernels have in common.

    An anchor is a parameter or a shared effect that moves a subject's mode. If `is_nudged`, the `nudges` are added to
    the anchors on their link scale, to probe their influence.
    """

    def __init__(
        self, layout: Layout, population: Population, coordinates: Coordinates, is_nudged: bool = False
    ) -> None:
        self.layout, self.population, self.coordinates = layout, population, coordinates
        self.position = Buffer("position", coordinates.size)
        self.shared_reference = Buffer("shared_reference", 2 * coordinates.shared)  # each effect's H, then each one's h
        self.reference = Buffer(
            "reference", (1 + coordinates.classes) * coordinates.reference_fields * layout.lanes.count
        )
        self.modes_by_class = Buffer(
            "modes_by_class" if coordinates.classes else "modes", (1 + coordinates.classes) * coordinates.local
        )
        self.noise_weights = Buffer("noise_weights", 1 + len(coordinates.noise))
        self.nudges = Buffer("nudges", len(coordinates.anchors))
        self.inputs = {leaf: self.position.scalar(i) for i, leaf in enumerate(population.coordinates.values())}
        self._nudge_of = {a: self.nudges.scalar(i) for i, a in enumerate(coordinates.anchors) if is_nudged}
        # A slope on a year and its intercept nearly cancel, so their coordinates are the anchors in their place.
        self._mixed = {
            a: population.guesses[a].unit
            for a in coordinates.anchors
            if isinstance(a, Parameter) and population.is_mixed(a)
        }
        self._nudged_inputs = dict(self.inputs)
        for mixed, unit in self._mixed.items():
            self._nudged_inputs[population.coordinates[mixed]] += self._nudge_of.get(mixed, ZERO) / unit
        self.parameters = population.values_at(self._nudged_inputs)
        for anchor, nudge in self._nudge_of.items():
            if isinstance(anchor, Parameter) and anchor not in self._mixed:
                linked = anchor.to_link(self.parameters[anchor.symbol])
                self.parameters[anchor.symbol] = anchor.from_link(linked + nudge)
        self.gathered: dict[Node, None] = {}  # the reads in which each lane has a coordinate of its own
        self.shared_prior = cache(lambda grouping: EffectPrior.of(self._factors(grouping)))
        self.local_prior = EffectPrior.of([factor for g in layout.local_slots for factor in self._factors(g)])

    def per_subject(self, buffer: Buffer) -> Vector:
        """All the fields of a per-subject buffer, for the current block of subjects."""
        lanes = self.layout.lanes
        return [buffer.lanes(lanes.field(i)) for i in range(buffer.size // lanes.count)]

    def stores(self, buffer: Buffer, fields: Vector, offset: int = 0) -> list[Node]:
        """The stores that write a per-subject buffer."""
        lanes = self.layout.lanes
        return [buffer.store(lanes.field(i, offset), node, lanes.blocks) for i, node in enumerate(fields)]

    def _factors(self, grouping: Grouping) -> list[Matrix]:
        factors = map(self.population.covariance_factor, grouping.blocks)
        return [[substitute(row, self.inputs) for row in factor] for factor in factors]

    def shared_effects(self, grouping: Grouping, level: Node, loop: Loop) -> tuple[Vector, Node]:
        """One level's effects and their log prior. They are whitened with a diagonal H."""
        coordinates, count = self.coordinates, len(grouping.effects)
        places = [level + coordinates.shared_at[effect] for effect in grouping.effects]
        z = [self.position.gather(place + coordinates.population, loop) for place in places]
        self.gathered |= dict.fromkeys(z)
        diagonal = [self.shared_reference.gather(place, loop) for place in places]
        linear = [self.shared_reference.gather(place + coordinates.shared, loop) for place in places]
        information = [[diagonal[i] if i == j else ZERO for j in range(count)] for i in range(count)]
        effects, log_prior = self.shared_prior(grouping).whiten(information, linear, z)
        nudges = [self._nudge_of.get(effect, ZERO) for effect in grouping.effects]
        return [value + nudge for value, nudge in zip(effects, nudges, strict=True)], log_prior

    def _shared_in_slot(self, grouping: Grouping, slot: int) -> Vector:
        lanes = self.layout.lanes
        level = lanes.of_subject(np.maximum(self.layout.shared[grouping].levels[slot], 0))
        return self.shared_effects(grouping, level, lanes.blocks)[0]

    def anchor_values(self) -> Vector:
        groupings = {effect: g for g in self.layout.shared for effect in g.effects}
        return [
            self._anchor_value(anchor)
            if isinstance(anchor, Parameter)
            else self._shared_in_slot(groupings[anchor], 0)[groupings[anchor].effects.index(anchor)]
            for anchor in self.coordinates.anchors
        ]

    def _anchor_value(self, parameter: Parameter) -> Node:
        if parameter in self._mixed:
            return self._mixed[parameter] * self._nudged_inputs[self.population.coordinates[parameter]]
        return parameter.to_link(self.parameters[parameter.symbol])

    def rows(self, parent: Loop, local: Vector) -> RowPass:
        """A pass over the rows, with the subject's local effects at these values."""
        layout = self.layout
        by_entry = dict(zip(self.coordinates.entries, local, strict=True))

        def effects(grouping: Grouping, reader: Reader) -> Vector:
            if grouping in layout.local:
                return layout.by_slot(
                    grouping, reader, lambda slot: [by_entry[grouping, slot, e] for e in grouping.effects]
                )
            if layout.events is not None or layout.shared[grouping].slots == 1:  # tangents need all effects up front
                return layout.by_slot(grouping, reader, lambda slot: self._shared_in_slot(grouping, slot))
            return self.shared_effects(grouping, *layout.level_at(grouping, reader))[0]

        return RowPass(layout, parent, self.parameters, effects)
