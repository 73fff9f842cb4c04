"""Finds where the fields of records lie, so that Arrow can copy them into columns all at once.

This is the data source's only work per record. Like the proxy's record walk, whose cursor it uses, it is
plain Python that Cython compiles with the C types in `fields.pxd`.
"""

from array import array

from kremap.wire.walk import RecordCursor


class Numbers:
    """A column of int64 that grows."""

    def __init__(self) -> None:
        self.count = 0
        self.capacity = 1024
        self.store = array("q", [0]) * self.capacity
        self.items = self.store

    def add(self, number: int) -> int:
        if self.count == self.capacity:
            self.capacity *= 2
            self.store = self.store * 2
            self.items = self.store
        self.items[self.count] = number
        self.count += 1
        return 0


class Fields:
    """`bounds` cuts `data` into pieces. A key or a value is the number of its piece, or -1 for null."""

    def __init__(self, with_headers: bool) -> None:
        self.with_headers = with_headers
        self.data = bytearray()
        self.bounds = Numbers()
        # One number per record.
        self.batches = Numbers()
        self.offset_deltas = Numbers()
        self.timestamp_deltas = Numbers()
        self.keys = Numbers()
        self.values = Numbers()
        self.first_headers = Numbers()
        # One number per header.
        self.header_keys = Numbers()
        self.header_values = Numbers()

    def add(self, batch: int, records: memoryview, count: int, first: int, end: int) -> None:
        """Takes those of a batch's records whose offset deltas are from `first` to before `end`."""
        cursor, base = RecordCursor(records), len(self.data)
        for _ in range(count):
            cursor.next_record()
            if first <= cursor.offset_delta < end:
                self.batches.add(batch)
                self.offset_deltas.add(cursor.offset_delta)
                self.timestamp_deltas.add(cursor.timestamp_delta)
                self.keys.add(self.piece(base + cursor.key_end, cursor.key_length))
                self.values.add(self.piece(base + cursor.value_end, cursor.value_length))
                if self.with_headers:
                    self.add_headers(cursor, base)
        self.data += records

    def add_headers(self, cursor: RecordCursor, base: int) -> int:
        self.first_headers.add(self.header_keys.count)
        cursor.at = cursor.value_end
        count = cursor.varint(32)
        for _ in range(count):
            length = cursor.skip_field()
            self.header_keys.add(self.piece(base + cursor.at, length))
            length = cursor.skip_field()
            self.header_values.add(self.piece(base + cursor.at, length))
        return 0

    def piece(self, end: int, length: int) -> int:
        if length < 0:
            return -1
        self.bounds.add(end - length)
        self.bounds.add(end)
        return self.bounds.count - 2
