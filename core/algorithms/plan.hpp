// A plan: one rank's part in a collective, as a list of steps.
//
// Every step reads its sources, reduces them in the order given if there are several, and writes
// the result to each destination. The executor cuts steps into chunks and runs the whole list once
// per chunk, so the number of steps does not depend on the size of the message.
#pragma once

#include <span>
#include <vector>

#include "kernels/program/nvls_buffer.hpp"

namespace gpucoll {

/// How data flows. Several MPI collectives share a pattern.
enum class Pattern : uint8_t {
  allreduce,       ///< one input block, one output block
  reduce,          ///< one input block; one output block at the root
  bcast,           ///< one input block at the root, one output block elsewhere
  allgather,       ///< one input block, an output block per rank
  reduce_scatter,  ///< an input block per rank, one output block
  scan,            ///< one input block, one output block
  exscan,          ///< like scan, with no output block at rank 0
  exchange,        ///< the k-th input block for a peer is its k-th output block from this rank
  scatter,         ///< an exchange in which only the root sends
  accumulate,      ///< no peers: the input block is reduced into the output block
};

/// A contiguous part of a rank's input or output.
struct Block {
  uint64_t offset;
  uint64_t bytes;
  int peer;  ///< the other end in an exchange
};

struct Buffers {
  std::span<const Block> input;
  std::span<const Block> output;
};

struct Operand {
  enum class Kind : uint8_t {
    input,
    output,
    scratch,
    fifo,
    signal,  ///< a FIFO without data. It says that a window's slot is full, and its credit free
    nvls_buffer,  ///< the next slot of an area, in this rank's own memory
    multicast,    ///< the same on all of the node's ranks: read as their reduction, written to each
    everywhere,   ///< likewise, but a place in buffers that are bound to the switch
  };

  Kind kind;
  int rank;         ///< whose buffer, or the other end of the FIFO
  uint64_t offset;  ///< into the buffer
  int port;         ///< which of the FIFOs that end at the receiver this is, or the `Area`
  int ranks = 1;    ///< of a source that is reduced: how many ranks' inputs it holds already

  static Operand input(int rank, uint64_t offset) { return {Kind::input, rank, offset, 0}; }
  static Operand output(int rank, uint64_t offset) { return {Kind::output, rank, offset, 0}; }
  static Operand scratch(int rank, uint64_t offset) { return {Kind::scratch, rank, offset, 0}; }
  static Operand fifo(int peer, int port = 0) { return {Kind::fifo, peer, 0, port}; }
  static Operand signal(int peer) { return {Kind::signal, peer, 0, 0}; }
  static Operand nvls_buffer(int rank, Area area) { return {Kind::nvls_buffer, rank, 0, area}; }
  static Operand multicast(int rank, Area area) { return {Kind::multicast, rank, 0, area}; }
  static Operand everywhere(int rank, uint64_t offset) {
    return {Kind::everywhere, rank, offset, 0};
  }

  [[nodiscard]] Operand holding(int count) const { return {kind, rank, offset, port, count}; }

  [[nodiscard]] bool is_switched() const { return kind >= Kind::multicast; }
  [[nodiscard]] bool is_buffer() const { return kind < Kind::fifo; }
  [[nodiscard]] bool is_fifo() const { return kind == Kind::fifo; }
  [[nodiscard]] bool is_signal() const { return kind == Kind::signal; }
};

struct Step {
  uint64_t bytes;
  uint32_t first_operand;
  uint8_t sources;
  uint8_t destinations;
  uint8_t lag;  ///< runs this many chunks behind, so that it finds its data already there
  /// Over FIFOs, steps of different channel groups begin on different channels, so that short ones
  /// run side by side. It is the same at both ends of a FIFO.
  uint8_t channel_group;
  bool chained;    ///< on mapped buffers: must see each chunk after the previous step has
  bool completes;  ///< its result is the reduction of all ranks, in rank order
};

struct Plan {
  std::vector<Step> steps;
  std::vector<Operand> operands;
  /// Peers whose buffers or window this rank touches, or that touch its own.
  std::vector<int> partners;
  uint64_t scratch_bytes = 0;

  void clear() {
    steps.clear();
    operands.clear();
    partners.clear();
    scratch_bytes = 0;
  }

  /// Begins a step. Name all of its sources, then its destinations.
  Plan& step(uint64_t bytes, int lag = 0) {
    Step& next = steps.emplace_back();
    next.bytes = bytes;
    next.first_operand = operands.size();
    next.lag = lag;
    return *this;
  }

  Plan& from(const Operand& source) {
    add(source);
    ++steps.back().sources;
    return *this;
  }

  Plan& to(const Operand& destination) {
    add(destination);
    ++steps.back().destinations;
    return *this;
  }

  /// A step between buffers, or more of the last one if it goes on where that ends.
  void copy(uint64_t bytes, const Operand& source, const Operand& destination) {
    const auto goes_on = [&](std::span<const Operand> last, const Operand& next) {
      return last.size() == 1 && last[0].kind == next.kind &&
             last[0].offset + steps.back().bytes == next.offset;
    };
    if (!steps.empty() && goes_on(sources(steps.back()), source) &&
        goes_on(destinations(steps.back()), destination)) {
      steps.back().bytes += bytes;
    } else if (bytes > 0) {
      step(bytes).from(source).to(destination);
    }
  }

  Plan& channel_group(int channel_group) {
    steps.back().channel_group = channel_group;
    return *this;
  }

  Plan& chained() {
    steps.back().chained = true;
    return *this;
  }

  Plan& completes() {
    steps.back().completes = true;
    return *this;
  }

  [[nodiscard]] std::span<const Operand> sources(const Step& step) const {
    return std::span(operands).subspan(step.first_operand, step.sources);
  }

  [[nodiscard]] std::span<const Operand> destinations(const Step& step) const {
    return std::span(operands).subspan(step.first_operand + step.sources, step.destinations);
  }

 private:
  /// Field by field: a whole copy of what has just been stored in parts stalls the CPU, and a plan
  /// is built for every call.
  void add(const Operand& operand) {
    Operand& next = operands.emplace_back();
    next.kind = operand.kind;
    next.rank = operand.rank;
    next.offset = operand.offset;
    next.port = operand.port;
    next.ranks = operand.ranks;
  }
};

}  // namespace gpucoll
