// Bruck's Allgather in log2 N rounds among N nodes, and Reduce_scatter as its mirror image. It wins
// for small and middle sizes on many nodes.
//
// All shares are laid end to end, node after node, so that what a node sends in a round is one
// range. That sequence is cut into segments of one chunk each. A segment belongs to one rail and
// one channel: on every node, the same thread block of that rail's member keeps it in scratch, and
// moves all that falls into it. So steps that depend on each other run in order.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

class Bruck {
 public:
  Bruck(const Task& task, Plan& plan)
      : task_(task),
        plan_(plan),
        shares_(task.pattern == Pattern::allgather ? task.own.output : task.own.input),
        nodes_(task.cluster->nodes()),
        rails_(task.cluster->rails()),
        segment_(task.piece_bytes) {
    for (const Block& share : shares_) total_ += share.bytes;
    // A lone segment can begin at each node's own shares, so that no range wraps round.
    first_node_ = total_ <= segment_ ? task.node() : 0;
    uint64_t position = 0;
    for (int i = 0; i < nodes_; ++i) {
      starts_.push_back(position);
      for (const int rank : task.cluster->members((first_node_ + i) % nodes_)) {
        add_stretch(position, shares_[rank]);
        position += shares_[rank].bytes;
      }
    }
    starts_.push_back(total_);
    kept_bytes_ = ceil_div(total_, segment_ * rails_) * segment_;
  }

  void allgather() {
    each_local_part([&](int rank, uint64_t offset, const Part& part) {
      const Operand source = rank == task_.rank ? task_.input(0, offset) : fifo(rank);
      if (is_own(part)) {
        step(part).from(source).to(kept(part));
      } else if (rank == task_.rank) {
        step(part).from(source).to(fifo(keeper(0, part)));
      }
    });
    for (int distance = 1; distance < nodes_; distance *= 2) {
      const int count = std::min(distance, nodes_ - distance);
      exchange(0, distance, count, nodes_ - distance, [&](const Part& part) {
        step(part).from(fifo(keeper(distance, part))).to(kept(part));
      });
    }
    each_segment(true, [&](const Part& segment) { hand_out(segment); });
  }

  void reduce_scatter() {
    each_segment(false, [&](const Part& segment) { hand_in(segment); });
    for (auto distance = static_cast<int>(std::bit_floor(nodes_ - 1U)); distance > 0;
         distance /= 2) {
      // The shares of the first `nodes_ % distance` nodes have summed one node more than the
      // others, so an average handles them in separate steps.
      const int split = task_.averages ? nodes_ % distance : 0;
      const int end = std::min(distance, nodes_ - distance);
      for (const auto& [first, last] : {std::pair(0, split), {split, end}}) {
        const int own = weight(first, 0, 2 * distance);
        const int theirs = weight(first, distance, 2 * distance);
        exchange(distance + first, first, last - first, distance, [&](const Part& part) {
          step(part).from(kept(part).holding(own));
          plan_.from(fifo(keeper(nodes_ - distance, part)).holding(theirs)).to(kept(part));
        });
      }
    }
    each_local_part([&](int rank, uint64_t offset, const Part& part) {
      const Operand destination = rank == task_.rank ? task_.output(0, offset) : fifo(rank);
      if (is_own(part)) {
        step(part).from(kept(part)).to(destination);
      } else if (rank == task_.rank) {
        step(part).from(fifo(keeper(0, part))).to(destination);
      }
    });
  }

 private:
  /// Some bytes of the sequence, all in one segment.
  struct Part {
    uint64_t position;
    uint64_t bytes;
  };

  /// Some bytes of the sequence that are contiguous in the application's buffer too.
  struct Stretch {
    uint64_t position;
    uint64_t bytes;
    uint64_t offset;
  };

  /// Sends the shares of `count` nodes from distance `sent` on to the node at distance `to`, and
  /// has `receive` take those from distance `received` on. On each channel the receives follow two
  /// parts behind the sends, which leaves room in the FIFO.
  template <class Receive>
  void exchange(int sent, int received, int count, int to, Receive receive) {
    constexpr size_t kLead = 2;
    const std::vector sends = own_parts(sent, count);
    const std::vector receives = own_parts(received, count);
    for (int channel = 0; channel < task_.ring_count; ++channel) {
      const std::vector<Part>& out = sends[channel];
      const std::vector<Part>& in = receives[channel];
      for (size_t i = 0; i < std::max(out.size(), in.size() + kLead); ++i) {
        if (i < out.size()) step(out[i]).from(kept(out[i])).to(fifo(keeper(to, out[i])));
        if (i >= kLead && i - kLead < in.size()) receive(in[i - kLead]);
      }
    }
  }

  /// Gives a finished segment to all ranks of the node.
  void hand_out(const Part& segment) {
    const std::vector stretches = stretches_of(segment);
    const bool whole = stretches.size() == 1;
    step(segment).from(is_own(segment) ? kept(segment) : fifo(keeper(0, segment)));
    for (const int rank : task_.locals()) {
      if (is_own(segment) && rank != task_.rank) plan_.to(fifo(rank));
    }
    if (whole) {
      plan_.to(Operand::output(task_.rank, stretches[0].offset));
      return;
    }
    if (!is_own(segment)) plan_.to(kept(segment));
    for (const Stretch& stretch : stretches) {
      const Part part{stretch.position, stretch.bytes};
      step(part).from(kept(part)).to(Operand::output(task_.rank, stretch.offset));
    }
  }

  /// Reduces a segment of the node's inputs on the rank that keeps it.
  void hand_in(const Part& segment) {
    const std::vector stretches = stretches_of(segment);
    if (stretches.size() == 1) {
      step(segment).from(Operand::input(task_.rank, stretches[0].offset));
    } else {
      for (const Stretch& stretch : stretches) {
        const Part part{stretch.position, stretch.bytes};
        step(part).from(Operand::input(task_.rank, stretch.offset)).to(kept(part));
      }
      step(segment).from(kept(segment));
    }
    for (const int rank : task_.locals()) {
      if (is_own(segment) && rank != task_.rank) plan_.from(fifo(rank));
    }
    plan_.to(is_own(segment) ? kept(segment) : fifo(keeper(0, segment)));
  }

  /// Visits the segments row by row, where a row has one for each rail. A rank sends before it
  /// receives, so it takes its own segment of a row first if it is to send that one, and else last.
  template <class Visit>
  void each_segment(bool own_first, Visit visit) const {
    for (uint64_t row = 0; row < total_; row += segment_ * rails_) {
      for (const bool own : {own_first, !own_first}) {
        each_part(row, std::min(segment_ * rails_, total_ - row), [&](const Part& segment) {
          if (is_own(segment) == own) visit(segment);
        });
      }
    }
  }

  /// Calls `visit(rank, offset in its share, part)` for the shares of this node.
  template <class Visit>
  void each_local_part(Visit visit) const {
    uint64_t position = start_of(0);
    for (const int rank : task_.locals()) {
      each_part(position, shares_[rank].bytes,
                [&](const Part& part) { visit(rank, part.position - position, part); });
      position += shares_[rank].bytes;
    }
  }

  /// Cuts a range, which may wrap round, at the ends of the segments.
  template <class Visit>
  void each_part(uint64_t position, uint64_t bytes, Visit visit) const {
    while (bytes > 0) {
      position %= total_;
      const Part part{position,
                      std::min({bytes, segment_ - position % segment_, total_ - position})};
      visit(part);
      position += part.bytes;
      bytes -= part.bytes;
    }
  }

  /// This rank's parts of the shares of `count` nodes from `distance` on, by channel.
  [[nodiscard]] std::vector<std::vector<Part>> own_parts(int distance, int count) const {
    const int first = index_at(distance);
    const int end = first + count;
    const uint64_t bytes =
        (end <= nodes_ ? starts_[end] : total_ + starts_[end - nodes_]) - starts_[first];
    std::vector<std::vector<Part>> parts(task_.ring_count);
    each_part(starts_[first], bytes, [&](const Part& part) {
      if (is_own(part)) parts[channel_of(part)].push_back(part);
    });
    return parts;
  }

  void add_stretch(uint64_t position, const Block& share) {
    if (!stretches_.empty() && stretches_.back().offset + stretches_.back().bytes == share.offset) {
      stretches_.back().bytes += share.bytes;
    } else if (share.bytes > 0) {
      stretches_.push_back({position, share.bytes, share.offset});
    }
  }

  [[nodiscard]] std::vector<Stretch> stretches_of(const Part& part) const {
    const uint64_t end = part.position + part.bytes;
    std::vector<Stretch> within;
    for (auto one = std::ranges::upper_bound(stretches_, part.position, {}, &Stretch::position) - 1;
         one != stretches_.end() && one->position < end; ++one) {
      const uint64_t begin = std::max(one->position, part.position);
      within.push_back({begin, std::min(one->position + one->bytes, end) - begin,
                        one->offset + (begin - one->position)});
    }
    return within;
  }

  /// The ranks summed in the shares at `distance`: those of every `stride`-th node, starting `back`
  /// nodes behind this node.
  [[nodiscard]] int weight(int distance, int back, int stride) const {
    int ranks = 0;
    for (; task_.averages && distance + back < nodes_; back += stride)
      ranks += static_cast<int>(members(nodes_ - back).size());
    return ranks;
  }

  /// A part's place in scratch. The segments of other rails pass through one place on each channel.
  Operand kept(const Part& part) {
    const uint64_t segment =
        is_own(part) ? row_of(part) * segment_ : kept_bytes_ + channel_of(part) * segment_;
    const uint64_t offset = segment + part.position % segment_;
    plan_.scratch_bytes = std::max(plan_.scratch_bytes, offset + part.bytes);
    return Operand::scratch(task_.rank, offset);
  }

  [[nodiscard]] uint64_t row_of(const Part& part) const {
    return part.position / segment_ / rails_;
  }
  [[nodiscard]] int rail_of(const Part& part) const {
    return static_cast<int>(part.position / segment_ % rails_);
  }
  [[nodiscard]] int channel_of(const Part& part) const {
    return static_cast<int>(row_of(part) % task_.ring_count);
  }
  [[nodiscard]] bool is_own(const Part& part) const { return rail_of(part) == task_.index(); }
  [[nodiscard]] int keeper(int distance, const Part& part) const {
    return members(distance)[rail_of(part)];
  }

  [[nodiscard]] std::span<const int> members(int distance) const {
    return task_.cluster->members((task_.node() + distance) % nodes_);
  }
  [[nodiscard]] int index_at(int distance) const {
    return (task_.node() + distance + nodes_ - first_node_) % nodes_;
  }
  [[nodiscard]] uint64_t start_of(int distance) const { return starts_[index_at(distance)]; }

  Plan& step(const Part& part) { return plan_.step(part.bytes).channel_group(channel_of(part)); }
  static Operand fifo(int rank) { return Operand::fifo(rank); }

  const Task& task_;
  Plan& plan_;
  std::span<const Block> shares_;
  int nodes_;
  int rails_;
  uint64_t segment_;
  uint64_t total_ = 0;
  int first_node_ = 0;
  std::vector<uint64_t> starts_;  ///< the position of each node's shares, from the first node on
  std::vector<Stretch> stretches_;
  uint64_t kept_bytes_ = 0;  ///< the scratch for this rail's segments
};

}  // namespace

void build_bruck(const Task& task, Plan& plan) {
  Bruck bruck(task, plan);
  task.pattern == Pattern::allgather ? bruck.allgather() : bruck.reduce_scatter();
}

}  // namespace gpucoll
