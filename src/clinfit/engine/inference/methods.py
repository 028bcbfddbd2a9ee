"""The table of methods of estimation. It is light, so that a command's options can take their choices from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from clinfit.engine.inference.settings import FitSettings
from clinfit.support.errors import ClinfitError
from clinfit.support.options import Option
from clinfit.support.stopwatch import Stopwatch

if TYPE_CHECKING:
    import numpy as np

    from clinfit.engine.density.prepared import PreparedModel
    from clinfit.engine.inference.estimation import Estimation
    from clinfit.engine.inference.least_squares.curve_fits import CurveFits


@dataclass(frozen=True)
class Method:
    """`module` has the function `estimate`, and `estimate_separately` too if the method allows `by`."""

    title: str
    needs: str  # as the help says it; the method itself refuses any other model
    module: str
    allows: tuple[str, ...] = ()  # among the options that only some methods take
    variant: Mapping[str, object] = field(default_factory=dict)  # further keywords for those functions
    is_posterior: bool = False

    def estimate(self, prepared: "PreparedModel", settings: FitSettings, stopwatch: Stopwatch) -> "Estimation":
        prepared = prepared if self.is_posterior else prepared.for_a_point_fit()
        return import_module(self.module).estimate(prepared, settings, stopwatch, **self.variant)

    def estimate_separately(
        self, prepared: "PreparedModel", settings: FitSettings, stopwatch: Stopwatch, groups: "np.ndarray", by: str
    ) -> "CurveFits":
        """`groups` numbers each row's value of the column `by`, from 0 with none left out."""
        return import_module(self.module).estimate_separately(prepared, settings, stopwatch, groups, by, **self.variant)


_OF_POINT_FITS = ("evaluate", "errors")


def _approximation(name: str, title: str) -> dict[str, Method]:
    """One of NONMEM's. Without group effects there is nothing to approximate, and it is maximum likelihood."""
    module, allows = "clinfit.engine.inference.ml.method", (*_OF_POINT_FITS, "bootstrap")
    return {name: Method(title, "any model", module, allows, variant={"approximation": name})}


METHODS = {
    "nuts": Method(
        "NUTS",
        needs="any model",
        module="clinfit.engine.inference.nuts.method",
        allows=("prior_only",),
        is_posterior=True,
    ),
    "ml": Method(
        "Maximum likelihood",
        needs="any model",
        module="clinfit.engine.inference.ml.method",
        allows=(*_OF_POINT_FITS, "bootstrap", "by"),
    ),
    "focei": Method(
        "FOCEI",
        needs="group effects",
        module="clinfit.engine.inference.focei.method",
        allows=(*_OF_POINT_FITS, "bootstrap"),
    ),
    **_approximation("foce", "FOCE"),
    **_approximation("fo", "FO"),
    **_approximation("laplace", "Laplace"),
    **_approximation("laplace-no-interaction", "Laplace without interaction"),
    "importance": Method(
        "Importance sampling",
        needs="any model",
        module="clinfit.engine.inference.importance.method",
        allows=_OF_POINT_FITS,
    ),
    "least-squares": Method(
        "Least squares",
        needs="no group effects",
        module="clinfit.engine.inference.least_squares.method",
        allows=(*_OF_POINT_FITS, "bootstrap", "by"),
        variant={"use_simplex": False},
    ),
    "simplex": Method(
        "Simplex",
        needs="no group effects",
        module="clinfit.engine.inference.least_squares.method",
        allows=(*_OF_POINT_FITS, "bootstrap", "by"),
        variant={"use_simplex": True},
    ),
}

_HELP = "A posterior or a point estimate: " + ", ".join(f"{name} ({each.needs})" for name, each in METHODS.items())

if TYPE_CHECKING:  # a type checker cannot compute choices
    MethodName: TypeAlias = str
else:
    MethodName = Annotated[Literal[*METHODS], Option(f"{_HELP}.")]


def method_used(method: str, is_laplace: bool | None) -> str:
    """The method whose objective a fit with group effects has: the first-order ones can give way to Laplace's."""
    method = "focei" if method == "ml" else method
    in_place_of = {"focei": "laplace", "foce": "laplace-no-interaction", "fo": "laplace-no-interaction"}
    return in_place_of.get(method, method) if is_laplace else method


def refuse_misplaced(method: str, options: object) -> None:
    """Refuse an option that is set, and that only other methods take."""
    for option in dict.fromkeys(option for each in METHODS.values() for option in each.allows):
        if getattr(options, option, None) and option not in METHODS[method].allows:
            *others, last = (name for name, each in METHODS.items() if option in each.allows)
            takers = " or ".join(filter(None, [", ".join(others), last]))
            raise ClinfitError(f"--{option.replace('_', '-')} goes with --method {takers}, not {method}.")
