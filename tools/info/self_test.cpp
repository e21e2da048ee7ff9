// gpucoll-info --self-test: runs every link, protocol and algorithm that a job's hardware offers.

#include <unistd.h>

#include <cmath>
#include <fstream>
#include <iostream>
#include <set>

#include "core/api/tool_hooks.hpp"
#include "tools/info/commands.hpp"
#include "tools/job.hpp"
#include "tools/perf/gpu.hpp"
#include "tools/perf/workload.hpp"

namespace gpucoll::info {
namespace {

/// Where ranks take turns on a GPU, a long message over FIFOs would take minutes.
constexpr double kLongestMicroseconds = 2e5;

std::string settings_in_environment() {
  std::string lines;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    for (const char* prefix :
         {"OMPI_MCA_coll", "OMPI_MCA_pml", "UCX_", "CUDA_VISIBLE_DEVICES", "CUDA_MPS_"}) {
      if (std::string_view(*entry).starts_with(prefix))
        lines += fmt::format("Set        {}\n", *entry);
    }
  }
  return lines;
}

/// The report file. Rank 0 writes it as the checks run, so that a check which hangs or crashes is
/// named on its last line. Every method but `check` is collective over MPI_COMM_WORLD.
class Report {
 public:
  enum Outcome { pass, fail, skip };

  Report(const std::string& path, int rank) : path_(path), rank_(rank) {
    if (rank_ != 0) return;
    file_.open(path);
    if (!file_) throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }

  /// Writes rank 0's title to the report, and to standard output to show progress.
  void heading(const std::string& title) {
    if (rank_ != 0) return;
    file_ << "\n== " << title << std::endl;
    std::cout << title << std::endl;
  }

  /// Appends every rank's lines, in the order of the ranks. This uses point-to-point messages,
  /// because the collectives are what is being tested.
  void add(const std::string& lines) {
    if (rank_ != 0) {
      MPI_Send(lines.data(), static_cast<int>(lines.size()), MPI_CHAR, 0, 0, MPI_COMM_WORLD);
      return;
    }
    int ranks = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    file_ << lines;
    for (int rank = 1; rank < ranks; ++rank) {
      MPI_Status status;
      int bytes = 0;
      MPI_Probe(rank, 0, MPI_COMM_WORLD, &status);
      MPI_Get_count(&status, MPI_CHAR, &bytes);
      std::string theirs(bytes, '\0');
      MPI_Recv(theirs.data(), bytes, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      file_ << theirs;
    }
    file_.flush();
  }

  /// Counts one of this rank's checks, and returns its line for the next `add`.
  [[nodiscard]] std::string check(Outcome outcome, const std::string& what) {
    ++counts_.at(outcome);
    std::string line =
        fmt::format("{}{}\n", std::array{"PASS ", "FAIL ", "SKIP "}.at(outcome), what);
    if (outcome != pass) std::cout << line << std::flush;
    return line;
  }

  /// Adds a check that concerns the whole job, and so counts only once.
  void add_once(Outcome outcome, const std::string& what) {
    add(rank_ == 0 ? check(outcome, what) : "");
  }

  /// Returns whether nothing has failed.
  bool finish() {
    MPI_Allreduce(MPI_IN_PLACE, counts_.data(), counts_.size(), MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank_ == 0) {
      const std::string totals = fmt::format("{} passed, {} failed, {} skipped", counts_[pass],
                                             counts_[fail], counts_[skip]);
      if (!(file_ << '\n' << totals << std::endl))
        throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
      std::cout << totals << ". The report is in " << path_ << std::endl;
    }
    return counts_[fail] == 0;
  }

 private:
  std::string path_;
  int rank_;
  std::ofstream file_;
  std::array<int, 3> counts_{};
};

class SelfTest {
 public:
  SelfTest(const std::string& path, bool on_gpu) : report_(path, rank_) {
    options_.host = !on_gpu;
    // Between checks. A pair of ranks in a multicast group would leave no room for the job's own.
    hooks_.force({GPUCOLL_ALGORITHM_DIRECT});
  }

  bool run(const std::string& findings) {
    report_.heading("Machines");
    report_.add(findings.empty() ? ""
                                 : fmt::format("-- {}\n{}{}", hooks_.process().job.host, findings,
                                               settings_in_environment()));
    perf::Workload workload(allreduce(), options_, MPI_COMM_WORLD, kKiB);
    const std::optional seen = watch(workload);
    if (!seen) {
      report_.add_once(Report::fail,
                       "Allreduce does not run on kernels. Without a GPU, "
                       "give mpirun --mca coll_gpucoll_backend cpu");
      return report_.finish();
    }
    const Cluster& cluster = *seen->last_key.cluster;
    links_in_nodes(cluster);
    links_between_nodes(cluster, workload);
    if (cluster.nodes() > 1 && cluster.widest() > 1) {
      report_.heading("Algorithms and protocols in each node");
      with_others(cluster.node_of(rank_), [&](MPI_Comm node) {
        return algorithms(node, fmt::format("node {}: ", cluster.node_of(rank_)));
      });
    }
    report_.heading("Algorithms and protocols on all ranks");
    report_.add(algorithms(MPI_COMM_WORLD, ""));
    report_.heading("Messages");
    report_.add(hooks_.process().log.warnings());
    return report_.finish();
  }

 private:
  static const perf::Collective& allreduce() { return perf::find_collective("allreduce"); }

  /// The first few calls on a buffer do not offer it to peers.
  std::optional<ToolState> watch(const perf::Workload& workload) {
    for (int i = 0; i < 3; ++i) workload.call();
    return hooks_.watch([&] { workload.call(); });
  }

  /// Runs `test` on each set of ranks that have the same color. It returns lines for the report.
  template <class Test>
  void with_others(int color, Test test) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, color, rank_, &comm);
    report_.add(comm == MPI_COMM_NULL ? "" : test(comm));
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
  }

  /// In each round every rank meets at most one other.
  void links_in_nodes(const Cluster& cluster) {
    const std::span locals = cluster.members(cluster.node_of(rank_));
    const int rounds = cluster.widest() > 1 ? cluster.widest() : 0;
    for (int round = 0; round < rounds; ++round) {
      report_.heading(fmt::format("Links in each node, round {} of {}", round + 1, rounds));
      const int other = (round + rounds - cluster.index_of(rank_)) % rounds;
      add_peer(other < std::ssize(locals) ? locals[other] : rank_);
    }
  }

  /// Every rank with one of each neighbouring node, which takes in every NIC.
  void links_between_nodes(const Cluster& cluster, const perf::Workload& workload) {
    const int nodes = cluster.nodes();
    const int node = cluster.node_of(rank_);
    if (nodes == 1) {
      report_.heading("Links between nodes");
      return report_.add_once(Report::skip, "the network and GPUDirect RDMA: the job has one node");
    }
    int round = 0;
    for (int shift = 0; shift < cluster.widest(); shift += cluster.rails()) {
      for (int parity = 0; parity < std::min(2, nodes - 1); ++parity) {
        report_.heading(fmt::format("Links between nodes, round {}", ++round));
        const int other = node % 2 == parity ? node + 1 : node - 1;
        add_peer(other < 0 || other == nodes ? rank_
                                             : partner(cluster, cluster.members(other), shift));
      }
    }
    Process& process = hooks_.process();
    std::unique_lock lock(process.mutex);
    const Proxy& proxy =
        process.device_context(process.backend->locate(workload.arguments().input))
            ->proxy(*process.network());
    const std::string line =
        report_.check(proxy.has_device_slots() ? Report::pass : Report::skip,
                      fmt::format("device slots on rank {}: {}", rank_, proxy.describe()));
    lock.unlock();
    report_.add(line);
  }

  /// Members from `shift` on take their turn, and meet the first ones of a node that has no such.
  [[nodiscard]] int partner(const Cluster& cluster, std::span<const int> theirs, int shift) const {
    const int rails = cluster.rails();
    const auto at = [&](std::span<const int> members, int rail) {
      return members[shift + rail < std::ssize(members) ? shift + rail : rail];
    };
    const int rail = cluster.index_of(rank_) % rails;
    return at(cluster.members(cluster.node_of(rank_)), rail) == rank_ ? at(theirs, rail) : rank_;
  }

  void add_peer(int peer) {
    with_others(peer == rank_ ? MPI_UNDEFINED : std::min(rank_, peer), [&](MPI_Comm pair) {
      return try_routes(allreduce(), pair, 4 * kMiB, fmt::format("ranks {} and {}: ", rank_, peer),
                        [](const Route& route) {
                          return route.algorithm == Algorithm::one_shot || route.zero_copy();
                        });
    });
  }

  std::string algorithms(MPI_Comm comm, const std::string& where) {
    int ranks = 0;
    MPI_Comm_size(comm, &ranks);
    if (ranks == 1) return report_.check(Report::skip, where + "algorithms: there is one rank");
    std::string lines;
    for (const char* name : {"allreduce", "reduce", "bcast", "reduce_scatter_block", "allgather",
                             "alltoall", "scan"}) {
      for (const uint64_t bytes : {4 * kKiB, 4 * kMiB}) {
        lines += try_routes(perf::find_collective(name), comm, bytes, where,
                            [](const Route&) { return true; });
      }
    }
    const perf::Workload workload(allreduce(), options_, comm, kKiB);
    const std::optional seen = watch(workload);
    const char* obstacle = !seen                                 ? nullptr
                           : seen->multicast_obstacle != nullptr ? seen->multicast_obstacle
                                                                 : nvls_obstacle(seen->last_key);
    if (obstacle != nullptr && workload.arguments().rank == 0)
      lines += report_.check(Report::skip, fmt::format("{}NVLS: {}", where, obstacle));
    return lines;
  }

  /// Each wanted algorithm with each of its protocols. Returns lines on the communicator's first
  /// rank.
  template <class Wanted>
  std::string try_routes(const perf::Collective& collective, MPI_Comm comm, uint64_t bytes,
                         const std::string& where, Wanted wanted) {
    perf::Workload workload(collective, options_, comm, bytes);
    std::string lines;
    const auto note = [&](Report::Outcome outcome, const std::string& what) {
      if (workload.arguments().rank == 0)
        lines += report_.check(outcome, fmt::format("{}{} of {} bytes{}", where, collective.name,
                                                    workload.bytes(), what));
    };
    const std::optional seen = watch(workload);
    if (!seen) note(Report::fail, " does not run on kernels");
    std::set<std::pair<Algorithm, Protocol>> tried;
    for (const Candidate& candidate :
         seen ? list_candidates(seen->last_key) : std::vector<Candidate>()) {
      const Route& route = candidate.route;
      if (!wanted(route) || !tried.emplace(route.algorithm, route.protocol).second) continue;
      if (candidate.microseconds > kLongestMicroseconds) {
        note(Report::skip, fmt::format(", {}: it would take too long", route.describe()));
        continue;
      }
      hooks_.force(override_for(candidate.method));
      workload.call();
      workload.poison();
      MPI_Barrier(comm);
      const double start = MPI_Wtime();
      const std::optional taken = hooks_.watch([&] { workload.call(); });
      const double microseconds = 1e6 * (MPI_Wtime() - start);
      hooks_.force({GPUCOLL_ALGORITHM_DIRECT});
      if (const uint64_t wrong = workload.count_wrong(); wrong > 0) {
        note(Report::fail, fmt::format(", {}: {} elements are wrong", route.describe(), wrong));
      } else if (!taken || taken->last_route.algorithm != route.algorithm ||
                 taken->last_route.protocol != route.protocol) {
        note(Report::fail, fmt::format(", {}: it fell back to {}", route.describe(),
                                       taken ? taken->last_route.describe() : "staging"));
      } else {
        note(Report::pass,
             fmt::format(", {}: {} us", taken->last_route.describe(), std::lround(microseconds)));
      }
    }
    return lines;
  }

  ToolHooks hooks_;
  int rank_ = hooks_.process().job.rank;
  Report report_;
  perf::Options options_;
};

}  // namespace

bool self_test(const std::string& report) {
  std::ostringstream findings;
  if (rank_on_node() == 0) print_findings(findings, find_machine());
  const bool on_gpu = perf::gpu::select(rank_on_node()).gpus > 0;
  MPI_Init(nullptr, nullptr);
  const bool passed = SelfTest(report, on_gpu).run(findings.str());
  MPI_Finalize();
  return passed;
}

}  // namespace gpucoll::info
