// Pairwise exchange: in each round, every rank swaps blocks with one other. All rounds use the same
// slots, so neither memory nor chunk size depends on the number of peers.
//
// Blocks are cut into pieces, and the pieces are dealt to the channels. On a channel, all ranks
// take their pieces in one common order, and none is further ahead of its receives than a FIFO has
// slots. So the earliest piece that is still under way can always move. A piece is sent before the
// piece that would overwrite it in place is received.
//
// The forwarded variant keeps every message on its rail. A piece first goes to that rank of the
// sender's node which is on the receiver's rail. It needs equal blocks and equal nodes.

#include <array>
#include <tuple>

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

class Rounds {
 public:
  Rounds(const Task& task, Plan& plan, bool forwards)
      : task_(task),
        cluster_(*task.cluster),
        plan_(plan),
        forwards_(forwards),
        mapped_(!task.mapped.empty()),
        unfinished_(task.ring_count) {}

  void build() {
    task_.add_mapped_partners(plan_);
    std::vector<Swap> swaps;
    cut(task_.own.input, &Swap::sent, swaps);
    cut(task_.own.output, &Swap::received, swaps);
    std::ranges::stable_sort(swaps, {}, &Swap::order);
    for (auto next = swaps.begin(); next != swaps.end();) {
      Swap swap = *next++;
      if (next != swaps.end() && next->order() == swap.order()) swap.received = next++->received;
      advance(swap);
    }
    for (int channel = 0; channel < task_.ring_count; ++channel) {
      advance({.channel = channel});
      advance({.channel = channel});
    }
  }

 private:
  /// What two ranks send each other in one round, up to a piece each way.
  struct Swap {
    int layer = 0;        ///< a graph topology may join two ranks by several edges
    uint64_t offset = 0;  ///< of the pieces in their blocks
    int round = 0;
    int peer = 0;
    int channel = 0;
    Block sent{};
    Block received{};

    [[nodiscard]] std::tuple<int, uint64_t, int> order() const { return {layer, offset, round}; }
  };

  /// A round pairs the nodes, and the ranks of paired nodes. So no rank has two senders at once.
  [[nodiscard]] int round_with(int peer) const {
    return (task_.index() + cluster_.index_of(peer)) % cluster_.widest() * cluster_.nodes() +
           (task_.node() + cluster_.node_of(peer)) % cluster_.nodes();
  }

  void cut(std::span<const Block> blocks, Block Swap::*side, std::vector<Swap>& swaps) const {
    std::vector<int> layers(task_.size);
    for (const Block& block : blocks) {
      Swap swap{layers[block.peer]++, 0, round_with(block.peer), block.peer};
      for (int turn = swap.round; swap.offset < block.bytes; swap.offset += task_.piece_bytes) {
        swap.channel = turn++ % task_.ring_count;
        swap.*side = {block.offset + swap.offset,
                      std::min(task_.piece_bytes, block.bytes - swap.offset), block.peer};
        swaps.push_back(swap);
      }
    }
  }

  /// Each channel is a pipeline of three stages. A FIFO is read in only one of them, so a rank that
  /// forwards also receives from its own node in the second.
  void advance(const Swap& swap) {
    auto& [last, before_last] = unfinished_[swap.channel];
    send(swap);
    if (forwards_) is_local(last) ? receive(last) : forward(last);
    if (!forwards_ || !is_local(before_last)) receive(before_last);
    before_last = last;
    last = swap;
  }

  void send(const Swap& swap) {
    if (swap.sent.bytes == 0) return;
    if (swap.peer == task_.rank) {
      if (swap.received.bytes > 0) step(swap.sent.bytes, swap).from(input(swap)).to(output(swap));
    } else if (is_local(swap) && mapped_) {
      const int block = task_.pattern == Pattern::scatter ? 0 : task_.rank;
      step(swap.sent.bytes, swap)
          .from(input(swap))
          .to(task_.mapped_output(cluster_.index_of(swap.peer), place_of(block, swap)));
    } else if (is_local(swap) || !forwards_) {
      step(swap.sent.bytes, swap).from(input(swap)).to(Operand::fifo(swap.peer));
    } else if (!mapped_ && local_on_rail_of(swap) != task_.rank) {
      step(swap.sent.bytes, swap).from(input(swap)).to(Operand::fifo(local_on_rail_of(swap)));
    }
  }

  /// While this rank's piece takes the peer's rail, the rank on that rail has one for this rail.
  void forward(const Swap& swap) {
    if (swap.sent.bytes == 0) return;
    const int sender = local_on_rail_of(swap);
    const int receiver = remote_on_own_rail(swap);
    step(swap.sent.bytes, swap)
        .from(sender == task_.rank ? input(swap)
              : mapped_ ? task_.mapped_input(cluster_.index_of(sender), place_of(receiver, swap))
                        : Operand::fifo(sender))
        .to(Operand::fifo(receiver));
  }

  void receive(const Swap& swap) {
    if (swap.received.bytes == 0 || swap.peer == task_.rank || (mapped_ && is_local(swap))) return;
    step(swap.received.bytes, swap)
        .from(Operand::fifo(forwards_ && !is_local(swap) ? remote_on_own_rail(swap) : swap.peer))
        .to(output(swap));
  }

  [[nodiscard]] bool is_local(const Swap& swap) const {
    return cluster_.node_of(swap.peer) == task_.node();
  }
  [[nodiscard]] int local_on_rail_of(const Swap& swap) const {
    return task_.locals()[cluster_.index_of(swap.peer)];
  }
  [[nodiscard]] int remote_on_own_rail(const Swap& swap) const {
    return cluster_.members(cluster_.node_of(swap.peer))[task_.index()];
  }

  /// Where a piece lies in a mapped buffer, whose blocks are equal.
  [[nodiscard]] uint64_t place_of(int block, const Swap& swap) const {
    return block * task_.bytes() + swap.offset;
  }

  Plan& step(uint64_t bytes, const Swap& swap) {
    return plan_.step(bytes).channel_group(swap.channel);
  }
  [[nodiscard]] Operand input(const Swap& swap) const {
    return Operand::input(task_.rank, swap.sent.offset);
  }
  [[nodiscard]] Operand output(const Swap& swap) const {
    return Operand::output(task_.rank, swap.received.offset);
  }

  const Task& task_;
  const Cluster& cluster_;
  Plan& plan_;
  bool forwards_;
  bool mapped_;
  std::vector<std::array<Swap, 2>> unfinished_;  ///< each channel's last two swaps
};

}  // namespace

void build_pairwise(const Task& task, Plan& plan) { Rounds(task, plan, false).build(); }
void build_forwarded(const Task& task, Plan& plan) { Rounds(task, plan, true).build(); }

}  // namespace gpucoll
