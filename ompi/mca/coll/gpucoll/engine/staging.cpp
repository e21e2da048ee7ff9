#include "engine/staging.hpp"

#include "kernels/cpu/arithmetic.hpp"
#include "kernels/cpu/cpu.hpp"
#include "kernels/error.hpp"

namespace gpucoll {
namespace {

constexpr uint64_t kPinnedBytes = 4 * kMiB;
/// A mirror keeps its buffer's alignment up to this.
constexpr uint64_t kAlignment = 256;

}  // namespace

Staging::Staging(Process& process, const Call& call, Stream stream)
    : process_(process),
      stream_(stream),
      args_(call.args()),
      reduction_(call.reduction()),
      scales_result_(reduction_.scaling == Scaling::average &&
                     reduction_.reducer.element < GPUCOLL_F16),
      reads_output_(call.pattern() == Pattern::accumulate),
      inputs_(call.inputs()),
      outputs_(call.outputs()) {
  if (call.overruns())
    throw Error(Error::Kind::argument, "a buffer runs past the end of its allocation");
  const bool scales = reduction_.scaling != Scaling::none;
  if (scales) args_.op = process.catalogue.sum();
  const auto stage = [&](gpucoll_side& side, const Range& range, bool on_device) {
    if (side.buffer == process.services.in_place) return Mirror{};
    // Not even a pointer that MPI says to ignore is shown to the stock component.
    if (range.empty()) side.buffer = nullptr;
    if (range.empty() || !(on_device || scales)) return Mirror{};
    Mirror mirror = reflect(range);
    side.buffer = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(side.buffer) + mirror.shift);
    return mirror;
  };
  const Range sent = call.range(call.send());
  Range received = call.range(call.recv());
  const bool sends_from_device = call.send().home.on_device();
  const bool receives_on_device = call.recv().home.on_device();
  if (call.in_place()) {
    received.include(sent);
    input_mirror_ = output_mirror_ =
        stage(args_.recv, received, sends_from_device || receives_on_device);
  } else {
    input_mirror_ = stage(args_.send, sent, sends_from_device);
    output_mirror_ = stage(args_.recv, received, receives_on_device);
  }
  if (reduction_.takes_means() && !reads_output_) average_.emplace(process, call, args_);
}

Staging::Mirror Staging::reflect(const Range& range) {
  const uintptr_t begin = round_down(range.begin, kAlignment);
  // Stock reductions of pairs touch the padding after the last element.
  const Storage memory = map_private(range.end - begin + kAlignment);
  return {memory, static_cast<intptr_t>(reinterpret_cast<uintptr_t>(memory.get()) - begin)};
}

void Staging::load() {
  copy(inputs_, input_mirror_, true);
  if (average_) return average_->load();
  if (!scales_result_) scale(inputs_, input_mirror_);
  if (reads_output_) copy(outputs_, output_mirror_, true);
}

void Staging::store() {
  if (average_) average_->store();
  if (scales_result_) scale(outputs_, output_mirror_);
  copy(outputs_, output_mirror_, false);
}

void Staging::scale(std::span<const Piece> pieces, const Mirror& mirror) {
  if (reduction_.scaling == Scaling::none || pieces.empty()) return;
  Scale scale = reduction_.scale;
  if (scale.factor_at != nullptr) {
    Piece factor{reinterpret_cast<uintptr_t>(scale.factor_at), 1};
    process_.services.type.layout(args_.send.type, &factor.layout);
    factor.home = process_.backend->locate(std::exchange(scale.factor_at, nullptr));
    copy_through_pinned(factor, {reinterpret_cast<uintptr_t>(&scale.factor), false}, true);
  }
  for (const Piece& piece : pieces) {
    scale_on_host(reduction_.reducer.element, scale,
                  reinterpret_cast<void*>(piece.place(mirror.shift).origin), piece.bytes());
  }
}

void Staging::copy(std::span<const Piece> pieces, const Mirror& mirror, bool loading) {
  if (!mirror.memory) return;
  for (const Piece& piece : pieces) {
    if (piece.bytes() == 0) continue;
    const Place mirrored = piece.place(mirror.shift);
    if (piece.home.on_device()) {
      copy_through_pinned(piece, mirrored, loading);
    } else {
      const Place user = piece.place(0);
      copy_on_host(piece.transfer(loading ? user : mirrored, loading ? mirrored : user, 0,
                                  piece.bytes(), piece.host_runs()));
    }
  }
}

void Staging::copy_through_pinned(const Piece& piece, Place mirrored, bool loading) {
  std::unique_lock lock(process_.mutex);
  const std::shared_ptr<Endpoint> endpoint = process_.endpoint(piece.home);
  uint64_t room = kPinnedBytes;
  Storage pinned;
  try {
    pinned = endpoint->pool().take(Pool::Kind::pinned, std::min(piece.bytes(), room));
  } catch (const Error& error) {
    room = Pool::kReserveBytes;
    pinned = endpoint->pool().reserve();
    if (!pinned) throw;
    process_.warn_of_shortage(error.what());
  }
  const Run* device_runs = endpoint->runs_of(piece);
  lock.unlock();

  const Place user = piece.place(piece.home.alias);
  for (uint64_t begin = 0; begin < piece.bytes(); begin += room) {
    const uint64_t end = std::min(piece.bytes(), begin + room);
    const Place packed{reinterpret_cast<uintptr_t>(pinned.get()) - begin, false};
    if (!loading) copy_on_host(piece.transfer(mirrored, packed, begin, end, piece.host_runs()));

    const Transfer transfer =
        piece.transfer(loading ? user : packed, loading ? packed : user, begin, end, device_runs);
    lock.lock();
    endpoint->device().copy({&transfer, 1}, stream_);
    const std::unique_ptr<Marker> copied = endpoint->device().mark(stream_);
    lock.unlock();
    wait_for(copied);

    if (loading) copy_on_host(piece.transfer(packed, mirrored, begin, end, piece.host_runs()));
  }
}

}  // namespace gpucoll
