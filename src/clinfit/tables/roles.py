"""Which column is the subject, the time, the amount and so on, for every command."""

from collections.abc import Iterable
from functools import cached_property

from clinfit.tables.factors import fold
from clinfit.tables.header import Header

_PEOPLE = ("SUBJECT", "SUBJ", "PATIENT", "PAT", "PT", "PARTICIPANT", "INDIVIDUAL", "VOLUNTEER", "PERSON", "ANIMAL")
_NUMBERED_PEOPLE = [f"{person} {word}" for word in ("ID", "NO", "NR", "NUM", "NUMBER") for person in _PEOPLE]
_FIRST_SUBJECTS = ("SUBJECT", "USUBJID", "SUBJID", "SUBJ", "PATIENT", "PARTICIPANT", "INDIVIDUAL")
_LATER_SUBJECTS = [*_NUMBERED_PEOPLE, "VOLUNTEER", "ANIMAL", "MRN"]


def _spellings(names: Iterable[str], separators: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.replace(" ", separator) for name in names for separator in separators))


class _Role:
    """A role's label, which is NONMEM's where it has one, and its other names. The first that a table has wins.

    The first release did not know the `later` names, nor any name of a role that `is_later`.
    """

    def __init__(
        self, label: str, *others: str, later: Iterable[str] = (), is_later: bool = False, of_records: bool = True
    ) -> None:
        self.label, self.of_records = label, of_records
        first = _spellings([label, *others], " _")
        self.first_names = [] if is_later else first
        self.names = list(dict.fromkeys(first + _spellings([label, *others, *later], [" ", "_", "", ".", "-"])))

    @cached_property
    def folded_names(self) -> set[str]:
        return set(map(fold, self.names))

    def __get__(self, roles: "Roles", owner: type) -> str | None:
        return roles.find(self.label)


class Roles:
    """The column that plays each role, or None.

    A role is decided when it is first asked for, so that two columns of one name are an error only where it matters.
    `has_first_names` is for a table that the first release saved, which must go on meaning what it did then.
    With `only`, those roles alone are played, each by the column of its own label.
    """

    subject = _Role("ID", *_FIRST_SUBJECTS, later=_LATER_SUBJECTS)
    occasion = _Role("OCC", "OCCASION", is_later=True, of_records=False)  # a covariate too
    time = _Role("TIME")
    event = _Role("EVID", "EVENT ID")
    amount = _Role("AMT", "AMOUNT")
    missing_response = _Role("MDV", later=["IGNORED OBSERVATION"])
    ignored_line = _Role("IGNORED LINE", is_later=True, of_records=False)
    compartment = _Role("CMT")
    rate = _Role("RATE", "INFUSION RATE")
    duration = _Role("DUR", "TINF", "INFUSION DURATION")
    repeats = _Role("ADDL", "ADDITIONAL DOSES", later=["ADDITIONAL DOSE"])
    interval = _Role("II", "INTERDOSE INTERVAL", later=["INTER DOSE INTERVAL"])
    steady_state = _Role("SS", "STEADY STATE")
    censoring = _Role("CENS", "CENSORING", later=["CENSORED"])
    limit = _Role("LIMIT")
    measurement_kind = _Role("DVID", "YTYPE", "OBSERVATION ID", later=["OBS ID"])
    below_limit_flag = _Role("BLQ", "BQL", "BLOQ", of_records=False)
    response = _Role("DV", "CONC", "CONCENTRATION", later=["OBSERVATION"], of_records=False)  # where no model names it
    dose = _Role("DOSE", "AMT", "AMOUNT", of_records=False)  # of a plain table, which gives it on every row
    route = _Role("ADM", later=["ADMINISTRATION ID", "ADM ID"], of_records=False)
    regressor = _Role("REGRESSOR", is_later=True, of_records=False)
    date = _Role("DATE", "DAT1", "DAT2", "DAT3", of_records=False)

    def __init__(self, header: Header, has_first_names: bool = False, only: tuple[str, ...] = ()) -> None:
        self._header, self.has_first_names, self._only = header, has_first_names, only
        self._decided: dict[str, str | None] = {}

    def find(self, label: str) -> str | None:
        """The column for a role's label, such as AMT. Any other name is looked up as it is."""
        if label not in self._decided:
            names = self._names(label) if label in _ROLES else [label]
            self._decided[label] = next(filter(None, map(self._header.find, names)), None)
        return self._decided[label]

    def candidates(self, label: str) -> list[str]:
        """Every column that has one of the role's names, the preferred first."""
        return [column for name in self._names(label) for column in self._header.alike(name)]

    @property
    def below_limit_flags(self) -> list[str]:
        """All the columns such as BLQ, since each of them counts."""
        return self.candidates("BLQ")

    @property
    def record_columns(self) -> list[str]:
        """The columns that dosing records give a meaning to, and that are therefore not covariates."""
        return [column for label, role in _ROLES.items() if role.of_records and (column := self.find(label))]

    @property
    def assigned(self) -> dict[str, str]:
        """The column of each role that the table fills, by the role's label."""
        found = {label: column for label in _ROLES if (column := self.find(label))}
        return {label: column for label, column in found.items() if (label, column) != ("DOSE", self.amount)}

    def _names(self, label: str) -> list[str]:
        if self._only:
            return [label] if label in self._only else []
        return _ROLES[label].first_names if self.has_first_names else _ROLES[label].names


_ROLES = {role.label: role for role in vars(Roles).values() if isinstance(role, _Role)}


def is_name_for(label: str, name: str) -> bool:
    """Whether a column of this name could play the role, as `Patient` could that of ID."""
    return fold(name) in _ROLES[label].folded_names


def is_name_for_no_event(name: str) -> bool:
    """Whether a flag of this name is 1 where the event did not happen, as CDISC's CNSR is."""
    return fold(name) in ("cnsr", "censored", "iscensored", "is_censored", "alive", "survived")
