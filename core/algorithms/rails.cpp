#include "core/algorithms/rails.hpp"

#include <bitset>
#include <optional>

#include "core/algorithms/algorithms.hpp"
#include "core/algorithms/switch.hpp"

namespace gpucoll {
namespace {

using Members = std::bitset<kMaxRanks>;

/// What one rail does for this node.
struct Strand {
  Plan plan;
  Members givers;  ///< whose inputs make up the node's
  Members takers;  ///< who gets the node's output
};

class Rails {
 public:
  Rails(void (*among_nodes)(const Task&, Plan&), const Task& task, Plan& plan, bool switched)
      : among_nodes_(among_nodes),
        task_(task),
        cluster_(*task.cluster),
        plan_(plan),
        locals_(task.locals()),
        index_(task.index()),
        ring_count_(switched ? task.ring_count / cluster_.rails() : task.ring_count) {
    if (switched) switch_.emplace(task, plan);
  }

  void build() { has_shares(task_.pattern) ? share_by_member() : share_by_slice(); }

 private:
  /// Each rail takes a slice of the one block.
  void share_by_slice() {
    const bool at_root = cluster_.node_of(task_.root) == task_.node();
    const Members root = Members().set(cluster_.index_of(task_.root), at_root);
    const Members givers = task_.pattern == Pattern::bcast ? root : everyone();
    const Members takers = task_.pattern == Pattern::reduce  ? root
                           : task_.pattern == Pattern::bcast ? ~root
                                                             : everyone();
    for (int rail = 0; rail < cluster_.rails(); ++rail) {
      const Block part = slice(task_.bytes(), cluster_.rails(), rail, kRailGranule);
      if (part.bytes == 0) break;
      const auto within = [&](std::span<const Block> blocks) {
        return Block{(blocks.empty() ? 0 : blocks[0].offset) + part.offset, part.bytes, 0};
      };
      const Block input = within(task_.own.input);
      const Block output = within(task_.own.output);
      add_strand({{&input, 1}, {&output, 1}}, givers, takers);
    }
    weave();
  }

  /// Each rail takes the shares of its own members. Members without a rail take turns on them.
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
      if (gathers) {
        add_strand({task_.own.input, by_node}, member, everyone());
      } else {
        add_strand({by_node, task_.own.output}, everyone(), member);
      }
      if (std::ssize(strands_) == cluster_.rails()) weave();
    }
    weave();
  }

  static Members everyone() { return ~Members(); }

  void add_strand(const Buffers& buffers, const Members& givers, const Members& takers) {
    among_nodes_({.pattern = task_.pattern,
                  .root = cluster_.node_of(task_.root),
                  .size = cluster_.nodes(),
                  .rank = task_.node(),
                  .own = buffers,
                  .ring_count = ring_count_,
                  .nodes = &cluster_},
                 strands_.emplace_back(Strand{{}, givers, takers}).plan);
  }

  /// The strands differ in their data alone, so the members go through them in step. No more than
  /// two chunks are then ever on their way from one member to another.
  void weave() {
    const int rails = static_cast<int>(strands_.size());
    for (size_t step = 0; rails > 0 && step < strands_[0].plan.steps.size(); ++step) {
      for (int rail = 0; rail < rails; ++rail) {
        if (rail != index_) give(rail, step);
      }
      if (index_ < rails) play(step);
      for (int rail = 0; rail < rails; ++rail) {
        if (rail != index_) take(rail, step);
      }
    }
    strands_.clear();
  }

  void give(int rail, size_t index) {
    const Strand& strand = strands_[rail];
    const Step& step = strand.plan.steps[index];
    if (step.bytes == 0 || !strand.givers[index_]) return;
    for (const Operand& source : strand.plan.sources(step)) {
      if (source.kind != Operand::Kind::input) continue;
      begin(step, rail).from(own(source));
      if (by_switch(strand.givers)) {
        switch_->stage_for(locals_[rail]);
      } else {
        plan_.to(member(rail));
      }
    }
  }

  void take(int rail, size_t index) {
    const Strand& strand = strands_[rail];
    const Step& step = strand.plan.steps[index];
    if (step.bytes == 0 || !strand.takers[index_]) return;
    for (const Operand& destination : strand.plan.destinations(step)) {
      if (destination.kind != Operand::Kind::output) continue;
      if (by_switch(strand.takers)) {
        begin(step, rail, Switch::kLag);
        switch_->take_from(locals_[rail]);
      } else {
        begin(step, rail).from(member(rail));
      }
      plan_.to(own(destination));
    }
  }

  void play(size_t index) {
    const Strand& strand = strands_[index_];
    const Step& step = strand.plan.steps[index];
    if (step.bytes == 0) return;
    if (by_switch(strand.givers)) give(index_, index);
    begin(step, index_);
    for (const Operand& source : strand.plan.sources(step)) {
      if (source.kind == Operand::Kind::input && by_switch(strand.givers)) {
        switch_->gather();
      } else {
        expand(source, strand.givers, [&](const Operand& operand) { plan_.from(operand); });
      }
    }
    for (const Operand& destination : strand.plan.destinations(step)) {
      if (destination.kind == Operand::Kind::output && by_switch(strand.takers)) {
        if (strand.takers[index_]) plan_.to(own(destination));
        switch_->spread([&](int peer) { return strand.takers[cluster_.index_of(peer)]; });
      } else {
        expand(destination, strand.takers, [&](const Operand& operand) { plan_.to(operand); });
      }
    }
  }

  /// Between a rail's member and one other, a FIFO is quicker.
  [[nodiscard]] bool by_switch(const Members& members) const {
    return switch_ && members.count() > 1;
  }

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
        if (members[index]) add(index == index_ ? own(operand) : member(index));
      }
    }
  }

  Plan& begin(const Step& like, int rail, int later = 0) {
    return plan_.step(like.bytes, like.lag + later)
        .channel_group(like.channel_group + (switch_ ? rail * ring_count_ : 0));
  }

  [[nodiscard]] Operand member(int index) const { return Operand::fifo(locals_[index]); }

  [[nodiscard]] Operand own(Operand operand) const {
    operand.rank = task_.rank;
    return operand;
  }

  void (*among_nodes_)(const Task&, Plan&);
  const Task& task_;
  const Cluster& cluster_;
  Plan& plan_;
  std::span<const int> locals_;
  int index_;
  int ring_count_;  ///< of one rail
  std::optional<Switch> switch_;
  std::vector<Strand> strands_;
};

}  // namespace

void build_on_rails(void (*among_nodes)(const Task&, Plan&), const Task& task, Plan& plan) {
  Rails(among_nodes, task, plan, false).build();
}

void build_on_switched_rails(void (*among_nodes)(const Task&, Plan&), const Task& task,
                             Plan& plan) {
  Rails(among_nodes, task, plan, true).build();
}

}  // namespace gpucoll
