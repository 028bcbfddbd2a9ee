"""Any of a model's expressions on every row, at given parameters and effects, for predictions and simulations."""

from collections.abc import Callable, Sequence

import numpy as np

from clinfit.engine.compiler import Kernel
from clinfit.engine.compiler.lanes import Reader
from clinfit.engine.density.layout import Layout, RowPass
from clinfit.engine.model.parameters import Grouping
from clinfit.graph import Node
from clinfit.graph.functions import select
from clinfit.graph.loops import Buffer


class Pointwise:
    """Compiles `outputs`: a model's expressions, or a function that builds nodes within a pass over the rows.

    Parameters are natural values in the order of `model.free`. Effects lie as `model.effect_slices` says. Such a
    function may also read `given`, which each call fills.
    """

    def __init__(
        self, layout: Layout, outputs: Sequence[Node] | Callable[[RowPass], list[Node]], given: Buffer | None = None
    ) -> None:
        model = layout.model
        parameters, effects = Buffer("parameters", len(model.free)), Buffer("effects", model.effect_count)

        def effects_of(grouping: Grouping, reader: Reader) -> list[Node]:
            level, loop = layout.level_at(grouping, reader)
            return [effects.gather(level + model.effect_slices[effect].start, loop) for effect in grouping.effects]

        values = {parameter.symbol: parameters.scalar(i) for i, parameter in enumerate(model.free)}
        rows = RowPass(layout, layout.lanes.blocks, values, effects_of)
        nodes = outputs(rows) if callable(outputs) else [node + rows.fault for node in rows.values(outputs)]
        self.shape = (len(nodes), len(model.table))
        result = Buffer("result", self.shape[0] * self.shape[1])
        row, [reports] = rows.reader(layout.row), rows.values([rows.reports])
        stores = [
            result.scatter_add(row + i * self.shape[1], select(reports, node, 0), rows.loop)
            for i, node in enumerate(nodes)
        ]
        arguments = [parameters, effects, result, *([] if given is None else [given])]
        self._kernel = Kernel([result.clear(0, result.size), *stores], arguments, layout.width)

    def at(self, parameters: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """The values by output and row. Without effects, they are the typical subject's."""
        return self.over(parameters[None], None if effects is None else effects[None])[0]

    def over(
        self, parameters: np.ndarray, effects: np.ndarray | None = None, given: np.ndarray | None = None
    ) -> np.ndarray:
        """The values by draw, output and row."""
        results = np.empty((len(parameters), *self.shape))
        arrays = {} if given is None else {"given": given}
        call = self._kernel.bind(**arrays, result=results[0])
        first = results.ctypes.data
        for draw, values in enumerate(parameters):
            call.arrays["parameters"][:] = values
            if effects is not None:
                call.arrays["effects"][:] = effects[draw]
            call.table[2] = first + draw * results.strides[0]
            call()
        return results
