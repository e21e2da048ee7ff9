#include "core/tuning/work.hpp"

#include <bitset>
#include <set>

namespace gpucoll {
namespace {

struct Blocks {
  std::vector<Block> input;
  std::vector<Block> output;
};

/// Assumes that a rank's neighbours lie on a ring, alternately after and before the rank.
std::vector<Block> neighbors(const SelectionKey& selection, int rank, int direction,
                             uint64_t stride) {
  const int ranks = selection.ranks();
  std::vector<Block> blocks;
  for (int i = 0; i < selection.degree; ++i) {
    const int distance = (i % 2 == 0 ? direction : -direction) * (i / 2 + 1) % ranks;
    blocks.push_back(
        {i * stride, selection.largest_block_bytes, (rank + ranks + distance) % ranks});
  }
  return blocks;
}

Blocks blocks_of(const SelectionKey& selection, int rank) {
  const uint64_t bytes = selection.largest_block_bytes;
  const std::vector<Block> one = {{0, bytes, 0}};
  const auto all = [&](bool has = true) {
    std::vector<Block> blocks;
    for (int peer = 0; has && peer < selection.ranks(); ++peer)
      blocks.push_back({peer * bytes, bytes, peer});
    return blocks;
  };
  const std::vector<Block> none;
  switch (selection.collective) {
    case coll_allgather:
    case coll_allgatherv: return {one, all()};
    case coll_reduce_scatter:
    case coll_reduce_scatter_block: return {all(), one};
    case coll_alltoall:
    case coll_alltoallv:
    case coll_alltoallw:
      if (selection.degree + 1 >= selection.ranks()) return {all(), all()};
      [[fallthrough]];
    case coll_neighbor_alltoall:
    case coll_neighbor_alltoallv:
    case coll_neighbor_alltoallw:
      return {neighbors(selection, rank, 1, bytes), neighbors(selection, rank, -1, bytes)};
    case coll_neighbor_allgather:
    case coll_neighbor_allgatherv:
      return {neighbors(selection, rank, 1, 0), neighbors(selection, rank, -1, bytes)};
    case coll_gather:
    case coll_gatherv: return {one, all(rank == 0)};
    case coll_scatter:
    case coll_scatterv: return {all(rank == 0), one};
    case coll_bcast: return rank == 0 ? Blocks{one, none} : Blocks{none, one};
    case coll_reduce: return {one, rank == 0 ? one : none};
    case coll_exscan: return {one, rank == 0 ? none : one};
    default: return {one, one};
  }
}

bool is_remote(const Operand& operand, const Task& task) {
  return operand.rank >= task.size || task.cluster->node_of(operand.rank) != task.node();
}

Accesses count(std::span<const Operand> operands, const Task& task) {
  Accesses accesses;
  for (const Operand& operand : operands) {
    if (operand.is_fifo()) {
      ++(is_remote(operand, task) ? accesses.remote : accesses.local);
    } else if (operand.is_signal()) {
      ++accesses.signals;
    } else if (operand.is_switched()) {
      ++accesses.switched;
    } else {
      ++(operand.rank == task.rank ? accesses.own : accesses.zero_copy);
    }
  }
  return accesses;
}

void add_loads(const Plan& plan, const Task& task, bool one_link, RankWork& work) {
  std::bitset<kMaxRanks> peers;
  std::set<int> links;
  for (const Step& step : plan.steps) {
    if (step.bytes == 0 || step.destinations == 0) continue;
    const Load load{step.bytes, step.channel_group, count(plan.sources(step), task),
                    count(plan.destinations(step), task)};
    const auto like = std::ranges::find(work.loads, load, &std::pair<Load, int>::first);
    ++(like == work.loads.end() ? work.loads.emplace_back(load, 0) : *like).second;
    ++work.steps;
    work.operands += step.sources + step.destinations;
    for (const Operand& to : plan.destinations(step)) {
      if (is_remote(to, task)) {
        links.insert(one_link ? 0 : to.rank);
      } else if (to.rank != task.rank) {
        peers.set(task.cluster->index_of(to.rank));
      }
    }
  }
  work.local_peers = static_cast<int>(peers.count());
  work.net_links = static_cast<int>(links.size());
}

/// Across nodes only a few plans are built, so the node's other ranks are assumed to act alike.
void add_traffic(const Plan& plan, const Task& task, RankWork& own, std::span<RankWork> all) {
  const auto of = [&](int rank) -> RankWork& {
    return task.cluster->nodes() > 1 ? own : all[rank];
  };
  const auto add = [&](const Operand& operand, double bytes, double Traffic::*here,
                       double Traffic::*there) {
    if (operand.is_buffer() && operand.rank != task.rank) {
      own.zero_copy.*here += bytes;
      of(operand.rank).zero_copy.*there += bytes;
    } else if (operand.is_switched()) {
      own.switched.*here += bytes;
      for (const int member : task.locals()) of(member).switched.*there += bytes;
    }
  };
  for (const Step& step : plan.steps) {
    const auto bytes = static_cast<double>(step.bytes);
    for (const Operand& source : plan.sources(step))
      add(source, bytes, &Traffic::in, &Traffic::out);
    for (const Operand& to : plan.destinations(step)) add(to, bytes, &Traffic::out, &Traffic::in);
  }
}

/// All ranks of a single node. Otherwise the root, a leaf and an inner node of a tree, and a rank
/// that is not its node's leader.
std::vector<int> samples(const Cluster& cluster) {
  if (cluster.nodes() == 1) return {cluster.members(0).begin(), cluster.members(0).end()};
  std::vector<int> ranks;
  for (int node = 0; node < std::min(3, cluster.nodes()); ++node)
    ranks.push_back(cluster.leader(node));
  if (cluster.members(0).size() > 1) ranks.push_back(cluster.members(0)[1]);
  return ranks;
}

}  // namespace

std::vector<RankWork> survey(const Route& route, const SelectionKey& selection) {
  const std::vector<int> ranks = samples(*selection.cluster);
  std::vector<Blocks> blocks;
  std::vector<Buffers> buffers;
  for (const int rank : ranks) blocks.push_back(blocks_of(selection, rank));
  for (const Blocks& each : blocks) buffers.push_back({each.input, each.output});

  std::vector<RankWork> works(ranks.size());
  Plan plan;
  for (size_t i = 0; i < ranks.size(); ++i) {
    Task task{.pattern = selection.pattern,
              .root = 0,
              .size = selection.ranks(),
              .rank = ranks[i],
              .own = buffers[i],
              .all = buffers,
              .cluster = selection.cluster,
              .ring_count = route.ring_count,
              .bound_multicast = buffers[i],
              .piece_bytes = route.piece_bytes};
    if (route.local_zero_copy) task.mapped = at_own_origins(task.locals().size());
    plan.clear();
    build_plan(route.algorithm, task, plan);
    add_loads(plan, task, info_of(route.algorithm).one_link, works[i]);
    add_traffic(plan, task, works[i], works);
  }
  return works;
}

}  // namespace gpucoll
