"""Times gpucoll and its installed peers with gpucoll-perf, and prints the ratios.

Options that are not listed here, such as -b, -e, -f, -n and --form, go to gpucoll-perf.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from contenders import (
    MPI_PEERS,
    OURS,
    Contender,
    find_mpi_peers,
    nccl_contenders,
    over_loopback,
)
from perf import list_collectives, measure, survey_machine
from results import Results
from tables import print_tables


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
            entrants = [
                contender for contender in entrants if results.times.in_reach(contender, ranks)
            ]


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

    results = Results(private_mps=args.mps, tcp=args.tcp)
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
        if results.times.cells() or results.failures:
            print_tables(results)
            if args.json:
                args.json.write_text(results.to_json())
    return int(any(name == OURS for name, _ in results.failures))


if __name__ == "__main__":
    sys.exit(main())
