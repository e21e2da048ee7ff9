"""Runs gpucoll-perf, and reads its reports."""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from contenders import NOT_OURS, Contender, Json, output_of
from results import Results


def run_perf(
    contender: Contender, ranks: int, options: Sequence[str], timeout: int
) -> tuple[Json | None, str | None]:
    """Returns the report as far as the job got, and what it printed if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        program = ["gpucoll-perf", *contender.perf_options, *options, "--json", str(report)]
        _, failure = contender.run(ranks, program, timeout)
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
            raise ValueError(f"gpucoll-perf does not run: {failure}")
        return report

    report = copy("-b", "8", "-e", "8")
    machine = {key: report[key] for key in ("memory", "gpus", "multiprocessors", "mps")}
    if machine["gpus"] == 1 and not args.tcp:
        # The slope between two sizes leaves out the cost of the call.
        small, large = copy("-b", "256M", "-e", "1G", "-f", "4")["results"]
        moved = 2 * (large["bytes"] - small["bytes"])
        machine["copy_bytes_per_us"] = moved / (large["time_us"] - small["time_us"])
    return machine


def list_collectives(args: argparse.Namespace, options: Sequence[str]) -> list[str]:
    return output_of("gpucoll-perf", *options, "-c", args.collective, "--list").split()


def measure(
    contender: Contender,
    ranks: int,
    args: argparse.Namespace,
    options: Sequence[str],
    results: Results,
) -> None:
    """Runs all collectives. After a job dies, a new one continues with the next collective."""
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
