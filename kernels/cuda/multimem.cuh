// A CUDA machine that accesses multicast addresses. If the architecture or the toolkit has no
// multimem instructions, the accesses do nothing, and the NVLS self-test fails.
#pragma once

#include <cstring>

#include "kernels/cuda/machine.cuh"
#include "kernels/program/nvls_buffer.hpp"

#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
#define GPUCOLL_MULTIMEM(...) asm volatile(__VA_ARGS__)
#else
#define GPUCOLL_MULTIMEM(...)
#pragma nv_diag_suppress 177, 550  // the operands go unused
#endif

// Each loads the pack at `from` into `words` or `halves`. Only 16- and 32-bit floats have vectors.
#define GPUCOLL_LD_REDUCE(form) "multimem.ld_reduce.relaxed.sys.global." form
#define GPUCOLL_VECTOR(form)                                                        \
  GPUCOLL_MULTIMEM(GPUCOLL_LD_REDUCE(form) " {%0, %1, %2, %3}, [%4];"               \
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) \
                   : "l"(from))
#define GPUCOLL_WORDS(form)                                                                      \
  for (int i = 0; i < 4; ++i) {                                                                  \
    GPUCOLL_MULTIMEM(GPUCOLL_LD_REDUCE(form) " %0, [%1];" : "=r"(words[i]) : "l"(from + 4 * i)); \
  }
#define GPUCOLL_HALVES(form)                                                                      \
  for (int i = 0; i < 2; ++i) {                                                                   \
    GPUCOLL_MULTIMEM(GPUCOLL_LD_REDUCE(form) " %0, [%1];" : "=l"(halves[i]) : "l"(from + 8 * i)); \
  }
#define GPUCOLL_FORM(element, op, Word, name, load)                        \
  case GPUCOLL_##element* GPUCOLL_NO_OPERATOR + GPUCOLL_##op:              \
    return each(at, stride, end, packs, [=](uint32_t offset, Pack& pack) { \
      const uintptr_t from = slot + offset;                                \
      Word name[sizeof(Pack) / sizeof(Word)] = {};                         \
      load;                                                                \
      memcpy(&pack, name, sizeof(Pack));                                   \
    })
#define GPUCOLL_BY_VECTOR(element, op, form) \
  GPUCOLL_FORM(element, op, uint32_t, words, GPUCOLL_VECTOR(form))
#define GPUCOLL_BY_WORDS(element, op, form) \
  GPUCOLL_FORM(element, op, uint32_t, words, GPUCOLL_WORDS(form))
#define GPUCOLL_BY_HALVES(element, op, form) \
  GPUCOLL_FORM(element, op, uint64_t, halves, GPUCOLL_HALVES(form))

namespace gpucoll {

template <class Base>
struct MultimemMachine : Base {
  static constexpr bool kHasMultimem = true;

  /// `reducer` must come from `in_switch`. All loads are in flight together.
  template <int kPacks>
  __device__ void load_reduced(Reducer reducer, uintptr_t slot, uint32_t at, uint32_t stride,
                               uint32_t end, Pack (&packs)[kPacks]) const {
    switch (reducer.element * GPUCOLL_NO_OPERATOR + reducer.op) {
      GPUCOLL_BY_VECTOR(F32, SUM, "add.v4.f32");
      GPUCOLL_BY_VECTOR(F16, SUM, "add.acc::f32.v4.f16x2");
      GPUCOLL_BY_VECTOR(BF16, SUM, "add.acc::f32.v4.bf16x2");
      GPUCOLL_BY_WORDS(U32, SUM, "add.u32");
      GPUCOLL_BY_WORDS(U32, MIN, "min.u32");
      GPUCOLL_BY_WORDS(U32, MAX, "max.u32");
      GPUCOLL_BY_WORDS(I32, MIN, "min.s32");
      GPUCOLL_BY_WORDS(I32, MAX, "max.s32");
      GPUCOLL_BY_HALVES(F64, SUM, "add.f64");
      GPUCOLL_BY_HALVES(U64, SUM, "add.u64");
      GPUCOLL_BY_HALVES(U64, MIN, "min.u64");
      GPUCOLL_BY_HALVES(U64, MAX, "max.u64");
      GPUCOLL_BY_HALVES(I64, MIN, "min.s64");
      GPUCOLL_BY_HALVES(I64, MAX, "max.s64");
      GPUCOLL_BY_HALVES(U64, BAND, "and.b64");
      GPUCOLL_BY_HALVES(U64, BOR, "or.b64");
      GPUCOLL_BY_HALVES(U64, BXOR, "xor.b64");
    }
  }

  /// Only the float form of multimem.st takes a vector, and a store does not interpret the bits.
  template <int kPacks>
  __device__ void store_to_all(uintptr_t slot, uint32_t at, uint32_t stride, uint32_t end,
                               const Pack (&packs)[kPacks]) const {
    each(at, stride, end, packs, [=](uint32_t offset, const Pack& pack) {
      uint32_t words[4];
      memcpy(words, &pack, sizeof(Pack));
      GPUCOLL_MULTIMEM("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};"
                       :
                       : "l"(slot + offset), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                         "r"(words[3]));
    });
  }

 private:
  template <class Packs, int kPacks, class Access>
  static __device__ __forceinline__ void each(uint32_t at, uint32_t stride, uint32_t end,
                                              Packs (&packs)[kPacks], Access access) {
    GPUCOLL_UNROLL
    for (int p = 0; p < kPacks; ++p, at += stride) {
      if (at < end) access(at, packs[p]);
    }
  }
};

}  // namespace gpucoll
