"""Runs a job once for each call that gpucoll makes on one rank, and has that call fail.

Usage: sweep.py VICTIM REPEATS BATCH MPIRUN... PROGRAM
Prints a result for each function, in the Test Anything Protocol.
"""

import collections
import concurrent.futures
import math
import pathlib
import re
import subprocess
import sys
import tempfile
import time

RANKS = 3
SECONDS = 20
RESOURCES = {"cuMemAlloc", "cuMemHostAlloc", "cuMemHostRegister", "shmget", "eventfd"}
# Half of all call sites belong to these functions, whose failure gpucoll mostly ignores.
FREQUENT = ["cuCtxGetCurrent", "cuThreadExchangeStreamCaptureMode"]

victim, repeats, batch_size = map(int, sys.argv[1:4])
*mpirun, program = sys.argv[4:]


def run(variables):
    """Returns the job's status, what it printed, and how long it took."""
    command = ["timeout", "-k", "5", str(SECONDS), *mpirun]
    for rank in range(RANKS):
        command += ["-n", "1", "env", *(variables if rank == victim else []), program, ":"]
    begun = time.monotonic()
    job = subprocess.run(
        command[:-1],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    return job.returncode, job.stdout, time.monotonic() - begun


def judge(function, lasts, status, output):
    """Classifies how a job ended. An unacceptable outcome is in capitals."""
    # Open MPI 4.1's mpirun may itself hang or crash once it has ended a job.
    if status in (124, 137) and "the job has been aborted" not in output:
        return "HANGS"
    if re.search(r"Signal: |terminate called", output) and "PMIx_server_finalize" not in output:
        return "CRASHES"
    if "is wrong" in output:
        return "IS WRONG"
    if "a fault is injected" not in output:
        return "not reached" if status == 0 and " fails " not in output else "FAILS UNPROVOKED"
    if status == 0 and " fails " not in output:
        warnings = re.findall(r"^gpucoll: .*", output, re.MULTILINE)
        return "right" if len(warnings) == len(set(warnings)) else "WARNS TWICE"
    if not re.search(rf"^gpucoll.*\b{function} failed", output, re.MULTILINE):
        return "DOES NOT NAME THE CALL"
    # A transient fault may fail only one step. A UCX fault may also break a connection for good.
    steps = set(re.findall(r"^job: (.* ranks) fails", output, re.MULTILINE))
    recovers = len(steps) <= 1 or lasts or function.startswith("ucp_")
    return "error" if recovers else "DOES NOT RECOVER"


def inject(trial):
    call, lasts = trial
    status, output, seconds = run([f"GPUCOLL_FAIL={call};", *["GPUCOLL_FAIL_LASTS=1"] * lasts])
    ending = judge(call.split()[0], lasts, status, output)
    if ending.isupper():
        print(f"{call}{', lasting' * lasts}: {ending}\n{output}", file=sys.stderr)
    return ending, seconds


def make_batches(calls):
    """Calls that follow each other go to different batches, so that no two faults cancel out."""
    batches = []
    for function in FREQUENT if batch_size > 1 else []:
        own = [call for call in calls if call.split()[0] == function]
        count = math.ceil(len(own) / batch_size)
        batches += [own[first::count] for first in range(count)]
    return batches


def inject_batch(calls):
    """Has several calls fail in one job, and returns those that are shown to be harmless."""
    status, output, _ = run(["GPUCOLL_FAIL=" + "".join(f"{call};" for call in calls)])
    rest = set(output.splitlines()) - {"job: done"}
    reached = [call for call in calls if f"a fault is injected: {call}" in rest]
    return reached if status == 0 and len(rest) == len(reached) else []


def list_calls():
    with tempfile.NamedTemporaryFile() as file:
        status, output, _ = run([f"GPUCOLL_CALLS={file.name}"])
        calls = pathlib.Path(file.name).read_text().splitlines()
    clean = status == 0 and output == "job: done\n"
    print("ok" if clean else f"{output}\nnot ok", "- the job is right without a fault")
    return [call for call in calls if int(call.split()[2]) <= repeats]


def main():
    calls = list_calls()
    batches = make_batches(calls)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        harmless = [call for cleared in pool.map(inject_batch, batches) for call in cleared]
        trials = [(call, False) for call in calls if call not in harmless]
        trials += [(call, True) for call in calls if call.split()[0] in RESOURCES]
        results = list(pool.map(inject, trials))
    endings = collections.defaultdict(collections.Counter)
    for call in harmless:
        endings[call.split()[0] + " fails"]["right"] += 1
    for (call, lasts), (ending, _) in zip(trials, results, strict=True):
        endings[call.split()[0] + (" runs out" if lasts else " fails")][ending] += 1
    for fault, counts in sorted(endings.items()):
        verdict = "not ok" if any(map(str.isupper, counts)) else "ok"
        skip = " # SKIP only other timing reaches the call" * (set(counts) == {"not reached"})
        print(verdict, f"- {fault}:", ", ".join(f"{n} {how}" for how, n in counts.items()) + skip)
    total = sum(endings.values(), collections.Counter())
    longest = max(seconds for _, seconds in results)
    jobs = len(batches) + len(trials)
    print(f"# {total.total()} faults in {jobs} jobs: {dict(total)}. Longest job: {longest:.1f} s")


main()
