// The collectives that gpucoll-perf times: how each is called, and what it must produce.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tools/forms.hpp"

namespace gpucoll::perf {

/// How many blocks a buffer has.
enum class Blocks { one, per_rank, per_neighbor };

inline int count_blocks(Blocks kind, int ranks) {
  return kind == Blocks::one ? 1 : kind == Blocks::per_rank ? ranks : 2;
}

/// One rank's arguments. All blocks have `count` elements, and lie one after another.
struct Arguments {
  int rank;
  int ranks;
  int root;
  MPI_Comm comm;
  void* input;
  void* output;
  int count;
  uint64_t block_bytes;
  MPI_Datatype type;
  MPI_Op op;
  MPI_Op maximum;
  MPI_Datatype input_block;  ///< one block, as a datatype
  MPI_Datatype output_block;
  void (*copy)(void* to, const void* from, size_t bytes);  ///< for host or device memory

  // These arrays have one entry for each peer, for the v and w collectives.
  std::vector<int> counts;
  std::vector<int> displacements;
  std::vector<int> byte_displacements;
  std::vector<MPI_Aint> wide_displacements;
  std::vector<MPI_Datatype> types;

  [[nodiscard]] uint64_t bytes(Blocks kind) const {
    return count_blocks(kind, ranks) * block_bytes;
  }
  [[nodiscard]] int next() const { return (rank + 1) % ranks; }
  [[nodiscard]] int previous() const { return (rank + ranks - 1) % ranks; }
  /// A broadcast works in place, in MPI and in NCCL.
  [[nodiscard]] void* bcast_buffer() const { return rank == root ? input : output; }
};

/// An output block must equal the reduction of input block `block` of ranks [first, end). If that
/// range is empty, the output block is not checked.
struct Origin {
  int first;
  int end;
  int block;
};

/// A buffer's blocks are consecutive, or are the square tiles of a matrix that is one tile high.
enum class Layout { contiguous, tiles, transposed_tiles };

struct Collective {
  std::string_view name;
  Blocks input;
  Blocks output;
  /// Turns algorithm bandwidth into bus bandwidth, as nccl-tests defines them.
  double (*bus_factor)(double ranks);
  Origin (*origin)(const Arguments& arguments, int block);
  /// Null if MPI has no such collective.
  int (*call)(const Arguments& arguments, Form form, MPI_Request* request);
  Layout input_layout = Layout::contiguous;
  Layout output_layout = Layout::contiguous;

  [[nodiscard]] int max_blocks(int ranks) const {
    return std::max(count_blocks(input, ranks), count_blocks(output, ranks));
  }

  /// Whether the operation involves no other rank. A local operation has only a blocking form.
  [[nodiscard]] bool local() const { return name == "reduce_local" || name == "copy"; }
};

std::span<const Collective> all_collectives();
const Collective& find_collective(std::string_view name);

/// Makes the graph communicator for the neighbourhood collectives. Each rank receives from its
/// predecessor and then its successor, and sends to them in the opposite order.
MPI_Comm make_ring();

}  // namespace gpucoll::perf
