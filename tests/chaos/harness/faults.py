"""The faults. Each is a function that breaks something, holds it for a while, and mends it.

The first replica is never killed, so that its memory can be watched. The first broker is the controller.
"""

import time

from kremap.wire.api import Api
from tests.support.raw import Raw, ms


def kill_replica(site, draw):
    replica = draw.choice(site.replicas[1:])
    replica.kill()
    time.sleep(draw.uniform(0, 2))
    replica.start()


def kill_worker(site, draw):
    """The replica then drains its other worker, and exits."""
    replica = draw.choice(site.replicas[1:])
    draw.choice(replica.worker_processes).kill()
    assert replica.process.wait(120) == 1
    replica.start()


def freeze_replica(site, draw):
    """For longer than the clients wait, so it wakes up with requests that they have since sent elsewhere.

    Or just one of its workers, which the balancer may not notice.
    """
    workers = draw.choice(site.replicas).worker_processes
    frozen = draw.sample(workers, draw.randint(1, len(workers)))
    for worker in frozen:
        worker.suspend()
    try:
        time.sleep(draw.uniform(4, 7))
    finally:
        for worker in frozen:
            worker.resume()


def cut_clients_off(site, draw):
    for _ in range(4):
        site.balancer.cut(draw.choice(site.replicas))
        time.sleep(draw.uniform(0, 0.5))


def cut_brokers_off(site, draw):
    links = site.links[draw.choice(site.replicas)]
    links.delay = 0.1  # so that the cut catches requests and answers in transit
    time.sleep(0.5)
    links.cut()
    time.sleep(draw.uniform(0, 3))
    links.mend()


def slow_links(site, draw):
    _delay(site.links[draw.choice(site.replicas)], draw.uniform(0.05, 0.4), seconds=3)


def stall_links(site, draw):
    """Requests reach the broker after their clients have given up on them."""
    _delay(site.links[draw.choice(site.replicas)], draw.uniform(3.5, 5), seconds=2)


def _delay(links, delay, *, seconds):
    links.delay = delay
    time.sleep(seconds)
    links.mend()


def restart_broker(site, draw):
    _bounce(site.kafka, draw, gracefully=True)


def kill_broker(site, draw):
    _bounce(site.kafka, draw, gracefully=False)


def _bounce(kafka, draw, *, gracefully):
    broker = draw.choice([2, 3])
    kafka.stop(broker, gracefully=gracefully)
    time.sleep(draw.uniform(0, 3))
    kafka.start(broker)


def move_leaders(site, draw):
    """Of every partition: the data's, the proxy's own topics' and the coordinators'."""
    with Raw(site.kafka.bootstrap) as direct:
        topics = [
            {
                "name": topic.name,
                "partitions": [
                    {"partition_index": row.partition_index, "replicas": draw.sample([1, 2, 3], 3)}
                    for row in topic.partitions
                ],
            }
            for topic in direct.call(Api.METADATA, 12, topics=None).topics
        ]
        direct.call(Api.ALTER_PARTITION_REASSIGNMENTS, 0, timeout=ms(30_000), topics=topics)
        direct.call(Api.ELECT_LEADERS, 2, topic_partitions=None, timeout=ms(30_000))


# One fault of each list is in force at a time.
NEAR_THE_PROXY = [
    kill_replica,
    kill_worker,
    freeze_replica,
    cut_clients_off,
    cut_brokers_off,
    slow_links,
    stall_links,
]
IN_THE_CLUSTER = [restart_broker, kill_broker, move_leaders, move_leaders, move_leaders]


def inflict(faults, site, draw, is_over, pause):
    """Shuffled rounds of the faults until `is_over()`, and at least one. Returns the faults' names."""
    done = []
    while True:
        for fault in draw.sample(faults, len(faults)):
            if len(done) >= len(faults) and is_over():
                return done
            print(time.strftime("%H:%M:%S"), fault.__name__)
            fault(site, draw)
            done.append(fault.__name__)
            time.sleep(pause)
