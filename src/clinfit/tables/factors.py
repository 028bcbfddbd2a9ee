"""A column as categories."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clinfit.tables.numerals import PLAIN, POINT

_HETEROZYGOTE = re.compile("|".join(f"{letter.upper()}/?{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"))
_SPACE_BESIDE_NO_DIGIT = re.compile(r"(?<![0-9]) | (?![0-9])")
_NUMBER = re.compile(PLAIN[POINT])


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's position in `levels`, or -1 where it is missing.

    Where the levels are the value labels of SPSS or Stata, `aliases` are the codes that they label.
    """

    codes: np.ndarray
    levels: tuple[str, ...]
    aliases: tuple[str, ...] = ()

    def code_of(self, label: object) -> int | None:
        """The code of the one level that matches: exactly, or but for case and spacing, or as a number."""
        text = label_of(label)
        if text in self._exact:
            return self._exact[text]
        for simplify in (_key, _value):
            wanted = simplify(text)
            matches = [code for code, level in enumerate(self.levels) if simplify(level) == wanted]
            if wanted is not None and len(matches) == 1:
                return matches[0]
        return Factor(self.codes, self.aliases).code_of(label) if self.aliases else None

    def by_row(self, of_level: Callable[[str], object], missing: object) -> np.ndarray:
        """Each row's value of a function of its level, which is worked out once for each level."""
        return np.array([*map(of_level, self.levels), missing])[self.codes]

    def levels_equal_to(self, number: float) -> list[str]:
        return [level for level in self.levels if _value(level) == number]

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}


def fold(name: str) -> str:
    """What is left of a name without its letter case, stray spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def label_of(value: object) -> str:
    """A value as a category's label: `2`, not `2.0`."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16:
        return str(int(value))
    return str(value)


def numeric_factor(cells: pl.Series, labels: Mapping[float, str]) -> Factor:
    cells = cells.cast(pl.Float64) if cells.dtype == pl.Null else cells
    runs = cells.rle().struct.unnest()  # a subject's rows come together, so there are far fewer runs than rows
    distinct = runs["value"].drop_nulls().unique().sort()
    codes = distinct.search_sorted(runs["value"]).to_numpy().astype(np.int64)
    codes[runs["value"].is_null().to_numpy()] = -1
    codes = np.repeat(codes, runs["len"].to_numpy())
    values = distinct.to_list()
    written = tuple(map(label_of if cells.dtype.is_float() else str, values))
    if not labels:
        return Factor(codes, written)
    return Factor(codes, tuple(labels.get(value, label_of(value)) for value in values), written)


def text_factor(cells: pl.Series, order: Sequence[str]) -> tuple[Factor, list[list[str]]]:
    """The factor, and each group of spellings that became one level, led by the commonest, which names it.

    The levels in `order` come first, and the others are sorted.
    """
    labels = [label for label in cells.unique().to_list() if label is not None]
    spelled = cells.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).to_numpy()
    if cells.has_nulls():
        spelled = np.nan_to_num(spelled, nan=len(labels)).astype(np.int64)
    counts = np.bincount(spelled, minlength=len(labels)).tolist()
    is_genotype = any(map(_HETEROZYGOTE.fullmatch, labels))  # AA, Aa and aa differ only in case
    groups = defaultdict(list)
    for position, label in enumerate(labels):
        groups[label if is_genotype else _key(label)].append(position)
    codes, levels = np.full(len(labels) + 1, -1), []
    places = {label: place for place, label in enumerate(order)}
    keys = sorted(groups, key=_numbers_first)
    if order:
        keys.sort(key=lambda key: min(places.get(labels[position], len(order)) for position in groups[key]))
    for code, key in enumerate(keys):
        members = sorted(groups[key], key=lambda position: (counts[position], labels[position]), reverse=True)
        codes[members] = code
        levels.append([labels[position] for position in members])
    return Factor(codes[spelled], tuple(level[0] for level in levels)), [level for level in levels if len(level) > 1]


def _key(label: str) -> str:
    """A label without its case, spacing, Unicode form or final full stop. `1 12` and `11 2` stay apart."""
    return _SPACE_BESIDE_NO_DIGIT.sub("", fold(label)).removesuffix(".")


def _value(label: str) -> float | None:
    return float(label) if _NUMBER.fullmatch(label) else None


def _numbers_first(key: str) -> tuple[bool, float, str]:
    value = _value(key)
    return value is None, value or 0, key
