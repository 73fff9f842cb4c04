"""The two commands on a real company's shape of cluster, with live clients: a tenth of it, and all of it.

python -m bench.whole_cluster [tenth] [all] [empty]
"""

import json
import sys
import tempfile
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil

from bench.meters import MB
from tests.pipeline.whole_cluster import FULL_SHAPE, whole_cluster

_JVM = ("-Xms1500m", "-Xmx1500m", "-XX:+UseParallelGC")
_CASES = {  # the topics, and the bytes in each
    "tenth": (FULL_SHAPE[::10], 10 * MB),
    "all": (FULL_SHAPE, 10 * MB),
    "empty": (FULL_SHAPE, 0),  # but for a batch in each partition: what remains is overhead
}


class _Commands:
    """Runs each in a process of its own, and notes the CPU seconds of the last one and the servers."""

    def __init__(self, cluster):
        self.cpu_seconds = {}
        self._servers = {"broker": cluster.kafka.process_id(1), "proxy": cluster.proxy.process.pid}

    def __call__(self, *arguments):
        command = [sys.executable, "-m", "kremap", *map(str, arguments), "--master", "local[2]"]
        before, used = {name: _cpu(psutil.Process(pid)) for name, pid in self._servers.items()}, {}
        with tempfile.TemporaryFile("w+") as output, psutil.Popen(command, stdout=output) as job:
            while job.poll() is None:
                with suppress(psutil.Error):
                    used |= {each.pid: _cpu(each) for each in (job, *job.children(recursive=True))}
                time.sleep(0.5)
            output.seek(0)
            result = SimpleNamespace(exit_code=job.returncode, stdout=output.read(), stderr="see above")
        servers = {name: _cpu(psutil.Process(pid)) - before[name] for name, pid in self._servers.items()}
        self.cpu_seconds = {
            name: round(each) for name, each in ({"job": sum(used.values())} | servers).items()
        }
        return result


def _cpu(process):
    return sum(process.cpu_times()[:2])


def measure(shape, topic_bytes):
    with whole_cluster(shape, topic_bytes, {"log.retention.ms": -1}, jvm_options=_JVM) as cluster:
        with cluster.in_use() as clients:
            clients.longest_wait = 0  # the producer's own start is no pause
            report, seconds = cluster.shrink(commands := _Commands(cluster))
        cluster.assert_nothing_lost()
        return {
            "topics": len(shape),
            "moved": len(report["topics"]),
            "partitions": [sum(cluster.topics.values()), cluster.partitions],
            "MB": round(sum(each["bytes"] for each in report["topics"]) / MB),
            "s": round(seconds, 1),
            "CPU s": commands.cpu_seconds,
            "longest pause s": max(each["paused_seconds"] for each in report["topics"]),
            "longest wait s": round(clients.longest_wait, 1),
        }


if __name__ == "__main__":
    for name in sys.argv[1:] or _CASES:
        print(json.dumps({name: measure(*_CASES[name])}), flush=True)
