"""What was measured, the ratios that follow from it, and its JSON form."""

import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from contenders import OURS, SHARED, Contender, Json

# A peer that is this many times slower than the best peer in every cell is not run again.
OUT_OF_REACH = 1.25
NO_PEERS = (OURS, SHARED)


@dataclass(frozen=True, order=True)
class Cell:
    collective: str
    ranks: int
    bytes: int


class Times:
    """One benchmark's times."""

    def __init__(self) -> None:
        self.samples_us: dict[Cell, dict[Contender, list[float]]] = {}

    def add(self, cell: Cell, contender: Contender, time_us: float) -> None:
        self.samples_us.setdefault(cell, {}).setdefault(contender, []).append(time_us)

    def cells(self) -> list[Cell]:
        return sorted(self.samples_us)

    def sweeps(self) -> dict[tuple[str, int], list[Cell]]:
        """The cells of each collective and number of ranks, in order of size."""
        sweeps: dict[tuple[str, int], list[Cell]] = {}
        for cell in self.cells():
            sweeps.setdefault((cell.collective, cell.ranks), []).append(cell)
        return sweeps

    def by_library_us(self, cell: Cell) -> dict[str, float]:
        times: dict[str, float] = {}
        for contender, samples in self.samples_us[cell].items():
            time = statistics.median(samples)
            times[contender.name] = min(times.get(contender.name, math.inf), time)
        return times

    def best_peer_us(self, cell: Cell) -> float | None:
        peers = (time for name, time in self.by_library_us(cell).items() if name not in NO_PEERS)
        return min(peers, default=None)

    def in_reach(self, contender: Contender, ranks: int) -> bool:
        return contender.name in NO_PEERS or any(
            statistics.median(samples[contender]) < OUT_OF_REACH * (self.best_peer_us(cell) or 0)
            for cell, samples in self.samples_us.items()
            if cell.ranks == ranks and contender in samples
        )

    def ratio(self, cell: Cell, name: str = OURS) -> float | None:
        best, ours = self.best_peer_us(cell), self.by_library_us(cell).get(name)
        return best / ours if best and ours else None

    def summary(self, cells: Iterable[Cell], name: str = OURS) -> str | None:
        if not (ratios := [ratio for cell in cells if (ratio := self.ratio(cell, name))]):
            return None
        return f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"

    def rows(self) -> list[Json]:
        return [
            {**asdict(cell), "time_us": self.by_library_us(cell), "ratio": self.ratio(cell)}
            for cell in self.cells()
        ]

    @classmethod
    def from_rows(cls, rows: Iterable[Json]) -> "Times":
        times = cls()
        for row in rows:
            cell = Cell(str(row["collective"]), int(row["ranks"]), int(row["bytes"]))
            for name, time_us in row["time_us"].items():
                if not all(0 < number < 2**63 for number in (float(time_us), cell.bytes)):
                    raise ValueError(f"the size or {name}'s time is out of range in {cell}")
                times.add(cell, Contender(name, ()), float(time_us))
        return times


@dataclass
class Results:
    private_mps: bool
    tcp: bool
    like_for_like: int | None
    separate: int | None
    machine: Json = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    call: dict[str, str] = field(default_factory=dict)
    own_work: list[str] = field(default_factory=list)  # what a rank does before each call
    empty_launches_us: dict[int, list[float]] = field(default_factory=dict)  # by number of ranks
    times: Times = field(default_factory=Times)
    osu: Times = field(default_factory=Times)
    failures: list[tuple[str, str]] = field(default_factory=list)

    def add(self, contender: Contender, report: Json) -> None:
        self.libraries[contender.name] = report["library"]
        self.call = {key: report[key] for key in ("datatype", "op", "form")}
        self.own_work = ["a kernel"] if report["own_kernel"] else []
        if report["host_work_us"]:
            self.own_work += [f"{report['host_work_us']:g} us of host work"]
        if "empty_launch_us" in report:
            self.empty_launches_us.setdefault(report["ranks"], []).append(report["empty_launch_us"])
        for row in report["results"]:
            cell = Cell(row["collective"], report["ranks"], row["bytes"])
            if row["wrong"]:
                self.failures.append((contender.name, f"wrong results in {cell}"))
            else:
                self.times.add(cell, contender, row["time_us"])

    def floor_us(self, ranks: int) -> float | None:
        """The time of an empty kernel, as the median over all jobs."""
        samples = self.empty_launches_us.get(ranks)
        return statistics.median(samples) if samples else None

    def share_of_limit(self, times: Times, cell: Cell) -> float | None:
        """On one GPU, an Allreduce must read and write each rank's buffer once."""
        rate: float | None = self.machine.get("copy_bytes_per_us")
        time = times.by_library_us(cell).get(OURS)
        if cell.collective != "allreduce" or not rate or not time:
            return None
        return 2 * cell.ranks * cell.bytes / rate / time

    def conditions(self) -> list[str]:
        """The hardware, libraries and settings, as the heading of a table or chart."""
        lines = [", ".join([self.machine["memory"], *dict.fromkeys(self.libraries.values())])]
        if rate := self.machine.get("copy_bytes_per_us"):
            copies = f"copies {rate / 1e6:.3f} TB/s, reads plus writes"
            lines += [f"All ranks share one GPU, which {copies}."]
        if SHARED in self.libraries:
            lines += [f'{OURS} takes the routes of separate GPUs. "{SHARED}" has those of one GPU.']
        if self.own_work:
            lines += [f"Before each call, each rank runs {' and '.join(self.own_work)}."]
        setting = list(self.call.values())
        setting += ["under MPS"] if self.private_mps else []
        setting += ["each rank a node, over loopback TCP"] if self.tcp else []
        if self.like_for_like:
            setting += [f"rings of {self.like_for_like} blocks, without zero-copy"]
        if self.separate:
            setting += [f"routes of separate GPUs on {self.separate} blocks, without zero-copy"]
        return [*lines, ", ".join(setting)] if setting else lines

    def to_json(self) -> str:
        document = {
            "machine": self.machine,
            "private_mps": self.private_mps,
            "tcp": self.tcp,
            "like_for_like": self.like_for_like,
            "separate": self.separate,
            "libraries": self.libraries,
            "call": self.call,
            "own_work": self.own_work,
            "empty_launch_us": {ranks: self.floor_us(ranks) for ranks in self.empty_launches_us},
            "cells": self.times.rows(),
            "osu_cells": self.osu.rows(),
            "failures": [{"library": name, "message": text} for name, text in self.failures],
        }
        return json.dumps(document, indent=2) + "\n"

    @classmethod
    def read(cls, file: Path) -> "Results":
        try:
            document = json.loads(file.read_bytes())
            results = cls(
                times=Times.from_rows(document["cells"]),
                osu=Times.from_rows(document.get("osu_cells", [])),
                private_mps=document["private_mps"],
                tcp=document["tcp"],
                like_for_like=document.get("like_for_like"),
                separate=document.get("separate"),
                machine=document["machine"],
                libraries=document["libraries"],
                call=document.get("call", {}),
                own_work=document.get("own_work", []),
                empty_launches_us={
                    int(ranks): [float(time_us)]
                    for ranks, time_us in document.get("empty_launch_us", {}).items()
                },
                failures=[(each["library"], each["message"]) for each in document["failures"]],
            )
            results.conditions()  # checks the fields that have not been read yet
        except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{file} is not what gpucoll-compare -J writes: {cause}") from None
        return results
