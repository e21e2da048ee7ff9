// Staging: runs a call with device buffers on a stock component, which sees only host memory.
//
// Each device buffer gets a mirror: a host copy that the same counts describe, so peers with host
// buffers notice nothing. A reduction's mirror keeps the datatype's layout, which the operation
// expects, and its gaps take no physical memory. Every other mirror is packed.
//
// A stock component cannot scale, so for an average or a premultiplied sum, host buffers get
// mirrors too. These are scaled before or after a plain sum, or widened for an average of floats.
#pragma once

#include <list>

#include "core/context/process.hpp"
#include "core/mpi/staging/packed_types.hpp"
#include "core/mpi/staging/wide_average.hpp"

namespace gpucoll {

class Staging {
 public:
  /// Use the object only on a thread inside MPI that does not hold the process's mutex. If all
  /// ranks stage the call (`on_every_rank`), minima and maxima treat NaN and -0 as the kernels do.
  /// Otherwise Open MPI's operation is kept, because all ranks must use the same one.
  Staging(Process& process, const Call& call, Stream stream, bool on_every_rank);

  /// The call's arguments, with the mirrors in place of the buffers.
  [[nodiscard]] const gpucoll_args& args() const { return args_; }
  void load();
  void store();

 private:
  struct Mirror {
    Storage memory;
    intptr_t shift = 0;           ///< the mirror's address minus the user's address
    bool mixed = false;           ///< see `Call::Side`
    std::vector<Place> places{};  ///< where each piece lies in the mirror
  };

  Storage take_pinned(const Call& call, uint64_t bytes);
  Mirror make_mirror(const Call& call, const Range& range);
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
  std::shared_ptr<DeviceContext> device_context_;  ///< whose pool has the pinned mirrors
  Mirror input_mirror_;
  Mirror output_mirror_;
  std::optional<WideAverage> average_;
};

}  // namespace gpucoll
