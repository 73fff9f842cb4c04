from libc.stdint cimport int64_t

from kremap.log.block cimport Block
from kremap.log.events cimport Folded
from kremap.log.ledger cimport Ledger


cpdef Folded fold(Ledger ledger, records, Py_ssize_t at, Block block, int64_t until)
