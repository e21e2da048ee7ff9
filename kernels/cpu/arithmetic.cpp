#include "kernels/cpu/arithmetic.hpp"

#include <algorithm>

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

}  // namespace

void reduce_on_host(Reducer reducer, const void* in, void* in_out, uint64_t bytes) {
  combine_packs(in, in_out, bytes, [=](Pack x, Pack y) { return reduce(reducer, x, y); });
}

void scale_on_host(int element, const Scale& scale, void* in_out, uint64_t bytes) {
  combine_packs(in_out, in_out, bytes,
                [&](Pack x, Pack /*same*/) { return scaled(element, scale, x); });
}

}  // namespace gpucoll
