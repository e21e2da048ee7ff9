#include "core/mpi/call_buffers.hpp"

#include "core/agree/size_checksum.hpp"

namespace gpucoll {
namespace {

uint64_t total_bytes(std::span<const Block> blocks) {
  uint64_t bytes = 0;
  for (const Block& block : blocks) bytes += block.bytes;
  return bytes;
}

/// Returns whether a buffer has at most one block, or else one for each rank, end to end.
bool is_gapless(std::span<const Block> blocks, int ranks) {
  uint64_t end = 0;
  for (const Block& block : blocks) {
    if (block.bytes > 0 && block.offset != end) return false;
    end += block.bytes;
  }
  return blocks.size() <= 1 || std::ssize(blocks) == ranks;
}

void attach(BufferExport& exported, const Buffer& buffer, const Exports::Lease& lease) {
  if (!lease) return;
  exported.allocation = buffer.home().id;
  exported.export_index = *lease;
}

}  // namespace

CallBuffers::CallBuffers(Team& team, const Call& call, const CommConfig::Snapshot& config)
    : team_(team),
      settings_(config.settings),
      collective_(call.args().collective),
      pattern_(call.pattern()),
      persistent_(call.args().form == GPUCOLL_PERSISTENT),
      overwrites_input_(call.in_place() && pattern_ == Pattern::exchange),
      displaces_output_(call.in_place() && pattern_ == Pattern::reduce_scatter && team.rank() > 0),
      input_(call.inputs(), call.args().op != nullptr),
      output_(call.outputs(), call.args().op != nullptr) {}

bool CallBuffers::fit_descriptor() const {
  return team_.spans_nodes() ||
         std::max(input_.blocks(), output_.blocks()) <= CallDescriptor::kMaxBlocks;
}

/// Between two ranks with pageable buffers, the stock component's CPUs copy the data once, and on
/// kernels they copy it twice. So a call that only moves data stays staged if those ranks are the
/// majority, unless all of its data passes through a root with another kind of buffer.
Memories CallBuffers::memories(bool on_device, int root) const {
  // In a smaller call, the vote and the copies cost as much as they save.
  constexpr uint64_t kMinInvitingBytes = 256 * kKiB;
  const int blocks = is_exchange(pattern_) || has_shares(pattern_) ? team_.size() : 1;
  Memories own{on_device, !on_device,
               !on_device || largest_block_bytes() * blocks >= kMinInvitingBytes};
  if (!is_exchange(pattern_) && pattern_ != Pattern::bcast) return own;
  const bool has_root =
      pattern_ != Pattern::exchange || collective_ == coll_gather || collective_ == coll_gatherv;
  const Backend& backend = *team_.process().backend;
  const bool pageable = !on_device && (input_.is_pageable(backend) || output_.is_pageable(backend));
  own.lead_of_pageable = pageable ? 1 : has_root && root == team_.rank() ? -team_.size() : -1;
  return own;
}

bool CallBuffers::expose_input() const {
  const bool pushes = pattern_ == Pattern::allgather || pattern_ == Pattern::exchange;
  return !pushes || (overwrites_input_ && !output_.is_copy());
}

Buffers CallBuffers::blocks(const CallDescriptor& own) const {
  if (!team_.spans_nodes()) return own.buffers();
  return {std::span(blocks_).first(input_.blocks()), std::span(blocks_).subspan(input_.blocks())};
}

void CallBuffers::describe(CallDescriptor& own, DeviceContext* device_context,
                           const GpuSharing& sharing) {
  for (Buffer* buffer : {&input_, &output_}) {
    if (buffer->is_copy() || (buffer->usable() && !(displaces_output_ && buffer == &output_)))
      continue;
    buffer->use_copy(team_.process(), *device_context, buffer->kind_of_copy());
  }
  // The copy engine is faster than the CPU, but pageable memory needs the CPU in each direction.
  if (is_exchange(pattern_) && output_.is_copy() && output_.is_pageable(*team_.process().backend))
    output_.keep_own_block_on_host(input_, team_.rank());
  team_.spans_nodes() ? describe_across_nodes(own, device_context)
                      : describe_on_node(own, device_context, sharing);
}

/// A descriptor has no room for a block of each rank, so peers can map only a buffer whose blocks
/// they can find without that list.
void CallBuffers::describe_across_nodes(CallDescriptor& own, DeviceContext* device_context) {
  const bool is_first = !std::exchange(described_, persistent_);
  blocks_.resize(input_.blocks() + output_.blocks());
  const uint64_t bytes = largest_block_bytes();
  const bool is_large = wants_mapping(settings_, collective_, team_.cluster(), bytes) &&
                        team_.known().fallback < Status::no_zero_copy;
  if (is_large) widen_homes();
  own.input = input_.describe(blocks_);
  own.output = output_.describe(std::span(blocks_).subspan(input_.blocks()));
  const Buffers all = blocks(own);
  // Peers may be reading these two when a persistent request describes its buffers again.
  if (is_first) {
    // The ranks of a Gather all assume the root's degree, or their first attempt would not pass.
    own.capabilities.degree =
        is_regular(collective_) ? team_.size() - 1 : degree_of(pattern_, team_.size(), all);
    own.size_checksum = size_checksum_of(pattern_, team_.rank(), team_.size(), all);
  }

  const bool wanted =
      is_large && is_gapless(all.input, team_.size()) && is_gapless(all.output, team_.size());
  counts_uses_ = wanted && !persistent_;
  leases_[0] = wanted ? export_of(input_, device_context, {}) : nullptr;
  leases_[1] = wanted ? export_of(output_, device_context, {}) : nullptr;
  attach(own.input, input_, leases_[0]);
  attach(own.output, output_, leases_[1]);
  own.input.blocks = own.output.blocks = 1;
  own.blocks[0] = {0, total_bytes(all.input), 0};
  own.blocks[1] = {0, total_bytes(all.output), 0};
}

void CallBuffers::describe_on_node(CallDescriptor& own, DeviceContext* device_context,
                                   const GpuSharing& sharing) {
  const bool wanted = wants_exports(sharing);
  if (wanted) widen_homes();
  counts_uses_ = wanted && !sharing.always_exports() && !persistent_;
  const auto describe_one = [&](Buffer& buffer, Exports::Lease& lease, std::span<Block> blocks) {
    lease = wanted ? export_of(buffer, device_context, sharing) : nullptr;
    if (wanted && sharing.always_exports() && !lease && device_context && !buffer.is_copy()) {
      buffer.use_copy(team_.process(), *device_context, Pool::Kind::device);
      lease = export_of(buffer, device_context, sharing);
    }
    BufferExport result = buffer.describe(blocks);
    attach(result, buffer, lease);
    return result;
  };
  own.input = describe_one(input_, leases_[0], own.blocks);
  own.output = describe_one(output_, leases_[1], std::span(own.blocks).subspan(own.input.blocks));
  own.packed = input_.is_copy();
}

void CallBuffers::widen_homes() {
  input_.widen_home(*team_.process().backend);
  output_.widen_home(*team_.process().backend);
}

bool CallBuffers::wants_exports(const GpuSharing& sharing) const {
  if (team_.size() == 1 || team_.known().fallback >= Status::no_zero_copy) return false;
  const uint64_t bytes = largest_block_bytes();
  const std::optional<ToolState>& tool = team_.process().tool_state();
  return sharing.always_exports() || worth_mapping(bytes, team_.size()) ||
         may_need_exports(settings_, team_.process().rules, tool ? tool->forced : std::nullopt,
                          collective_, team_.size(), bytes);
}

bool CallBuffers::may_export(const Buffer& buffer, const GpuSharing& sharing) const {
  const bool safe = buffer.is_copy() || !overwrites_input_ || &buffer == &output_;
  return safe && buffer.shareable() && buffer.home().on_device() &&
         (team_.process().settings.zero_copy || sharing.forces_export(buffer.is_copy()));
}

Exports::Lease CallBuffers::export_of(const Buffer& buffer, DeviceContext* device_context,
                                      const GpuSharing& sharing) {
  if (!may_export(buffer, sharing)) return nullptr;
  using enum Exports::Claim;
  const Exports::Claim claim = counts_uses_                              ? if_reused
                               : sharing.forces_export(buffer.is_copy()) ? unbounded
                                                                         : at_once;
  return team_.process().exports().export_allocation(device_context->device(), buffer.home(),
                                                     claim);
}

bool CallBuffers::relocate() {
  const bool input_moved = input_.relocate(*team_.process().backend);
  return output_.relocate(*team_.process().backend) || input_moved;
}

void CallBuffers::count_use() {
  for (const Buffer* buffer : {&input_, &output_}) {
    if (counts_uses_ && may_export(*buffer, {}))
      team_.process().exports().count_use(buffer->home());
  }
}

}  // namespace gpucoll
