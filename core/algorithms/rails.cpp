// Turns a plan among nodes into a plan among ranks. On rail j, member j of each node runs the
// node's plan for a part of the data. Where the node would read its input, that member reduces what
// the other members send it; where the node would write its output, the member sends them the
// result. So a node sends no more than a lone rank would, and all NICs share the load.
//
// In the plan among nodes, scratch means the rail member's output at the same offset, and the peer
// after the last node means the rail's collnet. With NVLS the switch reduces and copies within a
// node. All nodes must then have one size. If the members' buffers are mapped, the rail's member
// reads and writes them itself.

#include <bitset>

#include "core/algorithms/algorithms.hpp"
#include "core/algorithms/nvls_steps.hpp"

namespace gpucoll {
namespace {

using Members = std::bitset<kMaxRanks>;

/// One rail's plan among nodes, and the members of this node that take part in it.
struct RailPlan {
  Plan plan;
  Members senders;    ///< whose inputs are reduced into the node's input
  Members receivers;  ///< who gets the node's output
};

class Rails {
 public:
  Rails(const AlgorithmInfo& info, const Task& task, Plan& plan)
      : among_nodes_(info.build),
        task_(task),
        cluster_(*task.cluster),
        plan_(plan),
        locals_(task.locals()),
        index_(task.index()),
        lag_(info.multicasts && !has_shares(task.pattern) ? 1 : 0) {
    if (info.multicasts) nvls_.emplace(task, plan);
  }

  void build() {
    task_.add_mapped_partners(plan_);
    has_shares(task_.pattern) ? share_by_member() : share_by_slice();
  }

 private:
  /// Each rail takes a slice of the one block.
  void share_by_slice() {
    const bool at_root = cluster_.node_of(task_.root) == task_.node();
    const Members root = Members().set(cluster_.index_of(task_.root), at_root);
    const Members senders = task_.pattern == Pattern::bcast ? root : everyone();
    const Members receivers = task_.pattern == Pattern::reduce  ? root
                              : task_.pattern == Pattern::bcast ? ~root
                                                                : everyone();
    for (int rail = 0; rail < cluster_.rails(); ++rail) {
      const Block part = slice(task_.bytes(), cluster_.rails(), rail, kRailGranule);
      if (part.bytes == 0) break;
      const Block input{origin(task_.own.input) + part.offset, part.bytes, 0};
      const Block output{origin(task_.own.output) + part.offset, part.bytes, 0};
      add_rail_plan({{&input, 1}, {&output, 1}}, senders, receivers);
    }
    interleave();
  }

  /// Each rail carries its own members' shares. Members beyond the last rail follow in batches.
  void share_by_member() {
    const bool gathers = task_.pattern == Pattern::allgather;
    const std::span<const Block> by_rank = gathers ? task_.own.output : task_.own.input;
    std::vector<Block> by_node(cluster_.nodes());
    for (int index = 0; index < cluster_.widest(); ++index) {
      for (int node = 0; node < cluster_.nodes(); ++node) {
        const std::span members = cluster_.members(node);
        by_node[node] = index < std::ssize(members) ? by_rank[members[index]] : Block{};
      }
      const Members member = Members().set(index);
      gathers ? add_rail_plan({task_.own.input, by_node}, member, everyone())
              : add_rail_plan({by_node, task_.own.output}, everyone(), member);
      if (std::ssize(parts_) == cluster_.rails()) interleave();
    }
    interleave();
  }

  static Members everyone() { return ~Members(); }
  static uint64_t origin(std::span<const Block> blocks) {
    return blocks.empty() ? 0 : blocks[0].offset;
  }

  void add_rail_plan(const Buffers& buffers, const Members& senders, const Members& receivers) {
    among_nodes_({.pattern = task_.pattern,
                  .root = cluster_.node_of(task_.root),
                  .size = cluster_.nodes(),
                  .rank = task_.node(),
                  .own = buffers,
                  .ring_count = task_.ring_count,
                  .nodes = &cluster_},
                 parts_.emplace_back(RailPlan{{}, senders, receivers}).plan);
  }

  /// Interleaves the rails' plans, which differ only in their data, step by step. At most two
  /// chunks are then in flight from one member to another.
  void interleave() {
    const int rails = static_cast<int>(parts_.size());
    const int served = task_.mapped.empty() ? rails : 0;
    for (size_t step = 0; rails > 0 && step < parts_[0].plan.steps.size(); ++step) {
      for (int rail = 0; rail < served; ++rail) {
        if (rail != index_) send_input(rail, step);
      }
      if (index_ < rails) run_on_rail(step);
      for (int rail = 0; rail < served; ++rail) {
        if (rail != index_) receive_output(rail, step);
      }
    }
    parts_.clear();
  }

  void send_input(int rail, size_t index) {
    const RailPlan& part = parts_[rail];
    const Step& step = part.plan.steps[index];
    if (step.bytes == 0 || !part.senders[index_]) return;
    for (const Operand& source : part.plan.sources(step)) {
      if (source.kind != Operand::Kind::input) continue;
      begin(step, 0).from(own(source));
      if (by_nvls(part.senders)) {
        nvls_->stage_for(locals_[rail]);
      } else {
        plan_.to(member(rail));
      }
    }
  }

  void receive_output(int rail, size_t index) {
    const RailPlan& part = parts_[rail];
    const Step& step = part.plan.steps[index];
    if (step.bytes == 0 || !part.receivers[index_]) return;
    for (const Operand& destination : part.plan.destinations(step)) {
      if (destination.kind != Operand::Kind::output) continue;
      begin(step, 2 * lag_);
      if (by_nvls(part.receivers)) {
        nvls_->receive_from(locals_[rail]);
      } else {
        plan_.from(member(rail));
      }
      plan_.to(own(destination));
    }
  }

  void run_on_rail(size_t index) {
    const RailPlan& part = parts_[index_];
    const Step& step = part.plan.steps[index];
    if (step.bytes == 0) return;
    if (by_nvls(part.senders)) send_input(index_, index);
    begin(step, lag_);
    for (const Operand& source : part.plan.sources(step)) {
      if (source.kind == Operand::Kind::input && by_nvls(part.senders)) {
        nvls_->reduce();
      } else {
        expand(source, part.senders, [&](const Operand& operand) { plan_.from(operand); });
      }
    }
    for (const Operand& destination : part.plan.destinations(step)) {
      if (destination.kind == Operand::Kind::output && by_nvls(part.receivers)) {
        if (part.receivers[index_]) plan_.to(own(destination));
        nvls_->multicast([&](int peer) { return part.receivers[cluster_.index_of(peer)]; });
      } else {
        expand(destination, part.receivers, [&](const Operand& operand) { plan_.to(operand); });
      }
    }
  }

  /// If only one member sends or receives, a FIFO is faster than NVLS.
  [[nodiscard]] bool by_nvls(const Members& members) const { return nvls_ && members.count() > 1; }

  template <class Add>
  void expand(const Operand& operand, const Members& members, Add add) const {
    if (operand.is_fifo()) {
      const bool collnet = operand.rank == cluster_.nodes();
      add(Operand::fifo(collnet ? task_.size + index_ : cluster_.members(operand.rank)[index_])
              .holding(operand.ranks));
    } else if (operand.kind == Operand::Kind::scratch) {
      add(Operand::output(task_.rank, operand.offset).holding(operand.ranks));
    } else {
      for (int index = 0; index < std::ssize(locals_); ++index) {
        if (members[index]) add(index == index_ ? own(operand) : reach(index, operand));
      }
    }
  }

  Plan& begin(const Step& like, int later) {
    return plan_.step(like.bytes, like.lag + later).channel_group(like.channel_group);
  }

  [[nodiscard]] Operand member(int index) const { return Operand::fifo(locals_[index]); }

  /// The way to another member's part in one of the node's operands.
  [[nodiscard]] Operand reach(int index, const Operand& operand) const {
    if (task_.mapped.empty()) return member(index);
    return operand.kind == Operand::Kind::input
               ? task_.mapped_input(index, operand.offset - origin(task_.own.input))
               : task_.mapped_output(index, operand.offset - origin(task_.own.output));
  }

  [[nodiscard]] Operand own(Operand operand) const {
    operand.rank = task_.rank;
    return operand;
  }

  Builder* among_nodes_;
  const Task& task_;
  const Cluster& cluster_;
  Plan& plan_;
  std::span<const int> locals_;
  int index_;
  /// How many chunks the rail's step runs behind the members' input, and their output behind that.
  /// A ring has too many chunks in flight for any lag.
  int lag_;
  std::optional<NvlsSteps> nvls_;
  std::vector<RailPlan> parts_;
};

}  // namespace

void build_on_rails(const AlgorithmInfo& info, const Task& task, Plan& plan) {
  Rails(info, task, plan).build();
}

}  // namespace gpucoll
