#include "tests/differential/trial.hpp"

#include <cstring>
#include <iostream>

#include "core/tuning/override.hpp"
#include "tests/differential/call.hpp"
#include "tests/support/gpu.hpp"
#include "tests/support/memory.hpp"
#include "tests/support/probe.hpp"
#include "util/error.hpp"

namespace gpucoll::test {
namespace {

/// A side's buffer, in a random kind of memory and at a random alignment.
class Placed {
 public:
  Placed(Draw& own, RandomCall& call, const Side& side, bool may_be_host)
      : kind_(may_be_host && own.percent(40) ? own.among({Memory::host, Memory::pinned})
              : call.invites_zero_copy || own.percent(75) ? Memory::device
                                                          : own.among(kDeviceKinds)),
        memory_(allocate(side.bytes + kMaxShift, kind_)),
        begin_(static_cast<std::byte*>(memory_.get()) + draw_shift(own, call)),
        bottom_(!call.reduction && own.percent(8)),
        relative_(side),
        side_(bottom_ ? side.absolute(call.types, begin_ + side.origin) : side) {}

  /// Frees the memory and allocates as much again. Returns whether the address has changed.
  bool reallocate(Types& types) {
    const std::byte* old = begin_;
    const ptrdiff_t shift = begin_ - static_cast<std::byte*>(memory_.get());
    memory_.reset();
    memory_ = allocate(side_.bytes + kMaxShift, kind_);
    begin_ = static_cast<std::byte*>(memory_.get()) + shift;
    if (bottom_ && begin_ != old) side_ = relative_.absolute(types, begin_ + relative_.origin);
    return begin_ != old;
  }

  [[nodiscard]] Operands operands(bool in_place) const {
    return {side_, in_place ? MPI_IN_PLACE : bottom_ ? MPI_BOTTOM : begin_ + side_.origin};
  }

  void write(const Bytes& bytes) const { copy_bytes(begin_, bytes.data(), bytes.size()); }

  [[nodiscard]] Bytes read() const {
    Bytes bytes(side_.bytes);
    copy_bytes(bytes.data(), begin_, bytes.size());
    return bytes;
  }

  [[nodiscard]] std::string describe() const {
    return fmt::format("{} bytes of {}+{}{}", side_.bytes, name_of(kind_),
                       begin_ - static_cast<std::byte*>(memory_.get()),
                       bottom_ ? " from MPI_BOTTOM" : "");
  }

 private:
  static constexpr int kMaxShift = 64;

  /// A reduction's operands are aligned as their type requires.
  static int draw_shift(Draw& own, const RandomCall& call) {
    const auto extent = static_cast<int>(call.reduction ? Bounds(call.reduction->type).extent : 1);
    const int unit = std::min(extent, 8);
    return own.percent(50) ? 0 : own.between(0, kMaxShift / unit) * unit;
  }

  Memory kind_;
  std::shared_ptr<void> memory_;
  std::byte* begin_;
  bool bottom_;
  const Side& relative_;
  Side side_;
};

/// Runs `work` beside a kernel on another stream, and returns whether it waited for that kernel.
template <class Work>
bool waits_for_other_kernel([[maybe_unused]] Draw& own, [[maybe_unused]] bool wanted, Work work) {
#ifdef GPUCOLL_WITH_CUDA
  if (wanted && on_gpu()) {
    const gpu::ResidentKernel kernel(own.percent(50) ? cudaStreamNonBlocking : cudaStreamDefault);
    work();
    return !kernel.running();
  }
#endif
  work();
  return false;
}

Bytes draw_contents(Draw& own, const RandomCall& call, const Side& side) {
  Bytes bytes(side.bytes + sizeof(uint64_t));
  for (size_t at = 0; at < side.bytes; at += sizeof(uint64_t)) {
    const uint64_t bits = own.bits();
    std::memcpy(&bytes[at], &bits, sizeof bits);
  }
  bytes.resize(side.bytes);
  if (call.reduction && call.reduction->make_operand != nullptr) {
    const MPI_Aint extent = Bounds(call.reduction->type).extent;
    for (int i = 0; i < side.displacements.back(); ++i) {
      call.reduction->make_operand(&bytes[side.origin + i * extent]);
    }
  }
  return bytes;
}

/// Takes a reduction's result from `after`, and the rest from `before`. Stock components also write
/// to the padding of pairs, and use what is not the result as scratch.
Bytes only_result(const RandomCall& call, const Bytes& after, Bytes before) {
  MPI_Datatype type = call.reduction->type;
  MPI_Sendrecv(&after[call.recv.origin], call.result_count, type, 0, 0, &before[call.recv.origin],
               call.result_count, type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  return before;
}

/// Runs the call on the stock component, and returns the expected receive buffer.
Bytes run_on_stock(const RandomCall& call, const Bytes& sent, Bytes before) {
  const auto run = [&](const Side& send, Bytes input, const Side& recv, Bytes output) {
    call.collective.invoke(call, {send, call.send_in_place ? MPI_IN_PLACE : &input[send.origin]},
                           {recv, call.recv_in_place ? MPI_IN_PLACE : &output[recv.origin]},
                           Form::blocking, nullptr);
    return output;
  };
  if (call.reduction) return only_result(call, run(call.send, sent, call.recv, before), before);
  // Packed first, since Open MPI 5.0 garbles some datatypes where it cuts a message into fragments.
  call.recv.unpack(run(call.send.flattened(), call.send.pack(sent), call.recv.flattened(),
                       call.recv.pack(before)),
                   before);
  return before;
}

std::string difference(const char* which, const Side& side, const Bytes& actual,
                       const Bytes& expected) {
  if (std::memcmp(actual.data(), expected.data(), actual.size()) == 0) return {};
  const auto [ours, theirs] = std::ranges::mismatch(actual, expected);
  return fmt::format("byte {} of the {} buffer is {}, not {}; ",
                     ours - actual.begin() - static_cast<ptrdiff_t>(side.origin), which,
                     std::to_integer<int>(*ours), std::to_integer<int>(*theirs));
}

void draw_settings(Draw& shared, const TrialOptions& options) {
  gpucoll_settings& chosen = settings();
  chosen.stats = true;
  chosen.algorithm = shared.percent(40) ? 0 : shared.between(1, kAlgorithmNames.size() - 1);
  const int nvls = chosen.nvls == GPUCOLL_NVLS_EMULATE ? 80 : options.nvls;
  if (nvls > 0 && shared.percent(nvls)) chosen.algorithm = GPUCOLL_ALGORITHM_NVLS;
  chosen.protocol = shared.percent(60) ? 0 : shared.between(1, GPUCOLL_PROTOCOL_LL128);
  chosen.zero_copy = shared.percent(85);
  chosen.channels = shared.percent(80) ? 0 : shared.between(1, 5);
}

}  // namespace

Outcome run_trial(uint64_t seed, uint64_t number, const TrialOptions& options) {
  int world_rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  Draw shared({seed, number});
  Draw own({seed, number, static_cast<uint64_t>(world_rank)});
  draw_settings(shared, options);
  const bool mixed = shared.percent(20);
  RandomCall call(shared, own, options.max_bytes, mixed);
  if (!call.comm.handle) return {};
  // Zero-copy begins with a buffer's third use.
  const int runs = call.invites_zero_copy ? 4 : shared.among({1, 2, 4});

  const bool reallocates = shared.percent(15) && !call.comm.inter;
  if (shared.percent(3) && !call.comm.inter) remake_after_failure(shared, call.comm);

  Placed send(own, call, call.send, mixed);
  Placed recv(own, call, call.recv, mixed);
  const std::string description =
      fmt::format("{}, from {} to {}", call.describe(), send.describe(), recv.describe());
  if (options.verbose) std::cerr << fmt::format("case {}: {}\n", number, description);
  MPI_Request request = MPI_REQUEST_NULL;
  const auto invoke = [&] {
    call.collective.invoke(call, send.operands(call.send_in_place),
                           recv.operands(call.recv_in_place), call.form, &request);
  };
  if (call.form == Form::persistent) invoke();

  Outcome outcome;
  for (int run = 0; run < runs; ++run) {
    if (reallocates && run == runs - 1) {
      int moved = 0;
      for (Placed* placed : {&send, &recv})
        moved += own.percent(50) && placed->reallocate(call.types) ? 1 : 0;
      MPI_Allreduce(MPI_IN_PLACE, &moved, 1, MPI_INT, MPI_MAX, *call.comm.handle);
      if (moved > 0 && call.form == Form::persistent) {
        MPI_Request_free(&request);
        invoke();
      }
    }
    const Bytes sent = draw_contents(own, call, call.send);
    const Bytes before = draw_contents(own, call, call.recv);
    const Bytes expected = run_on_stock(call, sent, before);
    send.write(sent);
    recv.write(before);
    take_statistics();
    const bool waited = waits_for_other_kernel(own, own.percent(options.other_kernels), [&] {
      call.form == Form::persistent ? static_cast<void>(MPI_Start(&request)) : invoke();
      MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(*MPI-Checker): it cannot see into `invoke`
    });
    if (waited) outcome.failure += "the call waited for a kernel on another stream; ";

    const Statistics::Table table = take_statistics();
    outcome.path = kinds_of(table, call.name());
    // coll/inter calls the same collective within a group.
    if (call.comm.inter && outcome.path == "staged+stock") outcome.path = "staged";
    outcome.zero_copy = !table.empty() && table.begin()->second.zero_copy_calls > 0;
    outcome.nvls = paths_of(table, call.name()).starts_with("nvls");
    Bytes received = recv.read();
    if (mixed && call.reduction && outcome.path != "kernels") {
      received = only_result(call, received, before);
    }
    outcome.failure += difference("send", call.send, send.read(), sent) +
                       difference("receive", call.recv, received, expected);
    const bool has_kernel = !call.comm.inter && (!call.reduction || call.reduction->has_kernel);
    if (!mixed && call.moves_data && outcome.path != (has_kernel ? "kernels" : "staged") &&
        !(outcome.path == "staged" && (options.may_stage || call.may_be_staged_unasked()))) {
      outcome.failure += fmt::format("the path was '{}'; ", outcome.path);
    }
  }
  if (call.form == Form::persistent) MPI_Request_free(&request);
  if (!outcome.failure.empty()) outcome.failure += "in " + description;
  return outcome;
}

}  // namespace gpucoll::test
