#!/bin/sh
# Makes `configure` from a git checkout.
set -eu
cd "$(dirname "$0")"
for need in autoreconf:autoconf automake:automake libtoolize:libtool; do
  if ! command -v "${need%:*}" >/dev/null; then
    echo "autogen.sh: ${need%:*} is missing. Install the package ${need#*:}." >&2
    exit 1
  fi
done
autoreconf --install
