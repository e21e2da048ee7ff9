#include "core/report/summary.hpp"

#include <map>
#include <set>

namespace gpucoll {
namespace {

constexpr double kSecondsPerNs = 1e-9;
constexpr const char* kStaged = "staged through the host";

/// These follow the order of `SlowPath`.
constexpr std::array<Detour::Explanation, static_cast<int>(SlowPath::count)> kExplanations = {{
    {"unknown_reduction", kStaged, "The operation is user-defined, or no kernel has its datatype.",
     "Use a predefined operation, or one from gpucoll.h, on a standard type."},
    {"mixed_memory", kStaged, "A rank's data lies on two GPUs, or one datatype spans host and GPU.",
     "Keep a rank's buffers on one GPU."},
    {"always_staged", kStaged,
     "The communicator is an intercommunicator, has over 64 ranks on a node, or lacks UCX.",
     "Use an intracommunicator, and see whether gpucoll has warned of UCX."},
    {"graph_topology", kStaged, "On this graph, Open MPI may hide the call from some ranks.",
     "Use the call's v variant, or its nonblocking form."},
    {"host_peer", kStaged,
     "Another rank has passed no buffer, or host buffers in a small or first call.",
     "Pass device pointers on all ranks, also on those without data."},
    {"no_kernels", kStaged,
     "The rank cannot load its kernels or share memory, or has over 256 neighbours.",
     "Follow the warning that gpucoll has printed."},
    {"shortage", kStaged, "The GPU had no room for a packed copy of the buffers.",
     "Leave more device memory free, or pass contiguous buffers."},
    {"staged_by_peers", kStaged,
     "Another rank had to stage the call, or a receive was longer than its send.",
     "Remove that rank's cause, or give both ends of a block the same size."},
    {"time_sliced", "time-sliced", "Ranks share a GPU without MPS.",
     "Start nvidia-cuda-mps-control -d, or give each rank a GPU of its own."},
    {"pinned_links", "through pinned host memory",
     "GPUs of a node lack peer access, or room for their links.",
     "Follow any warning that gpucoll has printed, and check the node with gpucoll-info."},
    {"no_zero_copy", "without zero-copy", "A rank could not map a peer's buffer.",
     "Follow the warning that gpucoll has printed."},
    {"no_nvls", "without NVLS", "The set-up of multicast has failed.",
     "Follow the warning that gpucoll has printed, and check that the fabric manager runs."},
    {"tcp", "across nodes without RDMA", "UCX has no RDMA NIC on some node.",
     "Check UCX_TLS, UCX_NET_DEVICES and gpucoll-info on each node."},
    {"no_gdr", "across nodes without GPUDirect RDMA",
     "UCX cannot register device memory, or the NIC is far from the GPU.",
     "coll_gpucoll_verbose=1 says which. Use a UCX with CUDA, and nvidia-peermem or dma-buf."},
    {"packed", "through a packed copy",
     "A datatype has gaps, or a buffer lies in host memory or could not be mapped.",
     "Pass contiguous device buffers."},
}};

/// One rank's share of a row.
struct RowMember {
  size_t profile;
  const CallTotals* totals;
};

/// Keeps the ranks that are about as late as the latest, unless they explain little of `waiting`.
std::vector<Straggler> pick_stragglers(std::vector<Straggler> all, double waiting) {
  constexpr double kShortestSeconds = 1e-3;
  std::ranges::stable_sort(all, std::greater(), &Straggler::seconds);
  if (all.empty() || all[0].seconds < std::max(waiting / 4, kShortestSeconds)) return {};
  std::erase_if(all, [latest = all[0].seconds](auto& one) { return one.seconds < latest / 2; });
  return all;
}

class Summarizer {
 public:
  Summarizer(std::span<const RankProfile> profiles, JobSummary& summary)
      : profiles_(profiles), summary_(summary), lateness_(profiles.size()) {}

  void add_rows() {
    std::map<std::pair<uint64_t, uint32_t>, std::vector<RowMember>> by_call;
    for (size_t i = 0; i < profiles_.size(); ++i) {
      for (const CallTotals& totals : profiles_[i].totals) {
        if (totals.calls > 0)
          by_call[{totals.communicator, std::bit_cast<uint32_t>(totals.kind)}].push_back(
              {i, &totals});
      }
    }
    std::vector<std::pair<ReportRow, const std::vector<RowMember>*>> rows;
    for (const auto& [key, members] : by_call) rows.emplace_back(make_row(members), &members);
    std::ranges::stable_sort(rows, std::greater(), [](auto& row) { return row.first.seconds; });
    for (auto& [row, members] : rows) {
      count_slow_paths(*members, summary_.rows.size());
      summary_.rows.push_back(std::move(row));
    }
  }

  /// A rank that is late because it has itself waited elsewhere is not the cause. So a rank counts
  /// as late only by as much as it has waited less than the others, in all calls together.
  void find_stragglers() {
    double longest = 0;
    for (const JobSummary::Rank& rank : summary_.ranks) longest = std::max(longest, rank.waiting);
    std::vector<Straggler> all;
    for (size_t i = 0; const JobSummary::Rank& rank : summary_.ranks)
      all.push_back({rank.rank, std::min(lateness_[i++], longest - rank.waiting)});
    summary_.stragglers = pick_stragglers(std::move(all), longest);
  }

  void add_detours() {
    for (const auto& [path, taken] : slow_paths_) {
      Detour& detour = summary_.detours.emplace_back(Detour{kExplanations[path]});
      detour.rows.assign(taken.rows.begin(), taken.rows.end());
      for (const auto& [rank, calls] : taken.calls) {
        detour.ranks.push_back(rank);
        detour.calls = std::max(detour.calls, calls);
      }
    }
  }

 private:
  struct Taken {
    std::map<int, uint64_t> calls;  ///< by rank
    std::set<size_t> rows;
  };

  ReportRow make_row(std::span<const RowMember> members) {
    ReportRow row{"", members[0].totals->ranks};
    row.kind = members[0].totals->kind;
    const auto count = static_cast<double>(members.size());
    for (const auto& [profile, totals] : members) {
      if (row.name.empty()) row.name = text_in(totals->name);
      row.ranks.push_back(profiles_[profile].rank);
      row.calls += static_cast<double>(totals->calls);
      row.bytes += static_cast<double>(totals->bytes);
      row.seconds += static_cast<double>(totals->ns) * kSecondsPerNs;
      row.estimated = row.estimated || totals->estimates;
      summary_.ranks[profile].seconds += static_cast<double>(totals->ns) * kSecondsPerNs;
    }
    row.calls /= count;
    row.bytes /= count;
    row.seconds /= count;
    if (std::ranges::all_of(members, [](auto& member) { return member.totals->has_waits; }))
      add_waiting(row, members);
    return row;
  }

  /// A rank that comes late finds the others waiting. So it has been late by as much as it has
  /// waited less than they have, and no clocks need to be compared.
  void add_waiting(ReportRow& row, std::span<const RowMember> members) {
    uint64_t floor = UINT64_MAX;
    uint64_t longest = 0;
    for (const auto& [profile, totals] : members) {
      floor = std::min({floor, totals->floor_ns, totals->wait_ns});
      longest = std::max(longest, totals->wait_ns);
    }
    std::vector<Straggler> all;
    double sum = 0;
    for (const auto& [profile, totals] : members) {
      const double waiting = static_cast<double>(totals->wait_ns - floor) * kSecondsPerNs;
      const double late = static_cast<double>(longest - totals->wait_ns) * kSecondsPerNs;
      sum += waiting;
      summary_.ranks[profile].waiting += waiting;
      lateness_[profile] += late;
      all.push_back({profiles_[profile].rank, late});
    }
    row.waiting = sum / static_cast<double>(members.size());
    row.stragglers = pick_stragglers(std::move(all), *row.waiting);
  }

  void count_slow_paths(std::span<const RowMember> members, size_t row) {
    for (const auto& [profile, totals] : members) {
      for (size_t path = 0; path < kExplanations.size(); ++path) {
        if (totals->slow_calls[path] == 0) continue;
        slow_paths_[path].calls[profiles_[profile].rank] += totals->slow_calls[path];
        slow_paths_[path].rows.insert(row);
      }
    }
  }

  std::span<const RankProfile> profiles_;
  JobSummary& summary_;
  std::vector<double> lateness_;  ///< by profile
  std::map<size_t, Taken> slow_paths_;
};

}  // namespace

void ReportRow::include(const ReportRow& other) {
  const auto share = static_cast<double>(other.ranks.size()) /
                     static_cast<double>(ranks.size() + other.ranks.size());
  const auto blend = [&](double& mean, double theirs) { mean += (theirs - mean) * share; };
  blend(calls, other.calls);
  blend(bytes, other.bytes);
  blend(seconds, other.seconds);
  if (waiting) blend(*waiting, other.waiting.value_or(0));
  estimated = estimated || other.estimated;
  communicators += other.communicators;
  const auto added = ranks.insert(ranks.end(), other.ranks.begin(), other.ranks.end());
  std::ranges::inplace_merge(ranks, added);
  stragglers.insert(stragglers.end(), other.stragglers.begin(), other.stragglers.end());
  stragglers = pick_stragglers(std::move(stragglers), waiting.value_or(0));
}

double ReportRow::bandwidth() const {
  const double busy = seconds - waiting.value_or(0);
  return busy > 0 ? bytes / busy : 0;
}

JobSummary summarize(std::span<const RankProfile> profiles, int job_size, int64_t now_ns) {
  JobSummary summary{job_size};
  int next = 0;
  for (const auto& [rank, header, totals, events] : profiles) {
    for (; next++ < rank;) summary.missing.push_back(next - 1);
    summary.ranks.push_back({rank, text_in(header.host)});
    summary.uncounted += header.uncounted;
    const int64_t age_ns = now_ns - header.opened_ns - header.wall_clock_ns;
    summary.seconds = std::max(summary.seconds, static_cast<double>(age_ns) * kSecondsPerNs);
  }
  for (; next < job_size; ++next) summary.missing.push_back(next);
  Summarizer summarizer(profiles, summary);
  summarizer.add_rows();
  summarizer.find_stragglers();
  summarizer.add_detours();
  return summary;
}

}  // namespace gpucoll
