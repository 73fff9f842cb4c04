import pytest

from kremap.demo.local import LocalKafka
from tests.releases.harness.release import FIRST_RELEASE, Release
from tests.support.raw import Raw
from tests.support.registry import start_at_level_1


@pytest.fixture(scope="package")
def kafka(kafka_version, broker_settings):
    """A broker of their own, whose state topic holds nothing of other tests."""
    with LocalKafka(version=kafka_version, settings=broker_settings) as started:
        with Raw(started.bootstrap) as direct:
            start_at_level_1(direct)
        yield started


@pytest.fixture(scope="package")
def old(tmp_path_factory):
    with Release.from_git(FIRST_RELEASE, tmp_path_factory.mktemp("old")) as release:
        yield release


@pytest.fixture(scope="package")
def current():
    with Release.current() as release:
        yield release
