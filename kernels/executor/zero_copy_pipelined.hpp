// The pipelined zero-copy schedule: runs the long, aligned steps at the end of a program, which
// wait for no peer.
//
// Blocks claim short chunks as they become free, which keeps their accesses close together and
// evens out the multiprocessors' speeds. Each load starts before the previous load's data is used,
// even across chunks, so memory is never idle.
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
        steps_(steps),
        step_(program.steps - program.pipelined),
        operands_(operands),
        claims_(claims) {}

  /// Fills L2 during the entry barrier, when memory would otherwise be idle.
  GPUCOLL_INLINE void prefetch() {
    constexpr uint32_t kBlockBytes = 128 * kKiB;
    const BoundStep& step = steps_[step_];
    const uint32_t stride = machine_.blocks() * machine_.threads() * kCacheLineBytes;
    for (uint32_t at =
             (machine_.block() * machine_.threads() + machine_.thread()) * kCacheLineBytes;
         at < step.bytes && at * step.sources < machine_.blocks() * kBlockBytes; at += stride) {
      for (int source = 0; source < step.sources; ++source) {
        machine_.prefetch(
            reinterpret_cast<const std::byte*>(operands_[step.first_operand + source] + at));
      }
    }
  }

  /// 8-bit floats are never pipelined, because widening them takes too many registers.
  GPUCOLL_INLINE void run() {
    if constexpr (Machine::kAverages) {
      if (program_.scaled == kAverages) {
        return with_real_type(program_.reducer.element, [&]<class T>(T* /*type*/) {
          if constexpr (sizeof(T) > 1) run_with<Mean<T>>();
        });
      }
    }
    if (!Machine::kWideAccumulates) return run_with<Pairwise>();
    if (!program_.reducer.widens()) return run_with<Dividing>();
    program_.reducer.element == GPUCOLL_F16 ? run_with<Widening<Half>>()
                                            : run_with<Widening<Bfloat>>();
  }

 private:
  static constexpr int kPacks = kPipelinedChunkBytes / (kMaxThreads * sizeof(Pack));

  /// A thread's part of a chunk. Beyond the last chunk, a part has no operands and no packs.
  ///
  /// Parts and steps are named by index. With pointers that change in the loop, nvcc 13.0 crashes
  /// in about half of its runs: its memory space optimization overfills a table that it is
  /// iterating.
  struct Part {
    uint32_t first_operand;
    uint64_t offset;
    int packs;
    int sources;
    int count;
    uint8_t scaled;
  };

  template <class Accumulator>
  GPUCOLL_INLINE void run_with() {
    Part here = find(machine_.block());
    Part next = find(machine_.block() + machine_.blocks());
    Pack ahead[kPacks] = {};
    const auto load_after = [&](int source) {
      source + 1 < here.sources ? load(here, source + 1, ahead) : load(next, 0, ahead);
    };
    load(here, 0, ahead);
    for (int parity = 0; here.count > 0; parity ^= 1) {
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

      if (machine_.thread() == 0) claims_[parity] = claim;
      machine_.barrier();
      here = next;
      next = find(2 * machine_.blocks() + claims_[parity]);
    }
  }

  [[nodiscard]] GPUCOLL_INLINE uint32_t stride() const { return machine_.threads() * sizeof(Pack); }

  /// Chunks are numbered across all steps, and must be asked for in ascending order.
  GPUCOLL_INLINE Part find(uint32_t chunk) {
    const uint32_t chunk_bytes = kPacks * stride();
    for (; step_ < program_.steps;
         earlier_chunks_ += ceil_div(steps_[step_++].bytes, chunk_bytes)) {
      const BoundStep& step = steps_[step_];
      const uint64_t begin = uint64_t{chunk - earlier_chunks_} * chunk_bytes;
      if (begin >= step.bytes) continue;
      const uint64_t offset = begin + machine_.thread() * sizeof(Pack);
      int packs = kPacks;
      while (packs > 0 && offset + uint64_t{stride()} * (packs - 1) >= step.bytes) --packs;
      return {step.first_operand,
              offset,
              packs,
              step.sources,
              step.sources + step.destinations,
              static_cast<uint8_t>(step.scaled)};
    }
    return {};
  }

  [[nodiscard]] GPUCOLL_INLINE std::byte* address(const Part& part, int operand) const {
    return reinterpret_cast<std::byte*>(operands_[part.first_operand + operand] + part.offset);
  }

  GPUCOLL_INLINE void load(const Part& part, int operand, Pack (&packs)[kPacks]) {
    if (part.packs == 0) return;
    const std::byte* from = address(part, operand);
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, from += stride()) {
      if (p < part.packs) packs[p] = machine_.load(from);
    }
  }

  GPUCOLL_INLINE void store(const Part& part, int operand, const Pack (&packs)[kPacks]) {
    std::byte* to = address(part, operand);
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, to += stride()) {
      if (p < part.packs) machine_.store_streaming(to, packs[p]);
    }
  }

  Machine& machine_;
  const Program& program_;
  const BoundStep* const steps_;
  uint32_t step_;
  const BoundOperand* operands_;
  uint32_t (&claims_)[2];
  uint32_t earlier_chunks_ = 0;
};

}  // namespace gpucoll
