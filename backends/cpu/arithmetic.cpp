#include "backends/cpu/arithmetic.hpp"

#include <algorithm>
#include <bit>

#include "kernels/reduce/scale.hpp"

namespace gpucoll {
namespace {

template <class Combine>
void combine_packs(const void* in, void* in_out, uint64_t bytes, Combine combine) {
  for (uint64_t at = 0; at < bytes; at += sizeof(Pack)) {
    const size_t size = std::min(bytes - at, sizeof(Pack));
    std::byte* to = static_cast<std::byte*>(in_out) + at;
    Pack packs[2] = {};
    std::memcpy(&packs[0], static_cast<const std::byte*>(in) + at, size);
    std::memcpy(&packs[1], to, size);
    const Pack result = combine(packs[0], packs[1]);
    std::memcpy(to, &result, size);
  }
}

/// `convert(order, bits)` gives each element's new bits.
template <class Convert>
void convert_reals(Reducer reducer, void* in_out, uint64_t bytes, Convert convert) {
  if (!reducer.has_reals()) return;
  with_real_type(reducer.element, [&]<class T>(T* /*type*/) {
    using Key = typename FloatOrder<T>::Key;
    combine_packs(in_out, in_out, bytes, [&](Pack x, Pack same) {
      return reduction::each<Key>(x, same, [&](Key& a, Key b) { a = convert(FloatOrder<T>(), b); });
    });
  });
}

}  // namespace

void reduce_on_host(Reducer reducer, const void* in, void* in_out, uint64_t bytes) {
  combine_packs(in, in_out, bytes, [=](Pack x, Pack y) { return reduce(reducer, x, y); });
}

void scale_on_host(int element, const Scale& scale, void* in_out, uint64_t bytes) {
  combine_packs(in_out, in_out, bytes,
                [&](Pack x, Pack /*same*/) { return scaled(element, scale, x); });
}

gpucoll_element to_ordered_keys(Reducer reducer, void* in_out, uint64_t bytes) {
  convert_reals(reducer, in_out, bytes, [=](auto order, auto bits) {
    return decltype(order)::key_of(bits, reducer.op == GPUCOLL_MIN);
  });
  return static_cast<gpucoll_element>(reducer.has_reals()
                                          ? GPUCOLL_I8 + std::countr_zero(reducer.element_bytes())
                                          : reducer.element);
}

void from_ordered_keys(Reducer reducer, void* in_out, uint64_t bytes) {
  convert_reals(reducer, in_out, bytes,
                [](auto order, auto key) { return decltype(order)::bits_of(key); });
}

}  // namespace gpucoll
