"""What each side names in its own way: ids, addresses, and offsets once markers have taken some.

Requests are drawn in the reference's terms, and put into the other side's here. Responses are compared with
the reference's ids, and with the offsets of a remapped topic.
"""

from time import time

from crc32c import crc32c

from tests.oracle.model import CONTROL, split_batches
from tests.support.batches import altered, field

NOW = "the time of the run"

_IDS = {"v3_and_below_producer_id": "producer_id"}
_IDS |= {name: name for name in ("topic_id", "producer_id", "session_id", "cluster_id", "port", "log_dir")}
_INDEXES = ("partition", "partition_index", "index")
_OFFSETS = {"fetch_offset", "base_offset", "offset", "high_watermark", "last_stable_offset", "end_offset"}
_OFFSETS |= {"first_offset", "current_txn_start_offset"}
_TIMES = {"log_append_time", "timestamp", "max_timestamp", "last_timestamp", "transaction_start_time"}


class Twins:
    def __init__(self, model):
        self._model = model
        self._proxied, self._real = {}, {}
        self._began_ms = int(time() * 1000) - 120_000

    def pair(self, name, real, proxied):
        self._proxied[name, real], self._real[name, proxied] = proxied, real

    def request_for_proxy(self, request):
        def change(name, value, log):
            if (
                name == "records"
                and value
                and len(value) > 61
                and ("producer_id", field(value, "producer_id")) in self._proxied
            ):
                return _with_producer(value, self._proxied["producer_id", field(value, "producer_id")])
            if name == "fetch_offset" and log:
                return log.without_markers(value)
            return self._proxied.get((_IDS[name], value), value) if name in _IDS else value

        return self._mapped(request, change)

    def comparable(self, response, *, is_proxied):
        def change(name, value, log):
            if name == "records" and value is not None:
                return [
                    self.comparable_batch(each, log, is_proxied=is_proxied) for each in split_batches(value)
                ]
            return self._comparable_value(name, value, log, is_proxied)

        return self._mapped(response, change, self._real if is_proxied else {})

    def comparable_batch(self, batch, log, *, is_proxied):
        """Without its CRC, which covers a producer id and perhaps the broker's time."""
        fields = {name: self._comparable_value(name, batch[name], log, is_proxied) for name in batch}
        if batch["attributes"] & CONTROL:
            fields["base_timestamp"] = fields["max_timestamp"]
        del fields["crc"]
        return fields

    def _comparable_value(self, name, value, log, is_proxied):
        if name in _IDS and is_proxied:
            return self._real.get((_IDS[name], value), value)
        if name in _OFFSETS and log and not is_proxied:
            return log.without_markers(value)
        return NOW if name in _TIMES and self._began_ms < value < time() * 1000 + 1000 else value

    def _mapped(self, value, change, real_ids=None, topic=None, log=None):
        """`change` gets each plain field, with the log of the remapped partition that it is about."""
        if isinstance(value, list):
            return [self._mapped(each, change, real_ids, topic, log) for each in value]
        if not isinstance(value, dict):
            return value
        real_id = (real_ids or {}).get(("topic_id", value.get("topic_id")))
        topic = self._model.topic_of({"topic_id": real_id} if real_id else value) or topic
        index = next((value[name] for name in _INDEXES if name in value), None)
        if topic and topic.physical_partitions and index is not None:
            log = self._model.log_of(topic.name, index)
        return {
            name: self._mapped(each, change, real_ids, topic, log)
            if isinstance(each, list | dict)
            else change(name, each, log)
            for name, each in value.items()
        }


def _with_producer(data, producer_id):
    """Only the first batch changes, and its CRC stays as right or wrong as it was."""
    end = 12 + field(data, "length")
    first, was_right = data[:end], int.from_bytes(data[17:21]) == crc32c(data[21:end])
    changed = altered(first, producer_id=producer_id)
    return (changed if was_right else changed[:17] + first[17:21] + changed[21:]) + data[end:]
