"""Each parser under atheris, for a bounded time. The native core runs under AddressSanitizer."""

import os
import subprocess
import sys

import pytest

from tests.fuzz.harness import core
from tests.fuzz.harness.catalog import TARGETS
from tests.fuzz.harness.sanitizer import sanitized

SECONDS = int(os.environ.get("KREMAP_FUZZ_SECONDS", "30"))


@pytest.fixture(scope="module")
def with_sanitizer(tmp_path_factory):
    return sanitized(tmp_path_factory.mktemp("sanitized"))


@pytest.mark.soak
@pytest.mark.timeout(SECONDS + 300)
@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzzer_finds_no_input_that_raises_anything_undocumented(name, tmp_path, pytestconfig, request):
    variables = request.getfixturevalue("with_sanitizer") if name in core.TARGETS else {}
    command = [
        sys.executable,
        "-m",
        "tests.fuzz.harness.engine",
        name,
        tmp_path,
        f"-max_total_time={SECONDS}",
    ]
    run = subprocess.run(
        command,
        cwd=pytestconfig.rootpath,
        env=os.environ | variables,
        capture_output=True,
        errors="replace",
        check=False,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    findings = [each.read_text() for each in tmp_path.glob("findings/*.txt")]
    assert not findings, "\n".join(findings)
    print(run.stderr.splitlines()[-1])
