cimport cython

from kremap.wire.primitives cimport Reader, Writer


@cython.locals(partitions=list, offsets=list, leader_epochs=list, metadata=list)
cdef _decode_offsets(Reader reader, bint by_id, bint has_epochs)
@cython.locals(writer=Writer, has_epochs=bint, row=Py_ssize_t)
cpdef list encode_commit_request(api, int version, request)
cdef list _decode_errors(Reader reader)
@cython.locals(writer=Writer)
cpdef list encode_commit_response(api, int version, response)
cdef _encode_fetched(Writer writer, list rows, bint has_epochs)
