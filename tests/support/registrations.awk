# Sums up the kernel's trace of a job's memory registrations, for rdma.test. `before` is the number of
# registrations in a shorter job. An arena, which holds all of a rank's slots, has 16 MiB or more.
/registration:/ {
  match($0, /\( *[0-9]+\)/)
  process = substr($0, RSTART, RLENGTH)
  split($(NF - 1) "=" $NF, fields, "=")
  start = fields[2] + 0
  end = start + fields[4]
  ++count
  if (process in arena_end && start < arena_end[process] && end > arena_start[process]) {
    ++within
  } else if (end - start >= 2 ^ 24) {
    ++arenas
    arena_start[process] = start
    arena_end[process] = end
  }
}
END {
  printf "%d arenas, %d registrations within them, and %d more than the short job's %d\n",
    arenas, within, count - before, before
}
