"""Data-parallel training of a small PyTorch model, through mpi4py and the gpucoll package.

Each rank takes a share of every batch, and the gradients are summed on the GPU, in the order of
PyTorch's stream. The program checks that the losses match those of one process that trains on the
whole batch.

    pip install ./python
    mpirun -n 4 --mca coll gpucoll python3 examples/train.py
"""

import sys

import gpucoll
import torch
from mpi4py import MPI

STEPS = 100
SAMPLES_EACH = 64


def train(comm: MPI.Comm, samples: int, device: torch.device) -> torch.Tensor:
    """Returns the loss at each step."""
    torch.manual_seed(1)
    layers = torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = torch.zeros(STEPS, device=device)
    for step in range(STEPS):
        inputs = torch.randn(samples, 16).chunk(comm.size)[comm.rank].to(device)
        targets = inputs[:, :4].sum(dim=1, keepdim=True).tanh()
        optimizer.zero_grad()
        loss = (model(inputs) - targets).square().sum() / samples
        loss.backward()
        # The host does not wait for the GPU, and the small gradients share one kernel.
        with gpucoll.group():
            for parameter in model.parameters():
                gpucoll.allreduce(MPI.IN_PLACE, parameter.grad, comm=comm)
        optimizer.step()
        losses[step] = loss.detach()
    gpucoll.allreduce(MPI.IN_PLACE, losses, comm=comm)
    return losses


def main() -> int:
    world = MPI.COMM_WORLD
    device = torch.device("cuda", world.rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    together = train(world, SAMPLES_EACH * world.size, device)
    alone = train(MPI.COMM_SELF, SAMPLES_EACH * world.size, device)
    gap = float(((together - alone).abs() / alone).max())
    if world.rank == 0:
        print(f"loss {together[0]:.4f} to {together[-1]:.4f}, within {gap:.1e} of one process's")
    return 0 if gap < 1e-3 and together[-1] < together[0] / 4 else 1


if __name__ == "__main__":
    sys.exit(main())
