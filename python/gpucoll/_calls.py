"""The stream calls of gpucoll.h. Each is queued on a CUDA stream, and returns at once.

They take mpi4py's arguments, and MPI.IN_PLACE where MPI does. All also take these keywords:

comm: the communicator, by default MPI.COMM_WORLD.
stream: a stream of PyTorch's or CuPy's, or its handle. By default, the arrays' current stream.
datatype: the element type, for arrays that cannot name theirs.
"""

import contextlib
import ctypes
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from mpi4py import MPI

from . import _arrays, _library

_Size = ctypes.c_size_t
_IN_PLACE = ctypes.c_void_p(1)  # Open MPI's MPI_IN_PLACE


class _Group(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.views: list[_arrays.View] = []  # Their memory must last until the calls are queued.


_group = _Group()


class _Call:
    """Checks a call's arrays against each other, which the C interface cannot do."""

    def __init__(
        self,
        *arrays: object,
        comm: MPI.Comm = MPI.COMM_WORLD,
        stream: object = None,
        datatype: MPI.Datatype | None = None,
    ) -> None:
        given = [one for one in arrays if one is not None and one is not MPI.IN_PLACE]
        if not given:
            raise ValueError("the call has no array")
        self.comm = comm
        self.stream = _arrays.stream_of(stream, given[0])
        self.views = {id(array): _arrays.view(array, self.stream) for array in given}
        first, *others = self.views.values()
        if datatype is None and any(other.element != first.element for other in others):
            raise TypeError("the arrays have different element types")
        self.type = datatype or first.datatype()

    def count(self, array: object, blocks: int = 1) -> int:
        """Returns the length of each of an array's blocks."""
        if id(array) not in self.views:
            raise ValueError(f"this rank needs an array in place of {array}")
        count, rest = divmod(self.views[id(array)].bytes, self.type.size * blocks)
        if rest:
            raise ValueError(f"an array does not divide into {blocks} blocks of whole elements")
        return count

    def input(self, array: object, count: int) -> ctypes.c_void_p:
        if self.count(array) != count:
            raise ValueError(f"an array has {self.count(array)} elements, and should have {count}")
        return ctypes.c_void_p(self.views[id(array)].address)

    def input_or_in_place(self, array: object, count: int) -> ctypes.c_void_p:
        return _IN_PLACE if array is MPI.IN_PLACE else self.input(array, count)

    def output(self, array: object, count: int) -> ctypes.c_void_p:
        address = self.input(array, count)
        if not self.views[id(array)].writable:
            raise ValueError("the array for the result is read-only")
        return address

    def blocks(self, counts: Sequence[int]) -> tuple[object, object]:
        """Returns the counts and the displacements of blocks that follow each other."""
        if len(counts) != self.comm.size or min(counts) < 0:
            raise ValueError("each rank needs a count, and none may be negative")
        starts = itertools.accumulate(counts[:-1], initial=0)
        return (_Size * len(counts))(*counts), (ctypes.c_ssize_t * len(counts))(*starts)

    def run(self, name: str, *arguments: object) -> None:
        if _group.depth > 0:
            _group.views += self.views.values()
        _library.call(name, *arguments, self.comm, ctypes.c_void_p(self.stream))


def allreduce(sendbuf: object, recvbuf: object, op: MPI.Op = MPI.SUM, **options: Any) -> None:
    call = _Call(sendbuf, recvbuf, **options)
    count = call.count(recvbuf)
    buffers = call.input_or_in_place(sendbuf, count), call.output(recvbuf, count)
    call.run("allreduce", *buffers, _Size(count), call.type, op)


def reduce(
    sendbuf: object, recvbuf: object, op: MPI.Op = MPI.SUM, root: int = 0, **options: Any
) -> None:
    """Only the root needs `recvbuf`."""
    call = _Call(sendbuf, recvbuf, **options)
    buffers: tuple[object, object]
    if call.comm.rank == root:
        count = call.count(recvbuf)
        buffers = call.input_or_in_place(sendbuf, count), call.output(recvbuf, count)
    else:
        count = call.count(sendbuf)
        buffers = call.input(sendbuf, count), None
    call.run("reduce", *buffers, _Size(count), call.type, op, root)


def reduce_scatter(sendbuf: object, recvbuf: object, op: MPI.Op = MPI.SUM, **options: Any) -> None:
    """All blocks are equal, as in `Reduce_scatter_block`."""
    call = _Call(sendbuf, recvbuf, **options)
    blocks = call.comm.size if sendbuf is MPI.IN_PLACE else 1
    count = call.count(recvbuf, blocks)
    source = call.input_or_in_place(sendbuf, count * call.comm.size)
    result = call.output(recvbuf, count * blocks)
    call.run("reduce_scatter", source, result, _Size(count), call.type, op)


def reduce_scatterv(
    sendbuf: object, recvbuf: object, counts: Sequence[int], op: MPI.Op = MPI.SUM, **options: Any
) -> None:
    call = _Call(sendbuf, recvbuf, **options)
    lengths, _ = call.blocks(counts)
    source = call.input_or_in_place(sendbuf, sum(counts))
    count = sum(counts) if sendbuf is MPI.IN_PLACE else counts[call.comm.rank]
    call.run("reduce_scatterv", source, call.output(recvbuf, count), lengths, call.type, op)


def bcast(buf: object, root: int = 0, **options: Any) -> None:
    call = _Call(buf, **options)
    count = call.count(buf)
    address = call.input(buf, count) if call.comm.rank == root else call.output(buf, count)
    call.run("bcast", address, _Size(count), call.type, root)


def allgather(sendbuf: object, recvbuf: object, **options: Any) -> None:
    call = _Call(sendbuf, recvbuf, **options)
    count = call.count(recvbuf, call.comm.size)
    block = _Size(count), call.type
    result = call.output(recvbuf, count * call.comm.size)
    call.run("allgather", call.input_or_in_place(sendbuf, count), *block, result, *block)


def allgatherv(sendbuf: object, recvbuf: object, counts: Sequence[int], **options: Any) -> None:
    """The blocks follow each other without gaps."""
    call = _Call(sendbuf, recvbuf, **options)
    result = call.output(recvbuf, sum(counts)), *call.blocks(counts), call.type
    count = counts[call.comm.rank]
    call.run("allgatherv", call.input_or_in_place(sendbuf, count), _Size(count), call.type, *result)


def alltoall(sendbuf: object, recvbuf: object, **options: Any) -> None:
    call = _Call(sendbuf, recvbuf, **options)
    block = _Size(call.count(recvbuf, call.comm.size)), call.type
    total = call.count(recvbuf)
    source = call.input_or_in_place(sendbuf, total)
    call.run("alltoall", source, *block, call.output(recvbuf, total), *block)


def alltoallv(
    sendbuf: object,
    sendcounts: Sequence[int],
    recvbuf: object,
    recvcounts: Sequence[int],
    **options: Any,
) -> None:
    """The blocks follow each other without gaps."""
    call = _Call(sendbuf, recvbuf, **options)
    source = call.input_or_in_place(sendbuf, sum(sendcounts)), *call.blocks(sendcounts), call.type
    result = call.output(recvbuf, sum(recvcounts)), *call.blocks(recvcounts), call.type
    call.run("alltoallv", *source, *result)


def gather(sendbuf: object, recvbuf: object, root: int = 0, **options: Any) -> None:
    """Only the root needs `recvbuf`."""
    call = _Call(sendbuf, recvbuf, **options)
    if call.comm.rank == root:
        count = call.count(recvbuf, call.comm.size)
        source = call.input_or_in_place(sendbuf, count)
        result = call.output(recvbuf, count * call.comm.size)
    else:
        count = call.count(sendbuf)
        source, result = call.input(sendbuf, count), ctypes.c_void_p()
    call.run("gather", source, _Size(count), call.type, result, _Size(count), call.type, root)


def scatter(sendbuf: object, recvbuf: object, root: int = 0, **options: Any) -> None:
    """Only the root needs `sendbuf`."""
    call = _Call(sendbuf, recvbuf, **options)
    if call.comm.rank == root:
        count = call.count(sendbuf, call.comm.size)
        source = call.input(sendbuf, count * call.comm.size)
        result = _IN_PLACE if recvbuf is MPI.IN_PLACE else call.output(recvbuf, count)
    else:
        count = call.count(recvbuf)
        source, result = ctypes.c_void_p(), call.output(recvbuf, count)
    call.run("scatter", source, _Size(count), call.type, result, _Size(count), call.type, root)


def send(buf: object, dest: int, **options: Any) -> None:
    """The communicator must be set up, by a stream collective or by `prepare`."""
    call = _Call(buf, **options)
    count = call.count(buf)
    call.run("send", call.input(buf, count), _Size(count), call.type, dest)


def recv(buf: object, source: int, **options: Any) -> None:
    call = _Call(buf, **options)
    count = call.count(buf)
    call.run("recv", call.output(buf, count), _Size(count), call.type, source)


@contextlib.contextmanager
def group() -> Iterator[None]:
    """The calls in the block start together at its end. After an exception, none does."""
    _library.call("group_start")
    _group.depth += 1
    try:
        yield
    except BaseException:
        # A call on no communicator is refused, and a group with a refused call runs nothing.
        with contextlib.suppress(_library.Error):
            _library.call("send", None, _Size(0), None, 0, MPI.COMM_NULL, None)
        with contextlib.suppress(_library.Error):
            _library.call("group_end")
        raise
    else:
        _library.call("group_end")
    finally:
        _group.depth -= 1
        if _group.depth == 0:
            _group.views.clear()


@contextlib.contextmanager
def window(array: object, comm: MPI.Comm = MPI.COMM_WORLD) -> Iterator[None]:
    """Collective. Within the block, stream calls on the array can be zero-copy."""
    found = _arrays.view(array, _arrays.stream_of(None, array))
    _library.call("window_register", ctypes.c_void_p(found.address), _Size(found.bytes), comm)
    try:
        yield
    finally:
        _library.call("window_release", ctypes.c_void_p(found.address), comm)


def premul_sum(scalar: object, datatype: MPI.Datatype | None = None) -> MPI.Op:
    """Returns a sum that first multiplies this rank's input by a device array of one element.

    Each collective reads that array, so keep it until you `Free` the operation.
    """
    call = _Call(scalar, datatype=datatype)
    handle = ctypes.c_void_p()
    on_device = 1
    _library.call("premul_sum", call.input(scalar, 1), call.type, on_device, ctypes.byref(handle))
    return MPI.Op.fromhandle(handle.value or 0)


def prepare(comm: MPI.Comm = MPI.COMM_WORLD) -> None:
    """Collective. Sets a communicator up for stream calls on the current device."""
    _library.call("comm_prepare", comm)


def check(comm: MPI.Comm = MPI.COMM_WORLD) -> None:
    """Raises the communicator's asynchronous error, if it has one."""
    _library.call("comm_state", comm)


def abort(comm: MPI.Comm = MPI.COMM_WORLD) -> None:
    """Ends this rank's pending work on the communicator, and with that the other ranks'."""
    _library.call("comm_abort", comm)
