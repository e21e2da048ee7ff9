// One rank's send or receive arguments, and the bytes that they point into.
#pragma once

#include <cstddef>
#include <span>

#include "tests/differential/types.hpp"

namespace gpucoll::test {

using Bytes = std::vector<std::byte>;

/// How a collective says where a buffer's blocks are.
enum class Listing { even, counted, typed };

struct Side {
  Listing listing = Listing::even;
  // These arrays have an entry for each block. Only a typed side has several types and byte
  // offsets.
  std::vector<MPI_Datatype> types;
  std::vector<int> counts;
  std::vector<int> displacements;
  std::vector<MPI_Aint> wide_displacements;

  size_t blocks = 0;  ///< the arrays have one entry more, so that none is empty
  size_t bytes = 0;   ///< with guards at both ends
  size_t origin = 0;  ///< where the buffer argument points

  /// Lays out blocks of `lengths[i]` elements of `base`. All lengths are multiples of `granule`.
  static Side draw(Draw& draw, Types& types, Listing listing, std::span<const int> lengths,
                   MPI_Datatype base, int granule);
  /// Blocks of a predefined type, one after another.
  static Side packed(std::span<const int> counts, MPI_Datatype type);

  /// This side with absolute addresses in its types, so that MPI_BOTTOM replaces `address`.
  [[nodiscard]] Side absolute(Types& made, const void* address) const;

  /// This side's blocks as plain bytes, one after another.
  [[nodiscard]] Side flattened() const;
  /// These two convert between this side's layout and `flattened()`, with Open MPI's datatype
  /// engine.
  [[nodiscard]] Bytes pack(const Bytes& buffer) const;
  void unpack(const Bytes& flat, Bytes& buffer) const;

 private:
  [[nodiscard]] MPI_Aint offset(size_t block) const;
  void add_guards();
};

}  // namespace gpucoll::test
