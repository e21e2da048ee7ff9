// Runs a program's streamed steps: long ones on mapped buffers, in whole packs, that wait for
// nothing.
//
// Blocks claim short chunks as they become free, which keeps their accesses close together and
// evens out the multiprocessors' speeds. Each load starts before the last one's data is used, from
// one chunk to the next too, so memory is never idle.
#pragma once

#include "kernels/program/program.hpp"
#include "kernels/reduce/mean.hpp"

namespace gpucoll {

template <class Machine>
class PipelinedZeroCopy {
 public:
  /// `claims` lies in shared memory.
  GPUCOLL_INLINE PipelinedZeroCopy(Machine& machine, const Program& program, const BoundStep* steps,
                                   const BoundOperand* operands, uint32_t (&claims)[2])
      : machine_(machine),
        program_(program),
        step_(steps + program.steps - program.pipelined),
        end_(steps + program.steps),
        operands_(operands),
        claims_(claims) {}

  /// Memory has nothing else to do until the last rank's kernel has begun.
  GPUCOLL_INLINE void prefetch() {
    constexpr uint32_t kBlockBytes = 128 * kKiB;
    const uint32_t stride = machine_.blocks() * machine_.threads() * kCacheLineBytes;
    for (uint32_t at =
             (machine_.block() * machine_.threads() + machine_.thread()) * kCacheLineBytes;
         at < step_->bytes && at * step_->sources < machine_.blocks() * kBlockBytes; at += stride) {
      for (int source = 0; source < step_->sources; ++source) {
        machine_.prefetch(
            reinterpret_cast<const std::byte*>(operands_[step_->first_operand + source] + at));
      }
    }
  }

  /// It lacks the registers to widen 8-bit floats.
  GPUCOLL_INLINE void run() {
    if constexpr (Machine::kAverages) {
      if (program_.scaled == kAverages) {
        return with_real_type(program_.reducer.element, [&]<class T>(T* /*type*/) {
          if constexpr (sizeof(T) > 1) run_with<Mean<T>>();
        });
      }
    }
    if (!Machine::kRefines) return run_with<Pairwise>();
    if (!program_.reducer.widens()) return run_with<Dividing>();
    program_.reducer.element == GPUCOLL_F16 ? run_with<Widening<Half>>()
                                            : run_with<Widening<Bfloat>>();
  }

 private:
  static constexpr int kPacks = kPipelinedChunkBytes / (kMaxThreads * sizeof(Pack));

  /// A thread's part of a chunk. Past the last, it has no operands and no packs.
  struct Place {
    const BoundOperand* operands;
    uint64_t offset;
    int packs;
    int sources;
    int count;
    uint8_t scaled;
  };

  template <class Accumulator>
  GPUCOLL_INLINE void run_with() {
    Place here = find(machine_.block());
    Place next = find(machine_.block() + machine_.blocks());
    Pack ahead[kPacks] = {};
    const auto load_after = [&](int source) {
      source + 1 < here.sources ? load(here, source + 1, ahead) : load(next, 0, ahead);
    };
    load(here, 0, ahead);
    for (int turn = 0; here.operands != nullptr; turn ^= 1) {
      const uint32_t claim =
          machine_.thread() == 0 ? machine_.fetch_add(&program_.launch_state->claimed, 1) : 0;
      const Formula formula{program_.reducer, here.scaled, &program_.scale};
      Accumulator sums[kPacks];
      GPUCOLL_UNROLL
      for (int p = 0; p < kPacks; ++p) sums[p].take(formula, 0, ahead[p]);
      load_after(0);
      GPUCOLL_NO_UNROLL
      for (int source = 1; source < here.sources; ++source) {
        Pack loaded[kPacks];
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p) loaded[p] = ahead[p];
        load_after(source);
        GPUCOLL_UNROLL
        for (int p = 0; p < kPacks; ++p) sums[p].take(formula, source, loaded[p]);
      }
      Pack result[kPacks];
      GPUCOLL_UNROLL
      for (int p = 0; p < kPacks; ++p) result[p] = sums[p].result(formula);
      GPUCOLL_NO_UNROLL
      for (int operand = here.sources; operand < here.count; ++operand)
        store(here, operand, result);

      if (machine_.thread() == 0) claims_[turn] = claim;
      machine_.barrier();
      here = next;
      next = find(2 * machine_.blocks() + claims_[turn]);
    }
  }

  [[nodiscard]] GPUCOLL_INLINE uint32_t stride() const { return machine_.threads() * sizeof(Pack); }

  /// Chunks are counted through all steps, and asked for in rising order.
  GPUCOLL_INLINE Place find(uint32_t chunk) {
    const uint32_t chunk_bytes = kPacks * stride();
    for (; step_ < end_; earlier_chunks_ += ceil_div(step_++->bytes, chunk_bytes)) {
      const uint64_t begin = uint64_t{chunk - earlier_chunks_} * chunk_bytes;
      if (begin >= step_->bytes) continue;
      const uint64_t offset = begin + machine_.thread() * sizeof(Pack);
      int packs = kPacks;
      while (packs > 0 && offset + uint64_t{stride()} * (packs - 1) >= step_->bytes) --packs;
      return {operands_ + step_->first_operand,
              offset,
              packs,
              step_->sources,
              step_->sources + step_->destinations,
              static_cast<uint8_t>(step_->scaled)};
    }
    return {};
  }

  [[nodiscard]] GPUCOLL_INLINE std::byte* address(const Place& place, int operand) const {
    return reinterpret_cast<std::byte*>(place.operands[operand] + place.offset);
  }

  GPUCOLL_INLINE void load(const Place& place, int operand, Pack (&packs)[kPacks]) {
    if (place.packs == 0) return;
    const std::byte* from = address(place, operand);
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, from += stride()) {
      if (p < place.packs) packs[p] = machine_.load(from);
    }
  }

  GPUCOLL_INLINE void store(const Place& place, int operand, const Pack (&packs)[kPacks]) {
    std::byte* to = address(place, operand);
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, to += stride()) {
      if (p < place.packs) machine_.store_streaming(to, packs[p]);
    }
  }

  Machine& machine_;
  const Program& program_;
  const BoundStep* step_;
  const BoundStep* end_;
  const BoundOperand* operands_;
  uint32_t (&claims_)[2];
  uint32_t earlier_chunks_ = 0;
};

}  // namespace gpucoll
