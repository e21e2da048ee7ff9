# shellcheck shell=bash
# Runs jobs for a test script, in the build folder, and reports in the Test Anything Protocol.

set -uo pipefail
# shellcheck source=/dev/null
. ./env.sh
# shellcheck source=scripts/local-mpi.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../scripts/local-mpi.sh"

scratch=$(mktemp -d)
output=$scratch/output
results=0
mps_started=
finish() {
  echo "1..$results"
  [[ -z $mps_started ]] || echo quit | nvidia-cuda-mps-control
  rm -rf "$scratch"
}
trap finish EXIT

report() {
  echo "$@"
  results=$((results + 1))
}

# Jobs run without MPS until start_mps is called.
export CUDA_MPS_PIPE_DIRECTORY=$scratch CUDA_MPS_LOG_DIRECTORY=$scratch
start_mps() { nvidia-cuda-mps-control -d && mps_started=yes; }

skip() { report "ok - $1 # SKIP $2"; }

# Runs a command, and keeps what it prints in $output.
capture() {
  timeout -k 5 "${GPUCOLL_TEST_TIMEOUT:-600}" "$@" >"$output" 2>&1 </dev/null
  status=$?
  # Open MPI 4.1's mpirun may itself crash once it has ended a job that failed.
  if ((status == 139)) && grep -aq PMIx_server_finalize "$output"; then status=1; fi
  awk '{ print "  | " $0 }' "$output"
  return "$status"
}

# Usage: suite LABEL COMMAND...  Passes on the results that a test program prints.
suite() {
  local label=$1 line before=$results
  shift
  capture "$@"
  while read -r line; do
    report "${line/ - / - $label: }"
  done < <(grep -aE '^(not )?ok - ' "$output")
  grep -a '^# ' "$output"
  if ((status != 0 || results == before)) && ! grep -aq '^not ok' "$output"; then
    report "not ok - $label: ended with status $status after $((results - before)) results"
  fi
}

# Each pattern, an extended regular expression, must match a line of the last command's output. A
# pattern with a leading ! must match no line.
matches() {
  local pattern
  for pattern; do
    if grep -aqE -- "${pattern#!}" "$output"; then [[ $pattern != !* ]]; else [[ $pattern == !* ]]; fi ||
      { echo "  the output does not fit: $pattern" && return 1; }
  done
}

# Usage: shows LABEL PATTERN...  Reports whether the last command's output matches.
shows() { if matches "${@:2}"; then report "ok - $1"; else report "not ok - $1"; fi; }

# Usage: expect succeeds|fails LABEL PATTERN... -- COMMAND...
# The command must succeed or fail as stated, within the timeout, and its output must match.
expect() {
  local ending=$1 label=$2 patterns=() verdict=ok
  shift 2
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  shift
  capture "$@"
  case $ending:$status in
    succeeds:0) ;;
    succeeds:* | fails:0 | fails:12[4-9] | fails:13?) verdict="not ok" ;;
  esac
  matches "${patterns[@]}" || verdict="not ok"
  report "$verdict - $label"
}

# Virtual nodes talk over loopback. Apart from that, UCX has the settings that a user has.
use_loopback() { export UCX_NET_DEVICES=lo; }
has_ucx() { grep -q 'libucp\.so' .libs/libgpucoll-engine.so; }

# shellcheck disable=SC2034
brevity=${GPUCOLL_BREVITY:-1}
# Usage: core_suite LABEL COMMAND...  A suite whose outcome does not depend on Open MPI's version.
core_suite() { [[ -n ${GPUCOLL_CORE_TESTED-} ]] || suite "$@"; }
# With these, UCX takes seconds and not minutes to give up on a silent connection.
# shellcheck disable=SC2034
impatient_tcp=(UCX_TCP_KEEPIDLE=1s UCX_TCP_KEEPINTVL=1s UCX_TCP_KEEPCNT=1)
# shellcheck disable=SC2034  # for the test scripts
gpucoll=(mpirun --mca coll gpucoll) emulate=(--mca coll_gpucoll_nvls emulate) across_nodes='Cluster*:Matching.*:Scattered.*:Streams.*:RandomStreams.*:Precision.*:Collectives.*:Communicators.*:Memories.*:Mixed.*:Repeats.*:Requests.*-*ZeroCopy'
