#include "tests/unit/harness/checker.hpp"

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <utility>

#include "kernels/program/program.hpp"
#include "util/error.hpp"
#include "util/hash.hpp"

namespace gpucoll::test {
namespace {

template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw Error(Error::Kind::usage, fmt::format(format, std::forward<Args>(args)...));
}

/// Stands for a rank in sums of ranks. Two different sums are equal once in 2^63.
uint64_t token_of(int rank) { return mix(0, rank); }

/// A stretch of bytes: the reduction of what some ranks had at `offset` of their inputs.
struct Symbol {
  uint64_t bytes;
  uint64_t ranks;  ///< the sum of the contributing ranks' tokens
  uint64_t offset;
  uint64_t order;  ///< a hash of the order of the operations
  int count = 1;   ///< how many ranks have contributed

  /// Cuts off its first bytes, and returns them.
  Symbol take(uint64_t head) {
    const Symbol taken{head, ranks, offset, order, count};
    bytes -= head;
    offset += head;
    return taken;
  }
};

using Symbols = std::vector<Symbol>;

/// A buffer's symbols, by where they begin.
class Memory {
 public:
  Memory(uint64_t bytes, uint64_t ranks) : bytes_(bytes) {
    symbols_[0] = {bytes + 1, ranks, 0, ranks};
  }

  Symbols read(uint64_t begin, uint64_t bytes) {
    const auto [first, end] = isolate(begin, bytes);
    Symbols symbols;
    for (auto i = first; i != end; ++i) symbols.push_back(i->second);
    return symbols;
  }

  void write(uint64_t begin, uint64_t bytes, const Symbols& symbols) {
    const auto [first, end] = isolate(begin, bytes);
    symbols_.erase(first, end);
    for (const Symbol& symbol : symbols)
      symbols_[std::exchange(begin, begin + symbol.bytes)] = symbol;
  }

 private:
  using Iterator = std::map<uint64_t, Symbol>::iterator;

  std::pair<Iterator, Iterator> isolate(uint64_t begin, uint64_t bytes) {
    require(begin + bytes <= bytes_, "an access lies beyond its buffer");
    return {cut(begin), cut(begin + bytes)};
  }

  Iterator cut(uint64_t at) {
    const auto holder = std::prev(symbols_.upper_bound(at));
    if (holder->first == at) return holder;
    Symbol tail = holder->second;
    holder->second = tail.take(at - holder->first);
    return symbols_.emplace(at, tail).first;
  }

  uint64_t bytes_;
  std::map<uint64_t, Symbol> symbols_;
};

Symbols reduce(Symbols left, Symbols right) {
  Symbols result;
  for (size_t l = 0, r = 0; l < left.size(); l += left[l].bytes == 0, r += right[r].bytes == 0) {
    const uint64_t bytes = std::min(left[l].bytes, right[r].bytes);
    const Symbol one = left[l].take(bytes);
    const Symbol other = right[r].take(bytes);
    require(one.offset == other.offset, "different elements are reduced together");
    result.push_back({bytes, one.ranks + other.ranks, one.offset,
                      mix(mix(1, one.order), other.order), one.count + other.count});
  }
  return result;
}

class Checker {
 public:
  Checker(const Problem& problem, std::span<const Plan> plans, uint64_t chunk_bytes, int ring_count,
          bool paired, bool one_link)
      : problem_(problem),
        plans_(plans),
        chunk_bytes_(chunk_bytes),
        ring_count_(ring_count),
        in_a_row_(paired ? 2 : 1),
        one_link_(one_link),
        tokens_(1, 0) {
    for (int rank = 0; rank < problem.task().size; ++rank) {
      memories_.emplace_back(problem.buffer_bytes(rank), token_of(rank));
      memories_.emplace_back(problem.buffer_bytes(rank), 0);
      memories_.emplace_back(plans[rank].scratch_bytes, 0);
      tokens_.push_back(tokens_.back() + token_of(rank));
      for (const Step& step : plans[rank].steps)
        rounds_ = std::max(rounds_, ceil_div(step.bytes, chunk_bytes) + step.lag);
    }
  }

  void check() {
    check_accesses();
    for (ring_index_ = 0; ring_index_ < ring_count_; ++ring_index_) {
      done_.assign(size(), 0);
      areas_.clear();
      for (int rank = 0; rank < size(); ++rank) awake_.push_back(rank);
      for (; !awake_.empty(); awake_.pop_front()) advance(awake_.front());
      for (int rank = 0; rank < size(); ++rank) {
        require(done_[rank] == chunks_of(rank), "rank {} waits forever", rank);
      }
      for (const auto& [ends, fifo] : fifos_) require(fifo.empty(), "a chunk is never received");
    }
    for (int rank = 0; rank < problem_.task().size; ++rank) check_results(rank);
  }

 private:
  struct Access {
    int rank;
    int ring_index;
    uint64_t begin;
    uint64_t end;
    bool writes;
  };

  struct Sent {
    Symbols symbols;
    uint64_t bytes;
    int channel_group;
    int receiver;
  };

  /// An area of one rank's NVLS buffer, on this ring's channel.
  struct Slots {
    std::map<uint64_t, Symbols> written;  ///< by the number of slots taken before
    uint64_t writes = 0;
    uint64_t reads = 0;
  };

  static bool is_link(const Operand& operand) { return operand.is_fifo() || operand.is_signal(); }

  /// Whether a step of an average looks at the weights of its sources.
  static bool is_weighed(std::span<const Operand> sources) {
    return sources.size() > 1 && sources.back().kind != Operand::Kind::nvls_buffer;
  }

  [[nodiscard]] int size() const { return static_cast<int>(plans_.size()); }

  [[nodiscard]] uint64_t chunks_of(int rank) const {
    return round_up(rounds_, in_a_row_) * plans_[rank].steps.size();
  }
  [[nodiscard]] int ring_index_of(const Step& step) const {
    return ring_count_ > 1 ? step.channel_group : 0;
  }

  void check_accesses() {
    std::vector<std::vector<Access>> accesses(memories_.size());
    for (int rank = 0; rank < size(); ++rank) {
      const Plan& plan = plans_[rank];
      for (const Step& step : plan.steps) {
        for (int i = 0; i < step.sources + step.destinations && step.bytes > 0; ++i) {
          const Operand& operand = plan.operands[step.first_operand + i];
          const bool writes = i >= step.sources;
          check_operand(rank, operand, writes);
          if (!operand.is_buffer()) continue;
          accesses[problem_.buffer_index(operand)].push_back(
              {rank, ring_index_of(step), operand.offset, operand.offset + step.bytes, writes});
        }
      }
    }
    for (std::vector<Access>& list : accesses) {
      std::ranges::sort(list, {}, &Access::begin);
      for (auto one = list.begin(); one != list.end(); ++one) {
        for (auto other = one; other != list.end() && other->begin < one->end; ++other) {
          require((one->rank == other->rank && one->ring_index == other->ring_index) ||
                      !(one->writes || other->writes),
                  "ranks {} and {} race", one->rank, other->rank);
        }
      }
    }
  }

  void check_operand(int rank, const Operand& operand, bool writes) {
    if (!operand.is_buffer()) {
      const Cluster* cluster = problem_.task().cluster;
      if (!operand.is_fifo() || (cluster != nullptr && cluster->nodes() > 1))
        return;  // across nodes ports go by sender
      const int sender = writes ? rank : operand.rank;
      const int receiver = writes ? operand.rank : rank;
      require(
          senders_.try_emplace({receiver, operand.port}, sender).first->second == sender &&
              ports_.try_emplace({sender, receiver}, operand.port).first->second == operand.port,
          "a port of rank {} is in dispute", receiver);
      return;
    }
    require(!writes || operand.kind != Operand::Kind::input, "a step writes to an input");
    require(operand.rank == rank || (std::ranges::count(plans_[rank].partners, operand.rank) == 1 &&
                                     std::ranges::count(plans_[operand.rank].partners, rank) == 1),
            "rank {} visits rank {} unannounced", rank, operand.rank);
  }

  /// Runs a rank's chunks in the executor's order, until the rank has to wait.
  void advance(int rank) {
    const Plan& plan = plans_[rank];
    for (const uint64_t all = chunks_of(rank); done_[rank] < all; ++done_[rank]) {
      const uint64_t turn = done_[rank] / in_a_row_;
      const Step& step = plan.steps[turn % plan.steps.size()];
      const uint64_t round = turn / plan.steps.size() * in_a_row_ + done_[rank] % in_a_row_;
      const uint64_t offset = (round - step.lag) * chunk_bytes_;
      if (ring_index_of(step) != ring_index_ || round < step.lag || offset >= step.bytes) continue;
      if (!run_chunk(rank, step, offset)) break;
    }
  }

  bool run_chunk(int rank, const Step& step, uint64_t offset) {
    const std::span sources = plans_[rank].sources(step);
    const std::span destinations = plans_[rank].destinations(step);
    for (const Operand& source : sources) {
      if (!is_link(source)) continue;
      const std::list<Sent>& fifo = fifo_between(source.rank, rank);
      if (fifo.empty() || fifo.front().receiver != rank) return false;
    }
    for (const Operand& to : destinations) {
      if (is_link(to) && fifo_between(rank, to.rank).size() == kFifoSlots) return false;
    }

    const uint64_t bytes = std::min(chunk_bytes_, step.bytes - offset);
    std::optional<Symbols> result;
    for (const Operand& source : sources) {
      if (source.is_signal()) {
        receive({source.rank, rank}, step.channel_group, bytes);
        continue;
      }
      const Symbols next =
          source.is_fifo() ? receive({source.rank, rank}, step.channel_group, bytes)
          : source.is_buffer()
              ? memories_[problem_.buffer_index(source)].read(source.offset + offset, bytes)
              : read_nvls_buffer(source, sources);
      if (problem_.task().averages && is_weighed(sources)) {
        for (const Symbol& symbol : next) {
          require(symbol.count == source.ranks, "rank {} weighs {} ranks as {}", rank, symbol.count,
                  source.ranks);
        }
      }
      result = result ? reduce(*result, next) : next;
    }
    for (const Operand& to : destinations) {
      if (is_link(to)) {
        fifo_between(rank, to.rank)
            .push_back(
                {to.is_fifo() ? result.value() : Symbols(), bytes, step.channel_group, to.rank});
        awake_.push_back(to.rank);
      } else if (to.is_buffer()) {
        memories_[problem_.buffer_index(to)].write(to.offset + offset, bytes, result.value());
      } else {
        write_nvls_buffer(to, result.value());
      }
    }
    return true;
  }

  [[nodiscard]] std::span<const int> reach_of(const Operand& operand) const {
    const Cluster& cluster = *problem_.task().cluster;
    return operand.kind == Operand::Kind::multicast ? cluster.members(cluster.node_of(operand.rank))
                                                    : std::span(&operand.rank, 1);
  }

  void write_nvls_buffer(const Operand& to, const Symbols& symbols) {
    for (const int member : reach_of(to)) {
      Slots& slots = areas_[{member, to.port}];
      slots.written[slots.writes] = symbols;
      slots.written.erase(slots.writes++ - kFifoSlots);
    }
  }

  /// A slot is safe in every order of execution if the step takes the signal that came with it:
  /// that signal's credit keeps the writer from coming round again.
  Symbols read_nvls_buffer(const Operand& source, std::span<const Operand> sources) {
    std::optional<Symbols> result;
    for (const int member : reach_of(source)) {
      Slots& slots = areas_[{member, source.port}];
      const auto slot = slots.written.find(slots.reads++);
      const bool signalled = std::ranges::any_of(sources, [&](const Operand& other) {
        return other.is_signal() && (!source.is_switched() || other.rank == member);
      });
      require(slot != slots.written.end() && signalled,
              "a slot of rank {}'s NVLS buffer is not safe to read", member);
      result = result ? reduce(*result, slot->second) : slot->second;
    }
    return result.value();
  }

  std::list<Sent>& fifo_between(int sender, int receiver) {
    const Cluster* cluster = problem_.task().cluster;
    const bool shared = one_link_ && cluster->node_of(sender) != cluster->node_of(receiver);
    return fifos_[{sender, shared ? -1 : receiver}];
  }

  Symbols receive(std::pair<int, int> ends, int channel_group, uint64_t bytes) {
    std::list<Sent>& fifo = fifo_between(ends.first, ends.second);
    if (fifo.size() == kFifoSlots) awake_.push_back(ends.first);
    const Sent sent = std::move(fifo.front());
    fifo.pop_front();
    if (one_link_ && !fifo.empty()) awake_.push_back(fifo.front().receiver);
    require(sent.bytes == bytes && sent.channel_group == channel_group,
            "a chunk is taken for another");
    return sent.symbols;
  }

  void check_results(int rank) {
    const std::span blocks = problem_.task().all[rank].output;
    Memory& memory = memories_[problem_.buffer_index(Operand::output(rank, 0))];
    uint64_t end = 0;
    for (int block = 0; block < std::ssize(blocks); ++block) {
      end = blocks[block].offset + blocks[block].bytes;
      if (blocks[block].bytes == 0) continue;
      const Origin origin = problem_.origin(rank, block);
      uint64_t at = 0;
      for (const Symbol& found : memory.read(blocks[block].offset, blocks[block].bytes)) {
        require(found.ranks == tokens_[origin.end] - tokens_[origin.first] &&
                    found.offset == origin.offset + at,
                "byte {} of block {} is wrong on rank {}", at, block, rank);
        require(problem_.task().pattern != Pattern::allreduce ||
                    orders_.try_emplace(at, found.order).first->second == found.order,
                "ranks reduce in different orders");
        at += found.bytes;
      }
    }
    if (problem_.shares_buffer(rank)) return;
    for (const Symbol& found : memory.read(end, problem_.buffer_bytes(rank) - end)) {
      require(found.ranks == 0, "rank {} is written to past its result", rank);
    }
  }

  const Problem& problem_;
  std::span<const Plan> plans_;
  uint64_t chunk_bytes_;
  int ring_count_;
  uint64_t in_a_row_;  ///< the chunks that a step moves before the next step
  bool one_link_;
  std::vector<uint64_t> tokens_;  ///< entry n is the sum of the tokens of the first n ranks
  uint64_t rounds_ = 0;
  int ring_index_ = 0;
  std::vector<uint64_t> done_;
  std::deque<int> awake_;  ///< ranks that may be able to go on
  std::vector<Memory> memories_;
  std::map<std::pair<int, int>, std::list<Sent>> fifos_;
  std::map<std::pair<int, int>, int> senders_;
  std::map<std::pair<int, int>, int> ports_;
  std::map<uint64_t, uint64_t> orders_;
  std::map<std::pair<int, int>, Slots> areas_;  ///< by rank and area
};

}  // namespace

std::string find_fault(const Problem& problem, std::span<const Plan> plans, uint64_t chunk_bytes,
                       int ring_count, bool paired, bool one_link) {
  try {
    Checker(problem, plans, chunk_bytes, ring_count, paired, one_link).check();
  } catch (const Error& fault) {
    return fault.what();
  }
  return {};
}

}  // namespace gpucoll::test
