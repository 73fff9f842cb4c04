"""Those who wait for a share of the budget get it in order, and give it back."""

import asyncio

import pytest

from kremap.storage.room import Room


def test_the_next_in_line_gets_in_while_any_room_is_left():
    room, order = Room(100, lambda: None), []
    for amount in (99, 1000, 1):
        room.reserve(amount, lambda granted: order.append(granted))  # one for each
    assert (order, room.is_wanted) == ([99, 1000], True)
    room.hold(-1000)
    assert (order, room.taken, room.is_wanted) == ([99, 1000, 1], 100, False)


def test_a_turn_that_does_not_come_in_time_leaves_the_line():
    async def take_two(room):
        async with room.turn(100, 0), room.turn(1, 0):
            pass

    room = Room(100, lambda: None)
    with pytest.raises(TimeoutError):
        asyncio.run(take_two(room))
    assert (room.taken, room.is_wanted) == (0, False)
