import secrets
import signal
from contextlib import ExitStack, suppress

import click
from kafka.errors import KafkaError

from kremap.cli.common import (
    BadConfig,
    Failed,
    config_option,
    json_option,
    print_json,
    print_table,
    read_config,
)
from kremap.cli.running import progress_bar
from kremap.demo import round_trip
from kremap.demo.jars import KAFKA_VERSION, SetupError
from kremap.demo.local import LocalKafka
from kremap.demo.proxy import LocalProxy

_VIRTUAL, _PHYSICAL, _RECORDS_PER_PARTITION = 1000, 100, 20


@click.command(epilog="\b\nExample:\n  kremap demo --keep")
@config_option
@click.option("--bootstrap", metavar="HOST:PORT", help="Use this Kafka, not a local one. So does --config.")
@click.option("--keep", is_flag=True, help="Stay up for your own clients, until Ctrl-C.")
@json_option
def demo(config_file: str | None, bootstrap: str | None, keep: bool, as_json: bool) -> None:
    """Write and read 1,000 partitions that Kafka holds on 100.

    It starts Apache Kafka, which needs Java and, the first time, Maven. On a Kafka of your own it deletes its
    topic when it ends, and leaves _kremap_state and _kremap_offsets.
    """
    if config_file or bootstrap:
        config = read_config(config_file, {"kafka.bootstrap_servers": bootstrap} if bootstrap else None)
        if config.kafka.security_protocol != "PLAINTEXT":
            raise BadConfig("kafka.security_protocol: the demo needs PLAINTEXT; try `kremap doctor`")
        bootstrap = ",".join(map(str, config.kafka.bootstrap_servers))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            result = _run(stack, bootstrap, keep=keep, as_json=as_json)
    except (SetupError, KafkaError) as error:
        raise Failed(str(error)) from None
    if result[2:] != (_VIRTUAL * _RECORDS_PER_PARTITION,) * 2 + (0,):
        raise Failed("what was read back is not what was written")


def _run(stack: ExitStack, bootstrap: str | None, *, keep: bool, as_json: bool) -> round_trip.Result:
    topic = f"kremap-demo-{secrets.token_hex(4)}" if bootstrap else "demo"
    if bootstrap is None:
        click.echo(f"Starting Apache Kafka {KAFKA_VERSION} ...", err=True)
    broker = bootstrap or stack.enter_context(LocalKafka()).bootstrap
    rule = {"virtual_partitions": _VIRTUAL, "physical_partitions": _PHYSICAL}
    click.echo("Starting the proxy ...", err=True)
    proxy = stack.enter_context(LocalProxy(broker, {"mapping": {"topics": {topic: rule}}}))
    click.echo(f"Kafka is on {broker}, and the proxy on {proxy.bootstrap}.", err=True)
    click.echo(f"Creating {topic}, and writing to and reading from its {_VIRTUAL:,} partitions ...", err=True)
    round_trip.create_topic(proxy.bootstrap, topic, _VIRTUAL)
    if bootstrap:
        stack.callback(_clean_up, proxy, topic)
    with progress_bar("Writing and reading with kafka-python") as progress:
        result = round_trip.round_trip(
            proxy.bootstrap, broker.split(",")[0], topic, _RECORDS_PER_PARTITION, progress
        )
    if as_json:
        print_json({"topic": topic, "proxy": proxy.bootstrap, "kafka": broker} | result._asdict())
    else:
        rows = [(name.replace("_", " "), count) for name, count in result._asdict().items() if count]
        print_table([f"topic {topic}", "count"], rows)
    if keep:
        click.echo(
            f"\nPoint any Kafka client at {proxy.bootstrap}, or try:\n"
            f"  kremap inspect {topic} -c {proxy.config_file}\n"
            f"  curl http://127.0.0.1:{proxy.http_port}/metrics\nCtrl-C stops it.",
            err=True,
        )
        with suppress(KeyboardInterrupt):
            proxy.process.wait()
    return result


def _clean_up(proxy: LocalProxy, topic: str) -> None:
    proxy.stop()  # Ctrl-C may have reached it too
    proxy.start()
    round_trip.delete_topic(proxy.bootstrap, topic)
