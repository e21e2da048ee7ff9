#include "core/call/placement.hpp"

namespace gpucoll {
namespace {

Allocation allocation_at(const Backend& backend, uintptr_t address) {
  return backend.locate(reinterpret_cast<const void*>(address));
}

}  // namespace

bool lies_in_one_place(const Backend& backend, const Allocation& home, const Range& range) {
  if (home.on_device()) return home.holds(range.begin, range.end);
  if (!backend.in_use()) return true;
  return range.end - range.begin <= kCudaBlockBytes &&
         !allocation_at(backend, range.begin).on_device() &&
         !allocation_at(backend, range.end - 1).on_device();
}

/// Looks up only each run's outermost blocks, and assumes that those between lie in the same
/// memory.
std::vector<Allocation> other_homes(const Backend& backend, const Piece& piece,
                                    const Datatype& datatype, const Allocation& home) {
  std::vector<Allocation> homes;
  Allocation last = home;
  uintptr_t last_address = piece.first_byte();
  const auto look_up = [&](uintptr_t address) {
    if (last.on_device() ? last.holds(address, address + 1)
                         : address / kCudaBlockBytes == last_address / kCudaBlockBytes)
      return;
    const Allocation found = allocation_at(backend, address);
    const auto differs = [&](const Allocation& other) {
      return found.id != other.id || found.freed != other.freed;
    };
    if (differs(home) && differs(last)) homes.push_back(found);
    last = found;
    last_address = address;
  };
  const auto ends = [](uint64_t count, int64_t stride) {
    return std::array<int64_t, 2>{0, static_cast<int64_t>(count - 1) * stride};
  };
  for (const int64_t element : ends(piece.count, piece.layout.extent)) {
    for (const Run& run : datatype.runs()) {
      for (const int64_t row : ends(run.rows, run.row_stride)) {
        for (const int64_t block : ends(run.count, run.stride))
          look_up(piece.origin + element + run.offset + row + block);
      }
    }
    if (piece.count == 1) break;
  }
  return homes;
}

Allocation widen_for_peers(const Backend& backend, const Allocation& home, const Range& range) {
  if (home.shareable || home.migrates || !home.on_device()) return home;
  Allocation exportable = backend.locate_exportable(range.begin, range.end);
  exportable.context = home.context;
  return exportable.shareable ? exportable : home;
}

bool is_allocated(const Backend& backend, Allocation home, const Range& range) {
  while (home.base + home.bytes < range.end) {
    const Allocation next = allocation_at(backend, home.base + home.bytes);
    if (next.context != home.context) return false;
    home = next;
  }
  return true;
}

}  // namespace gpucoll
