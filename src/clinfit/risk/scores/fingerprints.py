"""How a score recognises the patients that built it, though it holds none of their values.

A hash of each row would not do, since anyone could try every age and weight against it. Instead each row's hash picks
one bit, which it shares with other rows, and votes on it. The majority is kept. A row that voted agrees with its bit 5
times in 6, and any other row half the time. So one patient cannot be looked up, but some dozens together are known.
The outcome takes no part.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.risk.patients.enrolment import Enrolment
from clinfit.risk.patients.variables import Variables
from clinfit.support.documents import checksum

_TOLD_APART = 0.9  # if the score's own variables make fewer rows unique, the table's other numbers are used too
_CERTAIN = 3.5  # standard errors, which one table of new patients in 4,000 passes
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Fingerprint:
    """The votes of one table's rows. Only unique rows vote, because a new patient may well repeat a common one."""

    other_columns: str  # a checksum of their names; empty if only the score's variables were used
    rows: int
    unique: int
    pairs: int  # of equal rows with no third
    lead: int  # the votes that agree with their bit, less those that do not
    bits: str  # in Base64

    @classmethod
    def of(cls, hashes: np.ndarray, other_columns: str) -> "Fingerprint":
        distinct, counts = np.unique(hashes, return_counts=True)
        voters = distinct[counts == 1]
        size = 8 * (len(voters) // 8 + 1)
        places, votes = _ballots(voters, size)
        totals = np.bincount(places, votes, size)
        tie_break = np.random.default_rng(distinct.sum()).uniform(-0.5, 0.5, size)
        bits = b64encode(np.packbits(totals + tie_break > 0).tobytes()).decode()
        return cls(other_columns, len(hashes), len(voters), int((counts == 2).sum()), int(abs(totals).sum()), bits)

    @property
    def tells_rows_apart(self) -> bool:
        return self.unique >= _TOLD_APART * self.rows

    def share_of(self, hashes: np.ndarray) -> float:
        """About what share of these rows made the fingerprint; 0 unless chance cannot explain their agreement."""
        if not self.lead or self.unique <= 2 * self.pairs:
            return 0.0
        distinct, counts = np.unique(hashes, return_counts=True)
        bits = np.unpackbits(np.frombuffer(b64decode(self.bits), np.uint8))
        places, votes = _ballots(distinct[counts == 1], len(bits))
        lead_per_match, relative_size = self.lead / self.unique, len(hashes) / self.rows
        matches = np.where(bits[places], votes, -votes).sum() / lead_per_match
        by_chance = 2 * self.pairs * relative_size  # Good and Turing's estimate of new rows that equal a unique one
        variance = len(votes) / lead_per_match**2 + by_chance + (self.pairs + 1) * (2 * relative_size) ** 2
        if matches - by_chance < _CERTAIN * math.sqrt(variance):
            return 0.0
        return min(float(matches - by_chance) / (self.unique * relative_size - by_chance), 1.0)


def fingerprints_of(enrolment: Enrolment, variables: Variables, used: Collection[str]) -> list[Fingerprint]:
    """`used` names the score's variables."""
    own, others = [variables[name].values for name in sorted(used)], _other_numbers(enrolment, used)
    found = [Fingerprint.of(_hashes_with(own, [], enrolment), "")]
    if others and not found[0].tells_rows_apart:
        found.append(Fingerprint.of(_hashes_with(own, others, enrolment), _checksum_of(others)))
    return found


def share_recognised(
    fingerprints: Sequence[Fingerprint], enrolment: Enrolment, variables: Variables, used: Collection[str]
) -> float | None:
    """About what share of these patients built a score; None if this table's columns are too coarse to tell."""
    own, others = [variables[name].values for name in sorted(used)], _other_numbers(enrolment, used)
    usable = [each for each in fingerprints if each.other_columns in ("", _checksum_of(others))]
    shares = [each.share_of(_hashes_with(own, others if each.other_columns else [], enrolment)) for each in usable]
    return max(shares) if any(shares) or any(each.tells_rows_apart for each in usable) else None


def _other_numbers(enrolment: Enrolment, used: Collection[str]) -> list[str]:
    numeric = {name for name, kind in enrolment.table.frame.schema.items() if kind.is_numeric()}
    return sorted(numeric - {*used, *enrolment.outcome_columns})


def _checksum_of(names: list[str]) -> str:
    return checksum("\n".join(names))


def _hashes_with(own: list[np.ndarray], others: list[str], enrolment: Enrolment) -> np.ndarray:
    table = enrolment.table
    return _hashed([*own, *(table.frame[name].cast(float).to_numpy() for name in others)], len(table))


@np.errstate(over="ignore")
def _hashed(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """Polars's hashes change between its versions. Single precision survives a change of the table's format."""
    hashes = np.full(rows, _MIXER)
    for values in columns:
        hashes ^= np.fmin(values.astype(np.float32) + 0, np.inf).view(np.uint32)  # one 0, and one value for a blank
        _scramble(hashes)
    _scramble(hashes)  # so that the last column reaches every bit
    return hashes


def _scramble(hashes: np.ndarray) -> None:
    hashes *= _MIXER
    hashes ^= hashes >> np.uint64(32)


def _ballots(hashes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's bit, and its vote of 1 or -1."""
    return (hashes % np.uint64(size)).astype(np.int64), np.where(hashes >> np.uint64(63), 1, -1)
