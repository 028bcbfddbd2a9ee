"""clinfit takes a clinical study's table to a model one can trust."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clinfit.errors import ClinfitError as ClinfitError

if TYPE_CHECKING:
    from clinfit.api.checks import check as check
    from clinfit.api.checks import compare as compare
    from clinfit.api.dosing import dose as dose
    from clinfit.api.example import example as example
    from clinfit.api.exposure import exposure as exposure
    from clinfit.api.fit import Fit as Fit
    from clinfit.api.fit import load as load
    from clinfit.api.fit import summary as summary
    from clinfit.api.fitting import fit as fit
    from clinfit.api.inspection import inspect as inspect
    from clinfit.api.nca import nca as nca
    from clinfit.api.prediction import predict as predict
    from clinfit.api.simulation import simulate as simulate
    from clinfit.api.study import study as study

# Each name is imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "fit": "clinfit.api.fitting",
    "Fit": "clinfit.api.fit",
    "load": "clinfit.api.fit",
    "summary": "clinfit.api.fit",
    "predict": "clinfit.api.prediction",
    "check": "clinfit.api.checks",
    "compare": "clinfit.api.checks",
    "simulate": "clinfit.api.simulation",
    "study": "clinfit.api.study",
    "exposure": "clinfit.api.exposure",
    "dose": "clinfit.api.dosing",
    "example": "clinfit.api.example",
    "inspect": "clinfit.api.inspection",
    "nca": "clinfit.api.nca",
}
_SUBPACKAGES = ("network", "risk")

__all__ = ["ClinfitError"]
__all__ += [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"clinfit.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'clinfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
