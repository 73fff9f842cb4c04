"""10,000 partitions on 200 beside 1,000 on 100, with batches of the same size."""

from contextlib import ExitStack

from bench import throughput
from bench.meters import MB, in_turns, peak_megabytes

_SHAPES = {"1,000 on 100": (1000, 10), "10,000 on 200": (10_000, 50)}

# So that a batch for each of many partitions fits the producer's memory, and is full when it is sent.
_SMALL_BATCHES = {"batch.size": 2200, "buffer.memory": 2**28, "linger.ms": 1000}

CASES = [
    throughput.Case("10,000 on 200, lean client", client="lean", megabytes=320, share=2),
    throughput.Case("10,000 on 200, Java", settings=_SMALL_BATCHES, megabytes=40),
]


def run(case, site, driver, turns):
    turns = case.turns_of(turns)
    with ExitStack() as stack:
        proxies = {name: stack.enter_context(site.proxy()) for name in _SHAPES}
        sides = [
            site.through(proxies[name], stack.enter_context(site.topic(*shape)))._replace(name=name)
            for name, shape in _SHAPES.items()
        ]
        results = {}
        records = case.megabytes * MB // case.size
        for action, count in (("write", records), ("read", 2 * records)):

            def measure(side, action=action, count=count):
                return throughput.turn(case, site, driver, proxies[side.name], side, action, count)

            measured = in_turns(sides, turns, measure)
            results[f"MB/s to {action}"] = throughput.each_side(measured, "speed")
            results[f"proxy s/GB to {action}"] = throughput.each_side(measured, "proxy", 1)
        return results | {
            "proxy MB": {name: peak_megabytes(each.process.pid) for name, each in proxies.items()}
        }
