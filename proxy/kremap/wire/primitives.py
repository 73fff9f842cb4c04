"""The protocol's basic types, for the codecs that are written by hand."""

import re
import struct
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from struct import Struct
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from kremap.wire.errors import BadFrame

Buffer = bytes | bytearray | memoryview

# Newer versions of an API name a topic by its id.
TopicKey = str | UUID

INT16 = Struct(">h")
INT32 = Struct(">i")
INT64_MAX = 2**63 - 1

# Of a client's request: the items of all its arrays with its tagged fields, and those of an outermost array.
MAX_ROWS = 250_000
MAX_TOPICS = 20_000

_NO_TAGS: dict[int, memoryview] = {}
_REMEMBERED_IDS = 4096
_FIELDS_BYTES = 128  # at first
_LONGEST_STRING = 2**15 - 1
_ENCODED_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")

P = ParamSpec("P")
T = TypeVar("T")


def integer_at(data: bytes, at: int, width: int) -> int:
    """Signed and big-endian. Compiled, this is far cheaper than `struct`, which makes an object of each."""
    value = data[at]
    if value >= 0x80:
        value -= 0x100
    for index in range(at + 1, at + width):
        value = value * 0x100 + data[index]
    return value


def as_bytes(data: Buffer) -> bytes:
    """`bytes(data)`, which is several times slower for a view."""
    return data.tobytes() if isinstance(data, memoryview) else bytes(data)


def text_of(data: Buffer) -> str:
    """A string as a broker reads it: each stretch that isn't UTF-8 becomes one U+FFFD."""
    try:
        text = str(data, "utf-8")
    except UnicodeDecodeError:  # Python alone would count each byte of a surrogate as a stretch
        data = str(_ENCODED_SURROGATE.sub(b"\xff", data), "utf-8", "replace").encode()
        text = data.decode()
    if len(data) > _LONGEST_STRING:
        raise BadFrame(f"a string has {len(data)} bytes, and may have {_LONGEST_STRING}")
    return text


def uvarint(value: int) -> bytes:
    writer = Writer(flexible=True)
    writer.put_uvarint(value)
    return writer.joined()


def varint(value: int) -> bytes:
    writer = Writer(flexible=True)
    writer.put_varint(value)
    return writer.joined()


@lru_cache(_REMEMBERED_IDS)
def _topic_id(encoded: bytes) -> UUID:
    return UUID(bytes=encoded)


def decoder(decode: Callable[P, T]) -> Callable[P, T]:
    """Turns reading past the end into `BadFrame`."""

    @wraps(decode)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return decode(*args, **kwargs)
        except (struct.error, IndexError):
            raise BadFrame("the frame ends early") from None

    return checked


class Reader:
    def __init__(self, data: Buffer, *, flexible: bool, max_rows: int = INT64_MAX) -> None:
        self.data = self._bytes = data if isinstance(data, memoryview) else memoryview(data)
        self.flexible = flexible
        self.at = 0
        self.max_rows = max_rows
        self._rows = 0

    def unpack(self, layout: Struct) -> tuple[Any, ...]:
        values = layout.unpack_from(self.data, self.at)
        self.at += layout.size
        return values

    def integer(self, width: int) -> int:
        """Signed and big-endian."""
        value = self._bytes[self.at]
        if value >= 0x80:
            value -= 0x100
        for index in range(self.at + 1, self.at + width):
            value = value * 0x100 + self._bytes[index]
        self.at += width
        return value

    def uvarint(self) -> int:
        value = shift = 0
        while shift < 35:
            byte = self._bytes[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7
        raise BadFrame("a varint is too long")

    def length(self, legacy_width: int = 4) -> int:
        """The length of an array, a string or a blob; negative for null."""
        return self.uvarint() - 1 if self.flexible else self.integer(legacy_width)

    def count(self) -> int:
        """The length of an array that may not be null."""
        count = self.length()
        if count < 0:
            raise BadFrame("an array is null")
        return self.note_rows(count)

    def note_rows(self, count: int) -> int:
        self._rows += count
        if self._rows > self.max_rows:
            raise BadFrame(f"the request has more than {self.max_rows} rows")
        return count

    def outermost(self, count: int) -> int:
        """Checks the length of an array of topics, groups or the like, each of which takes a look-up."""
        if count > MAX_TOPICS and self.max_rows < INT64_MAX:
            raise BadFrame(f"the request names more than {MAX_TOPICS} topics, groups or resources")
        return count

    def take(self, size: int) -> memoryview:
        taken = self.data[self.at : self.at + size]
        if len(taken) != size:
            raise IndexError
        self.at += size
        return taken

    def blob(self) -> memoryview | None:
        size = self.length()
        return None if size < 0 else self.take(size)

    def string(self) -> str | None:
        size = self.length(2)
        return None if size < 0 else text_of(self.take(size))

    def topic(self, *, by_id: bool) -> TopicKey:
        if by_id:
            return _topic_id(self.take(16).tobytes())
        name = self.string()
        if name is None:
            raise BadFrame("a topic's name is null")
        return name

    def tags(self) -> dict[int, memoryview]:
        count = self.uvarint() if self.flexible else 0
        if not count:
            return _NO_TAGS
        return {self.uvarint(): self.take(self.uvarint()) for _ in range(self.note_rows(count))}

    def rest(self) -> memoryview:
        return self.data[self.at :]


class Writer:
    """Collects the parts of a message. Payloads are referred to, and the fields between them are one part.

    The methods named `put` add to the message. The others only encode.
    """

    def __init__(self, *, flexible: bool) -> None:
        self.flexible = flexible
        self.end = b"\0" if flexible else b""  # of a structure with no tagged fields
        self.size = 0
        self._parts: list[Buffer] = []
        self._fields = bytearray(_FIELDS_BYTES)  # since the last payload
        self._filled = 0

    def put_bytes(self, encoded: bytes) -> None:
        for byte in encoded:
            self._put_byte(byte)

    def put_integer(self, value: int, width: int) -> None:
        while width:
            width -= 1
            self._put_byte(value >> 8 * width & 0xFF)

    def put_uvarint(self, value: int) -> None:
        while value >= 0x80:
            self._put_byte(value & 0x7F | 0x80)
            value >>= 7
        self._put_byte(value)

    def put_varint(self, value: int) -> None:
        magnitude = value if value >= 0 else ~value
        self.put_uvarint(magnitude << 1 | (value < 0))

    def put_length(self, value: int, legacy_width: int = 4) -> None:
        if self.flexible:
            self.put_uvarint(value + 1)
        else:
            self.put_integer(value, legacy_width)

    def put_string(self, text: str | None) -> None:
        encoded = b"" if text is None else text.encode()
        self.put_length(-1 if text is None else len(encoded), 2)
        self.put_bytes(encoded)

    def put_topic(self, key: TopicKey) -> None:
        if isinstance(key, str):
            self.put_string(key)
        else:
            self.put_bytes(key.bytes)

    def put_end(self) -> None:
        self.put_bytes(self.end)

    def put_payload(self, payload: Buffer) -> None:
        self.parts().append(payload)
        self.size += len(payload)

    def parts(self) -> list[Buffer]:
        if self._filled:
            self._parts.append(self._fields[: self._filled])
            self._filled = 0
        return self._parts

    def joined(self) -> bytes:
        return b"".join(self.parts())

    def length(self, value: int, legacy: Struct = INT32) -> bytes:
        return uvarint(value + 1) if self.flexible else legacy.pack(value)

    def string(self, text: str | None) -> bytes:
        writer = Writer(flexible=self.flexible)
        writer.put_string(text)
        return writer.joined()

    def tags(self, fields: dict[int, bytes]) -> bytes:
        if not self.flexible:
            return b""
        encoded = (uvarint(tag) + uvarint(len(value)) + value for tag, value in sorted(fields.items()))
        return uvarint(len(fields)) + b"".join(encoded)

    def _put_byte(self, value: int) -> int:
        if self._filled == len(self._fields):
            self._fields *= 2
        self._fields[self._filled] = value
        self._filled += 1
        self.size += 1
        return 0


def size_of(parts: Iterable[Buffer]) -> int:
    size = 0
    for part in parts:
        size += len(part)
    return size


def varint_size(value: int) -> int:
    magnitude, size = value if value >= 0 else ~value, 1
    while magnitude >= 0x40:
        magnitude >>= 7
        size += 1
    return size
