from dataclasses import replace
from uuid import UUID

import pytest

from kremap.config import MappingConfig
from kremap.control import homes
from kremap.log.registration import Registration

SOURCE, COPY, OTHER = (UUID(int=number) for number in (1, 2, 3))
LIVE = Registration(
    topic_id=COPY,
    name="t",
    physical_topic="t.packed",
    virtual_partitions=4,
    physical_partitions=2,
    source_id=SOURCE,
)
RULE = MappingConfig(topics={"t": {"compression_ratio": 2, "physical_topic": "t.packed"}}).rule_for("t")
BOTH = {"t": SOURCE, "t.packed": COPY}


@pytest.mark.parametrize("rule", [RULE, None])
@pytest.mark.parametrize(
    ("changes", "existing", "home"),
    [
        ({}, BOTH, "t.packed"),
        ({}, {"t": SOURCE, "t.packed": None}, "t.packed"),  # the proxy may not describe the copy
        ({}, {"t": SOURCE, "t.packed": OTHER}, "t"),
        ({"phase": "frozen"}, BOTH, "t"),
        ({"phase": "frozen", "returning": True}, BOTH, "t.packed"),
        ({"phase": "retired", "returning": True}, BOTH, "t"),
        ({"phase": "copying"}, {"t.packed": COPY}, "t"),  # half a copy is never served
    ],
)
def test_the_registry_says_where_a_name_lives_whatever_the_rule(rule, changes, existing, home):
    known = [replace(LIVE, **changes)]
    assert homes.locate("t", known, rule, existing) == home
    assert home in homes.candidates("t", known, rule)


def test_a_rules_physical_topic_is_a_home_only_where_the_name_is_known_to_be_free():
    assert homes.locate("t", [], RULE, {"t.packed": COPY}) == "t.packed"
    assert homes.locate("t", [], RULE, BOTH) == homes.locate("t", [], RULE, BOTH | {"t": None}) == "t"


def test_a_source_is_stale_while_its_copy_serves():
    assert (homes.successor(SOURCE, [LIVE]), homes.successor(OTHER, [LIVE])) == (LIVE, None)
    assert homes.successor(SOURCE, [replace(LIVE, phase="retired")]) is None
