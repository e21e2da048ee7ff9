"""Checks the files of troubled.c on four ranks. Usage: check_report.py CASE REPORT TIMELINE"""

import json
import sys
from collections import Counter
from pathlib import Path

case = sys.argv[1]
report, timeline = (json.loads(Path(path).read_text(encoding="utf-8")) for path in sys.argv[2:])
rows = {row["call"]: row for row in report["rows"] if row["size"] == 4}
slices = [event for event in timeline["traceEvents"] if event["ph"] == "X"]
calls = [event for event in slices if event["args"]]
counts = Counter((event["tid"] // 1000, event["name"]) for event in calls)

assert report["state"] == "finished" and not report["missing_ranks"]
tracks = {
    e["tid"]: e["args"]["name"] for e in timeline["traceEvents"] if e["name"] == "thread_name"
}
assert all(tracks[e["tid"]].startswith(f"rank {e['tid'] // 1000} on ") for e in slices), tracks
# Perfetto drops a slice that overlaps another on its track.
ends: dict[int, float] = {}
for event in sorted(calls, key=lambda event: event["ts"]):
    assert event["ts"] >= ends.get(event["tid"], 0) - 0.002, event
    ends[event["tid"]] = event["ts"] + event["dur"]

if case == "straggle":
    name = 'a "pair"\\\n\ufffd'
    straggler = report["stragglers"][0]
    assert straggler["rank"] == 2 and 0.35 < straggler["seconds"] < report["seconds"], straggler
    (path,) = (path for path in report["slower_paths"] if path["id"] != "tcp")
    assert (path["id"], path["ranks"], path["calls"]) == ("unknown_reduction", [[2, 3]], 20), path
    assert report["rows"][path["rows"][0]]["communicator"] == name
    assert [counts[rank, f"allreduce [{name}]"] for rank in range(4)] == [0, 0, 20, 20]
else:
    assert rows["ibcast"]["calls"] == 40 and rows["ibcast"]["waiting_seconds"] > 0.3, rows
    stream = rows["stream_allreduce"]
    assert (stream["calls"], stream["bytes"]) == (20, 20 * 4096), stream
    assert stream["stragglers"][0]["rank"] == 3, stream
    assert all(counts[rank, "stream_allreduce"] == 20 for rank in range(4)), counts
    # No rank can finish an Allreduce before the last has begun it, so the rows line up.
    last = {e["tid"]: e for e in calls if e["name"] == "stream_allreduce"}.values()
    assert max(e["ts"] for e in last) < min(e["ts"] + e["dur"] for e in last) + 5000, last
