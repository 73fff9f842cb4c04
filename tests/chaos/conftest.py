import pytest

from tests.chaos.harness.accounts import grant_usual_rights
from tests.chaos.harness.site import LinkedKafka, site_around


@pytest.fixture(scope="module")
def linked_cluster(kafka_version, broker_settings):
    with LinkedKafka(version=kafka_version, settings=broker_settings) as started:
        grant_usual_rights(started)
        yield started


@pytest.fixture
def site(linked_cluster):
    with site_around(linked_cluster) as started:
        yield started
        for replica in started.replicas:
            refusals = [line for line in replica.log.splitlines() if "answered with an error" in line]
            print(f"{replica.bootstrap} refused for good:", *refusals, sep="\n")
            print(f"Its log ends:\n{replica.log[-6000:]}")
