// What the parts of the simulated machines' job share. Rank n runs on GPU n, and all functions that
// make calls are collective over MPI_COMM_WORLD.
#pragma once

#include <fmt/core.h>

#include "kernels/program/base.hpp"
#include "tests/simulated/job/workload.hpp"
#include "tests/simulated/traffic.hpp"
#include "tests/support/probe.hpp"

namespace gpucoll::simulated {

using test::Memory;

/// Forces an algorithm and a protocol while it lives.
struct Forced {
  explicit Forced(gpucoll_algorithm algorithm,
                  gpucoll_protocol protocol = GPUCOLL_PROTOCOL_SIMPLE) {
    set(algorithm, protocol);
  }
  ~Forced() { set(GPUCOLL_ALGORITHM_AUTO, GPUCOLL_PROTOCOL_AUTO); }

  static void set(int algorithm, int protocol) {
    test::settings().algorithm = algorithm;
    test::settings().protocol = protocol;
  }
};

int own_rank();
int gpus();
inline const perf::Collective& allreduce() { return perf::find_collective("allreduce"); }

/// Prints a line on rank 0.
void say(const std::string& line);
/// Prints a result in the Test Anything Protocol. A failure also makes the job fail.
void report(bool passed, const std::string& claim);

/// Returns each GPU's traffic since its last `take_traffic`.
std::vector<Traffic> gather_traffic();
/// Returns each GPU's traffic in one call. The calls before it set up and test the links.
std::vector<Traffic> measure(const Workload& workload, const perf::Collective& collective,
                             int warm_ups = Workload::kWarmUps);

/// Prints the transports and routes that calls take, each on a line that begins with "path:".
void print_paths();

// These are the checks of traffic. The first two need an NVSwitch that multicasts.
void check_least_bytes();
void check_fences();
void check_reads();
void check_stream_calls();
/// Reports whether any GPU has read a peer over PCIe since its last `take_traffic`.
void check_no_reads_by(const char* calls);

}  // namespace gpucoll::simulated
