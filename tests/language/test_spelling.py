"""A name is spelt so that the grammar reads it back."""

import pytest

from clinfit.language import parse_expression
from clinfit.language.spelling import spelt


@pytest.mark.parametrize("name", ["WT", "body.weight", "größe", "body weight", "2h", ".x", "a-b", "and", "or", "not"])
def test_a_spelt_name_is_read_back(name):
    assert [each.text for each in parse_expression(f"1 + {spelt(name)}").names()] == [name]
