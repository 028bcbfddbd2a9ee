"""A finished run's estimates, from its .ext file."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from clinfit.nmtran.initials import Theta, VarianceBlock, made_definite, placed
from clinfit.nmtran.stream import ControlStream
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, read_bytes

# The numbers of the "iterations" that hold the results.
_FINAL, _ERRORS, _SCALED_ERRORS, _STATUS = "-1000000000", "-1000000001", "-1000000005", "-1000000007"
NO_ERROR = 1e10  # the standard error of what was not estimated
METHOD_TITLES = {
    "fo": "First Order",
    "foce": "First Order Conditional Estimation",
    "focei": "First Order Conditional Estimation with Interaction",
    "laplace": "Laplacian Conditional Estimation with Interaction",
    "laplace-no-interaction": "Laplacian Conditional Estimation",
    "importance": "Importance Sampling",
    "nuts": "NUTS Bayesian Analysis",
}
_ROUNDING = 1e-5  # of six digits
_INSIDE = 1e-9


def with_estimates(stream: ControlStream, path: PathLike) -> ControlStream:
    """The stream with that run's last estimates in place of its initial ones."""
    values, initials = read_results(path).estimates, stream.initials
    counts = {
        "THETA": len(initials.thetas),
        "OMEGA": sum(map(len, initials.omegas)),
        "SIGMA": sum(map(len, initials.sigmas)),
    }
    for kind, count in counts.items():
        found = sum(bool(re.fullmatch(rf"{kind}(\d+|\((\d+),\2\))", name)) for name in values)
        is_filler = count == 0 and not any(value for name, value in values.items() if name.startswith(kind))
        if found != count and not is_filler:
            raise ClinfitError(f"{path} is of another model: it has {found} {kind}s, and the control stream {count}.")
    try:
        thetas = [_theta(theta, values[f"THETA{i}"], path) for i, theta in enumerate(initials.thetas, 1)]
        omegas = _blocks(initials.omegas, "OMEGA", values, path)
        sigmas = _blocks(initials.sigmas, "SIGMA", values, path)
    except KeyError as error:
        raise ClinfitError(f"{path} has no {error.args[0]}.") from None
    return replace(stream, initials=replace(initials, thetas=thetas, omegas=omegas, sigmas=sigmas))


@dataclass(frozen=True)
class RunResults:
    """The last table of an .ext file. Values are by names such as THETA1 and OMEGA(2,1)."""

    method: str  # in NONMEM's words
    objective: float
    estimates: dict[str, float]
    errors: dict[str, float]  # none without a covariance step
    scaled_errors: dict[str, float]  # of OMEGA and SIGMA as sds and correlations
    status: int  # NONMEM's number for how the search ended


def read_results(path: PathLike) -> RunResults:
    method, names, rows = "", list[str](), dict[str, list[float]]()
    for line in read_bytes(path).decode("latin-1").splitlines():
        cells = re.findall(r"\w+\(\d+,\d+\)|[^\s,]+", line)
        if title := re.match(r"\s*TABLE NO.[^:]*:([^:]*)", line):
            method = title[1].replace("(No Prior)", "").strip()
        elif cells[:1] == ["ITERATION"]:
            names, rows = cells, {}
        elif cells and cells[0] in (_FINAL, _ERRORS, _SCALED_ERRORS, _STATUS) and len(cells) == len(names):
            rows[cells[0]] = list(map(_number, cells[1:]))
    if _FINAL not in rows:
        raise ClinfitError(f"{path} is not the .ext file of a finished run: its last table has no row {_FINAL}.")
    if not np.isfinite(rows[_FINAL][:-1]).all():
        raise ClinfitError(f"The final estimates in {path} are not all numbers.")
    estimates, errors, scaled_errors = (
        dict(zip(names[1:-1], rows.get(row, []), strict=False)) for row in (_FINAL, _ERRORS, _SCALED_ERRORS)
    )
    status = int(np.nan_to_num(rows.get(_STATUS, [0])[0]))
    return RunResults(method, rows[_FINAL][-1], estimates, errors, scaled_errors, status)


def _number(cell: str) -> float:
    """Fortran leaves the E out of an exponent with three digits."""
    try:
        return float(re.sub(r"(?<=\d)([+-]\d{3})$", r"E\1", cell))
    except ValueError:
        return math.nan


def _theta(theta: Theta, value: float, path: PathLike) -> Theta:
    if theta.is_fixed:
        return replace(theta, initial=value)
    if not theta.lower - _ROUNDING * abs(value) <= value <= theta.upper + _ROUNDING * abs(value):
        raise theta.span.error(f"{path} gives this THETA the value {value:g}, which is outside its bounds.")
    if not theta.lower < value < theta.upper:  # an estimate on its bound, as far as the file's digits show
        margin = _INSIDE * min(abs(value) or 1e-20, theta.upper - theta.lower)
        value = min(max(value, theta.lower + margin), theta.upper - margin)
    return replace(theta, initial=value)


def _blocks(blocks: list[VarianceBlock], kind: str, values: dict[str, float], path: PathLike) -> list[VarianceBlock]:
    found, inside = list[VarianceBlock](), set[str]()
    for block, first, _ in placed(blocks):
        places = range(first + 1, first + len(block) + 1)
        names = [[f"{kind}({max(i, j)},{min(i, j)})" for j in places] for i in places]
        matrix = np.array([[values[name] for name in row] for row in names])
        definite = matrix if block.is_fixed and not matrix.any() else made_definite(matrix)
        is_other = block.is_same and not np.allclose(matrix, found[-1].matrix, rtol=0.05, atol=0)
        if definite is None or is_other or matrix[block.matrix == 0].any():
            raise block.span.error(f"The estimates in {path} do not suit this block.")
        found.append(replace(block, matrix=definite))
        inside.update(*names)
    if stray := [name for name, value in values.items() if name.startswith(kind) and value and name not in inside]:
        raise ClinfitError(f"{path} is of another model: it has {stray[0]}, which the control stream holds at 0.")
    return found
