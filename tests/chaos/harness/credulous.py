"""`kremap`, broken on purpose: it acknowledges a batch on the broker's word, with no read-back."""

import sys
from pathlib import Path


def believe_the_broker(appender, batch, *_):
    from kremap.log.judge import Verdict

    return [Verdict(offset=write.offset) for write in batch.writes]


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[3]))
    from tests.support.uncompiled import import_sources

    import_sources()  # a compiled class can't be changed
    from kremap.cli.main import main
    from kremap.log.appender import PackedAppender

    assert PackedAppender.read_back
    PackedAppender.read_back = believe_the_broker
    main()
