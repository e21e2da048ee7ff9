// The CUDA machine: how a thread block loads, stores, orders and votes.
// backends/cpu/machine.hpp states what each operation must guarantee.
#pragma once

#include <cuda/atomic>

#include "kernels/layout/transfer.hpp"
#include "kernels/program/program.hpp"

namespace gpucoll {

/// Consecutive warps of a block, which synchronize on a barrier of their own.
template <class Base>
struct Warps : Base {
  static __device__ Warps from_thread(const Warps& all, uint32_t first) {
    return {all, first, all.count - first};
  }

  __device__ uint32_t thread() const { return threadIdx.x - first; }
  __device__ uint32_t threads() const { return count; }
  __device__ void barrier() const { all(true); }

  __device__ bool all(bool vote) const { return first == 0 ? all_at<1>(vote) : all_at<2>(vote); }

  template <int kBarrier>
  __device__ bool all_at(bool vote) const {
    uint32_t result;
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.and.pred p, %3, %2, p; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(result)
        : "r"(uint32_t{vote}), "r"(count), "n"(kBarrier)
        : "memory");
    return result != 0;
  }

  uint32_t first;
  uint32_t count;
};

struct CudaMachine {
  struct LinePart {
    Pack pack;
  };

  static constexpr uint32_t kFlagMask = UINT32_MAX;
  static constexpr uint32_t kCopyThreads = TransferBatch::kThreads;
  static constexpr uint32_t kMaxBlockThreads = kMaxThreads;
  static constexpr uint32_t kPollsPerClock = 8;
  static constexpr uint32_t kLanes = kWarpThreads;
  static constexpr bool kHasSpareWarp = true;
  static constexpr bool kHasMultimem = false;
  static constexpr bool kWideAccumulates = false;
  static constexpr bool kAverages = false;

  __device__ uint32_t thread() const { return threadIdx.x; }
  __device__ uint32_t threads() const { return blockDim.x; }
  __device__ uint32_t block() const { return blockIdx.x; }
  __device__ uint32_t blocks() const { return gridDim.x; }

  __device__ void barrier() const { __syncthreads(); }
  __device__ bool all(bool vote) const { return __syncthreads_and(vote); }
  __device__ int warp_count(bool vote) const { return __popc(__ballot_sync(kWholeWarp, vote)); }
  __device__ void warp_barrier() const { __syncwarp(); }
  __device__ bool warp_all(bool vote) const { return __all_sync(kWholeWarp, vote); }

  template <class Machine, class Work, class Spare>
  static __device__ __forceinline__ void split(Machine& machine, bool with_spare, Work work,
                                               Spare spare) {
    Warps<Machine> workers{machine, 0, blockDim.x - (with_spare ? kLanes : 0)};
    threadIdx.x < workers.count ? work(workers) : spare();
  }

  __device__ void post(uint64_t* word, uint64_t value) const {
    in_block(word).exchange(value, cuda::memory_order_release);
  }

  __device__ uint64_t take(uint64_t* word) const {
    return in_block(word).exchange(0, cuda::memory_order_acquire);
  }

  // Addresses come from shared memory, where the compiler cannot tell that they are global.
  __device__ Pack load(const std::byte* from) const {
    Pack pack;
    asm volatile("ld.global.L1::no_allocate.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pack.low), "=l"(pack.high)
                 : "l"(from));
    return pack;
  }

  __device__ void store(std::byte* to, Pack pack) const {
    asm volatile("st.global.v2.u64 [%0], {%1, %2};" : : "l"(to), "l"(pack.low), "l"(pack.high));
  }

  __device__ void store_streaming(std::byte* to, Pack pack) const {
    asm volatile("st.global.cs.v2.u64 [%0], {%1, %2};" : : "l"(to), "l"(pack.low), "l"(pack.high));
  }

  __device__ void prefetch(const std::byte* address) const {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
  }

  __device__ uint32_t load_word(const std::byte* from) const {
    return __ldca(reinterpret_cast<const uint32_t*>(from));
  }

  __device__ void store_word(std::byte* to, uint32_t word) const {
    __stwb(reinterpret_cast<uint32_t*>(to), word);
  }

  __device__ Pack load_words(const std::byte* from) const {
    Pack pack;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pack.low), "=l"(pack.high)
                 : "l"(from));
    return pack;
  }

  __device__ void store_words(std::byte* to, Pack pack) const {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(to), "l"(pack.low), "l"(pack.high));
  }

  // A line is whole only if its eight lanes access it in one instruction, so the warp converges.
  __device__ LinePart load_line(const std::byte* line, uint32_t lane) const {
    __syncwarp();
    return {load_words(line + lane * sizeof(Pack))};
  }

  __device__ void store_line(std::byte* line, uint32_t lane, Pack pack) const {
    __syncwarp();
    store_words(line + lane * sizeof(Pack), pack);
  }

  __device__ bool line_may_hold(const LinePart& part, uint32_t lane, uint64_t flag) const {
    return lane != 7 || part.pack.high == flag;
  }

  __device__ uint64_t load_acquire(const uint64_t* counter) const {
    return shared(counter).load(cuda::memory_order_acquire);
  }

  __device__ void store_release(uint64_t* counter, uint64_t value) const {
    shared(counter).store(value, cuda::memory_order_release);
  }

  // Credits need no fence. The reads that a credit follows have delivered their values by the
  // barrier before it, and a GPU issues no store ahead of the branch on the credit that allows it.
  __device__ uint64_t load_credit(const uint64_t* counter) const {
    return shared(counter).load(cuda::memory_order_relaxed);
  }

  __device__ void store_credit(uint64_t* counter, uint64_t value) const {
    shared(counter).store(value, cuda::memory_order_relaxed);
  }

  /// Results in this GPU's own memory are visible to every later kernel, copy and peer once they
  /// reach its L2, which is what the device-scope fence waits for.
  __device__ void flush(bool system) const {
    if (system) {
      cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_system);
    } else {
      cuda::atomic_thread_fence(cuda::memory_order_release, cuda::thread_scope_device);
    }
  }

  /// Invalidates the L1 cache, where an earlier program may have left lines of a buffer.
  __device__ void refresh(bool system) const {
#if __CUDA_ARCH__ >= 900 && __cccl_ptx_isa >= 860
    // The fence of libcu++ would release too, which takes a trip to memory.
    if (system) {
      asm volatile("fence.acquire.sys;" ::: "memory");
    } else {
      asm volatile("fence.acquire.gpu;" ::: "memory");
    }
#else
    cuda::atomic_thread_fence(cuda::memory_order_acquire,
                              system ? cuda::thread_scope_system : cuda::thread_scope_device);
#endif
  }

  __device__ void fence_system() const {
    cuda::atomic_thread_fence(cuda::memory_order_acq_rel, cuda::thread_scope_system);
  }

  __device__ void fence_aliases() const { asm volatile("fence.proxy.alias;" ::: "memory"); }

  __device__ uint32_t fetch_add(uint32_t* word, uint32_t value) const {
    return atomicAdd(word, value);
  }

  /// Pairs with the host's acquire in `Launcher::poll`. Every block has flushed by now.
  __device__ void report(uint32_t* status, uint32_t value) const {
    shared(status).store(value, cuda::memory_order_relaxed);
  }

  __device__ uint32_t load_signal(const uint32_t* word) const {
    return shared(word).load(cuda::memory_order_relaxed);
  }

  __device__ uint64_t now_ns() const {
    uint64_t time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  }

  __device__ uint32_t log2(uint32_t power) const { return 31 - __clz(static_cast<int>(power)); }
  __device__ void relax() const {}

 private:
  static constexpr unsigned kWholeWarp = 0xffffffff;

  static __device__ cuda::atomic_ref<uint64_t, cuda::thread_scope_block> in_block(uint64_t* word) {
    return cuda::atomic_ref<uint64_t, cuda::thread_scope_block>(*word);
  }

  template <class T>
  static __device__ cuda::atomic_ref<T, cuda::thread_scope_system> shared(const T* word) {
    return cuda::atomic_ref<T, cuda::thread_scope_system>(*const_cast<T*>(word));
  }
};

struct WideMachine : CudaMachine {
  static constexpr bool kWideAccumulates = true;
};

struct MeanMachine : CudaMachine {
  static constexpr bool kAverages = true;
};

/// For tests without an NVSwitch. It has every arithmetic, so that emulation takes one kernel.
struct EmulatedSwitchMachine : WideMachine {
  static constexpr bool kAverages = true;
};

template <class Base>
struct LargeBlock : Base {
  static constexpr uint32_t kMaxBlockThreads = kLlDirectPacks;
};

}  // namespace gpucoll
