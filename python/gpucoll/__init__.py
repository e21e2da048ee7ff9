"""gpucoll's stream calls, types and operations, for programs that use mpi4py.

    gpucoll.allreduce(MPI.IN_PLACE, tensor, gpucoll.AVG)                # on the tensor's stream
    comm.Allreduce(MPI.IN_PLACE, gpucoll.buffer(tensor), gpucoll.SUM)   # MPI's own call

An array is any contiguous object with DLPack or `__cuda_array_interface__`.
"""

from mpi4py import MPI

from . import _library
from ._arrays import buffer
from ._calls import (
    abort,
    allgather,
    allgatherv,
    allreduce,
    alltoall,
    alltoallv,
    bcast,
    check,
    gather,
    group,
    premul_sum,
    prepare,
    recv,
    reduce,
    reduce_scatter,
    reduce_scatterv,
    scatter,
    send,
    window,
)
from ._library import Error

__all__ = [
    "Error",
    "abort",
    "allgather",
    "allgatherv",
    "allreduce",
    "alltoall",
    "alltoallv",
    "bcast",
    "buffer",
    "check",
    "gather",
    "group",
    "premul_sum",
    "prepare",
    "recv",
    "reduce",
    "reduce_scatter",
    "reduce_scatterv",
    "scatter",
    "send",
    "window",
]

# These exist only after MPI_Init, so `__getattr__` makes them on first use.
FLOAT16: MPI.Datatype
BFLOAT16: MPI.Datatype
FLOAT8_E4M3: MPI.Datatype
FLOAT8_E5M2: MPI.Datatype
SUM: MPI.Op
PROD: MPI.Op
MIN: MPI.Op
MAX: MPI.Op
AVG: MPI.Op


def __getattr__(name: str) -> MPI.Datatype | MPI.Op:
    if name in ("FLOAT16", "BFLOAT16", "FLOAT8_E4M3", "FLOAT8_E5M2"):
        return _library.datatype(name.lower())
    if name in ("SUM", "PROD", "MIN", "MAX", "AVG"):
        return _library.operation(name.lower())
    raise AttributeError(f"module 'gpucoll' has no attribute '{name}'")
