import os
import subprocess
import sys
from pathlib import Path

import pytest

CLIENT_TESTS = ["tests/clients/test_round_trip.py", "tests/clients/test_matrix.py"]
PROTOCOL_TESTS = ["tests/oracle/test_oracle.py", "tests/proxy/test_produce.py"]

# The protocol tests send request versions, and expect topic defaults, that came with Kafka 4.
TESTS_BY_VERSION = {
    "3.3.2": CLIENT_TESTS,
    "4.0.1": CLIENT_TESTS + PROTOCOL_TESTS,
    "4.4.0": CLIENT_TESTS + PROTOCOL_TESTS,
}


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("version", TESTS_BY_VERSION)
def test_the_core_tests_pass_on_another_kafka(version):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", *TESTS_BY_VERSION[version]],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"KREMAP_TEST_KAFKA": version},
        check=False,
    )
    assert result.returncode == 0
