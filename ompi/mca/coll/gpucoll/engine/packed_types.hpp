// Replaces the datatypes of one side of a call by stretches of bytes.
//
// A type that joins the program's data with device memory can span the whole address space, which
// leaves no room for a staged copy with the same layout. Each new type has the size of the old one,
// so that the stock component chooses the same algorithm as on the other ranks.
#pragma once

#include "engine/call.hpp"

namespace gpucoll {

class PackedTypes {
 public:
  /// `side` must not outlive this object.
  PackedTypes(const gpucoll_services& services, gpucoll_side& side, int pieces)
      : services_(services) {
    if (side.types == nullptr) {
      side.type = types_.emplace_back(services.type.make_bytes(size_of(side.type), 0));
      return;
    }
    // With a type for each piece, displacements count bytes. The types make up for them.
    int64_t packed = 0;
    for (int i = 0; i < pieces; ++i) {
      const uint64_t count = side.wide_counts != nullptr ? side.wide_counts[i] : side.counts[i];
      const int64_t displacement =
          side.wide_displacements != nullptr ? side.wide_displacements[i] : side.displacements[i];
      const uint64_t size = count > 0 ? size_of(side.types[i]) : 0;
      types_.push_back(services.type.make_bytes(size, packed - displacement));
      packed += static_cast<int64_t>(count * size);
    }
    side.types = types_.data();
  }

  ~PackedTypes() {
    for (void* type : types_) services_.release(type);
  }

  PackedTypes(const PackedTypes&) = delete;
  PackedTypes& operator=(const PackedTypes&) = delete;

 private:
  [[nodiscard]] uint64_t size_of(void* type) const {
    gpucoll_layout layout{};
    services_.type.layout(type, &layout);
    return layout.size;
  }

  const gpucoll_services& services_;
  std::vector<void*> types_;
};

}  // namespace gpucoll
