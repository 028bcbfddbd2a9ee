"""A fit as one netCDF file that ArviZ opens. It holds no pickle.

Group `posterior` has each parameter, derived quantity and effect by `chain` and `draw`; `sample_stats` has the
sampler's own; `clinfit` has the kept columns and a point fit's optimum; the root's attributes have the rest, as JSON.
"""

import io
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import h5netcdf
import h5py
import numpy as np

from clinfit.engine.inference.estimation import PointEstimate
from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.quantities import quantities
from clinfit.engine.inference.recipe import Recipe
from clinfit.engine.inference.summaries import PointSummary, PosteriorSummary
from clinfit.engine.model.families.links import applied
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.language import Coding
from clinfit.population.fitted.fitted import DataSummary, Fitted, Provenance, by_key
from clinfit.population.fitted.kept_columns import with_kept_columns
from clinfit.population.fitted.migrations import Contents, migrate
from clinfit.population.fitted.nonmem_estimates import NonmemRun
from clinfit.support.documents import checksum, typed
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, atomic_write, read_bytes
from clinfit.support.options import Names
from clinfit.tables import Table

FORMAT_VERSION = 2

_DIMENSIONS = ("chain", "draw")


@dataclass(frozen=True)
class ObservationDraws:
    """One response's observations, and their values by chain and draw, as ArviZ's groups name them."""

    name: str
    rows: np.ndarray
    observed_data: np.ndarray
    log_likelihood: np.ndarray
    posterior_predictive: np.ndarray


def _stored_name(name: str) -> str:
    """netCDF forbids `/` in a name, and a variable named like a dimension would be taken for its labels."""
    return f"{name}_" if name in _DIMENSIONS else name.replace("/", "÷")


def _checksum(attributes: Mapping[str, str]) -> str:
    """HDF5 checks the arrays, but not the attributes."""
    return checksum(attributes["model"] + attributes["clinfit"])


def save(result: Fitted, path: PathLike, keep: Names = None, by_observation: Sequence[ObservationDraws] = ()) -> None:
    # HDF5 does not survive a failed write cleanly, so the file is built in memory.
    content = io.BytesIO()
    with h5netcdf.File(content, "w") as file:
        _write(file, with_kept_columns(result, keep))
        if by_observation:
            _write_observations(file, result, by_observation)
    with atomic_write(path) as temporary:
        temporary.write_bytes(content.getbuffer())


def _write(file: h5netcdf.File, result: Fitted) -> None:
    recipe, model = result.recipe, result.model
    described = {
        "first_format": recipe.table.saved_format or FORMAT_VERSION,
        "columns_left_out": recipe.columns_left_out,
        "report": result.document(),
        "options": asdict(recipe.options),
        "coding": asdict(recipe.coding),
        "default_priors": recipe.default_priors,
        "parameters": [parameter.name for parameter in model.free],
        "held_as": [parameter.held_name for parameter in model.free],
        "effects": [effect.name for effect in model.effects],
    }
    texts = {"model": recipe.text, "clinfit": json.dumps(described, default=by_key)}
    file.attrs.update(texts, format_version=FORMAT_VERSION, seed=str(result.seed), checksum=_checksum(texts))
    posterior = _draws_group(file, "posterior", result)
    held = {parameter.held_name: result.parameters[..., place] for place, parameter in enumerate(model.free)}
    for name, draws in (quantities(model, result.parameters) | held).items():
        _put(posterior, _stored_name(name), _DIMENSIONS, draws)
    for grouping in model.groupings:
        dimension = _stored_name(f"level({grouping.name})")
        posterior.dimensions[dimension] = grouping.size
        posterior.create_variable(
            dimension, (dimension,), dtype=h5py.string_dtype(), data=np.array(grouping.factor.levels, dtype=object)
        )
        for effect in grouping.effects:
            _put(
                posterior,
                _stored_name(effect.name),
                (*_DIMENSIONS, dimension),
                result.effects[..., model.effect_slices[effect]],
            )
    if result.statistics:
        statistics = _draws_group(file, "sample_stats", result)
        for name, values in result.statistics.items():
            _put(statistics, name, _DIMENSIONS, values)
    own, estimate = file.create_group("clinfit"), vars(result.estimate) if result.estimate else {}
    for name, values in {"table": np.frombuffer(recipe.table.to_bytes(), dtype=np.uint8), **estimate}.items():
        dimensions = {f"{name}_{axis}": size for axis, size in enumerate(values.shape)}
        if values.size:
            own.dimensions.update(dimensions)
            _put(own, name, tuple(dimensions), values)


def _write_observations(file: h5netcdf.File, result: Fitted, responses: Sequence[ObservationDraws]) -> None:
    groups = {name: _draws_group(file, name, result) for name in ("log_likelihood", "posterior_predictive")}
    for kind, group in (groups | {"observed_data": file.create_group("observed_data")}).items():
        for response in responses:
            name, values = _stored_name(response.name), getattr(response, kind)
            dimension = f"row({name})"
            group.dimensions[dimension] = len(response.rows)
            group.create_variable(dimension, (dimension,), data=response.rows)
            _put(group, name, (*_DIMENSIONS, dimension)[-values.ndim :], values)


def _draws_group(file: h5netcdf.File, name: str, result: Fitted) -> h5netcdf.Group:
    group = file.create_group(name)
    for dimension, size in zip(_DIMENSIONS, result.parameters.shape, strict=False):
        group.dimensions[dimension] = size
        group.create_variable(dimension, (dimension,), data=np.arange(size))
    return group


def _put(group: h5netcdf.Group, name: str, dimensions: tuple[str, ...], values: np.ndarray) -> None:
    is_boolean = values.dtype == bool
    variable = group.create_variable(
        name, dimensions, data=values.astype(np.int8) if is_boolean else values, fletcher32=True
    )
    if is_boolean:
        variable.attrs["dtype"] = "bool"  # as xarray writes it


def load(path: PathLike) -> Fitted:
    content = io.BytesIO(read_bytes(path))
    try:
        with h5netcdf.File(content, "r") as file:
            version = int(file.attrs["format_version"])
            if version <= FORMAT_VERSION:
                return _read(file, version)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, IndexError, AttributeError) as error:
        raise ClinfitError(f"{path} is damaged, or is not a saved fit: {error}.") from error
    raise ClinfitError(
        f"{path} was saved by a newer clinfit, in format {version}; this one reads up to {FORMAT_VERSION}. "
        "Upgrade clinfit."
    )


def _contents(file: h5netcdf.File) -> Contents:
    if file.attrs["checksum"] != _checksum(file.attrs):
        raise ValueError("its checksum does not match")
    arrays = {name: variable[...] for name, variable in file["clinfit"].variables.items()}
    table = Table.from_bytes(arrays.pop("table").tobytes())
    return Contents(str(file.attrs["model"]), json.loads(file.attrs["clinfit"]), table, arrays)


def _recipe(contents: Contents) -> Recipe:
    described = contents.described
    priors = {name: (family, tuple(args)) for name, (family, args) in described["default_priors"].items()}
    options, coding = ModelOptions(**described["options"]), Coding(**described["coding"])
    table = replace(contents.table, saved_format=described["first_format"])
    return Recipe(contents.text, table, options, coding, priors, described["columns_left_out"])


def _read(file: h5netcdf.File, version: int) -> Fitted:
    contents = _contents(file)
    migrate(contents, version)
    recipe, described = _recipe(contents), contents.described
    posterior = file["posterior"]
    shape = tuple(posterior.dimensions[dimension].size for dimension in _DIMENSIONS)

    def joined(names: list[str], dtype: type) -> np.ndarray:
        """The variables side by side. A grouping's effects are most of a large file, so they come a chain at a time."""
        stored = [posterior[_stored_name(name)] for name in names]
        edges = np.cumsum([0, *(math.prod(variable.shape[2:]) for variable in stored)])
        draws: np.ndarray = np.empty((*shape, edges[-1]), dtype)
        for variable, start, stop in zip(stored, edges, edges[1:], strict=False):
            for chains in range(shape[0]) if stop - start > 1 else [slice(None)]:
                draws[chains, :, start:stop] = variable[chains].reshape(draws[chains, :, start:stop].shape)
        return draws

    variables = file["sample_stats"].variables if "sample_stats" in file.groups else {}
    statistics = {
        name: v[...].astype(v.attrs.get("dtype", v.dtype)) for name, v in variables.items() if name not in _DIMENSIONS
    }
    parameters, effects = joined(described["held_as"], np.float64), joined(described["effects"], np.float32)
    for place, link in contents.natural_draws.items():
        parameters[..., place] = applied(link.forward, parameters[..., place])
    report, estimate = described["report"], None
    summary: PosteriorSummary | PointSummary
    if METHODS[report["method"]].is_posterior:
        summary = typed(PosteriorSummary, report)
    else:
        summary, estimate = typed(PointSummary, report), PointEstimate(**{"effects": np.zeros(0)} | contents.arrays)
    data, provenance = typed(DataSummary, report), typed(Provenance, report)
    nonmem = typed(NonmemRun, report["nonmem"]) if "nonmem" in report else None
    return Fitted(recipe, data, summary, provenance, parameters, effects, statistics, estimate, nonmem)
