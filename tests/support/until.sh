#!/bin/bash
# Usage: until.sh COUNT PATTERN COMMAND...
# Runs a job until it has printed that many lines with the pattern, and ends it. What mpirun makes
# of dead ranks is not in question. Once a line says "have begun", it runs $MEANWHILE.
count=$1 pattern=$2
shift 2
# Told to end while it clears up after dead ranks, mpirun leaves Open MPI's own shared memory files.
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT
export OMPI_MCA_btl_vader_backing_directory=$files
exec {lines}< <(exec timeout -k 2 50 "$@" 2>&1)
job=$!
while ((count > 0)) && read -r -u "$lines" line; do
  echo "$line"
  [[ $line != *"have begun"* ]] || eval "${MEANWHILE:-}"
  [[ ! $line =~ $pattern ]] || count=$((count - 1))
done
kill "$job" 2>/dev/null
wait "$job"
((count == 0))
