"""OffsetForLeaderEpoch (KIP-320)."""

from kremap.handlers.declare import Call, translates
from kremap.handlers.offset_questions import Question, answer_all, split
from kremap.handlers.rows import Shape
from kremap.wire.api import Api
from kremap.wire.messages import Message


@translates(
    Api.OFFSET_FOR_LEADER_EPOCH, "Answered with the epoch asked for and the lane's end: no lane is ever cut."
)
async def offset_for_leader_epoch(call: Call) -> Message:
    response, questions = await split(call, Shape(name="topic", index="partition"), {})

    async def answer(question: Question) -> dict[str, int]:
        return {
            "leader_epoch": question.row.leader_epoch,
            "end_offset": question.log.bounds(question.lane).end,
        }

    await answer_all(call, questions, answer)
    return response
