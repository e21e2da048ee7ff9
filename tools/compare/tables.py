"""The results as text."""

from contenders import NCCL, SHARED
from results import Results, Times


def column(value: float | None, style: str) -> str:
    return f"{'-' if value is None else format(value, style):>11}"


def print_sweeps(results: Results, times: Times, names: list[str], source: str = "") -> None:
    for (collective, ranks), cells in times.sweeps().items():
        print(f"\n{collective}, {ranks} ranks{source}")
        print(*(f"{title:>11}" for title in ("bytes", *names, "ratio", "of limit")))
        for cell in cells:
            row = (column(times.by_library_us(cell).get(name), ".1f") for name in names)
            ratio, share = times.ratio(cell), results.share_of_limit(times, cell)
            print(f"{cell.bytes:>11}", *row, column(ratio, ".2f"), column(share, ".0%"))
        if summary := times.summary(cells):
            print(summary)
        if summary := times.summary(cells, SHARED):
            print(f"{SHARED}: {summary}")
        if times is results.times and (floor := results.floor_us(ranks)):
            print(f"an empty kernel takes {floor:.1f}")


def print_tables(results: Results) -> None:
    for line in results.conditions():
        print("#", line)
    print("# Times are in us. The ratio is the best peer's time over gpucoll's.")
    print_sweeps(results, results.times, list(results.libraries))
    mpi_libraries = [name for name in results.libraries if name not in (NCCL, SHARED)]
    print_sweeps(results, results.osu, mpi_libraries, ", by OSU: the mean of all calls and ranks")
    for name, failure in results.failures:
        print(f"\n{name} failed: {failure}")
