"""The words that tables use for a dose's route."""

from typing import Literal, cast, get_args

from clinfit.support.errors import ClinfitError, did_you_mean

Route = Literal["bolus", "infusion", "extravascular"]

VEIN = "vein"  # a bolus or an infusion, as the dose's rate says

_WORDS = {
    "extravascular": ["extravascular", "ev", "oral", "po", "sc", "subcutaneous", "im", "intramuscular", "depot"],
    "bolus": ["bolus", "ivbolus", "intravenousbolus"],
    "infusion": ["infusion", "ivinfusion", "intravenousinfusion", "intravenousdrip"],
    VEIN: ["iv", "intravenous"],
}
_ROUTE_OF_WORD = {word: route for route, words in _WORDS.items() for word in words}


def route_named(label: str) -> str:
    """`extravascular`, `bolus`, `infusion` or VEIN for a label such as `p.o.`; empty for one that is not known."""
    return _ROUTE_OF_WORD.get("".join(filter(str.isalpha, label.casefold())), "")


def checked_route(route: object) -> Route:
    named = route_named(str(route))
    if named == VEIN:
        raise ClinfitError(f"`{route}` may be a bolus or an infusion. Say which.")
    if not named:
        hint = did_you_mean(str(route), get_args(Route))
        raise ClinfitError(f"A route is bolus, infusion or extravascular, not `{route}`.{hint}")
    return cast(Route, named)
