"""The state topic, read and written past the proxy."""

from kremap.log.registration import Registration
from kremap.log.state import REQUIRED_SETTINGS, State, mapping_record
from kremap.mapping import PartitionRemapper
from tests.support.batches import batch


def read_state(direct):
    state = State()
    for record in direct.read("_kremap_state", 0):
        state.apply(record.key, record.value)
    return state


def write_state(direct, *records):
    for key, value in records:
        direct.write("_kremap_state", 0, batch([value], key=key))


def start_at_level_1(direct):
    """As the first release leaves a cluster."""
    direct.create("_kremap_state", 1, REQUIRED_SETTINGS)


def cut_over(direct, name):
    """As `kremap migrate --cutover` of an empty topic of 4 partitions. Returns the copy's name."""
    copy = direct.create(f"{name}.packed", 2)
    more = {"physical_topic": copy, "source_id": direct.topic(name).topic_id}
    registration = Registration.of(direct.topic(copy).topic_id, name, PartitionRemapper(4, 2), **more)
    write_state(direct, mapping_record(registration))
    return copy
