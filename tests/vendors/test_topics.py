"""Making topics under a vendor's policy, defaults and quota."""

import json

import pytest

from kremap.demo.local import free_ports
from kremap.wire.api import Api
from kremap.wire.errors import ErrorCode
from tests.support.batches import batch
from tests.support.brokers import set_quotas
from tests.support.proxies import Proxy, kremap, unique
from tests.support.raw import Raw, ms
from tests.support.waiting import eventually
from tests.vendors.profiles import EVENT_HUBS, MSK_SERVERLESS, OLD_REDPANDA, Profile
from tests.vendors.shim import Shim
from tests.vendors.vendor import Vendor

CAP, GIB = 8388608, 2**30
UNCLEAN = "unclean.leader.election.enable"


def run(service, folder, topics, *arguments):
    kafka = {"bootstrap_servers": [service.bootstrap]} | getattr(service, "section", {})
    (file := folder / "kremap.json").write_text(json.dumps({"kafka": kafka, "mapping": {"topics": topics}}))
    return kremap(*arguments, "-c", file)


def rule(virtual, physical, **config):
    return {"virtual_partitions": virtual, "physical_partitions": physical, "config": config}


def results(ran):
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return [(row["result"], *row["details"]) for row in json.loads(ran.stdout)["topics"]]


def test_a_topic_at_the_largest_message_keeps_its_limit_and_its_retention(serverless, tmp_path):
    name = unique("largest")
    topics = {name: rule(20, 2, **{"max.message.bytes": CAP})}
    note = "Kafka refuses max.message.bytes=8389632, so a batch within 100 bytes of the limit is refused"
    assert results(run(serverless, tmp_path, topics, "provision", "--json", "--dry-run")) == [
        ("created", note)
    ]
    assert results(run(serverless, tmp_path, topics, "provision", "--json")) == [("created", note)]
    assert results(run(serverless, tmp_path, topics, "provision", "--json")) == [("unchanged", note)]
    assert f"ok    {name}: " in run(serverless, tmp_path, topics, "doctor").stdout

    with serverless.proxy() as proxy, Raw(proxy.bootstrap) as client, serverless.direct() as direct:
        created = unique("x10")
        assert not client.try_create(created, 20, {"max.message.bytes": CAP}).error_code
        direct.await_ready(created)
        for topic in (name, created):
            assert int(direct.configs(topic)["retention.bytes"]) == 10 * 250 * GIB
            assert int(client.configs(topic)["max.message.bytes"]) == CAP
            assert client.write(topic, 7, batch([bytes(CAP - 1000)])) == 0
        for limit in (2**20, CAP):
            assert not client.set_config(created, max_message_bytes=limit).error_code
            eventually(lambda limit=limit: int(client.configs(created)["max.message.bytes"]) == limit)
        assert str(CAP + 1) in client.set_config(created, max_message_bytes=CAP + 1).error_message


def test_a_refusal_names_the_users_own_value(serverless, tmp_path):
    ran = run(serverless, tmp_path, {unique("t"): rule(4, 2, **{"max.message.bytes": CAP + 5})}, "provision")
    assert ran.returncode == 1 and f"'{CAP + 5}' exceeded" in ran.stdout


def test_doctor_tells_of_a_default_size_that_all_lanes_share(serverless, tmp_path):
    name = unique("old")
    topics = {name: rule(20, 2)}
    results(run(serverless, tmp_path, topics, "provision", "--json"))
    with serverless.direct() as direct:
        removal = {"name": "retention.bytes", "config_operation": 1}
        resource = {"resource_type": 2, "resource_name": name, "configs": [removal]}
        direct.call(Api.INCREMENTAL_ALTER_CONFIGS, 1, resources=[resource])
    assert "10 partitions share the broker's default" in run(serverless, tmp_path, topics, "doctor").stdout
    mended = results(run(serverless, tmp_path, topics, "provision", "--json"))
    assert mended == [("configured", f"retention.bytes={10 * 250 * GIB}")]


@pytest.mark.soak
def test_provisioning_waits_out_the_quota_for_new_partitions(serverless, tmp_path):
    """The first topic is larger than the burst, so a rehearsal of it would empty the bucket each time."""
    topics = {unique("large"): rule(2000, 200), unique("next"): rule(20, 2)}
    ran = run(serverless, tmp_path, topics, "provision", "--json")
    assert results(ran) == [("created",), ("created",)]
    assert "waiting" in ran.stderr and "quota for new partitions" in ran.stderr


def test_a_client_is_told_of_that_quota(kafka, proxy, direct):
    client_id, names = unique("creator"), [unique("x2"), unique("x2")]
    set_quotas(direct, {"client-id": client_id}, controller_mutation_rate=0.5)

    def create(name):
        with Raw(proxy.bootstrap, client_id) as client:
            topic = {"name": name, "num_partitions": 20, "replication_factor": 1}
            return client.call(Api.CREATE_TOPICS, 7, topics=[topic], timeout=ms(30_000))

    eventually(lambda: direct.call(Api.DESCRIBE_CLIENT_QUOTAS, 1, components=[], strict=False).entries)
    first, second = map(create, names)
    assert (first.topics[0].error_code, second.topics[0].error_code) == (
        0,
        ErrorCode.throttling_quota_exceeded,
    )
    assert second.throttle_time > ms(1000)


@pytest.mark.soak
def test_no_topic_of_kremaps_has_unclean_elections(broker_settings, tmp_path):
    name, plain = unique("orders"), unique("plain")
    topics = {name: rule(4, 2), plain: rule(2, 2)}
    with Vendor(Profile(settings={UNCLEAN: "true"}), broker_settings) as vendor, vendor.direct() as direct:
        with vendor.proxy() as proxy, Raw(proxy.bootstrap) as client:
            created = client.create(unique("x2"), 2)
        results(run(vendor, tmp_path, topics, "provision", "--json"))
        for topic in (name, plain, created, "_kremap_state", "_kremap_offsets"):
            assert direct.configs(topic)[UNCLEAN] == "false"
        assert run(vendor, tmp_path, topics, "doctor").returncode == 0
        direct.set_config("_kremap_state", unclean_leader_election_enable="true")
        assert f"fail  _kremap_state: set {UNCLEAN}=false" in run(vendor, tmp_path, topics, "doctor").stdout


@pytest.mark.soak
def test_doctor_fails_where_its_own_topics_would_be_refused(broker_settings, tmp_path):
    with Vendor(Profile(policy={"replicas": "3"}), broker_settings) as vendor:
        ran = run(vendor, tmp_path, {}, "doctor")
    assert ran.returncode == 1 and "can't be created: Topic replication factor must be 3" in ran.stdout


@pytest.mark.parametrize("profile", [EVENT_HUBS, OLD_REDPANDA], ids=["Event Hubs", "Redpanda 24"])
def test_a_service_that_cannot_work_gets_one_line(kafka, profile, tmp_path, monkeypatch):
    monkeypatch.setenv("KREMAP_METRICS__ENABLED", "false")
    monkeypatch.setenv("KREMAP_LISTEN__ADDRESS", f"127.0.0.1:{free_ports(17)}")
    with Shim(kafka, profile.versions, negotiates=profile.negotiates) as shim:
        for command in ("doctor", "serve", "provision"):
            ran = run(shim, tmp_path, {}, command)
            (line,) = (each for each in (ran.stdout + ran.stderr).splitlines() if shim.bootstrap in each)
            assert ran.returncode == 1 and "can't work with the service" in line
            assert "it lacks Metadata v10 (topic ids)" in line


def test_a_topic_is_created_where_the_answer_has_no_id(kafka):
    versions = MSK_SERVERLESS.versions | {Api.CREATE_TOPICS: range(7)}
    with Shim(kafka, versions) as shim, Proxy(shim) as proxy, Raw(proxy.bootstrap) as client:
        topic = {"name": unique("x2"), "num_partitions": 4, "replication_factor": 1}
        assert not client.call(Api.CREATE_TOPICS, 6, topics=[topic], timeout=ms(30_000)).topics[0].error_code
        assert len(client.metadata(topic["name"], version=11).topics[0].partitions) == 4


def test_an_api_that_is_lacking_is_named_and_never_sent(kafka, tmp_path):
    with Shim(kafka, without=[Api.FIND_COORDINATOR]) as shim:
        assert "lacks FindCoordinator v3" in run(shim, tmp_path, {}, "doctor").stdout
    assert not shim.refused
