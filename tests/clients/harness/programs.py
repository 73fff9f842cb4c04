"""Fetches and builds the clients, once, into the user's cache."""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from kremap.demo.jars import java, kafka_classpath, require
from tests.support.packages import cached, from_conda_forge, from_distribution, run, with_path_of

DRIVERS = Path(__file__).parents[1] / "drivers"


def jvm(jars, *arguments):
    """A command line for a JVM that starts quickly."""
    quick = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return [java(), *quick, logging, "-cp", jars, *map(str, arguments)]


@contextmanager
def running(command):
    """A program that runs beside a test. Its output is the test's."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def java_program(name, jars=None):
    """Always compiled against the newest client. An older one runs the parts that it has classes for."""

    def build(folder):
        compiler = require("javac", "a JDK, version 17 or later")
        run([compiler, "-proc:none", "-cp", kafka_classpath(), *folder.glob("*.java")], folder)

    return jvm(f"{_built('java', build)}{os.pathsep}{jars or kafka_classpath()}", name)


def go_program(*arguments):
    def build(folder):
        command = [
            from_conda_forge("go", "go-nocgo", "1.26"),
            "build",
            "-buildvcs=false",
            "-o",
            "driver",
            ".",
        ]
        run(command, folder, CGO_ENABLED="0")

    return [_built("go", build) / "driver", *arguments]


def node_program():
    node = from_conda_forge("node", "nodejs", "22")

    def build(folder):
        run(
            ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], folder, PATH=with_path_of(node)
        )

    return [node, _built("node", build) / "driver.js"]


def kcat_program():
    kcat = from_distribution("kcat")  # conda-forge's doesn't know its version
    return ["env", f"PATH={with_path_of(kcat)}", *python_program("kcat")]


def python_program(module, requirement=None):
    """With a `requirement`, that package comes before those of the tests' own environment."""
    path = [str(DRIVERS.parents[2])]
    if requirement:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", ".", requirement]
        path.append(str(cached(requirement.replace("==", "-"), lambda folder: run(install, folder))))
    variable = f"PYTHONPATH={os.pathsep.join(path)}"
    return ["env", variable, sys.executable, "-m", f"tests.clients.drivers.python.{module}"]


def _built(language, build):
    """A copy of a driver's sources that `build` has run in. It is made again when they change."""
    sources = sorted((DRIVERS / language).iterdir())
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]

    def copy_and_build(folder):
        for source in sources:
            shutil.copy(source, folder)
        build(folder)

    return cached(f"{language}-driver-{digest}", copy_and_build)
