"""An ordinary torchrun script for 4 ranks, which knows nothing of gpucoll. It prints its losses."""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

WIDTH, STEPS = 512, 30


def sharded(model, mesh):
    for layer in model[::2]:
        fully_shard(layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train(name, wrap, dtype):
    torch.manual_seed(0)
    layers = [
        m for _ in range(3) for m in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.LayerNorm(WIDTH))
    ]
    model = wrap(torch.nn.Sequential(*layers).to(device, dtype))
    optimizer = torch.optim.SGD(model.parameters(), lr=2, momentum=0.5)
    torch.manual_seed(1 + rank)
    inputs = torch.randn(64, WIDTH).to(device, dtype)
    losses = torch.zeros(STEPS, device=device)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = (model(inputs) - inputs.flip(1)).float().square().mean()
        loss.backward()
        optimizer.step()
        losses[step] = loss.detach()
    dist.all_reduce(losses, dist.ReduceOp.AVG)
    assert losses[-1] < losses[0] / 2, losses
    if rank == 0:
        print(f"loss {name} {dtype} {losses[0]:.6f} {losses[-1]:.6f}", flush=True)


def check_other_calls():
    own = torch.arange(4.0, device=device) + 10 * rank
    other = torch.empty_like(own)
    dist.all_to_all_single(other, own)
    assert other.tolist() == [10 * peer + rank for peer in range(4)]
    ring = [
        dist.P2POp(dist.isend, own, (rank + 1) % 4),
        dist.P2POp(dist.irecv, other, (rank - 1) % 4),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert other[0] == 10 * ((rank - 1) % 4)
    if rank % 2 == 0:
        dist.send(own, rank + 1)
    else:
        dist.recv(other, rank - 1)
        assert other[0] == 10 * (rank - 1)
    names = [None] * 4
    dist.all_gather_object(names, "x" * rank)
    assert names == ["x" * peer for peer in range(4)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(own)
    own.fill_(1)
    graph.replay()
    graph.replay()
    assert own.tolist() == [16] * 4
    dist.barrier()


device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.cuda.set_device(device)
# With a device, PyTorch splits subgroups from the first communicator. Without, it makes new ones.
dist.init_process_group("nccl", device_id=device if os.environ.get("EAGER") else None)
rank = dist.get_rank()
pair, _ = dist.new_subgroups(2)
line = init_device_mesh("cuda", (4,))
square = init_device_mesh("cuda", (2, 2), mesh_dim_names=("replicas", "shards"))
for dtype in (torch.float32, torch.bfloat16):
    train("DDP", DistributedDataParallel, dtype)
    train("DDP-pairs", lambda model: DistributedDataParallel(model, process_group=pair), dtype)
    train("FSDP1", lambda model: FullyShardedDataParallel(model, device_id=device), dtype)
    train("FSDP2", lambda model: sharded(model, line), dtype)
    train("FSDP2-hybrid", lambda model: sharded(model, square), dtype)
check_other_calls()
dist.destroy_process_group()
