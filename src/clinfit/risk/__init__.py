"""Clinical risk scores: screening, logistic models, their validation, and what a score does to its own registry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clinfit.api.risk.feedback import Feedback, feedback
    from clinfit.api.risk.fitting import fit
    from clinfit.api.risk.score import Score, calculator, load, predict, validate
    from clinfit.api.risk.screening import Screening, screen
    from clinfit.api.risk.validation import Validation

_HOMES = {
    **dict.fromkeys(("Feedback", "feedback"), "feedback"),
    **dict.fromkeys(("Score", "calculator", "load", "predict", "validate"), "score"),
    **dict.fromkeys(("Screening", "screen"), "screening"),
    "Validation": "validation",
    "fit": "fitting",
}

__all__ = [
    "Feedback",
    "Score",
    "Screening",
    "Validation",
    "calculator",
    "feedback",
    "fit",
    "load",
    "predict",
    "screen",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"clinfit.api.risk.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'clinfit.risk' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
