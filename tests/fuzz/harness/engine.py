"""Runs one target under atheris: `python -m tests.fuzz.harness.engine TARGET FOLDER [libFuzzer's flags]`.

It goes on after a finding. For each place that raises, the shortest input is kept in FOLDER/findings, with
its traceback beside it. A target of the native core gets each input twice: as plain Python, whose coverage
guides the fuzzer, and compiled.
"""

import sys
import traceback
from importlib import import_module
from pathlib import Path

import atheris

from tests.support.uncompiled import import_sources

COMPILED = import_module("tests.fuzz.harness.core").TARGETS
for name in [name for name in sys.modules if name.partition(".")[0] in ("kremap", "tests")]:
    del sys.modules[name]
import_sources()  # the fuzzer can't see into compiled code
with atheris.instrument_imports(include=["kremap", "scramp", "yaml"]):
    from tests.fuzz.harness.catalog import TARGETS


def fuzz(name, folder, flags):
    target, compiled = TARGETS[name], COMPILED.get(name)
    corpus, findings = folder / "corpus", folder / "findings"
    for each in (corpus, findings):
        each.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(target.seeds()):
        (corpus / f"seed-{index}").write_bytes(seed)

    def try_one(data):
        try:
            target.accepts(data)
            if compiled:
                compiled.accepts(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kept = findings / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not kept.exists() or len(data) < kept.stat().st_size:
                kept.write_bytes(data)
                kept.with_suffix(".txt").write_text(f"{data!r}\n{traceback.format_exc()}")

    atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={findings}/", "-timeout=30", *flags], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
