"""A column as categories."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from clinfit.tables.numerals import POINT, plain_numbers

_HETEROZYGOTE = "^(" + "|".join(f"{letter.upper()}/?{letter}" for letter in "abcdefghijklmnopqrstuvwxyz") + ")$"


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's position in `levels`, or -1 where it is missing."""

    codes: np.ndarray
    levels: tuple[str, ...]

    def code_of(self, label: object) -> int | None:
        """The code of the one level that matches: exactly, or but for case and spacing, or as a number."""
        text = label_of(label)
        if text in self._exact:
            return self._exact[text]
        levels, wanted = pl.Series(self.levels, dtype=pl.String), pl.Series([text])
        for simplify in (_keys, lambda labels: plain_numbers(labels, POINT)):
            if len(matches := (simplify(levels) == simplify(wanted)).arg_true()) == 1:
                return matches[0]
        return None

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}


def fold(name: str) -> str:
    """What is left of a name without its letter case, stray spaces and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def label_of(value: object) -> str:
    """`2`, not `2.0`."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


def numeric_factor(cells: pl.Series) -> Factor:
    distinct = cells.drop_nulls().unique().sort()
    codes = distinct.search_sorted(cells).to_numpy().astype(np.int64)
    codes[cells.is_null().to_numpy()] = -1
    return Factor(codes, tuple(map(label_of, distinct.to_list())))


def text_factor(cells: pl.Series) -> tuple[Factor, list[list[str]]]:
    """The factor, and each group of spellings that became one level, led by the commonest, which names it."""
    spellings = cells.rename("label").drop_nulls().value_counts()
    labels = spellings["label"]
    is_genotype = bool(labels.str.contains(_HETEROZYGOTE).any())  # AA, Aa and aa differ only in case
    levels = (
        spellings.with_columns(key=labels if is_genotype else _keys(labels))
        .sort("count", "label", descending=True)
        .group_by("key")
        .agg("label")
    )
    levels = levels.with_columns(value=plain_numbers(levels["key"], POINT)).sort("value", "key", nulls_last=True)
    by_spelling = levels.with_row_index("code").explode("label")
    codes = cells.replace_strict(by_spelling["label"], by_spelling["code"], default=-1, return_dtype=pl.Int64)
    merged = levels["label"].filter(levels["label"].list.len() > 1)
    return Factor(codes.cast(pl.Int64).to_numpy(writable=True), tuple(levels["label"].list.first())), merged.to_list()


def _keys(labels: pl.Series) -> pl.Series:
    """Labels without their case, spacing, Unicode form or final full stop. `1 12` and `11 2` stay apart."""
    return (
        labels.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(r"\s*([^\s0-9])\s*", "$1")
        .str.replace_all(r"\s+", " ")
        .str.strip_chars()
        .str.replace(r"([^.])\.$", "$1")
    )
