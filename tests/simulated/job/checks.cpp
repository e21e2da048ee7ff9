// Checks the bytes and the fences that calls send over the links.

#include <stdexcept>

#include "include/gpucoll.h"
#include "tests/simulated/job/job.hpp"

namespace gpucoll::simulated {
namespace {

constexpr uint64_t kSumBytes = kMiB;

void require(gpucoll_result result) {
  if (result != GPUCOLL_SUCCESS) throw std::runtime_error(gpucoll_last_error());
}

int sum_of_ranks() { return gpus() * (gpus() - 1) / 2; }

/// Counts over all ranks.
int count_wrong(const std::vector<int>& values, int (*expected)(int index)) {
  int wrong = 0;
  for (int i = 0; i < std::ssize(values); ++i) wrong += values[i] != expected(i) ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return wrong;
}

bool has_pcie_pairs() { return !machine().on_nvlink(0, gpus() - 1); }

/// Returns the bytes that leave and that enter each GPU. A reduction in the switch reads every
/// member, and a multicast writes every member.
std::vector<uint64_t> link_loads(const std::vector<Traffic>& all) {
  std::vector<uint64_t> loads;
  for (int gpu = 0; gpu < gpus(); ++gpu) {
    uint64_t out = all[gpu].to[Traffic::nvswitch].written;
    uint64_t in = all[gpu].to[Traffic::nvswitch].read;
    for (int other = 0; other < gpus(); ++other) {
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
  for (int i = 0; i < kCount; ++i) values[i] = i + own_rank();
  test::copy_bytes(buffer, values.data(), kSumBytes);
  take_traffic();
  if (!sum(buffer, kCount)) report(false, fmt::format("Allreduce does not use {}", name));
  const auto [low, high] = std::ranges::minmax(link_loads(gather_traffic()));

  test::copy_bytes(values.data(), buffer, kSumBytes);
  const int wrong = count_wrong(values, [](int i) { return gpus() * i + sum_of_ranks(); });
  const double needed = least * kSumBytes;
  report(wrong == 0 && low >= needed && high <= 1.05 * needed,
         fmt::format("Allreduce by {} has {} wrong elements, and sends {:.4f} to {:.4f} times "
                     "the least bytes over each link",
                     name, wrong, low / needed, high / needed));
}

uint64_t pcie_reads(const std::vector<Traffic>& all) {
  uint64_t bytes = 0;
  for (int gpu = 0; gpu < gpus(); ++gpu) {
    for (int peer = 0; peer < gpus(); ++peer)
      bytes += machine().on_nvlink(gpu, peer) ? 0 : all[gpu].to[peer].read;
  }
  return bytes;
}

}  // namespace

/// With n GPUs, an Allreduce needs 2(n - 1)/n of its size on each link, in each direction. With
/// NVLS, a GPU gives the switch all of its input, and then 1/n of the result.
void check_least_bytes() {
  const double unicast = 2.0 * (gpus() - 1) / gpus();
  const double multicast = 1 + 1.0 / gpus();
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
  require(gpucoll_window_allocate(kSumBytes, MPI_COMM_WORLD, &window));
  test::settings().stats = true;
  check_sum("nvls on a window", window, multicast, [](void* buffer, int count) {
    test::take_statistics();
    require(gpucoll_allreduce(buffer, buffer, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, nullptr));
    const Statistics::Table calls = test::take_statistics();
    return !calls.empty() && calls.begin()->second.zero_copy_calls > 0;
  });
  require(gpucoll_window_release(window, MPI_COMM_WORLD));
}

void check_fences() {
  const Workload workload(MPI_COMM_WORLD, 64 * kKiB, 1, Memory::pool);
  const auto fences = [&](gpucoll_protocol protocol) {
    const Forced forced(GPUCOLL_ALGORITHM_RING, protocol);
    return measure(workload, allreduce(), 1)[0].to[1].fences;
  };
  const uint64_t simple = fences(GPUCOLL_PROTOCOL_SIMPLE);
  const uint64_t ll = fences(GPUCOLL_PROTOCOL_LL);
  report(
      simple > 0 && ll == 0,
      fmt::format("a ring's link takes {} system fences with Simple, and {} with LL", simple, ll));
}

/// Each collective runs on reused buffers, as the cost model chooses and with zero-copy forced.
void check_reads() {
  if (!has_pcie_pairs()) return;
  MPI_Comm ring = perf::make_ring();
  std::string readers;
  {
    const Workload workload(ring, 32 * kKiB, gpus(), Memory::device);
    workload.warm_up(perf::find_collective("alltoall"));
    for (const perf::Collective& collective : perf::all_collectives()) {
      if (collective.call == nullptr) continue;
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

/// Each rank sends to every other, and then all sum what they have received in a window, with
/// zero-copy wherever the links allow it.
void check_stream_calls() {
  constexpr int kCount = 20'000;
  const int count = kCount * gpus();
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = i + own_rank();
  const test::Array<int> sent(values);
  void* window = nullptr;
  require(gpucoll_window_allocate(count * sizeof(int), MPI_COMM_WORLD, &window));
  take_traffic();
  require(gpucoll_group_start());
  for (int peer = 0; peer < gpus(); ++peer) {
    int* block = static_cast<int*>(window) + peer * kCount;
    require(
        gpucoll_send(sent.data() + peer * kCount, kCount, MPI_INT, peer, MPI_COMM_WORLD, nullptr));
    require(gpucoll_recv(block, kCount, MPI_INT, peer, MPI_COMM_WORLD, nullptr));
  }
  require(gpucoll_group_end());
  const Forced forced(GPUCOLL_ALGORITHM_ZERO_COPY);
  require(gpucoll_allreduce(window, window, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, nullptr));
  check_no_reads_by("stream calls");

  test::copy_bytes(values.data(), window, count * sizeof(int));
  require(gpucoll_window_release(window, MPI_COMM_WORLD));
  const int wrong = count_wrong(
      values, [](int i) { return gpus() * (i % kCount + i / kCount) + kCount * sum_of_ranks(); });
  report(wrong == 0, fmt::format("stream calls leave {} wrong elements", wrong));
}

void check_no_reads_by(const char* calls) {
  const uint64_t bytes = pcie_reads(gather_traffic());
  if (has_pcie_pairs()) report(bytes == 0, fmt::format("{} read {} bytes over PCIe", calls, bytes));
}

}  // namespace gpucoll::simulated
