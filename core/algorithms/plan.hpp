// A plan is one rank's part in a collective, as a list of steps.
//
// Every step reads its sources, reduces them in the order given if there are several, and writes
// the result to each destination. The executor cuts steps into chunks and runs the whole list once
// per chunk, so the number of steps does not depend on the size of the message.
#pragma once

#include <span>
#include <vector>

#include "kernels/program/nvls_buffer.hpp"

namespace gpucoll {

/// How a collective's data flows. Several MPI collectives may share a pattern.
enum class Pattern : uint8_t {
  allreduce,       ///< one input block, one output block
  reduce,          ///< one input block; one output block at the root
  bcast,           ///< one input block at the root, one output block elsewhere
  allgather,       ///< one input block, an output block per rank
  reduce_scatter,  ///< an input block per rank, one output block
  scan,            ///< one input block, one output block
  exscan,          ///< like scan, with no output block at rank 0
  exchange,    ///< the k-th input block for a peer becomes that peer's k-th output block from us
  scatter,     ///< an exchange in which only the root sends
  accumulate,  ///< no peers: the input block is reduced into the output block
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
    signal,       ///< a FIFO without data, which synchronizes access to a slot of the NVLS buffer
    nvls_buffer,  ///< the next slot of an area in this rank's own NVLS buffer
    multicast,    ///< that slot on all local ranks: a read reduces them, and a write goes to each
    bound_multicast,  ///< like `multicast`, but in application buffers that are bound to NVLS
  };

  Kind kind;
  int rank;         ///< the buffer's owner, or the other end of the FIFO
  uint64_t offset;  ///< into the buffer
  int port;         ///< the FIFO's number among those that end at the receiver, or the area's
  int ranks = 1;    ///< how many ranks' inputs a source has summed already. Averages need it

  static Operand input(int rank, uint64_t offset) { return {Kind::input, rank, offset, 0}; }
  static Operand output(int rank, uint64_t offset) { return {Kind::output, rank, offset, 0}; }
  static Operand scratch(int rank, uint64_t offset) { return {Kind::scratch, rank, offset, 0}; }
  static Operand fifo(int peer, int port = 0) { return {Kind::fifo, peer, 0, port}; }
  static Operand signal(int peer) { return {Kind::signal, peer, 0, 0}; }
  static Operand nvls_buffer(int rank, int area) { return {Kind::nvls_buffer, rank, 0, area}; }
  static Operand multicast(int rank, int area) { return {Kind::multicast, rank, 0, area}; }
  static Operand bound_multicast(int rank, uint64_t offset) {
    return {Kind::bound_multicast, rank, offset, 0};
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
  uint8_t lag;  ///< the step runs this many chunks late, so that its data has already arrived
  /// Steps of different channel groups begin on different channels, so that short steps run side by
  /// side. Both ends of a FIFO must name the same group.
  uint8_t channel_group;
  bool chained;    ///< zero-copy only: the step may take a chunk only after the previous step
  bool completes;  ///< the result is the reduction of all ranks, in rank order
};

struct Plan {
  std::vector<Step> steps;
  std::vector<Operand> operands;
  /// The peers whose buffers or NVLS buffer this rank accesses, or that access this rank's.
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

  /// Adds a copy between buffers, or extends the last step if the copy continues that step.
  void copy(uint64_t bytes, const Operand& source, const Operand& destination) {
    const auto continues = [&](std::span<const Operand> last, const Operand& next) {
      return last.size() == 1 && last[0].kind == next.kind &&
             last[0].offset + steps.back().bytes == next.offset;
    };
    if (!steps.empty() && continues(sources(steps.back()), source) &&
        continues(destinations(steps.back()), destination)) {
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
  /// Copies field by field, because a wide load of fields that were just stored one by one defeats
  /// the CPU's store forwarding, and a plan is built for every call.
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
