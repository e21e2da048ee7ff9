"""The libraries that take part, each with its best settings."""

import math
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

Json = dict[str, Any]

OURS = "gpucoll"
SHARED = "shared"  # gpucoll on the routes that only ranks on one GPU can take
NCCL = "nccl"
MPI_PEERS = ("stock", "ucc")
NOT_OURS = ("--mca", "coll", "^gpucoll")
SEPARATE = ("--mca", "coll_gpucoll_gpu_sharing", "separate")
NCCL_BLOCKS = (16, 32, 64)


@dataclass(frozen=True, eq=False)
class Contender:
    """One way to run the benchmark. Among those with one name, each cell takes the fastest."""

    name: str
    mpirun_options: Sequence[str]
    perf_options: Sequence[str] = ()
    wrapper: Sequence[str] = ()

    def run(self, ranks: int, program: Sequence[str], timeout: int) -> tuple[str, str | None]:
        """Returns the job's output, and how it failed if it did."""
        command = ["mpirun", "-n", str(ranks), "--timeout", str(timeout)]
        command += [*self.mpirun_options, *self.wrapper, *program]
        job = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        return job.stdout, f"status {job.returncode}\n{job.stderr}" if job.returncode else None


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def find_mpi_peers(on_gpu: bool) -> list[Contender]:
    info = output_of("ompi_info", "--all", "--parsable")
    stock = list(NOT_OURS)
    if on_gpu and "mpi_built_with_cuda_support:value:true" not in info:
        return []
    if on_gpu:
        stock += ["--mca", "opal_cuda_support", "1"]
    if on_gpu and "mca:pml:ucx:" in info:
        stock += ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any"]
        stock += ["--mca", "pml_ucx_devices", "any"]
    ucc = [*stock, "--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100"]
    # UCC allocates scratch memory in every call whose message exceeds this size, 1 MiB by default.
    ucc += exports("UCC_MC_CUDA_MPOOL_ELEM_SIZE=256M")
    has_ucc = on_gpu and "mca:coll:ucc:" in info
    return [Contender("stock", stock), *([Contender("ucc", ucc)] if has_ucc else [])]


def exports(*variables: str) -> list[str]:
    return [word for variable in variables for word in ("-x", variable)]


def over_loopback(contender: Contender, ranks: int) -> Contender:
    """Makes each rank a node of its own, unbound so that a library's threads can use any core."""
    options = [*contender.mpirun_options, "--bind-to", "none"]
    if contender.name == NCCL:
        options += exports("NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1")
        wrapper = ["sh", "-c", 'NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec "$0" "$@"']
        return replace(contender, mpirun_options=options, wrapper=wrapper)
    options += exports("UCX_TLS=tcp,cuda_copy", "UCX_NET_DEVICES=lo", "UCX_WARN_INVALID_CONFIG=n")
    if contender.name == OURS:
        options += ["--mca", "coll_gpucoll_virtual_nodes", str(ranks)]
    else:
        options += ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
    return replace(contender, mpirun_options=options)


def our_contender(blocks: int | None, separate: bool) -> Contender:
    """With `blocks`, gpucoll has no zero-copy, and runs a ring or the routes of separate GPUs."""
    options = ["--mca", "coll", OURS]
    routes = ("gpu_sharing", "separate") if separate else ("algorithm", "ring")
    if blocks:
        for name, value in routes, ("zero_copy", "false"), ("channels", blocks):
            options += ["--mca", f"coll_gpucoll_{name}", str(value)]
    return Contender(OURS, options)


def our_contenders_on_one_gpu() -> list[Contender]:
    """The ranks on a GPU act as separate GPUs, and then as they would by default."""
    options = ["--mca", "coll", OURS]
    return [Contender(OURS, [*options, *SEPARATE]), Contender(SHARED, options)]


def with_windows(contenders: Sequence[Contender]) -> list[Contender]:
    windows = [replace(each, perf_options=[*each.perf_options, "--window"]) for each in contenders]
    return [*contenders, *windows]


def nccl_contenders(
    library: str, ranks: int, machine: Json, tcp: bool, blocks: int | None, ring: bool
) -> list[Contender]:
    def nccl(*variables: str) -> Contender:
        return Contender(NCCL, [*NOT_OURS, *exports(*variables)], ["--nccl", library])

    sharers = math.ceil(ranks / machine["gpus"])

    def with_blocks(count: int, *variables: str) -> Contender:
        sharing = ["NCCL_MULTI_RANK_GPU_ENABLE=1"] if sharers > 1 else []
        return nccl(*sharing, f"NCCL_MIN_CTAS={count}", f"NCCL_MAX_CTAS={count}", *variables)

    # The blocks of all ranks on a GPU must be resident together.
    max_blocks = max(machine["multiprocessors"] // sharers, 1)
    if blocks and blocks > max_blocks:
        raise ValueError(f"with {ranks} ranks, each has room for {max_blocks} blocks, not {blocks}")
    if blocks:
        return [with_blocks(blocks, "NCCL_ALGO=Ring") if ring else with_blocks(blocks)]
    if sharers == 1:
        return [nccl()]
    counts = [count for count in NCCL_BLOCKS if count <= max_blocks] or [max_blocks]
    return ([nccl()] if tcp else []) + [with_blocks(count) for count in counts]
