"""What the members of a classic group subscribe to.

They name topics as clients do, so the broker doesn't see that they read a topic that it holds under another
name.
"""

from kremap.upstream import requests
from kremap.upstream.connection import Connection
from kremap.wire.api import Api
from kremap.wire.errors import BadFrame, ErrorCode
from kremap.wire.messages import Message
from kremap.wire.primitives import INT16, Reader, decoder


async def describe_classic(coordinator: Connection, group: str) -> Message:
    """A group that is missing, or of another protocol, has no members. Raises for any other error."""
    (described,) = (await coordinator.call(Api.DESCRIBE_GROUPS, {"groups": [group]})).groups
    if described.error_code != ErrorCode.group_id_not_found:
        requests.check(described.error_code, f"describing the group {group}")
    return described


def may_subscribe(described: Message, name: str) -> bool:
    """During a rebalance the coordinator shows no subscriptions, so any member may."""
    if described.protocol_type != "consumer":
        return False
    return any(
        not each.member_metadata or name in subscription(each.member_metadata) for each in described.members
    )


def subscription(metadata: bytes) -> list[str]:
    """The topics in a classic member's metadata. Every version of it begins with them."""

    @decoder
    def decode() -> list[str]:
        reader = Reader(metadata, flexible=False)
        reader.unpack(INT16)
        return [reader.string() or "" for _ in range(reader.length())]

    try:
        return decode()
    except BadFrame:
        return []
