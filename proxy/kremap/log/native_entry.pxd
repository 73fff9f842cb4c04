"""The key of an entry with no optional fields, as `entry.py` lays it out."""

cdef enum:
    KIND_AT = 9
    LANE_AT = 10
    UNIQUE_AT = 14
    KEY_BYTES = 22
