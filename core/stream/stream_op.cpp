#include "core/stream/stream_op.hpp"

namespace gpucoll {
namespace {

void require(bool holds, const char* error_message) {
  if (!holds) throw Error(Error::Kind::argument, error_message);
}

void check_rank(const Team& team, int rank) {
  if (rank >= 0 && rank < team.size()) return;
  throw Error(Error::Kind::argument, "there is no rank {} among {}", rank, team.size());
}

std::vector<Block> blocks_of(const Process& process, std::span<const Piece> pieces,
                             UserStream stream, Allocation& home) {
  constexpr uint64_t kMaxBytes = uint64_t{1} << 48;
  std::vector<Block> blocks;
  blocks.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    blocks.push_back({piece.first_byte() + piece.home.alias, piece.bytes(), piece.peer});
    if (piece.count == 0) continue;
    require(piece.layout.size > 0 && piece.count < kMaxBytes / piece.layout.size,
            "a count is too large, or its datatype is null");
    require(piece.contiguous(), "a stream call takes only datatypes without gaps");
    home = piece.home;
    require(home.on_device() || (piece.origin != 0 && process.backend->captures(stream)),
            "a stream call takes only device buffers");
    require(!home.shareable || home.holds(piece.first_byte(), piece.range().end),
            "a buffer runs past the end of its allocation");
  }
  return blocks;
}

/// A `Call` drops blocks without bytes, so it does not notice elements that have none.
void check_type(const Process& process, const Call::Side& side) {
  const std::span counts(side.given.wide_counts, side.given.wide_counts ? side.pieces : 0);
  if (side.pieces == 0 ||
      (side.given.count == 0 && std::ranges::count(counts, 0) == std::ssize(counts)))
    return;
  gpucoll_layout layout{};
  process.services.type.layout(side.given.type, &layout);
  require(layout.size > 0, "a datatype is null or empty");
}

uint64_t bytes_with(std::span<const Block> blocks, int peer) {
  const int block = find_block(blocks, peer, 0);
  return block < 0 ? 0 : blocks[block].bytes;
}

/// Sets the size from which the route is selected, which must be the same on all ranks.
void size_blocks(StreamOp& op) {
  const int rank = op.team->rank();
  const char* const mismatch = "a block is sent and received with different sizes";
  switch (op.signature.collective) {
    case coll_alltoallv:
      require(bytes_with(op.input, rank) == bytes_with(op.output, rank), mismatch);
      // No rank knows the others' blocks. On one node, a route for long blocks suits short ones
      // too.
      op.block_bytes = op.team->spans_nodes() ? SelectionKey::kUnknownBytes : 4 * kMiB;
      return;
    case coll_allgatherv:
      require(op.input[0].bytes == op.output[rank].bytes, mismatch);
      op.block_bytes = std::ranges::max(op.output, {}, &Block::bytes).bytes;
      return;
    case coll_reduce_scatter:
      op.block_bytes = std::ranges::max(op.input, {}, &Block::bytes).bytes;
      return;
    default:
      op.block_bytes = (op.input.empty() ? op.output : op.input)[0].bytes;
      require(op.output.empty() || op.output[0].bytes == op.block_bytes, mismatch);
  }
}

/// In place, the result of a Reduce_scatter would land on parts of the input that are not this
/// rank's. So it replaces the rank's own part, and is then moved to the front. Where those two
/// overlap, that takes several copies in a row.
void move_result_afterwards(StreamOp& op) {
  constexpr uint64_t kMaxCopies = 1024;
  uint64_t before = 0;
  uint64_t distance = 0;
  for (int rank = 0; rank < std::ssize(op.input); before += op.input[rank++].bytes) {
    // All ranks check all blocks, so that all of them fail.
    require(before == 0 || op.input[rank].bytes <= kMaxCopies * before,
            "in place, no block may be over 1024 times as long as the blocks before it");
    if (rank == op.team->rank()) distance = before;
  }
  Block& result = op.output[0];
  for (uint64_t done = 0; distance > 0 && done < result.bytes; done += distance) {
    const uintptr_t front = result.offset + done;
    op.afterwards.push_back(Piece{}.transfer({front + distance, false}, {front, false}, 0,
                                             std::min(distance, result.bytes - done), nullptr));
  }
  result.offset += distance;
}

}  // namespace

std::optional<StreamOp> describe_collective(const std::shared_ptr<Team>& team,
                                            const gpucoll_args& args, UserStream stream) {
  const Process& process = team->process();
  const Shape& shape = team->shape_for(args.collective);
  if (shape.comm.remote_size > 0)
    throw Error(Error::Kind::argument, "a stream call takes no intercommunicator");
  check_rank(*team, args.root);
  const Call call = process.describe(shape, args);
  if (call.is_empty() || !is_regular(args.collective)) {
    check_type(process, call.send());
    check_type(process, call.recv());
  }
  if (call.is_empty()) return std::nullopt;

  StreamOp op{StreamOp::Kind::collective, team,        stream, call.signature(),
              call.reduction(),           call.bytes()};
  if (args.op != nullptr) {
    const gpucoll_type_services& types = process.services.type;
    const Reducer reducer = op.reduction.reducer;
    const bool own_op = types.user_function(args.op) != nullptr;
    const bool own_type = types.element(args.send.type) == GPUCOLL_NO_ELEMENT;
    require(call.has_kernel() && (own_op || (own_type ? reducer.op <= GPUCOLL_MAX
                                                      : types.admits(args.op, args.send.type))),
            "no kernel has this operation on this datatype");
  }
  op.input = blocks_of(process, call.inputs(), stream, op.homes[0]);
  op.output = blocks_of(process, call.outputs(), stream, op.homes[1]);
  require(!call.spans_contexts(), "the buffers lie on different GPUs");
  // A rank without data in an Alltoallv still takes part in the communicator's set-up.
  if (op.input.empty() && op.output.empty() && is_regular(args.collective)) return std::nullopt;
  size_blocks(op);
  op.overwrites_input = call.in_place() && call.pattern() == Pattern::exchange;
  if (call.in_place() && call.pattern() == Pattern::reduce_scatter) move_result_afterwards(op);
  return op;
}

std::optional<StreamOp> describe_message(const std::shared_ptr<Team>& team,
                                         const gpucoll_side& side, bool sends, int peer,
                                         UserStream stream) {
  const Process& process = team->process();
  if (peer == process.services.proc_null) return std::nullopt;
  check_rank(*team, peer);
  if (side.count == 0) return std::nullopt;
  Piece piece{reinterpret_cast<uintptr_t>(side.buffer), side.count, side.type, {}, peer};
  process.services.type.layout(side.type, &piece.layout);
  piece.home = process.backend->locate(reinterpret_cast<const void*>(piece.first_byte()));
  StreamOp op{StreamOp::Kind::message, team, stream};
  (sends ? op.input : op.output) = blocks_of(process, {&piece, 1}, stream, op.homes[0]);
  op.bytes = op.block_bytes = piece.bytes();
  return op;
}

}  // namespace gpucoll
