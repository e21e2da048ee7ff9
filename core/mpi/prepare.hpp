// One attempt to prepare an MPI call. It derives the selection key from the ranks' descriptors, and
// runs `lower` with the links and memory of the call's device context.
#pragma once

#include "core/agree/agreement.hpp"
#include "core/lower/lower.hpp"
#include "core/mpi/call_buffers.hpp"
#include "core/mpi/collnet.hpp"

namespace gpucoll {

/// An executable, with the memory that must live as long as it does.
struct PreparedCall : Executable {
  Storage scratch;
  Storage spill;  ///< Device memory for `spilled_body`.
  std::vector<Storage> mappings;
  /// If this is not empty, no program runs. The input's blocks are packed straight to these places.
  std::vector<uintptr_t> targets;
  std::optional<Collnet> collnet;
  Recording recording;
  bool suits_persistent_kernel = false;
  bool can_speculate = false;    ///< The route is speculative, and this rank's buffers allow that.
  std::vector<Copy2d> restores;  ///< These copies undo what a speculative kernel has written.
  bool through_pml = false;      ///< See `Links`.

  void release_memory() {
    scratch = spill = nullptr;
    mappings.clear();
    collnet.reset();
  }
};

struct PrepareArgs {
  Team& team;
  Agreement& agreement;
  const NodeMap& node_map;
  const CommConfig::Snapshot& config;
  const std::shared_ptr<DeviceContext>& device_context;  ///< Null on a rank without data.
  const CallBuffers& buffers;
  const Reduction& reduction;
  bool blocking;
};

/// selection.cpp has these two.
SelectionKey selection_key_of(const PrepareArgs& args, TransportKind transport);
void explain_lack_of_nvls(const PrepareArgs& args, const SelectionKey& key);

/// Returns what `lower` does.
std::optional<Lowered> prepare(const PrepareArgs& args, PreparedCall& prepared);

}  // namespace gpucoll
