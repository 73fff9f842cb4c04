"""A buffer into which records are rewritten, with no Python object for each."""

from kremap.wire.interpreter import blank
from kremap.wire.walk import RecordCursor


class Output:
    """Its maker knows the most that it will hold."""

    def __init__(self, size: int) -> None:
        self._whole = memoryview(blank(size))
        self._data = self._whole
        self.at = 0

    def put_byte(self, value: int) -> int:
        self._data[self.at] = value
        self.at += 1
        return 0

    def put_varint(self, value: int) -> int:
        magnitude = value if value >= 0 else -(value + 1)
        magnitude = magnitude << 1 | (value < 0)
        while magnitude >= 0x80:
            self.put_byte(magnitude & 0x7F | 0x80)
            magnitude >>= 7
        return self.put_byte(magnitude)

    def put_bytes(self, few: bytes) -> int:
        for byte in few:
            self.put_byte(byte)
        return 0

    def put_from(self, source: RecordCursor, start: int, stop: int) -> int:
        if stop > start:
            self._data[self.at : self.at + stop - start] = source.data[start:stop]
            self.at += stop - start
        return 0

    def take(self) -> memoryview:
        """What was put, which holds until the next is."""
        taken, self.at = self._whole[: self.at], 0
        return taken
