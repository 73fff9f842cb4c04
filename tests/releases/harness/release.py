"""A release of kremap, in an interpreter that can import no other."""

import json
import subprocess
import sys
import sysconfig
import tarfile
import venv
from functools import cached_property
from pathlib import Path

from kremap.demo.jars import SetupError
from tests.support.packages import cached, run
from tests.support.proxies import Proxy

FIRST_RELEASE = "ff205e0"
ROOT = Path(__file__).parents[3]

_HERE = Path(__file__).parent


def sources_of(commit):
    def fill(folder):
        try:
            run(["git", "-C", ROOT, "archive", "--output", folder / "sources.tar", commit], folder)
        except (OSError, SetupError) as error:
            raise SetupError(
                f"this test needs git, and a clone with the history of {commit}: {error}"
            ) from None
        with tarfile.open(folder / "sources.tar") as archive:
            archive.extraction_filter = lambda member, _: member  # it is the project's own
            archive.extractall(folder)

    return cached(f"kremap-{commit}", fill)


class Release:
    def __init__(self, sources, python):
        self.sources = sources
        self.python = [*python, "-P"]
        self._runner = None

    @classmethod
    def current(cls):
        return cls(ROOT, [sys.executable])

    @classmethod
    def from_git(cls, commit, folder):
        return cls.installed(sources_of(commit), folder)

    @classmethod
    def installed(cls, sources, folder):
        """Uncompiled, in a new virtualenv that borrows the libraries of this one.

        Python doesn't run the `.pth` files of a borrowed folder, and one of those is what finds today's code.
        """
        venv.create(folder, symlinks=True)
        paths = [
            *(sources / each for each in ("proxy", "operator", "pipeline")),
            sysconfig.get_path("purelib"),
        ]
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "release.pth").write_text("".join(f"{path}\n" for path in paths))
        return cls(sources, ["env", "-u", "PYTHONPATH", str(folder / "bin" / "python")])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._runner:
            self._runner.communicate()

    def proxy(self, kafka, /, **sections):
        proxy = Proxy(kafka, **sections)
        proxy.program = [*self.python, "-m", "kremap"]
        return proxy

    def report(self, *arguments, status=0):
        """What a `kremap` command prints as JSON."""
        result = self.run(*arguments)
        assert result["status"] == status, result
        return json.loads(result["stdout"])

    def run(self, *arguments):
        """A `kremap` command's `status`, `stdout` and `stderr`."""
        self._runner = self._runner or subprocess.Popen(
            [*self.python, _HERE / "runner.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        print(json.dumps(list(map(str, arguments))), file=self._runner.stdin, flush=True)
        return json.loads(self._runner.stdout.readline())

    @cached_property
    def interface(self):
        """What `interface.py` finds in it."""
        return json.loads(subprocess.check_output([*self.python, _HERE / "interface.py", self.sources]))
