"""CuPy's NCCL module, with 4 processes that get the unique id from their parent."""

import multiprocessing

import cupy
from cupy.cuda import nccl

SIZE = 4


def run(rank, unique_id):
    cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
    comm = nccl.NcclCommunicator(SIZE, unique_id, rank)
    stream = cupy.cuda.get_current_stream().ptr
    own, result = cupy.full(SIZE * 1000, rank + 1, "f"), cupy.zeros(SIZE * 1000, "f")
    send, recv, kind = own.data.ptr, result.data.ptr, nccl.NCCL_FLOAT32
    comm.allReduce(send, recv, own.size, kind, nccl.NCCL_SUM, stream)
    assert (result.get() == 10).all()
    comm.broadcast(send, recv, own.size, kind, 2, stream)
    assert (result.get() == 3).all()
    comm.allGather(send, recv, 1000, kind, stream)
    assert result.get()[::1000].tolist() == [1, 2, 3, 4]
    comm.reduceScatter(send, recv, 1000, kind, nccl.NCCL_PROD, stream)
    assert (result.get()[:1000] == 24).all()
    nccl.groupStart()
    comm.send(send, own.size, kind, (rank + 1) % SIZE, stream)
    comm.recv(recv, own.size, kind, (rank - 1) % SIZE, stream)
    nccl.groupEnd()
    assert (result.get() == (rank - 1) % SIZE + 1).all()
    comm.check_async_error()
    comm.destroy()


if __name__ == "__main__":
    unique_id = nccl.get_unique_id()
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=run, args=(rank, unique_id)) for rank in range(SIZE)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0] * SIZE
