# shellcheck shell=bash

# Usage: source_version TARBALL|FOLDER
# Prints the version of Open MPI's source without any suffix, such as 5.0.8, or nothing for other files.
source_version() {
  if [[ -d $1 ]]; then
    cat "$1/VERSION"
  else
    tar -xOf "$1" --occurrence --wildcards --no-wildcards-match-slash '*/VERSION'
  fi 2>/dev/null | sed -nE 's/^(major|minor|release)=//p' | paste -sd. || true
}
