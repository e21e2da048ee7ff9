// A call's input and output, and the zero-copy policy: whether this rank lets its peers map them.
//
// Opening an IPC mapping is slow, so a buffer is exported only if it is large enough to gain, and
// only once it has been used often enough to earn the mapping back. `Exports` bounds the total.
#pragma once

#include "core/context/team.hpp"
#include "core/mpi/buffer.hpp"

namespace gpucoll {

class CallBuffers {
 public:
  /// Reads the call's datatypes, so it needs a thread inside MPI, without the process's mutex. All
  /// other methods need that mutex. Their `device_context` is null on a rank without data.
  CallBuffers(Team& team, const Call& call, const CommConfig::Snapshot& config);

  [[nodiscard]] const Buffer& input() const { return input_; }
  [[nodiscard]] const Buffer& output() const { return output_; }
  [[nodiscard]] bool has_copy() const { return input_.is_copy() || output_.is_copy(); }
  [[nodiscard]] bool need_copy_engine() const {
    return input_.needs_copy_engine() || output_.needs_copy_engine();
  }
  /// Returns whether the blocks fit a descriptor, or need not.
  [[nodiscard]] bool fit_descriptor() const;
  /// Returns what a rank with data says of its buffers in a vote.
  [[nodiscard]] Memories memories(bool on_device, int root) const;
  /// Returns whether peers that map these buffers would touch the user's input.
  [[nodiscard]] bool expose_input() const;
  [[nodiscard]] Buffers blocks(const CallDescriptor& own) const;

  /// Allocates packed copies of the buffers that kernels cannot use, and fills in the descriptor.
  void describe(CallDescriptor& own, DeviceContext* device_context, const GpuSharing& sharing);
  /// Looks the buffers up again for a persistent start. Returns whether an allocation has changed.
  bool relocate();
  /// Returns whether no allocation has changed. This needs no mutex.
  [[nodiscard]] bool are_in_place(const Backend& backend) const {
    return input_.is_in_place(backend) && output_.is_in_place(backend);
  }
  std::span<Exports::Lease> leases() { return leases_; }
  /// Counts a use that was not zero-copy, so that a later call may export the buffers.
  void count_use();

 private:
  void describe_on_node(CallDescriptor& own, DeviceContext* device_context,
                        const GpuSharing& sharing);
  void describe_across_nodes(CallDescriptor& own, DeviceContext* device_context);
  [[nodiscard]] uint64_t largest_block_bytes() const {
    return std::max(input_.largest_block_bytes(), output_.largest_block_bytes());
  }
  void widen_homes();
  [[nodiscard]] bool wants_exports(const GpuSharing& sharing) const;
  [[nodiscard]] bool may_export(const Buffer& buffer, const GpuSharing& sharing) const;
  Exports::Lease export_of(const Buffer& buffer, DeviceContext* device_context,
                           const GpuSharing& sharing);

  Team& team_;
  const gpucoll_settings& settings_;
  const gpucoll_collective collective_;
  const Pattern pattern_;
  const bool persistent_;
  const bool overwrites_input_;  ///< An Alltoall in place overwrites what its peers would read.
  /// In place, the result of a Reduce_scatter lands on a part of the input that another rank needs.
  const bool displaces_output_;
  Buffer input_;
  Buffer output_;
  std::array<Exports::Lease, 2> leases_;
  std::vector<Block> blocks_;  ///< Across nodes the blocks lie here, and may be of any number.
  bool described_ = false;
  bool counts_uses_ = false;  ///< The buffers will be worth exporting if they are used again.
};

}  // namespace gpucoll
