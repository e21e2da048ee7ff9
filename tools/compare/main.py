#!/usr/bin/env python3
"""Times gpucoll and its installed peers with gpucoll-perf, and prints the ratios.

Options that are not listed here, such as -b, -e, -f, -n and --form, go to gpucoll-perf.
"""

import argparse
import contextlib
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

Json = dict[str, Any]

OURS = "gpucoll"
MPI_PEERS = ("stock", "ucc")
NOT_OURS = ("--mca", "coll", "^gpucoll")
NCCL_BLOCKS = (16, 32, 64)
# A peer that takes this many times as long as the best in every cell gets no further round.
OUT_OF_REACH = 1.25


@dataclass(frozen=True, eq=False)
class Contender:
    """One way to run the benchmark. Of several with one name, the quickest counts in each cell."""

    name: str
    mpirun_options: Sequence[str]
    perf_options: Sequence[str] = ()
    wrapper: Sequence[str] = ()


@dataclass(frozen=True, order=True)
class Cell:
    collective: str
    ranks: int
    bytes: int


@dataclass
class Results:
    samples_us: dict[Cell, dict[Contender, list[float]]] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    failures: list[tuple[str, str]] = field(default_factory=list)
    machine: Json = field(default_factory=dict)

    def add(self, contender: Contender, report: Json) -> None:
        name = contender.name
        self.libraries[name] = report["library"]
        for row in report["results"]:
            cell = Cell(row["collective"], report["ranks"], row["bytes"])
            if row["wrong"]:
                self.failures.append((name, f"wrong results in {cell}"))
            else:
                samples = self.samples_us.setdefault(cell, {})
                samples.setdefault(contender, []).append(row["time_us"])

    def times_us(self, cell: Cell) -> dict[str, float]:
        times: dict[str, float] = {}
        for contender, samples in self.samples_us[cell].items():
            time = statistics.median(samples)
            times[contender.name] = min(times.get(contender.name, math.inf), time)
        return times

    def best_peer_us(self, cell: Cell) -> float | None:
        peers = (time for name, time in self.times_us(cell).items() if name != OURS)
        return min(peers, default=None)

    def in_reach(self, contender: Contender, ranks: int) -> bool:
        return contender.name == OURS or any(
            statistics.median(samples[contender]) < OUT_OF_REACH * (self.best_peer_us(cell) or 0)
            for cell, samples in self.samples_us.items()
            if cell.ranks == ranks and contender in samples
        )

    def ratio(self, cell: Cell) -> float | None:
        best, ours = self.best_peer_us(cell), self.times_us(cell).get(OURS)
        return best / ours if best and ours else None

    def share_of_limit(self, cell: Cell) -> float | None:
        """On one GPU, an Allreduce must read and write each rank's buffer once."""
        rate: float | None = self.machine.get("copy_bytes_per_us")
        time = self.times_us(cell).get(OURS)
        if cell.collective != "allreduce" or not rate or not time:
            return None
        return 2 * cell.ranks * cell.bytes / rate / time


def output_of(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def run_perf(
    contender: Contender, ranks: int, options: Sequence[str], timeout: int
) -> tuple[Json | None, str | None]:
    """Returns the report as far as the job got, and what it printed if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = ["mpirun", "-n", str(ranks), "--timeout", str(timeout)]
        command += [*contender.mpirun_options, *contender.wrapper, "gpucoll-perf"]
        command += [*contender.perf_options, *options, "--json", str(report)]
        job = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        failure = f"status {job.returncode}\n{job.stderr}" if job.returncode else None
        try:
            return json.loads(report.read_text()), failure
        except (FileNotFoundError, json.JSONDecodeError):
            return None, failure or "no report"


def survey_machine(args: argparse.Namespace, options: Sequence[str]) -> Json:
    def copy(*sizes: str) -> Json:
        given = ["--host"] if "--host" in options else []
        report, failure = run_perf(
            Contender("copy", NOT_OURS), 1, [*given, "-c", "copy", *sizes], args.timeout
        )
        if failure or not report:
            sys.exit(f"gpucoll-compare: gpucoll-perf does not run: {failure}")
        return report

    report = copy("-b", "8", "-e", "8")
    machine = {key: report[key] for key in ("memory", "gpus", "multiprocessors")}
    if machine["gpus"] == 1 and not args.tcp:
        # The slope between two sizes leaves out the cost of the call.
        small, large = copy("-b", "256M", "-e", "1G", "-f", "4")["results"]
        moved = 2 * (large["bytes"] - small["bytes"])
        machine["copy_bytes_per_us"] = moved / (large["time_us"] - small["time_us"])
    return machine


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
    has_ucc = on_gpu and "mca:coll:ucc:" in info
    return [Contender("stock", stock), *([Contender("ucc", ucc)] if has_ucc else [])]


def exports(*variables: str) -> list[str]:
    return [word for variable in variables for word in ("-x", variable)]


def over_loopback(contender: Contender, ranks: int) -> Contender:
    """Makes each rank a node of its own, and leaves every core to a library's threads."""
    options = [*contender.mpirun_options, "--bind-to", "none"]
    if contender.name == "nccl":
        options += exports("NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1")
        wrapper = ["sh", "-c", 'NCCL_HOSTID=$OMPI_COMM_WORLD_RANK exec "$0" "$@"']
        return replace(contender, mpirun_options=options, wrapper=wrapper)
    options += exports("UCX_TLS=tcp,cuda_copy", "UCX_NET_DEVICES=lo", "UCX_WARN_INVALID_CONFIG=n")
    if contender.name == OURS:
        options += ["--mca", "coll_gpucoll_virtual_nodes", str(ranks)]
    else:
        options += ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
    return replace(contender, mpirun_options=options)


def nccl_contenders(library: str, ranks: int, machine: Json, tcp: bool) -> list[Contender]:
    def nccl(*variables: str) -> Contender:
        return Contender("nccl", [*NOT_OURS, *exports(*variables)], ["--nccl", library])

    sharers = math.ceil(ranks / machine["gpus"])
    if sharers == 1:
        return [nccl()]
    # The blocks of all ranks on a GPU must be resident together.
    most = machine["multiprocessors"] // sharers
    return ([nccl()] if tcp else []) + [
        nccl("NCCL_MULTI_RANK_GPU_ENABLE=1", f"NCCL_MIN_CTAS={blocks}", f"NCCL_MAX_CTAS={blocks}")
        for blocks in [blocks for blocks in NCCL_BLOCKS if blocks <= most] or [max(most, 1)]
    ]


def list_collectives(args: argparse.Namespace, options: Sequence[str]) -> list[str]:
    return output_of("gpucoll-perf", *options, "-c", args.collective, "--list").split()


def measure(
    contender: Contender,
    ranks: int,
    args: argparse.Namespace,
    options: Sequence[str],
    results: Results,
) -> None:
    """A job that dies costs only the rest of the collective that it was in."""
    left = list_collectives(args, [*contender.perf_options, *options])
    while left:
        print(f"{contender.name}, {ranks} ranks: {','.join(left)}", file=sys.stderr, flush=True)
        report, failure = run_perf(contender, ranks, [*options, "-c", ",".join(left)], args.timeout)
        if report:
            results.add(contender, report)
        finished = len(report["finished"]) if report else 0
        if failure:
            place = left[finished] if finished < len(left) else "the end of the job"
            results.failures.append((contender.name, f"{place}, {ranks} ranks: {failure}"))
        left = left[finished + 1 :] if report else []


@contextlib.contextmanager
def private_mps() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUDA_MPS_PIPE_DIRECTORY=folder, CUDA_MPS_LOG_DIRECTORY=folder)
        subprocess.run(["nvidia-cuda-mps-control", "-d"], check=True)
        try:
            yield
        finally:
            subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", check=False)


def compare(args: argparse.Namespace, options: Sequence[str], results: Results) -> None:
    machine = results.machine = survey_machine(args, options)
    if args.nccl and not machine["gpus"]:
        sys.exit("gpucoll-compare: --nccl needs a GPU")
    peers = find_mpi_peers(machine["gpus"] > 0)
    if args.peers is not None:
        if missing := set(args.peers) - {peer.name for peer in peers}:
            names = " or ".join(sorted(missing))
            sys.exit(f"gpucoll-compare: this Open MPI has no {names} for {machine['memory']}")
        peers = [peer for peer in peers if peer.name in args.peers]
    for ranks in args.ranks:
        nccl = nccl_contenders(args.nccl, ranks, machine, args.tcp) if args.nccl else []
        entrants = [Contender(OURS, ["--mca", "coll", OURS]), *peers, *nccl]
        if args.tcp:
            entrants = [over_loopback(contender, ranks) for contender in entrants]
        # They take turns, so that a drift in the machine's speed falls on all alike.
        for _ in range(args.rounds):
            for contender in entrants:
                measure(contender, ranks, args, options, results)
            entrants = [contender for contender in entrants if results.in_reach(contender, ranks)]


def print_tables(results: Results) -> None:
    def column(value: float | None, style: str) -> str:
        return f"{'-' if value is None else format(value, style):>11}"

    names = list(results.libraries)
    print(f"# {results.machine['memory']}", *dict.fromkeys(results.libraries.values()), sep=", ")
    if rate := results.machine.get("copy_bytes_per_us"):
        print(f"# All ranks share one GPU, which copies {rate / 1e6:.3f} TB/s, reads plus writes.")
    print("# Times are in us. The ratio is the best peer's time over gpucoll's.")
    tables: dict[tuple[str, int], list[Cell]] = {}
    for cell in sorted(results.samples_us):
        tables.setdefault((cell.collective, cell.ranks), []).append(cell)
    for (collective, ranks), cells in tables.items():
        print(f"\n{collective}, {ranks} ranks")
        print(*(f"{title:>11}" for title in ("bytes", *names, "ratio", "of limit")))
        for cell in cells:
            times = (column(results.times_us(cell).get(name), ".1f") for name in names)
            ratio, share = results.ratio(cell), results.share_of_limit(cell)
            print(f"{cell.bytes:>11}", *times, column(ratio, ".2f"), column(share, ".0%"))
        if ratios := list(filter(None, map(results.ratio, cells))):
            mean = statistics.geometric_mean(ratios)
            print(f"geometric mean {mean:.2f}, lowest {min(ratios):.2f}")
    for name, failure in results.failures:
        print(f"\n{name} failed: {failure}")


def as_json(results: Results, args: argparse.Namespace) -> Json:
    return {
        "machine": results.machine,
        "private_mps": args.mps,
        "tcp": args.tcp,
        "libraries": results.libraries,
        "cells": [
            {**asdict(cell), "time_us": results.times_us(cell), "ratio": results.ratio(cell)}
            for cell in sorted(results.samples_us)
        ],
        "failures": [{"library": name, "message": text} for name, text in results.failures],
    }


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def rank_counts(text: str) -> list[int]:
    try:
        return [positive(word) for word in text.split(",")]
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}. Give a list, like 2,4,8") from None


def peer_names(text: str) -> list[str]:
    names = [word.strip() for word in text.lower().split(",") if word.strip() != "none"]
    if not set(names) <= set(MPI_PEERS):
        raise argparse.ArgumentTypeError(f"valid values: {', '.join(MPI_PEERS)}, none")
    return names


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("-c", "--collective", default="allreduce", help="collectives, with commas, or all")
    add("--ranks", type=rank_counts, default=[2, 4, 8], help="numbers of ranks (default: 2,4,8)")
    add("--peers", type=peer_names, help="of stock and ucc, or none (default: those installed)")
    add("--nccl", metavar="LIBNCCL", help="also time this libnccl.so")
    add("--mps", action="store_true", help="run under an MPS daemon of its own")
    add("--tcp", action="store_true", help="make each rank a node, joined by TCP over loopback")
    add("--rounds", type=positive, default=1, help="jobs for each library; the median counts")
    add("--timeout", type=int, default=600, help="seconds after which mpirun ends a job")
    add("-J", "--json", type=Path, help="also write the results to this file")
    args, options = parser.parse_known_args()

    results = Results()
    # A batch system's time limit should not cost what has been measured.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        # These two refuse bad options and a bad file name before anything is measured.
        list_collectives(args, [*options, *(["--nccl", args.nccl] if args.nccl else [])])
        if args.json:
            args.json.open("a").close()
        with private_mps() if args.mps else contextlib.nullcontext():
            compare(args, options, results)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"gpucoll-compare: {error}", file=sys.stderr)
        return 1
    finally:
        if results.samples_us or results.failures:
            print_tables(results)
            if args.json:
                args.json.write_text(json.dumps(as_json(results, args), indent=2) + "\n")
    return int(any(name == OURS for name, _ in results.failures))


if __name__ == "__main__":
    sys.exit(main())
