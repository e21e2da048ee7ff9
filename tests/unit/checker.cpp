#include "tests/unit/checker.hpp"

#include <bitset>
#include <deque>
#include <map>

#include "engine/hash.hpp"
#include "kernels/error.hpp"
#include "kernels/plan/program.hpp"

namespace gpucoll::test {
namespace {

using Ranks = std::bitset<kMostCheckedRanks>;

template <class... Parts>
void require(bool holds, const Parts&... fault) {
  if (!holds) throw Error(Error::Kind::usage, fault...);
}

/// A stretch of bytes: the reduction of what `ranks` had at `offset` of their inputs.
struct Symbol {
  uint64_t bytes;
  Ranks ranks;
  uint64_t offset;
  uint64_t order;  ///< a hash of the order of the operations
};

/// A buffer's symbols, by where they begin.
class Memory {
 public:
  Memory(uint64_t bytes, const Ranks& ranks, uint64_t order) {
    symbols_[0] = {bytes, ranks, 0, order};
  }

  /// Calls `visit(position, symbol)` on the symbols that make up a stretch.
  template <class Visit>
  void each(uint64_t begin, uint64_t bytes, Visit visit) {
    cut(begin);
    cut(begin + bytes);
    for (auto i = symbols_.find(begin); i != symbols_.end() && i->first < begin + bytes; ++i) {
      visit(i->first - begin, i->second);
    }
  }

  /// Every plan reads only stretches that one step wrote, or that nobody has.
  Symbol read(uint64_t begin, uint64_t bytes) {
    Symbol whole{};
    each(begin, bytes, [&](uint64_t position, const Symbol& part) {
      if (position == 0) whole = {bytes, part.ranks, part.offset, part.order};
      require(part.ranks == whole.ranks && part.offset == whole.offset + position,
              "a step reads what is partly overwritten");
    });
    return whole;
  }

  void write(uint64_t begin, const Symbol& whole) {
    each(begin, whole.bytes, [&](uint64_t position, Symbol& part) {
      part = {part.bytes, whole.ranks, whole.offset + position, whole.order};
    });
  }

 private:
  void cut(uint64_t at) {
    auto& [begin, symbol] = *std::prev(symbols_.upper_bound(at));
    const uint64_t head = at - begin;
    require(head <= symbol.bytes, "an access lies beyond its buffer");
    if (head == 0 || head == symbol.bytes) return;
    symbols_[at] = {symbol.bytes - head, symbol.ranks, symbol.offset + head, symbol.order};
    symbol.bytes = head;
  }

  std::map<uint64_t, Symbol> symbols_;
};

class Checker {
 public:
  Checker(const Problem& problem, std::span<const Plan> plans, uint64_t chunk_bytes)
      : problem_(problem), plans_(plans), chunk_bytes_(chunk_bytes), done_(plans.size()) {
    for (int rank = 0; rank < size(); ++rank) {
      memories_.emplace_back(problem.buffer_bytes(rank), Ranks().set(rank), rank);
      memories_.emplace_back(problem.buffer_bytes(rank), Ranks(), 0);
    }
  }

  void check() {
    check_accesses();
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < size(); ++rank) moved |= advance(rank);
    }
    for (int rank = 0; rank < size(); ++rank) {
      require(done_[rank] == chunks_of(rank), "rank ", rank, " waits forever");
      check_results(rank);
    }
    for (const auto& [ends, fifo] : fifos_) require(fifo.empty(), "a chunk is never received");
  }

 private:
  struct Access {
    int rank;
    uint64_t begin;
    uint64_t end;
    bool writes;
  };

  [[nodiscard]] int size() const { return static_cast<int>(plans_.size()); }

  [[nodiscard]] uint64_t chunks_of(int rank) const {
    uint64_t rounds = 0;
    for (const Step& step : plans_[rank].steps) {
      rounds = std::max(rounds, ceil_div(step.bytes, chunk_bytes_) + step.lag);
    }
    return rounds * plans_[rank].steps.size();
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
          if (operand.is_fifo()) continue;
          accesses[problem_.buffer_index(operand)].push_back(
              {rank, operand.offset, operand.offset + step.bytes, writes});
        }
      }
    }
    for (std::vector<Access>& list : accesses) {
      std::ranges::sort(list, {}, &Access::begin);
      for (auto one = list.begin(); one != list.end(); ++one) {
        for (auto other = one; other != list.end() && other->begin < one->end; ++other) {
          require(one->rank == other->rank || !(one->writes || other->writes), "ranks ", one->rank,
                  " and ", other->rank, " race");
        }
      }
    }
  }

  void check_operand(int rank, const Operand& operand, bool writes) {
    if (operand.is_fifo()) {
      const int sender = writes ? rank : operand.rank;
      const int receiver = writes ? operand.rank : rank;
      require(
          senders_.try_emplace({receiver, operand.port}, sender).first->second == sender &&
              ports_.try_emplace({sender, receiver}, operand.port).first->second == operand.port,
          "a port of rank ", receiver, " is in dispute");
      return;
    }
    require(!writes || operand.kind == Operand::Kind::output, "a step writes to an input");
    require(operand.rank == rank || (std::ranges::count(plans_[rank].partners, operand.rank) == 1 &&
                                     std::ranges::count(plans_[operand.rank].partners, rank) == 1),
            "rank ", rank, " visits rank ", operand.rank, " unannounced");
  }

  /// In the executor's order, until the rank has to wait.
  bool advance(int rank) {
    const Plan& plan = plans_[rank];
    const uint64_t before = done_[rank];
    for (const uint64_t all = chunks_of(rank); done_[rank] < all; ++done_[rank]) {
      const Step& step = plan.steps[done_[rank] % plan.steps.size()];
      const uint64_t round = done_[rank] / plan.steps.size();
      const uint64_t offset = (round - step.lag) * chunk_bytes_;
      if (round >= step.lag && offset < step.bytes && !run_chunk(rank, step, offset)) break;
    }
    return done_[rank] != before;
  }

  bool run_chunk(int rank, const Step& step, uint64_t offset) {
    const std::span sources = plans_[rank].sources(step);
    const std::span destinations = plans_[rank].destinations(step);
    for (const Operand& source : sources) {
      if (source.is_fifo() && fifos_[{source.rank, rank}].empty()) return false;
    }
    for (const Operand& to : destinations) {
      if (to.is_fifo() && fifos_[{rank, to.rank}].size() == kFifoSlots) return false;
    }

    const uint64_t bytes = std::min(chunk_bytes_, step.bytes - offset);
    Symbol result{};
    for (const Operand& source : sources) {
      const Symbol next = source.is_fifo() ? receive({source.rank, rank}, step.stripe, bytes)
                                           : memories_[problem_.buffer_index(source)].read(
                                                 source.offset + offset, bytes);
      result = &source == sources.data() ? next : reduce(result, next);
    }
    for (const Operand& to : destinations) {
      if (to.is_fifo()) {
        fifos_[{rank, to.rank}].emplace_back(result, step.stripe);
      } else {
        memories_[problem_.buffer_index(to)].write(to.offset + offset, result);
      }
    }
    return true;
  }

  Symbol receive(std::pair<int, int> ends, int stripe, uint64_t bytes) {
    const auto [symbol, sent_on] = fifos_[ends].front();
    fifos_[ends].pop_front();
    require(symbol.bytes == bytes && sent_on == stripe, "a chunk is taken for another");
    return symbol;
  }

  static Symbol reduce(const Symbol& left, const Symbol& right) {
    require((left.ranks & right.ranks).none(), "a contribution is counted twice");
    require(left.offset == right.offset, "different elements are reduced together");
    return {left.bytes, left.ranks | right.ranks, left.offset,
            mix(mix(1, left.order), right.order)};
  }

  void check_results(int rank) {
    const std::span blocks = problem_.task().ranks[rank].output;
    Memory& memory = memories_[problem_.buffer_index(Operand::output(rank, 0))];
    uint64_t end = 0;
    for (int block = 0; block < std::ssize(blocks); ++block) {
      const Origin origin = problem_.origin(rank, block);
      const Ranks expected = ~Ranks() >> (kMostCheckedRanks - origin.end + origin.first)
                                             << origin.first;
      memory.each(blocks[block].offset, blocks[block].bytes, [&](uint64_t at, const Symbol& found) {
        require(found.ranks == expected && found.offset == origin.offset + at, "byte ", at,
                " of block ", block, " is wrong on rank ", rank);
        if (problem_.task().pattern != Pattern::allreduce) return;
        require(orders_.try_emplace(at, found.order).first->second == found.order,
                "ranks reduce in different orders");
      });
      end = blocks[block].offset + blocks[block].bytes;
    }
    if (problem_.shares_buffer(rank)) return;
    memory.each(end, problem_.buffer_bytes(rank) - end, [&](uint64_t /*at*/, const Symbol& found) {
      require(found.ranks.none(), "rank ", rank, " is written to past its result");
    });
  }

  const Problem& problem_;
  std::span<const Plan> plans_;
  uint64_t chunk_bytes_;
  std::vector<uint64_t> done_;
  std::vector<Memory> memories_;
  std::map<std::pair<int, int>, std::deque<std::pair<Symbol, int>>> fifos_;
  std::map<std::pair<int, int>, int> senders_;
  std::map<std::pair<int, int>, int> ports_;
  std::map<uint64_t, uint64_t> orders_;
};

}  // namespace

std::string find_fault(const Problem& problem, std::span<const Plan> plans, uint64_t chunk_bytes) {
  try {
    Checker(problem, plans, chunk_bytes).check();
  } catch (const Error& fault) {
    return fault.what();
  }
  return {};
}

}  // namespace gpucoll::test
