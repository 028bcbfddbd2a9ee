"""$SUBROUTINES and $MODEL: which of PREDPP's models the stream uses, and its compartments."""

import re
from dataclasses import dataclass

from clinfit.language.syntax import Span
from clinfit.nmtran.code import Code
from clinfit.nmtran.source import ControlRecord, RecordOption, spelt_out
from clinfit.support.errors import ClinfitError

GENERAL_LINEAR, DIFFERENTIAL = (5, 7), (6, 8, 9, 13, 14, 15)

_MOST_COMPARTMENTS = 99
# Each specific model's compartments, as `pk` names them, and its TRANS routines.
_SPECIFIC = {
    1: ("central", (1, 2)),
    2: ("depot central", (1, 2)),
    3: ("central peripheral", (1, 3, 4, 5, 6)),
    4: ("depot central peripheral", (1, 3, 4, 5, 6)),
    10: ("central", (1,)),
    11: ("central peripheral peripheral2", (1, 4, 6)),
    12: ("depot central peripheral peripheral2", (1, 4, 6)),
}
_ATTRIBUTES = ["DEFDOSE", "DEFOBSERVATION", "INITIALOFF", "NOOFF", "NODOSE", "EQUILIBRIUM", "EXCLUDE"]
_COUNTS = ["NCOMPARTMENTS", "NCOMPS", "NCM"]


@dataclass(frozen=True)
class ModelCompartment:
    name: str
    attributes: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Library:
    advan: int
    trans: int
    compartments: list[ModelCompartment]  # without the output compartment
    span: Span

    @property
    def default_dose(self) -> int:
        """The number, from 1, of the compartment that takes a dose with no CMT."""
        return self._default("DEFDOSE", "DEPOT", unless="NODOSE")

    @property
    def default_observation(self) -> int:
        return self._default("DEFOBSERVATION", "CENTRAL")

    def _default(self, attribute: str, name: str, unless: str = "") -> int:
        ranks = [
            (attribute not in each.attributes, unless in each.attributes, each.name.upper() != name)
            for each in self.compartments
        ]
        return ranks.index(min(ranks)) + 1


def library_of(subroutines: list[ControlRecord], models: list[ControlRecord], code: dict[str, Code]) -> Library | None:
    numbers = _routines([option for record in subroutines for option in record.settings()])
    if "PRED" in code:
        for kind in code.keys() & {"PK", "DES", "ERROR"}:
            raise code[kind].span.error(f"A control stream has ${kind} or $PRED, but not both.")
        return None
    if "ADVAN" not in numbers or not code.keys() >= {"PK", "ERROR"}:
        raise ClinfitError("The control stream needs $PRED, or else $PK, $ERROR and an ADVAN in $SUBROUTINES.")
    (advan, span), (trans, trans_span) = numbers["ADVAN"], numbers.get("TRANS", (1, subroutines[0].span))
    if advan not in (*_SPECIFIC, *GENERAL_LINEAR, *DIFFERENTIAL):
        raise span.error(f"clinfit does not support ADVAN{advan}. It has 1 to 15.")
    names, translators = _SPECIFIC.get(advan, ("", (1,)))
    if trans not in translators:
        raise trans_span.error(f"ADVAN{advan} does not go with TRANS{trans}.")
    if advan in DIFFERENTIAL and "DES" not in code:
        raise span.error(f"ADVAN{advan} needs $DES.")
    if not names and not models:
        raise span.error(f"ADVAN{advan} needs $MODEL.")
    compartments = [ModelCompartment(name) for name in names.split()] if names else _compartments(models)
    return Library(advan, trans, compartments, span)


def _routines(options: list[RecordOption]) -> dict[str, tuple[int, Span]]:
    numbers = {}
    for option in options:
        word, value = option.word.upper(), (option.value or "").upper()
        if found := re.fullmatch(r"(ADVAN|TRANS|SS)(?:=\1|=)?(\d{1,2})", f"{word}={value}" if value else word):
            numbers[found[1]] = int(found[2]), option.span
        elif not re.fullmatch(r"(SS)?A?TOL\d+", word + value) and "DP" not in (word, value):
            raise option.span.error("clinfit has PREDPP's own routines only. Fortran is never run.")
    return numbers


def _compartments(records: list[ControlRecord]) -> list[ModelCompartment]:
    compartments, count = list[ModelCompartment](), 0
    for option in (option for record in records for option in record.settings()):
        name = option.chosen(["COMPARTMENT", *_COUNTS, "NPARAMETERS", "NPARAMS", "NEQUILIBRIUM", "I_SS"], "MODEL")
        if name == "COMPARTMENT":
            compartments.append(_compartment(option, len(compartments) + 1))
        elif name in _COUNTS:
            count = option.whole_number()
        elif name in ("NEQUILIBRIUM", "I_SS") and option.whole_number() != 0:
            raise option.span.error(f"clinfit does not support {name}.")
    if not 0 < (count := count or len(compartments)) <= _MOST_COMPARTMENTS or count < len(compartments):
        raise records[0].span.error(f"$MODEL needs 1 to {_MOST_COMPARTMENTS} compartments, and no more than it counts.")
    return compartments + [ModelCompartment(f"COMP{i + 1}") for i in range(len(compartments), count)]


def _compartment(option: RecordOption, number: int) -> ModelCompartment:
    text = " ".join(filter(None, [option.group, option.value, option.value_group]))
    name, attributes = None, set()
    for word in re.findall(r""""[^"]*"|'[^']*'|[^\s,]+""", text.upper()):
        attribute = spelt_out(word, _ATTRIBUTES)
        if attribute in ("EQUILIBRIUM", "EXCLUDE") or (attribute is None and name is not None):
            raise option.span.error(f"clinfit does not support `{word}` as an attribute of a compartment.")
        if attribute is None:
            name = word.strip("\"'")
        else:
            attributes.add(attribute)
    return ModelCompartment(name or f"COMP{number}", frozenset(attributes))
