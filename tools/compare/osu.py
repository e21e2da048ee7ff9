"""Repeats a comparison with the OSU Micro-Benchmarks, whose timing loop is not gpucoll's own."""

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from contenders import Contender
from results import Cell, Results

# OSU reports the size of the whole buffer for WHOLE, and of one rank's block for BLOCKWISE.
WHOLE = ("allreduce", "reduce", "bcast", "reduce_scatter", "reduce_scatter_block")
BLOCKWISE = (
    *("allgather", "allgatherv", "gather", "gatherv", "scatter", "scatterv"),
    *("alltoall", "alltoallv", "alltoallw"),
)
CALL = {"datatype": "float", "op": "sum", "form": "blocking"}
ROW = re.compile(r"^(\d+) +(\d+\.\d+) *$", re.MULTILINE)


def find_programs(folder: str | None) -> dict[str, str]:
    """Maps each collective to its OSU program, found under `folder` or else on PATH."""
    if folder is not None and folder.lower() == "none":
        return {}
    place = Path()
    if folder is not None:
        if not (found := list(Path(folder).expanduser().absolute().rglob("osu_allreduce"))):
            raise ValueError(f"there is no osu_allreduce under {folder}")
        # A build tree has libtool's copies deeper down.
        place = min(found, key=lambda path: len(path.parts)).parent
    programs = {name: shutil.which(str(place / f"osu_{name}")) for name in (*WHOLE, *BLOCKWISE)}
    return {name: program for name, program in programs.items() if program}


def confirm(
    contender: Contender, program: str, cells: Sequence[Cell], timeout: int, results: Results
) -> None:
    """Times the sizes that `cells` cover. The cells share a collective and a number of ranks."""
    collective, ranks = cells[0].collective, cells[0].ranks
    blocks = ranks if collective in BLOCKWISE else 1
    first, last = cells[0].bytes // blocks, cells[-1].bytes // blocks
    options = ["-m", f"{first}:{last}", "-M", str(max(cells[-1].bytes, 1 << 29))]
    options += ["-T", "mpi_float", "-i", "20", "-x", "5"]
    options += ["-d", "cuda"] if results.machine["gpus"] else []
    print(f"{contender.name}, {ranks} ranks: osu_{collective}", file=sys.stderr, flush=True)
    output, failure = contender.run(ranks, [program, *options], timeout)
    rows = ROW.findall(output)
    for size, time_us in rows:
        results.osu.add(Cell(collective, ranks, int(size) * blocks), contender, float(time_us))
    if failure or not rows:
        message = f"{ranks} ranks: {failure or output}"
        results.failures.append((f"osu_{collective} on {contender.name}", message))


def confirm_all(
    contenders: Sequence[Contender],
    ranks: int,
    programs: dict[str, str],
    timeout: int,
    results: Results,
) -> None:
    if programs and results.call != CALL:
        print("OSU is left out: it confirms only blocking sums of floats", file=sys.stderr)
        return
    for (collective, count), cells in results.times.sweeps().items():
        if count == ranks > 1 and collective in programs:
            for contender in contenders:
                confirm(contender, programs[collective], cells, timeout, results)
