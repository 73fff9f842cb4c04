"""The clients that make the load. Each is a process that takes lines of JSON, as the tests' drivers do.

Every command names a `topic`, the client's `settings`, and how many `clients` share the work.

    write    sends `records` of `size` bytes, `keyed` or not; replies with the seconds taken
    read     reads `records` from the start, or with several clients all; replies with the seconds taken
             (Java) with `keys`, a write draws from so many; with `to_end`, a read goes on to each end
    follow   (Java, lean) writes at a `rate` while each client reads the tail; replies with the delays
    wait     (Java) polls the tail for some `seconds`
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from kremap.demo.jars import java, kafka_classpath, require
from tests.clients.harness.driver import Driver


@contextmanager
def java_client():
    with tempfile.TemporaryDirectory() as classes:
        source = Path(__file__).with_name("Load.java")
        compiler = require("javac", "a JDK, version 17 or later")
        options = ["-proc:none", "-nowarn", "-cp", kafka_classpath(), "-d", classes]
        subprocess.run([compiler, *options, source], check=True, capture_output=True)
        jvm = [
            java(),
            "-Xms1g",
            "-Xmx3g",
            "-XX:+UseParallelGC",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        ]
        with Driver([*jvm, "-cp", f"{classes}{os.pathsep}{kafka_classpath()}", "Load"]) as driver:
            yield driver


def librdkafka_client():
    return Driver([sys.executable, str(Path(__file__).with_name("librdkafka.py"))])


def lean_client():
    return Driver([sys.executable, "-m", "bench.clients.lean"])
