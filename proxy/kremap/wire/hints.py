"""The tagged fields by which Produce and Fetch point a client at a partition's new leader."""

from collections.abc import Sequence
from struct import Struct
from typing import NamedTuple

from kremap.wire.primitives import INT32, Reader, Writer

_LEADER = Struct(">ii")
_ENDPOINTS_TAG = 0


class Leader(NamedTuple):
    broker_id: int
    epoch: int


class Endpoint(NamedTuple):
    node_id: int
    host: str
    port: int
    rack: str | None


def decode_leader(field: memoryview | None) -> Leader | None:
    return None if field is None else Leader._make(_LEADER.unpack_from(field))


def encode_leader(leader: Leader) -> bytes:
    return _LEADER.pack(*leader) + b"\0"


def decode_endpoints(tags: dict[int, memoryview]) -> list[Endpoint]:
    if _ENDPOINTS_TAG not in tags:
        return []
    reader = Reader(tags[_ENDPOINTS_TAG], flexible=True)
    endpoints = []
    for _ in range(reader.length()):
        (node_id,), host, (port,) = reader.unpack(INT32), reader.string(), reader.unpack(INT32)
        endpoints.append(Endpoint(node_id, host or "", port, reader.string()))
        reader.tags()
    return endpoints


def encode_endpoints(writer: Writer, endpoints: Sequence[Endpoint]) -> bytes:
    """The tagged fields that end a response."""
    if not endpoints:
        return writer.end
    encoded = b"".join(
        INT32.pack(node_id) + writer.string(host) + INT32.pack(port) + writer.string(rack) + writer.end
        for node_id, host, port, rack in endpoints
    )
    return writer.tags({_ENDPOINTS_TAG: writer.length(len(endpoints)) + encoded})
