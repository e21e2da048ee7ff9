// Staging: runs a call with device buffers on a stock component, which sees only host memory.
//
// A device buffer gets a mirror with the same layout, so counts, displacements and datatypes stay
// as they are, and peers with host buffers need not know. A mirror's gaps take no memory. Data goes
// through a small pinned buffer.
//
// A stock component cannot scale. So for an operation that does, host buffers get mirrors too,
// which are scaled before or after a plain sum, or widened for an average of floats.
#pragma once

#include "engine/process.hpp"
#include "engine/wide_average.hpp"

namespace gpucoll {

class Staging {
 public:
  /// All of this runs on a thread inside MPI, without the process's mutex.
  Staging(Process& process, const Call& call, Stream stream);

  /// The call's arguments, on the mirrors.
  [[nodiscard]] const gpucoll_args& args() const { return args_; }
  void load();
  void store();

 private:
  struct Mirror {
    Storage memory;
    intptr_t shift = 0;  ///< from the user's address
  };

  static Mirror reflect(const Range& range);
  void copy(std::span<const Piece> pieces, const Mirror& mirror, bool loading);
  void scale(std::span<const Piece> pieces, const Mirror& mirror);
  void copy_through_pinned(const Piece& piece, Place mirrored, bool loading);

  Process& process_;
  Stream stream_;
  gpucoll_args args_;
  Reduction reduction_;
  bool scales_result_;
  bool reads_output_;
  std::vector<Piece> inputs_;
  std::vector<Piece> outputs_;
  Mirror input_mirror_;
  Mirror output_mirror_;
  std::optional<WideAverage> average_;
};

}  // namespace gpucoll
