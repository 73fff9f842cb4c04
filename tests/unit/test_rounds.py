"""The produce machine with several rounds under way."""

from kremap.log.stalls import Stalls
from kremap.log.state import State
from kremap.produce.actions import RunBarriers, Send
from kremap.produce.machine import ProduceMachine
from kremap.produce.submission import Submission
from kremap.storage.lanes import Barrier
from kremap.wire.errors import ErrorCode
from kremap.wire.produce import Outcome
from tests.simulation.replica import Replica
from tests.support.batches import batch


def submit(machine, home, sequence):
    submission = Submission(10, 9, None, 0)
    (outcome,) = submission.admit(home, [(1, [batch([b"v"], producer=(7, 0), sequence=sequence)])])
    machine.submit(submission)
    return outcome


def begin(machine):
    """The next round that needs more than a barrier, and its first action."""
    while begun := machine.begin_round(0):
        if not isinstance(action := machine.next_action(begun), RunBarriers):
            return begun, action
        machine.barriers_ran(action, {each.log: Barrier(each.log.generation, 0) for each in action.queues})
        assert machine.next_action(begun) is None
    return None, None


def test_after_a_move_no_batch_overtakes_one_that_is_on_its_way_to_the_old_home():
    machine, old, new = ProduceMachine(Stalls()), Replica(State()), Replica(State())
    first = submit(machine, old, 0)
    begun, send = begin(machine)
    assert isinstance(send, Send)
    second, old.is_current = submit(machine, old, 1), False
    third = submit(machine, new, 2)
    assert begin(machine) == (None, None)

    machine.answered(send, [Outcome(1, ErrorCode.not_leader_or_follower)], 0)
    assert machine.next_action(begun) is None
    begun, action = begin(machine)
    machine.permission_checked(action.queue, None)
    assert machine.next_action(begun) is None
    assert begin(machine) == (None, None)
    assert {first.error, second.error, third.error} == {ErrorCode.not_leader_or_follower}
