"""The results as a picture: time above bandwidth, for each collective and number of ranks."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from contenders import NCCL, OURS, SHARED
from results import Cell, Results

# The markers differ, so that the curves can be told apart without colour.
STYLES = {OURS: "o-C3", SHARED: "o:C1", NCCL: "s-C2", "ucc": "^-C0", "stock": "v-C7"}
PANEL_INCHES = 4.4, 3.0
SIZE_UNITS = ("B", "KiB", "MiB", "GiB")


def size_text(size: float, _position: int | None = None) -> str:
    power = min(int(max(size, 1)).bit_length() - 1, 30) // 10
    return f"{size / 1024**power:g} {SIZE_UNITS[power]}"


def draw_sweep(results: Results, cells: list[Cell], latency: Axes, bandwidth: Axes) -> None:
    times = results.times
    curves: dict[str, dict[int, float]] = {}
    for cell in cells:
        for name, time_us in times.by_library_us(cell).items():
            curves.setdefault(name, {})[cell.bytes] = time_us
    for name, curve in curves.items():
        style = STYLES.get(name, "d-")
        latency.plot(list(curve), list(curve.values()), style, label=name, markersize=3)
        rates = [size / time_us / 1e3 for size, time_us in curve.items()]
        bandwidth.plot(list(curve), rates, style, markersize=3)
    if floor := results.floor_us(cells[0].ranks):
        latency.axhline(floor, color="black", linestyle="--", linewidth=0.8, label="empty kernel")

    summary = times.summary(cells)
    title = f"{cells[0].collective}, {cells[0].ranks} ranks"
    latency.set_title(f"{title}\nto the best peer:\n{summary}" if summary else title, fontsize=10)
    latency.set(ylabel="time of a call (µs)", yscale="log")
    latency.yaxis.set_major_formatter("{x:,.10g}")
    latency.yaxis.set_minor_formatter("")
    latency.legend()
    bandwidth.set(ylabel="size over time (GB/s)", xlabel="size of a rank's larger buffer")
    bandwidth.set_ylim(bottom=0)
    for panel in latency, bandwidth:
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_locator(LogLocator(base=2, numticks=6))
        panel.xaxis.set_major_formatter(FuncFormatter(size_text))
        panel.grid(alpha=0.3)
        panel.set_visible(True)


def draw(results: Results, file: Path) -> None:
    # Dollar signs in a name must not start a formula, and an SVG must keep its text as text.
    matplotlib.rcParams.update({"text.parse_math": False, "svg.fonttype": "none", "font.size": 9})
    sweeps = results.times.sweeps()
    collectives = sorted({collective for collective, _ in sweeps})
    jobs = sorted({ranks for _, ranks in sweeps})
    width, height = PANEL_INCHES
    size = width * max(len(jobs), 2), height * 2 * len(collectives)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle("\n".join(results.conditions()))
    panels = figure.subplots(
        2 * len(collectives), len(jobs), squeeze=False, subplot_kw={"visible": False}
    )
    for (collective, ranks), cells in sweeps.items():
        row, column = 2 * collectives.index(collective), jobs.index(ranks)
        draw_sweep(results, cells, panels[row, column], panels[row + 1, column])
    figure.savefig(file)
