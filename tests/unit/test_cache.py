"""The cache shares one budget with all else."""

from kremap.log.block import Block
from kremap.log.entry import Checkpoint
from kremap.storage.cache import Cache


def fill(cache, home):
    for position in range(200):
        block = Block(Checkpoint(position, {}))
        block.size = 1000
        cache.add(block, home, len(home))
        cache.grew(block, 0)


def test_the_cache_gives_way_down_to_a_quarter_and_takes_its_room_back():
    cache, home = Cache(100_000), []
    fill(cache, home)
    cache.give_way(30_000)
    assert (cache.size, home[0].start.position) == (70_000, 130)
    cache.give_way(10**9)
    cache.buffers.hold(40_000)
    fill(cache, home)
    assert cache.size == 25_000
    cache.give_way(-(10**9))
    fill(cache, home)
    assert cache.size == 60_000


def test_clients_buffers_give_way_to_half_their_room_and_take_it_back():
    cache, granted = Cache(2**27), []
    cache.give_way(10**9)
    for _ in range(80):
        cache.buffers.reserve(2**20, lambda amount: granted.append(amount))  # each its own
    assert len(granted) == 32
    cache.give_way(-(10**9))
    assert len(granted) == 64


def test_fetches_that_wait_for_blocks_shrink_responses_and_hold_up_no_request():
    cache, granted = Cache(2**27), []
    at_ease = cache.response_bytes
    cache.loading += 2**30
    cache.buffers.reserve(2**20, granted.append)
    assert cache.response_bytes < at_ease / 100
    assert granted == [2**20]


def test_blocks_give_way_to_what_is_remembered_and_to_large_frames():
    cache, home = Cache(100_000), []
    cache.remembered = 40_000
    fill(cache, home)
    assert cache.size == 60_000
    cache.large_buffers.reserve(10_000, lambda _: None)
    assert cache.size == 50_000
    cache.remembered = 10**9
    fill(cache, home)
    assert cache.size == 25_000
