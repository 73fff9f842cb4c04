"""Patterns match as Python's `re` would, and no name keeps one busy. The timeout only ends a hang."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kremap.auth.certificates import map_principal, parse_rules
from kremap.config import MappingConfig
from kremap.config.patterns import Pattern, TooSlow
from kremap.upstream.credentials import LoginFailed
from kremap_pipeline.errors import JobFailed, plain_errors

pytestmark = pytest.mark.timeout(60)

LONG = "a" * 240
NEEDS_BACKTRACKING = r"(?!_)(a|aa)+[bc]"


def winner(patterns, topic):
    rule = MappingConfig(topics={key: {"compression_ratio": 2} for key in patterns}).rule_for(topic)
    return rule and rule.key


@pytest.mark.parametrize("pattern", [r"(\w+\.?)+\.events", r"(a|aa)+[bc]", r"(.*a){12}b", NEEDS_BACKTRACKING])
def test_no_name_keeps_a_rules_pattern_busy(pattern):
    names = [f"{LONG}{number}" for number in range(1000)]

    assert {winner([pattern, "a.*"], name) for name in names} == {"a.*"}
    assert winner([pattern], "a" * 30_000) is None


def test_a_name_that_matches_only_after_much_backtracking_is_still_found():
    assert winner([r"(a|aa)+[bc]|a+-x"], f"{LONG}-x")


@pytest.mark.parametrize(
    ("pattern", "hit", "miss"),
    [
        (r"(?!tmp-).*", "orders", "tmp-orders"),
        (r".*(?<!-dlq)", "orders", "orders-dlq"),
        (r"(\w+)-\1", "eu-eu", "eu-us"),
        (r"a{,2}b", "aab", "aaab"),
        (r"a{02}b", "aab", "ab"),
        (r"(?i)ORDERS\Z", "orders", "order"),
        (r"a++b", "aab", "aa"),
    ],
)
def test_what_re2_lacks_or_reads_otherwise_keeps_its_meaning(pattern, hit, miss):
    assert (winner([pattern], hit), winner([pattern], miss)) == (pattern, None)


PIECES = [*"ab.-|*+?$^", r"\w", r"\d", r"\s", r"\b", "[^a]", "{2}", "{,2}", "(a|b)", "(.+?)", "(?!a)", "(?i)"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES), max_size=5), st.text("abA1-é٣ \n\v", min_size=1, max_size=4))
def test_patterns_match_as_in_python(pieces, name):
    text = "".join(pieces)
    try:
        expected = re.fullmatch(text, name)
    except re.error:
        with pytest.raises(ValueError):
            Pattern(text)
    else:
        assert Pattern(text).fullmatch(name) == (expected and (name, *expected.groups()))


def test_a_certificates_subject_keeps_no_mapping_rule_busy():
    rules = parse_rules(r"RULE:CN=((\w+\.?)+),OU=Apps/$1/,DEFAULT")

    assert map_principal(rules, "CN=José,OU=Apps") == "José"
    assert map_principal(rules, f"CN={LONG},OU=Other") == f"CN={LONG},OU=Other"


def test_a_certificate_whose_rule_runs_out_of_time_is_refused_and_not_left_to_the_next_rule():
    with pytest.raises(LoginFailed, match=r"mapping_rules: the pattern .* takes too long"):
        map_principal(parse_rules(f"RULE:CN={NEEDS_BACKTRACKING}/$1/,DEFAULT"), f"CN={LONG}")


def test_a_job_says_which_pattern_ran_out_of_time():
    with pytest.raises(TooSlow):
        Pattern(NEEDS_BACKTRACKING).fullmatch(LONG)
    with pytest.raises(JobFailed, match=re.escape(NEEDS_BACKTRACKING)), plain_errors():
        Pattern(NEEDS_BACKTRACKING).fullmatch(LONG)
