"""The Python package on the CPU backend, where NumPy's arrays count as device arrays."""

import ctypes
import unittest

import gpucoll
import numpy as np
from mpi4py import MPI

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
ROOT = SIZE - 1
RANKS = np.arange(SIZE)


class Interface:
    """An array with only CUDA's array interface."""

    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__


class Retyped:
    """An array of unsigned integers, with the DLPack type of a float that NumPy lacks."""

    def __init__(self, bits, kind):
        self.bits, self.kind = bits, kind

    def __dlpack_device__(self):
        return self.bits.__dlpack_device__()

    def __dlpack__(self, stream):
        capsule = self.bits.__dlpack__()
        find = ctypes.pythonapi.PyCapsule_GetPointer
        find.restype = ctypes.c_void_p
        ctypes.c_uint8.from_address(
            find(ctypes.py_object(capsule), b"dltensor") + 20
        ).value = self.kind
        return capsule


class Package(unittest.TestCase):
    def expect(self, array, values):
        np.testing.assert_array_equal(array, values)

    def test_collectives(self):
        own = 10.0 * RANK + RANKS
        sums = 10 * RANKS.sum() + SIZE * RANKS
        one, each = np.zeros(1), np.zeros(SIZE)
        gpucoll.allreduce(own, each)
        self.expect(each, sums)
        gpucoll.reduce(own, each if RANK == ROOT else None, MPI.MAX, ROOT)
        self.expect(each, own if RANK == ROOT else sums)
        gpucoll.bcast(each, ROOT)
        self.expect(each, 10 * ROOT + RANKS)
        gpucoll.reduce_scatter(own, one)
        self.expect(one, sums[RANK])
        gpucoll.allgather(Interface(one), Interface(each))
        self.expect(each, sums)
        gpucoll.alltoall(own, each)
        self.expect(each, 10 * RANKS + RANK)
        gpucoll.scatter(own if RANK == ROOT else None, one, ROOT)
        self.expect(one, 10 * ROOT + RANK)
        gpucoll.gather(one, each if RANK == 0 else None)
        self.expect(each, 10 * ROOT + RANKS if RANK == 0 else 10 * RANKS + RANK)
        gpucoll.reduce_scatter(MPI.IN_PLACE, own)
        self.expect(own[0], sums[RANK])

    def test_blocks_of_different_lengths(self):
        counts = list(range(SIZE))
        whole, part = np.zeros(sum(counts), "i4"), np.full(RANK, RANK, "i4")
        gpucoll.allgatherv(part, whole, counts)
        self.expect(whole, np.repeat(RANKS, counts))
        gpucoll.reduce_scatterv(whole, part, counts)
        self.expect(part, [SIZE * RANK] * RANK)
        received = np.zeros(SIZE * RANK, "i4")
        gpucoll.alltoallv(whole + RANK, counts, received, [RANK] * SIZE)
        self.expect(received, np.repeat(RANKS + RANK, RANK))

    def test_small_floats_in_both_kinds_of_call(self):
        for kind, dtype, one, three in (
            (2, "u2", 0x3C00, 0x4200),
            (4, "u2", 0x3F80, 0x4040),
            (10, "u1", 0x38, 0x44),
            (12, "u1", 0x3C, 0x42),
        ):
            ones, streamed, plain = np.full(5, one, dtype), np.zeros(5, dtype), np.zeros(5, dtype)
            gpucoll.allreduce(Retyped(ones, kind), Retyped(streamed, kind))
            buffers = [gpucoll.buffer(Retyped(array, kind)) for array in (ones, plain)]
            MPI.COMM_WORLD.Allreduce(*buffers, gpucoll.SUM)
            self.expect([streamed, plain], three)
        bits = np.full(2, 0x4000, "u2")
        gpucoll.allreduce(MPI.IN_PLACE, bits, gpucoll.PROD, datatype=gpucoll.BFLOAT16)
        self.expect(bits, 0x4100)

    def test_operations_and_windows(self):
        data, factor = np.full(4, 2.0 * RANK), np.full(1, RANK + 1.0)
        with gpucoll.window(data):
            gpucoll.allreduce(MPI.IN_PLACE, data, gpucoll.AVG)
        self.expect(data, SIZE - 1)
        op = gpucoll.premul_sum(factor)
        gpucoll.allreduce(MPI.IN_PLACE, data, op)
        op.Free()
        self.expect(data, (SIZE - 1) * (RANKS + 1).sum())

    def test_groups(self):
        comm, received = MPI.COMM_WORLD.Dup(), np.full(3, -1)
        gpucoll.prepare(comm)
        with self.assertRaises(ZeroDivisionError), gpucoll.group():
            gpucoll.allreduce(np.ones(3, int), received, comm=comm)
            raise ZeroDivisionError
        self.expect(received, -1)
        with gpucoll.group():
            gpucoll.send(np.full(3, RANK), (RANK + 1) % SIZE, comm=comm)
            gpucoll.recv(received, (RANK - 1) % SIZE, comm=comm)
        self.expect(received, (RANK - 1) % SIZE)
        gpucoll.check(comm)
        MPI.COMM_WORLD.Barrier()
        gpucoll.abort(comm)
        self.assertRaisesRegex(gpucoll.Error, "aborted", gpucoll.check, comm)
        comm.Free()

    def test_mistakes(self):
        good, fixed = np.zeros(4), np.zeros(4)
        fixed.flags.writeable = False
        for error, words, arrays in (
            (ValueError, "should have 4", (np.zeros(3), good)),
            (ValueError, "contiguous", (np.zeros(8)[::2], good)),
            (ValueError, "contiguous", (Interface(np.zeros((2, 2)).T), good)),
            (ValueError, "read-only", (good, fixed)),
            (ValueError, "needs an array", (good, None)),
            (TypeError, "different element types", (np.zeros(4, "i8"), good)),
            (TypeError, "Give `datatype`", (MPI.IN_PLACE, Interface(np.zeros(4, "V2")))),
            (TypeError, "neither DLPack", ([1.0], good)),
            (gpucoll.Error, "no kernel", (good, good, MPI.BAND)),
        ):
            self.assertRaisesRegex(error, words, gpucoll.allreduce, *arrays)
        self.assertRaisesRegex(ValueError, "divide", gpucoll.alltoall, good, good)


assert SIZE == 3
unittest.main()
