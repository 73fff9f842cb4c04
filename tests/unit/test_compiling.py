import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import kremap

PACKAGE = Path(kremap.__file__).parent
TYPED = [each for each in sorted(PACKAGE.rglob("*.pxd")) if each.with_suffix(".py").exists()]


@pytest.mark.parametrize("types", TYPED, ids=lambda path: path.stem)
def test_a_module_that_has_c_types_is_compiled(types):
    module = import_module(".".join(types.relative_to(PACKAGE.parent).with_suffix("").parts))
    assert not module.__file__.endswith(".py"), "install a C compiler, and then kremap again"


def test_the_codecs_and_the_ledger_pass_their_tests_uncompiled_too(pytestconfig):
    tests = [f"tests/unit/test_{name}.py" for name in ("wire", "ledger", "stored_format")]
    command = [sys.executable, "-m", "tests.support.uncompiled", "pytest", "-q", *tests]
    run = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-3000:]
