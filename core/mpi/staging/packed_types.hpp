// Replaces the datatypes of one side of a staged call by contiguous byte types, packed end to end.
//
// A type that combines host data with device memory can span the whole address space, which leaves
// no room for a host copy with the same layout. Open MPI 5.0 also corrupts some types with gaps
// when it splits a message into fragments. Each new type has the size of the type it replaces, so
// that the stock component chooses the same algorithm as on the other ranks.
#pragma once

#include <utility>

#include "core/call/call.hpp"

namespace gpucoll {

class PackedTypes {
 public:
  /// Rewrites `side`, which then refers to this object. The caller must relocate its dummy buffer.
  PackedTypes(const gpucoll_services& services, gpucoll_side& side, int pieces)
      : services_(services) {
    side.buffer = reinterpret_cast<void*>(kOrigin);
    // With a type for each piece, displacements count bytes and could overflow an int. They are
    // therefore zero, and each new type carries its piece's offset.
    const bool own_types = side.types != nullptr;
    int64_t bytes = 0;
    int64_t elements = 0;
    for (int i = 0; i < pieces; ++i) {
      const uint64_t count = gpucoll_count_at(&side, i);
      wide_displacements_.push_back(elements);
      if (own_types) {
        const uint64_t size = count > 0 ? size_of(side.types[i]) : 0;
        types_.push_back(services.type.make_bytes(size, bytes));
        bytes += static_cast<int64_t>(count * size);
      } else {
        elements += static_cast<int64_t>(count);
      }
    }
    if (own_types) {
      side.types = types_.data();
    } else {
      side.type = types_.emplace_back(services.type.make_bytes(size_of(side.type), 0));
    }
    if (side.wide_displacements != nullptr) side.wide_displacements = wide_displacements_.data();
    // If packed displacements overflow an int, the originals stay: they leave little room for gaps.
    if (side.displacements != nullptr && std::in_range<int>(elements)) {
      displacements_.assign(wide_displacements_.begin(), wide_displacements_.end());
      side.displacements = displacements_.data();
    }
  }

  ~PackedTypes() {
    for (void* type : types_) services_.release(type);
  }

  PackedTypes(const PackedTypes&) = delete;
  PackedTypes& operator=(const PackedTypes&) = delete;

 private:
  /// The dummy buffer address. It is far enough from zero for any negative displacement.
  static constexpr uintptr_t kOrigin = uintptr_t{1} << 62;

  [[nodiscard]] uint64_t size_of(void* type) const {
    gpucoll_layout layout{};
    services_.type.layout(type, &layout);
    return layout.size;
  }

  const gpucoll_services& services_;
  std::vector<void*> types_;
  std::vector<int> displacements_;
  std::vector<ptrdiff_t> wide_displacements_;
};

}  // namespace gpucoll
