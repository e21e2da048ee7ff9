// Prints the paths that calls take, for machines.test to judge.

#include "tests/simulated/job/job.hpp"
#include "tests/simulated/pretence.hpp"

namespace gpucoll::simulated {
namespace {

/// Prints a word for each sender of an Alltoall, with a letter for each receiver: p if the block
/// went to the peer's memory, and h if it went to host memory.
void print_transports(Memory kind) {
  constexpr uint64_t kBytes = 32 * kKiB;
  const Workload workload(MPI_COMM_WORLD, kBytes, gpus(), kind);
  std::string words;
  for (int gpu = 0; const Traffic& sent : measure(workload, perf::find_collective("alltoall"))) {
    words += ' ';
    uint64_t in_host = sent.to[Traffic::host].written;
    for (int peer = 0; peer < gpus(); ++peer) {
      const uint64_t bytes = sent.to[peer].written;
      const bool by_host = peer != gpu && bytes == 0 && in_host >= kBytes;
      if (by_host) in_host -= kBytes;
      words += peer == gpu ? '-' : by_host ? 'h' : bytes >= kBytes ? 'p' : '?';
    }
    ++gpu;
  }
  say(fmt::format("path: transports for {} memory:{}", name_of(kind), words));
}

/// Prints where each GPU sends its data in a ring: to a GPU's number, or h for host memory.
void print_ring() {
  constexpr uint64_t kBytes = 64 * kKiB;
  const Forced forced(GPUCOLL_ALGORITHM_RING);
  const Workload workload(MPI_COMM_WORLD, kBytes, 1, Memory::pool);
  std::string words;
  for (int gpu = 0; const Traffic& sent : measure(workload, allreduce())) {
    words += ' ';
    for (int place = 0; place <= Traffic::host; ++place) {
      if (place != gpu && sent.to[place].written >= kBytes)
        words += place == Traffic::host ? "h" : std::to_string(place);
    }
    ++gpu;
  }
  say("path: ring:" + words);
}

/// Peers can map reused device memory, but no pool memory.
void print_routes(Memory kind) {
  pretence.skips_programs = true;
  for (const char* name : {"allreduce", "allgather", "alltoall"}) {
    const perf::Collective& collective = perf::find_collective(name);
    const int blocks = collective.max_blocks(gpus());
    for (const uint64_t bytes : {uint64_t{64}, kMiB, 8 * kMiB, 256 * kMiB}) {
      const Workload workload(MPI_COMM_WORLD, bytes / blocks, blocks, kind);
      if (kind == Memory::device) workload.warm_up(collective);
      say(fmt::format(
          "path: {} of {} in {} memory: {}", name,
          bytes < kMiB ? fmt::format("{} B", bytes) : fmt::format("{} MiB", bytes / kMiB),
          name_of(kind), test::route_of([&] { workload.call(collective); })));
    }
  }
  pretence.skips_programs = false;
}

/// LL128 is safe only on NVLink, and becomes LL elsewhere.
void print_ll128() {
  const Forced forced(GPUCOLL_ALGORITHM_RING, GPUCOLL_PROTOCOL_LL128);
  const Workload workload(MPI_COMM_WORLD, kKiB, 1, Memory::pool);
  say("path: a ring with LL128 forced: " + test::route_of([&] { workload.call(allreduce()); }));
}

}  // namespace

void print_paths() {
  for (const Memory kind : {Memory::pool, Memory::device}) {
    print_transports(kind);
    print_routes(kind);
  }
  print_ring();
  print_ll128();
}

}  // namespace gpucoll::simulated
