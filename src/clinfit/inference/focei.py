"""First-order conditional estimation with interaction, and Laplace's approximation for other responses.

The sampler's search for modes brings the parameters close. The exact objective, whose gradient would need third
derivatives, is then maximised by differences, in coordinates that the mode's curvature has made round.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from clinfit.errors import ClinfitError
from clinfit.inference.least_squares import AS_GOOD
from clinfit.inference.marginal import FINE, Climber, Marginal
from clinfit.inference.modes import Mode
from clinfit.inference.twins import are_twins, choose_twin
from clinfit.model.defaults import set_default_priors
from clinfit.model.layout import Layout
from clinfit.model.parameters import Role
from clinfit.model.problem import Problem

MOST_EFFECTS = 40  # of one subject, over all its occasions

_GRADIENT_STEP, _CURVATURE_STEP = 0.01, 0.1  # in standard errors
_COARSE_STEP, _ROUGHLY_FLAT = 0.8, 0.4  # for an objective with small jumps, which a lag gives it
_SMOOTH_CURVATURES = (-0.3, 100.0)  # the mode's curvature has brought them near 1
_WORTH_FINISHING = 15.0  # below the highest mode
_REACH = {Role.SD: 14.0, Role.CORRELATION: 5.0}  # coordinates beyond these make the effects' covariance singular
_FLAT_ENOUGH = 2e-3  # the gradient, by standard errors
FOR_RESAMPLES = 0.02
_CONVERGED = 0.05
_TO_THE_BOUND = 6.0  # in a log or a logit
_NO_LOSS = 2e-3
_NORMAL_FAMILIES = ("normal", "lognormal", "proportional", "combined")


def needs_laplace(problem: Problem) -> bool:
    laws = [response.law for response in problem.model.responses]
    return bool(problem.observations.censored) or any(
        law.family not in _NORMAL_FAMILIES or len(law.nodes) > len(law.args) for law in laws
    )


def left_out_constant(problem: Problem) -> float:
    """What NONMEM's objective leaves out of -2 log-likelihood: log(2 pi) a normal observation, on its normal scale."""
    total = 0.0
    for response, observed in zip(problem.model.responses, problem.observations.by_response, strict=True):
        values = observed.value[observed.used & (observed.side == 0)]
        total += len(values) * math.log(2 * math.pi) * (response.law.family in _NORMAL_FAMILIES)
        total += 2 * np.log(values).sum() if response.law.family == "lognormal" else 0
    return float(total)


@contextmanager
def _priors_as_bounds(problem: Problem) -> Iterator[None]:
    """Weak default priors, inside the user's bounds, keep the first search off the boundaries. They do no more."""
    free = problem.model.free
    given = [(p.prior, p.prior_text, p.has_default_prior) for p in free]
    bounds = [p.bounded_prior().bounds() if p.role is not Role.CORRELATION else (None, None) for p in free]
    for parameter in free:
        parameter.prior = None
    set_default_priors(problem.model, problem.guesses, problem.observations.used)
    for parameter, ends in zip(free, bounds, strict=True):
        parameter.prior = parameter.prior and parameter.prior.within(*ends)
    try:
        yield
    finally:
        for parameter, (prior, text, is_default) in zip(free, given, strict=True):
            parameter.prior, parameter.prior_text, parameter.has_default_prior = prior, text, is_default


def compile_focei(problem: Problem) -> Marginal:
    if not problem.model.groupings:
        raise ClinfitError(
            "FOCEI is for models with group effects, and this one has none. Use `--method least-squares`."
        )
    if not problem.model.free:
        raise ClinfitError("Every population parameter is fixed, so FOCEI has nothing to estimate.")
    layout = Layout(problem.model, problem.likelihood.known, MOST_EFFECTS)
    if layout.shared:
        raise ClinfitError(
            f"FOCEI needs effects that each belong to one subject, at most {MOST_EFFECTS} a subject. Those of "
            f"`{next(iter(layout.shared)).name}` cross subjects or are too many. Use `--method nuts`."
        )
    with _priors_as_bounds(problem):
        return Marginal(problem, layout, exact_curvature=needs_laplace(problem))


@dataclass
class Maximum:
    objective: "Objective"
    point: np.ndarray
    log_likelihood: float
    converged: bool
    is_pinned: np.ndarray  # the sds, correlations and noise parameters that have run to a bound

    @property
    def mode(self) -> Mode:
        return self.objective.mode


def maxima(problem: Problem, modes: list[Mode]) -> tuple[list[Maximum], str]:
    """The best, those about as good and its twins; the reported one first. Also the rule, if one chose it."""
    is_near = [mode.height > modes[0].height - _WORTH_FINISHING for mode in modes]
    modes = [
        mode
        for mode, near in zip(modes, is_near, strict=True)
        if near or are_twins(problem, modes[0].values, mode.values)
    ]
    best, *others = sorted(
        (Objective(mode).maximise(mode.point) for mode in modes), key=lambda top: -top.log_likelihood
    )
    natural = best.mode.climber.marginal.population.natural
    twins, rivals = [best], list[Maximum]()
    for maximum in others:
        gaps = [(top, (maximum.point - top.point) * ~top.is_pinned) for top in twins + rivals]
        if same := [top for top, gap in gaps if gap @ top.mode.curvature @ gap < len(gap)]:
            same[0].mode.starts += maximum.mode.starts
        elif are_twins(problem, natural(best.point), natural(maximum.point)):
            twins.append(maximum)
        elif maximum.converged and 2 * (best.log_likelihood - maximum.log_likelihood) <= AS_GOOD:
            rivals.append(maximum)
    if len(twins) == 1:
        return twins + rivals, ""
    values, heights = natural(np.array([top.point for top in twins])), np.array([top.log_likelihood for top in twins])
    first, rule = choose_twin(problem.model, values, heights)
    return [twins.pop(first), *twins, *rivals], rule


class Objective:
    """The marginal log-likelihood near one mode. `weights` count each subject, as a bootstrap does."""

    def __init__(self, mode: Mode, weights: np.ndarray | None = None) -> None:
        marginal = mode.climber.marginal
        self.mode, self.climber, self.curvature = mode, Climber(marginal, like=mode.climber), mode.curvature
        roles = [parameter.role for parameter in marginal.problem.model.free]
        self.reach = np.array([_REACH.get(role, math.inf) for role in roles])
        lanes, system = marginal.layout.lanes, marginal.problem.model.system
        self.weights = np.ones(lanes.count) if weights is None else weights[lanes.order].astype(float)
        self.tolerance = FINE if system is None or system.has_closed_form else 1e-3 * system.tolerance

    def __call__(self, point: np.ndarray) -> float:
        self.climber.find_subjects(np.clip(point, -self.reach, self.reach), self.tolerance)
        total = float(self.climber.by_subject("by_subject")[0] @ self.weights)
        return total if math.isfinite(total) else -math.inf

    def basis(self, is_free: np.ndarray) -> np.ndarray:
        """Columns that are each about one standard error long, and independent."""
        basis = np.zeros((len(is_free), is_free.sum()))
        basis[is_free] = np.linalg.cholesky(np.linalg.inv(self.curvature[np.ix_(is_free, is_free)]))
        return basis

    def _with_slopes(
        self, point: np.ndarray, basis: np.ndarray, step: float = _GRADIENT_STEP
    ) -> tuple[float, np.ndarray]:
        height = self(point)
        if height == -math.inf:
            return height, np.zeros(basis.shape[1])
        starts, modes = self.climber.arrays["start"], self.climber.arrays["modes"]
        centre, slopes = modes.copy(), []
        for move in step * basis.T:
            starts[:] = centre
            ahead = self(point + move)
            starts[:] = 2 * centre - modes  # the subjects move the other way too
            slopes.append((ahead - self(point - move)) / (2 * step))
        starts[:] = centre
        return height, np.nan_to_num(slopes, nan=0, posinf=0, neginf=0)

    def _climb(self, origin: np.ndarray, basis: np.ndarray, flat_enough: float) -> tuple[np.ndarray, bool]:
        from scipy.optimize import minimize

        def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
            height, slopes = self._with_slopes(origin + basis @ shift, basis)
            return min(-height, 1e100), -slopes

        if not basis.shape[1]:
            return origin, True
        found = minimize(
            loss,
            np.zeros(basis.shape[1]),
            jac=True,
            method="L-BFGS-B",
            options={"gtol": flat_enough, "ftol": 0, "maxiter": 300, "maxcor": 30, "maxls": 8},
        )
        return np.clip(origin + basis @ found.x, -self.reach, self.reach), found.fun < 1e100 and np.abs(
            found.jac
        ).max() < _CONVERGED

    def maximise(self, point: np.ndarray, flat_enough: float = _FLAT_ENOUGH) -> Maximum:
        is_pinned, converged = np.zeros(len(point), dtype=bool), False
        for _ in range(4):
            point, converged = self._climb(point, self.basis(~is_pinned), flat_enough)
            height = self(point)
            self.climber.settle(point, self.tolerance)  # a subject may have a better mode by now
            has_moved = abs(self(point) - height) > _NO_LOSS
            point, newly_pinned = self._pin(point, is_pinned)
            is_pinned |= newly_pinned
            if converged and not has_moved and not newly_pinned.any():
                break
        self.climber.settle(point, self.tolerance)
        converged = (
            converged or np.abs(self._with_slopes(point, self.basis(~is_pinned), _COARSE_STEP)[1]).max() < _ROUGHLY_FLAT
        )
        return Maximum(self, point, self(point), bool(converged), is_pinned)

    def _pin(self, point: np.ndarray, is_pinned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Put at its bound each parameter that loses nothing there, as a collapsing variance does."""
        marginal, height, pinned = self.climber.marginal, self(point), np.zeros(len(point), dtype=bool)
        for place, parameter in enumerate(marginal.problem.model.free):
            lower, upper = parameter.bounded_prior().bounds()
            is_spread = parameter.role in (Role.SD, Role.CORRELATION) or parameter.is_noise
            if is_pinned[place] or not (is_spread or (lower, upper) != parameter.bounds()) or (lower is upper is None):
                continue
            moved = point.copy()
            moved[place] += _TO_THE_BOUND * (np.sign(point[place]) if lower is not None and upper is not None else -1)
            if self(moved) > height - _NO_LOSS:
                point, pinned[place] = np.clip(moved, -self.reach, self.reach), True
        return point, pinned

    def information(self, maximum: Maximum) -> tuple[np.ndarray, np.ndarray, bool]:
        """Minus the Hessian by the columns of a basis, that basis, and whether the objective is too rough to give it.

        The mode's curvature then stands in. It holds the subjects' information fixed, which is what jumps.
        """
        basis = self.basis(~maximum.is_pinned)
        matrix = self._bends(maximum.point, basis, _CURVATURE_STEP)
        values = np.linalg.eigvalsh(matrix)
        is_rough = bool(((values < _SMOOTH_CURVATURES[0]) | (values > _SMOOTH_CURVATURES[1])).any())
        return np.eye(len(matrix)) if is_rough else matrix, basis, is_rough

    def _bends(self, point: np.ndarray, basis: np.ndarray, step: float) -> np.ndarray:
        moves, centre = step * basis.T, self(point)

        def bend(move: np.ndarray) -> float:
            return (2 * centre - self(point + move) - self(point - move)) / step**2

        matrix = np.diag([bend(move) for move in moves])
        for i, j in zip(*np.tril_indices(len(moves), -1), strict=True):
            matrix[i, j] = matrix[j, i] = (bend(moves[i] + moves[j]) - matrix[i, i] - matrix[j, j]) / 2
        return np.nan_to_num(matrix, nan=0, posinf=0, neginf=0)
