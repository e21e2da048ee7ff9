#include "tests/unit/harness/problem.hpp"

namespace gpucoll::test {
namespace {

uint64_t end_of(std::span<const Block> blocks) {
  return blocks.empty() ? 0 : blocks.back().offset + blocks.back().bytes;
}

void append(std::vector<Block>& blocks, uint64_t bytes, int peer) {
  blocks.push_back({end_of(blocks), bytes, peer});
}

}  // namespace

Problem::Problem(Draw& draw, Pattern pattern, int ranks, uint64_t max_bytes, uint64_t unit,
                 bool in_place, Blocks blocks)
    : in_place_(in_place),
      blocks_(blocks),
      inputs_(ranks),
      outputs_(ranks),
      task_{pattern, 0, ranks, 0, {}} {
  const bool rooted =
      pattern == Pattern::reduce || pattern == Pattern::bcast || pattern == Pattern::scatter;
  const int root = task_.root = rooted ? draw.between(0, ranks - 1) : 0;
  const uint64_t max_units = max_bytes / unit;
  const Block whole{0, max_units * unit, 0};
  const bool even = draw.percent(50);
  for (int rank = 0; rank < ranks; ++rank) {
    const bool empty =
        blocks == Blocks::sparse ? draw.between(0, ranks / 16) > 0 : !even && draw.percent(20);
    append(shares_, empty ? 0 : even ? whole.bytes : draw.bits() % max_units * unit, rank);
  }

  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<Block>& input = inputs_[rank];
    std::vector<Block>& output = outputs_[rank];
    const Block share{0, shares_[rank].bytes, root};
    switch (pattern) {
      case Pattern::exchange:
        for (int peer = 0; blocks == Blocks::alltoall && peer < ranks; ++peer)
          append(input, whole.bytes, peer);
        output = input;
        break;
      case Pattern::bcast: (rank == root ? input : output) = {whole}; break;
      case Pattern::allgather: input = {in_place ? shares_[rank] : share}; break;
      case Pattern::reduce_scatter:
      case Pattern::scatter: output = {share}; break;
      default:
        input = {whole};
        if (pattern == Pattern::reduce ? rank == root : pattern != Pattern::exscan || rank > 0) {
          output = {whole};
        }
    }
  }
  if (pattern == Pattern::exchange && blocks != Blocks::alltoall) draw_edges(draw, max_units, unit);
  for (int rank = 0; rank < ranks; ++rank) {
    const bool scatters =
        pattern == Pattern::reduce_scatter || (pattern == Pattern::scatter && rank == root);
    buffers_.push_back({scatters ? shares_ : inputs_[rank],
                        pattern == Pattern::allgather ? shares_ : outputs_[rank]});
  }
  task_.all = buffers_;
}

/// In place it is an Alltoallv. Otherwise it is any graph, whose edges may repeat.
void Problem::draw_edges(Draw& draw, uint64_t max_units, uint64_t unit) {
  const int ranks = static_cast<int>(inputs_.size());
  const auto join = [&](int from, int to, uint64_t bytes) {
    append(inputs_[from], bytes, to);
    append(outputs_[to], bytes, from);
  };
  const int max_edges = in_place_ ? 1 : draw.among({1, 1, 6});
  const auto next = [&](int to) {
    return to + (blocks_ == Blocks::sparse ? draw.between(1, ranks / 8) : 1);
  };
  for (int from = 0; from < ranks; ++from) {
    for (int to = next(in_place_ ? from - 1 : -1); to < ranks; to = next(to)) {
      for (int edges = draw.between(0, max_edges); edges > 0; --edges) {
        const uint64_t bytes = (1 + draw.bits() % max_units) * unit;
        join(from, to, bytes);
        if (in_place_ && to != from) join(to, from, bytes);
      }
    }
  }
}

Origin Problem::origin(int rank, int block) const {
  const int ranks = task_.size;
  const auto from = [&](int sender, const Block& sent) {
    return Origin{sender, sender + 1, sent.offset};
  };
  switch (task_.pattern) {
    case Pattern::bcast: return from(task_.root, inputs_[task_.root][0]);
    case Pattern::allgather: return from(block, inputs_[block][0]);
    case Pattern::scatter: return from(task_.root, shares_[rank]);
    case Pattern::reduce_scatter: return {0, ranks, shares_[rank].offset};
    case Pattern::scan: return {0, rank + 1, 0};
    case Pattern::exscan: return {0, rank, 0};
    case Pattern::exchange: break;
    default: return {0, ranks, 0};
  }
  const int sender = outputs_[rank][block].peer;
  if (blocks_ == Blocks::alltoall) return from(sender, inputs_[sender][rank]);
  auto earlier = std::ranges::count(std::span(outputs_[rank]).first(block), sender, &Block::peer);
  return from(sender, *std::ranges::find_if(inputs_[sender], [&](const Block& sent) {
                return sent.peer == rank && earlier-- == 0;
              }));
}

/// The engine gives the other ranks of a Reduce_scatter a separate output.
bool Problem::shares_buffer(int rank) const {
  return in_place_ && task_.pattern != Pattern::scatter &&
         (task_.pattern != Pattern::reduce_scatter || rank == 0);
}

int Problem::buffer_index(const Operand& operand) const {
  if (operand.kind == Operand::Kind::scratch) return 3 * operand.rank + 2;
  const bool apart = operand.kind == Operand::Kind::output && !shares_buffer(operand.rank);
  return 3 * operand.rank + (apart ? 1 : 0);
}

uint64_t Problem::largest_block_bytes() const {
  uint64_t largest = 0;
  for (const Buffers& buffers : buffers_) {
    for (const Block& block : buffers.input) largest = std::max(largest, block.bytes);
  }
  return largest;
}

uint64_t Problem::buffer_bytes(int rank) const {
  return std::max(end_of(buffers_[rank].input), end_of(buffers_[rank].output));
}

}  // namespace gpucoll::test
