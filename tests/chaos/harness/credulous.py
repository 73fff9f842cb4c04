"""`kremap`, broken on purpose: it acknowledges a batch on the broker's word, with no read-back."""

from kremap.cli.main import main
from kremap.log.judge import Verdict
from kremap.produce import writer


async def believe_the_broker(_, flight, outcome, deadline):
    await flight.queue.partition.reach(outcome.base_offset + 1, deadline)
    for write in flight.writes:
        placed = flight.queue.partition.awaited[write.unique]
        flight.queue.settle(write, Verdict(offset=placed.offset if placed else -1))


if __name__ == "__main__":
    assert writer.settle_shown and writer.Writer._read_back
    writer.settle_shown = lambda answered: next(answered, None)
    writer.Writer._read_back = believe_the_broker
    main()
