"""The Python package on the GPU, with the arrays and streams of PyTorch and CuPy."""

import cupy
import gpucoll
import torch
from mpi4py import MPI

world = MPI.COMM_WORLD
device = world.rank % torch.cuda.device_count()
torch.cuda.set_device(device)
cupy.cuda.Device(device).use()

for dtype in (torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
    with torch.cuda.stream(torch.cuda.Stream()):
        streamed, plain = torch.zeros(2, 1000, device="cuda").to(dtype)
        for tensor in (streamed, plain):
            torch.cuda._sleep(10_000_000)  # A call on the wrong stream would now see zeros.
            tensor.copy_(torch.ones(1000, device="cuda"))
        gpucoll.allreduce(MPI.IN_PLACE, streamed)
        world.Allreduce(MPI.IN_PLACE, gpucoll.buffer(plain), gpucoll.SUM)
        assert streamed.float().tolist() == plain.float().tolist() == [world.size] * 1000, dtype

with cupy.cuda.Stream(non_blocking=True):
    array = cupy.full(1000, 2 * world.rank, "float16")
    gpucoll.allreduce(MPI.IN_PLACE, array, gpucoll.AVG)
    assert array.tolist() == [world.size - 1] * 1000
print("all arrays are right")
