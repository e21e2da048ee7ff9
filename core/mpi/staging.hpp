// Staging: runs a call with device buffers on a stock component, which sees only host memory.
//
// A device buffer gets a mirror in host memory, which the same counts describe, so peers with host
// buffers need not know. The mirror of a reduction keeps the datatype's layout, since the operation
// expects it, and its gaps take no memory. Any other mirror is packed.
//
// A stock component cannot scale. So for an operation that does, host buffers get mirrors too,
// which are scaled before or after a plain sum, or widened for an average of floats.
#pragma once

#include <list>

#include "core/context/process.hpp"
#include "core/mpi/packed_types.hpp"
#include "core/mpi/wide_average.hpp"

namespace gpucoll {

class Staging {
 public:
  /// All of this runs on a thread inside MPI, without the process's mutex. If every rank is known
  /// to stage the call, minima and maxima follow the kernels' rules. Otherwise the ranks must keep
  /// to one operation, which is Open MPI's.
  Staging(Process& process, const Call& call, Stream stream, bool on_every_rank);

  /// The call's arguments, on the mirrors.
  [[nodiscard]] const gpucoll_args& args() const { return args_; }
  void load();
  void store();

 private:
  struct Mirror {
    Storage memory;
    intptr_t shift = 0;           ///< from the user's address
    bool mixed = false;           ///< see `Call::Side`
    std::vector<Place> places{};  ///< of the pieces
  };

  static Mirror reflect(const Range& range);
  void copy(std::span<const Piece> pieces, const Mirror& mirror, bool loading);
  void scale(std::span<const Piece> pieces, const Mirror& mirror);

  Process& process_;
  Stream stream_;
  gpucoll_args args_;
  Reduction reduction_;
  bool scales_result_;
  bool reads_output_;
  std::vector<Piece> inputs_;
  std::vector<Piece> outputs_;
  std::list<PackedTypes> packed_types_;
  Mirror input_mirror_;
  Mirror output_mirror_;
  std::optional<WideAverage> average_;
};

}  // namespace gpucoll
