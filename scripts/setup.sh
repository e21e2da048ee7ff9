# shellcheck shell=bash
# Installs what is missing and builds. The scripts that source it run in the top folder.

# Usage: need PACKAGE...
need() {
  local missing=() package as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. gpucoll needs: $*"
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    --no-install-recommends "${missing[@]}" >/dev/null
}

# Usage: quietly LOG COMMAND...  Shows the end of the log if the command fails.
quietly() {
  local log=$1
  shift
  "$@" >"$log" 2>&1 && return
  tail -n 30 "$log" >&2
  echo "'$*' failed. All that it printed is in $log." >&2
  return 1
}

# Prints configure's option for this machine's CUDA toolkit and GPUs.
cuda_option() {
  local architectures
  architectures=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    grep -E '^[0-9.]+$' | sort -u | paste -sd,)
  if PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH command -v nvcc >/dev/null; then
    echo "--with-cuda-arch=${architectures:-90}"
  else
    echo --without-cuda
  fi
}

# Usage: prepare FOLDER [CONFIGURE_OPTION...]  A folder that is configured already keeps its options.
prepare() {
  local folder=$1
  shift
  need g++ make autoconf automake libtool pkg-config libopenmpi-dev openmpi-bin libpmix-dev \
    libhwloc-dev libucx-dev libcli11-dev libfmt-dev nlohmann-json3-dev libgtest-dev python3
  mkdir -p "$folder"
  [[ -x configure ]] || quietly "$folder/autogen.log" ./autogen.sh
  if [[ ! -f $folder/Makefile ]]; then
    echo "Configuring $folder/"
    quietly "$folder/configure.log" env -C "$folder" ../configure "$(cuda_option)" "$@"
  fi
}

# Usage: build FOLDER [CONFIGURE_OPTION...]
build() {
  prepare "$@"
  echo "Building in $1/"
  quietly "$1/make.log" make -C "$1" -j "$(nproc)"
}

# Usage: summarize FOLDER...  Names the skips and failures of the last `make check` in each.
# A failure comes with the end of what its command printed.
summarize() {
  local folder
  for folder; do cat "$folder"/tests/*.log; done | awk '
    /^  \| / { printed[lines++] = $0 }
    /^PASS: / { ++passed }
    /^SKIP: / { ++skipped; print }
    /^(FAIL|ERROR): / {
      ++failed
      print
      for (line = lines > 20 ? lines - 20 : 0; line < lines; ++line) print printed[line]
    }
    /^(PASS|SKIP|FAIL|ERROR): / { lines = 0 }
    END {
      printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
      exit failed > 0 || passed == 0
    }'
}

# Usage: run_tests FOLDER [MAKE_ARGUMENT...]  Fails only if the tests do not build.
run_tests() {
  local folder=$1
  shift
  quietly "$folder/make.log" make -C "$folder" -j "$(nproc)" check TESTS=
  rm -f "$folder"/tests/*.log
  echo "Testing in $folder/, with logs in $folder/tests/"
  make -s -C "$folder" check "$@" 2>&1 | grep --line-buffered -E '^(PASS|FAIL|ERROR): ' || true
}
