"""Times gpucoll and its installed peers with gpucoll-perf, and prints the ratios.

Options that are not listed here, such as -b, -e, -f, -n and --form, go to gpucoll-perf.
"""

import argparse
import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from contenders import (
    MPI_PEERS,
    NCCL,
    OURS,
    SHARED,
    Contender,
    Json,
    find_mpi_peers,
    nccl_contenders,
    our_contender,
    our_contenders_on_one_gpu,
    over_loopback,
    with_windows,
)
from osu import confirm_all, find_programs
from perf import list_collectives, measure, survey_machine
from results import Results
from tables import print_tables

CHART_SUFFIXES = (".svg", ".png", ".pdf")
HOST_WORK_US = 200


@contextlib.contextmanager
def private_mps() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(CUDA_MPS_PIPE_DIRECTORY=folder, CUDA_MPS_LOG_DIRECTORY=folder)
        subprocess.run(["nvidia-cuda-mps-control", "-d"], check=True)
        try:
            yield
        finally:
            subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", check=False)


def on_stream(options: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--form", type=str.lower)
    return parser.parse_known_args(options)[0].form in ("stream", "graph")


def choose_contenders(
    args: argparse.Namespace, options: Sequence[str], machine: Json
) -> dict[int, list[Contender]]:
    """Returns the contenders for each number of ranks."""
    if args.nccl and not machine["gpus"]:
        raise ValueError("--nccl needs a GPU")
    blocks = args.like_for_like or args.separate
    ring = not args.separate
    peers = [] if blocks or on_stream(options) else find_mpi_peers(machine["gpus"] > 0)
    if args.peers is not None:
        if missing := set(args.peers) - {peer.name for peer in peers}:
            names = " or ".join(sorted(missing))
            raise ValueError(f"this Open MPI has no {names} for {machine['memory']}")
        peers = [peer for peer in peers if peer.name in args.peers]
    chosen = {}
    for ranks in args.ranks:
        unrestricted = not blocks and not args.tcp
        if unrestricted and machine["mps"] and ranks > machine["gpus"]:
            everyone = [*our_contenders_on_one_gpu(), *peers]
        else:
            everyone = [our_contender(blocks, separate=not ring), *peers]
        if args.nccl:
            nccl = nccl_contenders(args.nccl, ranks, machine, args.tcp, blocks, ring)
            # An MPI call needs no registration to be zero-copy, so it is held against NCCL's best.
            adds_windows = unrestricted and not on_stream(options) and "--window" not in options
            everyone += with_windows(nccl) if adds_windows else nccl
        chosen[ranks] = [over_loopback(each, ranks) if args.tcp else each for each in everyone]
    return chosen


def compare(args: argparse.Namespace, options: Sequence[str], results: Results) -> None:
    osu_programs = find_programs(args.osu)
    results.machine = survey_machine(args, options)
    if results.machine["gpus"] and not args.in_a_row:
        has_host_work = any(option.startswith("--host-work") for option in options)
        options = [*options, "--own-kernel"]
        options += [] if has_host_work else ["--host-work", str(HOST_WORK_US)]
    for ranks, everyone in choose_contenders(args, options, results.machine).items():
        # The contenders run in turns, so that a drift in the machine's speed affects all equally.
        remaining = everyone
        for _ in range(args.rounds):
            for contender in remaining:
                measure(contender, ranks, args, options, results)
            remaining = [each for each in remaining if results.times.in_reach(each, ranks)]
        mpi_libraries = [each for each in everyone if each.name not in (NCCL, SHARED)]
        confirm_all(mpi_libraries, ranks, osu_programs, args.timeout, results)


def present(args: argparse.Namespace, results: Results) -> None:
    print_tables(results)
    if args.json:
        args.json.write_text(results.to_json())
    if args.chart and results.times.cells():
        import chart  # imported late, since nothing else needs Matplotlib

        chart.draw(results, args.chart)


def compare_and_present(args: argparse.Namespace, options: Sequence[str]) -> Results:
    # Reject bad options and bad file names before anything is measured.
    list_collectives(args, [*options, *(["--nccl", args.nccl] if args.nccl else [])])
    for file in filter(None, (args.json, args.chart)):
        file.open("a").close()
    results = Results(args.mps, args.tcp, args.like_for_like, args.separate)
    # A batch system's time limit must not lose the results so far.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with private_mps() if args.mps else contextlib.nullcontext():
            compare(args, options, results)
    finally:
        if results.times.cells() or results.failures:
            present(args, results)
    return results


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


def chart_file(text: str) -> Path:
    if Path(text).suffix.lower() not in CHART_SUFFIXES:
        raise argparse.ArgumentTypeError(f"it must end in one of {', '.join(CHART_SUFFIXES)}")
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError(
            "Matplotlib is missing. Install the package python3-matplotlib, or save the results "
            "with -J and draw them elsewhere with --read"
        )
    return Path(text)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--version", action="version", version="gpucoll-compare @VERSION@")  # set by make
    add("-c", "--collective", default="allreduce", help="collectives, with commas, or all")
    add("--ranks", type=rank_counts, default=[2, 4, 8], help="numbers of ranks (default: 2,4,8)")
    add("--peers", type=peer_names, help="stock, ucc, both or none (default: all installed)")
    add("--nccl", metavar="LIBNCCL", help="also time this libnccl.so")
    restrict = parser.add_mutually_exclusive_group().add_argument
    restrict(
        "--separate",
        type=positive,
        metavar="BLOCKS",
        help="give gpucoll and NCCL this many blocks, and gpucoll the FIFO routes of separate GPUs",
    )
    restrict(
        "--like-for-like",
        type=positive,
        metavar="BLOCKS",
        help="restrict gpucoll and NCCL to rings of this many blocks, without zero-copy",
    )
    add(
        "--osu",
        metavar="FOLDER",
        help="confirm with these OSU benchmarks, or none (default: those on PATH)",
    )
    add(
        "--in-a-row",
        action="store_true",
        help=f"leave out the kernel and the {HOST_WORK_US} us of host work before each call",
    )
    add("--mps", action="store_true", help="run under a private MPS daemon")
    add("--tcp", action="store_true", help="make each rank a node, joined by TCP over loopback")
    add("--rounds", type=positive, default=1, help="runs per library; the median is reported")
    add("--timeout", type=int, default=600, help="seconds after which mpirun ends a job")
    add("-J", "--json", type=Path, help="also write the results to this file")
    add("--chart", type=chart_file, help="also draw a chart in this .svg, .png or .pdf file")
    add("--read", type=Path, metavar="JSON", help="measure nothing, and show what -J wrote")
    args, options = parser.parse_known_args()
    if (args.like_for_like or args.separate) and (args.peers or not args.nccl):
        option = "--separate" if args.separate else "--like-for-like"
        parser.error(f"{option} needs --nccl, and has no other peer")
    given = {name for name, value in vars(args).items() if value != parser.get_default(name)}
    if args.read and (options or given - {"read", "chart"}):
        parser.error("--read goes with no other option than --chart")
    return args, options


def main() -> int:
    args, options = parse_arguments()
    try:
        if args.read:
            present(args, Results.read(args.read))
            return 0
        results = compare_and_present(args, options)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"gpucoll-compare: {error}", file=sys.stderr)
        return 1
    return int(any(name in (OURS, SHARED) for name, _ in results.failures))


if __name__ == "__main__":
    sys.exit(main())
