"""Groups with `group.protocol=consumer`, beside a real topic: python -m bench.owners

The members are raw requests, each on a connection of its own. As clients do, they send a heartbeat every five
seconds, and at once when their assignment has changed.
"""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bench.meters import cpu_seconds
from bench.site import Site
from tests.support.heartbeats import Member
from tests.support.proxies import unique
from tests.support.raw import Raw
from tests.support.waiting import eventually

_HEARTBEAT_SECONDS = 5
_TURNS = 2


@contextmanager
def _beating(bootstrap, topic, groups, size):
    stopping, stem = threading.Event(), unique("group")
    connections = [Raw(bootstrap) for _ in range(groups * size)]
    members = [
        Member(lambda its=its: its, f"{stem}-{at % groups}", topic) for at, its in enumerate(connections)
    ]

    def run(member):
        pause = random.uniform(0, _HEARTBEAT_SECONDS)
        while not stopping.wait(pause):
            before = member.holds
            assert not member.beat()
            pause = _HEARTBEAT_SECONDS if member.holds == before else 0
        member.connect().close()

    with ThreadPoolExecutor(len(members)) as pool:
        running = [pool.submit(run, each) for each in members]
        try:
            yield members
        finally:
            stopping.set()
    for each in running:
        each.result()


def _await_shares(members, share):
    eventually(lambda: all(len(each.holds) == share for each in members), 90)


def settling(bootstrap, topic):
    """100 members start within one heartbeat."""
    began = time.monotonic()
    with _beating(bootstrap, topic, 1, 100) as members:
        _await_shares(members, 10)
        return round(time.monotonic() - began, 1)


def steady(proxy, topic):
    began = time.monotonic()
    with _beating(proxy.bootstrap, topic, 100, 10) as members:
        _await_shares(members, 100)
        settled = round(time.monotonic() - began, 1)
        time.sleep(2 * _HEARTBEAT_SECONDS)
        writes, used = proxy.metric("owner_writes_total"), cpu_seconds(proxy.process.pid)
        time.sleep(seconds := 4 * _HEARTBEAT_SECONDS)
        cores = (cpu_seconds(proxy.process.pid) - used) / seconds
        return {
            "seconds to settle": settled,
            "cores": round(cores, 3),
            "writes": proxy.metric("owner_writes_total") - writes,
        }


if __name__ == "__main__":
    with Site() as site, site.topic(1000) as real, site.topic(1000, 10) as packed, site.proxy() as started:
        with Raw(site.kafka.bootstrap) as direct:
            direct.coordinator("any").close()
        sides = {"kremap": (started.bootstrap, packed), "direct": (site.kafka.bootstrap, real)}
        turns = [{name: settling(*side) for name, side in sides.items()} for _ in range(_TURNS)]
        print(f"seconds to settle: {json.dumps(turns)}", flush=True)
        print(f"1,000 members in 100 groups: {json.dumps(steady(started, packed))}")
