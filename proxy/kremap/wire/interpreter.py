"""Two things that the codecs need of CPython itself. This module must stay uncompiled."""

import ctypes
from collections.abc import Callable
from functools import partial

# A bytearray that is not zeroed. That saves a pass, and its pages cost nothing until they are written.
blank: Callable[[int], bytearray] = partial(
    ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
        ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
    ),
    None,
)


def let_threads_switch() -> None:
    """Compiled code keeps the interpreter to itself until it calls a Python function, such as this."""
