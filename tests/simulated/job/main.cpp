// The job that runs on a simulated machine, with one rank for each GPU. It prints the paths that
// calls take, for machines.test to judge, and then checks their traffic and runs differential
// cases.
// It takes the differential test's options.

#include <cuda.h>
#include <fmt/core.h>

#include <cstdlib>

#include "include/gpucoll.h"
#include "tests/differential/series.hpp"
#include "tests/simulated/job/workload.hpp"
#include "tests/simulated/pretence.hpp"
#include "tests/simulated/traffic.hpp"
#include "tests/support/probe.hpp"

namespace gpucoll::simulated {
namespace {

using test::Memory;

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = 1024 * kKiB;
constexpr uint64_t kSumBytes = kMiB;

const perf::Collective& allreduce() { return perf::find_collective("allreduce"); }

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

class Job {
 public:
  Job() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &gpus_);
  }

  [[nodiscard]] bool passed() const { return passed_; }

  /// Prints a word for each sender of an Alltoall, with a letter for each receiver: p if the block
  /// went to the peer's memory, and h if it went to host memory.
  void print_transports(Memory kind) const {
    constexpr uint64_t kBytes = 32 * kKiB;
    const Workload workload(MPI_COMM_WORLD, kBytes, gpus_, kind);
    std::string words;
    for (int gpu = 0; const Traffic& sent : measure(workload, perf::find_collective("alltoall"))) {
      words += ' ';
      uint64_t in_host = sent.to[Traffic::host].written;
      for (int peer = 0; peer < gpus_; ++peer) {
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
  void print_ring() const {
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
  void print_routes(Memory kind) const {
    pretence.skips_programs = true;
    for (const char* name : {"allreduce", "allgather", "alltoall"}) {
      const perf::Collective& collective = perf::find_collective(name);
      const int blocks = collective.max_blocks(gpus_);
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

  /// With n GPUs, an Allreduce needs 2(n - 1)/n of its size on each link, in each direction. With
  /// NVLS, a GPU gives the switch all of its input, and then 1/n of the result.
  void check_least_bytes() {
    const double unicast = 2.0 * (gpus_ - 1) / gpus_;
    const double multicast = 1 + 1.0 / gpus_;
    const std::shared_ptr<void> memory = test::allocate(kSumBytes, Memory::device);
    const auto check = [&](const char* name, gpucoll_algorithm algorithm, double least) {
      const Forced forced(algorithm);
      check_sum(name, memory.get(), least, [&](void* buffer, int count) {
        const std::string route = test::route_of(
            [&] { MPI_Allreduce(MPI_IN_PLACE, buffer, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD); });
        return route.find(name) != std::string::npos;
      });
    };
    check("ring", GPUCOLL_ALGORITHM_RING, unicast);
    check("two-shot", GPUCOLL_ALGORITHM_TWO_SHOT, unicast);
    check("zero-copy", GPUCOLL_ALGORITHM_ZERO_COPY, unicast);
    check("nvls", GPUCOLL_ALGORITHM_NVLS, multicast);

    const Forced forced(GPUCOLL_ALGORITHM_NVLS);
    void* window = nullptr;
    if (gpucoll_window_allocate(kSumBytes, MPI_COMM_WORLD, &window) != GPUCOLL_SUCCESS)
      throw std::runtime_error(gpucoll_last_error());
    test::settings().stats = true;
    check_sum("nvls on a window", window, multicast, [](void* buffer, int count) {
      test::take_statistics();
      gpucoll_allreduce(buffer, buffer, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, nullptr);
      const Statistics::Table calls = test::take_statistics();
      return !calls.empty() && calls.begin()->second.zero_copy_calls > 0;
    });
    gpucoll_window_release(window, MPI_COMM_WORLD);
  }

  void check_fences() {
    const Workload workload(MPI_COMM_WORLD, 64 * kKiB, 1, Memory::pool);
    const auto fences = [&](gpucoll_protocol protocol) {
      const Forced forced(GPUCOLL_ALGORITHM_RING, protocol);
      return measure(workload, allreduce(), 1)[0].to[1].fences;
    };
    const uint64_t simple = fences(GPUCOLL_PROTOCOL_SIMPLE);
    const uint64_t ll = fences(GPUCOLL_PROTOCOL_LL);
    report(simple > 0 && ll == 0,
           fmt::format("a ring's link takes {} system fences with Simple, and {} with LL", simple,
                       ll));
  }

  /// Each collective runs on reused buffers, as the cost model chooses and with zero-copy forced.
  void check_reads() {
    MPI_Comm ring = perf::make_ring();
    std::string readers;
    {
      const Workload workload(ring, 32 * kKiB, gpus_, Memory::device);
      workload.warm_up(perf::find_collective("alltoall"));
      for (const perf::Collective& collective : perf::all_collectives()) {
        if (collective.local()) continue;
        const auto reads = [&] { return pcie_reads(measure(workload, collective, 0)) > 0; };
        if (reads()) readers += fmt::format(" {}", collective.name);
        const Forced forced(GPUCOLL_ALGORITHM_ZERO_COPY);
        if (reads()) readers += fmt::format(" zero-copy {}", collective.name);
      }
    }
    MPI_Comm_free(&ring);
    report(readers.empty(), "no collective reads from a peer over PCIe" +
                                (readers.empty() ? "" : ", but for" + readers));
  }

  void run_differential(const test::Series& series, const char* program) {
    take_traffic();
    passed_ &= test::run_series(series, program);
    const uint64_t bytes = pcie_reads(gather_traffic());
    if (has_pcie_pairs())
      report(bytes == 0, fmt::format("the random cases read {} bytes over PCIe", bytes));
  }

  [[nodiscard]] bool has_pcie_pairs() const { return !machine().on_nvlink(0, gpus_ - 1); }

 private:
  void say(const std::string& line) const {
    if (rank_ != 0) return;
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

  void report(bool passed, const std::string& claim) {
    passed_ &= passed;
    say(fmt::format("{} - {}", passed ? "ok" : "not ok", claim));
  }

  [[nodiscard]] std::vector<Traffic> gather_traffic() const {
    const Traffic own = take_traffic();
    std::vector<Traffic> all(gpus_);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD);
    return all;
  }

  /// Returns each GPU's traffic in one call. The calls before it set up and test the links.
  [[nodiscard]] std::vector<Traffic> measure(const Workload& workload,
                                             const perf::Collective& collective,
                                             int warm_ups = Workload::kWarmUps) const {
    for (int use = 0; use < warm_ups; ++use) workload.call(collective);
    take_traffic();
    workload.call(collective);
    return gather_traffic();
  }

  /// Returns the bytes that leave and that enter each GPU. A reduction in the switch reads every
  /// member, and a multicast writes every member.
  [[nodiscard]] std::vector<uint64_t> link_loads(const std::vector<Traffic>& all) const {
    std::vector<uint64_t> loads;
    for (int gpu = 0; gpu < gpus_; ++gpu) {
      uint64_t out = all[gpu].to[Traffic::nvswitch].written;
      uint64_t in = all[gpu].to[Traffic::nvswitch].read;
      for (int other = 0; other < gpus_; ++other) {
        out += all[other].to[Traffic::nvswitch].read;
        in += all[other].to[Traffic::nvswitch].written;
        if (other == gpu) continue;
        out += all[gpu].to[other].written + all[other].to[gpu].read;
        in += all[gpu].to[other].read + all[other].to[gpu].written;
      }
      loads.insert(loads.end(), {out, in});
    }
    return loads;
  }

  /// `least` is the share of the buffer that must cross each link. `sum` returns whether it took
  /// the algorithm that is named.
  void check_sum(const char* name, void* buffer, double least,
                 const std::function<bool(void*, int)>& sum) {
    constexpr int kCount = kSumBytes / sizeof(int);
    sum(buffer, kCount);  // This call sets up and tests the links.
    std::vector<int> values(kCount);
    for (int i = 0; i < kCount; ++i) values[i] = i + rank_;
    test::copy_bytes(buffer, values.data(), kSumBytes);
    take_traffic();
    if (!sum(buffer, kCount)) report(false, fmt::format("Allreduce does not use {}", name));
    const auto [low, high] = std::ranges::minmax(link_loads(gather_traffic()));

    test::copy_bytes(values.data(), buffer, kSumBytes);
    int wrong = 0;
    for (int i = 0; i < kCount; ++i) wrong += values[i] != gpus_ * i + gpus_ * (gpus_ - 1) / 2;
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    const double needed = least * kSumBytes;
    report(wrong == 0 && low >= needed && high <= 1.05 * needed,
           fmt::format("Allreduce by {} has {} wrong elements, and sends {:.4f} to {:.4f} times "
                       "the least bytes over each link",
                       name, wrong, low / needed, high / needed));
  }

  [[nodiscard]] uint64_t pcie_reads(const std::vector<Traffic>& all) const {
    uint64_t bytes = 0;
    for (int gpu = 0; gpu < gpus_; ++gpu) {
      for (int peer = 0; peer < gpus_; ++peer)
        bytes += machine().on_nvlink(gpu, peer) ? 0 : all[gpu].to[peer].read;
    }
    return bytes;
  }

  int rank_ = 0;
  int gpus_ = 0;
  bool passed_ = true;
};

/// Like an application, a rank takes the visible GPU that its rank on the node suggests.
void select_gpu() {
  int rank = 0;
  int visible = 0;
  CUcontext context = nullptr;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  cuDeviceGetCount(&visible);
  cuDevicePrimaryCtxRetain(&context, rank % visible);
  cuCtxPushCurrent(context);
}

}  // namespace
}  // namespace gpucoll::simulated

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): it ends the job
  using namespace gpucoll;
  test::Series series;
  if (const std::optional status = test::read_options(argc, argv, series)) return *status;
  test::choose_oracle();
  MPI_Init(&argc, &argv);
  simulated::select_gpu();
  simulated::Job job;
  for (const test::Memory kind : {test::Memory::pool, test::Memory::device}) {
    job.print_transports(kind);
    job.print_routes(kind);
  }
  job.print_ring();
  if (simulated::machine().multicasts() && !simulated::machine().confined) {
    job.check_least_bytes();
    job.check_fences();
    series.nvls = 40;
  }
  if (job.has_pcie_pairs()) job.check_reads();
  job.run_differential(series, argv[0]);
  test::take_statistics();
  MPI_Finalize();
  return job.passed() ? EXIT_SUCCESS : EXIT_FAILURE;
}
