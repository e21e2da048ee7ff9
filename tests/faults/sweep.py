"""Runs a job once for each call that gpucoll makes on one rank, and has that call fail.

Usage: sweep.py VICTIM REPEATS MPIRUN... PROGRAM
Prints a result for each function, in the Test Anything Protocol.
"""

import collections
import concurrent.futures
import pathlib
import re
import subprocess
import sys
import tempfile
import time

RANKS = 3
SECONDS = 20
RESOURCES = {"cuMemAlloc", "cuMemHostAlloc", "cuMemHostRegister", "shmget", "eventfd"}

victim, repeats = map(int, sys.argv[1:3])
*mpirun, program = sys.argv[3:]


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
    status, output, seconds = run([f"GPUCOLL_FAIL={call}", *["GPUCOLL_FAIL_LASTS=1"] * lasts])
    ending = judge(call.split()[0], lasts, status, output)
    if ending.isupper():
        print(f"{call}{', lasting' * lasts}: {ending}\n{output}", file=sys.stderr)
    return ending, seconds


def list_calls():
    with tempfile.NamedTemporaryFile() as file:
        status, output, _ = run([f"GPUCOLL_CALLS={file.name}"])
        calls = pathlib.Path(file.name).read_text().splitlines()
    clean = status == 0 and output == "job: done\n"
    print("ok" if clean else f"{output}\nnot ok", "- the job is right without a fault")
    return [call for call in calls if int(call.split()[2]) <= repeats]


def main():
    calls = list_calls()
    trials = [(call, False) for call in calls]
    trials += [(call, True) for call in calls if call.split()[0] in RESOURCES]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(inject, trials))
    endings = collections.defaultdict(collections.Counter)
    for (call, lasts), (ending, _) in zip(trials, results, strict=True):
        endings[call.split()[0] + (" runs out" if lasts else " fails")][ending] += 1
    for fault, counts in sorted(endings.items()):
        verdict = "not ok" if any(map(str.isupper, counts)) else "ok"
        skip = " # SKIP only other timing reaches the call" * (set(counts) == {"not reached"})
        print(verdict, f"- {fault}:", ", ".join(f"{n} {how}" for how, n in counts.items()) + skip)
    total = sum(endings.values(), collections.Counter())
    longest = max(seconds for _, seconds in results)
    print(f"# {len(trials)} jobs: {dict(total)}. The longest took {longest:.1f} s")


main()
