#!/bin/bash
# Usage: until.sh COUNT PATTERN COMMAND...
# Runs a job until COUNT lines of its output match PATTERN, and then ends it, ignoring how mpirun
# reacts to dead ranks. When a line says "have begun", the script runs $MEANWHILE.
count=$1 pattern=$2
shift 2
# If mpirun is ended while it cleans up after dead ranks, it leaves Open MPI's shared memory files behind.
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
