"""The end of a compacted pool's partition, as a writer needs it. Each write becomes a receipt and a run."""

from collections.abc import Collection

from kremap.log.appender import PackedAppender, PhysicalBatch
from kremap.log.judge import Plan, Write
from kremap.log.producers import REMEMBERED_BATCHES
from kremap.log.run_batch import RunBatch
from kremap.log.run_format import RECEIPT_BYTES, RECORD_OVERHEAD
from kremap.log.stalls import Stalls
from kremap.wire.batch import ANONYMOUS, CODEC_BITS, inflate_records
from kremap.wire.primitives import INT64_MAX

KEYED_WAYPOINT_SPACING = 4 * 2**20  # no offset depends on one, and each takes a round of its own


class KeyedAppender(PackedAppender):
    def plan(
        self, writes: Collection[Write], stalls: Stalls, max_bytes: int
    ) -> tuple[Plan, PhysicalBatch | None]:
        plan = self.judge(writes, stalls, max_bytes)
        if not plan.merged:
            return plan, None
        head = plan.merged[0]
        if self.position > 0 and self.needs_waypoint(KEYED_WAYPOINT_SPACING) and not head.alone:
            return plan, self.empty_batch(ANONYMOUS, head)
        return plan, self._pack(plan, max_bytes)

    def _pack(self, plan: Plan, max_bytes: int) -> PhysicalBatch:
        """The first writes that have one codec, and fit once they are unpacked. No run is ever split."""
        assert self.ledger is not None
        head, taken = plan.merged[0], list[Write]()
        batch = RunBatch(head.now_ms, head.header.attributes & CODEC_BITS, is_absolute=False)
        producer = self.ledger.producers.get(plan.stamp.producer_id)
        slots = dict(producer.slots or {}) if producer else {}
        for write in plan.merged:
            header, lane, shift = write.header, write.lane, write.shift
            assert shift is not None
            if header.attributes & CODEC_BITS != batch.codec:
                break
            records = inflate_records(write.batch, header)
            size = RECEIPT_BYTES + len(records) + header.record_count * RECORD_OVERHEAD
            if taken and batch.size + size > max_bytes:
                break
            if header.producer_id >= 0:
                slots[lane] = (slots.get(lane, -1) + 1) % REMEMBERED_BATCHES
            batch.add_receipt(lane, shift + 1, header, slots.get(lane, 0), write.unique)
            batch.add_records(lane, shift, records, header, range(header.record_count), INT64_MAX)
            taken.append(write)
        return PhysicalBatch(plan.stamp, taken, None, batch.encode(plan.stamp))
