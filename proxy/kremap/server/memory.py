"""Holds the process as a whole to the memory budget, by what the system says that it has.

Much can't be counted: what the ledgers remember of producers, and the holes that are left in the heap when
small batches from the tail give way to large blocks from the past. So free memory goes back to the system,
and where that isn't enough, the cache and clients' buffers shrink.
"""

import ctypes
import mmap
import os
from contextlib import suppress

from kremap.storage.cache import Cache
from kremap.upstream.tasks import every

_CHECK_SECONDS = 0.05
_ABOVE_BUDGET_BYTES = 48 * 2**20
_SLACK_BYTES = 16 * 2**20  # memory that was given back is slow to take again
_REGAINED_BYTES = 2**18  # by the cache, at each check that finds room


async def keep_to_budget(cache: Cache) -> None:
    """Ends at once on a system without glibc."""
    with suppress(OSError, AttributeError), open("/proc/self/statm", "rb") as status:

        def resident_bytes() -> int:
            return int(os.pread(status.fileno(), 100, 0).split()[1]) * mmap.PAGESIZE

        trim = ctypes.CDLL(None).malloc_trim
        ceiling = resident_bytes() + cache.max_bytes + _ABOVE_BUDGET_BYTES
        target, trim_above = ceiling - _SLACK_BYTES, ceiling

        async def check() -> None:
            nonlocal trim_above
            if (resident := resident_bytes()) > trim_above:
                trim(0)
                if (resident := resident_bytes()) > target:
                    cache.give_way(resident - target)
                    trim(0)
                trim_above = max(resident_bytes() + _SLACK_BYTES // 2, ceiling)
            elif resident < target:
                cache.give_way(-_REGAINED_BYTES)
                trim_above = ceiling

        await every(_CHECK_SECONDS, check)
