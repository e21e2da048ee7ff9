#include "core/mpi/buffer.hpp"

#include "backends/cpu/cpu.hpp"

namespace gpucoll {

Buffer::Buffer(std::vector<Piece> pieces, bool padded)
    : pieces_(std::move(pieces)), padded_(padded) {
  for (const Piece& piece : pieces_) {
    range_.include(piece.range());
    if (!home_.on_device() || piece.home.migrates) home_ = piece.home;
  }
}

uint64_t Buffer::block_bytes(const Piece& piece) const {
  return padded_ ? piece.count * piece.layout.extent : piece.bytes();
}

uint64_t Buffer::aligned_bytes(const Piece& piece) const {
  return round_up(block_bytes(piece), sizeof(Pack));
}

bool Buffer::touches_host() const {
  return std::ranges::any_of(
      pieces_, [](const Piece& piece) { return piece.bytes() != 0 && !piece.home.on_device(); });
}

bool Buffer::usable() const {
  return !touches_host() && std::ranges::all_of(pieces_, [&](const Piece& piece) {
    return piece.contiguous() && block_bytes(piece) == piece.bytes();
  });
}

bool Buffer::shareable() const {
  return range_.empty() || (home_.shareable && home_.holds(range_.begin, range_.end));
}

uint64_t Buffer::largest_block_bytes() const {
  uint64_t largest = 0;
  for (const Piece& piece : pieces_) largest = std::max(largest, block_bytes(piece));
  return largest;
}

void Buffer::use_copy(Process& process, DeviceContext& device_context, Pool::Kind kind) {
  uint64_t bytes = 0;
  for (const Piece& piece : pieces_) {
    bytes += aligned_bytes(piece);
    if (piece.home.on_device())
      device_context.runs_of(piece);  // allocates now, while the vote can still report a failure
  }
  if (bytes == 0) return;
  copy_ = device_context.pool().take(kind, bytes);
  range_.begin = reinterpret_cast<uintptr_t>(copy_.get());
  range_.end = range_.begin + bytes;
  home_ = kind == Pool::Kind::device ? process.backend->locate(copy_.get()) : Allocation{};
}

bool Buffer::is_in_place(const Backend& backend) const {
  if (range_.empty()) return true;
  const Allocation now = backend.locate(reinterpret_cast<const void*>(range_.begin));
  return now.id == home_.id && now.context == home_.context;
}

bool Buffer::relocate(const Backend& backend) {
  if (copy_ || range_.empty()) return false;
  const Allocation now = backend.locate(reinterpret_cast<const void*>(range_.begin));
  if (now.id == home_.id) return false;
  if (now.context != home_.context || (now.shareable && !now.holds(range_.begin, range_.end)))
    throw Error(Error::Kind::argument, "a buffer of a persistent request has been freed");
  home_ = now;
  return true;
}

BufferExport Buffer::describe(std::span<Block> blocks) const {
  uint64_t packed = 0;
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const Piece& piece = pieces_[i];
    const bool own_place = !copy_ && piece.bytes() != 0;
    blocks[i] = {own_place ? piece.first_byte() - range_.begin : packed, block_bytes(piece),
                 piece.peer};
    packed += aligned_bytes(piece);
  }
  return {0, range_.begin - home_.base, 0, static_cast<uint32_t>(pieces_.size())};
}

bool Buffer::move(DeviceContext& device_context, Stream stream, bool packing,
                  std::span<const uintptr_t> targets) const {
  if (!copy_) return false;
  std::vector<Transfer> transfers;
  uintptr_t next = base();
  for (const Piece& piece : pieces_) {
    const Place user = piece.place(piece.home.alias);
    if (!targets.empty()) next = targets[&piece - pieces_.data()];
    const Place copy{std::exchange(next, next + aligned_bytes(piece)), padded_ && user.spread};
    const auto transfer = [&](uint64_t begin, uint64_t end, const Run* runs) {
      return piece.transfer(packing ? user : copy, packing ? copy : user, begin, end, runs);
    };
    if (piece.bytes() == 0) continue;
    if (!piece.home.on_device()) {
      copy_on_host(transfer(0, piece.bytes(), piece.host_runs()));
      continue;
    }
    // A tail shorter than a pack is copied separately, so that the rest can use wide accesses.
    const uint64_t body = user.spread ? piece.bytes() : round_down(piece.bytes(), sizeof(Pack));
    if (body > 0) transfers.push_back(transfer(0, body, device_context.runs_of(piece)));
    if (body < piece.bytes()) transfers.push_back(transfer(body, piece.bytes(), nullptr));
  }
  device_context.device().copy(transfers, stream);
  return !transfers.empty();
}

}  // namespace gpucoll
