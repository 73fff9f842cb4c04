"""docs/differences.md has the table that the oracle goes by, and the comparison misses nothing."""

import re
from pathlib import Path

import pytest

from tests.oracle.compare import mismatches
from tests.oracle.differences import ARBITRARY, BY_DESIGN, TABLE

PAGE = Path(__file__).parents[2] / "docs/differences.md"


@pytest.mark.parametrize("section", [BY_DESIGN, ARBITRARY])
def test_the_docs_name_just_the_differences_that_the_oracle_allows(section):
    (text,) = re.findall(rf"^## {section}\n(.*?)^## ", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    rows = re.findall(r"^\|.*", text, re.MULTILINE)[2:]
    assert rows == [each.row for each in TABLE if each.section == section]


A, B = {"name": "a", "error_code": 0, "size": 1}, {"name": "b", "error_code": 0, "size": 2}


@pytest.mark.parametrize(
    ("rows", "paths"),
    [
        ([A, B], []),
        ([B, A], ["topics:order"]),
        ([A], ["topics"]),
        ([A, B, B], ["topics"]),
        ([A, B | {"size": 3}], ["topics.size"]),
        ([A, B | {"error_code": 3, "size": -1}], ["topics.error_code"]),
        ([A, B | {"unknown_tags": {9: b""}}], ["topics.unknown_tags"]),
        (None, ["topics"]),
    ],
)
def test_the_comparison_sees_order_repeats_and_every_field(rows, paths):
    assert [each.path for each in mismatches({"topics": [A, B]}, {"topics": rows})] == paths
