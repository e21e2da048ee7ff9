# shellcheck shell=bash

# Usage: from_debian deb|deb-src SUITE APT_GET_ARGUMENT...
# Runs apt-get in the current folder on another suite, and leaves the system's lists alone.
from_debian() {
  local mirror apt
  # shellcheck disable=SC2016  # apt's own syntax
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mkdir -p lists/partial cache
  echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >sources.list
  apt=(apt-get -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/nonexistent
    -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update >&2 && "${apt[@]}" "${@:3}"
}
