#!/usr/bin/env python3
"""Stands in for mpirun and ompi_info on a node with one GPU, with times that are known."""

import json
import os
import signal
import sys
from pathlib import Path

if Path(sys.argv[0]).name == "ompi_info":
    aware = os.environ.get("CUDA_AWARE", "true")
    print(f"mca:mpi:base:param:mpi_built_with_cuda_support:value:{aware}\nmca:coll:ucc:version")
    sys.exit()

if "sh" in sys.argv:
    del sys.argv[sys.argv.index("sh") : sys.argv.index("gpucoll-perf")]


def value(option):
    return sys.argv[sys.argv.index(option) + 1]


blocks = [int(word.split("=")[1]) for word in sys.argv if word.startswith("NCCL_MAX_CTAS=")]
if "--nccl" in sys.argv:
    library, time = "nccl", 32000 / max(blocks, default=8)
elif "coll_ucc_enable" in sys.argv:
    library, time = "ucc", 800
else:
    library, time = ("stock", 9000) if "^gpucoll" in sys.argv else ("gpucoll", 400)
if "coll_gpucoll_virtual_nodes" in sys.argv:
    time *= 10
if "FACTORS" in os.environ and library == "gpucoll":
    factors = Path(os.environ["FACTORS"])
    first, *rest = factors.read_text().split()
    time *= int(first)
    factors.write_text(" ".join(rest))

if "NCCL_ALGO=Ring" in sys.argv or "coll_gpucoll_channels" in sys.argv:
    time *= 2
if "separate" in sys.argv:
    time *= 5 if "coll_gpucoll_channels" in sys.argv else 1.1
if "--window" in sys.argv:
    time *= float(os.environ.get("WINDOW", "2"))

if "mpi_float" in sys.argv:
    if os.environ.get("DIES") == f"{library} osu":
        sys.exit("no CUDA support")
    assert value("-d") == "cuda"
    print(f"# OSU\n# Size       Avg Latency(us)\n{value('-m').split(':')[0]}  {time + 100:.2f}")
    sys.exit()

report = {"library": library, "ranks": int(value("-n")), "gpus": 1}
report["memory"] = os.environ.get("GPU_NAME", "Pretend GPU")
report |= {"multiprocessors": 132, "finished": [], "results": [], "datatype": "float", "op": "sum"}
report["form"] = value("--form") if "--form" in sys.argv else "blocking"
report |= {"mps": "MPS" in os.environ, "own_kernel": "--own-kernel" in sys.argv}
report["host_work_us"] = float(value("--host-work")) if "--host-work" in sys.argv else 0
if report["own_kernel"]:
    report["empty_launch_us"] = 4 + report["ranks"]
died = False
for collective in value("-c").split(","):
    died = os.environ.get("DIES") == f"{library} {collective}"
    if os.environ.get("HANGS") == f"{library} {collective}":
        signal.pause()
    wrong = int(os.environ.get("WRONG") == f"{library} {collective}")
    rows = [(10**8, time)]
    if collective == "copy":
        rows = [(size, 50 + size / 10**6) for size in (2**28, 2**30)]
    for size, micros in [] if died else rows:
        row = {"collective": collective, "bytes": size, "time_us": micros, "wrong": wrong}
        report["results"].append(row)
    if died:
        break
    report["finished"].append(collective)
Path(value("--json")).write_text(json.dumps(report))
sys.exit("out of memory" if died else 0)
