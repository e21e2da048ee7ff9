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

/// The pieces of one side are consecutive, so the first and the last show whether all of them fit.
std::vector<Block> blocks_of(const Process& process, std::span<const Piece> pieces,
                             UserStream stream, Allocation& home) {
  constexpr uint64_t kMaxBytes = uint64_t{1} << 48;
  std::vector<Block> blocks;
  blocks.reserve(pieces.size());
  for (const Piece& piece : pieces) {
    require(piece.layout.size > 0 && piece.count < kMaxBytes / piece.layout.size,
            "a count is too large, or its datatype is null");
    require(piece.contiguous(), "a stream call takes only datatypes without gaps");
    blocks.push_back({piece.first_byte() + piece.home.alias, piece.bytes(), piece.peer});
  }
  if (pieces.empty()) return blocks;
  home = pieces.front().home;
  require(home.on_device() || (pieces.front().origin != 0 && process.backend->captures(stream)),
          "a stream call takes only device buffers");
  require(!home.shareable || home.holds(pieces.front().first_byte(), pieces.back().range().end),
          "a buffer runs past the end of its allocation");
  return blocks;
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
  if (call.is_empty()) {
    const auto counts = [](const Call::Side& side) {
      return side.pieces > 0 && side.given.count > 0;
    };
    require(!counts(call.send()) && !counts(call.recv()), "a datatype is null or empty");
    return std::nullopt;
  }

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
  if (op.input.empty() && op.output.empty()) return std::nullopt;
  op.block_bytes = (op.input.empty() ? op.output : op.input)[0].bytes;
  require(op.output.empty() || op.output[0].bytes == op.block_bytes,
          "a block is sent and received with different sizes");

  op.overwrites_input = call.in_place() && call.pattern() == Pattern::exchange;
  // In place, the result would land on parts of the input that are not this rank's.
  if (call.in_place() && call.pattern() == Pattern::reduce_scatter && team->rank() > 0) {
    const uintptr_t front = std::exchange(op.output[0].offset, op.input[team->rank()].offset);
    op.afterwards =
        Piece{}.transfer({op.output[0].offset, false}, {front, false}, 0, op.block_bytes, nullptr);
  }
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
