"""The write path: a pure state machine, and the driver that does its I/O."""
