#include "core/mpi/staging/staging.hpp"

#include "backends/cpu/arithmetic.hpp"
#include "core/mpi/staging/host_copy.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

/// A mirror has the same address as its buffer modulo this value, which preserves alignment.
constexpr uint64_t kAlignment = 256;

}  // namespace

Staging::Staging(Process& process, const Call& call, Stream stream, bool on_every_rank)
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
  if (scales) args_.op = process.op_registry.sum();
  if (on_every_rank && reduction_.reducer != Reducer{}) {
    const std::lock_guard lock(process.mutex);
    void* op = process.services.type.host_op(static_cast<gpucoll_operator>(reduction_.reducer.op));
    if (op != nullptr) args_.op = op;
  }
  const auto stage = [&](gpucoll_side& side, const Range& range, bool on_device) {
    if (side.buffer == process.services.in_place) return Mirror{};
    // The stock component must see no device pointer, not even one that MPI tells it to ignore.
    if (range.empty()) side.buffer = nullptr;
    if (range.empty() || !(on_device || scales)) return Mirror{};
    Mirror mirror = make_mirror(call, range);
    side.buffer = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(side.buffer) + mirror.shift);
    return mirror;
  };
  const bool sends_from_device = call.send().home.on_device();
  const bool receives_on_device = call.recv().home.on_device();
  const auto pack_if_gapped = [&](gpucoll_side& given, const Call::Side& side,
                                  std::span<const Piece> pieces) {
    const bool gapped = given.displacements != nullptr || given.wide_displacements != nullptr ||
                        !std::ranges::all_of(pieces, &Piece::contiguous);
    if (args_.op == nullptr && side.home.on_device() && gapped)
      packed_types_.emplace_back(process.services, given, side.pieces);
  };
  // The root of a Bcast has only an input, which lies in the receive arguments.
  const bool only_input = call.in_place() && call.recv().pieces == 0;
  if (!call.in_place()) pack_if_gapped(args_.send, call.send(), inputs_);
  pack_if_gapped(args_.recv, only_input ? call.send() : call.recv(),
                 only_input ? inputs_ : outputs_);

  const Call mirrored(process.services, process.op_registry, nullptr, call.shape(), args_);
  const Range sent = mirrored.range(mirrored.send());
  Range received = mirrored.range(mirrored.recv());
  const std::vector mirrored_inputs = mirrored.inputs();
  const std::vector mirrored_outputs = mirrored.outputs();
  if (call.in_place()) {
    received.include(sent);
    input_mirror_ = output_mirror_ =
        stage(args_.recv, received, sends_from_device || receives_on_device);
  } else {
    input_mirror_ = stage(args_.send, sent, sends_from_device);
    output_mirror_ = stage(args_.recv, received, receives_on_device);
  }
  const auto place = [](Mirror& mirror, std::span<const Piece> pieces, bool mixed) {
    mirror.mixed = mixed;
    for (const Piece& piece : pieces) mirror.places.push_back(piece.place(mirror.shift));
  };
  place(input_mirror_, mirrored_inputs, call.send().mixed);
  place(output_mirror_, mirrored_outputs, call.recv().mixed);
  if (reduction_.takes_means() && !reads_output_) average_.emplace(process, call, args_);
}

/// The copy engine fills pinned memory at the link's rate, and the pool's has no page faults left.
/// A persistent request may outlive the pool's device, and gaps would take up pinned pages.
Storage Staging::take_pinned(const Call& call, uint64_t bytes) try {
  constexpr uint64_t kMaxPinnedBytes = 256 * kMiB;
  if (call.context() == 0 || args_.form == GPUCOLL_PERSISTENT ||
      bytes > std::min(kMaxPinnedBytes, 2 * call.bytes() + 64 * kKiB))
    return nullptr;
  const std::lock_guard lock(process_.mutex);
  if (!device_context_) device_context_ = process_.try_device_context(call.home());
  return device_context_ ? device_context_->pool().take(Pool::Kind::pinned, bytes) : nullptr;
} catch (const Error&) {
  return nullptr;
}

Staging::Mirror Staging::make_mirror(const Call& call, const Range& range) {
  const uintptr_t begin = round_down(range.begin, kAlignment);
  // The extra bytes are for stock MINLOC and MAXLOC, which touch the last element's padding.
  const uint64_t bytes = range.end - begin + kAlignment;
  Storage memory = take_pinned(call, bytes);
  if (!memory) memory = map_private(bytes);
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
    run_copy(process_,
             {factor, false, {reinterpret_cast<uintptr_t>(&scale.factor), false}, true, stream_});
  }
  for (const Piece& piece : pieces) {
    scale_on_host(reduction_.reducer.element, scale,
                  reinterpret_cast<void*>(piece.place(mirror.shift).origin), piece.bytes());
  }
}

void Staging::copy(std::span<const Piece> pieces, const Mirror& mirror, bool loading) {
  if (!mirror.memory) return;
  for (size_t i = 0; i < pieces.size(); ++i)
    run_copy(process_, {pieces[i], mirror.mixed, mirror.places[i], loading, stream_});
}

}  // namespace gpucoll
