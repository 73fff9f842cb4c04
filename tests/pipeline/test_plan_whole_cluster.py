"""`kremap plan` on the shape of a real cluster: many topics, and none of them large."""

import json
import time

import pytest

from kremap.config import load_config
from kremap.demo.local import LocalKafka
from tests.pipeline.shape import TOPICS
from tests.support.batches import batch
from tests.support.raw import Raw


@pytest.fixture(scope="module")
def just_filled(kafka_version, tmp_path_factory):
    """A config for a cluster of that shape. Each topic that can move has just been given a megabyte."""
    with LocalKafka(version=kafka_version) as kafka, Raw(kafka.bootstrap) as direct:
        for name, partitions, policy in TOPICS:
            direct.create(name, partitions, {"cleanup.policy": policy})
        for name, partitions, policy in TOPICS:
            if policy == "delete":
                count = 1000 // partitions
                records = batch([bytes(1000)] * count, times=[int(time.time() * 1000)] * count)
                direct.produce(name, dict.fromkeys(range(partitions), records))
        config = tmp_path_factory.mktemp("shape") / "kremap.yaml"
        config.write_text(json.dumps({"kafka": {"bootstrap_servers": [kafka.bootstrap]}}))
        yield config


@pytest.mark.soak
@pytest.mark.parametrize("how", [[], ["--quick"]], ids=["sampled", "quick"])
def test_the_defaults_leave_little(command, just_filled, tmp_path, how):
    planned = tmp_path / "planned.yaml"
    result = command("plan", "-c", just_filled, *how, "--write-config", planned, "--json")
    total = json.loads(result.stdout)["total"]
    assert (total["partitions_before"], total["partitions_after"]) == (3493, 27)
    assert sum(rule.virtual_partitions for rule in load_config(planned).mapping.named_rules) == 3493
    alone = command("plan", "-c", just_filled, *how, "--no-pools", "--json")
    assert json.loads(alone.stdout)["total"]["partitions_after"] == 670
