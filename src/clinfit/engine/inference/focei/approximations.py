"""NONMEM's approximations to a subject's integral (Wang 2007), and the kernels for each."""

import math
from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.density.effort import Effort
from clinfit.engine.density.layout import Expansion, Layout
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.marginal import Marginal
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted

MOST_EFFECTS = 40  # of one subject, over all its occasions

_TOO_FLAT = 0.05  # a peak's least curvature, as a share of the population's own


@dataclass(frozen=True)
class Approximation:
    """Laplace's formula at a subject's mode, for the model as `expansion` takes it."""

    title: str
    expansion: Expansion
    exact_curvature: bool = False  # the observed one, in place of the expected
    gives_way: bool = True  # to Laplace's own, unless every response is plainly normal

    def suited_to(self, prepared: PreparedModel) -> "Approximation":
        """Only plain normal responses have a first-order approximation, so any other gets Laplace's."""
        if self.exact_curvature or not self.gives_way or not needs_laplace(prepared):
            return self
        return replace(LAPLACE if self.expansion is Expansion.NONE else LAPLACE_NO_INTERACTION, title=self.title)


FO = Approximation("FO", Expansion.FIRST_ORDER)
FOCE = Approximation("FOCE", Expansion.TYPICAL_NOISE)
FOCEI = Approximation("FOCEI", Expansion.NONE)
LAPLACE = Approximation("Laplace's approximation", Expansion.NONE, exact_curvature=True)
LAPLACE_NO_INTERACTION = replace(LAPLACE, expansion=Expansion.TYPICAL_NOISE)
# The observed curvature can vanish, which makes a spike in the objective and a useless proposal. The expected cannot.
BEFORE_SAMPLING = Approximation("Importance sampling", Expansion.NONE, gives_way=False)

APPROXIMATIONS = {
    "fo": FO,
    "foce": FOCE,
    "focei": FOCEI,
    "laplace": LAPLACE,
    "laplace-no-interaction": LAPLACE_NO_INTERACTION,
}


def is_plainly_normal(prepared: PreparedModel) -> bool:
    laws = [response.law for response in prepared.model.responses]
    return all(law.distribution.is_gaussian and not law.is_truncated for law in laws)


def needs_laplace(prepared: PreparedModel) -> bool:
    return bool(prepared.observations.censored) or not is_plainly_normal(prepared)


def flat_peak_warnings(search: ModeSearch, point: np.ndarray) -> list[str]:
    """Laplace's formula grows without bound as a subject's peak flattens. `search` has just run at this point."""
    subjects = search.subjects
    root = subjects.covariance_root(point)
    information = np.nan_to_num(search.reference[search.coordinates.information_fields].transpose(2, 0, 1))
    least = 1 + np.linalg.eigvalsh(root.T @ information @ root)[:, 0]
    if not (count := int((least < _TOO_FLAT).sum())):
        return []
    return [
        f"Laplace's approximation fails for {counted(count, 'subject')}, whose likelihood has a nearly flat peak. "
        "That makes the objective too low, and can draw the search to it. Use `--method importance` or `nuts`."
    ]


def compile_focei(
    prepared: PreparedModel,
    approximation: Approximation = FOCEI,
    climbs: float = math.inf,
    effort: Effort | None = None,
) -> Marginal:
    if not prepared.model.groupings:
        raise ClinfitError(
            "FOCEI is for models with group effects, and this one has none. Use `--method least-squares`."
        )
    approximation = approximation.suited_to(prepared)
    layout = Layout(prepared.model, prepared.likelihood.known, MOST_EFFECTS, expansion=approximation.expansion)
    if layout.shared:
        raise ClinfitError(
            f"{approximation.title} needs effects that each belong to one subject, at most {MOST_EFFECTS} a subject. "
            f"Those of `{next(iter(layout.shared)).name}` cross subjects or are too many. Use `--method nuts`."
        )
    weak = prepared.with_priors_as_bounds().model  # they keep the first search off the boundaries, and do no more
    return Marginal(
        prepared, layout, exact_curvature=approximation.exact_curvature, priors_from=weak, climbs=climbs, effort=effort
    )
