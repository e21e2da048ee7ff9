#include "core/tuning/parameters.h"

#include <cstddef>
#include <cstring>

#include "core/tuning/grammar.hpp"
#include "core/tuning/spelling.hpp"

namespace gpucoll {
namespace {

struct ParameterRow : gpucoll_parameter {
  ParameterRow(const char* name, size_t offset, int level, const Grammar& grammar,
               const char* preset, const char* help) noexcept
      : gpucoll_parameter{name, level, preset, grammar.valid, help},
        grammar(grammar),
        offset(offset) {}

  const Grammar& grammar;
  size_t offset;  ///< in `gpucoll_settings`
};

#define GPUCOLL_TEXT(value) #value
#define GPUCOLL_TEXT_OF(macro) GPUCOLL_TEXT(macro)
#define GPUCOLL_ROW(name, level, kind, preset, help) \
  { #name, offsetof(gpucoll_settings, name), level, grammar::kind, preset, help }
#define GPUCOLL_ROW_OF(collective, what, kind)               \
  {#collective "_" #what,                                    \
   offsetof(gpucoll_settings, what##_of[coll_##collective]), \
   6,                                                        \
   grammar::kind,                                            \
   "auto",                                                   \
   "The " #what " for " #collective ". auto: as coll_gpucoll_" #what "."},
#define GPUCOLL_ROWS_OF(collective) \
  GPUCOLL_ROW_OF(collective, algorithm, kAlgorithm) GPUCOLL_ROW_OF(collective, protocol, kProtocol)

const ParameterRow kParameterRows[] = {
    GPUCOLL_ROW(priority, 2, kPriority, "100",
                "Priority among the coll components. gpucoll wins a tie, and passes host buffers "
                "to the next. A negative value turns it off."),
    GPUCOLL_ROW(
        backend, 3, kBackend, "cuda",
        "What runs the kernels. cuda: the GPU. cpu: the CPU, which treats every buffer as "
        "a device buffer. guarded: the CPU, on the guarded memory of gpucoll's tests only."),
    GPUCOLL_ROW(algorithm, 4, kAlgorithm, "auto",
                "The algorithm, for the collectives that have it. auto: ask the tuning file, or "
                "else the cost model."),
    GPUCOLL_ROW(protocol, 4, kProtocol, "auto",
                "How a receiver knows that data has arrived. ll128 becomes ll on links that may "
                "tear a 128-byte line."),
    GPUCOLL_ROW(tuning_file, 5, kPath, "",
                "A file of routes to take in place of the cost model's, as gpucoll-perf --tune "
                "writes it."),
    GPUCOLL_ROW(nvls, 4, kNvls, "on",
                "Whether an NVSwitch may reduce and multicast, where there is one. emulate: do its "
                "work on peer memory, for tests."),
    GPUCOLL_ROW(zero_copy, 4, kFlag, "true",
                "Whether peers may map the application's buffers, which makes large messages "
                "faster."),
    GPUCOLL_ROW(mapping_limit, 4, kPercent, "0",
                "The percentage of its GPU's memory that a rank lets its peers map. 0: 4, or less "
                "on a full GPU. Give 100 to a program that keeps one large arena."),
    GPUCOLL_ROW(channels, 5, kChannels, "0",
                "The most thread blocks that a rank's kernel uses. 0: enough to fill its links."),
    GPUCOLL_ROW(
        min_channels, 5, kChannels, "0",
        "The fewest thread blocks that a collective's kernel uses, if it may use that many."),
    GPUCOLL_ROW(nvls_channels, 5, kChannels, "0",
                "The most thread blocks for NVLS. 0: as for the others."),
    GPUCOLL_ROW(net_channels, 5, kChannels, "0",
                "The most channels to a rank of another node. 0: as many as help."),
    GPUCOLL_ROW(cluster_size, 5, kClusterSize, "0",
                "The thread blocks in a cluster, on GPUs that have clusters. 0: no clusters."),
    GPUCOLL_ROW(collnet, 5, kCollnet, "auto",
                "Whether another component sums across nodes in a blocking Allreduce. auto: only "
                "if the algorithm says so."),
    GPUCOLL_ROW(reproducible, 3, kFlag, "false",
                "Whether a floating-point result may depend only on the inputs and the number of "
                "ranks."),
    GPUCOLL_ROW(share, 5, kFlag, "false",
                "Whether a communicator's stream calls use MPI_COMM_WORLD's links, and not links "
                "of its own."),
    GPUCOLL_ROW(net_devices, 5, kDevices, "",
                "The devices that carry data to other nodes, as in UCX_NET_DEVICES. Empty: those "
                "nearest to the GPU."),
    GPUCOLL_ROW(traffic_class, 5, kTrafficClass, "0",
                "The traffic class of data on InfiniBand and RoCE. 0: UCX's."),
    GPUCOLL_ROW(standby, 4, kStandby, GPUCOLL_TEXT_OF(GPUCOLL_DEFAULT_STANDBY),
                "Where calls come in quick succession: how long a kernel stays on the GPU, to run "
                "the next without a launch. 0: it never stays."),
    GPUCOLL_ROW(
        gpu_sharing, 5, kSharing, "auto",
        "How ranks on one GPU share it. concurrent: under MPS. time_sliced: without. auto: "
        "ask the driver. separate: under MPS, but as if each had a GPU of its own, for tests."),
    GPUCOLL_ROW(p2p_level, 5, kP2pLevel, "system",
                "How far apart two GPUs may be and still use each other's memory. Those beyond use "
                "pinned host memory."),
    GPUCOLL_ROW(network, 4, kNetwork, "auto",
                "What carries the data of MPI calls between nodes: ucx, or pml for Open MPI's own "
                "point-to-point layer. auto: pml if that has a fast fabric which UCX lacks."),
    GPUCOLL_ROW(gdr, 4, kGdr, "auto",
                "Whether links to other nodes keep their slots in device memory, for GPUDirect "
                "RDMA, or in pinned host memory. auto: if the GPU's NIC can and is near."),
    GPUCOLL_ROW(tcp_threads, 5, kThreads, "0",
                "Without an RDMA NIC: the threads that move a large message, the caller's "
                "included. 0: up to 4, if the rank has that many cores."),
    GPUCOLL_ROW(virtual_nodes, 6, kVirtualNodes, "0",
                "Split each host's ranks into this many nodes, which talk only through UCX. For "
                "tests and measurements."),
    GPUCOLL_ROW(
        virtual_nic, 6, kFlag, "false",
        "Join virtual nodes as if each rank had an RDMA NIC of 400 Gb/s, with the GPU's copy "
        "engine and shared memory in its place. For tests and measurements."),
    GPUCOLL_ROW(topology_file, 5, kPath, "",
                "A file to take the node's topology from, in place of hwloc and NVML."),
    GPUCOLL_ROW(topology_save, 5, kPath, "",
                "A file to which rank 0 writes its node's topology during MPI_Init."),
    GPUCOLL_ROW(warn_after, 2, kWarnAfter, GPUCOLL_TEXT_OF(GPUCOLL_DEFAULT_WARN_AFTER),
                "The time after which a call on device buffers says whom it waits for. 0: never."),
    GPUCOLL_ROW(timeout, 2, kTimeout, "0",
                "The time after which a call on device buffers fails. 0: never."),
    GPUCOLL_ROW(verbose, 2, kVerbosity, "0",
                "Above 0, print the topology and each choice to standard error."),
    GPUCOLL_ROW(stats, 2, kFlag, "false",
                "Whether to print a report when the job ends: the calls' paths and times, the "
                "ranks that others waited for, and any slower paths."),
    GPUCOLL_ROW(stats_file, 2, kPath, "",
                "A file to which that report is written as JSON, also while the job runs."),
    GPUCOLL_ROW(trace_file, 2, kPath, "",
                "A file to which a timeline of the calls is written when the job ends. Perfetto "
                "opens it."),
    GPUCOLL_ROW(cpu_devices, 9, kCpuDevices, "0",
                "For the CPU backends: the number of devices that a node's ranks share. 0: one "
                "each."),
    GPUCOLL_ROW(fault, 9, kFault, "none",
                "For tests: make this rank fail to map its peers' device memory, or their pinned "
                "memory too, or to set up multicast."),
    GPUCOLL_COLLECTIVES(GPUCOLL_ROWS_OF)};
static_assert(std::size(kParameterRows) <= GPUCOLL_MAX_PARAMETERS);

/// Barrier has no buffer, so it stays with the stock component and has no parameters.
bool is_offered(const ParameterRow& row) {
  return !std::string_view(row.name).starts_with("barrier_");
}

/// Replaces `text` with `part`, which is a substring of `text`.
void cut_to(std::string_view part, char* text) {
  std::memmove(text, part.data(), part.size());
  text[part.size()] = '\0';
}

template <class T>
void store_setting(const ParameterRow& row, gpucoll_settings* settings, T value) {
  std::memcpy(reinterpret_cast<std::byte*>(settings) + row.offset, &value, sizeof value);
}

bool read_parameter(const ParameterRow& row, char* text, gpucoll_settings* settings) {
  using Kind = Grammar::Kind;
  const Kind kind = row.grammar.kind;
  if (text != nullptr && kind == Kind::list) {
    gpucoll_tidy_list(text);
  } else if (text != nullptr) {
    // A file's name may hold a `#`.
    cut_to(spelling::unwrap(kind == Kind::path ? text : spelling::without_comment(text)), text);
  }
  const bool is_preset = text == nullptr || *text == '\0' ||
                         (kind != Kind::path && spelling::is_among(text, "auto default"));
  if (kind == Kind::path || kind == Kind::list) {
    store_setting(row, settings, is_preset ? nullptr : text);
    return true;
  }
  const std::optional value = row.grammar.read(is_preset ? row.preset : text);
  if (!value) return false;
  kind == Kind::seconds ? store_setting(row, settings, *value)
                        : store_setting(row, settings, static_cast<int>(*value));
  return true;
}

}  // namespace
}  // namespace gpucoll

const gpucoll_parameter* gpucoll_parameter_at(int index) {
  for (const auto& row : gpucoll::kParameterRows) {
    if (is_offered(row) && index-- == 0) return &row;
  }
  return nullptr;
}

const gpucoll_parameter* gpucoll_parameter_named(const char* name) {
  for (const auto& row : gpucoll::kParameterRows) {
    if (is_offered(row) && std::strcmp(row.name, name) == 0) return &row;
  }
  return nullptr;
}

const gpucoll_parameter* gpucoll_parameter_like(const char* name) {
  const gpucoll_parameter* nearest = nullptr;
  int fewest = 3;
  for (const auto& row : gpucoll::kParameterRows) {
    const int edits = gpucoll::spelling::edits_between(name, row.name);
    if (!is_offered(row) || edits >= fewest) continue;
    nearest = &row;
    fewest = edits;
  }
  return nearest;
}

bool gpucoll_parameter_read(const gpucoll_parameter* parameter, char* text,
                            gpucoll_settings* settings) {
  return read_parameter(static_cast<const gpucoll::ParameterRow&>(*parameter), text, settings);
}

void gpucoll_tidy_list(char* text) {
  gpucoll::cut_to(gpucoll::spelling::unwrap(gpucoll::spelling::without_comment(text)), text);
  // Blanks between two names stay, so that the names do not run together.
  char* end = text;
  for (const char* next = text; *next != '\0'; ++next) {
    const size_t blanks = std::strspn(next, " \t");
    if (blanks == 0 || (next[blanks] != ',' && end[-1] != ',')) *end++ = *next;
  }
  *end = '\0';
}
