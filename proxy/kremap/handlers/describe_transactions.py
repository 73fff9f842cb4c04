"""DescribeTransactions (KIP-664)."""

from kremap.config.rules import OFFSETS_TOPIC
from kremap.handlers.declare import Call, translates
from kremap.handlers.rows import Shape, all_lanes
from kremap.wire.api import Api
from kremap.wire.messages import Message, revise


@translates(Api.DESCRIBE_TRANSACTIONS, "A physical partition in a transaction is listed as all of its lanes.")
async def describe_transactions(call: Call) -> Message:
    response = await call.forward()
    states = []
    for state in response.transaction_states:
        topics = [topic for topic in state.topics if topic.topic != OFFSETS_TOPIC]
        states.append(
            revise(state, topics=await all_lanes(call.client, Shape(name="topic", index=None), topics))
        )
    return revise(response, transaction_states=states)
